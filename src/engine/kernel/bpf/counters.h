/*
 * Virtual counters: what one thread has counted, from counters that belong to CPUs.
 *
 * BPF can neither start nor stop a counter, so each runs all the time on every CPU, and a span is
 * a subtraction. Whenever a thread leaves a CPU, the counters' advance is *folded* into its total:
 *
 *     a thread's count  =  its total  +  (the CPU's counter  -  the counter at the last fold)
 *
 * Beside each raw count runs its cost: all that probes have added to it. A program adds the known
 * cost of its trap, and its own measured run time, so that raw - cost stands still across a hit.
 * Hits nested in a span therefore come off it with no further bookkeeping.
 *
 * Only the CPU itself writes its state, but a reader can be preempted or interrupted by a writer.
 * Writers raise `seq`, and a reader that sees it change reads again.
 */
#pragma once

#include "idle.h"
#include "maps.h"

#define ALL_COLUMNS (~0ull)
#define READ_TRIES 6
#define NO_SUCH_COUNTER (-2) /* ENOENT */

INLINE __u64 read_plainly(__u64 column, __u32 cpu)
{
	__s64 count = bpf_perf_event_read(&counters, (__u32)(column * config.cpus + cpu));

	return count < 0 && count > -4096 ? 0 : count;
}

/*
 * For kernels that give BPF no running times. The idle column's own place holds a clock in the
 * counter's group, which stands still whenever that is off the PMU: see idle.h.
 */
INLINE long read_with_witness(struct vector *out, __u64 column, __u64 idle, __u32 cpu)
{
	__s64 before = bpf_perf_event_read(&counters, (__u32)(idle * config.cpus + cpu)), after;
	struct cpu *state;

	AT(out, 0, column).raw = read_plainly(column, cpu);
	after = read_plainly(idle, cpu);
	state = this_cpu();
	if (!state || idle >= MAX_COLUMNS)
		return 0;
	if (before != NO_SUCH_COUNTER)
		state->idle[idle] =
			idle_by_witness(state->idle[idle], AT(out, 0, COLUMN_CPU_TIME).raw - after,
					before < 0 || after == before);
	AT(out, 0, idle).raw = state->idle[idle];
	return before < 0 ? before : 0;
}

/* On a hybrid CPU, a core that lacks the counter reads 0, and is not idle but absent. */
HOT int read_counter(struct vector *out, __u64 column, __u32 cpu)
{
	struct bpf_perf_event_value value;
	__u64 idle, absent, clock;
	long failure;

	fence();
	if (!out || column >= shape.columns)
		return 0;
	idle = shape.multiplexed && !config.pinned ? config.idle_column[column] : 0;
	if (!idle || idle >= shape.columns) {
		AT(out, 0, column).raw = read_plainly(column, cpu);
		return 0;
	}
	if (config.plain_reads) {
		failure = read_with_witness(out, column, idle, cpu);
	} else {
		failure = bpf_perf_event_read_value(&counters, (__u32)(column * config.cpus + cpu),
						    &value, sizeof(value));
		if (failure && failure != NO_SUCH_COUNTER)
			value.enabled = AT(out, 0, COLUMN_CPU_TIME).raw;
		AT(out, 0, column).raw = value.counter;
		AT(out, 0, idle).raw = value.enabled - value.running;
		clock = config.perf_clock_column;
		if (clock < shape.columns)
			AT(out, 0, clock).raw =
				failure ? AT(out, 0, COLUMN_CPU_TIME).raw : value.enabled;
	}
	absent = config.absent_column[column];
	if (absent && absent < shape.columns)
		AT(out, 0, absent).raw =
			failure == NO_SUCH_COUNTER ? AT(out, 0, COLUMN_CPU_TIME).raw : 0;
	return 0;
}

/* Whether the CPU is of a hybrid machine's second kind, whose traps cost something else. */
INLINE bool is_second_kind(__u32 cpu)
{
	return shape.multiplexed && board.second_kind[cpu / 64 % KIND_WORDS] >> cpu % 64 & 1;
}

