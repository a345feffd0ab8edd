/* The BPF programs, loaded, and the memory that they share with user space. */
#pragma once

#include "engine/kernel/config.h"
#include "engine/kernel/gates.skel.h"

#define ATTACH_UPROBE_MULTI 48 /* newer than our headers */

/* A BPF array, mapped into this process. */
struct kernel_array {
	void *items;
	size_t item_size;
	unsigned capacity;
};

#define KERNEL_ITEM(array, type, index)                                                            \
	((type *)((char *)(array).items + (index) * (array).item_size))

/* No field changes once the programs are loaded. bpf/shared.h describes what they point to. */
struct kernel_programs {
	struct gp_plan *plan;
	struct config config;
	int column_of[GP_MAX_EVENTS];
	bool multi_links; /* one link can hold many uprobes */

	struct gates_bpf *bpf;
	struct board *board;
	struct kernel_array gates, rules, sites, actions, operands,
		value_steps; /* tables.c fills these */
	struct kernel_array cpu_list, spills, calibration;
	GArray *code; /* for kernel_programs_own() */
};

/* Why this user or this kernel cannot load them, or NULL. */
struct gp_error *kernel_check_privilege(void);
/*
 * Attaches nothing. The plan outlives them. It `may_pin` counters to the CPUs unless they would
 * displace those that another engine pins to threads.
 */
struct gp_error *kernel_programs_load(struct gp_plan *plan, bool may_pin,
				      struct kernel_programs **out);
void kernel_programs_free(struct kernel_programs *programs);
GP_AUTOPTR(kernel_programs)

/* Whether they can still do the plan, now that its gates have changed. */
bool kernel_programs_fit(const struct kernel_programs *programs);

/* Runs a command of on_task in the calling thread. */
uint32_t kernel_command(const struct kernel_programs *programs, enum command command, uint64_t a,
			uint64_t b);
/* Has every CPU fold its counts, and look again at whether its thread is the target's. */
void kernel_refresh(const struct kernel_programs *programs);
/* Whether a kernel address is in one of the programs. Only for a plan that samples. */
bool kernel_programs_own(const struct kernel_programs *programs, uint64_t address);

static inline struct gate *kernel_gate(const struct kernel_programs *programs, uint32_t index)
{
	return KERNEL_ITEM(programs->gates, struct gate, index);
}

static inline struct gp_event *kernel_event(const struct kernel_programs *programs, unsigned index)
{
	return g_ptr_array_index(programs->plan->events, index);
}

/* Calls `visit` with each cell that has a count, while it may still change. False: out of memory.
 */
bool kernel_programs_each_cell(const struct kernel_programs *programs,
			       void (*visit)(void *context, const struct cell *cell),
			       void *context);
