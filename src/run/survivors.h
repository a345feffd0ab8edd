/* The processes that outlive the command, or the processes that -p named. */
#pragma once

#include "run/engines.h"

struct gp_survivors;

struct gp_survivors *gp_survivors_new(struct gp_loop *loop);
void gp_survivors_free(struct gp_survivors *survivors);

/*
 * For --wait-all: keeps track of whether any descendant of the process lives, which no engine
 * knows in a run without gates. Call it before the process has the children to wait for.
 */
struct gp_error *gp_survivors_follow(struct gp_survivors *survivors, pid_t pid, int cpu);
/*
 * Sets `any` if some process is left. Then `changed` is called, from the loop, when that may no
 * longer be so.
 */
struct gp_error *gp_survivors_await(struct gp_survivors *survivors, struct gp_engines *engines,
				    gp_ready_fn *changed, void *context, bool *any);

/* Remembers those of the processes (pid_t) that still run as the measuring ends. */
void gp_survivors_leave(struct gp_survivors *survivors, GArray *pids, bool were_awaited);
/* If there were any, names them, and marks every gate's counts. */
void gp_survivors_mark(const struct gp_survivors *survivors, const struct gp_plan *plan,
		       struct gp_tally *tally);
