/* The events of a plan: what -e and --filter said, checked against this machine and this user. */
#pragma once

#include "plan/plan.h"

/* One -e. As in perf, a --filter belongs to the -e before it. */
struct gp_event_option {
	const char *list;
	const char *filter; /* or NULL */
};

struct gp_events_request {
	const struct gp_event_option *options; /* none: the default list */
	size_t n_options;
	unsigned metric_sets; /* as in struct gp_spec; their events stand in for the default list */
	bool sampling;	      /* record: the default is cycles, or cpu-clock where there is none */
	bool dry_run;	      /* a named event that cannot be opened is `missing`, and no error */
};

/* An on= or off= term. */
struct gp_switch {
	bool on;
	char *point;	 /* for gp_point_parse(): as typed, tracepoint:S:N or event:EVENT@N */
	char *trigger;	 /* the name of the event that carries the term; it may be switched too */
	char *target;	 /* the switched event's name, and so its gate's */
	uint32_t events; /* 1 << index in the plan: the target, and the group that it leads */
};

/*
 * Sets plan->events, from plan->target; duration_time is first. A trigger is an event of the plan
 * only where it is itself switched. `*switches` (struct gp_switch) frees its own elements.
 */
struct gp_error *gp_plan_events(struct gp_plan *plan, const struct gp_events_request *request,
				GArray **switches);

/*
 * Once the gates, `by` and `contexts` are set: refuses what would give an uncore event a false
 * value, and sets wants_spans where a gate measures one. In a recording it sets `only_samples`.
 */
struct gp_error *gp_plan_check_events(struct gp_plan *plan);
