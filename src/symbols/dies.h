/* Finding the way in DWARF, for the files of this folder. */
#pragma once

#include "symbols/private.h"

bool gp_unit_at(struct gp_object *object, uint64_t address, Dwarf_Die *unit);
/* The entry whose children are the unit's contents: its own, or its split twin's. */
void gp_unit_contents(Dwarf_Die *unit, Dwarf_Die *contents);
/* A file of the unit, with the directory that it was compiled in. `file` may be NULL. */
const char *gp_unit_path(struct gp_object *object, Dwarf_Die *unit, const char *file);
/* The real function around an address. */
bool gp_subprogram_at(struct gp_object *object, uint64_t address, Dwarf_Die *function);
/* The mangled name, or NULL. */
const char *gp_die_linkage_name(Dwarf_Die *die);
