/*
 * Decides which samples stay.
 *
 * A sample in a span that may yet be rejected waits in that span's spool. When the span ends, its
 * samples are offered again, and either move on to another such span of theirs or are settled. So
 * a thread that sits in a span for ever holds back nothing but its own samples.
 */
#include "record/keeper.h"

#include "base/clock.h"
#include "record/readings.h"

#include <string.h>

#define HELD_IN_MEMORY (8u << 20)

/* Followed by its spans, each with a reference, then the record, then any wait. */
struct parcel {
	struct gp_feed *feed;
	uint64_t stepped;
	uint32_t read_at, wait_size;
	uint8_t context, n_spans;
	struct gp_sampled_span *spans[];
};

/* How an off-CPU sample starts. */
struct sleep_sample {
	struct gp_sample_head head;
	uint64_t cpu, period;
};

struct gp_keeper {
	const struct gp_record_setup *setup;
	struct gp_spans *spans;
	struct gp_spill *spill;
	GByteArray *scratch;
	GHashTable *asleep; /* by tid: a GByteArray with the parcel that waits for its length */
	GArray *kept;	    /* uint64_t by gate, for each that has been named */
	uint64_t kept_ungated;
	bool overlap;
};

static struct gp_sample_head *record_of(struct parcel *parcel)
{
	return (struct gp_sample_head *)(parcel->spans + parcel->n_spans);
}

static const struct gp_gate *gate_of(const struct gp_keeper *keeper, uint32_t gate)
{
	return keeper->setup->plan->gates->pdata[gate];
}

void gp_keeper_name_gates(struct gp_keeper *keeper)
{
	const struct gp_record_setup *setup = keeper->setup;

	for (unsigned i = keeper->kept->len; i < setup->plan->gates->len; i++) {
		struct gp_fact_gate body = { setup->first_gate + i };

		if (!gp_gate_is_named(gate_of(keeper, i)))
			continue;

		size_t start =
			gp_journal_start_fact(setup->journal, GP_FACT_GATE, &body, sizeof(body));

		gp_journal_text(setup->journal, gate_of(keeper, i)->name);
		gp_journal_end(setup->journal, start);
	}
	g_array_set_size(keeper->kept, setup->plan->gates->len);
}

static bool gate_spent(const struct gp_keeper *keeper, uint32_t gate)
{
	uint64_t limit = gate_of(keeper, gate)->rules.limit;

	return limit && gate < keeper->kept->len &&
	       g_array_index(keeper->kept, uint64_t, gate) >= limit;
}

bool gp_keeper_spent(const struct gp_keeper *keeper, uint32_t gate)
{
	const struct gp_plan *plan = keeper->setup->plan;
	uint64_t limit = plan->spec->defaults->limit;
	bool any = false;

	if (gate == GP_WHOLE && keeper->setup->sampling->keeps_all)
		return false;
	if (!keeper->setup->sampling->gated)
		return limit && keeper->kept_ungated >= limit;
	if (gate != GP_WHOLE)
		return gate_spent(keeper, gate);
	for (unsigned i = 0; i < plan->gates->len; i++) {
		if (!gp_gate_is_named(gate_of(keeper, i)))
			continue;
		if (!gate_spent(keeper, i))
			return false;
		any = true;
	}
	return any;
}

bool gp_keeper_saw_overlap(const struct gp_keeper *keeper)
{
	return keeper->overlap;
}

static bool keeps_samples(const struct gp_keeper *keeper, const struct gp_sampled_span *span)
{
	const struct gp_gate *gate = gate_of(keeper, span->gate);
	const struct gp_rules *rules =
		gate->keying.role
			? &(struct gp_rules){ .selection = gate->keying.options->selection }
			: &gate->rules;

	return !gate_spent(keeper, span->gate) &&
	       gp_rules_keep_samples(rules, span->outcome, span->duration_ns);
}

static void write_tag(struct gp_keeper *keeper, struct parcel *parcel,
		      const struct gp_tag_span *spans, unsigned n_spans)
{
	struct gp_journal *journal = keeper->setup->journal;
	struct gp_fact_tag tag = {
		.context = parcel->context < GP_CONTEXTS ? parcel->context : GP_TAG_NO_CONTEXT,
		.n_spans = n_spans,
		.stepped = parcel->stepped,
	};
	uint16_t mode = record_of(parcel)->header.misc & PERF_RECORD_MISC_CPUMODE_MASK;

	/* User code is always the task's, so that needs no saying. */
	if (!n_spans && !parcel->wait_size &&
	    (parcel->context == GP_CONTEXTS || mode == PERF_RECORD_MISC_USER))
		return;

	size_t start = gp_journal_start_fact(journal, GP_FACT_TAG, &tag, sizeof(tag));

	g_byte_array_append(journal->pending, (const void *)spans, n_spans * sizeof(*spans));
	g_byte_array_append(journal->pending,
			    (const uint8_t *)record_of(parcel) + record_of(parcel)->header.size,
			    parcel->wait_size);
	gp_journal_end(journal, start);
}

