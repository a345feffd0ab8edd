/*
 * A thread's software events. Each is opened, mapped and closed at once: the mapping keeps it
 * alive, and the target has no descriptor to see or to close.
 */
#include "thread.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>

static int open_event(const struct perf_event_attr *attr)
{
	return (int)SYSCALL(perf_event_open, (long)attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

/* Mapped read-only, a ring is overwritten and never fills. */
static const struct perf_event_mmap_page *map_event(int fd)
{
	return map_memory(0, RING_BYTES, PROT_READ, MAP_SHARED, fd);
}

static uint64_t monotonic_ns(void)
{
	struct timespec now = { 0 };

	SYSCALL(clock_gettime, CLOCK_MONOTONIC, (long)&now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

/*
 * When the kernel switches a thread in, it writes a record with the time, and puts in the page how
 * long the thread has run. The difference is how long it has not, plus a constant, however many
 * records were overwritten.
 */
void meters_note_switches(struct meters *meters)
{
	const volatile struct perf_event_mmap_page *page = meters->switches;
	const volatile uint64_t *records = (const volatile uint64_t *)page + GP_PAGE_BYTES / 8;

	do {
		meters->switches_head = page->data_head;
		meters->switched_out_ns = records[(meters->switches_head - 8) % GP_PAGE_BYTES / 8] -
					  page->time_running;
		meters->was_preempted =
			records[(meters->switches_head - SWITCH_BYTES) % GP_PAGE_BYTES / 8] >> 32 &
			PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
	} while (page->data_head != meters->switches_head);
}

static void open_switches(struct meters *meters)
{
	static const struct perf_event_attr attr = GP_SWITCH_RECORDS;
	int fd = open_event(&attr);

	if (fd < 0)
		return;
	meters->switches = map_event(fd);
	if (meters->switches)
		meters->switches_fd = fd;
	else
		SYSCALL(close, fd);
}

/*
 * Opening an event makes the kernel update the running time in the page without writing a record,
 * and until the first switch there is no record at all. So the first constant is read afresh.
 */
void meters_start(struct meters *meters)
{
	uint64_t values[2] = { 0 };

	if (!meters->switches)
		return;
	do {
		meters->switches_head = meters->switches->data_head;
		if (SYSCALL(read, meters->switches_fd, (long)values, sizeof(values)) > 0)
			meters->switched_out_ns = monotonic_ns() - values[1];
	} while (meters->switches->data_head != meters->switches_head);
	meters->heads_sum = UINT64_MAX;
	SYSCALL(close, meters->switches_fd);
}

/* For a target that has dropped its privilege. */
static int open_user_level(struct perf_event_attr attr, unsigned event)
{
	__atomic_fetch_or(&arena->narrowed, 1U << event, __ATOMIC_RELAXED);
	attr.exclude_kernel = attr.exclude_hv = 1;
	return open_event(&attr);
}

static bool open_ring(struct meter *meter, const struct gp_meter *wanted)
{
	int fd = open_event(&wanted->attr);

	if (fd == -EACCES && wanted->attr.type != PERF_TYPE_TRACEPOINT &&
	    !wanted->attr.exclude_user)
		fd = open_user_level(wanted->attr, meter->event);
	if (fd < 0)
		return false;
	if (!wanted->filter ||
	    !SYSCALL(ioctl, fd, PERF_EVENT_IOC_SET_FILTER, (long)in_control(wanted->filter)))
		meter->page = map_event(fd);
	SYSCALL(close, fd);
	return meter->page;
}

static void list_heads(struct meters *meters)
{
	static const __u64 still;

	meters->heads[0] = meters->heads[1] = &still;
	meters->n_heads = 0;
	if (meters->switches)
		meters->heads[meters->n_heads++] = &meters->switches->data_head;
	for (struct meter *meter = meters->list; meter < meters->list + meters->count; meter++)
		if (meter->kind == GP_METER_RING)
			meters->heads[meters->n_heads++] = &meter->page->data_head;
}

/* The counters themselves are opened by calibrate(). */
void meters_open(struct meters *meters)
{
	struct counters *counters = meters->counters;

	memset(meters, 0, sizeof(*meters));
	meters->n_events = control->n_events;
	if (control->counters.count) {
		meters->counters = counters ? counters : counters_new();
		meters->cpu_time_event = meters->n_events++;
	}
	if (control->counters.shared)
		open_switches(meters);
	for (unsigned event = 1; event < control->n_events; event++) {
		const struct gp_meter *wanted = &control->meters[event];
		struct meter meter = { .kind = wanted->kind, .event = event };
		bool from_switches =
			meter.kind == GP_METER_SWITCHES || meter.kind == GP_METER_CLOCK;

		if (meter.kind == GP_METER_COUNTER) {
			meters->idle_events[event] = meters->n_events++;
			meters->missing |= (uint32_t)!meters->counters << event;
		}
		if (meter.kind == GP_METER_NONE || meter.kind == GP_METER_COUNTER ||
		    meter.kind == GP_METER_SOFT)
			continue;
		if (from_switches && !meters->switches)
			open_switches(meters);
		if (from_switches ? meters->switches != NULL : open_ring(&meter, wanted))
			meters->list[meters->count++] = meter;
		else
			meters->missing |= 1U << event;
	}
	list_heads(meters);
}

/* For a signal handler that has interrupted the agent. */
void meters_share(struct meters *inner, const struct meters *outer)
{
	struct counters *counters = inner->counters;

	*inner = *outer;
	if (inner->switches && inner->switches_head)
		meters_note_switches(inner);
	inner->heads_sum = UINT64_MAX; /* the outer state may be half-way through reading them */
	if (!outer->counters)
		return;
	inner->counters = counters ? counters : counters_new();
	for (unsigned event = 1; event < control->n_events && !inner->counters; event++)
		inner->missing |= (uint32_t)(inner->idle_events[event] != 0) << event;
	if (inner->counters) {
		memcpy(inner->counters, outer->counters, sizeof(*outer->counters));
		counters_view_pages_at_start(inner->counters);
	}
}

void meters_close(struct meters *meters)
{
	for (struct meter *meter = meters->list; meter < meters->list + meters->count; meter++)
		if (meter->page)
			unmap_memory(meter->page, RING_BYTES);
	if (meters->counters)
		counters_close(meters->counters);
	if (meters->switches)
		unmap_memory(meters->switches, RING_BYTES);
	meters->switches = NULL;
	meters->count = 0;
	list_heads(meters);
}

void meters_give_up(struct thread *thread)
{
	for (unsigned event = 1; event < control->n_events; event++)
		if (control->meters[event].kind != GP_METER_NONE)
			thread->meters.missing |= 1U << event;
}
