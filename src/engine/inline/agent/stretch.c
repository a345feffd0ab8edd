/* The slower ways to start and end a stretch, and the choice between the ways: see stretch.h. */
#include "stretch.h"

#define EMPTY_RECORD_BYTES 8

#define SAMPLE_STRETCHES 32
#define OTHER_STRETCHES 992
/* As a share of the probes' cost in them: about 16 ns. Some clocks step only every 10. */
#define SHORTEST_FENCED(cost) ((cost) / 2)
#define NEAR_FLOOR (int64_t) WORK(2)

/* A span copies the events' counts only once they are about to move. */
HOT void copy_starts(struct thread *thread)
{
	for (struct span *span = thread->open; span && !span->flags.has_starts; span = span->next) {
		for (unsigned event = 0; event < thread->meters.n_events; event++)
			span->starts[event] = thread->events[event];
		IN_ORDER();
		span->flags.has_starts = true;
	}
}

/* Hardware counters move in every stretch, and a span in which they alone did is still routine. */
void remember_starts(struct thread *thread)
{
	for (struct span *span = thread->open;
	     span && (!span->flags.has_starts || thread->meters.counters); span = span->next)
		span->flags.routine = false;
	IN_ORDER();
	copy_starts(thread);
}

static void add_event(struct thread *thread, unsigned event, uint64_t work)
{
	thread->events[event].raw += work;
	thread->events[event].net += work - thread->event_costs[event];
}

static void add_counters(struct thread *thread, int64_t cpu_work, uint64_t ticks)
{
	struct meters *meters = &thread->meters;
	struct counters *counters = meters->counters;
	unsigned repeats = counters->repeats;

	cpu_work = cpu_work > (int64_t)WORK(1) ? cpu_work : (int64_t)WORK(1);
	counters_settle(counters, cpu_work, thread->stretch.start_ticks, ticks);
	meters->missing |= counters->lost;
	if (UNLIKELY(counters->rounds))
		return;
	thread->events[meters->cpu_time_event].raw += cpu_work;
	for (unsigned i = 0; i < counters->count; i++) {
		const struct event_counter *counter = &counters->list[i];

		thread->event_costs[counter->event] = WORK(counter_cost(counters, counter).stretch);
		add_event(thread, counter->event, WORK(counter->counted));
		thread->events[meters->idle_events[counter->event]].raw += counter->idle;
	}
	if (UNLIKELY(counters->uncalibrated))
		calibrate_on_this_core(thread, repeats);
}

/* Reads each ring. Only with `counts` does what they have gained count for the open spans. */
static void read_rings(struct thread *thread, bool counts)
{
	struct meters *meters = &thread->meters;

	meters->heads_sum = meters->switches_head;
	for (struct meter *meter = meters->list; meter < meters->list + meters->count; meter++) {
		uint64_t head, records;

		if (meter->kind != GP_METER_RING)
			continue;
		head = meter->page->data_head;
		records = (head - meter->head) / EMPTY_RECORD_BYTES;
		meter->head = head;
		meters->heads_sum += head;
		if (!counts)
			continue;
		add_event(thread, meter->event, WORK(records));
		thread->time.net -= WORK(records * control->surcharge_ns);
		thread->time.error += WORK(records * control->surcharge_ns) / 2;
	}
}

HOT bool has_switched(const struct meters *meters)
{
	return meters->switches && meters->switches->data_head != meters->switches_head;
}

__attribute__((noinline)) uint64_t end_disturbed_stretch(struct thread *thread, uint64_t ticks)
{
	struct meters *meters = &thread->meters;
	uint64_t head = meters->switches_head, out_ns = meters->switched_out_ns, work,
		 probes_ns = 0;

	if (meters->counters) {
		counters_end(meters->counters);
		if (LIKELY(!meters->counters->n_read && sum_heads(meters) == meters->heads_sum &&
			   !is_suspect(thread, ticks))) {
			copy_starts(thread);
			add_counters(thread,
				     (int64_t)ticks_to_work(ticks - thread->stretch.start_ticks),
				     ticks);
			return ticks;
		}
	}
	/* The time must be one at which the thread had been switched out for just so long. */
	while (has_switched(meters)) {
		meters_note_switches(meters);
		ticks = read_ticks_in_order();
	}
	thread->stretch.unusual = true;
	if (thread->stretch.discarding) {
		read_rings(thread, false);
		if (meters->counters)
			add_counters(thread, 0, ticks);
		return ticks;
	}
	work = ticks_to_work(ticks - thread->stretch.start_ticks);
	/* It comes from two clocks of the kernel's, which need not agree with the stretch's. */
	out_ns = clamp((int64_t)(meters->switched_out_ns - out_ns), 0,
		       (int64_t)(work >> GP_FRACTION_BITS));
	if (meters->switches_head - head == SWITCH_BYTES && meters->was_preempted)
		probes_ns = probes_part_of_wait(thread, work, out_ns);
	else if (!meters->switches && work > SUSPECT_WORK)
		allow_for_unseen_wait(thread, work);
	remember_starts(thread);
	read_rings(thread, true);
	for (struct meter *meter = meters->list; meter < meters->list + meters->count; meter++) {
		if (meter->kind == GP_METER_SWITCHES)
			add_event(thread, meter->event,
				  WORK((meters->switches_head - head) / SWITCH_BYTES));
		else if (meter->kind == GP_METER_CLOCK)
			add_event(thread, meter->event, -WORK(out_ns - probes_ns));
	}
	if (meters->counters)
		add_counters(thread, (int64_t)(work - WORK(out_ns)), ticks);
	/* Like all that happens inside a probe, it is in no stretch. */
	thread->stretch.start_ticks += work_to_ticks(WORK(probes_ns));
	return ticks;
}

