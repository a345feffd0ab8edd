/*
 * Trees of the calls inside spans. Only a run with control->trees comes here.
 *
 * A measured span runs in translations (see soft.h), so code outside the gates pays nothing and no
 * function needs a probe. The translations keep a stack of their own beside the program's:
 *
 *	a call			pushes a frame, which starts with its caller's node;
 *	a function's entry	finds the child of that node, counts a call, and puts it in
 *				the frame;
 *	a return		pops the frame.
 *
 * So a tail call is a child of the function that jumped, and a stub of the PLT is not seen at
 * all. Each step is a few instructions (x86_64/tree_emit.c). Whatever is unusual makes a
 * *request* of the dispatcher, which prepares the way and sends the thread back to try again. A
 * signal may abandon a request at any point, so a request never counts a call itself.
 *
 *	tree_nodes.c	the nodes, and which function an address is in
 *	tree_stack.c	the frames, and the requests
 *	tree_spans.c	how one tree serves all the spans of a thread
 *	tree_clock.c	times and events
 *	tree_log.c	the flight recorder of --top
 *	tree_budget.c	what following the calls costs, and --budget
 *	x86_64/tree_leaves.c	hot leaves that lose their probes to that
 */
#pragma once

#include "tree_budget.h"
#include "tree_clock.h"
#include "tree_log.h"
#include "tree_stack.h"

#pragma GCC visibility push(hidden)

/* A thread's parts. They lie in its cache, where translations reach them, and each has one owner.
 */
struct forest {
	struct call_stack stack;
	struct tree_clock clock;
	struct tree_log log;
	struct tree_budget budget;
	struct nodes nodes;
};

/* tree_spans.c */
/* A measured span opens, closes, or has been paused or resumed. */
void tree_open(struct thread *thread, struct span *span, const struct hit *hit);
void tree_close(struct thread *thread, struct span *span, enum gp_outcome outcome);
void tree_flip(struct thread *thread, struct span *span);
/* Whether a GP_ACTION_WHOLE_PROGRAM would open that gate in a thread that has no state yet. */
bool tree_wants_thread(const struct hit *hit);
void tree_open_whole_program(struct thread *thread, const struct hit *hit);

/* x86_64/tree_dispatch.c: gives the thread its forest. False if there is no memory for that. */
bool tree_set_up(struct thread *thread);

#pragma GCC visibility pop
