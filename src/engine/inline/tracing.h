/* Whether the injector could put an agent into the target. Nothing in the target is changed. */
#pragma once

#include "plan/plan.h"

/* For the command, or for the processes and threads that the user named. */
struct gp_error *gp_tracing_check(const struct gp_target *target);
/* Why some descendant would go unmeasured, or the agent would be a burden; or NULL. */
struct gp_error *gp_tracing_drawback(const struct gp_target *target);

/* Whether a process must admit the injector before that may trace it. */
bool gp_yama_restricts(void);
