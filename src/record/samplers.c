/*
 * Handing a sampler's ticks to its feeds.
 *
 * A view is the part of the ticks that some feeds want: those of one process, one thread's name or
 * one gate. Its clocks (deadline.c) see nothing else. A view of threads has a clock for
 * each thread, and any other one for each CPU: on a common clock, CPUs that tick in turn could
 * give every second tick, and so every sample, to the same one.
 */
#include "record/samplers.h"

#include "record/deadline.h"
#include "record/readings.h"

#include <string.h>
#include <unistd.h>

struct gp_samplers {
	const struct gp_record_setup *setup;
	struct gp_taps *taps;
	const struct gp_threads *threads;
	struct gp_keeper *keeper;
	GPtrArray *all, *feeds;
	bool enabled;
};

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

bool gp_feed_is_in(const struct gp_plan *plan, const struct gp_feed *feed, uint32_t gate)
{
	const struct gp_subscription *subscription = feed->subscription;
	const struct gp_gate *in = plan->gates->pdata[gate];

	if (subscription->index >= 0)
		return in->rules.events >> subscription->index & 1;
	return !subscription->event->gate || !strcmp(subscription->event->gate, in->name);
}

static bool same_view(const struct gp_plan *plan, const struct gp_feed *a, const struct gp_feed *b)
{
	const struct gp_event *left = a->subscription->event, *right = b->subscription->event;

	for (unsigned gate = 0; gate < plan->gates->len; gate++)
		if (gp_feed_is_in(plan, a, gate) != gp_feed_is_in(plan, b, gate))
			return false;
	return left->pid == right->pid && !g_strcmp0(left->thread, right->thread) &&
	       !g_strcmp0(left->gate, right->gate);
}

