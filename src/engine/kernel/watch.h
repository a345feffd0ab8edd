/* watch: points, which are hardware breakpoints. A variable has its own address in each process. */
#pragma once

#include "engine/kernel/tables.h"

struct kernel_watches;

struct kernel_watches *kernel_watches_new(const struct kernel_programs *programs,
					  struct kernel_tables *tables);
void kernel_watches_free(struct kernel_watches *watches);

struct watched_process {
	pid_t pid;		/* 0 for every process */
	const GArray *mappings; /* struct gp_mapping */
	/* Unless NULL, the process is about to exec this, and `mappings` mean nothing. */
	struct gp_object *program;
};

/*
 * Arms the watches whose variables the process has, except those with a bit in `armed`, and sets
 * their bits. Appends the links to `fds` (int).
 */
struct gp_error *kernel_arm_watches(struct kernel_watches *watches,
				    const struct watched_process *process, uint64_t *armed,
				    GArray *fds);

/* A breakpoint on writes to the start of a variable. */
struct perf_event_attr kernel_breakpoint(uint64_t address, uint64_t size);
