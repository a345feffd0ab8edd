/*
 * An uncore counter can be read only on the CPU that owns it, and a span opens on any. So the
 * counters run all the time, a thread reads them every millisecond, and a span's value is what
 * the line through those readings gained between its edges:
 *
 *	readings  x.......x.......x.......x.......x
 *	spans        |------------|    |--|
 *	                  |---------|
 *	total        |--------------|  |--|	time that spans share is counted once
 *
 * How far an edge lay from a real reading is its skew, and is reported.
 */
#include "base/bucket.h"
#include "base/clock.h"
#include "engine/engine.h"
#include "engine/uncore/timeline.h"
#include "pmu/group.h"
#include "pmu/topology.h"

#include <math.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define TICK_US 1000
#define SLOW_READ_NS 20000 /* for each counter; past it, the reader was probably preempted */
#define STRETCH_BUDGET (1u << 20)
#define FITTED "fitted to the run's duration from a window that differed"

/* One event on one owner: uncore_imc has a descriptor for each controller of the socket. */
struct channel {
	unsigned event;
	int cpu;
	GArray *fds;
	GArray *timeline;
	struct gp_timeline_point last;
	struct gp_level whole;
};

struct gate_channel {
	struct gp_level raw;
	double total;
};

struct gate {
	GArray *cover;
	struct gate_channel *channels;
	struct gp_histogram *per_span[GP_MAX_EVENTS];
	uint64_t skew_ns;
	uint64_t guessed_ns, spanned_ns; /* the edges' skew, and the spans' length, added up */
	bool joined;			 /* an overlap was judged from joined stretches */
};

struct gp_uncore {
	struct gp_engine engine;
	struct gp_plan *plan;
	uint32_t events; /* 1 << each uncore event */
	GArray *channels;
	GHashTable *gates; /* index -> struct gate */
	GArray *fresh;	   /* scratch */

	GThread *reader;
	GMutex lock; /* over the channels' readings, and all that follows */
	GCond changed;
	bool on, closing;
	uint64_t swept_ns, sweep_ns; /* when the last sweep began, and how long the longest took */
};

static struct channel *channel_at(const struct gp_uncore *uncore, unsigned index)
{
	return &g_array_index(uncore->channels, struct channel, index);
}

static void add_level(struct gp_level *into, struct gp_level to, struct gp_level from, double share)
{
	into->value += (to.value - from.value) * share;
	into->enabled_ns += (to.enabled_ns - from.enabled_ns) * share;
	into->running_ns += (to.running_ns - from.running_ns) * share;
}

/* Returns how long it took. */
static uint64_t read_channel(const struct channel *channel, struct gp_timeline_point *point)
{
	uint64_t start_ns = gp_now_ns();
	uint64_t took_ns;

	point->level = (struct gp_level){ 0 };
	for (unsigned i = 0; i < channel->fds->len; i++) {
		uint64_t words[3];

		if (read(g_array_index(channel->fds, int, i), words, sizeof(words)) <= 0) {
			/* A pinned counter that was put off: time passes, and nothing is counted.
			 */
			point->level = channel->last.level;
			point->level.enabled_ns += TICK_US * 1000.0;
			break;
		}
		add_level(&point->level,
			  (struct gp_level){ (double)words[0], (double)words[1], (double)words[2] },
			  (struct gp_level){ 0 }, 1);
	}
	took_ns = gp_now_ns() - start_ns;
	point->time_ns = start_ns + took_ns / 2;
	return took_ns;
}

/* Reads every counter, back to back. */
static void sweep(struct gp_uncore *uncore)
{
	uncore->swept_ns = gp_now_ns();
	for (unsigned i = 0; i < uncore->channels->len; i++) {
		struct channel *channel = channel_at(uncore, i);
		struct gp_timeline_point point, again;
		uint64_t took_ns = read_channel(channel, &point);

		if (took_ns > (uint64_t)SLOW_READ_NS * channel->fds->len &&
		    read_channel(channel, &again) < took_ns)
			point = again;
		if (uncore->on)
			add_level(&channel->whole, point.level, channel->last.level, 1);
		channel->last = point;
		gp_timeline_append(channel->timeline, point);
	}
}

