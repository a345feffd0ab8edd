/* Starting, draining, changing and ending the sampling of one plan. */
#include "record/session.h"

#include "base/clock.h"
#include "linux/proc.h"
#include "record/cpu_timers.h"
#include "record/intake.h"
#include "record/program.h"
#include "record/synthesize.h"
#include "record/totals.h"
#include "record/waits.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define SOONEST_DRAIN_NS 1000000
#define LATEST_DRAIN_NS 100000000
#define SLOW_RATE 4000 /* samples a second */
#define ALL_RINGS_BYTES (256u << 20)
#define LEAST_TRACED_RING_BYTES (64u << 10)
#define LEAST_RING_BYTES (512u << 10)

struct gp_session {
	struct gp_record_setup setup;
	struct gp_sampling *sampling;
	struct gp_taps *taps;
	struct gp_threads *threads;
	struct gp_keeper *keeper;
	struct gp_samplers *samplers;
	struct gp_programmer *programmer;
	struct gp_intake *intake;
	struct gp_waits *waits; /* the intake's, or NULL */
	uint64_t round_ns, flushed_ns;
};

static bool is_slow(const struct gp_subscription *s)
{
	if (s->event->kind == GP_EVENT_CLOCK)
		return s->period >= 1000000000 / SLOW_RATE;
	return s->frequency && s->frequency <= SLOW_RATE;
}

/* A steady rate gets room for a tenth of a second. Occurrences come in bursts. */
static size_t ring_bytes_for(const struct gp_subscription *s)
{
	bool bursts =
		s->period && !s->off_cpu &&
		(s->event->kind == GP_EVENT_SOFTWARE || s->event->kind == GP_EVENT_TRACEPOINT);

	if (s->stack_bytes)
		return bursts ? 64u << 20 : 16u << 20;
	return is_slow(s) ? 1u << 20 : 8u << 20;
}

static struct gp_taps_options choose_rings(const struct gp_sampling *sampling)
{
	struct gp_taps_options options = { .ring_may_shrink = !sampling->ring_bytes };
	bool traces = false;

	options.data_maps = sampling->data_maps;
	for (unsigned i = 0; i < sampling->subscriptions->len; i++) {
		const struct gp_subscription *s = sampling->subscriptions->pdata[i];

		if (i == 0)
			options.event_name = s->event->name;
		traces |= s->traced;
		options.switches |= s->off_cpu && !sampling->plan->spec->waits;
		options.ring_bytes = MAX(options.ring_bytes, ring_bytes_for(s));
	}
	while (options.ring_bytes > LEAST_RING_BYTES &&
	       options.ring_bytes * sampling->plan->target.cpus->len > ALL_RINGS_BYTES)
		options.ring_bytes /= 2;
	/* When gates change, new rings and counters are opened while the old ones still run. */
	while (sampling->plan->live && options.ring_bytes > LEAST_TRACED_RING_BYTES &&
	       options.ring_bytes * sampling->plan->target.cpus->len > gp_ring_lockable_bytes() / 4)
		options.ring_bytes /= 2;
	/* The hardware's trace is mapped last, and takes half as much again. */
	while (traces && options.ring_bytes > LEAST_TRACED_RING_BYTES &&
	       (options.ring_bytes / 2 * 3 + getpagesize()) * sampling->plan->target.cpus->len >
		       gp_ring_lockable_bytes())
		options.ring_bytes /= 2;
	if (sampling->ring_bytes)
		options.ring_bytes = sampling->ring_bytes;
	return options;
}

static bool names_tasks(const struct gp_target *target)
{
	return (target->pids && target->pids->len) || (target->tids && target->tids->len);
}

/* The threads to open events on; NULL for the machine. */
static GArray *first_tasks(const struct gp_target *target, pid_t child)
{
	if (target->machine && !names_tasks(target))
		return NULL;

	GArray *tasks = g_array_new(false, false, sizeof(pid_t));

	for (unsigned i = 0; target->pids && i < target->pids->len; i++) {
		g_autoptr(GArray) threads = gp_proc_threads(g_array_index(target->pids, pid_t, i));

		g_array_append_vals(tasks, threads->data, threads->len);
	}
	if (target->tids)
		g_array_append_vals(tasks, target->tids->data, target->tids->len);
	if (child && !names_tasks(target))
		g_array_append_val(tasks, child);
	return tasks;
}

