/*
 * An engine in the kernel marks each sample with its spans. One in the target only tells of
 * openings and closings, so each thread's are replayed here, up to the time of its next sample.
 * A keyed span is open on a thread while that is in its --work, and ends on its own. The span of a
 * coroutine is open on a thread while that runs it.
 */
#include "record/spans.h"

#include "run/collect.h"

#include <string.h>

struct change {
	enum gp_outcome outcome;
	bool ends_work;
	uint32_t gate, pid, cpu, n_shown;
	uint64_t number, open_ns, time_ns, duration_ns, queued_ns, parked_ns;
	GString *shown;
};

struct opening {
	uint32_t gate, pid, cpu;
	uint64_t number, time_ns;
};

struct thread {
	uint32_t tid;
	GArray *changes; /* struct change, in the order that they happened */
	unsigned next;
	GArray *open; /* struct opening, outermost first */
};

struct gp_spans {
	const struct gp_plan *plan;
	struct gp_spans_listener listener;
	GHashTable *threads; /* by tid: those with changes queued or spans open */
	struct thread *recent;
	GHashTable *sampled; /* struct gp_sampled_span: the open ones, each with a reference */
	size_t queued;
	bool by_time;
};

static unsigned span_hash(const void *data)
{
	const struct gp_sampled_span *span = data;

	return (span->number * 31 + span->gate) * 31 + span->owner;
}

static gboolean span_equal(const void *left, const void *right)
{
	const struct gp_sampled_span *a = left, *b = right;

	return a->number == b->number && a->gate == b->gate && a->owner == b->owner;
}

static void drop_text(GString *text)
{
	if (text)
		g_string_free(text, true);
}

static void thread_free(void *data)
{
	struct thread *thread = data;

	for (unsigned i = thread->next; i < thread->changes->len; i++)
		drop_text(g_array_index(thread->changes, struct change, i).shown);
	g_array_unref(thread->changes);
	g_array_unref(thread->open);
	g_free(thread);
}

struct gp_spans *gp_spans_new(const struct gp_plan *plan, const struct gp_spans_listener *listener)
{
	struct gp_spans *spans = g_new0(struct gp_spans, 1);

	spans->plan = plan;
	spans->listener = *listener;
	spans->threads = g_hash_table_new_full(NULL, NULL, NULL, thread_free);
	spans->sampled = g_hash_table_new(span_hash, span_equal);
	return spans;
}

void gp_spans_free(struct gp_spans *spans)
{
	if (!spans)
		return;
	gp_spans_abandon(spans);
	g_hash_table_unref(spans->sampled);
	g_hash_table_unref(spans->threads);
	g_free(spans);
}

void gp_spans_release(struct gp_spans *spans, struct gp_sampled_span *span)
{
	if (--span->references)
		return;
	spans->listener.forgotten(spans->listener.context, span);
	drop_text(span->shown);
	g_free(span);
}

static const struct gp_gate *gate_of(const struct gp_spans *spans, uint32_t gate)
{
	return spans->plan->gates->pdata[gate];
}

static void keep_shown(const struct gp_gate *gate, const struct gp_span_record *record,
		       struct change *change)
{
	g_autoptr(GArray) labels = gp_labels_new();

	gp_labels_add_shown(labels, gate, record->captured);
	for (unsigned i = 0; i < labels->len; i++) {
		const struct gp_label *label = &g_array_index(labels, struct gp_label, i);

		if (!label->text)
			continue;
		if (!change->shown)
			change->shown = g_string_new(NULL);
		g_string_append_len(change->shown, label->name, (gssize)strlen(label->name) + 1);
		g_string_append_len(change->shown, label->text, (gssize)strlen(label->text) + 1);
		change->n_shown++;
	}
}

static struct thread *thread_for(struct gp_spans *spans, uint32_t tid)
{
	struct thread *thread = spans->recent;

