/* From the borders of a region to its sites. */
#pragma once

#include "locate/graph.h"
#include "locate/match.h"

/* What an instruction is to a region. */
struct gp_region_node {
	bool own;	 /* the debug information gives it to the region */
	bool inside;	 /* the span covers it */
	bool begins;	 /* a span starts here */
	bool ends;	 /* control can come here from inside */
	bool restarts;	 /* the span before may still be open when this one begins */
	bool of_sibling; /* it belongs to another copy of the function */
	bool sibling_begins;
};

/* Moves each border that cannot be probed on to the next instructions. False if a pass was lost. */
bool gp_move_borders(const struct gp_graph *graph, struct gp_region_node *nodes);
/*
 * Adds the sites to `copy`, and the targets of tail calls to `tail_calls` unless that is NULL.
 * Returns false if a span ends at a tail call, short of the work that follows.
 */
bool gp_add_borders(struct gp_object *object, const struct gp_graph *graph,
		    const struct gp_region_node *nodes, bool with_ends, GArray *tail_calls,
		    struct gp_copy *copy);
