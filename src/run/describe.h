/* The text of --dry-run. */
#pragma once

#include "plan/plan.h"

/* `reason` says why that engine, or is NULL. `probes` has the engines' lines. To free. */
char *gp_plan_describe(struct gp_plan *plan, const char *engine, const char *reason,
		       const char *probes, bool json);
