#include "engine/kernel/tables.h"

#include "arch/instruction.h"
#include "engine/kernel/hooks.h"

#ifdef __x86_64__
#define NATIVE gp_isa_x86_64
#define IP_WORD 16
/* The word of struct pt_regs that holds each DWARF register. */
static const uint8_t register_words[] = {
	10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16
};
#define WORD_OF(reg) register_words[reg]
#define REGISTERS G_N_ELEMENTS(register_words)
#else
#define NATIVE gp_isa_arm64
#define IP_WORD 32
#define WORD_OF(reg) (reg)
#define REGISTERS 32
#endif

struct kernel_tables {
	const struct kernel_programs *programs;
	struct gp_tally *notes;
	unsigned n_gates, n_rules, n_sites, n_actions, n_operands; /* each fills from the front */
	unsigned trackers;	    /* they fill the table of gates from the back */
	GHashTable *program_places; /* struct gp_value_program, by address -> 1 + its place */
	uint32_t n_value_steps;
	GHashTable *operand_sets; /* GBytes of struct gp_operands -> its place */
};

struct kernel_tables *kernel_tables_new(const struct kernel_programs *programs,
					struct gp_tally *notes)
{
	struct kernel_tables *tables = g_new0(struct kernel_tables, 1);

	tables->programs = programs;
	tables->notes = notes;
	tables->operand_sets = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
						     (GDestroyNotify)g_bytes_unref, NULL);
	tables->program_places = g_hash_table_new(NULL, NULL);
	kernel_sync_gates(tables);
	return tables;
}

void kernel_tables_free(struct kernel_tables *tables)
{
	g_hash_table_unref(tables->operand_sets);
	g_hash_table_unref(tables->program_places);
	g_free(tables);
}

bool kernel_tables_have_room(const struct kernel_tables *tables)
{
	return MAX(tables->n_sites, tables->n_actions) < tables->programs->sites.capacity / 2;
}

unsigned kernel_gate_count(const struct kernel_tables *tables)
{
	return tables->n_gates;
}

struct kernel_draft *kernel_draft_new(enum trap trap)
{
	struct kernel_draft *draft = g_new0(struct kernel_draft, 1);

	draft->site.trap = trap;
	draft->actions = g_array_new(FALSE, FALSE, sizeof(struct gp_plan_action));
	draft->id = -1;
	return draft;
}

void kernel_draft_free(struct kernel_draft *draft)
{
	g_array_unref(draft->actions);
	g_free(draft);
}

static struct gp_error *too_many_sites(void)
{
	return gp_error_new(GP_ERROR_LIMIT, "use a narrower glob, or name the object",
			    "the points stand for more instructions than one run can probe");
}

struct gp_error *kernel_add_site(struct kernel_tables *tables, struct site site, int *id)
{
	if (tables->n_sites == tables->programs->sites.capacity)
		return too_many_sites();
	*id = (int)tables->n_sites++;
	*KERNEL_ITEM(tables->programs->sites, struct site, *id) = site;
	return NULL;
}

/* The hidden gate that follows a call, and does `verb` to `gate` when it returns; or NO_GATE. */
static uint32_t tracker_for(struct kernel_tables *tables, uint32_t gate, enum verb verb)
{
	unsigned most = kernel_gate_room(tables->programs->plan);
	uint32_t index = tables->programs->gates.capacity;

	for (unsigned i = 0; i < tables->trackers; i++) {
		const struct gate *tracker = kernel_gate(tables->programs, --index);

		if (tracker->then_gate == gate && tracker->then_verb == verb)
			return index;
	}
	if (index <= most)
		return NO_GATE;
	tables->trackers++;
	*kernel_gate(tables->programs, --index) =
		(struct gate){ .kind = GATE_TRACKER, .then_gate = gate, .then_verb = verb };
	return index;
}

/* Markers and kernel functions have no frame to go by, so their spans nest by count. */
static enum verb verb_of(const struct gp_plan_action *action)
{
	bool has_frame = action->site && action->site->frame.kind != GP_OPERAND_NONE;

	switch (action->verb) {
	case GP_VERB_ENTER:
		if (!action->hook)
			return VERB_ENTER;
		return action->hook->point->kind == GP_POINT_KERNEL ? VERB_PUSH : VERB_CALL;
	case GP_VERB_BEGIN:
		return has_frame ? VERB_BEGIN : VERB_PUSH;
	case GP_VERB_END:
		return has_frame ? VERB_END : VERB_POP;
	default:
		return action->verb == GP_VERB_ON ? VERB_ON : VERB_OFF;
	}
}

