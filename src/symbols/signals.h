/* Whether an object may unwind the stack from a signal handler, judged by what it calls. */
#pragma once

#include "symbols/object.h"

/* Whether it could throw, walk the stack or be cancelled from a signal, so at any instruction. */
bool gp_object_may_unwind_from_signals(struct gp_object *object);
/* Whether it is known to turn faults into exceptions: Ada, gccgo, or -fnon-call-exceptions. */
bool gp_object_throws_on_faults(struct gp_object *object);
