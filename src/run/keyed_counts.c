#include "run/keyed_counts.h"

#include "pmu/soft.h"
#include "run/collect.h"

#define NO_WORK "a span with --key has no thread: --work POINT says where its events are counted"
#define UNSEEN "some points of this gate fired unseen, so a span may have another's start or end"
#define PART_COUNTED "some calls of --work were not counted from start to end"

static const struct gp_gate *gate_at(const struct gp_plan *plan, uint32_t index)
{
	return plan->gates->pdata[index];
}

static bool stands_for_keys(const struct gp_plan *plan, uint32_t index)
{
	return index < plan->gates->len && gate_at(plan, index)->keying.role &&
	       !gate_at(plan, index)->keying.is_helper;
}

static void add_span(const struct gp_plan *plan, struct gp_tally_row *row, const uint64_t *counts)
{
	const struct gp_gate *gate = gate_at(plan, row->gate);
	unsigned n_events = gate->keying.options->work->len ? plan->events->len : 1;

	row->spans++;
	for (unsigned i = 0; i < n_events; i++) {
		const struct gp_event *event = plan->events->pdata[i];
		bool is_time = !i || event->kind == GP_EVENT_CLOCK;
		struct gp_tally_count *count = &row->counts[i];
		struct gp_bucket bucket = { 0, 1, counts[i] };

		if (!(gate->rules.events >> i & 1))
			continue;
		if (counts[i] == GP_NOT_MEASURED) {
			count->reason = PART_COUNTED;
			continue;
		}
		count->counted = true;
		count->raw += counts[i];
		count->total += counts[i];
		if (!count->per_span)
			count->per_span = gp_histogram_new();
		bucket.floor =
			gp_bucket_floor(counts[i], is_time ? GP_EXACT_TIMES : GP_EXACT_COUNTS);
		gp_histogram_add(count->per_span, bucket, counts[i], counts[i]);
	}
}

/* The target may have left it with no NUL. */
static const char *intern_text(const struct gp_string *string)
{
	g_autofree char *text = g_strndup(string->text, GP_STRING_BYTES + 1);

	return g_intern_string(text);
}

/* A row is found by its strings' hashes, so only one that may be new needs `with_texts`. */
static struct gp_tally_key row_key_of(const struct gp_plan *plan, const struct gp_span_record *span,
				      bool with_texts)
{
	const struct gp_rules *rules = &gate_at(plan, span->gate)->rules;
	struct gp_tally_key key = {
		.pid = plan->by & (GP_BY_PROCESS | GP_BY_THREAD) ? span->pid : 0,
		.tid = plan->by & GP_BY_THREAD ? span->tid : 0,
		.cpu = plan->by & GP_BY_CPU ? span->cpu : 0,
	};

	for (unsigned i = 0; i < GP_MAX_BY_VALUES && span->captured; i++) {
		unsigned slot = rules->by_slots[i];
		const struct gp_capture *capture;

		if (slot == GP_NO_SLOT)
			continue;
		capture = &rules->captures[slot];
		if (span->captured->unreadable >> slot & 1) {
			key.unreadable |= 1U << i;
			continue;
		}
		if (capture->string && with_texts)
			key.texts[i] = intern_text(&span->captured->strings[capture->string_slot]);
		key.values[i] =
			gp_extend(span->captured->slots[slot], capture->size, capture->is_signed);
	}
	return key;
}

void gp_keyed_count(const struct gp_plan *plan, struct gp_tally *sums, struct gp_tally_row *row,
		    const struct gp_span_record *span)
{
	struct gp_tally_key key;

	add_span(plan, row, span->counts);
	if (!plan->by)
		return;
	key = row_key_of(plan, span, sums->rows->len < GP_MAX_KEYS);
	if (sums->rows->len < GP_MAX_KEYS || gp_tally_find(sums, span->gate, &key))
		add_span(plan, gp_tally_row(sums, span->gate, &key), span->counts);
	else
		gp_tally_note(sums, GP_WHOLE, "--by met more than %d keys; the rest are in no row",
			      GP_MAX_KEYS);
}

/* What the engines' rows for a keyed gate's points say about its spans. */
struct standing {
	uint64_t hits, works, missed, rejected;
	const char *mark; /* of every value */
	const char *spans_mark;
	struct gp_tally_count counts[GP_MAX_EVENTS];
};

static void add_point(const struct gp_plan *plan, const struct gp_tally_row *row,
		      struct standing *standing)
{
	const struct gp_gate *gate = gate_at(plan, row->gate);
	enum gp_key_role role = gate->keying.role;
	const char *unseen = row->missed || row->undelivered ? UNSEEN : NULL;