	if (!thread || thread->tid != tid)
		thread = g_hash_table_lookup(spans->threads, GUINT_TO_POINTER(tid));
	if (!thread) {
		thread = g_new0(struct thread, 1);
		thread->tid = tid;
		thread->changes = g_array_new(false, false, sizeof(struct change));
		thread->open = g_array_new(false, false, sizeof(struct opening));
		g_hash_table_insert(spans->threads, GUINT_TO_POINTER(tid), thread);
	}
	return spans->recent = thread;
}

static bool is_keyed(const struct gp_spans *spans, uint32_t gate)
{
	return gate_of(spans, gate)->keying.role != GP_KEY_NONE;
}

/* Keyed spans are told of only once they are paired, when other gates' later changes are in. */
static void insert(const struct gp_spans *spans, struct thread *thread, const struct change *change)
{
	unsigned at = thread->changes->len;

	for (; at > thread->next && is_keyed(spans, change->gate); at--) {
		const struct change *before =
			&g_array_index(thread->changes, struct change, at - 1);

		if (is_keyed(spans, before->gate) || before->time_ns <= change->time_ns)
			break;
	}
	g_array_insert_vals(thread->changes, at, change, 1);
}

size_t gp_spans_queue(struct gp_spans *spans, const struct gp_span_record *record)
{
	bool moves = record->outcome >= GP_SPAN_SUSPENDED;
	bool opens = record->outcome == GP_SPAN_OPEN || moves;
	struct change change = {
		.outcome = moves ? GP_SPAN_OPEN : record->outcome,
		.ends_work = record->ends_work || record->outcome == GP_SPAN_SUSPENDED,
		.queued_ns = record->queued_ns,
		.parked_ns = record->parked_ns,
		.gate = record->gate,
		.pid = record->pid,
		.cpu = record->cpu,
		.number = record->span,
		.open_ns = record->open_ns,
		.time_ns = record->outcome == GP_SPAN_OPEN ? record->open_ns : record->close_ns,
	};

	if (record->gate >= spans->plan->gates->len)
		return spans->queued;
	if (!opens)
		change.duration_ns = record->counts && record->counts[0] != GP_NOT_MEASURED
					     ? record->counts[0]
					     : record->close_ns - record->open_ns;
	if (!opens && record->outcome != GP_SPAN_REJECTED &&
	    gate_of(spans, record->gate)->shown_as[0])
		keep_shown(gate_of(spans, record->gate), record, &change);
	insert(spans, thread_for(spans, record->tid), &change);
	return ++spans->queued;
}

static void end(struct gp_spans *spans, struct gp_sampled_span *span)
{
	g_hash_table_remove(spans->sampled, span);
	spans->listener.ended(spans->listener.context, span);
	gp_spans_release(spans, span);
}

static void close_sampled(struct gp_spans *spans, uint32_t tid, struct change *change)
{
	bool keyed = is_keyed(spans, change->gate);
	struct gp_sampled_span key = { change->gate, spans->by_time && !keyed ? change->pid : 0,
				       change->number };
	struct gp_sampled_span *span = g_hash_table_lookup(spans->sampled, &key);

	if (!span && (spans->plan->spec->waits || keyed) &&
	    gate_of(spans, change->gate)->guard < 0) {
		span = g_memdup2(&key, sizeof(key));
		span->references = 1;
	}
	if (!span) {
		drop_text(change->shown);
		return;
	}
	span->outcome = change->outcome;
	span->pid = change->pid;
	span->tid = tid;
	span->cpu = change->cpu;
	span->open_ns = change->open_ns;
	span->close_ns = change->time_ns;
	span->duration_ns = change->duration_ns;
	span->queued_ns = change->queued_ns;
	span->parked_ns = change->parked_ns;
	span->shown = change->shown;
	span->n_shown = change->n_shown;
	end(spans, span);
}

