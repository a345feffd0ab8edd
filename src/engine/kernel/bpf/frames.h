/*
 * Spans that follow the stack: calls, and ranges of code inside them.
 *
 * gate/frame.h tells recursion from a new call. A `ret` from a span's frame ends it, whichever
 * function the `ret` is in. So a tail call belongs to the span, and needs only a probe on the
 * callee's exits.
 *
 * longjmp and the unwinder are probed where they land, which ends the spans that they skip at the
 * right moment. A goroutine's stack moves, so there the frame is measured from the stack's top,
 * and the goroutine stands in for the return address.
 */
#pragma once

#include "gates.h"

#define ADDRESS_BITS ((1ull << 48) - 1) /* arm64 signs return addresses above these */

INLINE bool follows_stack(const struct span *span)
{
	return span->verb == VERB_ENTER || span->verb == VERB_BEGIN;
}

INLINE bool is_goroutine(const struct span *span)
{
	return (__s64)span->frame < 0;
}

/*
 * Whether a word that was found in place of a call's return address stands for it. Once a thread
 * traps at an entry, the kernel also serves other tools' return probes there, even those that are
 * for another process, and puts the address of its own page on the stack.
 */
INLINE bool is_return_address_of(const struct span *span, __u64 word)
{
	struct task_struct *task = current;

	return word == span->return_address ||
	       (word && word == BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr));
}

/* False only where the frame is known to have been written over. */
INLINE bool frame_is_intact(const struct span *span)
{
	return !PUSHED_BY_CALL || span->verb != VERB_ENTER || span->hijacked ||
	       is_goroutine(span) || is_return_address_of(span, read_user_word(span->frame));
}

/* Whether a hit at the start of an open span's code is part of that span. */
VERIFIED_ONCE int continues(struct hit *hit, struct span *span, int rejoined)
{
	enum gp_reentry reentry;
	bool jumped_back;

	if (!hit || !span)
		return false;
	if (is_goroutine(span) && span->verb == VERB_ENTER &&
	    hit->return_address != span->return_address)
		return false;
	jumped_back = rejoined || span->verb == VERB_BEGIN ||
		      (span->tail_called && is_return_address_of(span, hit->return_address));
	reentry = gp_judge_reentry(signal_stack(), span->frame, hit->frame, jumped_back);
	return reentry == GP_REENTRY_RECURSION ? frame_is_intact(span)
					       : reentry == GP_REENTRY_SAME_CALL;
}

/* Ends a span that is on the thread's list. Returns the next on the list. */
VERIFIED_ONCE int end_span(struct thread *thread, __u32 gate_id, int outcome)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;
	__u32 next;

	if (!span || !span->listed)
		return NO_GATE;
	next = span->below;
	close_span(thread, span, gate_id, outcome);
	release_span(thread, span, gate_id);
	return next;
}

/* Another call has shown that this one was left, unless it waits on another stack. */
INLINE void notice_loss(struct thread *thread, struct span *span, __u32 gate_id)
{
	if (span->verb != VERB_ENTER || span->turn)
		return;
	gp_watch_span_end(&thread->watch, gate_id);
	gp_watch_call(&thread->watch.gone, gate_id, span->frame, span->return_address);
}

/* Returns the next on the thread's list, or with `hit.passed` set NO_GATE. */
VERIFIED_ONCE int find_span_in_frame(struct thread *thread, __u32 gate_id)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;

	if (!span)
		return NO_GATE;
	thread->hit.passed = follows_stack(span) && span->frame == thread->hit.frame;
	return thread->hit.passed ? NO_GATE : span->below;
}

/* A call returns from the hit's frame, or with no address a range ends: see gate/other_stack.h. */
VERIFIED_ONCE int notice_return(struct thread *thread, __u64 return_address, int has_returned)
{
	struct gp_watched_call *call;
	struct gate *gate;
	__u32 next;

	if (!thread)
		return 0;
	call = gp_watch_return(&thread->watch, thread->hit.frame, return_address, has_returned);
	if (!call)
		return 0;
	gate = element(gates, call->gate);
	next = gp_is_watched(&thread->watch.overtaken, thread->hit.frame, return_address)
		       ? NO_GATE
		       : thread->top;
	thread->hit.passed = false;
	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = find_span_in_frame(thread, next);
	if (gate && !thread->hit.passed)
		gate->saw_other_stack = true;
	return 0;
}

/* Does an action that starts a span, or goes deeper into one. */
INLINE int enter(struct thread *thread, struct action *action)
{
	struct span_key key = { thread->key, action->gate };
	struct span *span = find_or_add(&spans, &key);
	struct gate *gate;

	if (span && span->listed) {
		if (action->verb == VERB_PUSH)
			return span->depth += thread->hit.trap != TRAP_KPROBE_HIJACK ||
					      thread->hit.return_address == board.kernel_trampoline;
		if (action->verb != VERB_CALL &&
		    continues(&thread->hit, span, action->rejoined || action->verb == VERB_BEGIN)) {
			if (thread->hit.frame != span->frame)
				gp_watch_recursion(&thread->watch, key.gate, thread->hit.frame,
						   action->verb == VERB_ENTER
							   ? thread->hit.return_address
							   : 0);
			return 0;
		}
		notice_loss(thread, span, key.gate);
		end_span(thread, key.gate, GP_SPAN_LOST);
		span = find_or_add(&spans, &key);
	}
	if (action->verb == VERB_BEGIN)
		gp_watch_pass(&thread->watch, thread->hit.frame);
	/* The kernel has only so many return probes in flight, and this call got none. */
	if (span && (!shape.hooks || thread->hit.trap != TRAP_KPROBE_HIJACK ||
		     thread->hit.return_address == board.kernel_trampoline)) {
		open_span(thread, span, key.gate, action->verb);
		release_span(thread, span, key.gate);
		return 0;
	}
	gate = element(gates, key.gate);
	if (gate && guards_allow(thread, gate))
		atomic_add(&gate->missed, 1);
	return 0;
}

