/* The calls that are under way in a thread's spans. See tree.h. */
#pragma once

#include "tree_nodes.h"

#pragma GCC visibility push(hidden)

#define MOST_FRAMES (1U << 19) /* as many as the smallest calls that fill a stack of 8 MiB */
/* In a frame's `inverted_return`, so that no address matches it and the return makes a request. */
#define RETURN_IS_WATCHED (UINT64_C(1) << 47)
#define HAS_ENTERED ((uint64_t)GP_NODE_JUMP << KEY_KIND_SHIFT)

struct frame {
	struct node *node;
	uint64_t entered; /* HAS_ENTERED once `node` is the callee's: a further entry is a jump */
	uint64_t inverted_return;
	uint64_t code; /* the translation to return to; or 0 */
	uint64_t sp;   /* where its return address is */
	/* Of a timed frame: see tree_clock.h. */
	struct node *owner;
	struct frame *timed_below;
	uint64_t started;
};

_Static_assert(sizeof(struct frame) == GP_FRAME_BYTES, "gateprof tells depths by it");

struct call_stack {
	struct frame *top,
		*frames; /* the first stands for the outermost span, and is never popped */
	/* The system call that the thread has gone to make, and its count once that is made. */
	struct node *system_call;
	uint64_t system_call_pc, system_calls;
};

enum request_kind {
	REQUEST_ENTRY,	    /* the node is not in the table, or there has been a tick */
	REQUEST_TIMING,	    /* the entry has been counted, and its node is timed */
	REQUEST_CALL,	    /* the top frame is not of the function that calls, or the last */
	REQUEST_SITE,	    /* the top frame's node has no child for a direct call */
	REQUEST_TICK,	    /* there has been one */
	REQUEST_MOVED_CALL, /* a trampoline has pushed the return address, and is about to jump */
	REQUEST_RETURN,	    /* the address is not the top frame's, or there has been a tick */
	REQUEST_POPPING_RETURN, /* it takes arguments off the stack too, so it is left as it is */
};

enum answer_to_request {
	TRY_AGAIN,
	PASS_OVER,     /* go on without the tree's instructions */
	STOP_FOLLOWING /* go on in the program's own code */
};

bool stack_start(struct call_stack *stack);
/* Leaves only the first frame, with this node. */
void stack_reset(struct thread *thread, struct node *node);
/* `function` is the one that is entered, or that calls. `sp` is the program's. */
enum answer_to_request stack_answer(struct thread *thread, enum request_kind kind,
				    uint32_t function, uint64_t sp);
/* Does what is left of an entry once its call has been counted. */
void stack_enter(struct thread *thread, struct node *node);
/* An exception or a longjmp() has taken the frames below `sp` away. */
void stack_land(struct thread *thread, uint64_t sp);
/* The handler of a signal is about to run, and will return through the address at `sp`. */
void stack_enter_handler(struct thread *thread, uint64_t sp);
/* The thread is about to make the system call at `pc`. */
void stack_begin_system_call(struct thread *thread, uint32_t number, uint64_t pc);
/* The same for rt_sigreturn, which is no leaf, but the end of its signal. */
void stack_begin_signal_return(struct thread *thread, uint64_t sp);
/* It is back in the agent, with its clock stopped. At the same `pc`, the call is yet to be made. */
void stack_end_system_call(struct thread *thread, uint64_t pc);
/* The translations are about to be dropped. */
void stack_forget_code(struct call_stack *stack);

#pragma GCC visibility pop