/*
 * How much ONE_READING saves depends a little on the probe's actions, which the calibration only
 * imitates. Where the target's work is steady, stretches that were timed so should come out as
 * those of the sample did, and a small difference is put down to that.
 */
static void check_one_reading(const struct costs *costs, struct stretch_kind *kind)
{
	int64_t difference = kind->net_sum / OTHER_STRETCHES - kind->net;
	struct check *check = &kind->check;

	if (magnitude(difference) < costs->reading / 2)
		check->correction = clamp(check->correction + difference / 4, -costs->reading / 8,
					  costs->reading / 3);
	else
		difference = costs->reading / 5;
	check->mismatch += (difference - check->mismatch) / (check->done ? 8 : 1);
	check->done = true;
}

__attribute__((noinline)) void review_kind(const struct thread *thread, struct stretch_kind *kind)
{
	const struct costs *costs = &thread->costs;
	int64_t shortest_fenced = SHORTEST_FENCED(costs->stretch);
	bool unfenced;

	if (!kind->sampling) {
		if (kind->timing == ONE_READING)
			check_one_reading(costs, kind);
		*kind = (struct stretch_kind){ .sampling = true,
					       .left = SAMPLE_STRETCHES,
					       .check = kind->check };
		return;
	}
	kind->sampling = false;
	kind->left = OTHER_STRETCHES;
	kind->net = kind->net_sum / SAMPLE_STRETCHES;
	kind->net_sum = 0;
	kind->check.mean = kind->net;
	kind->check.has_mean = true;
	/* A probe between a short stretch and a long one needs its fences for the long one. */
	unfenced = kind->net < shortest_fenced &&
		   kind->before_sum / SAMPLE_STRETCHES < shortest_fenced;
	/*
	 * The work in a stretch at the floor is anything from nothing to what it seems. So is that
	 * in a short one between two calls, which without the fences would have run beside them.
	 */
	if (!unfenced && kind->net < shortest_fenced)
		kind->unseen = kind->net > 0 ? kind->net / 2 : 0;
	else if (kind->net < costs->floor + (int64_t)costs->error + NEAR_FLOOR)
		kind->unseen = costs->floor / 2;
	kind->net -= (int64_t)kind->unseen;
	kind->error = costs->error + kind->unseen;
	if (unfenced) {
		kind->timing = UNFENCED;
		kind->left += OTHER_STRETCHES + SAMPLE_STRETCHES;
		kind->error += shortest_fenced / 2;
	} else if (kind->probes >= SAMPLE_STRETCHES / 2) {
		kind->timing = ONE_READING;
		kind->cost = ticks_to_work(kind->probe_sum) / kind->probes + costs->stretch -
			     costs->reading + kind->unseen + kind->check.correction;
		kind->error +=
			kind->check.done ? magnitude(kind->check.mismatch) : costs->reading / 5;
	}
}

/* Forgets what was counted while no stretch ran. */
static __attribute__((noinline)) void catch_up(struct thread *thread)
{
	if (has_switched(&thread->meters))
		meters_note_switches(&thread->meters);
	read_rings(thread, false);
	thread->stretch.warm = false;
}

/*
 * The clock is read innermost, so that the other readings take none of a span's time. From the
 * hardware counters' reading on, every stretch takes the same branches, since they count each
 * instruction.
 */
__attribute__((noinline)) void start_exact_stretch(struct thread *thread)
{
	struct stretch *stretch = &thread->stretch;
	struct stretch_kind *kind = stretch->kind;
	const struct costs *costs = &thread->costs;
	struct meters *meters = &thread->meters;
	uint64_t ticks, probe, steady, cold;

	if (UNLIKELY(!kind->left)) {
		if (kind != &thread->exact_kind)
			review_kind(thread, kind);
		stretch->warm = false;
	}
	kind->left--;
	kind->before_sum += stretch->net;
	stretch->unfenced = false;
	stretch->cost = costs->stretch + kind->unseen;
	stretch->warm &= !stretch->unusual;
	stretch->unusual = false;
	/* The heads come after the clock, or time off the CPU before it would come off the stretch.
	 * Reading a counter can itself move a ring, which event_costs allows for. */
	for (;;) {
		if (UNLIKELY(meters->counters)) {
			if (UNLIKELY(sum_heads(meters) != meters->heads_sum))
				catch_up(thread);
			counters_start(meters->counters);
		}
		ticks = read_ticks_in_order();
		if (LIKELY(meters->counters ? !has_switched(meters)
					    : sum_heads(meters) == meters->heads_sum))
			break;
		catch_up(thread);
	}
	/* These run while the processor finishes the reading. */
	probe = ticks - stretch->end_ticks;
	steady = -(uint64_t)(stretch->warm & (probe < costs->steady_ticks));
	cold = -(uint64_t)(ticks - stretch->start_ticks > costs->cold_ticks);
	kind->probe_sum += probe & steady;
	kind->probes -= steady;
	stretch->error = costs->error + kind->unseen + (costs->stretch & cold);
	stretch->start_ticks = ticks;
}
