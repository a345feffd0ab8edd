/* From the agents' cells to a tree of calls for each gate, and for each row of --by. */
#pragma once

#include "engine/inline/channel.h"
#include "engine/tally.h"

/* Where the trees belong. */
struct gp_tree_rows {
	struct gp_tally *tally;
	/* For a GP_CELL_ROW: that tally's row of --by, or else the gate's; NULL if it is unsound.
	 */
	struct gp_tally_row *(*of_cell)(void *context, uint32_t index);
	void *context;
};

struct gp_tree_reader *gp_tree_reader_new(const struct gp_plan *plan, struct gp_channel *channel,
					  struct gp_tree_rows rows);

/* These three take NULL too. */
void gp_tree_reader_free(struct gp_tree_reader *reader);
/* Adds a GP_CELL_CALL, once, when its process has ended. False if it makes no sense. */
bool gp_tree_reader_add(struct gp_tree_reader *reader, uint32_t index);
/* Must follow the last cell of some processes, before those cells are used again. */
void gp_tree_reader_forget_cells(struct gp_tree_reader *reader);

/* Once all cells have been added, gives the rows their trees. `tick_ns` is from gp_ticker_stop().
 */
void gp_tree_reader_finish(struct gp_tree_reader *reader, double tick_ns);
/* A new reference to the array that owns them. */
GPtrArray *gp_tree_reader_trees(struct gp_tree_reader *reader);
