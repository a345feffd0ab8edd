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

		if (counter->idle || counter->elsewhere)
			continue;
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

static void calibrate_repeats(struct counters *counters, uint32_t events, unsigned count)
{
	const struct counter_rounds *rounds = counters->rounds;
	uint32_t plain[GP_AGENT_EVENTS];

	run_bare_stretches(counters, 0, count);
	for (unsigned i = 0; i < counters->count; i++)
		plain[i] = rounds->count[i] ? median(rounds, i) : UINT32_MAX;
	run_bare_stretches(counters, 1, count);
	for (unsigned i = 0; i < counters->count; i++)
		if (events >> counters->list[i].event & 1 && rounds->count[i] &&
		    median(rounds, i) > plain[i])
			counters->costs->repeat[counters->list[i].event] =
				median(rounds, i) - plain[i];
}

/*
 * The median round is free of interrupts. Threads that start together may each calibrate. They keep
 * their figures apart until the end, and the first to finish is believed.
 */
void counters_calibrate(struct counters *counters, empty_probes_fn *run_probes, void *argument)
{
	struct counter_costs *costs = counters->costs;
	uint32_t stretch[GP_AGENT_EVENTS], learnt = 0;
	struct counter_rounds rounds = { 0 };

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
		stretch[i] = median(&rounds, i);
		learnt |= (uint32_t)(rounds.count[i] >= ALIKE_ROUNDS) << counters->list[i].event;
	}
	learnt &= ~LOAD(costs->known);
	if (learnt)
		calibrate_repeats(counters, learnt, rounds.differ ? MOST_REPEAT_ROUNDS : 1);
	counters->rounds = NULL;
	for (unsigned i = 0; i < counters->count; i++)
		if ((learnt & ~LOAD(costs->known)) >> counters->list[i].event & 1)
			costs->stretch[counters->list[i].event] = stretch[i];
	__atomic_fetch_or(&costs->known, learnt, __ATOMIC_RELEASE);
}