static void join_view(const struct gp_plan *plan, struct gp_feed *feed)
{
	GPtrArray *views = feed->sampler->views;
	struct view *view = NULL;
	GHashTableIter next;
	void *clock;

	for (unsigned i = 0; i < views->len && !view; i++)
		if (same_view(plan, ((struct view *)views->pdata[i])->first, feed))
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

static struct gp_sampler *sampler_for(struct gp_samplers *samplers, const struct gp_subscription *s)
{
	struct gp_sampler *sampler;

	for (unsigned i = 0; s->shared && i < samplers->feeds->len; i++) {
		const struct gp_feed *other = samplers->feeds->pdata[i];

		if (!other->removed && other->subscription->shared &&
		    gp_same_source(s, other->subscription))
			return other->sampler;
	}
	sampler = g_new0(struct gp_sampler, 1);
	sampler->feeds = g_ptr_array_new();
	sampler->views = g_ptr_array_new_with_free_func(view_free);
	sampler->link = -1;
	g_ptr_array_add(samplers->all, sampler);
	return sampler;
}

struct gp_error *gp_samplers_add_feed(struct gp_samplers *samplers,
				      struct gp_subscription *subscription, struct gp_feed **out)
{
	const struct gp_event *event = subscription->event;

	if (event->tracepoint)
		GP_TRY(gp_journal_describe_tracepoint(samplers->setup->journal, event->tracepoint));

	struct gp_feed *feed = g_new0(struct gp_feed, 1);

	feed->subscription = subscription;
	feed->attr = gp_feed_attr(samplers->setup->sampling, subscription);
	feed->event = gp_journal_event(samplers->setup->journal, &feed->attr, event->name);
	feed->sampler = sampler_for(samplers, subscription);
	g_ptr_array_add(feed->sampler->feeds, feed);
	g_ptr_array_add(samplers->feeds, feed);
	join_view(samplers->setup->plan, feed);
	*out = feed;
	return subscription->readings->len
		       ? gp_readings_new(samplers->setup, samplers->taps, feed, &feed->readings)
		       : NULL;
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

static void feed_free(void *feed)
{
	gp_readings_free(((struct gp_feed *)feed)->readings);
	g_free(feed);
}

void gp_sampler_enable(struct gp_sampler *sampler, bool on)
{
	if (sampler->carrier)
		gp_tap_enable(sampler->carrier, on);
	else if (sampler->tap)
		gp_tap_enable(sampler->on_cpus ? sampler->cpu_tap : sampler->tap, on);
}

void gp_sampler_close(struct gp_sampler *sampler)
{
	gp_sampler_enable(sampler, false);
	if (sampler->link >= 0)
		close(sampler->link);
	sampler->link = -1;
	if (sampler->carrier)
		gp_tap_close(sampler->carrier);
	if (sampler->tap)
		gp_tap_close(sampler->tap);
	if (sampler->cpu_tap)
		gp_tap_close(g_steal_pointer(&sampler->cpu_tap));
	sampler->on_cpus = false;
	sampler->moved_ns = 0;
}

static void sampler_free(void *data)
{
	struct gp_sampler *sampler = data;

	gp_sampler_close(sampler);
	g_ptr_array_unref(sampler->feeds);
	g_ptr_array_unref(sampler->views);
	g_free(sampler);
}

struct gp_samplers *gp_samplers_new(const struct gp_record_setup *setup, struct gp_taps *taps,
				    const struct gp_threads *threads, struct gp_keeper *keeper)
{
	struct gp_samplers *samplers = g_new(struct gp_samplers, 1);

	*samplers = (struct gp_samplers){ setup, taps, threads, keeper };
	samplers->all = g_ptr_array_new_with_free_func(sampler_free);
	samplers->feeds = g_ptr_array_new_with_free_func(feed_free);
	samplers->enabled = !setup->plan->starts_disabled;
	return samplers;
}

void gp_samplers_free(struct gp_samplers *samplers)
{
	g_ptr_array_unref(samplers->all);
	g_ptr_array_unref(samplers->feeds);
	g_free(samplers);
}

const GPtrArray *gp_samplers_all(const struct gp_samplers *samplers)
{
	return samplers->all;
}

const GPtrArray *gp_samplers_feeds(const struct gp_samplers *samplers)
{
	return samplers->feeds;
}

void gp_samplers_enable(struct gp_samplers *samplers, bool on)
{
	samplers->enabled = on;
	for (unsigned i = 0; i < samplers->all->len; i++)
		gp_sampler_enable(samplers->all->pdata[i], on);
}

bool gp_samplers_enabled(const struct gp_samplers *samplers)
{
	return samplers->enabled;
}

void gp_samplers_forget_thread(struct gp_samplers *samplers, uint32_t tid)
{
	for (unsigned i = 0; i < samplers->all->len; i++) {
		const GPtrArray *views = ((struct gp_sampler *)samplers->all->pdata[i])->views;

		for (unsigned at = 0; at < views->len; at++) {
			struct view *view = views->pdata[at];

			if (view->first->subscription->event->thread)
				g_hash_table_remove(view->clocks, GUINT_TO_POINTER(tid));
		}
	}
}

static bool is_thread(const struct gp_samplers *samplers, const char *wanted, uint32_t tid)
{
	const struct gp_thread *thread = gp_threads_find(samplers->threads, tid);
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
static bool select_tick(const struct gp_samplers *samplers, const struct gp_feed *feed,
			const struct gp_tick *tick, struct gp_sample_place *selected)
{
	const struct gp_event *event = feed->subscription->event;
	const struct gp_sample_place *placement = &tick->placement;

	if ((event->pid && (uint32_t)event->pid != tick->sample.pid) ||
	    (event->thread && !is_thread(samplers, event->thread, tick->sample.tid)))
		return false;
	selected->context = placement->context;
	selected->stepped = placement->stepped;
	selected->n_spans = 0;
	if (!samplers->setup->sampling->gated)
		return samplers->setup->sampling->keeps_all ||
		       in_contexts(samplers->setup->plan->contexts, placement->context);
	for (unsigned i = 0; i < placement->n_spans; i++) {
		uint32_t gate = placement->spans[i]->gate;
		const struct gp_gate *in = samplers->setup->plan->gates->pdata[gate];

		if (gp_feed_is_in(samplers->setup->plan, feed, gate) &&
		    in_contexts(in->rules.contexts, placement->context) &&
		    !gp_keeper_spent(samplers->keeper, gate))
			selected->spans[selected->n_spans++] = placement->spans[i];
	}
	return selected->n_spans || samplers->setup->sampling->keeps_all;
}

static void give(struct gp_samplers *samplers, struct gp_feed *feed, struct gp_tick *tick,
		 const struct gp_sample_place *selected, uint64_t period)
{
	feed->given++;
	if (tick->in_probe) {
		feed->probe_samples++;
		feed->probe_period += period;
		samplers->setup->journal->summary.probe_samples++;
	} else {
		gp_keeper_take(samplers->keeper, feed, tick, selected, period);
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

void gp_samplers_tick(struct gp_samplers *samplers, struct gp_sampler *sampler,
		      struct gp_tick *tick)
{
	struct gp_sample_place selected;
	struct gp_feed *feed;
	uint64_t elapsed;

	for (unsigned i = 0; i < sampler->views->len; i++) {
		struct view *view = sampler->views->pdata[i];
		const struct gp_subscription *subscription = view->first->subscription;

		if (!select_tick(samplers, view->first, tick, &selected))
			continue;
		if (!subscription->shared || !subscription->period) {
			give(samplers, view->feeds->pdata[0], tick, &selected, tick->sample.period);
			continue;
		}

		struct gp_deadlines *clock = clock_of(view, tick);

		gp_deadlines_tick(clock, tick->sample.period);
		while ((feed = gp_deadlines_next_due(clock, &elapsed)))
			give(samplers, feed, tick, &selected, elapsed);
	}
}
