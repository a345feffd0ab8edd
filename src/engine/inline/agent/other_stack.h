/*
 * What span.c does to notice a switch of stacks: see gate/other_stack.h. A span that the watch
 * refers to is no longer routine, so that its end is seen here.
 */
#pragma once

#include "thread.h"

HOT void notice_recursion(struct thread *thread, struct span *span, uint64_t frame,
			  uint64_t return_address)
{
	span->flags.routine = false;
	/* A span that jumped here ends with this call. */
	thread->open->flags.routine &= thread->open->frame != frame;
	gp_watch_recursion(&thread->watch, span->gate->span_index, frame, return_address);
}

/* A call starts at `frame`, and is no recursion. */
HOT void notice_entry(struct thread *thread, uint64_t frame)
{
	struct span *span = thread->open;

	while (span && span->opener != BY_CALL)
		span = span->next;
	if (LIKELY(!span) || is_on_goroutine(frame - 8) ||
	    LIKELY(!gp_frame_is_deeper(thread->task->signal_stack, span->frame, frame)))
		return;
	span->flags.routine = false;
	gp_watch_call(&thread->watch.overtaken, span->gate->span_index, span->frame,
		      span->return_address);
}

HOT void notice_return(struct thread *thread, uint64_t frame, uint64_t return_address,
		       bool has_returned)
{
	struct gp_watched_call *call =
		gp_watch_return(&thread->watch, frame, return_address, has_returned);

	if (LIKELY(!call))
		return;
	for (struct span *span = thread->open; span && call == &thread->watch.gone;
	     span = span->next)
		if (span->frame == frame)
			return;
	STORE(arena->gates[thread->spans[call->gate]->gate->index].saw_other_stack, true);
}
