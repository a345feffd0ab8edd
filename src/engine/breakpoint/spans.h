/* Pairs the hits of breakpoints into spans. Each thread's records must come in order of time. */
#pragma once

#include "engine/breakpoint/places.h"
#include "engine/tally.h"

/* Copied at an entry that may be recursive, to see whether the open call is still on the stack. */
#define GP_BREAKPOINT_STACK_BYTES 512

/* A sample of gp_breakpoint_open(). That of a counted event ends after `time_ns`. */
struct gp_breakpoint_hit {
	struct perf_event_header header;
	uint64_t id;
	uint32_t pid, tid;
	uint64_t time_ns, abi, sp;
	uint64_t stack[]; /* if asked for: its size, its words, and how much of it was read */
};

struct gp_breakpoint_spans;

/* `cost_ns` is what one hit takes. */
struct gp_breakpoint_spans *gp_breakpoint_spans_new(struct gp_plan *plan, uint64_t cost_ns);
void gp_breakpoint_spans_free(struct gp_breakpoint_spans *spans);

/* Without `enabled`, a span that opens is followed and not counted. */
void gp_breakpoint_spans_hit(struct gp_breakpoint_spans *spans, const struct gp_breakpoint *place,
			     const struct gp_breakpoint_hit *hit, bool enabled);
/* One occurrence of the plan's event of that index. */
void gp_breakpoint_spans_count(struct gp_breakpoint_spans *spans, uint32_t tid, unsigned event);
void gp_breakpoint_spans_switch(struct gp_breakpoint_spans *spans, uint32_t tid, uint64_t time_ns,
				bool out);
/* The thread's open spans are unclosed; with a tid of 0, every thread's. */
void gp_breakpoint_spans_end(struct gp_breakpoint_spans *spans, uint32_t tid);

/*
 * Adds the spans to the inline engine's tally. `unseen` says why some may be missing, and
 * `uncounted` why the events other than duration_time may be too low; either may be NULL.
 */
void gp_breakpoint_spans_tally(const struct gp_breakpoint_spans *spans, const char *unseen,
			       const char *uncounted, struct gp_tally *tally);
