/* Go's own table of functions, which survives stripping. */
#pragma once

#include "symbols/function.h"

/* Appends a struct gp_symbol for each function in that table. False where there is none. */
bool gp_add_go_symbols(struct gp_object *object, GArray *symbols);
bool gp_is_go_function(struct gp_object *object, const struct gp_function *function);
