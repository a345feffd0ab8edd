/*
 * Holding a process still with ptrace, and making one of its threads call something.
 *
 * All of it belongs to one thread of the injector, and the process is let go when that thread ends.
 */
#pragma once

#include "engine/inline/inject/threads.h"

#define GP_USER_CODE_SEGMENT 0x33 /* of 64-bit code */

/* Once in the process, before any thread uses a tracee. */
void gp_tracee_init(void);

struct gp_tracee *gp_tracee_new(void);
/* Gives a borrowed thread its registers back. */
void gp_tracee_free(struct gp_tracee *tracee);
GP_AUTOPTR(gp_tracee)

/* Stops every thread of the process, and of those that share its memory. */
struct gp_error *gp_tracee_stop(struct gp_tracee *tracee, pid_t pid);
/* Without ptrace, for a process that another tracer has stopped. Its threads count as blocked. */
struct gp_error *gp_tracee_observe(struct gp_tracee *tracee, pid_t pid);
/* Traces a thread that is about to exec, and leaves it running. */
struct gp_error *gp_tracee_seize(struct gp_tracee *tracee, pid_t tid);
/* Waits until it stands before the new program's first instruction, or `*cancelled` is set. */
struct gp_error *gp_tracee_await_exec(struct gp_tracee *tracee, const bool *cancelled);

/* The threads (struct gp_held_thread). */
GArray *gp_tracee_threads(const struct gp_tracee *tracee);
/* One of them: /proc shows no memory under the id of a main thread that has ended. */
pid_t gp_tracee_tid(const struct gp_tracee *tracee);

/* These reach memory whatever its protection. */
bool gp_tracee_read(struct gp_tracee *tracee, uint64_t address, void *to, size_t size);
bool gp_tracee_write(struct gp_tracee *tracee, uint64_t address, const void *from, size_t size);

/*
 * Borrows a thread, if none is borrowed yet. No call that `filters` forbid will be made on it. The
 * thread finds its own way back, should the injector die at any moment.
 */
struct gp_error *gp_tracee_borrow(struct gp_tracee *tracee, uint64_t vdso,
				  const struct gp_filters *filters);
/* Scratch memory on the borrowed thread's stack: 16 bytes. */
uint64_t gp_tracee_scratch(const struct gp_tracee *tracee);
/* These return the result, or -errno. */
long gp_tracee_syscall(struct gp_tracee *tracee, long number, const long arguments[6]);
long gp_tracee_call(struct gp_tracee *tracee, uint64_t function, const long arguments[6]);
/* Lets the borrowed thread go, to call the function and then to carry on where it was. */
bool gp_tracee_launch(struct gp_tracee *tracee, uint64_t function, const long arguments[6]);
/* False unless a thread was borrowed, and is back where it was. */
bool gp_tracee_give_back(struct gp_tracee *tracee);

/* The code that borrowed threads return through. */
uint64_t gp_return_code_at(uint64_t vdso);
size_t gp_return_code_bytes(void);
/* Takes that code out again, and the code of transfers.h. No thread may be in what goes. */
void gp_tracee_restore_vdso(struct gp_tracee *tracee, uint64_t vdso, bool keeps_transfer_code);
