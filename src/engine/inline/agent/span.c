/*
 * When spans open and close. Stack pointers tell a recursive call from a new one, and a return
 * from the end of a frame that was abandoned.
 */
#include "other_stack.h"
#include "routine.h"

#define FIRST_SPANS 16U
/* The kernel maps nothing else so near the main stack, which never shrinks. */
#define MAIN_STACK_BYTES (64UL << 20)

static bool grow_spans(struct thread *thread, uint32_t needed)
{
	uint32_t count = needed < FIRST_SPANS ? FIRST_SPANS : 2 * needed;
	struct span **spans = allocate(count * sizeof(void *));

	if (!spans)
		return false;
	memcpy(spans, thread->spans, thread->n_spans * sizeof(void *));
	thread->spans = spans;
	IN_ORDER();
	thread->n_spans = count;
	return true;
}

static __attribute__((noinline)) struct span *make_span(struct thread *thread,
							const struct gp_agent_gate *gate)
{
	const struct gp_rules *rules = gate->rules ? in_control(gate->rules) : NULL;
	struct span *span = NULL;

	if (gate->span_index < thread->n_spans || grow_spans(thread, gate->span_index))
		span = allocate(sizeof(*span) + thread->meters.n_events * sizeof(span->starts[0]));
	if (span && rules)
		span->captured = allocate(offsetof(struct gp_captured, strings) +
					  rules->n_strings * sizeof(struct gp_string));
	if (!span || (rules && !span->captured)) {
		FETCH_ADD(arena->gates[gate->index].missed, 1);
		return NULL;
	}
	thread->stretch.unusual = true;
	span->gate = gate;
	IN_ORDER();
	return thread->spans[gate->span_index] = span;
}

HOT struct span *existing_span(const struct thread *thread, const struct gp_agent_gate *gate)
{
	return gate->span_index < thread->n_spans ? thread->spans[gate->span_index] : NULL;
}

HOT struct span *span_of(struct thread *thread, const struct gp_agent_gate *gate)
{
	struct span *span = existing_span(thread, gate);

	return LIKELY(span) ? span : make_span(thread, gate);
}

static uint64_t open_guards(const struct thread *thread)
{
	uint64_t guards = 0;

	for (; thread; thread = thread->outer)
		guards |= thread->guards;
	return guards;
}

__attribute__((noinline)) void spans_follow_guards(struct thread *thread)
{
	uint64_t guards = open_guards(thread);

	for (struct span *span = thread->open; span; span = span->next)
		if (span->state == MEASURED &&
		    span->flags.paused != !!(span->gate->paused_by & guards))
			account_flip(thread, span);
}

static void switch_gate(struct thread *thread, const struct gp_agent_gate *gate, bool on,
			const struct gp_action *action, const struct hit *hit, uint64_t caller);

HOT void unlink_span(struct thread *thread, struct span *span)
{
	struct span **link = &thread->open;

	span->state = CLOSED;
	while (*link && *link != span)
		link = &(*link)->next;
	if (*link)
		*link = span->next;
}

HOT void link_span(struct thread *thread, struct span *span, bool measured)
{
	span->next = thread->open;
	IN_ORDER();
	thread->open = span;
	IN_ORDER();
	span->state = measured ? MEASURED : IGNORED;
	thread->measuring += measured;
	thread->guards |= span->gate->guard;
}

/* NOLINTNEXTLINE(misc-no-recursion): a switched gate switches no other. */
HOT void close_span(struct thread *thread, struct span *span, const struct hit *hit,
		    enum gp_outcome outcome)
{
	const struct gp_agent_gate *gate = span->gate;
	bool measured = span->state == MEASURED;

	gp_watch_span_end(&thread->watch, gate->span_index);
	if (UNLIKELY(span->turn.call)) {
		turn_end(thread, span, outcome);
		return;
	}
	unlink_span(thread, span);
	thread->stretch.next_kind = measured ? &span->after_closing : &thread->idle_kind;
	if (LIKELY(measured)) {
		thread->measuring--;
		account_closing(thread, span, hit, outcome);
	} else if (gate->guard) {
		thread->guards &= ~gate->guard;
		spans_follow_guards(thread);
		if (gate->delivers)
			deliver(thread, span, GP_SPAN_CLOSED, NULL);
	} else if (gate->then && outcome == GP_SPAN_CLOSED) {
		switch_gate(thread, in_control(gate->target), gate->then == GP_ACTION_ON, NULL, hit,
			    span->return_address);
	}
	if (UNLIKELY(span->turn.kind))
		turn_forget(thread, span, outcome);
}

