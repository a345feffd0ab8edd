/* Several names at one address: aliases of one function, or functions that were folded into one. */
#pragma once

#include "symbols/dies.h"
#include "symbols/function.h"
#include "symbols/symtab.h"

/* Symbols (struct gp_symbol) for the folded functions that only DWARF has a name for, by address.
 */
const GArray *gp_folded_symbols(struct gp_object *object);
/* Those and the real ones at an address. The caller frees the array. */
GArray *gp_symbols_at(struct gp_object *object, uint64_t address);
/* Whether two symbols at one address name one function of the source. */
bool gp_is_alias(struct gp_object *object, const struct gp_symbol *a, const struct gp_symbol *b);
/* Whether several functions of the source start at an address. */
bool gp_code_is_shared(struct gp_object *object, uint64_t address);
/* Whether the function that an entry describes is one of several such. */
bool gp_was_folded(struct gp_object *object, Dwarf_Die *function);
/* Whether DWARF has a definition of the symbol's function. */
bool gp_is_defined(struct gp_object *object, const char *symbol);
/* The name that was called by the call before an address, as DWARF has it; or NULL. */
const char *gp_callee_before(struct gp_object *object, uint64_t address);
bool gp_knows_callees(struct gp_object *object);
/* Whether the linker was one that leaves no symbol of a private function that it folds. */
bool gp_linker_drops_names(struct gp_object *object);
/* Whether a function has only local symbols, so that all its callers are in the object's code. */
bool gp_is_private(struct gp_object *object, const struct gp_function *function);
