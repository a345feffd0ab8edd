/* Calls that the file has no name for: of a function that was merged away, or that were inlined. */
#pragma once

#include "locate/lookup.h"
#include "locate/match.h"

/* Marks the match where GCC may have merged a function into it before inlining or cloning it. */
void gp_mark_merged_by_gcc(struct gp_object *object, const struct gp_candidate *candidate,
			   struct gp_match *match);
/* Marks it where rustc or the linker may have given its code to a function that lost its symbol. */
void gp_mark_lost_names(struct gp_object *object, const struct gp_candidate *candidate,
			struct gp_match *match);
/* Says so, in a mark or a note, where no DWARF tells of the calls that were inlined. */
void gp_mark_unseen_copies(struct gp_object *object, const struct gp_candidate *candidate,
			   struct gp_match *match);
