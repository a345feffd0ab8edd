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
#include "run/collect.h"
#include "run/keyed_counts.h"

#include <string.h>

/* A record that waits for its turn. */
struct moment {
	uint64_t time_ns, key;
	uint64_t wall_ns; /* of a call of --work */
	uint32_t gate, pid, tid, cpu;
	enum gp_outcome outcome;
	void *data; /* the captured values of an --on, or the counts of a --work; or NULL */
};

struct span {
	uint64_t key;
	uint32_t gate, pid; /* with the key, these identify it */
	uint32_t tid, cpu;  /* of its --on */
	enum gp_outcome outcome;
	unsigned workers;
	uint64_t number; /* 0 if --skip, --every or --calls turned it down as it opened */
	uint64_t open_ns, close_ns, worked_ns;
	struct gp_captured *captured; /* or NULL */
	uint64_t *counts; /* by event, the first being the time paused; NULL before any work */
};

/* A call of --work that has not returned. */
struct work {
	uint64_t id; /* see work_id() */
	uint64_t key;
	uint32_t tid;
	uint64_t joined_ns;
	struct span *span; /* or NULL, while its key is not open */
};

struct gate_state {
	struct gp_selection_state selected;
	uint64_t numbered;
	unsigned first_work, n_works; /* its helpers for --work, which are consecutive gates */
};

struct gp_keyed {
	const struct gp_plan *plan;
	gp_span_fn *take_span;
	void *context;
	GArray *queue;	     /* struct moment */
	GHashTable *latest;  /* tid -> the time of its last record in the queue */
	GHashTable *open;    /* struct span */
	GHashTable *working; /* struct work */
	GArray *gates;	     /* struct gate_state, by the plan's gates */
	struct gp_tally *sums;
};

static const struct gp_gate *gate_at(const struct gp_keyed *keyed, uint32_t index)
{
	return keyed->plan->gates->pdata[index];
}

static struct gate_state *state_of(const struct gp_keyed *keyed, uint32_t gate)
{
	return &g_array_index(keyed->gates, struct gate_state, gate);
}

static guint hash_span(const void *pointer)
{
	const struct span *span = pointer;

	return (span->key ^ (uint64_t)span->pid << 40 ^ span->gate) * 0x9e3779b97f4a7c15 >> 32;
}

static gboolean same_span(const void *left, const void *right)
{
	const struct span *a = left, *b = right;

	return a->key == b->key && a->gate == b->gate && a->pid == b->pid;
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
		.queue = g_array_new(FALSE, FALSE, sizeof(struct moment)),
		.latest = g_hash_table_new(NULL, NULL),
		.open = g_hash_table_new(hash_span, same_span),
		.working = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
		.gates = g_array_new(FALSE, TRUE, sizeof(struct gate_state)),
		.sums = gp_tally_new(plan),
	};
	g_array_set_size(keyed->gates, plan->gates->len);
	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_keying *keying = &gate_at(keyed, i)->keying;

		if (keying->role)
			gp_tally_row(keyed->sums, keying->gate, NULL);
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
	g_array_unref(keyed->queue);
	g_hash_table_unref(keyed->latest);
	g_hash_table_unref(keyed->open);
	g_hash_table_unref(keyed->working);
	g_array_unref(keyed->gates);
	gp_tally_free(keyed->sums);
	g_free(keyed);
}

/* False where the key could not be read. Text is known by its 64-bit FNV-1a hash. */
static bool read_key(const struct gp_gate *gate, const struct gp_captured *captured, uint64_t *key)
{
	const struct gp_capture *capture = &gate->rules.captures[gate->keying.slot];
	const struct gp_string *string;

	if (!captured || captured->unreadable >> gate->keying.slot & 1)
		return false;
	if (!capture->string) {
		*key = gp_extend(captured->slots[gate->keying.slot], capture->size,
				 capture->is_signed);
		return true;
	}
	string = &captured->strings[capture->string_slot];
	*key = 0xcbf29ce484222325;
	for (size_t i = 0; i <= GP_STRING_BYTES && string->text[i]; i++)
		*key = (*key ^ (uint8_t)string->text[i]) * 0x100000001b3;
	return !string->unreadable;
}

static struct gp_captured *keep_values(const struct gp_keyed *keyed,
				       const struct gp_span_record *record)
{
	const struct gp_plan *plan = keyed->plan;
	/* It is read by the rules of the gate that stands for the span. */
	const struct gp_gate *gate = gate_at(keyed, gate_at(keyed, record->gate)->keying.gate);

	if (!plan->top && !plan->spec->spans_path && !plan->samples && !(plan->by & GP_BY_VALUE))
		return NULL;
	return g_memdup2(record->captured,
			 offsetof(struct gp_captured, strings) +
				 gate->rules.n_strings * sizeof(struct gp_string));
}

static void count_unreadable(struct gp_keyed *keyed, const struct gp_gate *gate)
{
	struct gp_tally_row *row = gp_tally_row(keyed->sums, gate->keying.gate, NULL);

	if (gate->keying.role == GP_KEY_OPENS)
		row->missed++;
	for (unsigned i = 1; gate->keying.role == GP_KEY_WORKS && i < row->n_counts; i++)
		row->counts[i].reason = "the key was unreadable in some calls of --work";
	gp_tally_note(keyed->sums, gate->keying.gate, "the key was sometimes unreadable at %s",
		      gate->keying.is_helper ? gate->name : "--on");
}

