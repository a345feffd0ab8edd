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

/* What one site of a span does for its gate. */
static void draft_span_site(struct survey *survey, uint32_t gate, const struct gp_copy *copy,
			    const struct gp_site *site, bool hijacked)
{
	struct kernel *kernel = survey->kernel;
	bool counted = site->frame.kind == GP_OPERAND_NONE;
	struct action action = { .gate = gate, .rejoined = site->rejoined };
	struct spot *spot;
	struct draft *draft;

	if (hijacked && site->role != GP_SITE_ENTER)
		return;
	spot = spot_at(survey, site->address, site->file_offset);
	if (site->role == GP_SITE_TAIL) {
		spot->hold = HOLD_TAIL;
		return;
	}
	draft = draft_at(survey, spot);
	draft->site.go |= copy->go && !copy->inlined;
	draft->site.reads_caller |= !hijacked || kernel->config.by_caller;
	if (site->role == GP_SITE_RETURN) {
		draft->site.step = STEP_RETURN;
		return;
	}
	spot->hijacks |= hijacked;
	if (site->role == GP_SITE_ENTER)
		action.verb = VERB_ENTER;
	else if (site->role == GP_SITE_BEGIN)
		action.verb = counted ? VERB_PUSH : VERB_BEGIN;
	else
		action.verb = counted ? VERB_POP : VERB_END;
	action.inside = site->role != GP_SITE_ENTER;
	action.shift = (int16_t)-site->slid_instructions;
	action.operands = kernel_operands(kernel, site);
	kernel_draft_action(kernel, draft, action, gp_site_ends_at_once(copy, site));
}

static void draft_switch_site(struct survey *survey, const struct gp_binding *binding,
			      const struct gp_site *site)
{
	struct spot *spot = spot_at(survey, site->address, site->file_offset);
	bool at_return = site->role == GP_SITE_RETURN;
	struct draft *draft = draft_at(survey, spot);
	struct action action = {
		.gate = binding->gate,
		.verb = binding->effect == GP_EFFECT_ON ? VERB_ON : VERB_OFF,
		.shift = (int16_t)(at_return ? 1 : -site->slid_instructions),
		.operands = kernel_operands(survey->kernel, site),
		.inside = site->role != GP_SITE_ENTER && !at_return,
	};

	if (site->semaphore_offset)
		spot->uprobe.semaphore_offset = site->semaphore_offset;
	draft->site.reads_caller |= survey->kernel->config.by_caller;
	kernel_draft_action(survey->kernel, draft, action, at_return);
}

/* Whether every return is a `ret` of the function's own, which no other code reaches. */
static bool returns_by_itself(const struct gp_match *match)
{
	for (unsigned i = 0; i < match->copies->len; i++) {
		const struct gp_copy *copy = g_ptr_array_index(match->copies, i);

		for (unsigned j = 0; j < copy->sites->len; j++) {
			const struct gp_site *site = &g_array_index(copy->sites, struct gp_site, j);

			if (copy->inlined || site->role == GP_SITE_TAIL ||
			    site->address - copy->address >= copy->size)
				return false;
		}
	}
	return true;
}

static void draft_binding(struct survey *survey, const struct gp_binding *binding)
{
	struct kernel *kernel = survey->kernel;
	bool at_return = binding->point->kind == GP_POINT_FUNCTION && binding->point->is_return;
	bool spans = binding->effect == GP_EFFECT_SPAN;
	uint32_t gate = binding->gate;

	kernel_update_rules(kernel, gate);
	if (!spans && at_return && !returns_by_itself(binding->match)) {
		spans = true;
		gate = kernel_tracker(kernel, gate,
				      binding->effect == GP_EFFECT_ON ? VERB_ON : VERB_OFF);
		if (gate == NO_GATE) {
			gp_tally_note(kernel->notes, binding->gate,
				      "'%s' is not probed: too many returns through tail calls",
				      binding->point->text);
			return;
		}
	}
	for (unsigned i = 0; i < binding->match->copies->len; i++) {
		const struct gp_copy *copy = g_ptr_array_index(binding->match->copies, i);
		bool hijacked = kernel->return_probes && kernel_may_hijack(kernel->plan, copy);

		if (spans && copy->go && !copy->leaf)
			gp_tally_note(
				kernel->notes, binding->gate,
				"spans follow threads, not goroutines: a call that yields counts "
				"what "
				"its thread ran meanwhile, or is unclosed if it changes threads");
		for (unsigned j = 0; j < copy->sites->len; j++) {
			const struct gp_site *site = &g_array_index(copy->sites, struct gp_site, j);

			if (spans)
				draft_span_site(survey, gate, copy, site, hijacked);
			else if (!at_return || site->role == GP_SITE_RETURN)
				draft_switch_site(survey, binding, site);
		}
	}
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
		const GArray *bindings =
			gp_plan_bind(kernel->plan, survey->object, GP_LOCATE_SLIDE);

		kernel_sync_gates(kernel);
		for (unsigned i = 0; i < bindings->len; i++)
			draft_binding(survey, &g_array_index(bindings, struct gp_binding, i));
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
