#include "tree_nodes.h"

#define FIRST_SLOTS 1024UL
/* The rest of the arena is kept for the gates' own counts. */
#define MOST_CELLS (GP_CHUNKS * GP_CHUNK_CELLS / 2)
/* Past either of these, recursion makes no new levels. */
#define UNFOLDED_DEPTH 128
#define UNFOLDED_NODES 100000

static void insert(struct node **slots, size_t mask, struct node *node)
{
	struct node **slot = &slots[node_hash(node->parent, node->function, node->caller) & mask];

	node->next_in_slot = *slot;
	IN_ORDER();
	*slot = node;
}

static bool grow(struct nodes *nodes)
{
	size_t count = nodes->mask ? 4 * (nodes->mask + 1) : FIRST_SLOTS;
	struct node **slots = allocate(count * sizeof(void *));

	if (!slots)
		return false;
	for (size_t i = 0; nodes->mask && i <= nodes->mask; i++) {
		for (struct node *node = nodes->slots[i], *next; node; node = next) {
			next = node->next_in_slot;
			insert(slots, count - 1, node);
		}
	}
	nodes->slots = slots;
	IN_ORDER();
	nodes->mask = count - 1;
	return true;
}

/* The caller writes the cell's head, once the rest of it is there. */
static struct node *node_new(struct thread *thread, bool may_be_rejected)
{
	size_t pending_bytes =
		may_be_rejected ? sizeof(struct pending) + control->n_events * sizeof(int64_t) : 0;
	struct gp_cell *cell;
	struct node *node;

	thread->stretch.unusual = true;
	if (thread->cells.last && thread->cells.last - arena->cells >= MOST_CELLS)
		return NULL;
	cell = cell_take(thread);
	node = cell ? allocate(sizeof(*node) + pending_bytes) : NULL;
	if (!node)
		return NULL;
	node->counts_for = node;
	node->cell = cell;
	node->pending = may_be_rejected ? (struct pending *)(node + 1) : NULL;
	return node;
}

struct node *node_new_root(struct thread *thread, const struct gp_agent_gate *gate)
{
	struct node *node = node_new(
		thread, gate->rules && gp_rules_may_reject_at_close(in_control(gate->rules)));

	if (node)
		STORE(node->cell->head,
		      ((struct gp_cell){ .kind = GP_CELL_CALL, .gate = gate->index }.head));
	return node;
}

/* Code that is in no object has no name. */
static uint64_t name_caller(uint64_t caller)
{
	uint64_t named = caller ? modules_name_address(caller) : 0;

	return caller && named == caller ? GP_UNKNOWN_CALLER : named;
}

__attribute__((noinline)) struct node *node_new_child(struct thread *thread, struct nodes *nodes,
						      struct node *parent, uint32_t function,
						      uint64_t caller)
{
	/* gateprof puts a caller that has no probe between the two. */
	uint32_t depth = parent->depth + 1 + !!caller;
	struct node *node, *same = NULL;

	if (depth > UNFOLDED_DEPTH || nodes->count > UNFOLDED_NODES)
		for (same = parent; same && same->function != function; same = same->parent)
			;
	if (depth > GP_MOST_CALL_DEPTH || (nodes->count >= nodes->mask / 2 && !grow(nodes)))
		return NULL;
	node = node_new(thread, parent->pending);
	if (!node)
		return NULL;
	node->parent = parent;
	node->function = function;
	node->caller = caller;
	node->depth = depth;
	node->counts_for = same ? same : node;
	node->cell->key = function;
	node->cell->call.caller = name_caller(caller);
	node->cell->call.flags = same ? GP_CALL_RECURSIVE : 0;
	STORE(node->cell->head,
	      ((struct gp_cell){ .kind = GP_CELL_CALL, .row = parent->cell - arena->cells }.head));
	insert(nodes->slots, nodes->mask, node);
	nodes->count++;
	return node;
}
