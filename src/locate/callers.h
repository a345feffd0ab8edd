/* Who calls a function. The first question decodes all of the object's code. */
#pragma once

#include "symbols/decode.h"
#include "symbols/function.h"

enum gp_callers {
	GP_CALLED_DIRECTLY,   /* and in no other way */
	GP_CALLED_INDIRECTLY, /* too: its address is taken, or it is exported */
	GP_CALLERS_UNKNOWN,   /* the object is too large */
};

/* Appends the calls of a function, and other functions' jumps to it (struct gp_instruction). */
enum gp_callers gp_find_callers(struct gp_object *object, const struct gp_function *function,
				GArray *calls);
/*
 * How many instructions and words of data refer to a function; SIZE_MAX where the object is too
 * large. `holder` gets the function around one of them, or NULL.
 */
size_t gp_count_ways_in(struct gp_object *object, const struct gp_function *function,
			const struct gp_function **holder);
