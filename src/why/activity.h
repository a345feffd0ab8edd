/*
 * What threads spend time on, as a tree. Its roots are states, such as "blocked on log_lock", and
 * below them come functions, outermost first. Each node knows its time in typical and in slow
 * spans.
 */
#pragma once

#include "base/error.h"

#include <gateprof/recording.h>

enum gp_state {
	GP_RUNNING,
	GP_FAULTING,
	GP_INTERRUPTED,
	GP_PREEMPTED,
	GP_BLOCKED,
	GP_QUEUED,
};

extern const char *const gp_state_names[];

enum gp_side {
	GP_TYPICAL,
	GP_SLOW,
	GP_SIDES
};

/* Of a node and all below it. */
struct gp_spent {
	double ns, squares; /* of each span's time */
	uint64_t spans, pieces;
};

struct gp_activity {
	struct gp_activity *parent;
	GPtrArray *children;
	enum gp_state state;
	const char *what;			  /* that it is blocked on or preempted by; or "" */
	const struct gp_frame_function *function; /* NULL at a root */
	struct gp_spent spent[GP_SIDES];
	/* Among pairs of pieces of one slow span under the parent, the first being here: */
	double pairs, pairs_here; /* all; and those whose second is here too */
	const struct gp_frame
		*line; /* where the slow spans spent most of its time; NULL at a root */

	/* The tree's own. */
	double votes, span_ns, span_squares;
	uint64_t span_pieces;
};

/* One exact stack in one state. Places last as long as the tree. */
struct gp_place {
	const struct gp_place *parent;
	const struct gp_frame *frame;
	struct gp_activity *activity;
};

struct gp_activities *gp_activities_new(void);
void gp_activities_free(struct gp_activities *tree);
/* Each struct gp_activity that is a state. */
const GPtrArray *gp_activities_roots(const struct gp_activities *tree);

/* `frames` run from the innermost. With none, the place is the state itself. */
const struct gp_place *gp_activities_place(struct gp_activities *tree, enum gp_state state,
					   const char *what, const struct gp_frame *const *frames,
					   size_t n_frames);

/* Add each piece of a span's time, and then end the span. */
void gp_activities_add(struct gp_activities *tree, enum gp_side side, const struct gp_place *place,
		       double ns);
void gp_activities_end_span(struct gp_activities *tree, enum gp_side side);

bool gp_activity_is_within(const struct gp_activity *activity, const struct gp_activity *outer);
/* Whether a function is the C library's, the loader's or the vDSO's. */
bool gp_is_system_function(const struct gp_frame_function *function);
/* Whether it was stripped of its name, but its start is known from the tables for unwinding. */
bool gp_goes_by_address(const struct gp_frame_function *function);
/* Its name; or else OBJECT:0xADDR, as a point is spelled; or else its object. Never freed. */
const char *gp_why_function_name(const struct gp_frame_function *function);
