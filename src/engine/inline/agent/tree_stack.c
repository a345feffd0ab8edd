/*
 * What the translations leave to the agent: new paths, and every way in which the program's stack
 * and ours can come apart.
 *
 * Each call checks that the top frame is of the function that it lies in. So whatever went unseen,
 * such as a switch to a coroutine, a call is never counted on an edge from the wrong function.
 */
#include "soft.h"
#include "tree.h"

/* A function's calls leave its stack pointer within this of each other, but for alloca(). */
#define SAME_FRAME_BYTES 4096

bool stack_start(struct call_stack *stack)
{
	stack->top = stack->frames =
		allocate((MOST_FRAMES + GP_MOST_CALL_DEPTH + GP_PAGE_BYTES / sizeof(struct frame)) *
			 sizeof(struct frame));
	return stack->frames;
}

void stack_reset(struct thread *thread, struct node *node)
{
	struct call_stack *stack = &thread->forest->stack;

	stack->top = stack->frames;
	stack->system_call = NULL;
	*stack->top = (struct frame){ node, HAS_ENTERED, ~RETURN_IS_WATCHED };
	clock_reset(thread);
}

static void pop_to(struct thread *thread, struct frame *frame)
{
	if (frame == thread->forest->stack.top)
		return;
	clock_end_frames(thread, frame + 1);
	log_return(thread, frame + 1);
	IN_ORDER();
	thread->forest->stack.top = frame;
}

/* A jump out of a call passes none of the borders of the inlined calls around it. */
static void unwind_to(struct thread *thread, struct frame *frame)
{
	pop_to(thread, frame);
	while (node_is_inlined(frame->node))
		frame->node = frame->node->parent;
}

/* Its return makes a request. False if the stack is full. */
static bool push(struct thread *thread, uint64_t sp)
{
	struct call_stack *stack = &thread->forest->stack;

	if (stack->top >= stack->frames + MOST_FRAMES - 1) {
		stack->top->node->cell->call.flags |= GP_CALL_TRUNCATED;
		return false;
	}
	stack->top[1] = (struct frame){ stack->top->node, 0, ~RETURN_IS_WATCHED, .sp = sp };
	IN_ORDER();
	stack->top++;
	return true;
}

void stack_enter(struct thread *thread, struct node *node)
{
	struct frame *top = thread->forest->stack.top;

	top->node = node->counts_for;
	top->entered = HAS_ENTERED;
	log_entry(thread, node, top);
}

/* The frame of a function that jumps have led back to, past calls that never returned; or NULL. */
static struct frame *abandoned_by(const struct call_stack *stack, uint32_t function, uint64_t sp)
{
	struct frame *found = NULL;

	for (struct frame *frame = stack->top; frame > stack->frames; frame--) {
		if (frame->sp >= sp)
			break;
		if (frame[-1].node->function == function && sp - frame->sp < SAME_FRAME_BYTES)
			found = frame - 1;
	}
	return found;
}

/* Makes the top frame one of `function`, which is about to call. */
static void find_caller(struct thread *thread, uint32_t function, uint64_t sp)
{
	struct call_stack *stack = &thread->forest->stack;
	struct node *node = stack->top->node;
	struct frame *frame;

	if (function <= GP_UNKNOWN_FUNCTION || node->function == function)
		return;
	frame = abandoned_by(stack, function, sp);
	if (frame) {
		unwind_to(thread, frame);
		return;
	}
	/* A cold part with no symbol looks like a function, until it jumps back. */
	if (node->kind == GP_NODE_UNSEEN_CALLER ||
	    (node->kind == GP_NODE_JUMP && node->parent->function == function))
		node = node->parent;
	if (node->function != function && !node->takes_any_call)
		node = node_child(thread, node, GP_NODE_UNSEEN_CALLER, function);
	node->function = function;
	stack->top->node = node;
	stack->top->entered = HAS_ENTERED;
	if (stack->top == thread->forest->clock.timed || control->times_all_calls)
		clock_time_frame(thread);
}

static enum answer_to_request prepare_entry(struct thread *thread, uint32_t function)
{
	struct frame *top = thread->forest->stack.top;
	struct node *overflow = thread->forest->nodes.overflow;

	if (node_child(thread, top->node, top->entered ? GP_NODE_JUMP : GP_NODE_CALL, function) !=
	    overflow)
		return TRY_AGAIN;
	if (function & GP_INLINED_CALL)
		return PASS_OVER;
	overflow->function = function;
	top->node = overflow;
	return PASS_OVER;
}

/* The function that the outermost span opened in has returned, and so has any that it jumped to. */
static void return_past_span(struct thread *thread)
{
	struct frame *first = thread->forest->stack.frames;

	log_return(thread, first);
	while (!node_is_boundary(first->node))
		first->node = first->node->parent;
	clock_time_frame(thread);
}

/* The innermost frame with this stack pointer; else the first. */
static struct frame *frame_at(const struct call_stack *stack, uint64_t sp)
{
	struct frame *frame = stack->top;

	while (frame > stack->frames && frame->sp != sp)
		frame--;
	return frame;
}

