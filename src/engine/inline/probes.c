/*
 * From the plan's sites in an object to probes that fit.
 *
 * A span is best closed by a probe on each `ret`. A function whose exits have no room gets only its
 * entry probed, and its spans close at their return addresses, as after a tail call. A point whose
 * entry has no room either gets no probe at all in this object, so that it is never half counted.
 */
#include "engine/inline/probes.h"

#include "base/array.h"
#include "engine/inline/called_functions.h"
#include "engine/inline/mappings.h"
#include "engine/inline/program.h"
#include "plan/target.h"
#include "plan/yielding.h"
#include "pmu/soft.h"

#include <string.h>

/* What a function gives up, in turn, until the rest fits. */
enum tier {
	TIER_ALL,
	TIER_NO_WHOLE_PROGRAM, /* any other function can open that gate instead */
	TIER_NO_EXITS,
	TIER_NEEDED,
	TIERS
};

struct builder {
	struct gp_probes *probes;
	GArray *list;			/* struct gp_probe */
	GHashTable *exitless;		/* the copies that lost an exit */
	const struct gp_layout *solved; /* the last, by address */
};

static bool is_exit(const struct gp_probe *probe)
{
	return probe->planned && (probe->planned->site->role == GP_SITE_RETURN ||
				  probe->planned->site->role == GP_SITE_TAIL);
}

static enum gp_action_kind coroutine_kind(const struct gp_site *site)
{
	static const uint8_t kinds[] = {
		[GP_SITE_SUSPEND] = GP_ACTION_SUSPEND, [GP_SITE_RESUME] = GP_ACTION_RESUME,
		[GP_SITE_ABANDON] = GP_ACTION_ABANDON, [GP_SITE_IDENTIFY] = GP_ACTION_IDENTIFY,
		[GP_SITE_DESTROY] = GP_ACTION_DESTROY, [GP_SITE_FREE] = GP_ACTION_FREE,
		[GP_SITE_ADOPT] = GP_ACTION_ADOPT,
	};

	return kinds[site->role];
}

/* Those that come before the gates' actions at their addresses, or those that come after. */
static void add_stack_switches(struct builder *builder, const GArray *sites, bool before)
{
	GP_EACH(const struct gp_site, site, sites) {
		struct gp_probe probe = { site->address,
					  { coroutine_kind(site) },
					  .coroutine = site->coroutine };

		if (site->role == GP_SITE_LANDING)
			probe.action = (struct gp_action){ GP_ACTION_LANDING,
							   .popped = site->frame.offset };
		if (gp_object_is_go(builder->probes->object))
			probe.needed = "a switch of goroutines";
		if (gp_stack_switch_comes_first(sites, site) == before)
			g_array_append_val(builder->list, probe);
	}
}

static void add_planned(struct builder *builder, const struct gp_plan_action *planned)
{
	static const uint8_t kinds[] = {
		[GP_VERB_ENTER] = GP_ACTION_ENTER,   [GP_VERB_BEGIN] = GP_ACTION_BEGIN,
		[GP_VERB_END] = GP_ACTION_END,	     [GP_VERB_ON] = GP_ACTION_ON,
		[GP_VERB_OFF] = GP_ACTION_OFF,	     [GP_VERB_TAIL] = GP_ACTION_TAIL,
		[GP_VERB_RETURN] = GP_ACTION_RETURN,
	};
	struct gp_placement *placements = builder->probes->placements;
	struct gp_placement *placement = placements + (planned->binding - placements->binding);
	struct gp_probe probe = {
		planned->address,
		{ kinds[planned->verb], .rejoined = planned->site->rejoined,
		  .shows_caller = planned->site->role == GP_SITE_ENTER ||
				  planned->site->role == GP_SITE_RETURN },
		planned,
		placement,
	};

	if (planned->verb == GP_VERB_COROUTINE)
		probe.action.kind = coroutine_kind(planned->site);
	if (planned->site->turn) {
		probe.action.kind = GP_ACTION_TURN;
		probe.action.turn = planned->site->turn;
	}
	placement->tail_calls |= planned->verb == GP_VERB_TAIL;
	g_array_append_val(builder->list, probe);
}

/* g_array_sort() is stable, so the probes of one address keep the order that they came in. */
static int compare_addresses(const void *left, const void *right)
{
	const struct gp_probe *a = left, *b = right;

	return (a->address > b->address) - (a->address < b->address);
}

static bool survives(const struct gp_probe *probe, enum tier tier)
{
	if (probe->placement && probe->placement->refusal)
		return false;
	if (probe->action.kind == GP_ACTION_WHOLE_PROGRAM)
		return tier == TIER_ALL;
	if (probe->coroutine.kind)
		return tier <= TIER_NO_EXITS;
	return tier < TIER_NO_EXITS || (tier < TIERS && probe->needed) ||
	       (tier == TIER_NO_EXITS && probe->planned && !is_exit(probe));
}

