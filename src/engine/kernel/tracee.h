/* What the tracer does to one thread that it has seized. Nothing here allocates or locks. */
#pragma once

#include "engine/kernel/hold.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define SYSCALL_STOP (SIGTRAP | 0x80)
#define TRACEE_GONE (-1)
#define TRACEE_RUNS (-2)

/* The status of the stop that it is in, or one of the two above. `options` may be WNOHANG. */
int kernel_tracee_wait(pid_t tid, int options);

/* Ends a stop, passing on the signal that caused it, if one did. */
void kernel_tracee_resume(enum __ptrace_request how, pid_t tid, int status);

/*
 * Has a thread that is stopped at the exit of a system call map the pages of an order, and leaves
 * it in the same kind of stop, as it was. The caller looks for itself at what came of it.
 */
void kernel_tracee_map(pid_t tid, const struct map_order *order);
