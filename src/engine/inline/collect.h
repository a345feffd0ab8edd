/* Adds up the counts that the agents keep in the arena. */
#pragma once

#include "engine/inline/drain.h"
#include "engine/inline/patch_sets.h"
#include "engine/inline/peer_identity.h"

/* All of these outlive the collector. */
struct gp_collector_parts {
	const struct gp_plan *plan;
	struct gp_channel *channel;
	struct gp_patch_sets *sets;
	struct gp_peers *peers;
	struct gp_drain *drain;
	struct gp_inline_notes *notes;
};

struct gp_collector *gp_collector_new(struct gp_collector_parts parts);
void gp_collector_free(struct gp_collector *collector);

/* Before the target runs. */
struct gp_error *gp_collector_start(struct gp_collector *collector);
/* Now and then, takes back the cells and rings of processes that have ended. */
void gp_collector_reap(struct gp_collector *collector);
/* Takes the counts of every process for the last time. Spans that are open become unclosed. */
void gp_collector_stop(struct gp_collector *collector);
void gp_collector_snapshot(struct gp_collector *collector, struct gp_tally *tally);
