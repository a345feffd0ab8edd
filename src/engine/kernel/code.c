/* From the plan's points in one object to the uprobes that stand for them. */
#include "arch/instruction.h"
#include "engine/kernel/kernel.h"
#include "symbols/signals.h"
#include "symbols/symtab.h"

/* An instruction that gets a probe. */
struct spot {
	uint64_t address;
	struct uprobe uprobe;
	struct draft *draft;
	enum hold hold;
	bool hijacks;
};

struct survey {
	struct kernel *kernel;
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

static const struct gp_isa *native_isa(void)
{
#ifdef __x86_64__
	return &gp_isa_x86_64;
#else
	return &gp_isa_arm64;
#endif
}

/* endbr64, or on arm64 any hint but the nop itself: these do nothing, and are still stepped. */
static bool is_landing_mark(const uint8_t *code)
{
	return native_isa()->pushed_by_call ? code[0] == 0xf3 : code[0] != 0x1f || code[1] != 0x20;
}

enum trap kernel_trap_at(struct gp_object *object, uint64_t address)
{
	const struct gp_isa *isa = native_isa();
	struct gp_instruction instruction;
	const uint8_t *code = NULL;
	size_t size;

	for (size = GP_LONGEST_INSTRUCTION; size > 0; size--) {
		code = gp_object_bytes(object, address, size);
		if (code)
			break;
	}
	if (!code || !isa->decode(code, size, address, &instruction))
		return TRAP_STEPPED;
	if (instruction.flow == GP_FLOW_RETURN)
		return TRAP_STEPPED_RETURN;
	if (instruction.emulated)
		return TRAP_EMULATED;
	return instruction.operation == GP_OP_NOP && !is_landing_mark(code) ? TRAP_LONG_NOP
									    : TRAP_STEPPED;
}

/* From a signal, so at any instruction: no return address may then change. */
static bool unwinds_anywhere(const struct gp_plan *plan)
{
	for (unsigned i = 0; i < plan->known_objects->len; i++)
		if (gp_object_may_unwind_from_signals(plan->known_objects->pdata[i]))
			return true;
	return false;
}

bool kernel_may_hijack(const struct gp_plan *plan, const struct gp_copy *copy)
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

static struct draft *draft_at(struct survey *survey, struct spot *spot)
{
	if (!spot->draft)
		spot->draft = kernel_draft_new(kernel_trap_at(survey->object, spot->address));
	return spot->draft;
}

static void draft_action(struct survey *survey, const struct gp_plan_action *action)
{
	struct kernel *kernel = survey->kernel;
	const struct gp_copy *copy = action->copy;
	bool switches = action->verb == GP_VERB_ON || action->verb == GP_VERB_OFF;
	bool hijacked = !switches && kernel->return_probes && kernel_may_hijack(kernel->plan, copy);
	struct spot *spot;
	struct draft *draft;

	if (action->spare || (hijacked && action->verb != GP_VERB_ENTER))
		return;
	spot = spot_at(survey, action->address, action->file_offset);
	if (action->verb == GP_VERB_TAIL) {
		spot->hold = HOLD_TAIL;
		return;
	}
	if (!switches && copy->go && !copy->leaf)
		gp_tally_note(
			kernel->notes, action->gate,
			"spans follow threads, not goroutines: a call that yields counts what "
			"its thread ran meanwhile, or is unclosed if it changes threads");
	if (action->site->semaphore_offset)
		spot->uprobe.semaphore_offset = action->site->semaphore_offset;
	spot->hijacks |= hijacked;
	draft = draft_at(survey, spot);
	draft->site.go |= !switches && copy->go && !copy->inlined;
	draft->site.reads_caller |= (!switches && !hijacked) || kernel->config.by_caller;
	if (action->verb == GP_VERB_RETURN)
		draft->site.step = STEP_RETURN;
	else
		g_array_append_val(draft->actions, *action);
}

static void draft_actions(struct survey *survey)
{
	struct kernel *kernel = survey->kernel;
	g_autoptr(GArray) actions = gp_plan_actions(kernel->plan, survey->object, GP_LOCATE_SLIDE);
	const GArray *bindings = gp_plan_bind(kernel->plan, survey->object, GP_LOCATE_SLIDE);

	kernel_sync_gates(kernel);
	for (unsigned i = 0; i < bindings->len; i++)
		kernel_update_rules(kernel, g_array_index(bindings, struct gp_binding, i).gate);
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
		spot->draft->site.operands = kernel_operands(survey->kernel, site);
	}
}

