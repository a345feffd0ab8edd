/* The two forms in which `gateprof script` prints a sample. */
#pragma once

#include "reading.h"

enum script_field {
	SCRIPT_COMM = 1 << 0,
	SCRIPT_PID = 1 << 1,
	SCRIPT_TID = 1 << 2,
	SCRIPT_CPU = 1 << 3,
	SCRIPT_TIME = 1 << 4,
	SCRIPT_PERIOD = 1 << 5,
	SCRIPT_EVENT = 1 << 6,
	SCRIPT_IP = 1 << 7,
	SCRIPT_SYMBOL = 1 << 8,
	SCRIPT_OFFSET = 1 << 9,
	SCRIPT_OBJECT = 1 << 10,
	SCRIPT_LINE = 1 << 11,
	SCRIPT_STACK = 1 << 12,
	SCRIPT_GATES = 1 << 13,
	SCRIPT_CONTEXT = 1 << 14,
	SCRIPT_ADDR = 1 << 15,
	SCRIPT_LATENCY = 1 << 16,
	SCRIPT_SOURCE = 1 << 17,
	SCRIPT_USER_REGS = 1 << 18,
	SCRIPT_INTR_REGS = 1 << 19,
	SCRIPT_READ = 1 << 20,
	SCRIPT_RAW = 1 << 21,
	SCRIPT_BRANCHES = 1 << 22,
};

/* `fields` has only those that the sample has, where that is known without working them out. */
void script_append_text(GString *out, const struct gp_recording *recording,
			const struct gp_sample *sample, unsigned fields);
void script_append_json(GString *out, const struct gp_recording *recording,
			const struct gp_sample *sample, unsigned fields);

/* The function that the sampled instruction is in: not one that was inlined there. */
static inline const struct gp_frame *script_real_frame(const struct gp_sample *sample)
{
	size_t at = 0;

	while (at + 1 < sample->n_frames && sample->frames[at]->inlined)
		at++;
	return sample->frames[at];
}
