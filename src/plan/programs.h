/* The programs that compute a gate's values, at each site where one of its ends fires. */
#pragma once

#include "plan/rules.h"

/* Owns the programs and types of one plan. Equal programs are one. */
struct gp_programs *gp_programs_new(void);
void gp_programs_free(struct gp_programs *programs);

/* Sets `*type` to the value's at this end; to NULL while the end's point has not been found. */
struct gp_error *gp_programs_type(struct gp_programs *programs, const struct gp_end *end,
				  const char *option, const struct gp_expression *value,
				  const struct gp_data_type **type);

/*
 * Compiles the gate's values of one end: for each site of the end's match, or into the gate's own
 * `programs`. A value that only some sites have gets a note.
 */
struct gp_error *gp_programs_place(struct gp_programs *programs, const struct gp_end *end,
				   bool at_close, struct gp_gate *gate);
