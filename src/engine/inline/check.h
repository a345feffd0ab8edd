/* Whether the inline engine can run a plan, and how it would. */
#pragma once

#include "engine/inline/inline.h"
#include "engine/inline/protocol.h"

struct gp_error *gp_inline_check(struct gp_plan *plan);
void gp_inline_describe(struct gp_plan *plan, GString *out);

/* Whether another engine has taken what cannot be patched of the gate in that object. */
bool gp_inline_delegates(const struct gp_plan *plan, struct gp_object *object, unsigned gate);
