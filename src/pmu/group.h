/*
 * Splitting {groups} into what the kernel accepts: one hardware PMU each, on the CPUs that own it.
 */
#pragma once

#include "pmu/event.h"

#define GP_GROUP_MAX_MEMBERS 32

struct gp_group_member {
	unsigned event; /* its index in the list that was split */
	const struct gp_event_part *part;
};

/* Events to open under one leader. An event outside any {group} is a group of one. */
struct gp_kernel_group {
	GArray *members;    /* struct gp_group_member, as typed but `slots` first; it leads */
	const GArray *cpus; /* int: who owns it */
	bool uncore;	    /* open it with pid -1, on gp_event_owners() only */
};

/*
 * struct gp_kernel_group, which point into `events`; duration_time and missing events are in none.
 * Software events go with the core PMU, and with each of a hybrid CPU's: their counts add up.
 */
GPtrArray *gp_events_split(const GPtrArray *events);
/* The same, as if none were missing: for --dry-run. */
GPtrArray *gp_events_split_all(const GPtrArray *events);

/* Where a group counts, and how. Its members count whenever its leader does. */
struct gp_group_use {
	pid_t pid; /* as perf_event_open() takes these three */
	int cpu;
	unsigned long flags;
	uint32_t skip;	     /* 1 << each event that the caller counts some other way */
	bool starts_enabled; /* else the caller enables the leader, or an exec does */
	bool enable_on_exec, inherit;
	bool pinned;
	bool read_together;	    /* one read() of the leader gives all */
	uint32_t exit_wakeup_bytes; /* unless 0, each thread reports its share to a ring as it exits
				     */
};

/* Counters that are open under one leader, which is the first. */
struct gp_open_group {
	unsigned count;
	struct {
		int fd;
		unsigned event;
	} members[GP_GROUP_MAX_MEMBERS];
	bool takes_turns; /* it needs hardware counters, so it can be multiplexed */
};

/*
 * Opens `group` for counting, with both of its times in each reading. It joins those that `opened`
 * holds, if there are any. A failure closes all of `opened`.
 */
struct gp_error *gp_group_open(const GPtrArray *events, const struct gp_kernel_group *group,
			       const struct gp_group_use *use, struct gp_open_group *opened);
void gp_group_close(struct gp_open_group *opened);

/* Takes apart each :W group that the hardware has no room for. */
void gp_events_loosen(GPtrArray *events);

/*
 * A number shared by the events that the kernel always runs together, so that their ratio holds
 * under multiplexing; -1 for an event that runs by itself.
 */
int gp_event_schedule(const GPtrArray *events, unsigned index);

/*
 * The CPUs (int) on which to open an uncore part so that it covers `wanted`. An owner may lie
 * outside `wanted`: the caller says so.
 */
GArray *gp_event_owners(const struct gp_event_part *part, const GArray *wanted);
