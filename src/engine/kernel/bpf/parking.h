/*
 * The spans of coroutines that are not running: see gate/coroutine.h.
 *
 * A parked span is in the same map as any other, under an owner that is no thread, so it keeps its
 * values and is finished in the same way. Those of one stack share an owner, and are linked through
 * `below`, the outermost first.
 *
 * In a turn of a stackless coroutine, `call` is the owner of the parked span that it adds to, and
 * `present_ns` is when the turn began. In the parked span, `present_ns` is the sum of its turns.
 */
#pragma once

#include "shared_spans.h"

INLINE __u64 now_ns(struct thread *thread)
{
	return AT(VECTOR(thread, THREAD_NOW), 0, COLUMN_DURATION).raw;
}

INLINE void forget_span(struct span_key *key)
{
	bpf_map_delete_elem(&spans, key);
	if (shape.rules)
		bpf_map_delete_elem(&kept, key);
}

INLINE __u32 new_owner(void)
{
	return atomic_add(&board.next_owner, 1) % (PARKED_OWNER - 1) | PARKED_OWNER;
}

INLINE void count_unparked(__u32 gate_id)
{
	struct gate *gate = element(gates, gate_id);

	if (gate) {
		atomic_add(&gate->missed, 1);
		atomic_add(&gate->unparked, 1);
	}
}

/* Returns false where there is no room. */
VERIFIED_ONCE int copy_values(__u32 to, __u32 from, __u32 gate_id)
{
	struct span_key key = { from, gate_id };
	struct gp_captured *values = shape.rules ? bpf_map_lookup_elem(&kept, &key) : NULL;

	key.owner = to;
	return !values || !bpf_map_update_elem(&kept, &key, values, BPF_ANY);
}

/* Copies a thread's span to a new owner. NULL where there is no room. */
INLINE struct span *store_parked(struct thread *thread, __u32 owner, __u32 gate_id)
{
	struct span_key key = { thread->key, gate_id };
	/* Linux 6.1 takes a map's value from another map, but not through an argument. */
	struct span *span = bpf_map_lookup_elem(&spans, &key);

	key.owner = owner;
	if (!span || bpf_map_update_elem(&spans, &key, span, BPF_NOEXIST))
		return NULL;
	if (!copy_values(owner, thread->key, gate_id))
		forget_span(&key);
	return bpf_map_lookup_elem(&spans, &key);
}

/* The other way. */
VERIFIED_ONCE int load_parked(struct span *span, __u32 thread_key, __u32 owner, __u32 gate_id)
{
	struct span_key key = { owner, gate_id };

	if (!span)
		return 0;
	bpf_probe_read_kernel(span,
			      __builtin_offsetof(struct span, vectors) +
				      shape.width * sizeof(struct amount),
			      bpf_map_lookup_elem(&spans, &key));
	span->listed = false;
	return copy_values(thread_key, owner, gate_id);
}

/* Adds time that it spent suspended to the duration of a paused span, and to no other clock. */
INLINE void add_absence(struct span *span, __s64 absence_ns)
{
	AT(span, 0, COLUMN_DURATION).raw += absence_ns;
	span->suspended_ns += absence_ns > 0 ? absence_ns : 0;
}

/* Tells of GP_SPAN_SUSPENDED or GP_SPAN_RESUMED, where user space places samples by time. */
VERIFIED_ONCE int tell_of_move(struct thread *thread, struct span *span, __u32 gate_id, int move)
{
	struct gate *gate = element(gates, gate_id);
	struct span_key key = { .gate = gate_id };

	if (!thread || !span || !gate || !shape.delivers || !board.tells_openings)
		return 0;
	key.owner = thread->key;
	if (span->state == SPAN_MEASURED || gate->kind == GATE_GUARD)
		deliver(span, &key, move, now_ns(thread));
	return 0;
}

/* The first to say that a call is over decides how it ended, and when. True for that one. */
VERIFIED_ONCE int finish_call(__u32 owner, __u32 gate_id, int outcome, __u64 ended_ns)
{
	struct span *call = bpf_map_lookup_elem(&spans, &(struct span_key){ owner, gate_id });
	struct coroutine_key key = { .gate = gate_id };
	struct span_key *listed;

	if (!call || __sync_val_compare_and_swap(&call->outcome, GP_SPAN_OPEN, outcome))
		return false;
	call->ended_ns = ended_ns ?: call->left_ns;
	key.id = call->coroutine;
	key.program = call->program;
	listed = bpf_map_lookup_elem(&coroutines, &key);
	if (listed && listed->owner == owner)
		bpf_map_delete_elem(&coroutines, &key);
	return true;
}

/* Drops so many holds. With the last, the span has its whole duration, and is to be closed. */
INLINE bool release_call(struct span *call, __u32 holds)
{
	if (atomic_add(&call->holds, -holds) != holds)
		return false;
	add_absence(call, call->ended_ns - call->open_ns - call->present_ns);
	call->turn = GP_TURN_NONE;
	return true;
}

