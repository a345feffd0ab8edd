/*
 * While any region is open, the thread's time is cut into stretches, each from the last thing that
 * one of these functions does to the first thing that the next does:
 *
 *	begin(a)     begin(b)     end(b)      end(a)
 *	######|------|######|-----|####|------|######
 *
 * `progress` adds up the stretches alone, and a span is the progress between its two ends. What is
 * left of our own work is the same in every stretch: half of two readings. It is measured on empty
 * spans, and taken off once for each stretch.
 */
#include "base/clock.h"
#include "engine/estimate.h"
#include "plan/events.h"
#include "plan/target.h"
#include "run/collect.h"
#include "self/counters.h"

#include <errno.h>
#include <gateprof/self.h>
#include <string.h>
#include <sys/mman.h>

#define CALIBRATION_SPANS 201
#define FEWEST_COUNTED_SPANS 21
#define LONGEST_CALIBRATION_NS 250000000

struct progress {
	uint64_t stretches;
	struct gp_own_count counts[GP_MAX_EVENTS];
};

struct gp_self_region {
	struct gp_self *self;
	char *name;
	uint64_t depth, spans, missed;
	struct progress opened;
	struct gp_tally_count totals[GP_MAX_EVENTS];
};

struct gp_self {
	struct gp_plan plan; /* its target and events alone */
	struct gp_own_counters *counters;
	uint32_t failed; /* 1 << each event that could not be read, once or more */
	uint64_t *owner; /* a thread's token, in a page that a fork wipes */
	GPtrArray *regions;
	GHashTable *regions_by_name;
	unsigned open;
	uint64_t cost[GP_MAX_EVENTS]; /* in one stretch */
	struct gp_own_count started[GP_MAX_EVENTS], stretch[GP_MAX_EVENTS];
	struct progress progress;
};

GP_AUTOPTR(gp_self)

/* Unlike a pthread_t or a thread id, it is never given to a later thread. */
static __thread uint64_t token;

static bool is_owner(const struct gp_self *self)
{
	return token && *self->owner == token;
}

static struct gp_error *take_ownership(struct gp_self *self)
{
	static uint64_t tokens;
	void *page = mmap(NULL, sizeof(token), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);

	if (page == MAP_FAILED)
		return gp_error_errno(errno, NULL, "cannot map a page");
	self->owner = page;
	if (madvise(page, sizeof(token), MADV_WIPEONFORK) != 0)
		return gp_error_errno(errno, NULL, "cannot keep a page from forked children");
	if (!token)
		token = __atomic_add_fetch(&tokens, 1, __ATOMIC_RELAXED);
	*self->owner = token;
	return NULL;
}

static unsigned n_events(const struct gp_self *self)
{
	return self->plan.events->len;
}

static const struct gp_event *event_at(const struct gp_self *self, unsigned index)
{
	return self->plan.events->pdata[index];
}

static struct gp_own_count since(struct gp_own_count now, struct gp_own_count then)
{
	return (struct gp_own_count){ now.count - then.count, now.enabled_ns - then.enabled_ns,
				      now.running_ns - then.running_ns };
}

/* The clock is read innermost, so that the duration holds no system call of ours. */
static __attribute__((noinline)) void start_stretch(struct gp_self *self)
{
	self->failed |= gp_own_counters_read(self->counters, self->stretch);
	self->stretch[0].count = gp_now_ns();
}

static void read_now(struct gp_self *self, struct gp_own_count *now)
{
	uint64_t now_ns = gp_now_ns();

	self->failed |= gp_own_counters_read(self->counters, now);
	now[0].count = now_ns;
}

static __attribute__((noinline)) void end_stretch(struct gp_self *self)
{
	struct gp_own_count now[GP_MAX_EVENTS];

	read_now(self, now);
	self->progress.stretches++;
	for (unsigned i = 0; i < n_events(self); i++) {
		struct gp_own_count added = since(now[i], self->stretch[i]);

		self->progress.counts[i].count += added.count;
		self->progress.counts[i].enabled_ns += added.enabled_ns;
		self->progress.counts[i].running_ns += added.running_ns;
	}
}

/* Adds the open span so far. Returns whether its counter ran throughout, and then `value`. */
static bool add_span(const struct gp_self_region *region, unsigned event,
		     struct gp_tally_count *total, uint64_t *value)
{
	const struct gp_self *self = region->self;
	struct gp_own_count span =
		since(self->progress.counts[event], region->opened.counts[event]);
	uint64_t cost = self->cost[event] * (self->progress.stretches - region->opened.stretches);

	*value = span.count - MIN(span.count, cost);
	total->raw += span.count;
	total->total += *value;
	total->enabled_ns += span.enabled_ns;
	total->running_ns += span.running_ns;
	if (span.running_ns < span.enabled_ns)
		total->largest_partial = MAX(total->largest_partial, *value);
	return span.running_ns >= span.enabled_ns;
}

