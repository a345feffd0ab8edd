/* One epoll set, with a callback for each descriptor. */
#pragma once

#include "run/run.h"

struct gp_loop {
	int epoll;
	GHashTable *sources; /* by descriptor */
};

struct gp_error *gp_loop_init(struct gp_loop *loop);
void gp_loop_clear(struct gp_loop *loop);

struct gp_error *gp_loop_watch(struct gp_loop *loop, int fd, gp_ready_fn *ready, void *context);
/* The same, but the loop closes `fd` when it is unwatched, cleared, or cannot be watched. */
struct gp_error *gp_loop_adopt(struct gp_loop *loop, int fd, gp_ready_fn *ready, void *context);
/* Calls `ready` after `ms`, and if it `repeats`, at that interval. `out` may be NULL. */
struct gp_error *gp_loop_timer(struct gp_loop *loop, int64_t ms, bool repeats, gp_ready_fn *ready,
			       void *context, int *out);
/* Has a timer expire once more, after `ms`. */
void gp_loop_restart_timer(int fd, int64_t ms);
void gp_loop_unwatch(struct gp_loop *loop, int fd);

/* Waits for at most `timeout_ms`, and calls back for what is ready. */
struct gp_error *gp_loop_step(struct gp_loop *loop, int timeout_ms);
