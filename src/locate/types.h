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
/* A Rust future, which has the arguments of its async fn until it is first polled. */
struct gp_future_type {
	Dwarf_Die unresumed; /* a structure of those */
	int64_t state_offset;
	bool awaits;
};

/* That of the function that polls it, or of an inlined copy. False without debug information. */
bool gp_future_type_of(Dwarf_Die *body, struct gp_future_type *out);
/* The member of `unresumed` that is argN. */
bool gp_future_argument(Dwarf_Die *body, unsigned number, Dwarf_Die *out);
/* Fills in the arguments, from where the site has the future's state. */
void gp_future_arguments(Dwarf_Die *body, struct gp_site *site);

/* The arguments of an inlined copy, where DWARF says that they are at the site. */
void gp_inlined_arguments(struct gp_object *object, Dwarf_Die *copy, struct gp_site *site);
