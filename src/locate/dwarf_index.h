/* The functions that only DWARF tells all about: those that were inlined, and Fortran's. */
#pragma once

#include "symbols/dies.h"

struct gp_dwarf_function {
	const char *symbol; /* its mangled name if it has one, else its qualified name */
	GArray *copies;	    /* uint64_t: the numbers of its inlined copies */
	GArray *bodies;	    /* uint64_t: where its copies out of line start */
	bool is_fortran;    /* its symbols do not say what it is called */
};

/* One inlined copy. Those in one function have adjacent numbers, each before the copies in it. */
struct gp_instance {
	Dwarf_Die die;
	Dwarf_Die host;		/* the real function around it */
	unsigned declared_line; /* of the function that it is a copy of */
	bool entries_known;	/* its compiler tells where inlined copies are entered */
};

/* Every struct gp_dwarf_function; or NULL where a quick look shows that no name holds `word`. */
const GArray *gp_dwarf_functions(struct gp_object *object, const char *word);
/* The one with a body at an address, or NULL. For after gp_dwarf_functions(). */
const struct gp_dwarf_function *gp_dwarf_function_at(struct gp_object *object, uint64_t address);
/*
 * The entries (Dwarf_Die) of functions that were neither compiled nor inlined. NULL before
 * gp_dwarf_functions().
 */
const GArray *gp_codeless_functions(struct gp_object *object);
/* NULL past the last. */
struct gp_instance *gp_instance(struct gp_object *object, uint64_t number);
/* An address in the copy; 0 if it has no code, or is in a function that the linker dropped. */
uint64_t gp_instance_address(struct gp_object *object, uint64_t number);
