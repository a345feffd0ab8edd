/*
 * The table of parked spans, and their memory. Any thread may use either at any time, in a signal
 * handler too, so neither has a lock.
 *
 * The table is a series of ever larger ones. In each, a key can be only in one short run of slots,
 * so a slot is freed by clearing it, and a larger table is made when a key's runs are all full.
 */
#include "parking.h"
#include "stretch.h"

#define LEVELS 5
#define FIRST_RUNS 128UL
#define RUN_SLOTS 8
#define MOST_SPARES 32 /* that a thread keeps to itself */
/* The list of free ones has a count of its changes above the address, against the ABA problem. */
#define ADDRESS_BITS 47

struct slot {
	uint64_t key;
	struct parked *parked;
	uint32_t generation; /* of `parked`, when it was added */
};

struct parking {
	struct slot *levels[LEVELS];
	uint64_t free __attribute__((aligned(64)));
	uint32_t made;
};

static uint32_t epoch;

static struct parking *parking(void)
{
	if (UNLIKELY(!LOAD(process->parking)))
		SWAP_IF(process->parking, NULL, allocate(sizeof(struct parking)));
	return process->parking;
}

static size_t runs_in(unsigned level)
{
	return FIRST_RUNS << 3 * level;
}

static struct slot *run_of(struct slot *table, unsigned level, uint64_t key)
{
	uint64_t hash = (key ^ key >> 29) * 0x9e3779b97f4a7c15;

	return table + (hash >> 40) % runs_in(level) * RUN_SLOTS;
}

bool parking_add(uint64_t key, struct parked *parked)
{
	struct parking *all = parking();

	for (unsigned level = 0; all && key && level < LEVELS; level++) {
		struct slot *run;

		if (!LOAD(all->levels[level]))
			SWAP_IF(all->levels[level], NULL,
				allocate(runs_in(level) * RUN_SLOTS * sizeof(*run)));
		if (!all->levels[level])
			break;
		run = run_of(all->levels[level], level, key);
		for (struct slot *slot = run; slot < run + RUN_SLOTS; slot++) {
			if (LOAD(slot->key) || !SWAP_IF(slot->key, 0, key))
				continue;
			slot->generation = parked->generation;
			STORE(slot->parked, parked);
			return true;
		}
	}
	return false;
}

static struct slot *find_slot(uint64_t key)
{
	struct parking *all = LOAD(process->parking);

	for (unsigned level = 0; all && key && level < LEVELS && LOAD(all->levels[level]);
	     level++) {
		struct slot *run = run_of(all->levels[level], level, key);

		for (struct slot *slot = run; slot < run + RUN_SLOTS; slot++)
			if (LOAD(slot->key) == key && LOAD(slot->parked))
				return slot;
	}
	return NULL;
}

struct parked *parking_find(uint64_t key)
{
	struct slot *slot = find_slot(key);
	struct parked *parked = slot ? LOAD(slot->parked) : NULL;

	return parked && parked->generation == slot->generation ? parked : NULL;
}

struct parked *parking_take(uint64_t key, struct parked *expected)
{
	struct slot *slot = find_slot(key);
	struct parked *parked = expected || !slot ? expected : LOAD(slot->parked);

	if (!slot || !parked || !SWAP_IF(slot->parked, parked, NULL))
		return NULL;
	if (parked->generation != slot->generation)
		parked = NULL;
	STORE(slot->key, 0);
	return parked;
}

static struct parked *first_of(uint64_t list)
{
	return as_pointer(list & ((1UL << ADDRESS_BITS) - 1));
}

static uint64_t changed(uint64_t list, const struct parked *first)
{
	return ((list >> ADDRESS_BITS) + 1) << ADDRESS_BITS | (uintptr_t)first;
}

static struct parked *take_memory(struct thread *thread)
{
	struct parked *parked = thread->spare_parked;
	struct parking *all;
	uint64_t list;

	if (LIKELY(parked)) {
		thread->spare_parked = parked->next;
		thread->n_spare_parked--;
		return parked;
	}
	if (!(all = parking()))
		return NULL;
	while ((parked = first_of(list = LOAD(all->free))))
		if (SWAP_IF(all->free, list, changed(list, parked->next)))
			return parked;
	if (LOAD(all->made) >= GP_MAX_PARKED)
		return NULL;
	FETCH_ADD(all->made, 1);
	return allocate(sizeof(*parked) + thread->meters.n_events * sizeof(struct amount));
}

void parked_free(struct thread *thread, struct parked *parked)
{
	struct parking *all = process->parking;
	uint64_t list;

	parked->generation++;
	if (parked->counted_in && parked->epoch == epoch)
		FETCH_ADD(parked->counted_in->outcomes.open, -1);
	if (thread->n_spare_parked < MOST_SPARES) {
		parked->next = thread->spare_parked;
		thread->spare_parked = parked;
		thread->n_spare_parked++;
		return;
	}
	do
		parked->next = first_of(list = LOAD(all->free));
	while (!SWAP_IF(all->free, list, changed(list, parked)));
}

/* All but what belongs to a thread: its rows, and what it has learnt of the gate's stretches. */
static void copy_span(const struct thread *thread, struct span *to, const struct span *from)
{
	const struct gp_rules *rules = in_control(from->gate->rules);

	to->gate = from->gate;
	to->opener = from->opener;
	to->frame = from->frame;
	to->return_address = from->return_address;
	to->caller = from->caller;
	to->flags = from->flags;
	to->cpu = from->cpu;
	to->depth = from->depth;
	to->number = from->number;
	to->open_ticks = from->open_ticks;
	to->suspended = from->suspended;
	to->turn = from->turn;
	to->time = from->time;
	for (unsigned event = 0; event < thread->meters.n_events; event++)
		to->starts[event] = from->starts[event];
	if (from->captured)
		memcpy(to->captured, from->captured,
		       offsetof(struct gp_captured, strings) +
			       rules->n_strings * sizeof(struct gp_string));
}

