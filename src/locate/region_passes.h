/* Whether one call of an inlined function is one pass through the code that was taken for it. */
#pragma once

#include "locate/borders.h"

/* For a copy that begins where its compiler says: whether its work is also reached otherwise. */
bool gp_has_unannounced_pass(const struct gp_graph *graph, const struct gp_region_node *nodes);
/* For any other copy: whether its code has a shape in which several calls look like one, or one
 * like several. */
bool gp_passes_are_unclear(struct gp_object *object, const struct gp_graph *graph,
			   const struct gp_region_node *nodes);
/* Whether it is vector code, or begins in a loop over vectors, where one pass may do the work of
 * several calls. */
bool gp_may_be_vectorised(const struct gp_graph *graph, const struct gp_region_node *nodes);
/* Whether the loop that an edge closes has an instruction that is not the region's. */
bool gp_loop_has_other_code(const struct gp_graph *graph, const struct gp_region_node *nodes,
			    unsigned from, unsigned head);
