/*
 * Pairing the records of a gate with --key, for every engine.
 *
 * plan/keyed.c has the engines report each --on, each --off, and both ends of each --work, with
 * the key. Threads report through different rings, so records wait in a queue and are replayed in
 * order of time:
 *
 *     thread A   on(k) .................................................
 *     thread B             [ work(k) ]            [ work(k)   off(k) ]
 *     span k     |-------------------------------------------------|
 *
 * A probe has sent its record before its thread goes on. So once the engines have been served,
 * every record from before that moment has all of its causes in the queue, and can be replayed.
 *
 * A call of --work counts whole for the span of its key, even if the span opens or closes inside
 * it. A closed span therefore leaves the table at once, so that its key can be used again, but is
 * counted only when its last worker has returned.
 */
#include "run/keyed.h"

#include "base/clock.h"
#include "plan/keyed.h"
#include "run/collect.h"
#include "run/key_queue.h"
#include "run/key_records.h"
#include "run/keyed_counts.h"
#include "run/open_keys.h"

struct span {
	struct gp_open_key id;
	uint32_t tid, cpu; /* of its --on */
	enum gp_outcome outcome;
	unsigned workers;
	uint32_t trap_ns;
	uint64_t number; /* 0 if --skip, --every or --calls turned it down as it opened */
	uint64_t open_ns, close_ns, worked_ns, parked_ns;
	struct gp_captured *captured; /* or NULL */
	uint64_t *counts; /* by event, the first being the time paused; NULL before any work */
};

/* A call of --work that has not returned. */
struct work {
	uint64_t id; /* see work_id() */
	uint64_t key;
	uint32_t tid, call;
	bool is_suspended;
	uint64_t since_ns; /* when it joined its span, or was last suspended or resumed */
	struct span *span; /* or NULL, while its key is not open */
};

struct gate_state {
	struct gp_selection_state selected;
	uint64_t numbered;
	struct gp_tally_row *row;     /* in `sums` */
	unsigned first_work, n_works; /* its helpers for --work, which are consecutive gates */
};

struct gp_keyed {
	const struct gp_plan *plan;
	gp_span_fn *take_span;
	void *context;
	struct gp_key_queue *queue;
	struct gp_open_keys open; /* of struct span */
	struct span *spare;	  /* one that has been counted, to use again; or NULL */
	GHashTable *working;	  /* struct work */
	GHashTable *suspended;	  /* the same, with its call in place of a thread in its id */
	GArray *gates;		  /* struct gate_state, by the plan's gates */
	struct gp_tally *sums;
	uint64_t brief_hits; /* which the engines count in no row */
};

static const struct gp_gate *gate_at(const struct gp_keyed *keyed, uint32_t index)
{
	return keyed->plan->gates->pdata[index];
}

static struct gate_state *state_of(const struct gp_keyed *keyed, uint32_t gate)
{
	return &g_array_index(keyed->gates, struct gate_state, gate);
}

static uint64_t work_id(uint32_t gate, uint32_t tid)
{
	return (uint64_t)gate << 32 | tid;
}

struct gp_keyed *gp_keyed_new(const struct gp_plan *plan, gp_span_fn *take_span, void *context)
{
	struct gp_keyed *keyed;
	bool any = false;

	for (unsigned i = 0; i < plan->gates->len; i++)
		any |= ((const struct gp_gate *)plan->gates->pdata[i])->keying.role != GP_KEY_NONE;
	if (!any)
		return NULL;
	keyed = g_new(struct gp_keyed, 1);
	*keyed = (struct gp_keyed){
		plan,
		take_span,
		context,
		.queue = gp_key_queue_new(),
		.suspended = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
		.working = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
		.gates = g_array_new(FALSE, TRUE, sizeof(struct gate_state)),
		.sums = gp_tally_new(plan),
	};
	g_array_set_size(keyed->gates, plan->gates->len);
	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_keying *keying = &gate_at(keyed, i)->keying;

		if (keying->role)
			state_of(keyed, i)->row = gp_tally_row(keyed->sums, keying->gate, NULL);
		if (keying->role == GP_KEY_WORKS && !state_of(keyed, keying->gate)->n_works++)
			state_of(keyed, keying->gate)->first_work = i;
	}
	return keyed;
}

static void drop_span(void *context, const struct gp_span_record *span)
{
}

