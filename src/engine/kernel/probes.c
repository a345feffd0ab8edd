#include "engine/kernel/probes.h"

#include "arch/instruction.h"
#include "base/table.h"
#include "engine/kernel/hold_points.h"
#include "engine/kernel/shadow_stack.h"
#include "engine/kernel/traps.h"
#include "locate/epilogue.h"
#include "locate/go_switches.h"
#include "plan/yielding.h"
#include "symbols/function.h"
#include "symbols/symtab.h"

/* Each traps even when it does not lead to the return, so more would cost what they save. */
#define MAX_CONDITIONAL_RETURNS 3

struct kernel_probes {
	const struct kernel_programs *programs;
	struct kernel_tables *tables;
	struct gp_tally *notes;
	bool return_probes, shadow_stack;
	GHashTable *sets;   /* struct gp_object -> struct known_set */
	GPtrArray *objects; /* by 1 less than their numbers */
	/* 1 + the site that all return addresses share whose instructions trap alike; or 0. */
	int resume_sites[TRAPS];
};

struct known_set {
	struct probe_set set;
	unsigned number;
	GArray *gates; /* unsigned: that of each binding that it was made from */
};

/* An instruction that gets a probe. It starts with that, so that it sorts alike. */
struct spot {
	struct uprobe uprobe;
	struct kernel_draft *draft;
	enum hold hold;
	bool has_return_probe;
	bool for_guards; /* it stays while the gates are out */
};

/* A probe set in the making. */
struct survey {
	struct kernel_probes *probes;
	struct gp_object *object;
	struct known_set *known;
	GHashTable *spots; /* by file offset */
};

static void spot_free(struct spot *spot)
{
	if (spot->draft)
		kernel_draft_free(spot->draft);
	g_free(spot);
}

static struct spot *spot_at(struct survey *survey, uint64_t address, uint64_t file_offset)
{
	struct spot *spot = g_hash_table_lookup(survey->spots, &file_offset);

	if (!spot) {
		spot = g_new0(struct spot, 1);
		spot->uprobe.address = address;
		spot->uprobe.file_offset = file_offset;
		g_hash_table_insert(survey->spots, &spot->uprobe.file_offset, spot);
	}
	return spot;
}

static struct kernel_draft *draft_at(struct survey *survey, struct spot *spot)
{
	if (!spot->draft)
		spot->draft =
			kernel_draft_new(kernel_trap_at(survey->object, spot->uprobe.address));
	return spot->draft;
}

static void draft_action(struct survey *survey, const struct gp_plan_action *action)
{
	struct kernel_probes *probes = survey->probes;
	const struct gp_copy *copy = action->copy;
	bool switches = action->verb == GP_VERB_ON || action->verb == GP_VERB_OFF;
	bool return_probe = !switches && probes->return_probes &&
			    kernel_uses_return_probe(probes->programs->plan, copy);
	struct spot *spot;
	struct kernel_draft *draft;

	if (action->spare || (return_probe && action->verb != GP_VERB_ENTER))
		return;
	spot = spot_at(survey, action->address, action->file_offset);
	spot->for_guards |= kernel_gate(probes->programs, action->gate)->kind == GATE_GUARD;
	if (action->verb == GP_VERB_TAIL) {
		spot->hold = HOLD_TAIL;
		return;
	}
	if (action->site->semaphore_offset)
		spot->uprobe.semaphore_offset = action->site->semaphore_offset;
	spot->has_return_probe |= return_probe;
	draft = draft_at(survey, spot);
	draft->site.go |= !switches && copy->go && gp_go_keeps_descriptor(survey->object, copy);
	draft->site.reads_caller |=
		(!switches && !return_probe) || probes->programs->config.by_caller;
	if (action->verb == GP_VERB_RETURN)
		draft->site.step = STEP_RETURN;
	else
		g_array_append_val(draft->actions, *action);
}

/* An entry that slides to a cheaper instruction may come to rest on a call. */
static unsigned locate_flags(const struct kernel_probes *probes)
{
	return probes->shadow_stack ? 0 : GP_LOCATE_SLIDE;
}

