/*
 * From the plan's sites in an object to probes that fit.
 *
 * A span is best closed by a probe on each `ret`, which leaves the stack as it is. A function whose
 * exits have no room gets only its entry probed, and its spans return through a stub. A point whose
 * entry has no room either gets no probe at all in this object, so that it is never half counted.
 */
#include "engine/inline/probes.h"

#include "engine/inline/program.h"
#include "symbols/signals.h"

#include <string.h>

/* What a function gives up, in turn, until the rest fits. */
enum tier {
	TIER_ALL,
	TIER_NO_EXITS,
	TIER_NEEDED,
	TIERS
};

struct builder {
	struct gp_plan *plan;
	struct gp_probes *probes;
	GArray *list;			/* struct gp_probe */
	GHashTable *diverted;		/* the copies that lost an exit */
	const struct gp_layout *solved; /* the last, by address */
};

static bool lies_in(const struct gp_copy *copy, const struct gp_site *site)
{
	return site->address - copy->address < copy->size;
}

static uint8_t span_action(const struct gp_site *site)
{
	static const uint8_t by_role[] = {
		[GP_SITE_ENTER] = GP_ACTION_ENTER, [GP_SITE_RETURN] = GP_ACTION_RETURN,
		[GP_SITE_TAIL] = GP_ACTION_DIVERT, [GP_SITE_BEGIN] = GP_ACTION_BEGIN,
		[GP_SITE_END] = GP_ACTION_END,	   [GP_SITE_LANDING] = GP_ACTION_NONE,
	};

	return by_role[site->role];
}

static bool is_exit(const struct gp_site *site)
{
	return site && (site->role == GP_SITE_RETURN || site->role == GP_SITE_TAIL);
}

/* A range of code ends before another starts, and a guard opens around the gate that needs it. */
static int rank_of(const struct gp_plan *plan, const struct gp_probe *probe)
{
	const struct gp_gate *gate =
		probe->placement ? plan->gates->pdata[probe->placement->binding->gate] : NULL;
	int guard = gate ? gate->guard : -1;
	int within = 0;

	if (probe->site && gp_site_ends_at_once(probe->copy, probe->site))
		return GP_ACTION_DIVERT * (GP_MAX_GUARDS + 1);
	if (probe->action.kind == GP_ACTION_ENTER)
		within = guard < 0 ? 0 : GP_MAX_GUARDS - guard;
	else if (probe->action.kind == GP_ACTION_BEGIN || probe->action.kind == GP_ACTION_ON)
		within = guard < 0 ? GP_MAX_GUARDS : guard;
	return probe->action.kind * (GP_MAX_GUARDS + 1) + within;
}

static void add_site(struct builder *builder, struct gp_probe probe)
{
	const struct gp_binding *binding = probe.placement->binding;
	const struct gp_site *site = probe.site;
	uint8_t effect = binding->effect == GP_EFFECT_ON ? GP_ACTION_ON : GP_ACTION_OFF;
	bool at_return = binding->point->is_return && binding->point->kind == GP_POINT_FUNCTION;

	probe.address = site->address;
	probe.action.rejoined = site->rejoined;
	probe.action.at_entry = site->role == GP_SITE_ENTER;
	if (site->semaphore_offset)
		probe.placement->refusal = "the probe has a semaphore";
	if (site->role == GP_SITE_TAIL)
		probe.placement->tail_calls = true;
	if (binding->effect == GP_EFFECT_SPAN) {
		probe.action.kind = span_action(site);
	} else if (!at_return) {
		probe.action.kind = effect;
	} else {
		/* The place after an inlined copy may be reached without passing through it. */
		probe.action.kind = span_action(site);
		probe.follows = !is_exit(site);
	}
	if (probe.action.kind)
		g_array_append_val(builder->list, probe);
	/* Following sees only the outermost call; the function's own exits tell of the others. */
	probe.action.kind = effect;
	if (binding->effect != GP_EFFECT_SPAN && site->role == GP_SITE_RETURN &&
	    lies_in(probe.copy, site))
		g_array_append_val(builder->list, probe);
}

static void add_binding(struct builder *builder, struct gp_placement *placement)
{
	const GPtrArray *copies = placement->binding->match->copies;

	for (unsigned i = 0; i < copies->len; i++) {
		struct gp_probe probe = { .placement = placement, .copy = copies->pdata[i] };

		if (probe.copy->go)
			placement->refusal = "Go moves its stacks, and keeps them too small";
		for (unsigned j = 0; j < probe.copy->sites->len; j++) {
			probe.site = &g_array_index(probe.copy->sites, struct gp_site, j);
			add_site(builder, probe);
		}
	}
}

