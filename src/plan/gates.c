/* The spec's gates as families, with the guards that 'A > B' and --not-in need. */
#include "plan/binder.h"
#include "spec/options.h"

#include "base/text.h"
#include "plan/events.h"
#include "plan/target.h"

#include <inttypes.h>
#include <string.h>

struct gp_error *gp_plan_guard(struct gp_plan *plan, struct gp_family *family)
{
	if (plan->binder->n_guards == GP_MAX_GUARDS)
		return gp_error_new(GP_ERROR_LIMIT, NULL,
				    "at most %d different points can stand before a '>' or after "
				    "--not-in",
				    GP_MAX_GUARDS);
	family->model.guard = (int)plan->binder->n_guards++;
	return NULL;
}

static const struct gp_family *find_guard(const struct gp_plan *plan, const struct gp_point *point,
					  uint64_t needs)
{
	for (unsigned i = 0; i < plan->binder->families->len; i++) {
		const struct gp_family *family = plan->binder->families->pdata[i];

		if (family->model.guard >= 0 && !family->model.removed &&
		    family->model.needs == needs && family->open.point == family->close.point &&
		    g_str_equal(family->name, point->text))
			return family;
	}
	return NULL;
}

/* Sets in `bits` that of the guard for being inside `point`. Gates share their guards. */
static struct gp_error *guard_inside(struct gp_plan *plan, const struct gp_point *point,
				     const char *option, uint64_t needs, uint64_t *bits)
{
	const struct gp_family *known = find_guard(plan, point, needs);

	if (!known) {
		struct gp_family *guard = gp_family_new(plan, point->text, NULL);

		GP_TRY(gp_plan_guard(plan, guard));
		guard->model.needs = needs;
		gp_family_want(guard, point, GP_EFFECT_SPAN, option);
		GP_TRY(gp_family_start(plan, guard));
		known = guard;
	}
	*bits |= UINT64_C(1) << known->model.guard;
	return NULL;
}

struct gp_error *gp_plan_start_measured(struct gp_plan *plan, struct gp_family *family)
{
	const GPtrArray *pauses = family->options->not_in;

	for (unsigned i = 0; i < pauses->len; i++)
		GP_TRY(guard_inside(plan, pauses->pdata[i], "--not-in", 0,
				    &family->model.paused_by));
	return gp_family_start(plan, family);
}

/* The events of the gate with this name: its own, and those of no gate in particular. */
static uint32_t events_of(const struct gp_plan *plan, const GArray *switches, const char *name)
{
	uint32_t events = 0;

	for (unsigned i = 0; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		if (!event->gate || g_strcmp0(event->gate, name) == 0)
			events |= 1U << i;
	}
	for (unsigned i = 0; i < switches->len; i++)
		events &= ~g_array_index(switches, struct gp_switch, i).events;
	return events | 1;
}

static char *glob_prefix(const struct gp_gate_spec *gate)
{
	const struct gp_point *inner = gate->in->pdata[gate->in->len - 1];

	if (gate->name)
		return g_strconcat(gate->name, ":", NULL);
	return g_strndup(gate->label, strlen(gate->label) - strlen(inner->text));
}

static struct gp_error *add_gate(struct gp_plan *plan, const struct gp_gate_spec *gate,
				 uint32_t events)
{
	struct gp_family *family;
	uint64_t *needs;

	if (gate->name && g_hash_table_contains(plan->binder->names, gate->name))
		return gp_error_new(GP_ERROR_USAGE, "put a different --name after each",
				    "two gates are named '%s'", gate->name);
	if (gate->key->len)
		return gp_plan_add_keyed(plan, gate, events);
	family = gp_family_new(plan, gp_gate_spec_name(gate), gate);
	needs = &family->model.needs;
	family->model.id = gate->id;
	family->model.rules.events = events;
	for (unsigned i = 0; i + 1 < gate->in->len; i++)
		GP_TRY(guard_inside(plan, gate->in->pdata[i], "--in", *needs, needs));
	if (gate->in->len) {
		family->prefix = glob_prefix(gate);
		gp_family_want(family, gate->in->pdata[gate->in->len - 1], GP_EFFECT_SPAN, "--in");
	}
	for (unsigned i = 0; i < gate->on->len; i++)
		gp_family_want(family, gate->on->pdata[i], GP_EFFECT_ON, "--on");
	for (unsigned i = 0; i < gate->off->len; i++)
		gp_family_want(family, gate->off->pdata[i], GP_EFFECT_OFF, "--off");
	return gp_plan_start_measured(plan, family);
}

struct gp_error *gp_plan_add_gate(struct gp_plan *plan, const struct gp_gate_spec *gate)
{
	return add_gate(plan, gate, plan->binder->common_events);
}

