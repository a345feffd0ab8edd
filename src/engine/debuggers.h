/*
 * Telling when the target is being debugged.
 *
 * A debugger and a probe both write into code. The kernel takes a breakpoint at a uprobe's address
 * for its own, a breakpoint inside a patch corrupts it, and the debugger would later put back the
 * probe's bytes as the program's. So every engine takes its probes out while a debugger is there.
 */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* The name of the inline engine's helper, which traces and is no debugger. */
#define GP_INJECTOR_NAME "gp-injector"

/* The debugger that traces a thread, or 0. A tracer that sets no breakpoints is none. */
pid_t gp_debugger_of(pid_t tid);

/* Refuses a process that is being debugged. */
struct gp_error *gp_check_no_debugger(pid_t pid);
