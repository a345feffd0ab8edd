/* Taking the agent's cost off the whole run. */
#pragma once

#include "engine/inline/channel.h"
#include "engine/tally.h"

/* The tally must hold the gates and the whole run.
 * `*switch_ns` keeps the cost of one context switch between calls, and starts at 0. */
void gp_inline_correct_whole(const struct gp_plan *plan, const struct gp_channel *channel,
			     struct gp_tally *tally, double *switch_ns);
