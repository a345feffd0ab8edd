/*
 * The order of actions that share a place.
 *
 * What ends there goes before what starts there, so `--on f --off f` measures from one call to the
 * next. A call starts before a range inside it. What belongs to leaving the code comes last, since
 * a function can be a lone `ret`.
 *
 * A point of a keyed gate opens and closes a span of its own, in that order, in the turn of what it
 * does to the keyed span.
 *
 * Among the openings of one kind, the guard of `A > B` normally opens first, because an inlined A
 * may start with an inlined B. But where A and B are the very same code, through an alias or a
 * glob, B goes first: a call is not under itself, though a recursive call is under its caller.
 */
#include "plan/actions.h"

#include "locate/body.h"

#include <string.h>

enum phase {
	PHASE_END,
	PHASE_OFF,
	PHASE_ENTER,
	PHASE_BEGIN,
	PHASE_COROUTINE,
	PHASE_ON,
	PHASE_OFF_AT_EXIT,
	PHASE_ON_AT_EXIT,
	PHASE_END_AT_EXIT,
	PHASE_TAIL,
	PHASE_RETURN,
};

/* An action with the keys that it is sorted by, the most significant first. */
struct ranked {
	int keys[4];
	struct gp_plan_action action;
};

static enum phase phase_of(const struct gp_plan_action *action)
{
	static const enum phase phases[][2] = {
		[GP_VERB_ENTER] = { PHASE_ENTER, PHASE_ENTER },
		[GP_VERB_BEGIN] = { PHASE_BEGIN, PHASE_BEGIN },
		[GP_VERB_END] = { PHASE_END, PHASE_END_AT_EXIT },
		[GP_VERB_ON] = { PHASE_ON, PHASE_ON_AT_EXIT },
		[GP_VERB_OFF] = { PHASE_OFF, PHASE_OFF_AT_EXIT },
		[GP_VERB_COROUTINE] = { PHASE_COROUTINE, PHASE_COROUTINE },
		[GP_VERB_TAIL] = { PHASE_TAIL, PHASE_TAIL },
		[GP_VERB_RETURN] = { PHASE_RETURN, PHASE_RETURN },
	};

	return phases[action->verb][action->at_exit];
}

/* Inlined copies are numbered from the outside in. A range of lines is taken to enclose any. */
static bool encloses(const struct gp_plan_action *outer, const struct gp_plan_action *inner)
{
	if (outer->verb != GP_VERB_BEGIN)
		return false;
	return !inner->copy->instance || outer->copy->instance < inner->copy->instance;
}

/* The guards that `action` needs, and that open here only for the very code that it is for. */
static uint64_t guards_on_same_code(const struct gp_plan *plan, const struct gp_plan_action *action,
				    const struct gp_plan_action *others, unsigned count)
{
	uint64_t needs = ((const struct gp_gate *)plan->gates->pdata[action->gate])->needs;
	uint64_t here = 0, enclosing = 0;

	if (!needs || (action->verb != GP_VERB_ENTER && action->verb != GP_VERB_BEGIN))
		return 0;
	for (const struct gp_plan_action *other = others; other < others + count; other++) {
		int guard = ((const struct gp_gate *)plan->gates->pdata[other->gate])->guard;

		if (guard < 0 || other->verb != action->verb)
			continue;
		here |= UINT64_C(1) << guard;
		enclosing |= (uint64_t)encloses(other, action) << guard;
	}
	return needs & here & ~enclosing;
}

static struct ranked rank(const struct gp_plan *plan, const struct gp_plan_action *action,
			  const struct gp_plan_action *others, unsigned count)
{
	const struct gp_gate *gate = plan->gates->pdata[action->gate];
	uint64_t same_code = guards_on_same_code(plan, action, others, count);
	/* A chain's guards are numbered from the outermost. */
	int turn = gate->guard >= 0 ? gate->guard : GP_MAX_GUARDS;
	/* Of two spans that follow one call, the one for --off ends first, so it starts last. */
	bool is_last = (action->effect == GP_EFFECT_OFF) != (action->verb == GP_VERB_END);
	enum gp_key_role role = gate->keying.role;
	struct gp_plan_action phased = *action;

	if (same_code)
		turn = __builtin_ctzll(same_code);
	if (role && gp_action_follows(action))
		is_last = !is_last;
	else if (role && (action->verb == GP_VERB_ON || action->verb == GP_VERB_OFF))
		phased.verb = role == GP_KEY_OPENS ? GP_VERB_ON : GP_VERB_OFF;
	return (struct ranked){
		{ phase_of(&phased), turn, -__builtin_popcountll(gate->needs), is_last }, *action
	};
}