/* For all but a call's own return. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static __attribute__((noinline, flatten)) void
end_span(struct thread *thread, struct span *span, const struct hit *hit, enum gp_outcome outcome)
{
	thread->stretch.unusual |= outcome != GP_SPAN_CLOSED;
	close_span(thread, span, hit, outcome);
}

/* Another call has shown that this one was left, unless it waits on another stack. */
static __attribute__((noinline)) void lose_span(struct thread *thread, struct span *span,
						const struct hit *hit)
{
	bool is_plain_call = span->opener == BY_CALL && !span->turn.kind;

	end_span(thread, span, hit, GP_SPAN_LOST);
	if (is_plain_call)
		gp_watch_call(&thread->watch.gone, span->gate->span_index, span->frame,
			      span->return_address);
}

/* In a signal handler that interrupted the agent, the gate may be open underneath. */
static __attribute__((noinline)) bool open_underneath(const struct thread *thread,
						      const struct gp_agent_gate *gate)
{
	while ((thread = thread->outer)) {
		const struct span *span = existing_span(thread, gate);

		if (span && span->state != CLOSED)
			return true;
	}
	return false;
}

HOT void open_span(struct thread *thread, struct span *span, const struct gp_action *action,
		   const struct hit *hit)
{
	const struct gp_agent_gate *gate = span->gate;
	bool measured;

	thread->stretch.next_kind = &span->after_passing;
	if (UNLIKELY(gate->needs || thread->outer) &&
	    ((open_guards(thread) & gate->needs) != gate->needs || open_underneath(thread, gate))) {
		gp_watch_pass(&thread->watch, span->frame);
		return;
	}
	measured = !gate->guard && !gate->then && LOAD(control->enabled) &&
		   account_opening(thread, span, action, hit);
	if (LIKELY(measured))
		thread->stretch.next_kind = &span->after_opening;
	span->flags.has_starts = false;
	span->flags.routine = measured && (gate->closes_routinely || span->is_in_own_row) &&
			      span->opener == BY_CALL && is_innermost_frame(thread, span->frame);
	link_span(thread, span, measured);
	if (UNLIKELY(gate->guard || gate->paused_by))
		spans_follow_guards(thread);
	if (UNLIKELY(gate->guard && gate->delivers))
		deliver(thread, span, GP_SPAN_OPEN, NULL);
}

/*
 * False only where an open call's return address is known to have been written over. Its stack may
 * be a coroutine's that has been freed, so only what is sure to be mapped is looked at.
 */
static bool is_intact(const struct span *span, uint64_t frame)
{
	uint64_t slot = span->frame - 8;

	if (span->opener != BY_CALL || is_on_goroutine(slot) ||
	    (slot / GP_PAGE_BYTES != (frame - 8) / GP_PAGE_BYTES &&
	     main_stack - slot > MAIN_STACK_BYTES))
		return true;
	return *(const uint64_t *)as_pointer(slot) == span->return_address;
}

void span_enter(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	struct span *span = span_of(thread, in_control(action->gate));
	uint64_t frame = hit_frame(hit);
	uint64_t return_address = hit_return_address(hit);

	if (UNLIKELY(!span))
		return;
	if (UNLIKELY(span->state != CLOSED)) {
		bool tail_called = action->rejoined || span->flags.tail_called;
		enum gp_reentry reentry =
			gp_judge_reentry(thread->task->signal_stack, span->frame, frame,
					 tail_called && return_address == span->return_address);

		if (reentry == GP_REENTRY_SAME_CALL ||
		    (reentry == GP_REENTRY_RECURSION && is_intact(span, frame))) {
			if (reentry == GP_REENTRY_RECURSION)
				notice_recursion(thread, span, frame, return_address);
			thread->stretch.next_kind = &span->after_passing;
			return;
		}
		lose_span(thread, span, hit);
	}
	notice_entry(thread, frame);
	span->opener = BY_CALL;
	span->frame = frame;
	span->return_address = return_address;
	span->flags.tail_called = false;
	open_span(thread, span, action, hit);
}

/* Away from a function's entry and exits, the function around the point stands for the caller. */
static uint64_t caller_at(const struct gp_action *action, const struct hit *hit)
{
	if (!control->by_caller)
		return 0;
	return action->shows_caller ? hit_return_address(hit) : hit_site(hit) + 1;
}

/* The frame of the function that a range lies in; 0 for a marker, which has none. */
static uint64_t frame_at(const struct gp_action *action, const struct hit *hit)
{
	const struct gp_operands *operands = in_control(action->operands);
	uint64_t frame = action->operands ? operand_value(&operands->at[GP_FRAME_OPERAND], hit) : 0;

	return frame ? frame - hit->stack_top : 0;
}

