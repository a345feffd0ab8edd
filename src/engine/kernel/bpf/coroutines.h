/* What the probes of coroutines do to a thread's spans: see gate/coroutine.h and parking.h. */
#pragma once

#include "frames.h"

/* `operands` is 1 + their place. */
INLINE __u64 coroutine_at(struct thread *thread, __u32 operands)
{
	thread->hit.coroutine = 0;
	read_operand(thread->hit.ctx, operands - 1, GP_COROUTINE_OPERAND, &thread->hit.coroutine);
	return thread->hit.coroutine;
}

/* Finds what is parked for the hit's coroutine, and puts it in `hit.parked`. */
VERIFIED_ONCE int find_parked(struct thread *thread, __u32 gate_id, int take)
{
	struct coroutine_key key = { .gate = gate_id };
	struct span_key *first;

	if (!thread)
		return false;
	key.id = thread->hit.coroutine;
	key.program = thread->program;
	first = bpf_map_lookup_elem(&coroutines, &key);
	thread->hit.parked = first ? *first : (struct span_key){ 0, NO_GATE };
	return first && (!take || !bpf_map_delete_elem(&coroutines, &key));
}

VERIFIED_ONCE int list_parked(struct thread *thread, __u32 gate_id, __u32 owner, __u32 first_gate)
{
	struct coroutine_key key = { .gate = gate_id };
	struct span_key first = { owner, first_gate };

	if (!thread || !thread->hit.coroutine)
		return false;
	key.id = thread->hit.coroutine;
	key.program = thread->program;
	return !bpf_map_update_elem(&coroutines, &key, &first, BPF_ANY);
}

/*
 * Moves a span from the thread to `hit.parked`, unless it is one of --on. Its guard, if it is one,
 * is for the caller to clear. Returns the next on the thread's list.
 */
VERIFIED_ONCE int park(struct thread *thread, __u32 gate_id)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL, *parked;
	struct gate *gate = element(gates, gate_id);
	__u32 next;

	if (!span || !gate)
		return NO_GATE;
	next = span->below;
	if (span->verb == VERB_ON)
		return next;
	if (!thread->hit.parked.owner)
		thread->hit.parked.owner = new_owner();
	tell_of_move(thread, span, gate_id, GP_SPAN_SUSPENDED);
	unlist(thread, span);
	gp_watch_forget(&thread->watch);
	thread->guards &= ~gate->guard_bit;
	span->left_paused = span->paused;
	if (span->state == SPAN_MEASURED && !span->paused)
		flip(span, VECTOR(thread, THREAD_NOW));
	span->left_ns = now_ns(thread);
	span->below = thread->hit.parked.gate;
	parked = store_parked(thread, thread->hit.parked.owner, gate_id);
	if (parked)
		thread->hit.parked.gate = gate_id;
	else
		count_unparked(gate_id);
	span->state = SPAN_IDLE;
	span->turn = span->call = span->displaced = 0;
	release_span(thread, span, gate_id);
	return next;
}

/* Puts a span on the thread that has run before, and is paused if it is measured. */
VERIFIED_ONCE int join_thread(struct thread *thread, struct span *span, __u32 gate_id)
{
	struct gate *gate = element(gates, gate_id);

	if (!thread || !span || !gate)
		return 0;
	span->tid = thread->tid;
	enlist(thread, span, gate_id);
	if (shape.guards && gate->kind == GATE_GUARD)
		set_guard(thread, gate->guard_bit, true);
	else
		heed_guards(thread, gate_id);
	return tell_of_move(thread, span, gate_id, GP_SPAN_RESUMED);
}

/* Gives the thread one parked span. Returns the gate of the next that has the same owner. */
VERIFIED_ONCE int unpark(struct thread *thread, __u32 owner, __u32 gate_id)
{
	struct span_key key = { owner, gate_id };
	struct span *parked = bpf_map_lookup_elem(&spans, &key), *span;
	__u32 next;

	if (!thread || !parked)
		return NO_GATE;
	next = parked->below;
	key.owner = thread->key;
	span = find_or_add(&spans, &key);
	if (parked->state == SPAN_MEASURED && parked->epoch != board.epoch) {
		span = NULL;
	} else if (!span || span->listed) {
		count_unparked(gate_id);
		span = NULL;
	} else {
		load_parked(span, thread->key, owner, gate_id);
		if (span->call)
			span->present_ns += now_ns(thread) - span->left_ns;
		else if (!span->left_paused)
			add_absence(span, now_ns(thread) - span->left_ns);
	}
	key.owner = owner;
	forget_span(&key);
	if (span)
		join_thread(thread, span, gate_id);
	return next;
}

