/* A run's life: the target starts or is attached to, is measured, and ends. */
#include "run/run.h"

#include "plan/target.h"
#include "run/child.h"
#include "run/collect.h"
#include "run/control.h"
#include "run/history.h"
#include "run/lifetime.h"
#include "run/measurement.h"
#include "run/retarget.h"

#include <string.h>

#define POINT_NEVER_FOUND 125

struct gp_run {
	struct gp_spec *spec;	/* as it was started, which fixes the target */
	struct gp_spec *latest; /* as it was last given; the plan's is pointed at the target */
	struct gp_run_options options;
	struct gp_loop loop;
	struct gp_lifetime *lifetime;
	struct gp_measurement *measurement;
	struct gp_history *history;
	struct gp_control *control;
	GPtrArray *notes; /* struct gp_note: the commands of --control that were refused */
	bool begun, done;
};

static struct gp_engines *engines_of(void *run)
{
	return gp_run_engines(run);
}

static struct gp_error *finish(void *context)
{
	struct gp_run *run = context;
	g_autoptr(GArray) probed = g_array_new(FALSE, FALSE, sizeof(pid_t));
	struct gp_error *error = gp_measurement_halt(run->measurement, probed);

	run->done = true;
	gp_lifetime_stopped(run->lifetime, probed);
	return error;
}

/* Refuses a --metric that names an event which the plan does not count. */
static struct gp_error *check_metrics(const struct gp_plan *plan)
{
	g_autoptr(gp_result) trial = gp_result_for(plan, "", NULL);

	return gp_result_add_metrics(trial, plan->spec);
}

struct gp_error *gp_run_new(const struct gp_spec *spec, const struct gp_run_options *options,
			    struct gp_run **out)
{
	g_autoptr(gp_plan) plan = NULL;
	struct gp_run *run;
	struct gp_error *error;

	gp_raise_file_limit();
	GP_TRY(gp_plan_new(spec, &plan));
	GP_TRY(check_metrics(plan));
	run = g_new0(struct gp_run, 1);
	run->spec = gp_spec_copy(spec, spec->purpose);
	run->latest = gp_spec_copy(spec, spec->purpose);
	run->lifetime =
		gp_lifetime_new(&run->loop, &(struct gp_lifetime_owner){ run, engines_of, finish });
	run->history = gp_history_new();
	gp_history_begin_gates(run->history, plan, NULL);
	if (options)
		memcpy(&run->options, options, MIN(options->size, sizeof(*options)));
	run->measurement = gp_measurement_new(g_steal_pointer(&plan), &run->loop);
	error = gp_loop_init(&run->loop);
	if (error)
		gp_run_close(run);
	else
		*out = run;
	return error;
}

void gp_run_close(struct gp_run *run)
{
	if (!run)
		return;
	/* First, so that a command that was held is not run by the closing of anything else. */
	gp_lifetime_free(run->lifetime);
	gp_measurement_free(run->measurement);
	gp_control_free(run->control);
	gp_loop_clear(&run->loop);
	g_clear_pointer(&run->notes, g_ptr_array_unref);
	gp_history_free(run->history);
	gp_spec_free(run->latest);
	gp_spec_free(run->spec);
	g_free(run);
}

static struct gp_error *obey(void *context, const char *command)
{
	struct gp_run *run = context;
	struct gp_error *error = NULL;

	if (g_ascii_strcasecmp(command, "enable") == 0)
		gp_run_enable(run, true);
	else if (g_ascii_strcasecmp(command, "disable") == 0)
		gp_run_enable(run, false);
	else if (g_ascii_strcasecmp(command, "stop") == 0)
		error = finish(run);
	else if (g_ascii_strcasecmp(command, "ping") != 0)
		error = gp_listeners_control(gp_measurement_listeners(run->measurement), command);
	if (error) {
		g_autofree char *note = g_strdup_printf("--control refused '%.200s': %s", command,
							gp_error_message(error));

		gp_notes_add(&run->notes, GP_NOTE_OTHER, note);
	}
	return error;
}

static struct gp_error *delay_over(void *context, int fd)
{
	gp_run_enable(context, true);
	return NULL;
}

static struct gp_error *let_go(struct gp_run *run)
{
	if (run->spec->delay_ms > 0)
		GP_TRY(gp_loop_timer(&run->loop, run->spec->delay_ms, false, delay_over, run,
				     NULL));
	run->begun = true;
	GP_TRY(gp_measurement_start(run->measurement));
	gp_lifetime_release(run->lifetime);
	return NULL;
}

struct gp_error *gp_run_begin(struct gp_run *run)
{
	const struct gp_target *target = &gp_run_plan(run)->target;

