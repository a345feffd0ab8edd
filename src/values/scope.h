/* The blocks of the source that lie around one site, and what is declared in them. */
#pragma once

#include "values/compile.h"
#include "values/declarations.h"
#include "values/location.h"

#define GP_DEEPEST_BLOCK 64

struct gp_value_scope {
	const struct gp_value_site *site;
	struct gp_frame_view frame;
	Dwarf_Die blocks[GP_DEEPEST_BLOCK]; /* a function or an inlined copy, then blocks in it */
	unsigned depth;			    /* 0 without DWARF */
	Dwarf_Die unit;
};

/* For a site in a program's code. `pool` may be NULL where no formula will be made. */
void gp_scope_open(const struct gp_value_site *site, GPtrArray *pool, struct gp_value_scope *scope);

/* A parameter or a local variable, from the innermost block outwards. */
bool gp_scope_find_local(const struct gp_value_scope *scope, const char *name, Dwarf_Die *out);
/* As a function starts, its locals have no values yet. Nor have Go's results. */
bool gp_scope_has_begun(const struct gp_value_scope *scope, Dwarf_Die *variable);
void gp_scope_list_locals(const struct gp_value_scope *scope,
			  void (*each)(void *context, const char *name), void *context);
/* In the function, its unit, its object and the program. `*object` is where it was found. */
struct gp_declaration gp_scope_find_outside(struct gp_value_scope *scope, enum gp_declared what,
					    const char *name, struct gp_object **object);

/* Whether it has one place for the whole run, or for each thread. */
bool gp_variable_is_static(Dwarf_Die *variable);