static void apply(struct gp_spans *spans, struct thread *thread, struct change *change)
{
	struct opening opening = { change->gate, change->pid, change->cpu, change->number,
				   change->open_ns };
	/* A span that was parked can end on a thread where another of its gate is running. */
	bool ends_any = change->outcome == GP_SPAN_OPEN || !spans->plan->follows_coroutines ||
			gate_of(spans, change->gate)->guard >= 0;

	if (change->outcome != GP_SPAN_OPEN && is_keyed(spans, change->gate)) {
		close_sampled(spans, thread->tid, change);
		return;
	}
	/* A thread has one span of a gate at a time, even if the end of the last went untold. */
	for (unsigned i = thread->open->len; i--;) {
		const struct opening *open = &g_array_index(thread->open, struct opening, i);

		if (open->gate == change->gate && (ends_any || open->number == change->number)) {
			g_array_remove_index(thread->open, i);
			break;
		}
	}
	if (change->ends_work)
		return;
	if (change->outcome == GP_SPAN_OPEN)
		g_array_append_val(thread->open, opening);
	else
		close_sampled(spans, thread->tid, change);
}

static void replay(struct gp_spans *spans, struct thread *thread, uint64_t until_ns)
{
	for (; thread->next < thread->changes->len; thread->next++) {
		struct change *change =
			&g_array_index(thread->changes, struct change, thread->next);

		if (change->time_ns >= until_ns)
			break;
		apply(spans, thread, change);
		spans->queued--;
	}
}

bool gp_spans_any_open(const struct gp_spans *spans, uint32_t tid)
{
	const struct thread *thread = g_hash_table_lookup(spans->threads, GUINT_TO_POINTER(tid));

	return thread && thread->open->len;
}

bool gp_spans_open_at(struct gp_spans *spans, uint32_t tid, uint64_t time_ns)
{
	struct thread *thread = g_hash_table_lookup(spans->threads, GUINT_TO_POINTER(tid));

	if (thread)
		replay(spans, thread, time_ns);
	return thread && thread->open->len;
}

void gp_spans_advance(struct gp_spans *spans, uint64_t until_ns)
{
	struct thread *thread;
	GHashTableIter next;

	spans->recent = NULL;
	g_hash_table_iter_init(&next, spans->threads);
	while (g_hash_table_iter_next(&next, NULL, (void **)&thread)) {
		replay(spans, thread, until_ns);
		g_array_remove_range(thread->changes, 0, thread->next);
		thread->next = 0;
		if (!thread->changes->len && !thread->open->len)
			g_hash_table_iter_remove(&next);
	}
}

static void cut_short(struct gp_spans *spans, struct thread *thread, uint64_t time_ns)
{
	replay(spans, thread, time_ns);
	while (thread->open->len) {
		const struct opening *last =
			&g_array_index(thread->open, struct opening, thread->open->len - 1);
		struct change change = {
			.outcome = is_keyed(spans, last->gate) ? GP_SPAN_OPEN : GP_SPAN_UNCLOSED,
			.ends_work = is_keyed(spans, last->gate),
			.gate = last->gate,
			.pid = last->pid,
			.cpu = last->cpu,
			.number = last->number,
			.open_ns = last->time_ns,
			.time_ns = time_ns,
			.duration_ns = time_ns - MIN(last->time_ns, time_ns),
		};

		apply(spans, thread, &change);
	}
}

void gp_spans_cut_short(struct gp_spans *spans, uint32_t tid, uint64_t time_ns)
{
	struct thread *thread = g_hash_table_lookup(spans->threads, GUINT_TO_POINTER(tid));
	GHashTableIter next;

	if (thread) {
		cut_short(spans, thread, time_ns);
	} else if (!tid) {
		g_hash_table_iter_init(&next, spans->threads);
		while (g_hash_table_iter_next(&next, NULL, (void **)&thread))
			cut_short(spans, thread, time_ns);
	}
}

void gp_spans_abandon(struct gp_spans *spans)
{
	g_autoptr(GList) open = g_hash_table_get_keys(spans->sampled);

	for (GList *link = open; link; link = link->next)
		end(spans, link->data);
}

