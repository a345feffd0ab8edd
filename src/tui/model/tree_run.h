/*
 * A second run, which counts the calls under one gate: in the running target, whose gates are off
 * meanwhile, or in its command started again. All of it is for the runner's thread.
 */
#pragma once

#include "target.h"

#define TUI_TREE_MS 2000 /* how long a running target is followed */

struct tui_tree_run;

/* `gate` is one of the setup's. */
struct gp_error *tui_tree_run_start(struct tui_target *target, const struct tui_setup *setup,
				    size_t gate, struct tui_tree_run **out);
bool tui_tree_run_is_over(const struct tui_tree_run *tree);
/* Frees it, ends a command that it started, and puts the target's gates back. */
struct gp_error *tui_tree_run_finish(struct tui_tree_run *tree, struct gp_result **result);
