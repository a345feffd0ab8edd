/* The perf counters that the programs read. Each runs all the time, on every CPU. */
#pragma once

#include "engine/kernel/programs.h"

struct kernel_counter {
	int column, fd;
};

/* Appends to `counters` (struct kernel_counter). The descriptors are in `fds`, to be closed. */
struct gp_error *kernel_open_counters(const struct kernel_programs *programs, GArray *counters,
				      GArray *fds);

/* 1 << each column whose pinned counter has lost its place on some CPU, and so means nothing. */
uint64_t kernel_counters_put_off(const GArray *counters);
