/* Where a variable is at one instruction, by its DWARF and by the calling convention. */
#pragma once

#include "values/datum.h"

struct gp_frame_view {
	struct gp_types *types;
	GPtrArray *pool; /* of formulas */
	struct gp_object *object;
	uint64_t site;	    /* the address of the probe; 0 where there is no one such */
	uint64_t address;   /* at which DWARF is asked: the site, or the entry that it stands for */
	Dwarf_Die function; /* the real one around it */
	bool at_entry;	    /* of that function, whose prologue has not run */
	bool at_start;	    /* of that function or of an inlined copy */
	bool is_go;
	const struct gp_formula *bias; /* of an object that the probe is not in; else NULL */
};

/* An address of the object's file, as it is in the running program. NULL where that is unknown. */
const struct gp_formula *gp_frame_address(const struct gp_frame_view *frame, uint64_t address);

/* An error's message goes on from the variable's name. */
struct gp_error *gp_locate_variable(const struct gp_frame_view *frame, Dwarf_Die *variable,
				    struct gp_datum *out);

/* Where the caller put a parameter, or where the function leaves its result. False: not known. */
bool gp_passed_parameter(const struct gp_frame_view *frame, Dwarf_Die *parameter,
			 struct gp_datum *out);
bool gp_passed_result(const struct gp_frame_view *frame, struct gp_data_type *type,
		      struct gp_datum *out);
