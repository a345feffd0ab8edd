/* What a gate's spans came to, where their counter was shared with other events. */
#pragma once

#include "engine/tally.h"

/* The estimated total of a count over so many spans; 0 where its counter ran throughout, or never.
 */
uint64_t gp_estimate_total(const struct gp_tally_count *count, uint64_t spans, uint64_t unclosed);
/*
 * For an event that slows the spans that it counts: how far what the estimate adds to the counted
 * total may be off, as a multiple of that. It is small where the spans are much alike.
 */
double gp_estimate_doubt(const struct gp_tally_count *count);
