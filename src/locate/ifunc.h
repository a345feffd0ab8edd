/* The implementations behind an IFUNC. */
#pragma once

#include "locate/lookup.h"
#include "locate/match.h"

/* Appends every function that the resolver can return. */
struct gp_error *gp_add_implementations(struct gp_object *object, const char *name,
					uint64_t resolver, GArray *entries);

/* Marks the match if other IFUNCs can resolve to the candidate's implementations too. */
void gp_mark_shared_implementations(struct gp_object *object, const struct gp_candidate *candidate,
				    struct gp_match *match);