static void close_span(struct gp_self_region *region)
{
	region->spans++;
	for (unsigned i = 0; i < n_events(region->self); i++) {
		enum gp_event_kind kind = event_at(region->self, i)->kind;
		bool is_time = kind == GP_EVENT_DURATION || kind == GP_EVENT_CLOCK;
		struct gp_bucket bucket = { .count = 1 };

		if (!add_span(region, i, &region->totals[i], &bucket.sum))
			continue;
		bucket.floor =
			gp_bucket_floor(bucket.sum, is_time ? GP_EXACT_TIMES : GP_EXACT_COUNTS);
		gp_histogram_add(region->totals[i].per_span, bucket, bucket.sum, bucket.sum);
	}
}

__attribute__((noinline)) void gp_self_begin(struct gp_self_region *region)
{
	struct gp_self *self = region->self;
	int saved = errno;

	if (!is_owner(self)) {
		__atomic_add_fetch(&region->missed, 1, __ATOMIC_RELAXED);
		return;
	}
	if (self->open)
		end_stretch(self);
	if (!region->depth++) {
		region->opened = self->progress;
		self->open++;
	}
	start_stretch(self);
	errno = saved;
}

__attribute__((noinline)) void gp_self_end(struct gp_self_region *region)
{
	struct gp_self *self = region->self;
	int saved = errno;

	if (!is_owner(self) || !region->depth)
		return;
	end_stretch(self);
	if (!--region->depth) {
		close_span(region);
		self->open--;
	}
	if (self->open)
		start_stretch(self);
	errno = saved;
}

static struct gp_self_region *new_region(struct gp_self *self, const char *name)
{
	struct gp_self_region *region = g_new0(struct gp_self_region, 1);

	region->self = self;
	region->name = g_strdup(name);
	for (unsigned i = 0; i < n_events(self); i++)
		region->totals[i].per_span = gp_histogram_new();
	return region;
}

static void free_region(void *pointer)
{
	struct gp_self_region *region = pointer;

	for (unsigned i = 0; i < GP_MAX_EVENTS; i++)
		g_clear_pointer(&region->totals[i].per_span, gp_histogram_free);
	g_free(region->name);
	g_free(region);
}

struct gp_self_region *gp_self_add(struct gp_self *self, const char *name)
{
	bool pauses = is_owner(self) && self->open;
	struct gp_self_region *region;

	if (pauses)
		end_stretch(self);
	region = g_hash_table_lookup(self->regions_by_name, name);
	if (!region) {
		region = new_region(self, name);
		g_ptr_array_add(self->regions, region);
		g_hash_table_insert(self->regions_by_name, region->name, region);
	}
	if (pauses)
		start_stretch(self);
	return region;
}

static bool all_have_counted(const struct gp_self_region *region)
{
	for (unsigned i = 0; i < n_events(region->self); i++)
		if (region->totals[i].per_span->count < FEWEST_COUNTED_SPANS)
			return false;
	return true;
}

/*
 * The median empty span is free of interrupts and of first touches. Events that share counters must
 * wait for their turns.
 */
static void calibrate(struct gp_self *self)
{
	struct gp_self_region *empty = new_region(self, NULL);
	uint64_t until_ns = gp_now_ns() + LONGEST_CALIBRATION_NS;

	while (empty->spans < CALIBRATION_SPANS ||
	       (!all_have_counted(empty) && gp_now_ns() < until_ns)) {
		gp_self_begin(empty);
		gp_self_end(empty);
	}
	/* An uncore event counts what others did meanwhile, which is no cost of ours. */
	for (unsigned i = 0; i < n_events(self); i++)
		if (empty->totals[i].per_span->count && event_at(self, i)->kind != GP_EVENT_UNCORE)
			self->cost[i] = gp_histogram_quantile(empty->totals[i].per_span, 0.5);
	free_region(empty);
}

static struct gp_error *plan_events(struct gp_plan *plan, const struct gp_self_options *options)
{
	const struct gp_event_option list = { options->events, options->filter };
	const struct gp_events_request request = { &list, options->events ? 1 : 0 };
	g_autoptr(GArray) switches = NULL;

	if (options->filter && !options->events)
		return gp_error_new(GP_ERROR_USAGE, "name a tracepoint in `events`",
				    "a filter needs a tracepoint");
	plan->spec = gp_spec_new(GP_FOR_STAT);
	GP_TRY(gp_target_init(&plan->target, plan->spec));
	GP_TRY(gp_plan_events(plan, &request, &switches));
	for (unsigned i = 0; i < plan->events->len; i++)
		if (switches->len || ((const struct gp_event *)plan->events->pdata[i])->gate)
			return gp_error_new(GP_ERROR_USAGE, "every region counts every event",
					    "on=, off= and gate= have no meaning here");
	return NULL;
}

