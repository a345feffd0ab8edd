/* --waits: every time that a thread of the target is off its CPU, what for, and who ended that. */
#pragma once

#include "record/kernel_text.h"
#include "record/samplers.h"

/* `deliver` gets each wait as it ends, as a tick of the off-CPU feed that is yet to be placed. */
struct gp_waits_parts {
	const struct gp_record_setup *setup;
	struct gp_taps *taps;
	const struct gp_threads *threads;
	struct gp_spans *spans;
	const struct gp_kernel_text *kernel; /* or NULL */
	void (*deliver)(void *context, struct gp_tick *tick);
	void *context;
};

struct gp_waits *gp_waits_new(const struct gp_waits_parts *parts);
void gp_waits_free(struct gp_waits *waits);

/* Once the target's threads are known. See gp_tap_open(). */
struct gp_error *gp_waits_start(struct gp_waits *waits, const GArray *tasks, bool on_exec);
/* Sees every record. Returns true for one that was only of use here. */
bool gp_waits_take(struct gp_waits *waits, const struct perf_event_header *record);
/* Straight after each drain: looks at threads that sleep, for their stacks and causes. */
void gp_waits_inspect(struct gp_waits *waits);
/* How often the target's threads have gone to sleep lately. */
double gp_waits_sleeps_per_s(const struct gp_waits *waits);
/* How long until the next inspection. */
long gp_waits_patience_ns(const struct gp_waits *waits);
/* Delivers the waits that have not ended. */
void gp_waits_end(struct gp_waits *waits, uint64_t end_ns);
