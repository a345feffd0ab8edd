/*
 * Gating a part of a function: a range of lines, or an inlined copy.
 *
 * Debug information says which instructions are the region's own. An optimiser mixes them with
 * others, so switching at every border would cut one pass into many spans:
 *
 *	own	hoisted out of a loop: a piece with no statement and no call, so it is dropped
 *	...
 *	own	BEGIN
 *	other	leads only from the region back into it, so it is taken in
 *	own
 *	other	END
 *
 * What is left is gated at its borders: a BEGIN wherever control can come in, an END wherever it
 * can arrive from inside. If one pass can still come in twice, or real work was dropped, the
 * region is scattered, and the match says so.
 */
#include "locate/region.h"

#include "locate/graph.h"
#include "symbols/dies.h"
#include "symbols/eh_frame.h"

enum {
	LONGEST_GAP = 24, /* instructions */
	NEGLIGIBLE = 8
};

struct state {
	bool claimed; /* by another copy: one gate cannot be in two spans at once */
	bool own, inside, anchored, begins, ends;
	bool has_left;	/* it is outside, and control can come here from inside without looping */
	unsigned gap;	/* the longest way from here back to an own instruction */
	unsigned piece; /* for union-find */
};

struct analysis {
	struct gp_object *object;
	const struct gp_graph *graph;
	struct state *states;
	unsigned first_anchor; /* its rank */
	bool scattered, tail_calls, slight;
};

static bool is_forward(const struct gp_graph *graph, unsigned from, unsigned to)
{
	return graph->nodes[to].rank > graph->nodes[from].rank;
}

static void *key_of(const struct gp_graph *graph, unsigned node)
{
	return GSIZE_TO_POINTER(graph->nodes[node].address);
}

static void mark_own(struct analysis *analysis, const struct gp_region *region)
{
	const struct gp_graph *graph = analysis->graph;

	for (unsigned node = 0; g_hash_table_size(region->claimed) && node < graph->count; node++)
		analysis->states[node].claimed =
			g_hash_table_contains(region->claimed, key_of(graph, node));
	GP_EACH(const struct gp_range, range, region->ranges)
		for (unsigned node = gp_graph_from(graph, range->start);
		     node < graph->count && graph->nodes[node].address < range->end; node++)
			analysis->states[node].own = analysis->states[node].inside =
				!analysis->states[node].claimed;
	analysis->first_anchor = graph->count;
	if (!region->anchors)
		return;
	/* A statement can start at an instruction that was moved there from another. */
	GP_EACH(const uint64_t, anchor, region->anchors) {
		unsigned node = gp_graph_node(graph, *anchor);

		for (int steps = 0; node < graph->count && steps < LONGEST_GAP; steps++, node++) {
			if (analysis->states[node].own) {
				analysis->states[node].anchored = true;
				analysis->first_anchor =
					MIN(analysis->first_anchor, graph->nodes[node].rank);
			}
			if (analysis->states[node].own ||
			    graph->nodes[node].instruction->flow != GP_FLOW_NEXT)
				break;
		}
	}
}

/* A loop that starts after the region's first statement is the region's own, not its caller's. */
static bool is_same_pass(const struct analysis *analysis, unsigned from, unsigned to)
{
	return is_forward(analysis->graph, from, to) ||
	       (analysis->states[to].own &&
		analysis->graph->nodes[to].rank > analysis->first_anchor);
}

static unsigned gap_from(const struct analysis *analysis, unsigned node)
{
	const struct gp_graph *graph = analysis->graph;
	const struct gp_node *at = &graph->nodes[node];
	unsigned gap = 0;

	if (analysis->states[node].own)
		return 0;
	if (at->leaves || !at->edges || analysis->states[node].claimed ||
	    gp_instruction_is_call(at->instruction))
		return LONGEST_GAP;
	GP_EACH_SUCCESSOR(next, graph, node)
		gap = MAX(gap, is_same_pass(analysis, node, *next) ? analysis->states[*next].gap + 1
								   : LONGEST_GAP);
	return gap;
}

static void fill_gaps(struct analysis *analysis)
{
	const struct gp_graph *graph = analysis->graph;
	g_autofree bool *from_inside = g_new0(bool, graph->count);
	struct state *states = analysis->states;

	for (unsigned rank = graph->count; rank--;)
		states[graph->order[rank]].gap = gap_from(analysis, graph->order[rank]);
	for (unsigned rank = 0; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];

		states[node].inside |= from_inside[node] && states[node].gap < LONGEST_GAP;
		GP_EACH_SUCCESSOR(next, graph, node)
			from_inside[*next] |= states[node].inside && rank >= graph->unreached;
	}
}

/* Clang gives what it adds at the head of a loop line 0. */
static bool has_no_line(const struct analysis *analysis, unsigned node)
{
	const struct gp_node *at = &analysis->graph->nodes[node];
	struct gp_source_frame place;

	return !analysis->states[node].inside && !analysis->states[node].claimed &&
	       at->edges == 1 && !at->leaves && !gp_instruction_is_call(at->instruction) &&
	       gp_source_line_at(analysis->object, at->address, &place) && !place.line;
}

