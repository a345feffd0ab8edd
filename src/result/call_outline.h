/* What a person is shown of a tree, or of a span's calls: the long calls, and the rest folded. */
#pragma once

#include "result/call_log.h"

#define GP_SCREEN_LINES 36

/* The least total of a node that is shown: that of --min, or else what leaves `most_lines`. */
double gp_call_tree_least_ns(const struct gp_call_tree *tree, unsigned most_lines);
unsigned gp_call_node_count_shown(const struct gp_call_node *parent, double least_ns);
/* What --budget left out of the tree, in a sentence; or NULL. */
char *gp_call_tree_budget_note(const struct gp_call_tree *tree);

/* One call; or several short ones that their caller made in a row, with all that is below them. */
struct gp_log_line {
	uint32_t first; /* an index into the log's calls */
	uint32_t calls; /* in the row */
	uint32_t depth;
	uint64_t start_ns, duration_ns;
	double error_ns;
};

/* An array of struct gp_log_line. It obeys the --depth and --min of `tree`, which may be NULL. */
GArray *gp_call_log_lines(const struct gp_call_log *log, const struct gp_call_tree *tree,
			  unsigned most_lines);
/* The function that took longest in it. `others` gets " and 2 more" or "", to free. */
const char *gp_log_line_name(const struct gp_call_log *log, const struct gp_log_line *line,
			     char **others);
/* Why the line's duration is an estimate; or NULL. */
const char *gp_log_line_mark(const struct gp_call_log *log, const struct gp_log_line *line);

/* "parse arg0=5": the gate, and the span's --show values. */
char *gp_span_title(const struct gp_row *gate, const struct gp_result_span *span);
/* "#17, 3.20ms, 1,200 calls, tid 4242" */
char *gp_span_summary(const struct gp_result_span *span);
/* Its mark, with the number of calls that were lost; or NULL. */
char *gp_call_log_note(const struct gp_call_log *log);
