/* Holding a thread of the target while the code that it is about to run gets its probes. */
#pragma once

#include "engine/kernel/programs.h"

struct kernel_holder;

/* `*out` is to be freed even on failure. */
struct gp_error *kernel_holder_new(const struct kernel_programs *programs,
				   struct kernel_holder **out);
/* Lets every thread go, and none is held again. */
void kernel_holder_free(struct kernel_holder *holder);

/* Readable when kernel_serve_holds() has work. */
int kernel_holder_fd(const struct kernel_holder *holder);

/* Calls `serve` for each thread that waits, and lets it go. `child` is what it forked, or 0. */
typedef void kernel_hold_fn(void *context, const struct hold_request *request, pid_t child);
void kernel_serve_holds(struct kernel_holder *holder, kernel_hold_fn *serve, void *context);