void gp_keyed_take(struct gp_keyed *keyed, const struct gp_span_record *record)
{
	const struct gp_gate *gate = gate_at(keyed, record->gate);
	bool works = gate->keying.role == GP_KEY_WORKS;
	bool ends_work = works && record->outcome != GP_SPAN_OPEN;
	void *thread = GUINT_TO_POINTER(record->tid);
	struct moment moment = {
		.time_ns = ends_work ? record->close_ns : record->open_ns,
		.wall_ns = record->close_ns - MIN(record->open_ns, record->close_ns),
		.gate = record->gate,
		.pid = record->pid,
		.tid = record->tid,
		.cpu = record->cpu,
		.outcome = record->outcome,
	};

	if (!works && record->outcome != GP_SPAN_CLOSED)
		return;
	if (!ends_work && !read_key(gate, record->captured, &moment.key)) {
		count_unreadable(keyed, gate);
		return;
	}
	if (gate->keying.role == GP_KEY_OPENS)
		moment.data = keep_values(keyed, record);
	else if (ends_work && record->outcome == GP_SPAN_CLOSED)
		moment.data =
			g_memdup2(record->counts, keyed->plan->events->len * sizeof(uint64_t));
	/* A thread's records keep their order, even where an engine has just adjusted its clock. */
	moment.time_ns =
		MAX(moment.time_ns, GPOINTER_TO_SIZE(g_hash_table_lookup(keyed->latest, thread)));
	g_hash_table_insert(keyed->latest, thread, GSIZE_TO_POINTER(moment.time_ns));
	g_array_append_val(keyed->queue, moment);
}

