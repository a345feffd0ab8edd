#include "plan/binder.h"

#include "base/array.h"

#include "plan/kernel_points.h"
#include "plan/programs.h"

#include <bpf/btf.h>
#include <string.h>

static void clear_wanted(void *pointer)
{
	struct gp_wanted *wanted = pointer;

	gp_point_free(wanted->point);
	g_free(wanted->refusal);
}

static void free_family(void *pointer)
{
	struct gp_family *family = pointer;

	if (family->own_options) {
		g_ptr_array_unref(family->own_options->conditions);
		g_ptr_array_unref(family->own_options->not_in);
		g_ptr_array_unref(family->own_options->shown);
		g_free(family->own_options);
	}
	g_free(family->name);
	g_free(family->prefix);
	g_array_unref(family->wanted);
	g_array_unref(family->gates);
	g_hash_table_unref(family->by_match);
	g_free(family);
}

static void free_bound(void *pointer)
{
	struct gp_bound *bound = pointer;

	g_array_unref(bound->all);
	g_ptr_array_unref(bound->lists);
	g_free(bound);
}

struct gp_binder *gp_binder_new(void)
{
	struct gp_binder *binder = g_new0(struct gp_binder, 1);

	binder->families = g_ptr_array_new_with_free_func(free_family);
	binder->owners = g_ptr_array_new();
	binder->names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	for (size_t i = 0; i < G_N_ELEMENTS(binder->bound); i++)
		binder->bound[i] = g_hash_table_new_full(NULL, NULL, NULL, free_bound);
	binder->earlier_specs = g_ptr_array_new_with_free_func((GDestroyNotify)gp_spec_free);
	binder->were_removed = g_byte_array_new();
	binder->matches = g_ptr_array_new_with_free_func((GDestroyNotify)gp_match_free);
	binder->awaiters = GP_ARRAY_OF(struct gp_binding);
	binder->programs = gp_programs_new();
	binder->points = gp_points_new();
	binder->tracepoints = g_ptr_array_new_with_free_func((GDestroyNotify)gp_tracepoint_free);
	return binder;
}

void gp_binder_free(struct gp_binder *binder)
{
	g_ptr_array_unref(binder->families);
	g_ptr_array_unref(binder->owners);
	g_hash_table_unref(binder->names);
	for (size_t i = 0; i < G_N_ELEMENTS(binder->bound); i++)
		g_hash_table_unref(binder->bound[i]);
	g_array_unref(binder->awaiters);
	g_ptr_array_unref(binder->matches);
	g_ptr_array_unref(binder->points);
	g_ptr_array_unref(binder->tracepoints);
	g_ptr_array_unref(binder->earlier_specs);
	g_byte_array_unref(binder->were_removed);
	gp_programs_free(binder->programs);
	btf__free(binder->btf);
	gp_error_free(binder->refusal);
	g_free(binder);
}

struct gp_family *gp_family_new(struct gp_plan *plan, const char *name,
				const struct gp_gate_spec *options)
{
	struct gp_family *family = g_new0(struct gp_family, 1);

	family->name = g_strdup(name);
	family->options = options;
	family->model.guard = -1;
	family->model.rules.contexts = GP_ALL_CONTEXTS;
	memset(family->model.rules.by_slots, GP_NO_SLOT, GP_MAX_BY_VALUES);
	family->wanted = g_array_new(FALSE, FALSE, sizeof(struct gp_wanted));
	g_array_set_clear_func(family->wanted, clear_wanted);
	family->gates = g_array_new(FALSE, FALSE, sizeof(unsigned));
	family->by_match = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_ptr_array_add(plan->binder->families, family);
	return family;
}

static void meet_end(struct gp_end *end, const struct gp_point *point, bool is_return)
{
	end->is_one_of_many = end->point;
	if (!end->point) {
		end->point = point;
		end->is_return =
			is_return && point->kind != GP_POINT_MARKER && point->kind != GP_POINT_LINE;
	} else if (!is_return) {
		end->is_return = false;
	}
}

