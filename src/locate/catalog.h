/* What the public handle holds, for the parts of the library that hand out listings. */
#pragma once

#include "symbols/function.h"
#include "symbols/objects.h"

#include <gateprof/symbols.h>

struct gp_symbols {
	struct gp_objects *cache;
	GPtrArray *objects;   /* struct gp_object */
	GHashTable *numbered; /* an object -> the functions that its indexes refer to */
};

struct gp_function *gp_catalog_function(struct gp_symbols *symbols, size_t object, size_t function);

/* gp_listing_open(), for an object that is in no gp_symbols. The object must outlive it. */
struct gp_error *gp_listing_new(struct gp_object *object, struct gp_function *function,
				struct gp_listing **out);