/* A sweep that begins or ends the whole run's count. */
static void sweep_edge(struct gp_uncore *uncore)
{
	sweep(uncore);
	uncore->sweep_ns = MAX(uncore->sweep_ns, gp_now_ns() - uncore->swept_ns);
}

static void *keep_reading(void *data)
{
	struct gp_uncore *uncore = data;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uncore->lock);

	while (!uncore->closing) {
		if (!uncore->on)
			g_cond_wait(&uncore->changed, &uncore->lock);
		else if (!g_cond_wait_until(&uncore->changed, &uncore->lock,
					    g_get_monotonic_time() + TICK_US))
			sweep(uncore);
	}
	return NULL;
}

/* Signals are the program's business, so the reader takes none. */
static void start_reader(struct gp_uncore *uncore)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	uncore->reader = g_thread_new("uncore", keep_reading, uncore);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static struct channel *channel_for(struct gp_uncore *uncore, unsigned event, int cpu)
{
	struct channel channel = { event, cpu };

	for (unsigned i = 0; i < uncore->channels->len; i++)
		if (channel_at(uncore, i)->event == event && channel_at(uncore, i)->cpu == cpu)
			return channel_at(uncore, i);
	channel.fds = g_array_new(FALSE, FALSE, sizeof(int));
	channel.timeline = g_array_new(FALSE, FALSE, sizeof(struct gp_timeline_point));
	g_array_append_val(uncore->channels, channel);
	uncore->events |= UINT32_C(1) << event;
	return channel_at(uncore, uncore->channels->len - 1);
}

static struct gp_error *open_group(struct gp_uncore *uncore, const struct gp_kernel_group *group,
				   int cpu)
{
	struct gp_group_use use = { .pid = -1, .cpu = cpu };
	struct gp_open_group opened = { 0 };

	GP_TRY(gp_group_open(uncore->plan->events, group, &use, &opened));
	for (unsigned i = 0; i < opened.count; i++)
		g_array_append_val(channel_for(uncore, opened.members[i].event, cpu)->fds,
				   opened.members[i].fd);
	ioctl(opened.members[0].fd, PERF_EVENT_IOC_ENABLE, 0);
	return NULL;
}

static void clear_channel(void *data)
{
	struct channel *channel = data;

	for (unsigned i = 0; i < channel->fds->len; i++)
		close(g_array_index(channel->fds, int, i));
	g_array_unref(channel->fds);
	g_array_unref(channel->timeline);
}

static void free_gate(void *data)
{
	struct gate *gate = data;

	for (unsigned i = 0; i < GP_MAX_EVENTS; i++)
		g_clear_pointer(&gate->per_span[i], gp_histogram_free);
	g_array_unref(gate->cover);
	g_free(gate->channels);
	g_free(gate);
}

static void close_engine(struct gp_engine *engine)
{
	struct gp_uncore *uncore = (struct gp_uncore *)engine;

	g_mutex_lock(&uncore->lock);
	uncore->closing = true;
	g_cond_signal(&uncore->changed);
	g_mutex_unlock(&uncore->lock);
	g_clear_pointer(&uncore->reader, g_thread_join);
	g_array_unref(uncore->channels);
	g_hash_table_unref(uncore->gates);
	g_array_unref(uncore->fresh);
	g_free(uncore);
}

static struct gp_error *open_engine(struct gp_plan *plan, const struct gp_sink *sink,
				    struct gp_engine **out)
{
	g_autoptr(GPtrArray) groups = gp_events_split(plan->events);
	struct gp_uncore *uncore = g_new0(struct gp_uncore, 1);
	struct gp_error *error = NULL;

