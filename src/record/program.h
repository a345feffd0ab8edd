/* Programming a sampler: what to ask of the kernel so that every feed gets what it needs. */
#pragma once

#include "record/samplers.h"

/* To g_free(). */
struct gp_programmer *gp_programmer_new(const struct gp_record_setup *setup, struct gp_taps *taps,
					const struct gp_samplers *samplers);

/* Opens the sampler as its feeds now need it, in place of what it had. See gp_tap_open(). */
struct gp_error *gp_program_sampler(struct gp_programmer *programmer, struct gp_sampler *sampler,
				    const GArray *tasks, bool on_exec);
