/* Where GCC says that an inlined copy is entered. */
#pragma once

#include "locate/graph.h"

/*
 * Appends the addresses at which control enters an instance (see gp_instance()), once for each
 * call; none where the compiler does not say. Returns false if calls may be missing from these.
 */
bool gp_inline_entries(struct gp_object *object, const struct gp_graph *graph, uint64_t instance,
		       GArray *entries);
