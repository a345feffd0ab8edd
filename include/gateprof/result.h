/*
 * What `stat` measured: a row of values for the whole run, for each gate, and for each part that
 * --by splits them into. A row lives as long as its result.
 *
 * Set `size` to the struct's sizeof before passing an info or options struct.
 */
#ifndef GATEPROF_RESULT_H
#define GATEPROF_RESULT_H

#include <gateprof/base.h>
#include <gateprof/output.h>

struct gp_result;
struct gp_row;

/* Reads what `stat --json` wrote. The intervals of a -I stream are added up. "-" is stdin. */
GP_API struct gp_error *gp_result_read(const char *path, struct gp_result **out);
GP_API void gp_result_free(struct gp_result *result);

struct gp_result_info {
	size_t size;
	const char *engine;
	bool exited; /* the command ended, with this status */
	int exit_status;
	size_t events, gates, runs;
	uint64_t time_ns; /* in a snapshot, how long the run has been measuring */
};
GP_API void gp_result_describe(const struct gp_result *result, struct gp_result_info *info);

/* These return NULL past the last, or where there is none of that name. */
GP_API const char *gp_result_event(const struct gp_result *result, size_t index);
GP_API const struct gp_row *gp_result_gate(const struct gp_result *result, size_t index);
GP_API const struct gp_row *gp_result_find_gate(const struct gp_result *result, const char *name);
GP_API const struct gp_row *gp_result_whole(const struct gp_result *result);
/* A part that --by made. */
GP_API const struct gp_row *gp_row_part(const struct gp_row *row, size_t index);
/* Something that the reader of these numbers must know. */
GP_API const char *gp_row_note(const struct gp_row *row, size_t index);
/* A part's value of one --by key, such as "context"; "comm" names its thread or process. */
GP_API const char *gp_row_key(const struct gp_row *row, const char *key);

struct gp_row_info {
	size_t size;
	const char *name; /* a gate's name, a part's keys, or "whole run" */
	/* Whole numbers, except in the mean of several runs. */
	double spans, unclosed, missed, rejected, undelivered;
	const char *missing; /* why the gate measured nothing at all; or NULL */
	/* In a run's snapshot, gp_spec_gate_id() of the gate or the glob that made the row; else 0.
	 */
	uint64_t gate_id;
	uint64_t since_ns;	  /* how far into the run gp_run_update() added the gate; else 0 */
	const char *spans_reason; /* why `spans` may be wrong; or NULL */
};
GP_API void gp_row_describe(const struct gp_row *row, struct gp_row_info *info);

enum gp_standing {
	GP_ABSENT,	  /* the event was not asked for in this row */
	GP_NOT_SUPPORTED, /* this machine cannot count it */
	GP_NOT_COUNTED,
	GP_ESTIMATED,
	GP_MEASURED,
};

/* Numbers are in `unit`, and NaN where they are not known. */
struct gp_value_info {
	size_t size;
	enum gp_standing standing;
	const char *reason; /* why, unless it is measured or absent */
	const char *unit;   /* "ns", "MiB" or "" */
	const char *covers; /* "socket", if it counts more than the gate's thread; or NULL */
	double total;
	double coverage;   /* the share of the time that the counter ran */
	double share;	   /* of the whole run's total; in a part, of its parent's */
	double probe_cost; /* per span, already taken off */
	double min, p50, p90, p99, max, mean;
	double p999;
	double uncertainty; /* how far `total` may be off, since the probes' cost varies */
};
/* Returns whether there is a total. */
GP_API bool gp_row_value(const struct gp_row *row, const char *event, struct gp_value_info *info);

/* The spans with a value from `low` up to, but not including, `high`. */
struct gp_bin {
	double low, high;
	uint64_t spans;
	double total; /* of their values */
};
/* Fills at most `room` adjacent bins with round bounds, and returns how many. */
GP_API size_t gp_row_histogram(const struct gp_row *row, const char *event, struct gp_bin *bins,
			       size_t room);

/* A figure worked out from a row's events: IPC, off-CPU time, a miss rate or a --metric. */
struct gp_derived_info {
	size_t size;
	const char *name, *unit; /* the unit is "ns", "%", "MB/s" or "" */
	enum gp_standing standing;
	const char *reason;
	double value;
};
/* Returns false past the last. */
GP_API bool gp_row_derived(const struct gp_row *row, size_t index, struct gp_derived_info *info);

/* The mean of `count` runs, which it takes over: -r. */
GP_API struct gp_result *gp_result_mean(struct gp_result **runs, size_t count);
/* What happened between two snapshots of one run: -I. `before` is NULL for the first. */
GP_API struct gp_result *gp_result_interval(const struct gp_result *now,
					    const struct gp_result *before);
/*
 * A copy of a snapshot in which no total is below that of `before`, which may be NULL. An estimate
 * can fall between snapshots, and Prometheus takes a counter that falls for one that was reset.
 */
GP_API struct gp_result *gp_result_rising(const struct gp_result *now,
					  const struct gp_result *before);
/* Adds `from` to *sum, which starts as NULL. On an error, *sum is as it was. */
GP_API struct gp_error *gp_result_merge(struct gp_result **sum, const struct gp_result *from);
/* Call it after the last merge: it puts parts in the order in which they are shown. */
GP_API void gp_result_finish(struct gp_result *result);

enum gp_view {
	GP_VIEW_TABLE,
	GP_VIEW_JSON, /* one line if the result is an interval */
	GP_VIEW_CSV,
	GP_VIEW_OPENMETRICS, /* give it a snapshot, not an interval */
	GP_VIEW_MARKDOWN,    /* diffs only */
	GP_VIEW_HTML,	     /* only for gp_why_render() */
};

struct gp_view_options {
	size_t size;
	enum gp_view view;
	const char *separator; /* CSV; NULL for a comma */
	unsigned columns;      /* the table's width; 0 for 80 */
	unsigned rows;	       /* the most that the table lists of gates or of parts; 0 for all */
	bool ascii;	       /* the table; also implied by a locale that is not UTF-8 */
	bool color;
	bool continued; /* a later interval: headings were already printed */
	/* OpenMetrics: the file to be written, whose name tells its series from other files'. */
	const char *path;
	unsigned screen_lines; /* the terminal's height, which a tree of calls fits; or 0 */
};
/* The text ends in a newline. */
GP_API char *gp_result_format(const struct gp_result *result,
			      const struct gp_view_options *options);
/*
 * Writes the same text and commits it, without ever holding all of it in memory. Where the result
 * has values that were read from the target, it calls gp_output_make_private().
 */
GP_API struct gp_error *gp_result_write(const struct gp_result *result,
					const struct gp_view_options *options,
					struct gp_output *output);

/* A number as the tables write it: "1.25ms", "12,345", "3.20 MiB". */
GP_API char *gp_format_quantity(double value, const char *unit);

#endif