void gp_family_want(struct gp_family *family, const struct gp_point *point, enum gp_effect effect,
		    const char *option)
{
	struct gp_wanted wanted = { gp_point_copy(point), effect, option };

	g_array_append_val(family->wanted, wanted);
	if (effect != GP_EFFECT_OFF)
		meet_end(&family->open, wanted.point, point->is_return);
	if (effect != GP_EFFECT_ON)
		meet_end(&family->close, wanted.point,
			 effect == GP_EFFECT_SPAN || point->is_return);
}

struct gp_error *gp_wanted_blame(const struct gp_wanted *wanted, struct gp_error *error)
{
	const struct gp_point *point = wanted->point;
	const char *name = point->name ? g_strrstr(point->text, point->name) : NULL;

	if (!error)
		return NULL;
	if (!name || point->has_offset || point->kind == GP_POINT_LINE)
		return gp_error_at(error, wanted->option, point->text, 0, strlen(point->text));
	return gp_error_at(error, wanted->option, point->text, name - point->text,
			   strlen(point->name));
}

/* Results know a gate by its name, so a second `--in parse` is "parse#2". */
static char *unique_name(struct gp_binder *binder, const char *name)
{
	unsigned uses = GPOINTER_TO_UINT(g_hash_table_lookup(binder->names, name));
	char *unique = g_strdup(name);

	while (g_hash_table_contains(binder->names, unique)) {
		g_free(unique);
		unique = g_strdup_printf("%s#%u", name, ++uses);
	}
	g_hash_table_insert(binder->names, g_strdup(unique), GUINT_TO_POINTER(1));
	g_hash_table_insert(binder->names, g_strdup(name), GUINT_TO_POINTER(MAX(uses, 1)));
	return unique;
}

static struct gp_error *add_gate(struct gp_plan *plan, struct gp_family *family, const char *name,
				 unsigned *index)
{
	struct gp_gate *gate;

	if (plan->gates->len >= plan->most_gates)
		return gp_error_new(GP_ERROR_LIMIT, "narrow the glob, or put OBJECT: before it",
				    "a run has at most %u gates, and '%s' makes more",
				    plan->most_gates, family->name);
	gate = g_memdup2(&family->model, sizeof(*gate));
	gate->name = family->options ? unique_name(plan->binder, name) : g_strdup(name);
	*index = plan->gates->len;
	g_ptr_array_add(plan->gates, gate);
	g_ptr_array_add(plan->binder->owners, family);
	g_array_append_val(family->gates, *index);
	return NULL;
}

static bool may_split(const struct gp_family *family, const struct gp_wanted *wanted)
{
	return family->prefix && wanted->effect == GP_EFFECT_SPAN &&
	       gp_point_is_glob(wanted->point);
}

struct gp_error *gp_family_gate(struct gp_plan *plan, struct gp_family *family,
				const struct gp_wanted *wanted, const char *matched, unsigned *gate)
{
	bool split = matched && may_split(family, wanted);
	const char *key = split ? matched : "";
	void *known = g_hash_table_lookup(family->by_match, key);
	g_autofree char *name = split ? g_strconcat(family->prefix, matched, NULL) : NULL;

	*gate = known ? GPOINTER_TO_UINT(known) - 1 : g_array_index(family->gates, unsigned, 0);
	if (known)
		return NULL;
	if (g_hash_table_size(family->by_match)) {
		GP_TRY(add_gate(plan, family, name ? name : family->name, gate));
	} else if (name) {
		struct gp_gate *first = plan->gates->pdata[*gate];

		g_free(first->name);
		first->name = unique_name(plan->binder, name);
	}
	g_hash_table_insert(family->by_match, g_strdup(key), GUINT_TO_POINTER(*gate + 1));
	return NULL;
}

static bool reads_values(const struct gp_plan *plan, const struct gp_family *family)
{
	return family->options && gp_rules_read_values(family->options, plan->spec->by_values);
}

