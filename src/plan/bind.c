/* Finding the plan's points in the objects that the target loads, before it starts and after. */
#include "plan/binder.h"

#include "base/array.h"
#include "plan/programs.h"
#include "plan/target.h"
#include "symbols/symtab.h"

/* One point, looked for in one object. */
struct search {
	struct gp_plan *plan;
	struct gp_family *family;
	struct gp_wanted *wanted;
	struct gp_object *object;
};

static bool is_variable(const struct gp_point *point)
{
	return point->kind == GP_POINT_WATCH && point->name;
}

static bool may_hold(const struct gp_object *object, const struct gp_point *point)
{
	return !point->object || gp_object_is_named(object, point->object);
}

static bool reads_values(const struct search *search)
{
	return search->family->options &&
	       gp_rules_read_values(search->family->options, search->plan->spec->by_values);
}

/* Before the start, this stops the run; later, the gate's reader is told. */
static void object_to(const struct search *search, unsigned gate, struct gp_error *error)
{
	struct gp_binder *binder = search->plan->binder;

	if (!error)
		return;
	gp_notes_add(&((struct gp_gate *)search->plan->gates->pdata[gate])->notes, GP_NOTE_OTHER,
		     gp_error_message(error));
	if (binder->refusal)
		gp_error_free(error);
	else
		binder->refusal = error;
}

/* A USDT probe's note gives the types that a function has in DWARF. */
static bool usdt_signature(const struct gp_match *match, struct gp_signature *out)
{
	const struct gp_copy *copy = match->copies->pdata[0];
	const struct gp_site *site = &g_array_index(copy->sites, struct gp_site, 0);

	*out = (struct gp_signature){ 0 };
	for (int i = 0; i < GP_ARGUMENTS; i++) {
		const struct gp_operand *operand = &site->arguments[i];

		out->arguments[i] = (struct gp_type){ operand->size, operand->is_signed };
		if (operand->kind != GP_OPERAND_NONE)
			out->n_arguments = i + 1;
	}
	return true;
}

static bool find_signature(const struct search *search, const struct gp_match *match,
			   struct gp_signature *out)
{
	if (!reads_values(search) || !match->copies->len)
		return false;
	if (search->wanted->point->kind == GP_POINT_USDT)
		return usdt_signature(match, out);
	return gp_locate_signature(search->object, match, out);
}

static bool copy_has(const struct gp_copy *copy, unsigned argument)
{
	GP_EACH(const struct gp_site, site, copy->sites)
		if (site->arguments[argument].kind != GP_OPERAND_NONE)
			return true;
	return false;
}

/* An engine knows where an argument is missing. A result it would read from a stale register. */
static struct gp_error *check_value(struct gp_object *object, const struct gp_match *match,
				    struct gp_gate *gate, const struct gp_capture *capture)
{
	g_autofree char *warning = NULL;
	unsigned lacking = 0;

	for (unsigned i = 0; i < match->copies->len; i++) {
		if (capture->source != GP_CAPTURE_ARGUMENT)
			GP_TRY(gp_locate_check_result(object, match->name,
						      match->copies->pdata[i]));
		else
			lacking += !copy_has(match->copies->pdata[i], capture->argument);
	}
	if (!lacking)
		return NULL;
	if (lacking == match->copies->len)
		return gp_locate_explain_argument(object, match, capture->argument);
	warning = g_strdup_printf("arg%d cannot be read in %u of the %u copies of %s",
				  capture->argument, lacking, match->copies->len, match->name);
	gp_notes_add(&gate->notes, GP_NOTE_VALUES, warning);
	return NULL;
}

static bool is_at(const struct search *search, bool at_close)
{
	return search->wanted->effect != (at_close ? GP_EFFECT_ON : GP_EFFECT_OFF);
}

