#include "locate/region_passes.h"

#include "symbols/dies.h"

enum {
	VECTOR_BYTES = 16,
	LONGEST_VECTOR_LOOP = 1024 /* instructions */
};

static bool does_work(const struct gp_node *node)
{
	return gp_instruction_is_call(node->instruction) || node->instruction->stores ||
	       (node->leaves && node->instruction->flow != GP_FLOW_RETURN);
}

/* The scheduler moves instructions above the mark of a call, but not out of its block. */
static bool runs_on_to_entry(const struct gp_graph *graph, const struct gp_region_node *nodes,
			     unsigned node)
{
	while (!nodes[node].begins && !nodes[node].sibling_begins && gp_graph_runs_on(graph, node))
		node++;
	return nodes[node].begins || nodes[node].sibling_begins;
}

bool gp_has_unannounced_pass(const struct gp_graph *graph, const struct gp_region_node *nodes)
{
	/* Reached from the function's entry, or from the head of a loop around it, with no mark. */
	g_autofree bool *unmarked = g_new0(bool, graph->count);

	unmarked[graph->entry] = true;
	for (unsigned rank = graph->unreached, last_begin = 0; rank < graph->count; rank++) {
		const struct gp_region_node *from = &nodes[graph->order[rank]];

		last_begin = from->begins ? rank : last_begin;
		GP_EACH_SUCCESSOR(next, graph, graph->order[rank])
			unmarked[*next] |= graph->nodes[*next].rank <= last_begin &&
					   !from->inside && !from->own && !from->of_sibling;
	}
	for (unsigned rank = graph->unreached; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];

		if (!unmarked[node] || nodes[node].begins || nodes[node].sibling_begins)
			continue;
		if (nodes[node].own && does_work(&graph->nodes[node]) &&
		    !runs_on_to_entry(graph, nodes, node))
			return true;
		GP_EACH_SUCCESSOR(next, graph, node)
			unmarked[*next] |= gp_edge_is_forward(graph, node, *next);
	}
	return false;
}

/* The nodes on the way from a loop's head to the edge that closes it. */
static bool *loop_body(const struct gp_graph *graph, unsigned from, unsigned head)
{
	bool *body = g_new0(bool, graph->count);

	body[from] = true;
	for (unsigned rank = graph->nodes[from].rank; rank-- > graph->nodes[head].rank;)
		GP_EACH_SUCCESSOR(next, graph, graph->order[rank])
			body[graph->order[rank]] |= body[*next];
	return body;
}

bool gp_loop_has_other_code(const struct gp_graph *graph, const struct gp_region_node *nodes,
			    unsigned from, unsigned head)
{
	g_autofree bool *body = loop_body(graph, from, head);

	for (unsigned node = 0; node < graph->count; node++)
		if (body[node] && !nodes[node].own &&
		    graph->nodes[node].instruction->operation != GP_OP_NOP)
			return true;
	return false;
}

/* Where an instruction is in the source, as one number; 0 if the compiler gives it no line. */
static uint64_t position_of(struct gp_object *object, uint64_t address)
{
	int line = 0, column = 0;
	Dwarf_Line *row;
	Dwarf_Die unit;

	row = gp_unit_at(object, address, &unit) ? dwarf_getsrc_die(&unit, address) : NULL;
	dwarf_lineno(row, &line);
	dwarf_linecol(row, &column);
	return line ? (uint64_t)line << 32 | (unsigned)column : 0;
}

/*
 * A loop that the span stays open around must be the function's own. The caller's shows by being
 * entered where the span begins, with none of the function before it, or by the caller's code in
 * it.
 */
static bool may_be_callers_loop(struct gp_object *object, const struct gp_graph *graph,
				const struct gp_region_node *nodes, unsigned from, unsigned head)
{
	g_autofree bool *body = loop_body(graph, from, head);

	for (unsigned node = 0; node < graph->count; node++) {
		const struct gp_instruction *at = graph->nodes[node].instruction;

		if (body[node] && nodes[node].begins)
			return true;
		if (body[node] && nodes[node].inside && !nodes[node].own &&
		    at->operation != GP_OP_NOP && at->operation != GP_OP_MOVE &&
		    position_of(object, at->address))
			return true;
	}
	return false;
}