static enum answer_to_request prepare_return(struct thread *thread, uint64_t sp, bool may_retry)
{
	struct call_stack *stack = &thread->forest->stack;
	struct frame *frame = frame_at(stack, sp);

	if (frame == stack->frames) {
		if (frame == stack->top)
			return_past_span(thread);
		return PASS_OVER;
	}
	/* The translation has just read this word itself. */
	if (!may_retry || !frame->code ||
	    (~frame->inverted_return & ~RETURN_IS_WATCHED) != *(const uint64_t *)as_pointer(sp)) {
		pop_to(thread, frame - 1);
		return PASS_OVER;
	}
	pop_to(thread, frame);
	clock_end_frames(thread, frame);
	IN_ORDER();
	frame->inverted_return |= RETURN_IS_WATCHED; /* which is inverted, and so is cleared */
	return TRY_AGAIN;
}

enum answer_to_request stack_answer(struct thread *thread, enum request_kind kind,
				    uint32_t function, uint64_t sp)
{
	struct call_stack *stack = &thread->forest->stack;

	if (!budget_allows(thread))
		return STOP_FOLLOWING;
	switch (kind) {
	case REQUEST_ENTRY:
		return prepare_entry(thread, function);
	case REQUEST_TIMING:
		/* So that a deep recursion's first touch of a page falls in no stretch. */
		stack->top[GP_PAGE_BYTES / sizeof(struct frame)].started = 0;
		clock_time_frame(thread);
		return PASS_OVER;
	case REQUEST_CALL:
	case REQUEST_SITE:
		find_caller(thread, function, sp);
		if (stack->top < stack->frames + MOST_FRAMES - 1)
			return TRY_AGAIN;
		stack->top->node->cell->call.flags |= GP_CALL_TRUNCATED;
		report_gap(GP_SOFT_GAP_DEPTH);
		return STOP_FOLLOWING;
	case REQUEST_TICK:
		return TRY_AGAIN;
	case REQUEST_MOVED_CALL:
		/* After a signal, the frame may be there already. */
		if (stack->top->sp != sp || stack->top->entered) {
			find_caller(thread, function, sp + sizeof(uint64_t));
			push(thread, sp);
		}
		return PASS_OVER;
	default:
		return prepare_return(thread, sp, kind == REQUEST_RETURN);
	}
}

void stack_land(struct thread *thread, uint64_t sp)
{
	struct call_stack *stack = &thread->forest->stack;
	struct frame *frame = stack->top;

	while (frame > stack->frames &&
	       gp_frame_is_unwound(thread->task->signal_stack, frame->sp, sp))
		frame--;
	if (frame != stack->top)
		unwind_to(thread, frame);
}

void stack_enter_handler(struct thread *thread, uint64_t sp)
{
	struct call_stack *stack = &thread->forest->stack;
	struct node *node;

	/* The signal may have abandoned the request for this. */
	if (control->times_all_calls && stack->top->entered)
		clock_time_frame(thread);
	node = node_child(thread, stack->top->node, GP_NODE_SIGNAL, 0);
	/* The signal's frame outlasts the handler's, until the system call that ends it. */
	if (!push(thread, sp + sizeof(uint64_t)))
		return;
	node->cell->call.calls++;
	stack_enter(thread, node);
	clock_time_frame(thread);
	push(thread, sp);
}

void stack_begin_signal_return(struct thread *thread, uint64_t sp)
{
	struct call_stack *stack = &thread->forest->stack;
	struct frame *frame = frame_at(stack, sp);
	struct node *node = frame->node;

	if (node->kind != GP_NODE_SIGNAL || frame == stack->frames)
		return;
	pop_to(thread, frame - 1);
	stack->system_call_pc = 0;
	stack->system_calls = node->cell->call.calls;
	IN_ORDER();
	stack->system_call = node;
}

void stack_begin_system_call(struct thread *thread, uint32_t number, uint64_t pc)
{
	struct call_stack *stack = &thread->forest->stack;
	struct node *node =
		node_child(thread, stack->top->node, GP_NODE_SYSTEM_CALL,
			   number < 1U << GP_NODE_ID_BITS ? number : (1U << GP_NODE_ID_BITS) - 1);

	stack->system_call_pc = pc;
	stack->system_calls = node->cell->call.calls + 1;
	IN_ORDER();
	stack->system_call = node;
	/* These do not come back. */
	if (number == SYS_exit || number == SYS_exit_group || number == SYS_execve ||
	    number == SYS_execveat)
		node->cell->call.calls = stack->system_calls;
	log_entry(thread, node, stack->top + 1);
}

void stack_end_system_call(struct thread *thread, uint64_t pc)
{
	struct call_stack *stack = &thread->forest->stack;

	if (!stack->system_call)
		return;
	stack->system_call->cell->call.calls = stack->system_calls - (pc == stack->system_call_pc);
	log_return(thread, stack->top + 1);
	IN_ORDER();
	stack->system_call = NULL;
}

void stack_forget_code(struct call_stack *stack)
{
	for (struct frame *frame = stack->top; frame > stack->frames; frame--) {
		frame->inverted_return = ~RETURN_IS_WATCHED;
		frame->code = 0;
	}
}
