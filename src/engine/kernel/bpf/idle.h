/*
 * Whether a shared counter was off the PMU at any time between two readings.
 *
 * Its idle column is the time enabled less the time running, which stands exactly still while it is
 * on. So it does while perf's own clock stands, as an unstable one can; nothing is known of such a
 *span.
 *
 * Some kernels give BPF neither time. There the column is the CPU's clock less a witness: a
 *clock in the counter's group. Those two are read a moment apart, so the column jitters, and its
 *lowest bit is set while the witness stands still. Then:
 *
 *	off at one end only	the difference is odd
 *	off at both ends	it is nearly all of the time
 *	off in between		it is at least one turn, which lasts a millisecond or more
 */
#pragma once

#define LEAST_TURN_NS 500000

static inline __attribute__((always_inline)) int was_idle(long long idle_ns, long long cpu_ns,
							  int by_witness)
{
	if (!by_witness)
		return idle_ns != 0;
	return (idle_ns & 1) || 2 * idle_ns > cpu_ns || idle_ns > LEAST_TURN_NS;
}
