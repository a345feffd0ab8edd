/* The functions that a tree can hold, under the numbers that the agent knows them by. */
#pragma once

#include "engine/inline/channel.h"
#include "engine/inline/probes.h"
#include "result/call_tree.h"

/* Puts an object's functions and inlined calls in the control file, and names them in `facts`. */
void gp_called_functions_write(struct gp_plan *plan, struct gp_channel *channel,
			       const struct gp_probes *probes, struct gp_object_facts *facts);
/*
 * What the result calls a node of the agent's that is no boundary. The target can have written both
 * numbers: where they mean nothing, the key has no name.
 */
struct gp_call_key gp_called_key(const struct gp_plan *plan, enum gp_node_kind kind, uint32_t id);

/*
 * For a tree with no gate: appends the probes (struct gp_probe) that open the whole program's span
 * in each thread. It needs `is_libc`.
 */
void gp_probes_add_whole_program(const struct gp_plan *plan, const struct gp_probes *probes,
				 GArray *list);
