/* Finding out by trial how this user can open an event on this machine. */
#include "pmu/event.h"

#include "base/array.h"
#include "pmu/room.h"

#include <errno.h>
#include <unistd.h>

#define TRIAL_PERIOD 0x10000
#define IBS_SOFTWARE_FILTER 1 /* in config2 */

/* 0, or why a trial of the part, with `attr` for its own, failed. */
static int try_part(const struct gp_event *event, const struct gp_event_part *part,
		    struct perf_event_attr attr, bool whole_cpu)
{
	int cpu = whole_cpu && part->cpus->len ? g_array_index(part->cpus, int, 0) : -1;
	pid_t pid = whole_cpu ? -1 : 0;
	int leader = -1, fd;

	attr.disabled = 1;
	if (event->kind == GP_EVENT_SAMPLER || attr.precise_ip)
		attr.sample_period = TRIAL_PERIOD;
	/* Closing a tracepoint takes tens of milliseconds. Who may open it is the same question. */
	if (event->kind == GP_EVENT_TRACEPOINT) {
		attr.type = PERF_TYPE_SOFTWARE;
		attr.config = PERF_COUNT_SW_DUMMY;
	}
	if (part->needs_slots) {
		struct perf_event_attr slots = attr;

		slots.config = GP_SLOTS_CONFIG;
		leader = gp_event_try_open(event, &slots, pid, cpu, -1, 0);
		if (leader < 0)
			return -leader;
		attr.pinned = attr.exclusive = 0;
	}
	fd = gp_event_try_open(event, &attr, pid, cpu, leader, 0);
	if (fd >= 0)
		close(fd);
	if (leader >= 0)
		close(leader);
	return fd < 0 ? -fd : 0;
}

/* Whether leaving the kernel out still leaves something true to count. */
static bool has_user_share(const struct gp_event *event, const struct perf_event_attr *attr)
{
	if (attr->exclude_user || attr->exclude_hv)
		return false; /* the user chose the levels */
	if (event->kind == GP_EVENT_TRACEPOINT)
		return g_str_has_prefix(event->tracepoint ? event->tracepoint : "", "syscalls:");
	return attr->type != PERF_TYPE_SOFTWARE || (attr->config != PERF_COUNT_SW_CPU_MIGRATIONS &&
						    attr->config != PERF_COUNT_SW_CGROUP_SWITCHES);
}

/* IBS samples every level, and only its driver can drop the samples of one. */
static void filter_in_software(const struct gp_event_part *part, struct perf_event_attr *attr)
{
	if (part->can_filter && gp_part_uses_ibs(part, attr) &&
	    (attr->exclude_kernel || attr->exclude_user))
		attr->config2 |= IBS_SOFTWARE_FILTER;
}

/* Tries `attr`, and changes it to leave the kernel out if that is all that this user may do. */
static int try_levels(const struct gp_event *event, const struct gp_event_part *part,
		      struct perf_event_attr *attr, bool whole_cpus)
{
	struct perf_event_attr user_only = *attr;
	int number = EINVAL, as_user;

	filter_in_software(part, attr);
	/*
	 * The first event on a task waits for an RCU grace period; one on a CPU does not. But
	 * before Linux 6.2, IBS takes only the second kind.
	 */
	if (whole_cpus || !gp_part_uses_ibs(part, attr))
		number = try_part(event, part, *attr, true);
	if (number && !whole_cpus)
		number = try_part(event, part, *attr, false);
	if (number != EACCES || whole_cpus || !has_user_share(event, attr))
		return number;
	user_only.exclude_kernel = user_only.exclude_hv = 1;
	filter_in_software(part, &user_only);
	as_user = try_part(event, part, user_only, false);
	/* A PMU that cannot leave the kernel out lacks only privilege. */
	if (as_user == EINVAL || as_user == EOPNOTSUPP)
		return number;
	*attr = user_only;
	return as_user;
}

/* For :P. A level can be refused for one event alone, as 3 is for mem-loads on Golden Cove. */
static int try_precisions(const struct gp_event *event, const struct gp_event_part *part,
			  struct perf_event_attr *attr, bool whole_cpus)
{
	struct perf_event_attr asked = *attr;
	int number = try_levels(event, part, attr, whole_cpus);

	while (number && event->most_precise && asked.precise_ip > event->needs_pebs) {
		struct perf_event_attr lower;

		asked.precise_ip--;
		lower = asked;
		if (!try_levels(event, part, &lower, whole_cpus)) {
			*attr = lower;
			return 0;
		}
	}
	return number;
}

/* 0, or why the part cannot be opened; then `attr` is what was tried. */
static int probe_part(struct gp_event *event, struct gp_event_part *part, bool whole_cpus,
		      struct perf_event_attr *attr)
{
	int number;

	*attr = part->attr;
	number = try_precisions(event, part, attr, whole_cpus);
	/* Arm's driver takes a generic event that names its PMU only from Linux 6.6. */
	if (number == ENOENT && part->own_type) {
		*attr = part->attr;
		attr->type = part->own_type;
		attr->config = part->own_config;
		number = try_precisions(event, part, attr, whole_cpus);
	}
	if (number)
		return number;
	/* A clock runs on in the kernel, whatever it is told to exclude. */
	if (attr->exclude_kernel != part->attr.exclude_kernel && event->kind != GP_EVENT_CLOCK)
		event->user_only = true;
	part->attr = *attr;
	return 0;
}

/* An event that one kind of core lacks is counted on the others. */
struct gp_error *gp_event_probe(struct gp_event *event, bool whole_cpus)
{
	g_autoptr(GArray) lacking = GP_ARRAY_OF(unsigned);

	whole_cpus |= event->kind == GP_EVENT_UNCORE;
	for (unsigned i = 0; i < event->parts->len; i++) {
		struct perf_event_attr attr;
		int number = probe_part(event, gp_event_part(event, i), whole_cpus, &attr);

		if (!number)
			continue;
		g_array_prepend_val(lacking, i);
		if (!gp_event_takes_counter(event) || lacking->len == event->parts->len ||
		    (number != ENOENT && number != EINVAL && number != EOPNOTSUPP))
			return gp_event_explain(event, &attr, number, whole_cpus);
	}
	GP_EACH(const unsigned, index, lacking) {
		gp_event_lacked_by(event, gp_event_part(event, *index)->pmu);
		g_array_remove_index(event->parts, *index);
	}
	return NULL;
}