static void synthesize(struct gp_session *session, bool running)
{
	const struct gp_target *target = &session->setup.plan->target;
	g_autoptr(gp_objects) objects = gp_objects_new();
	struct gp_synthesis synthesis = { objects, session->sampling->data_maps, gp_intake_record,
					  session->intake };

	if (!session->setup.resumed)
		gp_synthesize_kernel(&synthesis);
	if (running && !names_tasks(target))
		gp_synthesize_machine(&synthesis);
	for (unsigned i = 0; target->pids && i < target->pids->len; i++)
		gp_synthesize_process(&synthesis, g_array_index(target->pids, pid_t, i), 0);
	for (unsigned i = 0; target->tids && i < target->tids->len; i++) {
		pid_t tid = g_array_index(target->tids, pid_t, i);

		gp_synthesize_process(&synthesis, gp_proc_process_of(tid), tid);
	}
}

static void pass_on_notes(struct gp_session *session)
{
	const GPtrArray *notes = session->sampling->notes;

	for (unsigned i = 0; i < notes->len; i++)
		gp_journal_note(session->setup.journal, "%s", (const char *)notes->pdata[i]);
}

/* The plan tells of any other event. A clock still counts the kernel, and only its samples do not.
 */
static void tell_if_kernel_is_barred(struct gp_session *session, const struct gp_event *event)
{
	struct perf_event_attr attr = gp_event_part(event, 0)->attr;

	if (event->kind != GP_EVENT_CLOCK || !attr.exclude_kernel)
		return;
	attr.size = sizeof(attr);
	attr.disabled = 1;
	attr.exclude_kernel = 0;

	int fd = gp_perf_open(&attr, 0, -1, -1, 0);

	if (fd >= 0)
		close(fd);
	else if (fd == -EACCES)
		gp_journal_note(session->setup.journal,
				"%s: only user code is sampled; the kernel takes root, "
				"CAP_PERFMON or kernel.perf_event_paranoid below 2",
				event->name);
}

struct gp_session *gp_session_new(const struct gp_record_setup *setup, struct gp_sampling *sampling)
{
	struct gp_session *session = g_new(struct gp_session, 1);

	*session = (struct gp_session){ *setup, sampling };
	return session;
}

static void connect_parts(struct gp_session *session, const char *folder)
{
	const struct gp_record_setup *setup = &session->setup;

	session->threads = gp_threads_new(setup->plan->target.inherit);
	session->keeper = gp_keeper_new(setup, folder);
	session->samplers =
		gp_samplers_new(setup, session->taps, session->threads, session->keeper);
	session->programmer = gp_programmer_new(setup, session->taps, session->samplers);
	session->intake = gp_intake_new(&(struct gp_intake_parts){
		setup, session->taps, session->threads, session->samplers, session->keeper });
}

struct gp_error *gp_session_start(struct gp_session *session, pid_t child, const char *folder)
{
	const struct gp_target *target = &session->setup.plan->target;
	const GPtrArray *subscriptions = session->sampling->subscriptions, *samplers;
	struct gp_taps_options options = choose_rings(session->sampling);
	g_autoptr(GArray) tasks = first_tasks(target, child);
	bool on_exec = tasks && child && !names_tasks(target);
	struct gp_feed *feed;

	GP_TRY(gp_taps_new(target, tasks, on_exec, &options, &session->taps));
	connect_parts(session, folder);
	session->waits = gp_intake_waits(session->intake);
	for (unsigned i = 0; i < subscriptions->len; i++) {
		GP_TRY(gp_samplers_add_feed(session->samplers, subscriptions->pdata[i], &feed));
		if (!session->waits)
			tell_if_kernel_is_barred(session, feed->subscription->event);
	}
	gp_keeper_name_gates(session->keeper);
	pass_on_notes(session);