	uncore->engine.ops = &gp_uncore_engine;
	uncore->plan = plan;
	uncore->channels = g_array_new(FALSE, FALSE, sizeof(struct channel));
	g_array_set_clear_func(uncore->channels, clear_channel);
	uncore->gates = g_hash_table_new_full(NULL, NULL, NULL, free_gate);
	uncore->fresh = g_array_new(FALSE, FALSE, sizeof(struct gp_stretch));
	for (unsigned i = 0; i < groups->len; i++) {
		const struct gp_kernel_group *group = groups->pdata[i];
		const struct gp_group_member *leader = (const void *)group->members->data;
		g_autoptr(GArray) owners =
			group->uncore ? gp_event_owners(leader->part, plan->target.cpus) : NULL;

		for (unsigned j = 0; !error && owners && j < owners->len; j++)
			error = open_group(uncore, group, g_array_index(owners, int, j));
	}
	if (error) {
		close_engine(&uncore->engine);
		return error;
	}
	if (uncore->events && plan->wants_spans)
		start_reader(uncore);
	*out = &uncore->engine;
	return NULL;
}

static void enable(struct gp_engine *engine, bool on)
{
	struct gp_uncore *uncore = (struct gp_uncore *)engine;

	g_mutex_lock(&uncore->lock);
	sweep_edge(uncore);
	uncore->on = on;
	g_cond_signal(&uncore->changed);
	g_mutex_unlock(&uncore->lock);
}

static void start(struct gp_engine *engine)
{
	if (!((struct gp_uncore *)engine)->plan->starts_disabled)
		enable(engine, true);
}

/* Spans can still be added afterwards. */
static void stop(struct gp_engine *engine)
{
	enable(engine, false);
}

static struct gate *gate_of(struct gp_uncore *uncore, uint32_t index)
{
	struct gate *gate = g_hash_table_lookup(uncore->gates, GUINT_TO_POINTER(index));

	if (!gate) {
		gate = g_new0(struct gate, 1);
		gate->cover = g_array_new(FALSE, FALSE, sizeof(struct gp_stretch));
		gate->channels = g_new0(struct gate_channel, uncore->channels->len);
		g_hash_table_insert(uncore->gates, GUINT_TO_POINTER(index), gate);
	}
	return gate;
}

static uint32_t events_of(const struct gp_uncore *uncore, uint32_t index)
{
	const struct gp_gate *gate = uncore->plan->gates->pdata[index];

	return gate->guard < 0 ? uncore->events & gate->rules.events : 0;
}

/* Adds what a channel gained over a stretch to `gain`, and returns the edges' greater skew. */
static uint64_t add_gain(const struct channel *channel, struct gp_stretch stretch,
			 struct gp_level *gain)
{
	uint64_t start_skew_ns, end_skew_ns;
	struct gp_level start = gp_timeline_at(channel->timeline, stretch.start_ns, &start_skew_ns);
	struct gp_level end = gp_timeline_at(channel->timeline, stretch.end_ns, &end_skew_ns);

	add_level(gain, end, start, stretch.bare);
	return MAX(start_skew_ns, end_skew_ns);
}

/* `own` is the share of the span that is left once the probes' time is taken off. */
static void add_to_total(struct gp_uncore *uncore, struct gate *gate, struct gp_stretch span,
			 double own)
{
	unsigned limit = CLAMP(STRETCH_BUDGET / uncore->plan->gates->len, 64, 8192);

	g_array_set_size(uncore->fresh, 0);
	gp_cover_add(gate->cover, limit, span.start_ns, span.end_ns, uncore->fresh);
	for (unsigned i = 0; i < uncore->fresh->len; i++) {
		struct gp_stretch fresh = g_array_index(uncore->fresh, struct gp_stretch, i);

		gate->joined |= fresh.bare < 1;
		for (unsigned j = 0; j < uncore->channels->len; j++) {
			struct gp_level gain = { 0 };

			add_gain(channel_at(uncore, j), fresh, &gain);
			add_level(&gate->channels[j].raw, gain, (struct gp_level){ 0 }, 1);
			gate->channels[j].total += gain.value * own;
		}
	}
}

static uint64_t whole_number(double value)
{
	return (uint64_t)llround(MAX(value, 0));
}

