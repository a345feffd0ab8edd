/* The functions of libc and the loader at which a thread waits for gateprof. */
#pragma once

#include "engine/kernel/bpf/shared.h"
#include "symbols/object.h"

struct hold_point {
	enum hold hold;
	uint64_t address; /* the function's arguments are in their registers there */
};

/* Those that an object has (struct hold_point); without `forks`, none that starts a process. */
GArray *kernel_hold_points(struct gp_object *object, bool forks);
