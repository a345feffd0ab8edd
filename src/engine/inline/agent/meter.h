/* The readings at either end of a stretch. */
#pragma once

#include "thread.h"

#define EMPTY_RECORD_BYTES 8
#define SWITCH_BYTES 32 /* a record out and a record in, each with its time */

HOT uint64_t ticks_to_work(uint64_t ticks)
{
	/* Two CPUs' clocks may differ by a few ticks. */
	if ((int64_t)ticks < 0)
		return 0;
	return (unsigned __int128)ticks * control->ns_per_tick >> (32 - GP_FRACTION_BITS);
}

/* Without it the processor runs the target's instructions while it reads the clock. */
HOT void fence(void)
{
	__asm__ volatile("lfence" ::: "memory");
}

/* The time, and with it how long the thread has been switched out until then. */
HOT uint64_t read_clock(struct meters *meters)
{
	for (;;) {
		uint64_t ticks;

		fence();
		ticks = read_ticks();
		if (!meters->switches ||
		    LIKELY(meters->switches->data_head == meters->switches_head))
			return ticks;
		meters_note_switches(meters);
	}
}

HOT void read_meters(struct thread *thread, bool counts, uint64_t elapsed)
{
	struct meters *meters = &thread->meters;

	for (struct meter *meter = meters->list; meter < meters->list + meters->count; meter++) {
		struct counter *counter = &thread->events[meter->event];
		uint64_t now;

		if (meter->kind == GP_METER_RING) {
			now = meter->page->data_head / EMPTY_RECORD_BYTES;
		} else if (!counts) {
			continue;
		} else if (meter->kind == GP_METER_SWITCHES) {
			counter->work += (meters->switches_head - meters->start_head) / SWITCH_BYTES
					 << GP_FRACTION_BITS;
			continue;
		} else {
			counter->work += elapsed - ((meters->switched_out_ns - meters->start_out_ns)
						    << GP_FRACTION_BITS);
			continue;
		}
		if (counts)
			counter->work += (now - counter->last) << GP_FRACTION_BITS;
		counter->last = now;
	}
}

/* The clock is read innermost, so that the other readings take none of a span's time. */
HOT void start_stretch(struct thread *thread)
{
	struct meters *meters = &thread->meters;

	read_meters(thread, false, 0);
	if (meters->counters)
		counters_start(meters->counters);
	thread->events[0].last = read_clock(meters);
	meters->start_head = meters->switches_head;
	meters->start_out_ns = meters->switched_out_ns;
	fence();
}

HOT void end_stretch(struct thread *thread)
{
	uint64_t ticks = read_clock(&thread->meters);
	uint64_t elapsed;

	if (thread->meters.counters)
		counters_end(thread->meters.counters);
	elapsed = ticks_to_work(ticks - thread->events[0].last);
	if (thread->meters.counters)
		meters_add_counters(thread, elapsed, ticks);
	read_meters(thread, true, elapsed);
	thread->events[0].work += elapsed;
	thread->events[0].last = ticks;
	thread->stretches++;
}
