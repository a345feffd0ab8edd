/* Measuring what each kind of trap costs, before the run. */
#pragma once

#include "engine/kernel/closer.h"
#include "engine/kernel/hooks.h"

/*
 * Gives the programs their costs, and leaves them stopped. The counters and the scheduler's
 * programs must be attached. `return_probes` says whether a seccomp filter would tolerate those.
 */
struct gp_error *kernel_calibrate(const struct kernel_programs *programs,
				  struct kernel_tables *tables, struct kernel_hooks *hooks,
				  struct kernel_closer *closer, bool *return_probes);