static struct action encode_hook_action(struct kernel_tables *tables,
					const struct gp_plan_action *from)
{
	const struct gp_point *point = from->hook->point;
	struct action action = { .gate = from->gate, .verb = verb_of(from) };

	if (point->kind == GP_POINT_KERNEL) {
		action.operands = kernel_operands(tables, NULL);
		action.inside = point->offset != 0;
	}
	if (point->kind == GP_POINT_EVENT && point->every > 1 &&
	    !kernel_overflows(from->hook->event))
		action.every = point->every;
	return action;
}

static struct action encode_code_action(struct kernel_tables *tables,
					const struct gp_plan_action *from)
{
	bool at_ret = from->site->role == GP_SITE_RETURN;
	struct action action = {
		.gate = from->gate,
		.operands = kernel_operands(tables, from->site),
		.verb = from->verb == GP_VERB_COROUTINE
				? VERB_IDENTIFY + (from->site->role - GP_SITE_IDENTIFY)
				: verb_of(from),
		.rejoined = from->site->rejoined,
		.turn = from->site->turn,
		.inside = from->site->role != GP_SITE_ENTER && !at_ret,
		.shift = (int16_t)(at_ret ? 1 : -(int)from->slid_instructions),
	};

	if (gp_action_follows(from))
		action.gate = tracker_for(tables, from->gate,
					  from->effect == GP_EFFECT_ON ? VERB_ON : VERB_OFF);
	if (action.gate == NO_GATE)
		gp_tally_note(tables->notes, from->gate,
			      "'%s' is not probed: too many returns through tail calls",
			      from->binding->point->text);
	return action;
}

struct gp_error *kernel_commit(struct kernel_tables *tables, struct kernel_draft *draft)
{
	unsigned count = draft->actions->len;

	if (draft->id >= 0)
		return NULL;
	if (count > tables->programs->config.max_actions)
		return gp_error_new(GP_ERROR_LIMIT, "use fewer gates on one function",
				    "%u gates meet at one instruction, and the limit is %u", count,
				    MAX_ACTIONS_AT_SITE);
	if (count > tables->programs->actions.capacity - tables->n_actions)
		return too_many_sites();
	draft->site.first_action = tables->n_actions;
	for (unsigned i = 0; i < count; i++) {
		const struct gp_plan_action *from =
			&g_array_index(draft->actions, struct gp_plan_action, i);
		struct action action = from->hook ? encode_hook_action(tables, from)
						  : encode_code_action(tables, from);

		if (action.gate != NO_GATE)
			*KERNEL_ITEM(tables->programs->actions, struct action,
				     tables->n_actions++) = action;
	}
	draft->site.actions = tables->n_actions - draft->site.first_action;
	return kernel_add_site(tables, draft->site, &draft->id);
}

/* Numbers the registers as words of struct pt_regs. `to` is zeroed, padding and all. */
static void translate(struct gp_operand *to, const struct gp_operand *from)
{
	bool at_site = from->reg == GP_REGISTER_SITE;

	if (from->kind == GP_OPERAND_NONE || (!at_site && from->reg >= REGISTERS) ||
	    (from->scale && from->index >= REGISTERS))
		return;
	to->kind = from->kind;
	to->offset = from->offset;
	to->reg = at_site ? IP_WORD : WORD_OF(from->reg);
	to->index = from->scale ? WORD_OF(from->index) : 0;
	to->scale = from->scale;
	to->size = from->size ? from->size : sizeof(uint64_t);
	to->is_signed = from->is_signed;
}

/* 1 + the program's place. With 0, which a full table gives too, its values are unreadable. */
static uint32_t add_program(struct kernel_tables *tables, const struct gp_value_program *program)
{
	uint32_t place = tables->n_value_steps;
	void *known = g_hash_table_lookup(tables->program_places, program);
	struct gp_step *copy;

	if (known || !program || place + program->count >= tables->programs->value_steps.capacity)
		return GPOINTER_TO_UINT(known);
	copy = KERNEL_ITEM(tables->programs->value_steps, struct gp_step, place);
	memcpy(copy, program->steps, program->count * sizeof(*copy));
	copy[program->count] = (struct gp_step){ GP_STEP_END };
	tables->n_value_steps += program->count + 1;
	for (struct gp_step *step = copy; step->op != GP_STEP_END; step++) {
		if (step->op != GP_STEP_REGISTER)
			continue;
		/* BPF cannot see a floating-point register. */
		if (step->reg != GP_REGISTER_SITE && step->reg >= REGISTERS)
			*step = (struct gp_step){ GP_STEP_FAIL };
		else
			step->reg = step->reg == GP_REGISTER_SITE ? IP_WORD : WORD_OF(step->reg);
	}
	g_hash_table_insert(tables->program_places, (void *)program, GUINT_TO_POINTER(place + 1));
	return place + 1;
}

