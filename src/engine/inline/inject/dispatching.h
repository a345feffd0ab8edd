/* Finding out from outside whether a process uses Syscall User Dispatch. */
#pragma once

#include "engine/inline/inject/threads.h"
#include "linux/proc.h"

/* Whether it has a handler that could serve for that. Without one, it cannot be using it. */
bool gp_may_dispatch_calls(const struct gp_task_status *status);

/* These take a stopped thread. A kernel before 6.4 tells nothing, and then they give false or 0. */
bool gp_thread_dispatches_calls(const struct gp_held_thread *thread);
/* Its selector, if no code is exempt, so that the selector alone lets a call through; else 0. */
uint64_t gp_thread_only_selector(const struct gp_held_thread *thread);

/* Whether the kernel has the feature and does not tell of it, and the process may be using it. */
bool gp_thread_may_dispatch_unseen(const struct gp_held_thread *thread);