/* ---- Stackful. */

INLINE void close_stack(struct thread *thread, int closing)
{
	__u32 next = thread->hit.parked.gate;

	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = close_parked(thread, thread->hit.parked.owner, next, closing);
}

/* Returns whether it has parked spans that found no room in the table of coroutines. */
VERIFIED_ONCE int park_stack(struct thread *thread)
{
	__u32 next;

	if (!thread)
		return false;
	next = thread->top;
	thread->hit.parked = (struct span_key){ 0, NO_GATE };
	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = park(thread, next);
	if (shape.pauses)
		set_guard(thread, 0, false);
	return thread->hit.parked.gate != NO_GATE &&
	       !list_parked(thread, NO_GATE, thread->hit.parked.owner, thread->hit.parked.gate);
}

/* Returns the next on the thread's list, or with `hit.passed` set NO_GATE. */
VERIFIED_ONCE int find_stack_span(struct thread *thread, __u32 gate_id)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;

	if (!span)
		return NO_GATE;
	thread->hit.passed = span->verb != VERB_ON;
	return thread->hit.passed ? NO_GATE : span->below;
}

VERIFIED_ONCE int has_stack_spans(struct thread *thread)
{
	__u32 next;

	if (!thread)
		return false;
	next = thread->top;
	thread->hit.passed = false;
	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = find_stack_span(thread, next);
	return thread->hit.passed;
}

VERIFIED_ONCE int unpark_stack(struct thread *thread)
{
	__u32 next;

	if (!thread)
		return 0;
	next = thread->hit.parked.gate;
	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = unpark(thread, thread->hit.parked.owner, next);
	return 0;
}

INLINE void resume_stack(struct thread *thread, __u32 operands)
{
	if (!coroutine_at(thread, operands) || !find_parked(thread, NO_GATE, true))
		return;
	/* The thread has left these without saving them, as setcontext() does. */
	sweep_spans(thread, SWEEP_STACK);
	unpark_stack(thread);
}

/* All that a site does to the thread's stack after its gates' actions. */
INLINE void leave_stack(struct thread *thread, const struct site *site)
{
	bool suspends = site->suspends && has_stack_spans(thread);

	if ((suspends || site->abandons) &&
	    coroutine_at(thread, suspends ? site->suspends : site->abandons) &&
	    find_parked(thread, NO_GATE, true))
		close_stack(thread, CLOSE_AS_LEFT);
	if (suspends && park_stack(thread))
		close_stack(thread, CLOSE_MISSED);
	if (site->suspends && site->resumes)
		resume_stack(thread, site->resumes);
}

/* ---- Stackless. */

INLINE bool is_for_stackless(const struct action *action)
{
	return action->turn || action->verb >= VERB_IDENTIFY;
}

/* Parks the call whose span has just opened, and makes that span its first turn. */
VERIFIED_ONCE int identify(struct thread *thread, struct span *span, __u32 gate_id)
{
	__u32 owner = new_owner();
	struct span *call;

	if (!thread || !span)
		return false;
	call = store_parked(thread, owner, gate_id);
	if (!call)
		return false;
	for (__u64 i = 0; i < shape.width; i++)
		call->vectors[i] = (struct amount){ 0 };
	call->coroutine = thread->hit.coroutine;
	call->pid = thread->pid;
	call->program = thread->program;
	call->epoch = board.epoch;
	call->left_ns = call->open_ns = span->present_ns;
	call->present_ns = call->displaced = call->outcome = 0;
	call->holds = 2;
	call->below = NO_GATE;
	call->paused = true;
	call->left_paused = false;
	if (!list_parked(thread, gate_id, owner, gate_id)) {
		forget_span(&(struct span_key){ owner, gate_id });
		return false;
	}
	span->call = owner;
	return true;
}

