/* The calls under a gate, counted by their paths. Every `const char *` is interned or static. */
#pragma once

#include "format/json_writer.h"
#include "result/result.h"

#define GP_DEEPEST_TREE 260

enum gp_call_kind {
	GP_CALLS_PLAIN,
	/* Deep recursion: only the calls are here, and all else is in its function further up. */
	GP_CALLS_RECURSIVE,
	/* It made the calls below it, but was not seen to start. Its own time is its caller's. */
	GP_CALLS_UNCOUNTED,
	/* It stands for all the children that --depth or --min left out. */
	GP_CALLS_FOLDED,
	/* A leaf with a name such as "syscall:read", and no object. */
	GP_CALLS_SYSTEM,
	/* A function that the compiler inlined into its caller. */
	GP_CALLS_INLINED,
};

/* What tells a node from its siblings. Both strings must be interned; `object` may be NULL. */
struct gp_call_key {
	const char *name, *object;
	enum gp_call_kind kind;
};

/* Of one event, in its unit. An error is how far the amount may be off. */
struct gp_call_amount {
	double self, self_error;
	double total, total_error; /* gp_call_tree_add() and its like work these out */
	/*
	 * Above 0 where the total was measured by itself, and so is more certain than its split
	 * among the node and its callees. It then replaces the sum of their errors.
	 */
	double measured_total_error;
};

struct gp_call_node {
	struct gp_call_tree *tree;
	struct gp_call_node *parent;
	const char *name, *object;
	enum gp_call_kind kind;
	unsigned depth;
	unsigned folded;  /* how many children a GP_CALLS_FOLDED stands for */
	bool lost_probes; /* to --budget */
	double calls;
	const char *mark;		 /* why its numbers may be wrong; or NULL */
	GPtrArray *children;		 /* the longest first */
	struct gp_call_amount amounts[]; /* by the result's events */
};

struct gp_call_tree {
	struct gp_call_node *root;
	unsigned n_events;
	/* Under --budget: the share of the spans' time in which calls were followed; or 0. */
	double followed_share;
	/* How it is shown: --depth, or 0; and --min, or a negative number. */
	uint64_t depth;
	double least_share;
	GHashTable *nodes;
};

struct gp_call_tree *gp_call_tree_new(const char *name, unsigned n_events);
void gp_call_tree_free(struct gp_call_tree *tree);
GP_AUTOPTR(gp_call_tree)

/* Made on first use; NULL where that would be too deep. */
struct gp_call_node *gp_call_node_child(struct gp_call_node *parent, struct gp_call_key key);
/* The child that stands for a node of another tree, whose object may lie elsewhere; or NULL. */
const struct gp_call_node *gp_call_node_twin(const struct gp_call_node *parent,
					     const struct gp_call_node *like);
/* Its GP_CALLS_FOLDED child, or NULL. */
const struct gp_call_node *gp_call_node_rest(const struct gp_call_node *parent);
struct gp_call_key gp_folded_key(void);
/* Of the root's child that has the time in which --budget let no calls be followed. */
struct gp_call_key gp_left_out_key(void);
struct gp_call_key gp_call_node_key(const struct gp_call_node *node);
/*
 * For an engine's tree: takes out the paths that only rejected spans took, and makes each amount a
 * whole number from 0 up, which it need not be with the probes' cost taken off.
 */
void gp_call_tree_tidy(struct gp_call_tree *tree);
/* Works out the totals, and puts the children in order. */
void gp_call_tree_finish(struct gp_call_tree *tree);

/* Where an event of one tree goes in another, and what it is multiplied by. */
struct gp_call_mapping {
	unsigned event;
	double factor;
};

/* `mappings` has one for each event of `from`. */
void gp_call_tree_add(struct gp_call_tree *into, const struct gp_call_tree *from,
		      const struct gp_call_mapping *mappings);
/* An empty tree for a gate, or for one of its --by rows. */
struct gp_call_tree *gp_row_new_tree(const struct gp_row *row);
/*
 * Brings an event that --budget stopped up to its estimated total. The node for what was left out
 * gets the difference; if there is none, every node is scaled. The same goes for its `error`.
 */
void gp_call_tree_make_up(struct gp_call_tree *tree, unsigned event, double total, double error);
/* Adds the tree of a row of another result, whose events `into`'s result has. */
void gp_row_add_tree(struct gp_row *into, const struct gp_row *from);
void gp_call_tree_divide(struct gp_call_tree *tree, unsigned runs);

/* Whether the tree's own --depth, and a least total duration, leave a node in view. */
bool gp_call_node_is_shown(const struct gp_call_node *node, double least_ns);
/* All the children that they do not, as one node to g_free(); or NULL. */
struct gp_call_node *gp_call_node_fold(const struct gp_call_node *parent, double least_ns);

/* Whether a node of this kind has a part of its own in the events, beside its callees'. */
bool gp_call_kind_has_self(enum gp_call_kind kind);
/* Why a node's calls may be wrong, or NULL. */
const char *gp_call_node_mark(const struct gp_row *gate, const struct gp_call_node *node);
/* Its total of an event, or with `self` its own part, with the standing that this has. */
struct gp_value gp_call_node_value(const struct gp_row *gate, const struct gp_call_node *node,
				   unsigned event, bool self);

bool gp_result_has_trees(const struct gp_result *result);

/* call_tree_json.c: the member `tree` of a gate. A gate that is read may lack it. */
struct json_object;
void gp_call_tree_write(struct gp_json *json, const struct gp_row *gate);
struct gp_error *gp_call_tree_read(struct gp_row *gate, struct json_object *object);
/* The members that name a function. A key that is read has no name if the object has none. */
void gp_call_key_write(struct gp_json *json, struct gp_call_key key);
struct gp_call_key gp_call_key_read(struct json_object *object);
