/* The one place that refuses a plan for a feature that an engine lacks. */
#include "engine/engine.h"

#include "pmu/soft.h"

/* With no default, so that the compiler asks for the words of a new feature. */
static const char *describe_feature(enum gp_feature feature)
{
	switch (feature) {
	case GP_FEATURE_NONE:
		break;
	case GP_FEATURE_SELECTION:
		return "choose spans by their number or duration";
	case GP_FEATURE_VALUES:
		return "read arguments or results";
	case GP_FEATURE_FLOAT_REGISTERS:
		return "read a value that is in a floating-point register";
	case GP_FEATURE_GUARDS:
		return "apply 'A > B' or --not-in";
	case GP_FEATURE_SCOPES:
		return "count beyond the thread that opens a span (--scope)";
	case GP_FEATURE_CONTEXTS:
		return "tell contexts apart";
	case GP_FEATURE_HOOKS:
		return "probe a point that is not in a program's own code";
	case GP_FEATURE_BY_TASK:
		return "split counts by thread or process";
	case GP_FEATURE_BY_CPU:
		return "split counts by CPU";
	case GP_FEATURE_BY_CALLER:
		return "split counts by caller";
	case GP_FEATURE_SINGLE_SPANS:
		return "report single spans";
	}
	g_assert_not_reached();
}

/* All that the soft events count runs in the task, so for them there is nothing to tell apart. */
static unsigned features_of(const struct gp_engine_ops *engine, const struct gp_plan *plan)
{
	bool counts_in_software = engine == &gp_inline_engine && gp_events_find_soft(plan->events);

	return engine->features | (counts_in_software ? GP_FEATURE_CONTEXTS : 0);
}

struct gp_error *gp_engine_check(const struct gp_engine_ops *engine, struct gp_plan *plan)
{
	unsigned lacking =
		gp_plan_features(plan, !engine->ignores_gates) & ~features_of(engine, plan);
	enum gp_feature first = lacking & -lacking;
	const char *remedy = gp_kernel_engine.features & first ? "use --engine kernel" : NULL;

	if (first == GP_FEATURE_FLOAT_REGISTERS)
		remedy = "use --engine inline, or read the value where it is in memory";
	if (engine == &gp_kernel_engine && gp_events_find_soft(plan->events))
		return gp_error_new(GP_ERROR_UNSUPPORTED, "use --engine inline",
				    "the kernel engine cannot count '%s'",
				    gp_events_find_soft(plan->events)->name);
	if (!lacking && plan->spec->budget && !engine->set_probing && !engine->ignores_gates)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "the %s engine cannot keep to a --budget", engine->name);
	if (!lacking)
		return engine->check(plan);
	if (first == GP_FEATURE_HOOKS)
		return gp_error_new(GP_ERROR_UNSUPPORTED, remedy, "the %s engine cannot %s: '%s'",
				    engine->name, describe_feature(first),
				    g_array_index(plan->hooks, struct gp_hook, 0).point->text);
	return gp_error_new(GP_ERROR_UNSUPPORTED, remedy, "the %s engine cannot %s", engine->name,
			    describe_feature(first));
}
