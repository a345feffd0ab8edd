/* What the dynamic loader will write into an object, and the PLT stubs that jump through it. */
#pragma once

#include "symbols/object.h"

struct gp_relocation {
	uint64_t address;
	uint64_t value;	    /* where it will point, if that is in this object; else 0 */
	const char *symbol; /* or NULL */
	uint32_t type;	    /* as R_X86_64_GLOB_DAT */
};

typedef void gp_relocation_visitor(void *context, const struct gp_relocation *relocation);
/* In the order of the file, keeping none. */
void gp_visit_relocations(struct gp_object *object, gp_relocation_visitor *visit, void *context);
/* By address. */
const GArray *gp_object_relocations(struct gp_object *object);
/* The pointer at an address, as it will be once the object is relocated. */
bool gp_object_pointer(struct gp_object *object, uint64_t address, uint64_t *value);
/* The function that the loader puts into a slot of the GOT, or NULL. */
const char *gp_object_slot_name(struct gp_object *object, uint64_t address);
bool gp_object_in_got(struct gp_object *object, uint64_t address);
/* Appends a struct gp_function for each stub in the PLT. */
void gp_add_stubs(struct gp_object *object, GArray *functions);
