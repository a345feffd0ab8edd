/*
 * Finding a Rust future's state in the code that polls it.
 *
 * The state is a byte of the future. A poll starts by reading it, to know where to go on, and
 * ends by writing it. Debug information seldom says where an inlined future is, and its ranges
 * have ragged edges, so an inlined poll is delimited by those accesses:
 *
 *	host	movb $0, state		the future is made
 *	own	...			BEGIN: the compiler knows that this is the first poll
 *	own	movzbl state		BEGIN: any later one
 *	own	...
 *	own	movb $3, state
 *	host	...			END
 */
#include "locate/coroutines.h"

#include "locate/dwarf_index.h"
#include "locate/pointers.h"

#include <dwarf.h>

#define LONGEST_PROLOGUE 64 /* instructions */
#define MOST_BEFORE_READ 4  /* of an inlined poll's own instructions, before it reads the state */

struct place {
	bool own;    /* the debug information gives it to the copy */
	bool direct; /* and to nothing that was inlined into that */
	bool bound;  /* every way on from here ends the poll, with no call of the host's before */
	bool idle;   /* control can come here while no poll is running */
	bool begins;
};

struct poll {
	struct gp_object *object;
	const struct gp_graph *graph;
	struct gp_pointers *pointers;
	struct place *places;
	struct gp_pointer state;
};

static const struct gp_instruction *instruction_at(const struct poll *poll, unsigned node)
{
	return poll->graph->nodes[node].instruction;
}

static bool reads_byte(const struct gp_instruction *at)
{
	return at->has_memory && at->access_size == 1 && !at->stores &&
	       at->operation != GP_OP_ADDRESS;
}

static bool touches_state(const struct poll *poll, unsigned node)
{
	return instruction_at(poll, node)->access_size == 1 &&
	       gp_pointers_equal(gp_pointer_accessed(poll->pointers, node), poll->state);
}

/* The constant is the last byte of an x86-64 instruction, and arm64 has no other than 0. */
static bool makes_future(const struct poll *poll, unsigned node)
{
	const struct gp_instruction *at = instruction_at(poll, node);

	return at->stores && touches_state(poll, node) && at->source == GP_NO_REGISTER &&
	       (gp_object_isa(poll->object) != &gp_isa_x86_64 ||
		!*gp_object_bytes(poll->object, gp_instruction_end(at) - 1, 1));
}

static bool ends_poll(const struct poll *poll, unsigned node)
{
	return instruction_at(poll, node)->stores && touches_state(poll, node) &&
	       !makes_future(poll, node);
}

