/* What a span adds to its row. */
#include "routine.h"
#include "tree.h"

bool account_find_row(struct thread *thread, struct span *span)
{
	if (UNLIKELY(!span->outcomes) &&
	    !(span->outcomes = row_find(thread, span, keyed_by_span() ? NO_KEYS : OPENING_KEYS))) {
		FETCH_ADD(arena->gates[span->gate->index].missed, 1);
		return false;
	}
	return true;
}

/* Inlined, it would take stack from every probe. */
static __attribute__((noinline)) void note_cpu(struct span *span)
{
	read_ticks_and_cpu(&span->cpu);
}

bool account_opening(struct thread *thread, struct span *span, const struct gp_action *action,
		     const struct hit *hit)
{
	const struct gp_agent_gate *gate = span->gate;
	enum gp_outcome verdict =
		UNLIKELY(gate->rules) ? judge_opening(thread, span, action, hit) : GP_SPAN_OPEN;

	if (UNLIKELY(gate->delivers))
		span->number = FETCH_ADD(arena->gates[gate->index].numbered, 1) + 1;
	if (UNLIKELY(control->by_cpu))
		note_cpu(span);
	if (UNLIKELY(gate->finds_row_early))
		row_find_early(thread, span, verdict == GP_SPAN_OPEN);
	if (!account_find_row(thread, span))
		return false;
	if (UNLIKELY(verdict != GP_SPAN_OPEN)) {
		span->outcomes->outcomes.rejected += verdict == GP_SPAN_REJECTED;
		span->outcomes->outcomes.missed += verdict == GP_SPAN_MISSED;
		return false;
	}
	span->outcomes->outcomes.open = 1;
	span->flags.paused = false;
	span->time = thread->time;
	if (UNLIKELY(control->splits_trees))
		span->tree_row = row_find(thread, span, OPENING_KEYS);
	if (UNLIKELY(control->trees))
		tree_open(thread, span, hit);
	if (UNLIKELY(gate->delivers)) {
		span->suspended = 0;
		if (control->delivers_all_outcomes)
			deliver(thread, span, GP_SPAN_OPEN, NULL);
		else
			span->open_ticks = read_ticks();
	}
	return true;
}

/*
 * While a span runs it holds the thread's counts at its start, and else its own so far. Taking
 * either from the thread's present counts gives the other.
 */
HOT void flip(const struct thread *thread, struct span *span)
{
	span->time.raw = thread->time.raw - span->time.raw;
	span->time.net = thread->time.net - span->time.net;
	span->time.error = thread->time.error - span->time.error;
	for (unsigned event = 0;
	     UNLIKELY(span->flags.has_starts) && event < thread->meters.n_events; event++) {
		span->starts[event].raw = thread->events[event].raw - span->starts[event].raw;
		span->starts[event].net = thread->events[event].net - span->starts[event].net;
	}
}

void account_flip(struct thread *thread, struct span *span)
{
	remember_starts(thread);
	flip(thread, span);
	span->flags.paused = !span->flags.paused;
	if (UNLIKELY(span->tree.is_counted))
		tree_flip(thread, span);
}

/* What a span that is closing has counted of one event. */
HOT struct amount amount_of(const struct span *span, unsigned event)
{
	struct amount amount = span->flags.has_starts ? span->starts[event] : (struct amount){ 0 };

	if (event < GP_AGENT_EVENTS && control->clocks >> event & 1) {
		amount.raw += span->time.raw;
		amount.net += span->time.net;
	}
	return amount;
}

/* Counts that belong in no histogram. */
static void add_rest(struct thread *thread, const struct span *span, uint32_t row, unsigned event)
{
	struct gp_cell *rest = cell_find(thread, GP_CELL_REST, row, event);

	if (!rest)
		return;
	if (thread->meters.missing >> event & 1) {
		rest->rest.unmeasured++;
	} else {
		rest->rest.raw += (int64_t)amount_of(span, event).raw;
		rest->rest.net += (int64_t)amount_of(span, event).net;
	}
}

/* --budget stops a soft event as the kernel does a counter that has to take turns. */
HOT bool is_budgeted(unsigned event)
{
	return UNLIKELY(control->budget_share) && control->meters[event].kind == GP_METER_SOFT;
}

HOT bool may_be_idle(const struct thread *thread, unsigned event)
{
	return thread->meters.idle_events[event] || is_budgeted(event);
}

HOT uint64_t enabled_ns(const struct thread *thread, const struct span *span, unsigned event)
{
	if (is_budgeted(event))
		return rounded(span->time.net) ?: 1;
	return rounded(amount_of(span, thread->meters.cpu_time_event).raw);
}

HOT uint64_t idle_ns(const struct thread *thread, const struct span *span, unsigned event)
{
	unsigned idle = thread->meters.idle_events[event];

	if (is_budgeted(event))
		return budget_left_out_ns(thread, span, enabled_ns(thread, span, event));
	return idle ? rounded(amount_of(span, idle).raw) : 0;
}

/* Notes how long a counter was off the hardware; false unless it counted the whole span. */
HOT bool cover(struct thread *thread, const struct span *span, uint32_t row, unsigned event,
	       uint64_t value)
{
	uint64_t idle = idle_ns(thread, span, event);
	struct gp_cell *rest = UNLIKELY(idle || control->counters.shared || is_budgeted(event))
				       ? cell_find(thread, GP_CELL_REST, row, event)
				       : NULL;

	if (rest) {
		rest->rest.enabled_ns += enabled_ns(thread, span, event);
		rest->rest.idle_ns += idle;
		if (idle && value > rest->rest.largest_partial)
			rest->rest.largest_partial = value;
	}
	return !idle;
}

