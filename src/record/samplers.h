/* The feeds of a recording, and the samplers whose ticks they share. */
#pragma once

#include "record/keeper.h"
#include "record/threads.h"

/* One source of ticks, and the feeds that it serves. */
struct gp_sampler {
	GPtrArray *feeds; /* struct gp_feed, but for the removed ones */
	GPtrArray *views; /* see samplers.c */
	struct gp_tap *tap;
	struct gp_tap *carrier;	     /* where a tracepoint's samples come as marks, their tap */
	int link;		     /* of the program that marks a tracepoint; or -1 */
	struct perf_event_attr rate; /* its period or frequency, whoever keeps to it */
	bool reopened, throttled;
	uint64_t unsampled, last_ns; /* of a tracepoint that is thinned out here */
	/* See cpu_timers.c. */
	struct gp_tap *cpu_tap; /* or NULL */
	bool on_cpus;
	uint64_t moved_ns; /* when `on_cpus` last changed; or 0 */
};

void gp_sampler_enable(struct gp_sampler *sampler, bool on);
void gp_sampler_close(struct gp_sampler *sampler);

struct gp_samplers *gp_samplers_new(const struct gp_record_setup *setup, struct gp_taps *taps,
				    const struct gp_threads *threads, struct gp_keeper *keeper);
void gp_samplers_free(struct gp_samplers *samplers);

/* Each struct gp_sampler, and each struct gp_feed with the removed ones, oldest first. */
const GPtrArray *gp_samplers_all(const struct gp_samplers *samplers);
const GPtrArray *gp_samplers_feeds(const struct gp_samplers *samplers);

/* Makes the feed's event in the recording, and gives it a sampler, which is yet to be opened. */
struct gp_error *gp_samplers_add_feed(struct gp_samplers *samplers,
				      struct gp_subscription *subscription, struct gp_feed **out);
void gp_feed_remove(struct gp_feed *feed);
/* Whether a gate measures the feed's event. */
bool gp_feed_is_in(const struct gp_plan *plan, const struct gp_feed *feed, uint32_t gate);

void gp_samplers_enable(struct gp_samplers *samplers, bool on);
bool gp_samplers_enabled(const struct gp_samplers *samplers);

/* Hands a tick of one sampler to the keeper, once for each feed whose turn it is. */
void gp_samplers_tick(struct gp_samplers *samplers, struct gp_sampler *sampler,
		      struct gp_tick *tick);
void gp_samplers_forget_thread(struct gp_samplers *samplers, uint32_t tid);
