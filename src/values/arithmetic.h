/* C's operators and conversions, on formulas. */
#pragma once

#include "spec/condition.h"
#include "values/datum.h"

/* An integer, a pointer or a floating-point number, which has been read. */
struct gp_number {
	struct gp_data_type *type;
	const struct gp_formula *word;
};

/* Makes it a number of that type. A float that no integer holds becomes unreadable. */
struct gp_number gp_number_convert(struct gp_number number, struct gp_data_type *type);
/* `op` is one of the operators on two numbers. Pointers count as integers. */
struct gp_number gp_number_combine(enum gp_operator op, struct gp_number left,
				   struct gp_number right);
bool gp_operator_takes_floats(enum gp_operator op);
