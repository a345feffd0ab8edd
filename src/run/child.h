/* The command's process: forked, held until the probes are in place, and then let go. */
#pragma once

#include "base/error.h"

#include <gateprof/run.h>
#include <sys/types.h>

struct gp_child {
	pid_t pid;   /* 0: there is none */
	int pidfd;   /* readable once it has ended */
	int channel; /* lets it go, and brings back a failure to exec */
	bool released;
	int exit_status; /* -1 until it is reaped */
	bool ignores_sigchld;
};

/* Lets gateprof open as many files as it may. Commands still get the limit as it was. */
void gp_raise_file_limit(void);

struct gp_error *gp_child_fork(struct gp_child *child, const char *program, char **arguments,
			       pid_t tracer, const struct gp_run_options *options);
void gp_child_release(struct gp_child *child);
/* Once `pidfd` is readable. An error means that the command could not be executed. */
struct gp_error *gp_child_reap(struct gp_child *child, const char *name);
/* A child that was never let go is ended; any other runs on. */
void gp_child_clear(struct gp_child *child);
