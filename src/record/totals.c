#include "record/totals.h"

#include "record/readings.h"

#include <inttypes.h>

#define FEW_CUT_STACKS 10

static void write_count(const struct gp_record_setup *setup, enum gp_count_kind kind, uint32_t gate,
			uint32_t event, uint64_t value)
{
	gp_journal_count(setup->journal, (struct gp_fact_count){ kind, gate, event, 0, value });
}

static void write_exact(const struct gp_record_setup *setup, const struct gp_feed *feed,
			uint32_t gate, uint64_t value, bool partial)
{
	/* A clock counts all the time, even where it may sample only user code or only the kernel.
	 */
	partial |= feed->subscription->event->kind == GP_EVENT_CLOCK &&
		   (feed->attr.exclude_kernel || feed->attr.exclude_user);
	partial |= feed->removed || feed->sampler->throttled || setup->resumed;
	gp_journal_count(setup->journal,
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

static void note_inexact_count(const struct gp_record_setup *setup, const struct gp_feed *feed,
			       const struct gp_tally_count *count)
{
	if (count && count->reason)
		gp_journal_note(setup->journal, "%s: its count may not be exact: %s",
				feed->subscription->event->name, count->reason);
}

static void write_ungated(const struct gp_record_setup *setup, const struct gp_keeper *keeper,
			  const struct gp_feed *feed, struct gp_tally *tally)
{
	const struct gp_tally_count *count = exact_in(gp_tally_row(tally, GP_WHOLE, NULL), feed);
	const struct gp_sampler *sampler = feed->sampler;
	bool spent = gp_keeper_spent(keeper, GP_WHOLE);

	note_inexact_count(setup, feed, count);
	if (count)
		write_exact(setup, feed, GP_FACT_ALL, count->total, spent);
	/* A sampler counts too, but not while it is throttled or takes turns with another. */
	else if (!setup->engine && sampler->tap && !sampler->reopened && !sampler->throttled &&
		 !sampler->tap->every_task && !sampler->tap->multiplexed)
		write_exact(setup, feed, GP_FACT_ALL, sampler->tap->count, spent);
}

static void write_gated(const struct gp_record_setup *setup, const struct gp_keeper *keeper,
			const struct gp_feed *feed, struct gp_tally *tally)
{
	bool adds_up = !gp_keeper_saw_overlap(keeper), partial = false;
	uint64_t sum = 0;

	for (unsigned i = 0; i < setup->plan->gates->len; i++) {
		const struct gp_gate *gate = setup->plan->gates->pdata[i];

		if (!gp_gate_is_named(gate) || !gp_feed_is_in(setup->plan, feed, i))
			continue;

		const struct gp_tally_count *count = exact_in(gp_tally_row(tally, i, NULL), feed);
		bool spent = gp_keeper_spent(keeper, i);

		note_inexact_count(setup, feed, count);
		adds_up &= count != NULL;
		partial |= spent;
		sum += count ? count->total : 0;
		if (count)
			write_exact(setup, feed, setup->first_gate + i, count->total, spent);
	}
	if (adds_up)
		write_exact(setup, feed, GP_FACT_ALL, sum, partial);
}

static void write_gate(const struct gp_record_setup *setup, unsigned index,
		       const struct gp_tally_row *row)
{
	const struct gp_gate *gate = setup->plan->gates->pdata[index];
	struct gp_journal *journal = setup->journal;
	uint32_t number = setup->first_gate + index;

	write_count(setup, GP_COUNT_SPANS, number, GP_FACT_ALL, row->spans);
	write_count(setup, GP_COUNT_UNCLOSED, number, GP_FACT_ALL, row->unclosed);
	write_count(setup, GP_COUNT_MISSED, number, GP_FACT_ALL, row->missed);
	write_count(setup, GP_COUNT_REJECTED, number, GP_FACT_ALL, row->rejected);
	journal->summary.spans += row->spans + row->unclosed;
	journal->summary.rejected_spans += row->rejected;
	if (!gate->resolved)
		gp_journal_note(journal, "%s: never found in the target", gate->name);
	for (unsigned i = 0; gp_notes_text(gate->notes, i); i++)
		gp_journal_note(journal, "%s: %s", gate->name, gp_notes_text(gate->notes, i));
	if (row->overlapped)
		gp_journal_note(
			journal,
			"%s: --on fired while the gate was open (%" PRIu64
			" overlapped), so a span may pair one request's start with another's end",
			gate->name, row->overlapped);
	if (row->undelivered)
		gp_journal_note(journal,
				"%s: %" PRIu64 " spans came too fast to be told apart, so "
				"samples may be missing or misplaced",
				gate->name, row->undelivered);
}

static void write_left_out(const struct gp_record_setup *setup, const struct gp_feed *feed)
{
	const char *name = feed->subscription->event->name;

	if (setup->sampling->gated || gp_filter_of(setup)) {
		write_count(setup, GP_COUNT_PROBE_SAMPLES, GP_FACT_ALL, feed->event,
			    feed->probe_samples);
		write_count(setup, GP_COUNT_PROBE_PERIOD, GP_FACT_ALL, feed->event,
			    feed->probe_period);
	}
	if (feed->dropped) {
		write_count(setup, GP_COUNT_DROPPED, GP_FACT_ALL, feed->event, feed->dropped);
		setup->journal->summary.lost += feed->dropped;
	}
	if ((feed->subscription->event->pid || feed->subscription->event->thread) && !feed->given)
		gp_journal_note(setup->journal,
				"%s: no samples; its pid= or thread= may match nothing that ran",
				name);
	/* A few always are: a process has no stack to speak of while it starts. */
	if (feed->cut_stacks > FEW_CUT_STACKS + feed->stacks / 100)
		gp_journal_note(
			setup->journal,
			"%s: %" PRIu64 " of %" PRIu64 " stacks lack their outermost callers: "
			"they reach past the %u bytes copied (see --call-graph auto,BYTES) or "
			"an untouched page, or through code that cannot be unwound",
			name, feed->cut_stacks, feed->stacks, feed->subscription->stack_bytes);
	if (feed->sampler->tap && feed->sampler->tap->multiplexed)
		gp_journal_note(setup->journal,
				"%s took turns with other events for a counter, and was blind "
				"part of the time",
				name);
	if (feed->readings)
		gp_readings_report(feed->readings);
}

static void write_note(const struct gp_record_setup *setup, const struct gp_tally_note *note)
{
	const GPtrArray *gates = setup->plan->gates;
	const struct gp_gate *gate = note->gate < gates->len ? gates->pdata[note->gate] : NULL;

	gp_journal_note(setup->journal, "%s%s%s", gate ? gate->name : "", gate ? ": " : "",
			note->text);
}

static bool limit_was_reached(const struct gp_record_setup *setup, const struct gp_keeper *keeper)
{
	for (unsigned i = 0; i < setup->plan->gates->len; i++)
		if (gp_keeper_spent(keeper, i))
			return true;
	return gp_keeper_spent(keeper, GP_WHOLE);
}

void gp_write_totals(const struct gp_record_setup *setup, const GPtrArray *feeds,
		     struct gp_keeper *keeper, struct gp_tally *tally)
{
	gp_keeper_name_gates(keeper);
	for (unsigned i = 0; i < setup->plan->gates->len; i++)
		if (gp_gate_is_named(setup->plan->gates->pdata[i]))
			write_gate(setup, i, gp_tally_row(tally, i, NULL));
	for (unsigned i = 0; i < feeds->len; i++) {
		const struct gp_feed *feed = feeds->pdata[i];

		if (is_counted(feed) && setup->sampling->gated)
			write_gated(setup, keeper, feed, tally);
		else if (is_counted(feed))
			write_ungated(setup, keeper, feed, tally);
		if (feed->subscription->off_cpu && limit_was_reached(setup, keeper))
			gp_journal_note(setup->journal,
					"%s: --limit was reached, so later time off the CPU is "
					"missing",
					feed->subscription->event->name);
		write_left_out(setup, feed);
	}
	for (unsigned i = 0; i < tally->notes->len; i++)
		write_note(setup, &g_array_index(tally->notes, struct gp_tally_note, i));
}
