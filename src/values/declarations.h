/* Finding the globals, enumerators and types of a program in its DWARF, by name. */
#pragma once

#include "symbols/dies.h"

#define GP_EACH_CHILD(child, parent)                                                               \
	for (Dwarf_Die child, *more_##child = dwarf_child(parent, &(child)) ? NULL : &(child);     \
	     more_##child; more_##child = dwarf_siblingof(&(child), &(child)) ? NULL : &(child))

enum gp_declared {
	GP_DECLARED_VALUE, /* a variable, a constant or an enumerator */
	GP_DECLARED_TYPE,
	GP_DECLARED_TAG, /* a type that is no typedef */
};

struct gp_declaration {
	bool found;
	Dwarf_Die die;
	Dwarf_Die parent;  /* of an enumerator: its type */
	const char *name;  /* in full, as "::net::config"; the object owns it */
	const char *rival; /* another that the name fits as well; or NULL */
};

/*
 * Looks in `near`, a unit or a function, or with NULL in all the object's units. `name` may lack
 * its outer namespaces, unless it starts with "::". A variable may turn out to be only declared.
 */
struct gp_declaration gp_find_declaration(struct gp_object *object, Dwarf_Die *near,
					  enum gp_declared what, const char *name);
/* Calls `each` with the name of every variable and enumerator of a unit. */
void gp_list_declarations(Dwarf_Die *unit, void (*each)(void *context, const char *name),
			  void *context);

/* As dwarf_attr(), for an attribute that holds a location. */
Dwarf_Attribute *gp_location_attribute(Dwarf_Die *die, unsigned name, Dwarf_Attribute *out);

/* Replaces the declaration of a type by its definition, if any unit has that. */
bool gp_find_definition(struct gp_object *object, Dwarf_Die *type);
/* "::std::__cxx11::basic_string<...>", to free. */
char *gp_qualified_name(Dwarf_Die *die);
