/* What a recording says at its end: the exact counts, and all that it left out. */
#include "record/readings.h"

#include "base/clock.h"

#include <inttypes.h>

#define FEW_CUT_STACKS 10

static void write_count(struct gp_session *session, enum gp_count_kind kind, uint32_t gate,
			uint32_t event, uint64_t value)
{
	gp_journal_count(session->journal, (struct gp_fact_count){ kind, gate, event, 0, value });
}

static void write_exact(struct gp_session *session, const struct gp_feed *feed, uint32_t gate,
			uint64_t value, bool partial)
{
	/* A clock counts all the time, even where it may sample only user code or only the kernel.
	 */
	partial |= feed->subscription->event->kind == GP_EVENT_CLOCK &&
		   (feed->attr.exclude_kernel || feed->attr.exclude_user);
	partial |= feed->removed || feed->sampler->throttled || session->resumed;
	gp_journal_count(session->journal,
			 (struct gp_fact_count){ GP_COUNT_EXACT, gate, feed->event,
						 partial ? GP_COUNT_PARTIAL : 0, value });
}

/* An engine counts for the whole target, and only the events that it was planned with. */
static bool is_counted(const struct gp_feed *feed)
{
	const struct gp_subscription *subscription = feed->subscription;

	return subscription->index >= 0 && !subscription->event->pid &&
	       !subscription->event->thread && subscription->event->kind != GP_EVENT_SAMPLER;
}

static const struct gp_tally_count *exact_in(const struct gp_tally_row *row,
					     const struct gp_feed *feed)
{
	const struct gp_tally_count *count = &row->counts[feed->subscription->index];

	return count->counted && count->running_ns == count->enabled_ns ? count : NULL;
}

static void note_inexact_count(struct gp_session *session, const struct gp_feed *feed,
			       const struct gp_tally_count *count)
{
	if (count && count->reason)
		gp_journal_note(session->journal, "%s: its count may not be exact: %s",
				feed->subscription->event->name, count->reason);
}

static void write_ungated(struct gp_session *session, const struct gp_feed *feed,
			  struct gp_tally *tally)
{
	const struct gp_tally_count *count = exact_in(gp_tally_row(tally, GP_WHOLE, NULL), feed);
	const struct gp_sampler *sampler = feed->sampler;
	bool spent = gp_keeper_spent(session->keeper, GP_WHOLE);

	note_inexact_count(session, feed, count);
	if (count)
		write_exact(session, feed, GP_FACT_ALL, count->total, spent);
	/* A sampler counts too, but not while it is throttled or takes turns with another. */
	else if (!session->engine && sampler->tap && !sampler->reopened && !sampler->throttled &&
		 !sampler->tap->every_task && !sampler->tap->multiplexed)
		write_exact(session, feed, GP_FACT_ALL, sampler->tap->count, spent);
}

static void write_gated(struct gp_session *session, const struct gp_feed *feed,
			struct gp_tally *tally)
{
	bool adds_up = !gp_keeper_saw_overlap(session->keeper), partial = false;
	uint64_t sum = 0;

	for (unsigned i = 0; i < session->plan->gates->len; i++) {
		const struct gp_gate *gate = session->plan->gates->pdata[i];

		if (gate->guard >= 0 || !gp_feed_is_in(session, feed, i))
			continue;

		const struct gp_tally_count *count = exact_in(gp_tally_row(tally, i, NULL), feed);
		bool spent = gp_keeper_spent(session->keeper, i);

		note_inexact_count(session, feed, count);
		adds_up &= count != NULL;
		partial |= spent;
		sum += count ? count->total : 0;
		if (count)
			write_exact(session, feed, session->first_gate + i, count->total, spent);
	}
	if (adds_up)
		write_exact(session, feed, GP_FACT_ALL, sum, partial);
}

static void write_gate(struct gp_session *session, unsigned index, const struct gp_tally_row *row)
{
	const struct gp_gate *gate = session->plan->gates->pdata[index];
	struct gp_journal *journal = session->journal;
	uint32_t number = session->first_gate + index;

	write_count(session, GP_COUNT_SPANS, number, GP_FACT_ALL, row->spans);
	write_count(session, GP_COUNT_UNCLOSED, number, GP_FACT_ALL, row->unclosed);
	write_count(session, GP_COUNT_MISSED, number, GP_FACT_ALL, row->missed);
	write_count(session, GP_COUNT_REJECTED, number, GP_FACT_ALL, row->rejected);
	journal->summary.spans += row->spans + row->unclosed;
	journal->summary.rejected_spans += row->rejected;
	if (!gate->resolved)
		gp_journal_note(journal, "%s: never found in the target", gate->name);
	for (unsigned i = 0; gp_notes_text(gate->notes, i); i++)
		gp_journal_note(journal, "%s: %s", gate->name, gp_notes_text(gate->notes, i));
	if (row->undelivered)
		gp_journal_note(journal,
				"%s: %" PRIu64 " spans came too fast to be told apart, so "
				"samples may be missing or misplaced",
				gate->name, row->undelivered);
}

