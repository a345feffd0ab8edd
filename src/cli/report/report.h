/* What the parts of `gateprof report` share. */
#pragma once

#include "../../format/escape.h"
#include "../../format/json_writer.h"
#include "../../format/number.h"
#include "../output.h"
#include "../recording.h"

#include <gateprof/profile.h>

typedef struct gp_profile_view report_view;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(report_view, gp_profile_view_free)

#define REPORT_MAX_COLUMNS 16
#define REPORT_MEMORY_NOTE                                                                         \
	"A memory event samples loads (or all accesses, or faults): it is no count of all cache "  \
	"misses."

/* A gate's spans that are in the file: those that have samples. */
struct report_spans {
	uint64_t count, duration_ns;
};

struct report {
	struct gp_recording *recording;
	struct gp_profile *profile;
	GString *out;
	struct gp_json *json; /* with --json, it writes to `out`; else NULL */

	uint32_t gate; /* or GP_ANY_GATE */
	unsigned keys;
	unsigned columns[REPORT_MAX_COLUMNS]; /* the keys, in the order given; 0 ends them */
	bool children, tree, by_children, inlined, memory;
	double least;  /* the smallest share that the text shows */
	GArray *spans; /* struct report_spans, by gate */
	GPtrArray
		*by_gate; /* by event: its rows by GP_KEY_GATE, as an array of gp_weight by gate */
};

/* data.c: the numbers, for both forms. */

struct gp_profile_query report_query(const struct report *report, uint32_t event, uint32_t gate);
/* Ordered as the options ask. */
GPtrArray *report_order(const struct report *report, const struct gp_profile_view *view);
void report_weigh_gates(struct report *report);
/* The samples of an event in a gate, or in GP_ANY_GATE. */
struct gp_weight report_weight(const struct report *report, uint32_t event, uint32_t gate);

struct report_check {
	bool counted;
	uint64_t count;
	bool partial;	     /* the samples were not meant to cover all of the count */
	uint64_t difference; /* from the samples' estimate; 0 unless it is beyond chance */
	bool disagrees;	     /* there is such a difference, and `partial` does not explain it */
};

struct report_check report_check(const struct report *report, uint32_t event, uint32_t gate);

/* How a gate's or a span's time divides. */
struct report_time {
	bool known; /* off-CPU time was recorded */
	bool on_known;
	bool on_sampled; /* else `on_ns` was counted, or is what is left of the duration */
	uint64_t on_ns, off_ns;
};

struct report_time report_time(const struct report *report, uint32_t gate,
			       const struct gp_recorded_span *span);

/* Why --mem has nothing to show, or NULL. */
struct gp_error *report_check_memory(const struct report *report);
/* The functions with samples that NAME or OBJECT:NAME stands for, heaviest first. */
struct gp_error *report_find_functions(const struct report *report, const char *name,
				       GPtrArray *found);

/* table.c: lines and tables. Strings are the caller's. */

/* A period, in its event's unit. */
char *report_amount(const struct gp_recording_event *event, uint64_t period);
double report_share(struct gp_weight part, struct gp_weight whole);
char *report_fit_name(const char *name);
char *report_function_name(const struct gp_frame *frame);
const char *report_short_path(const char *path);
char *report_share_text(struct gp_weight part, struct gp_weight whole);
/* One line of the report, made printable. */
void report_line(const struct report *report, int indent, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

struct report_table {
	const unsigned *columns;
	bool children, latency;
	size_t max_rows; /* 0: no limit */
	int indent;
};

void report_table(const struct report *report, const struct gp_profile_view *view,
		  const GPtrArray *rows, const struct report_table *table);

/* The callers or the callees of a function. */
void report_relatives_table(const struct report *report, const struct gp_profile_view *view);

/* The whole report, in each form. */
void report_text(const struct report *report);
/* Leaves the document's outermost object open. */
void report_json(const struct report *report);
void report_json_rows(const struct report *report, const char *key,
		      const struct gp_profile_view *view, unsigned keys, bool children);
void report_json_weight(struct gp_json *json, const char *key, struct gp_weight weight);

/* function.c */
void report_relatives(const struct report *report, const struct gp_frame_function *function,
		      bool callers);
/* Text, or with --json the elements of an array. */
struct gp_error *report_annotate(const struct report *report,
				 const struct gp_frame_function *function);
