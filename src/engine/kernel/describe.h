/* For --dry-run: how the kernel engine would probe each point. */
#pragma once

#include "plan/plan.h"

void kernel_describe(struct gp_plan *plan, GString *out);
