#include "engine/inline/meters.h"

#include "base/array.h"
#include "base/clock.h"
#include "engine/inline/surcharge.h"
#include "pmu/group.h"
#include "pmu/room.h"
#include "pmu/soft.h"
#include "pmu/topology.h"

#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define TIMINGS 7
#define USE_KERNEL "use --engine kernel"

/* Some tracepoints add a quantity, where a ring can only count. */
static bool adds_one(const struct gp_event *event)
{
	return !event->tracepoint || !g_str_has_prefix(event->tracepoint, "sched:sched_stat_");
}

enum gp_meter_kind gp_inline_meter(const struct gp_event *event, const char **reason)
{
	const struct perf_event_attr *attr =
		event->parts->len ? &gp_event_part(event, 0)->attr : NULL;

	if (gp_event_soft_index(event) >= 0)
		return GP_METER_SOFT;
	if (event->missing || !attr || event->only_samples)
		return GP_METER_NONE;
	switch (event->kind) {
	case GP_EVENT_CLOCK:
		return GP_METER_CLOCK;
	case GP_EVENT_SWITCHES:
		return attr->exclude_kernel && !event->user_only ? GP_METER_RING
								 : GP_METER_SWITCHES;
	case GP_EVENT_SOFTWARE:
		if (!event->user_only || attr->type != PERF_TYPE_SOFTWARE ||
		    attr->config != PERF_COUNT_SW_CPU_MIGRATIONS)
			return GP_METER_RING;
		*reason = "it happens in the kernel, which this user may not count";
		return GP_METER_NONE;
	case GP_EVENT_TRACEPOINT:
		return adds_one(event) ? GP_METER_RING : GP_METER_COUNTER;
	case GP_EVENT_CORE:
		return GP_METER_COUNTER;
	default:
		return GP_METER_NONE;
	}
}

static bool is_hardware(const struct gp_event *event)
{
	return gp_event_takes_counter(event) && !event->only_samples;
}

struct gp_error *gp_meters_check(const struct gp_plan *plan)
{
	unsigned parts = 0;

	for (unsigned i = 0; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		if (event->missing || event->kind == GP_EVENT_UNCORE)
			continue;
		parts += event->parts->len;
		if (event->kind == GP_EVENT_CORE && event->config3)
			return gp_error_new(
				GP_ERROR_UNSUPPORTED, USE_KERNEL,
				"the inline engine cannot count %s, which needs config3",
				event->name);
		if (parts > GP_AGENT_COUNTERS || event->parts->len > GP_CORE_KINDS)
			return gp_error_new(GP_ERROR_LIMIT, "name fewer events, or " USE_KERNEL,
					    "the inline engine opens at most %d counters a thread",
					    GP_AGENT_COUNTERS);
	}
	return gp_events_check_sharing(plan->events, "name fewer events, or " USE_KERNEL);
}

static void use_rdpmc(void)
{
#ifdef __x86_64__
	__asm__ volatile("rdpmc" : : "c"(0) : "rax", "rdx");
#endif
}

/* As the agent does it: first it asks whether the descriptor is still its own. */
static bool use_read(int fd)
{
	struct gp_group_reading reading;
	uint64_t id;

	return ioctl(fd, PERF_EVENT_IOC_ID, &id) == 0 && read(fd, &reading, sizeof(reading)) >= 0;
}

/*
 * A hypervisor may trap rdpmc, and make it slower than a system call. That must win clearly, since
 * it leaves a descriptor in the target.
 */
static bool read_is_cheaper(int fd, unsigned rdpmcs, unsigned reads)
{
	uint64_t clock_ns = UINT64_MAX, rdpmc_ns = UINT64_MAX, read_ns = UINT64_MAX;

	for (unsigned i = 0; i < TIMINGS; i++) {
		uint64_t before_ns = gp_now_ns(), start_ns = gp_now_ns(), middle_ns, end_ns;

		use_rdpmc();
		middle_ns = gp_now_ns();
		if (!use_read(fd))
			return false;
		end_ns = gp_now_ns();
		clock_ns = MIN(clock_ns, start_ns - before_ns);
		rdpmc_ns = MIN(rdpmc_ns, middle_ns - start_ns);
		read_ns = MIN(read_ns, end_ns - middle_ns);
	}
	return rdpmc_ns > clock_ns && read_ns * reads * 3 / 2 < (rdpmc_ns - clock_ns) * rdpmcs;
}

/* Tries the group on gateprof's own thread. A reading takes so many `rdpmcs`, or `reads`. */
static bool is_better_read(const GPtrArray *events, const struct gp_kernel_group *group,
			   unsigned rdpmcs, unsigned reads)
{
	const struct gp_group_use use = {
		.cpu = -1, .starts_enabled = true, .pinned = true, .read_together = true
	};
	struct gp_open_group opened = { 0 };
	g_autoptr(gp_error) error = gp_group_open(events, group, &use, &opened);
	struct perf_event_mmap_page *page =
		error ? MAP_FAILED
		      : mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, opened.members[0].fd, 0);
	bool better = page == MAP_FAILED || !page->cap_user_rdpmc ||
		      read_is_cheaper(opened.members[0].fd, rdpmcs, reads);

	if (page != MAP_FAILED)
		munmap(page, getpagesize());
	gp_group_close(&opened);
	return better;
}

static bool has_hardware(const GPtrArray *events, const struct gp_kernel_group *group)
{
	GP_EACH(const struct gp_group_member, member, group->members)
		if (is_hardware(events->pdata[member->event]))
			return true;
	return false;
}

