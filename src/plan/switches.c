/*
 * The on= and off= terms, as gates: one for each switched event.
 *
 * A trigger that is itself switched fires only while it is on. So the gate that it opens needs a
 * guard, which is a second gate with the trigger's own switches.
 */
#include "plan/binder.h"

#include "plan/events.h"

static const struct gp_switch *switch_at(const GArray *switches, unsigned index)
{
	return &g_array_index(switches, struct gp_switch, index);
}

static bool is_switched(const GArray *switches, const char *name)
{
	for (unsigned i = 0; i < switches->len; i++)
		if (g_strcmp0(switch_at(switches, i)->target, name) == 0)
			return true;
	return false;
}

static struct gp_error *never_opens(const GArray *switches, const char *name)
{
	for (unsigned i = 0; i < switches->len; i++)
		if (switch_at(switches, i)->on && g_str_equal(switch_at(switches, i)->target, name))
			return gp_error_new(
				GP_ERROR_USAGE, "add a trigger that is not switched itself",
				"'%s' can never open: its on= terms form a cycle of events that "
				"all start off",
				name);
	return gp_error_new(GP_ERROR_USAGE, "add a trigger with on=NAME",
			    "'%s' can never open: it starts off, and nothing switches it on", name);
}

static struct gp_error *check_all_can_open(const GArray *switches)
{
	g_autoptr(GHashTable) opened = g_hash_table_new(g_str_hash, g_str_equal);

	for (bool grew = true; grew;) {
		grew = false;
		for (unsigned i = 0; i < switches->len; i++) {
			const struct gp_switch *term = switch_at(switches, i);

			if (term->on && (!is_switched(switches, term->trigger) ||
					 g_hash_table_contains(opened, term->trigger)))
				grew |= g_hash_table_add(opened, term->target);
		}
	}
	for (unsigned i = 0; i < switches->len; i++)
		if (!g_hash_table_contains(opened, switch_at(switches, i)->target))
			return never_opens(switches, switch_at(switches, i)->target);
	return NULL;
}

/* The switched trigger that must be on for the event to open; or NULL. */
static struct gp_error *find_enabler(const GArray *switches, const char *name, const char **out)
{
	unsigned openers = 0;

	*out = NULL;
	for (unsigned i = 0; i < switches->len; i++) {
		const struct gp_switch *term = switch_at(switches, i);

		if (!g_str_equal(term->target, name) || g_strcmp0(term->trigger, name) == 0)
			continue;
		openers += term->on;
		if (!is_switched(switches, term->trigger))
			continue;
		if (!term->on)
			return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
					    "'%s' is switched, so it can switch off only itself, "
					    "not '%s'",
					    term->trigger, name);
		*out = term->trigger;
	}
	if (*out && openers > 1)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "'%s' is switched, so it must be the only on= of '%s'", *out,
				    name);
	return NULL;
}

/* Gives `family` the points that switch the named event, and the guard that those need. */
static struct gp_error *wire(struct gp_plan *plan, const GArray *switches, struct gp_family *family)
{
	struct gp_family *guard;
	const char *enabler;

	for (unsigned i = 0; i < switches->len; i++) {
		const struct gp_switch *term = switch_at(switches, i);
		g_autoptr(gp_point) point = NULL;

		if (!g_str_equal(term->target, family->name) ||
		    (term->on && g_strcmp0(term->trigger, family->name) == 0))
			continue;
		GP_TRY(gp_point_parse(term->point, &point));
		gp_family_want(family, point, term->on ? GP_EFFECT_ON : GP_EFFECT_OFF, "-e");
	}
	GP_TRY(find_enabler(switches, family->name, &enabler));
	if (!enabler)
		return NULL;
	guard = gp_family_new(plan, enabler, NULL);
	GP_TRY(gp_plan_guard(plan, guard));
	family->model.needs = UINT64_C(1) << guard->model.guard;
	GP_TRY(wire(plan, switches, guard));
	return gp_family_start(plan, guard);
}

static bool is_first_for_its_target(const GArray *switches, unsigned index)
{
	for (unsigned i = 0; i < index; i++)
		if (g_str_equal(switch_at(switches, i)->target, switch_at(switches, index)->target))
			return false;
	return true;
}

struct gp_error *gp_plan_switches(struct gp_plan *plan, const GArray *switches)
{
	GP_TRY(check_all_can_open(switches));
	for (unsigned i = 0; i < switches->len; i++) {
		const struct gp_switch *term = switch_at(switches, i);
		struct gp_family *family;

		if (!is_first_for_its_target(switches, i))
			continue;
		family = gp_family_new(plan, term->target, plan->spec->defaults);
		family->model.rules.events = term->events | 1;
		for (unsigned j = 0; j < plan->events->len; j++)
			if (g_strcmp0(((struct gp_event *)plan->events->pdata[j])->gate,
				      term->target) == 0)
				family->model.rules.events |= 1U << j;
		GP_TRY(wire(plan, switches, family));
		GP_TRY(gp_plan_start_measured(plan, family));
	}
	return NULL;
}
