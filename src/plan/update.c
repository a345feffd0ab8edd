/*
 * Changing the gates of a plan that is at work. Engines number their tables by the plan's gates,
 * so a gate never moves: new ones are appended, and an old one is only flagged as `removed`.
 */
#include "plan/binder.h"

#include "base/array.h"
#include "plan/events.h"

static bool same_settings(const GArray *a, const GArray *b)
{
	for (unsigned i = 0; a->len == b->len && i < a->len; i++) {
		const struct gp_setting *left = &g_array_index(a, struct gp_setting, i);
		const struct gp_setting *right = &g_array_index(b, struct gp_setting, i);

		if (left->option != right->option || !g_str_equal(left->value, right->value))
			return false;
	}
	return a->len == b->len;
}

bool gp_specs_differ_only_in_gates(const struct gp_spec *a, const struct gp_spec *b)
{
	return same_settings(a->settings, b->settings) &&
	       same_settings(a->defaults->settings, b->defaults->settings);
}

static GHashTable *gates_by_id(const struct gp_spec *spec)
{
	GHashTable *gates = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < spec->gates->len; i++) {
		struct gp_gate_spec *gate = spec->gates->pdata[i];

		g_hash_table_insert(gates, GSIZE_TO_POINTER(gate->id), gate);
	}
	return gates;
}

/* A gate that was renamed is made anew: a recording has its old name. */
static bool has_gate(GHashTable *gates, const struct gp_gate_spec *gate)
{
	const struct gp_gate_spec *same = g_hash_table_lookup(gates, GSIZE_TO_POINTER(gate->id));

	return same && g_str_equal(gp_gate_spec_name(same), gp_gate_spec_name(gate));
}

/* The records of a gate with --key need rings, and a pairing, that are set up with the engine. */
static bool can_come_and_go(const struct gp_gate_spec *gate)
{
	const GPtrArray *lists[] = { gate->in, gate->on, gate->off, gate->not_in };

	for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
		for (unsigned j = 0; j < lists[i]->len; j++)
			if (!gp_point_in_code(lists[i]->pdata[j]))
				return false;
	return !gate->key->len;
}

static bool only_such_gates_are_lacking(const struct gp_spec *spec, const struct gp_spec *from)
{
	g_autoptr(GHashTable) present = gates_by_id(spec);

	for (unsigned i = 0; i < from->gates->len; i++)
		if (!has_gate(present, from->gates->pdata[i]) &&
		    !can_come_and_go(from->gates->pdata[i]))
			return false;
	return true;
}

bool gp_plan_can_update(const struct gp_plan *plan, const struct gp_spec *spec)
{
	/* An event with gate= belongs to a gate by its name. */
	for (unsigned i = 0; i < plan->events->len; i++)
		if (((const struct gp_event *)plan->events->pdata[i])->gate)
			return false;
	/* With no gate left, the engine leaves the target altogether. */
	return plan->live && plan->probes_code && spec->gates->len &&
	       only_such_gates_are_lacking(plan->spec, spec) &&
	       only_such_gates_are_lacking(spec, plan->spec);
}

static void set_removed(struct gp_plan *plan, struct gp_family *family, bool removed)
{
	GHashTable *names = plan->binder->names;

	if (family->model.removed == removed)
		return;
	family->model.removed = removed;
	GP_EACH(unsigned, index, family->gates) {
		struct gp_gate *gate = plan->gates->pdata[*index];

		gate->removed = removed;
		if (family->options && removed)
			g_hash_table_remove(names, gate->name);
		else if (family->options)
			g_hash_table_insert(names, g_strdup(gate->name), GUINT_TO_POINTER(1));
	}
}

static void remove_unneeded_guards(struct gp_plan *plan)
{
	const GPtrArray *families = plan->binder->families;
	uint64_t needed = 0, before;

	/* A guard may need others in its turn. */
	do {
		before = needed;
		for (unsigned i = 0; i < families->len; i++) {
			const struct gp_gate *model =
				&((struct gp_family *)families->pdata[i])->model;

			if (!model->removed && (model->guard < 0 || needed >> model->guard & 1))
				needed |= model->needs | model->paused_by;
		}
	} while (needed != before);
	for (unsigned i = 0; i < families->len; i++) {
		struct gp_family *family = families->pdata[i];

		if (family->model.guard >= 0 && !(needed >> family->model.guard & 1))
			set_removed(plan, family, true);
	}
}

static struct gp_error *add_gates(struct gp_plan *plan, const struct gp_spec *old)
{
	g_autoptr(GHashTable) present = gates_by_id(old);
	unsigned first = plan->binder->families->len;

	for (unsigned i = 0; i < plan->spec->gates->len; i++)
		if (!has_gate(present, plan->spec->gates->pdata[i]))
			GP_TRY(gp_plan_add_gate(plan, plan->spec->gates->pdata[i]));
	GP_TRY(gp_plan_look_up_since(plan, first));
	return gp_plan_check_events(plan);
}

void gp_plan_undo_update(struct gp_plan *plan)
{
	struct gp_binder *binder = plan->binder;
	struct gp_spec *refused = plan->spec;

	/* The new families first, since one may have taken an old one's name. */
	for (unsigned i = binder->families->len; i-- > 0;)
		set_removed(plan, binder->families->pdata[i],
			    i >= binder->were_removed->len || binder->were_removed->data[i]);
	plan->spec = g_ptr_array_steal_index(binder->earlier_specs, binder->earlier_specs->len - 1);
	g_ptr_array_add(binder->earlier_specs, refused);
	binder->generation++;
}

struct gp_error *gp_plan_update(struct gp_plan *plan, const struct gp_spec *spec)
{
	g_autoptr(gp_spec) given = gp_spec_copy(spec, plan->spec->purpose);
	g_autoptr(GHashTable) wanted = gates_by_id(spec);
	struct gp_binder *binder = plan->binder;
	struct gp_spec *old = plan->spec;
	GPtrArray *old_gates;
	struct gp_error *error;

	GP_TRY(gp_spec_check_gates(spec));
	/* Families point into the spec that they were made from. */
	g_ptr_array_add(binder->earlier_specs, old);
	plan->spec = gp_spec_copy(old, old->purpose);
	plan->spec->keys = old->keys; /* the run may have added to them */
	old_gates = plan->spec->gates;
	plan->spec->gates = given->gates;
	given->gates = old_gates;
	g_byte_array_set_size(binder->were_removed, binder->families->len);
	for (unsigned i = 0; i < binder->families->len; i++) {
		struct gp_family *family = binder->families->pdata[i];

		binder->were_removed->data[i] = family->model.removed;
		if (family->model.id && !has_gate(wanted, family->options))
			set_removed(plan, family, true);
	}
	binder->generation++;
	error = add_gates(plan, old);
	if (error)
		gp_plan_undo_update(plan);
	else
		remove_unneeded_guards(plan);
	binder->generation++;
	return error;
}
