/* The names that can follow what has been typed of a value, for the shell. */
#include "values/compile.h"

#include "base/array.h"
#include "locate/catalog.h"

#include <gateprof/symbols.h>

static const struct gp_site *first_opening(const struct gp_copy *copy)
{
	GP_EACH(const struct gp_site, site, copy->sites)
		if (gp_site_opens(site))
			return site;
	return NULL;
}

void gp_symbols_list_values(struct gp_symbols *symbols, size_t object, const char *point,
			    const char *whole, void (*each)(void *context, const char *name),
			    void *context)
{
	g_autoptr(GPtrArray) matches =
		g_ptr_array_new_with_free_func((GDestroyNotify)gp_match_free);
	g_autoptr(gp_types) types = gp_types_new();
	g_autoptr(gp_condition) value = NULL;
	g_autoptr(gp_point) parsed = NULL;
	g_autoptr(gp_error) error = gp_point_parse(point, &parsed);
	struct gp_value_site site = { types, parsed, .object = symbols->objects->pdata[object] };
	const struct gp_match *match;

	if (!error && whole)
		error = gp_value_parse(whole, &value);
	if (error || !gp_point_in_code(parsed))
		return;
	error = gp_locate(site.object, parsed, GP_LOCATE_ARGUMENTS, matches);
	match = matches->len ? matches->pdata[0] : NULL;
	if (error || !match || !match->copies->len)
		return;
	site.copy = match->copies->pdata[0];
	site.is_return = whole && g_str_has_prefix(whole, "ret") && !g_ascii_isalnum(whole[3]);
	site.site = site.is_return ? NULL : first_opening(site.copy);
	gp_value_list(&site, value ? value->root : NULL, each, context);
}
