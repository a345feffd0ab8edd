/*
 * What interrupts count, lane by lane. Lane 0 runs on regardless, and the task's share is what the
 * others leave of it, so the three contexts add up to the whole by construction.
 *
 * A hardirq can cut in on any of the softirq code here, so each level has its own state, and a
 * softirq measures itself on counters from which all hardirqs have been taken.
 */
#pragma once

#include "counters.h"

/* Half of each of the two readings falls inside the interrupt, and half outside. */
INLINE void bill_readings(struct cpu *cpu, __u64 lane, __u64 column, bool hard)
{
	__s64 cost = board.costs[TRAP_INTERRUPT].after[column];
	struct vector *pending = VECTOR(cpu, CPU_PENDING);

	if (!HAS(shape.bracketed, column))
		return;
	AT(pending, lane, column).cost += cost;
	/* A hardirq can come between a softirq's load and its store. */
	if (hard)
		AT(pending, 0, column).cost += 2 * cost;
	else
		atomic_add(&AT(pending, 0, column).cost, 2 * cost);
}

/* A source's lane, given out at first sight. The last lane takes all that come too late. */
VERIFIED_ONCE int hard_lane_of(__u32 source)
{
	if (shape.lanes < IRQ_LANES)
		return shape.first_hard_lane;
	for (__u64 lane = 1 + SOFTIRQ_KINDS; lane < IRQ_LANES - 1; lane++) {
		__u32 owner = ONCE(board.hard_sources[lane])
				      ?: __sync_val_compare_and_swap(&board.hard_sources[lane], 0,
								     source);

		if (!owner || owner == source)
			return lane;
	}
	return IRQ_LANES - 1;
}

INLINE int enter_hardirq(__u32 source)
{
	struct cpu *cpu = this_cpu();

	if (!cpu || !cpu->measured || cpu->hard_depth++)
		return 0;
	cpu->hard_lane = hard_lane_of(source);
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
	__u64 lane;

	if (!cpu || !cpu->hard_depth || --cpu->hard_depth)
		return 0;
	lane = cpu->hard_lane;
	cpu->hard_lane = 0;
	fence();
	if (lane < shape.first_hard_lane || lane >= shape.lanes)
		return 0;
	read_cpu(cpu, VECTOR(cpu, CPU_HARD_READ), ALL_COLUMNS);
	EACH_COLUMN(column) {
		__u64 counted = AT(VECTOR(cpu, CPU_HARD_READ), 0, column).raw -
				AT(VECTOR(cpu, CPU_HARD_START), 0, column).raw;

		AT(VECTOR(cpu, CPU_HARD_SUM), 0, column).raw += counted;
		AT(VECTOR(cpu, CPU_PENDING), lane, column).raw += counted;
		bill_readings(cpu, lane, column, true);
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
	cpu->soft_lane = shape.lanes == IRQ_LANES && kind < SOFTIRQ_KINDS ? 1 + kind : 1;
	return 0;
}

SEC("?raw_tp") int on_softirq_exit(__u64 *arguments)
{
	struct cpu *cpu = this_cpu();
	__u64 lane;

	if (!cpu)
		return 0;
	lane = cpu->soft_lane;
	fence();
	if (!lane || lane >= shape.first_hard_lane)
		return 0;
	cpu->soft_lane = 0;
	read_beneath_hardirqs(cpu, VECTOR(cpu, CPU_SOFT_READ));
	ONCE(cpu->soft_busy) = 1;
	fence();
	EACH_COLUMN(column) {
		AT(VECTOR(cpu, CPU_PENDING), lane, column).raw +=
			AT(VECTOR(cpu, CPU_SOFT_READ), 0, column).raw -
			AT(VECTOR(cpu, CPU_SOFT_START), 0, column).raw;
		bill_readings(cpu, lane, column, false);
	}
	fence();
	ONCE(cpu->soft_busy) = 0;
	cpu->seq++;
	return 0;
}
