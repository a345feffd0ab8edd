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
 * region is scattered, and the match is marked.
 *
 * GCC also says where an inlined copy is entered (inline_entries.c). Such a copy begins there and
 * nowhere else, so its count does not depend on how its instructions were mixed with others.
 */
#include "locate/region.h"

#include "locate/region_passes.h"
#include "symbols/dies.h"

enum {
	LONGEST_GAP = 24, /* instructions */
	NEGLIGIBLE = 8
};

struct state {
	bool claimed; /* by another copy: one gate cannot be in two spans at once */
	bool anchored;
	bool has_left;	/* it is outside, and control can come here from inside without looping */
	unsigned gap;	/* the longest way from here back to an own instruction */
	unsigned piece; /* for union-find */
};

struct analysis {
	struct gp_object *object;
	const struct gp_graph *graph;
	struct gp_region_node *nodes;
	struct state *states;
	unsigned first_anchor;	/* its rank */
	unsigned first_reached; /* the lowest rank that can begin it */
	bool has_entries;	/* the anchors are where it begins */
	bool unclear_entry, scattered, tail_calls, slight;
};

static void *key_of(const struct gp_graph *graph, unsigned node)
{
	return GSIZE_TO_POINTER(graph->nodes[node].address);
}

static void mark_own(struct analysis *analysis, const struct gp_region *region)
{
	const struct gp_graph *graph = analysis->graph;
	struct gp_region_node *nodes = analysis->nodes;

	for (unsigned node = 0; g_hash_table_size(region->claimed) && node < graph->count; node++)
		analysis->states[node].claimed =
			g_hash_table_contains(region->claimed, key_of(graph, node));
	for (unsigned i = 0; region->copies && i < region->copies->len; i++) {
		const struct gp_range *range = &g_array_index(region->copies, struct gp_range, i);

		for (unsigned node = gp_graph_from(graph, range->start);
		     node < graph->count && graph->nodes[node].address < range->end; node++)
			nodes[node].of_sibling = true;
	}
	GP_EACH(const struct gp_range, range, region->ranges) {
		for (unsigned node = gp_graph_from(graph, range->start);
		     node < graph->count && graph->nodes[node].address < range->end; node++) {
			nodes[node].own = nodes[node].inside = !analysis->states[node].claimed;
			nodes[node].of_sibling = false;
		}
	}
	analysis->first_anchor = graph->count;
	/* Its code for exceptions goes on with a pass, unless it has no other: it is in a handler.
	 */
	for (unsigned rank = graph->unreached; rank < graph->count; rank++)
		if (nodes[graph->order[rank]].own)
			analysis->first_reached = graph->unreached;
}

static void anchor(struct analysis *analysis, unsigned node)
{
	analysis->states[node].anchored = true;
	analysis->first_anchor = MIN(analysis->first_anchor, analysis->graph->nodes[node].rank);
}

/* A statement can start at an instruction that was moved there from another. */
static void anchor_statements(struct analysis *analysis, const GArray *statements)
{
	const struct gp_graph *graph = analysis->graph;

	GP_EACH(const uint64_t, address, statements) {
		unsigned node = gp_graph_node(graph, *address);

		for (int steps = 0; node < graph->count && steps < LONGEST_GAP; steps++, node++) {
			if (analysis->nodes[node].own)
				anchor(analysis, node);
			if (analysis->nodes[node].own ||
			    graph->nodes[node].instruction->flow != GP_FLOW_NEXT)
				break;
		}
	}
}

