#include "engine/kernel/probes.h"

#include "arch/instruction.h"
#include "engine/kernel/traps.h"
#include "locate/epilogue.h"
#include "symbols/function.h"
#include "symbols/signals.h"
#include "symbols/symtab.h"

/* Each traps even when it does not lead to the return, so more would cost what they save. */
#define MAX_CONDITIONAL_RETURNS 3

struct kernel_probes {
	const struct kernel_programs *programs;
	struct kernel_tables *tables;
	struct gp_tally *notes;
	bool return_probes;
	GHashTable *sets; /* struct gp_object -> struct probe_set */
	GArray *origins;  /* struct origin, by site */
	/* 1 + the site that all return addresses share whose instructions trap alike; or 0. */
	int resume_sites[TRAPS];
};

struct origin {
	struct gp_object *object;
	uint64_t address;
};

/* An instruction that gets a probe. */
struct spot {
	uint64_t address;
	struct uprobe uprobe;
	struct kernel_draft *draft;
	enum hold hold;
	bool has_return_probe;
};

/* A probe set in the making. */
struct survey {
	struct kernel_probes *probes;
	struct gp_object *object;
	GHashTable *spots; /* by file offset */
};

/* Functions at which a thread waits until what it is about to start has been probed. */
static const struct {
	const char *symbol, *otherwise;
	enum hold hold;
	unsigned argument;
} holds[] = {
	{ "_dl_debug_state", NULL, HOLD_LOAD },
	{ "execve", NULL, HOLD_EXEC, 0 },
	{ "_Fork", "fork", HOLD_FORK }, /* _Fork runs once fork has all its locks */
	{ "vfork", NULL, HOLD_FORK },
	{ "posix_spawn", NULL, HOLD_FORK },
	{ "posix_spawnp", NULL, HOLD_FORK },
	{ "pidfd_spawn", NULL, HOLD_FORK },
	{ "pidfd_spawnp", NULL, HOLD_FORK },
	{ "clone", NULL, HOLD_CLONE, 2 },
	{ "syscall.rawVforkSyscall.abi0", "syscall.rawVforkSyscall", HOLD_FORK },
};

/* From a signal, so at any instruction: no return address may then change. */
static bool unwinds_anywhere(const struct gp_plan *plan)
{
	for (unsigned i = 0; i < plan->known_objects->len; i++)
		if (gp_object_may_unwind_from_signals(plan->known_objects->pdata[i]))
			return true;
	return false;
}

bool kernel_uses_return_probe(const struct gp_plan *plan, const struct gp_copy *copy)
{
	const struct gp_site *sites = (const struct gp_site *)copy->sites->data;

	if (copy->inlined || copy->go || plan->samples ||
	    !((copy->return_probe_safe && !unwinds_anywhere(plan)) || plan->fast_returns))
		return false;
	for (unsigned i = 0; i < copy->sites->len; i++) {
		if (sites[i].role != GP_SITE_ENTER)
			continue;
		if (sites[i].rejoined)
			return false;
		/* One trap then serves for both ends. */
		for (unsigned j = 0; j < copy->sites->len; j++)
			if (sites[j].role == GP_SITE_RETURN && sites[j].address == sites[i].address)
				return false;
	}
	return true;
}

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
		spot->address = address;
		spot->uprobe.file_offset = file_offset;
		g_hash_table_insert(survey->spots, &spot->uprobe.file_offset, spot);
	}
	return spot;
}

static struct kernel_draft *draft_at(struct survey *survey, struct spot *spot)
{
	if (!spot->draft)
		spot->draft = kernel_draft_new(kernel_trap_at(survey->object, spot->address));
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
	if (action->verb == GP_VERB_TAIL) {
		spot->hold = HOLD_TAIL;
		return;
	}
	if (!switches && copy->go && !copy->leaf)
		gp_tally_note(
			probes->notes, action->gate,
			"spans follow threads, not goroutines: a call that yields counts what "
			"its thread ran meanwhile, or is unclosed if it changes threads");
	if (action->site->semaphore_offset)
		spot->uprobe.semaphore_offset = action->site->semaphore_offset;
	spot->has_return_probe |= return_probe;
	draft = draft_at(survey, spot);
	draft->site.go |= !switches && copy->go && !copy->inlined;
	draft->site.reads_caller |=
		(!switches && !return_probe) || probes->programs->config.by_caller;
	if (action->verb == GP_VERB_RETURN)
		draft->site.step = STEP_RETURN;
	else
		g_array_append_val(draft->actions, *action);
}

