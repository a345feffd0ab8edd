/*
 * Whether a shared counter was off the PMU at any time between two readings.
 *
 * Its idle column is the time enabled less the time running, which stands exactly still while it is
 * on. So it does while perf's own clock stands, as an unstable one can; nothing is known of such a
 * span.
 *
 * Some kernels give BPF neither time. There the column is the CPU's clock less a witness: a clock
 * in the counter's group. Its lowest bit is set while the witness stands still. The two clocks are
 * read a moment apart, so their difference jitters. The column ignores that, and still moves if the
 * counter was:
 *
 *	off at one end only	by an odd amount
 *	off at both ends	by the time between them
 *	off in between		by at least one turn, which lasts a millisecond or more
 */
#pragma once

#define LEAST_TURN_NS 500000

/* The column's new value, from its value at this CPU's last reading and the clocks' difference. */
static inline __attribute__((always_inline)) unsigned long long
idle_by_witness(unsigned long long last, unsigned long long difference, int is_off)
{
	long long moved = (long long)(difference - last);

	if (is_off || (last & 1) || moved > LEAST_TURN_NS || moved < -LEAST_TURN_NS)
		return (difference & ~1ull) | !!is_off;
	return last;
}
