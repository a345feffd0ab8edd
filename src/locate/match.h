/* Making matches, copies and sites. */
#pragma once

#include "locate/body.h"
#include "locate/site.h"

GP_AUTOPTR(gp_match)

struct gp_match *gp_match_new(const char *name);
struct gp_copy *gp_match_add_copy(struct gp_match *match, struct gp_object *object,
				  const struct gp_function *function);
/* Says that the number of spans may be wrong: `reason` in general, and then a note on this case. */
void gp_match_mark(struct gp_match *match, const char *reason, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
/* Says that the spans are right in number, but hold too much or too little. */
void gp_match_warn(struct gp_match *match, const char *format, ...) G_GNUC_PRINTF(2, 3);
struct gp_site gp_site_at(struct gp_object *object, enum gp_site_role role,
			  const struct gp_instruction *instruction);
/* The same, with the frame that tells recursive calls apart: for a BEGIN or an END. */
struct gp_site gp_border_at(struct gp_object *object, enum gp_site_role role,
			    const struct gp_instruction *instruction);
/* The arguments where the calling convention puts them. */
void gp_site_take_arguments(struct gp_object *object, const struct gp_copy *copy,
			    struct gp_site *site);
/* Why no probe can go on this instruction of the body, or NULL. */
const char *gp_why_unprobeable(const struct gp_body *body,
			       const struct gp_instruction *instruction);
/* "NAME+0x12 in OBJECT", for messages. */
char *gp_place_name(struct gp_object *object, uint64_t address);
