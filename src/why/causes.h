/* Choosing, from the tree of activities, the few that make up the difference. */
#pragma once

#include "why/wakers.h"

struct gp_cause {
	const struct gp_activity *activity;
	double extra_ns, margin_ns; /* for each slow span; and half of its 95% interval */
	enum {
		GP_FOUND_UNKNOWN, /* there are too few samples of typical spans to say */
		GP_FOUND_ONLY_IN_SLOW,
		GP_FOUND_LONGER,
	} found;
	struct gp_hop hops[GP_HOPS];
	unsigned n_hops;
};

/*
 * The causes (struct gp_cause), the largest first. No two hold the same time. `spans` is how many
 * each side has, and `extra_ns` how much longer a slow one takes.
 */
GArray *gp_causes_choose(struct gp_activities *tree, const uint64_t spans[GP_SIDES],
			 double extra_ns);