struct gp_error *gp_family_set_rules(struct gp_plan *plan, const struct gp_family *family,
				     unsigned index)
{
	struct gp_gate *gate = plan->gates->pdata[index];
	g_autofree char *warning = NULL;
	/* A keyed span is split by what its --on has. */
	const GPtrArray *by_values =
		gate->keying.role > GP_KEY_OPENS ? &(GPtrArray){ 0 } : plan->spec->by_values;

	if (!family->options)
		return NULL;
	GP_TRY(gp_rules_make(plan->binder->programs, family->options, by_values, &family->open,
			     &family->close, gate, &warning));
	if (gate->keying.role == GP_KEY_WORKS && gate->rules.captures[gate->keying.slot].at_close)
		return gp_error_new(
			GP_ERROR_USAGE, "name an argument with --work-key VALUE",
			"%s needs its key as it starts, and %s is known only as it ends",
			gate->name, gate->shown_as[gate->keying.slot]);
	gp_notes_add(&gate->notes, GP_NOTE_VALUES, warning);
	if (family->open.hooked)
		GP_TRY(gp_programs_place(plan->binder->programs, &family->open, false, gate));
	if (family->close.hooked)
		GP_TRY(gp_programs_place(plan->binder->programs, &family->close, true, gate));
	return NULL;
}

static void learn_types(struct gp_end *end, const struct gp_wanted *wanted,
			const struct gp_signature *signature)
{
	if (end->point != wanted->point)
		return;
	end->typed = signature;
	if (signature)
		end->signature = *signature;
}

struct gp_error *gp_family_found(struct gp_plan *plan, struct gp_family *family,
				 struct gp_wanted *wanted, unsigned index,
				 const struct gp_signature *signature)
{
	struct gp_gate *gate = plan->gates->pdata[index];
	bool is_news = wanted->effect == GP_EFFECT_SPAN ? !gate->resolved : !wanted->found;
	struct gp_error *error;

	wanted->found = true;
	gate->resolved = true;
	for (unsigned i = 0; i < family->wanted->len; i++)
		gate->resolved &= gp_family_wanted(family, i)->found;
	if (!is_news)
		return NULL;
	learn_types(&family->open, wanted, signature);
	learn_types(&family->close, wanted, signature);
	error = gp_family_set_rules(plan, family, index);
	if (error) {
		/* An engine may go on with this gate, so it must have its slots. */
		family->open.match = family->close.match = NULL;
		learn_types(&family->open, wanted, NULL);
		learn_types(&family->close, wanted, NULL);
		gp_error_free(gp_family_set_rules(plan, family, index));
	}
	return error;
}

static struct gp_error *learn_fields(struct gp_binder *binder, struct gp_end *end,
				     const struct gp_wanted *wanted, const struct gp_event *event)
{
	g_auto(GStrv) parts =
		event && event->tracepoint ? g_strsplit(event->tracepoint, ":", 2) : NULL;
	struct gp_tracepoint *tracepoint = NULL;

	if (!parts || end->point != wanted->point)
		return NULL;
	GP_TRY(gp_tracepoint_open(parts[0], parts[1], &tracepoint));
	g_ptr_array_add(binder->tracepoints, tracepoint);
	end->is_one_of_many |= wanted->found && wanted->effect != GP_EFFECT_SPAN;
	end->tracepoint = tracepoint;
	return NULL;
}

/* The kernel's types take a while to load, so that waits until some value needs them. */
static void learn_hook(struct gp_plan *plan, struct gp_end *end, const struct gp_wanted *wanted,
		       const struct gp_hook *hook)
{
	if (end->point != wanted->point)
		return;
	end->hooked = hook->point;
	end->btf = &plan->binder->btf;
}

/* Where several records can fire one end, no field can be read there: see is_one_of_many. */
static struct gp_error *type_hook(struct gp_plan *plan, struct gp_family *family,
				  struct gp_wanted *wanted, const struct gp_hook *hook)
{
	struct gp_signature signature;
	bool typed = false;

