/*
 * How a thread's time is counted, and the probes' cost kept out of it.
 *
 * Counts advance only over *stretches*: from the last clock reading of one probe to the first
 * reading of the next. All that the agent does between a probe's two readings (its page faults,
 * its waits for gateprof) is thus in no span. What remains of the probes in a stretch is always
 * the same few instructions, whose cost calibrate.c measures again and again while the thread
 * runs. Nothing is read while no span is open.
 *
 *	target	-------+	+---------------+	 +--------+	   +-----
 *	agent	       +--------+		+--------+	  +--------+
 *			 opens A <-- stretch --> recursion <----->  closes A
 *
 * A reading needs a fence on each side, or the processor runs tens of nanoseconds of the target
 * behind it. Readings and fences are then most of what a probe costs. So each *kind* of stretch
 * (the one after a gate's opening, the one after its closing) is timed as above in a sample of 32
 * out of every one or two thousand, and the sample decides how the rest are timed:
 *
 *	TWO_READINGS	as above. This is also the way whenever anything unusual happens in a probe.
 *	ONE_READING	The probes come so fast that they are in the caches, and take a steady time.
 *			The reading that ends one stretch starts the next, and the probe's mean
 *			time in the sample is part of the cost.
 *	UNFENCED	The stretches are about as short as a step of the clock, so only their mean
 *			can be known. Each is given the sample's mean, and the clock is read without
 *			fences, only to catch one that is longer.
 *
 * Beside the time runs its error, which becomes a result's uncertainty.
 *
 * Other events seldom move between two probes. One sum of their rings' heads shows whether any has,
 * and only a stretch that is so *disturbed* takes the time to look at each.
 */
#pragma once

#include "thread.h"

#pragma GCC visibility push(hidden)

#define WORK(ns) ((uint64_t)(ns) << GP_FRACTION_BITS)
/* After a stretch shorter than this, the probes are still in the caches. */
#define WARM_WORK WORK(2000)
/* After so long without a probe, the next may take twice its usual time. */
#define COLD_WORK WORK(20000)
/* Where switches are not counted, a stretch longer than this may hold a wait for a CPU. */
#define SUSPECT_WORK WORK(200000)

HOT int64_t magnitude(int64_t value)
{
	return value < 0 ? -value : value;
}

HOT int64_t clamp(int64_t value, int64_t least, int64_t most)
{
	return value < least ? least : value > most ? most : value;
}

/* Work is nanoseconds with GP_FRACTION_BITS. */
HOT uint64_t ticks_to_work(uint64_t ticks)
{
	/* Two CPUs' clocks may differ by a few ticks. */
	if (UNLIKELY((int64_t)ticks < 0))
		return 0;
	return (unsigned __int128)ticks * control->ns_per_tick >> (32 - GP_FRACTION_BITS);
}

HOT uint64_t work_to_ticks(uint64_t work)
{
	return work < UINT64_C(1) << 40 ? (work << (32 - GP_FRACTION_BITS)) / control->ns_per_tick
					: (work / control->ns_per_tick) << (32 - GP_FRACTION_BITS);
}

HOT uint64_t read_ticks_in_order(void)
{
	fence();
	return read_ticks();
}

/* Heads only rise, so their sum is the same only if each is. */
HOT uint64_t sum_heads(const struct meters *meters)
{
	uint64_t sum = *meters->heads[0] + *meters->heads[1];

	for (unsigned i = 2; UNLIKELY(i < meters->n_heads); i++)
		sum += *meters->heads[i];
	return sum;
}

HOT bool is_disturbed(const struct meters *meters)
{
	return meters->counters || sum_heads(meters) != meters->heads_sum;
}

HOT bool is_suspect(const struct thread *thread, uint64_t ticks)
{
	return ticks - thread->stretch.start_ticks > thread->costs.suspect_ticks;
}

/* probe_waits.c. In both, the stretch that is ending has lasted `work`. */
/* The thread was preempted in it. Returns the nanoseconds of that wait that the probes answer for.
 */
uint64_t probes_part_of_wait(const struct thread *thread, uint64_t work, uint64_t wait_ns);
/* It may have been: its switches are not counted. That goes into the error. */
void allow_for_unseen_wait(struct thread *thread, uint64_t work);

/* stretch.c */
/* Adds what each event counted in the stretch that ends at `ticks`. Returns when it really ended.
 */
uint64_t end_disturbed_stretch(struct thread *thread, uint64_t ticks);
/* With TWO_READINGS. Like ONE_READING, it needs a fence before the target goes on. */
void start_exact_stretch(struct thread *thread);
/* Starts a sample of a kind of stretch, or ends one and chooses how the rest are timed. */
void review_kind(const struct thread *thread, struct stretch_kind *kind);

/* `ticks` was read after the fence of entry.S, or is from end_disturbed_stretch() if that was
 * needed. */
HOT void end_stretch(struct thread *thread, uint64_t ticks)
{
	struct stretch *stretch = &thread->stretch;
	uint64_t raw, net, error = stretch->error;

	raw = ticks_to_work(ticks - stretch->start_ticks);
	stretch->end_ticks = ticks;
	stretch->warm = raw < WARM_WORK;
	if (!stretch->unfenced) {
		net = raw - stretch->cost;
		stretch->kind->net_sum += (int64_t)net;
	} else if (LIKELY(raw <= thread->costs.longest_unfenced)) {
		net = stretch->kind->net;
	} else {
		net = raw - thread->costs.stretch / 2;
		error = thread->costs.stretch;
		stretch->kind->left = 0;
	}
	stretch->net = (int64_t)net;
	thread->time.raw += raw;
	thread->time.net += net;
	thread->time.error += error;
}

/* `ended` says that this probe has ended a stretch. False if it takes start_exact_stretch(). */
HOT bool start_cheap_stretch(struct thread *thread, struct stretch_kind *kind, bool ended)
{
	struct stretch *stretch = &thread->stretch;

	stretch->kind = kind;
	if (kind->timing == UNFENCED && !ended)
		stretch->end_ticks = read_ticks(); /* before the heads: see start_exact_stretch() */
	if (kind->timing == TWO_READINGS ||
	    UNLIKELY(!kind->left || stretch->unusual || is_disturbed(&thread->meters))) {
		stretch->warm &= ended && !stretch->unfenced;
		stretch->net = ended ? stretch->net : 0;
		return false;
	}
	if (kind->timing == UNFENCED) {
		stretch->start_ticks = stretch->end_ticks;
		stretch->error = kind->error;
		stretch->unfenced = true;
		kind->left--;
		return true;
	}
	if (UNLIKELY(!ended || !stretch->warm || stretch->unfenced)) {
		stretch->warm = false;
		return false;
	}
	stretch->start_ticks = stretch->end_ticks;
	stretch->error = kind->error;
	stretch->cost = kind->cost;
	kind->left--;
	return true;
}

/* calibrate.c */
/* For a thread that has just opened its meters. It opens the hardware counters too. */
void calibrate(struct thread *thread);
/* Measures the costs once more, to follow the speed of the CPU. The thread is inside a probe. */
void recalibrate(struct thread *thread);
/*
 * A stretch, whose last reading was repeated so often, has just been added with costs from another
 * kind of core. Measures them on this one and corrects the stretch, or else marks the events.
 */
void calibrate_on_this_core(struct thread *thread, unsigned repeats);

#pragma GCC visibility pop
