/*
 * Noticing that a thread switches stacks where there is no probe. Freestanding: BPF and the agent
 * include it.
 *
 * frame.h takes all frames of a thread to lie on one stack. Addresses cannot show otherwise, since
 * fibres' stacks may be neighbours, or the same memory. But the order of returns can: on one stack,
 * a call never returns once a call outside it has ended, or another has started above it. So a
 * thread remembers one call of each of these kinds:
 *
 *	nested		taken for recursion. If the span ends before it does, it becomes `gone`.
 *	gone		taken to have been left unseen, as by a jump. It has no span any more.
 *	overtaken	still has its span, though a later call has a higher frame.
 *
 * A jump that no probe saw leaves the last two as well, but then they never return. If one does, it
 * was waiting on another stack, and the thread's spans have been mixed up.
 *
 * A probe at a return address fires for whatever was called there, through a pointer perhaps. So it
 * proves nothing of a nested call that may have ended unseen. A probe at a `ret` still does.
 *
 * A span that is simply entered and left touches none of this.
 */
#pragma once

#include "gate/inline.h"

struct gp_watched_call {
	uint64_t frame;		 /* 0: there is none */
	uint64_t return_address; /* 0 for a range of code */
	uint32_t gate;
	uint32_t may_end_unseen;
};

struct gp_stack_watch {
	struct gp_watched_call nested, gone, overtaken;
};

/* A goroutine's frames are negative: they are measured from the top of its own stack. */
GP_INLINE void gp_watch_call(struct gp_watched_call *call, uint32_t gate, uint64_t frame,
			     uint64_t return_address)
{
	if ((int64_t)frame <= 0)
		return;
	call->frame = frame;
	call->return_address = return_address;
	call->gate = gate;
	call->may_end_unseen = false;
}

GP_INLINE bool gp_is_watched(const struct gp_watched_call *call, uint64_t frame,
			     uint64_t return_address)
{
	return call->frame == frame && call->return_address == return_address && frame;
}

/* A call starts that gets no span, so its return will prove nothing. */
GP_INLINE void gp_watch_pass(struct gp_stack_watch *watch, uint64_t frame)
{
	if (watch->gone.frame == frame)
		watch->gone.frame = 0;
}

/* The outermost of the nested calls is kept, since it lasts longest. */
GP_INLINE void gp_watch_recursion(struct gp_stack_watch *watch, uint32_t gate, uint64_t frame,
				  uint64_t return_address)
{
	gp_watch_pass(watch, frame);
	if (watch->nested.gate != gate || frame >= watch->nested.frame)
		gp_watch_call(&watch->nested, gate, frame, return_address);
}

/* A jump or an exception may have left the nested call, or its return has no probe. */
GP_INLINE void gp_watch_lose_sight(struct gp_stack_watch *watch)
{
	watch->nested.may_end_unseen = true;
}

GP_INLINE void gp_watch_span_end(struct gp_stack_watch *watch, uint32_t gate)
{
	if (watch->overtaken.gate == gate)
		watch->overtaken.frame = 0;
	if (watch->nested.gate != gate || !watch->nested.frame)
		return;
	watch->gone = watch->nested;
	watch->nested.frame = 0;
}

/* For when spans leave the thread, or calls may have started unseen. */
GP_INLINE void gp_watch_forget(struct gp_stack_watch *watch)
{
	watch->nested.frame = watch->gone.frame = watch->overtaken.frame = 0;
}

/*
 * To be called at a return, before any span ends there. Gives the call if its return shows another
 * stack, and else NULL. `gone` shows that only if no span is open in the frame: a later call may
 * have the same place. `has_returned`: the probe is at the return address.
 */
GP_INLINE struct gp_watched_call *gp_watch_return(struct gp_stack_watch *watch, uint64_t frame,
						  uint64_t return_address, bool has_returned)
{
	if (gp_is_watched(&watch->nested, frame, return_address))
		watch->nested.frame = 0;
	if (gp_is_watched(&watch->overtaken, frame, return_address))
		return &watch->overtaken;
	if (has_returned && watch->gone.may_end_unseen)
		return (void *)0;
	return gp_is_watched(&watch->gone, frame, return_address) ? &watch->gone : (void *)0;
}
