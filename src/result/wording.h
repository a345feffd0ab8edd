/* A result's values, counts and marks in the words that every view and export uses. */
#pragma once

#include "format/number.h"
#include "result/result.h"

/* "<not supported>" or "<not counted>" */
const char *gp_missing_word(enum gp_standing standing);
/* A total as tables write it: "1,000", "~1,000 (50%)", "<not counted>"; "" if absent. */
char *gp_format_total(const struct gp_row *row, unsigned event);
/* One of gp_quantiles, briefly; NULL where there are too few spans for it. */
char *gp_format_quantile(const struct gp_row *row, unsigned event, unsigned quantile);
char *gp_format_derived(const struct gp_derived_info *derived);
/* "200 spans, 3 unclosed" */
char *gp_format_spans(const struct gp_row *row);
/* Only the number, for a table. */
char *gp_format_span_count(const struct gp_row *row);
/* "./app --fast" */
char *gp_format_command(const struct gp_result *result);
/* "mean of 5 runs, kernel engine" */
char *gp_format_run(const struct gp_result *result);
/* "overhead: 1.20ms of CPU time, 0.3% on top of the target's"; NULL where it is not known. */
char *gp_format_overhead(const struct gp_result *result);
/* The longest first. */
GPtrArray *gp_gates_by_duration(const struct gp_result *result);
/* A part's keys and its thread's name: "softirq", "1234 worker". */
char *gp_format_part(const struct gp_row *part);
/* What must be said beside these rows' numbers: what is estimated, missing or wider, and why. */
GPtrArray *gp_mark_legend(const GPtrArray *rows);
