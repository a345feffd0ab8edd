/* What a sleeping thread waits for, by the system call that it is in. */
#pragma once

#include "linux/sleeper.h"
#include "record/journal.h"
#include "record/threads.h"

struct gp_wait_cause {
	char *what;	 /* "log_lock", "a timer", "/var/log/app (the disk)"; or NULL */
	uint64_t object; /* tells one lock, pipe or file from another; or 0 */
	uint32_t holder; /* the thread that holds that lock now; or 0 */
	bool for_thread; /* only another thread or a child can end the wait */
};

/* The caller frees `what`. */
struct gp_wait_cause gp_wait_cause_of(struct gp_tasks *tasks, const struct gp_threads *threads,
				      uint32_t pid, uint32_t tid, const struct gp_sleeper *sleeper);
