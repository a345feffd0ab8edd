/* What the user asked for, parsed. Nothing here has been checked against a machine or a target. */
#pragma once

#include "gate/features.h"
#include "gate/rules.h"
#include "spec/point.h"

#include <gateprof/spec.h>

#define GP_MAX_GATES 131072
#define GP_MAX_GUARDS 64

/* NULL-terminated, in the order of their enums. */
extern const char *const gp_scope_names[];
extern const char *const gp_context_names[];

/* One option as it was given. A spec is its settings: the fields below are made from them. */
struct gp_setting {
	const struct gp_option *option;
	char *value; /* "" for a flag */
};

/* One -e. As in perf, a --filter belongs to the -e before it. */
struct gp_event_text {
	char *list;
	char *filter; /* or NULL */
};

/* One item of --show, or a value of --by. */
struct gp_value_spec {
	char *text; /* "str(arg1)": its key in results */
	struct gp_condition *parsed;
};

struct gp_gate_spec {
	uint64_t id;	  /* see gp_spec_gate_id() */
	GArray *settings; /* struct gp_setting: its own, not those given before any gate */
	char *name;	  /* --name, or NULL */
	char *label;	  /* its points as typed */
	/* struct gp_point. `in` is a chain: for 'A > B', A then B. Else any `on` opens it. */
	GPtrArray *in, *on, *off;
	GPtrArray *not_in;
	GPtrArray *key, *off_key; /* struct gp_value_spec: one, or none */
	GPtrArray *work;	  /* struct gp_point */
	GPtrArray *work_keys;	  /* struct gp_value_spec, for each of `work`; NULL for `key` */
	enum gp_scope scope;
	struct gp_selection selection;
	uint64_t limit;	       /* or 0 */
	unsigned contexts;     /* 1 << enum gp_context */
	GPtrArray *conditions; /* struct gp_condition: all must hold */
	GPtrArray *shown;      /* struct gp_value_spec */
	unsigned features;     /* enum gp_feature: what its options need of an engine */
};

/* Their names, in the order of enum gp_split. It ends with NULL. */
extern const char *const gp_split_names[];

/* The keys of --by, --per-core and the like. */
enum gp_split {
	GP_SPLIT_CONTEXT = 1 << 0,
	GP_SPLIT_IRQ = 1 << 1,
	GP_SPLIT_THREAD = 1 << 2,
	GP_SPLIT_PROCESS = 1 << 3,
	GP_SPLIT_CPU = 1 << 4,
	GP_SPLIT_CORE = 1 << 5,
	GP_SPLIT_SOCKET = 1 << 6,
	GP_SPLIT_CALLER = 1 << 7,
};

struct gp_spec {
	enum gp_purpose purpose;
	GArray *settings; /* struct gp_setting: those of the whole command */

	GPtrArray *gates; /* struct gp_gate_spec, `defaults` already applied */
	/* Gate options given before any gate. With no gate, they are the whole run's. */
	struct gp_gate_spec *defaults;
	unsigned current_gate; /* a gate option changes the gates from this one on */

	GArray *events;	      /* struct gp_event_text */
	GPtrArray *metrics;   /* char *: NAME=EXPRESSION */
	unsigned metric_sets; /* -M: a bit for each of gp_metric_set_names */
	unsigned keys;	      /* enum gp_split */
	GPtrArray *by_values; /* struct gp_value_spec */
	uint64_t top;
	char *spans_path;

	/* The target. */
	char **command;
	GArray *pids, *tids, *cpus; /* int; empty where not given */
	bool all_cpus;
	char *cgroup;
	bool no_inherit, wait_all;
	int64_t delay_ms; /* -D; -1: until --control enables */
	char *control;

	char *engine;  /* "kernel" or "inline"; NULL for auto */
	double budget; /* a share of the target's CPU time, such as 0.05; or 0 */
	bool pending, fast_returns;

	/* For the program that shows the results. */
	char *output, *input, *gate, *separator, *openmetrics;
	uint64_t repeat, interval_ms;
	uint64_t depth;	    /* tree: --depth, or 0 */
	double least_share; /* tree: --min, such as 0.01; negative where it was not given */
	bool counts_calls;  /* why: --tree */
	bool json, dry_run, quiet, help;

	/* record's, as typed where they are text; 0 or NULL where not given. */
	char *frequency;	     /* -F: a number, or "max" */
	uint64_t period;	     /* -c */
	bool stacks;		     /* -g */
	char *call_graph;	     /* --call-graph */
	char *mmap_pages;	     /* -m */
	char *user_regs, *intr_regs; /* "" for every register */
	bool data_address;	     /* -d */
	bool weight;		     /* -W */
	bool off_cpu, waits, mem, share_sampler;
};

GP_AUTOPTR(gp_spec)

/* The name in results: --name, else the points as typed. */
const char *gp_gate_spec_name(const struct gp_gate_spec *gate);
/* Refuses what only the whole spec shows to be wrong, such as an --on with no --off. */
struct gp_error *gp_spec_check(const struct gp_spec *spec);
/* The part of that which is about gates. */
struct gp_error *gp_spec_check_gates(const struct gp_spec *spec);

/* Applies the text of a --gates file. `origin` names it in errors. */
struct gp_error *gp_spec_add_gates(struct gp_spec *spec, const char *origin, const char *text,
				   size_t size);