static void add_to_histogram(struct gp_histogram **histogram, uint64_t value)
{
	struct gp_bucket bucket = { gp_bucket_floor(value, GP_EXACT_COUNTS), 1, value };

	if (!*histogram)
		*histogram = gp_histogram_new();
	gp_histogram_add(*histogram, bucket, value, value);
}

static void add_span(struct gp_uncore *uncore, const struct gp_span_record *record,
		     uint64_t *counts)
{
	struct gp_stretch span = { record->open_ns, MAX(record->close_ns, record->open_ns), 1 };
	uint64_t length_ns = span.end_ns - span.start_ns;
	double own = counts[0] < length_ns ? (double)counts[0] / (double)length_ns : 1;
	struct gate *gate = gate_of(uncore, record->gate);
	struct gp_level gains[GP_MAX_EVENTS] = { 0 };
	uint64_t skew_ns = 0;

	if (span.end_ns > uncore->swept_ns)
		sweep(uncore);
	for (unsigned i = 0; i < uncore->channels->len; i++) {
		const struct channel *channel = channel_at(uncore, i);
		uint64_t its_skew_ns = add_gain(channel, span, &gains[channel->event]);

		skew_ns = MAX(skew_ns, its_skew_ns);
	}
	gate->skew_ns = MAX(gate->skew_ns, skew_ns);
	gate->guessed_ns += skew_ns;
	gate->spanned_ns += length_ns;
	add_to_total(uncore, gate, span, own);
	for (unsigned i = 0; i < GP_MAX_EVENTS; i++) {
		struct gp_level gain = gains[i];
		/* The times are interpolated too, and so not exact. */
		bool throughout = gain.running_ns >= 0.999 * gain.enabled_ns;

		if (!(events_of(uncore, record->gate) >> i & 1))
			continue;
		counts[i] = throughout ? whole_number(gain.value * own) : UINT64_MAX;
		if (throughout)
			add_to_histogram(&gate->per_span[i], counts[i]);
	}
}

static void add_to_span(struct gp_engine *engine, const struct gp_span_record *span,
			uint64_t *counts)
{
	struct gp_uncore *uncore = (struct gp_uncore *)engine;

	if (span->outcome != GP_SPAN_CLOSED || !events_of(uncore, span->gate))
		return;
	g_mutex_lock(&uncore->lock);
	add_span(uncore, span, counts);
	g_mutex_unlock(&uncore->lock);
}

static void add_count(struct gp_tally_count *count, struct gate_channel amount, uint64_t skew_ns,
		      const char *reason)
{
	count->raw += whole_number(amount.raw.value);
	count->total += whole_number(amount.total);
	count->enabled_ns += whole_number(amount.raw.enabled_ns);
	count->running_ns += whole_number(amount.raw.running_ns);
	count->skew_ns = skew_ns;
	count->counted = count->running_ns || !count->enabled_ns;
	count->reason = count->counted ? reason : "it never got a hardware counter";
}

/* Adds a channel to a gate's own row and, where rows are CPUs, to its owner's. */
static void add_to_rows(const struct gp_uncore *uncore, struct gp_tally *tally, uint32_t gate,
			const struct channel *channel, struct gate_channel amount, uint64_t skew_ns,
			const char *reason)
{
	struct gp_tally_key owner = { .cpu = (uint32_t)channel->cpu };
	unsigned by = uncore->plan->by;

	add_count(&gp_tally_row(tally, gate, NULL)->counts[channel->event], amount, skew_ns,
		  reason);
	if (gate == GP_WHOLE ? by & GP_BY_CPU : by == GP_BY_CPU)
		add_count(&gp_tally_row(tally, gate, &owner)->counts[channel->event], amount,
			  skew_ns, reason);
}

/*
 * An engine may count from the command's exec to its exit, which is seen here a little early and a
 * little late. The total is fitted to the engine's window, so that rates and shares hold.
 */
