/*
 * What the probes cost, learnt by running probes that do nothing.
 *
 * The first thread of a process calibrates as it starts, and later ones begin with its figures. The
 * speed of a CPU drifts, by a third when its sibling gets busy, so a thread that passes many probes
 * calibrates again every few thousand. How far those figures scatter goes into the error.
 *
 * A few of a probe's instructions lie outside its fences. Beside work that mostly waits for results
 * they cost next to nothing, and beside work that keeps the processor busy they cost their full
 * time. So the probes are timed beside both: the cost is the middle, and the error reaches to each.
 */
#include "stretch.h"

#define FIRST_ROUNDS 7
#define RING_ROUNDS 3
#define MOST_FAILURES 16 /* of a process, to calibrate on a new kind of core */
#define ROUND_STRETCHES 24
/* Until the cost has been measured twice, nothing is known of its drift. */
#define FIRST_SPREAD(cost) ((cost) / 8)
/* A probe that takes so many times a stretch's cost was interrupted, or does something slow. */
#define LONGEST_STEADY_PROBE 4

/* entry.S: so many rounds of probes that do nothing, of work, or of both by turns. */
typedef void run_fn(unsigned count);
__attribute__((visibility("hidden"))) run_fn run_empty_probes, run_waiting_probes, run_waiting_work,
	run_dense_probes, run_dense_work;
/* go_entry.S: a probe in Go's code also changes stacks. */
__attribute__((visibility("hidden"))) run_fn run_empty_go_probes, run_waiting_go_probes,
	run_dense_go_probes;
#define PROBES(work) (has_go_gates ? run_##work##_go_probes : run_##work##_probes)

bool has_go_gates;

static struct costs first_costs;
static bool have_first_costs;

static void insert_sorted(int64_t *values, unsigned count, int64_t value)
{
	for (; count && values[count - 1] > value; count--)
		values[count] = values[count - 1];
	values[count] = value;
}

static void run_probes(struct thread *thread, run_fn *run, unsigned count)
{
	uint64_t state = thread->state;

	STORE(thread->state, thread->token);
	run(count);
	STORE(thread->state, state);
}

/* The time in the stretches that so many probes end. The first also holds this function's. */
static int64_t time_probes(struct thread *thread, run_fn *run, unsigned count)
{
	uint64_t before = thread->time.raw;

	start_exact_stretch(thread);
	run_probes(thread, run, count);
	return (int64_t)(thread->time.raw - before);
}

/* The mean of a round of empty stretches, since the clock may step more seldom than one lasts. */
static int64_t run_round(struct thread *thread, run_fn *run, enum timing timing)
{
	int64_t first;

	thread->exact_kind = (struct stretch_kind){ .timing = timing, .left = UINT16_MAX };
	thread->stretch.kind = &thread->exact_kind;
	first = time_probes(thread, run, 2);
	return (time_probes(thread, run, 2 + ROUND_STRETCHES) - first) / ROUND_STRETCHES;
}

static int64_t time_work(run_fn *run)
{
	uint64_t start = read_ticks_in_order(), middle;

	run(2);
	middle = read_ticks_in_order();
	run(2 + ROUND_STRETCHES);
	return ((int64_t)ticks_to_work(read_ticks_in_order() - middle) -
		(int64_t)ticks_to_work(middle - start)) /
	       ROUND_STRETCHES;
}

enum figure {
	BESIDE_WAITING,
	BESIDE_DENSE,
	BESIDE_NOTHING,
	EMPTY_PROBE,
	ONE_READING_SAVES,
	FIGURES
};

static void measure_once(struct thread *thread, int64_t figures[FIGURES], bool first)
{
	const struct stretch_kind *kind = &thread->exact_kind;
	int64_t exact = run_round(thread, PROBES(waiting), TWO_READINGS);

	figures[EMPTY_PROBE] =
		(int64_t)(ticks_to_work(kind->probe_sum) / (kind->probes ? kind->probes : 1));
	figures[ONE_READING_SAVES] =
		exact + figures[EMPTY_PROBE] - run_round(thread, PROBES(waiting), ONE_READING);
	figures[BESIDE_WAITING] = exact - time_work(run_waiting_work);
	figures[BESIDE_DENSE] =
		run_round(thread, PROBES(dense), TWO_READINGS) - time_work(run_dense_work);
	figures[BESIDE_NOTHING] = first ? run_round(thread, PROBES(empty), TWO_READINGS) : 0;
}

/* The median round is free of interrupts. The open spans see none of this. */
static struct costs measure(struct thread *thread, unsigned rounds)
{
	int64_t sorted[FIGURES][FIRST_ROUNDS], figures[FIGURES], middle;
	struct counters *counters = thread->meters.counters;
	struct stretch stretch = thread->stretch;
	struct time time = thread->time;

	/* The clock is read innermost, so the counters make no difference to it. */
	thread->meters.counters = NULL;
	thread->stretch.discarding = true;
	thread->measuring++;
	for (unsigned round = 0; round < rounds; round++) {
		measure_once(thread, figures, rounds > 1);
		for (unsigned i = 0; i < FIGURES; i++)
			insert_sorted(sorted[i], round, figures[i]);
	}
	thread->measuring--;
	thread->meters.counters = counters;
	thread->exact_kind = (struct stretch_kind){ 0 };
	thread->stretch = stretch;
	thread->time = time;
	for (unsigned i = 0; i < FIGURES; i++)
		figures[i] = sorted[i][rounds / 2];
	middle = (figures[BESIDE_WAITING] + figures[BESIDE_DENSE]) / 2;
	return (struct costs){ .stretch = middle,
			       .by_work = figures[BESIDE_DENSE] - middle,
			       .floor = figures[BESIDE_NOTHING] > middle
						? figures[BESIDE_NOTHING] - middle
						: 0,
			       .empty_probe = figures[EMPTY_PROBE],
			       .reading = figures[ONE_READING_SAVES] };
}

