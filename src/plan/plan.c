#include "plan/plan.h"

#include "plan/binder.h"
#include "plan/events.h"
#include "plan/target.h"
#include "pmu/soft.h"

static void free_gate(void *pointer)
{
	struct gp_gate *gate = pointer;

	g_free(gate->name);
	g_clear_pointer(&gate->notes, g_ptr_array_unref);
	g_free(gate);
}

static void clear_hook(void *pointer)
{
	struct gp_hook *hook = pointer;

	g_clear_pointer(&hook->event, gp_event_free);
	g_clear_pointer(&hook->end_event, gp_event_free);
}

static unsigned engine_keys(const struct gp_spec *spec)
{
	static const struct {
		unsigned keys, by;
	} table[] = {
		{ GP_SPLIT_CONTEXT, GP_BY_CONTEXT },
		{ GP_SPLIT_IRQ, GP_BY_IRQ },
		{ GP_SPLIT_THREAD, GP_BY_THREAD },
		{ GP_SPLIT_PROCESS, GP_BY_PROCESS },
		{ GP_SPLIT_CPU | GP_SPLIT_CORE | GP_SPLIT_SOCKET, GP_BY_CPU },
		{ GP_SPLIT_CALLER, GP_BY_CALLER },
	};
	unsigned by = spec->by_values->len ? GP_BY_VALUE : 0;

	for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
		if (spec->keys & table[i].keys)
			by |= table[i].by;
	return by;
}

static struct gp_error *plan_events(struct gp_plan *plan, GArray **switches)
{
	const GArray *lists = plan->spec->events;
	g_autofree struct gp_event_option *options = g_new(struct gp_event_option, lists->len);
	struct gp_events_request request = {
		.options = options,
		.n_options = lists->len,
		.sampling = plan->spec->purpose == GP_FOR_RECORD,
		.dry_run = plan->spec->dry_run,
		.metric_sets = plan->spec->metric_sets,
	};

	for (unsigned i = 0; i < lists->len; i++) {
		const struct gp_event_text *text = &g_array_index(lists, struct gp_event_text, i);

		options[i] = (struct gp_event_option){ text->list, text->filter };
	}
	return gp_plan_events(plan, &request, switches);
}

static struct gp_plan *empty_plan(const struct gp_spec *spec, struct gp_plan *earlier)
{
	struct gp_plan *plan = g_new0(struct gp_plan, 1);

	plan->spec = gp_spec_copy(spec, spec->purpose);
	plan->binder = gp_binder_new();
	plan->objects = earlier ? earlier->objects : gp_objects_new();
	plan->shared_objects = earlier ? g_rc_box_acquire(earlier->shared_objects)
				       : g_rc_box_dup(sizeof(void *), &plan->objects);
	plan->known_objects = g_ptr_array_new();
	plan->expected_objects = g_ptr_array_new();
	plan->gates = g_ptr_array_new_with_free_func(free_gate);
	plan->hooks = g_array_new(FALSE, FALSE, sizeof(struct gp_hook));
	g_array_set_clear_func(plan->hooks, clear_hook);
	plan->most_gates = GP_MAX_GATES;
	plan->by = engine_keys(spec);
	plan->contexts = GP_ALL_CONTEXTS;
	plan->live = spec->purpose == GP_FOR_TUI;
	plan->starts_disabled = spec->delay_ms != 0;
	plan->fast_returns = spec->fast_returns;
	plan->wants_spans = plan->wants_all_spans = spec->spans_path;
	plan->top = spec->top;
	return plan;
}

struct gp_error *gp_plan_new(const struct gp_spec *spec, struct gp_plan **out)
{
	return gp_plan_new_after(spec, NULL, out);
}

struct gp_error *gp_plan_new_after(const struct gp_spec *spec, struct gp_plan *earlier,
				   struct gp_plan **out)
{
	g_autoptr(gp_plan) plan = NULL;
	g_autoptr(GArray) switches = NULL;

	GP_TRY(gp_spec_check(spec));
	plan = empty_plan(spec, earlier);
	GP_TRY(gp_target_init(&plan->target, plan->spec));
	GP_TRY(plan_events(plan, &switches));
	GP_TRY(gp_plan_gates(plan, switches));
	GP_TRY(gp_plan_look_up(plan));
	gp_plan_settle_yielding(plan);
	GP_TRY(gp_plan_check_events(plan));
	*out = g_steal_pointer(&plan);
	return NULL;
}

static void free_objects(void *shared)
{
	gp_objects_free(*(struct gp_objects **)shared);
}

void gp_plan_free(struct gp_plan *plan)
{
	if (!plan)
		return;
	g_datalist_clear(&plan->memos);
	g_array_unref(plan->hooks);
	g_ptr_array_unref(plan->gates);
	g_clear_pointer(&plan->events, g_ptr_array_unref);
	g_clear_pointer(&plan->metric_sets, g_ptr_array_unref);
	gp_binder_free(plan->binder);
	g_ptr_array_unref(plan->known_objects);
	g_ptr_array_unref(plan->expected_objects);
	g_rc_box_release_full(plan->shared_objects, free_objects);
	gp_target_clear(&plan->target);
	gp_spec_free(plan->spec);
	g_free(plan);
}

bool gp_plan_needs_probes(const struct gp_plan *plan)
{
	return plan->gates->len || plan->by & (GP_BY_CONTEXT | GP_BY_IRQ) ||
	       plan->contexts != GP_ALL_CONTEXTS;
}

bool gp_plan_follows_calls(const struct gp_plan *plan)
{
	return plan->spec->purpose == GP_FOR_TREE ||
	       (plan->spec->budget && gp_events_find_soft(plan->events));
}

unsigned gp_plan_features(const struct gp_plan *plan, bool with_gates)
{
	unsigned features = 0;

	if (plan->by & (GP_BY_CONTEXT | GP_BY_IRQ) || plan->contexts != GP_ALL_CONTEXTS)
		features |= GP_FEATURE_CONTEXTS;
	if (plan->by & (GP_BY_THREAD | GP_BY_PROCESS))
		features |= GP_FEATURE_BY_TASK;
	if (plan->by & GP_BY_CPU)
		features |= GP_FEATURE_BY_CPU;
	if (!with_gates || !plan->gates->len)
		return features;
	for (unsigned i = 0; i < plan->gates->len; i++)
		if (!((const struct gp_gate *)plan->gates->pdata[i])->removed)
			features |= gp_gate_features(plan->gates->pdata[i]);
	if (plan->hooks->len)
		features |= GP_FEATURE_HOOKS;
	if (plan->by & GP_BY_CALLER)
		features |= GP_FEATURE_BY_CALLER;
	if (plan->wants_spans || plan->top || plan->samples)
		features |= GP_FEATURE_SINGLE_SPANS;
	return features;
}
