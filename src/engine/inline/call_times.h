/* From the time that the agents gave a tree's nodes to what their functions took, and its error. */
#pragma once

#include "engine/inline/channel.h"
#include "result/call_tree.h"

struct gp_call_times *gp_call_times_new(const struct gp_channel *channel);
void gp_call_times_free(struct gp_call_times *times);

void gp_call_times_add(struct gp_call_times *times, struct gp_call_node *node,
		       const struct gp_node_counts *counts);
/* The node has lost its probes, and is thought to have had so many calls since. */
void gp_call_times_add_unseen(struct gp_call_times *times, struct gp_call_node *node, double calls);
/*
 * Once a tree has all its calls: fills in its times, allows for --budget, and tidies it. The
 * amounts of other clocks hold only their time off the CPU until then, negated.
 */
void gp_call_times_settle(struct gp_call_times *times, struct gp_call_tree *tree, double tick_ns);