/* Opens a turn of the call that is parked under `owner`. */
VERIFIED_ONCE int continue_call(struct thread *thread, struct span *span, struct action *action,
				__u32 owner)
{
	struct span *call;

	if (!thread || !span || !action)
		return 0;
	call = bpf_map_lookup_elem(&spans, &(struct span_key){ owner, action->gate });
	/* An adopted coroutine may run on while its parent ends, on any thread. */
	if (!call || call->epoch != board.epoch || call->outcome || !atomic_add(&call->holds, 1))
		return 0;
	if (call->left_paused)
		atomic_add(&call->present_ns, now_ns(thread) - call->left_ns);
	call->left_paused = false;
	for (__u64 i = 0; i < shape.width; i++)
		span->vectors[i] = (struct amount){ 0 };
	span->call = owner;
	span->state = call->state;
	span->number = call->number;
	span->open_ns = call->open_ns;
	span->epoch = call->epoch;
	span->pid = call->pid;
	span->cpu = thread->hit.cpu;
	span->paused = true;
	span->sampled = false;
	take_frame(thread, span, action->verb);
	return join_thread(thread, span, action->gate);
}

VERIFIED_ONCE int restore_displaced(struct thread *thread)
{
	if (!thread)
		return 0;
	for (__u64 i = 0; i < MAX_DISPLACED && i < thread->n_displaced; i++)
		unpark(thread, thread->displaced[i].owner, thread->displaced[i].gate);
	thread->n_displaced = 0;
	return 0;
}

enum room {
	ROOM_NONE, /* the hit belongs to the span that is open */
	ROOM_FREE,
	ROOM_LOST,
	ROOM_DISPLACE,
};

/*
 * One future that polls another of its kind is recursion. But a C++ coroutine that starts or
 * resumes another is not running meanwhile, so its turn is set aside until the other's ends.
 */
VERIFIED_ONCE int judge_turn(struct thread *thread, struct action *action, __u32 call)
{
	struct span *span = thread && action ? span_of(thread, action->gate) : NULL;
	enum gp_reentry reentry;

	if (!span || !span->listed)
		return ROOM_FREE;
	reentry = gp_judge_reentry(signal_stack(), span->frame, thread->hit.frame,
				   action->rejoined || action->verb == VERB_BEGIN);
	if (reentry == GP_REENTRY_NEW_CALL)
		return ROOM_LOST;
	if (action->turn >= GP_TURN_POLLS || (call && call == span->call) ||
	    (reentry == GP_REENTRY_SAME_CALL && action->turn == span->turn))
		return ROOM_NONE;
	return ROOM_DISPLACE;
}

VERIFIED_ONCE int starts_call(struct thread *thread, struct action *action)
{
	__u8 state = GP_FUTURE_RETURNED + 1;

	if (!thread || !action)
		return false;
	if (action->turn == GP_TURN_POLLS)
		return !bpf_probe_read_user(&state, 1, (void *)thread->hit.coroutine) &&
		       state <= GP_FUTURE_RETURNED;
	return action->turn != GP_TURN_CONTINUES;
}

/* Opens a turn, of a new call if `call` is 0. Returns whether that is now to be identified. */
VERIFIED_ONCE int open_turn(struct thread *thread, struct action *action, __u32 call, int displaces)
{
	struct span_key key;
	struct span *span;
	struct gate *gate = action ? element(gates, action->gate) : NULL;

	if (!thread || !gate)
		return false;
	key = (struct span_key){ thread->key, action->gate };
	thread->suspended_guards &= ~(gate->paused_by | gate->guard_bit);
	thread->hit.parked = (struct span_key){ 0, NO_GATE };
	if (displaces)
		park(thread, key.gate);
	span = find_or_add(&spans, &key);
	if (!span || span->listed) {
		atomic_add(&gate->missed, !call);
		return false;
	}
	span->turn = action->turn;
	span->displaced = thread->hit.parked.owner;
	span->present_ns = now_ns(thread);
	span->holds = 0;
	if (call)
		continue_call(thread, span, action, call);
	else
		open_span(thread, span, key.gate, action->verb);
	if (span->listed)
		return !call && action->turn >= GP_TURN_POLLS;
	forget_turn(thread, span, key.gate, GP_SPAN_CLOSED);
	release_span(thread, span, key.gate);
	return false;
}

/* Returns whether the span that is open is to be identified, as the hit's coroutine. */
INLINE bool begin_turn(struct thread *thread, struct action *action)
{
	__u32 call = 0;
	int room;

	if (!starts_call(thread, action)) {
		if (!find_parked(thread, action->gate, false))
			return false;
		call = thread->hit.parked.owner;
	}
	room = judge_turn(thread, action, call);
	if (room == ROOM_LOST)
		end_span(thread, action->gate, GP_SPAN_LOST);
	return room != ROOM_NONE && open_turn(thread, action, call, room == ROOM_DISPLACE);
}

