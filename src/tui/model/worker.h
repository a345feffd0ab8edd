/* A thread that does slow work in order, so that the main thread is always free for a key. */
#pragma once

#include "common.h"

struct tui_worker;

typedef void tui_job_fn(void *job);

struct tui_worker *tui_worker_new(const char *name);
/* Ends the thread after the job in hand. Jobs that have not begun are dropped. */
void tui_worker_free(struct tui_worker *worker);

/* Calls `work` on the worker's thread, and then `done` from the main loop. */
void tui_worker_submit(struct tui_worker *worker, int priority, tui_job_fn *work, tui_job_fn *done,
		       void *job);
bool tui_worker_busy(const struct tui_worker *worker);
