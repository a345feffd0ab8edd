/* Stopping threads with ptrace. A list of them is a GArray of struct gp_held_thread. */
#pragma once

#include "engine/inline/inject/job.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <time.h>
#include <unistd.h>

#define GP_STOP_DEADLINE_NS UINT64_C(2000000000) /* for threads that lack nothing but a CPU */

/* The kernel's own results for a call to be restarted, which no header has. */
enum {
	ERESTARTSYS = 512,
	ERESTARTNOINTR,
	ERESTARTNOHAND,
	ERESTART_RESTARTBLOCK = 516,
};

struct gp_held_thread {
	pid_t tid;
	bool stopped;
	/* It is deep in the kernel, and will stop before it runs on. Only rip and rsp are known. */
	bool blocked;
	struct user_regs_struct registers;
	struct iovec
		control_buffer; /* of the recvmsg() that it waited in before the stop, if any */
};

static inline long gp_ptrace(enum __ptrace_request request, pid_t tid, uint64_t address,
			     uint64_t data)
{
	return syscall(SYS_ptrace, request, tid, address, data);
}

/* From now on a signal cuts each of this thread's waits short, so that it can decide whether to go
 * on. */
bool gp_threads_start_ticks(timer_t *timer);

/* These do the work of the functions of the same names in tracee.h. */
struct gp_error *gp_threads_stop(GArray *threads, pid_t pid);
struct gp_error *gp_threads_observe(GArray *threads, pid_t pid);
struct gp_error *gp_threads_seize(GArray *threads, pid_t tid);
struct gp_error *gp_threads_await_exec(GArray *threads, const bool *cancelled);
/* Call it last, before the threads are let go. */
void gp_threads_mend_stragglers(GArray *threads);

/* Whether the thread's system call will start again, two bytes before its program counter. */
bool gp_thread_will_restart(const struct gp_held_thread *thread);
/* Sets the registers of a thread that is not borrowed to `thread->registers`. */
void gp_thread_commit(const struct gp_held_thread *thread);
