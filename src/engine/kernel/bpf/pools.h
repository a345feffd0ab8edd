/*
 * Pools: the counts of a whole process, CPU or target, for gates whose scope is wider than a
 * thread.
 *
 * A point cannot read another CPU's counters, so the other CPUs keep the pool up to date. Software
 * events and tracepoints are added as they occur, and CPU time follows from a formula, so both are
 * exact. Hardware counts arrive with each fold, which a timer forces every millisecond.
 */
#pragma once

#include "counters.h"

INLINE __u32 pool_id(__u32 scope, __u32 pid, __u32 cpu)
{
	if (scope == GP_SCOPE_PROCESS)
		return pid;
	return scope == GP_SCOPE_CPU ? cpu : 0;
}

INLINE struct pool *running_pool(struct cpu *cpu, __u32 scope)
{
	struct pool_key key = { scope, pool_id(scope, cpu->pid, bpf_get_smp_processor_id()) };

	return HAS(shape.shared_scopes, scope) ? find_or_add(&pools, &key) : NULL;
}

#define EACH_SHARED_SCOPE(scope)                                                                   \
	for (__u32(scope) = GP_SCOPE_PROCESS; (scope) < GP_SCOPES; (scope)++)

/*
 * One word holds, in its low bits, how many threads are running, and above them the sum of all the
 * times at which one stopped less those at which one started. So one load gives the CPU time.
 */
INLINE __u64 pool_clock(struct pool *pool, __u64 now_ns)
{
	__u64 word = ONCE(pool->clock);
	__u64 running = word & ((1 << POOL_THREAD_BITS) - 1);

	return ((word - running) + (running * now_ns << POOL_THREAD_BITS)) >> POOL_THREAD_BITS;
}

/* The running thread starts (1) or stops (-1) adding to its pools' CPU time. */
VERIFIED_ONCE int clock_pools(struct cpu *cpu, __s64 change, __u64 now_ns)
{
	if (!cpu)
		return 0;
	EACH_SHARED_SCOPE(scope) {
		struct pool *pool = running_pool(cpu, scope);

		if (pool)
			atomic_add(&pool->clock, change * (1 - (now_ns << POOL_THREAD_BITS)));
	}
	return 0;
}

/* Adds to one of the running thread's pools. */
VERIFIED_ONCE int add_to_pool(struct cpu *cpu, __u32 scope, struct vector *delta)
{
	struct pool *pool;

	if (!cpu || !delta)
		return 0;
	pool = running_pool(cpu, scope);
	if (!pool)
		return 0;
	for (__u64 context = 0; context < shape.n_contexts; context++) {
		EACH_COLUMN(column) {
			if (!HAS(config.occurrences, column) &&
			    (context || column > COLUMN_CPU_TIME))
				atomic_add(&AT(pool, context, column).raw,
					   AT(delta, context, column).raw);
			if (column != COLUMN_DURATION)
				atomic_add(&AT(pool, context, column).cost,
					   AT(delta, context, column).cost);
		}
	}
	return 0;
}

INLINE void count_occurrence(struct cpu *cpu, __u64 column)
{
	__u64 context = cpu->hard_context ?: cpu->soft_context;

	fence();
	if (column >= shape.columns || context >= shape.n_contexts)
		return;
	EACH_SHARED_SCOPE(scope) {
		struct pool *pool = running_pool(cpu, scope);

		if (!pool)
			continue;
		atomic_add(&AT(pool, 0, column).raw, 1);
		if (context)
			atomic_add(&AT(pool, context, column).raw, 1);
	}
}

/*
 * Reads a pool into THREAD_SPARE, as of THREAD_NOW. The running thread, which `own` says is in the
 * pool, adds what it has not folded yet.
 */
VERIFIED_ONCE int read_pool(struct thread *thread, __u32 scope, __u32 id, int own)
{
	struct pool_key key = { scope, id };
	struct pool *pool = bpf_map_lookup_elem(&pools, &key);
	struct vector *out, *now, *total;
	__u64 unfolded = own ? ~0ull : 0;
	__u64 now_ns;

	if (!thread || !pool)
		return 0;
	out = VECTOR(thread, THREAD_SPARE);
	now = VECTOR(thread, THREAD_NOW);
	total = VECTOR(thread, THREAD_TOTAL);
	for (__u64 context = 0; context < shape.n_contexts; context++) {
		EACH_COLUMN(column) {
			struct amount mine = AT(now, context, column);

			AT(out, context, column) = AT(pool, context, column);
			if (!HAS(config.occurrences, column))
				AT(out, context, column).raw +=
					(mine.raw - AT(total, context, column).raw) & unfolded;
			AT(out, context, column).cost +=
				(mine.cost - AT(total, context, column).cost) & unfolded;
		}
	}
	now_ns = AT(now, 0, COLUMN_DURATION).raw;
	AT(out, 0, COLUMN_DURATION) = (struct amount){ now_ns, 0 };
	AT(out, 0, COLUMN_CPU_TIME).raw = pool_clock(pool, now_ns);
	return 1;
}
