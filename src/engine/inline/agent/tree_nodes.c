#include "patched_code.h"
#include "tree.h"

/* The rest of the arena is kept for the gates' own counts. */
#define MOST_CELLS (GP_CHUNKS * GP_CHUNK_CELLS / 2)
/* Past either of these, recursion makes no new levels. */
#define UNFOLDED_DEPTH 128
#define UNFOLDED_NODES 100000

_Static_assert((uint64_t)2 * MOST_CELLS << KEY_PARENT_SHIFT <= UINT64_C(1) << GP_TICK_SHIFT,
	       "no key can be taken for another with a tick on top");

static struct node *take_node(struct nodes *nodes)
{
	if (!nodes->left_in_chunk) {
		struct node_chunk *chunk = allocate(sizeof(*chunk));

		if (!chunk)
			return NULL;
		/* So that no first touch falls in a stretch. */
		memset((void *)chunk->slots, 0, sizeof(*chunk) - sizeof(chunk->nodes));
		nodes->chunk = chunk;
		IN_ORDER();
		nodes->left_in_chunk = CHUNK_NODES;
	}
	return &nodes->chunk->nodes[CHUNK_NODES - nodes->left_in_chunk--];
}

struct node *node_new_loose(struct nodes *nodes)
{
	struct node *node = take_node(nodes);
	uint32_t number = ++nodes->count;

	if (!node)
		return NULL;
	node->counts_for = node;
	node->cell = node->soft_cell = &nodes->unread_cell;
	node->children_key = (uint64_t)number << KEY_PARENT_SHIFT;
	node->row = nodes->chunk->slots + (node - nodes->chunk->nodes);
	node->kind = GP_NODE_GROUND;
	return node;
}

static bool give_cell(struct thread *thread, struct node *node)
{
	struct gp_cell head = { .kind = GP_CELL_CALL }, *cell;

	if (thread->cells.last && thread->cells.last - arena->cells >= MOST_CELLS)
		return false;
	cell = cell_take(thread);
	if (!cell)
		return false;
	cell->key = (uint64_t)node->kind << GP_NODE_ID_BITS | node->id;
	cell->call.flags = node->counts_for != node ? GP_CALL_RECURSIVE : 0;
	head.row = node->parent ? node->parent->cell - arena->cells : 0;
	STORE(cell->head, head.head);
	node->cell = cell;
	if (control->soft_cell_event)
		node->soft_cell = cell_find(thread, GP_CELL_CALL, cell - arena->cells,
					    control->soft_cell_event);
	return node->soft_cell;
}

bool nodes_start(struct thread *thread)
{
	struct nodes *nodes = &thread->forest->nodes;

	nodes->overflow = node_new_loose(nodes);
	nodes->ground = node_new_loose(nodes);
	return nodes->overflow && nodes->ground && give_cell(thread, nodes->ground);
}

static bool is_call(enum gp_node_kind kind)
{
	return kind == GP_NODE_CALL || kind == GP_NODE_JUMP;
}

/* The same function further up in the same span, where recursion may take no new level. */
static struct node *folded_into(const struct nodes *nodes, struct node *parent, uint32_t function)
{
	if (parent->depth < UNFOLDED_DEPTH && nodes->count < UNFOLDED_NODES)
		return NULL;
	for (struct node *node = parent; !node_is_boundary(node); node = node->parent)
		if (is_call(node->kind) && node->id == function)
			return node;
	return NULL;
}

/* Such an entry counts nothing, so any entry can safely be run twice. */
static bool is_under_way(const struct node *node, enum gp_node_kind kind, uint32_t id)
{
	if (!is_call(kind) || !(id & GP_INLINED_CALL))
		return kind == GP_NODE_JUMP && id == node->function && !node->takes_any_call;
	while (node_is_inlined(node) && node->id != id)
		node = node->parent;
	return node_is_inlined(node);
}

static struct node *new_child(struct thread *thread, struct node *parent, enum gp_node_kind kind,
			      uint32_t id)
{
	struct nodes *nodes = &thread->forest->nodes;
	bool is_loop = is_under_way(parent, kind, id);
	struct node *same = is_loop ? parent
			    : is_call(kind) && !(id & GP_INLINED_CALL)
				    ? folded_into(nodes, parent, id)
				    : NULL;
	bool is_unknown = is_call(kind) && id == GP_UNKNOWN_FUNCTION;
	struct node *node;

	if (nodes->count >= 2 * MOST_CELLS - 1 ||
	    (!same && parent->depth >= GP_MOST_CALL_DEPTH - 1) ||
	    (!is_loop && thread->cells.last && thread->cells.last - arena->cells >= MOST_CELLS))
		return NULL;
	node = node_new_loose(nodes);
	if (!node)
		return NULL;
	node->parent = parent;
	node->kind = kind;
	node->id = id;
	node->depth = parent->depth + 1;
	node->counts_for = same ? same : node;
	node->function = node_is_boundary(node) || node_is_inlined(node) ? parent->function : id;
	if (kind == GP_NODE_SYSTEM_CALL || kind == GP_NODE_SIGNAL)
		node->function = 0;
	node->takes_any_call = node_is_boundary(node) && parent->takes_any_call;
	node->is_untimed = is_loop || is_unknown || node_is_inlined(node) ||
			   (same && !control->times_all_calls);
	if (is_loop)
		return node;
	if (same && node->is_untimed)
		same->cell->call.flags |= GP_CALL_SAMPLED;
	if (!is_unknown)
		node->logged = kind << GP_NODE_ID_BITS | id;
	if (!nodes->are_for_calibration && !give_cell(thread, node))
		return NULL;
	if (node_is_inlined(node))
		node->cell->call.flags |= GP_CALL_SAMPLED;
	node->next_sibling = parent->first_child;
	IN_ORDER();
	return parent->first_child = node;
}

