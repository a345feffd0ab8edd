/* The instructions with which translations follow calls. See ../tree.h. */
#pragma once

#include "emit.h"

#pragma GCC visibility push(hidden)

/* tree_emit.c */
/* The thread enters a function at `pc`. */
void put_tree_entry(struct emitter *emitter, uint64_t pc, uint32_t function);
/* The thread leaves and enters inlined calls, before the step. */
void put_tree_borders(struct emitter *emitter, const struct step *step);
/* Writes a call or a return, and returns true; else only what must come before the step. */
bool put_tree_step(struct emitter *emitter, const struct step *step);
/* Adds one to the slow jumps, whose cost comes off the times. It takes %rcx. */
void put_tree_jump_count(struct emitter *emitter);
/* At the end of a trace: the ways to the dispatcher that those have asked for. */
void put_tree_requests(struct emitter *emitter);
/* Makes the call that `step` is, from the frame in %rax, and leaves the new frame there. */
void put_frame_push(struct emitter *emitter, const struct step *step, unsigned spilled);

/* tree_leaves.c */
/* The return of a function that has lost its probes. What is written next is for one with a frame.
 */
void put_frameless_return(struct emitter *emitter, const struct step *step);

/* tree_direct.c */
/* Writes a quick way to make a call, if it has one. What is written next is the general way. */
void put_direct_call(struct emitter *emitter, const struct step *step, uint32_t caller);
/* The same for a jump, if it is a tail call. */
void put_direct_jump(struct emitter *emitter, const struct step *step);

#pragma GCC visibility pop
