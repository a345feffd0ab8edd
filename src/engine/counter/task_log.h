/*
 * What a plain counter cannot say, taken from the kernel's side records: each thread's share of an
 * inherited counter, the threads' names, and context switches for a user who may not count them.
 */
#pragma once

#include "base/error.h"

#include <linux/perf_event.h>
#include <sys/types.h>

/* A counter's value, as read() gives it with both of its times. */
struct gp_counter_value {
	uint64_t value, enabled_ns, running_ns;
};

/* What one thread added to a counter before it exited, or its switches on one CPU. */
struct gp_task_share {
	uint32_t pid, tid;
	unsigned source; /* the counter's number, or the CPU */
	struct gp_counter_value reading;
};

struct gp_task_log;

/* Without `per_thread`, every share is thread 0's. */
struct gp_error *gp_task_log_new(bool per_thread, bool switches, struct gp_task_log **out);
void gp_task_log_free(struct gp_task_log *log);

/* Logs thread `tid` on `cpus`, with its descendants if they `inherit`. */
struct gp_error *gp_task_log_follow(struct gp_task_log *log, pid_t tid, const GArray *cpus,
				    bool inherit, bool from_exec);

#define GP_TASK_LOG_WAKEUP_BYTES 8192
/*
 * Collects the shares that the threads of the counter `fd` report as they exit. It must be on one
 * CPU, and opened with GP_TASK_LOG_WAKEUP_BYTES. Without the memory, some shares will be owed.
 */
void gp_task_log_collect(struct gp_task_log *log, int fd, unsigned number);

/* Readable when it should be drained. */
int gp_task_log_fd(const struct gp_task_log *log);
void gp_task_log_drain(struct gp_task_log *log);
/* Drains, and says whether switches count from now on. They start off. */
void gp_task_log_enable(struct gp_task_log *log, bool on);

/* struct gp_task_share, owned by the log. */
const GPtrArray *gp_task_log_exits(const struct gp_task_log *log);
const GPtrArray *gp_task_log_switches(const struct gp_task_log *log);

/* Interned; NULL where it was never seen. */
const char *gp_task_log_name(const struct gp_task_log *log, uint32_t tid);
/* False once any record was lost. */
bool gp_task_log_complete(const struct gp_task_log *log);
/*
 * The set of tids with a descendant that has given fewer than `shares`: it still runs, or the
 * kernel did not report its exit.
 */
GHashTable *gp_task_log_ancestors(const struct gp_task_log *log, unsigned shares);
