/* Stacks merged by their functions' names: what folded stacks and flame graphs both show. */
#pragma once

#include "export/export.h"

/* Deeper frames are counted in the last that is kept. It bounds recursion over a tree. */
#define GP_TREE_DEPTH 1024

enum {
	GP_TREE_NEW,
	GP_TREE_OLD,
	GP_TREE_SIDES
};

enum gp_node_kind {
	GP_NODE_USER,
	GP_NODE_KERNEL,
	GP_NODE_UNNAMED,
	GP_NODE_OFF_CPU,
};

struct gp_stack_node {
	const char *name;
	struct gp_stack_node *parent;
	GPtrArray *children; /* by name; NULL if there are none */
	enum gp_node_kind kind;
	struct gp_weight self[GP_TREE_SIDES], total[GP_TREE_SIDES];
	double width; /* for the flame graph to fill */
};

struct gp_tree {
	struct gp_stack_node root;
	char *event, *unit, *command;
	bool of_spans;	  /* made from a result: a weight's samples are spans */
	bool of_calls;	  /* made from trees of calls: they are calls */
	bool has_off_cpu; /* off-CPU time is in it, so its samples are not alike */
	GPtrArray *warnings;
	GHashTable *nodes; /* by parent and name */
	GStringChunk *names;
};

/* From the job's input, and its baseline if it has one. */
struct gp_error *gp_tree_build(const struct gp_export_job *job, struct gp_tree **out);
void gp_tree_free(struct gp_tree *tree);
GP_AUTOPTR(gp_tree)
