/*
 * The engines of one plan, driven as one.
 *
 * The first engine takes the gates. After it may come a second engine for gates, with the points
 * or the programs that the first cannot probe; then the counter engine, if the first does not
 * count the whole run; then the uncore engine. No engine knows of another: what one needs from the
 * rest it asks of its sink, which is this list.
 */
#pragma once

#include "run/loop.h"

#define GP_MAX_ENGINES 6

/* The engines that a plan starts with, in order. A recording with no probes has none. */
struct gp_choice {
	const struct gp_engine_ops *engines[GP_MAX_ENGINES + 1]; /* ends with NULL */
	char *reason; /* why a cheaper engine was passed over; or NULL */
};

/* Takes the cheapest engines that can do all of the plan, or says why none can. See choose.c. */
struct gp_error *gp_choose_engines(struct gp_plan *plan, struct gp_choice *choice);

typedef void gp_span_fn(void *context, const struct gp_span_record *span);

struct gp_engines;

/* An empty list. The plan and the loop outlive it. `take_span` gets the spans of every engine. */
struct gp_engines *gp_engines_new(struct gp_plan *plan, struct gp_loop *loop, gp_span_fn *take_span,
				  void *context);
void gp_engines_free(struct gp_engines *engines);

/* In this order. Each is the operation of that name in engine.h, on every engine. */
struct gp_error *gp_engines_open(struct gp_engines *engines, const struct gp_choice *choice);
pid_t gp_engines_tracer(struct gp_engines *engines);
struct gp_error *gp_engines_attach(struct gp_engines *engines, pid_t child);
void gp_engines_start(struct gp_engines *engines);
/*
 * It does nothing before attach(), or a second time. `probed`, unless NULL, gets the processes
 * that had probes until then.
 */
struct gp_error *gp_engines_stop(struct gp_engines *engines, GArray *probed);
/* Call it until it returns true. */
bool gp_engines_withdraw(struct gp_engines *engines);

/*
 * Serves the engines, ready or not. A perf descriptor says only once that its ring is filling, and
 * a caller's poll() of gp_run_fd() may have been the one to hear it.
 */
struct gp_error *gp_engines_service(struct gp_engines *engines);
void gp_engines_enable(struct gp_engines *engines, bool on);
struct gp_error *gp_engines_set_probing(struct gp_engines *engines, bool in);
void gp_engines_list_processes(const struct gp_engines *engines, GArray *pids);
/* Whether a single engine has the gates, and can change them while it runs. */
bool gp_engines_can_update(const struct gp_engines *engines);
struct gp_error *gp_engines_update(struct gp_engines *engines);
bool gp_engines_spent(const struct gp_engines *engines);
void gp_engines_snapshot(struct gp_engines *engines, struct gp_tally *tally);

/* The engine that takes the gates, and that a result is named after; or NULL. */
struct gp_engine *gp_engines_first(const struct gp_engines *engines);
/* The open engine of that kind, or NULL. */
struct gp_engine *gp_engines_find(const struct gp_engines *engines,
				  const struct gp_engine_ops *ops);
/* How long they have measured, disabled time included. */
uint64_t gp_engines_elapsed_ns(const struct gp_engines *engines);