static GArray *gates_in(const struct kernel_probes *probes, struct gp_object *object)
{
	struct gp_plan *plan = probes->programs->plan;
	const GArray *bindings =
		plan->probes_code ? gp_plan_bind(plan, object, locate_flags(probes)) : NULL;
	GArray *gates = GP_ARRAY_OF(unsigned);

	for (unsigned i = 0; bindings && i < bindings->len; i++)
		g_array_append_val(gates, g_array_index(bindings, struct gp_binding, i).gate);
	return gates;
}

static void draft_actions(struct survey *survey)
{
	struct kernel_probes *probes = survey->probes;
	g_autoptr(GArray) actions =
		gp_plan_actions(probes->programs->plan, survey->object, locate_flags(probes));

	kernel_sync_gates(probes->tables);
	GP_EACH(unsigned, gate, survey->known->gates)
		kernel_update_rules(probes->tables, *gate);
	for (unsigned i = 0; i < actions->len; i++)
		draft_action(survey, &g_array_index(actions, struct gp_plan_action, i));
}

static struct spot *spot_of_function(struct survey *survey, const char *symbol)
{
	uint64_t offset, address;

	if (!gp_object_find_function(survey->object, symbol, &offset) ||
	    !gp_object_address_of(survey->object, offset, &address))
		return NULL;
	return spot_at(survey, address, offset);
}

/* The places where spans are abandoned. */
static void draft_cuts(struct survey *survey)
{
	g_autoptr(GArray) landings = g_array_new(FALSE, FALSE, sizeof(struct gp_site));
	struct spot *exit = spot_of_function(survey, "exit");
	bool has_guards = survey->probes->programs->config.guards;

	if (exit)
		draft_at(survey, exit)->site.step = STEP_EXIT;
	gp_locate_landings(survey->object, landings);
	for (unsigned i = 0; i < landings->len; i++) {
		const struct gp_site *site = &g_array_index(landings, struct gp_site, i);
		struct spot *spot = spot_at(survey, site->address, site->file_offset);

		spot->hold = HOLD_NONE;
		spot->for_guards |= has_guards;
		draft_at(survey, spot)->site.step = STEP_LAND;
		spot->draft->site.operands = kernel_operands(survey->probes->tables, site);
	}
}

static void draft_stack_switches(struct survey *survey)
{
	const struct kernel_programs *programs = survey->probes->programs;
	g_autoptr(GArray) switches = gp_plan_stack_switches(programs->plan, survey->object,
							    survey->known->set.has_gates);

	GP_EACH(const struct gp_site, from, switches) {
		struct spot *spot = spot_at(survey, from->address, from->file_offset);
		struct site *site = &draft_at(survey, spot)->site;
		uint32_t operands = 1 + kernel_operands(survey->probes->tables, from);

		spot->for_guards |= programs->config.guards;
		if (from->role == GP_SITE_SUSPEND)
			site->suspends = operands;
		else if (from->role == GP_SITE_RESUME)
			site->resumes = operands;
		else if (from->role == GP_SITE_ABANDON)
			site->abandons = operands;
		if (from->role == GP_SITE_LANDING) {
			site->step = STEP_LAND;
			site->operands = operands - 1;
			site->go = true;
		}
	}
}

static struct spot *find_spot(struct survey *survey, uint64_t address)
{
	uint64_t offset;

	return gp_object_offset_of(survey->object, address, &offset)
		       ? g_hash_table_lookup(survey->spots, &offset)
		       : NULL;
}

/* Nothing else may happen in the epilogue, since it would then come after the return. */
static bool is_clear(struct survey *survey, const struct gp_epilogue *epilogue, uint64_t end)
{
	for (uint64_t address = epilogue->start; address < end; address++)
		if (find_spot(survey, address))
			return false;
	for (unsigned i = 0; i < epilogue->n_entries; i++) {
		const struct spot *jump = find_spot(survey, epilogue->entries[i].address);

		if (jump && (jump->hold || jump->has_return_probe ||
			     (jump->draft && jump->draft->site.step)))
			return false;
		/* A jump to the very next instruction leads there both ways. */
		if (i && epilogue->entries[i].address == epilogue->entries[i - 1].address)
			return false;
	}
	return !epilogue->sets_result || !survey->probes->programs->config.rules;
}

