/* The flow of control through one function and its cold parts, instruction by instruction. */
#pragma once

#include "locate/body.h"

#define GP_NO_NODE UINT_MAX

struct gp_node {
	uint64_t address;
	const struct gp_instruction *instruction;
	const struct gp_body *body;
	unsigned first_edge, edges; /* its successors, in the graph's `edges` */
	unsigned rank;		    /* its place in `order` */
	unsigned predecessors;	    /* how many edges lead here */
	bool leaves;		    /* it returns, or may jump to another function */
};

struct gp_graph {
	struct gp_function *function; /* the part that calls enter */
	GPtrArray *bodies;
	struct gp_node *nodes; /* by address */
	unsigned count, entry;
	unsigned *edges;
	/* The nodes in reverse postorder: only the edge that closes a loop goes to a lower rank. */
	unsigned *order;
	unsigned unreached; /* so many come first that only exceptions reach, or nothing does */
	bool whole;
};

/* The graph around an address, which lasts until the next call; or NULL. */
const struct gp_graph *gp_graph_at(struct gp_object *object, uint64_t address);
/* The first node at or after an address: `count` if there is none. */
unsigned gp_graph_from(const struct gp_graph *graph, uint64_t address);
/* The node that starts at an address, or GP_NO_NODE. */
unsigned gp_graph_node(const struct gp_graph *graph, uint64_t address);

/*
 * In that graph each jump through a table leads to the cases of all the function's tables. In this
 * copy, where its own table can be read, it leads only to those. It lasts no longer than `graph`.
 */
struct gp_graph *gp_graph_narrow(struct gp_object *object, const struct gp_graph *graph);
void gp_narrow_graph_free(struct gp_graph *graph);

/* Whether an edge is any but one that closes a loop. */
static inline bool gp_edge_is_forward(const struct gp_graph *graph, unsigned from, unsigned to)
{
	return graph->nodes[to].rank > graph->nodes[from].rank;
}

/* Whether a node is always followed by the next, and that is reached in no other way. */
static inline bool gp_graph_runs_on(const struct gp_graph *graph, unsigned node)
{
	const struct gp_node *at = &graph->nodes[node];

	return at->instruction->flow == GP_FLOW_NEXT && at->edges == 1 && at[1].predecessors == 1;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `next` is declared here */
#define GP_EACH_SUCCESSOR(next, graph, node)                                                       \
	for (const unsigned *next = (graph)->edges + (graph)->nodes[node].first_edge,              \
			    *end_ = (next) + (graph)->nodes[node].edges;                           \
	     (next) < end_; (next)++)
/* NOLINTEND(bugprone-macro-parentheses) */
