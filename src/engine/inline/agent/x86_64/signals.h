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

/* Makes the frame that of a signal which came just before this probe. */
HOT void signal_frame_go_back(struct signal_frame *frame, const struct hit *hit)
{
	static const uint8_t order[] = { 8,   9,   10,	11,  12,  13,  14, 15,
					 RDI, RSI, RBP, RBX, RDX, RAX, RCX };

	for (unsigned i = 0; i < COUNT(order); i++)
		frame->other_registers[i] = hit->registers[order[i]];
	frame->sp = hit_sp(hit);
	frame->pc = hit_site(hit);
	frame->flags = hit_flags(hit, frame->flags);
}

/* The register for a system call's number, and then for its result. */
HOT uint64_t *signal_frame_result(struct signal_frame *frame)
{
	return &frame->other_registers[13];
}

/*
 * Has a thread that is at a system call run `code` first, with `argument` in r11 and the address to
 * go on at in rcx. The call does not keep those two.
 */
HOT void signal_frame_go_through(struct signal_frame *frame, uint64_t code, uint64_t argument)
{
	frame->other_registers[3] = argument;
	frame->other_registers[14] = frame->pc;
	frame->pc = code;
}

/* The handler's return address. */
HOT uint64_t *signal_frame_restorer(struct signal_frame *frame)
{
	return (uint64_t *)frame - 1;
}

#endif
