/* What a recording says at its end: the exact counts, and all that it left out. */
#pragma once

#include "record/samplers.h"

/* The samplers of the `feeds` (struct gp_feed) have been closed. */
void gp_write_totals(const struct gp_record_setup *setup, const GPtrArray *feeds,
		     struct gp_keeper *keeper, struct gp_tally *tally);
