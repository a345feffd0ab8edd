/* Trees of the calls inside spans. Only a run with control->trees comes here. */
#pragma once

#include "thread.h"

#pragma GCC visibility push(hidden)

/* A measured span opens, or closes. */
void tree_open(struct thread *thread, struct span *span);
void tree_close(struct thread *thread, struct span *span, enum gp_outcome outcome);

/* Before a probe's actions on spans: gives the stretch that has ended to the calls that ran in it.
 */
void trees_charge(struct thread *thread);
/* After them: follows the calls and returns among those actions. */
void trees_act(struct thread *thread, const struct gp_action *actions, const struct hit *hit);

/* A call has found no state ready. Returns whether its thread should be given one. */
bool tree_meet_call(const struct hit *hit);

#pragma GCC visibility pop
