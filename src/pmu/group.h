/*
 * Splitting {groups} into what the kernel accepts: one hardware PMU each, on the CPUs that own it.
 */
#pragma once

#include "pmu/event.h"

struct gp_group_member {
	unsigned event; /* its index in the list that was split */
	const struct gp_event_part *part;
};

/* Events to open under one leader. An event outside any {group} is a group of one. */
struct gp_kernel_group {
	GArray *members;    /* struct gp_group_member, as typed: the first leads */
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