static void write_left_out(struct gp_session *session, const struct gp_feed *feed)
{
	const char *name = feed->subscription->event->name;

	if (session->sampling->gated || gp_filter_of(session)) {
		write_count(session, GP_COUNT_PROBE_SAMPLES, GP_FACT_ALL, feed->event,
			    feed->probe_samples);
		write_count(session, GP_COUNT_PROBE_PERIOD, GP_FACT_ALL, feed->event,
			    feed->probe_period);
	}
	if (feed->dropped) {
		write_count(session, GP_COUNT_DROPPED, GP_FACT_ALL, feed->event, feed->dropped);
		session->journal->summary.lost += feed->dropped;
	}
	if ((feed->subscription->event->pid || feed->subscription->event->thread) && !feed->given)
		gp_journal_note(session->journal,
				"%s: no samples; its pid= or thread= may match nothing that ran",
				name);
	/* A few always are: a process has no stack to speak of while it starts. */
	if (feed->cut_stacks > FEW_CUT_STACKS + feed->stacks / 100)
		gp_journal_note(
			session->journal,
			"%s: %" PRIu64 " of %" PRIu64 " stacks lack their outermost callers: "
			"they reach past the %u bytes copied (see --call-graph auto,BYTES) or "
			"an untouched page, or through code that cannot be unwound",
			name, feed->cut_stacks, feed->stacks, feed->subscription->stack_bytes);
	if (feed->sampler->tap && feed->sampler->tap->multiplexed)
		gp_journal_note(session->journal,
				"%s took turns with other events for a counter, and was blind "
				"part of the time",
				name);
	if (feed->readings)
		gp_readings_report(feed->readings);
}

/* The kernel tells of a loss only with the next record that fits, and there may have been none. */
static void write_untold_losses(struct gp_session *session)
{
	struct gp_journal *journal = session->journal;
	uint64_t lost = gp_taps_lost(session->taps), id = gp_journal_id(journal, 0);

	if (lost <= session->lost)
		return;

	size_t start = gp_journal_start(journal, PERF_RECORD_LOST, 0);

	gp_put64(journal->pending, id);
	gp_put64(journal->pending, lost - session->lost);
	gp_journal_trailer(journal, (struct gp_trailer){ .time = gp_now_ns(), .id = id });
	gp_journal_end(journal, start);
	journal->summary.lost += lost - session->lost;
}

static void write_note(struct gp_session *session, const struct gp_tally_note *note)
{
	const GPtrArray *gates = session->plan->gates;
	const struct gp_gate *gate = note->gate < gates->len ? gates->pdata[note->gate] : NULL;

	gp_journal_note(session->journal, "%s%s%s", gate ? gate->name : "", gate ? ": " : "",
			note->text);
	/* The engine that took them over neither marks samples nor tells of spans. */
	if (!gp_filter_of(session) && note->code == GP_NOTE_HANDED_OVER)
		gp_journal_note(
			session->journal,
			"those programs' spans have no samples: record with --engine kernel");
}

static bool limit_was_reached(const struct gp_session *session)
{
	for (unsigned i = 0; i < session->plan->gates->len; i++)
		if (gp_keeper_spent(session->keeper, i))
			return true;
	return gp_keeper_spent(session->keeper, GP_WHOLE);
}

void gp_write_totals(struct gp_session *session, struct gp_tally *tally)
{
	gp_keeper_name_gates(session->keeper);
	for (unsigned i = 0; i < session->plan->gates->len; i++)
		if (((const struct gp_gate *)session->plan->gates->pdata[i])->guard < 0)
			write_gate(session, i, gp_tally_row(tally, i, NULL));
	for (unsigned i = 0; i < session->feeds->len; i++) {
		const struct gp_feed *feed = session->feeds->pdata[i];

		if (is_counted(feed) && session->sampling->gated)
			write_gated(session, feed, tally);
		else if (is_counted(feed))
			write_ungated(session, feed, tally);
		if (feed->subscription->off_cpu && limit_was_reached(session))
			gp_journal_note(session->journal,
					"%s: --limit was reached, so later time off the CPU is "
					"missing",
					feed->subscription->event->name);
		write_left_out(session, feed);
	}
	for (unsigned i = 0; i < tally->notes->len; i++)
		write_note(session, &g_array_index(tally->notes, struct gp_tally_note, i));
	write_untold_losses(session);
}