static void derive_limits(struct costs *costs)
{
	costs->error = magnitude(costs->by_work) + costs->spread / 3;
	costs->longest_unfenced = costs->stretch + costs->floor + costs->stretch / 2;
	costs->steady_ticks = work_to_ticks(LONGEST_STEADY_PROBE * costs->stretch);
	costs->cold_ticks = work_to_ticks(COLD_WORK);
}

/* Returns the difference. It is believed only up to `most`, since a round can be interrupted. */
static int64_t step_towards(int64_t *mean, int64_t value, int64_t most)
{
	int64_t change = clamp(value - *mean, -most, most);

	*mean += change / 4;
	return change;
}

static void recalibrate_on_agent_stack(void *argument)
{
	struct thread *thread = argument;
	struct costs *costs = &thread->costs, now;
	int64_t change, most;

	/* Elsewhere a signal handler could run real probes among the empty ones. */
	if (!thread->task->on_agent_stack)
		return;
	now = measure(thread, 1);
	most = costs->stretch / 2;
	change = step_towards(&costs->stretch, now.stretch, most);
	step_towards(&costs->spread, magnitude(change), most);
	step_towards(&costs->empty_probe, now.empty_probe, most);
	step_towards(&costs->reading, now.reading, most);
	step_towards(&costs->by_work, now.by_work, most);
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
	thread->costs.suspect_ticks = UINT64_MAX;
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
	run_probes(thread, PROBES(empty), count);
}

/* The open spans see none of this. */
static void calibrate_counters_on_agent_stack(void *argument)
{
	struct thread *thread = argument;
	struct stretch_kind exact_kind = thread->exact_kind;
	struct stretch stretch = thread->stretch;
	struct time time = thread->time;

	if (!thread->task->on_agent_stack)
		return;
	thread->stretch = (struct stretch){ .kind = &thread->exact_kind, .discarding = true };
	counters_calibrate(thread->meters.counters, run_probes_for_counters, thread);
	thread->exact_kind = exact_kind;
	thread->stretch = stretch;
	thread->time = time;
}

/* The agent never moves a thread, so it calibrates on a kind of core once a thread is there. */
void calibrate_on_this_core(struct thread *thread, unsigned repeats)
{
	struct counters *counters = thread->meters.counters;
	struct counter_costs *costs = counters->costs;
	uint32_t events = counters->uncalibrated, used_repeat[GP_AGENT_EVENTS];
	uint8_t kinds[GP_AGENT_EVENTS];

	for (unsigned i = 0; i < counters->count; i++) {
		kinds[i] = counters->list[i].kind;
		used_repeat[i] = counter_cost(counters, &counters->list[i]).repeat;
	}
	if (!thread->outer && LOAD(costs->failures) < MOST_FAILURES) {
		struct chore chore = chore_begin(false);

		on_agent_stack(thread->task, calibrate_counters_on_agent_stack, thread);
		chore_end(&chore);
	}
	for (unsigned i = 0; i < counters->count; i++) {
		unsigned event = counters->list[i].event;
		struct counter_cost cost;
		uint64_t in_repeats;

		if (!((events & LOAD(costs->known_on[kinds[i]])) >> event & 1))
			continue;
		events &= ~(1U << event);
		cost = costs->on[kinds[i]][event];
		in_repeats = WORK(repeats * ((uint64_t)used_repeat[i] - cost.repeat));
		thread->events[event].raw += in_repeats;
		thread->events[event].net +=
			in_repeats + thread->event_costs[event] - WORK(cost.stretch);
		if (!arena->costs[event])
			arena->costs[event] = WORK(cost.stretch);
	}
	if (events) {
		FETCH_ADD(costs->failures, 1);
		__atomic_fetch_or(&arena->uncalibrated, events, __ATOMIC_RELAXED);
	}
}

/* Reading a counter may take system calls, which a tracepoint would count. */
static uint64_t ring_cost(struct thread *thread, unsigned event)
{
	int64_t rounds[RING_ROUNDS];

	for (unsigned round = 0; round < RING_ROUNDS; round++) {
		uint64_t before = thread->events[event].raw;

		time_probes(thread, PROBES(empty), 1);
		insert_sorted(rounds, round, (int64_t)(thread->events[event].raw - before));
	}
	return rounds[RING_ROUNDS / 2];
}

void calibrate(struct thread *thread)
{
	struct counters *counters = thread->meters.counters;

	thread->stretch = (struct stretch){ .kind = &thread->exact_kind };
	thread->idle_kind = (struct stretch_kind){ 0 };
	calibrate_clock(thread);
	thread->costs.suspect_ticks =
		thread->meters.switches ? UINT64_MAX : work_to_ticks(SUSPECT_WORK);
	thread->measuring++;
	if (counters)
		thread->meters.missing |= counters_open(counters, !thread->task->owns_tls,
							run_probes_for_counters, thread);
	for (unsigned event = 0; event < control->n_events; event++) {
		enum gp_meter_kind kind = control->meters[event].kind;
		uint64_t cost = 0;

		if (counters && kind == GP_METER_COUNTER)
			cost = WORK(counters->costs->on[0][event].stretch);
		if (counters && counters->n_read && kind == GP_METER_RING)
			cost = ring_cost(thread, event);
		thread->event_costs[event] = cost;
		arena->costs[event] =
			control->clocks >> event & 1 ? (uint64_t)thread->costs.stretch : cost;
	}
	thread->measuring--;
}
