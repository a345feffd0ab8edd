/* The target can write anything in the arena, so each cell is copied and then checked. */
#include "engine/inline/call_trees.h"

#include "engine/inline/call_probes.h"
#include "locate/lookup.h"
#include "result/call_tree.h"
#include "symbols/names.h"

#include <inttypes.h>
#include <math.h>

#define CELLS ((uint32_t)GP_CHUNKS * GP_CHUNK_CELLS)
#define CALLER_ADDRESS ((UINT64_C(1) << GP_CALLER_OBJECT_SHIFT) - 1)
/* Some clocks step as seldom as this, which rounds each call up or down at random. */
#define CLOCK_STEP_NS 10
/* A path's first call runs trampolines that are in no cache, which no calibration sees. */
#define FIRST_CALL_NS 3000
/* A tree's probe takes about so many times what the calibration finds in a stretch. */
#define PROBE_STRETCHES 3
/* And it may take this share more or less, as the nodes come and go in the caches. */
#define PROBE_SCATTER 0.5

_Static_assert(GP_MOST_CALL_DEPTH <= GP_DEEPEST_TREE, "a result has room for any tree");

struct gp_tree_reader {
	const struct gp_plan *plan;
	struct gp_channel *channel;
	struct gp_patch_sets *sets;
	GPtrArray *trees;  /* struct gp_call_tree, by gate; or NULL */
	GHashTable *nodes; /* the index of a cell -> struct gp_call_node */
	GHashTable *names; /* struct gp_function -> its name, interned */
	bool finished;
};

struct gp_tree_reader *gp_tree_reader_new(const struct gp_plan *plan, struct gp_channel *channel,
					  struct gp_patch_sets *sets)
{
	struct gp_tree_reader *reader = g_new(struct gp_tree_reader, 1);

	*reader = (struct gp_tree_reader){ plan,
					   channel,
					   sets,
					   g_ptr_array_new_with_free_func(
						   (GDestroyNotify)gp_call_tree_free),
					   g_hash_table_new(NULL, NULL),
					   g_hash_table_new(NULL, NULL) };
	return reader;
}

void gp_tree_reader_free(struct gp_tree_reader *reader)
{
	if (!reader)
		return;
	g_ptr_array_unref(reader->trees);
	g_hash_table_unref(reader->nodes);
	g_hash_table_unref(reader->names);
	g_free(reader);
}

void gp_tree_reader_forget_cells(struct gp_tree_reader *reader)
{
	if (reader)
		g_hash_table_remove_all(reader->nodes);
}

static struct gp_cell copy_cell(const struct gp_tree_reader *reader, uint32_t index)
{
	struct gp_cell cell = reader->channel->arena->cells[index];

	__atomic_signal_fence(__ATOMIC_SEQ_CST); /* only the copy is looked at */
	return cell;
}

/* A clone is a copy of its function. A piece that was split off is called by it, and keeps its
 * suffix. */
static const char *name_of(struct gp_tree_reader *reader, struct gp_object *object,
			   struct gp_function *function)
{
	const char *symbol = function->symbol,
		   *known = g_hash_table_lookup(reader->names, function);
	g_autofree char *name = NULL;

	if (known)
		return known;
	symbol = gp_plainest_symbol(object, function->address) ?: symbol;
	if (!symbol)
		name = g_strdup_printf("%s:0x%" PRIx64, gp_object_file_name(object),
				       function->address);
	else if (gp_symbol_is_part(symbol) || gp_symbol_is_outlined(symbol))
		name = g_strdup(gp_function_name(function));
	else
		name = gp_source_name(symbol, false);
	known = g_intern_string(name);
	g_hash_table_insert(reader->names, function, (void *)known);
	return known;
}

static const char *path_of(const struct gp_object *object)
{
	return object ? g_intern_string(gp_object_path(object)) : NULL;
}

static const struct gp_called_function *numbered(const struct gp_tree_reader *reader,
						 uint64_t number)
{
	const GArray *all = gp_called_functions(reader->plan);

	return number - 1 < all->len &&
			       g_array_index(all, struct gp_called_function, number - 1).function
		       ? &g_array_index(all, struct gp_called_function, number - 1)
		       : NULL;
}

static struct gp_call_tree *tree_of(struct gp_tree_reader *reader, unsigned gate)
{
	const struct gp_plan *plan = reader->plan;

	if (gate >= reader->trees->len)
		g_ptr_array_set_size(reader->trees, (int)gate + 1);
	if (!reader->trees->pdata[gate])
		reader->trees->pdata[gate] =
			gp_call_tree_new(((const struct gp_gate *)plan->gates->pdata[gate])->name,
					 plan->events->len);
	return reader->trees->pdata[gate];
}

/* The node of what made a call, where the agent saw that the function of `above` did not. */
static struct gp_call_node *caller_node(struct gp_tree_reader *reader, struct gp_call_node *above,
					uint64_t caller)
{
	struct gp_object *object =
		gp_patch_sets_object(reader->sets, caller >> GP_CALLER_OBJECT_SHIFT);
	uint64_t address = caller & CALLER_ADDRESS;
	/* A call that does not return can be its function's last instruction. */
	struct gp_function *function = object ? gp_function_at(object, address - 1) : NULL;
	struct gp_call_key key = { g_intern_static_string("[unknown code]"), path_of(object),
				   GP_CALLS_UNCOUNTED };

	if (object && gp_is_signal_return(object, address))
		key.name = g_intern_static_string("[signal]");
	else if (function)
		key.name = name_of(reader, object, function);
	/* A cold part has the name of its function, or none. */
	if (function && !gp_is_signal_return(object, address) && key.object == above->object &&
	    (key.name == above->name || gp_function_is_fragment(object, function)))
		return above;
	return gp_call_node_child(above, key);
}