void gp_keyed_free(struct gp_keyed *keyed)
{
	if (!keyed)
		return;
	keyed->take_span = drop_span;
	gp_keyed_cut(keyed, GP_SPAN_MISSED);
	gp_key_queue_free(keyed->queue);
	g_free(keyed->spare);
	g_hash_table_unref(keyed->working);
	g_hash_table_unref(keyed->suspended);
	g_array_unref(keyed->gates);
	gp_tally_free(keyed->sums);
	g_free(keyed);
}

void gp_keyed_take(struct gp_keyed *keyed, const struct gp_span_record *record)
{
	gp_key_queue_record(keyed->queue, keyed->plan, keyed->sums, record);
}

void gp_keyed_take_hit(struct gp_keyed *keyed, const struct gp_key_hit *hit)
{
	keyed->brief_hits++;
	gp_key_queue_hit(keyed->queue, keyed->plan, keyed->sums, hit);
}

static struct gp_span_record record_of(const struct span *span, enum gp_outcome outcome)
{
	return (struct gp_span_record){
		.outcome = outcome,
		.gate = span->id.gate,
		.span = span->number,
		.pid = span->id.pid,
		.tid = span->tid,
		.cpu = span->cpu,
		.open_ns = span->open_ns,
		.close_ns = span->close_ns,
		.captured = span->captured,
	};
}

/* Counts and frees a span that has ended and has no worker left. `tid` dealt with it last. */
static void finish(struct gp_keyed *keyed, struct span *span, uint32_t tid)
{
	const struct gp_gate_spec *options = gate_at(keyed, span->id.gate)->keying.options;
	struct gp_tally_row *row = state_of(keyed, span->id.gate)->row;
	struct gp_span_record record = record_of(span, span->outcome);
	uint64_t counts[GP_MAX_EVENTS];
	uint64_t wall_ns = span->close_ns - MIN(span->open_ns, span->close_ns) + span->trap_ns;

	counts[0] = wall_ns - MIN(span->counts ? span->counts[0] : 0, wall_ns);
	for (unsigned i = 1; i < keyed->plan->events->len; i++)
		counts[i] = span->counts	 ? span->counts[i]
			    : options->work->len ? 0
						 : GP_NOT_MEASURED;
	record.counts = counts;
	record.parked_ns = MIN(span->parked_ns, wall_ns - MIN(span->worked_ns, wall_ns));
	record.queued_ns = wall_ns - MIN(span->worked_ns + record.parked_ns, wall_ns);
	if (span->number && record.outcome == GP_SPAN_CLOSED) {
		if (gp_select_closing(&options->selection,
				      &state_of(keyed, span->id.gate)->selected, counts[0]))
			gp_keyed_count(keyed->plan, keyed->sums, row, &record);
		else
			record.outcome = GP_SPAN_REJECTED;
	}
	row->rejected += record.outcome == GP_SPAN_REJECTED;
	row->unclosed += span->number && record.outcome == GP_SPAN_UNCLOSED;
	/* A recording takes each thread's news in order, and this must follow the work's end. */
	record.tid = keyed->plan->samples ? tid : span->tid;
	record.outcome = gp_outcome_reported(record.outcome);
	if (span->number && (record.outcome == GP_SPAN_CLOSED || keyed->plan->samples))
		keyed->take_span(keyed->context, &record);
	g_clear_pointer(&span->captured, g_free);
	g_clear_pointer(&span->counts, g_free);
	if (keyed->spare)
		g_free(span);
	else
		keyed->spare = span;
}

/* Tells a recording which span a thread's samples belong to. */
static void tell_of_work(struct gp_keyed *keyed, const struct work *work, uint64_t time_ns,
			 bool ends)
{
	struct gp_span_record record = record_of(work->span, GP_SPAN_OPEN);

	record.tid = work->tid;
	record.open_ns = record.close_ns = time_ns;
	record.ends_work = ends;
	if (keyed->plan->samples && !work->is_suspended)
		keyed->take_span(keyed->context, &record);
}

static struct work *find_work(const struct gp_keyed *keyed, uint32_t gate, uint32_t tid)
{
	return g_hash_table_lookup(keyed->working, &(uint64_t){ work_id(gate, tid) });
}

/*
 * Gives the span the thread's call of --work that has its key. Where one such call is inside
 * another, only one may count, and the outer one was there first.
 */
static void join(struct gp_keyed *keyed, struct span *span, const struct gp_key_moment *moment)
{
	const struct gate_state *state = state_of(keyed, span->id.gate);
	struct work *idle = NULL;

	for (unsigned i = 0; i < state->n_works && span->number; i++) {
		struct work *work = find_work(keyed, state->first_work + i, moment->tid);

		if (work && work->span == span)
			return;
		if (work && !work->span && work->key == span->id.key && !idle)
			idle = work;
	}
	if (!idle)
		return;
	idle->span = span;
	idle->since_ns = moment->time_ns;
	span->workers++;
	tell_of_work(keyed, idle, moment->time_ns, false);
}

