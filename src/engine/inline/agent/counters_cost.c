/* Learning what the probes add to each counter, from probes that do nothing. */
#include "counters.h"

#define MOST_ROUNDS 63
#define ALIKE_ROUNDS 5 /* so many that agree exactly need no more */
#define MOST_REPEAT_ROUNDS 5
#define MOST_TRIES 8

/* What each event counted in the stretches that it counted throughout, rising. */
struct counter_rounds {
	unsigned repeats; /* that a stretch must have had */
	unsigned taken;
	bool skips_next, differ;
	uint8_t count[GP_AGENT_EVENTS];
	uint8_t kind[GP_AGENT_EVENTS]; /* of core: all of an event's values are from one */
	uint32_t values[GP_AGENT_EVENTS][MOST_ROUNDS];
};

void counters_note_round(struct counters *counters)
{
	struct counter_rounds *rounds = counters->rounds;
	bool skips = rounds->skips_next;

	rounds->skips_next = false;
	if (skips || counters->repeats != rounds->repeats || rounds->taken == MOST_ROUNDS)
		return;
	rounds->taken++;
	for (unsigned i = 0; i < counters->count; i++) {
		const struct event_counter *counter = &counters->list[i];
		uint32_t *values = rounds->values[i];
		unsigned place = rounds->count[i];

		if (counter->idle || counter->elsewhere ||
		    (place && counter->kind != rounds->kind[i]))
			continue;
		rounds->kind[i] = counter->kind;
		for (; place && values[place - 1] > counter->counted; place--)
			values[place] = values[place - 1];
		values[place] = counter->counted;
		rounds->differ |= values[0] != values[rounds->count[i]++];
	}
}

static uint32_t median(const struct counter_rounds *rounds, unsigned index)
{
	return rounds->values[index][rounds->count[index] / 2];
}

/* Stretches of nothing at all, each with its end repeated so often. */
static void run_bare_stretches(struct counters *counters, unsigned repeats, unsigned count)
{
	*counters->rounds = (struct counter_rounds){ .repeats = repeats };
	for (unsigned tries = 0; counters->rounds->taken < count && tries < MOST_ROUNDS; tries++) {
		uint64_t ticks = read_ticks();

		counters_start(counters);
		counters->locks_sum -= repeats;
		counters_end(counters);
		counters_settle(counters, 1 << GP_FRACTION_BITS, 0, 0);
		ticks = (read_ticks() - ticks) / 2;
		if (!counters->costs->reading_ticks || ticks < counters->costs->reading_ticks)
			counters->costs->reading_ticks = ticks;
	}
}

/* What calibration has found for one of the list. */
struct finding {
	struct counter_cost cost;
	uint8_t kind;
	bool is_new;
};

static bool has_rounds(const struct counter_rounds *rounds, unsigned index, unsigned kind)
{
	return rounds->count[index] && rounds->kind[index] == kind;
}

static void calibrate_repeats(struct counters *counters, struct finding *found, unsigned count)
{
	const struct counter_rounds *rounds = counters->rounds;
	uint32_t plain[GP_AGENT_EVENTS];

	run_bare_stretches(counters, 0, count);
	for (unsigned i = 0; i < counters->count; i++)
		plain[i] = has_rounds(rounds, i, found[i].kind) ? median(rounds, i) : UINT32_MAX;
	run_bare_stretches(counters, 1, count);
	for (unsigned i = 0; i < counters->count; i++)
		if (has_rounds(rounds, i, found[i].kind) && median(rounds, i) > plain[i])
			found[i].cost.repeat = median(rounds, i) - plain[i];
}

static void publish(struct counter_costs *costs, unsigned event, const struct finding *found)
{
	bool is_first = !(LOAD(costs->known) >> event & 1);

	if (LOAD(costs->known_on[found->kind]) >> event & 1)
		return;
	for (unsigned kind = 0; kind < GP_CORE_KINDS; kind++)
		if (is_first || kind == found->kind)
			costs->on[kind][event] = found->cost;
	arena->reading_costs[found->kind][event] = found->cost.stretch;
	__atomic_fetch_or(&costs->known, 1U << event, __ATOMIC_RELEASE);
	__atomic_fetch_or(&costs->known_on[found->kind], 1U << event, __ATOMIC_RELEASE);
}

/*
 * The median round is free of interrupts. Threads that start together may each calibrate. They keep
 * their figures apart until the end, and the first to finish is believed.
 */
void counters_calibrate(struct counters *counters, empty_probes_fn *run_probes, void *argument)
{
	struct counter_costs *costs = counters->costs;
	struct finding found[GP_AGENT_EVENTS] = { 0 };
	struct counter_rounds rounds = { 0 };
	bool learnt = false;

	counters->rounds = &rounds;
	for (unsigned tries = 0; tries < MOST_TRIES; tries++) {
		unsigned wanted = rounds.differ ? MOST_ROUNDS : ALIKE_ROUNDS;

		if (rounds.taken >= wanted)
			break;
		/* The first probe ends a stretch that no probe began. */
		rounds.skips_next = true;
		run_probes(argument, 1 + wanted - rounds.taken);
	}
	for (unsigned i = 0; i < counters->count; i++) {
		bool is_known =
			LOAD(costs->known_on[rounds.kind[i]]) >> counters->list[i].event & 1;

		found[i] =
			(struct finding){ .cost.stretch = median(&rounds, i),
					  .kind = rounds.kind[i],
					  .is_new = rounds.count[i] >= ALIKE_ROUNDS && !is_known };
		learnt |= found[i].is_new;
	}
	if (learnt)
		calibrate_repeats(counters, found, rounds.differ ? MOST_REPEAT_ROUNDS : 1);
	counters->rounds = NULL;
	for (unsigned i = 0; i < counters->count; i++)
		if (found[i].is_new)
			publish(costs, counters->list[i].event, &found[i]);
}
