/*
 * The elements and the text of a datum, as the libraries of C++, Rust and Go lay them out. Errors
 * are as in datum.h.
 */
#pragma once

#include "values/datum.h"

/* Makes a pointer, an array, a slice or a vector its element. */
struct gp_error *gp_datum_index(struct gp_datum *datum, const struct gp_formula *index);
/* Where a string's bytes are. `*length` is NULL where only a NUL ends them. */
struct gp_error *gp_datum_text(struct gp_datum *datum, const struct gp_formula **address,
			       const struct gp_formula **length);
