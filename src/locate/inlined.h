/* The sites of inlined copies. */
#pragma once

#include "locate/match.h"

/*
 * Adds each of `copies` (see gp_instance()) that lies in none of the functions at `entries`.
 * Removes from `entries` a `.part` that is measured as the rest of such a copy.
 */
void gp_add_inlined(struct gp_object *object, const GArray *copies, GArray *entries, unsigned flags,
		    struct gp_match *match);
