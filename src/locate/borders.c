#include "locate/borders.h"

#include "locate/summary.h"

enum {
	MOST_FOLLOWED = 16 /* functions, after a tail call */
};

bool gp_move_borders(const struct gp_graph *graph, struct gp_region_node *nodes)
{
	bool kept = true;

	for (unsigned rank = 0; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];
		struct gp_region_node *from = &nodes[node];

		if ((!from->begins && !from->ends) ||
		    !gp_why_unprobeable(graph->nodes[node].body, graph->nodes[node].instruction))
			continue;
		GP_EACH_SUCCESSOR(next, graph, node) {
			struct gp_region_node *to = &nodes[*next];

			kept &= !from->begins || (to->inside && !to->begins &&
						  gp_edge_is_forward(graph, node, *next));
			to->begins |= from->begins && to->inside;
			to->restarts |= from->restarts && graph->nodes[*next].predecessors == 1;
			to->ends |= from->ends && !to->inside;
		}
		from->begins = from->ends = from->restarts = false;
	}
	return kept;
}

static void add_site(struct gp_object *object, enum gp_site_role role,
		     const struct gp_instruction *at, struct gp_copy *copy)
{
	struct gp_site site = gp_border_at(object, role, at);

	g_array_append_val(copy->sites, site);
}

/* What a tail call jumps to runs in the same frame, so its returns can end the span. */
static bool follow_tail_call(struct gp_object *object, const struct gp_instruction *jump,
			     struct gp_copy *copy)
{
	g_autoptr(GPtrArray) parts = g_ptr_array_new();
	unsigned before = copy->sites->len;
	bool followed = jump->flow == GP_FLOW_JUMP;

	g_ptr_array_add(parts, gp_function_at(object, jump->target));
	for (unsigned i = 0; followed && i < parts->len; i++) {
		struct gp_function *part = parts->pdata[i];
		const struct gp_summary *summary = part && !part->is_stub &&
								   part->address != copy->address &&
								   i < MOST_FOLLOWED
							   ? gp_summary_of(object, part)
							   : NULL;

		followed = summary && summary->whole && !summary->outer_cases->len;
		for (unsigned j = 0; followed && j < summary->exits->len; j++) {
			const struct gp_exit *exit =
				&g_array_index(summary->exits, struct gp_exit, j);
			struct gp_function *next =
				exit->target ? gp_function_at(object, exit->target) : NULL;

			if (exit->instruction.flow == GP_FLOW_RETURN && exit->instruction.probeable)
				add_site(object, GP_SITE_END, &exit->instruction, copy);
			else if (!g_ptr_array_find(parts, next, NULL))
				g_ptr_array_add(parts, next);
		}
	}
	if (!followed)
		g_array_set_size(copy->sites, before);
	return followed;
}

bool gp_add_borders(struct gp_object *object, const struct gp_graph *graph,
		    const struct gp_region_node *nodes, bool with_ends, GArray *tail_calls,
		    struct gp_copy *copy)
{
	bool whole = true;

	copy->leaf = true;
	for (unsigned node = 0; node < graph->count; node++) {
		const struct gp_instruction *at = graph->nodes[node].instruction;
		bool inside = nodes[node].inside;
		bool leaves = inside && graph->nodes[node].leaves && at->probeable;
		bool is_tail_call = leaves && at->flow != GP_FLOW_RETURN;

		if (with_ends && (nodes[node].ends || nodes[node].restarts))
			add_site(object, GP_SITE_END, at, copy);
		if (nodes[node].begins)
			add_site(object, GP_SITE_BEGIN, at, copy);
		if (is_tail_call && tail_calls)
			gp_addresses_add(tail_calls, at->target);
		copy->leaf &= !inside || !(gp_instruction_is_call(at) || is_tail_call);
		if (!with_ends || !leaves || (is_tail_call && follow_tail_call(object, at, copy)))
			continue;
		add_site(object, GP_SITE_END, at, copy);
		whole &= !is_tail_call;
	}
	return whole;
}