/*
 * Finds the call whose own frame is the hit's coroutine. What else is listed there is an adoption,
 * which is over once the frame is freed or used again.
 */
VERIFIED_ONCE int find_own_call(struct thread *thread, __u32 gate_id)
{
	struct span *call;

	if (!thread || !find_parked(thread, gate_id, false))
		return false;
	call = bpf_map_lookup_elem(&spans, &(struct span_key){ thread->hit.parked.owner, gate_id });
	if (call && call->coroutine == thread->hit.coroutine)
		return true;
	find_parked(thread, gate_id, true);
	return false;
}

VERIFIED_ONCE int adopt(struct thread *thread, __u32 gate_id)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;

	if (span && span->listed && span->call &&
	    !list_parked(thread, gate_id, span->call, gate_id))
		count_unparked(gate_id);
	return 0;
}

enum destruction {
	DESTROYS_NOTHING,
	DESTROYS_RUNNING,
	DESTROYS_FINISHED,
	DESTROYS_SUSPENDED,
};

VERIFIED_ONCE int judge_destruction(struct thread *thread, struct action *action)
{
	struct span *span, *call;
	bool done;

	if (!thread || !action || !find_own_call(thread, action->gate))
		return DESTROYS_NOTHING;
	span = span_of(thread, action->gate);
	call = bpf_map_lookup_elem(&spans,
				   &(struct span_key){ thread->hit.parked.owner, action->gate });
	if (!call)
		return DESTROYS_NOTHING;
	done = action->verb == VERB_FREE || is_done(call);
	if (span && span->listed && span->call == thread->hit.parked.owner) {
		if (finish_call(span->call, action->gate, done ? GP_SPAN_CLOSED : GP_SPAN_UNCLOSED,
				now_ns(thread)))
			atomic_add(&call->holds, -1);
		return DESTROYS_RUNNING;
	}
	if (action->verb == VERB_FREE)
		return DESTROYS_NOTHING;
	return done ? DESTROYS_FINISHED : DESTROYS_SUSPENDED;
}

/* Whether the gate's span is that of a C++ coroutine that has just got its frame. */
VERIFIED_ONCE int awaits_identity(struct thread *thread, struct action *action)
{
	struct span *span = thread && action ? span_of(thread, action->gate) : NULL;

	return span && span->listed && span->turn == GP_TURN_CREATES && !span->call &&
	       read_operand(thread->hit.ctx, action->operands, 0, &span->body);
}

VERIFIED_ONCE int identify_open_span(struct thread *thread, __u32 gate_id)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;

	if (span && !identify(thread, span, gate_id)) {
		count_unparked(gate_id);
		span->state = SPAN_IGNORED;
	}
	return 0;
}

VERIFIED_ONCE int act_on_stackless(struct thread *thread, __u32 index)
{
	struct action *action = element(actions, index);
	__u64 entry_frame;
	int destruction;

	if (!thread || !action)
		return 0;
	thread->hit.operands = action->operands;
	thread->hit.shift = action->shift;
	thread->hit.inside = action->inside;
	entry_frame = thread->hit.frame;
	if (action->verb == VERB_BEGIN)
		read_operand(thread->hit.ctx, action->operands, GP_FRAME_OPERAND,
			     &thread->hit.frame);
	coroutine_at(thread, action->operands + 1);
	if (action->verb == VERB_DESTROY || action->verb == VERB_FREE) {
		destruction = judge_destruction(thread, action);
		if (destruction == DESTROYS_RUNNING)
			end_span(thread, action->gate, GP_SPAN_CLOSED);
		else if (destruction != DESTROYS_NOTHING)
			close_parked(thread, thread->hit.parked.owner, action->gate,
				     destruction == DESTROYS_FINISHED ? CLOSE_DONE : CLOSE_NOW);
	} else if (action->verb == VERB_ADOPT ||
		   (action->turn ? begin_turn(thread, action) : awaits_identity(thread, action))) {
		/* The call that last had this address was dropped unseen. */
		if (find_own_call(thread, action->gate))
			close_parked(thread, thread->hit.parked.owner, action->gate, CLOSE_AS_LEFT);
		if (action->verb == VERB_ADOPT)
			adopt(thread, action->gate);
		else
			identify_open_span(thread, action->gate);
	}
	thread->hit.frame = entry_frame;
	return 0;
}

INLINE void restore_and_act(struct thread *thread, __u32 index)
{
	restore_displaced(thread);
	act_on_stackless(thread, index);
}
