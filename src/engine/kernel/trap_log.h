/* What the programs log during one experiment of the calibration. */
#pragma once

#include "engine/kernel/programs.h"

#define CORE_KINDS 2

/* Tells the programs which CPUs are of a hybrid machine's second kind. */
void kernel_find_core_kinds(const struct kernel_programs *programs);

/*
 * Runs `round`, which makes so many `hits`, many times on each kind of core, and until each counter
 * that takes turns has had its turn. The calling thread must be the calibrator.
 */
struct kernel_trap_log *kernel_trap_log_run(const struct kernel_programs *programs,
					    void (*round)(void *), void *argument, unsigned hits);
void kernel_trap_log_free(struct kernel_trap_log *log);

/*
 * Of what a column counted up to the Nth hit of a round, since the hit before, in the rounds that
 * it counted throughout; 0 without any.
 */
int64_t kernel_trap_log_percentile(const struct kernel_trap_log *log, unsigned kind, unsigned hit,
				   unsigned column, unsigned percent);

/* Whether the column moved at all. A hypervisor may offer counters that never do. */
bool kernel_trap_log_moved(const struct kernel_trap_log *log, unsigned kind, unsigned column);
