/* The CPU time that the target has used, which the probes' overhead is held against. */
#pragma once

#include "engine/tally.h"

struct gp_cpu_clock;

/* Starts at zero. `child` is the command's process, or 0. The plan outlives it. */
struct gp_cpu_clock *gp_cpu_clock_new(const struct gp_plan *plan, pid_t child);
void gp_cpu_clock_free(struct gp_cpu_clock *clock);
/* Takes a last reading. The command must not have been reaped yet. */
void gp_cpu_clock_stop(struct gp_cpu_clock *clock);

/*
 * With the probes' time in it; 0 if it is not known. It is the whole run's task-clock where the
 * tally has that, and otherwise what /proc says.
 */
uint64_t gp_cpu_clock_read(struct gp_cpu_clock *clock, const struct gp_tally *tally);
