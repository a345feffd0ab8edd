/* A gate's options, and what a span adds to its row. */
#include "thread.h"

#include "base/bucket.h"

#define HALF (1 << (GP_FRACTION_BITS - 1))

static uint64_t register_value(unsigned number, const struct hit *hit)
{
	int32_t home;

	if (number != GP_REGISTER_SITE)
		return number < REGISTERS ? hit->registers[number] : 0;
	__builtin_memcpy(&home, as_pointer(hit->resume + 3), sizeof(home));
	return hit->resume + home;
}

static bool read_operand(const struct gp_operand *operand, const struct hit *hit,
			 unsigned long long *value)
{
	unsigned size = operand->size && operand->size < 8 ? operand->size : 8;
	uint64_t address;

	*value = operand->offset;
	if (operand->kind == GP_OPERAND_NONE || operand->kind == GP_OPERAND_CONSTANT)
		return operand->kind == GP_OPERAND_CONSTANT;
	*value += register_value(operand->reg, hit);
	if (operand->kind == GP_OPERAND_MEMORY) {
		address = *value + register_value(operand->index, hit) * operand->scale;
		*value = 0;
		if (operand->reg == RSP && !operand->scale && operand->offset >= -128)
			memcpy(value, as_pointer(address), size);
		else if (read_safely(value, address, size) != size)
			return false;
	}
	*value = gp_extend(*value, size, operand->is_signed);
	return true;
}

uint64_t operand_value(const struct gp_operand *operand, const struct hit *hit)
{
	unsigned long long value;

	return read_operand(operand, hit, &value) ? value : 0;
}

static bool read_argument(const struct gp_action *action, unsigned argument, const struct hit *hit,
			  unsigned long long *value)
{
	static const uint8_t registers[] = { RDI, RSI, RDX, RCX, R8, R9 };
	const struct gp_operands *operands;

	if (!action || !action->operands) {
		*value = hit->registers[registers[argument]];
		return true;
	}
	operands = in_control(action->operands);
	return read_operand(&operands->at[argument], hit, value);
}

static void read_strings(const struct gp_rules *rules, struct gp_captured *captured, bool closing)
{
	for (unsigned slot = 0; slot < rules->n_captures; slot++) {
		const struct gp_capture *capture = &rules->captures[slot];
		struct gp_string *string = &captured->strings[capture->string_slot];
		long length;

		if (!capture->string || capture->at_close != closing)
			continue;
		length = read_safely(string->text, captured->slots[slot], GP_STRING_BYTES + 1);
		string->text[length < 0 ? 0 : length] = '\0';
		string->unreadable = length <= 0;
	}
}

static enum gp_outcome judge_opening(struct span *span, const struct gp_action *action,
				     const struct hit *hit)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	struct gp_shared_gate *shared = &arena->gates[span->gate->index];
	unsigned long long *slots = span->captured->slots;

	for (unsigned slot = 0; slot < rules->n_captures; slot++) {

		if (rules->captures[slot].source == GP_CAPTURE_RETURN)
			slots[slot] = hit->registers[RAX];
		else if (!read_argument(action, rules->captures[slot].argument, hit, &slots[slot]))
			return GP_SPAN_MISSED;
	}
	if (!gp_predicate_holds(&rules->at_open, slots) ||
	    !gp_select_opening(&rules->selection, &shared->selected))
		return GP_SPAN_REJECTED;
	if (rules->n_strings)
		read_strings(rules, span->captured, false);
	return GP_SPAN_OPEN;
}

HOT bool keyed_by_span(void)
{
	return control->by_caller || control->by_value;
}

