/* The implementations behind an IFUNC. */
#pragma once

#include "symbols/object.h"

/* Appends every function that the resolver can return. */
struct gp_error *gp_add_implementations(struct gp_object *object, const char *name,
					uint64_t resolver, GArray *entries);
