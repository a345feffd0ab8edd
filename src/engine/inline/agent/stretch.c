/* The slower ways to start and end a stretch, and the choice between the ways: see stretch.h. */
#include "stretch.h"

#define EMPTY_RECORD_BYTES 8
#define SWITCH_BYTES 32 /* a record out and a record in, each with its time */

#define SAMPLE_STRETCHES 32
#define OTHER_STRETCHES 992
/* Some clocks step as seldom as this. */
#define UNFENCED_BELOW WORK(10)

/* A span copies the events' counts only once they are about to move. */
void remember_starts(struct thread *thread)
{
	for (struct span *span = thread->open; span && !span->has_starts; span = span->next) {
		for (unsigned event = 0; event < thread->meters.n_events; event++)
			span->starts[event] = thread->events[event];
		IN_ORDER();
		span->has_starts = true;
	}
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

	cpu_work = cpu_work > (int64_t)WORK(1) ? cpu_work : (int64_t)WORK(1);
	counters_settle(counters, cpu_work, thread->stretch.start_ticks, ticks);
	thread->events[meters->cpu_time_event].raw += cpu_work;
	meters->missing |= counters->lost;
	for (unsigned i = 0; i < counters->count; i++) {
		const struct event_counter *counter = &counters->list[i];

		add_event(thread, counter->event, WORK(counter->counted));
		thread->events[meters->idle_events[counter->event]].raw += counter->idle;
	}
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
	uint64_t head = meters->switches_head, out_ns = meters->switched_out_ns;

	if (meters->counters)
		counters_end(meters->counters);
	/* The time must be one at which the thread had been switched out for just so long. */
	while (has_switched(meters)) {
		meters_note_switches(meters);
		ticks = read_ticks_in_order();
	}
	thread->stretch.unusual = true;
	if (thread->stretch.discarding) {
		read_rings(thread, false);
		return ticks;
	}
	out_ns = meters->switched_out_ns - out_ns;
	remember_starts(thread);
	read_rings(thread, true);
	for (struct meter *meter = meters->list; meter < meters->list + meters->count; meter++) {
		if (meter->kind == GP_METER_SWITCHES)
			add_event(thread, meter->event,
				  WORK((meters->switches_head - head) / SWITCH_BYTES));
		else if (meter->kind == GP_METER_CLOCK)
			add_event(thread, meter->event, -WORK(out_ns));
	}
	if (meters->counters)
		add_counters(thread,
			     (int64_t)(ticks_to_work(ticks - thread->stretch.start_ticks) -
				       WORK(out_ns)),
			     ticks);
	return ticks;
}

__attribute__((noinline)) void review_kind(const struct thread *thread, struct stretch_kind *kind)
{
	const struct costs *costs = &thread->costs;

	if (!kind->sampling) {
		*kind = (struct stretch_kind){ .sampling = true, .left = SAMPLE_STRETCHES };
		return;
	}
	kind->sampling = false;
	kind->left = OTHER_STRETCHES;
	kind->net = kind->net_sum / SAMPLE_STRETCHES;
	if (kind->net < (int64_t)UNFENCED_BELOW) {
		kind->timing = UNFENCED;
		kind->error = costs->error + UNFENCED_BELOW;
	} else if (kind->probes >= SAMPLE_STRETCHES / 2) {
		kind->timing = ONE_READING;
		kind->cost = ticks_to_work(kind->probe_sum) / kind->probes + costs->beside_probe;
		kind->error = (uint64_t)costs->error * kind->cost / (costs->stretch | 1);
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
 * hardware counters' reading on there is no branch, since they count every instruction exactly.
 */
__attribute__((noinline)) void start_exact_stretch(struct thread *thread)
{
	struct stretch *stretch = &thread->stretch;
	struct stretch_kind *kind = stretch->kind;
	const struct costs *costs = &thread->costs;
	uint64_t ticks, probe, steady, cold;

	if (UNLIKELY(!kind->left)) {
		if (kind != &thread->exact_kind)
			review_kind(thread, kind);
		stretch->warm = false;
	}
	kind->left--;
	stretch->unfenced = false;
	stretch->cost = costs->stretch;
	stretch->warm &= !stretch->unusual;
	if (UNLIKELY(sum_heads(&thread->meters) != thread->meters.heads_sum))
		catch_up(thread);
	if (UNLIKELY(thread->meters.counters))
		counters_start(thread->meters.counters);
	ticks = read_ticks_in_order();
	/* These run while the processor finishes the reading. */
	probe = ticks - stretch->end_ticks;
	steady = -(uint64_t)(stretch->warm & (probe < costs->steady_ticks));
	cold = -(uint64_t)(ticks - stretch->start_ticks > costs->cold_ticks);
	kind->probe_sum += probe & steady;
	kind->probes -= steady;
	stretch->error = costs->error + (costs->stretch & cold);
	stretch->start_ticks = ticks;
	fence();
}
