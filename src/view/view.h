/* The views of a result. Each appends to the page, whose options have their defaults filled in. */
#pragma once

#include "format/grid.h"
#include "result/wording.h"

void gp_view_table(const struct gp_page *page, const struct gp_result *result);
/* A line for each of the row's --by rows. */
void gp_view_parts(const struct gp_page *page, const struct gp_row *row);
/* The table of a result whose gates have trees. */
void gp_view_trees(const struct gp_page *page, const struct gp_result *result);
void gp_view_kept_spans(const struct gp_page *page, const struct gp_row *gate, GPtrArray *reasons);
/* An amount for those two, after a "~" if it has a `reason`, which `reasons` then holds once. */
char *gp_view_marked(GPtrArray *reasons, const char *reason, double amount, const char *unit);
void gp_view_csv(const struct gp_page *page, const struct gp_result *result);
void gp_view_openmetrics(const struct gp_page *page, const struct gp_result *result);

/* A caller's options, which may be NULL or shorter than ours, with the defaults filled in. */
struct gp_view_options gp_view_defaults(const struct gp_view_options *options);
