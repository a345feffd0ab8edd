/* The tree of calls under the selected gate, and which of its nodes are unfolded. */
#pragma once

#include "model.h"

#include <gateprof/tree.h>

struct tui_tree {
	struct gp_result *result;  /* or NULL */
	const struct gp_row *gate; /* in it; or NULL */
	GPtrArray *rows;	   /* the const struct gp_call_node that are in view */
	GHashTable *unfolded;	   /* a set of nodes */
	char *message;		   /* what stands in the place of a tree */

	bool is_counting, is_cut_short;
	unsigned timer;
	struct tui_tree_run *run; /* the runner's */
};

struct tui_tree *tui_tree_new(void);
void tui_tree_free(struct tui_tree *tree);
/* Once the runner has ended: stops a count that is under way. */
void tui_tree_finish(struct tui_tree *tree);
/* What a node took of the wall time. */
struct gp_node_info tui_tree_describe(const struct tui_tree *tree, const struct gp_call_node *node);
