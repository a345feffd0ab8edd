/* The first reading of a recording: which gate to explain, and which of its spans are slow. */
#pragma once

#include "base/histogram.h"

#include <gateprof/why.h>

#define GP_FEWEST_SLOW 5
#define GP_INTERRUPT_NS                                                                            \
	20000 /* the most that an interrupt, such as the sampler's, adds to a span */

struct gp_survey {
	uint32_t gate;	 /* GP_ANY_GATE where the recording has none */
	char *gate_name; /* or NULL */
	struct gp_histogram *durations;
	/* Spans that were counted but are not in the file, since no sample fell in them. */
	uint64_t unlisted;
	uint64_t typical_ns; /* the longest typical span */
	uint64_t slow_ns;    /* a slow one lasts longer; UINT64_MAX if there is no tail */
	uint64_t first_ns, last_ns;
	struct gp_wall *wall; /* with no gate */
};

struct gp_error *gp_survey_take(const struct gp_why_options *options, struct gp_survey *survey);
/* A slow span lasts longer than this; UINT64_MAX if there is no tail. */
uint64_t gp_start_of_tail(struct gp_histogram *durations);
void gp_survey_clear(struct gp_survey *survey);
