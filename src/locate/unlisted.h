/* Functions that have neither a symbol nor unwinding rules, found from the code itself. */
#pragma once

#include "symbols/function.h"

/*
 * They lie between those of gp_object_functions(), by rising address (struct gp_function), and are
 * the object's. Their bounds are inferred: good for naming code, but not for patching it.
 */
const GArray *gp_unlisted_functions(struct gp_object *object);
