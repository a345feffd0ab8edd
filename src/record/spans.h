/* Which spans a sample fell in, and what became of them. */
#pragma once

#include "engine/engine.h"
#include "record/spool.h"

/* A span with samples. It lives as long as it is open, or a sample refers to it. */
struct gp_sampled_span {
	uint32_t gate, owner; /* the owner is a process, where numbers need not be unique; else 0 */
	uint64_t number;
	unsigned references;
	enum gp_outcome outcome;
	bool may_be_rejected;
	/* Known once it has ended. */
	uint32_t pid, tid, cpu, n_shown;
	uint64_t open_ns, close_ns, duration_ns, queued_ns, parked_ns;
	GString *shown; /* keys and values, each with its NUL; or NULL */

	/* The keeper's. */
	struct gp_spool *held;
	uint64_t held_since_ns, kept;
};

struct gp_sample_place {
	enum gp_context context; /* GP_CONTEXTS: not known */
	unsigned n_spans;
	struct gp_sampled_span *spans[GP_MARK_SPANS];
	uint64_t stepped;
};

struct gp_spans_listener {
	void *context;
	/* It has an outcome; or it is still GP_SPAN_OPEN, and never will have. */
	void (*ended)(void *context, struct gp_sampled_span *span);
	/* It is about to be freed. */
	void (*forgotten)(void *context, struct gp_sampled_span *span);
};

struct gp_spans *gp_spans_new(const struct gp_plan *plan, const struct gp_spans_listener *listener);
void gp_spans_free(struct gp_spans *spans);

/* Queues what the engine's sink got, until the samples before it are in. Returns how many wait. */
size_t gp_spans_queue(struct gp_spans *spans, const struct gp_span_record *record);
/* Every sample from before `until_ns` has been placed. */
void gp_spans_advance(struct gp_spans *spans, uint64_t until_ns);
/* Ends the spans whose end the engine never told. */
void gp_spans_abandon(struct gp_spans *spans);
/*
 * Ends a thread's open spans as unclosed; with a tid of 0, every thread's. An engine in the target
 * cannot tell of that when the thread is killed, or outlasts the run.
 */
void gp_spans_cut_short(struct gp_spans *spans, uint32_t tid, uint64_t time_ns);

/* Fills in a placement's spans, which last until the next call but of gp_spans_queue(). */
void gp_spans_place_by_time(struct gp_spans *spans, uint32_t tid, uint64_t time_ns,
			    struct gp_sample_place *placement);
void gp_spans_place_by_mark(struct gp_spans *spans, uint32_t tid, uint64_t time_ns,
			    const struct gp_mark *mark, struct gp_sample_place *placement);

/* Whether a thread is in a span: as far as it has been placed; at a later time. */
bool gp_spans_any_open(const struct gp_spans *spans, uint32_t tid);
bool gp_spans_open_at(struct gp_spans *spans, uint32_t tid, uint64_t time_ns);

void gp_spans_release(struct gp_spans *spans, struct gp_sampled_span *span);
/* When the oldest sample that is still held was taken; UINT64_MAX for none. */
uint64_t gp_spans_held_since(const struct gp_spans *spans);