/* The copy's first instruction in the block of an entry; else the entry itself. */
static unsigned start_near(const struct analysis *analysis, const struct gp_region *region,
			   unsigned entry)
{
	const struct gp_graph *graph = analysis->graph;
	const struct gp_region_node *nodes = analysis->nodes;
	unsigned node = entry;

	while (!nodes[node].own && gp_graph_runs_on(graph, node) &&
	       !gp_addresses_contain(region->copies_entries, graph->nodes[node + 1].address))
		node++;
	if (!nodes[node].own)
		return entry;
	for (unsigned start = node;
	     start && nodes[start - 1].own && gp_graph_runs_on(graph, start - 1);) {
		/* What runs on from an earlier entry is the end of the call before. */
		if (nodes[--start].begins ||
		    gp_addresses_contain(region->copies_entries, graph->nodes[start].address))
			break;
		if (!start || !nodes[start - 1].own)
			return graph->nodes[start].predecessors > 1 ? node : start;
	}
	return node;
}

/* GCC's scheduler can move an entry past the copy's own calls, though never out of their block. */
static unsigned start_before_calls(const struct analysis *analysis, unsigned start)
{
	const struct gp_graph *graph = analysis->graph;

	for (unsigned node = start; node-- && !analysis->states[node].claimed;) {
		const struct gp_node *at = &graph->nodes[node];

		if (gp_instruction_is_call(at->instruction) && analysis->nodes[node].own &&
		    at->edges == 1 && graph->edges[at->first_edge] == node + 1 &&
		    at[1].predecessors == 1)
			start = node;
		else if (!gp_graph_runs_on(graph, node))
			break;
	}
	return start;
}

static void anchor_entries(struct analysis *analysis, const struct gp_region *region)
{
	const struct gp_graph *graph = analysis->graph;
	struct gp_region_node *nodes = analysis->nodes;

	GP_EACH(const uint64_t, address, region->copies_entries)
		if (gp_graph_node(graph, *address) != GP_NO_NODE)
			nodes[gp_graph_node(graph, *address)].sibling_begins = true;
	GP_EACH(const uint64_t, address, region->anchors) {
		unsigned node = gp_graph_node(graph, *address);

		if (node == GP_NO_NODE) {
			analysis->unclear_entry = true;
			continue;
		}
		nodes[node].sibling_begins = false;
		node = start_near(analysis, region, node);
		/* With more entries, a call before this one belongs to another. */
		if (region->anchors->len == 1)
			node = start_before_calls(analysis, node);
		/* With none of its code there, the entry may be on just one of the ways to this
		 * place. */
		analysis->unclear_entry |= !nodes[node].own && graph->nodes[node].predecessors > 1;
		nodes[node].own = nodes[node].inside = nodes[node].begins = true;
		analysis->nodes[node].restarts = analysis->states[node].claimed;
		analysis->has_entries = true;
		anchor(analysis, node);
	}
}

/* A loop that starts after the region's first statement is the region's own, not its caller's. */
static bool is_same_pass(const struct analysis *analysis, unsigned from, unsigned to)
{
	return gp_edge_is_forward(analysis->graph, from, to) ||
	       (analysis->nodes[to].own && !analysis->nodes[to].begins &&
		analysis->graph->nodes[to].rank > analysis->first_anchor);
}

static unsigned gap_from(const struct analysis *analysis, unsigned node)
{
	const struct gp_graph *graph = analysis->graph;
	const struct gp_node *at = &graph->nodes[node];
	unsigned gap = 0;

	if (analysis->nodes[node].own)
		return analysis->nodes[node].begins ? LONGEST_GAP : 0;
	if (at->leaves || !at->edges || analysis->states[node].claimed ||
	    analysis->nodes[node].of_sibling || analysis->nodes[node].sibling_begins ||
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

		analysis->nodes[node].inside |= from_inside[node] && states[node].gap < LONGEST_GAP;
		GP_EACH_SUCCESSOR(next, graph, node)
			from_inside[*next] |=
				analysis->nodes[node].inside && rank >= analysis->first_reached;
	}
}