/* One end of the family, as it is at this match. */
static struct gp_end end_at(const struct search *search, const struct gp_match *match,
			    bool at_close)
{
	const GPtrArray *known = search->plan->known_objects;
	struct gp_end end = at_close ? search->family->close : search->family->open;

	end.match = match;
	end.object = search->object;
	end.program = known && known->len ? known->pdata[0] : NULL;
	end.libraries = known;
	return end;
}

/* The first match of each gate gives its values their types. */
static void learn_match(const struct search *search, const struct gp_match *match,
			const struct gp_gate *gate)
{
	struct gp_end *ends[] = { &search->family->open, &search->family->close };

	for (size_t i = 0; i < G_N_ELEMENTS(ends); i++)
		if (is_at(search, i) && !gate->resolved && gp_point_in_code(ends[i]->point) &&
		    (!ends[i]->match || search->wanted->effect == GP_EFFECT_SPAN))
			*ends[i] = end_at(search, match, i);
}

static struct gp_error *place_programs(const struct search *search, const struct gp_match *match,
				       struct gp_gate *gate, bool at_close)
{
	struct gp_end end = end_at(search, match, at_close);

	if (!is_at(search, at_close) || !gate->rules.computed[at_close])
		return NULL;
	end.point = search->wanted->point;
	end.hooked = NULL;
	end.is_return = at_close || end.point->is_return;
	/* One program serves all the returns of a gate, and would hide those of its other sites. */
	if (!at_close && end.is_return != search->family->open.is_return)
		return gp_error_new(
			GP_ERROR_UNSUPPORTED, "give each point a gate of its own",
			"values cannot be read both at %s and at the gate's other points",
			end.point->text);
	return gp_programs_place(search->plan->binder->programs, &end, at_close, gate);
}

/* Whether the optimiser has left the values that the gate reads at this point. */
static struct gp_error *check_values(const struct search *search, const struct gp_match *match,
				     struct gp_gate *gate)
{
	for (unsigned i = 0; i < gate->rules.n_captures; i++) {
		const struct gp_capture *capture = &gate->rules.captures[i];
		bool is_named = capture->source == GP_CAPTURE_PROGRAM && !capture->at_close &&
				!search->family->open.is_return;

		if (capture->source != GP_CAPTURE_FIELD && !is_named &&
		    is_at(search, capture->at_close))
			GP_TRY(check_value(search->object, match, gate, capture));
	}
	GP_TRY(place_programs(search, match, gate, false));
	return place_programs(search, match, gate, true);
}

/* Whether it takes a whole register for negative, which an int's upper half does not show. */
static bool tests_sign(const struct gp_predicate *predicate)
{
	for (unsigned i = 0; i < predicate->count; i++) {
		const struct gp_comparison *test = &predicate->comparisons[i];
		bool ordered = !(test->outcomes & GP_LESS) != !(test->outcomes & GP_GREATER);
		int64_t constant = (int64_t)test->right.bits;

		if (test->is_signed && test->left.size == sizeof(long) &&
		    test->left.bits == UINT64_MAX && test->right.slot == GP_NO_SLOT &&
		    (constant < 0 || (ordered && !constant)))
			return true;
	}
	return false;
}