/* Does VERB_END or VERB_POP. */
INLINE void leave(struct thread *thread, struct action *action)
{
	struct span *span = span_of(thread, action->gate);

	if (action->verb == VERB_END)
		notice_return(thread, 0, false);
	if (!span || !span->listed)
		return;
	if (action->verb == VERB_POP) {
		if (--span->depth == 0)
			end_span(thread, action->gate, GP_SPAN_CLOSED);
	} else if ((span->verb == VERB_BEGIN || (shape.coroutines && span->turn)) &&
		   thread->hit.frame >= span->frame) {
		end_span(thread, action->gate,
			 thread->hit.frame == span->frame ? GP_SPAN_CLOSED : GP_SPAN_LOST);
	}
}

/* Closes this span if the hit returns from its call. Returns the next span that could be. */
VERIFIED_ONCE int return_from(struct thread *thread, __u32 gate_id, int any_address)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;
	__u32 next;

	if (!span)
		return NO_GATE;
	next = span->below;
	if (!follows_stack(span) || span->frame < thread->hit.frame)
		return next;
	/* A turn that was displaced comes back above the calls that it had made. */
	if (span->frame > thread->hit.frame)
		return shape.coroutines && span->turn ? next : NO_GATE;
	if (span->verb == VERB_ENTER &&
	    (any_address || is_return_address_of(span, thread->hit.return_address))) {
		thread->hit.passed |= span->above != NO_GATE;
		close_span(thread, span, gate_id, GP_SPAN_CLOSED);
		release_span(thread, span, gate_id);
	}
	return next;
}

enum sweep {
	SWEEP_RETURNED, /* calls under a frame that has returned: abandoned, unseen */
	SWEEP_LANDED,	/* calls that a jump to the hit's frame skips */
	SWEEP_STACK,	/* all but those of --on: the thread has left their stack for good */
	SWEEP_FRAMES,	/* every call: the program ends or is replaced */
	SWEEP_ALL,	/* the thread ends, or the run does */
};

/* A function of its own, since its variables would count against all that a sweep calls. */
VERIFIED_ONCE int is_unwound(__u64 frame, __u64 sp, int of_switch)
{
	struct gp_signal_stack stack = signal_stack();

	return of_switch ? gp_switch_is_unwound(stack, frame, sp)
			 : gp_frame_is_unwound(stack, frame, sp);
}

/* Cuts one span if the sweep takes it. Returns the next on the list. */
VERIFIED_ONCE int sweep_span(struct thread *thread, __u32 gate_id, int sweep)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;
	__u64 frame;
	bool unseen;

	if (!span)
		return NO_GATE;
	if (shape.coroutines && sweep == SWEEP_STACK && span->verb != VERB_ON)
		return end_span(thread, gate_id, GP_SPAN_UNCLOSED);
	if (span->verb == VERB_ON && sweep == SWEEP_LANDED)
		span->unwound |= is_unwound(span->frame, thread->hit.frame, true);
	if (!follows_stack(span))
		return sweep == SWEEP_ALL ? end_span(thread, gate_id, GP_SPAN_UNCLOSED)
					  : span->below;
	frame = thread->hit.frame;
	if (sweep == SWEEP_RETURNED || sweep == SWEEP_LANDED) {
		/* Without a pushed address, a callee's frame is its caller's stack pointer. */
		frame += sweep == SWEEP_LANDED && !PUSHED_BY_CALL;
		if (!is_unwound(span->frame, frame, false))
			return span->below;
		unseen = sweep == SWEEP_RETURNED;
		if (unseen)
			notice_loss(thread, span, gate_id);
	} else {
		unseen = (span->frame < frame && !gp_on_signal_stack(signal_stack(), frame)) ||
			 (is_goroutine(span) && !shape.coroutines);
	}
	return end_span(thread, gate_id, unseen ? GP_SPAN_LOST : GP_SPAN_UNCLOSED);
}

INLINE void sweep_spans(struct thread *thread, int sweep)
{
	__u32 next = thread->top;

	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = sweep_span(thread, next, sweep);
}

/* Ends a span, unless it is a guard's. Returns the next on the list. */
VERIFIED_ONCE int drop_span(struct thread *thread, __u32 gate_id)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;
	struct gate *gate = element(gates, gate_id);

	if (!span || !gate)
		return NO_GATE;
	return gate->kind == GATE_GUARD ? span->below : end_span(thread, gate_id, GP_SPAN_LOST);
}

/* The probes were out, so the ends of these spans may have gone unseen. Guards kept theirs. */
INLINE void drop_stale_spans(struct thread *thread)
{
	__u32 next = thread->top;

	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = drop_span(thread, next);
	gp_watch_forget(&thread->watch);
}

INLINE void return_from_frame(struct thread *thread, bool any_address)
{
	__u32 next = thread->top;

	if (thread->watch.nested.frame | thread->watch.gone.frame | thread->watch.overtaken.frame)
		notice_return(thread, any_address ? thread->hit.ip : thread->hit.return_address,
			      any_address);
	thread->hit.passed = false;
	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = return_from(thread, next, any_address);
	if (thread->hit.passed)
		sweep_spans(thread, SWEEP_RETURNED);
}