/* `end` has no counts where the call was cut short. */
static void add_work(const struct gp_keyed *keyed, struct span *span,
		     const struct gp_key_moment *end)
{
	const uint64_t *counts = end->data;

	if (!span->counts)
		span->counts = g_new0(uint64_t, keyed->plan->events->len);
	if (counts && gate_at(keyed, span->id.gate)->paused_by)
		span->counts[0] += end->wall_ns - MIN(counts[0], end->wall_ns);
	for (unsigned i = 1; i < keyed->plan->events->len; i++)
		span->counts[i] = !counts || counts[i] == GP_NOT_MEASURED ||
						  span->counts[i] == GP_NOT_MEASURED
					  ? GP_NOT_MEASURED
					  : span->counts[i] + counts[i];
}

/* Gives the span the time for which the call has been running, or suspended. */
static void end_turn(struct gp_keyed *keyed, struct work *work, uint64_t time_ns)
{
	struct span *span = work->span;
	uint64_t until_ns = span->outcome == GP_SPAN_OPEN ? time_ns : span->close_ns;
	uint64_t *sum_ns = work->is_suspended ? &span->parked_ns : &span->worked_ns;

	*sum_ns += until_ns - MIN(work->since_ns, until_ns);
	work->since_ns = time_ns;
	tell_of_work(keyed, work, time_ns, true);
}

static void leave(struct gp_keyed *keyed, struct work *work, const struct gp_key_moment *end)
{
	struct span *span = work->span;

	if (!span)
		return;
	end_turn(keyed, work, end->time_ns);
	add_work(keyed, span, end);
	work->span = NULL;
	if (!--span->workers && span->outcome != GP_SPAN_OPEN)
		finish(keyed, span, work->tid);
}

static struct gp_open_key **find_key(struct gp_keyed *keyed, const struct gp_key_moment *moment)
{
	return gp_open_keys_find(&keyed->open, moment->key,
				 gate_at(keyed, moment->gate)->keying.gate, moment->pid);
}

/* A call of --work is in a coroutine, which leaves its thread. */
static void suspend_work(struct gp_keyed *keyed, struct work *work,
			 const struct gp_key_moment *moment)
{
	if (work->span)
		end_turn(keyed, work, moment->time_ns);
	g_hash_table_steal(keyed->working, work);
	work->is_suspended = true;
	work->id = work_id(moment->gate, work->call);
	g_hash_table_add(keyed->suspended, work);
}

static void start_work(struct gp_keyed *keyed, struct work *work,
		       const struct gp_key_moment *moment)
{
	struct gp_key_moment keyed_moment = *moment;
	struct span *span;

	if (work->span)
		end_turn(keyed, work, moment->time_ns);
	work->id = work_id(moment->gate, moment->tid);
	work->tid = moment->tid;
	work->is_suspended = false;
	g_hash_table_add(keyed->working, work);
	keyed_moment.key = work->key;
	if (work->span)
		tell_of_work(keyed, work, moment->time_ns, false);
	else if ((span = (struct span *)*find_key(keyed, &keyed_moment)))
		join(keyed, span, moment);
}

static void replay_work(struct gp_keyed *keyed, const struct gp_key_moment *moment)
{
	struct work *work = find_work(keyed, moment->gate, moment->tid);
	struct work *suspended =
		moment->outcome == GP_SPAN_OPEN
			? NULL
			: g_hash_table_lookup(keyed->suspended,
					      &(uint64_t){ work_id(moment->gate, moment->call) });
	bool starts = moment->outcome == GP_SPAN_OPEN ||
		      (moment->outcome == GP_SPAN_RESUMED && suspended);

	if (moment->outcome == GP_SPAN_SUSPENDED && work && work->call == moment->call) {
		suspend_work(keyed, work, moment);
	} else if (moment->outcome < GP_SPAN_SUSPENDED && suspended) {
		leave(keyed, suspended, moment);
		g_hash_table_remove(keyed->suspended, suspended);
	} else if (work && (starts || moment->outcome < GP_SPAN_SUSPENDED)) {
		/* At a start too: the end of the thread's last call then went untold. */
		leave(keyed, work, moment);
		g_hash_table_remove(keyed->working, work);
	}
	if (!starts)
		return;
	if (suspended) {
		g_hash_table_steal(keyed->suspended, suspended);
		work = suspended;
	} else {
		work = g_new(struct work, 1);
		*work = (struct work){ .key = moment->key, .call = moment->call };
	}
	start_work(keyed, work, moment);
}

