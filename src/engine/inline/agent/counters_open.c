/*
 * Opening a thread's counters. Each is mapped and its descriptor closed,
 * unless it must be read: the mapping keeps it alive, and the target has nothing to see or to
 * close.
 */
#include "counters.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define HIGH_DESCRIPTOR 700
#define ALL_EVENTS UINT32_MAX

static int open_counter(const struct gp_agent_counter *wanted, int leader, bool pinned)
{
	struct perf_event_attr attr = wanted->attr;
	long fd;

	attr.pinned |= pinned;
	attr.disabled = leader < 0;
	fd = SYSCALL(perf_event_open, (long)&attr, 0, -1, leader, PERF_FLAG_FD_CLOEXEC);
	/* The target may have dropped its privilege. */
	if (fd == -EACCES && attr.type != PERF_TYPE_TRACEPOINT && !attr.exclude_user) {
		__atomic_fetch_or(&arena->narrowed, 1U << wanted->event, __ATOMIC_RELAXED);
		attr.exclude_kernel = attr.exclude_hv = 1;
		fd = SYSCALL(perf_event_open, (long)&attr, 0, -1, leader, PERF_FLAG_FD_CLOEXEC);
	}
	if (fd >= 0 && wanted->filter &&
	    SYSCALL(ioctl, fd, PERF_EVENT_IOC_SET_FILTER, (long)in_control(wanted->filter))) {
		SYSCALL(close, fd);
		return -1;
	}
	return fd < 0 ? -1 : (int)fd;
}

static bool group_has(unsigned first, uint32_t events)
{
	const struct gp_agent_counters *wanted = &control->counters;

	for (unsigned i = first; i < wanted->count && (i == first || !wanted->list[i].leads); i++)
		if (events >> wanted->list[i].event & 1)
			return true;
	return false;
}

