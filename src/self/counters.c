#include "self/counters.h"

#include "pmu/group.h"
#include "pmu/room.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* What one read() gives. */
struct group {
	struct gp_open_group open;
	bool uncore;
	uint64_t enabled_ns, running_ns; /* as last read */
	uint64_t values[GP_MAX_EVENTS];
};

struct gp_own_counters {
	unsigned n_events;
	GArray *groups; /* struct group */
	bool pinned;	/* the hardware has room for them all */
	uint64_t enabled_ns[GP_MAX_EVENTS], running_ns[GP_MAX_EVENTS];
	uint32_t from_usage; /* 1 << each event that getrusage() counts */
};

static struct group *group_at(const struct gp_own_counters *counters, unsigned index)
{
	return &g_array_index(counters->groups, struct group, index);
}

static struct group *add_group(struct gp_own_counters *counters, bool uncore)
{
	g_array_append_vals(counters->groups, &(struct group){ .uncore = uncore }, 1);
	return group_at(counters, counters->groups->len - 1);
}

/* Software events that stand alone lose nothing by sharing the first group, and its read(). */
static bool may_share(const struct gp_kernel_group *wanted)
{
	const struct gp_event_part *part =
		g_array_index(wanted->members, struct gp_group_member, 0).part;

	return wanted->members->len == 1 && part->joins_any && !part->attr.pinned &&
	       !part->attr.exclusive;
}

static struct gp_error *open_group(struct gp_own_counters *counters, const GPtrArray *events,
				   const struct gp_kernel_group *wanted)
{
	for (unsigned owner = 0; owner < (wanted->uncore ? wanted->cpus->len : 1); owner++) {
		struct gp_group_use use = {
			.pid = wanted->uncore ? -1 : 0,
			.cpu = wanted->uncore ? g_array_index(wanted->cpus, int, owner) : -1,
			.skip = counters->from_usage,
			.pinned = counters->pinned && !wanted->uncore,
			.read_together = true,
		};
		struct group *group = may_share(wanted) ? group_at(counters, 0)
							: add_group(counters, wanted->uncore);

		GP_TRY(gp_group_open(events, wanted, &use, &group->open));
	}
	return NULL;
}

struct gp_error *gp_own_counters_new(const GPtrArray *events, struct gp_own_counters **out)
{
	g_autoptr(GPtrArray) wanted = gp_events_split(events);
	g_autoptr(gp_own_counters) counters = g_new0(struct gp_own_counters, 1);

	counters->n_events = events->len;
	counters->pinned = gp_events_room(events) != GP_ROOM_NONE;
	counters->groups = g_array_new(FALSE, FALSE, sizeof(struct group));
	GP_TRY(gp_events_check_sharing(events, "name fewer events"));
	add_group(counters, false);
	for (unsigned i = 0; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];

		/* A switch happens in the kernel, which this user's counter may not see. */
		if (event->kind == GP_EVENT_SWITCHES && event->user_only && !event->missing)
			counters->from_usage |= 1U << i;
	}
	for (unsigned i = 0; i < wanted->len; i++)
		GP_TRY(open_group(counters, events, wanted->pdata[i]));
	for (unsigned i = counters->groups->len; i-- > 0;) {
		const struct group *group = group_at(counters, i);

		if (!group->open.count)
			g_array_remove_index(counters->groups, i);
		else if (ioctl(group->open.members[0].fd, PERF_EVENT_IOC_ENABLE, 0) != 0)
			return gp_error_errno(errno, NULL, "cannot start this thread's counters");
	}
	*out = g_steal_pointer(&counters);
	return NULL;
}

void gp_own_counters_free(struct gp_own_counters *counters)
{
	if (!counters)
		return;
	for (unsigned i = 0; i < counters->groups->len; i++)
		gp_group_close(&group_at(counters, i)->open);
	g_array_unref(counters->groups);
	g_free(counters);
}

/* What an event's parts did since the last reading. */
struct turns {
	uint64_t enabled_ns, running_ns;
	uint64_t longest_ns; /* that one part ran */
	bool throughout;
};

/* An uncore event has a part for each socket, and all must run. */
static void add_socket(struct turns *turns, uint64_t enabled_ns, uint64_t running_ns)
{
	turns->enabled_ns += enabled_ns;
	turns->running_ns += running_ns;
	turns->throughout = turns->running_ns >= turns->enabled_ns;
}

/*
 * A hybrid CPU's parts are all enabled all the time, and run in turn. They are read at different
 * moments, so a part's running time can be compared only with its own time enabled.
 */
static void add_part(struct turns *turns, uint64_t enabled_ns, uint64_t running_ns)
{
	if (running_ns >= turns->longest_ns) {
		turns->longest_ns = running_ns;
		turns->enabled_ns = enabled_ns;
	}
	turns->running_ns += running_ns;
	turns->throughout |= running_ns == enabled_ns;
}

static uint32_t read_group(struct group *group, struct gp_own_count *counts, struct turns *turns)
{
	struct {
		uint64_t members, enabled_ns, running_ns, values[GP_MAX_EVENTS];
	} got = { 0 };
	bool whole = read(group->open.members[0].fd, &got, sizeof(got)) > 0 &&
		     got.members == group->open.count;
	uint64_t enabled_ns = got.enabled_ns - group->enabled_ns;
	uint64_t running_ns = got.running_ns - group->running_ns;
	uint32_t failed = 0;

	group->enabled_ns = got.enabled_ns;
	group->running_ns = got.running_ns;
	for (unsigned i = 0; i < group->open.count; i++) {
		unsigned event = group->open.members[i].event;
		/* An unstable clock can stand. Only a count that moved then shows that it ran. */
		uint64_t due_ns = enabled_ns ?: got.values[i] == group->values[i];

		group->values[i] = got.values[i];
		failed |= (uint32_t)!whole << event;
		counts[event].count += got.values[i];
		if (group->open.takes_turns)
			(group->uncore ? add_socket : add_part)(&turns[event], due_ns, running_ns);
	}
	return failed;
}

uint32_t gp_own_counters_read(struct gp_own_counters *counters,
			      struct gp_own_count counts[GP_MAX_EVENTS])
{
	struct turns turns[GP_MAX_EVENTS];
	uint32_t failed = 0, pinned = 0;
	struct rusage usage;

	memset(counts, 0, counters->n_events * sizeof(*counts));
	memset(turns, 0, counters->n_events * sizeof(*turns));
	for (unsigned i = 0; i < counters->groups->len; i++) {
		struct group *group = group_at(counters, i);

		failed |= read_group(group, counts, turns);
		for (unsigned j = 0; counters->pinned && !group->uncore && j < group->open.count;
		     j++)
			pinned |= 1U << group->open.members[j].event;
	}
	for (unsigned i = 0; i < counters->n_events; i++) {
		bool throughout = turns[i].throughout || !turns[i].enabled_ns || pinned >> i & 1;

		counts[i].enabled_ns = counters->enabled_ns[i] += turns[i].enabled_ns;
		counts[i].running_ns = counters->running_ns[i] +=
			throughout ? turns[i].enabled_ns
				   : MIN(turns[i].running_ns, turns[i].enabled_ns - 1);
	}
	if (!counters->from_usage)
		return failed;
	if (getrusage(RUSAGE_THREAD, &usage) != 0)
		return failed | counters->from_usage;
	for (unsigned event = 0; event < counters->n_events; event++)
		if (counters->from_usage >> event & 1)
			counts[event].count = usage.ru_nvcsw + usage.ru_nivcsw;
	return failed;
}
