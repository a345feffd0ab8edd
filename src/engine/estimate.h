/* What a gate's spans came to, where their counter was shared with other events. */
#pragma once

#include "engine/tally.h"

/* The estimated total of an event in a row; 0 where its counter ran throughout, or never. */
uint64_t gp_estimate_total(const struct gp_tally_row *row, unsigned event);
