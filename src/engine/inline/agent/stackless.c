/* The turns of C++ coroutines and of Rust futures: see gate/coroutine.h. */
#include "parking.h"
#include "stretch.h"

#define ADDRESS_BITS 47

/* A future can start with the one that it awaits, and one function can have several gates. */
static uint64_t key_of(const struct gp_agent_gate *gate, uint64_t address)
{
	return address ? address ^ (uint64_t)gate->span_index << ADDRESS_BITS : 0;
}

static void release(struct thread *thread, struct parked *parked)
{
	struct call *call = &parked->call;

	if (FETCH_ADD(call->holds, -1) != 1)
		return;
	span_add_absence(&parked->span,
			 (int64_t)(ticks_to_work(call->ended_ticks - call->opened_ticks) -
				   ticks_to_work(call->present_ticks)));
	parked->left_ticks = call->ended_ticks;
	parked_close(thread, parked, call->outcome);
}

/* The first to say that a call is over decides how it ended, and when. */
static void finish(struct thread *thread, struct parked *parked, enum gp_outcome outcome,
		   uint64_t ticks)
{
	if (!SWAP_IF(parked->call.outcome, GP_SPAN_OPEN, outcome))
		return;
	parked->call.ended_ticks = ticks;
	parking_take(key_of(parked->span.gate, parked->call.address), parked);
	release(thread, parked);
}

/* The call that last had this address was dropped unseen, some time after its last turn. */
static void forget_earlier_call(struct thread *thread, const struct gp_agent_gate *gate,
				uint64_t address)
{
	struct parked *earlier = parking_take(key_of(gate, address), NULL);

	if (earlier && earlier->call.address == address)
		finish(thread, earlier, GP_SPAN_UNCLOSED, earlier->left_ticks);
}

/* Parks the call whose span has just opened, and makes that span its first turn. */
static void identify(struct thread *thread, struct span *span, uint64_t address, uint64_t body)
{
	uint64_t key = key_of(span->gate, address);
	struct parked *parked;

	forget_earlier_call(thread, span->gate, address);
	remember_starts(thread);
	parked = parked_new(thread, span);
	if (parked) {
		parked->call = (struct call){ address, body, span->turn.started_ticks, .holds = 2 };
		parked->left_ticks = span->turn.started_ticks;
		parked->span.time = (struct time){ 0 };
		parked->span.turn = (struct turn){ span->turn.kind };
		memset(parked->span.starts, 0, thread->meters.n_events * sizeof(struct amount));
	}
	if (parked && parking_add(key, parked)) {
		parked_count_as_open(thread, parked);
		span->turn.call = parked;
		return;
	}
	if (parked)
		parked_free(thread, parked);
	span_cut(thread, span, GP_SPAN_MISSED);
}

/* An adopted coroutine may run on while its parent ends, on any thread. */
static bool hold(struct parked *parked)
{
	uint32_t holds;

	while ((holds = LOAD(parked->call.holds)) && LOAD(parked->call.outcome) == GP_SPAN_OPEN)
		if (SWAP_IF(parked->call.holds, holds, holds + 1))
			return true;
	return false;
}

static void continue_call(struct thread *thread, struct span *span, struct parked *parked)
{
	bool measured = parked->span.state == MEASURED;

	if ((measured && !account_find_row(thread, span)) || !hold(parked))
		return;
	if (parked->call.left_paused)
		FETCH_ADD(parked->call.present_ticks,
			  span->turn.started_ticks - parked->left_ticks);
	parked->call.left_paused = false;
	remember_starts(thread);
	span->turn.call = parked;
	span->number = parked->span.number;
	span->open_ticks = parked->span.open_ticks;
	span->flags = (struct span_flags){ .paused = true, .has_starts = true };
	span->time = (struct time){ 0 };
	memset(span->starts, 0, thread->meters.n_events * sizeof(struct amount));
	span_join_thread(thread, span, measured);
	spans_follow_guards(thread);
}

