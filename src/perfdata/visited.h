/* The sample that a visitor is looking at, and what is worked out from it. */
#pragma once

#include "perfdata/facts.h"
#include "perfdata/payload.h"

#define GP_MAX_FRAMES 2048 /* in one stack, inlined ones included */

struct gp_visit {
	struct gp_sample sample; /* first: the public functions are given this */
	struct gp_metadata *metadata;
	struct gp_tasks *tasks;
	struct gp_fields *fields;    /* room for those that the visitor asks for */
	struct gp_file_event *event; /* that wrote it: a group's leader */
	struct gp_perf_sample parsed;
	struct gp_words deferred; /* its user call chain, where that came later */
	struct gp_tag tag;
	const struct gp_frame *frames[GP_MAX_FRAMES];
};

struct gp_payload gp_visit_payload(const struct gp_visit *visit);
/* Fills in its frames. */
void gp_stack_build(struct gp_visit *visit);
