/* Events that must count together, whether or not they were written as a group. */
#pragma once

#include "pmu/event.h"

/* Puts each of Intel's top-down metrics in a group with `slots`, which is appended if need be. */
struct gp_error *gp_events_lead_with_slots(GPtrArray *events);

/*
 * Makes a weak group of cycles and instructions, so that their ratio holds where counters are
 * shared. Call it once the events are probed.
 */
void gp_events_pair_cycles(GPtrArray *events);