bool account_opening(struct thread *thread, struct span *span, const struct gp_action *action,
		     const struct hit *hit)
{
	const struct gp_agent_gate *gate = span->gate;
	enum gp_outcome verdict =
		UNLIKELY(gate->rules) ? judge_opening(span, action, hit) : GP_SPAN_OPEN;

	if (UNLIKELY(gate->delivers))
		span->number = FETCH_ADD(arena->gates[gate->index].numbered, 1) + 1;
	if (UNLIKELY(!span->outcomes) &&
	    !(span->outcomes = row_find(thread, span, keyed_by_span() ? NO_KEYS : OPENING_KEYS))) {
		FETCH_ADD(arena->gates[gate->index].missed, 1);
		return false;
	}
	if (UNLIKELY(verdict != GP_SPAN_OPEN)) {
		span->outcomes->outcomes.rejected += verdict == GP_SPAN_REJECTED;
		span->outcomes->outcomes.missed += verdict == GP_SPAN_MISSED;
		return false;
	}
	span->outcomes->outcomes.open = 1;
	span->paused = false;
	span->stretches = thread->stretches;
	for (unsigned event = 0; event < thread->meters.n_events; event++)
		span->events[event].start = thread->events[event].work;
	if (UNLIKELY(gate->delivers)) {
		if (control->delivers_all_outcomes)
			deliver(thread, span, GP_SPAN_OPEN, NULL);
		else
			span->open_ticks = read_ticks();
	}
	return true;
}

HOT int64_t raw_of(const struct thread *thread, const struct span *span, unsigned event)
{
	uint64_t start = span->events[event].start;

	return (int64_t)(UNLIKELY(span->paused) ? start : thread->events[event].work - start);
}

HOT int64_t net_of(const struct thread *thread, const struct span *span, unsigned event)
{
	return raw_of(thread, span, event) -
	       (int64_t)(span->stretches * thread->events[event].cost +
			 (control->clocks >> event & 1 ? span->surcharge : 0));
}

/* Works out what net_of() takes off. */
HOT void settle_costs(const struct thread *thread, struct span *span)
{
	if (LIKELY(!span->paused))
		span->stretches = thread->stretches - span->stretches;
	span->surcharge = 0;
	for (uint32_t rings = control->rings; rings; rings &= rings - 1)
		span->surcharge +=
			raw_of(thread, span, __builtin_ctz(rings)) * control->surcharge_ns;
}

HOT uint64_t rounded(int64_t net)
{
	return net < 0 ? 0 : (net + HALF) >> GP_FRACTION_BITS;
}

static struct gp_cell *rest_of(struct thread *thread, uint32_t row, unsigned event)
{
	return cell_find(&thread->cells,
			 (struct gp_cell){ .kind = GP_CELL_REST, .event = event, .row = row });
}

/* Counts that belong in no histogram. */
static void add_rest(struct thread *thread, const struct span *span, uint32_t row, unsigned event)
{
	struct gp_cell *rest = rest_of(thread, row, event);

	if (!rest)
		return;
	if (thread->meters.missing >> event & 1) {
		rest->rest.unmeasured++;
	} else {
		rest->rest.raw += raw_of(thread, span, event);
		rest->rest.net += net_of(thread, span, event);
	}
}

HOT uint64_t idle_ns(const struct thread *thread, const struct span *span, unsigned event)
{
	unsigned idle = thread->meters.idle_events[event];

	return idle ? rounded(raw_of(thread, span, idle)) : 0;
}

/* Notes how long a counter was off the hardware; false unless it counted the whole span. */
HOT bool cover(struct thread *thread, const struct span *span, uint32_t row, unsigned event,
	       uint64_t value)
{
	uint64_t idle = idle_ns(thread, span, event);
	struct gp_cell *rest =
		UNLIKELY(idle || control->counters.shared) ? rest_of(thread, row, event) : NULL;

	if (rest) {
		rest->rest.enabled_ns +=
			rounded(raw_of(thread, span, thread->meters.cpu_time_event));
		rest->rest.idle_ns += idle;
		if (idle && value > rest->rest.largest_partial)
			rest->rest.largest_partial = value;
	}
	return !idle;
}

HOT bool add_to_bucket(struct thread *thread, struct span *span, uint32_t row, unsigned event,
		       uint64_t value)
{
	struct gp_cell *cell = span->events[event].last;
	uint64_t floor = gp_bucket_floor(value, control->clocks >> event & 1 ? GP_EXACT_TIMES
									     : GP_EXACT_COUNTS);

	if (!cell || cell->key != floor || cell->row != row) {
		cell = bucket_find(&thread->cells, row, event, floor);
		if (UNLIKELY(!cell))
			return false;
		span->events[event].last = cell;
	}
	cell->bucket.sum += value;
	cell->bucket.min = value < cell->bucket.min ? value : cell->bucket.min;
	cell->bucket.max = value > cell->bucket.max ? value : cell->bucket.max;
	cell->bucket.raw += raw_of(thread, span, event);
	cell->bucket.net += net_of(thread, span, event);
	IN_ORDER(); /* a reader skips a cell that counts nothing yet */
	cell->bucket.count++;
	return true;
}

