/* What the run's perf events add to each of the target's context switches. */
#pragma once

#include "engine/inline/channel.h"
#include "plan/plan.h"

/* Measures it on threads of gateprof's own, which takes a few milliseconds; 0 if that fails. */
double gp_measure_switch_cost_ns(const struct gp_plan *plan, const struct gp_control_file *control);