static void release_spans(struct gp_keeper *keeper, struct parcel *parcel)
{
	for (unsigned i = 0; i < parcel->n_spans; i++)
		gp_spans_release(keeper->spans, parcel->spans[i]);
}

/* Whether the sample has to be given up, since a pipe's reader is too far behind. */
static bool finds_no_room(struct gp_keeper *keeper, struct parcel *parcel)
{
	struct gp_journal *journal = keeper->setup->journal;
	bool wanted = !keeper->setup->sampling->gated;

	if (!journal->writer || !gp_writer_is_behind(journal->writer))
		return false;
	for (unsigned i = 0; i < parcel->n_spans; i++)
		wanted |= keeps_samples(keeper, parcel->spans[i]);
	parcel->feed->dropped += wanted;
	gp_journal_note(journal,
			"the reader of the recording fell behind, so samples were left out");
	return true;
}

static void settle(struct gp_keeper *keeper, struct parcel *parcel)
{
	const struct gp_record_setup *setup = keeper->setup;
	struct gp_sample_head *record = record_of(parcel);
	struct gp_tag_span tags[GP_MARK_SPANS];
	unsigned count = 0;

	gp_keeper_name_gates(keeper);
	if (finds_no_room(keeper, parcel)) {
		release_spans(keeper, parcel);
		return;
	}
	for (unsigned i = 0; i < parcel->n_spans; i++) {
		struct gp_sampled_span *span = parcel->spans[i];

		if (!keeps_samples(keeper, span))
			continue;
		span->kept++;
		g_array_index(keeper->kept, uint64_t, span->gate)++;
		tags[count++] =
			(struct gp_tag_span){ setup->first_gate + span->gate, 0, span->number };
	}
	if (count || setup->sampling->keeps_all ||
	    (!setup->sampling->gated && !gp_keeper_spent(keeper, GP_WHOLE))) {
		keeper->kept_ungated++;
		keeper->overlap |= count > 1;
		if (parcel->feed->readings)
			gp_readings_settle(parcel->feed->readings, record, parcel->read_at);
		write_tag(keeper, parcel, tags, count);
		g_byte_array_append(setup->journal->pending, (const void *)record,
				    record->header.size);
		setup->journal->summary.samples++;
		gp_journal_fail(setup->journal, gp_journal_flush(setup->journal, false));
	}
	release_spans(keeper, parcel);
}

static void offer(void *context, void *item, size_t size)
{
	struct gp_keeper *keeper = context;
	struct parcel *parcel = item;

	for (unsigned i = 0; i < parcel->n_spans; i++) {
		struct gp_sampled_span *span = parcel->spans[i];

		if (!span->may_be_rejected || span->outcome != GP_SPAN_OPEN)
			continue;
		if (!span->held) {
			span->held = gp_spool_new(keeper->spill);
			span->held_since_ns = UINT64_MAX;
		}
		span->held_since_ns = MIN(span->held_since_ns, record_of(parcel)->time);

		struct gp_error *error = gp_spool_push(span->held, parcel, size);

		if (error) {
			gp_journal_fail(keeper->setup->journal, error);
			parcel->feed->dropped++;
			release_spans(keeper, parcel);
		}
		return;
	}
	settle(keeper, parcel);
}

static void offer_unjudged(void *context, void *item, size_t size)
{
	((struct parcel *)item)->feed->dropped++;
	offer(context, item, size);
}

static void span_ended(void *context, struct gp_sampled_span *span)
{
	struct gp_keeper *keeper = context;
	bool judged = span->outcome != GP_SPAN_OPEN;

	if (!judged)
		span->outcome = GP_SPAN_REJECTED;
	if (span->held)
		gp_journal_fail(keeper->setup->journal,
				gp_spool_drain(g_steal_pointer(&span->held),
					       judged ? offer : offer_unjudged, keeper));
}

static void span_forgotten(void *context, struct gp_sampled_span *span)
{
	const struct gp_record_setup *setup = ((struct gp_keeper *)context)->setup;
	struct gp_fact_span body = {
		.gate = setup->first_gate + span->gate,
		.outcome = span->outcome,
		.pid = span->pid,
		.tid = span->tid,
		.cpu = span->cpu,
		.n_shown = span->n_shown,
		.span = span->number,
		.open_ns = span->open_ns,
		.close_ns = span->close_ns,
		.duration_ns = span->duration_ns,
	};
	bool lists_all = setup->plan->spec->waits || gate_of(context, span->gate)->keying.role;

	if (!span->close_ns || !(span->kept || (lists_all && span->outcome != GP_SPAN_REJECTED)))
		return;

	size_t start = gp_journal_start_fact(setup->journal, GP_FACT_SPAN, &body, sizeof(body));

	if (span->shown)
		g_byte_array_append(setup->journal->pending, (const void *)span->shown->str,
				    span->shown->len);
	if (span->queued_ns || span->parked_ns)
		gp_put64(setup->journal->pending, span->queued_ns);
	if (span->parked_ns)
		gp_put64(setup->journal->pending, span->parked_ns);
	gp_journal_end(setup->journal, start);
}

