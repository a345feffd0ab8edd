/*
 * A thread's software events. Each is opened, mapped and closed at once: the mapping keeps it
 * alive, and the target has no descriptor to see or to close.
 */
#include "meter.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>

#define MAPPED_BYTES (2 * PAGE)
#define CALIBRATION_ROUNDS 9
#define CALIBRATION_STRETCHES 64

/* entry.S: passes so many probes that do nothing. */
void run_empty_probes(unsigned count) __attribute__((visibility("hidden")));

static int open_event(const struct perf_event_attr *attr)
{
	return (int)SYSCALL(perf_event_open, (long)attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

/* Mapped read-only, a ring is overwritten and never fills. */
static const struct perf_event_mmap_page *map_event(int fd)
{
	return map_memory(0, MAPPED_BYTES, PROT_READ, MAP_SHARED, fd);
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
	const volatile uint64_t *records = (const volatile uint64_t *)page + PAGE / 8;

	do {
		meters->switches_head = page->data_head;
		meters->switched_out_ns =
			records[(meters->switches_head - 8) % PAGE / 8] - page->time_running;
	} while (page->data_head != meters->switches_head);
}

static void open_switches(struct meters *meters)
{
	static const struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_TIME,
		.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING,
		.exclude_kernel = 1,
		.exclude_hv = 1,
		.sample_id_all = 1,
		.context_switch = 1,
		.use_clockid = 1,
		.clockid = CLOCK_MONOTONIC,
	};
	int fd = open_event(&attr);
	uint64_t values[2] = { 0 };

	if (fd < 0)
		return;
	meters->switches = map_event(fd);
	/* Until the first switch there is no record to take the constant from. */
	if (meters->switches && SYSCALL(read, fd, (long)values, sizeof(values)) > 0)
		meters->switched_out_ns = monotonic_ns() - values[1];
	SYSCALL(close, fd);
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
		if (meter.kind == GP_METER_NONE || meter.kind == GP_METER_COUNTER)
			continue;
		if (from_switches && !meters->switches)
			open_switches(meters);
		if (from_switches ? meters->switches != NULL : open_ring(&meter, wanted))
			meters->list[meters->count++] = meter;
		else
			meters->missing |= 1U << event;
	}
}

/* For a signal handler that has interrupted the agent. */
void meters_share(struct meters *inner, const struct meters *outer)
{
	struct counters *counters = inner->counters;

	*inner = *outer;
	if (inner->switches && inner->switches_head)
		meters_note_switches(inner);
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
			unmap_memory(meter->page, MAPPED_BYTES);
	if (meters->counters)
		counters_close(meters->counters);
	if (meters->switches)
		unmap_memory(meters->switches, MAPPED_BYTES);
	meters->switches = NULL;
	meters->count = 0;
}

void meters_give_up(struct thread *thread)
{
	for (unsigned event = 1; event < control->n_events; event++)
		if (control->meters[event].kind != GP_METER_NONE)
			thread->meters.missing |= 1U << event;
	if (!thread->meters.missing)
		return;
	thread->quick.possible = false;
	for (uint32_t i = 0; i < thread->n_spans; i++)
		if (thread->spans[i])
			thread->spans[i]->quiet = NULL;
}

void meters_add_counters(struct thread *thread, uint64_t elapsed, uint64_t ticks)
{
	struct meters *meters = &thread->meters;
	struct counters *counters = meters->counters;
	int64_t cpu_ns = (int64_t)((elapsed >> GP_FRACTION_BITS) -
				   (meters->switched_out_ns - meters->start_out_ns));
	uint64_t cpu_work = (uint64_t)(cpu_ns > 0 ? cpu_ns : 1) << GP_FRACTION_BITS;

	counters_settle(counters, cpu_work, thread->events[0].last, ticks);
	thread->events[meters->cpu_time_event].work += cpu_work;
	meters->missing |= counters->lost;
	for (unsigned i = 0; i < counters->count; i++) {
		const struct event_counter *counter = &counters->list[i];

		thread->events[counter->event].work += counter->counted << GP_FRACTION_BITS;
		thread->events[meters->idle_events[counter->event]].work += counter->idle;
	}
}

void restart_stretch(struct thread *thread)
{
	start_stretch(thread);
}

void insert_sorted(uint64_t *values, unsigned count, uint64_t value)
{
	for (; count && values[count - 1] > value; count--)
		values[count] = values[count - 1];
	values[count] = value;
}

static uint64_t work_of(struct thread *thread, unsigned event, unsigned probes)
{
	uint64_t before = thread->events[event].work;
	uint64_t state = thread->state;

	restart_stretch(thread);
	STORE(thread->state, thread->token);
	run_empty_probes(probes);
	STORE(thread->state, state);
	return thread->events[event].work - before;
}

/*
 * A round takes the mean of many stretches, since the clock may tick more slowly than one lasts.
 * The median round is free of interrupts.
 */
static uint64_t stretch_cost(struct thread *thread, unsigned event)
{
	uint64_t rounds[CALIBRATION_ROUNDS];

	for (unsigned round = 0; round < CALIBRATION_ROUNDS; round++) {
		uint64_t first = work_of(thread, event, 1);
		uint64_t all = work_of(thread, event, 1 + CALIBRATION_STRETCHES);

		insert_sorted(rounds, round, (all - first) / CALIBRATION_STRETCHES);
	}
	return rounds[CALIBRATION_ROUNDS / 2];
}

/* The stretch between the two probes is the last that the counters have settled. */
static void empty_stretch(void *argument)
{
	struct thread *thread = argument;
	uint64_t state = thread->state;

	STORE(thread->state, thread->token);
	run_empty_probes(2);
	STORE(thread->state, state);
}

void calibrate(struct thread *thread)
{
	struct counters *counters = thread->meters.counters;

	/* The clock is read innermost, so the counters make no difference to it. */
	thread->meters.counters = NULL;
	thread->measuring++;
	thread->events[0].cost = stretch_cost(thread, 0);
	thread->meters.counters = counters;
	if (counters)
		thread->meters.missing |=
			counters_open(counters, !thread->task->owns_tls, empty_stretch, thread);
	for (unsigned event = 0; event < control->n_events; event++) {
		enum gp_meter_kind kind = control->meters[event].kind;
		uint64_t cost = !event || kind == GP_METER_CLOCK ? thread->events[0].cost : 0;

		if (counters && kind == GP_METER_COUNTER)
			cost = counters->costs->stretch[event] << GP_FRACTION_BITS;
		/* Reading a counter may take system calls, which a tracepoint would count. */
		if (counters && counters->n_read && kind == GP_METER_RING)
			cost = stretch_cost(thread, event);
		arena->costs[event] = thread->events[event].cost = cost;
	}
	thread->measuring--;
	quick_calibrate(thread);
}
