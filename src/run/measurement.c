#include "run/measurement.h"

#include "base/clock.h"
#include "linux/proc.h"
#include "plan/target.h"
#include "run/budget.h"
#include "run/collect.h"
#include "run/cpu_time.h"
#include "run/describe.h"

#include <unistd.h>

#define RETIRING_STEP_MS 5
/* Between two readings of the cost, it waits at least this many times as long as one took. */
#define READING_COST_RATIO 10
/* With no --budget a reading can only lead to a note, which is worth much less CPU time. */
#define WATCHING_COST_RATIO 200

struct gp_measurement {
	struct gp_plan *plan;
	struct gp_loop *loop;
	struct gp_choice choice;
	struct gp_engines *engines;
	struct gp_listeners *listeners;
	struct gp_span_log *spans;
	struct gp_cpu_clock *cpu_clock;
	struct gp_budget *budget;
	int cost_timer; /* or -1 */
	char *cost_note;
	bool attached, stopped, probes_are_out;
};

static void take_span(void *context, const struct gp_span_record *span)
{
	struct gp_measurement *measurement = context;

	gp_span_log_add(measurement->spans, span);
	gp_listeners_span(measurement->listeners, span);
}

struct gp_measurement *gp_measurement_new(struct gp_plan *plan, struct gp_loop *loop)
{
	struct gp_measurement *measurement = g_new0(struct gp_measurement, 1);

	measurement->plan = plan;
	measurement->loop = loop;
	measurement->engines = gp_engines_new(plan, loop, take_span, measurement);
	measurement->listeners = gp_listeners_new();
	/* An agent that follows calls keeps to the budget itself, by leaving some out. */
	measurement->budget = gp_budget_new(gp_plan_follows_calls(plan) ? 0 : plan->spec->budget);
	measurement->cost_timer = -1;
	return measurement;
}

static void stop_reading_cost(struct gp_measurement *measurement)
{
	if (measurement->cost_timer >= 0)
		gp_loop_unwatch(measurement->loop, measurement->cost_timer);
	measurement->cost_timer = -1;
}

void gp_measurement_free(struct gp_measurement *measurement)
{
	if (!measurement)
		return;
	stop_reading_cost(measurement);
	gp_budget_free(measurement->budget);
	gp_cpu_clock_free(measurement->cpu_clock);
	g_free(measurement->cost_note);
	gp_listeners_close(measurement->listeners);
	gp_engines_free(measurement->engines);
	gp_listeners_free(measurement->listeners);
	gp_span_log_free(measurement->spans);
	g_free(measurement->choice.reason);
	gp_plan_free(measurement->plan);
	g_free(measurement);
}

struct gp_plan *gp_measurement_plan(const struct gp_measurement *measurement)
{
	return measurement->plan;
}

struct gp_engines *gp_measurement_engines(const struct gp_measurement *measurement)
{
	return measurement->engines;
}

struct gp_listeners *gp_measurement_listeners(const struct gp_measurement *measurement)
{
	return measurement->listeners;
}

static const char *engine_name(const struct gp_measurement *measurement)
{
	return measurement->choice.engines[0] ? measurement->choice.engines[0]->name : "none";
}

struct gp_error *gp_measurement_describe(struct gp_measurement *measurement, struct gp_run *run,
					 bool json, char **out)
{
	struct gp_choice *choice = &measurement->choice;
	g_autoptr(GString) probes = g_string_new(NULL);
	g_autoptr(gp_error) refusal = NULL;

	GP_TRY(gp_listeners_plan(measurement->listeners, run, measurement->plan));
	refusal = gp_choose_engines(measurement->plan, choice);
	/* A plan can be read without the privilege to run it. */
	if (refusal && gp_error_code(refusal) != GP_ERROR_PERMISSION)
		return g_steal_pointer(&refusal);
	for (unsigned i = 0; choice->engines[i]; i++)
		if (choice->engines[i]->describe)
			choice->engines[i]->describe(measurement->plan, probes);
	gp_listeners_describe(measurement->listeners, probes);
	*out = gp_plan_describe(measurement->plan, engine_name(measurement),
				refusal ? gp_error_message(refusal) : choice->reason, probes->str,
				json);
	return NULL;
}

struct gp_error *gp_measurement_open(struct gp_measurement *measurement, struct gp_run *run)
{
	GP_TRY(gp_listeners_plan(measurement->listeners, run, measurement->plan));
	GP_TRY(gp_choose_engines(measurement->plan, &measurement->choice));
	GP_TRY(gp_span_log_open(measurement->plan, &measurement->spans));
	return gp_engines_open(measurement->engines, &measurement->choice);
}

struct gp_error *gp_measurement_attach(struct gp_measurement *measurement, pid_t child)
{
	/* Opening the engines took a while, in which the target may have started more processes. */
	gp_target_add_descendants(&measurement->plan->target);
	GP_TRY(gp_engines_attach(measurement->engines, child));
	measurement->cpu_clock = gp_cpu_clock_new(measurement->plan, child);
	measurement->attached = true;
	return gp_listeners_attach(measurement->listeners, child);
}

static struct gp_cost_reading take_snapshot(struct gp_measurement *measurement,
					    struct gp_tally *tally)
{
	gp_engines_snapshot(measurement->engines, tally);
	if (measurement->cpu_clock)
		tally->target_cpu_ns = gp_cpu_clock_read(measurement->cpu_clock, tally);
	return (struct gp_cost_reading){ gp_engines_elapsed_ns(measurement->engines),
					 tally->overhead_ns, tally->target_cpu_ns };
}

struct gp_tally *gp_measurement_tally(struct gp_measurement *measurement, bool is_last)
{
	struct gp_tally *tally = gp_tally_new(measurement->plan);
	const GPtrArray *notes = measurement->plan->target.notes;

