/* Watching what the probes cost the target, and for --budget, keeping that down. */
#pragma once

#include "engine/tally.h"

/* Totals since the run began. */
struct gp_cost_reading {
	uint64_t wall_ns, overhead_ns;
	uint64_t cpu_ns; /* the target's, with the overhead in it */
};

struct gp_budget;

/* `share` is of the target's own CPU time, such as 0.05; or 0 for no limit. */
struct gp_budget *gp_budget_new(double share);
void gp_budget_free(struct gp_budget *budget);

/* Takes the next reading, and returns whether the probes should be in until the one after. */
bool gp_budget_step(struct gp_budget *budget, struct gp_cost_reading now);
/* Takes one as soon as the probes have gone in or out. */
void gp_budget_switched(struct gp_budget *budget, struct gp_cost_reading now);
/* How long to wait for the next step. */
int64_t gp_budget_wait_ms(const struct gp_budget *budget);
/* The share of the target's CPU time that the probes took lately, if that is notable; else 0. */
double gp_budget_excess(const struct gp_budget *budget);

/* Scales the gates' counts up for the time that the probes were out, and says so. */
void gp_budget_scale(const struct gp_budget *budget, struct gp_cost_reading now,
		     const struct gp_plan *plan, struct gp_tally *tally);

/* How much of the target's own time had the probes in. */
struct gp_budget_coverage {
	double share;
	double least, most; /* the truth may be from so many to so many times `share` */
	uint64_t in_ns;
};

struct gp_budget_coverage gp_budget_coverage(const struct gp_budget *budget,
					     struct gp_cost_reading now);
