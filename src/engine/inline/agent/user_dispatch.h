/* Getting out of the way of a program that uses Syscall User Dispatch. */
#pragma once

#include "faults.h"

#include <signal.h>

#pragma GCC visibility push(hidden)

/* The target is about to turn it on. Call it through on_agent_stack(). */
void user_dispatch_expect(void *unused);
/*
 * At a SIGSYS, before its handler. Returns the code to run in the handler's place, if the signal
 * was caused by the agent or a patch; else 0.
 */
uint64_t user_dispatch_intercept(const siginfo_t *info, struct signal_frame *frame);

#pragma GCC visibility pop
