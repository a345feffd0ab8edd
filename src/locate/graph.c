#include "locate/graph.h"

#include "symbols/dies.h"

#include <string.h>

enum {
	MOST_EDGES = 1 << 24
};

static void clear_graph(void *state)
{
	struct gp_graph *graph = state;

	g_clear_pointer(&graph->bodies, g_ptr_array_unref);
	g_free(graph->nodes);
	g_free(graph->edges);
	g_free(graph->order);
	*graph = (struct gp_graph){ 0 };
}

unsigned gp_graph_from(const struct gp_graph *graph, uint64_t address)
{
	return gp_first_from(graph->nodes, graph->count, sizeof(*graph->nodes), address);
}

unsigned gp_graph_node(const struct gp_graph *graph, uint64_t address)
{
	unsigned node = gp_graph_from(graph, address);

	return node < graph->count && graph->nodes[node].address == address ? node : GP_NO_NODE;
}

static void add_nodes(struct gp_object *object, struct gp_graph *graph, const GArray *parts)
{
	GArray *nodes = g_array_new(FALSE, FALSE, sizeof(struct gp_node));
	uint64_t covered = 0;

	GP_EACH(const uint64_t, part, parts) {
		struct gp_body *body;

		if (*part < covered)
			continue;
		body = gp_body_new(object, gp_function_at(object, *part));
		covered = body->function->address + body->function->size;
		graph->whole &= body->whole;
		g_ptr_array_add(graph->bodies, body);
		for (size_t i = 0; i < body->count; i++) {
			struct gp_node node = { body->instructions[i].address,
						&body->instructions[i], body };

			g_array_append_val(nodes, node);
		}
	}
	graph->count = nodes->len;
	graph->nodes = (struct gp_node *)g_array_free(nodes, FALSE);
}

static bool add_edge(const struct gp_graph *graph, GArray *edges, uint64_t target)
{
	unsigned node = gp_graph_node(graph, target);

	if (node != GP_NO_NODE && edges->len < MOST_EDGES)
		g_array_append_val(edges, node);
	return node != GP_NO_NODE;
}

static void add_edges(struct gp_graph *graph)
{
	GArray *edges = g_array_sized_new(FALSE, FALSE, sizeof(unsigned), graph->count + 1);

	for (struct gp_node *node = graph->nodes; node < graph->nodes + graph->count; node++) {
		const struct gp_instruction *at = node->instruction;

		node->first_edge = edges->len;
		node->leaves = at->flow == GP_FLOW_RETURN ||
			       gp_addresses_contain(node->body->tails, at->address);
		if (gp_instruction_falls_through(at))
			add_edge(graph, edges, gp_instruction_end(at));
		if (gp_instruction_jumps_directly(at))
			node->leaves = !add_edge(graph, edges, at->target);
		if (at->flow == GP_FLOW_JUMP_INDIRECT) {
			GP_EACH(const uint64_t, target, node->body->cases)
				add_edge(graph, edges, *target);
		}
		node->edges = edges->len - node->first_edge;
	}
	GP_EACH(const unsigned, target, edges)
		graph->nodes[*target].predecessors++;
	graph->whole &= edges->len < MOST_EDGES;
	graph->edges = (unsigned *)g_array_free(edges, FALSE);
}

/* Depth first from `root`, filling `order` from its end. `tried` counts from 1. */
static void rank_from(struct gp_graph *graph, unsigned root, unsigned *tried, unsigned *stack,
		      unsigned *unranked)
{
	unsigned depth = 0;

	if (tried[root])
		return;
	tried[stack[depth++] = root] = 1;
	while (depth) {
		unsigned top = stack[depth - 1], next;
		struct gp_node *node = &graph->nodes[top];

		if (tried[top] > node->edges) {
			graph->order[node->rank = --*unranked] = stack[--depth];
			continue;
		}
		next = graph->edges[node->first_edge + tried[top]++ - 1];
		if (!tried[next])
			tried[stack[depth++] = next] = 1;
	}
}

static void rank_nodes(struct gp_graph *graph)
{
	g_autofree unsigned *tried = g_new0(unsigned, graph->count);
	g_autofree unsigned *stack = g_new(unsigned, graph->count);
	unsigned unranked = graph->count;

	graph->order = g_new(unsigned, graph->count);
	rank_from(graph, graph->entry, tried, stack, &unranked);
	graph->unreached = unranked;
	for (unsigned node = 0; node < graph->count; node++)
		rank_from(graph, node, tried, stack, &unranked);
}

