/* A function's parameters, by DWARF: their types, and where their values are. */
#pragma once

#include "locate/match.h"
#include "symbols/dies.h"

/* Corrects the arguments of a function whose parameters the compiler was free to change. */
void gp_correct_arguments(struct gp_object *object, struct gp_function *function,
			  struct gp_site *site);
/* The parameter that is argN of a function or an inlined copy. False where that is not known. */
bool gp_argument_parameter(struct gp_object *object, Dwarf_Die *function, unsigned number,
			   Dwarf_Die *out);
/* The arguments of an inlined copy, where DWARF says that they are at the site. */
void gp_inlined_arguments(struct gp_object *object, Dwarf_Die *copy, struct gp_site *site);
