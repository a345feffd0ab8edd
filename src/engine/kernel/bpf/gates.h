/*
 * Opening and closing a thread's gates.
 *
 * A thread's open spans are on a list, the most recent first. A span is on it even when an option
 * has turned it down, so that its recursive calls are not taken for new spans.
 */
#pragma once

#include "gate/frame.h"
#include "parking.h"

INLINE struct span *span_of(struct thread *thread, __u32 gate)
{
	struct span_key key = { thread->key, gate };

	return bpf_map_lookup_elem(&spans, &key);
}

/* Pauses or resumes one open span as its guards say. Returns the next on the list. */
VERIFIED_ONCE int heed_guards(struct thread *thread, __u32 gate_id)
{
	struct gate *gate = element(gates, gate_id);
	struct span *span = thread ? span_of(thread, gate_id) : NULL;

	if (!gate || !span)
		return NO_GATE;
	if (span->state == SPAN_MEASURED && span->paused != !!(thread->guards & gate->paused_by))
		flip(span, VECTOR(thread, THREAD_NOW));
	return span->below;
}

/* Shared spans learn of a guard once the hit is over: see settle(). */
VERIFIED_ONCE int set_guard(struct thread *thread, __u64 bit, int open)
{
	__u32 next;

	if (!thread)
		return 0;
	thread->guards = open ? thread->guards | bit : thread->guards & ~bit;
	if (!shape.pauses)
		return 0;
	next = thread->top;
	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = heed_guards(thread, next);
	return 0;
}

INLINE bool guards_allow(struct thread *thread, struct gate *gate)
{
	return !shape.guards || (thread->guards & gate->needs) == gate->needs;
}

/* A guard has no counts, so its closing is told as a rejection, which no list of spans shows. */
INLINE void tell_of_guard(struct thread *thread, struct span *span, struct span_key *key,
			  int outcome)
{
	if (!shape.delivers || !board.tells_openings)
		return;
	span->pid = thread->pid;
	span->tid = thread->tid;
	span->open_ns = AT(VECTOR(thread, THREAD_NOW), 0, COLUMN_DURATION).raw;
	deliver(span, key, outcome, span->open_ns);
}

INLINE void take_frame(struct thread *thread, struct span *span, int verb)
{
	span->verb = verb;
	span->frame = thread->hit.frame;
	span->return_address = thread->hit.return_address;
	span->hijacked =
		thread->hit.trap == TRAP_EMULATED_HIJACK || thread->hit.trap == TRAP_STEPPED_HIJACK;
	span->tail_called = span->unwound = false;
	span->depth = 1;
}

INLINE struct gp_signal_stack signal_stack(void)
{
	struct task_struct *task = current;

	return (struct gp_signal_stack){ BPF_CORE_READ(task, sas_ss_sp),
					 BPF_CORE_READ(task, sas_ss_size) };
}

/* `later` opens at a higher frame than the thread's latest span: see gate/other_stack.h. */
VERIFIED_ONCE int notice_overtaking(struct thread *thread, struct span *latest, struct span *later)
{
	if (thread && latest && later && latest->verb == VERB_ENTER && later->verb == VERB_ENTER &&
	    !later->turn && (__s64)later->frame > 0 &&
	    gp_frame_is_deeper(signal_stack(), latest->frame, later->frame))
		gp_watch_call(&thread->watch.overtaken, thread->top, latest->frame,
			      latest->return_address);
	return 0;
}

INLINE void enlist(struct thread *thread, struct span *span, __u32 gate_id)
{
	span->above = NO_GATE;
	span->below = thread->top;
	if (thread->top != NO_GATE) {
		struct span *below = span_of(thread, thread->top);

		if (below)
			below->above = gate_id;
		if (below && below->frame < span->frame)
			notice_overtaking(thread, below, span);
	}
	span->listed = true;
	fence();
	thread->top = gate_id;
}