static struct gp_error *add_hold(struct survey *survey, struct probe_set *set, struct spot *spot,
				 enum hold hold, unsigned argument)
{
	struct gp_site call = { .arguments = { { GP_OPERAND_REGISTER,
						 native_isa()->arguments[argument] } } };
	struct uprobe uprobe = spot->uprobe;
	struct site site = {
		.hold = hold,
		.trap = kernel_trap_at(survey->object, spot->address),
		.operands = kernel_operands(survey->kernel, &call),
		.shared = spot->draft != NULL,
	};

	GP_TRY(kernel_add_site(survey->kernel, site, &uprobe.site));
	g_array_append_val(set->groups[PROBES_HOLDS], uprobe);
	set->holds_exec |= hold == HOLD_EXEC;
	return NULL;
}

static struct gp_error *add_holds(struct survey *survey, struct probe_set *set)
{
	for (size_t i = 0; i < G_N_ELEMENTS(holds); i++) {
		bool forks = holds[i].hold == HOLD_FORK || holds[i].hold == HOLD_CLONE;
		struct spot *spot;

		if (forks && !survey->kernel->plan->target.inherit)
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
	struct kernel *kernel = survey->kernel;
	struct uprobe uprobe = spot->uprobe;
	struct draft *draft = spot->draft;

	if (spot->hold)
		GP_TRY(add_hold(survey, set, spot, spot->hold, 0));
	if (!draft)
		return NULL;
	if (spot->hijacks) {
		struct site returning = { .trap = TRAP_RETURN_PROBE, .step = STEP_RESUME };

		draft->site.trap = draft->site.trap == TRAP_EMULATED ? TRAP_EMULATED_HIJACK
								     : TRAP_STEPPED_HIJACK;
		GP_TRY(kernel_add_site(kernel, returning, &uprobe.site));
		g_array_append_val(set->groups[PROBES_RETURNS], uprobe);
	}
	GP_TRY(kernel_commit(kernel, draft));
	uprobe.site = draft->id;
	g_array_append_val(set->groups[PROBES_SITES], uprobe);
	if (kernel->config.by_caller) {
		struct origin origin = { survey->object, spot->address };

		g_ptr_array_set_size(kernel->site_origins, draft->id);
		g_ptr_array_add(kernel->site_origins, g_memdup2(&origin, sizeof(origin)));
	}
	return NULL;
}

static struct gp_error *fill(struct survey *survey, struct probe_set *set)
{
	struct kernel *kernel = survey->kernel;
	GHashTableIter spots;
	void *spot;

	if (kernel->plan->probes_code) {
		draft_actions(survey);
		set->has_gates = g_hash_table_size(survey->spots) > 0;
		draft_cuts(survey);
	}
	if (!kernel->config.machine)
		GP_TRY(add_holds(survey, set));
	g_hash_table_iter_init(&spots, survey->spots);
	while (g_hash_table_iter_next(&spots, NULL, &spot))
		GP_TRY(add_spot(survey, set, spot));
	return NULL;
}

const struct probe_set *kernel_probe_set(struct kernel *kernel, struct gp_object *object)
{
	struct probe_set *set = g_hash_table_lookup(kernel->probe_sets, object);
	g_autoptr(GHashTable) spots = NULL;

	if (set)
		return set;
	set = g_new0(struct probe_set, 1);
	for (int group = 0; group < PROBE_GROUPS; group++)
		set->groups[group] = g_array_new(FALSE, FALSE, sizeof(struct uprobe));
	g_hash_table_insert(kernel->probe_sets, object, set);

	spots = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)spot_free);
	set->failure = fill(&(struct survey){ kernel, object, spots }, set);
	return set;
}

void kernel_probe_set_free(struct probe_set *set)
{
	for (int group = 0; group < PROBE_GROUPS; group++)
		g_array_unref(set->groups[group]);
	gp_error_free(set->failure);
	g_free(set);
}
