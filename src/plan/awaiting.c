/*
 * A C++ coroutine may await one of another object. So its gate gets a binding in each object that
 * has coroutines, with only the sites that adopt and follow them: see gate/coroutine.h.
 */
#include "plan/binder.h"

#include "base/array.h"

static bool has_gate(const GArray *bindings, unsigned gate)
{
	GP_EACH(const struct gp_binding, binding, bindings)
		if (binding->gate == gate && binding->match->awaits_any)
			return true;
	return false;
}

/* An engine does not come back to an object that it has probed. */
static struct gp_object *find_probed_coroutines(const struct gp_binder *binder,
						const struct gp_object *except)
{
	for (size_t i = 0; !binder->is_looking_up && i < G_N_ELEMENTS(binder->bound); i++) {
		GHashTableIter each;
		void *object;

		g_hash_table_iter_init(&each, binder->bound[i]);
		while (g_hash_table_iter_next(&each, &object, NULL))
			if (object != except && gp_object_has_coroutines(object))
				return object;
	}
	return NULL;
}

void gp_plan_learn_awaiter(struct gp_plan *plan, struct gp_object *object,
			   const struct gp_binding *binding)
{
	struct gp_gate *gate = plan->gates->pdata[binding->gate];
	g_autofree char *note = NULL;
	struct gp_object *probed;

	if (!binding->match->awaits_any || has_gate(plan->binder->awaiters, binding->gate))
		return;
	g_array_append_val(plan->binder->awaiters, *binding);
	probed = find_probed_coroutines(plan->binder, object);
	if (!probed)
		return;
	note = g_strdup_printf("it was loaded after %s, so the events of any coroutines that it "
			       "awaits there are left out",
			       gp_object_file_name(probed));
	gp_notes_add(&gate->notes, GP_NOTE_LAYOUT, note);
	gate->mark = gate->mark ?: GP_UNSEEN_AWAITED;
}

void gp_plan_bind_awaited(struct gp_plan *plan, struct gp_object *object, struct gp_bound *bound)
{
	const GArray *awaiters = plan->binder->awaiters;

	for (; bound->n_awaiters < awaiters->len; bound->n_awaiters++) {
		struct gp_binding binding =
			g_array_index(awaiters, struct gp_binding, bound->n_awaiters);
		struct gp_gate *gate = plan->gates->pdata[binding.gate];
		struct gp_match *match = has_gate(bound->all, binding.gate)
						 ? NULL
						 : gp_locate_awaited(object, binding.match->name);

		if (!match)
			continue;
		g_ptr_array_add(plan->binder->matches, match);
		gp_notes_add(&gate->notes, GP_NOTE_LAYOUT, match->note);
		gate->mark = gate->mark ?: match->mark;
		binding.match = match;
		g_array_append_val(bound->all, binding);
	}
}