struct node *node_child(struct thread *thread, struct node *parent, enum gp_node_kind kind,
			uint32_t id)
{
	uint64_t inverted_key = ~(parent->children_key + ((uint64_t)kind << KEY_KIND_SHIFT) + id);
	struct node **slot = &parent->row[slot_in_row(id)], *node;
	struct node *overflow = thread->forest->nodes.overflow;

	/* The first to come are the likeliest to be hot, so they stay in front. */
	for (; *slot; slot = &(*slot)->next_in_slot)
		if ((*slot)->inverted_key == inverted_key)
			return *slot;
	node = parent == overflow ? NULL : new_child(thread, parent, kind, id);
	if (!node) {
		parent->cell->call.flags |= GP_CALL_TRUNCATED;
		return overflow;
	}
	clock_expect_cold(&thread->forest->clock);
	node->inverted_key = inverted_key;
	IN_ORDER();
	return *slot = node;
}

static void set_entry(struct site_entry *entry, const struct site_entry *value)
{
	STORE(entry->site, 0);
	STORE(entry->callee, value->callee);
	STORE(entry->cell, value->cell);
	STORE(entry->site, value->site);
}

void node_bind_site(struct thread *thread, struct node *parent, uint32_t site,
		    enum gp_node_kind kind, uint32_t callee)
{
	struct site_entry *ways = (void *)((char *)parent + distance_to_site(site));
	struct node *node = node_child(thread, parent, kind, callee);
	/* Only the general way checks the depth, which folded recursion does not bound. */
	bool is_quick = node->is_untimed && node->counts_for == node;
	unsigned way = 0;

	while (way < SITE_WAYS - 1 && (ways[way].site & ~SITE_IS_TIMED) != site)
		way++;
	for (; way; way--)
		set_entry(&ways[way], &ways[way - 1]);
	set_entry(ways, &(struct site_entry){ site | (is_quick ? 0 : SITE_IS_TIMED), 0, node,
					      node->cell });
}

void node_time_again(struct node *node)
{
	struct site_entry *entries = (void *)((char *)node->parent + distance_to_site(0));

	node->is_untimed = false;
	for (unsigned i = 0; i < SITE_SETS * SITE_WAYS; i++)
		if (entries[i].callee == node)
			entries[i].site |= SITE_IS_TIMED;
}

static struct function_range search(const struct gp_patch_set *set, uint64_t bias, uint64_t address)
{
	const struct gp_code_function *list = in_control(set->facts.functions);
	struct function_range gap = { bias + set->text_start, bias + set->text_end,
				      GP_UNKNOWN_FUNCTION };
	uint64_t base = bias + set->facts.first_function;
	unsigned low = 0, high = set->facts.n_functions;

	while (low < high) {
		unsigned middle = (low + high) / 2;

		if (base + list[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (low < set->facts.n_functions)
		gap.end = base + list[low].start;
	if (!low--)
		return gap;
	gap.start = base + list[low].start + list[low].bytes;
	if (address >= gap.start)
		return gap;
	return (struct function_range){ base + list[low].start,
					gap.start < gap.end ? gap.start : gap.end,
					list[low].number };
}

struct function_range function_around(uint64_t address)
{
	if (is_calibration_code(address) && address >= (uintptr_t)calibration_leaf)
		return (struct function_range){ (uintptr_t)calibration_leaf,
						(uintptr_t)calibration_end, GP_FIRST_FUNCTION + 1 };
	if (is_calibration_code(address))
		return (struct function_range){ 0, (uintptr_t)calibration_leaf, GP_FIRST_FUNCTION };
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);

		if (set &&
		    address - module->bias - set->text_start < set->text_end - set->text_start)
			return search(set, module->bias, address);
	}
	return (struct function_range){ address & -GP_PAGE_BYTES,
					(address & -GP_PAGE_BYTES) + GP_PAGE_BYTES,
					GP_UNKNOWN_FUNCTION };
}

struct function_range function_numbered(uint32_t number)
{
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);
		const struct gp_code_function *list = set ? in_control(set->facts.functions) : NULL;

		for (unsigned i = 0; set && i < set->facts.n_functions; i++)
			if (list[i].number == number)
				return search(set, module->bias,
					      module->bias + set->facts.first_function +
						      list[i].start);
	}
	return (struct function_range){ 0 };
}

struct borders borders_at(uint64_t address)
{
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);
		const struct gp_inlined_border *list;
		unsigned low = 0, high;
		uint64_t start;

		if (!set || !set->facts.n_borders ||
		    address - module->bias - set->text_start >= set->text_end - set->text_start)
			continue;
		list = in_control(set->facts.borders);
		start = address - module->bias - set->facts.first_function;
		for (high = set->facts.n_borders; low < high;) {
			unsigned middle = (low + high) / 2;

			if (list[middle].start < start)
				low = middle + 1;
			else
				high = middle;
		}
		while (high < set->facts.n_borders && list[high].start == start)
			high++;
		return (struct borders){ list + low, high - low };
	}
	return (struct borders){ 0 };
}
