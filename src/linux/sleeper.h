/* Looking at a thread that sleeps in the kernel, without stopping or waking it. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

struct gp_sleeper {
	long call; /* its system call; -1 if it sleeps in a page fault */
	uint64_t arguments[6];
	uint64_t sp, pc;
};

enum gp_sleeper_state {
	GP_SLEEPER_ASLEEP,
	GP_SLEEPER_RUNNING,
	GP_SLEEPER_HIDDEN, /* it has gone, or this user may not trace it */
};

enum gp_sleeper_state gp_sleeper_read(pid_t tid, struct gp_sleeper *sleeper);
/* Copies up to `size` bytes of its memory, as far as they are mapped. Returns how many. */
size_t gp_sleeper_copy(pid_t tid, uint64_t address, void *into, size_t size);