static void bind_match(const struct search *search, const struct gp_match *match, GArray *bindings)
{
	struct gp_binding binding = { 0, search->wanted->effect, search->wanted->point, match };
	struct gp_error *error = gp_family_gate(search->plan, search->family, search->wanted,
						match->globbed ? match->name : NULL, &binding.gate);
	struct gp_signature signature;
	struct gp_gate *gate;
	bool typed;

	if (error) {
		object_to(search, binding.gate, error);
		return;
	}
	gate = search->plan->gates->pdata[binding.gate];
	gate->unprobed = !match->copies->len && (gate->unprobed || !gate->resolved);
	gp_notes_add(&gate->notes, match->copies->len ? GP_NOTE_LAYOUT : GP_NOTE_UNPROBED,
		     match->note);
	gate->mark = gate->mark ? gate->mark : match->mark;
	if (search->wanted->effect == GP_EFFECT_SPAN)
		gp_gate_learn_yielding(search->plan, gate, search->object, match);
	typed = find_signature(search, match, &signature);
	learn_match(search, match, gate);
	error = gp_family_found(search->plan, search->family, search->wanted, binding.gate,
				typed ? &signature : NULL);
	if (!typed && !search->family->open.typed && !search->family->close.typed &&
	    !gate->rules.computed[0] && !gate->rules.computed[1] &&
	    (tests_sign(&gate->rules.at_open) || tests_sign(&gate->rules.at_close)))
		gp_notes_add(&gate->notes, GP_NOTE_VALUES,
			     "with no debug information, --if reads each value as a long: "
			     "cast one that is an int, as in (int)ret < 0");
	if (!error)
		error = check_values(search, match, gate);
	if (error && match->globbed && search->family->prefix) {
		/* One function that lacks an argument does not stop the rest of a glob. */
		gp_notes_add(&gate->notes, GP_NOTE_UNPROBED, gp_error_message(error));
		gp_error_free(error);
		gate->unprobed = true;
		return;
	}
	object_to(search, binding.gate, error);
	if (match->copies->len)
		g_array_append_val(bindings, binding);
	gp_plan_learn_awaiter(search->plan, search->object, &binding);
}

static void bind_variable(const struct search *search)
{
	unsigned gate = g_array_index(search->family->gates, unsigned, 0);
	uint64_t address, size;

	if (gp_object_find_variable(search->object, search->wanted->point->name, &address, &size))
		object_to(
			search, gate,
			gp_family_found(search->plan, search->family, search->wanted, gate, NULL));
}

static void bind_code(const struct search *search, unsigned flags, GArray *bindings)
{
	GPtrArray *matches = search->plan->binder->matches;
	const struct gp_gate *first_gate =
		search->plan->gates->pdata[g_array_index(search->family->gates, unsigned, 0)];
	unsigned first = matches->len;
	struct gp_error *error;

	if (search->wanted->effect == GP_EFFECT_SPAN)
		flags |= GP_LOCATE_SPAN |
			 (gp_plan_may_follow(search->plan) ? GP_LOCATE_COROUTINES : 0);
	if (reads_values(search))
		flags |= GP_LOCATE_ARGUMENTS;
	/* DWARF tells where a parameter is at the very entry, and memory may change after it. */
	if (first_gate->rules.computed[0])
		flags &= ~GP_LOCATE_SLIDE;
	error = gp_locate(search->object, search->wanted->point, flags, matches);
	if (error) {
		g_free(search->wanted->refusal);
		search->wanted->refusal = g_strdup(gp_error_message(error));
		object_to(search, g_array_index(search->family->gates, unsigned, 0),
			  gp_wanted_blame(search->wanted, error));
		return;
	}
	for (unsigned i = first; i < matches->len; i++)
		bind_match(search, matches->pdata[i], bindings);
}

static void bind_family(struct search search, unsigned flags, GArray *bindings)
{
	for (unsigned i = 0; i < search.family->wanted->len; i++) {
		search.wanted = gp_family_wanted(search.family, i);
		if (!may_hold(search.object, search.wanted->point))
			continue;
		search.wanted->searched = true;
		if (gp_point_in_code(search.wanted->point))
			bind_code(&search, flags, bindings);
		else if (is_variable(search.wanted->point))
			bind_variable(&search);
	}
}

/* One that the latest update removed comes back if that is undone. */
static bool is_gone_for_good(const struct gp_binder *binder, unsigned index)
{
	return ((const struct gp_family *)binder->families->pdata[index])->model.removed &&
	       (index >= binder->were_removed->len || binder->were_removed->data[index]);
}

