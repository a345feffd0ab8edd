/*
 * Handing a sampler's ticks to its feeds.
 *
 * A view is the part of the ticks that some feeds want: those of one process, one thread's name or
 * one gate. Its clocks (sampler/deadline.c) see nothing else. A view of threads has a clock for
 * each thread, and any other one for each CPU: on a common clock, CPUs that tick in turn could
 * give every second tick, and so every sample, to the same one.
 */
#include "record/readings.h"

#include "record/deadline.h"

#include <string.h>

struct view {
	const struct gp_feed *first; /* it says which ticks; it may have been removed */
	GPtrArray *feeds;
	GHashTable *clocks; /* struct gp_deadlines, by CPU or thread */
};

static void view_free(void *data)
{
	struct view *view = data;

	g_ptr_array_unref(view->feeds);
	g_hash_table_unref(view->clocks);
	g_free(view);
}

bool gp_feed_is_in(const struct gp_session *session, const struct gp_feed *feed, uint32_t gate)
{
	const struct gp_subscription *subscription = feed->subscription;
	const struct gp_gate *in = session->plan->gates->pdata[gate];

	if (subscription->index >= 0)
		return in->rules.events >> subscription->index & 1;
	return !subscription->event->gate || !strcmp(subscription->event->gate, in->name);
}

static bool same_view(const struct gp_session *session, const struct gp_feed *a,
		      const struct gp_feed *b)
{
	const struct gp_event *left = a->subscription->event, *right = b->subscription->event;

	for (unsigned gate = 0; gate < session->plan->gates->len; gate++)
		if (gp_feed_is_in(session, a, gate) != gp_feed_is_in(session, b, gate))
			return false;
	return left->pid == right->pid && !g_strcmp0(left->thread, right->thread) &&
	       !g_strcmp0(left->gate, right->gate);
}

static void join_view(struct gp_session *session, struct gp_feed *feed)
{
	GPtrArray *views = feed->sampler->views;
	struct view *view = NULL;
	GHashTableIter next;
	void *clock;

	for (unsigned i = 0; i < views->len && !view; i++)
		if (same_view(session, ((struct view *)views->pdata[i])->first, feed))
			view = views->pdata[i];
	if (!view) {
		view = g_new0(struct view, 1);
		view->first = feed;
		view->feeds = g_ptr_array_new();
		view->clocks =
			g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)gp_deadlines_free);
		g_ptr_array_add(views, view);
	}
	g_ptr_array_add(view->feeds, feed);
	g_hash_table_iter_init(&next, view->clocks);
	while (g_hash_table_iter_next(&next, NULL, &clock))
		gp_deadlines_add(clock, feed, feed->subscription->period);
}

static struct gp_sampler *sampler_for(struct gp_session *session, const struct gp_subscription *s)
{
	struct gp_sampler *sampler;

	for (unsigned i = 0; s->shared && i < session->feeds->len; i++) {
		const struct gp_feed *other = session->feeds->pdata[i];

		if (!other->removed && other->subscription->shared &&
		    gp_same_source(s, other->subscription))
			return other->sampler;
	}
	sampler = g_new0(struct gp_sampler, 1);
	sampler->feeds = g_ptr_array_new();
	sampler->views = g_ptr_array_new_with_free_func(view_free);
	sampler->link = -1;
	g_ptr_array_add(session->samplers, sampler);
	return sampler;
}

struct gp_error *gp_feed_new(struct gp_session *session, struct gp_subscription *subscription,
			     struct gp_feed **out)
{
	const struct gp_event *event = subscription->event;

	if (event->tracepoint)
		GP_TRY(gp_journal_describe_tracepoint(session->journal, event->tracepoint));

	struct gp_feed *feed = g_new0(struct gp_feed, 1);

	feed->subscription = subscription;
	feed->attr = gp_feed_attr(session->sampling, subscription);
	feed->event = gp_journal_event(session->journal, &feed->attr, event->name);
	feed->sampler = sampler_for(session, subscription);
	g_ptr_array_add(feed->sampler->feeds, feed);
	g_ptr_array_add(session->feeds, feed);
	join_view(session, feed);
	*out = feed;
	return subscription->readings->len ? gp_readings_new(session, feed, &feed->readings) : NULL;
}

void gp_feed_remove(struct gp_feed *feed)
{
	GPtrArray *views = feed->sampler->views;
	GHashTableIter next;
	void *clock;

	feed->removed = true;
	g_ptr_array_remove(feed->sampler->feeds, feed);
	for (unsigned i = 0; i < views->len; i++) {
		struct view *view = views->pdata[i];

		if (!g_ptr_array_remove(view->feeds, feed))
			continue;
		g_hash_table_iter_init(&next, view->clocks);
		while (g_hash_table_iter_next(&next, NULL, &clock))
			gp_deadlines_remove(clock, feed);
		if (!view->feeds->len)
			g_ptr_array_remove_index(views, i);
		return;
	}
}