/* Clang gives what it adds at the head of a loop line 0. */
static bool has_no_line(const struct analysis *analysis, unsigned node)
{
	const struct gp_node *at = &analysis->graph->nodes[node];
	struct gp_source_frame place;

	return !analysis->nodes[node].inside && !analysis->states[node].claimed && at->edges == 1 &&
	       !at->leaves && !gp_instruction_is_call(at->instruction) &&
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
	while (analysis->nodes[node].inside && length)
		analysis->nodes[path[--length]].inside = true;
}

static void bridge_loops(struct analysis *analysis)
{
	for (unsigned node = 0; node < analysis->graph->count; node++)
		GP_EACH_SUCCESSOR(next, analysis->graph, node)
			if (analysis->nodes[node].inside)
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

	if (!analysis->nodes[node].own || at->operation == GP_OP_NOP)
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
			after[*next] |= after[early] && gp_edge_is_forward(graph, early, *next);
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
			if (analysis->nodes[node].inside && analysis->nodes[*next].inside)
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
		analysis->nodes[node].inside = false;
		/* On a path of its own, and with no statements to go by, it may be a second copy.
		 */
		analysis->scattered |= piece->accesses || (piece->stores && !anchored) ||
				       piece->size > NEGLIGIBLE ||
				       (piece->size && !piece->related && !anchored);
	}
}

/* Keeps only what a span that begins at an entry can reach. */
static void drop_unreached(struct analysis *analysis)
{
	const struct gp_graph *graph = analysis->graph;
	g_autofree bool *reached = g_new0(bool, graph->count);
	struct gp_region_node *nodes = analysis->nodes;

	for (bool grew = true; grew;) {
		grew = false;
		for (unsigned rank = 0; rank < graph->count; rank++) {
			unsigned node = graph->order[rank];

			reached[node] |= nodes[node].begins;
			GP_EACH_SUCCESSOR(next, graph, node) {
				bool is_new =
					reached[node] && nodes[*next].inside && !reached[*next];

				reached[*next] |= is_new;
				grew |= is_new && !gp_edge_is_forward(graph, node, *next);
			}
		}
	}
	for (unsigned node = 0; node < graph->count; node++) {
		const struct gp_instruction *at = graph->nodes[node].instruction;

		analysis->scattered |= nodes[node].inside && !reached[node] &&
				       graph->nodes[node].rank >= analysis->first_reached &&
				       (gp_instruction_is_call(at) || at->stores);
		nodes[node].inside = reached[node];
	}
}

/*
 * An edge from inside to an entry starts the next call, unless it closes a loop that the function
 * itself starts with. Nothing says for sure which of the two a loop is.
 */
static void add_edge_to_entry(struct analysis *analysis, unsigned from, unsigned entry)
{
	bool forward = gp_edge_is_forward(analysis->graph, from, entry);

	analysis->unclear_entry |= !forward;
	analysis->nodes[entry].restarts |=
		forward || gp_loop_has_other_code(analysis->graph, analysis->nodes, from, entry);
}

static void find_borders(struct analysis *analysis)
{
	const struct gp_graph *graph = analysis->graph;
	struct gp_region_node *nodes = analysis->nodes;
	struct state *states = analysis->states;
	bool anywhere = !analysis->has_entries;
	unsigned own = 0, others = 0;

	nodes[graph->entry].begins |= anywhere && nodes[graph->entry].inside;
	for (unsigned rank = 0; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];
		const struct gp_region_node *from = &nodes[node];
		bool reached = rank >= analysis->first_reached;

		nodes[node].begins |=
			anywhere && reached && from->inside && !graph->nodes[node].predecessors;
		own += from->inside && from->own;
		others += from->inside && !from->own &&
			  graph->nodes[node].instruction->operation != GP_OP_NOP;
		GP_EACH_SUCCESSOR(next, graph, node) {
			struct gp_region_node *to = &nodes[*next];
			bool is_entry = !anywhere && to->begins;

			analysis->nodes[*next].ends |= from->inside && !to->inside;
			to->begins |= anywhere && reached && !from->inside && to->inside;
			if (is_entry && from->inside)
				add_edge_to_entry(analysis, node, *next);
			if (!reached || is_entry || !is_same_pass(analysis, node, *next))
				continue;
			states[*next].has_left |=
				!to->inside && (from->inside || states[node].has_left);
			analysis->scattered |= to->inside && states[node].has_left;
		}
	}
	analysis->scattered |= others > NEGLIGIBLE && others > own / 2;
}

