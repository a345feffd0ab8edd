/* What the agents report about soft counts, besides the counts. */
#pragma once

#include "engine/inline/patch_sets.h"

/* Why calls may have gone uncounted; or with `of_instructions`, why the soft events may be off. */
const char *gp_soft_gap_reason(const struct gp_channel *channel, bool of_instructions);
/* Adds the note that begins with GP_SOFT_LIBRARIES_NOTE, if any library ran in a span. */
void gp_soft_note_libraries(const struct gp_channel *channel, const struct gp_patch_sets *sets,
			    struct gp_tally *tally);
/* Gives a soft event's count, whose times are finished, its reason and its uncertainty. */
void gp_soft_judge(const struct gp_channel *channel, const struct gp_tally_row *row,
		   struct gp_tally_count *count);
