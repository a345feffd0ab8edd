/*
 * From an engine's report of a keyed gate's point to a moment in the queue. Where the key was
 * unreadable nothing is queued, and `sums` gets the missed span or the mark, and a note.
 */
#pragma once

#include "run/engines.h"
#include "run/key_queue.h"

void gp_key_queue_record(struct gp_key_queue *queue, const struct gp_plan *plan,
			 struct gp_tally *sums, const struct gp_span_record *record);
void gp_key_queue_hit(struct gp_key_queue *queue, const struct gp_plan *plan, struct gp_tally *sums,
		      const struct gp_key_hit *hit);
