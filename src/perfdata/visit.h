/* Takes the records in the order of their times, and shows the samples and spans to a visitor. */
#pragma once

#include "perfdata/facts.h"
#include "perfdata/trace.h"

/* All of these outlive it. What it counts goes into the metadata's info. */
struct gp_walk *gp_walk_new(struct gp_metadata *metadata, struct gp_facts *facts,
			    struct gp_tasks *tasks, struct gp_trace *trace,
			    const struct gp_recording_visitor *visitor);
void gp_walk_free(struct gp_walk *walk);

/* A gp_order_deliver. */
void gp_walk_record(void *context, const struct gp_ordered *item);
/* Visits the samples whose user call chains never came. */
void gp_walk_finish(struct gp_walk *walk);
/* Whether the visitor has asked for no more. */
bool gp_walk_stopped(const struct gp_walk *walk);
