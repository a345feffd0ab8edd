/* Sampling's part of a plan: what each event samples, how often, and what a sample holds. */
#pragma once

#include "plan/plan.h"

enum gp_stacks {
	GP_STACKS_NONE,
	GP_STACKS_FP,	 /* the kernel follows frame pointers */
	GP_STACKS_DWARF, /* the recording holds copies of the stack, for its reader to unwind */
	GP_STACKS_WHOLE, /* -g: the copies are unwound while recording, and not kept */
};

/* One event of the recording that samples. */
struct gp_subscription {
	const struct gp_event *event;
	int index;		    /* among the plan's events; -1 for one that is not there */
	uint64_t period, frequency; /* one of them is 0 */
	bool shared;		    /* with other subscriptions to the same source */
	bool off_cpu;		    /* each sample starts a sleep, and stands for its length */
	bool traced;		    /* Arm's SPE: its samples come in a hardware trace */
	bool ended;		    /* it no longer samples */
	enum gp_stacks stacks;
	uint32_t stack_bytes;
	uint16_t max_stack; /* frames that the kernel follows; 0 for as many as it will */
	uint64_t user_regs, intr_regs;
	GArray *readings; /* unsigned: the plan's events whose values its samples carry */
};

struct gp_sampling {
	const struct gp_plan *plan;
	GPtrArray *subscriptions; /* struct gp_subscription */
	uint64_t fields;	  /* PERF_SAMPLE_ bits that the user asked for */
	bool gated;
	bool data_maps; /* the recording needs the maps that hold no code, too */
	/*
	 * For the TUI and --waits: one default event samples the whole target, and gates only label
	 * its samples. The plan's events are just counted.
	 */
	bool keeps_all;
	size_t ring_bytes; /* of each CPU; 0 leaves it to the recorder */
	GPtrArray *notes;  /* char *: what was rounded or assumed */

	/* What an event without terms of its own gets. */
	struct gp_subscription defaults;
	GPtrArray *own_events; /* struct gp_event: those that are not the plan's */
};

/* Every refusal that is sampling's own comes from here. The plan outlives it. */
struct gp_error *gp_sampling_new(const struct gp_plan *plan, struct gp_sampling **out);
void gp_sampling_free(struct gp_sampling *sampling);
GP_AUTOPTR(gp_sampling)

/* Appends a subscription to the event that `text` names, as after -e. */
struct gp_error *gp_sampling_add(struct gp_sampling *sampling, const char *text,
				 struct gp_subscription **out);

/* Whether one sampler can serve both. */
bool gp_same_source(const struct gp_subscription *a, const struct gp_subscription *b);

/* Appends lines for --dry-run. */
void gp_sampling_describe(const struct gp_sampling *sampling, GString *out);

/* Reads -F, -c, -g, --call-graph, -d, -W and -m. For gp_sampling_new(). */
struct gp_error *gp_sampling_read_flags(struct gp_sampling *sampling, const struct gp_spec *spec);
struct gp_error *gp_sampling_read_registers(const struct gp_spec *spec, struct gp_subscription *s);
/* "fp[,FRAMES]", "dwarf[,BYTES]" or "auto[,BYTES]". */
struct gp_error *gp_sampling_read_call_graph(const char *text, struct gp_subscription *into);
/* The most samples a second that the kernel allows one sampler. */
uint64_t gp_max_sample_rate(void);

#define GP_MAX_STACK_BYTES 61440 /* leaves room for the rest of a record, which ends at 64 KiB */
#define GP_WHOLE_STACK_BYTES 32768
