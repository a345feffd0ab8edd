/* The target can write anything in the arena, so each cell is copied and then checked. */
#include "engine/inline/call_trees.h"

#include "engine/inline/call_times.h"
#include "engine/inline/called_functions.h"

#define CELLS ((uint32_t)GP_CHUNKS * GP_CHUNK_CELLS)

_Static_assert(GP_MOST_CALL_DEPTH <= GP_DEEPEST_TREE, "a result has room for any tree");

/* Where a cell's counts go: to one node in each gate that is open on its path. */
struct places {
	bool is_left_out; /* by --budget */
	unsigned count;
	struct place {
		uint32_t gate;
		bool is_paused;
		struct gp_call_node *node;
	} list[];
};

struct gp_tree_reader {
	const struct gp_plan *plan;
	struct gp_channel *channel;
	GPtrArray *trees;   /* struct gp_call_tree, by gate; or NULL */
	GHashTable *places; /* the index of a cell -> struct places */
	struct gp_call_times *times;
};

struct gp_tree_reader *gp_tree_reader_new(const struct gp_plan *plan, struct gp_channel *channel)
{
	struct gp_tree_reader *reader = g_new(struct gp_tree_reader, 1);

	*reader = (struct gp_tree_reader){
		plan, channel, g_ptr_array_new_with_free_func((GDestroyNotify)gp_call_tree_free),
		g_hash_table_new_full(NULL, NULL, NULL, g_free), gp_call_times_new(channel)
	};
	return reader;
}

void gp_tree_reader_free(struct gp_tree_reader *reader)
{
	if (!reader)
		return;
	g_ptr_array_unref(reader->trees);
	g_hash_table_unref(reader->places);
	gp_call_times_free(reader->times);
	g_free(reader);
}

void gp_tree_reader_forget_cells(struct gp_tree_reader *reader)
{
	if (reader)
		g_hash_table_remove_all(reader->places);
}

static struct gp_cell copy_cell(const struct gp_tree_reader *reader, uint32_t index)
{
	struct gp_cell cell = reader->channel->arena->cells[index];

	__atomic_signal_fence(__ATOMIC_SEQ_CST); /* only the copy is looked at */
	return cell;
}

static enum gp_node_kind kind_of(const struct gp_cell *cell)
{
	return MIN(cell->key >> GP_NODE_ID_BITS, GP_NODE_KINDS);
}

