/* One plan at work: its engines, its listeners and its spans. gp_run_replace() may swap it whole.
 */
#pragma once

#include "run/engines.h"
#include "run/listeners.h"

struct gp_measurement;

/* Takes over the plan. */
struct gp_measurement *gp_measurement_new(struct gp_plan *plan, struct gp_loop *loop);
void gp_measurement_free(struct gp_measurement *measurement);
GP_AUTOPTR(gp_measurement)

struct gp_plan *gp_measurement_plan(const struct gp_measurement *measurement);
struct gp_engines *gp_measurement_engines(const struct gp_measurement *measurement);
struct gp_listeners *gp_measurement_listeners(const struct gp_measurement *measurement);

/* In place of open(): the text of --dry-run. */
struct gp_error *gp_measurement_describe(struct gp_measurement *measurement, struct gp_run *run,
					 bool json, char **out);

/* Shows the plan to the listeners, then chooses the engines and opens them. */
struct gp_error *gp_measurement_open(struct gp_measurement *measurement, struct gp_run *run);
struct gp_error *gp_measurement_attach(struct gp_measurement *measurement, pid_t child);
/* Just before the target is let go. */
struct gp_error *gp_measurement_start(struct gp_measurement *measurement);
/*
 * Gives the running engines the gates of `spec`, and sets `fitted`. If they cannot take those, or
 * on an error, all is as it was.
 */
struct gp_error *gp_measurement_update(struct gp_measurement *measurement,
				       const struct gp_spec *spec, bool *fitted);
struct gp_error *gp_measurement_service(struct gp_measurement *measurement);
void gp_measurement_enable(struct gp_measurement *measurement, bool on);
/* Stops the engines, at once. See gp_engines_stop(). */
struct gp_error *gp_measurement_halt(struct gp_measurement *measurement, GArray *probed);
/* The same, and waits until no probe of theirs is left in the target. */
struct gp_error *gp_measurement_clear_out(struct gp_measurement *measurement);
/* Stops the engines and the listeners, and completes the file of spans. It may be called again. */
struct gp_error *gp_measurement_stop(struct gp_measurement *measurement);
/*
 * Detaches one that has stopped. That can take seconds, so the loop goes on meanwhile: its
 * successor may be holding a thread of the target.
 */
struct gp_error *gp_measurement_retire(struct gp_measurement *measurement);

/* All that the engines have counted so far, for gp_tally_free(). */
struct gp_tally *gp_measurement_tally(struct gp_measurement *measurement, bool is_last);
/* NULL until the probes have been seen to cost an attached target much. */
const char *gp_measurement_cost_note(const struct gp_measurement *measurement);
/* Names and scales what is in the tally, which may be changed. For gp_result_free(). */
struct gp_result *gp_measurement_result(const struct gp_measurement *measurement,
					struct gp_tally *tally, char *const *command);