	standing->hits += row->spans;
	if (role == GP_KEY_OPENS) {
		standing->missed += row->missed + row->undelivered;
		standing->rejected += row->rejected;
	}
	if (role != GP_KEY_WORKS) {
		/* An --on that went unseen costs its own span, and spoils no other. */
		if (role == GP_KEY_OPENS && !row->undelivered)
			unseen = NULL;
		standing->spans_mark = standing->spans_mark ?: row->mark ?: gate->mark ?: unseen;
		standing->mark = standing->mark ?: gate->mark ?: unseen ?: row->counts[0].reason;
		return;
	}
	standing->works += row->spans;
	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_tally_count *from = &row->counts[i];
		struct gp_tally_count *count = &standing->counts[i];

		count->counted |= from->counted;
		count->reason = count->reason ?: gate->mark ?: unseen ?: from->reason;
		count->uncertainty += from->uncertainty;
		count->total += from->total;
	}
}

/*
 * The probes at a span's two ends may run on different threads, beside the request or in its way.
 * So their time is not taken off the duration, and is its uncertainty.
 */
static void judge(const struct gp_plan *plan, struct gp_tally_row *row,
		  const struct standing *standing, double cost_ns)
{
	bool has_work = gate_at(plan, row->gate)->keying.options->work->len;

	row->mark = standing->spans_mark;
	row->counts[0].counted = true;
	row->counts[0].reason = standing->mark ?: row->counts[0].reason;
	row->counts[0].uncertainty = cost_ns * (double)row->spans;
	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_tally_count *work = &standing->counts[i];
		struct gp_tally_count *count = &row->counts[i];

		count->counted = has_work && work->counted && (count->counted || !row->spans);
		count->reason = !has_work ? NO_WORK : work->reason ?: standing->mark ?: count->reason;
		/* A span has a soft count only if --budget left none of its work out. */
		if (plan->spec->budget && gp_event_soft_index(plan->events->pdata[i]) >= 0) {
			count->enabled_ns = row->spans;
			count->running_ns = count->per_span ? count->per_span->count : 0;
		}
		if (work->total)
			count->uncertainty =
				work->uncertainty * (double)count->total / (double)work->total;
	}
}

/* Takes out the engines' rows of the keyed gates, and keeps the names of their threads. */
static void remove_rows(const struct gp_plan *plan, struct gp_tally *tally, GHashTable *comms)
{
	for (unsigned i = tally->rows->len; i-- > 0;) {
		struct gp_tally_row *row = tally->rows->pdata[i];

		if (!stands_for_keys(plan, row->gate))
			continue;
		if (row->key.comm)
			g_hash_table_insert(comms, GUINT_TO_POINTER(row->key.tid ?: row->key.pid),
					    (char *)row->key.comm);
		g_hash_table_remove(tally->index, row);
		g_ptr_array_remove_index_fast(tally->rows, i);
	}
}

void gp_keyed_publish(const struct gp_plan *plan, const struct gp_tally *sums, uint64_t brief_hits,
		      struct gp_tally *tally)
{
	g_autoptr(GHashTable) standings = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GHashTable) comms = g_hash_table_new(NULL, NULL);
	uint64_t all_spans = brief_hits;

	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = gate_at(plan, i);
		const struct gp_tally_row *row = gp_tally_find(tally, i, NULL);

		if (stands_for_keys(plan, i))
			g_hash_table_insert(standings, GUINT_TO_POINTER(i),
					    g_new0(struct standing, 1));
		all_spans += row ? row->spans + row->rejected : 0;
		if (row && gate->keying.role)
			add_point(plan, row,
				  g_hash_table_lookup(standings,
						      GUINT_TO_POINTER(gate->keying.gate)));
	}
	remove_rows(plan, tally, comms);
	for (unsigned i = 0; i < sums->rows->len; i++) {
		const struct gp_tally_row *from = sums->rows->pdata[i];
		const struct standing *standing =
			g_hash_table_lookup(standings, GUINT_TO_POINTER(from->gate));
		struct gp_tally_row *row =
			gp_tally_row(tally, from->gate, from->keyed ? &from->key : NULL);
		/* A keyed span holds about half of each probe at its ends, and all of the rest. */
		double probes =
			1 + 2 * (double)standing->works /
				    (double)MAX(standing->hits + brief_hits - standing->works, 1);

		gp_tally_row_add(row, from);
		judge(plan, row, standing,
		      probes * (double)tally->overhead_ns / (double)MAX(all_spans, 1));
		if (from->keyed) {
			row->key.comm = g_hash_table_lookup(
				comms, GUINT_TO_POINTER(row->key.tid ?: row->key.pid));
		} else {
			row->missed += standing->missed;
			row->rejected += standing->rejected;
		}
	}
	gp_tally_add_notes(tally, sums);
}