static void pack(struct gp_keeper *keeper, struct gp_feed *feed, struct gp_tick *tick,
		 const struct gp_sample_place *placement, uint64_t period)
{
	bool unwound_later = feed->subscription->stacks == GP_STACKS_DWARF;
	struct parcel head = {
		.feed = feed,
		.stepped = unwound_later ? placement->stepped : 0,
		.context = placement->context,
		.n_spans = placement->n_spans,
		.wait_size = tick->wait ? tick->wait->len : 0,
	};
	GByteArray *out = g_byte_array_set_size(keeper->scratch, 0);

	g_byte_array_append(out, (const void *)&head, sizeof(head));
	g_byte_array_append(out, (const void *)placement->spans, head.n_spans * sizeof(void *));
	for (unsigned i = 0; i < head.n_spans; i++)
		placement->spans[i]->references++;

	size_t start = out->len;
	size_t read_at = gp_encode(keeper->setup, feed, tick, period, out) - start;

	((struct parcel *)out->data)->read_at = read_at;
	if (tick->wait)
		g_byte_array_append(out, tick->wait->data, tick->wait->len);
}

void gp_keeper_take(struct gp_keeper *keeper, struct gp_feed *feed, struct gp_tick *tick,
		    const struct gp_sample_place *placement, uint64_t period)
{
	void *tid = GUINT_TO_POINTER(tick->sample.tid);

	pack(keeper, feed, tick, placement, period);
	if (!feed->subscription->off_cpu || tick->wait) {
		offer(keeper, keeper->scratch->data, keeper->scratch->len);
		return;
	}

	/* The record of an earlier waking was lost. */
	GByteArray *unended = g_hash_table_lookup(keeper->asleep, tid);

	if (unended) {
		feed->dropped++;
		release_spans(keeper, (struct parcel *)unended->data);
	}
	g_hash_table_insert(keeper->asleep, tid, keeper->scratch);
	keeper->scratch = g_byte_array_new();
}

static void end_sleep(struct gp_keeper *keeper, GByteArray *bytes, uint64_t time_ns)
{
	struct sleep_sample *sample = (struct sleep_sample *)record_of((void *)bytes->data);

	sample->period = time_ns - MIN(sample->head.time, time_ns);
	sample->head.time = time_ns;
	offer(keeper, bytes->data, bytes->len);
}

void gp_keeper_wake(struct gp_keeper *keeper, uint32_t tid, uint64_t time_ns)
{
	GByteArray *bytes = g_hash_table_lookup(keeper->asleep, GUINT_TO_POINTER(tid));
	GHashTableIter next;

	if (bytes) {
		end_sleep(keeper, bytes, time_ns);
		g_hash_table_remove(keeper->asleep, GUINT_TO_POINTER(tid));
	} else if (!tid) {
		g_hash_table_iter_init(&next, keeper->asleep);
		while (g_hash_table_iter_next(&next, NULL, (void **)&bytes))
			end_sleep(keeper, bytes, time_ns);
		g_hash_table_remove_all(keeper->asleep);
	}
}

struct gp_keeper *gp_keeper_new(const struct gp_record_setup *setup, const char *folder)
{
	struct gp_keeper *keeper = g_new0(struct gp_keeper, 1);
	struct gp_spans_listener listener = { keeper, span_ended, span_forgotten };

	keeper->setup = setup;
	keeper->spill = gp_spill_new(folder, HELD_IN_MEMORY);
	keeper->scratch = g_byte_array_new();
	keeper->asleep =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_byte_array_unref);
	keeper->kept = g_array_new(false, true, sizeof(uint64_t));
	keeper->spans = gp_spans_new(setup->plan, &listener);
	return keeper;
}

struct gp_spans *gp_keeper_spans(const struct gp_keeper *keeper)
{
	return keeper->spans;
}

void gp_keeper_free(struct gp_keeper *keeper)
{
	if (!keeper)
		return;
	gp_keeper_wake(keeper, 0, gp_now_ns());
	g_clear_pointer(&keeper->spans, gp_spans_free);
	gp_spill_free(keeper->spill);
	g_byte_array_unref(keeper->scratch);
	g_hash_table_unref(keeper->asleep);
	g_array_unref(keeper->kept);
	g_free(keeper);
}