/* NOLINTNEXTLINE(misc-no-recursion): `steps` bounds it */
static struct gp_call_node *node_of(struct gp_tree_reader *reader, uint32_t index, unsigned steps)
{
	struct gp_call_node *node = g_hash_table_lookup(reader->nodes, GUINT_TO_POINTER(index));
	const struct gp_called_function *called;
	struct gp_cell cell;

	if (node || index >= CELLS || steps > GP_MOST_CALL_DEPTH)
		return node;
	cell = copy_cell(reader, index);
	if (cell.kind != GP_CELL_CALL || cell.event || cell.gate >= reader->plan->gates->len)
		return NULL;
	called = numbered(reader, cell.key ? cell.key : cell.call.root_function);
	if (!cell.key) {
		node = tree_of(reader, cell.gate)->root;
		node->object = called ? path_of(called->object) : node->object;
	} else if (called && (node = node_of(reader, cell.row, steps + 1))) {
		struct gp_call_key key = { name_of(reader, called->object, called->function),
					   path_of(called->object),
					   cell.call.flags & GP_CALL_RECURSIVE ? GP_CALLS_RECURSIVE
									       : GP_CALLS_PLAIN };

		node = cell.call.caller ? caller_node(reader, node, cell.call.caller) : node;
		node = node ? gp_call_node_child(node, key) : NULL;
	}
	g_hash_table_insert(reader->nodes, GUINT_TO_POINTER(index), node);
	return node;
}

static const char *mark_of(uint32_t flags)
{
	if (flags & GP_CALL_TRUNCATED)
		return "the tree reached its limit of nodes or depth, so some calls below are not "
		       "counted";
	if (flags & GP_CALL_INTERRUPTED)
		return "a signal handler interrupted a probe, and the calls that it made then are "
		       "not counted";
	if (flags & GP_CALL_LOST_RETURN)
		return "it returned to code that cannot be patched, so it may hold some of its "
		       "caller's time and calls";
	return NULL;
}

bool gp_tree_reader_add(struct gp_tree_reader *reader, uint32_t index)
{
	struct gp_call_node *node;
	struct gp_cell cell;
	double self, error;

	if (!reader)
		return false;
	cell = copy_cell(reader, index);
	node = node_of(reader, cell.event ? cell.row : index, 0);
	if (!node || cell.event >= reader->plan->events->len)
		return false;
	self = (double)cell.call.self / (1U << GP_FRACTION_BITS);
	if (cell.event) {
		node->amounts[cell.event].self += self;
		return true;
	}
	error = FIRST_CALL_NS + fabs((double)cell.call.error) / (1U << GP_FRACTION_BITS) +
		CLOCK_STEP_NS * sqrt((double)cell.call.calls);
	node->calls += (double)cell.call.calls;
	node->mark = node->mark ? node->mark : mark_of(cell.call.flags);
	for (unsigned event = 0; event < reader->plan->events->len; event++) {
		if (event && !(reader->channel->control->clocks >> event & 1))
			continue;
		node->amounts[event].self += self;
		node->amounts[event].self_error += error;
	}
	return true;
}

/*
 * Where probes take most of a node's time, the thread is also preempted mostly in them, and that
 * wait is none of the function's. `cpu_clock` is the event that shows it, or 0.
 */
/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static void add_probe_errors(const struct gp_tree_reader *reader, struct gp_call_node *node,
			     unsigned cpu_clock)
{
	double probes = node->calls, cpu_ns = node->amounts[cpu_clock].self, cost_ns;

	for (unsigned i = 0; i < node->children->len; i++) {
		probes += ((const struct gp_call_node *)node->children->pdata[i])->calls;
		add_probe_errors(reader, node->children->pdata[i], cpu_clock);
	}
	cost_ns = probes * PROBE_STRETCHES * (double)GP_PEEK(reader->channel->arena->costs[0]) /
		  (1U << GP_FRACTION_BITS);
	if (node->kind != GP_CALLS_PLAIN || cost_ns <= 0)
		return;
	for (unsigned event = 0; event < reader->plan->events->len; event++)
		if (!event || reader->channel->control->clocks >> event & 1)
			node->amounts[event].self_error += PROBE_SCATTER * cost_ns;
	node->amounts[0].self_error +=
		MAX(node->amounts[0].self - cpu_ns, 0) * cost_ns / (cost_ns + MAX(cpu_ns, 0));
}

static void list_unprobed(struct gp_tree_reader *reader, struct gp_call_tree *tree)
{
	GP_EACH(const struct gp_called_function, called, gp_called_functions(reader->plan))
		if (called->refusal)
			gp_call_tree_add_unprobed(
				tree, (struct gp_unprobed){
					      called->function ? name_of(reader, called->object,
									 called->function)
							       : NULL,
					      path_of(called->object), called->refusal });
}

GPtrArray *gp_tree_reader_trees(struct gp_tree_reader *reader)
{
	uint32_t cpu_clocks = reader->channel->control->clocks & ~1U;

	for (unsigned i = 0; !reader->finished && i < reader->plan->gates->len; i++) {
		/* A glob's many gates that never opened need no tree, but a result needs one. */
		bool is_first =
			((const struct gp_gate *)reader->plan->gates->pdata[i])->guard < 0 &&
			!reader->trees->len;

		if (!is_first && (i >= reader->trees->len || !reader->trees->pdata[i]))
			continue;
		add_probe_errors(reader, tree_of(reader, i)->root,
				 cpu_clocks ? __builtin_ctz(cpu_clocks) : 0);
		gp_call_tree_tidy(tree_of(reader, i));
		list_unprobed(reader, tree_of(reader, i));
	}
	reader->finished = true;
	return g_ptr_array_ref(reader->trees);
}
