/*
 * Telling more calls from slower calls. A result of `tree --top` has every call of its slowest
 * spans, and a tree of all its spans. Taking the first from the second leaves the other spans'
 * tree.
 */
#pragma once

#include "format/grid.h"
#include "format/json_writer.h"
#include "result/result.h"
#include "why/activity.h"

#include <gateprof/why.h>

enum gp_call_change {
	GP_MORE_CALLS,
	GP_SLOWER_CALLS,
	GP_MORE_AND_SLOWER_CALLS,
};

struct gp_call_cause {
	const struct gp_call_node *node; /* in the gate's tree */
	enum gp_call_change change;
	double extra_ns;
	bool is_estimate;
	bool is_bounded; /* the slow side has at least its numbers, and the typical side at most */
	double error_ns[GP_SIDES];		    /* of `total_ns` */
	double calls[GP_SIDES], total_ns[GP_SIDES]; /* of the node, in one span */
};

struct gp_why_calls {
	const struct gp_row *gate;
	uint64_t spans[GP_SIDES]; /* the typical side has all that are not slow and kept */
	double mean_ns[GP_SIDES];
	GArray *causes;	  /* struct gp_call_cause, the largest first */
	GPtrArray *notes; /* char * */
};

/* The result must outlive it. */
struct gp_error *gp_why_calls_new(const struct gp_result *result,
				  const struct gp_why_options *options, struct gp_why_calls **out);
void gp_why_calls_free(struct gp_why_calls *why);

/* calls_render.c: in the page's view. */
void gp_why_calls_render(const struct gp_page *page, const struct gp_why_calls *why);
