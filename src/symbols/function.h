/* An object's functions, by address. All that is returned is the object's. */
#pragma once

#include "base/array.h"
#include "symbols/object.h"

struct gp_function {
	uint64_t address, size;
	/* The best of its aliases, as perf chooses; NULL where only .eh_frame tells of it. */
	const char *symbol;
	char *name;    /* private: see gp_function_name() */
	uint64_t lsda; /* its table of exception landing pads, or 0 */
	bool is_cold;  /* named as the cold part of another function: no entry */
	bool is_stub;  /* in the PLT; its symbol is "NAME@plt" */
};

/* Every function, by rising address, one for each address. */
struct gp_function *gp_object_functions(struct gp_object *object, size_t *count);
/* The one around a virtual address, or NULL. */
struct gp_function *gp_function_at(struct gp_object *object, uint64_t address);
/* Its symbol demangled, without parameters, with any clone suffix; NULL if it has none. */
const char *gp_function_name(struct gp_function *function);
/* That name for the function around an address; or NULL. `start` may be NULL. */
const char *gp_object_function_at(struct gp_object *object, uint64_t address, uint64_t *start);

static inline bool gp_function_holds(const struct gp_function *function, uint64_t address)
{
	return address - function->address < function->size;
}