static bool count_is_unclear(const struct analysis *analysis, const struct gp_region *region)
{
	bool begins = false;

	for (unsigned node = 0; node < analysis->graph->count; node++)
		begins |= analysis->nodes[node].begins;
	if (analysis->unclear_entry || !begins)
		return true;
	if (analysis->has_entries)
		return gp_has_unannounced_pass(analysis->graph, analysis->nodes);
	return analysis->scattered ||
	       (region->copies &&
		gp_passes_are_unclear(analysis->object, analysis->graph, analysis->nodes));
}

static void add_notes(const struct analysis *analysis, const struct gp_region *region,
		      const struct gp_copy *copy, struct gp_match *match)
{
	g_autofree char *place = gp_place_name(analysis->object, copy->address);

	if (count_is_unclear(analysis, region))
		gp_match_mark(match,
			      "the compiler scattered its code, so a span may not be one pass",
			      "the compiler scattered its code within %s: a span may be part of a "
			      "pass, or several passes",
			      place);
	if (region->copies &&
	    (analysis->slight || gp_may_be_vectorised(analysis->graph, analysis->nodes)))
		gp_match_mark(match, "the compiler may share its inlined code between calls",
			      "its copy in %s is %s, which the compiler may share between calls",
			      place, analysis->slight ? "a few instructions" : "vector code");
	if (analysis->scattered)
		gp_match_warn(match,
			      "the compiler scattered its code within %s: a span may leave out "
			      "some of it, or take in other work",
			      place);
	if (analysis->tail_calls)
		gp_match_warn(match, "its code in %s ends in a tail call, which is not counted",
			      place);
}

struct gp_copy *gp_add_region(struct gp_object *object, const struct gp_region *region,
			      unsigned flags, struct gp_match *match)
{
	uint64_t address = g_array_index(region->ranges, struct gp_range, 0).start;
	const struct gp_graph *graph = gp_graph_at(object, address);
	g_autofree struct gp_region_node *nodes =
		graph ? g_new0(struct gp_region_node, graph->count) : NULL;
	g_autofree struct state *states = graph ? g_new0(struct state, graph->count) : NULL;
	struct analysis analysis = { object, graph, nodes, states };
	struct gp_copy *copy;

	if (!graph || !graph->whole) {
		g_autofree char *place =
			gp_place_name(object, graph ? graph->function->address : address);

		gp_match_mark(match, "some of its code cannot be decoded",
			      "its code in %s cannot be decoded, and is not measured", place);
		return NULL;
	}
	mark_own(&analysis, region);
	if (region->copies)
		anchor_entries(&analysis, region);
	else if (region->anchors)
		anchor_statements(&analysis, region->anchors);
	fill_gaps(&analysis);
	bridge_loops(&analysis);
	drop_strays(&analysis);
	if (analysis.has_entries)
		drop_unreached(&analysis);
	find_borders(&analysis);
	analysis.unclear_entry |= !gp_move_borders(graph, nodes);
	for (unsigned node = 0; node < graph->count; node++)
		if (nodes[node].inside)
			g_hash_table_add(region->claimed, key_of(graph, node));
	copy = gp_match_add_copy(match, object, graph->function);
	copy->inlined = true;
	analysis.tail_calls = !gp_add_borders(object, graph, nodes, flags & GP_LOCATE_SPAN,
					      region->tail_calls, copy);
	add_notes(&analysis, region, copy, match);
	return copy;
}
