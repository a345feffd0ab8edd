/* An event, resolved against this machine: what to open, and where. */
#pragma once

#include "base/error.h"

#include <linux/perf_event.h>
#include <sys/types.h>

enum gp_event_kind {
	GP_EVENT_DURATION,   /* duration_time: no counter */
	GP_EVENT_CLOCK,	     /* task-clock, cpu-clock */
	GP_EVENT_SWITCHES,   /* context-switches */
	GP_EVENT_SOFTWARE,   /* any other software event, or a breakpoint */
	GP_EVENT_TRACEPOINT, /* attr.config is its id */
	GP_EVENT_CORE,	     /* a CPU's own hardware counter, msr/tsc/ included */
	GP_EVENT_UNCORE,     /* its PMU has a cpumask: it counts more than one CPU's work */
	GP_EVENT_SAMPLER,    /* it samples and cannot be read as a counter: IBS, SPE */
};

/* What one PMU counts of an event: a hybrid CPU has two parts, uncore_imc one per controller. */
struct gp_event_part {
	struct perf_event_attr attr; /* the encoding and modifiers; nothing about how it is used */
	char *pmu;
	GArray *cpus; /* int: the online CPUs that own it */
};

struct gp_event {
	char *name; /* in results: name=, else as typed */
	enum gp_event_kind kind;
	GArray *parts; /* struct gp_event_part */
	char *unit;    /* "ns", "MiB" or "" */
	double scale;
	char *missing;	 /* why an event of the default list cannot be measured; else NULL */
	int group;	 /* events of one {group} share a number; -1 outside any */
	bool read_group; /* :S */
	char *filter;	 /* --filter */
	char *gate;	 /* gate= */
	pid_t pid;	 /* pid=, or 0 */
	char *thread;	 /* thread= */
};

void gp_event_free(struct gp_event *event);
GP_AUTOPTR(gp_event)

/* The part that `cpu` owns, or NULL. */
const struct gp_event_part *gp_event_part_on(const struct gp_event *event, int cpu);

/* perf_event_open(), close-on-exec, with the event's filter set. An error names cause and remedy.
 */
struct gp_error *gp_event_open(const struct gp_event *event, const struct perf_event_attr *attr,
			       pid_t pid, int cpu, int group_fd, unsigned long flags, int *fd);

/* Resolves one event as typed, such as "page-faults:u" or "sched:sched_switch". */
struct gp_error *gp_event_from_text(const char *text, struct gp_event **out);