const GArray *gp_plan_bind(struct gp_plan *plan, struct gp_object *object, unsigned flags)
{
	struct gp_binder *binder = plan->binder;
	GHashTable *by_object = binder->bound[!!(flags & GP_LOCATE_SLIDE)];
	struct gp_bound *bound = g_hash_table_lookup(by_object, object);
	GArray *list;

	if (bound && bound->generation == binder->generation &&
	    bound->n_awaiters == binder->awaiters->len)
		return bound->lists->pdata[bound->lists->len - 1];
	if (!bound) {
		bound = g_new0(struct gp_bound, 1);
		bound->all = GP_ARRAY_OF(struct gp_binding);
		bound->lists = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
		g_hash_table_insert(by_object, object, bound);
	}
	for (; bound->n_families < binder->families->len; bound->n_families++)
		if (!is_gone_for_good(binder, bound->n_families))
			bind_family((struct search){ plan,
						     binder->families->pdata[bound->n_families],
						     NULL, object },
				    flags, bound->all);
	gp_plan_bind_awaited(plan, object, bound);
	gp_plan_learn_late_fibres(plan, object);
	list = GP_ARRAY_OF(struct gp_binding);
	GP_EACH(struct gp_binding, binding, bound->all)
		if (!((const struct gp_gate *)plan->gates->pdata[binding->gate])->removed)
			g_array_append_val(list, *binding);
	g_ptr_array_add(bound->lists, list);
	bound->generation = binder->generation;
	return list;
}

/* Every point (struct gp_wanted) that is looked up in objects. */
static GPtrArray *sought_points(const struct gp_binder *binder, unsigned first)
{
	GPtrArray *sought = g_ptr_array_new();

	for (unsigned i = first; i < binder->families->len; i++) {
		const struct gp_family *family = binder->families->pdata[i];

		for (unsigned j = 0; j < family->wanted->len; j++) {
			struct gp_wanted *wanted = gp_family_wanted(family, j);

			if (gp_point_in_code(wanted->point) || is_variable(wanted->point))
				g_ptr_array_add(sought, wanted);
		}
	}
	return sought;
}

static struct gp_error *explain_absence(struct gp_plan *plan, const struct gp_wanted *wanted)
{
	g_autoptr(GPtrArray) searched = g_ptr_array_new();
	const struct gp_point *point = wanted->point;
	struct gp_error *error;

	for (unsigned i = 0; i < plan->known_objects->len; i++)
		if (may_hold(plan->known_objects->pdata[i], point))
			g_ptr_array_add(searched, plan->known_objects->pdata[i]);
	if (!searched->len)
		error = gp_error_new(GP_ERROR_NOT_FOUND, "give a command after '--', or -p PID",
				     "there is no program to look for '%s' in", point->text);
	else if (is_variable(point))
		error = gp_error_new(GP_ERROR_NOT_FOUND,
				     "it must be a global or static one, in a file with symbols",
				     "no variable '%s' in the target or its libraries",
				     point->name);
	else
		error = gp_locate_explain(searched, point);
	return gp_wanted_blame(wanted, error);
}

static unsigned count_missing(const GPtrArray *sought)
{
	unsigned missing = 0;

	for (unsigned i = 0; i < sought->len; i++)
		missing += !((const struct gp_wanted *)sought->pdata[i])->found;
	return missing;
}

/*
 * An argument may be a program that will run (`taskset -c 0 ./app`) or a mere word (`./app perf`).
 * It is taken for the first only if it has a point that nothing before it has.
 */
static void bind_known(struct gp_plan *plan, const GPtrArray *sought)
{
	unsigned sure = plan->expected_objects->len;

	for (unsigned i = 0; i < plan->known_objects->len; i++) {
		unsigned missing = count_missing(sought);

		if (i >= sure && !missing)
			break;
		gp_plan_bind(plan, plan->known_objects->pdata[i], 0);
		if (i >= sure && count_missing(sought) < missing)
			g_ptr_array_add(plan->expected_objects, plan->known_objects->pdata[i]);
	}
}

