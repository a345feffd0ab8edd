#include "run/measurement.h"

#include "base/clock.h"

#include <string.h>

enum {
	ENGINES = 2,
	RETIRING_STEP_MS = 5,
};

static void take_span(void *context, const struct gp_span_record *span)
{
	struct gp_measurement *measurement = context;
	struct gp_span_record whole = *span;
	uint64_t counts[GP_MAX_EVENTS];

	if (measurement->uncore && span->counts) {
		memcpy(counts, span->counts, measurement->plan->events->len * sizeof(*counts));
		gp_uncore_span(measurement->uncore, span, counts);
		whole.counts = counts;
	}
	gp_span_log_add(measurement->spans, &whole);
	for (unsigned i = 0; i < measurement->listeners->len; i++) {
		const struct gp_listening *to = gp_listening_at(measurement, i);

		if (to->listener->span)
			to->listener->span(to->context, &whole);
	}
}

struct gp_measurement *gp_measurement_new(struct gp_plan *plan, struct gp_loop *loop)
{
	struct gp_measurement *measurement = g_new0(struct gp_measurement, 1);

	measurement->plan = plan;
	measurement->loop = loop;
	measurement->listeners = g_array_new(FALSE, FALSE, sizeof(struct gp_listening));
	measurement->sink = (struct gp_sink){ measurement, take_span };
	return measurement;
}

static void leave_loop(struct gp_measurement *measurement)
{
	for (unsigned i = 0; i < measurement->listeners->len; i++) {
		const struct gp_listening *to = gp_listening_at(measurement, i);

		if (to->listener->close)
			to->listener->close(to->context);
	}
	g_array_set_size(measurement->listeners, 0);
	for (int i = 0; i < ENGINES; i++) {
		struct gp_engine *engine = measurement->engines[i];

		if (engine && measurement->attached)
			gp_loop_unwatch(measurement->loop, engine->ops->fd(engine));
	}
	measurement->attached = false;
}

struct gp_error *gp_measurement_retire(struct gp_measurement *measurement)
{
	leave_loop(measurement);
	for (int i = 0; i < ENGINES; i++) {
		struct gp_engine *engine = measurement->engines[i];

		while (engine && engine->ops->withdraw && !engine->ops->withdraw(engine))
			GP_TRY(gp_loop_step(measurement->loop, RETIRING_STEP_MS));
	}
	return NULL;
}

void gp_measurement_free(struct gp_measurement *measurement)
{
	if (!measurement)
		return;
	leave_loop(measurement);
	for (int i = 0; i < ENGINES; i++)
		if (measurement->engines[i])
			measurement->engines[i]->ops->close(measurement->engines[i]);
	gp_uncore_free(measurement->uncore);
	gp_span_log_free(measurement->spans);
	g_array_unref(measurement->listeners);
	g_free(measurement->why_chosen);
	gp_plan_free(measurement->plan);
	g_free(measurement);
}

struct gp_error *gp_measurement_prepare(struct gp_measurement *measurement, struct gp_run *run)
{
	for (unsigned i = 0; i < measurement->listeners->len; i++) {
		const struct gp_listening *to = gp_listening_at(measurement, i);

		if (to->listener->plan)
			GP_TRY(to->listener->plan(to->context, run, measurement->plan));
	}
	return NULL;
}

struct gp_error *gp_measurement_open(struct gp_measurement *measurement)
{
	struct gp_plan *plan = measurement->plan;

	GP_TRY(gp_span_log_open(plan, &measurement->spans));
	if (measurement->chosen[0])
		GP_TRY(gp_uncore_open(plan, &measurement->uncore));
	for (int i = 0; i < ENGINES && measurement->chosen[i]; i++)
		GP_TRY(measurement->chosen[i]->open(plan, &measurement->sink,
						    &measurement->engines[i]));
	return NULL;
}

static struct gp_error *service(void *context, int fd)
{
	struct gp_engine *engine = context;

	return engine->ops->service(engine);
}

