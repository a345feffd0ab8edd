/* What a gate's spans came to, where their counter was shared with other events. */
#pragma once

#include "engine/tally.h"

/* The estimated total of a count over so many spans; 0 where its counter ran throughout, or never.
 */
uint64_t gp_estimate_total(const struct gp_tally_count *count, uint64_t spans, uint64_t unclosed);
/* The same for a soft event, which slows the spans that it counts; and how far that may be off. */
uint64_t gp_estimate_slowed_total(const struct gp_tally_count *count, uint64_t spans,
				  uint64_t unclosed);
double gp_estimate_slowed_error(const struct gp_tally_count *count, uint64_t spans,
				uint64_t unclosed);
