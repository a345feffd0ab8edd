/*
 * Where a per-span value falls in a histogram. Freestanding: BPF and the agent include it too.
 *
 * A bucket is named by its floor, the smallest value in it. Above the exact range each power of
 * two has 64 buckets, so a bucket is at most 1.6% wide. Counts are exact much further than
 * times, whose low bits are only noise.
 */
#pragma once

#define GP_BUCKET_BITS 6
#define GP_EXACT_COUNTS 4096
#define GP_EXACT_TIMES 128

static inline __attribute__((always_inline)) unsigned long long
gp_bucket_floor(unsigned long long value, unsigned long long exact_below)
{
	unsigned long long noise = value >> (GP_BUCKET_BITS + 1);

	if (value < exact_below)
		return value;
	/* Smeared, not counted: BPF has no instruction for leading zeros, and this has no branch.
	 */
	noise |= noise >> 1;
	noise |= noise >> 2;
	noise |= noise >> 4;
	noise |= noise >> 8;
	noise |= noise >> 16;
	noise |= noise >> 32;
	return value & ~noise;
}

/* How many low bits of a time its bucket leaves out. Not for BPF. */
static inline __attribute__((always_inline)) unsigned gp_bucket_time_shift(unsigned long long time)
{
	return 63 - __builtin_clzll(time | (GP_EXACT_TIMES - 1)) - GP_BUCKET_BITS;
}
