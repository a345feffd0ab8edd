/* The kinds of point that are not written yet find nothing. */
#include "symbols/locate.h"
const GArray *gp_object_inlines(struct gp_object *object, const char *word)
{
	return NULL;
}
void gp_inlines_free(struct gp_inlines *inlines)
{
}
struct gp_error *gp_add_inlined(struct gp_object *object, const GArray *dies, const GArray *entries,
				unsigned flags, struct gp_match *match)
{
	return NULL;
}
void gp_correct_arguments(struct gp_object *object, const struct gp_function *function,
			  struct gp_site *site)
{
}
struct gp_error *gp_locate_lines(struct gp_object *object, const struct gp_point *point,
				 unsigned flags, GPtrArray *matches)
{
	return NULL;
}
struct gp_error *gp_locate_note(struct gp_object *object, const struct gp_point *point,
				unsigned flags, GPtrArray *matches)
{
	return NULL;
}
bool gp_locate_signature(struct gp_object *object, const struct gp_match *match,
			 struct gp_signature *out)
{
	return false;
}
struct gp_error *gp_locate_explain(GPtrArray *objects, const struct gp_point *point)
{
	return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "no '%s' in the target", point->text);
}