static void replay_on(struct gp_keyed *keyed, struct gp_key_moment *moment)
{
	const struct gp_keying *keying = &gate_at(keyed, moment->gate)->keying;
	struct gate_state *state = state_of(keyed, keying->gate);
	struct gp_open_key **link = find_key(keyed, moment);
	struct gp_tally_row *row = state->row;
	struct span *span;

	if (*link) {
		row->overlapped++;
		return;
	}
	if (keyed->open.count == GP_MAX_OPEN_KEYS) {
		row->missed++;
		gp_tally_note(keyed->sums, keying->gate,
			      "at most %d keys can be open at once; further spans are missed",
			      GP_MAX_OPEN_KEYS);
		return;
	}
	span = g_steal_pointer(&keyed->spare) ?: g_new(struct span, 1);
	*span = (struct span){ { moment->key, keying->gate, moment->pid },
			       moment->tid,
			       moment->cpu,
			       .open_ns = moment->time_ns };
	state->numbered++;
	if (gp_select_opening(&keying->options->selection, &state->selected)) {
		span->number = state->numbered;
		span->captured = g_steal_pointer(&moment->data);
	} else {
		row->rejected++;
	}
	gp_open_keys_add(&keyed->open, link, &span->id);
	join(keyed, span, moment);
}

static void end_span(struct gp_keyed *keyed, struct span *span, enum gp_outcome outcome,
		     uint64_t time_ns)
{
	span->outcome = outcome;
	span->close_ns = time_ns;
	if (!span->workers)
		finish(keyed, span, span->tid);
}

/* A key that is not open was turned down by --if, or opened before the run began. */
static void replay_off(struct gp_keyed *keyed, const struct gp_key_moment *moment)
{
	struct gp_open_key **link = find_key(keyed, moment);
	struct span *span;

	if (!*link)
		return;
	span = (struct span *)gp_open_keys_remove(&keyed->open, link);
	span->trap_ns = moment->trap_ns;
	end_span(keyed, span, GP_SPAN_CLOSED, moment->time_ns);
}

void gp_keyed_advance(struct gp_keyed *keyed, uint64_t until_ns)
{
	size_t count = 0;
	struct gp_key_moment *moments =
		keyed ? gp_key_queue_take(keyed->queue, until_ns, &count) : NULL;

	for (size_t i = 0; i < count; i++) {
		enum gp_key_role role = gate_at(keyed, moments[i].gate)->keying.role;

		if (role == GP_KEY_OPENS)
			replay_on(keyed, &moments[i]);
		else if (role == GP_KEY_CLOSES)
			replay_off(keyed, &moments[i]);
		else
			replay_work(keyed, &moments[i]);
		if (moments[i].data)
			g_free(moments[i].data);
	}
}

void gp_keyed_cut(struct gp_keyed *keyed, enum gp_outcome outcome)
{
	struct gp_key_moment now = { gp_now_ns() };
	GHashTableIter next;
	void *item;

	if (!keyed)
		return;
	gp_keyed_advance(keyed, UINT64_MAX);
	g_hash_table_iter_init(&next, keyed->working);
	while (g_hash_table_iter_next(&next, &item, NULL))
		leave(keyed, item, &now);
	g_hash_table_remove_all(keyed->working);
	g_hash_table_iter_init(&next, keyed->suspended);
	while (g_hash_table_iter_next(&next, &item, NULL))
		leave(keyed, item, &now);
	g_hash_table_remove_all(keyed->suspended);
	for (struct gp_open_key *key = gp_open_keys_clear(&keyed->open), *later; key; key = later) {
		later = key->next;
		end_span(keyed, (struct span *)key, outcome, now.time_ns);
	}
}

bool gp_keyed_spent(const struct gp_keyed *keyed)
{
	for (unsigned i = 0; keyed && i < keyed->gates->len; i++) {
		const struct gp_keying *keying = &gate_at(keyed, i)->keying;

		if (keying->role &&
		    !gp_selection_is_spent(&keying->options->selection,
					   state_of(keyed, keying->gate)->selected.taken))
			return false;
	}
	return true;
}

void gp_keyed_snapshot(const struct gp_keyed *keyed, struct gp_tally *tally)
{
	if (keyed)
		gp_keyed_publish(keyed->plan, keyed->sums, keyed->brief_hits, tally);
}