/* Opens a span that is not open. The verb and the frame are the hit's. */
HOT int open_span(struct thread *thread, struct span *span, __u32 gate_id, int verb)
{
	struct gate *gate = element(gates, gate_id);
	struct span_key key = { .gate = gate_id };

	if (!thread || !span || !gate)
		return 0;
	if (!guards_allow(thread, gate)) {
		gp_watch_pass(&thread->watch, thread->hit.frame);
		return 0;
	}
	key.owner = thread->key;
	take_frame(thread, span, verb);
	enlist(thread, span, gate_id);

	if (shape.guards && gate->kind == GATE_GUARD) {
		set_guard(thread, gate->guard_bit, true);
		tell_of_guard(thread, span, &key, GP_SPAN_OPEN);
	} else if (shape.shared_scopes && gate->scope != GP_SCOPE_THREAD) {
		span->pool = own_pool(thread, gate);
		share(thread, gate_id, span->pool, SHARE_JOIN, GP_SPAN_CLOSED);
	} else if (gate->kind == GATE_MEASURED) {
		begin_span(thread, span, &key, VECTOR(thread, THREAD_NOW));
		if (shape.delivers && board.tells_openings && span->state == SPAN_MEASURED) {
			span->sampled = true;
			deliver(span, &key, GP_SPAN_OPEN, 0);
		}
		if (shape.pauses)
			heed_guards(thread, gate_id);
	} else if (shape.by_caller) {
		span->caller = caller_of_hit(thread);
	}
	return 0;
}

INLINE void unlist(struct thread *thread, struct span *span)
{
	struct span *above = span->above == NO_GATE ? NULL : span_of(thread, span->above);
	struct span *below = span->below == NO_GATE ? NULL : span_of(thread, span->below);

	if (above)
		above->below = span->below;
	else
		thread->top = span->below;
	if (below)
		below->above = span->above;
	span->listed = false;
}

/*
 * The turn that this one displaced goes on, once the action is over: calls nest too deep to see to
 * it here. But whoever has found a span to be lost is about to open another in its place, so then
 * that turn stays parked, and its call ends as unclosed.
 */
INLINE void forget_turn(struct thread *thread, struct span *span, __u32 gate_id, int outcome)
{
	if (span->displaced && outcome != GP_SPAN_LOST && thread->n_displaced < MAX_DISPLACED)
		thread->displaced[thread->n_displaced++ % MAX_DISPLACED] =
			(struct span_key){ span->displaced, gate_id };
	span->turn = span->call = span->displaced = 0;
}

/* Ends a span that is on the thread's list. */
INLINE void close_span(struct thread *thread, struct span *span, __u32 gate_id, int outcome)
{
	struct span_key key = { thread->key, gate_id };
	struct gate *gate = element(gates, gate_id);

	unlist(thread, span);
	gp_watch_span_end(&thread->watch, gate_id);
	if (!gate)
		return;
	if (shape.coroutines && span->call)
		outcome = end_turn(thread, span, gate_id, outcome);
	if (shape.guards && gate->kind == GATE_GUARD) {
		set_guard(thread, gate->guard_bit, false);
		tell_of_guard(thread, span, &key, GP_SPAN_REJECTED);
	} else if (shape.coroutines && outcome == GP_SPAN_OPEN) {
		span->state = SPAN_IDLE;
	} else if (gate->kind == GATE_TRACKER) {
		if (outcome == GP_SPAN_CLOSED)
			thread->deferred[thread->n_deferred++ % MAX_DEFERRED] = gate_id;
		if (shape.by_caller)
			thread->returned_to = span->caller;
	} else if (shape.shared_scopes && gate->scope != GP_SCOPE_THREAD) {
		share(thread, gate_id, span->pool, SHARE_LEAVE, outcome);
	} else {
		finish_span(thread, span, &key, VECTOR(thread, THREAD_NOW), outcome);
	}
	if (shape.coroutines && span->turn)
		forget_turn(thread, span, gate_id, outcome);
}

