/* The nodes of a thread's tree. Their counts are in the arena, and all else is private. */
#pragma once

#include "thread.h"

#pragma GCC visibility push(hidden)

#define ROW_SLOTS 4096
/* A node's key has its parent's number, its kind and its id. It leaves the top 16 bits to ticks. */
#define KEY_KIND_SHIFT GP_NODE_ID_BITS
#define KEY_PARENT_SHIFT (KEY_KIND_SHIFT + 4)

/* One function, reached by one path of calls; or another step on a path: see enum gp_node_kind. */
struct node {
	/* Translations read these. A number is kept inverted where they compare it by adding. */
	uint64_t inverted_key;
	struct node *next_in_slot;
	/* Itself; or its function further up, for folded recursion and for a loop to the entry. */
	struct node *counts_for;
	struct gp_cell *cell;
	struct gp_cell *soft_cell;
	uint64_t children_key; /* what its children's keys start from */
	struct node **row;     /* a child is in the chain at row[slot_in_row(id)] */
	uint32_t function;     /* that runs while a frame has this node */
	uint32_t is_untimed;   /* see tree_clock.h */
	uint32_t logged;       /* what the flight recorder calls it, or 0 */

	uint32_t id;
	struct node *parent, *first_child, *next_sibling;
	struct node *next_root; /* among those of an undecided span */
	uint16_t depth;
	uint8_t kind;	     /* enum gp_node_kind */
	bool takes_any_call; /* the root of a span that is no call, and can outlast its function */
	/* tree_clock.c keeps the rest. */
	uint32_t timed_calls, timed_ns, calls_at_tick;
	int64_t unsampled_work;
} __attribute__((aligned(64)));

/*
 * A direct call finds its node with one load, at a distance from its caller's node that depends
 * only on the call's site. So an entry that has the site's number there can be of no other node.
 */
#define SITE_WAYS 4
#define SITE_SETS 512
#define SITE_IS_TIMED (1U << 31)
#define CHUNK_NODES 1024

_Static_assert(sizeof(struct node) == 128, "a node has one set of entries to itself");

struct site_entry {
	uint32_t site;	  /* 0 for none; with SITE_IS_TIMED, so that it does not match at once */
	uint8_t patience; /* calls that may find it in a later way, until it is moved to the first
			   */
	struct node *callee;
	struct gp_cell *cell; /* the callee's, which spares the call a look at the node */
} __attribute__((aligned(32)));

struct node_chunk {
	struct node nodes[CHUNK_NODES];
	struct node *slots[CHUNK_NODES + ROW_SLOTS]; /* their rows, which overlap */
	struct site_entry sites[CHUNK_NODES * sizeof(struct node) / sizeof(struct site_entry) +
				SITE_SETS * SITE_WAYS];
};

HOT int32_t distance_to_site(uint32_t site)
{
	return (int32_t)(offsetof(struct node_chunk, sites) +
			 (site * 0x9e3779b1U >> 16) % SITE_SETS *
				 sizeof(struct site_entry[SITE_WAYS]));
}

struct nodes {
	struct node_chunk *chunk;
	uint32_t left_in_chunk;
	struct node *ground;   /* above the outermost spans */
	struct node *overflow; /* stands for every node that found no room */
	uint32_t count;
	bool are_for_calibration; /* new ones get no cell of their own */
	struct gp_cell unread_cell;
};

HOT uint32_t slot_in_row(uint32_t id)
{
	return (id * 0x9e3779b1U >> 16) % ROW_SLOTS;
}

/* Whether it stands for a span's opening or closing, and not for anything that ran. */
HOT bool node_is_boundary(const struct node *node)
{
	return node->kind >= GP_NODE_GROUND;
}

/* It shares its caller's frame, and is never timed. */
HOT bool node_is_inlined(const struct node *node)
{
	return node->kind <= GP_NODE_JUMP && node->id & GP_INLINED_CALL;
}

bool nodes_start(struct thread *thread);
/* A node with no parent and no cell. NULL where there is no room. */
struct node *node_new_loose(struct nodes *nodes);
/* Made on first use. Where there is no room, `parent` is marked and `overflow` is returned. */
struct node *node_child(struct thread *thread, struct node *parent, enum gp_node_kind kind,
			uint32_t id);
/* Lets direct calls from `site` find their node under `parent`. */
void node_bind_site(struct thread *thread, struct node *parent, uint32_t site,
		    enum gp_node_kind kind, uint32_t callee);
/* Makes a node timed again, for direct calls too. */
void node_time_again(struct node *node);

struct function_range {
	uint64_t start, end;
	/* 0 for a cold part or a stub, which runs for whatever jumped there; GP_UNKNOWN_FUNCTION
	 * for code in no function. */
	uint32_t number;
};

/* The range around an address of the program's own code. */
struct function_range function_around(uint64_t address);
/* Empty if no object has it. */
struct function_range function_numbered(uint32_t number);

struct borders {
	const struct gp_inlined_border *first;
	unsigned count;
};

/* Those of inlined calls, at an address of the program's own code. */
struct borders borders_at(uint64_t address);

HOT bool is_entry_of(struct function_range function, uint64_t address)
{
	return address == function.start && function.number > GP_UNKNOWN_FUNCTION;
}

/* tree_calibrate.S: the only code of the agent's that is translated. */
extern const char calibration_calls[], calibration_searches[], calibration_jumps[],
	calibration_leaf[], calibration_end[];

HOT bool is_calibration_code(uint64_t address)
{
	return address >= (uintptr_t)calibration_calls && address < (uintptr_t)calibration_end;
}

#pragma GCC visibility pop