static int compare_ranks(const void *left, const void *right)
{
	const struct ranked *a = left, *b = right;

	for (size_t i = 0; i < G_N_ELEMENTS(a->keys); i++)
		if (a->keys[i] != b->keys[i])
			return a->keys[i] - b->keys[i];
	return 0;
}

/* As with two names for one function. */
static bool is_repeat(const struct gp_plan_action *action, const struct gp_plan_action *earlier,
		      unsigned count)
{
	for (unsigned i = 0; gp_action_names_gate(action) && i < count; i++)
		if (earlier[i].gate == action->gate && earlier[i].effect == action->effect &&
		    earlier[i].spare == action->spare && phase_of(&earlier[i]) == phase_of(action))
			return true;
	return false;
}

unsigned gp_actions_order(const struct gp_plan *plan, struct gp_plan_action *actions,
			  unsigned count)
{
	g_autoptr(GArray) ranks = NULL;
	unsigned kept = 0;

	if (count < 2)
		return count;
	ranks = g_array_sized_new(FALSE, FALSE, sizeof(struct ranked), count);
	for (unsigned i = 0; i < count; i++) {
		struct ranked ranked = rank(plan, &actions[i], actions, count);

		g_array_append_val(ranks, ranked);
	}
	g_array_sort(ranks, compare_ranks);
	for (unsigned i = 0; i < count; i++) {
		const struct gp_plan_action *action =
			&g_array_index(ranks, struct ranked, i).action;

		if (!is_repeat(action, actions, kept))
			actions[kept++] = *action;
	}
	return kept;
}

static enum gp_verb switch_verb(enum gp_effect effect)
{
	return effect == GP_EFFECT_ON ? GP_VERB_ON : GP_VERB_OFF;
}

void gp_actions_add_hook(const struct gp_plan *plan, GArray *actions, const struct gp_hook *hook,
			 bool at_exit)
{
	struct gp_plan_action action = { switch_verb(hook->effect), hook->gate, hook->effect,
					 at_exit, .hook = hook };

	if (hook->effect == GP_EFFECT_SPAN)
		action.verb = at_exit ? GP_VERB_END : GP_VERB_ENTER;
	g_array_append_val(actions, action);
	g_array_set_size(actions, gp_actions_order(plan, (void *)actions->data, actions->len));
}

static const struct gp_site *site_at(const struct gp_copy *copy, unsigned index)
{
	return &g_array_index(copy->sites, struct gp_site, index);
}

/* A range that is no more than a `ret` or a tail call ends on the instruction where it begins. */
static bool ends_at_once(const struct gp_copy *copy, const struct gp_site *site)
{
	return site->role == GP_SITE_END && site != site_at(copy, 0) &&
	       site[-1].role == GP_SITE_BEGIN && site[-1].address == site->address;
}

/* Whether it is in the function itself, and not in one that the function jumps to. */
static bool is_own(const struct gp_copy *copy, const struct gp_site *site)
{
	return site->address - copy->address < copy->size;
}

/* Whether every return is a `ret` of the function's own, which no other code reaches. */
static bool returns_by_itself(const struct gp_match *match)
{
	for (unsigned i = 0; i < match->copies->len; i++) {
		const struct gp_copy *copy = match->copies->pdata[i];

		for (unsigned j = 0; j < copy->sites->len; j++)
			if (copy->inlined || site_at(copy, j)->role == GP_SITE_TAIL ||
			    !is_own(copy, site_at(copy, j)))
				return false;
	}
	return true;
}

static bool is_at_return(const struct gp_binding *binding)
{
	return binding->point->kind == GP_POINT_FUNCTION && binding->point->is_return;
}

/* Whether the same return switches the gate both off and on, so that it must not fire twice. */
static bool switches_both_ways(const GArray *bindings, const struct gp_binding *binding)
{
	const struct gp_copy *copy = binding->match->copies->pdata[0];

	for (unsigned i = 0; i < bindings->len; i++) {
		const struct gp_binding *other = &g_array_index(bindings, struct gp_binding, i);

		if (other->gate == binding->gate && other->effect != binding->effect &&
		    is_at_return(other) &&
		    ((const struct gp_copy *)other->match->copies->pdata[0])->address ==
			    copy->address)
			return true;
	}
	return false;
}

