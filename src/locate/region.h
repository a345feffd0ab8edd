/* Gating a part of a function: a range of lines, or an inlined copy. */
#pragma once

#include "locate/match.h"

/* A part of one function. */
struct gp_region {
	const GArray *ranges; /* struct gp_range: at least one */
	const GArray
		*anchors; /* uint64_t: where the compiler says that its statements start; or NULL */
	GHashTable
		*claimed; /* the addresses that other regions of the match have; it adds its own */
	bool is_copy;	  /* of an inlined function */
};

/* Returns the copy that it added; or NULL, having given the match a note. */
struct gp_copy *gp_add_region(struct gp_object *object, const struct gp_region *region,
			      unsigned flags, struct gp_match *match);
