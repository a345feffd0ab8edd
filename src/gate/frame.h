/*
 * Recursion, or an abandoned span? Freestanding: BPF and the agent include it.
 *
 * A span remembers its *frame*, the stack pointer at its function's entry. Stacks grow down, so a
 * hit in a function whose span is already open is:
 *
 *     at a lower frame    a recursive call, unless the open call's return address has been
 *                         written over, which shows that it was left by a way that no probe saw;
 *     at the same frame   the same call if a jump led back to the entry, and else a new one;
 *     at a higher frame   a new call, and the open span was abandoned.
 *
 * A handler on the alternate signal stack is deeper than all that it interrupted, wherever that
 * stack lies.
 */
#pragma once

#include "gate/inline.h"

/* Frames further apart than this are taken to be on different stacks. */
#define GP_STACK_REACH (UINT64_C(1) << 30)

/* A thread's alternate signal stack; of no bytes where it has none. */
struct gp_signal_stack {
	uint64_t start, bytes;
};

GP_INLINE bool gp_on_signal_stack(struct gp_signal_stack stack, uint64_t frame)
{
	return frame - stack.start < stack.bytes;
}

/* Whether a frame at `inner` can have been called from one at `outer`. */
GP_INLINE bool gp_frame_is_deeper(struct gp_signal_stack stack, uint64_t inner, uint64_t outer)
{
	if (gp_on_signal_stack(stack, inner) != gp_on_signal_stack(stack, outer))
		return gp_on_signal_stack(stack, inner);
	return inner < outer;
}

/* Whether a frame is gone once its thread has returned, jumped or unwound to `sp`. */
GP_INLINE bool gp_frame_is_unwound(struct gp_signal_stack stack, uint64_t frame, uint64_t sp)
{
	if (gp_on_signal_stack(stack, frame) != gp_on_signal_stack(stack, sp))
		return gp_on_signal_stack(stack, frame);
	return frame < sp && sp - frame <= GP_STACK_REACH;
}

/*
 * Whether a longjmp or an exception that lands at `sp` may have skipped the --off of a span whose
 * --on fired at `opened_sp`. Such a span can still close. But if it opens again first, it was cut
 * short, and the second --on is no overlap. A catch in the function of the --on counts too.
 */
GP_INLINE bool gp_switch_is_unwound(struct gp_signal_stack stack, uint64_t opened_sp, uint64_t sp)
{
	return opened_sp == sp || gp_frame_is_unwound(stack, opened_sp, sp);
}

enum gp_reentry {
	GP_REENTRY_SAME_CALL,
	/* Part of the span, provided that the open call's return address is still in its place. */
	GP_REENTRY_RECURSION,
	/* The open span is GP_SPAN_LOST, and another opens. */
	GP_REENTRY_NEW_CALL,
};

/*
 * What a hit at the start of an open span's code is. `jumped_back` says that a jump can have led
 * there from inside the call, and that the return address is the one that the span opened with.
 */
GP_INLINE enum gp_reentry gp_judge_reentry(struct gp_signal_stack stack, uint64_t span_frame,
					   uint64_t frame, bool jumped_back)
{
	if (frame == span_frame)
		return jumped_back ? GP_REENTRY_SAME_CALL : GP_REENTRY_NEW_CALL;
	return gp_frame_is_deeper(stack, frame, span_frame) ? GP_REENTRY_RECURSION
							    : GP_REENTRY_NEW_CALL;
}
