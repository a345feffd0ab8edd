/*
 * The slow parts of quick.S: making it possible, its cells, and taking over from it.
 *
 * Its spans are *quiet*: every counter stood still, and the time on the CPU is the duration. So one
 * cell stands for all events. The cells are kept in ticks, which gateprof converts: a key is the
 * highest QUIET_BITS bits of the ticks and their position, which is finer than any bucket. Each
 * span has a small cache of them, by the key's low byte.
 *
 * rdtsc does not wait for the instructions around it, so up to 40 ns of a function can hide behind
 * the two readings. Fences prevent that, but cost as much as the readings do. They are dropped only
 * while they show that a gate's spans are too short to have anything to hide.
 */
#include "meter.h"
#include "x86_64/offsets.h"

#define CACHED_CELLS 256
#define SPANS_BEFORE_CACHE 8 /* most gates of a glob are never hot */
#define SHORT_NS 16UL	     /* the clock itself may tick as slowly as every 10 */
#define CALIBRATION_ROUNDS 9
#define CALIBRATION_SPANS 64

#define CHECK(offset, type, member) _Static_assert(offsetof(type, member) == (offset), #offset)

CHECK(HIT_BYTES, struct hit, resume);
CHECK(THREAD_STATE, struct thread, state);
CHECK(THREAD_TOKEN, struct thread, token);
CHECK(THREAD_OPEN, struct thread, open);
CHECK(THREAD_SPANS, struct thread, spans);
CHECK(THREAD_N_SPANS, struct thread, n_spans);
CHECK(THREAD_LAST_TICKS, struct thread, events[0].last);
CHECK(QUICK_SPAN, struct thread, quick.span);
CHECK(QUICK_FRAME, struct thread, quick.frame);
CHECK(QUICK_RETURN, struct thread, quick.return_address);
CHECK(QUICK_TICKS, struct thread, quick.ticks);
CHECK(QUICK_KEY, struct thread, quick.key);
CHECK(QUICK_HEADS_SUM, struct thread, quick.heads_sum);
CHECK(QUICK_N_HEADS, struct thread, quick.n_heads);
CHECK(QUICK_HEADS, struct thread, quick.heads);
CHECK(QUICK_SHORT, struct thread, quick.short_ticks);
CHECK(SPAN_FENCED, struct span, fenced);
CHECK(SPAN_QUIET, struct span, quiet);
CHECK(SPAN_OUTCOMES, struct span, outcomes);
CHECK(ACTION_SPAN_INDEX, struct gp_action, span_index);
CHECK(CONTROL_ENABLED, struct gp_control_file, enabled);
CHECK(CELL_KEY, struct gp_cell, key);
CHECK(CELL_OPEN, struct gp_cell, outcomes.open);
CHECK(CELL_COUNT, struct gp_cell, quiet.count);
CHECK(CELL_SUM, struct gp_cell, quiet.sum);
CHECK(CELL_MIN, struct gp_cell, quiet.min);
CHECK(CELL_MAX, struct gp_cell, quiet.max);

__attribute__((visibility("hidden"))) void quick_missed(const struct hit *hit);
__attribute__((visibility("hidden"))) void empty_function(void);

static struct gp_cell no_cell = { .key = UINT64_MAX };

static void clear_cache(struct gp_cell **cache)
{
	for (unsigned i = 0; i < CACHED_CELLS; i++)
		cache[i] = &no_cell;
}

/* Counters that are read by an instruction or a system call always move. */
static bool list_heads(struct thread *thread)
{
	const struct meters *meters = &thread->meters;
	struct quick *quick = &thread->quick;

	quick->n_heads = 0;
	if (meters->missing || meters->counters || meters->count >= COUNT(quick->heads))
		return false;
	if (meters->switches)
		quick->heads[quick->n_heads++] = &meters->switches->data_head;
	for (unsigned i = 0; i < meters->count; i++) {
		if (meters->list[i].kind == GP_METER_RING)
			quick->heads[quick->n_heads++] = &meters->list[i].page->data_head;
	}
	return true;
}

void quick_rest(struct thread *thread)
{
	struct meters *meters = &thread->meters;
	uint64_t sum = meters->switches_head;

	for (unsigned i = 0; i < meters->count; i++) {
		struct counter *counter = &thread->events[meters->list[i].event];

		sum += meters->list[i].kind == GP_METER_RING ? counter->last * EMPTY_RECORD_BYTES
							     : 0;
		counter->work = 0;
	}
	thread->quick.heads_sum = sum;
	thread->events[0].work = thread->stretches = 0;
	meters->start_head = meters->switches_head;
	meters->start_out_ns = meters->switched_out_ns;
}

