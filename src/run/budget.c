/*
 * The budget is a token bucket. The target's own work earns credit, the probes spend it, and they
 * are out of the target while there is a debt:
 *
 *	credit   \      /\      /\      /
 *	       0 -\----/--\----/--\----/--
 *	           \__/    \__/    \__/
 *	probes   in  out  in out  in out
 *
 * Counts are scaled by the share of the target's own CPU time that had the probes in, and not by
 * the share of the wall clock: a target that the probes slow down does less in a second with them
 * than without.
 */
#include "run/budget.h"

#include <inttypes.h>
#include <math.h>

#define SHORTEST_WAIT_MS 5
#define LONGEST_WAIT_MS 100
#define WATCHING_WAIT_MS 250
/* Credit is saved up to this much of the target's time, so that calm does not pay for a storm. */
#define SAVED_FOR_NS 1e9
/* Switching costs the target too, so the probes go back in only once this much is saved. */
#define WORTH_SWITCHING_NS 8e6
/* The credit at the start, or a target that has only just begun would lose its probes at once. */
#define ADVANCE_NS 2e6
/* How far the overhead may be off. Where it dwarfs the target's own time, so does its error. */
#define OVERHEAD_UNCERTAINTY 0.5
/* How much faster or slower the target's own code may run beside the probes, and on a CPU whose
 * sibling comes and goes. */
#define PACE_UNCERTAINTY 0.3
#define LONGEST_START_NS 10e6 /* before a command's first call */
#define NOTABLE_SHARE 0.1
#define ENOUGH_CPU_NS 20e6 /* to judge a share by */

struct gp_budget {
	double share;
	struct gp_cost_reading last;
	bool out, was_out;
	double credit_ns;
	double rate; /* at which the credit changed lately, for each ns of wall clock */
	double own_in_ns, wall_in_ns, overhead_in_ns; /* while the probes were in */
	/* Own time of which it is not known how much had probes and calls: the start, and
	 * switching. */
	double unsure_ns;
	struct gp_cost_reading judged; /* when `excess` was last worked out */
	double excess;
};

struct gp_budget *gp_budget_new(double share)
{
	struct gp_budget *budget = g_new0(struct gp_budget, 1);

	budget->share = share;
	budget->credit_ns = ADVANCE_NS;
	return budget;
}

void gp_budget_free(struct gp_budget *budget)
{
	g_free(budget);
}

static double since(uint64_t now, uint64_t then)
{
	return (double)now - (double)then;
}

static double own_ns_between(struct gp_cost_reading then, struct gp_cost_reading now)
{
	return MAX(since(now.cpu_ns, then.cpu_ns) - since(now.overhead_ns, then.overhead_ns), 0);
}

static void judge(struct gp_budget *budget, struct gp_cost_reading now)
{
	double cpu_ns = since(now.cpu_ns, budget->judged.cpu_ns);
	double share;

	if (cpu_ns < ENOUGH_CPU_NS)
		return;
	share = since(now.overhead_ns, budget->judged.overhead_ns) / cpu_ns;
	budget->excess = share > NOTABLE_SHARE ? MIN(share, 1) : 0;
	budget->judged = now;
}

bool gp_budget_step(struct gp_budget *budget, struct gp_cost_reading now)
{
	double own_ns = own_ns_between(budget->last, now);
	double wall_ns = since(now.wall_ns, budget->last.wall_ns);
	double earned_ns =
		budget->share * own_ns - since(now.overhead_ns, budget->last.overhead_ns);

	judge(budget, now);
	if (!budget->out) {
		budget->own_in_ns += own_ns;
		budget->wall_in_ns += wall_ns;
		budget->overhead_in_ns += since(now.overhead_ns, budget->last.overhead_ns);
	}
	if (!budget->last.wall_ns)
		budget->unsure_ns += MIN(own_ns, LONGEST_START_NS);
	budget->last = now;
	if (!budget->share)
		return true;
	budget->credit_ns = MIN(budget->credit_ns + earned_ns,
				MAX(budget->share * SAVED_FOR_NS, 2 * WORTH_SWITCHING_NS));
	if (budget->out ? budget->credit_ns >= WORTH_SWITCHING_NS : budget->credit_ns < 0) {
		budget->out = !budget->out;
		budget->was_out = true;
		budget->rate = NAN;
	} else if (wall_ns > 0) {
		budget->rate = earned_ns / wall_ns;
	}
	return !budget->out;
}

/* The target runs on during a switch. What the probes cost meanwhile shows how long they were in.
 */
