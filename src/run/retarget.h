/* Pointing another spec at the target of a run. */
#pragma once

#include "plan/plan.h"

/*
 * Replaces the spec's own target with what is alive of the plan's, to be attached to. `child` is
 * the command's process, or 0.
 */
struct gp_error *gp_retarget(struct gp_spec *spec, const struct gp_plan *plan, pid_t child);