void gp_feed_free(void *feed)
{
	gp_readings_free(((struct gp_feed *)feed)->readings);
	g_free(feed);
}

void gp_sampler_free(void *data)
{
	struct gp_sampler *sampler = data;

	gp_sampler_close(sampler);
	g_ptr_array_unref(sampler->feeds);
	g_ptr_array_unref(sampler->views);
	g_free(sampler);
}

void gp_sampler_forget_thread(struct gp_sampler *sampler, uint32_t tid)
{
	for (unsigned i = 0; i < sampler->views->len; i++) {
		struct view *view = sampler->views->pdata[i];

		if (view->first->subscription->event->thread)
			g_hash_table_remove(view->clocks, GUINT_TO_POINTER(tid));
	}
}

static bool is_thread(const struct gp_session *session, const char *wanted, uint32_t tid)
{
	const struct gp_thread *thread =
		g_hash_table_lookup(session->threads, GUINT_TO_POINTER(tid));
	uint64_t number;

	if (g_ascii_string_to_unsigned(wanted, 10, 1, INT32_MAX, &number, NULL))
		return number == tid;
	/* The kernel keeps only so much of a name. */
	return thread && !strncmp(wanted, thread->name, sizeof(thread->name) - 1);
}

static bool in_contexts(unsigned contexts, enum gp_context context)
{
	return context == GP_CONTEXTS ? contexts == GP_ALL_CONTEXTS : contexts >> context & 1;
}

/* Whether the feed wants the tick, and if so for which of its spans. */
static bool select_tick(const struct gp_session *session, const struct gp_feed *feed,
			const struct gp_tick *tick, struct gp_sample_place *selected)
{
	const struct gp_event *event = feed->subscription->event;
	const struct gp_sample_place *placement = &tick->placement;

	if ((event->pid && (uint32_t)event->pid != tick->sample.pid) ||
	    (event->thread && !is_thread(session, event->thread, tick->sample.tid)))
		return false;
	selected->context = placement->context;
	selected->stepped = placement->stepped;
	selected->n_returns = placement->n_returns;
	memcpy(selected->returns, placement->returns,
	       placement->n_returns * sizeof(*placement->returns));
	selected->n_spans = 0;
	if (!session->sampling->gated)
		return session->sampling->keeps_all ||
		       in_contexts(session->plan->contexts, placement->context);
	for (unsigned i = 0; i < placement->n_spans; i++) {
		uint32_t gate = placement->spans[i]->gate;
		const struct gp_gate *in = session->plan->gates->pdata[gate];

		if (gp_feed_is_in(session, feed, gate) &&
		    in_contexts(in->rules.contexts, placement->context) &&
		    !gp_keeper_spent(session->keeper, gate))
			selected->spans[selected->n_spans++] = placement->spans[i];
	}
	return selected->n_spans || session->sampling->keeps_all;
}

static void give(struct gp_session *session, struct gp_feed *feed, struct gp_tick *tick,
		 const struct gp_sample_place *selected, uint64_t period)
{
	feed->given++;
	if (tick->in_probe) {
		feed->probe_samples++;
		feed->probe_period += period;
		session->journal->summary.probe_samples++;
	} else {
		gp_keeper_take(session->keeper, feed, tick, selected, period);
	}
}

static struct gp_deadlines *clock_of(struct view *view, const struct gp_tick *tick)
{
	bool by_thread = view->first->subscription->event->thread;
	void *key = GUINT_TO_POINTER(by_thread ? tick->sample.tid : tick->sample.cpu);
	struct gp_deadlines *clock = g_hash_table_lookup(view->clocks, key);

	if (clock)
		return clock;
	clock = gp_deadlines_new();
	for (unsigned i = 0; i < view->feeds->len; i++) {
		struct gp_feed *feed = view->feeds->pdata[i];

		gp_deadlines_add(clock, feed, feed->subscription->period);
	}
	g_hash_table_insert(view->clocks, key, clock);
	return clock;
}

void gp_sampler_tick(struct gp_session *session, struct gp_sampler *sampler, struct gp_tick *tick)
{
	struct gp_sample_place selected;
	struct gp_feed *feed;
	uint64_t elapsed;

	for (unsigned i = 0; i < sampler->views->len; i++) {
		struct view *view = sampler->views->pdata[i];
		const struct gp_subscription *subscription = view->first->subscription;

		if (!select_tick(session, view->first, tick, &selected))
			continue;
		if (!subscription->shared || !subscription->period) {
			give(session, view->feeds->pdata[0], tick, &selected, tick->sample.period);
			continue;
		}

		struct gp_deadlines *clock = clock_of(view, tick);

		gp_deadlines_tick(clock, tick->sample.period);
		while ((feed = gp_deadlines_next_due(clock, &elapsed)))
			give(session, feed, tick, &selected, elapsed);
	}
}
