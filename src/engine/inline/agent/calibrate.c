/*
 * What the probes cost, learnt by running probes that do nothing.
 *
 * The first thread of a process calibrates as it starts, and later ones begin with its figures. The
 * speed of a CPU drifts, by a third when its sibling gets busy, so a thread that passes many probes
 * calibrates again every few thousand. How far those figures scatter goes into the error.
 */
#include "stretch.h"

#define FIRST_ROUNDS 9
#define LATER_ROUNDS 3
#define ROUND_STRETCHES 24
/*
 * The probes' own instructions in a stretch run beside the target's, and take longer or shorter by
 * what those leave free. No calibration can show that. This is its share of the cost.
 */
#define OVERLAP_ERROR(cost) ((cost) / 20)
/* Until the cost has been measured twice, nothing is known of its drift. */
#define FIRST_SPREAD(cost) ((cost) / 8)
/* A probe that takes so many times a stretch's cost was interrupted, or does something slow. */
#define LONGEST_STEADY_PROBE 4

/* entry.S: passes so many probes that do nothing. */
void run_empty_probes(unsigned count) __attribute__((visibility("hidden")));

static struct costs first_costs;
static bool have_first_costs;

static void insert_sorted(int64_t *values, unsigned count, int64_t value)
{
	for (; count && values[count - 1] > value; count--)
		values[count] = values[count - 1];
	values[count] = value;
}

static void run_probes(struct thread *thread, unsigned count)
{
	uint64_t state = thread->state;

	STORE(thread->state, thread->token);
	run_empty_probes(count);
	STORE(thread->state, state);
}

/* The time in the stretches that so many probes end. The first also holds this function's. */
static int64_t time_probes(struct thread *thread, unsigned count)
{
	uint64_t before = thread->time.raw;

	start_exact_stretch(thread);
	run_probes(thread, count);
	return (int64_t)(thread->time.raw - before);
}

/* The mean of a round of empty stretches, since the clock may step more seldom than one lasts. */
static int64_t run_round(struct thread *thread, enum timing timing)
{
	int64_t first;

	thread->exact_kind = (struct stretch_kind){ .timing = timing, .left = UINT16_MAX };
	thread->stretch.kind = &thread->exact_kind;
	first = time_probes(thread, 2);
	return (time_probes(thread, 2 + ROUND_STRETCHES) - first) / ROUND_STRETCHES;
}

/* The median round is free of interrupts. The open spans see none of this. */
static struct costs measure(struct thread *thread, unsigned rounds)
{
	int64_t exact[FIRST_ROUNDS], probe[FIRST_ROUNDS], one_reading[FIRST_ROUNDS];
	struct counters *counters = thread->meters.counters;
	const struct stretch_kind *kind = &thread->exact_kind;
	struct stretch stretch = thread->stretch;
	struct time time = thread->time;

	/* The clock is read innermost, so the counters make no difference to it. */
	thread->meters.counters = NULL;
	thread->stretch.discarding = true;
	thread->measuring++;
	for (unsigned round = 0; round < rounds; round++) {
		insert_sorted(exact, round, run_round(thread, TWO_READINGS));
		insert_sorted(probe, round,
			      (int64_t)(ticks_to_work(kind->probe_sum) /
					(kind->probes ? kind->probes : 1)));
		insert_sorted(one_reading, round, run_round(thread, ONE_READING));
	}
	thread->measuring--;
	thread->meters.counters = counters;
	thread->exact_kind = (struct stretch_kind){ 0 };
	thread->stretch = stretch;
	thread->time = time;
	return (struct costs){ .stretch = exact[rounds / 2],
			       .empty_probe = probe[rounds / 2],
			       .beside_probe = one_reading[rounds / 2] - probe[rounds / 2] };
}

static uint64_t work_to_ticks(uint64_t work)
{
	return (work << (32 - GP_FRACTION_BITS)) / control->ns_per_tick;
}

static void derive_limits(struct costs *costs)
{
	costs->error = OVERLAP_ERROR(costs->stretch) + costs->spread / 2;
	costs->longest_unfenced = costs->stretch + costs->stretch / 2;
	costs->steady_ticks = work_to_ticks(LONGEST_STEADY_PROBE * costs->stretch);
	costs->cold_ticks = work_to_ticks(COLD_WORK);
}

static void recalibrate_on_agent_stack(void *argument)
{
	struct thread *thread = argument;
	struct costs *costs = &thread->costs, now;
	int64_t change;

	/* Elsewhere a signal handler could run real probes among the empty ones. */
	if (!thread->task->on_agent_stack)
		return;
	now = measure(thread, LATER_ROUNDS);
	change = now.stretch - costs->stretch;
	/* Most rounds were interrupted. */
	if (change > costs->stretch && ++costs->outliers < LATER_ROUNDS)
		return;
	costs->outliers = 0;
	costs->spread += ((change < 0 ? -change : change) - costs->spread) / 2;
	costs->stretch += change / 2;
	costs->empty_probe += (now.empty_probe - costs->empty_probe) / 2;
	costs->beside_probe += (now.beside_probe - costs->beside_probe) / 2;
	derive_limits(costs);
}

void recalibrate(struct thread *thread)
{
	if (!thread->outer)
		on_agent_stack(thread->task, recalibrate_on_agent_stack, thread);
}

static void calibrate_clock(struct thread *thread)
{
	/* A task without a control block of its own pays a system call in each probe. */
	bool is_typical = thread->task->owns_tls;

	if (is_typical && LOAD(have_first_costs)) {
		thread->costs = first_costs;
		return;
	}
	thread->costs.steady_ticks = work_to_ticks(WARM_WORK);
	thread->costs = measure(thread, FIRST_ROUNDS);
	thread->costs.spread = FIRST_SPREAD(thread->costs.stretch);
	derive_limits(&thread->costs);
	if (is_typical) {
		first_costs = thread->costs;
		STORE(have_first_costs, true);
	}
}

static void run_probes_for_counters(void *thread, unsigned count)
{
	run_probes(thread, count);
}

/* Reading a counter may take system calls, which a tracepoint would count. */
static uint64_t ring_cost(struct thread *thread, unsigned event)
{
	int64_t rounds[LATER_ROUNDS];

	for (unsigned round = 0; round < LATER_ROUNDS; round++) {
		uint64_t before = thread->events[event].raw;

		time_probes(thread, 1);
		insert_sorted(rounds, round, (int64_t)(thread->events[event].raw - before));
	}
	return rounds[LATER_ROUNDS / 2];
}

void calibrate(struct thread *thread)
{
	struct counters *counters = thread->meters.counters;

	thread->stretch = (struct stretch){ .kind = &thread->exact_kind };
	thread->idle_kind = (struct stretch_kind){ 0 };
	calibrate_clock(thread);
	thread->measuring++;
	if (counters)
		thread->meters.missing |= counters_open(counters, !thread->task->owns_tls,
							run_probes_for_counters, thread);
	for (unsigned event = 0; event < control->n_events; event++) {
		enum gp_meter_kind kind = control->meters[event].kind;
		uint64_t cost = 0;

		if (counters && kind == GP_METER_COUNTER)
			cost = WORK(counters->costs->stretch[event]);
		if (counters && counters->n_read && kind == GP_METER_RING)
			cost = ring_cost(thread, event);
		thread->event_costs[event] = cost;
		arena->costs[event] =
			control->clocks >> event & 1 ? (uint64_t)thread->costs.stretch : cost;
	}
	thread->measuring--;
}
