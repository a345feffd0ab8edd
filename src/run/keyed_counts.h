/* What keyed spans add up to. */
#pragma once

#include "engine/engine.h"

/* Adds a closed span to `row`, its gate's in `sums`, and to its --by row. */
void gp_keyed_count(const struct gp_plan *plan, struct gp_tally *sums, struct gp_tally_row *row,
		    const struct gp_span_record *span);
/*
 * Replaces the rows that the engines have in `tally` for the keyed gates with those of `sums`, each
 * value with the standing that the gate's points have left it. `brief_hits` are those that the
 * engines reported as a struct gp_key_hit, and so counted in no row.
 */
void gp_keyed_publish(const struct gp_plan *plan, const struct gp_tally *sums, uint64_t brief_hits,
		      struct gp_tally *tally);
