/* Finishing the blocking writes and receives that a stop has cut short. */
#pragma once

#include "engine/inline/inject/tracee.h"

/* If the stop has cut this thread's transfer short, has the thread go on with the rest. */
void gp_transfer_continue(struct gp_tracee *tracee, struct gp_held_thread *thread);

/* A thread does that in the *transfer code*, in the vDSO. */
uint64_t gp_transfer_code_at(uint64_t vdso);
size_t gp_transfer_code_bytes(void);
/* For a thread in that code: where the address that it will go on at is stored. Else 0. */
uint64_t gp_transfer_return_at(uint64_t code, uint64_t pc, uint64_t sp);