static void snapshot_whole(const struct gp_uncore *uncore, struct gp_tally *tally)
{
	uint64_t run_ns = gp_tally_row(tally, GP_WHOLE, NULL)->counts[0].total;

	for (unsigned i = 0; i < uncore->channels->len; i++) {
		const struct channel *channel = channel_at(uncore, i);
		const struct gp_event *event = uncore->plan->events->pdata[channel->event];
		double own_ns = channel->whole.enabled_ns / channel->fds->len;
		double fit = run_ns && own_ns > 0 ? (double)run_ns / own_ns : 1;

		add_to_rows(uncore, tally, GP_WHOLE, channel,
			    (struct gate_channel){ channel->whole, channel->whole.value * fit },
			    MAX(uncore->sweep_ns, whole_number(fabs(fit - 1) * own_ns)),
			    fabs(fit - 1) > 0.01 ? FITTED : NULL);
		if (!gp_cpus_have(uncore->plan->target.cpus, channel->cpu))
			gp_tally_note(tally, GP_WHOLE,
				      "%s is counted on CPU %d, which owns it, though -C leaves "
				      "that CPU out",
				      event->name, channel->cpu);
	}
}

static const char *reason_to_mark(const struct gate *gate, const struct gp_tally_row *row)
{
	if (row->undelivered || row->unclosed)
		return "it leaves out spans that were cut short or not delivered";
	if (gate->joined)
		return "too many spans overlapped to find their common time exactly";
	if (gate->guessed_ns * 100 > gate->spanned_ns)
		return "interpolated: the spans are short beside the time between readings";
	return NULL;
}

static void snapshot_gate(struct gp_uncore *uncore, struct gp_tally *tally, uint32_t index)
{
	struct gp_tally_row *row = gp_tally_row(tally, index, NULL);
	const struct gate *gate = gate_of(uncore, index);
	bool nothing = !gate->cover->len && (row->undelivered || row->unclosed);

	for (unsigned i = 0; i < uncore->channels->len; i++) {
		const struct channel *channel = channel_at(uncore, i);
		struct gp_tally_count *count = &row->counts[channel->event];

		if (!(events_of(uncore, index) >> channel->event & 1))
			continue;
		if (nothing) {
			count->reason = "no span closed, and only those can be measured";
			continue;
		}
		add_to_rows(uncore, tally, index, channel, gate->channels[i], gate->skew_ns,
			    reason_to_mark(gate, row));
		if (gate->per_span[channel->event] && !count->per_span) {
			count->per_span = gp_histogram_new();
			gp_histogram_merge(count->per_span, gate->per_span[channel->event]);
		}
	}
}

/* Whatever an engine left in these events' places is no count. */
static void clear_rows(const struct gp_uncore *uncore, struct gp_tally *tally)
{
	const char *reason =
		uncore->plan->by == GP_BY_CPU
			? "it counts the whole socket, and is shown on the CPU that owns it"
			: "it counts the whole socket, and cannot be split this way";

	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = tally->rows->pdata[i];

		for (unsigned j = 0; j < row->n_counts; j++) {
			if (!(uncore->events >> j & 1))
				continue;
			g_clear_pointer(&row->counts[j].per_span, gp_histogram_free);
			row->counts[j] =
				(struct gp_tally_count){ .reason = row->keyed ? reason : NULL };
		}
	}
}

static void snapshot(struct gp_engine *engine, struct gp_tally *tally)
{
	struct gp_uncore *uncore = (struct gp_uncore *)engine;

	g_mutex_lock(&uncore->lock);
	if (uncore->on)
		sweep_edge(uncore);
	clear_rows(uncore, tally);
	snapshot_whole(uncore, tally);
	g_mutex_unlock(&uncore->lock);
	for (uint32_t i = 0; i < uncore->plan->gates->len; i++)
		if (events_of(uncore, i))
			snapshot_gate(uncore, tally, i);
}

const struct gp_engine_ops gp_uncore_engine = {
	.name = "uncore",
	.open = open_engine,
	.start = start,
	.add_to_span = add_to_span,
	.enable = enable,
	.snapshot = snapshot,
	.stop = stop,
	.close = close_engine,
};
