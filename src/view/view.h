/* The views of a result, and the ways of writing numbers that they share. */
#pragma once

#include "result/result.h"

void gp_view_table(GString *out, const struct gp_result *result,
		   const struct gp_view_options *options);
void gp_view_json(GString *out, const struct gp_result *result,
		  const struct gp_view_options *options);
void gp_view_csv(GString *out, const struct gp_result *result,
		 const struct gp_view_options *options);
void gp_view_openmetrics(GString *out, const struct gp_result *result,
			 const struct gp_view_options *options);

/* A caller's options, which may be NULL or shorter than ours, with the defaults filled in. */
struct gp_view_options gp_view_defaults(const struct gp_view_options *options);

/* Like gp_format_quantity(), but a large count is cut to three figures: "1.23M". */
char *gp_format_brief(double value, const char *unit);
/* "19.5%", from 0.195. Only 0 and 1 are written "0%" and "100%". */
char *gp_format_share(double share);
/* Every digit, whatever the locale, for a program to read. */
void gp_append_number(GString *out, long double number);

/* A total as tables write it: "1,000", "~1,000 (50%)", "<not counted>"; "" if absent. */
char *gp_format_total(const struct gp_row *row, unsigned event);
char *gp_format_derived(const struct gp_derived_info *derived);
/* "200 spans, 3 unclosed" */
char *gp_format_spans(const struct gp_row *row);
/* "./app --fast" */
char *gp_format_command(const struct gp_result *result);
/* "mean of 5 runs, kernel engine" */
char *gp_format_run(const struct gp_result *result);
/* The longest first. */
GPtrArray *gp_gates_by_duration(const struct gp_result *result);
/* A part's keys and its thread's name: "softirq", "1234 worker". */
char *gp_format_part(const struct gp_row *part);
/* What must be said beside these rows' numbers: what is estimated, missing or wider, and why. */
GPtrArray *gp_mark_legend(const GPtrArray *rows);
