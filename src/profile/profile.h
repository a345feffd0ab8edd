/*
 * Inside a profile.
 *
 * Stacks share their outer frames in a tree, so a stack is one number: its innermost node. All else
 * that tells samples apart is another number, its traits. A cell adds up the samples of one such
 * pair, and every view is a pass over the cells.
 */
#pragma once

#include "profile/keyset.h"

#include <gateprof/profile.h>

#define GP_NO_NODE UINT32_MAX /* the parent of an outermost frame; also the empty set of gates */

struct gp_traits {
	uint32_t event;
	uint32_t gates; /* in gp_profile.gate_sets */
	struct gp_labels labels;
};

struct gp_profile_cell {
	struct gp_weight weight;
	uint64_t latency, timed;
};

struct gp_cells {
	struct gp_keyset keys; /* node, traits */
	GArray *values;	       /* struct gp_profile_cell */
};

struct gp_profile {
	struct gp_profile_options options;
	GPtrArray *frames;	    /* by id */
	struct gp_keyset nodes;	    /* parent, frame; a parent comes before its children */
	struct gp_keyset gate_sets; /* the rest of the set, gate */
	struct gp_keyset traits;
	GArray *cells;	     /* struct gp_cells, by event */
	GHashTable *spans;   /* the open ones and the slowest */
	GHashTable *slowest; /* gate -> GPtrArray of those, longest first */
	GArray *last_path;   /* the nodes of the last sample, outermost first */
};

static inline const struct gp_frame *gp_node_frame(const struct gp_profile *profile, uint32_t node)
{
	return profile->frames->pdata[gp_keyset_second(&profile->nodes, node)];
}

static inline uint32_t gp_node_parent(const struct gp_profile *profile, uint32_t node)
{
	return gp_keyset_first(&profile->nodes, node);
}

/* The cells that a query chooses, one by one. */
struct gp_cell_walk {
	const struct gp_profile *profile;
	struct gp_profile_query query;
	bool every_event;
	const struct gp_cells *cells;
	uint32_t next; /* in `cells` */

	uint32_t node, traits_number;
	const struct gp_traits *traits;
	const struct gp_profile_cell *cell;
};

struct gp_cell_walk gp_cell_walk(const struct gp_profile *profile,
				 const struct gp_profile_query *query);
bool gp_cell_next(struct gp_cell_walk *walk);

struct gp_profile_view {
	GArray *rows; /* struct gp_profile_row */
	struct gp_weight total;
};

struct gp_profile_view *gp_profile_view_new(void);
/* A row for a frame, with no labels and no samples. */
struct gp_profile_row gp_profile_row_for(const struct gp_frame *frame);

static inline void gp_weight_add(struct gp_weight *sum, struct gp_weight weight)
{
	sum->samples += weight.samples;
	sum->period += weight.period;
}
