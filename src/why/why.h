/* The answer, for the files that show it. */
#pragma once

#include "why/causes.h"
#include "why/survey.h"
#include "why/traits.h"

#define GP_SLOWEST_LISTED 10

struct gp_slow_span {
	uint64_t number, open_ns, duration_ns;
	struct gp_thread_name thread;
	char *shown;			    /* "arg0 = 0x3, ret = 0x0", or "" */
	const struct gp_activity *activity; /* where most of it went; or NULL */
};

struct gp_why {
	enum gp_why_verdict {
		GP_WHY_EXPLAINED,
		GP_WHY_WHOLE_RUN,
		GP_WHY_NO_SPANS,
		GP_WHY_NO_TAIL,
		GP_WHY_TOO_FEW,
	} verdict;
	const char *gate; /* NULL for the whole run */
	struct gp_survey survey;
	uint64_t spans[GP_SIDES];
	double mean_ns[GP_SIDES]; /* with no gate, the slow side is the wall time */
	GArray *causes;		  /* struct gp_cause */
	GArray *traits;		  /* struct gp_trait */
	GArray *slowest;	  /* struct gp_slow_span, the slowest first */
	GPtrArray *notes;	  /* char * */
	char *target;		  /* in the words of a command line */
	char *next;		  /* the command to run now */
	/* For a tree of calls, this is the whole answer; else NULL. */
	struct gp_why_calls *calls;

	/* What all that points into. */
	struct gp_recording *recording;
	struct gp_result *result;
	struct gp_activities *tree;
	struct gp_pieces *pieces;
};

static inline double gp_why_extra_ns(const struct gp_why *why)
{
	return why->mean_ns[GP_SLOW] - why->mean_ns[GP_TYPICAL];
}

/* The share of the extra time that no cause holds. Noise can take it a little below 0. */
double gp_why_unexplained(const struct gp_why *why);
