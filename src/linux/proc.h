/* What /proc says about processes and threads. Any of them may end between two calls. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

/* From /proc/TID/status. Ids are those of gateprof's namespaces. */
struct gp_task_status {
	pid_t tid, pid, parent;
	pid_t own_tid; /* what the thread calls itself, in its own pid namespace */
	pid_t tracer;  /* the thread that ptraces it, or 0 */
	char state;    /* as in ps: R, S, D, T, t, Z... */
	unsigned threads;
	uid_t uid, effective_uid;
	gid_t gid, effective_gid;
	unsigned seccomp_mode, seccomp_filters;
	uint64_t caught_signals; /* those with a handler; signal 1 is the lowest bit */
	bool locks_memory, has_shadow_stack;
};

/* Returns false, and zeroes `status`, if there is no such thread. */
bool gp_proc_status(pid_t tid, struct gp_task_status *status);
/* The process that a thread belongs to, or 0 if there is no such thread. */
pid_t gp_proc_process_of(pid_t tid);
/* False once a thread has ended, though it may still be a zombie. */
bool gp_proc_thread_lives(pid_t tid);

/* When it started, by CLOCK_BOOTTIME and to a tick of 10 ms; 0 if there is no such process. */
uint64_t gp_proc_start_ns(pid_t pid);

/* A thread's name, which it chose itself, or NULL. */
char *gp_proc_name(pid_t tid);
/* Where a link such as "exe", "root" or "ns/pid" points, or NULL. */
char *gp_proc_link(pid_t pid, const char *name);
/* open() on /proc/PID/NAME, close-on-exec. */
int gp_proc_open(pid_t pid, const char *name, int flags);

/* CPU time since it started, or 0. With `reaped`, that of the children that it has waited for too.
 */
uint64_t gp_proc_cpu_ns(pid_t pid, bool reaped);
uint64_t gp_proc_thread_cpu_ns(pid_t tid);
/* The time that these CPUs (int) have not been idle since the machine started, in whole ticks. */
uint64_t gp_proc_busy_ns(const GArray *cpus);

/* The ids (pid_t) of all processes, and of one process's threads. */
GArray *gp_proc_processes(void);
GArray *gp_proc_threads(pid_t pid);

/*
 * Drops the processes (pid_t) that have ended. With `descendants`, appends all of theirs that live,
 * parents before children, but never gateprof itself.
 */
void gp_proc_update_processes(GArray *pids, bool descendants);
