/* Takes the kernel's records, in order of time: follows the target, and places its samples. */
#pragma once

#include "record/samplers.h"

/* Where the records come from, and where they go. These outlive the intake. */
struct gp_intake_parts {
	const struct gp_record_setup *setup;
	struct gp_taps *taps;
	struct gp_threads *threads;
	struct gp_samplers *samplers;
	struct gp_keeper *keeper;
};

struct gp_intake *gp_intake_new(const struct gp_intake_parts *parts);
void gp_intake_free(struct gp_intake *intake);

/* A gp_record_fn, for any record of the kernel's or a synthesised one. */
void gp_intake_record(void *context, const struct perf_event_header *record);
/* NULL without --waits. */
struct gp_waits *gp_intake_waits(const struct gp_intake *intake);
/* When it last heard of a change in the target's threads or maps. */
uint64_t gp_intake_changed_ns(const struct gp_intake *intake);
/* At the end: writes the losses that the kernel had no room to tell of. Closes every tap. */
void gp_intake_finish(struct gp_intake *intake);
