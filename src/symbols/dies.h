/* Finding the way among DWARF entries: units, functions, inlined copies and their addresses. */
#pragma once

#include "symbols/debug.h"
#include "symbols/source.h"

#define GP_DEEPEST_SCOPE 256

struct gp_range {
	uint64_t start, end;
};

GArray *gp_ranges_new(void);
void gp_ranges_add_die(GArray *ranges, Dwarf_Die *die);

bool gp_unit_at(struct gp_object *object, uint64_t address, Dwarf_Die *unit);
/* The entry whose children are the unit's contents: its own, or its split twin's. */
void gp_unit_contents(struct gp_object *object, Dwarf_Die *unit, Dwarf_Die *contents);
/* A file of the unit, with the directory that it was compiled in. `file` may be NULL. */
const char *gp_unit_path(struct gp_object *object, Dwarf_Die *unit, const char *file);
/* The real function around an address. */
bool gp_subprogram_at(struct gp_object *object, uint64_t address, Dwarf_Die *function);
/* False where it has no code, or the linker dropped it or kept another unit's copy. */
bool gp_subprogram_is_kept(struct gp_object *object, Dwarf_Die *function);
/* That function, then each inlined copy around the address. Returns how many. */
size_t gp_scopes_at(struct gp_object *object, uint64_t address, Dwarf_Die scopes[GP_DEEPEST_SCOPE]);
/* The file and line where an inlined copy was called. */
struct gp_source_frame gp_call_site(struct gp_object *object, Dwarf_Die *copy);
bool gp_unit_is_c(Dwarf_Die *unit);
/* The entry that an attribute refers to. `out` may be `die`, and is kept on failure. */
bool gp_die_follow(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out);
bool gp_die_flag(Dwarf_Die *die, unsigned attribute);
/* The mangled name, or NULL. */
const char *gp_die_linkage_name(Dwarf_Die *die);

bool gp_unit_is_fortran(Dwarf_Die *unit);
/* An attribute of the entry or of what it is a copy of; 0 where there is none. */
uint64_t gp_die_number(Dwarf_Die *die, unsigned attribute);
/* The entry that a copy was made from, which describes it as the source has it; or itself. */
Dwarf_Die gp_die_origin(Dwarf_Die die);
/* Where calls enter it; 0 if it has no code. */
uint64_t gp_subprogram_entry(struct gp_object *object, Dwarf_Die *function);
/* Whether LLVM made the code at an address. Without DWARF: whether it made any of the object. */
bool gp_built_by_llvm(struct gp_object *object, uint64_t address);