void gp_budget_switched(struct gp_budget *budget, struct gp_cost_reading now)
{
	double own_ns = own_ns_between(budget->last, now);
	double overhead_ns = MAX(since(now.overhead_ns, budget->last.overhead_ns), 0);
	double in_ns =
		budget->overhead_in_ns > 0
			? MIN(own_ns, overhead_ns * budget->own_in_ns / budget->overhead_in_ns)
			: 0;

	budget->credit_ns += budget->share * own_ns - overhead_ns;
	budget->own_in_ns += in_ns;
	budget->overhead_in_ns += overhead_ns;
	budget->unsure_ns += in_ns / 2;
	budget->last = now;
}

int64_t gp_budget_wait_ms(const struct gp_budget *budget)
{
	double until_ns =
		((budget->out ? WORTH_SWITCHING_NS : 0) - budget->credit_ns) / budget->rate;

	if (!budget->share)
		return WATCHING_WAIT_MS;
	if (!budget->last.wall_ns || isnan(budget->rate))
		return SHORTEST_WAIT_MS;
	/* At this rate the credit never reaches the point of switching. */
	if (!(until_ns >= 0))
		return LONGEST_WAIT_MS;
	return (int64_t)CLAMP(until_ns / 1e6, SHORTEST_WAIT_MS, LONGEST_WAIT_MS);
}

double gp_budget_excess(const struct gp_budget *budget)
{
	return budget->excess;
}

static uint64_t scaled(uint64_t count, double coverage)
{
	return (uint64_t)llround((double)count / coverage);
}

static void scale_row(struct gp_tally_row *row, uint64_t in_ns, double coverage, double error)
{
	row->mark = "--budget took the probes out for part of the time";
	row->spans = scaled(row->spans, coverage);
	row->unclosed = scaled(row->unclosed, coverage);
	row->missed = scaled(row->missed, coverage);
	row->rejected = scaled(row->rejected, coverage);
	row->overlapped = scaled(row->overlapped, coverage);
	for (unsigned event = 0; event < row->n_counts; event++) {
		struct gp_tally_count *count = &row->counts[event];

		if (!count->counted)
			continue;
		if (!count->enabled_ns)
			count->enabled_ns = count->running_ns = in_ns;
		count->enabled_ns = scaled(count->enabled_ns, coverage);
		count->uncertainty += (double)count->total * error;
		if (!count->reason)
			count->reason = row->mark;
	}
}

struct gp_budget_coverage gp_budget_coverage(const struct gp_budget *budget,
					     struct gp_cost_reading now)
{
	double own_ns = own_ns_between((struct gp_cost_reading){ 0 }, now);
	double in_ns = budget->own_in_ns + (budget->out ? 0 : own_ns_between(budget->last, now));
	double coverage, error_ns;

	/* The probes' cost is known only roughly, and may seem to be all that the target did. */
	if (in_ns < 1 || own_ns < 1) {
		in_ns = budget->wall_in_ns +
			(budget->out ? 0 : since(now.wall_ns, budget->last.wall_ns));
		own_ns = (double)now.wall_ns;
	}
	coverage = MIN(in_ns / own_ns, 1);
	error_ns = (OVERHEAD_UNCERTAINTY * (double)now.overhead_ns + PACE_UNCERTAINTY * in_ns +
		    budget->unsure_ns) *
		   (1 - coverage);
	return (struct gp_budget_coverage){ coverage, MAX(1 - error_ns / in_ns, 0.1),
					    MIN(1 + error_ns / in_ns, 1 / coverage),
					    (uint64_t)in_ns };
}

void gp_budget_scale(const struct gp_budget *budget, struct gp_cost_reading now,
		     const struct gp_plan *plan, struct gp_tally *tally)
{
	struct gp_budget_coverage found;
	double coverage, least;

	if (!budget->was_out)
		return;
	found = gp_budget_coverage(budget, now);
	coverage = found.share;
	least = found.least;
	gp_tally_add_unopened(tally, plan);
	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = tally->rows->pdata[i];
		/* How many more or fewer spans chance may have put in the time that had probes. */
		uint64_t luck = (uint64_t)ceil(2 * sqrt((double)(row->spans + 1) * (1 - coverage)));
		uint64_t fewest = scaled(row->spans - MIN(luck, row->spans), coverage * found.most);

		/* --calls asks for a number of spans, and those are all that it stands for. */
		if (row->gate == GP_WHOLE ||
		    gp_gate_selection(plan->gates->pdata[row->gate])->calls)
			continue;
		if (!row->keyed)
			gp_tally_note(tally, row->gate,
				      "%" PRIu64 " spans were seen in the %.3g%% of the target's "
				      "time that had probes, and "
				      "counts are scaled up from those; at an even pace there were "
				      "%" PRIu64 " to %" PRIu64,
				      row->spans, 100 * coverage, MAX(fewest, row->spans),
				      scaled(row->spans + luck, coverage * least));
		scale_row(row, found.in_ns, coverage,
			  hypot(1 / least - 1, (double)luck / (double)MAX(row->spans, 1)));
	}
}