	/* After the rings, so that no map is missed; before the samplers, which would fill them. */
	synthesize(session, !on_exec);
	samplers = gp_samplers_all(session->samplers);
	for (unsigned i = 0; i < samplers->len; i++)
		GP_TRY(gp_program_sampler(session->programmer, samplers->pdata[i], tasks, on_exec));
	return session->waits ? gp_waits_start(session->waits, tasks, on_exec) : NULL;
}

void gp_session_enable(struct gp_session *session, bool on)
{
	gp_samplers_enable(session->samplers, on);
}

struct gp_error *gp_session_watch(struct gp_session *session, int epoll_fd)
{
	return gp_taps_watch(session->taps, epoll_fd);
}

size_t gp_session_take_span(struct gp_session *session, const struct gp_span_record *span)
{
	return gp_spans_queue(gp_keeper_spans(session->keeper), span);
}

/*
 * A file in a container or a memfd can be opened only while its process lives, which may be brief.
 * One change of the target's maps or threads tends to follow another, so it looks often after each.
 */
long gp_session_patience_ns(const struct gp_session *session)
{
	uint64_t settled_ns = gp_now_ns() - gp_intake_changed_ns(session->intake);

	if (session->waits)
		return gp_waits_patience_ns(session->waits);
	return (long)CLAMP(settled_ns / 16, SOONEST_DRAIN_NS, LATEST_DRAIN_NS);
}

bool gp_session_spent(const struct gp_session *session)
{
	return gp_keeper_spent(session->keeper, GP_WHOLE);
}

/* At the end of a round, readers take all that came before the last one to be complete. */
static void end_round(struct gp_session *session, uint64_t until_ns)
{
	const GPtrArray *feeds = gp_samplers_feeds(session->samplers);
	struct gp_journal *journal = session->setup.journal;

	/* A trace's samples are known only long after they were taken. */
	for (unsigned i = 0; i < feeds->len; i++)
		if (((struct gp_feed *)feeds->pdata[i])->subscription->traced)
			return;
	if (!journal->pending->len ||
	    gp_spans_held_since(gp_keeper_spans(session->keeper)) < session->round_ns)
		return;
	gp_journal_end(journal, gp_journal_start(journal, GP_RECORD_FINISHED_ROUND, 0));
	session->round_ns = until_ns;
}

static void drain_until(struct gp_session *session, uint64_t until_ns)
{
	gp_taps_drain(session->taps, until_ns, gp_intake_record, session->intake);
	gp_spans_advance(gp_keeper_spans(session->keeper), until_ns);
	if (session->waits)
		gp_waits_inspect(session->waits);
	if (session->waits && until_ns - session->flushed_ns < LATEST_DRAIN_NS)
		return;
	session->flushed_ns = until_ns;
	end_round(session, until_ns);
	gp_journal_fail(session->setup.journal, gp_journal_flush(session->setup.journal, true));
}

static void choose_timers(struct gp_session *session)
{
	const struct gp_target *target = &session->setup.plan->target;
	const GPtrArray *samplers = gp_samplers_all(session->samplers);
	struct gp_sleep_rate rate = { gp_waits_sleeps_per_s(session->waits), target->cpus->len };

	if (target->machine || !gp_samplers_enabled(session->samplers))
		return;
	for (unsigned i = 0; i < samplers->len; i++)
		gp_sampler_choose_timers(samplers->pdata[i], session->taps, rate);
}

struct gp_error *gp_session_drain(struct gp_session *session)
{
	/* First, so that the engine has then told of every span that a sample before it is in. */
	uint64_t until_ns = gp_now_ns();

	GP_TRY(gp_engines_service(session->setup.engines));
	drain_until(session, until_ns);
	if (session->waits)
		choose_timers(session);
	return NULL;
}

static struct gp_feed *feed_named(const struct gp_session *session, const char *name)
{
	const GPtrArray *feeds = gp_samplers_feeds(session->samplers);

