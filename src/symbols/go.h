/* Go's own table of functions (pclntab), which survives stripping. */
#pragma once

#include "symbols/function.h"

/* A function that Go's compiler or assembler made. */
struct gp_go_function {
	uint64_t address, size;
	const char *name;
	uint64_t recovery; /* where it goes on after a deferred call has recovered; or 0 */
	bool is_assembly;
	bool is_outermost; /* it starts a stack, and nothing calls it */
};

/* Appends a struct gp_symbol for each function in that table. False where there is none. */
bool gp_add_go_symbols(struct gp_object *object, GArray *symbols);

/* The one around an address. NULL also for C that cgo linked in, and without a table. */
const struct gp_go_function *gp_go_function_at(struct gp_object *object, uint64_t address);
/* The first with this name: a wrapper between calling conventions comes after what it wraps. */
const struct gp_go_function *gp_go_function_named(struct gp_object *object, const char *name);

/* Whether it may run on a goroutine's stack. Without a table, this goes by its name. */
bool gp_is_go_function(struct gp_object *object, const struct gp_function *function);
