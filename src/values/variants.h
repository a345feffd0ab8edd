/* Rust's enums that carry data. A type's `variants` and `tag` describe them: see type.h. */
#pragma once

#include "values/formula.h"
#include "values/type.h"

/* From the word of its tag: nonzero where the enum holds that variant. */
const struct gp_formula *gp_variant_is_held(const struct gp_data_type *type, unsigned variant,
					    const struct gp_formula *tag);
/* From the word of its tag: which variant it holds, as a value of gp_variant_names(). */
const struct gp_formula *gp_variant_held(const struct gp_data_type *type,
					 const struct gp_formula *tag);
/* An enumeration with an enumerator for each variant, in order. */
struct gp_data_type *gp_variant_names(struct gp_data_type *type);
