/* The inlined copies of functions. */
#pragma once

#include "locate/match.h"
#include "symbols/dies.h"

/* A function of which there are inlined copies. */
struct gp_inlined_function {
	const char *symbol; /* its mangled name if it has one, else its qualified name */
	GArray *copies;	    /* uint64_t: their numbers */
};

/* Every struct gp_inlined_function; or NULL where a quick look shows that none has `word` in its
 * name. */
const GArray *gp_object_inlines(struct gp_object *object, const char *word);
Dwarf_Die *gp_inlined_die(struct gp_object *object, uint64_t copy);
/* An address in the copy; 0 if it has no code. */
uint64_t gp_inlined_address(struct gp_object *object, uint64_t copy);
/* Adds each of `copies` that lies in none of the functions at `entries`. */
void gp_add_inlined(struct gp_object *object, const GArray *copies, const GArray *entries,
		    unsigned flags, struct gp_match *match);
