/*
 * What interrupts count, context by context. Context 0 runs on regardless, and the task's share is
 * what the others leave of it, so the three contexts add up to the whole by construction.
 *
 * A hardirq can cut in on any of the softirq code here, so each level has its own state, and a
 * softirq measures itself on counters from which all hardirqs have been taken.
 */
#pragma once

#include "counters.h"

/* Half of each of the two readings falls inside the interrupt, and half outside. */
INLINE void bill_readings(struct cpu *cpu, __u64 context, __u64 column, bool hard)
{
	__s64 cost = board.costs[TRAP_INTERRUPT].after[column];
	struct vector *pending = VECTOR(cpu, CPU_PENDING);

	if (!HAS(shape.bracketed, column))
		return;
	AT(pending, context, column).cost += cost;
	/* A hardirq can come between a softirq's load and its store. */
	if (hard)
		AT(pending, 0, column).cost += 2 * cost;
	else
		atomic_add(&AT(pending, 0, column).cost, 2 * cost);
}

/* A source's context, given out at first sight. The last context takes all that come too late. */
VERIFIED_ONCE int hard_context_of(__u32 source)
{
	if (shape.n_contexts < IRQ_CONTEXTS)
		return shape.first_hard_context;
	for (__u64 context = 1 + SOFTIRQ_KINDS; context < IRQ_CONTEXTS - 1; context++) {
		__u32 owner = ONCE(board.hard_sources[context])
				      ?: __sync_val_compare_and_swap(&board.hard_sources[context],
								     0, source);

		if (!owner || owner == source)
			return context;
	}
	return IRQ_CONTEXTS - 1;
}

INLINE int enter_hardirq(__u32 source)
{
	struct cpu *cpu = this_cpu();

	if (!cpu || !cpu->measured || cpu->hard_depth++)
		return 0;
	cpu->hard_context = hard_context_of(source);
	read_cpu(cpu, VECTOR(cpu, CPU_HARD_START), ALL_COLUMNS);
	return 0;
}

SEC("?raw_tp") int on_line_entry(__u64 *arguments)
{
	return enter_hardirq(1 + (__u32)arguments[0]);
}

SEC("?raw_tp") int on_vector_entry(__u64 *arguments)
{
	return enter_hardirq(HARD_VECTOR | (__u32)arguments[0]);
}

SEC("?raw_tp") int on_hardirq_exit(__u64 *arguments)
{
	struct cpu *cpu = this_cpu();
	__u64 context;

	if (!cpu || !cpu->hard_depth || --cpu->hard_depth)
		return 0;
	context = cpu->hard_context;
	cpu->hard_context = 0;
	fence();
	if (context < shape.first_hard_context || context >= shape.n_contexts)
		return 0;
	read_cpu(cpu, VECTOR(cpu, CPU_HARD_READ), ALL_COLUMNS);
	EACH_COLUMN(column) {
		__u64 counted = AT(VECTOR(cpu, CPU_HARD_READ), 0, column).raw -
				AT(VECTOR(cpu, CPU_HARD_START), 0, column).raw;

		AT(VECTOR(cpu, CPU_HARD_SUM), 0, column).raw += counted;
		AT(VECTOR(cpu, CPU_PENDING), context, column).raw += counted;
		bill_readings(cpu, context, column, true);
	}
	cpu->seq++;
	return 0;
}

VERIFIED_ONCE int try_read_beneath_hardirqs(struct cpu *cpu, struct vector *out)
{
	__u32 seq;

	if (!cpu || !out)
		return 0;
	seq = ONCE(cpu->seq);
	fence();
	read_cpu(cpu, out, ALL_COLUMNS);
	EACH_COLUMN(column)
		AT(out, 0, column).raw -= AT(VECTOR(cpu, CPU_HARD_SUM), 0, column).raw;
	fence();
	return seq == ONCE(cpu->seq);
}

INLINE void read_beneath_hardirqs(struct cpu *cpu, struct vector *out)
{
	for (int try = 0; try < READ_TRIES && !try_read_beneath_hardirqs(cpu, out); try++)
		;
}

SEC("?raw_tp") int on_softirq_entry(__u64 *arguments)
{
	struct cpu *cpu = this_cpu();
	__u32 kind = arguments[0];

	if (!cpu || !cpu->measured)
		return 0;
	read_beneath_hardirqs(cpu, VECTOR(cpu, CPU_SOFT_START));
	fence();
	cpu->soft_context = shape.n_contexts == IRQ_CONTEXTS && kind < SOFTIRQ_KINDS ? 1 + kind : 1;
	return 0;
}

SEC("?raw_tp") int on_softirq_exit(__u64 *arguments)
{
	struct cpu *cpu = this_cpu();
	__u64 context;

	if (!cpu)
		return 0;
	context = cpu->soft_context;
	fence();
	if (!context || context >= shape.first_hard_context)
		return 0;
	cpu->soft_context = 0;
	read_beneath_hardirqs(cpu, VECTOR(cpu, CPU_SOFT_READ));
	ONCE(cpu->soft_busy) = 1;
	fence();
	EACH_COLUMN(column) {
		AT(VECTOR(cpu, CPU_PENDING), context, column).raw +=
			AT(VECTOR(cpu, CPU_SOFT_READ), 0, column).raw -
			AT(VECTOR(cpu, CPU_SOFT_START), 0, column).raw;
		bill_readings(cpu, context, column, false);
	}
	fence();
	ONCE(cpu->soft_busy) = 0;
	cpu->seq++;
	return 0;
}