bool gp_find_future_state(struct gp_object *object, uint64_t entry, struct gp_operand *out,
			  unsigned *stores)
{
	const struct gp_graph *graph = gp_graph_at(object, entry);
	g_autoptr(gp_pointers) pointers = graph ? gp_pointers_new(object, graph) : NULL;
	struct poll poll = { object, graph, pointers };

	*stores = 0;
	if (!graph)
		return false;
	/* A large frame is probed by a loop, or by a call, which keeps the arguments. */
	for (unsigned node = graph->entry;
	     node < MIN(graph->count, graph->entry + LONGEST_PROLOGUE) && !poll.state.root; node++)
		if (reads_byte(instruction_at(&poll, node)))
			poll.state = gp_pointer_accessed(pointers, node);
	for (unsigned node = 0; node < graph->count; node++)
		*stores += ends_poll(&poll, node);
	return gp_pointer_operand(pointers, gp_graph_node(graph, entry), poll.state, out) &&
	       out->reg != gp_object_isa(object)->stack_pointer;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the source's blocks */
static void mark_ranges(struct poll *poll, Dwarf_Die *die, unsigned depth)
{
	g_autoptr(GArray) ranges = gp_ranges_new();
	bool is_copy = dwarf_tag(die) == DW_TAG_inlined_subroutine;
	Dwarf_Die child;

	if (is_copy)
		gp_ranges_add_die(ranges, die);
	GP_EACH(const struct gp_range, range, ranges) {
		for (unsigned node = gp_graph_from(poll->graph, range->start);
		     node < poll->graph->count && poll->graph->nodes[node].address < range->end;
		     node++) {
			poll->places[node].own = true;
			poll->places[node].direct = !depth;
		}
	}
	if ((is_copy && depth) || depth == GP_DEEPEST_SCOPE || dwarf_child(die, &child))
		return;
	do
		mark_ranges(poll, &child, depth + 1);
	while (!dwarf_siblingof(&child, &child));
}

/* A call that panics does not come back, though the graph has it run on into whatever follows. */
static bool may_not_return(const struct poll *poll, unsigned node)
{
	return gp_instruction_is_call(instruction_at(poll, node)) &&
	       (node + 1 == poll->graph->count || poll->graph->nodes[node + 1].predecessors > 1 ||
		!poll->places[node + 1].own);
}

static void find_bound(struct poll *poll)
{
	const struct gp_graph *graph = poll->graph;
	bool changed = true;

	for (unsigned node = 0; node < graph->count; node++)
		poll->places[node].bound = !graph->nodes[node].leaves &&
					   !makes_future(poll, node) &&
					   (poll->places[node].own ||
					    !gp_instruction_is_call(instruction_at(poll, node)));
	while (changed) {
		changed = false;
		for (unsigned rank = graph->count; rank--;) {
			unsigned node = graph->order[rank];

			if (!poll->places[node].bound || ends_poll(poll, node) ||
			    may_not_return(poll, node))
				continue;
			GP_EACH_SUCCESSOR(next, graph, node)
				poll->places[node].bound &= poll->places[*next].bound;
			changed |= !poll->places[node].bound;
		}
	}
}

/* Whether the host has yet to store an argument in the future. */
static bool is_being_made(const struct poll *poll, unsigned node)
{
	for (; gp_graph_runs_on(poll->graph, node) && !touches_state(poll, node); node++)
		if (!poll->places[node].own && instruction_at(poll, node)->stores &&
		    gp_pointer_accessed(poll->pointers, node).root == poll->state.root)
			return true;
	return false;
}

static bool can_begin(const struct poll *poll, unsigned node)
{
	struct gp_operand unused;

	return poll->places[node].own && poll->places[node].bound && !is_being_made(poll, node) &&
	       !gp_why_unprobeable(poll->graph->nodes[node].body, instruction_at(poll, node)) &&
	       gp_pointer_operand(poll->pointers, node, poll->state, &unused);
}

/* Returns false if some of the copy's work can be reached without passing a BEGIN. */
static bool find_beginnings(struct poll *poll)
{
	const struct gp_graph *graph = poll->graph;
	g_autoptr(GArray) pending = gp_addresses_new();
	bool any = false;

	gp_addresses_add(pending, graph->entry);
	for (unsigned node = 0; node < graph->count; node++) {
		poll->places[node].idle = poll->places[node].begins = false;
		if (ends_poll(poll, node) && node + 1 < graph->count)
			gp_addresses_add(pending, node + 1);
	}
	for (unsigned i = 0; i < pending->len; i++) {
		unsigned node = g_array_index(pending, uint64_t, i);
		struct place *place = &poll->places[node];

		if (place->idle)
			continue;
		place->idle = true;
		any |= place->begins = can_begin(poll, node);
		if (place->begins)
			continue;
		if (place->own &&
		    (gp_instruction_is_call(instruction_at(poll, node)) || ends_poll(poll, node)))
			return false;
		/* Only the host's own panics run on into the copy with a call. */
		if (gp_instruction_is_call(instruction_at(poll, node)) && node + 1 < graph->count &&
		    poll->places[node + 1].own && !can_begin(poll, node + 1))
			continue;
		GP_EACH_SUCCESSOR(next, graph, node)
			gp_addresses_add(pending, *next);
	}
	return any;
}

/* Whether the state is read right after a BEGIN. */
static bool reads_state_first(const struct poll *poll, unsigned node)
{
	for (unsigned i = 0; i <= MOST_BEFORE_READ && node + i < poll->graph->count; i++) {
		const struct gp_instruction *at = instruction_at(poll, node + i);

		if (reads_byte(at) && touches_state(poll, node + i))
			return true;
		if (at->flow != GP_FLOW_NEXT)
			break;
	}
	return false;
}

/* Whether the byte that `node` reads behaves as the state does. */
static bool try_state(struct poll *poll, unsigned node)
{
	bool is_written = false, is_read_first = false;

	poll->state = gp_pointer_accessed(poll->pointers, node);
	for (unsigned each = 0; each < poll->graph->count; each++)
		is_written |= poll->places[each].own && ends_poll(poll, each);
	if (!is_written)
		return false;
	find_bound(poll);
	if (!find_beginnings(poll))
		return false;
	for (unsigned each = 0; each < poll->graph->count; each++)
		is_read_first |= poll->places[each].begins && reads_state_first(poll, each);
	return is_read_first;
}

/* The first instruction that can be probed once the state is written. */
static const struct gp_instruction *end_after(const struct poll *poll, unsigned node)
{
	while (++node < poll->graph->count) {
		if (!gp_why_unprobeable(poll->graph->nodes[node].body, instruction_at(poll, node)))
			return instruction_at(poll, node);
		if (instruction_at(poll, node)->flow != GP_FLOW_NEXT)
			break;
	}
	return NULL;
}

static void add_sites(const struct poll *poll, struct gp_copy *copy)
{
	bool is_made = false;

	for (unsigned node = 0; node < poll->graph->count; node++)
		is_made |= makes_future(poll, node);
	for (unsigned node = 0; node < poll->graph->count; node++) {
		struct gp_site site;

		if (!poll->places[node].begins)
			continue;
		site = gp_border_at(poll->object, GP_SITE_BEGIN, instruction_at(poll, node));
		/* The compiler may leave out the store of a state that nothing would read. */
		site.turn = is_made || reads_state_first(poll, node) ? GP_TURN_POLLS
								     : GP_TURN_POLLS_FIRST;
		gp_pointer_operand(poll->pointers, node, poll->state, &site.coroutine);
		g_array_append_val(copy->sites, site);
	}
	for (unsigned node = 0; node < poll->graph->count; node++) {
		const struct gp_instruction *end = poll->places[node].bound && ends_poll(poll, node)
							   ? end_after(poll, node)
							   : NULL;
		struct gp_site site;

		if (!end)
			continue;
		site = gp_border_at(poll->object, GP_SITE_END, end);
		g_array_append_val(copy->sites, site);
	}
}

static struct gp_copy *add_copy(struct gp_object *object, const struct gp_graph *graph,
				uint64_t instance, struct gp_match *match)
{
	g_autoptr(gp_pointers) pointers = gp_pointers_new(object, graph);
	g_autofree struct place *places = g_new0(struct place, graph->count);
	struct poll poll = { object, graph, pointers, places };
	struct gp_copy *copy;

	mark_ranges(&poll, &gp_instance(object, instance)->die, 0);
	for (unsigned rank = graph->unreached; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];

		if (!places[node].direct || !reads_byte(instruction_at(&poll, node)) ||
		    !try_state(&poll, node))
			continue;
		copy = gp_match_add_copy(match, object, graph->function);
		copy->inlined = copy->is_coroutine = true;
		copy->instance = instance + 1;
		add_sites(&poll, copy);
		return copy;
	}
	return NULL;
}

struct gp_copy *gp_add_inlined_future(struct gp_object *object, uint64_t instance,
				      struct gp_match *match)
{
	const struct gp_graph *graph = gp_graph_at(object, gp_instance_address(object, instance));
	struct gp_graph *narrow = graph && graph->whole ? gp_graph_narrow(object, graph) : NULL;
	struct gp_copy *copy = narrow ? add_copy(object, narrow, instance, match) : NULL;

	g_clear_pointer(&narrow, gp_narrow_graph_free);
	return copy;
}
