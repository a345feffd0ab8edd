/* Gating a part of a function: a range of lines, or an inlined copy. */
#pragma once

#include "locate/match.h"

/* A part of one function. */
struct gp_region {
	const GArray *ranges; /* struct gp_range: at least one */
	/*
	 * uint64_t, or NULL. For lines: where the compiler says that their statements start. For an
	 * inlined copy: where it says that the copy is entered, if it does.
	 */
	const GArray *anchors;
	GHashTable
		*claimed; /* the addresses that other regions of the match have; it adds its own */

	/* For an inlined copy; else NULL. */
	const GArray *copies;	      /* the ranges of all the match's copies in this function */
	const GArray *copies_entries; /* their anchors, sorted */
	GArray *tail_calls;	      /* it appends the functions that it jumps to */
};

/* Returns the copy that it added; or NULL, having given the match a note. */
struct gp_copy *gp_add_region(struct gp_object *object, const struct gp_region *region,
			      unsigned flags, struct gp_match *match);