	if (run->spec->dry_run)
		return gp_error_new(GP_ERROR_USAGE, "see gp_run_describe()",
				    "a spec with --dry-run cannot be started");
	if (run->spec->control)
		GP_TRY(gp_control_open(run->spec->control, &run->loop, obey, run, &run->control));
	GP_TRY(gp_measurement_open(run->measurement, run));
	GP_TRY(gp_lifetime_begin(run->lifetime, gp_run_plan(run), &run->options));
	GP_TRY(gp_measurement_attach(run->measurement, gp_target_is_command(target)
							       ? gp_lifetime_child(run->lifetime)
							       : 0));
	return run->options.hold ? NULL : let_go(run);
}

struct gp_error *gp_run_start(const struct gp_spec *spec, const struct gp_run_options *options,
			      struct gp_run **out)
{
	struct gp_run *run = NULL;
	struct gp_error *error;

	GP_TRY(gp_run_new(spec, options, &run));
	error = gp_run_begin(run);
	if (error)
		gp_run_close(run);
	else
		*out = run;
	return error;
}

struct gp_error *gp_run_dry(struct gp_run *run, bool json, char **out)
{
	return gp_measurement_describe(run->measurement, run, json, out);
}

struct gp_error *gp_run_describe(const struct gp_spec *spec, bool json, char **out)
{
	g_autoptr(gp_spec) dry = gp_spec_copy(spec, spec->purpose);
	struct gp_run *run = NULL;
	struct gp_error *error;

	if (!dry->dry_run)
		gp_error_free(gp_spec_set(dry, "dry-run", NULL));
	GP_TRY(gp_run_new(dry, NULL, &run));
	error = gp_run_dry(run, json, out);
	gp_run_close(run);
	return error;
}

struct gp_error *gp_run_step(struct gp_run *run, int timeout_ms)
{
	if (!run->begun)
		GP_TRY(let_go(run));
	GP_TRY(gp_loop_step(&run->loop, timeout_ms));
	return gp_measurement_service(run->measurement);
}

struct gp_error *gp_run_stop(struct gp_run *run)
{
	struct gp_error *error = finish(run);

	gp_error_keep_first(&error, gp_measurement_stop(run->measurement));
	return error;
}

static bool patches_code(const struct gp_measurement *measurement)
{
	return gp_engines_find(gp_measurement_engines(measurement), &gp_inline_engine);
}

/*
 * Starts run->measurement beside the `old` one, which is untouched if that fails. But a patch can
 * share its code with no other probe, so there the old engines leave first, which sets `halted`.
 */
static struct gp_error *succeed(struct gp_run *run, struct gp_measurement *old, bool *halted)
{
	gp_run_plan(run)->target.has_our_agent = patches_code(old);
	GP_TRY(check_metrics(gp_run_plan(run)));
	GP_TRY(gp_listeners_replace(gp_measurement_listeners(old), run));
	GP_TRY(gp_measurement_open(run->measurement, run));
	if (gp_measurement_plan(old)->probes_code && gp_run_plan(run)->probes_code &&
	    (patches_code(old) || patches_code(run->measurement))) {
		*halted = true;
		GP_TRY(gp_measurement_clear_out(old));
	}
	GP_TRY(gp_measurement_attach(run->measurement, 0));
	return gp_measurement_start(run->measurement);
}

/* The counts that the next measurement goes on from, or none. */
static void pass_on_counts(struct gp_run *run, bool keeps_counts, const struct gp_plan *next)
{
	g_autoptr(gp_result) now = keeps_counts ? gp_run_snapshot(run) : NULL;

	if (keeps_counts) {
		gp_history_keep_counts(run->history, gp_run_plan(run), gp_run_tally(run),
				       gp_engines_elapsed_ns(gp_run_engines(run)));
	} else {
		gp_history_free(run->history);
		run->history = gp_history_new();
	}
	gp_history_begin_gates(run->history, next, now);
}

static void remember(struct gp_run *run, const struct gp_spec *spec)
{
	g_autoptr(gp_spec) earlier = run->latest;

	run->latest = gp_spec_copy(spec, spec->purpose);
}

static struct gp_error *try_to_replace(struct gp_run *run, const struct gp_spec *spec,
				       bool keeps_counts, bool *halted)
{
	g_autoptr(gp_spec) attached = gp_spec_copy(spec, spec->purpose);
	g_autoptr(gp_measurement) retired = NULL;
	struct gp_measurement *old = run->measurement;
	struct gp_plan *plan = NULL;
	struct gp_error *error;

	if (run->done || !run->begun)
		return gp_error_new(GP_ERROR_USAGE, NULL, "the target is not being measured");
	GP_TRY(gp_retarget(attached, gp_run_plan(run), gp_lifetime_child(run->lifetime)));
	GP_TRY(gp_plan_new_after(attached, gp_run_plan(run), &plan));
	run->measurement = gp_measurement_new(plan, &run->loop);
	error = succeed(run, old, halted);
	retired = run->measurement;
	run->measurement = old;
	if (error)
		return error;
	/* The old listeners stop while the run is still theirs. */
	error = gp_measurement_stop(old);
	pass_on_counts(run, keeps_counts, plan);
	remember(run, spec);
	run->measurement = retired;
	retired = old;
	return error ? error : gp_measurement_retire(old);
}

