/* --waits: sampling a target that sleeps very often by the CPUs' timers, in place of its own. */
#pragma once

#include "record/samplers.h"

/* How often the target's threads have gone to sleep lately, and how many CPUs they may use. */
struct gp_sleep_rate {
	double sleeps_per_s;
	unsigned n_cpus;
};

/*
 * Straight after a drain, while the sampler is enabled: moves it to whichever timers cost less.
 * It stays as it is unless it samples a clock, and this user may sample whole CPUs.
 */
void gp_sampler_choose_timers(struct gp_sampler *sampler, struct gp_taps *taps,
			      struct gp_sleep_rate rate);

/* False for a sample of the timers that were not in charge at that time. */
bool gp_sampler_owns_tick(const struct gp_sampler *sampler, const struct gp_tick *tick);