/* Reads this CPU's clocks, and the counters in `columns`, into the raw counts of context 0. */
INLINE void read_cpu(struct cpu *cpu, struct vector *out, __u64 columns)
{
	__u64 now = bpf_ktime_get_ns();

	AT(out, 0, COLUMN_DURATION).raw = now;
	AT(out, 0, COLUMN_CPU_TIME).raw = now;
	AT(out, 0, COLUMN_SWITCHES).raw = cpu->switches;
	for (__u64 column = COLUMN_COUNTERS; column < shape.columns; column++)
		if (HAS(config.counters, column) && HAS(columns, column))
			read_counter(out, column, bpf_get_smp_processor_id());
}

/* For a point inside an interrupt: sets the interrupt's context to what it has counted so far. */
VERIFIED_ONCE int add_open_interrupts(struct cpu *cpu, struct vector *out)
{
	__u64 hard, soft;

	if (!cpu || !out)
		return 0;
	hard = cpu->hard_context;
	soft = cpu->soft_context;
	fence();
	if (hard >= shape.n_contexts || soft >= shape.n_contexts)
		return 0;
	if (hard)
		EACH_COLUMN(column)
			AT(out, hard, column).raw += AT(out, 0, column).raw -
						     AT(VECTOR(cpu, CPU_HARD_START), 0, column).raw;
	if (soft) {
		struct vector *until = hard ? VECTOR(cpu, CPU_HARD_START) : out;

		EACH_COLUMN(column)
			AT(out, soft, column).raw += AT(until, 0, column).raw -
						     AT(VECTOR(cpu, CPU_HARD_SUM), 0, column).raw -
						     AT(VECTOR(cpu, CPU_SOFT_START), 0, column).raw;
	}
	return 0;
}

/* One attempt at read_thread(). */
HOT int try_read_thread(struct thread *thread, struct cpu *cpu, struct vector *out, __u64 columns)
{
	struct vector *total, *pending, *last;
	__u64 running;

	if (!thread || !cpu || !out)
		return 0;
	total = VECTOR(thread, THREAD_TOTAL);
	pending = VECTOR(cpu, CPU_PENDING);
	last = VECTOR(cpu, CPU_LAST);
	thread->seq = ONCE(cpu->seq);
	fence();
	running = -(__u64)cpu->measured;
	read_cpu(cpu, out, columns);
	for (__u64 i = shape.columns; i < shape.width; i++) {
		out->vectors[i].raw = total->vectors[i].raw + pending->vectors[i].raw;
		out->vectors[i].cost = total->vectors[i].cost + pending->vectors[i].cost;
	}
	if (shape.hooks && shape.n_contexts > 1)
		add_open_interrupts(cpu, out);
	EACH_COLUMN(column) {
		struct amount *amount = &AT(out, 0, column);

		if (column != COLUMN_DURATION)
			amount->raw = AT(total, 0, column).raw +
				      ((amount->raw - AT(last, 0, column).raw) & running);
		amount->cost = AT(total, 0, column).cost + AT(pending, 0, column).cost;
	}
	fence();
	return thread->seq == ONCE(cpu->seq);
}

/* The running thread's counts, in every context. Columns outside `columns` hold nothing of use. */
INLINE bool read_thread(struct thread *thread, struct cpu *cpu, struct vector *out, __u64 columns)
{
#pragma nounroll
	for (int try = 0; try < READ_TRIES; try++)
		if (try_read_thread(thread, cpu, out, columns))
			return true;
	return false;
}

/* Adds to the running thread's cost. Atomic, since a fold can come at any instruction. */
INLINE void bill(struct cpu *cpu, __u64 context, __u64 column, __s64 cost)
{
	atomic_add(&AT(VECTOR(cpu, CPU_PENDING), context, column).cost, cost);
}
