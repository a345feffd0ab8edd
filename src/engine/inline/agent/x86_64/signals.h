/* A signal's frame on x86-64, and what signals.S and faults.c share. */
#pragma once

#define FAULT_THUNKS 64
#define FAULT_THUNK_BYTES 16

#ifndef __ASSEMBLER__

/* The start of the ucontext that a handler is given. */
struct signal_frame {
	uint64_t before_registers[5], other_registers[15];
	uint64_t sp, pc;
	uint64_t flags, segments, error, trap;
	uint64_t unused; /* `oldmask`: the kernel sets it for each signal, and never reads it */
};

/* The handler's return address. */
HOT uint64_t *signal_frame_restorer(struct signal_frame *frame)
{
	return (uint64_t *)frame - 1;
}

#endif