static void place_in(struct gp_spans *spans, struct gp_sampled_span key,
		     struct gp_sample_place *placement)
{
	struct gp_sampled_span *span = g_hash_table_lookup(spans->sampled, &key);

	if (!span) {
		const struct gp_gate *gate = gate_of(spans, key.gate);

		span = g_memdup2(&key, sizeof(key));
		span->references = 1;
		span->may_be_rejected =
			gate->keying.role
				? gp_selection_may_reject_at_close(&gate->keying.options->selection)
				: gp_rules_may_reject_at_close(&gate->rules);
		g_hash_table_add(spans->sampled, span);
	}
	placement->spans[placement->n_spans++] = span;
}

void gp_spans_place_by_time(struct gp_spans *spans, uint32_t tid, uint64_t time_ns,
			    struct gp_sample_place *placement)
{
	struct thread *thread = g_hash_table_lookup(spans->threads, GUINT_TO_POINTER(tid));
	uint64_t guards = 0;

	spans->by_time = true;
	if (!thread)
		return;
	replay(spans, thread, time_ns);

	const struct opening *open = (const struct opening *)thread->open->data;

	for (unsigned i = thread->open->len; i--;) {
		if (gate_of(spans, open[i].gate)->guard >= 0)
			guards |= 1ull << gate_of(spans, open[i].gate)->guard;
	}
	for (unsigned i = thread->open->len; i-- && placement->n_spans < GP_MARK_SPANS;) {
		const struct gp_gate *gate = gate_of(spans, open[i].gate);

		if (gate->guard < 0 && !(gate->paused_by & guards))
			place_in(spans,
				 (struct gp_sampled_span){ open[i].gate,
							   gate->keying.role ? 0 : open[i].pid,
							   open[i].number },
				 placement);
	}
}

/* A mark names the call of --work, and the thread's changes say which keyed span that is for. */
static void place_in_keyed(struct gp_spans *spans, uint32_t gate, uint32_t tid,
			   struct gp_sample_place *placement)
{
	struct thread *thread = g_hash_table_lookup(spans->threads, GUINT_TO_POINTER(tid));

	for (unsigned i = 0; i < placement->n_spans; i++)
		if (placement->spans[i]->gate == gate)
			return;
	for (unsigned i = 0; thread && i < thread->open->len; i++) {
		const struct opening *open = &g_array_index(thread->open, struct opening, i);

		if (open->gate == gate)
			place_in(spans, (struct gp_sampled_span){ gate, 0, open->number },
				 placement);
	}
}

void gp_spans_place_by_mark(struct gp_spans *spans, uint32_t tid, uint64_t time_ns,
			    const struct gp_mark *mark, struct gp_sample_place *placement)
{
	if (spans->plan->wants_openings)
		gp_spans_open_at(spans, tid, time_ns);
	for (const struct gp_mark_span *in = mark->spans; in < mark->spans + mark->n_spans; in++) {
		const struct gp_keying *keying = in->gate < spans->plan->gates->len
							 ? &gate_of(spans, in->gate)->keying
							 : NULL;

		if (keying && !keying->role)
			place_in(spans, (struct gp_sampled_span){ in->gate, 0, in->number },
				 placement);
		else if (keying && keying->role == GP_KEY_WORKS)
			place_in_keyed(spans, keying->gate, tid, placement);
	}
	placement->stepped = mark->stepped;
}

uint64_t gp_spans_held_since(const struct gp_spans *spans)
{
	const struct gp_sampled_span *span;
	uint64_t oldest_ns = UINT64_MAX;
	GHashTableIter next;

	g_hash_table_iter_init(&next, spans->sampled);
	while (g_hash_table_iter_next(&next, (void **)&span, NULL))
		if (span->held)
			oldest_ns = MIN(oldest_ns, span->held_since_ns);
	return oldest_ns;
}