/* Takes in the code of no line from `start` on, if it leads back into the region. */
static void bridge(struct analysis *analysis, unsigned start)
{
	const struct gp_graph *graph = analysis->graph;
	unsigned path[LONGEST_GAP], length = 0, node = start;

	for (; length < LONGEST_GAP && has_no_line(analysis, node);
	     node = graph->edges[graph->nodes[node].first_edge])
		path[length++] = node;
	while (analysis->states[node].inside && length)
		analysis->states[path[--length]].inside = true;
}

static void bridge_loops(struct analysis *analysis)
{
	for (unsigned node = 0; node < analysis->graph->count; node++)
		GP_EACH_SUCCESSOR(next, analysis->graph, node)
			if (analysis->states[node].inside)
				bridge(analysis, *next);
}

static unsigned piece_of(struct state *states, unsigned node)
{
	while (states[node].piece != node)
		node = states[node].piece = states[states[node].piece].piece;
	return node;
}

struct piece {
	unsigned size, accesses;
	bool anchored, calls, branches, stores, solid, related;
};

static void measure(const struct analysis *analysis, unsigned node, struct piece *piece)
{
	const struct gp_instruction *at = analysis->graph->nodes[node].instruction;
	const struct gp_isa *isa = gp_object_isa(analysis->object);

	if (!analysis->states[node].own || at->operation == GP_OP_NOP)
		return;
	piece->size++;
	piece->anchored |= analysis->states[node].anchored;
	piece->calls |= gp_instruction_is_call(at) || at->operation == GP_OP_SYSCALL ||
			(analysis->graph->nodes[node].leaves && at->flow != GP_FLOW_RETURN);
	piece->stores |= at->stores;
	piece->branches |= at->flow == GP_FLOW_BRANCH;
	piece->accesses += at->has_memory && at->may_fault && !at->pc_relative &&
			   at->base != isa->stack_pointer && at->base != isa->frame_pointer;
}

/* Marks the pieces that control passes on its way to or from a solid one. */
static void relate(const struct analysis *analysis, struct piece *pieces)
{
	const struct gp_graph *graph = analysis->graph;
	g_autofree bool *after = g_new0(bool, graph->count);
	g_autofree bool *before = g_new0(bool, graph->count);

	for (unsigned rank = 0; rank < graph->count; rank++) {
		unsigned early = graph->order[rank], late = graph->order[graph->count - 1 - rank];

		after[early] |= pieces[piece_of(analysis->states, early)].solid;
		GP_EACH_SUCCESSOR(next, graph, early)
			after[*next] |= after[early] && is_forward(graph, early, *next);
		before[late] = pieces[piece_of(analysis->states, late)].solid;
		GP_EACH_SUCCESSOR(next, graph, late)
			before[late] |= before[*next];
	}
	for (unsigned node = 0; node < graph->count; node++)
		pieces[piece_of(analysis->states, node)].related |= after[node] || before[node];
}

/* Returns whether any piece is anchored. */
static bool find_pieces(struct analysis *analysis, struct piece *pieces)
{
	const struct gp_graph *graph = analysis->graph;
	struct state *states = analysis->states;
	bool any_anchored = false, any_solid = false, any_work = false;
	struct piece *largest = pieces;

	for (unsigned node = 0; node < graph->count; node++)
		states[node].piece = node;
	for (unsigned node = 0; node < graph->count; node++)
		GP_EACH_SUCCESSOR(next, graph, node)
			if (states[node].inside && states[*next].inside)
				states[piece_of(states, *next)].piece = piece_of(states, node);
	for (unsigned node = 0; node < graph->count; node++) {
		measure(analysis, node, &pieces[piece_of(states, node)]);
		any_anchored |= states[node].anchored;
	}
	for (struct piece *piece = pieces; piece < pieces + graph->count; piece++) {
		piece->solid = piece->anchored || piece->calls ||
			       (!any_anchored && (piece->accesses || piece->branches));
		any_solid |= piece->solid;
		any_work |= piece->calls || piece->stores || piece->size > NEGLIGIBLE;
		largest = piece->size > largest->size ? piece : largest;
	}
	largest->solid |= !any_solid;
	analysis->slight = !any_work;
	return any_anchored;
}

static void drop_strays(struct analysis *analysis)
{
	g_autofree struct piece *pieces = g_new0(struct piece, analysis->graph->count);
	bool anchored = find_pieces(analysis, pieces);

	relate(analysis, pieces);
	for (unsigned node = 0; node < analysis->graph->count; node++) {
		const struct piece *piece = &pieces[piece_of(analysis->states, node)];

		if (piece->solid)
			continue;
		analysis->states[node].inside = false;
		/* On a path of its own, and with no statements to go by, it may be a second copy.
		 */
		analysis->scattered |= piece->accesses || piece->size > NEGLIGIBLE ||
				       (piece->size && !piece->related && !anchored);
	}
}

