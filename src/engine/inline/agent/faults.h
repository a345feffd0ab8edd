/* Signal handlers see a moved instruction's fault at the instruction's own address. */
#pragma once

#include "agent.h"

#ifdef __x86_64__
#include "x86_64/signals.h"
#endif

#pragma GCC visibility push(hidden)

/* Puts the agent before the handlers that the process has, and takes it away again. */
void faults_start(void);
void faults_stop(void);
/* At the instruction after the system call rt_sigaction. */
void faults_after_sigaction(struct hit *hit);
/*
 * The target is about to make that call where no probe follows it. If the agent has made it
 * instead, it returns true: the target's own call must then become SYS_sched_yield, which returns
 * 0.
 */
bool faults_stand_in_for_sigaction(const uint64_t arguments[6]);
/* At the code that a handler returns to. */
void faults_resume(struct signal_frame *frame);

#pragma GCC visibility pop
