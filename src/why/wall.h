/*
 * With no gate: dividing the wall time among the threads.
 *
 * Adding up all threads would put idle pools first. So each moment is counted once. It belongs to
 * the threads that run then; if none does, to those that wait, and among those mostly to the ones
 * that wait for something other than another thread, whose own time is counted anyway.
 */
#pragma once

#include "base/error.h"

#include <gateprof/recording.h>

struct gp_wall *gp_wall_new(void);
void gp_wall_free(struct gp_wall *wall);

/* First add every stretch of the recording. `wait` is NULL for time on a CPU. */
void gp_wall_add(struct gp_wall *wall, uint64_t from_ns, uint64_t to_ns,
		 const struct gp_wait *wait);
/* Then this gives the part of the wall time that is one stretch's. */
double gp_wall_part(const struct gp_wall *wall, uint64_t from_ns, uint64_t to_ns,
		    const struct gp_wait *wait);
