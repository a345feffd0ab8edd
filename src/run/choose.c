/* Which engines run a plan: the cheapest that can do all of it. */
#include "run/engines.h"

#include "engine/breakpoint/places.h"
#include "engine/inline/inline.h"
#include "plan/events.h"
#include "pmu/soft.h"

static void add(struct gp_choice *choice, const struct gp_engine_ops *engine)
{
	unsigned count = 0;

	while (choice->engines[count])
		count++;
	choice->engines[count] = engine;
}

static bool passes(const struct gp_engine_ops *engine, struct gp_plan *plan)
{
	g_autoptr(gp_error) refusal = gp_engine_check(engine, plan);

	return !refusal;
}

static struct gp_error *take(struct gp_choice *choice, const struct gp_engine_ops *engine,
			     const struct gp_error *passed_over)
{
	add(choice, engine);
	choice->reason = passed_over ? g_strdup(gp_error_message(passed_over)) : NULL;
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

static struct gp_error *choose_without_probes(struct gp_plan *plan, struct gp_choice *choice)
{
	g_autoptr(gp_error) no_counters = NULL;
	g_autoptr(gp_error) drawback = NULL;
	g_autoptr(gp_error) no_kernel = NULL;

	/* A recording's samplers count for themselves. */
	if (plan->spec->purpose == GP_FOR_RECORD)
		return NULL;
	no_counters = gp_engine_check(&gp_counter_engine, plan);
	drawback = no_counters ? NULL : counter_drawback(plan);
	if (!no_counters && !drawback)
		return take(choice, &gp_counter_engine, NULL);
	no_kernel = gp_engine_check(&gp_kernel_engine, plan);
	if (!no_kernel)
		return take(choice, &gp_kernel_engine, no_counters ? no_counters : drawback);
	return no_counters ? g_steal_pointer(&no_counters)
			   : take(choice, &gp_counter_engine, no_kernel);
}

/* Breakpoints where the inline engine cannot patch, and that engine elsewhere. */
static bool choose_breakpoints(struct gp_plan *plan, struct gp_choice *choice,
			       const struct gp_error *passed_over)
{
	bool without_agent = false;
	g_autoptr(GArray) points = gp_inline_unpatchable(plan, &without_agent);

	if (!points || !gp_breakpoints_place(plan, points, without_agent) ||
	    (!without_agent && !passes(&gp_inline_engine, plan)))
		return false;
	if (!without_agent)
		add(choice, &gp_inline_engine);
	take(choice, &gp_breakpoint_engine, passed_over);
	return true;
}

static struct gp_error *inline_drawback(struct gp_plan *plan)
{
	GP_TRY(gp_inline_drawback(plan));
	return gp_engine_check(&gp_counter_engine, plan);
}

/*
 * Whether breakpoints should take the functions that cannot be patched, so that the other gates
 * keep their speed. Not if they cannot count an event that was asked for by name.
 */
static bool prefers_breakpoints(struct gp_plan *plan)
{
	bool without_agent = false;
	g_autoptr(GArray) points = gp_inline_unpatchable(plan, &without_agent);
	g_autoptr(gp_error) drawback = points ? inline_drawback(plan) : NULL;

	for (unsigned i = 0; plan->spec->events->len && i < plan->events->len; i++)
		if (!gp_breakpoints_can_count(plan->events->pdata[i]))
			return false;
	return points && !drawback;
}

static struct gp_error *choose_freely(struct gp_plan *plan, struct gp_choice *choice)
{
	g_autoptr(gp_error) no_inline = gp_engine_check(&gp_inline_engine, plan);
	g_autoptr(gp_error) drawback = no_inline ? NULL : inline_drawback(plan);
	g_autoptr(gp_error) no_kernel = NULL;

	if (!no_inline && !drawback)
		return take(choice, &gp_inline_engine, NULL);
	if (no_inline && prefers_breakpoints(plan) && choose_breakpoints(plan, choice, no_inline))
		return NULL;
	no_kernel = gp_engine_check(&gp_kernel_engine, plan);
	if (!no_kernel)
		return take(choice, &gp_kernel_engine, no_inline ? no_inline : drawback);
	if (!no_inline)
		return take(choice, &gp_inline_engine, no_kernel);
	if (choose_breakpoints(plan, choice, no_kernel))
		return NULL;
	if (gp_error_code(no_kernel) != GP_ERROR_PERMISSION)
		return g_steal_pointer(&no_kernel);
	return gp_error_new(GP_ERROR_PERMISSION, gp_error_remedy(no_kernel),
			    "%s; and the engine that needs no privilege cannot do this: %s",
			    gp_error_message(no_kernel), gp_error_message(no_inline));
}

static struct gp_error *choose_for_soft_events(struct gp_plan *plan, struct gp_choice *choice)
{
	const char *name = gp_events_find_soft(plan->events)->name;
	g_autoptr(gp_error) refusal = NULL;
	bool has_gate = false;

	for (unsigned i = 0; i < plan->gates->len; i++)
		has_gate |= !((const struct gp_gate *)plan->gates->pdata[i])->left_out;
	if (!has_gate && !plan->may_grow)
		return gp_error_new(GP_ERROR_USAGE, "add a gate, such as --in main",
				    "'%s' is counted only inside gates", name);
	if (g_strcmp0(plan->spec->engine, gp_kernel_engine.name) == 0)
		return gp_engine_check(&gp_kernel_engine, plan);
	refusal = gp_engine_check(&gp_inline_engine, plan);
	if (refusal)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "see docs/soft-counts.md",
				    "'%s' needs the inline engine: %s", name,
				    gp_error_message(refusal));
	return take(choice, &gp_inline_engine, NULL);
}

