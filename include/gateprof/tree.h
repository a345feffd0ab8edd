/*
 * The tree of calls under a gate, in the last result of a run whose spec is for GP_FOR_TREE, or in
 * one that `tree --json` wrote. A node lives as long as its result.
 */
#ifndef GATEPROF_TREE_H
#define GATEPROF_TREE_H

#include <gateprof/result.h>

struct gp_call_node;

/* The root; NULL if the gate has no tree. */
GP_API const struct gp_call_node *gp_row_tree(const struct gp_row *gate);
/* The longest first; NULL past the last. */
GP_API const struct gp_call_node *gp_node_callee(const struct gp_call_node *node, size_t index);

/* A number is NaN where it is not known, and an estimate where its reason is not NULL. */
struct gp_node_info {
	size_t size;
	const char *name, *object; /* the object may be NULL */
	unsigned depth;		   /* 0 for the root */
	double calls;
	const char *calls_reason;
	/* Of the event, in its unit: with the node's callees, and without them. */
	double total, self;
	const char *total_reason, *self_reason;
};
GP_API void gp_node_describe(const struct gp_row *gate, const struct gp_call_node *node,
			     const char *event, struct gp_node_info *info);

#endif
