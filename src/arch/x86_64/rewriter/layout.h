/* Which instructions of a function move to a trampoline, so that probes can go between them. */
#pragma once

#include "arch/x86_64/rewriter/steps.h"

/* See struct gp_rewriter. */
const char *gp_layout_solve(struct gp_layout *layout, const GArray *addresses,
			    const struct gp_layout *before);

/* Whether a moved instruction is still reached at its old address, and so leaves a jump there. */
bool gp_layout_is_door(const struct gp_layout *layout, int index);
/* Whether it is a long jump that stays in place, and is pointed at a trampoline. */
bool gp_layout_is_redirected(const struct gp_layout *layout, int index);
