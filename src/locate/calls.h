/* The sites of a call: where a function is entered, and every way by which it is left. */
#pragma once

#include "locate/match.h"

/* `entry`, or else the first probeable instruction that runs exactly when it does; or NULL. */
const struct gp_instruction *gp_next_probeable(struct gp_object *object, const struct gp_body *body,
					       const struct gp_instruction *entry);
/* Adds a copy for each of the functions that start at `entries`. */
struct gp_error *gp_add_functions(struct gp_object *object, const GArray *entries, unsigned flags,
				  struct gp_match *match);
