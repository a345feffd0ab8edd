/*
 * A gate with --key, as gates that any engine can measure.
 *
 * No engine knows of keys. Each --on and --off point becomes a gate whose span opens and closes in
 * one hit, and each --work point an ordinary span. All of them capture their key as a shown value,
 * and run/keyed.c pairs the records. The gate of the first --on stands for the keyed spans in
 * results, and the others are its helpers.
 *
 * A keyed span's duration is the request's time on the clock, as the program or its log would give
 * it. So an engine reads the clock as early as it can at --on, and as late as it can at --off.
 * The kernel engine adds what it has calibrated for the way into the one and out of the other.
 */
#include "plan/keyed.h"

#include "plan/binder.h"

static const char *const option_of_role[] = {
	[GP_KEY_OPENS] = "--on",
	[GP_KEY_CLOSES] = "--off",
	[GP_KEY_WORKS] = "--work",
};

/* Shown values have their slots in order, so the key's place in the list is its slot. */
static unsigned add_key(GPtrArray *shown, struct gp_value_spec *key)
{
	for (unsigned i = 0; i < shown->len; i++)
		if (g_str_equal(((const struct gp_value_spec *)shown->pdata[i])->text, key->text))
			return i;
	g_ptr_array_add(shown, key);
	return shown->len - 1;
}

/* The options that an engine applies at one point. Those that choose spans wait for the pairing. */
static struct gp_gate_spec *options_for(const struct gp_keying *keying)
{
	const struct gp_gate_spec *typed = keying->options;
	struct gp_gate_spec *options = g_memdup2(typed, sizeof(*typed));
	bool opens = keying->role == GP_KEY_OPENS;
	/* A recording asks the gate that samples are filed under whether it is paused. */
	bool pauses = keying->role == GP_KEY_WORKS || !keying->is_helper;

	options->selection = (struct gp_selection){ 0 };
	options->limit = keying->is_helper ? 0 : typed->limit;
	options->conditions = opens ? g_ptr_array_ref(typed->conditions) : g_ptr_array_new();
	options->not_in = pauses ? g_ptr_array_ref(typed->not_in) : g_ptr_array_new();
	options->shown = g_ptr_array_new();
	if (opens)
		g_ptr_array_extend(options->shown, typed->shown, NULL, NULL);
	return options;
}

static struct gp_error *add_point(struct gp_plan *plan, struct gp_keying keying,
				  const struct gp_point *point, struct gp_value_spec *key,
				  uint32_t events)
{
	const char *option = option_of_role[keying.role];
	g_autofree char *helper_name = g_strconcat(option, " ", point->text, NULL);
	struct gp_gate_spec *options;
	struct gp_family *family;

	keying.is_helper = plan->gates->len > keying.gate;
	options = options_for(&keying);
	keying.slot = add_key(options->shown, key);
	family = gp_family_new(
		plan, keying.is_helper ? helper_name : gp_gate_spec_name(keying.options), options);
	family->own_options = options;
	family->model.id = options->id;
	family->model.keying = keying;
	family->model.rules.events = keying.is_helper && keying.role != GP_KEY_WORKS ? 1 : events;
	if (keying.role == GP_KEY_WORKS) {
		gp_family_want(family, point, GP_EFFECT_SPAN, option);
	} else {
		gp_family_want(family, point, GP_EFFECT_ON, option);
		gp_family_want(family, point, GP_EFFECT_OFF, option);
	}
	return gp_plan_start_measured(plan, family);
}

struct gp_error *gp_plan_add_keyed(struct gp_plan *plan, const struct gp_gate_spec *gate,
				   uint32_t events)
{
	struct gp_value_spec *key = gate->key->pdata[0];
	struct gp_value_spec *off_key = gate->off_key->len ? gate->off_key->pdata[0] : key;
	struct gp_keying keying = { GP_KEY_OPENS, UINT_MAX, .options = gate };

	if (plan->by & (GP_BY_CONTEXT | GP_BY_IRQ | GP_BY_CALLER))
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "split by a value, or by the thread, process or CPU of --on",
				    "spans with --key cannot be split by context, irq or caller");
	plan->wants_spans = true;
	plan->wants_openings |= gate->work->len > 0;
	for (unsigned i = 0; i < gate->on->len; i++) {
		GP_TRY(add_point(plan, keying, gate->on->pdata[i], key, events));
		/* The guards of --not-in come before it. */
		if (!i) {
			struct gp_family *first;

			keying.gate = plan->gates->len - 1;
			first = plan->binder->owners->pdata[keying.gate];
			first->model.keying.gate = keying.gate;
			((struct gp_gate *)plan->gates->pdata[keying.gate])->keying =
				first->model.keying;
		}
	}
	keying.role = GP_KEY_CLOSES;
	for (unsigned i = 0; i < gate->off->len; i++)
		GP_TRY(add_point(plan, keying, gate->off->pdata[i], off_key, events));
	keying.role = GP_KEY_WORKS;
	for (unsigned i = 0; i < gate->work->len; i++)
		GP_TRY(add_point(plan, keying, gate->work->pdata[i],
				 gate->work_keys->pdata[i] ? gate->work_keys->pdata[i] : key,
				 events));
	return NULL;
}

bool gp_keyed_keeps_values(const struct gp_plan *plan)
{
	return plan->top || plan->spec->spans_path || plan->samples || plan->by & GP_BY_VALUE;
}

/* A recording also needs to know when the thread was in the gate. */
bool gp_keyed_hit_is_brief(const struct gp_plan *plan, const struct gp_gate *gate)
{
	enum gp_key_role role = gate->keying.role;

	if (!role || role == GP_KEY_WORKS || plan->samples ||
	    gate->rules.captures[gate->keying.slot].string)
		return false;
	return role == GP_KEY_CLOSES || !(gp_keyed_keeps_values(plan) ||
					  plan->by & (GP_BY_CPU | GP_BY_THREAD | GP_BY_PROCESS));
}