/*
 * Makes room for a turn, where the gate's span is open already. False if the hit belongs to that
 * span: one future that polls another of its kind is recursion. But a C++ coroutine that starts or
 * resumes another is not running meanwhile, so its turn is set aside until the other's ends.
 */
static bool make_room(struct thread *thread, struct span *span, const struct gp_action *action,
		      uint64_t frame, const struct parked *call, struct parked **displaced)
{
	bool is_range = !action->shows_caller;
	enum gp_reentry reentry = gp_judge_reentry(thread->task->signal_stack, span->frame, frame,
						   is_range || action->rejoined);

	if (reentry == GP_REENTRY_NEW_CALL) {
		span_cut(thread, span, GP_SPAN_LOST);
		return true;
	}
	if (action->turn >= GP_TURN_POLLS || (call && call == span->turn.call) ||
	    (reentry == GP_REENTRY_SAME_CALL && action->turn == span->turn.kind))
		return false;
	*displaced = span_park(thread, span);
	return span->state == CLOSED;
}

__attribute__((noinline)) void turn_begin(struct thread *thread, const struct gp_action *action,
					  const struct hit *hit)
{
	const struct gp_agent_gate *gate = in_control(action->gate);
	uint64_t address = action->turn == GP_TURN_CREATES ? 0 : coroutine_at(action, hit);
	bool is_new = action->turn == GP_TURN_CREATES || action->turn == GP_TURN_POLLS_FIRST ||
		      (action->turn == GP_TURN_POLLS && address &&
		       *(const uint8_t *)as_pointer(address) <= GP_FUTURE_RETURNED);
	struct parked *call = is_new ? NULL : parking_find(key_of(gate, address));
	struct parked *displaced = NULL;
	struct span *span;

	if ((!is_new && (!call || parked_is_stale(call))) || !(span = span_for(thread, gate)))
		return;
	if (span->state != CLOSED &&
	    !make_room(thread, span, action, span_frame_at(action, hit), call, &displaced))
		return;
	thread->stretch.unusual = true;
	thread->suspended_guards &= ~(gate->paused_by | gate->guard);
	if (is_new)
		forget_earlier_call(thread, gate, address);
	span_take_frame(span, action, hit);
	span->turn = (struct turn){ action->turn, .displaced = displaced };
	if (is_new)
		span_open(thread, span, action, hit);
	span->flags.routine = false;
	span->turn.started_ticks = read_ticks();
	if (!is_new)
		continue_call(thread, span, call);
	else if (address && span->state != CLOSED)
		identify(thread, span, address, 0);
	if (span->state == CLOSED && span->turn.kind)
		turn_forget(thread, span, GP_SPAN_CLOSED);
}

__attribute__((noinline)) void turn_forget(struct thread *thread, struct span *span,
					   enum gp_outcome outcome)
{
	struct parked *displaced = span->turn.displaced;

	span->turn = (struct turn){ 0 };
	if (!displaced)
		return;
	/* Whoever has found a span to be lost is about to open another in its place. */
	if (outcome == GP_SPAN_LOST)
		turn_abandon(thread, displaced);
	else
		span_unpark(thread, displaced);
	spans_follow_guards(thread);
}

/* `turn` is paused. */
static void add_turn(const struct thread *thread, struct parked *parked, const struct span *turn)
{
	struct span *sum = &parked->span;

	FETCH_ADD(sum->time.raw, turn->time.raw);
	FETCH_ADD(sum->time.net, turn->time.net);
	FETCH_ADD(sum->time.error, turn->time.error);
	for (unsigned event = 1; event < thread->meters.n_events; event++) {
		if (!turn->starts[event].raw && !turn->starts[event].net)
			continue;
		FETCH_ADD(sum->starts[event].raw, turn->starts[event].raw);
		FETCH_ADD(sum->starts[event].net, turn->starts[event].net);
	}
}

void turn_abandon(struct thread *thread, struct parked *turn)
{
	for (struct parked *outer; turn; turn = outer) {
		struct parked *call = turn->span.turn.call;

		outer = turn->span.turn.displaced;
		if (!call) {
			parked_close(thread, turn, GP_SPAN_LOST);
			continue;
		}
		finish(thread, call, GP_SPAN_LOST, turn->left_ticks);
		release(thread, call);
		parked_free(thread, turn);
	}
}

