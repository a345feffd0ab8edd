/* An object's symbols, gathered from every table that it has. The object owns all of them. */
#pragma once

#include "symbols/object.h"

struct gp_symbol {
	uint64_t address, size;
	const char *name;    /* with no version */
	const char *version; /* or NULL */
	uint8_t type;	     /* STT_ */
	uint8_t binding;     /* STB_ */
};

/* The functions that it defines (struct gp_symbol), by address. */
const GArray *gp_object_symbols(struct gp_object *object);
/* Gives an object that has no file its functions and variables, sorted. Takes both over. */
void gp_object_set_symbols(struct gp_object *object, GArray *functions, GArray *variables);
/* Whether only what it exports has a name. */
bool gp_object_is_stripped(struct gp_object *object);
/* Whether symbols of functions with different names in the source start at an address. */
bool gp_address_has_many_names(struct gp_object *object, uint64_t address);
/* The index of the first of `symbols` that is not below `address`. */
size_t gp_symbols_from(const GArray *symbols, uint64_t address);
/* Whether some of it is written in that language, going by the runtime that it has or needs. */
bool gp_object_is_rust(struct gp_object *object);
bool gp_object_is_fortran(struct gp_object *object);
bool gp_object_imports(struct gp_object *object, const char *name);

/* Finds a function by its symbol's exact name, without reading debug information. */
bool gp_object_find_function(struct gp_object *object, const char *symbol, uint64_t *file_offset);
/* The same for a list that ends with NULL, in one pass: each name's virtual address, or 0. */
void gp_object_find_functions(struct gp_object *object, const char *const *names,
			      uint64_t *addresses);
/* Finds a variable, for watch:. `address` is virtual, as the ELF file has it. */
bool gp_object_find_variable(struct gp_object *object, const char *name, uint64_t *address,
			     uint64_t *size);
bool gp_object_exports_variable(struct gp_object *object, const char *name);
/* The variable around a virtual address, demangled; or NULL. `start` may be NULL. */
const char *gp_object_variable_at(struct gp_object *object, uint64_t address, uint64_t *start);