uint32_t kernel_operands(struct kernel_tables *tables, const struct gp_site *site)
{
	struct gp_operands operands;
	g_autoptr(GBytes) key = NULL;
	void *known;

	memset(&operands, 0, sizeof(operands));
	for (unsigned i = 0; i < GP_ARGUMENTS; i++) {
		struct gp_operand passed = { GP_OPERAND_REGISTER, NATIVE.arguments[i] };

		translate(&operands.at[i], site ? &site->arguments[i] : &passed);
	}
	if (site) {
		translate(&operands.at[GP_FRAME_OPERAND], &site->frame);
		translate(&operands.at[GP_COROUTINE_OPERAND], &site->coroutine);
	}
	/* A range's frame is given as a CFA, and is compared with stack pointers at entries. */
	if (site && site->role != GP_SITE_LANDING && site->frame.kind == GP_OPERAND_REGISTER)
		operands.at[GP_FRAME_OPERAND].offset -= NATIVE.pushed_by_call;

	operands.program = add_program(tables, site ? site->program : NULL);

	key = g_bytes_new(&operands, sizeof(operands));
	if (g_hash_table_lookup_extended(tables->operand_sets, key, NULL, &known))
		return GPOINTER_TO_UINT(known);
	/* Past the table's end nothing is available, so spans that need a value are missed. */
	if (tables->n_operands == tables->programs->operands.capacity)
		return tables->programs->operands.capacity;
	*KERNEL_ITEM(tables->programs->operands, struct gp_operands, tables->n_operands) = operands;
	g_hash_table_insert(tables->operand_sets, g_steal_pointer(&key),
			    GUINT_TO_POINTER(tables->n_operands));
	return tables->n_operands++;
}

/* 1 + the rules' place. A glob's gates mostly have the same ones, padding and all. */
static uint32_t add_rules(struct kernel_tables *tables, const struct gp_gate *gate)
{
	struct gp_rules copy, *rules = memcpy(&copy, &gate->rules, sizeof(copy));

	if (!gp_rules_use_values(rules))
		return 0;
	for (size_t i = 0; i < G_N_ELEMENTS(rules->programs); i++)
		rules->programs[i] = add_program(tables, gate->programs[i]);
	for (unsigned i = tables->n_rules; i > 0; i--)
		/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison) */
		if (!memcmp(KERNEL_ITEM(tables->programs->rules, struct gp_rules, i - 1), rules,
			    sizeof(*rules)))
			return i;
	if (tables->n_rules == tables->programs->rules.capacity)
		return tables->programs->rules.capacity + 1;
	memcpy(KERNEL_ITEM(tables->programs->rules, struct gp_rules, tables->n_rules), rules,
	       sizeof(*rules));
	return ++tables->n_rules;
}

static void write_gate(struct kernel_tables *tables, uint32_t index)
{
	const struct gp_plan *plan = tables->programs->plan;
	const struct gp_gate *from = g_ptr_array_index(plan->gates, index);
	const struct gp_rules *rules = &from->rules;
	struct board *board = tables->programs->board;

	*kernel_gate(tables->programs, index) = (struct gate){
		.kind = from->guard >= 0 ? GATE_GUARD : GATE_MEASURED,
		.needs = from->needs,
		.paused_by = from->paused_by,
		.guard_bit = from->guard >= 0 ? 1ull << from->guard : 0,
		.columns = kernel_columns_for(&tables->programs->config,
					      tables->programs->column_of, rules->events),
		.selection = rules->selection,
		.deliver_from_ns =
			from->keying.role || plan->wants_all_spans || plan->top ? 0 : UINT64_MAX,
		.rules = add_rules(tables, from),
		.opens_keys = from->keying.role == GP_KEY_OPENS,
		.closes_keys = from->keying.role == GP_KEY_CLOSES,
		.scope = from->guard >= 0 ? GP_SCOPE_THREAD : rules->scope,
		.contexts = rules->contexts,
	};
	if (rules->scope == GP_SCOPE_THREAD || !from->paused_by)
		return;
	if (board->n_paused_shared == MAX_PAUSED_SHARED)
		gp_tally_note(
			tables->notes, index,
			"--not-in was not applied: at most %d gates wider than a thread can pause",
			MAX_PAUSED_SHARED);
	else
		board->paused_shared[board->n_paused_shared++] = index;
}

void kernel_sync_gates(struct kernel_tables *tables)
{
	while (tables->n_gates < tables->programs->plan->gates->len)
		write_gate(tables, tables->n_gates++);
}

void kernel_update_rules(struct kernel_tables *tables, uint32_t gate)
{
	const struct gp_gate *from = g_ptr_array_index(tables->programs->plan->gates, gate);

	kernel_gate(tables->programs, gate)->rules = add_rules(tables, from);
}
