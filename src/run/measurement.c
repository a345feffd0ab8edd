#include "run/measurement.h"

#include "run/collect.h"
#include "run/describe.h"

#define RETIRING_STEP_MS 5

struct gp_measurement {
	struct gp_plan *plan;
	struct gp_loop *loop;
	struct gp_choice choice;
	struct gp_engines *engines;
	struct gp_listeners *listeners;
	struct gp_span_log *spans;
	bool attached, stopped;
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
	return measurement;
}

void gp_measurement_free(struct gp_measurement *measurement)
{
	if (!measurement)
		return;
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
	GP_TRY(gp_engines_attach(measurement->engines, child));
	measurement->attached = true;
	return gp_listeners_attach(measurement->listeners, child);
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
	struct gp_error *error = gp_engines_stop(measurement->engines);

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