static void draft_actions(struct survey *survey)
{
	struct kernel_probes *probes = survey->probes;
	g_autoptr(GArray) actions =
		gp_plan_actions(probes->programs->plan, survey->object, GP_LOCATE_SLIDE);
	const GArray *bindings =
		gp_plan_bind(probes->programs->plan, survey->object, GP_LOCATE_SLIDE);

	kernel_sync_gates(probes->tables);
	for (unsigned i = 0; i < bindings->len; i++)
		kernel_update_rules(probes->tables,
				    g_array_index(bindings, struct gp_binding, i).gate);
	for (unsigned i = 0; i < actions->len; i++)
		draft_action(survey, &g_array_index(actions, struct gp_plan_action, i));
}

static struct spot *spot_of_function(struct survey *survey, const char *symbol)
{
	uint64_t offset, address;

	if (!symbol || !gp_object_find_function(survey->object, symbol, &offset) ||
	    !gp_object_address_of(survey->object, offset, &address))
		return NULL;
	return spot_at(survey, address, offset);
}

/* The places where spans are abandoned. */
static void draft_cuts(struct survey *survey)
{
	g_autoptr(GArray) landings = g_array_new(FALSE, FALSE, sizeof(struct gp_site));
	struct spot *exit = spot_of_function(survey, "exit");

	if (exit)
		draft_at(survey, exit)->site.step = STEP_EXIT;
	gp_locate_landings(survey->object, landings);
	for (unsigned i = 0; i < landings->len; i++) {
		const struct gp_site *site = &g_array_index(landings, struct gp_site, i);
		struct spot *spot = spot_at(survey, site->address, site->file_offset);

		spot->hold = HOLD_NONE;
		draft_at(survey, spot)->site.step = STEP_LAND;
		spot->draft->site.operands = kernel_operands(survey->probes->tables, site);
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

static void draft_epilogue_entry(struct survey *survey, const struct gp_epilogue_entry *entry)
{
	/* As for a landing, the frame is a stack pointer. */
	struct gp_site jump = { .role = GP_SITE_LANDING, .frame = entry->frame };
	struct site *site;

	gp_object_offset_of(survey->object, entry->address, &jump.file_offset);
	site = &draft_at(survey, spot_at(survey, entry->address, jump.file_offset))->site;
	site->step = STEP_EPILOGUE;
	site->condition = entry->condition;
	site->instructions = entry->instructions;
	site->operands = kernel_operands(survey->probes->tables, &jump);
}

static int by_address(const void *a, const void *b)
{
	uint64_t left = ((const struct spot *)a)->address,
		 right = ((const struct spot *)b)->address;

	return (left > right) - (left < right);
}

/* Moves each probe that is only there for a `ret` to the jumps before it, where that is possible.
 */
static void draft_epilogues(struct survey *survey)
{
	g_autoptr(GList) spots = g_list_sort(g_hash_table_get_values(survey->spots), by_address);
	const struct gp_function *function = NULL;
	unsigned conditional = 0;

	for (GList *each = spots; each; each = each->next) {
		const struct spot *spot = each->data;
		const struct kernel_draft *draft = spot->draft;
		struct gp_epilogue epilogue;

		if (!draft || draft->site.step != STEP_RETURN || draft->actions->len ||
		    draft->site.go || !gp_locate_epilogue(survey->object, spot->address, &epilogue))
			continue;
		if (!function || !gp_function_holds(function, spot->address)) {
			function = gp_function_at(survey->object, spot->address);
			conditional = 0;
		}
		if (conditional + epilogue.n_conditional > MAX_CONDITIONAL_RETURNS ||
		    !is_clear(survey, &epilogue, spot->address))
			continue;
		conditional += epilogue.n_conditional;
		for (unsigned i = 0; i < epilogue.n_entries; i++)
			draft_epilogue_entry(survey, &epilogue.entries[i]);
		g_hash_table_remove(survey->spots, &spot->uprobe.file_offset);
	}
}

static struct gp_error *add_hold(struct survey *survey, struct probe_set *set, struct spot *spot,
				 enum hold hold, unsigned argument)
{
	struct gp_site call = { .arguments = { { GP_OPERAND_REGISTER,
						 GP_NATIVE_ISA->arguments[argument] } } };
	struct uprobe uprobe = spot->uprobe;
	struct site site = {
		.hold = hold,
		.trap = kernel_trap_at(survey->object, spot->address),
		.operands = kernel_operands(survey->probes->tables, &call),
		.shared = spot->draft != NULL,
	};

	GP_TRY(kernel_add_site(survey->probes->tables, site, &uprobe.site));
	g_array_append_val(set->groups[PROBES_HOLDS], uprobe);
	set->holds_exec |= hold == HOLD_EXEC;
	return NULL;
}

static struct gp_error *add_holds(struct survey *survey, struct probe_set *set)
{
	for (size_t i = 0; i < G_N_ELEMENTS(holds); i++) {
		bool forks = holds[i].hold == HOLD_FORK || holds[i].hold == HOLD_CLONE;
		struct spot *spot;

		if (forks && !survey->probes->programs->plan->target.inherit)
			continue;
		spot = spot_of_function(survey, holds[i].symbol);
		if (!spot)
			spot = spot_of_function(survey, holds[i].otherwise);
		if (spot)
			GP_TRY(add_hold(survey, set, spot, holds[i].hold, holds[i].argument));
	}
	return NULL;
}

static struct gp_error *add_spot(struct survey *survey, struct probe_set *set, struct spot *spot)
{
	struct kernel_probes *probes = survey->probes;
	struct uprobe uprobe = spot->uprobe;
	struct kernel_draft *draft = spot->draft;

	if (spot->hold)
		GP_TRY(add_hold(survey, set, spot, spot->hold, 0));
	if (!draft)
		return NULL;
	if (spot->has_return_probe) {
		struct site returning = { .trap = TRAP_RETURN_PROBE, .step = STEP_RESUME };

		draft->site.trap = draft->site.trap == TRAP_EMULATED ? TRAP_EMULATED_HIJACK
								     : TRAP_STEPPED_HIJACK;
		GP_TRY(kernel_add_site(probes->tables, returning, &uprobe.site));
		g_array_append_val(set->groups[PROBES_RETURNS], uprobe);
	}
	GP_TRY(kernel_commit(probes->tables, draft));
	uprobe.site = draft->id;
	g_array_append_val(set->groups[PROBES_SITES], uprobe);
	if (probes->programs->config.by_caller) {
		struct origin origin = { survey->object, spot->address };

		g_array_set_size(probes->origins, draft->id);
		g_array_append_val(probes->origins, origin);
	}
	return NULL;
}

static struct gp_error *fill(struct survey *survey, struct probe_set *set)
{
	struct kernel_probes *probes = survey->probes;
	GHashTableIter spots;
	void *spot;

	if (probes->programs->plan->probes_code) {
		draft_actions(survey);
		set->has_gates = g_hash_table_size(survey->spots) > 0;
		draft_cuts(survey);
		draft_epilogues(survey);
	}
	if (!probes->programs->config.machine)
		GP_TRY(add_holds(survey, set));
	g_hash_table_iter_init(&spots, survey->spots);
	while (g_hash_table_iter_next(&spots, NULL, &spot))
		GP_TRY(add_spot(survey, set, spot));
	return NULL;
}

const struct probe_set *kernel_probe_set(struct kernel_probes *probes, struct gp_object *object)
{
	struct probe_set *set = g_hash_table_lookup(probes->sets, object);
	g_autoptr(GHashTable) spots = NULL;

	if (set)
		return set;
	set = g_new0(struct probe_set, 1);
	for (int group = 0; group < PROBE_GROUPS; group++)
		set->groups[group] = g_array_new(FALSE, FALSE, sizeof(struct uprobe));
	g_hash_table_insert(probes->sets, object, set);

	spots = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)spot_free);
	set->failure = fill(&(struct survey){ probes, object, spots }, set);
	return set;
}

