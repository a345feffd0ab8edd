/* One plan at work: its engines and all that listens to them. gp_run_replace() swaps it whole. */
#pragma once

#include "engine/uncore/uncore.h"
#include "run/loop.h"
#include "run/spans.h"

struct gp_listening {
	const struct gp_listener *listener;
	void *context;
};

struct gp_measurement {
	struct gp_plan *plan;
	struct gp_loop *loop;
	GArray *listeners; /* struct gp_listening */

	/* The first gates. The second counts the whole run, where the first does not. */
	const struct gp_engine_ops *chosen[2];
	struct gp_engine *engines[2];
	char *why_chosen; /* or NULL */
	struct gp_sink sink;
	struct gp_uncore *uncore;
	struct gp_span_log *spans;

	uint64_t started_ns, halted_ns; /* 0 until then */
	bool attached, stopped;
};

/* Takes over the plan. */
struct gp_measurement *gp_measurement_new(struct gp_plan *plan, struct gp_loop *loop);
void gp_measurement_free(struct gp_measurement *measurement);
GP_AUTOPTR(gp_measurement)
/*
 * Detaches one that has stopped. That can take seconds, so the loop goes on meanwhile: its
 * successor may be holding a thread of the target.
 */
struct gp_error *gp_measurement_retire(struct gp_measurement *measurement);

/* In this order. prepare() lets the listeners see the plan, and chooses the engines. */
struct gp_error *gp_measurement_prepare(struct gp_measurement *measurement, struct gp_run *run);
struct gp_error *gp_measurement_open(struct gp_measurement *measurement);
struct gp_error *gp_measurement_attach(struct gp_measurement *measurement, pid_t child);
/* Just before the target is let go. */
void gp_measurement_start(struct gp_measurement *measurement);
void gp_measurement_enable(struct gp_measurement *measurement, bool on);
/* Stops the engines, at once. Both may be called again, and stop() includes halt(). */
struct gp_error *gp_measurement_halt(struct gp_measurement *measurement);
struct gp_error *gp_measurement_stop(struct gp_measurement *measurement);

/*
 * Serves the engines, ready or not. A perf descriptor says only once that its ring is filling, and
 * a caller's poll() of gp_run_fd() may have been the one to hear it.
 */
struct gp_error *gp_measurement_serve(struct gp_measurement *measurement);

struct gp_tally *gp_measurement_tally(struct gp_measurement *measurement);

/* Sets `chosen` and `why_chosen`, or says why no engine can do the plan. */
struct gp_error *gp_choose_engines(struct gp_measurement *measurement);
/* The text of --dry-run. `refusal` is why no engine was chosen, or NULL. */
char *gp_measurement_describe(struct gp_measurement *measurement, const struct gp_error *refusal,
			      bool json);

static inline struct gp_listening *gp_listening_at(const struct gp_measurement *measurement,
						   unsigned index)
{
	return &g_array_index(measurement->listeners, struct gp_listening, index);
}