/* Opens every group, still disabled. Those that hold any of the `pinned` events are pinned. */
static void open_parts(struct counters *counters, uint32_t pinned, int *fds)
{
	unsigned leader = 0;

	for (unsigned i = 0; i < control->counters.count; i++) {
		const struct gp_agent_counter *wanted = &control->counters.list[i];
		struct counter_part *part = &counters->parts[i];

		leader = wanted->leads ? i : leader;
		*part = (struct counter_part){ .fd = -1, .leader = leader };
		fds[i] = -1;
		if (wanted->leads)
			fds[i] = open_counter(wanted, -1, group_has(i, pinned));
		else if (fds[leader] >= 0)
			fds[i] = open_counter(wanted, fds[leader], false);
		if (fds[i] >= 0)
			part->page = map_memory(0, GP_PAGE_BYTES, PROT_READ, MAP_SHARED, fds[i]);
		if (fds[i] >= 0 && !part->page) {
			SYSCALL(close, fds[i]);
			fds[i] = -1;
		}
		if (part->page && wanted->by_read && wanted->leads &&
		    !SYSCALL(ioctl, fds[i], PERF_EVENT_IOC_ID, (long)&part->id))
			part->fd = (int)SYSCALL(fcntl, fds[i], F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
	}
}

/* An event is listed even if it is not open, so that each reading runs as many rdpmcs. */
static void list_event(struct counters *counters, unsigned event, bool by_read, uint32_t *failed)
{
	struct event_counter counter = { .event = event };
	bool wanted = false;

	for (unsigned i = 0; i < control->counters.count; i++) {
		const volatile struct perf_event_mmap_page *page = counters->parts[i].page;
		static const uint32_t no_lock;

		if (control->counters.list[i].event != event ||
		    control->counters.list[i].by_read != by_read)
			continue;
		wanted = true;
		*failed |= (uint32_t)(!page || (!by_read && !page->cap_user_rdpmc)) << event;
		if (!by_read)
			counters->locks[counters->n_locks++] = page ? &page->lock : &no_lock;
		if (page && counter.n_parts < GP_CORE_KINDS) {
			counter.parts[counter.n_parts++] = i;
			counter.width = page->pmc_width;
		}
	}
	if (wanted)
		counters->list[counters->count++] = counter;
}

/* Without a page that allows it, rdpmc faults. */
static bool may_use_rdpmc(const struct counters *counters)
{
	for (unsigned i = 0; i < control->counters.count; i++)
		if (counters->parts[i].page && counters->parts[i].page->cap_user_rdpmc)
			return true;
	return false;
}

static uint32_t list_events(struct counters *counters)
{
	uint32_t failed = 0;

	counters->count = counters->n_locks = counters->lost = 0;
	for (unsigned event = 1; event < control->n_events; event++)
		list_event(counters, event, false, &failed);
	if (!may_use_rdpmc(counters))
		counters->count = counters->n_locks = 0;
	counters->by_rdpmc = counters->count;
	for (unsigned event = 1; event < control->n_events; event++)
		list_event(counters, event, true, &failed);
	counters->n_read = counters->count - counters->by_rdpmc;
	counters_view_pages_at_start(counters);
	return failed;
}

/* gateprof takes descriptors of its own, by which it adds this thread to the whole run. */
static void hand_over(const int *fds)
{
	struct gp_request *request = NULL;
	struct gp_reply reply;

	for (unsigned i = 0; i < control->counters.count && !request; i++)
		if (control->counters.list[i].displaces && fds[i] >= 0 &&
		    !(request = request_new(GP_TELL_COUNTERS)))
			return;
	if (!request)
		return;
	for (unsigned i = 0; i < control->counters.count; i++)
		request->biases[i] = fds[i];
	request_send(request, &reply);
}

static uint32_t open_events(struct counters *counters, uint32_t pinned)
{
	int fds[GP_AGENT_COUNTERS];

	open_parts(counters, pinned, fds);
	for (unsigned i = 0; i < control->counters.count; i++)
		if (fds[i] >= 0 && control->counters.list[i].leads)
			SYSCALL(ioctl, fds[i], PERF_EVENT_IOC_ENABLE, 0);
	hand_over(fds);
	for (unsigned i = 0; i < control->counters.count; i++)
		if (fds[i] >= 0)
			SYSCALL(close, fds[i]);
	return list_events(counters);
}

struct counters *counters_new(void)
{
	struct counters *counters = allocate(sizeof(*counters));

	/* No first touch may fall in a stretch. */
	return counters ? memset(counters, 0, sizeof(*counters)) : NULL;
}

static uint32_t events_by_rdpmc(void)
{
	uint32_t events = 0;

	for (unsigned i = 0; i < control->counters.count; i++)
		if (!control->counters.list[i].by_read)
			events |= 1U << control->counters.list[i].event;
	return events;
}

/* Events that take turns may wait long for theirs, so as many as fit are pinned for the while. */
static void calibrate_in_turns(struct counters *counters, uint32_t events,
			       empty_probes_fn *run_probes, void *argument)
{
	for (bool progress = !LOAD(counters->costs->tried_in_turns);
	     progress && events & ~LOAD(counters->costs->known);) {
		uint32_t before = LOAD(counters->costs->known);

		open_events(counters, events & ~before);
		counters_calibrate(counters, run_probes, argument);
		counters_close(counters);
		progress = LOAD(counters->costs->known) != before;
	}
	STORE(counters->costs->tried_in_turns, true);
}

/* It calibrates on the kind of core that the thread is on. calibrate_on_this_core() does the rest.
 */
uint32_t counters_open(struct counters *counters, bool unlike_others, empty_probes_fn *run_probes,
		       void *argument)
{
	uint32_t events = control->counters.events, failed;
	static struct counter_costs of_process;

	counters->all_readings =
		&arena->readings[FETCH_ADD(arena->readings_used, 1) % GP_READING_COUNTS];
	counters->readings = &counters->all_readings->count[0];
	counters->own_costs = (struct counter_costs){ 0 };
	counters->costs = unlike_others ? &counters->own_costs : &of_process;
	if (control->counters.shared)
		calibrate_in_turns(counters, events, run_probes, argument);
	failed = open_events(counters, control->counters.shared ? 0 : ALL_EVENTS);
	if (!control->counters.shared && events & ~failed & ~LOAD(counters->costs->known))
		counters_calibrate(counters, run_probes, argument);
	return failed | (events_by_rdpmc() & ~LOAD(counters->costs->known));
}

void counters_close(struct counters *counters)
{
	counters->count = counters->by_rdpmc = counters->n_locks = counters->n_read = 0;
	for (unsigned i = 0; i < control->counters.count; i++) {
		struct counter_part *part = &counters->parts[i];

		if (!part->page)
			continue;
		unmap_memory(part->page, GP_PAGE_BYTES);
		if (counter_is_still_ours(part))
			SYSCALL(close, part->fd);
		part->page = NULL;
	}
}