static int compare_probes(const void *left, const void *right)
{
	const struct gp_probe *a = left, *b = right;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	return a->rank - b->rank;
}

static void sort_probes(const struct gp_plan *plan, GArray *list)
{
	for (unsigned i = 0; i < list->len; i++)
		g_array_index(list, struct gp_probe, i).rank =
			rank_of(plan, &g_array_index(list, struct gp_probe, i));
	g_array_sort(list, compare_probes);
}

static bool survives(const struct gp_probe *probe, enum tier tier)
{
	if (probe->placement && probe->placement->refusal)
		return false;
	return tier == TIER_ALL || (tier < TIERS && probe->needed) ||
	       (tier == TIER_NO_EXITS && probe->site && !is_exit(probe->site));
}

static void give_up(struct builder *builder, const struct gp_probe *probe, const char *refusal)
{
	if (probe->needed) {
		builder->probes->unwatched = probe->needed;
	} else if (is_exit(probe->site)) {
		g_hash_table_add(builder->diverted, (void *)probe->copy);
		probe->placement->diverted = true;
	} else if (probe->placement && !probe->placement->refusal) {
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

		g_array_set_size(addresses, 0);
		for (unsigned i = 0; i < function->probes->len; i++)
			if (survives(&probes[i], tier))
				g_array_append_val(addresses, probes[i].address);
		why = gp_layout_solve(function->layout, addresses);
		if (why && tier == TIER_ALL && gp_layout_borrow(function->layout, builder->solved))
			why = gp_layout_solve(function->layout, addresses);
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

	for (unsigned i = 0; i < function->probes->len; i++) {
		struct gp_probe probe = g_array_index(function->probes, struct gp_probe, i);
		bool diverted = g_hash_table_contains(builder->diverted, probe.copy);

		if ((probe.placement && probe.placement->refusal) ||
		    (diverted && is_exit(probe.site)))
			continue;
		g_array_append_val(settled, probe);
		probe.action.kind = GP_ACTION_DIVERT;
		if (diverted && probe.site->role == GP_SITE_ENTER)
			g_array_append_val(settled, probe);
	}
	sort_probes(builder->plan, settled);
	g_array_unref(function->probes);
	function->probes = settled;
}

static void free_function(void *pointer)
{
	struct gp_probed_function *function = pointer;

	gp_layout_free(function->layout);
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
			group->layout = function ? gp_layout_new(probes->object, function) : NULL;
			group->probes = g_array_new(FALSE, FALSE, sizeof(struct gp_probe));
			g_ptr_array_add(probes->functions, group);
		}
		g_array_append_val(group->probes, *probe);
		last = function ? function : last;
	}
}

static struct gp_probes *new_probes(struct gp_plan *plan, struct gp_object *object)
{
	const GArray *bindings = gp_plan_bind(plan, object, 0);
	g_autoptr(GArray) list = g_array_new(FALSE, FALSE, sizeof(struct gp_probe));
	g_autoptr(GHashTable) diverted = g_hash_table_new(NULL, NULL);
	struct gp_probes *probes = g_new0(struct gp_probes, 1);
	struct builder builder = { plan, probes, list, diverted };
	const char *refusal = gp_program_unpatchable(gp_object_elf(object));
	bool throws = bindings->len && gp_object_throws_on_faults(object);

	probes->object = object;
	probes->functions = g_ptr_array_new_with_free_func(free_function);
	probes->n_placements = bindings->len;
	probes->placements = g_new0(struct gp_placement, bindings->len);
	for (unsigned i = 0; i < bindings->len; i++) {
		probes->placements[i].binding = &g_array_index(bindings, struct gp_binding, i);
		probes->placements[i].refusal = refusal;
		if (!refusal && throws)
			probes->placements[i].refusal =
				"it turns faults into exceptions, which cannot pass a trampoline";
		else if (!refusal)
			add_binding(&builder, &probes->placements[i]);
	}
	if (!refusal)
		gp_probes_add_watched(probes, list);
	if (!probes->is_libc && !probes->is_loader &&
	    g_ptr_array_find(plan->known_objects, object, NULL))
		probes->hazard = gp_program_hazard(object);
	sort_probes(plan, list);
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
		g_hash_table_insert(kept_by(plan), object, new_probes(plan, object));
	return g_hash_table_lookup(kept_by(plan), object);
}

void gp_probes_forget(struct gp_plan *plan, struct gp_object *object)
{
	g_hash_table_remove(kept_by(plan), object);
}

char *gp_placement_refusal(const struct gp_probes *probes, const struct gp_placement *placement)
{
	if (!placement->refusal)
		return NULL;
	return g_strdup_printf("the inline engine cannot patch %s in %s: %s",
			       placement->binding->match->name, gp_object_path(probes->object),
			       placement->refusal);
}
