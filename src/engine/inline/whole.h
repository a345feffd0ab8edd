/* Taking the agent's cost off the whole run. */
#pragma once

#include "engine/inline/channel.h"
#include "engine/tally.h"

/* The tally must hold the gates and the whole run. `quick_ns` is what quick.S has cost. */
void gp_inline_correct_whole(const struct gp_plan *plan, const struct gp_channel *channel,
			     struct gp_tally *tally);
