/*
 * A thread's counters. Each is opened, mapped and closed at once: the mapping keeps it alive, and
 * the target has no descriptor to see or to close.
 */
#include "meter.h"
#include "counter_page.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>

#define MAPPED_BYTES (2 * PAGE)
#define HIGH_DESCRIPTOR 700
#define CALIBRATION_ROUNDS 9
#define CALIBRATION_STRETCHES 64

/* entry.S: passes so many probes that do nothing. */
void run_empty_probes(unsigned count) __attribute__((visibility("hidden")));

static int open_event(const struct perf_event_attr *attr, int leader)
{
	return (int)SYSCALL(perf_event_open, (long)attr, 0, -1, leader, PERF_FLAG_FD_CLOEXEC);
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
	int fd = open_event(&attr, -1);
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
static int open_user_level(struct perf_event_attr attr, int leader, unsigned event)
{
	__atomic_fetch_or(&arena->narrowed, 1U << event, __ATOMIC_RELAXED);
	attr.exclude_kernel = attr.exclude_hv = 1;
	return open_event(&attr, leader);
}

static bool open_meter(struct meter *meter, const struct gp_meter *wanted, int *fds)
{
	int leader = wanted->leader ? fds[wanted->leader] : -1;
	int fd = open_event(&wanted->attr, leader);

	if (fd == -EACCES && wanted->attr.type != PERF_TYPE_TRACEPOINT &&
	    !wanted->attr.exclude_user)
		fd = open_user_level(wanted->attr, leader, meter->event);
	fds[meter->event] = fd < 0 ? -1 : fd;
	if (fd < 0 || (wanted->filter && SYSCALL(ioctl, fd, PERF_EVENT_IOC_SET_FILTER,
						 (long)in_control(wanted->filter))))
		return false;
	meter->page = map_event(fd);
	if (!meter->page)
		return false;
	if (meter->kind == GP_METER_COUNTER && !meter->page->cap_user_rdpmc &&
	    !SYSCALL(ioctl, fd, PERF_EVENT_IOC_ID, (long)&meter->id))
		meter->fd = (int)SYSCALL(fcntl, fd, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
	return true;
}

void meters_open(struct meters *meters)
{
	int fds[GP_AGENT_EVENTS];

	memset(meters, 0, sizeof(*meters));
	memset(fds, -1, sizeof(fds));
	meters->n_events = control->n_events;
	for (unsigned event = 1; event < control->n_events; event++) {
		const struct gp_meter *wanted = &control->meters[event];
		struct meter meter = { .kind = wanted->kind, .event = event, .fd = -1 };
		bool from_switches =
			meter.kind == GP_METER_SWITCHES || meter.kind == GP_METER_CLOCK;

		if (meter.kind == GP_METER_NONE)
			continue;
		if (meter.kind == GP_METER_COUNTER) {
			meter.times_event = meters->times_events[event] = meters->n_events;
			meters->n_events += 2;
		}
		if (from_switches && !meters->switches)
			open_switches(meters);
		if (from_switches ? meters->switches != NULL : open_meter(&meter, wanted, fds))
			meters->list[meters->count++] = meter;
		else
			meters->missing |= 1U << event;
	}
	for (unsigned event = 1; event < control->n_events; event++)
		if (fds[event] >= 0)
			SYSCALL(close, fds[event]);
}

/* The target may have closed the descriptor, and opened a file of its own under that number. */
static bool still_ours(const struct meter *meter)
{
	uint64_t id = 0;

	return meter->fd >= 0 && !SYSCALL(ioctl, meter->fd, PERF_EVENT_IOC_ID, (long)&id) &&
	       id == meter->id;
}

void meters_close(struct meters *meters)
{
	for (struct meter *meter = meters->list; meter < meters->list + meters->count; meter++) {
		if (meter->page)
			SYSCALL(munmap, (long)meter->page, MAPPED_BYTES);
		if (still_ours(meter))
			SYSCALL(close, meter->fd);
	}
	if (meters->switches)
		SYSCALL(munmap, (long)meters->switches, MAPPED_BYTES);
	meters->switches = NULL;
	meters->count = 0;
}

void meters_give_up(struct thread *thread)
{
	for (unsigned i = 0; i < thread->meters.count; i++)
		thread->meters.missing |= 1U << thread->meters.list[i].event;
	if (!thread->meters.missing)
		return;
	thread->quick.possible = false;
	for (uint32_t i = 0; i < thread->n_spans; i++)
		if (thread->spans[i])
			thread->spans[i]->quiet = NULL;
}

HOT uint64_t read_pmc(uint32_t index)
{
	uint64_t low, high;

	__asm__ volatile("rdpmc" : "=a"(low), "=d"(high) : "c"(index) : "memory");
	return low | high << 32;
}

HOT void advance(struct counter *counter, uint64_t now, bool counts)
{
	/* No branch: a stretch must hold the same instructions whichever end this is. */
	counter->work += ((now - counter->last) << GP_FRACTION_BITS) & -(uint64_t)counts;
	counter->last = now;
}

void meter_read_counter(struct thread *thread, struct meter *meter, bool counts)
{
	struct counter_reading reading;

	if (!counter_page_read(meter->page, read_pmc, read_ticks, &reading) &&
	    (!still_ours(meter) ||
	     SYSCALL(read, meter->fd, (long)&reading, sizeof(reading)) != sizeof(reading))) {
		thread->meters.missing |= 1U << meter->event;
		return;
	}
	advance(&thread->events[meter->event], reading.count, counts);
	advance(&thread->events[meter->times_event], reading.enabled_ns, counts);
	advance(&thread->events[meter->times_event + 1], reading.running_ns, counts);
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

void calibrate(struct thread *thread)
{

	bool has_counters = thread->meters.n_events > control->n_events;

	thread->measuring++;
	for (unsigned event = 0; event < control->n_events; event++) {
		enum gp_meter_kind kind = control->meters[event].kind;
		uint64_t cost = kind == GP_METER_CLOCK ? thread->events[0].cost : 0;

		/* Reading a counter may take system calls, which a tracepoint would count. */
		if (!event || kind == GP_METER_COUNTER || (kind == GP_METER_RING && has_counters))
			cost = stretch_cost(thread, event);
		arena->costs[event] = thread->events[event].cost = cost;
	}
	thread->measuring--;
	quick_calibrate(thread);
}