static void probe_set_free(struct probe_set *set)
{
	for (int group = 0; group < PROBE_GROUPS; group++)
		g_array_unref(set->groups[group]);
	gp_error_free(set->failure);
	g_free(set);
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
		.sets = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)probe_set_free),
		.origins = g_array_new(FALSE, TRUE, sizeof(struct origin)),
	};
	return probes;
}

void kernel_probes_free(struct kernel_probes *probes)
{
	g_hash_table_unref(probes->sets);
	g_array_unref(probes->origins);
	g_free(probes);
}

bool kernel_probe_return_address(struct kernel_probes *probes, struct gp_object *object,
				 uint64_t file_offset, struct uprobe *uprobe)
{
	struct site site = { .step = STEP_RESUME };
	struct gp_site found;
	int id = -1;

	if (!gp_locate_return_address(object, file_offset, &found))
		return false;
	site.trap = kernel_trap_at(object, found.address);
	if (!probes->resume_sites[site.trap]) {
		gp_error_free(kernel_add_site(probes->tables, site, &id));
		probes->resume_sites[site.trap] = 1 + id;
	}
	*uprobe = (struct uprobe){ found.file_offset, .site = probes->resume_sites[site.trap] - 1 };
	return uprobe->site >= 0;
}

struct gp_object *kernel_site_origin(const struct kernel_probes *probes, uint32_t site,
				     uint64_t *address)
{
	if (site >= probes->origins->len)
		return NULL;
	*address = g_array_index(probes->origins, struct origin, site).address;
	return g_array_index(probes->origins, struct origin, site).object;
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