/* A future outlives its poll. A C++ frame may have been freed, and even unmapped. */
static bool is_done(const struct parked *parked, enum gp_turn kind)
{
	uint64_t word = 0;
	long copied = 1;

	if (kind >= GP_TURN_POLLS)
		word = *(const uint8_t *)as_pointer(parked->call.address);
	else
		copied = read_safely(&word, parked->call.address, sizeof(word));
	return copied >= 0 && gp_coroutine_is_done(kind, word, parked->call.body);
}

__attribute__((noinline)) void turn_end(struct thread *thread, struct span *span,
					enum gp_outcome outcome)
{
	struct parked *parked = span->turn.call;
	const struct gp_agent_gate *gate = span->gate;
	uint64_t ticks = read_ticks();
	bool was_paused = span->flags.paused;

	thread->stretch.unusual = true;
	if (span->state == MEASURED && !span->flags.paused)
		account_flip(thread, span);
	if (span->state == MEASURED)
		add_turn(thread, parked, span);
	span_leave_thread(thread, span);
	spans_follow_guards(thread);
	FETCH_ADD(parked->call.present_ticks, ticks - span->turn.started_ticks);
	parked->left_ticks = ticks;
	if (outcome != GP_SPAN_CLOSED ||
	    (LOAD(parked->call.outcome) == GP_SPAN_OPEN && is_done(parked, span->turn.kind))) {
		finish(thread, parked, outcome, ticks);
	} else {
		/* The future that awaits this one is about to be suspended, inside it. */
		thread->suspended_guards |= gate->guard;
		parked->call.left_paused = was_paused || gate->paused_by & thread->suspended_guards;
	}
	release(thread, parked);
	turn_forget(thread, span, outcome);
}

static void adopt(struct thread *thread, const struct span *span, uint64_t address)
{
	thread->stretch.unusual = true;
	forget_earlier_call(thread, span->gate, address);
	if (span->state != CLOSED && span->turn.call &&
	    !parking_add(key_of(span->gate, address), span->turn.call))
		STORE(arena->gates[span->gate->index].parking_full, true);
}

static void destroy(struct thread *thread, struct span *span, const struct gp_action *action,
		    uint64_t address)
{
	struct parked *parked = parking_find(key_of(span->gate, address));
	bool is_running = parked && span->state != CLOSED && span->turn.call == parked;
	uint64_t ticks = read_ticks(), word = 0;

	if (!parked || parked->call.address != address) {
		parking_take(key_of(span->gate, address), NULL);
		return;
	}
	if (action->kind == GP_ACTION_FREE && !is_running)
		return;
	if (action->kind == GP_ACTION_DESTROY)
		memcpy(&word, as_pointer(address),
		       gp_coroutine_state_bytes(parked->span.turn.kind));
	if (!is_running && parked->call.left_paused)
		FETCH_ADD(parked->call.present_ticks, ticks - parked->left_ticks);
	finish(thread, parked,
	       gp_coroutine_is_done(parked->span.turn.kind, word, parked->call.body)
		       ? GP_SPAN_CLOSED
		       : GP_SPAN_UNCLOSED,
	       ticks);
	if (is_running)
		turn_end(thread, span, GP_SPAN_CLOSED);
}

__attribute__((noinline)) void turn_act(struct thread *thread, const struct gp_action *action,
					const struct hit *hit)
{
	const struct gp_operands *operands = in_control(action->operands);
	struct span *span = span_for(thread, in_control(action->gate));

	if (span && action->kind == GP_ACTION_ADOPT)
		adopt(thread, span, coroutine_at(action, hit));
	else if (span && action->kind != GP_ACTION_IDENTIFY)
		destroy(thread, span, action, coroutine_at(action, hit));
	else if (span && span->state != CLOSED && span->turn.kind == GP_TURN_CREATES &&
		 !span->turn.call)
		identify(thread, span, coroutine_at(action, hit),
			 operand_value(&operands->at[0], hit));
}
