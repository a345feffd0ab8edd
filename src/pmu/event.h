/* An event, resolved against this machine: what to open, and where. */
#pragma once

#include "base/error.h"

#include <linux/perf_event.h>
#include <sys/types.h>

#define GP_SLOTS_CONFIG 0x400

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
	GArray *cpus;	/* int: the online CPUs that own it */
	bool joins_any; /* it takes no hardware counter, so the kernel lets it into any group */
	bool lacks_pmu; /* it needs a hardware counter, and sysfs lists none */
	/* Intel's top-down metrics are shares of `slots`, and count only in a group that it leads.
	 */
	bool is_slots, needs_slots;
	bool precise_by_ibs; /* AMD's driver hands a precise event to IBS */
	bool can_filter;     /* and that has the term swfilt */
	/* A generic event in its PMU's own encoding, where that is known; else the type is 0. */
	uint32_t own_type;
	uint64_t own_config;
};

struct gp_event {
	char *name; /* in results: name=, else as typed */
	char *text; /* as typed */
	enum gp_event_kind kind;
	GArray *parts;	  /* struct gp_event_part; none for duration_time */
	uint64_t config3; /* newer than the attr in our headers: gp_event_open() adds it */
	char *tracepoint; /* "sched:sched_switch", or NULL */
	char *unit;	  /* "ns", "MiB" or "" */
	double scale;
	char *missing; /* why it cannot be measured (default list, or --dry-run); else NULL */
	/*
	 * This user may not count the kernel, so the parts exclude it, unasked. context-switches
	 * then reads 0 as a counter: take it from switch records, or leave it uncounted.
	 */
	bool user_only;
	const char *incomplete; /* why its count lacks a part, as on a hybrid CPU; or NULL */
	bool most_precise;	/* :P */
	bool needs_pebs;   /* it counts only while it is sampled precisely: Intel's load latency */
	bool accompanies;  /* mem-loads-aux: it must be running, and what it counts means nothing */
	bool only_samples; /* in a recording: gates do not count it as well */
	bool names_guest;  /* :G or :H */
	int group;	   /* events of one {group} share a number; -1 outside any */
	bool weak_group;   /* :W: where the kernel refuses the group, its events count apart */
	bool read_group;   /* :S */
	char *filter;	   /* --filter */
	char *gate;	   /* gate= */
	pid_t pid;	   /* pid=, or 0 */
	char *thread;	   /* thread= */
	uint64_t period, frequency;	/* period=, freq=; or 0 */
	char *call_graph;		/* call-graph=: "fp", "dwarf", "lbr", "no"; or NULL */
	uint64_t stack_size, max_stack; /* stack-size=, max-stack=; or 0 */
};

struct gp_event *gp_event_new(const char *name, enum gp_event_kind kind);
void gp_event_free(struct gp_event *event);
GP_AUTOPTR(gp_event)

static inline struct gp_event_part *gp_event_part(const struct gp_event *event, unsigned index)
{
	return &g_array_index(event->parts, struct gp_event_part, index);
}

/* Whether it counts the minor faults of user code, which is what a probe can cause. */
bool gp_event_counts_user_faults(const struct gp_event *event);

/* Makes it `incomplete`. */
void gp_event_lacked_by(struct gp_event *event, const char *pmu);

/* Whether IBS serves the part, opened with `attr`. */
bool gp_part_uses_ibs(const struct gp_event_part *part, const struct perf_event_attr *attr);

/* The part that `cpu` owns, or NULL. */
const struct gp_event_part *gp_event_part_on(const struct gp_event *event, int cpu);

/* perf_event_open(), close-on-exec, with the event's filter set. Errors name cause and remedy. */
struct gp_error *gp_event_open(const struct gp_event *event, const struct perf_event_attr *attr,
			       pid_t pid, int cpu, int group_fd, unsigned long flags, int *fd);

/* The same without the filter, and with -errno for an error. */
int gp_event_try_open(const struct gp_event *event, const struct perf_event_attr *attr, pid_t pid,
		      int cpu, int group_fd, unsigned long flags);
/* Why that failed, without the event's name: it also serves as `missing`. */
struct gp_error *gp_event_explain(const struct gp_event *event, const struct perf_event_attr *attr,
				  int number, bool whole_cpu);

/* The bare system call, close-on-exec: a descriptor, or -errno. */
int gp_perf_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd,
		 unsigned long flags);

/*
 * Whether this user can open the event, on a process or on `whole_cpus`. Where only the kernel's
 * share is forbidden, it becomes `user_only`. :P settles on a level, and the parts that some kinds
 * of core lack are dropped.
 */
struct gp_error *gp_event_probe(struct gp_event *event, bool whole_cpus);

/* Resolves one event as typed, such as "page-faults:u" or "sched:sched_switch". */
struct gp_error *gp_event_from_text(const char *text, struct gp_event **out);

/* Resolves a list as typed after -e, and appends its events (struct gp_event). */
struct gp_error *gp_events_from_text(const char *text, GPtrArray *events);
