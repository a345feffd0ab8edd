/*
 * Reads a counter through its mmap page, as <linux/perf_event.h> lays down. The two instructions
 * that it needs are parameters, so that tests can stand in for the processor and the kernel.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

struct counter_reading {
	uint64_t count, enabled_ns, running_ns;
};

/* The time since the kernel last wrote the page. */
static inline uint64_t counter_page_age_ns(const volatile struct perf_event_mmap_page *page,
					   uint64_t ticks)
{
	unsigned shift = page->time_shift & 63;
	uint64_t multiplier = page->time_mult;

	return page->time_offset + (ticks >> shift) * multiplier +
	       (((ticks & ((1ULL << shift) - 1)) * multiplier) >> shift);
}

/* False where only read() can tell the count. */
static inline __attribute__((always_inline)) bool
counter_page_read(const volatile struct perf_event_mmap_page *page, uint64_t (*rdpmc)(uint32_t),
		  uint64_t (*rdtsc)(void), struct counter_reading *out)
{
	uint32_t sequence;

	do {
		uint32_t index;

		sequence = page->lock;
		index = page->index;
		if (!page->cap_user_rdpmc)
			return false;
		out->count = page->offset;
		out->enabled_ns = page->time_enabled;
		out->running_ns = page->time_running;
		/* Index 0: it is off the hardware, and the offset is its whole count. */
		if (index) {
			unsigned unused = (64 - page->pmc_width) & 63;

			out->count += (int64_t)(rdpmc(index - 1) << unused) >> unused;
		}
		if (page->cap_user_time) {
			uint64_t age_ns = counter_page_age_ns(page, rdtsc());

			out->enabled_ns += age_ns;
			out->running_ns += index ? age_ns : 0;
		}
	} while (page->lock != sequence);
	return true;
}