/* The whole run, less some points: each is measured but for where an earlier one already is. */
static struct gp_error *leave_out(struct gp_plan *plan, const GArray *switches)
{
	const GPtrArray *points = plan->spec->defaults->not_in;
	uint64_t earlier = 0;

	for (unsigned i = 0; i < points->len; i++) {
		const struct gp_point *point = points->pdata[i];
		struct gp_family *family;

		if (i)
			GP_TRY(guard_inside(plan, points->pdata[i - 1], "--not-in", 0, &earlier));
		family = gp_family_new(plan, point->text, plan->spec->defaults);
		family->model.left_out = true;
		family->model.paused_by = earlier;
		family->model.rules.events = events_of(plan, switches, NULL);
		gp_family_want(family, point, GP_EFFECT_SPAN, "--not-in");
		GP_TRY(gp_family_start(plan, family));
	}
	return NULL;
}

/* The first option that is about spans, of which a run with no gate has none. */
static const char *option_of_spans(const struct gp_spec *spec)
{
	static const char *const options[] = { "name", "top", "spans", "budget", NULL };
	const GArray *settings = spec->defaults->settings;

	for (unsigned i = 0; i < settings->len; i++) {
		const struct gp_option *option =
			g_array_index(settings, struct gp_setting, i).option;

		/* The whole run can be given these three: they are looked at below. */
		if (gp_option_row(option)->needs &
		    ~(GP_FEATURE_GUARDS | GP_FEATURE_SCOPES | GP_FEATURE_CONTEXTS))
			return option->name;
	}
	for (const char *const *option = options; *option; option++)
		if (gp_spec_get(spec, *option))
			return *option;
	if (spec->defaults->not_in->len && spec->purpose != GP_FOR_STAT)
		return "not-in";
	if (spec->keys & GP_SPLIT_CALLER)
		return "by caller";
	if (spec->defaults->scope != GP_SCOPE_THREAD)
		return "scope";
	return spec->by_values->len ? "by argN or ret" : NULL;
}

/* A tree with no gate has one with no points, which opens at each thread's first call. */
static struct gp_error *add_whole_program(struct gp_plan *plan, const GArray *switches)
{
	struct gp_family *family = gp_family_new(plan, "whole program", plan->spec->defaults);
	bool scripted = false;

	family->model.resolved = true;
	family->model.rules.events = events_of(plan, switches, NULL);
	plan->probes_code = true;
	GP_TRY(gp_family_start(plan, family));
	return gp_plan_find_objects(plan, &scripted);
}

static struct gp_error *plan_ungated(struct gp_plan *plan, const GArray *switches)
{
	/* In the TUI, gates come and go while the options stay. */
	const char *option = plan->spec->purpose == GP_FOR_TUI ? NULL : option_of_spans(plan->spec);

	if (option)
		return gp_error_new(GP_ERROR_USAGE, "add --in POINT, or --on POINT --off POINT",
				    "--%s needs a gate", option);
	plan->contexts = plan->spec->defaults->contexts;
	if (plan->spec->purpose == GP_FOR_TREE)
		return add_whole_program(plan, switches);
	return plan->spec->purpose == GP_FOR_STAT ? leave_out(plan, switches) : NULL;
}

static struct gp_error *check_gate_term(const struct gp_plan *plan, const struct gp_event *event)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(event->gate);
	g_autofree char *hint = NULL;

	for (unsigned i = 0; i < plan->binder->families->len; i++) {
		const struct gp_family *family = plan->binder->families->pdata[i];

		if (!family->options)
			continue;
		if (g_str_equal(family->name, event->gate))
			return NULL;
		gp_nearest_offer(nearest, family->name, NULL);
	}
	hint = gp_nearest_hint(nearest);
	return gp_error_new(GP_ERROR_NOT_FOUND, hint ? hint : "give a gate that --name",
			    "%s has gate=%s, and no gate has that name", event->name, event->gate);
}

struct gp_error *gp_plan_gates(struct gp_plan *plan, const GArray *switches)
{
	for (unsigned i = 0; i < plan->spec->gates->len; i++)
		GP_TRY(add_gate(plan, plan->spec->gates->pdata[i],
				events_of(plan, switches, gp_spec_gate_name(plan->spec, i))));
	plan->binder->common_events = events_of(plan, switches, NULL);
	GP_TRY(gp_plan_switches(plan, switches));
	for (unsigned i = 0; i < plan->events->len; i++)
		if (((const struct gp_event *)plan->events->pdata[i])->gate)
			GP_TRY(check_gate_term(plan, plan->events->pdata[i]));
	return plan->gates->len ? NULL : plan_ungated(plan, switches);
}