/* DWARF lists the parts of a function. Sets the graph's function to the one with the entry. */
static GArray *parts_of(struct gp_object *object, Dwarf_Die *subprogram, struct gp_graph *graph)
{
	struct gp_function *entered =
		subprogram ? gp_function_at(object, gp_subprogram_entry(object, subprogram)) : NULL;
	GArray *parts = gp_addresses_new();
	Dwarf_Addr base, start, end;

	gp_addresses_add(parts, graph->function->address);
	for (ptrdiff_t at = 0;
	     subprogram && (at = dwarf_ranges(subprogram, at, &base, &start, &end)) > 0;) {
		struct gp_function *part = gp_function_at(object, start);

		if (part)
			gp_addresses_add(parts, part->address);
	}
	graph->function = entered ? entered : graph->function;
	gp_addresses_sort(parts);
	return parts;
}

const struct gp_graph *gp_graph_at(struct gp_object *object, uint64_t address)
{
	struct gp_function *function = gp_function_at(object, address);
	g_autoptr(GArray) parts = NULL;
	static const struct gp_state_type last = { sizeof(struct gp_graph), NULL, clear_graph };
	struct gp_graph *graph = gp_object_state(object, &last);
	Dwarf_Die subprogram;

	if (!function || !gp_object_is_code(object, address))
		return NULL;
	if (gp_graph_node(graph, address) != GP_NO_NODE)
		return graph;
	clear_graph(graph);
	graph->function = function;
	graph->whole = true;
	graph->bodies = g_ptr_array_new_with_free_func((GDestroyNotify)gp_body_free);
	parts = parts_of(
		object, gp_subprogram_at(object, address, &subprogram) ? &subprogram : NULL, graph);
	add_nodes(object, graph, parts);
	graph->entry = gp_graph_node(graph, graph->function->address);
	if (graph->entry == GP_NO_NODE) {
		clear_graph(graph);
		return NULL;
	}
	add_edges(graph);
	rank_nodes(graph);
	return graph;
}

/* The table of an x86-64 jump that adds an entry to the table's own address; or 0. */
static uint64_t table_of(const struct gp_graph *graph, unsigned jump)
{
	uint8_t base = GP_NO_REGISTER;

	if (graph->nodes[jump].instruction->flow != GP_FLOW_JUMP_INDIRECT)
		return 0;
	for (unsigned node = jump; node-- && gp_graph_runs_on(graph, node);) {
		const struct gp_instruction *at = graph->nodes[node].instruction;

		if (base != GP_NO_REGISTER && at->writes >> base & 1)
			return at->operation == GP_OP_ADDRESS && at->pc_relative ? at->displacement
										 : 0;
		if (base == GP_NO_REGISTER && at->operation == GP_OP_LOAD &&
		    at->index != GP_NO_REGISTER && at->scale == sizeof(int32_t) &&
		    !at->displacement)
			base = at->base;
	}
	return 0;
}

/* A table ends where the next begins, or with the first entry that is no case. */
static void keep_own_cases(struct gp_object *object, struct gp_graph *graph, unsigned jump,
			   const GArray *tables)
{
	uint64_t table = table_of(graph, jump);
	struct gp_node *node = &graph->nodes[jump];
	unsigned *edges = graph->edges + node->first_edge, kept = 0;

	for (uint64_t at = table; at == table || !gp_addresses_contain(tables, at);
	     at += sizeof(int32_t)) {
		const uint8_t *bytes = gp_object_bytes(object, at, sizeof(int32_t));
		unsigned target, place = 0;
		int32_t distance = 0;

		if (bytes)
			memcpy(&distance, bytes, sizeof(distance));
		target = gp_graph_node(graph, table + distance);
		while (place < node->edges && edges[place] != target)
			place++;
		if (place == node->edges)
			break;
		if (place >= kept) {
			edges[place] = edges[kept];
			edges[kept++] = target;
		}
	}
	for (unsigned i = kept; kept && i < node->edges; i++)
		graph->nodes[edges[i]].predecessors--;
	node->edges = kept ? kept : node->edges;
}

struct gp_graph *gp_graph_narrow(struct gp_object *object, const struct gp_graph *graph)
{
	struct gp_graph *copy = g_memdup2(graph, sizeof(*graph));
	g_autoptr(GArray) tables = gp_addresses_new();
	unsigned n_edges = 0;

	for (unsigned node = 0; node < graph->count; node++) {
		n_edges = MAX(n_edges, graph->nodes[node].first_edge + graph->nodes[node].edges);
		if (table_of(graph, node))
			gp_addresses_add(tables, table_of(graph, node));
	}
	gp_addresses_sort(tables);
	copy->nodes = g_memdup2(graph->nodes, graph->count * sizeof(*graph->nodes));
	copy->edges = g_memdup2(graph->edges, n_edges * sizeof(*graph->edges));
	for (unsigned node = 0; node < graph->count; node++)
		if (table_of(graph, node))
			keep_own_cases(object, copy, node, tables);
	return copy;
}

void gp_narrow_graph_free(struct gp_graph *graph)
{
	g_free(graph->nodes);
	g_free(graph->edges);
	g_free(graph);
}
