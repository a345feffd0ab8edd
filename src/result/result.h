/*
 * The result model. A run fills it like this:
 *
 *	result = gp_result_new("kernel", command);
 *	gp_result_add_event() for each event, duration_time first
 *	row = result->whole, gp_result_gate_named() or gp_row_part_keyed()
 *	gp_row_count() or gp_row_miss() for each event that the row was to measure
 *	gp_result_finish()
 *
 * Every `const char *` in it is interned or static, and every `char *` its own.
 */
#pragma once

#include "base/histogram.h"
#include "pmu/identity.h"

#include <gateprof/result.h>

#define GP_SCHEMA 1
#define GP_DURATION "duration_time"
#define GP_MAX_NOTES 100 /* in one row */
#define GP_MAX_RESULT_EVENTS 256

struct gp_result_event {
	const char *name, *unit;
	double scale;	    /* from the counter's units to `unit` */
	const char *covers; /* "socket", "process", ...; NULL for the thread alone */
	int group;	    /* events that are scheduled together share a number; else -1 */
	/* What it counts. gp_result_add_event() works it out from the name where `levels` is NULL.
	 */
	struct gp_identity is;
	bool name_misleads; /* the name would give another identity, so a stored result says it */
};

/* Its numbers mean something only if gp_value_known(). A long double holds any 64-bit count. */
struct gp_value {
	enum gp_standing standing;
	const char *reason;
	long double total;  /* in the event's unit, without the probes' cost, scaled for coverage */
	long double raw;    /* what the counter read */
	double uncertainty; /* how far `total` may be off, since the probes' cost varies */
	double whole_before; /* the whole run's total when the gate was added to the run */
	double coverage;
	uint64_t enabled_ns, running_ns; /* both 0 where it cannot be multiplexed */
	uint64_t skew_ns;
	double cost;		       /* what the probes add to one span, in the counter's units */
	double spread;		       /* in a mean of runs: the standard error of `total` */
	const char *covers;	       /* overrides the event's, for a gate with a wider scope */
	struct gp_histogram *per_span; /* in the counter's units; NULL or not empty */
};

static inline bool gp_value_known(const struct gp_value *value)
{
	return value->standing >= GP_ESTIMATED;
}

/* Drops its numbers. */
void gp_value_forget(struct gp_value *value, enum gp_standing standing, const char *reason);
/*
 * Sets standing and coverage from its times and its uncertainty. `reason` is any other cause to
 * call it an estimate.
 */
void gp_value_judge(struct gp_value *value, const char *reason);
/* Gives or takes away the mark that its uncertainty calls for. A mark for another reason stays. */
void gp_value_judge_uncertainty(struct gp_value *value);
void gp_value_add_spans(struct gp_value *value, const struct gp_histogram *per_span);

/* A --by key or a --show value. */
struct gp_label {
	const char *name;
	char *text;	/* NULL: it could not be read */
	bool is_number; /* a decimal integer, which JSON writes bare */
};

/* An empty array of struct gp_label. */
GArray *gp_labels_new(void);
void gp_labels_add(GArray *labels, const char *name, const char *text);
void gp_labels_add_number(GArray *labels, const char *name, int64_t number);
void gp_labels_extend(GArray *labels, const GArray *more);
/* "context=task cpu=1" */
char *gp_labels_text(const GArray *labels);

static inline const struct gp_label *gp_label_at(const GArray *labels, unsigned index)
{
	return &g_array_index(labels, struct gp_label, index);
}

/* One span, for --top and --spans. */
struct gp_result_span {
	uint64_t number;
	uint32_t pid, tid;
	uint64_t time_ns;   /* when it opened, on CLOCK_MONOTONIC */
	uint64_t end_ns;    /* when it closed; or 0 */
	GArray *counts;	    /* double, by the result's events, in their units; NaN: not measured */
	GArray *show;	    /* struct gp_label */
	const char *source; /* in a merged result, where it ran */
	struct gp_call_log *calls; /* of a span that `tree --top` kept; or NULL */
};

struct gp_result_span *gp_result_span_new(void);
void gp_result_span_free(struct gp_result_span *span);
GP_AUTOPTR(gp_result_span)
/* An event that is never set was not measured. */
void gp_span_set(struct gp_result_span *span, unsigned event, double value);
double gp_span_get(const struct gp_result_span *span, unsigned event);

