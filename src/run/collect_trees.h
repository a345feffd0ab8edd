/* What a result gets of a run's trees of calls. */
#pragma once

#include "plan/plan.h"
#include "result/call_tree.h"

/*
 * Adds an engine's tree to a row that has its values already. The tree has the plan's events, as
 * their counters read them, and `indexes` says where each is in the result.
 */
void gp_collect_tree(struct gp_row *row, const struct gp_plan *plan, const unsigned *indexes,
		     const struct gp_call_tree *counted);

/* Interned; NULL unless the plan is one of `stat` with soft events, which `tree` can run too. */
const char *gp_tree_arguments(const struct gp_plan *plan);
