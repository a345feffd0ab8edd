/*
 * Taking the agent's cost off the whole run, so that a gate's share is of the program's own work.
 *
 * The whole run is counted from outside, agent and all. The agent measures its chores, and times a
 * sample of its probes. That is less exact than what comes off a span. The
 * run's duration stays as the clock had it: probes on several CPUs run side by side.
 */
#include "engine/inline/whole.h"

#include "engine/inline/switch_cost.h"

#define SWITCHES_WORTH_TIMING 1000
#define NOTICEABLE 0.1
/* How far the agent's reckoning of its own cost may be off, as a share of it. */
#define COST_ERROR 0.33
#define LEFT_IN "it includes the probes' cost"

/* The whole run must still hold each of its gates. */
static uint64_t largest_gate(const struct gp_tally *tally, unsigned event)
{
	uint64_t largest = 0;

	for (unsigned i = 0; i < tally->rows->len; i++) {
		const struct gp_tally_row *row = tally->rows->pdata[i];

		if (row->gate != GP_WHOLE)
			largest = MAX(largest, row->counts[event].total);
	}
	return largest;
}

static void mark(struct gp_tally *tally, unsigned event, const char *reason)
{
	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = tally->rows->pdata[i];

		if (row->gate == GP_WHOLE && row->counts[event].counted &&
		    !row->counts[event].reason)
			row->counts[event].reason = reason;
	}
}

static void take_off(const struct gp_plan *plan, struct gp_tally *tally, unsigned event,
		     uint64_t cost)
{
	struct gp_tally_count *count = &gp_tally_row(tally, GP_WHOLE, NULL)->counts[event];
	uint64_t floor = MIN(largest_gate(tally, event), count->total);
	/* The cost is not known by thread or CPU, and the rows must add up. */
	bool stays = plan->by & (GP_BY_THREAD | GP_BY_PROCESS | GP_BY_CPU);

	if (stays && count->raw && (double)cost > NOTICEABLE * (double)count->raw)
		mark(tally, event, LEFT_IN);
	if (stays || !count->counted)
		return;
	count->total -= MIN(cost, count->total - floor);
	count->uncertainty += COST_ERROR * (double)cost;
}

/*
 * A stretch holds half of each of two readings of the counters, and of their probes, so each
 * reading costs about what was calibrated for a stretch. The probes' bookkeeping lies in no
 * stretch, and is not known: it may be as much again.
 */
static void take_off_readings(const struct gp_plan *plan, const struct gp_channel *channel,
			      struct gp_tally *tally, unsigned event)
{
	struct gp_tally_count *count = &gp_tally_row(tally, GP_WHOLE, NULL)->counts[event];
	uint64_t before = count->total;
	double cost = 0;

	for (unsigned kind = 0; kind < GP_CORE_KINDS; kind++) {
		uint64_t each = GP_PEEK(channel->arena->reading_costs[kind][event]);

		if (!each)
			each = GP_PEEK(channel->arena->costs[event]) >> GP_FRACTION_BITS;
		for (unsigned i = 0; i < GP_READING_COUNTS; i++)
			cost += (double)GP_PEEK(channel->arena->readings[i].count[kind]) *
				(double)each;
	}
	if (count->running_ns < count->enabled_ns)
		cost *= (double)count->running_ns / (double)count->enabled_ns;
	take_off(plan, tally, event, (uint64_t)MIN(cost, (double)count->total));
	count->uncertainty += (1 - COST_ERROR) * (double)(before - count->total);
}

static void add_switch_cost(const struct gp_plan *plan, const struct gp_channel *channel,
			    struct gp_tally *tally, uint64_t switches, double *switch_ns)
{
	if (switches < SWITCHES_WORTH_TIMING)
		return;
	if (*switch_ns == 0)
		*switch_ns = MAX(gp_measure_switch_cost_ns(plan, channel->control), 1);
	tally->switch_cost_ns = (uint64_t)(*switch_ns * (double)switches);
}

void gp_inline_correct_whole(const struct gp_plan *plan, const struct gp_channel *channel,
			     struct gp_tally *tally, double *switch_ns)
{
	const struct gp_overhead *shared = &channel->arena->overhead;
	const struct gp_tally_row *whole = gp_tally_find(tally, GP_WHOLE, NULL);
	uint64_t cpu_ns = GP_PEEK(shared->cpu_ns);

	if (!whole || !whole->counts[0].raw || plan->samples)
		return;
	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		if (event->kind == GP_EVENT_SWITCHES)
			add_switch_cost(plan, channel, tally, whole->counts[i].raw, switch_ns);
		if (event->kind == GP_EVENT_CLOCK)
			take_off(plan, tally, i, cpu_ns);
		else if (event->kind == GP_EVENT_SWITCHES)
			take_off(plan, tally, i, GP_PEEK(shared->switches));
		else if (gp_event_counts_user_faults(event))
			take_off(plan, tally, i, GP_PEEK(shared->faults));
		else if (channel->control->meters[i].kind == GP_METER_COUNTER)
			take_off_readings(plan, channel, tally, i);
	}
}
