/* The counters that each thread of the target opens for itself: gateprof chooses, the agent obeys.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#define GP_AGENT_COUNTERS 48
#define GP_READING_COUNTS 256
#define GP_CORE_KINDS 3 /* Arrow Lake has so many */

/* What one PMU counts of an event. The members of a group follow their leader. */
struct gp_agent_counter {
	struct perf_event_attr attr;
	uint32_t filter; /* the offset of its text, or 0 */
	uint8_t event;
	uint8_t kind; /* of core, below GP_CORE_KINDS; 0 if it takes no hardware counter */
	bool leads;
	bool by_read;	/* with read(), and not with rdpmc */
	bool displaces; /* it leaves no room for the whole run's, so gateprof reads it too */
};

struct gp_agent_counters {
	uint32_t events; /* 1 << each that has any */
	uint8_t count;
	bool shared; /* they take turns on the hardware; otherwise they are pinned to it */
	bool hybrid; /* a thread may move to a core with fewer counters */
	struct gp_agent_counter list[GP_AGENT_COUNTERS];
};

/* Threads take these in turn. Two that run at once seldom share one, and then lose a few. */
struct gp_reading_count {
	uint64_t count[GP_CORE_KINDS];
} __attribute__((aligned(64)));

/* What read() gives for any of them. */
#define GP_COUNTER_READ_FORMAT                                                                     \
	(PERF_FORMAT_GROUP | PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_ENABLED |                     \
	 PERF_FORMAT_TOTAL_TIME_RUNNING)
#define GP_COUNTER_GROUP_SIZE 24

struct gp_group_reading {
	uint64_t count, enabled_ns, running_ns;
	struct {
		uint64_t value, id;
	} members[GP_COUNTER_GROUP_SIZE];
};
