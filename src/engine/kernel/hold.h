/* Holding a thread of the target while the code that it is about to run gets its probes. */
#pragma once

#include "engine/kernel/closer.h"
#include "engine/kernel/programs.h"

#define MAX_ORDERED_RUNS 32

/* Pages of one file that a held thread is to map, in place of what it has there. */
struct map_order {
	char path[HOLD_PATH_BYTES]; /* as the thread's process knows the file */
	unsigned count;
	struct mapped_pages {
		uint64_t address, size, file_offset;
		int protection;
	} pages[MAX_ORDERED_RUNS];
};

struct hold_job {
	struct hold_request request;
	pid_t child;	 /* the process that the thread has made, which waits in its place; or 0 */
	bool is_stopped; /* by ptrace. If that was refused, the thread spins in its probe. */
	/*
	 * A stopped thread whose call changes memory is served before the call, and again after it.
	 * An order that is left then is carried out, and the job is served once more.
	 */
	bool has_returned;
	struct map_order order;
	unsigned pages_left; /* for whoever gives orders, to tell whether they work */
};

struct kernel_holder;

/* `*out` is to be freed even on failure. */
struct gp_error *kernel_holder_new(const struct kernel_programs *programs,
				   const struct kernel_closer *closer, struct kernel_holder **out);
/* Lets every thread go, and none is held again. */
void kernel_holder_free(struct kernel_holder *holder);

/* Readable when kernel_serve_holds() has work. */
int kernel_holder_fd(const struct kernel_holder *holder);

/*
 * Calls `serve` for each job. If that takes too long the thread is let go meanwhile, and the
 * board's `timeouts` rise.
 */
typedef void kernel_hold_fn(void *context, struct hold_job *job);
void kernel_serve_holds(struct kernel_holder *holder, kernel_hold_fn *serve, void *context);
