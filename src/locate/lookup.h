/* From a typed name or glob to the functions of an object that it means. */
#pragma once

#include "symbols/object.h"

/* What one name stands for, before any code is looked at. */
struct gp_candidate {
	char *name;
	GPtrArray *symbols;	     /* the names of the symbols that fitted */
	GArray *entries;	     /* uint64_t: functions and clones */
	GArray *resolvers;	     /* uint64_t: of IFUNCs */
	GArray *inlined;	     /* uint64_t: the numbers of inlined copies */
	struct gp_candidate *future; /* the body of an async fn: see gp_lookup_add_futures() */
};

struct gp_candidate *gp_candidate_new(const char *name);

struct gp_lookup {
	GPtrArray *candidates; /* struct gp_candidate */
	bool globbed;
};

enum gp_lookup_depth {
	GP_LOOKUP_SYMBOLS,
	GP_LOOKUP_USUAL, /* inlined copies too, except in a system library */
	GP_LOOKUP_EVERYTHING,
};

/* Several candidates without `globbed` mean that the name is ambiguous. */
struct gp_lookup *gp_lookup_new(struct gp_object *object, const char *name,
				enum gp_lookup_depth depth);
void gp_lookup_free(struct gp_lookup *lookup);
GP_AUTOPTR(gp_lookup)
/* Of the symbols of the function that starts at an address, the one that people know; or NULL. */
const char *gp_plainest_symbol(struct gp_object *object, uint64_t address);
/* Where its first copy is; 0 if the compiler left none. */
uint64_t gp_candidate_address(struct gp_object *object, const struct gp_candidate *candidate);
