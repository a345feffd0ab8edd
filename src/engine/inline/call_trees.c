/* The target can write anything in the arena, so each cell is copied and then checked. */
#include "engine/inline/call_trees.h"

#include "base/array.h"
#include "engine/inline/call_times.h"
#include "engine/inline/called_functions.h"

#define CELLS ((uint32_t)GP_CHUNKS * GP_CHUNK_CELLS)

_Static_assert(GP_MOST_CALL_DEPTH <= GP_DEEPEST_TREE, "a result has room for any tree");

/* Where a cell's counts go: to one node in each gate that is open on its path, and in its row. */
struct places {
	bool is_left_out; /* by --budget */
	uint32_t opened;  /* the gate that the cell opens, if it is an opening */
	unsigned count;
	struct place {
		uint32_t gate;
		bool is_paused;
		struct gp_call_node *node;
	} list[];
};

/* A cell with GP_CALL_UNPROBED. */
struct unprobed {
	struct gp_call_node *node;
	uint32_t parent; /* the index of that cell */
	double calls, pace;
};

struct gp_tree_reader {
	const struct gp_plan *plan;
	struct gp_channel *channel;
	struct gp_tree_rows rows;
	GPtrArray *trees;	  /* struct gp_call_tree */
	GHashTable *trees_by_row; /* struct gp_tally_row -> one of those */
	GHashTable *places;	  /* the index of a cell -> struct places */
	struct gp_call_times *times;
	GArray *unprobed;
	GHashTable *paces; /* the index of a cell -> what its children add to its pace */
};

struct gp_tree_reader *gp_tree_reader_new(const struct gp_plan *plan, struct gp_channel *channel,
					  struct gp_tree_rows rows)
{
	struct gp_tree_reader *reader = g_new(struct gp_tree_reader, 1);

	*reader = (struct gp_tree_reader){ plan,
					   channel,
					   rows,
					   g_ptr_array_new_with_free_func(
						   (GDestroyNotify)gp_call_tree_free),
					   g_hash_table_new(NULL, NULL),
					   g_hash_table_new_full(NULL, NULL, NULL, g_free),
					   gp_call_times_new(channel),
					   GP_ARRAY_OF(struct unprobed),
					   g_hash_table_new(NULL, NULL) };
	return reader;
}

void gp_tree_reader_free(struct gp_tree_reader *reader)
{
	if (!reader)
		return;
	g_ptr_array_unref(reader->trees);
	g_hash_table_unref(reader->trees_by_row);
	g_hash_table_unref(reader->places);
	g_array_unref(reader->unprobed);
	g_hash_table_unref(reader->paces);
	gp_call_times_free(reader->times);
	g_free(reader);
}

static struct gp_cell copy_cell(const struct gp_tree_reader *reader, uint32_t index)
{
	struct gp_cell cell = reader->channel->arena->cells[index];

	__atomic_signal_fence(__ATOMIC_SEQ_CST); /* only the copy is looked at */
	return cell;
}

/* A leaf that has lost its probes is taken to keep up with its parent's pace. */
static void add_unseen_calls(struct gp_tree_reader *reader, const struct unprobed *leaf)
{
	intptr_t of_children =
		(intptr_t)g_hash_table_lookup(reader->paces, GUINT_TO_POINTER(leaf->parent));
	double pace = (double)copy_cell(reader, leaf->parent).call.calls + (double)of_children;

	gp_call_times_add_unseen(reader->times, leaf->node,
				 leaf->pace > 0 && pace > leaf->pace
					 ? leaf->calls * (pace - leaf->pace) / leaf->pace
					 : 0);
}

static void add_to_pace(struct gp_tree_reader *reader, uint32_t parent, int64_t calls)
{
	void *key = GUINT_TO_POINTER(parent);

	g_hash_table_insert(
		reader->paces, key,
		GSIZE_TO_POINTER(GPOINTER_TO_SIZE(g_hash_table_lookup(reader->paces, key)) +
				 calls));
}

void gp_tree_reader_forget_cells(struct gp_tree_reader *reader)
{
	if (!reader)
		return;
	GP_EACH(const struct unprobed, leaf, reader->unprobed)
		add_unseen_calls(reader, leaf);
	g_array_set_size(reader->unprobed, 0);
	g_hash_table_remove_all(reader->paces);
	g_hash_table_remove_all(reader->places);
}

static enum gp_node_kind kind_of(const struct gp_cell *cell)
{
	return MIN(cell->key >> GP_NODE_ID_BITS, GP_NODE_KINDS);
}

static uint32_t id_of(const struct gp_cell *cell)
{
	return cell->key & ((1U << GP_NODE_ID_BITS) - 1);
}

static bool is_opening(const struct gp_cell *cell)
{
	return kind_of(cell) == GP_NODE_OPEN || kind_of(cell) == GP_NODE_OPEN_ROW;
}