static void draft_epilogue_entry(struct survey *survey, const struct gp_epilogue_entry *entry,
				 bool for_guards)
{
	/* As for a landing, the frame is a stack pointer. */
	struct gp_site jump = { .role = GP_SITE_LANDING, .frame = entry->frame };
	struct spot *spot;
	struct site *site;

	gp_object_offset_of(survey->object, entry->address, &jump.file_offset);
	spot = spot_at(survey, entry->address, jump.file_offset);
	spot->for_guards |= for_guards;
	site = &draft_at(survey, spot)->site;
	site->step = STEP_EPILOGUE;
	site->condition = entry->condition;
	site->instructions = entry->instructions;
	site->operands = kernel_operands(survey->probes->tables, &jump);
}

/* Moves each probe that is only there for a `ret` to the jumps before it, where that is possible.
 */
static void draft_epilogues(struct survey *survey)
{
	g_autoptr(GList) spots =
		g_list_sort(g_hash_table_get_values(survey->spots), kernel_compare_uprobes);
	const struct gp_function *function = NULL;
	unsigned conditional = 0;

	for (GList *each = spots; each; each = each->next) {
		const struct spot *spot = each->data;
		const struct kernel_draft *draft = spot->draft;
		struct gp_epilogue epilogue;

		if (!draft || draft->site.step != STEP_RETURN || draft->actions->len ||
		    draft->site.go || draft->site.resumes ||
		    !gp_locate_epilogue(survey->object, spot->uprobe.address, &epilogue))
			continue;
		if (!function || !gp_function_holds(function, spot->uprobe.address)) {
			function = gp_function_at(survey->object, spot->uprobe.address);
			conditional = 0;
		}
		if (conditional + epilogue.n_conditional > MAX_CONDITIONAL_RETURNS ||
		    !is_clear(survey, &epilogue, spot->uprobe.address))
			continue;
		conditional += epilogue.n_conditional;
		for (unsigned i = 0; i < epilogue.n_entries; i++)
			draft_epilogue_entry(survey, &epilogue.entries[i], spot->for_guards);
		g_hash_table_remove(survey->spots, &spot->uprobe.file_offset);
	}
}

static void add_uprobe(struct survey *survey, enum probe_group group, const struct spot *spot,
		       int site, bool for_guards)
{
	struct probe_set *set = &survey->known->set;
	struct uprobe uprobe = spot->uprobe;

	uprobe.site = site;
	KERNEL_ITEM(survey->probes->programs->sites, struct site, site)->uprobe_id =
		UPROBE_ID(survey->known->number, uprobe.file_offset, group == PROBES_RETURNS);
	g_array_append_val(set->groups[group], uprobe);
	if (for_guards)
		g_array_append_val(set->guards[group], uprobe);
}

static struct gp_error *add_hold(struct survey *survey, const struct spot *spot,
				 const struct hold_point *point)
{
	enum hold hold = point->hold;
	struct gp_site call = { 0 };
	struct site site = {
		.hold = hold,
		.trap = kernel_trap_at(survey->object, spot->uprobe.address),
		.shared = spot->draft != NULL,
	};
	int id;

	if (hold == HOLD_TAIL && spot->draft) {
		GP_TRY(kernel_commit(survey->probes->tables, spot->draft));
		site.first_action = spot->draft->site.first_action;
		site.actions = spot->draft->site.actions;
	}
	memcpy(call.arguments, point->arguments, sizeof(call.arguments));
	site.operands = kernel_operands(survey->probes->tables, &call);
	GP_TRY(kernel_add_site(survey->probes->tables, site, &id));
	add_uprobe(survey, PROBES_HOLDS, spot, id, hold != HOLD_TAIL || spot->for_guards);
	survey->known->set.holds_exec |= hold == HOLD_EXEC;
	return NULL;
}

