/* Which engine runs a plan: the cheapest that can do all of it. */
#include "run/measurement.h"

#include "engine/inline/inline.h"

static struct gp_error *take(struct gp_measurement *measurement, const struct gp_engine_ops *engine,
			     const struct gp_error *passed_over)
{
	g_autoptr(gp_error) no_counters = NULL;

	measurement->chosen[0] = engine;
	measurement->why_chosen = passed_over ? g_strdup(gp_error_message(passed_over)) : NULL;
	if (engine->counts_whole || engine == &gp_counter_engine)
		return NULL;
	/* Without them the whole run's values are missing, and the gates' stand. */
	no_counters = gp_counter_engine.check(measurement->plan);
	if (!no_counters)
		measurement->chosen[1] = &gp_counter_engine;
	return NULL;
}

/* Some kernels never report an ended thread's share of an inherited counter. */
static struct gp_error *counter_drawback(const struct gp_plan *plan)
{
	if (!(plan->by & (GP_BY_THREAD | GP_BY_PROCESS)) || !plan->target.inherit)
		return NULL;
	return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
			    "plain counters may not tell apart the threads that end");
}

static struct gp_error *choose_without_probes(struct gp_measurement *measurement)
{
	struct gp_plan *plan = measurement->plan;
	g_autoptr(gp_error) no_counters = NULL;
	g_autoptr(gp_error) drawback = NULL;
	g_autoptr(gp_error) no_kernel = NULL;

	/* A recording's samplers count for themselves. */
	if (plan->spec->purpose == GP_FOR_RECORD)
		return NULL;
	no_counters = gp_counter_engine.check(plan);
	drawback = no_counters ? NULL : counter_drawback(plan);
	if (!no_counters && !drawback)
		return take(measurement, &gp_counter_engine, NULL);
	no_kernel = gp_kernel_engine.check(plan);
	if (!no_kernel)
		return take(measurement, &gp_kernel_engine, no_counters ? no_counters : drawback);
	return no_counters ? g_steal_pointer(&no_counters)
			   : take(measurement, &gp_counter_engine, no_kernel);
}

static struct gp_error *choose_freely(struct gp_measurement *measurement)
{
	struct gp_plan *plan = measurement->plan;
	g_autoptr(gp_error) no_inline = gp_inline_engine.check(plan);
	g_autoptr(gp_error) drawback = no_inline ? NULL : gp_inline_drawback(plan);
	g_autoptr(gp_error) no_kernel = NULL;

	if (!no_inline && !drawback && plan->spec->purpose == GP_FOR_TUI)
		drawback = gp_error_new(
			GP_ERROR_UNSUPPORTED, NULL,
			"the inline engine cannot change the gates of a running target");
	if (!no_inline && !drawback)
		drawback = gp_counter_engine.check(plan);
	if (!no_inline && !drawback)
		return take(measurement, &gp_inline_engine, NULL);
	no_kernel = gp_kernel_engine.check(plan);
	if (!no_kernel)
		return take(measurement, &gp_kernel_engine, no_inline ? no_inline : drawback);
	if (!no_inline)
		return take(measurement, &gp_inline_engine, no_kernel);
	if (gp_error_code(no_kernel) != GP_ERROR_PERMISSION)
		return g_steal_pointer(&no_kernel);
	return gp_error_new(GP_ERROR_PERMISSION, gp_error_remedy(no_kernel),
			    "%s; and the engine that needs no privilege cannot do this: %s",
			    gp_error_message(no_kernel), gp_error_message(no_inline));
}

struct gp_error *gp_choose_engines(struct gp_measurement *measurement)
{
	const char *asked = measurement->plan->spec->engine;
	const struct gp_engine_ops *engine = g_strcmp0(asked, gp_inline_engine.name) == 0
						     ? &gp_inline_engine
						     : &gp_kernel_engine;

	if (!gp_plan_needs_probes(measurement->plan))
		return choose_without_probes(measurement);
	if (!asked)
		return choose_freely(measurement);
	GP_TRY(engine->check(measurement->plan));
	return take(measurement, engine, NULL);
}