static void add_span_action(GArray *actions, struct gp_plan_action action)
{
	static const enum gp_verb verbs[] = {
		[GP_SITE_ENTER] = GP_VERB_ENTER, [GP_SITE_RETURN] = GP_VERB_RETURN,
		[GP_SITE_TAIL] = GP_VERB_TAIL,	 [GP_SITE_BEGIN] = GP_VERB_BEGIN,
		[GP_SITE_END] = GP_VERB_END,
	};

	action.verb = action.site->role >= GP_SITE_IDENTIFY ? GP_VERB_COROUTINE
							    : verbs[action.site->role];
	action.at_exit = !gp_action_names_gate(&action) || ends_at_once(action.copy, action.site);
	g_array_append_val(actions, action);
}

/*
 * A `ret` of the function's own switches a gate at FUNC%return directly. Any other exit may be
 * reached without a call of FUNC, so there a hidden span follows the call. That span sees only
 * the outermost of recursive calls, and the function's own exits still tell of the others.
 */
static void add_binding(GArray *actions, const GArray *bindings, const struct gp_binding *binding)
{
	bool switches = binding->effect != GP_EFFECT_SPAN;
	bool at_return = switches && is_at_return(binding);
	bool followed = at_return && !returns_by_itself(binding->match);
	bool direct = switches && !(followed && switches_both_ways(bindings, binding));

	for (unsigned i = 0; i < binding->match->copies->len; i++) {
		const struct gp_copy *copy = binding->match->copies->pdata[i];

		for (unsigned j = 0; j < copy->sites->len; j++) {
			const struct gp_site *site = site_at(copy, j);
			struct gp_plan_action action = {
				.verb = switch_verb(binding->effect),
				.gate = binding->gate,
				.effect = binding->effect,
				.at_exit = at_return,
				.address = site->address,
				.file_offset = site->file_offset,
				.slid_instructions = site->slid_instructions,
				.binding = binding,
				.copy = copy,
				.site = site,
			};

			if (direct &&
			    (!at_return || (site->role == GP_SITE_RETURN && is_own(copy, site))))
				g_array_append_val(actions, action);
			action.spare = at_return && !followed;
			if (!switches || followed || (at_return && site->role == GP_SITE_ENTER))
				add_span_action(actions, action);
		}
	}
}

static unsigned instructions_between(struct gp_object *object, uint64_t from, uint64_t to)
{
	struct gp_instruction instruction;
	unsigned count = 0;

	for (; from < to && gp_object_decode(object, from, &instruction); count++)
		from += instruction.length;
	return count;
}

/*
 * An entry that slid past another action would fire after it, which breaks `f > g` where f starts
 * with an inlined g. So it slides only as far as the first instruction that has a probe anyway.
 */
static void cut_slides_short(struct gp_object *object, struct gp_plan_action *actions,
			     unsigned count)
{
	for (struct gp_plan_action *entry = actions; entry < actions + count; entry++) {
		const struct gp_plan_action *first = entry;

		if (entry->site->role != GP_SITE_ENTER || !entry->slid_instructions ||
		    entry->copy->go)
			continue;
		while (first > actions && first[-1].site->address >= entry->copy->address)
			first--;
		entry->slid_instructions -=
			instructions_between(object, first->address, entry->address);
		entry->address = first->address;
		entry->file_offset = first->file_offset;
	}
}

static int compare_addresses(const void *left, const void *right)
{
	const struct gp_plan_action *a = left, *b = right;

	return (a->address > b->address) - (a->address < b->address);
}

GArray *gp_plan_actions(struct gp_plan *plan, struct gp_object *object, unsigned flags)
{
	const GArray *bindings = gp_plan_bind(plan, object, flags);
	GArray *list = g_array_new(FALSE, FALSE, sizeof(struct gp_plan_action));
	struct gp_plan_action *actions;
	unsigned kept = 0;

	for (unsigned i = 0; i < bindings->len; i++)
		add_binding(list, bindings, &g_array_index(bindings, struct gp_binding, i));
	if (!list->len)
		return list;
	actions = (struct gp_plan_action *)list->data;
	g_array_sort(list, compare_addresses);
	cut_slides_short(object, actions, list->len);
	g_array_sort(list, compare_addresses);
	for (unsigned first = 0, end = 0; first < list->len; first = end) {
		while (end < list->len && actions[end].address == actions[first].address)
			end++;
		memmove(actions + kept, actions + first, (end - first) * sizeof(*actions));
		kept += gp_actions_order(plan, actions + kept, end - first);
	}
	return g_array_set_size(list, kept);
}