struct gp_error *gp_self_new(const struct gp_self_options *options, struct gp_self **out)
{
	g_autoptr(gp_self) self = g_new0(struct gp_self, 1);
	struct gp_self_options known = { 0 };

	self->regions = g_ptr_array_new_with_free_func(free_region);
	self->regions_by_name = g_hash_table_new(g_str_hash, g_str_equal);
	if (options && options->size < sizeof(options->size))
		return gp_error_new(GP_ERROR_USAGE, "set it to sizeof(struct gp_self_options)",
				    "the options have no size");
	if (options)
		memcpy(&known, options, MIN(options->size, sizeof(known)));
	GP_TRY(plan_events(&self->plan, &known));
	GP_TRY(take_ownership(self));
	GP_TRY(gp_own_counters_new(self->plan.events, &self->counters));
	calibrate(self);
	read_now(self, self->started);
	*out = g_steal_pointer(&self);
	return NULL;
}

void gp_self_free(struct gp_self *self)
{
	if (!self)
		return;
	g_hash_table_unref(self->regions_by_name);
	g_ptr_array_unref(self->regions);
	gp_own_counters_free(self->counters);
	if (self->owner)
		munmap(self->owner, sizeof(token));
	g_clear_pointer(&self->plan.events, g_ptr_array_unref);
	gp_target_clear(&self->plan.target);
	g_clear_pointer(&self->plan.spec, gp_spec_free);
	g_free(self);
}

static void report_count(const struct gp_self *self, struct gp_row *row, unsigned event,
			 const struct gp_tally_count *total, uint64_t cost)
{
	const struct gp_event *about = event_at(self, event);
	const struct gp_reading reading = {
		.raw = total->raw,
		.total = total->total,
		.enabled_ns = total->enabled_ns,
		.running_ns = total->running_ns,
		.estimate = gp_estimate_total(total, (uint64_t)row->spans, (uint64_t)row->unclosed),
		.cost = (double)cost,
		.reason = about->incomplete,
		.per_span = total->per_span && total->per_span->count ? total->per_span : NULL,
	};

	if (about->missing)
		gp_row_miss(row, event, GP_NOT_SUPPORTED, about->missing);
	else if (!is_owner(self))
		gp_row_miss(row, event, GP_NOT_COUNTED, "the counters are another thread's");
	else if (self->failed >> event & 1)
		gp_row_miss(row, event, GP_NOT_COUNTED, "its counter could not be read");
	else
		gp_row_count(row, event, &reading);
}

static void report_region(const struct gp_self_region *region, struct gp_result *result)
{
	struct gp_row *row = gp_result_gate_named(result, region->name);

	row->spans = (double)region->spans;
	row->unclosed = region->depth > 0;
	row->missed = (double)__atomic_load_n(&region->missed, __ATOMIC_RELAXED);
	if (row->missed)
		gp_row_add_note(row, "it was also begun in a thread that has no counters");
	for (unsigned i = 0; i < n_events(region->self); i++) {
		struct gp_tally_count total = region->totals[i];
		uint64_t value;

		if (region->depth)
			add_span(region, i, &total, &value);
		report_count(region->self, row, i, &total, region->self->cost[i]);
	}
}

static void report_whole(struct gp_self *self, const struct gp_own_count *now,
			 struct gp_result *result)
{
	result->time_ns = now[0].count - self->started[0].count;
	for (unsigned i = 0; i < n_events(self); i++) {
		const struct gp_event *event = event_at(self, i);
		struct gp_own_count all = since(now[i], self->started[i]);
		const struct gp_tally_count total = {
			.raw = all.count,
			.total = all.count,
			.enabled_ns = all.enabled_ns,
			.running_ns = all.running_ns,
		};

		report_count(self, result->whole, i, &total, 0);
		if (event->user_only && !event->missing && event->kind != GP_EVENT_SWITCHES)
			gp_row_add_note(result->whole,
					"counted in user space only, for lack of privilege: %s",
					event->name);
	}
}

struct gp_result *gp_self_snapshot(struct gp_self *self)
{
	bool pauses = is_owner(self) && self->open;
	struct gp_own_count now[GP_MAX_EVENTS];
	struct gp_result *result;

	if (pauses)
		end_stretch(self);
	read_now(self, now);
	result = gp_result_for(&self->plan, "self", NULL);
	report_whole(self, now, result);
	for (unsigned i = 0; i < self->regions->len; i++)
		report_region(self->regions->pdata[i], result);
	gp_result_finish(result);
	if (pauses)
		start_stretch(self);
	return result;
}