struct parked *parked_new(struct thread *thread, const struct span *span)
{
	struct parked *parked = take_memory(thread);

	thread->stretch.unusual = true;
	if (parked) {
		parked->next = NULL;
		parked->counted_in = NULL;
		parked->epoch = epoch;
	}
	if (parked && span->captured && !parked->values &&
	    !(parked->values = allocate(sizeof(*parked->values)))) {
		parked_free(thread, parked);
		parked = NULL;
	}
	if (!parked) {
		STORE(arena->gates[span->gate->index].parking_full, true);
		return NULL;
	}
	parked->span.captured = span->captured ? parked->values : NULL;
	parked->span.state = span->state;
	copy_span(thread, &parked->span, span);
	return parked;
}

/* The thread's own count is a flag, which only it writes, so this one has a cell of its own. */
void parked_count_as_open(struct thread *thread, struct parked *parked)
{
	const struct span *span = thread->spans[parked->span.gate->span_index];

	if (parked->span.state != MEASURED)
		return;
	span->outcomes->outcomes.open = 0;
	parked->counted_in =
		bucket_find(thread, GP_CELL_OUTCOMES, span->outcomes->row, 0, GP_PARKED_KEY);
	if (parked->counted_in)
		FETCH_ADD(parked->counted_in->outcomes.open, 1);
}

bool parked_is_stale(const struct parked *parked)
{
	return parked->epoch != epoch || control->removed[parked->span.gate->index];
}

void parking_drop_all(void)
{
	epoch++;
	for (struct task *task = process->tasks; task; task = task->next) {
		const struct cells *cells = task->thread ? &task->thread->cells : NULL;

		for (size_t i = 0; cells && cells->table && i <= cells->mask; i++)
			if (cells->table[i] && cells->table[i]->kind == GP_CELL_OUTCOMES &&
			    cells->table[i]->key == GP_PARKED_KEY)
				cells->table[i]->outcomes.open = 0;
	}
}

/* A clock's count is the span's time plus its entry in `starts`. */
void span_add_absence(struct span *span, int64_t work)
{
	span->time.raw += work;
	span->time.net += work;
	span->suspended += work;
	for (uint32_t clocks = control->clocks & ~1U; clocks; clocks &= clocks - 1) {
		span->starts[__builtin_ctz(clocks)].raw -= work;
		span->starts[__builtin_ctz(clocks)].net -= work;
	}
}

/* The plan refuses this for a coroutine, unless its library is loaded too late for a refusal. */
static bool reads_result(const struct span *span)
{
	const struct gp_rules *rules = in_control(span->gate->rules);

	for (unsigned slot = 0; span->captured && slot < rules->n_captures; slot++)
		if (rules->captures[slot].at_close)
			return true;
	return false;
}

void parked_close(struct thread *thread, struct parked *parked, enum gp_outcome outcome)
{
	struct span *span = &parked->span;
	uint64_t open;

	thread->stretch.unusual = true;
	span->outcomes = NULL;
	if (span->state == MEASURED && !parked_is_stale(parked) && account_find_row(thread, span)) {
		/* Another span of the gate may be running here. */
		open = span->outcomes->outcomes.open;
		span->flags.paused = true;
		thread->stretch.end_ticks = parked->left_ticks;
		account_closing(thread, span, NULL,
				reads_result(span) && outcome == GP_SPAN_CLOSED ? GP_SPAN_MISSED
										: outcome);
		span->outcomes->outcomes.open = open;
	}
	parked_free(thread, parked);
}

struct parked *span_park(struct thread *thread, struct span *span)
{
	struct parked *parked;

	remember_starts(thread);
	parked = parked_new(thread, span);
	if (!parked) {
		span_cut(thread, span, GP_SPAN_MISSED);
		return NULL;
	}
	/* `paused` goes on saying whether a --not-in had paused it. */
	if (span->state == MEASURED && !span->flags.paused) {
		account_flip(thread, &parked->span);
		parked->span.flags.paused = false;
	}
	if (!span->turn.call)
		parked_count_as_open(thread, parked);
	span_leave_thread(thread, span);
	span->turn = (struct turn){ 0 };
	parked->left_ticks = read_ticks();
	return parked;
}

void span_unpark(struct thread *thread, struct parked *parked)
{
	bool measured = parked->span.state == MEASURED;
	uint64_t absent_ticks = read_ticks() - parked->left_ticks;
	struct span *span = parked_is_stale(parked) ? NULL : span_for(thread, parked->span.gate);

	thread->stretch.unusual = true;
	if (span && span->state != CLOSED)
		span_cut(thread, span, GP_SPAN_LOST);
	if (span && span->is_in_own_row) /* that is the row of its last span here */
		row_find_early(thread, span, false);
	if (span && (!measured || account_find_row(thread, span))) {
		remember_starts(thread);
		copy_span(thread, span, &parked->span);
		if (measured && !span->flags.paused && !span->turn.call)
			span_add_absence(span, (int64_t)ticks_to_work(absent_ticks));
		span->turn.started_ticks += absent_ticks;
		span->flags.paused = true;
		span_join_thread(thread, span, measured);
	}
	parked_free(thread, parked);
}