static bool is_alike(const struct gp_instruction *a, const struct gp_instruction *b)
{
	return gp_instruction_is_call(a) == gp_instruction_is_call(b) && a->stores == b->stores &&
	       (!gp_instruction_is_call(a) || a->target == b->target);
}

/* Where the caller's loop was unrolled, the function's first work comes again in the same span. */
static bool repeats_first_work(struct gp_object *object, const struct gp_graph *graph,
			       const struct gp_region_node *nodes)
{
	/* For each node, the first work on a way to it, from 1. */
	g_autofree unsigned *first = g_new0(unsigned, graph->count);

	for (unsigned rank = graph->unreached; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];
		const struct gp_node *at = &graph->nodes[node];
		const struct gp_node *earlier = first[node] ? &graph->nodes[first[node] - 1] : NULL;

		if (!nodes[node].inside)
			continue;
		if (nodes[node].own && does_work(at)) {
			uint64_t position = position_of(object, at->address);

			if (earlier && is_alike(earlier->instruction, at->instruction) &&
			    position && position == position_of(object, earlier->address))
				return true;
			first[node] = earlier || !position ? first[node] : node + 1;
		}
		GP_EACH_SUCCESSOR(next, graph, node)
			if (gp_edge_is_forward(graph, node, *next) && !first[*next])
				first[*next] = first[node];
	}
	return false;
}

bool gp_passes_are_unclear(struct gp_object *object, const struct gp_graph *graph,
			   const struct gp_region_node *nodes)
{
	g_autofree bool *from_inside = g_new0(bool, graph->count);
	g_autofree bool *from_sibling = g_new0(bool, graph->count);

	for (unsigned rank = graph->unreached; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];

		GP_EACH_SUCCESSOR(next, graph, node) {
			if (!nodes[*next].inside)
				continue;
			from_inside[*next] |= nodes[node].inside;
			from_sibling[*next] |= nodes[node].of_sibling;
			/* Two copies that end alike may share that end. */
			if (from_inside[*next] && from_sibling[*next])
				return true;
			if (nodes[node].inside && !gp_edge_is_forward(graph, node, *next) &&
			    may_be_callers_loop(object, graph, nodes, node, *next))
				return true;
		}
	}
	return repeats_first_work(object, graph, nodes);
}

static bool is_vector_loop(const struct gp_graph *graph, const struct gp_region_node *nodes,
			   unsigned from, unsigned head)
{
	g_autofree bool *body = loop_body(graph, from, head);
	bool begins = false, vectors = false;

	for (unsigned node = 0; node < graph->count; node++) {
		const struct gp_instruction *at = graph->nodes[node].instruction;

		if (body[node] && gp_instruction_is_call(at))
			return false;
		begins |= body[node] && nodes[node].begins;
		vectors |= body[node] &&
			   (at->is_vector || (at->has_memory && at->access_size >= VECTOR_BYTES));
	}
	return begins && vectors;
}

/* Vector code with no loop of the function's own to come from: the caller's was unrolled whole. */
static bool is_bare_vector_code(const struct gp_graph *graph, const struct gp_region_node *nodes)
{
	bool vectors = false;

	for (unsigned node = 0; node < graph->count; node++) {
		if (!nodes[node].inside)
			continue;
		if (gp_instruction_is_call(graph->nodes[node].instruction))
			return false;
		vectors |= nodes[node].own && graph->nodes[node].instruction->is_vector;
		GP_EACH_SUCCESSOR(next, graph, node)
			if (nodes[*next].inside && !gp_edge_is_forward(graph, node, *next))
				return false;
	}
	return vectors;
}

bool gp_may_be_vectorised(const struct gp_graph *graph, const struct gp_region_node *nodes)
{
	unsigned first = UINT_MAX, last = 0;

	for (unsigned node = 0; node < graph->count; node++) {
		first = nodes[node].begins ? MIN(first, graph->nodes[node].rank) : first;
		last = nodes[node].begins ? MAX(last, graph->nodes[node].rank) : last;
	}
	for (unsigned rank = first; rank < graph->count; rank++)
		GP_EACH_SUCCESSOR(next, graph, graph->order[rank])
			if (graph->nodes[*next].rank <= MIN(rank, last) &&
			    rank - graph->nodes[*next].rank < LONGEST_VECTOR_LOOP &&
			    is_vector_loop(graph, nodes, graph->order[rank], *next))
				return true;
	return is_bare_vector_code(graph, nodes);
}
