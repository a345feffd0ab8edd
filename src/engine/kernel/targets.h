/* The loader's side of bpf/targets.h: which tasks the programs measure. */
#pragma once

#include "engine/kernel/programs.h"

/* One process, or where the plan names threads, one thread. Unless `counting`, from its next exec.
 */
struct gp_error *kernel_add_target(const struct kernel_programs *programs, pid_t id, bool counting);
/* A running process, with all its threads. */
struct gp_error *kernel_add_process(const struct kernel_programs *programs, pid_t pid);
bool kernel_is_target(const struct kernel_programs *programs, pid_t id);

/* Ends the spans that a process's threads shared, among the first `gates` gates. */
void kernel_end_pool(const struct kernel_programs *programs, unsigned gates, pid_t pid);
/* Ends, as unclosed, the spans of the suspended coroutines of one process; or with 0, of all. */
void kernel_cut_parked(const struct kernel_programs *programs, pid_t pid);
