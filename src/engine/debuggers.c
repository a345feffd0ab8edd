#include "engine/debuggers.h"

#include "engine/engine.h"
#include "linux/proc.h"

pid_t gp_debugger_of(pid_t tid)
{
	g_autofree char *name = NULL;
	g_autofree char *its_program = NULL;
	g_autofree char *program = NULL;
	struct gp_task_status status;

	if (!gp_proc_status(tid, &status) || !status.tracer)
		return 0;
	name = gp_proc_name(status.tracer);
	if (!name || g_str_has_prefix(name, "gateprof") || g_str_equal(name, GP_INJECTOR_NAME) ||
	    g_str_equal(name, "strace"))
		return 0;
	/* A program that traces itself only stops its threads, as a leak checker does. */
	its_program = gp_proc_link(status.tracer, "exe");
	program = gp_proc_link(tid, "exe");
	return its_program && !g_strcmp0(its_program, program) ? 0 : status.tracer;
}

struct gp_error *gp_check_no_debugger(pid_t pid)
{
	pid_t debugger = gp_debugger_of(pid);
	g_autofree char *name = debugger ? gp_proc_name(debugger) : NULL;

	if (!name || !strcmp(name, GP_INJECTOR_NAME))
		return NULL;
	return gp_error_new(
		GP_ERROR_UNSUPPORTED, "detach the debugger first",
		"%s (process %d) is debugging process %d, and would lose its breakpoints to probes",
		name, debugger, pid);
}