static struct gp_error *look_up(struct gp_plan *plan, const GPtrArray *sought, bool scripted)
{
	for (unsigned i = 0; i < sought->len; i++) {
		const struct gp_point *point = ((struct gp_wanted *)sought->pdata[i])->point;

		if (point->object)
			gp_plan_knows_object(plan, point->object);
		else if (!scripted && !plan->spec->pending)
			gp_locate_download(plan->known_objects, point);
	}
	plan->binder->is_looking_up = true;
	bind_known(plan, sought);
	plan->binder->is_looking_up = false;
	if (plan->binder->refusal)
		return g_steal_pointer(&plan->binder->refusal);
	for (unsigned i = 0; i < sought->len && !plan->spec->pending; i++) {
		const struct gp_wanted *wanted = sought->pdata[i];
		const char *object = wanted->point->object;

		if (!wanted->found && (object ? gp_plan_knows_object(plan, object) : !scripted))
			return explain_absence(plan, wanted);
	}
	return NULL;
}

struct gp_error *gp_plan_look_up(struct gp_plan *plan)
{
	g_autoptr(GPtrArray) sought = sought_points(plan->binder, 0);
	bool scripted = false;

	if (!sought->len)
		return NULL;
	GP_TRY(gp_plan_find_objects(plan, &scripted));
	return look_up(plan, sought, scripted);
}

struct gp_error *gp_plan_look_up_since(struct gp_plan *plan, unsigned first)
{
	g_autoptr(GPtrArray) sought = sought_points(plan->binder, first);

	/* The old gates' readers have been told of anything that failed since the start. */
	g_clear_pointer(&plan->binder->refusal, gp_error_free);
	plan->binder->is_looking_up = true;
	/* The engine has bound each object that the target loaded. */
	for (size_t i = 0; i < G_N_ELEMENTS(plan->binder->bound); i++) {
		g_autoptr(GList) objects = g_hash_table_get_keys(plan->binder->bound[i]);

		for (const GList *link = objects; link; link = link->next) {
			if (!g_ptr_array_find(plan->known_objects, link->data, NULL))
				g_ptr_array_add(plan->known_objects, link->data);
			if (!g_ptr_array_find(plan->expected_objects, link->data, NULL))
				g_ptr_array_add(plan->expected_objects, link->data);
			gp_plan_bind(plan, link->data, 0);
		}
	}
	return look_up(plan, sought, false);
}

static char *why_unresolved(const struct gp_family *family)
{
	for (unsigned i = 0; i < family->wanted->len; i++) {
		const struct gp_wanted *wanted = gp_family_wanted(family, i);

		if (wanted->found)
			continue;
		if (wanted->refusal)
			return g_strdup(wanted->refusal);
		if (wanted->point->object && !wanted->searched)
			return g_strdup_printf(
				"'%s' was never found: the target loaded nothing named %s",
				wanted->point->text, wanted->point->object);
		return g_strdup_printf("'%s' was never found in anything that the target loaded",
				       wanted->point->text);
	}
	return NULL;
}

char *gp_plan_why_missing(const struct gp_plan *plan, unsigned index)
{
	const struct gp_gate *gate = plan->gates->pdata[index];
	char *why = gate->resolved ? NULL : why_unresolved(plan->binder->owners->pdata[index]);
	uint64_t guards = gate->needs | gate->paused_by;

	for (unsigned i = 0; guards && !why && i < plan->binder->families->len; i++) {
		const struct gp_family *family = plan->binder->families->pdata[i];

		if (family->model.guard >= 0 && guards >> family->model.guard & 1) {
			guards &= ~(UINT64_C(1) << family->model.guard);
			why = why_unresolved(family);
		}
	}
	for (unsigned i = index + 1; gate->keying.role && !why && i < plan->gates->len; i++) {
		const struct gp_keying *keying = &((struct gp_gate *)plan->gates->pdata[i])->keying;

		if (keying->is_helper && keying->gate == index)
			why = why_unresolved(plan->binder->owners->pdata[i]);
	}
	return why;
}
