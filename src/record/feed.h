/* A subscription, as an event of the recording. */
#pragma once

#include "plan/sampling.h"

struct gp_feed {
	struct gp_subscription *subscription;
	struct perf_event_attr attr;
	unsigned event;
	struct gp_sampler *sampler;
	struct gp_readings *readings; /* or NULL */
	bool removed, late;	      /* by --control */
	/* What became of its samples. */
	uint64_t given, probe_samples, probe_period, dropped, stacks, cut_stacks;
};