static struct gp_error *choose_for_tree(struct gp_plan *plan, struct gp_choice *choice)
{
	g_autoptr(gp_error) refusal = NULL;

	if (g_strcmp0(plan->spec->engine, gp_kernel_engine.name) == 0)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "leave out --engine",
				    "only the inline engine can count a tree of calls");
	refusal = gp_engine_check(&gp_inline_engine, plan);
	if (!refusal)
		return take(choice, &gp_inline_engine, NULL);
	return gp_error_new(
		gp_error_code(refusal), "'gateprof record -g' samples a tree under any gate",
		"a tree of calls needs the inline engine: %s", gp_error_message(refusal));
}

static struct gp_error *choose_for_gates(struct gp_plan *plan, struct gp_choice *choice)
{
	const char *asked = plan->spec->engine;
	const struct gp_engine_ops *engine = g_strcmp0(asked, gp_inline_engine.name) == 0
						     ? &gp_inline_engine
						     : &gp_kernel_engine;

	if (plan->spec->purpose == GP_FOR_TREE)
		return choose_for_tree(plan, choice);
	if (gp_events_find_soft(plan->events))
		return choose_for_soft_events(plan, choice);
	if (!gp_plan_needs_probes(plan))
		return choose_without_probes(plan, choice);
	if (!asked)
		return choose_freely(plan, choice);
	GP_TRY(gp_engine_check(engine, plan));
	return take(choice, engine, NULL);
}

/* The TUI shows contexts where they cost nothing more: they are no reason to take this engine. */
static void split_by_context_if_free(struct gp_plan *plan)
{
	g_autoptr(gp_error) refusal = NULL;

	if (plan->by || !plan->gates->len)
		return;
	plan->by = GP_BY_CONTEXT;
	refusal = gp_plan_check_events(plan);
	if (refusal || !passes(&gp_kernel_engine, plan))
		plan->by = 0;
	else
		plan->spec->keys |= GP_SPLIT_CONTEXT;
}

static bool has_uncore_event(const struct gp_plan *plan)
{
	for (unsigned i = 0; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		if (event->kind == GP_EVENT_UNCORE && !event->missing)
			return true;
	}
	return false;
}

struct gp_error *gp_choose_engines(struct gp_plan *plan, struct gp_choice *choice)
{
	GP_TRY(choose_for_gates(plan, choice));
	if (!choice->engines[0])
		return NULL;
	if (choice->engines[0] == &gp_kernel_engine && plan->spec->purpose == GP_FOR_TUI)
		split_by_context_if_free(plan);
	/* Without counters the whole run's values are missing, and the gates' stand. */
	if (!choice->engines[0]->counts_whole && passes(&gp_counter_engine, plan))
		add(choice, &gp_counter_engine);
	if (has_uncore_event(plan))
		add(choice, &gp_uncore_engine);
	return NULL;
}