/* A frame that cannot be read has been freed and unmapped. */
VERIFIED_ONCE int is_done(struct span *call)
{
	__u64 word = 0;

	if (!call)
		return false;
	if (call->turn >= GP_TURN_POLLS)
		bpf_probe_read_user(&word, 1, (void *)call->coroutine);
	else
		word = read_user_word(call->coroutine);
	return gp_coroutine_is_done(call->turn, word, call->body);
}

/*
 * Adds a turn, which is off its thread's list, to its call. Returns GP_SPAN_OPEN unless that is to
 * be closed; then `span` has become the call's.
 */
VERIFIED_ONCE int end_turn(struct thread *thread, struct span *span, __u32 gate_id, int outcome)
{
	struct gate *gate = element(gates, gate_id);
	struct span_key key = { .gate = gate_id };
	__u32 holds = 1, displaced;
	struct span *call;

	if (!thread || !span || !gate)
		return GP_SPAN_OPEN;
	key.owner = span->call;
	call = bpf_map_lookup_elem(&spans, &key);
	if (!call)
		return GP_SPAN_OPEN;
	tell_of_move(thread, span, gate_id, GP_SPAN_SUSPENDED);
	span->left_paused = span->paused;
	if (!span->paused)
		flip(span, VECTOR(thread, THREAD_NOW));
	shift(span, thread->hit.shift);
	for (__u64 i = 0; i < shape.width; i++) {
		atomic_add(&call->vectors[i].raw, span->vectors[i].raw);
		atomic_add(&call->vectors[i].cost, span->vectors[i].cost);
	}
	atomic_add(&call->present_ns, now_ns(thread) - span->present_ns);
	call->left_ns = now_ns(thread);
	call->sampled |= span->sampled;
	if (outcome != GP_SPAN_CLOSED || is_done(call)) {
		holds += finish_call(key.owner, gate_id, outcome, now_ns(thread));
	} else {
		/* The future that awaits this one is about to be suspended, inside it. */
		thread->suspended_guards |= gate->guard_bit;
		call->left_paused = span->left_paused || gate->paused_by & thread->suspended_guards;
	}
	if (!release_call(call, holds))
		return GP_SPAN_OPEN;
	displaced = span->displaced;
	load_parked(span, thread->key, key.owner, gate_id);
	forget_span(&key);
	span->displaced = displaced;
	span->turn = GP_TURN_CONTINUES;
	span->tid = thread->tid;
	/* Its closing will shift it once more. */
	shift(span, span->outcome == GP_SPAN_CLOSED ? -thread->hit.shift : 0);
	return span->outcome;
}

enum closing {
	CLOSE_AS_LEFT, /* it was abandoned at some time after its last turn */
	CLOSE_NOW,     /* it has been waiting until now */
	CLOSE_DONE,    /* it has finished */
	CLOSE_MISSED,
	CLOSE_AT_END, /* as CLOSE_NOW, and no turn of it will ever end */
};

/* Ends a parked span where it is. Returns the gate of the next that has the same owner. */
VERIFIED_ONCE int close_parked(struct thread *thread, __u32 owner, __u32 gate_id, int closing)
{
	struct span_key key = { owner, gate_id };
	struct span *span = bpf_map_lookup_elem(&spans, &key);
	struct gate *gate = element(gates, gate_id);
	int outcome = closing == CLOSE_DONE ? GP_SPAN_CLOSED : GP_SPAN_UNCLOSED;
	__u32 next;

	if (!thread || !span || !gate)
		return NO_GATE;
	next = span->below;
	if (closing == CLOSE_MISSED)
		outcome = GP_SPAN_MISSED;
	if (closing == CLOSE_AT_END) {
		span->holds = !!span->holds;
		closing = CLOSE_NOW;
	}
	if (span->left_paused && closing == CLOSE_NOW)
		closing = CLOSE_AS_LEFT;
	if (span->holds) {
		if (!finish_call(owner, gate_id, outcome,
				 closing == CLOSE_AS_LEFT ? 0 : now_ns(thread)) ||
		    !release_call(span, 1))
			return next;
	} else if (closing == CLOSE_NOW) {
		add_absence(span, now_ns(thread) - span->left_ns);
	}
	/* A turn's call is parked too, and is cut in its place. */
	if (span->call) {
		struct span *call =
			bpf_map_lookup_elem(&spans, &(struct span_key){ span->call, gate_id });

		if (call && call->holds > 1)
			atomic_add(&call->holds, -1);
	} else if (shape.shared_scopes && gate->kind == GATE_MEASURED &&
		   gate->scope != GP_SCOPE_THREAD) {
		share(thread, gate_id, span->pool, SHARE_LEAVE, outcome);
	} else {
		finish_span(thread, span, &key, VECTOR(thread, THREAD_NOW), outcome);
	}
	forget_span(&key);
	return next;
}
