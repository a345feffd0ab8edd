/* Go's preemption of goroutines by a signal, in code that has probes. See preemption.c. */
#pragma once

#include "faults.h"
#include "patched_code.h"

#pragma GCC visibility push(hidden)

/* The process has Go's runtime, so the handler of that signal needs a thunk. */
extern bool has_go_runtime;

/*
 * The signal has arrived at `*pc`. Returns the moved instruction that the handler must be shown,
 * with the frame and `*pc` at its start; or none.
 */
struct moved preemption_arrives(struct signal_frame *frame, uint64_t *pc);
/* At a probe whose thread was not ready, before it acts. The probe may be started again. */
void preemption_offer(const struct hit *hit);
/* At the `ret` with which a goroutine goes back to where it was preempted. */
void preemption_ends(uint64_t *return_address);

#pragma GCC visibility pop