	for (unsigned i = 0; i < feeds->len; i++) {
		struct gp_feed *feed = feeds->pdata[i];

		if (!feed->removed && !strcmp(feed->subscription->event->name, name))
			return feed;
	}
	return NULL;
}

static struct gp_error *reprogram(struct gp_session *session, struct gp_sampler *sampler)
{
	const struct gp_target *target = &session->setup.plan->target;
	g_autoptr(GArray) tasks =
		target->machine && !names_tasks(target) ? NULL : gp_threads_list(session->threads);

	return gp_program_sampler(session->programmer, sampler, tasks, false);
}

static struct gp_error *subscribe(struct gp_session *session, struct gp_subscription *subscription,
				  struct gp_feed **feed)
{
	const struct gp_event *event = subscription->event;
	bool gate_known = !event->gate;

	if (feed_named(session, event->name))
		return gp_error_new(GP_ERROR_USAGE, "give it another with name=",
				    "there is already an event named '%s'", event->name);
	for (unsigned i = 0; i < session->setup.plan->gates->len && !gate_known; i++)
		gate_known = !strcmp(((struct gp_gate *)session->setup.plan->gates->pdata[i])->name,
				     event->gate);
	if (!gate_known)
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "there is no gate named '%s'",
				    event->gate);
	GP_TRY(gp_samplers_add_feed(session->samplers, subscription, feed));
	(*feed)->late = true;
	return reprogram(session, (*feed)->sampler);
}

struct gp_error *gp_session_add(struct gp_session *session, const char *text)
{
	struct gp_subscription *subscription;
	struct gp_feed *feed = NULL;

	GP_TRY(gp_session_drain(session));
	GP_TRY(gp_sampling_add(session->sampling, text, &subscription));

	struct gp_error *error = subscribe(session, subscription, &feed);

	subscription->ended = error;
	if (error && feed)
		gp_feed_remove(feed);
	pass_on_notes(session);
	return error;
}

struct gp_error *gp_session_remove(struct gp_session *session, const char *name)
{
	struct gp_feed *feed = feed_named(session, name);

	if (!feed)
		return gp_error_new(GP_ERROR_NOT_FOUND,
				    "use its name=, or the event as it was typed",
				    "no event named '%s' is being sampled", name);
	GP_TRY(gp_session_drain(session));
	gp_feed_remove(feed);
	feed->subscription->ended = true;
	return reprogram(session, feed->sampler);
}

void gp_session_lose_spans(struct gp_session *session)
{
	gp_error_keep_first(&session->setup.journal->failure, gp_session_drain(session));
	gp_spans_cut_short(gp_keeper_spans(session->keeper), 0, gp_now_ns());
	gp_spans_abandon(gp_keeper_spans(session->keeper));
}

void gp_session_end(struct gp_session *session, struct gp_tally *tally)
{
	const GPtrArray *samplers = gp_samplers_all(session->samplers);
	uint64_t end_ns = gp_now_ns();

	if (session->waits) {
		drain_until(session, end_ns);
		gp_waits_end(session->waits, end_ns);
	}
	gp_session_enable(session, false);
	gp_taps_drain(session->taps, UINT64_MAX, gp_intake_record, session->intake);
	gp_keeper_wake(session->keeper, 0, end_ns);
	gp_spans_advance(gp_keeper_spans(session->keeper), UINT64_MAX);
	if (!gp_filter_of(&session->setup))
		gp_spans_cut_short(gp_keeper_spans(session->keeper), 0, end_ns);
	gp_spans_abandon(gp_keeper_spans(session->keeper));
	for (unsigned i = 0; i < samplers->len; i++)
		gp_sampler_close(samplers->pdata[i]);
	gp_write_totals(&session->setup, gp_samplers_feeds(session->samplers), session->keeper,
			tally);
	gp_intake_finish(session->intake);
}

void gp_session_free(struct gp_session *session)
{
	if (session->taps) {
		gp_intake_free(session->intake);
		g_free(session->programmer);
		gp_keeper_free(session->keeper);
		gp_samplers_free(session->samplers);
		gp_taps_free(session->taps);
		gp_threads_free(session->threads);
	}
	g_free(session);
}
