/* What this machine, and this user, can measure. */
#ifndef GATEPROF_MACHINE_H
#define GATEPROF_MACHINE_H

#include <gateprof/base.h>

struct gp_event_info {
	size_t size;
	const char *name;   /* as written after -e */
	const char *alias;  /* another spelling, or NULL */
	const char *source; /* "hardware", "cache", "software", "pmu", "tracepoint", "vendor" */
	const char *description; /* "" where there is none */
	const char *unavailable; /* why this user cannot count it here, or NULL */
};

/*
 * Calls `visit` for each event whose name, alias or source matches `glob`, in any letter case; a
 * word without wildcards matches wherever it occurs, and NULL matches all. `info` lasts for the
 * call. An error says which events could not be listed, after the rest were.
 */
GP_API struct gp_error *
gp_list_events(const char *glob, void (*visit)(void *context, const struct gp_event_info *info),
	       void *context);

/* One figure of a set that -M takes. */
struct gp_metric_info {
	size_t size;
	const char *set;		     /* "topdown" */
	const char *figure, *unit, *formula; /* all NULL where this CPU has no formula */
	const char *unavailable; /* why this user cannot measure the set here, or NULL */
};

/* Calls `visit` for each figure, and once for a set that has none. `info` lasts for the call. */
GP_API void gp_list_metrics(void (*visit)(void *context, const struct gp_metric_info *info),
			    void *context);

/* What chooses the formulas: "AuthenticAMD family 0x19 model 0x11". */
GP_API const char *gp_cpu_id(void);

enum gp_finding_state {
	GP_FINDING_WORKS,
	GP_FINDING_LIMITED,
	GP_FINDING_MISSING,
};

struct gp_finding {
	size_t size;
	const char *title;
	enum gp_finding_state state;
	const char *detail; /* what works, or why not */
	const char *remedy; /* or NULL */
};

/* Tries each facility and calls `visit` with what it found. `finding` lasts for the call. */
GP_API void gp_doctor(void (*visit)(void *context, const struct gp_finding *finding),
		      void *context);

#endif