static void find_borders(struct analysis *analysis)
{
	const struct gp_graph *graph = analysis->graph;
	struct state *states = analysis->states;
	unsigned own = 0, others = 0;

	states[graph->entry].begins = states[graph->entry].inside;
	/* What only exceptions reach may end a region, but never begins one. */
	for (unsigned rank = 0; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];
		const struct state *from = &states[node];
		bool reached = rank >= graph->unreached;

		own += from->inside && from->own;
		others += from->inside && !from->own &&
			  graph->nodes[node].instruction->operation != GP_OP_NOP;
		GP_EACH_SUCCESSOR(next, graph, node) {
			struct state *to = &states[*next];

			to->ends |= from->inside && !to->inside;
			to->begins |= reached && !from->inside && to->inside;
			if (!reached || !is_same_pass(analysis, node, *next))
				continue;
			to->has_left |= !to->inside && (from->inside || from->has_left);
			analysis->scattered |= to->inside && from->has_left;
		}
	}
	analysis->scattered |= others > NEGLIGIBLE && others > own / 2;
}

static void add_site(struct analysis *analysis, unsigned node, enum gp_site_role role,
		     struct gp_copy *copy)
{
	struct gp_site site =
		gp_site_at(analysis->object, role, analysis->graph->nodes[node].instruction);

	site.frame.size = 8;
	if (gp_object_cfa(analysis->object, site.address, &site.frame.reg, &site.frame.offset))
		site.frame.kind = GP_OPERAND_REGISTER;
	g_array_append_val(copy->sites, site);
}

/* A border on an instruction that cannot be probed moves on to those after it. */
static void move_borders(struct analysis *analysis)
{
	const struct gp_graph *graph = analysis->graph;

	for (unsigned rank = 0; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];
		struct state *state = &analysis->states[node];

		if ((!state->begins && !state->ends) ||
		    !gp_why_unprobeable(graph->nodes[node].body, graph->nodes[node].instruction))
			continue;
		GP_EACH_SUCCESSOR(next, graph, node) {
			struct state *to = &analysis->states[*next];

			analysis->scattered |=
				state->begins && (!to->inside || !is_forward(graph, node, *next));
			to->begins |= state->begins && to->inside;
			to->ends |= state->ends && !to->inside;
		}
		state->begins = state->ends = false;
	}
}

static void add_sites(struct analysis *analysis, bool with_ends, struct gp_copy *copy)
{
	const struct gp_graph *graph = analysis->graph;

	copy->leaf = true;
	for (unsigned node = 0; node < graph->count; node++) {
		const struct state *state = &analysis->states[node];
		const struct gp_node *at = &graph->nodes[node];
		bool leaves = state->inside && at->leaves && at->instruction->probeable;

		if (state->begins)
			add_site(analysis, node, GP_SITE_BEGIN, copy);
		if (with_ends && (state->ends || leaves))
			add_site(analysis, node, GP_SITE_END, copy);
		analysis->tail_calls |= leaves && at->instruction->flow != GP_FLOW_RETURN;
		copy->leaf &= !state->inside || !gp_instruction_is_call(at->instruction);
	}
}

struct gp_copy *gp_add_region(struct gp_object *object, const struct gp_region *region,
			      unsigned flags, struct gp_match *match)
{
	uint64_t address = g_array_index(region->ranges, struct gp_range, 0).start;
	const struct gp_graph *graph = gp_graph_at(object, address);
	g_autofree struct state *states = graph ? g_new0(struct state, graph->count) : NULL;
	struct analysis analysis = { object, graph, states };
	g_autofree char *place = gp_place_name(object, graph ? graph->function->address : address);
	struct gp_copy *copy;

	if (!graph || !graph->whole) {
		gp_match_warn(match, "its code in %s cannot be decoded, and is not measured",
			      place);
		return NULL;
	}
	mark_own(&analysis, region);
	fill_gaps(&analysis);
	bridge_loops(&analysis);
	drop_strays(&analysis);
	find_borders(&analysis);
	move_borders(&analysis);
	for (unsigned node = 0; node < graph->count; node++)
		if (states[node].inside)
			g_hash_table_add(region->claimed, key_of(graph, node));
	copy = gp_match_add_copy(match, object, graph->function);
	copy->inlined = true;
	add_sites(&analysis, flags & GP_LOCATE_SPAN, copy);
	if (analysis.scattered || !copy->sites->len)
		gp_match_warn(
			match,
			"the compiler scattered its code within %s: a pass may count as several "
			"spans, or take in other work",
			place);
	if (analysis.slight && region->is_copy)
		gp_match_warn(match,
			      "its copy in %s is a few instructions, which the compiler may share "
			      "between calls",
			      place);
	if (analysis.tail_calls && flags & GP_LOCATE_SPAN)
		gp_match_warn(match, "its code in %s ends in a tail call, which is not counted",
			      place);
	return copy;
}