/* A span is counted by its duration's bucket; false if there is no room for that. */
HOT bool add_span(struct thread *thread, struct span *span, uint32_t row)
{
	for (uint32_t events = span->gate->events; events; events &= events - 1) {
		unsigned event = __builtin_ctz(events);
		uint64_t value = rounded(net_of(thread, span, event));

		if (LIKELY(!(thread->meters.missing >> event & 1)) &&
		    (LIKELY(!thread->meters.idle_events[event]) ||
		     cover(thread, span, row, event, value)) &&
		    LIKELY(add_to_bucket(thread, span, row, event, value)))
			continue;
		if (!event)
			return false;
		add_rest(thread, span, row, event);
	}
	return true;
}

static void add_cut_span(struct thread *thread, const struct span *span, bool counted)
{
	struct gp_cell *outcomes = keyed_by_span() ? row_find(thread, span, OPENING_KEYS) : NULL;

	outcomes = outcomes ? outcomes : span->outcomes;
	outcomes->outcomes.unclosed++;
	for (uint32_t events = counted ? span->gate->events : 0; events; events &= events - 1) {
		unsigned event = __builtin_ctz(events);

		add_rest(thread, span, outcomes->row, event);
		if (thread->meters.idle_events[event])
			cover(thread, span, outcomes->row, event,
			      rounded(net_of(thread, span, event)));
	}
}

static bool judge_closing(struct thread *thread, struct span *span, const struct hit *hit)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	unsigned long long *slots = span->captured->slots;

	for (unsigned slot = 0; slot < rules->n_captures; slot++)
		if (rules->captures[slot].at_close)
			slots[slot] = hit->registers[RAX];
	if (!gp_predicate_holds(&rules->at_close, slots) ||
	    !gp_select_closing(&rules->selection, &arena->gates[span->gate->index].selected,
			       rounded(net_of(thread, span, 0))))
		return false;
	if (rules->n_strings)
		read_strings(rules, span->captured, true);
	return true;
}

static void deliver_closing(struct thread *thread, struct span *span, enum gp_outcome outcome)
{
	bool counted = outcome != GP_SPAN_LOST;
	uint64_t counts[GP_AGENT_EVENTS];

	if (!control->delivers_all_outcomes &&
	    (outcome != GP_SPAN_CLOSED ||
	     rounded(net_of(thread, span, 0)) < control->deliver_from_ns[span->gate->index]))
		return;
	if (counted &&
	    (uint64_t)raw_of(thread, span, 0) < control->too_short_ns << GP_FRACTION_BITS &&
	    retract(thread, span))
		return;
	for (unsigned event = 0; event < control->n_events; event++)
		counts[event] = !counted ? 0
				: idle_ns(thread, span, event)
					? UINT64_MAX
					: rounded(net_of(thread, span, event));
	deliver(thread, span, outcome, counts);
}

static enum gp_outcome account_return(struct thread *thread, struct span *span,
				      const struct hit *hit)
{
	struct gp_cell *outcomes = span->outcomes;
	bool taken = LIKELY(!span->gate->rules) || judge_closing(thread, span, hit);

	if (UNLIKELY(keyed_by_span()) && taken)
		outcomes = row_find(thread, span, ALL_KEYS);
	if (UNLIKELY(!outcomes) || (LIKELY(taken) && !add_span(thread, span, outcomes->row))) {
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
	settle_costs(thread, span);
	if (LIKELY(outcome == GP_SPAN_CLOSED)) {
		outcome = account_return(thread, span, hit);
	} else if (outcome == GP_SPAN_MISSED) {
		span->outcomes->outcomes.missed++;
	} else {
		add_cut_span(thread, span, outcome == GP_SPAN_UNCLOSED);
	}
	if (UNLIKELY(span->gate->delivers))
		deliver_closing(thread, span, outcome);
}
