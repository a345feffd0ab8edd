/* The places, mostly in libc and the loader, at which a thread waits for gateprof. */
#pragma once

#include "engine/kernel/bpf/shared.h"
#include "symbols/object.h"

struct hold_point {
	enum hold hold;
	uint64_t address;
	struct gp_operand arguments[GP_ARGUMENTS]; /* of the call that is about to be made */
};

/* Those that an object has (struct hold_point); without `forks`, none that starts a process. */
GArray *kernel_hold_points(struct gp_object *object, bool forks);

/*
 * Only those at which the object's own code may remap itself. They are for a whole machine, where
 * probes in libc would slow every process.
 */
GArray *kernel_remap_points(struct gp_object *object);
