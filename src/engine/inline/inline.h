/* What the rest of the library may ask the inline engine, beyond its table of operations. */
#pragma once

#include "engine/engine.h"

/*
 * For a plan that the engine can run, unpatchable points aside: why the kernel engine would be more
 * faithful, or NULL. The inline engine can still run such a plan, and marks what it could not do.
 */
struct gp_error *gp_inline_drawback(struct gp_plan *plan);

/* Why this machine cannot run the inline engine at all, or NULL. */
struct gp_error *gp_inline_check_machine(void);

/*
 * The named points (struct gp_refused_point) that it cannot patch in what the target is known to
 * load; NULL if it refuses the plan for another reason. In a static program that may not be traced,
 * that is every point, and `without_agent` is set.
 */
GArray *gp_inline_unpatchable(struct gp_plan *plan, bool *without_agent);
