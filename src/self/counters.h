/* The calling thread's counters, read with as few system calls as the kernel's groups allow. */
#pragma once

#include "plan/plan.h"

struct gp_own_count {
	uint64_t count;
	uint64_t enabled_ns, running_ns; /* both 0 where the event cannot be multiplexed */
};

struct gp_own_counters;

/* Opens and starts `events` (struct gp_event), but for the missing ones. */
struct gp_error *gp_own_counters_new(const GPtrArray *events, struct gp_own_counters **out);
void gp_own_counters_free(struct gp_own_counters *counters);
GP_AUTOPTR(gp_own_counters)

/* Fills `counts`, by event. Returns 1 << each event that could not be read. */
uint32_t gp_own_counters_read(struct gp_own_counters *counters,
			      struct gp_own_count counts[GP_MAX_EVENTS]);
