/* Gating a function that a compiler or a linker found identical to another, and gave one body. */
#pragma once

#include "locate/aliases.h"
#include "locate/lookup.h"
#include "locate/match.h"

#define GP_SHARED_CODE "other functions share its code"

/*
 * For each of the candidate's entries that other functions share: gates the candidate's own calls
 * of it and removes the entry, or where that cannot be done, marks the match and names the others.
 */
void gp_separate_shared_code(struct gp_object *object, struct gp_candidate *candidate,
			     unsigned flags, struct gp_match *match);
/* Marks the match if it was inlined into a function of which GCC made an undescribed copy. */
void gp_mark_copies_in_stand_ins(struct gp_object *object, const struct gp_candidate *candidate,
				 struct gp_match *match);
/* Marks the match, naming the functions (char *) whose calls it cannot tell from its own. */
void gp_mark_shared(struct gp_match *match, const GPtrArray *others);
