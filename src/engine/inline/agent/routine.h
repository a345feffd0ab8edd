/*
 * Routine spans: calls that open and close in the ordinary way, with nothing to decide.
 *
 * They may be nested, be of many gates, and have any events. This does for them just what
 * span.c and account.c would, in a third of the instructions. Each function first looks whether the
 * case is routine, and changes nothing if it is not. A span is the same whichever opened it, so
 * span.c can close any.
 */
#pragma once

#include "thread.h"

#include "base/bucket.h"

/* A tail call can leave two spans in one frame, and span.c closes those together. */
HOT bool is_innermost_frame(const struct thread *thread, uint64_t frame)
{
	const struct span *span = thread->open;

	while (span && UNLIKELY(span->opener != BY_CALL))
		span = span->next;
	return !span || span->frame > frame;
}

/* Returns the span, or NULL. A gate's first span in a thread is never routine: it has no row yet.
 */
HOT struct span *open_routine_span(struct thread *thread, const struct gp_action *action,
				   const struct hit *hit)
{
	uint64_t frame = hit_frame(hit);
	struct span *span;

	if (UNLIKELY(action->routine_span >= thread->n_spans))
		return NULL;
	span = thread->spans[action->routine_span];
	if (UNLIKELY(!span || span->state != CLOSED || !span->outcomes || !LOAD(control->enabled) ||
		     span->gate->needs & ~thread->guards || !is_innermost_frame(thread, frame)))
		return NULL;
	span->opener = BY_CALL;
	span->frame = frame;
	span->return_address = hit_return_address(hit);
	span->flags = (struct span_flags){ .routine = true };
	span->time = thread->time;
	span->outcomes->outcomes.open = 1;
	span->next = thread->open;
	IN_ORDER();
	thread->open = span;
	IN_ORDER();
	span->state = MEASURED;
	thread->measuring++;
	return span;
}

/* Neighbouring buckets of a row get neighbouring places, so they never push each other out. */
HOT struct gp_cell **recent_bucket(struct thread *thread, uint32_t row, uint64_t duration_ns)
{
	unsigned shift = gp_bucket_time_shift(duration_ns);

	return &thread->recent_buckets[((duration_ns >> shift) + (shift << GP_BUCKET_BITS) +
					row * 37) %
				       RECENT_BUCKETS];
}

/* Returns the span, or NULL. */
HOT struct span *close_routine_span(struct thread *thread, uint64_t frame, uint64_t return_address)
{
	struct span *span = thread->open;
	struct gp_cell *outcomes, *cell;
	uint64_t net, duration_ns;
	unsigned shift;

	if (UNLIKELY(!span || !span->flags.routine || span->frame != frame ||
		     span->return_address != return_address || thread->meters.missing))
		return NULL;
	outcomes = span->outcomes;
	net = thread->time.net - span->time.net;
	duration_ns = rounded(net);
	shift = gp_bucket_time_shift(duration_ns);
	cell = *recent_bucket(thread, outcomes->row, duration_ns);
	if (UNLIKELY(!cell || cell->row != outcomes->row ||
		     cell->key != duration_ns >> shift << shift))
		return NULL;
	span->state = CLOSED;
	thread->open = span->next;
	thread->measuring--;
	outcomes->outcomes.open = 0;
	outcomes->outcomes.error += thread->time.error - span->time.error;
	add_to_cell(cell, duration_ns, (struct amount){ thread->time.raw - span->time.raw, net });
	if (UNLIKELY(span->flags.has_starts))
		account_counters(thread, span);
	return span;
}