static uint32_t id_of(const struct gp_cell *cell)
{
	return cell->key & ((1U << GP_NODE_ID_BITS) - 1);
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

static bool step_into_call(struct gp_tree_reader *reader, struct places *places,
			   const struct gp_cell *cell)
{
	struct gp_call_key key = gp_called_key(reader->plan, kind_of(cell), id_of(cell));

	if (cell->call.flags & GP_CALL_RECURSIVE)
		key.kind = GP_CALLS_RECURSIVE;
	for (struct place *place = places->list; place < places->list + places->count; place++)
		if (!key.name ||
		    (!place->is_paused && !(place->node = gp_call_node_child(place->node, key))))
			return false;
	return true;
}

static bool step_over_boundary(struct gp_tree_reader *reader, struct places *places,
			       const struct gp_cell *cell)
{
	enum gp_node_kind kind = kind_of(cell);
	struct place *place = places->list, *end = place + places->count;

	if (kind >= GP_NODE_KINDS ||
	    (kind != GP_NODE_LEFT_OUT && id_of(cell) >= reader->plan->gates->len))
		return false;
	while (place < end && place->gate != id_of(cell))
		place++;
	places->is_left_out |= kind == GP_NODE_LEFT_OUT;
	if (kind == GP_NODE_OPEN) {
		places->count += place == end;
		*place = (struct place){ id_of(cell), false, tree_of(reader, id_of(cell))->root };
	} else if (kind == GP_NODE_CLOSE && place < end) {
		*place = places->list[--places->count];
	} else if ((kind == GP_NODE_PAUSE || kind == GP_NODE_RESUME) && place < end) {
		place->is_paused = kind == GP_NODE_PAUSE;
	}
	for (unsigned i = 0; places->is_left_out && i < places->count; i++)
		places->list[i].node = gp_call_node_child(
			tree_of(reader, places->list[i].gate)->root, gp_left_out_key());
	return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): `steps` bounds it */
static const struct places *places_of(struct gp_tree_reader *reader, uint32_t index, unsigned steps)
{
	static const struct places none;
	struct places *places = g_hash_table_lookup(reader->places, GUINT_TO_POINTER(index));
	const struct places *above;
	struct gp_cell cell;
	size_t bytes;

	if (places || index >= CELLS || steps > GP_MOST_CALL_DEPTH)
		return places;
	cell = copy_cell(reader, index);
	if (cell.kind != GP_CELL_CALL || cell.event)
		return NULL;
	if (kind_of(&cell) == GP_NODE_GROUND)
		return &none;
	above = places_of(reader, cell.row, steps + 1);
	if (!above)
		return NULL;
	bytes = sizeof(*above) + above->count * sizeof(above->list[0]);
	places = memcpy(g_malloc(bytes + sizeof(above->list[0])), above, bytes);
	if (!(kind_of(&cell) < GP_NODE_GROUND ? step_into_call : step_over_boundary)(reader, places,
										     &cell))
		g_clear_pointer(&places, g_free);
	g_hash_table_insert(reader->places, GUINT_TO_POINTER(index), places);
	return places;
}

static void add_calls(struct gp_tree_reader *reader, const struct place *place,
		      const struct gp_cell *cell)
{
	struct gp_call_node *node = place->node, *root = node->tree->root;
	bool is_root = kind_of(cell) == GP_NODE_OPEN && id_of(cell) == place->gate;

	if (is_root) {
		root->calls += (double)cell->call.calls;
		root->object =
			gp_called_key(reader->plan, GP_NODE_CALL, cell->call.root_function).object
				?: root->object;
	}
	if ((kind_of(cell) <= GP_NODE_LEFT_OUT || (is_root && node != root)) &&
	    node->kind != GP_CALLS_UNCOUNTED)
		node->calls += (double)cell->call.calls;
	if (cell->call.flags & GP_CALL_TRUNCATED)
		node->mark =
			"the tree reached its limit of nodes or depth, so some calls below are "
			"not counted";
}

static void add_event(const struct gp_tree_reader *reader, struct gp_call_node *node,
		      const struct gp_cell *cell)
{
	const struct gp_control_file *control = reader->channel->control;

	if (cell->event != control->soft_cell_event) {
		node->amounts[cell->event].self +=
			(double)cell->call.self / (1U << GP_FRACTION_BITS);
		return;
	}
	for (unsigned kind = 0; kind < GP_SOFT_EVENTS; kind++)
		for (uint32_t events = control->soft_events[kind]; events; events &= events - 1)
			node->amounts[__builtin_ctz(events)].self += (double)cell->call.soft[kind];
}

bool gp_tree_reader_add(struct gp_tree_reader *reader, uint32_t index)
{
	const struct places *places;
	struct gp_cell cell;

	if (!reader)
		return false;
	cell = copy_cell(reader, index);
	places = places_of(reader, cell.event ? cell.row : index, 0);
	if (!places || cell.event >= reader->plan->events->len)
		return false;
	for (unsigned i = 0; i < places->count; i++) {
		struct gp_call_node *node = places->list[i].node;

		if (places->list[i].is_paused)
			continue;
		if (!cell.event)
			add_calls(reader, &places->list[i], &cell);
		while (!gp_call_kind_has_self(node->kind))
			node = node->parent;
		if (cell.event)
			add_event(reader, node, &cell);
		else
			gp_call_times_add(reader->times, node, &cell.call);
	}
	return true;
}

void gp_tree_reader_finish(struct gp_tree_reader *reader, double tick_ns)
{
	for (unsigned i = 0; i < reader->plan->gates->len; i++) {
		/* A glob's many gates that never opened need no tree, but a result needs one. */
		bool is_first =
			((const struct gp_gate *)reader->plan->gates->pdata[i])->guard < 0 &&
			!reader->trees->len;

		if (is_first || (i < reader->trees->len && reader->trees->pdata[i]))
			gp_call_times_settle(reader->times, tree_of(reader, i), tick_ns);
	}
}

GPtrArray *gp_tree_reader_trees(struct gp_tree_reader *reader)
{
	return g_ptr_array_ref(reader->trees);
}