static struct gp_call_tree *tree_of(struct gp_tree_reader *reader, struct gp_tally_row *row)
{
	const struct gp_gate *gate = reader->plan->gates->pdata[row->gate];
	struct gp_call_tree *tree = g_hash_table_lookup(reader->trees_by_row, row);

	if (!tree) {
		tree = gp_call_tree_new(gate->name, reader->plan->events->len);
		g_ptr_array_add(reader->trees, tree);
		g_hash_table_insert(reader->trees_by_row, row, tree);
	}
	return tree;
}

static struct gp_tally_row *row_of_gate(const struct gp_tree_reader *reader, uint32_t gate)
{
	return gate < reader->plan->gates->len ? gp_tally_row(reader->rows.tally, gate, NULL)
					       : NULL;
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

static void close_places(struct places *places, uint32_t gate)
{
	for (unsigned i = places->count; i-- > 0;)
		if (places->list[i].gate == gate)
			places->list[i] = places->list[--places->count];
}

static bool open_places(struct gp_tree_reader *reader, struct places *places,
			const struct gp_cell *cell)
{
	struct gp_tally_row *row =
		kind_of(cell) == GP_NODE_OPEN
			? row_of_gate(reader, id_of(cell))
			: reader->rows.of_cell(reader->rows.context, id_of(cell));

	if (!row)
		return false;
	places->opened = row->gate;
	close_places(places, row->gate);
	places->list[places->count++] =
		(struct place){ row->gate, false,
				tree_of(reader, row_of_gate(reader, row->gate))->root };
	if (row->keyed)
		places->list[places->count++] =
			(struct place){ row->gate, false, tree_of(reader, row)->root };
	return true;
}

static bool step_over_boundary(struct gp_tree_reader *reader, struct places *places,
			       const struct gp_cell *cell)
{
	enum gp_node_kind kind = kind_of(cell);

	if (is_opening(cell) ? !open_places(reader, places, cell)
			     : kind >= GP_NODE_KINDS || (kind != GP_NODE_LEFT_OUT &&
							 id_of(cell) >= reader->plan->gates->len))
		return false;
	if (kind == GP_NODE_CLOSE)
		close_places(places, id_of(cell));
	places->is_left_out |= kind == GP_NODE_LEFT_OUT;
	for (struct place *place = places->list; place < places->list + places->count; place++) {
		if ((kind == GP_NODE_PAUSE || kind == GP_NODE_RESUME) && place->gate == id_of(cell))
			place->is_paused = kind == GP_NODE_PAUSE;
		if (places->is_left_out)
			place->node =
				gp_call_node_child(place->node->tree->root, gp_left_out_key());
	}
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
	places = memcpy(g_malloc(bytes + 2 * sizeof(above->list[0])), above, bytes);
	if (!(kind_of(&cell) < GP_NODE_GROUND ? step_into_call : step_over_boundary)(reader, places,
										     &cell))
		g_clear_pointer(&places, g_free);
	g_hash_table_insert(reader->places, GUINT_TO_POINTER(index), places);
	return places;
}

static void add_calls(struct gp_tree_reader *reader, const struct place *place,
		      const struct gp_cell *cell, bool is_root)
{
	struct gp_call_node *node = place->node, *root = node->tree->root;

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
			add_calls(reader, &places->list[i], &cell,
				  is_opening(&cell) && places->opened == places->list[i].gate);
		while (!gp_call_kind_has_self(node->kind))
			node = node->parent;
		if (cell.event)
			add_event(reader, node, &cell);
		else
			gp_call_times_add(reader->times, node, &cell.call);
		if (!cell.event && cell.call.flags & GP_CALL_UNPROBED && cell.row < CELLS &&
		    node == places->list[i].node)
			g_array_append_vals(reader->unprobed,
					    &(struct unprobed){ node, cell.row,
								(double)cell.call.calls,
								cell.call.pace },
					    1);
	}
	if (!cell.event && reader->channel->control->budget_share)
		add_to_pace(reader, cell.row, gp_pace_of_child(kind_of(&cell), &cell.call));
	return true;
}

void gp_tree_reader_finish(struct gp_tree_reader *reader, double tick_ns)
{
	GHashTableIter iterator;
	void *row, *tree;

	/* A glob's many gates that never opened need no tree, but a result needs one. */
	for (unsigned i = 0; i < reader->plan->gates->len && !reader->trees->len; i++)
		if (((const struct gp_gate *)reader->plan->gates->pdata[i])->guard < 0)
			tree_of(reader, row_of_gate(reader, i));
	g_hash_table_iter_init(&iterator, reader->trees_by_row);
	while (g_hash_table_iter_next(&iterator, &row, &tree)) {
		gp_call_times_settle(reader->times, tree, tick_ns);
		((struct gp_tally_row *)row)->tree = tree;
	}
}

GPtrArray *gp_tree_reader_trees(struct gp_tree_reader *reader)
{
	return g_ptr_array_ref(reader->trees);
}
