/*
 * A run from the inside, for the parts that work beside its engines, such as the recorder.
 *
 *	gp_run_new()  ->  gp_run_listen() ...  ->  gp_run_begin()  ->  the public API
 *
 * gp_run_start() is that, with no listener of the caller's.
 */
#pragma once

#include "engine/engine.h"
#include "spec/spec.h"

#include <gateprof/run.h>

/* Every member may be NULL. They are listed in the order in which they are called. */
struct gp_listener {
	/* Before the engine is chosen: may refuse the plan, or ask more of it (wants_spans). */
	struct gp_error *(*plan)(void *context, struct gp_run *run, struct gp_plan *plan);
	/* Appends lines for --dry-run, after which only close() is called. */
	void (*describe)(void *context, GString *out);
	/* After the engine's attach(). `child` is forked and waiting to exec; or 0. */
	struct gp_error *(*attach)(void *context, pid_t child);

	/* What the engine's sink gets. */
	void (*span)(void *context, const struct gp_span_record *span);
	/* -D and --control. A plan that starts_disabled starts off, with no call. */
	void (*enable)(void *context, bool on);
	/* --budget has taken the probes out, and the spans that were open will never close. */
	void (*probes_out)(void *context);
	/* A line of --control other than enable, disable, stop and ping. Sets `known` if it is. */
	struct gp_error *(*control)(void *context, const char *line, bool *known);

	/*
	 * gp_run_replace() has made a new plan, which gp_run_plan() now gives: this is the moment
	 * to gp_run_listen() for it. The old listener is stopped and closed once the new plan runs.
	 */
	struct gp_error *(*replace)(void *context, struct gp_run *run);

	/* After the engine's stop(), so every span has been delivered. */
	struct gp_error *(*stop)(void *context);
	/* Always called, once, before the plan is freed: also by gp_run_replace(). */
	void (*close)(void *context);
};

/* Makes the plan, and touches nothing. On an error after this, gp_run_close() it. */
struct gp_error *gp_run_new(const struct gp_spec *spec, const struct gp_run_options *options,
			    struct gp_run **out);
void gp_run_listen(struct gp_run *run, const struct gp_listener *listener, void *context);
/* Chooses and opens the engine, attaches, and lets the command go. */
struct gp_error *gp_run_begin(struct gp_run *run);
/* In place of gp_run_begin(): the text of --dry-run. */
struct gp_error *gp_run_dry(struct gp_run *run, bool json, char **out);

/* Calls `ready` from gp_run_step() whenever `fd` is readable or hung up. It must not block. */
typedef struct gp_error *gp_ready_fn(void *context, int fd);
struct gp_error *gp_run_watch(struct gp_run *run, int fd, gp_ready_fn *ready, void *context);
/* Before `fd` is closed. Safe inside `ready`. */
void gp_run_unwatch(struct gp_run *run, int fd);

/* Nothing is left to measure: an attached run is then done; a started command runs to its end. */
void gp_run_spent(struct gp_run *run);

const struct gp_spec *gp_run_spec(const struct gp_run *run);
struct gp_plan *gp_run_plan(const struct gp_run *run);
struct gp_engines *gp_run_engines(const struct gp_run *run);
/* All that the engines have counted so far, for gp_tally_free(). */
struct gp_tally *gp_run_tally(struct gp_run *run);
