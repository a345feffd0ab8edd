#include "engine/inline/call_probes.h"

#include "locate/calls.h"
#include "symbols/symtab.h"

#define MEMO "called functions"

struct catalog {
	GArray *functions;   /* struct gp_called_function */
	GHashTable *numbers; /* by struct gp_function, or by an object that is refused whole */
};

struct probed {
	uint32_t number;
	struct gp_match *match;
	struct gp_plan_action *actions; /* one for each site of its one copy */
	struct gp_placement placement;
};

struct gp_call_probes {
	struct catalog *catalog;
	GArray *probed;
};

static void free_catalog(void *pointer)
{
	struct catalog *catalog = pointer;

	g_array_unref(catalog->functions);
	g_hash_table_unref(catalog->numbers);
	g_free(catalog);
}

static struct catalog *catalog_of(struct gp_plan *plan)
{
	struct catalog *catalog = g_datalist_get_data(&plan->memos, MEMO);

	if (catalog)
		return catalog;
	catalog = g_new(struct catalog, 1);
	catalog->functions = g_array_new(FALSE, FALSE, sizeof(struct gp_called_function));
	catalog->numbers = g_hash_table_new(NULL, NULL);
	g_datalist_set_data_full(&plan->memos, MEMO, catalog, free_catalog);
	return catalog;
}

const GArray *gp_called_functions(const struct gp_plan *plan)
{
	return catalog_of((struct gp_plan *)plan)->functions;
}

static uint32_t number_of(struct catalog *catalog, struct gp_object *object,
			  struct gp_function *function, const char *refusal)
{
	void *key = function ? (void *)function : (void *)object;
	struct gp_called_function called = { object, function, g_intern_string(refusal) };

	if (!g_hash_table_contains(catalog->numbers, key)) {
		g_array_append_val(catalog->functions, called);
		g_hash_table_insert(catalog->numbers, key,
				    GUINT_TO_POINTER(catalog->functions->len));
	}
	return GPOINTER_TO_UINT(g_hash_table_lookup(catalog->numbers, key));
}

bool gp_function_is_fragment(struct gp_object *object, const struct gp_function *function)
{
	return function->is_cold || function->is_stub ||
	       gp_stack_is_as_entered(object, function->address) == GP_NO;
}

/* glibc's loader calls its own functions with frames that no unwinding table describes. */
static bool is_only_loader(struct gp_object *object)
{
	uint64_t unused;

	return gp_object_dynamic(object)->soname &&
	       gp_object_find_function(object, "_dl_debug_state", &unused) &&
	       !gp_object_find_function(object, "__libc_start_main", &unused);
}

/* The code that a signal handler returns to has its unwinding rules from one byte earlier. */
static bool is_called(struct gp_object *object, const struct gp_function *function)
{
	return gp_object_is_code(object, function->address) &&
	       !gp_function_is_fragment(object, function) &&
	       !gp_is_signal_return(object, function->address) &&
	       !gp_is_signal_return(object, function->address + 1);
}

static void add_function(struct gp_call_probes *calls, struct gp_object *object,
			 struct gp_function *function)
{
	static const enum gp_verb verbs[] = { [GP_SITE_ENTER] = GP_VERB_ENTER,
					      [GP_SITE_RETURN] = GP_VERB_RETURN,
					      [GP_SITE_TAIL] = GP_VERB_TAIL };
	g_autoptr(gp_match) match = gp_match_new(NULL);
	g_autoptr(GArray) entries = gp_addresses_new();
	g_autoptr(gp_error) error = NULL;
	const struct gp_copy *copy;
	struct probed probed = { 0 };

	gp_addresses_add(entries, function->address);
	error = gp_add_functions(object, entries, GP_LOCATE_SPAN, match);
	probed.number =
		number_of(calls->catalog, object, function, error ? gp_error_message(error) : NULL);
	if (error)
		return;
	copy = match->copies->pdata[0];
	probed.actions = g_new0(struct gp_plan_action, copy->sites->len);
	for (unsigned i = 0; i < copy->sites->len; i++) {
		const struct gp_site *site = &g_array_index(copy->sites, struct gp_site, i);

		probed.actions[i] =
			(struct gp_plan_action){ verbs[site->role], .address = site->address,
						 .copy = copy, .site = site };
	}
	probed.match = g_steal_pointer(&match);
	g_array_append_val(calls->probed, probed);
}

struct gp_call_probes *gp_call_probes_new(struct gp_plan *plan, struct gp_object *object,
					  const char *refusal)
{
	struct gp_call_probes *calls = g_new(struct gp_call_probes, 1);
	struct gp_function *functions;
	size_t count;

	calls->catalog = catalog_of(plan);
	calls->probed = g_array_new(FALSE, FALSE, sizeof(struct probed));
	if (is_only_loader(object))
		refusal = "it is the dynamic loader";
	if (refusal) {
		number_of(calls->catalog, object, NULL, refusal);
		return calls;
	}
	functions = gp_object_functions(object, &count);
	for (size_t i = 0; i < count; i++)
		if (is_called(object, &functions[i]))
			add_function(calls, object, &functions[i]);
	return calls;
}

void gp_call_probes_add(struct gp_call_probes *calls, bool entries, GArray *list)
{
	for (unsigned i = 0; calls && i < calls->probed->len; i++) {
		struct probed *probed = &g_array_index(calls->probed, struct probed, i);
		const struct gp_copy *copy = probed->match->copies->pdata[0];

		for (unsigned j = 0; j < copy->sites->len; j++) {
			const struct gp_plan_action *planned = &probed->actions[j];
			struct gp_probe probe = { planned->address,
						  { planned->verb == GP_VERB_TAIL
							    ? GP_ACTION_TAIL
							    : GP_ACTION_RETURN },
						  planned,
						  &probed->placement };

			if (entries != (planned->verb == GP_VERB_ENTER))
				continue;
			if (entries)
				probe.action = (struct gp_action){
					GP_ACTION_CALL, .rejoined = planned->site->rejoined,
					.function = probed->number,
					.function_bytes =
						copy->address + copy->size - planned->address
				};
			g_array_append_val(list, probe);
		}
	}
}

void gp_call_probes_report(const struct gp_call_probes *calls)
{
	for (unsigned i = 0; calls && i < calls->probed->len; i++) {
		const struct probed *probed = &g_array_index(calls->probed, struct probed, i);

		g_array_index(calls->catalog->functions, struct gp_called_function,
			      probed->number - 1)
			.refusal = g_intern_string(probed->placement.refusal);
	}
}

void gp_call_probes_free(struct gp_call_probes *calls)
{
	if (!calls)
		return;
	GP_EACH(struct probed, probed, calls->probed) {
		gp_match_free(probed->match);
		g_free(probed->actions);
	}
	g_array_unref(calls->probed);
	g_free(calls);
}