/* With many gates, only open spans are kept. */
INLINE void release_span(struct thread *thread, struct span *span, __u32 gate_id)
{
	struct span_key key = { thread->key, gate_id };

	if (!config.keep_spans && !span->listed && !span->ticks[0])
		forget_span(&key);
}

/* Whether this hit is an event's Nth. A closing event counts from the opening, unless one opens. */
VERIFIED_ONCE int is_due(struct thread *thread, struct action *action)
{
	struct gate *gate = action ? element(gates, action->gate) : NULL;
	struct span_key key;
	struct span *span;

	if (!thread || !gate)
		return false;
	key.owner = gate->scope == GP_SCOPE_THREAD ? thread->key : own_pool(thread, gate);
	key.gate = gate->scope == GP_SCOPE_THREAD ? action->gate : action->gate | SHARED_SPAN;
	span = find_or_add(&spans, &key);
	if (!span)
		return false;
	if (action->verb == VERB_ON)
		return (atomic_add(&span->ticks[0], 1) + 1) % action->every == 0;
	if (!gate->off_ticks_always && !span->listed && !span->holders) {
		span->ticks[1] = 0;
		return false;
	}
	return (atomic_add(&span->ticks[1], 1) + 1) % action->every == 0;
}

VERIFIED_ONCE int switch_gate(struct thread *thread, __u32 gate_id, int verb)
{
	struct gate *gate = element(gates, gate_id);
	struct span_key key = { .gate = gate_id };
	struct span *span;

	if (!thread || !gate)
		return 0;
	if (shape.shared_scopes && gate->scope != GP_SCOPE_THREAD) {
		if (verb == VERB_OFF || guards_allow(thread, gate))
			share(thread, gate_id, own_pool(thread, gate),
			      verb == VERB_ON ? SHARE_ON : SHARE_OFF, GP_SPAN_CLOSED);
		return 0;
	}
	key.owner = thread->key;
	span = verb == VERB_ON ? find_or_add(&spans, &key) : bpf_map_lookup_elem(&spans, &key);
	if (!span)
		return atomic_add(&gate->missed, verb == VERB_ON);
	if (span->listed && (verb == VERB_OFF || span->unwound))
		close_span(thread, span, gate_id, verb == VERB_OFF ? GP_SPAN_CLOSED : GP_SPAN_LOST);
	if (verb == VERB_ON && !span->listed)
		open_span(thread, span, gate_id, verb);
	else if (verb == VERB_ON && thread->hit.may_open)
		atomic_add(&gate->overlapped, 1);
	release_span(thread, span, gate_id);
	return 0;
}

/* Pauses or resumes a shared span if the thread's guards have crossed its --not-in. */
VERIFIED_ONCE int heed_shared(struct thread *thread, __u32 gate_id, __u64 guards_before)
{
	struct gate *gate = element(gates, gate_id);
	bool was, is;

	if (!thread || !gate)
		return 0;
	was = guards_before & gate->paused_by;
	is = thread->guards & gate->paused_by;
	if (was != is)
		share(thread, gate_id, own_pool(thread, gate), is ? SHARE_PAUSE : SHARE_RESUME,
		      GP_SPAN_CLOSED);
	return 0;
}

/* What follows from closings is left until now because BPF has no recursion. */
INLINE void fire_trackers(struct thread *thread)
{
	if (shape.frames && thread->n_deferred) {
		thread->hit.follows_return = true;
		for (__u64 i = 0; i < MAX_DEFERRED && i < thread->n_deferred; i++) {
			struct gate *tracker = element(gates, thread->deferred[i]);

			if (tracker)
				switch_gate(thread, tracker->then_gate, tracker->then_verb);
		}
		thread->hit.follows_return = false;
		thread->n_deferred = 0;
	}
}

INLINE void settle(struct thread *thread, __u64 guards_before)
{
	fire_trackers(thread);
	if (shape.pauses && shape.shared_scopes)
		for (__u64 i = 0; i < MAX_PAUSED_SHARED && i < board.n_paused_shared; i++)
			heed_shared(thread, board.paused_shared[i], guards_before);
}
