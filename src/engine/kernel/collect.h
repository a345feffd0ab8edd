/* From the programs' table of cells to a tally. */
#pragma once

#include "engine/kernel/counters.h"
#include "engine/kernel/messages.h"

/* What a tally is made from. */
struct kernel_counts {
	const struct kernel_programs *programs;
	struct kernel_messages *messages;
	uint64_t put_off;	      /* as kernel_counters_put_off() says */
	const struct gp_tally *notes; /* only its notes are read */
	unsigned gates;		      /* how many the programs know */
	bool missed_code;	      /* some code may have run without its probes */
	unsigned most_links;	      /* see kernel_most_links() */
	uint64_t wall_ns;	      /* how long the run has been counting */
};

void kernel_collect(const struct kernel_counts *source, struct gp_tally *tally);