static void give_up(struct builder *builder, const struct gp_probe *probe, const char *refusal)
{
	if (probe->action.kind == GP_ACTION_WRAPPER &&
	    probe->action.wrapper >= GP_WRAPPER_BEFORE_CHANGE) {
		builder->probes->watches_mappings = false;
	} else if (probe->needed) {
		builder->probes->unwatched = probe->needed;
	} else if (is_exit(probe)) {
		g_hash_table_add(builder->exitless, (void *)probe->planned->copy);
		probe->placement->exit_lacks_room = true;
	} else if (!probe->placement) {
		builder->probes->hides_stack_switch |= probe->coroutine.kind != GP_OPERAND_NONE;
		builder->probes->hides_system_calls |= probe->action.kind == GP_ACTION_WRAPPER;
	} else if (!probe->placement->refusal) {
		probe->placement->refusal = refusal;
	}
}

static void fit(struct builder *builder, struct gp_probed_function *function)
{
	g_autoptr(GArray) addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct gp_probe *probes = (struct gp_probe *)function->probes->data;
	const char *refusal = "it lies in no function whose extent is known";
	enum tier tier = function->layout ? TIER_ALL : TIERS;
	unsigned kept = 0;

	for (; tier < TIERS; tier++) {
		const char *why;

		if (tier == TIER_NO_WHOLE_PROGRAM && !builder->probes->opens_whole_program)
			continue;
		g_array_set_size(addresses, 0);
		for (unsigned i = 0; i < function->probes->len; i++)
			if (survives(&probes[i], tier))
				g_array_append_val(addresses, probes[i].address);
		why = gp_rewriter.solve(function->layout, addresses, builder->solved);
		if (!why)
			break;
		refusal = why;
	}
	for (unsigned i = 0; i < function->probes->len; i++) {
		if (survives(&probes[i], tier))
			probes[kept++] = probes[i];
		else
			give_up(builder, &probes[i], refusal);
	}
	g_array_set_size(function->probes, kept);
	if (function->layout)
		builder->solved = function->layout;
}

/* What one function gave up changes the probes of others. Having fewer never spoils a layout. */
static void settle(struct builder *builder, struct gp_probed_function *function)
{
	GArray *settled = g_array_new(FALSE, FALSE, sizeof(struct gp_probe));
	g_autoptr(GArray) tails = g_array_new(FALSE, FALSE, sizeof(struct gp_probe));

	for (unsigned i = 0; i < function->probes->len; i++) {
		struct gp_probe probe = g_array_index(function->probes, struct gp_probe, i);
		bool exitless = probe.planned &&
				g_hash_table_contains(builder->exitless, probe.planned->copy);

		if (probe.planned && (probe.placement->refusal ||
				      (exitless ? is_exit(&probe) : probe.planned->spare)))
			continue;
		g_array_append_val(settled, probe);
		probe.action.kind = GP_ACTION_TAIL;
		if (exitless && probe.planned->verb == GP_VERB_ENTER)
			g_array_append_val(tails, probe);
	}
	g_array_append_vals(settled, tails->data, tails->len);
	g_array_sort(settled, compare_addresses);
	g_array_unref(function->probes);
	function->probes = settled;
}

static void free_function(void *pointer)
{
	struct gp_probed_function *function = pointer;

	gp_rewriter.layout_free(function->layout);
	g_array_unref(function->probes);
	g_free(function);
}

static void group_by_function(struct builder *builder)
{
	struct gp_probes *probes = builder->probes;
	struct gp_probed_function *group = NULL;
	struct gp_function *last = NULL;

	for (unsigned i = 0; i < builder->list->len; i++) {
		const struct gp_probe *probe = &g_array_index(builder->list, struct gp_probe, i);
		struct gp_function *function = gp_function_at(probes->object, probe->address);

		/* Two layouts of the same bytes would patch over each other. */
		if (last && probe->address - last->address < last->size)
			function = last;
		else if (last && function && function->address < last->address + last->size)
			function = NULL;
		if (!group || !function || function != last) {
			group = g_new0(struct gp_probed_function, 1);
			group->layout =
				function ? gp_rewriter.layout_new(probes->object, function) : NULL;
			group->probes = g_array_new(FALSE, FALSE, sizeof(struct gp_probe));
			g_ptr_array_add(probes->functions, group);
		}
		g_array_append_val(group->probes, *probe);
		last = function ? function : last;
	}
}

