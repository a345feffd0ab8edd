/* Whether an object may unwind the stack from a signal handler, judged by what it calls. */
#pragma once

#include "symbols/object.h"

/* Whether it could throw, walk the stack or be cancelled from a signal, so at any instruction. */
bool gp_object_may_unwind_from_signals(struct gp_object *object);
/* Whether it could do that, or have a handler that is given the stack pointer of any instruction.
 */
bool gp_object_may_read_interrupted_stack(struct gp_object *object);