	/* An earlier function of a glob has other parameters. */
	if (wanted->effect == GP_EFFECT_SPAN)
		family->open.hooked = family->close.hooked = NULL;
	if (reads_values(plan, family)) {
		GP_TRY(learn_fields(plan->binder, &family->open, wanted, hook->event));
		GP_TRY(learn_fields(plan->binder, &family->close, wanted,
				    hook->end_event ? hook->end_event : hook->event));
		typed = hook->point->kind == GP_POINT_KERNEL &&
			gp_kernel_signature(&plan->binder->btf, hook->point->name, &signature);
	}
	/* Rules can be made only once both ends are known, so errors wait for the caller. */
	gp_error_free(gp_family_found(plan, family, wanted, hook->gate, typed ? &signature : NULL));
	learn_types(&family->open, wanted, typed ? &signature : NULL);
	learn_types(&family->close, wanted, typed ? &signature : NULL);
	learn_hook(plan, &family->open, wanted, hook);
	learn_hook(plan, &family->close, wanted, hook);
	return wanted->effect == GP_EFFECT_SPAN ? gp_family_set_rules(plan, family, hook->gate)
						: NULL;
}

static struct gp_hook *last_hook(const struct gp_plan *plan)
{
	return &g_array_index(plan->hooks, struct gp_hook, plan->hooks->len - 1);
}

static struct gp_error *add_hook(struct gp_plan *plan, struct gp_family *family,
				 struct gp_wanted *wanted, const struct gp_point *point)
{
	struct gp_hook hook = { .effect = wanted->effect, .point = point };
	const char *kind = point->kind == GP_POINT_KERNEL ? "kernel:" : "syscall:";
	g_autofree char *function =
		g_strndup(point->name, point->name ? strcspn(point->name, ".") : 0);
	g_autofree char *matched = g_strconcat(kind, function, NULL);

	GP_TRY(gp_family_gate(plan, family, wanted, matched, &hook.gate));
	g_array_append_val(plan->hooks, hook);
	GP_TRY(gp_wanted_blame(wanted, gp_hook_resolve(last_hook(plan))));
	/* A variable is looked up in the target's objects, like a function. */
	if (point->kind == GP_POINT_WATCH && point->name)
		return NULL;
	return type_hook(plan, family, wanted, last_hook(plan));
}

static struct gp_error *add_hooks(struct gp_plan *plan, struct gp_family *family,
				  struct gp_wanted *wanted)
{
	g_autoptr(GPtrArray) points = gp_points_new();
	GPtrArray *kept = plan->binder->points;
	unsigned first = kept->len;

	if (wanted->point->kind == GP_POINT_WATCH || wanted->point->kind == GP_POINT_EVENT)
		return add_hook(plan, family, wanted, wanted->point);
	GP_TRY(gp_wanted_blame(wanted, gp_kernel_points(wanted->point, points)));
	g_ptr_array_extend_and_steal(kept, g_steal_pointer(&points));
	for (unsigned i = first; i < kept->len; i++)
		GP_TRY(add_hook(plan, family, wanted, kept->pdata[i]));
	return NULL;
}

struct gp_error *gp_family_start(struct gp_plan *plan, struct gp_family *family)
{
	unsigned gate = 0;

	GP_TRY(add_gate(plan, family, family->name, &gate));
	for (unsigned i = 0; i < family->wanted->len; i++) {
		struct gp_wanted *wanted = gp_family_wanted(family, i);
		const struct gp_point *point = wanted->point;

		if (point->kind == GP_POINT_LINE && point->last_line != point->first_line &&
		    wanted->effect != GP_EFFECT_SPAN)
			return gp_wanted_blame(wanted,
					       gp_error_new(GP_ERROR_USAGE, "name one line",
							    "only --in takes a range of lines"));
		plan->probes_code |= gp_point_in_code(point);
		plan->may_grow |= gp_point_in_code(point) && may_split(family, wanted);
		if (!gp_point_in_code(point))
			GP_TRY(add_hooks(plan, family, wanted));
	}
	/* The gates of a glob of system calls have each had their own rules made. */
	return family->gates->len > 1 ? NULL : gp_family_set_rules(plan, family, gate);
}
