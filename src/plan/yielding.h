/* Calls that can be suspended, as in a goroutine or a fibre, while spans follow threads. */
#pragma once

#include "plan/plan.h"

/*
 * Why the gate's count of an event may be another call's; or NULL. `any_unclosed` is the sign that
 * a call did leave its thread.
 */
const char *gp_yielding_mark(const struct gp_gate *gate, unsigned event, bool any_unclosed);
