/* Reading a thread's counters: counters.h says how. */
#include "counters.h"

/* The locks come first, so that a write in the middle of this is noticed afterwards. */
void counters_view_pages(struct counters *counters)
{
	counters->locks_sum = 0;
	for (unsigned i = 0; i < counters->n_locks; i++)
		counters->locks_sum += *counters->locks[i];
	for (unsigned i = 0; i < counters->by_rdpmc; i++) {
		struct event_counter *counter = &counters->list[i];
		struct counter_view view = { 0 };

		for (unsigned part = 0; part < counter->n_parts; part++)
			counter_view_add(&view, counters->parts[counter->parts[part]].page, part,
					 control->counters.hybrid);
		counter->now = view;
	}
}

void counters_view_pages_at_start(struct counters *counters)
{
	counters_view_pages(counters);
	for (unsigned i = 0; i < counters->by_rdpmc; i++)
		counters->list[i].at_start = counters->list[i].now;
	counters->repeats = 0;
}

bool counter_is_still_ours(const struct counter_part *part)
{
	uint64_t id = 0;

	return part->fd >= 0 && !SYSCALL(ioctl, part->fd, PERF_EVENT_IOC_ID, (long)&id) &&
	       id == part->id;
}

/* A pinned group that has lost its place reads as nothing. */
static void read_group(struct counters *counters, unsigned first, unsigned end)
{
	struct counter_part *leader = &counters->parts[first];
	struct gp_group_reading *reading = &counters->reading;
	long bytes = counter_is_still_ours(leader)
			     ? SYSCALL(read, leader->fd, (long)reading, sizeof(*reading))
			     : -1;
	unsigned member = 0;

	leader->unread[end] = bytes <= 0;
	if (bytes > 0) {
		leader->enabled_ns[end] = reading->enabled_ns;
		leader->running_ns[end] = reading->running_ns;
	}
	for (unsigned i = first; i < control->counters.count && counters->parts[i].leader == first;
	     i++) {
		if (bytes < 0)
			counters->lost |= 1U << control->counters.list[i].event;
		else if (bytes && counters->parts[i].page)
			counters->parts[i].value[end] = reading->members[member++].value;
	}
}

void counters_read_groups(struct counters *counters, unsigned end)
{
	for (unsigned i = 0; i < control->counters.count; i++)
		if (counters->parts[i].page && control->counters.list[i].by_read &&
		    counters->parts[i].leader == i)
			read_group(counters, i, end);
}

static uint64_t idle_by_pages(const struct counters *counters, const struct event_counter *counter,
			      uint64_t cpu_ns, uint64_t start_ticks, uint64_t end_ticks)
{
	const volatile struct perf_event_mmap_page *page = counters->parts[counter->parts[0]].page;

	if (!control->counters.shared)
		return counter->at_start.on & counter->now.on ? 0 : cpu_ns | 1;
	if (!counter->n_parts)
		return 1;
	return counter_idle_ns(
		&counter->at_start, &counter->now,
		(int64_t)(counter_view_running_ns(&counter->now, page, end_ticks) -
			  counter_view_running_ns(&counter->at_start, page, start_ticks)),
		cpu_ns);
}

/* Sets `counted`, and returns the time off the hardware. */
static uint64_t settle_read(const struct counters *counters, struct event_counter *counter,
			    uint64_t cpu_ns)
{
	uint64_t enabled_ns = 1, running_ns = 0, longest_ns = 0;
	bool throughout = !control->counters.shared;

	counter->counted = 0;
	for (unsigned i = 0; i < counter->n_parts; i++) {
		const struct counter_part *part = &counters->parts[counter->parts[i]];
		const struct counter_part *leader = &counters->parts[part->leader];
		uint64_t ran_ns = leader->running_ns[1] - leader->running_ns[0];

		if (leader->unread[0] || leader->unread[1])
			return cpu_ns | 1;
		counter->counted += part->value[1] - part->value[0];
		enabled_ns = leader->enabled_ns[1] - leader->enabled_ns[0];
		running_ns += ran_ns;
		throughout |= ran_ns == enabled_ns;
		if (ran_ns > longest_ns) {
			longest_ns = ran_ns;
			counter->kind = control->counters.list[counter->parts[i]].kind;
		}
	}
	counter->elsewhere = !running_ns;
	if (throughout && counter->n_parts)
		return 0;
	/* The kernel's times include the readings, and the stretch's does not. */
	if (running_ns >= enabled_ns)
		return 1;
	return (cpu_ns * (((enabled_ns - running_ns) << 16) / enabled_ns) >> 16) | 1;
}

/* The probes cost something else on each kind of core. */
static void follow_core(struct counters *counters, struct event_counter *counter, bool by_read)
{
	const struct gp_agent_counter *wanted = control->counters.list;
	uint32_t event = 1U << counter->event;
	bool is_known_somewhere = LOAD(counters->costs->known) & event;

	if (counter->elsewhere || !counter->n_parts)
		return;
	if (!by_read && counter->now.on)
		counter->kind = wanted[counter->parts[counter->now.part]].kind;
	if (!counter->idle && wanted[counter->parts[0]].attr.type != PERF_TYPE_TRACEPOINT)
		counters->readings = &counters->all_readings->count[counter->kind];
	/* One that has lost its turn cannot be measured just now, and gives an estimate anyway. */
	if (is_known_somewhere ? !counter->idle : counter->counted != 0)
		counters->uncalibrated |= event & ~LOAD(counters->costs->known_on[counter->kind]);
}

void counters_settle(struct counters *counters, uint64_t cpu_work, uint64_t start_ticks,
		     uint64_t end_ticks)
{
	uint64_t cpu_ns = (int64_t)cpu_work > 0 ? cpu_work >> GP_FRACTION_BITS : 0;

	counters->uncalibrated = 0;
	for (unsigned i = 0; i < counters->count; i++) {
		struct event_counter *counter = &counters->list[i];
		uint64_t idle_ns = 0;
		struct counter_cost cost;

		if (UNLIKELY(i >= counters->by_rdpmc)) {
			idle_ns = settle_read(counters, counter, cpu_ns);
		} else {
			counter->counted = counter_view_count(&counter->now, counter->hardware[1],
							      counter->width) -
					   counter_view_count(&counter->at_start,
							      counter->hardware[0], counter->width);
			if (UNLIKELY(counters->repeats || !counter->now.on))
				idle_ns = idle_by_pages(counters, counter, cpu_ns, start_ticks,
							end_ticks);
		}
		counter->idle = idle_ns << GP_FRACTION_BITS;
		if (UNLIKELY(control->counters.hybrid || i >= counters->by_rdpmc))
			follow_core(counters, counter, i >= counters->by_rdpmc);
		if (LIKELY(!counters->repeats && !idle_ns && !counter->elsewhere))
			continue;
		cost = counter_cost(counters, counter);
		if (!counters->rounds)
			counter->counted -= (uint64_t)counters->repeats * cost.repeat;
		/* No more of the cost may come off than the counter saw. */
		if ((int64_t)counter->counted < (int64_t)cost.stretch ||
		    counter->at_start.unreadable || counter->now.unreadable)
			counter->counted = cost.stretch;
		counter->at_start = counter->now;
	}
	if (UNLIKELY(counters->rounds))
		counters_note_round(counters);
	counters->repeats = 0;
}