static struct gp_span_record record_of(const struct span *span, enum gp_outcome outcome)
{
	return (struct gp_span_record){
		.outcome = outcome,
		.gate = span->gate,
		.span = span->number,
		.pid = span->pid,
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
	const struct gp_gate_spec *options = gate_at(keyed, span->gate)->keying.options;
	struct gp_tally_row *row = gp_tally_row(keyed->sums, span->gate, NULL);
	struct gp_span_record record = record_of(span, span->outcome);
	uint64_t counts[GP_MAX_EVENTS] = { 0 };
	uint64_t wall_ns = span->close_ns - MIN(span->open_ns, span->close_ns);

	for (unsigned i = 0; i < keyed->plan->events->len; i++)
		counts[i] = span->counts	       ? span->counts[i]
			    : i && !options->work->len ? GP_NOT_MEASURED
						       : 0;
	counts[0] = wall_ns - MIN(counts[0], wall_ns);
	record.counts = counts;
	record.queued_ns = wall_ns - MIN(span->worked_ns, wall_ns);
	if (span->number && record.outcome == GP_SPAN_CLOSED) {
		if (gp_select_closing(&options->selection, &state_of(keyed, span->gate)->selected,
				      counts[0]))
			gp_keyed_count(keyed->plan, keyed->sums, &record);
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
	g_free(span->captured);
	g_free(span->counts);
	g_free(span);
}

/* Tells a recording which span a thread's samples belong to. */
static void tell_of_work(struct gp_keyed *keyed, const struct work *work, uint64_t time_ns,
			 bool ends)
{
	struct gp_span_record record = record_of(work->span, GP_SPAN_OPEN);

	record.tid = work->tid;
	record.open_ns = record.close_ns = time_ns;
	record.ends_work = ends;
	if (keyed->plan->samples)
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
static void join(struct gp_keyed *keyed, struct span *span, const struct moment *moment)
{
	const struct gate_state *state = state_of(keyed, span->gate);
	struct work *idle = NULL;

	for (unsigned i = 0; i < state->n_works && span->number; i++) {
		struct work *work = find_work(keyed, state->first_work + i, moment->tid);

		if (work && work->span == span)
			return;
		if (work && !work->span && work->key == span->key && !idle)
			idle = work;
	}
	if (!idle)
		return;
	idle->span = span;
	idle->joined_ns = moment->time_ns;
	span->workers++;
	tell_of_work(keyed, idle, moment->time_ns, false);
}

/* `end` has no counts where the call was cut short. */
static void add_work(const struct gp_keyed *keyed, struct span *span, const struct moment *end)
{
	const uint64_t *counts = end->data;

	if (!span->counts)
		span->counts = g_new0(uint64_t, keyed->plan->events->len);
	if (counts && gate_at(keyed, span->gate)->paused_by)
		span->counts[0] += end->wall_ns - MIN(counts[0], end->wall_ns);
	for (unsigned i = 1; i < keyed->plan->events->len; i++)
		span->counts[i] = !counts || counts[i] == GP_NOT_MEASURED ||
						  span->counts[i] == GP_NOT_MEASURED
					  ? GP_NOT_MEASURED
					  : span->counts[i] + counts[i];
}

static void leave(struct gp_keyed *keyed, struct work *work, const struct moment *end)
{
	struct span *span = work->span;
	uint64_t until_ns;

	if (!span)
		return;
	until_ns = span->outcome == GP_SPAN_OPEN ? end->time_ns : span->close_ns;
	span->worked_ns += until_ns - MIN(work->joined_ns, until_ns);
	add_work(keyed, span, end);
	tell_of_work(keyed, work, end->time_ns, true);
	work->span = NULL;
	if (!--span->workers && span->outcome != GP_SPAN_OPEN)
		finish(keyed, span, work->tid);
}

static struct span *find_span(const struct gp_keyed *keyed, const struct moment *moment)
{
	struct span wanted = { moment->key, gate_at(keyed, moment->gate)->keying.gate,
			       moment->pid };

	return g_hash_table_lookup(keyed->open, &wanted);
}

static void replay_work(struct gp_keyed *keyed, const struct moment *moment)
{
	struct work *work = find_work(keyed, moment->gate, moment->tid);
	struct span *span;

	/* At an opening too: the end of the thread's last call then went untold. */
	if (work) {
		leave(keyed, work, moment);
		g_hash_table_remove(keyed->working, work);
	}
	if (moment->outcome != GP_SPAN_OPEN)
		return;
	work = g_new(struct work, 1);
	*work = (struct work){ work_id(moment->gate, moment->tid), moment->key, moment->tid };
	g_hash_table_add(keyed->working, work);
	span = find_span(keyed, moment);
	if (span)
		join(keyed, span, moment);
}

static void replay_on(struct gp_keyed *keyed, struct moment *moment)
{
	const struct gp_keying *keying = &gate_at(keyed, moment->gate)->keying;
	struct gp_tally_row *row = gp_tally_row(keyed->sums, keying->gate, NULL);
	struct gate_state *state = state_of(keyed, keying->gate);
	struct span *span;

	if (find_span(keyed, moment)) {
		row->overlapped++;
		return;
	}
	if (g_hash_table_size(keyed->open) == GP_MAX_OPEN_KEYS) {
		row->missed++;
		gp_tally_note(keyed->sums, keying->gate,
			      "at most %d keys can be open at once; further spans are missed",
			      GP_MAX_OPEN_KEYS);
		return;
	}
	span = g_new(struct span, 1);
	*span = (struct span){ moment->key, keying->gate, moment->pid,
			       moment->tid, moment->cpu,  .open_ns = moment->time_ns };
	state->numbered++;
	if (gp_select_opening(&keying->options->selection, &state->selected)) {
		span->number = state->numbered;
		span->captured = g_steal_pointer(&moment->data);
	} else {
		row->rejected++;
	}
	g_hash_table_add(keyed->open, span);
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
static void replay_off(struct gp_keyed *keyed, const struct moment *moment)
{
	struct span *span = find_span(keyed, moment);

	if (!span)
		return;
	g_hash_table_remove(keyed->open, span);
	end_span(keyed, span, GP_SPAN_CLOSED, moment->time_ns);
}

static int by_time(const void *left, const void *right)
{
	const struct moment *a = left, *b = right;

	return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

void gp_keyed_advance(struct gp_keyed *keyed, uint64_t until_ns)
{
	unsigned done = 0;

	if (!keyed || !keyed->queue->len)
		return;
	/* The sort is stable, which keeps the order of records that one hit made. */
	g_array_sort(keyed->queue, by_time);
	for (; done < keyed->queue->len; done++) {
		struct moment *moment = &g_array_index(keyed->queue, struct moment, done);
		enum gp_key_role role = gate_at(keyed, moment->gate)->keying.role;

		if (moment->time_ns >= until_ns)
			break;
		if (role == GP_KEY_OPENS)
			replay_on(keyed, moment);
		else if (role == GP_KEY_CLOSES)
			replay_off(keyed, moment);
		else
			replay_work(keyed, moment);
		g_free(moment->data);
	}
	g_array_remove_range(keyed->queue, 0, done);
	g_hash_table_remove_all(keyed->latest);
	for (unsigned i = 0; i < keyed->queue->len; i++) {
		const struct moment *moment = &g_array_index(keyed->queue, struct moment, i);

		g_hash_table_insert(keyed->latest, GUINT_TO_POINTER(moment->tid),
				    GSIZE_TO_POINTER(moment->time_ns));
	}
}

void gp_keyed_cut(struct gp_keyed *keyed, enum gp_outcome outcome)
{
	struct moment now = { gp_now_ns() };
	GHashTableIter next;
	void *item;

	if (!keyed)
		return;
	gp_keyed_advance(keyed, UINT64_MAX);
	g_hash_table_iter_init(&next, keyed->working);
	while (g_hash_table_iter_next(&next, &item, NULL))
		leave(keyed, item, &now);
	g_hash_table_remove_all(keyed->working);
	g_hash_table_iter_init(&next, keyed->open);
	while (g_hash_table_iter_next(&next, &item, NULL)) {
		g_hash_table_iter_remove(&next);
		end_span(keyed, item, outcome, now.time_ns);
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
		gp_keyed_publish(keyed->plan, keyed->sums, tally);
}
