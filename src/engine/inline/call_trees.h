/* From the agents' cells to a tree of calls for each gate. */
#pragma once

#include "engine/inline/channel.h"
#include "plan/plan.h"

struct gp_tree_reader *gp_tree_reader_new(const struct gp_plan *plan, struct gp_channel *channel);

/* These three take NULL too. */
void gp_tree_reader_free(struct gp_tree_reader *reader);
/* Adds a GP_CELL_CALL, once, when its process has ended. False if it makes no sense. */
bool gp_tree_reader_add(struct gp_tree_reader *reader, uint32_t index);
/* The cells that were read are about to be used again. */
void gp_tree_reader_forget_cells(struct gp_tree_reader *reader);

/* Once all cells have been added. `tick_ns` is from gp_ticker_stop(). */
void gp_tree_reader_finish(struct gp_tree_reader *reader, double tick_ns);
/* A new reference to an array of struct gp_call_tree, by gate. Some may be NULL. */
GPtrArray *gp_tree_reader_trees(struct gp_tree_reader *reader);
