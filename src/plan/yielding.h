/* Calls that can be suspended, as in a goroutine or a fibre: see gate/coroutine.h. */
#pragma once

#include "locate/stack_switches.h"
#include "plan/plan.h"

/* The sites (struct gp_site) at which spans follow a stack; mostly none. The caller frees them. */
GArray *gp_plan_stack_switches(const struct gp_plan *plan, struct gp_object *object,
			       bool has_gates);

/*
 * Why the gate's counts may be another call's; or NULL. `any_unclosed` is the sign that
 * a call did leave its thread.
 */
const char *gp_yielding_mark(const struct gp_gate *gate, bool any_unclosed);