static struct gp_error *add_holds(struct survey *survey)
{
	const struct config *config = &survey->probes->programs->config;
	g_autoptr(GArray) points = config->machine
					   ? kernel_remap_points(survey->object)
					   : kernel_hold_points(survey->object, config->inherit);
	uint64_t offset;

	GP_EACH(const struct hold_point, point, points)
		if (gp_object_offset_of(survey->object, point->address, &offset))
			GP_TRY(add_hold(survey, spot_at(survey, point->address, offset), point));
	return NULL;
}

static struct gp_error *add_spot(struct survey *survey, struct spot *spot)
{
	struct kernel_probes *probes = survey->probes;
	struct kernel_draft *draft = spot->draft;

	if (probes->shadow_stack && (draft || spot->hold) &&
	    kernel_is_call(survey->object, spot->uprobe.address))
		return gp_error_new(GP_ERROR_UNSUPPORTED, "choose another point",
				    "a probe on the call at 0x%" G_GINT64_MODIFIER
				    "x would kill a thread that runs on a shadow stack",
				    spot->uprobe.address);
	if (spot->hold)
		GP_TRY(add_hold(survey, spot, &(struct hold_point){ spot->hold }));
	if (!draft)
		return NULL;
	if (spot->has_return_probe) {
		struct site returning = { .trap = TRAP_RETURN_PROBE, .step = STEP_RESUME };
		int id;

		draft->site.trap = draft->site.trap == TRAP_EMULATED ? TRAP_EMULATED_HIJACK
								     : TRAP_STEPPED_HIJACK;
		GP_TRY(kernel_add_site(probes->tables, returning, &id));
		add_uprobe(survey, PROBES_RETURNS, spot, id, spot->for_guards);
	}
	GP_TRY(kernel_commit(probes->tables, draft));
	add_uprobe(survey, PROBES_SITES, spot, draft->id, spot->for_guards);
	return NULL;
}

static struct gp_error *survey_object(struct survey *survey)
{
	struct kernel_probes *probes = survey->probes;

	if (probes->programs->plan->probes_code) {
		draft_actions(survey);
		survey->known->set.has_gates = g_hash_table_size(survey->spots) > 0;
		draft_cuts(survey);
		draft_stack_switches(survey);
		draft_epilogues(survey);
	}
	if (!probes->programs->config.machine || survey->known->set.has_gates)
		GP_TRY(add_holds(survey));
	GP_EACH_VALUE(struct spot, spot, survey->spots)
		GP_TRY(add_spot(survey, spot));
	return NULL;
}

/* Takes `gates` over. */
static void make_set(struct kernel_probes *probes, struct gp_object *object,
		     struct known_set *known, GArray *gates)
{
	g_autoptr(GHashTable) spots =
		g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)spot_free);
	struct probe_set *set = &known->set;

	known->gates = gates;
	for (int group = 0; group < PROBE_GROUPS; group++) {
		set->groups[group] = GP_ARRAY_OF(struct uprobe);
		set->guards[group] = GP_ARRAY_OF(struct uprobe);
	}
	set->failure = survey_object(&(struct survey){ probes, object, known, spots });
	for (int group = 0; group < PROBE_GROUPS; group++) {
		g_array_sort(set->groups[group], kernel_compare_uprobes);
		g_array_sort(set->guards[group], kernel_compare_uprobes);
		/* The same array needs no new link. */
		if (set->guards[group]->len == set->groups[group]->len) {
			g_array_unref(set->guards[group]);
			set->guards[group] = g_array_ref(set->groups[group]);
		}
	}
}

static void clear_set(struct known_set *known)
{
	for (int group = 0; group < PROBE_GROUPS; group++) {
		g_array_unref(known->set.groups[group]);
		g_array_unref(known->set.guards[group]);
	}
	gp_error_free(known->set.failure);
	g_array_unref(known->gates);
	known->set = (struct probe_set){ 0 };
}

