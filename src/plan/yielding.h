/* Calls that can be suspended, as in a goroutine or a fibre: see gate/coroutine.h. */
#pragma once

#include "locate/stack_switches.h"
#include "plan/plan.h"

/* The sites (struct gp_site) at which spans follow a stack; mostly none. The caller frees them. */
GArray *gp_plan_stack_switches(const struct gp_plan *plan, struct gp_object *object,
			       bool has_gates);

/*
 * Whether to believe a gate that saw another stack: see gate/other_stack.h. The borders of one that
 * is marked may not pair up even on one stack.
 */
bool gp_gate_can_show_stack(const struct gp_plan *plan, unsigned gate);

/*
 * Why the gate's counts may be another call's; or NULL. `any_unclosed` is the sign that one of its
 * calls did leave its thread, and `saw_other_stack` that some call did.
 */
const char *gp_yielding_mark(const struct gp_plan *plan, const struct gp_gate *gate,
			     bool any_unclosed, bool saw_other_stack);
