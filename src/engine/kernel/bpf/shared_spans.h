/* Spans of gates whose scope is wider than a thread: one for each pool, which threads share. */
#pragma once

#include "pools.h"
#include "spans.h"

#define LOCK_TRIES (1 << 16)

struct lock_attempt {
	__u32 *lock;
	bool taken;
};

static long try_lock(__u32 try, struct lock_attempt *attempt)
{
	attempt->taken = __sync_val_compare_and_swap(attempt->lock, 0, 1) == 0;
	return attempt->taken;
}

/* It can fail, since the holder may be preempted. The span is then missed, not made up. */
VERIFIED_ONCE int lock_span(struct span *span)
{
	struct lock_attempt attempt = { 0 };

	if (!span)
		return false;
	attempt.lock = &span->lock;
	bpf_loop(LOCK_TRIES, try_lock, &attempt, 0);
	return attempt.taken;
}

enum sharing {
	SHARE_ON,
	SHARE_OFF,
	SHARE_JOIN,
	SHARE_LEAVE,
	SHARE_PAUSE,
	SHARE_RESUME
};

INLINE __u32 own_pool(struct thread *thread, struct gate *gate)
{
	return pool_id(gate->scope, thread->pid, thread->hit.cpu);
}

/* Reads the pool. The clock on the wall has no cost of its own: the edge's trap stands for it. */
INLINE bool read_edge(struct thread *thread, struct gate *gate, __u32 pool, bool opening)
{
	__u64 trap = thread->hit.trap;
	struct amount *duration = &AT(VECTOR(thread, THREAD_SPARE), 0, COLUMN_DURATION);

	fence();
	if (trap >= TRAPS || !read_pool(thread, gate->scope, pool, pool == own_pool(thread, gate)))
		return false;
	duration->cost = opening ? -board.costs[trap].after[COLUMN_DURATION] : 0;
	return true;
}

/*
 * --on and --off switch a shared span. With --in it is open while any thread is inside, and it is
 * paused while any is inside a --not-in.
 */
VERIFIED_ONCE int share(struct thread *thread, __u32 gate_id, __u32 pool, int change, int outcome)
{
	struct span_key key = { pool, gate_id | SHARED_SPAN };
	struct gate *gate = element(gates, gate_id);
	struct span *span = find_or_add(&spans, &key);
	struct vector *now;
	bool wanted, locked;

	if (!thread || !gate)
		return 0;
	if (!span)
		return atomic_add(&gate->missed, change == SHARE_ON || change == SHARE_JOIN);
	now = VECTOR(thread, THREAD_SPARE);
	locked = lock_span(span);
	if (change == SHARE_ON && span->holders && thread->hit.may_open)
		atomic_add(&gate->overlapped, 1);
	if (change == SHARE_ON || change == SHARE_OFF)
		span->holders = change == SHARE_ON;
	else if (change == SHARE_JOIN || change == SHARE_LEAVE)
		atomic_add(&span->holders, change == SHARE_JOIN ? 1 : -1);
	else
		atomic_add(&span->pausers, change == SHARE_PAUSE ? 1 : -1);
	if (!locked)
		return atomic_add(&gate->missed, 1);

	wanted = span->holders != 0;
	if (!read_edge(thread, gate, pool, wanted))
		outcome = GP_SPAN_LOST;
	if (!wanted)
		finish_span(thread, span, &key, now, outcome);
	else if (span->state == SPAN_IDLE)
		begin_span(thread, span, &key, now);
	if (span->state == SPAN_MEASURED && span->paused != (span->pausers != 0))
		flip(span, now);
	__sync_lock_test_and_set(&span->lock, 0);
	return 0;
}
