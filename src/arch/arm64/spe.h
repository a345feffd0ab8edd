/* The packets that Arm's statistical profiling extension writes to an event's AUX buffer. */
#pragma once

#include "base/cursor.h"

/* One sampled operation. What the hardware left out is 0. */
struct gp_spe_operation {
	uint64_t ip;
	bool in_kernel;
	uint64_t ticks; /* of the generic timer */
	uint32_t tid;	/* where the kernel keeps it in CONTEXTIDR */
	bool is_access; /* a load or a store, which has the rest */
	uint64_t address, latency;
	uint64_t data_source; /* a union perf_mem_data_src */
};

/* Reads the packets of the next operation. False at the end of the trace. */
bool gp_spe_next(struct gp_cursor *trace, struct gp_spe_operation *operation);
