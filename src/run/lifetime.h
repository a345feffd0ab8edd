/* How long a run lasts: as long as its command, or the tasks that it is attached to. */
#pragma once

#include "run/engines.h"

struct gp_lifetime_owner {
	void *context;
	struct gp_engines *(*engines)(void *context);
	/* The run is over. A command has not been reaped yet, so /proc still knows it. */
	struct gp_error *(*ended)(void *context);
};

struct gp_lifetime;

struct gp_lifetime *gp_lifetime_new(struct gp_loop *loop, const struct gp_lifetime_owner *owner);
/* A command that was never let go is ended; any other runs on. */
void gp_lifetime_free(struct gp_lifetime *lifetime);

/* Forks the plan's command, which waits for release(); without one, watches the plan's tasks. */
struct gp_error *gp_lifetime_begin(struct gp_lifetime *lifetime, const struct gp_plan *plan,
				   const struct gp_run_options *options);
void gp_lifetime_release(struct gp_lifetime *lifetime);

/* The command's process, or 0. */
pid_t gp_lifetime_child(const struct gp_lifetime *lifetime);
/* -1 while the command runs; 0 where there is none. */
int gp_lifetime_exit_status(const struct gp_lifetime *lifetime);

/* Takes the processes (pid_t) that had probes as the measuring stopped. */
void gp_lifetime_stopped(struct gp_lifetime *lifetime, GArray *probed);
/* Marks the gates' counts if some of those outlived the command or the processes of -p. */
void gp_lifetime_mark(const struct gp_lifetime *lifetime, const struct gp_plan *plan,
		      struct gp_tally *tally);