static struct gp_error *replace(struct gp_run *run, const struct gp_spec *spec, bool keeps_counts)
{
	const struct gp_measurement *old = run->measurement;
	g_autoptr(gp_error) no_way_back = NULL;
	bool halted = false;
	struct gp_error *error = try_to_replace(run, spec, keeps_counts, &halted);

	if (error && halted && run->measurement == old)
		no_way_back = try_to_replace(run, run->latest, true, &halted);
	run->done |= no_way_back != NULL;
	return error;
}

struct gp_error *gp_run_replace(struct gp_run *run, const struct gp_spec *spec)
{
	return replace(run, spec, false);
}

struct gp_error *gp_run_update(struct gp_run *run, const struct gp_spec *spec)
{
	bool only_gates = gp_specs_differ_only_in_gates(run->latest, spec);
	g_autoptr(gp_result) now = NULL;
	bool fitted = false;

	if (only_gates && run->begun && !run->done)
		GP_TRY(gp_measurement_update(run->measurement, spec, &fitted));
	if (!fitted)
		return replace(run, spec, only_gates);
	now = gp_run_snapshot(run);
	gp_history_begin_gates(run->history, gp_run_plan(run), now);
	remember(run, spec);
	return NULL;
}

static bool lacks_a_point(const struct gp_plan *plan)
{
	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = plan->gates->pdata[i];

		if (!gate->resolved && !gate->removed)
			return true;
	}
	return false;
}

int gp_run_exit_status(const struct gp_run *run)
{
	if (gp_lifetime_exit_status(run->lifetime))
		return gp_lifetime_exit_status(run->lifetime);
	return lacks_a_point(gp_run_plan(run)) ? POINT_NEVER_FOUND : 0;
}

static struct gp_tally *tally_of(struct gp_run *run, bool is_last)
{
	struct gp_tally *tally = gp_measurement_tally(run->measurement, is_last);

	gp_history_add_counts(run->history, gp_run_plan(run), tally);
	gp_lifetime_mark(run->lifetime, gp_run_plan(run), tally);
	for (unsigned i = 0; gp_notes_text(run->notes, i); i++)
		gp_tally_note(tally, GP_WHOLE, "%s", gp_notes_text(run->notes, i));
	return tally;
}

struct gp_tally *gp_run_tally(struct gp_run *run)
{
	return tally_of(run, false);
}

static struct gp_result *result_of(struct gp_run *run, bool is_last)
{
	g_autoptr(gp_tally) tally = tally_of(run, is_last);
	struct gp_result *result =
		gp_measurement_result(run->measurement, tally, run->spec->command);

	gp_history_date_rows(run->history, result);
	result->exited =
		gp_lifetime_child(run->lifetime) && gp_lifetime_exit_status(run->lifetime) >= 0;
	result->exit_status = result->exited ? gp_lifetime_exit_status(run->lifetime) : 0;
	return result;
}

struct gp_result *gp_run_snapshot(struct gp_run *run)
{
	return result_of(run, false);
}

struct gp_result *gp_run_last_snapshot(struct gp_run *run)
{
	return result_of(run, true);
}

const char *gp_run_note(const struct gp_run *run, size_t index)
{
	return index ? NULL : gp_measurement_cost_note(run->measurement);
}

int gp_run_pid(const struct gp_run *run)
{
	const struct gp_spec *spec = run->spec;

	if (spec->pids->len || spec->tids->len)
		return g_array_index(spec->pids->len ? spec->pids : spec->tids, int, 0);
	return gp_lifetime_child(run->lifetime);
}

int gp_run_fd(const struct gp_run *run)
{
	return run->loop.epoll;
}

bool gp_run_done(const struct gp_run *run)
{
	return run->done;
}

void gp_run_enable(struct gp_run *run, bool on)
{
	gp_measurement_enable(run->measurement, on);
}

void gp_run_spent(struct gp_run *run)
{
	run->done |= !gp_lifetime_child(run->lifetime);
}

void gp_run_listen(struct gp_run *run, const struct gp_listener *listener, void *context)
{
	gp_listeners_add(gp_measurement_listeners(run->measurement), listener, context);
}

struct gp_error *gp_run_watch(struct gp_run *run, int fd, gp_ready_fn *ready, void *context)
{
	return gp_loop_watch(&run->loop, fd, ready, context);
}

void gp_run_unwatch(struct gp_run *run, int fd)
{
	gp_loop_unwatch(&run->loop, fd);
}

const struct gp_spec *gp_run_spec(const struct gp_run *run)
{
	return gp_run_plan(run)->spec;
}

struct gp_plan *gp_run_plan(const struct gp_run *run)
{
	return gp_measurement_plan(run->measurement);
}

struct gp_engines *gp_run_engines(const struct gp_run *run)
{
	return gp_measurement_engines(run->measurement);
}
