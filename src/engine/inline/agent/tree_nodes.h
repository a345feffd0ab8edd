/* The nodes of a thread's trees. Their counts are in the arena, and all else is private. */
#pragma once

#include "thread.h"

#pragma GCC visibility push(hidden)

/* What a span has added to a node, while its gate may still reject it. */
struct pending {
	struct node *next;
	bool listed;
	uint64_t calls;
	int64_t error, self[]; /* by event */
};

/* One function, reached by one path of calls. */
struct node {
	struct node *parent, *next_in_slot;
	uint64_t caller; /* the return address, where that is outside the parent's function; or 0 */
	uint32_t function, depth;
	struct node *counts_for; /* itself; or for folded recursion, its function further up */
	struct gp_cell *cell;
	struct pending *pending; /* or NULL */
	struct stretch_kind after_call, after_return, after_other;
};

struct nodes {
	struct node **slots;
	size_t mask, count;
};

/* Both return NULL where there is no room. */
struct node *node_new_root(struct thread *thread, const struct gp_agent_gate *gate);
struct node *node_new_child(struct thread *thread, struct nodes *nodes, struct node *parent,
			    uint32_t function, uint64_t caller);

HOT size_t node_hash(const struct node *parent, uint32_t function, uint64_t caller)
{
	return ((uintptr_t)parent + caller + ((uint64_t)function << 20)) * 0x9e3779b97f4a7c15 >> 40;
}

HOT struct node *node_child(struct thread *thread, struct nodes *nodes, struct node *parent,
			    uint32_t function, uint64_t caller)
{
	struct node *node =
		nodes->mask ? nodes->slots[node_hash(parent, function, caller) & nodes->mask]
			    : NULL;

	while (node &&
	       (node->parent != parent || node->function != function || node->caller != caller))
		node = node->next_in_slot;
	return LIKELY(node) ? node : node_new_child(thread, nodes, parent, function, caller);
}

#pragma GCC visibility pop