/* In a merged result, one input's part in a row. */
struct gp_contribution {
	const char *host;
	int64_t pid, rank;
	double duration_ns, spans;
};

struct gp_row {
	struct gp_result *result;
	struct gp_row *parent; /* of a part */
	char *name;
	GArray *key;	   /* struct gp_label, in a part */
	uint64_t since_ns; /* how far into the run the gate was added */
	uint64_t gate_id;  /* of the spec's gate that made it; or 0 */
	char *comm;	   /* describes a part's thread or process; or NULL */
	double spans, unclosed, missed, rejected, undelivered, overlapped;
	const char *missing;	 /* why a gate measured nothing: its point never resolved */
	const char *mark;	 /* why `spans` may be wrong, and every value with it; or NULL */
	struct gp_value *values; /* by the result's events: see gp_row_at() */
	unsigned n_values;
	/* A part has no parts, top or slowest of its own. It shares one empty list of each kind. */
	GPtrArray *parts; /* struct gp_row */
	GHashTable *parts_by_key;
	GPtrArray *top;		   /* struct gp_result_span, longest first once finished */
	GPtrArray *notes;	   /* char * */
	GArray *slowest;	   /* struct gp_contribution, slowest first */
	struct gp_call_tree *tree; /* of a gate that `tree` measured, or its part; or NULL */
};

/* Its members are NULL or 0 where they are not known. */
struct gp_result_machine {
	const char *cpu, *arch, *kernel;
	unsigned cpus;
};

struct gp_result {
	const char *engine;
	char **command; /* NULL when attached */
	bool exited;	/* exit_status is known */
	int exit_status;
	struct gp_result_machine machine;
	const char *host;
	const char *target; /* what was attached to: "redis-server (pid 4242)"; or NULL */
	const char *date;   /* when it began, as gp_format_date() gives it; or NULL */
	/* With soft events: the arguments with which `tree` counts the same spans; or NULL. */
	const char *tree_arguments;
	int64_t pid, rank; /* gateprof's own process; -1 where there is none */
	/* Since measuring began. Set it in every snapshot. */
	uint64_t time_ns;
	bool is_interval;
	/* It has, or may come to have, values of --show or --by that were read from the target. */
	bool holds_memory;
	/* CPU time that gateprof added to the target, or NaN. */
	double overhead_ns;
	double target_cpu_ns; /* the target's, with that overhead; 0 if it is not known */
	uint64_t merged;      /* how many results were added up to make it; else 0 */

	GArray *events;	    /* struct gp_result_event */
	GPtrArray *metrics; /* opaque: see gp_result_add_metric() */
	struct gp_row *whole;
	GPtrArray *gates; /* struct gp_row */
	GHashTable *gates_by_name;
	GPtrArray *runs;   /* struct gp_result, in a mean */
	GHashTable *hosts; /* while merging: the hosts whose ranks are in it */
};

GP_AUTOPTR(gp_result)

/* A result of this machine and process. `command` is copied, and may be NULL. */
struct gp_result *gp_result_new(const char *engine, char *const *command);
/* A result of nowhere. */
struct gp_result *gp_result_blank(void);
/* A result with the origin, events and metrics of `other`, and no values. */
struct gp_result *gp_result_like(const struct gp_result *other);

/* Returns its index. Its strings are copied. A name that is there already gets its old index. */
unsigned gp_result_add_event(struct gp_result *result, struct gp_result_event event);
/* -1 where there is none. */
int gp_result_event_index(const struct gp_result *result, const char *name);
/* The first event that is the generic event `what` and that the row has a value for; or -1. */
int gp_row_find_generic(const struct gp_row *row, const char *what);
void gp_result_event_identify(struct gp_result_event *event, struct gp_identity is);
/*
 * NAME=EXPRESSION, which is worked out for each row whenever the result is shown. It replaces one
 * of the same name. `unit` is NULL for a --metric. One with a unit is a figure of -M, and is an
 * estimate where a --metric would be withheld because its events took turns.
 */
struct gp_error *gp_result_add_metric(struct gp_result *result, const char *definition,
				      const char *unit);