HOT bool add_to_bucket(struct thread *thread, enum gp_cell_kind kind, uint32_t row, unsigned event,
		       struct amount amount)
{
	uint64_t value = rounded(amount.net);
	bool is_time = !event || control->clocks >> event & 1;
	struct gp_cell *cell =
		bucket_find(thread, kind, row, event,
			    gp_bucket_floor(value, is_time ? GP_EXACT_TIMES : GP_EXACT_COUNTS));

	if (UNLIKELY(!cell))
		return false;
	if (kind == GP_CELL_QUIET)
		*recent_bucket(thread, row, value) = cell;
	add_to_cell(cell, value, amount);
	return true;
}

/* A span is counted by its duration's bucket; false if there is no room for that. */
static __attribute__((noinline)) bool add_each_event(struct thread *thread, const struct span *span,
						     uint32_t row, uint32_t events)
{
	for (; events; events &= events - 1) {
		unsigned event = __builtin_ctz(events);
		uint64_t value = rounded(amount_of(span, event).net);

		if (LIKELY(!(thread->meters.missing >> event & 1)) &&
		    (LIKELY(!may_be_idle(thread, event)) ||
		     cover(thread, span, row, event, value)) &&
		    LIKELY(add_to_bucket(thread, GP_CELL_BUCKET, row, event,
					 amount_of(span, event))))
			continue;
		if (!event)
			return false;
		add_rest(thread, span, row, event);
	}
	return true;
}

__attribute__((noinline)) void account_counters(struct thread *thread, struct span *span)
{
	flip(thread, span);
	add_each_event(thread, span, span->outcomes->row,
		       span->gate->events & control->counters.events);
}

HOT bool add_span(struct thread *thread, const struct span *span, struct gp_cell *outcomes)
{
	outcomes->outcomes.error += span->time.error;
	if (UNLIKELY((span->flags.has_starts && !span->flags.routine) || thread->meters.missing)) {
		thread->stretch.unusual = true;
		return add_each_event(thread, span, outcomes->row, span->gate->events);
	}
	return add_to_bucket(thread, GP_CELL_QUIET, outcomes->row, 0,
			     (struct amount){ span->time.raw, span->time.net }) &&
	       (LIKELY(!span->flags.has_starts) ||
		add_each_event(thread, span, outcomes->row,
			       span->gate->events & control->counters.events));
}

static __attribute__((noinline)) void add_cut_span(struct thread *thread, const struct span *span,
						   bool counted)
{
	struct gp_cell *outcomes = keyed_by_span() ? row_find(thread, span, OPENING_KEYS) : NULL;

	outcomes = outcomes ? outcomes : span->outcomes;
	outcomes->outcomes.unclosed++;
	outcomes->outcomes.error += counted ? span->time.error : 0;
	for (uint32_t events = counted ? span->gate->events : 0; events; events &= events - 1) {
		unsigned event = __builtin_ctz(events);

		add_rest(thread, span, outcomes->row, event);
		if (may_be_idle(thread, event))
			cover(thread, span, outcomes->row, event,
			      rounded(amount_of(span, event).net));
	}
}

static __attribute__((noinline)) void deliver_closing(struct thread *thread, struct span *span,
						      enum gp_outcome outcome)
{
	bool counted = outcome != GP_SPAN_LOST;
	uint64_t *counts = thread->delivered;

	if (!control->delivers_all_outcomes &&
	    (outcome != GP_SPAN_CLOSED ||
	     rounded(span->time.net) < control->deliver_from_ns[span->gate->index]))
		return;
	if (counted && span->time.raw < control->too_short_ns << GP_FRACTION_BITS &&
	    retract(thread, span))
		return;
	for (unsigned event = 0; event < control->n_events; event++)
		counts[event] = !counted ? 0
				: idle_ns(thread, span, event)
					? UINT64_MAX
					: rounded(amount_of(span, event).net);
	if (control->logs_calls && span->tree.is_counted && outcome == GP_SPAN_CLOSED)
		log_deliver(thread, span);
	deliver(thread, span, outcome, counts);
}

static enum gp_outcome account_return(struct thread *thread, struct span *span,
				      const struct hit *hit)
{
	struct gp_cell *outcomes = span->outcomes;
	enum gp_outcome verdict =
		LIKELY(!span->gate->rules)
			? GP_SPAN_CLOSED
			: judge_closing(thread, span, hit, rounded(span->time.net));
	bool taken = verdict == GP_SPAN_CLOSED;

	if (UNLIKELY(keyed_by_span()) && taken)
		outcomes = row_find(thread, span, ALL_KEYS);
	if (UNLIKELY(control->splits_trees))
		span->tree_row = outcomes;
	if (UNLIKELY(!outcomes || verdict == GP_SPAN_MISSED) ||
	    (LIKELY(taken) && !add_span(thread, span, outcomes))) {
		span->outcomes->outcomes.missed++;
		return GP_SPAN_MISSED;
	}
	if (UNLIKELY(!taken))
		outcomes->outcomes.rejected++;
	return taken ? GP_SPAN_CLOSED : GP_SPAN_REJECTED;
}

void account_closing(struct thread *thread, struct span *span, const struct hit *hit,
		     enum gp_outcome outcome)
{
	span->outcomes->outcomes.open = 0;
	if (LIKELY(!span->flags.paused))
		flip(thread, span);
	if (LIKELY(outcome == GP_SPAN_CLOSED)) {
		outcome = account_return(thread, span, hit);
	} else if (outcome == GP_SPAN_MISSED) {
		span->outcomes->outcomes.missed++;
	} else {
		add_cut_span(thread, span, outcome == GP_SPAN_UNCLOSED);
	}
	if (UNLIKELY(span->tree.is_counted))
		tree_close(thread, span, outcome);
	if (UNLIKELY(span->gate->delivers))
		deliver_closing(thread, span, outcome);
}