const struct probe_set *kernel_probe_set(struct kernel_probes *probes, struct gp_object *object)
{
	struct known_set *known = g_hash_table_lookup(probes->sets, object);

	if (!known) {
		known = g_new0(struct known_set, 1);
		g_hash_table_insert(probes->sets, object, known);
		g_ptr_array_add(probes->objects, object);
		known->number = probes->objects->len;
		make_set(probes, object, known, gates_in(probes, object));
	}
	return &known->set;
}

void kernel_refresh_probe_sets(struct kernel_probes *probes)
{
	for (unsigned i = 0; i < probes->objects->len; i++) {
		struct gp_object *object = probes->objects->pdata[i];
		struct known_set *known = g_hash_table_lookup(probes->sets, object);
		g_autoptr(GArray) gates = gates_in(probes, object);

		if (gates->len == known->gates->len &&
		    (!gates->len ||
		     !memcmp(gates->data, known->gates->data, gates->len * sizeof(unsigned))))
			continue;
		clear_set(known);
		make_set(probes, object, known, g_steal_pointer(&gates));
	}
}

struct gp_object *kernel_object_of(const struct kernel_probes *probes, uint64_t uprobe_id)
{
	uint64_t index = UPROBE_OBJECT(uprobe_id) - 1;

	return index < probes->objects->len ? probes->objects->pdata[index] : NULL;
}

struct kernel_probes *kernel_probes_new(const struct kernel_programs *programs,
					struct kernel_tables *tables, struct gp_tally *notes,
					bool return_probes)
{
	struct kernel_probes *probes = g_new(struct kernel_probes, 1);

	*probes = (struct kernel_probes){
		.programs = programs,
		.tables = tables,
		.notes = notes,
		.return_probes = return_probes,
		.shadow_stack = kernel_expects_shadow_stack(&programs->plan->target),
		.sets = g_hash_table_new_full(NULL, NULL, NULL, g_free),
		.objects = g_ptr_array_new(),
	};
	return probes;
}

void kernel_probes_free(struct kernel_probes *probes)
{
	GP_EACH_VALUE(struct known_set, known, probes->sets)
		clear_set(known);
	g_hash_table_unref(probes->sets);
	g_ptr_array_unref(probes->objects);
	g_free(probes);
}

bool kernel_probe_return_address(struct kernel_probes *probes, struct gp_object *object,
				 uint64_t file_offset, struct uprobe *uprobe)
{
	struct site site = { .step = STEP_RESUME };
	struct gp_site found;
	int id = -1;

	if (!gp_locate_return_address(object, file_offset, &found) ||
	    (probes->shadow_stack && kernel_is_call(object, found.address)))
		return false;
	site.trap = kernel_trap_at(object, found.address);
	if (!probes->resume_sites[site.trap]) {
		gp_error_free(kernel_add_site(probes->tables, site, &id));
		probes->resume_sites[site.trap] = 1 + id;
	}
	*uprobe = (struct uprobe){ found.file_offset, .address = found.address,
				   .site = probes->resume_sites[site.trap] - 1 };
	return uprobe->site >= 0;
}

struct gp_object *kernel_site_origin(const struct kernel_probes *probes, uint32_t site,
				     uint64_t *address)
{
	const struct kernel_array *sites = &probes->programs->sites;
	uint64_t id =
		site < sites->capacity ? KERNEL_ITEM(*sites, struct site, site)->uprobe_id : 0;
	struct gp_object *object = kernel_object_of(probes, id);

	/* A return probe fires at the return address, and not where it was placed. */
	return object && !(id & 1) && gp_object_address_of(object, UPROBE_OFFSET(id), address)
		       ? object
		       : NULL;
}

struct gp_object *kernel_mapped_at(const GArray *mappings, uint64_t address, uint64_t *file_offset)
{
	GP_EACH(const struct gp_mapping, mapping, mappings) {
		if (address >= mapping->start && address < mapping->end) {
			*file_offset = address - mapping->start + mapping->file_offset;
			return mapping->object;
		}
	}
	return NULL;
}