/* Whether the hardware events are read with read(). */
static bool choose_read(const GPtrArray *events, const GPtrArray *groups)
{
	const struct gp_kernel_group *here = NULL;
	unsigned rdpmcs = 0, reads = 0;

	for (unsigned i = 0; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];

		if (!is_hardware(event))
			continue;
		rdpmcs++;
		/* Its page cannot tell a thread on other cores from one that lost its counter. */
		if (!gp_event_covers_all_cpus(event))
			return true;
		/* rdpmc gives rounded shares since the last read(), which cannot be subtracted. */
		GP_EACH(const struct gp_event_part, part, event->parts)
			if (part->needs_slots)
				return true;
	}
	for (unsigned i = 0; i < groups->len; i++) {
		const struct gp_kernel_group *group = groups->pdata[i];

		if (!has_hardware(events, group))
			continue;
		reads++;
		if (!here || (!gp_cpus_have(here->cpus, sched_getcpu()) &&
			      gp_cpus_have(group->cpus, sched_getcpu())))
			here = group;
	}
	return here && is_better_read(events, here, rdpmcs, reads);
}

static struct perf_event_attr attr_of(const struct gp_event_part *part)
{
	struct perf_event_attr attr = part->attr;

	attr.disabled = attr.inherit = attr.freq = attr.precise_ip = 0;
	attr.sample_type = attr.sample_period = 0;
	return attr;
}

static uint32_t add_filter(struct gp_channel *channel, const struct gp_event *event)
{
	return event->filter ? gp_channel_add(channel, event->filter, strlen(event->filter) + 1)
			     : 0;
}

/* Numbers the kinds of core by their PMUs, in the order in which `cores` meets them. */
static uint8_t kind_of(GPtrArray *cores, char *pmu)
{
	unsigned kind = cores->len;

	if (!g_ptr_array_find_with_equal_func(cores, pmu, g_str_equal, &kind))
		g_ptr_array_add(cores, pmu);
	return MIN(kind, GP_CORE_KINDS - 1);
}

static void write_group(const struct gp_plan *plan, struct gp_channel *channel,
			const struct gp_kernel_group *group, GPtrArray *cores, bool by_read,
			bool joined)
{
	struct gp_agent_counters *counters = &channel->control->counters;
	const struct gp_event_part *leader =
		g_array_index(group->members, struct gp_group_member, 0).part;
	bool displaces = joined && has_hardware(plan->events, group) &&
			 gp_events_room_on(plan->events, leader->pmu) == GP_ROOM_ONCE;
	bool leads = true;

	GP_EACH(const struct gp_group_member, member, group->members) {
		const struct gp_event *event = plan->events->pdata[member->event];
		struct gp_agent_counter *counter = &counters->list[counters->count];

		if (channel->control->meters[member->event].kind != GP_METER_COUNTER ||
		    member->part->joins_any)
			continue;
		*counter = (struct gp_agent_counter){
			.attr = attr_of(member->part),
			.event = member->event,
			.kind = is_hardware(event) ? kind_of(cores, member->part->pmu) : 0,
			.leads = leads,
			.by_read = by_read,
			.displaces = displaces,
		};
		counter->attr.pinned &= leads;
		counter->attr.exclusive &= leads;
		counters->hybrid |= event->parts->len > 1;
		counters->count++;
		leads = false;
	}
}

static void write_counters(struct gp_plan *plan, struct gp_channel *channel)
{
	struct gp_agent_counters *counters = &channel->control->counters;
	/* A recording's groups are its samplers', and its plan has left room for these. */
	bool recording = plan->spec->purpose == GP_FOR_RECORD;
	g_autoptr(GPtrArray) groups = NULL;
	g_autoptr(GPtrArray) cores = g_ptr_array_new();
	bool by_read;

	counters->shared = !recording && gp_events_room(plan->events) == GP_ROOM_NONE;
	if (!recording && !counters->shared)
		gp_events_join(plan->events);
	groups = gp_events_split(plan->events);
	by_read = choose_read(plan->events, groups);
	for (unsigned i = 0; i < groups->len; i++)
		write_group(plan, channel, groups->pdata[i], cores, by_read,
			    !recording && !counters->shared);
	/* Those that take no hardware counter stand alone. */
	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		if (channel->control->meters[i].kind == GP_METER_COUNTER &&
		    gp_event_part(event, 0)->joins_any)
			counters->list[counters->count++] =
				(struct gp_agent_counter){ attr_of(gp_event_part(event, 0)),
							   add_filter(channel, event), i,
							   .leads = true, .by_read = true };
	}
	for (unsigned i = 0; i < counters->count; i++) {
		counters->events |= 1U << counters->list[i].event;
		counters->list[i].attr.read_format = GP_COUNTER_READ_FORMAT;
		/* gateprof's own descriptor must not keep the counters from the next program. */
		counters->list[i].attr.remove_on_exec = 1;
	}
}

void gp_meters_write(struct gp_plan *plan, struct gp_channel *channel)
{
	struct gp_control_file *control = channel->control;

	control->n_events = plan->events->len;
	bool has_rings = false;

	control->clocks = 1;
	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];
		struct gp_meter *meter = &control->meters[i];
		const char *unused;

		meter->kind = gp_inline_meter(event, &unused);
		control->clocks |= (meter->kind == GP_METER_CLOCK) << i;
		has_rings |= meter->kind == GP_METER_RING;
		if (meter->kind == GP_METER_SOFT)
			control->soft_events[gp_event_soft_index(event)] |= 1U << i;
		if (meter->kind != GP_METER_RING)
			continue;
		meter->attr = attr_of(gp_event_part(event, 0));
		meter->attr.sample_period = 1;
		meter->filter = add_filter(channel, event);
	}
	write_counters(plan, channel);
	if (has_rings)
		control->surcharge_ns = gp_inline_surcharge_ns();
}
