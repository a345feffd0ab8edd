/* From the kernel's sample to the recording's: its fields, and its whole stack. */
#pragma once

#include "record/feed.h"
#include "record/setup.h"
#include "record/tick.h"

/* The feed's attr in the recording. */
struct perf_event_attr gp_feed_attr(const struct gp_sampling *sampling,
				    const struct gp_subscription *subscription);
/* Appends the feed's sample, and returns where in `out` its readings are. */
size_t gp_encode(const struct gp_record_setup *setup, struct gp_feed *feed, struct gp_tick *tick,
		 uint64_t period, GByteArray *out);