void span_begin(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	struct span *span = span_of(thread, in_control(action->gate));
	uint64_t frame = frame_at(action, hit);

	if (!span)
		return;
	if (span->state != CLOSED) {
		span->depth += !frame;
		if (frame && gp_frame_is_deeper(thread->task->signal_stack, frame, span->frame))
			notice_recursion(thread, span, frame, 0);
		if (!frame || gp_judge_reentry(thread->task->signal_stack, span->frame, frame,
					       true) != GP_REENTRY_NEW_CALL)
			return;
		end_span(thread, span, hit, GP_SPAN_LOST);
	}
	gp_watch_pass(&thread->watch, frame);
	span->opener = frame ? BY_RANGE : BY_MARKER;
	span->frame = frame ? frame : hit_frame(hit);
	span->return_address = caller_at(action, hit);
	span->depth = 1;
	open_span(thread, span, action, hit);
}

void span_end(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	struct span *span = existing_span(thread, in_control(action->gate));
	uint64_t frame = frame_at(action, hit);

	notice_return(thread, frame, 0, false);
	if (!span || span->state == CLOSED)
		return;
	if (span->opener == BY_MARKER || !frame) {
		if (span->opener != BY_CALL && !--span->depth)
			end_span(thread, span, hit, GP_SPAN_CLOSED);
	} else if (gp_frame_is_deeper(thread->task->signal_stack, span->frame, frame)) {
		end_span(thread, span, hit, GP_SPAN_LOST);
	} else if (frame == span->frame && (span->opener == BY_RANGE || span->turn.kind)) {
		end_span(thread, span, hit, GP_SPAN_CLOSED);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static __attribute__((noinline)) void switch_gate(struct thread *thread,
						  const struct gp_agent_gate *gate, bool on,
						  const struct gp_action *action,
						  const struct hit *hit, uint64_t caller)
{
	struct span *span = on ? span_of(thread, gate) : existing_span(thread, gate);

	if (gate->sends_keys) {
		if (span && on && LOAD(control->enabled) &&
		    (open_guards(thread) & gate->needs) == gate->needs)
			key_point_fires(thread, span, action, hit);
		return;
	}
	if (span && span->state != CLOSED && (!on || span->unwound))
		end_span(thread, span, hit, on ? GP_SPAN_LOST : GP_SPAN_CLOSED);
	if (!span || !on)
		return;
	if (span->state != CLOSED) {
		if (LOAD(control->enabled))
			FETCH_ADD(arena->gates[gate->index].overlapped, 1);
		return;
	}
	span->opener = BY_SWITCH;
	span->frame = hit_stack_place(hit);
	span->return_address = caller;
	span->unwound = false;
	open_span(thread, span, action, hit);
}

void span_switch(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	switch_gate(thread, in_control(action->gate), action->kind == GP_ACTION_ON, action, hit,
		    caller_at(action, hit));
}

/* Cuts the spans whose frames lie under `sp`. */
static void sweep(struct thread *thread, uint64_t sp, enum gp_outcome outcome)
{
	for (struct span *span = thread->open, *next; span; span = next) {
		next = span->next;
		if (span->opener == BY_SWITCH ||
		    !gp_frame_is_unwound(thread->task->signal_stack, span->frame - 8, sp))
			continue;
		if (outcome == GP_SPAN_LOST)
			lose_span(thread, span, NULL);
		else
			end_span(thread, span, NULL, outcome);
	}
}

static __attribute__((noinline)) void return_from_several(struct thread *thread,
							  const struct hit *hit, uint64_t frame,
							  uint64_t return_address)
{
	bool passed = false;

	for (struct span *span = thread->open, *next; span; span = next) {
		next = span->next;
		if (span->opener != BY_CALL || span->frame != frame)
			continue;
		passed |= span != thread->open;
		end_span(thread, span, hit,
			 span->return_address == return_address ? GP_SPAN_CLOSED : GP_SPAN_LOST);
	}
	if (UNLIKELY(passed))
		sweep(thread, frame - 8, GP_SPAN_LOST);
}

/* Several spans end together where one gated function tail-called another. */
void spans_return(struct thread *thread, const struct hit *hit, uint64_t frame,
		  uint64_t return_address)
{
	struct span *span = thread->open;

	thread->stretch.next_kind = &thread->idle_kind;
	notice_return(thread, frame, return_address, frame != hit_frame(hit));
	if (LIKELY(span && span->frame == frame && span->return_address == return_address &&
		   span->opener == BY_CALL))
		close_span(thread, span, hit, GP_SPAN_CLOSED);
	for (span = thread->open; span; span = span->next) {
		if (UNLIKELY(span->frame == frame)) {
			return_from_several(thread, hit, frame, return_address);
			break;
		}
	}
}

void spans_await_return(struct thread *thread, const struct hit *hit)
{
	uint64_t return_address = hit_return_address(hit);

	for (struct span *span = thread->open, *next; span; span = next) {
		next = span->next;
		if (span->frame != hit_frame(hit) || span->opener != BY_CALL ||
		    span->return_address != return_address || span->flags.tail_called)
			continue;
		thread->stretch.unusual = true;
		span->caller = return_address;
		span->flags.tail_called =
			watch_call_end(thread->task, &span->frame, &span->return_address);
		/* It may have stepped out to another span's frame, and both then end at once. */
		span->flags.routine &= span->frame == hit_frame(hit);
		/* So does a nested call that jumped here, and routine.h would not notice. */
		span->flags.routine &= span->frame != thread->watch.nested.frame;
		if (!span->flags.tail_called) {
			STORE(arena->gates[span->gate->index].lost_returns, true);
			end_span(thread, span, hit, GP_SPAN_MISSED);
		}
	}
	if (thread->watch.nested.frame == hit_frame(hit) && !is_return_watched(return_address))
		gp_watch_lose_sight(&thread->watch);
}

void spans_land(struct thread *thread, uint64_t sp)
{
	gp_watch_lose_sight(&thread->watch);
	for (struct span *span = thread->open; span; span = span->next)
		if (span->opener == BY_SWITCH)
			span->unwound |=
				gp_switch_is_unwound(thread->task->signal_stack, span->frame, sp);
	sweep(thread, sp, GP_SPAN_UNCLOSED);
}

void spans_cut_all(struct thread *thread, bool now)
{
	while (thread->open)
		end_span(thread, thread->open, NULL, now ? GP_SPAN_UNCLOSED : GP_SPAN_LOST);
}

void spans_drop(struct thread *thread, enum gp_dropping dropping)
{
	gp_watch_forget(&thread->watch);
	for (struct span **link = &thread->open; *link;) {
		struct span *span = *link;

		if (dropping != GP_DROP_ALL && !control->removed[span->gate->index]) {
			link = &span->next;
			continue;
		}
		if (span->state == MEASURED) {
			span->outcomes->outcomes.open = 0;
			thread->measuring--;
		}
		span->state = CLOSED;
		span->turn = (struct turn){ 0 };
		thread->guards &= ~span->gate->guard;
		*link = span->next;
	}
}

struct span *span_for(struct thread *thread, const struct gp_agent_gate *gate)
{
	return span_of(thread, gate);
}

uint64_t span_frame_at(const struct gp_action *action, const struct hit *hit)
{
	return action->shows_caller ? hit_frame(hit) : frame_at(action, hit);
}

void span_take_frame(struct span *span, const struct gp_action *action, const struct hit *hit)
{
	span->opener = action->shows_caller ? BY_CALL : BY_RANGE;
	span->frame = span_frame_at(action, hit);
	span->return_address =
		action->shows_caller ? hit_return_address(hit) : caller_at(action, hit);
	span->flags.tail_called = false;
}

void span_open(struct thread *thread, struct span *span, const struct gp_action *action,
	       const struct hit *hit)
{
	open_span(thread, span, action, hit);
}

void span_cut(struct thread *thread, struct span *span, enum gp_outcome outcome)
{
	/* Only a hit can close a span. */
	end_span(thread, span, NULL, outcome == GP_SPAN_CLOSED ? GP_SPAN_UNCLOSED : outcome);
}

static void tell_of_move(struct thread *thread, struct span *span, enum gp_outcome move)
{
	thread->stretch.next_kind = &thread->exact_kind;
	if (span->gate->delivers && control->delivers_all_outcomes &&
	    (span->state == MEASURED || span->gate->guard))
		deliver(thread, span, move, NULL);
}

void span_leave_thread(struct thread *thread, struct span *span)
{
	tell_of_move(thread, span, GP_SPAN_SUSPENDED);
	gp_watch_forget(&thread->watch);
	thread->measuring -= span->state == MEASURED;
	thread->guards &= ~span->gate->guard;
	unlink_span(thread, span);
}

void span_join_thread(struct thread *thread, struct span *span, bool measured)
{
	span->flags.routine = false;
	if (measured) {
		span->outcomes->outcomes.open = !span->turn.call;
		account_flip(thread, span);
	}
	link_span(thread, span, measured);
	tell_of_move(thread, span, GP_SPAN_RESUMED);
}
