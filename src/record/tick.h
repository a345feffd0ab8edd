/* A sample of the kernel's, on its way to the feeds that want it. */
#pragma once

#include "record/spans.h"
#include "record/taps.h"

#include "perfdata/format.h"

struct gp_tick {
	struct gp_perf_sample sample;
	struct gp_sample_place placement;
	const struct gp_tap *tap;
	bool in_probe;
	const GByteArray
		*wait; /* a struct gp_fact_wait and its texts, padded to 8 bytes; or NULL */
	/* Its whole call chain, made when first needed. */
	uint64_t *chain;
	size_t chain_length;
	bool chain_is_cut;
};

static inline bool gp_in_user_code(const struct gp_perf_sample *sample)
{
	return (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
}

/* Whether it samples by an ordinary interrupt, which is then no part of what it interrupted. */
static inline bool gp_samples_by_hardirq(const struct gp_event *event)
{
	return event->kind == GP_EVENT_CLOCK ||
	       (event->kind == GP_EVENT_CORE && gp_registers_native() == &gp_registers_arm64);
}
