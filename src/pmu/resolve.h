/* From an event as typed to its encodings on this machine. */
#pragma once

#include "pmu/pmu.h"

/*
 * Appends to `events` what `spec` stands for among `pmus`: several, for a tracepoint glob. Its
 * on= and off= terms are left to the caller. An unknown name is GP_ERROR_NOT_FOUND.
 */
struct gp_error *gp_event_resolve(const GPtrArray *pmus, const struct gp_event_spec *spec,
				  GPtrArray *events);

/* The number for the next {group} after those of `events`. */
int gp_events_next_group(const GPtrArray *events);