static struct gp_probes *new_probes(struct gp_plan *plan, struct gp_object *object, bool with_gates)
{
	static const GArray none;
	const GArray *bindings = with_gates ? gp_plan_bind(plan, object, 0) : &none;
	g_autoptr(GArray) list = g_array_new(FALSE, FALSE, sizeof(struct gp_probe));
	g_autoptr(GHashTable) exitless = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) switches = gp_plan_stack_switches(plan, object, bindings->len);
	struct gp_probes *probes = g_new0(struct gp_probes, 1);
	struct builder builder = { probes, list, exitless };
	const char *refusal = gp_program_unpatchable(gp_object_elf(object));

	probes->object = object;
	probes->unwinds_from_signals = gp_plan_may_unwind_from_signals(plan);
	probes->counts_in_software =
		gp_events_find_soft(plan->events) || plan->spec->purpose == GP_FOR_TREE;
	/* A library of Go's may be loaded into any program. */
	if (gp_object_is_go(object) && gp_go_program_refusal(plan)) {
		refusal = "soft events and trees cannot follow Go's code";
		probes->hides_system_calls = true;
	}
	probes->functions = g_ptr_array_new_with_free_func(free_function);
	probes->n_placements = bindings->len;
	probes->placements = g_new0(struct gp_placement, bindings->len);
	for (unsigned i = 0; i < bindings->len; i++) {
		probes->placements[i].binding = &g_array_index(bindings, struct gp_binding, i);
		probes->placements[i].refusal = refusal;
	}
	probes->actions = with_gates ? gp_plan_actions(plan, object, 0)
				     : g_array_new(FALSE, FALSE, sizeof(struct gp_plan_action));
	probes->opens_whole_program =
		with_gates && plan->spec->purpose == GP_FOR_TREE && !plan->spec->gates->len;
	if (refusal || !with_gates)
		g_array_set_size(switches, 0);
	add_stack_switches(&builder, switches, true);
	for (unsigned i = 0; i < probes->actions->len && !refusal; i++)
		add_planned(&builder, &g_array_index(probes->actions, struct gp_plan_action, i));
	add_stack_switches(&builder, switches, false);
	if (!refusal)
		gp_probes_add_watched(probes, list);
	if (!refusal && probes->opens_whole_program)
		gp_probes_add_whole_program(plan, probes, list);
	if (!refusal)
		gp_mappings_add_probes(plan, probes, list);
	g_array_sort(list, compare_addresses);
	group_by_function(&builder);
	for (unsigned i = 0; i < probes->functions->len; i++)
		fit(&builder, probes->functions->pdata[i]);
	for (unsigned i = 0; i < probes->functions->len; i++)
		settle(&builder, probes->functions->pdata[i]);
	return probes;
}

static void free_probes(void *pointer)
{
	struct gp_probes *probes = pointer;

	g_ptr_array_unref(probes->functions);
	g_array_unref(probes->actions);
	g_free(probes->placements);
	g_free(probes);
}

static GHashTable *kept_by(struct gp_plan *plan)
{
	static const char key[] = "inline probes";

	if (!g_datalist_get_data(&plan->memos, key))
		g_datalist_set_data_full(&plan->memos, key,
					 g_hash_table_new_full(NULL, NULL, NULL, free_probes),
					 (GDestroyNotify)g_hash_table_unref);
	return g_datalist_get_data(&plan->memos, key);
}

const struct gp_probes *gp_probes_of(struct gp_plan *plan, struct gp_object *object)
{
	if (!g_hash_table_contains(kept_by(plan), object))
		g_hash_table_insert(kept_by(plan), object, new_probes(plan, object, true));
	return g_hash_table_lookup(kept_by(plan), object);
}

const struct gp_probes *gp_probes_without_gates(struct gp_plan *plan, struct gp_object *object)
{
	g_hash_table_insert(kept_by(plan), object, new_probes(plan, object, false));
	return g_hash_table_lookup(kept_by(plan), object);
}

void gp_probes_forget(struct gp_plan *plan, struct gp_object *object)
{
	g_hash_table_remove(kept_by(plan), object);
}

/* Both keep state on the stack of any instruction, and for each thread. */
const char *gp_go_program_refusal(const struct gp_plan *plan)
{
	return gp_events_find_soft(plan->events) || plan->spec->purpose == GP_FOR_TREE
		       ? "is a Go program, which soft events and trees cannot follow"
		       : NULL;
}

char *gp_placement_refusal(const struct gp_probes *probes, const struct gp_placement *placement)
{
	if (!placement->refusal)
		return NULL;
	return g_strdup_printf("the inline engine cannot patch %s in %s: %s",
			       placement->binding->match->name, gp_object_path(probes->object),
			       placement->refusal);
}
