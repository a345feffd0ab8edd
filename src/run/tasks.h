/* What /proc says about the tasks of a running target. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* False once a thread has ended, though it may still be a zombie. */
bool gp_thread_lives(pid_t tid);

/* Drops the processes (pid_t) that have ended; with `descendants`, adds all of theirs that live. */
void gp_processes_update(GArray *pids, bool descendants);
