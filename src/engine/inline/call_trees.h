/* Adds up the trees of calls that the agents keep in the arena. */
#pragma once

#include "engine/inline/patch_sets.h"

/* All three outlive it. */
struct gp_tree_reader *gp_tree_reader_new(const struct gp_plan *plan, struct gp_channel *channel,
					  struct gp_patch_sets *sets);

/* These three take NULL too. */
void gp_tree_reader_free(struct gp_tree_reader *reader);
/* Adds a GP_CELL_CALL whose counts are final. False if it makes no sense. */
bool gp_tree_reader_add(struct gp_tree_reader *reader, uint32_t cell);
/* The cells that were added may now be used again. */
void gp_tree_reader_forget_cells(struct gp_tree_reader *reader);

/* For a tally: a new reference to each gate's struct gp_call_tree, after the last cell. */
GPtrArray *gp_tree_reader_trees(struct gp_tree_reader *reader);
