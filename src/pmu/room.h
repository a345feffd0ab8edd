/*
 * Whether a core has counters enough for some events. Only a trial can tell: events compete for
 * particular counters, and the NMI watchdog or a hypervisor may hold some.
 */
#pragma once

#include "pmu/event.h"

enum gp_room {
	GP_ROOM_NONE,  /* they must take turns */
	GP_ROOM_ONCE,  /* they can all count at once */
	GP_ROOM_TWICE, /* and so can a second copy of each */
};

/* Whether it is counted by a core's own hardware counters. */
bool gp_event_takes_counter(const struct gp_event *event);

/* For all that `events` (struct gp_event) ask of the core PMU named `pmu`. */
enum gp_room gp_events_room_on(const GPtrArray *events, const char *pmu);
/* The least room that they have on any kind of core. */
enum gp_room gp_events_room(const GPtrArray *events);

/*
 * For counters that follow a thread. Refuses to share them if an event is only some cores': the
 * thread's time on the others would pass for time without a counter.
 */
struct gp_error *gp_events_check_sharing(const GPtrArray *events, const char *remedy);

/*
 * Makes one group of all the events that take a counter, and pins none: from then on they are on
 * the hardware all together or not at all. They must have room.
 */
void gp_events_join(GPtrArray *events);

/* Whether each online CPU has a PMU that counts it. */
bool gp_event_covers_all_cpus(const struct gp_event *event);