/* Adds those of `other` that it lacks. */
void gp_result_adopt_metrics(struct gp_result *result, const struct gp_result *other);
const char *gp_result_metric_definition(const struct gp_result *result, unsigned index,
					const char **unit);
void gp_result_metric_free(void *data);

static inline const struct gp_result_event *gp_result_event_at(const struct gp_result *result,
							       unsigned index)
{
	return &g_array_index(result->events, struct gp_result_event, index);
}

/* Both make the row on first use. The key (see gp_labels_new) is copied. */
struct gp_row *gp_result_gate_named(struct gp_result *result, const char *name);
struct gp_row *gp_row_part_keyed(struct gp_row *row, const GArray *key);
/* The row of `result` that stands for a row of another result; or NULL. */
const struct gp_row *gp_row_twin(const struct gp_result *result, const struct gp_row *like);
/* Every row: the gates and then the whole run, each followed by its parts. */
GPtrArray *gp_result_rows(const struct gp_result *result);

/* Whether it is the whole run or a part of that. */
static inline bool gp_row_is_whole(const struct gp_row *row)
{
	return (row->parent ? row->parent : row) == row->result->whole;
}

/* What a counter gave, in its own units and not scaled for coverage. */
struct gp_reading {
	uint64_t raw, total;
	uint64_t enabled_ns, running_ns, skew_ns;
	uint64_t estimate; /* of the total; 0 to have it scaled by the two times */
	double cost, uncertainty;
	const char *reason;		     /* why it is only an estimate; or NULL */
	const struct gp_histogram *per_span; /* of spans counted throughout; copied; may be NULL */
};

/*
 * Adds a reading to a row's value, so the CPUs of one core can be added one by one. It works out
 * the standing and applies the scales. A reading replaces a gp_row_miss().
 */
struct gp_value *gp_row_count(struct gp_row *row, unsigned event, const struct gp_reading *reading);
/* GP_NOT_COUNTED or GP_NOT_SUPPORTED, unless the row has a reading. The reason is copied. */
void gp_row_miss(struct gp_row *row, unsigned event, enum gp_standing standing, const char *reason);
/* Said once. A note on the whole run is a note on the result. */
void gp_row_add_note(struct gp_row *row, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Never NULL: an event that the row lacks, or an index of -1, is GP_ABSENT. */
const struct gp_value *gp_row_at(const struct gp_row *row, int event);
const struct gp_value *gp_row_named(const struct gp_row *row, const char *event);
/* For changing it. Valid until the row is asked for a later event. */
struct gp_value *gp_row_slot(struct gp_row *row, unsigned event);
/* The row's part of its parent's total, or of the whole run's; else NaN. */
double gp_row_share(const struct gp_row *row, unsigned event);
/* What a value counts beyond the gate's thread; or NULL. */
const char *gp_row_covers(const struct gp_row *row, unsigned event);
/* Of the values per span, in the event's unit; or NaN. */
double gp_row_quantile(const struct gp_row *row, unsigned event, double share);
/* For ordering rows: its total duration, or 0. */
double gp_row_duration(const struct gp_row *row);
/* Its struct gp_derived_info. */
GArray *gp_row_derive(const struct gp_row *row);

/* The quantiles that the views show, rising. */
enum {
	GP_MIN,
	GP_P50,
	GP_P90,
	GP_P99,
	GP_P999,
	GP_MAX,
	GP_QUANTILES
};

extern const struct gp_quantile {
	const char *name;
	double share;
	uint64_t fewest_spans; /* with fewer it is just the maximum, and tables leave it out */
} gp_quantiles[GP_QUANTILES];

/* The overhead as a share of the CPU time that the target would have taken alone; or NaN. */
double gp_result_overhead_share(const struct gp_result *result);

/* Adds up the intervals of one run. Unlike a merge, it names no sources. */
struct gp_error *gp_result_accumulate(struct gp_result *sum, const struct gp_result *from);
/* "rank 3 on node7" */
char *gp_origin_name(const char *host, int64_t pid, int64_t rank);

void gp_row_sort_top(struct gp_row *row);

/* One line of --spans, with its newline. `result` only names the events. */
void gp_span_append_json(GString *out, const struct gp_result *result, const char *gate,
			 const struct gp_result_span *span);
