/* The two forms in which `gateprof script` prints a sample. */
#pragma once

#include "../../format/escape.h"
#include "../../format/json_writer.h"
#include "../../format/number.h"
#include "../output.h"
#include "../recording.h"

#include <linux/perf_event.h>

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
	/* How the text shows them. */
	SCRIPT_AS_PERF = 1 << 23, /* without labels: whoever named the fields knows what they are */
	SCRIPT_NANOSECONDS = 1 << 24,
};

#define SCRIPT_TYPES (PERF_TYPE_BREAKPOINT + 1)

struct script_fields {
	unsigned by_type[SCRIPT_TYPES];
	unsigned asked;	  /* by name */
	unsigned sampled; /* enum gp_sample_has, of the samples so far */
};

/* `lists` are the values of -F, or NULL. It writes into them. */
struct gp_error *script_parse_fields(char **lists, struct script_fields *out);
/* Those to print of a sample whose event has this type; 0 leaves the sample out. */
unsigned script_fields_of(struct script_fields *fields, uint32_t type,
			  const struct gp_sample *sample);
/* As `keyword` in struct cli_command. */
const char *script_keyword(const char *option, size_t index);
void script_warn_of_unsampled(const struct script_fields *fields);

/* `fields` has only those that the sample has, where that is known without working them out. */
void script_append_text(GString *out, const struct gp_recording *recording,
			const struct gp_sample *sample, unsigned fields);
void script_write_json(struct gp_json *json, const struct gp_recording *recording,
		       const struct gp_sample *sample, unsigned fields);

/* The function that the sampled instruction is in: not one that was inlined there. */
static inline const struct gp_frame *script_real_frame(const struct gp_sample *sample)
{
	size_t at = 0;

	while (at + 1 < sample->n_frames && sample->frames[at]->inlined)
		at++;
	return sample->frames[at];
}