struct gp_error *gp_measurement_serve(struct gp_measurement *measurement)
{
	for (int i = 0; i < ENGINES && measurement->engines[i]; i++)
		if (measurement->attached && !measurement->halted_ns)
			GP_TRY(service(measurement->engines[i], -1));
	return NULL;
}

struct gp_error *gp_measurement_attach(struct gp_measurement *measurement, pid_t child)
{
	for (int i = 0; i < ENGINES && measurement->engines[i]; i++)
		GP_TRY(measurement->engines[i]->ops->attach(measurement->engines[i], child));
	measurement->attached = true;
	for (int i = 0; i < ENGINES && measurement->engines[i]; i++) {
		struct gp_engine *engine = measurement->engines[i];
		int fd = engine->ops->fd(engine);

		if (fd >= 0)
			GP_TRY(gp_loop_watch(measurement->loop, fd, service, engine));
	}
	for (unsigned i = 0; i < measurement->listeners->len; i++) {
		const struct gp_listening *to = gp_listening_at(measurement, i);

		if (to->listener->attach)
			GP_TRY(to->listener->attach(to->context, child));
	}
	return NULL;
}

void gp_measurement_start(struct gp_measurement *measurement)
{
	measurement->started_ns = gp_now_ns();
	if (!measurement->plan->starts_disabled)
		gp_uncore_enable(measurement->uncore, true);
}

void gp_measurement_enable(struct gp_measurement *measurement, bool on)
{
	if (measurement->halted_ns)
		return;
	for (int i = 0; i < ENGINES && measurement->engines[i]; i++)
		measurement->engines[i]->ops->enable(measurement->engines[i], on);
	gp_uncore_enable(measurement->uncore, on);
	for (unsigned i = 0; i < measurement->listeners->len; i++) {
		const struct gp_listening *to = gp_listening_at(measurement, i);

		if (to->listener->enable)
			to->listener->enable(to->context, on);
	}
}

/* Keeps the first of several errors, so that every part still gets to stop. */
static void keep_first(struct gp_error **first, struct gp_error *error)
{
	if (*first)
		gp_error_free(error);
	else
		*first = error;
}

struct gp_error *gp_measurement_halt(struct gp_measurement *measurement)
{
	struct gp_error *error = NULL;

	if (measurement->halted_ns || !measurement->attached)
		return NULL;
	measurement->halted_ns = gp_now_ns();
	gp_uncore_enable(measurement->uncore, false);
	/* The counters first: they are quick to stop, and they hold the run's duration. */
	for (int i = ENGINES; i-- > 0;) {
		struct gp_engine *engine = measurement->engines[i];

		if (!engine)
			continue;
		keep_first(&error, engine->ops->service(engine));
		engine->ops->stop(engine);
	}
	return error;
}

struct gp_error *gp_measurement_stop(struct gp_measurement *measurement)
{
	struct gp_error *error = gp_measurement_halt(measurement);

	if (measurement->stopped || !measurement->attached)
		return error;
	measurement->stopped = true;
	for (unsigned i = 0; i < measurement->listeners->len; i++) {
		const struct gp_listening *to = gp_listening_at(measurement, i);

		if (to->listener->stop)
			keep_first(&error, to->listener->stop(to->context));
	}
	keep_first(&error, gp_span_log_finish(measurement->spans));
	return error;
}

struct gp_tally *gp_measurement_tally(struct gp_measurement *measurement)
{
	struct gp_tally *tally = gp_tally_new();

	for (int i = 0; i < ENGINES && measurement->engines[i]; i++)
		measurement->engines[i]->ops->snapshot(measurement->engines[i], tally);
	for (int i = 0; i < ENGINES && measurement->engines[i]; i++)
		if (measurement->engines[i]->ops->correct_whole)
			measurement->engines[i]->ops->correct_whole(measurement->engines[i], tally);
	gp_uncore_snapshot(measurement->uncore, tally);
	for (unsigned i = 0; i < measurement->listeners->len; i++) {
		const struct gp_listening *to = gp_listening_at(measurement, i);

		if (to->listener->snapshot)
			to->listener->snapshot(to->context, tally);
	}
	return tally;
}