void quick_allow(struct thread *thread, struct span *span)
{
	struct gp_cell **cache;

	if (++span->closings < SPANS_BEFORE_CACHE || !thread->quick.possible)
		return;
	if (!span->cache)
		span->cache = allocate(CACHED_CELLS * sizeof(void *));
	cache = span->cache;
	if (cache)
		clear_cache(cache);
	span->fenced = FENCED_SPANS;
	IN_ORDER();
	span->quiet = cache;
}

void quick_take_over(struct thread *thread)
{
	struct span *span = thread->quick.span;
	/* The first stretch had one quick end, and is charged as if it had none. */
	uint64_t saved =
		((int64_t)thread->events[0].cost - (int64_t)thread->quick.cost[!!span->fenced]) / 2;

	span->opener = BY_CALL;
	span->frame = thread->quick.frame;
	span->return_address = thread->quick.return_address;
	span->paused = span->tail_called = false;
	span->stretches = 0;
	for (unsigned event = 0; event < control->n_events; event++)
		span->events[event].start = control->clocks >> event & 1 ? -saved : 0;
	span->next = NULL;
	span->state = MEASURED;
	IN_ORDER();
	thread->quick.span = NULL;
	IN_ORDER();
	thread->open = span;
	thread->measuring = 1;
}

static void add_quiet_span(struct thread *thread, struct span *span, uint64_t ticks)
{
	uint64_t cost = thread->quick.cost[thread->quick.key >= QUIET_FENCED];
	struct gp_cell *cell = cell_find(
		&thread->cells,
		(struct gp_cell){ .kind = GP_CELL_QUIET,
				  .gate = thread->quick.generation,
				  .row = span->outcomes->row,
				  .key = thread->quick.key,
				  .quiet = { .min = ticks, .max = ticks, .cost = cost } });

	if (!cell) {
		span->outcomes->outcomes.missed++;
		return;
	}
	span->quiet[thread->quick.key % CACHED_CELLS] = cell;
	cell->quiet.min = ticks < cell->quiet.min ? ticks : cell->quiet.min;
	cell->quiet.max = ticks > cell->quiet.max ? ticks : cell->quiet.max;
	cell->quiet.sum += ticks;
	cell->quiet.count++;
}

/* The span is closed and the thread still busy, but the cell was not in the cache. */
void quick_missed(const struct hit *hit)
{
	struct thread *thread = task_find(hit)->thread;
	struct span *span;

	span = thread->quick.span;
	thread->quick.span = NULL;
	if ((int64_t)thread->quick.ticks < 0) /* two CPUs' clocks may differ by a few ticks */
		thread->quick.ticks = thread->quick.key = 0;
	if (span->gate->plain)
		add_quiet_span(thread, span, thread->quick.ticks);
	IN_ORDER();
	thread->state = thread->token;
}

/* Of spans of the empty function. One that left quick.S counts as the one before it. */
static uint64_t ticks_of_round(struct thread *thread, struct span *span, bool fenced)
{
	uint64_t state = thread->state, total = 0;

	restart_stretch(thread);
	quick_rest(thread);
	for (unsigned i = 0; i < CALIBRATION_SPANS; i++) {
		span->fenced = fenced;
		STORE(thread->state, thread->token);
		empty_function();
		STORE(thread->state, state);
		total += thread->quick.ticks;
		thread->quick.span = thread->open = NULL;
		thread->measuring = 0;
	}
	return total;
}

static void calibrate_mode(struct thread *thread, struct span *span, bool fenced)
{
	uint64_t rounds[CALIBRATION_ROUNDS], ticks;

	for (unsigned round = 0; round < CALIBRATION_ROUNDS; round++)
		insert_sorted(rounds, round, ticks_of_round(thread, span, fenced));
	ticks = rounds[CALIBRATION_ROUNDS / 2];
	thread->quick.cost[fenced] = ticks_to_work(ticks) / CALIBRATION_SPANS;
	thread->quick.short_ticks[fenced] =
		ticks / CALIBRATION_SPANS + (SHORT_NS << 32) / control->ns_per_tick;
}

/* Span 0 belongs to no gate, and its cache never hits. */
void quick_calibrate(struct thread *thread)
{
	static struct gp_cell *cache[CACHED_CELLS];
	static struct gp_cell outcomes;
	static const struct gp_agent_gate no_gate;
	struct span *span;

	thread->quick.generation++;
	thread->quick.possible = thread->task->owns_tls && list_heads(thread);
	span = thread->quick.possible ? spare_span(thread) : NULL;
	thread->quick.possible = span;
	if (!span)
		return;
	clear_cache(cache);
	span->gate = &no_gate;
	span->outcomes = &outcomes;
	span->quiet = cache;
	calibrate_mode(thread, span, false);
	calibrate_mode(thread, span, true);
}
