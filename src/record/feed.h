/* A subscription, as an event of the recording. */
#pragma once

#include "plan/sampling.h"

#define GP_SLOW_RATE 4000 /* samples a second */

static inline bool gp_subscription_is_slow(const struct gp_subscription *s)
{
	if (s->event->kind == GP_EVENT_CLOCK)
		return s->period >= 1000000000 / GP_SLOW_RATE;
	return s->frequency && s->frequency <= GP_SLOW_RATE;
}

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
