/* Fitting the BPF programs to a plan: which features they keep, and what each column counts. */
#pragma once

#include "base/array.h"
#include "engine/kernel/bpf/shared.h"
#include "plan/plan.h"

#define NO_COLUMN (-1)

/*
 * Fills in `config`, which starts zeroed but for `pinned`, and for each of the plan's events its
 * column, or NO_COLUMN if this engine does not count it. Fails if the plan does not fit.
 */
struct gp_error *kernel_configure(const struct gp_plan *plan, struct config *config,
				  int column_of[GP_MAX_EVENTS]);

#define KERNEL_MAX_GATES 16384

/* How many gates the programs have room for: the plan's, and those that it may yet gain. */
unsigned kernel_gate_room(const struct gp_plan *plan);

/* The columns that a set of events needs, those for their coverage included. */
uint64_t kernel_columns_for(const struct config *config, const int column_of[GP_MAX_EVENTS],
			    uint32_t events);

#define EACH_HOOK(hook, plan) GP_EACH(const struct gp_hook, hook, (plan)->hooks)
