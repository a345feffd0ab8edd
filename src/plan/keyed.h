/* What must be reported of the points of a gate with --key. See keyed.c. */
#pragma once

#include "plan/plan.h"

/* Whether a keyed span needs the values of its --on, beyond the key. */
bool gp_keyed_keeps_values(const struct gp_plan *plan);
/* Whether a struct gp_key_hit says all that is needed of a hit of this gate. */
bool gp_keyed_hit_is_brief(const struct gp_plan *plan, const struct gp_gate *gate);