	tally->is_last = is_last;
	gp_budget_scale(measurement->budget, take_snapshot(measurement, tally), measurement->plan,
			tally);
	for (unsigned i = 0; gp_notes_text(notes, i); i++)
		gp_tally_note(tally, GP_WHOLE, "%s", gp_notes_text(notes, i));
	return tally;
}

static struct gp_cost_reading read_cost(struct gp_measurement *measurement)
{
	g_autoptr(gp_tally) tally = gp_tally_new(measurement->plan);

	return take_snapshot(measurement, tally);
}

static struct gp_error *check_cost(void *context, int fd)
{
	struct gp_measurement *measurement = context;
	uint64_t start_ns = gp_now_ns(), start_cpu_ns = gp_proc_cpu_ns(getpid(), false);
	bool in = gp_budget_step(measurement->budget, read_cost(measurement));
	uint64_t least_ns =
		measurement->plan->spec->budget
			? (gp_now_ns() - start_ns) * READING_COST_RATIO
			: (gp_proc_cpu_ns(getpid(), false) - start_cpu_ns) * WATCHING_COST_RATIO;
	int64_t least_ms = (int64_t)(least_ns / 1000000);
	double excess = gp_budget_excess(measurement->budget);

	if (excess > 0 && !measurement->plan->spec->budget) {
		measurement->cost_note = g_strdup_printf(
			"the probes take %.0f%% of the target's CPU time; %s", 100 * excess,
			measurement->plan->spec->purpose == GP_FOR_TREE && measurement->plan->top
				? "every call is being kept, so keep the run short"
				: "--budget 5% would hold them to that, by measuring part of the "
				  "time");
		stop_reading_cost(measurement);
		return NULL;
	}
	if (in == measurement->probes_are_out) {
		measurement->probes_are_out = !in;
		GP_TRY(gp_engines_set_probing(measurement->engines, in));
		gp_budget_switched(measurement->budget, read_cost(measurement));
		if (!in)
			gp_listeners_probes_out(measurement->listeners);
	}
	gp_loop_restart_timer(fd, MAX(gp_budget_wait_ms(measurement->budget), least_ms));
	return NULL;
}

const char *gp_measurement_cost_note(const struct gp_measurement *measurement)
{
	return measurement->cost_note;
}

/* Whoever starts a command can see it slow down; the users of a server cannot see gateprof. */
struct gp_error *gp_measurement_start(struct gp_measurement *measurement)
{
	const struct gp_plan *plan = measurement->plan;

	gp_engines_start(measurement->engines);
	if (!plan->gates->len || (!plan->spec->budget && gp_target_is_command(&plan->target)))
		return NULL;
	return gp_loop_timer(measurement->loop, gp_budget_wait_ms(measurement->budget), false,
			     check_cost, measurement, &measurement->cost_timer);
}

struct gp_error *gp_measurement_update(struct gp_measurement *measurement,
				       const struct gp_spec *spec, bool *fitted)
{
	g_autoptr(gp_error) error = NULL;

	if (!gp_engines_can_update(measurement->engines) ||
	    !gp_plan_can_update(measurement->plan, spec))
		return NULL;
	error = gp_plan_update(measurement->plan, spec);
	/* Removed gates and guards keep their places, and a new plan has room again. */
	if (error)
		return gp_error_code(error) == GP_ERROR_LIMIT ? NULL : g_steal_pointer(&error);
	error = gp_engines_update(measurement->engines);
	if (error)
		gp_plan_undo_update(measurement->plan);
	*fitted = !error;
	return NULL;
}

struct gp_error *gp_measurement_halt(struct gp_measurement *measurement, GArray *probed)
{
	struct gp_error *error = gp_engines_stop(measurement->engines, probed);

	stop_reading_cost(measurement);
	if (measurement->cpu_clock)
		gp_cpu_clock_stop(measurement->cpu_clock);
	return error;
}

struct gp_error *gp_measurement_clear_out(struct gp_measurement *measurement)
{
	struct gp_error *error = gp_measurement_halt(measurement, NULL);

	while (!gp_engines_withdraw(measurement->engines))
		g_usleep(1000);
	return error;
}

struct gp_error *gp_measurement_service(struct gp_measurement *measurement)
{
	struct gp_error *error = gp_engines_service(measurement->engines);

	gp_span_log_flush(measurement->spans);
	return error;
}

void gp_measurement_enable(struct gp_measurement *measurement, bool on)
{
	gp_engines_enable(measurement->engines, on);
	gp_listeners_enable(measurement->listeners, on);
}

struct gp_error *gp_measurement_stop(struct gp_measurement *measurement)
{
	struct gp_error *error = gp_measurement_halt(measurement, NULL);

	if (measurement->stopped || !measurement->attached)
		return error;
	measurement->stopped = true;
	gp_error_keep_first(&error, gp_listeners_stop(measurement->listeners));
	gp_error_keep_first(&error, gp_span_log_finish(measurement->spans));
	return error;
}

struct gp_error *gp_measurement_retire(struct gp_measurement *measurement)
{
	gp_listeners_close(measurement->listeners);
	while (!gp_engines_withdraw(measurement->engines))
		GP_TRY(gp_loop_step(measurement->loop, RETIRING_STEP_MS));
	return NULL;
}

struct gp_result *gp_measurement_result(const struct gp_measurement *measurement,
					struct gp_tally *tally, char *const *command)
{
	struct gp_result *result =
		gp_result_for(measurement->plan, engine_name(measurement), command);

	gp_error_free(gp_result_add_metrics(result, measurement->plan->spec));
	result->time_ns = gp_engines_elapsed_ns(measurement->engines);
	gp_collect(result, measurement->plan, tally, measurement->spans);
	return result;
}
