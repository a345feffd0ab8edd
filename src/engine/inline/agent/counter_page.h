/* What the mmap pages of an event's counters say, as <linux/perf_event.h> lays down. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

/* Among the numbers that rdpmc takes, the fixed counters have this bit. */
#define RDPMC_FIXED (1U << 30)

/* An event as of the kernel's last write to its pages. A hybrid CPU has a page for each PMU. */
struct counter_view {
	uint64_t offset;     /* the count, less the hardware counter's part */
	uint64_t on;	     /* all ones while it is on the hardware, else 0 */
	uint64_t running_ns; /* over all its PMUs */
	uint64_t enabled_ns; /* these two are of the page that is on */
	uint64_t time_offset;
	uint32_t number; /* for rdpmc; 0 while it is off */
	uint32_t part;	 /* which page is on */
	bool unreadable; /* it is on a counter that rdpmc must not be asked for */
};

/* Every kind of core in Intel's hybrid CPUs has these. For another, rdpmc could fault. */
static inline bool counter_is_on_every_core(uint32_t number)
{
	return (number < 6) | (number - RDPMC_FIXED < 3);
}

/* It has no branch on what the page says, so that it always takes the same instructions. */
static inline void counter_view_add(struct counter_view *view,
				    const volatile struct perf_event_mmap_page *page, unsigned part,
				    bool hybrid)
{
	uint32_t index = page->index;
	uint64_t on = -(uint64_t)((index != 0) & (!hybrid | counter_is_on_every_core(index - 1)));

	view->offset += page->offset;
	view->running_ns += page->time_running;
	view->enabled_ns |= page->time_enabled & on;
	view->time_offset |= page->time_offset & on;
	view->number |= (index - 1) & on;
	view->part |= part & on;
	view->on |= on;
	view->unreadable |= (index != 0) & !on;
}

/* The whole count, given what rdpmc read. The kernel starts a counter below zero. */
static inline uint64_t counter_view_count(const struct counter_view *view, uint64_t hardware,
					  unsigned width)
{
	unsigned unused = (64 - width) & 63;

	return view->offset + (((int64_t)(hardware << unused) >> unused) & view->on);
}

/* How long it had run at `ticks`. Without cap_user_time, the time since the write is left out. */
static inline uint64_t counter_view_running_ns(const struct counter_view *view,
					       const volatile struct perf_event_mmap_page *page,
					       uint64_t ticks)
{
	uint64_t ns = (unsigned __int128)ticks * page->time_mult >> (page->time_shift & 63);

	return view->running_ns + (page->cap_user_time ? (view->time_offset + ns) & view->on : 0);
}

/*
 * For how much of a stretch of `cpu_ns` an event that takes turns was off the hardware; 0 only if
 * it never was. `ran_ns` is the difference of counter_view_running_ns().
 *
 * The kernel writes the page whenever the event goes on or off, and the two times in it drift apart
 * only while it is off. That holds even where the page cannot tell the present time. There,
 * `ran_ns` is too long for a stretch that began on the hardware and too short for one that ended
 * there, which evens out.
 */
static inline uint64_t counter_idle_ns(const struct counter_view *start,
				       const struct counter_view *end, int64_t ran_ns,
				       uint64_t cpu_ns)
{
	int64_t idle_ns = (int64_t)cpu_ns - (ran_ns > 0 ? ran_ns : 0);

	if (start->on && end->on && start->part == end->part) {
		idle_ns = (int64_t)((end->enabled_ns - end->running_ns) -
				    (start->enabled_ns - start->running_ns));
		if (idle_ns <= 0)
			return 0;
	}
	idle_ns = idle_ns < (int64_t)cpu_ns ? idle_ns : (int64_t)cpu_ns;
	return idle_ns > 0 ? idle_ns : 1;
}
