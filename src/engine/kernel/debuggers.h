/*
 * Telling when the target is being debugged.
 *
 * The kernel takes a breakpoint at a probed address for the probe's, in any process that has had a
 * probe, so a debugger would never hear of its own. It also reads our breakpoint as the program's
 * code, and would put that back later. So all probes come out while a debugger is there.
 */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* The debugger that traces a thread, or 0. A tracer that sets no breakpoints is none. */
pid_t kernel_debugger_of(pid_t tid);

/* Refuses a process that is being debugged. */
struct gp_error *kernel_check_no_debugger(pid_t pid);
