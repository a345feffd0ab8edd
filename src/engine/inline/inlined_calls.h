/*
 * The inlined calls that a tree has nodes for: those of the program's own source that are sure to
 * be counted right, and that hold a call or a loop. Following a shorter one would cost more than it
 * does.
 */
#pragma once

#include "symbols/object.h"

#include <glib.h>

/* One inlined copy of a function. */
struct gp_inlined_call {
	const char *symbol;	 /* as struct gp_dwarf_function has it */
	GArray *entries, *exits; /* uint64_t: where control comes in, and where it has left */
};

/* Each copy comes before those that lie in it. The array frees its elements' own. */
GArray *gp_inlined_calls(struct gp_object *object);
