/*
 * One step a frame, by the best means that its code allows: call frame information; for code that
 * has set up no frame, the return address where the call left it; else the frame pointer.
 */
#include "unwind/unwind.h"

#include "symbols/function.h"
#include "unwind/rules.h"

#define XOL_SLOT_BYTES 128 /* on x86-64, where the kernel steps a copy of a probed instruction */
#define PROBE_SCAN_WORDS 32
#define PROLOGUE_BYTES 16
#define ARM64_ADDRESS_MASK ((UINT64_C(1) << 48) - 1) /* a signed return address has more */

struct gp_unwinder {
	GHashTable *objects; /* struct gp_object -> (address -> struct gp_unwind_rules or NULL) */
	struct gp_object *last_object;
	GHashTable *last_rules;
};

struct walk {
	struct gp_unwinder *unwinder;
	const struct gp_unwind_input *input;
	struct gp_unwind_state state;
	unsigned ip, sp, fp; /* DWARF numbers */
	int link;
	bool interrupted; /* the instruction pointer is no return address */
	bool mapped;
	struct gp_code code;
};

enum step {
	STEP_FAILED,
	STEP_TAKEN,
	STEP_OUTERMOST
};

struct gp_unwinder *gp_unwinder_new(void)
{
	struct gp_unwinder *unwinder = g_new0(struct gp_unwinder, 1);

	unwinder->objects =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
	return unwinder;
}

void gp_unwinder_free(struct gp_unwinder *unwinder)
{
	if (!unwinder)
		return;
	g_hash_table_unref(unwinder->objects);
	g_free(unwinder);
}

static const struct gp_unwind_rules *rules_here(struct walk *walk)
{
	struct gp_unwinder *unwinder = walk->unwinder;
	struct gp_object *object = walk->code.object;
	void *key = GSIZE_TO_POINTER(walk->code.address), *rules;

	if (!object)
		return NULL;
	if (object != unwinder->last_object) {
		unwinder->last_object = object;
		unwinder->last_rules = g_hash_table_lookup(unwinder->objects, object);
	}
	if (!unwinder->last_rules) {
		unwinder->last_rules = g_hash_table_new_full(NULL, NULL, NULL, g_free);
		g_hash_table_insert(unwinder->objects, object, unwinder->last_rules);
	}
	if (!g_hash_table_lookup_extended(unwinder->last_rules, key, NULL, &rules)) {
		rules = gp_unwind_rules_at(object, walk->code.address, walk->ip + 1);
		g_hash_table_insert(unwinder->last_rules, key, rules);
	}
	return rules;
}

static bool knows(const struct walk *walk, unsigned number)
{
	return walk->state.known >> number & 1;
}

static void set(struct walk *walk, unsigned number, uint64_t value)
{
	walk->state.registers[number] = value;
	walk->state.known |= UINT64_C(1) << number;
}

static bool find(const struct walk *walk, uint64_t address, struct gp_code *code)
{
	*code = (struct gp_code){ NULL };
	return walk->input->find_code(walk->input->context, address, code);
}

/* `caller_sp` is the stack pointer once the function has returned. */
static const struct gp_hidden_return *hidden_at(const struct walk *walk, uint64_t caller_sp)
{
	uint64_t slot = walk->link < 0 ? caller_sp - walk->state.word_bytes : caller_sp;

	for (size_t i = 0; i < walk->input->n_returns; i++)
		if (walk->input->returns[i].slot == slot)
			return &walk->input->returns[i];
	return NULL;
}

static enum step return_to(struct walk *walk, uint64_t address, uint64_t caller_sp)
{
	const struct gp_hidden_return *hidden = hidden_at(walk, caller_sp);
	uint64_t sp = walk->state.registers[walk->sp];
	struct gp_code code;

	if (walk->link >= 0)
		address &= ARM64_ADDRESS_MASK;
	if (hidden && (!find(walk, address, &code) || code.is_probe || !code.object))
		address = hidden->address;
	/* Stacks only grow down; a function that has called nothing may not have grown it. */
	if (caller_sp < sp || (caller_sp == sp && !walk->interrupted))
		return STEP_FAILED;
	set(walk, walk->ip, address);
	set(walk, walk->sp, caller_sp);
	walk->interrupted = false;
	return address ? STEP_TAKEN : STEP_OUTERMOST;
}

static enum step step_by_rules(struct walk *walk, const struct gp_unwind_rules *rules)
{
	uint64_t sp = walk->state.registers[walk->sp], cfa;

	if (rules->outermost)
		return STEP_OUTERMOST;
	if (!gp_unwind_rules_apply(rules, &walk->state, &cfa) ||
	    !knows(walk, rules->return_register))
		return STEP_FAILED;
	if (rules->is_signal) {
		set(walk, walk->ip, walk->state.registers[rules->return_register]);
		set(walk, walk->sp, cfa);
		walk->interrupted = true;
		return STEP_TAKEN;
	}
	/* Rules for the stack pointer itself only repeat the frame's address. */
	set(walk, walk->sp, sp);
	return return_to(walk, walk->state.registers[rules->return_register], cfa);
}

/* arm64's vDSO does not describe the frame that the kernel builds for a signal handler. */
static bool is_arm64_signal_return(const struct walk *walk)
{
	static const uint8_t code[] = { 0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4 };
	const uint8_t *bytes;

	if (walk->input->arch != &gp_registers_arm64 || !walk->code.object || walk->interrupted)
		return false;
	bytes = gp_object_bytes(walk->code.object, walk->code.address + 1, sizeof(code));
	return bytes && memcmp(bytes, code, sizeof(code)) == 0;
}

static enum step step_arm64_signal(struct walk *walk)
{
	/* After the siginfo, the start of the ucontext and the fault address: x0 to x30, sp, pc. */
	uint64_t saved = walk->state.registers[walk->sp] + 128 + 176 + 8, value;

	for (unsigned number = 0; number <= walk->ip; number++) {
		if (!gp_unwind_read(&walk->state, saved + UINT64_C(8) * number, &value))
			return STEP_FAILED;
		set(walk, number, value);
	}
	walk->interrupted = true;
	return STEP_TAKEN;
}

/* Whether an x86-64 call instruction ends at `address`. */
static bool follows_call(const struct walk *walk, uint64_t address)
{
	static const uint8_t indirect_lengths[] = { 2, 3, 4, 6, 7 };
	const uint8_t *bytes;
	struct gp_code code;

	if (!find(walk, address, &code) || !code.object || code.is_probe)
		return false;
	bytes = gp_object_bytes(code.object, code.address - 7, 7);
	for (size_t i = 0; bytes && i < G_N_ELEMENTS(indirect_lengths); i++) {
		const uint8_t *call = bytes + 7 - indirect_lengths[i];

		if (call[0] == 0xff && (call[1] >> 3 & 7) == 2)
			return true;
	}
	return bytes && bytes[2] == 0xe8;
}

static bool has_no_frame(const struct walk *walk)
{
	const struct gp_function *function =
		walk->code.object ? gp_function_at(walk->code.object, walk->code.address) : NULL;

	return walk->interrupted &&
	       (walk->code.is_probe || walk->code.only_calls ||
		(function && (function->is_stub || function->address == walk->code.address)));
}

static bool may_be_in_prologue(const struct walk *walk)
{
	const struct gp_function *function =
		walk->code.object ? gp_function_at(walk->code.object, walk->code.address) : NULL;

	return walk->interrupted && function &&
	       walk->code.address - function->address < PROLOGUE_BYTES;
}

/* A stub or a trampoline has pushed at most a few words over the return address. */
static enum step step_frameless(struct walk *walk)
{
	uint64_t sp = walk->state.registers[walk->sp], value;

	if (walk->link >= 0)
		return knows(walk, (unsigned)walk->link)
			       ? return_to(walk, walk->state.registers[walk->link], sp)
			       : STEP_FAILED;
	for (int words = walk->code.is_probe ? PROBE_SCAN_WORDS : 3; words > 0; words--) {
		if (!gp_unwind_read(&walk->state, sp, &value))
			break;
		sp += walk->state.word_bytes;
		if (hidden_at(walk, sp) || follows_call(walk, value))
			return return_to(walk, value, sp);
	}
	return STEP_FAILED;
}

static enum step step_by_frame_pointer(struct walk *walk)
{
	uint64_t fp = walk->state.registers[walk->fp], caller_fp, address;
	uint64_t caller_sp = fp + UINT64_C(2) * walk->state.word_bytes;
	struct gp_code code;

	if (!knows(walk, walk->fp))
		return STEP_FAILED;
	if (fp == 0)
		return walk->code.is_probe ? STEP_FAILED : STEP_OUTERMOST;
	if (fp < walk->state.registers[walk->sp] || !gp_unwind_read(&walk->state, fp, &caller_fp) ||
	    !gp_unwind_read(&walk->state, fp + walk->state.word_bytes, &address))
		return STEP_FAILED;
	/* The register may hold anything, and a made-up caller is worse than none. */
	if (address && !hidden_at(walk, caller_sp) &&
	    !find(walk, walk->link >= 0 ? address & ARM64_ADDRESS_MASK : address, &code))
		return STEP_FAILED;
	set(walk, walk->fp, caller_fp);
	return return_to(walk, address, caller_sp);
}

/* The one word below the return address is padding, unless the frame pointer was saved there. */
static enum step step_over_one_word(struct walk *walk)
{
	uint64_t sp = walk->state.registers[walk->sp], address;

	if (walk->link >= 0 || walk->state.registers[walk->fp] == sp ||
	    !gp_unwind_read(&walk->state, sp + 8, &address))
		return STEP_FAILED;
	return return_to(walk, address, sp + 16);
}

/* Whether the call that ends at `address` is a direct one to the function that the walk is in. */
static bool calls_here(const struct walk *walk, uint64_t address, bool *is_direct)
{
	const struct gp_function *here = gp_function_at(walk->code.object, walk->code.address),
				 *callee;
	const uint8_t *call;
	struct gp_code code;
	int32_t distance;

	find(walk, address, &code);
	call = gp_object_bytes(code.object, code.address - 5, 5);
	memcpy(&distance, call + 1, sizeof(distance));
	callee = call[0] == 0xe8 ? gp_function_at(code.object, code.address + distance) : NULL;
	*is_direct = callee && !callee->is_stub;
	return here && callee == here;
}

/*
 * Of a sleeping thread only the stack and instruction pointers are known. A function that keeps a
 * frame pointer has its return address just above that, so the frame is found by the first return
 * address that can be this function's. Older ones may lie in its variables that are not yet set.
 */
static void find_frame_pointer(struct walk *walk)
{
	uint64_t sp = walk->state.registers[walk->sp], indirect = 0, address;
	bool is_direct;

	for (uint64_t slot = (sp + 15) & ~UINT64_C(15);
	     gp_unwind_read(&walk->state, slot + 8, &address); slot += 16) {
		if (!follows_call(walk, address))
			continue;
		if (calls_here(walk, address, &is_direct)) {
			set(walk, walk->fp, slot);
			return;
		}
		if (!indirect && !is_direct)
			indirect = slot;
	}
	if (indirect)
		set(walk, walk->fp, indirect);
}

static enum step step(struct walk *walk, const struct gp_unwind_rules *rules)
{
	enum step result = STEP_FAILED;

	if (rules && rules->cfa.kind == GP_RULE_REGISTER && rules->cfa.base == walk->fp &&
	    !knows(walk, walk->fp) && walk->input->arch == &gp_registers_x86_64)
		find_frame_pointer(walk);
	if (rules)
		return step_by_rules(walk, rules);
	if (has_no_frame(walk))
		result = step_frameless(walk);
	else if (walk->code.only_calls)
		result = step_over_one_word(walk);
	if (result == STEP_FAILED)
		result = step_by_frame_pointer(walk);
	return result == STEP_FAILED && may_be_in_prologue(walk) ? step_frameless(walk) : result;
}

static void look_up(struct walk *walk)
{
	uint64_t ip = walk->state.registers[walk->ip];

	/* A uretprobe returns to the very start of its page. */
	walk->mapped = find(walk, ip - !walk->interrupted, &walk->code) ||
		       (!walk->interrupted && find(walk, ip, &walk->code));
}

static void leave_stepping_slot(struct walk *walk)
{
	uint64_t *ip = &walk->state.registers[walk->ip];

	look_up(walk);
	if (walk->input->stepped && (!walk->mapped || walk->code.is_probe))
		*ip = walk->input->stepped + (walk->link < 0 ? *ip % XOL_SLOT_BYTES : 0);
}

static bool start(struct walk *walk, const struct gp_unwind_input *input)
{
	const struct gp_register_set *arch = input->arch;

	walk->input = input;
	walk->ip = (unsigned)arch->registers[arch->ip].dwarf;
	walk->sp = (unsigned)arch->registers[arch->sp].dwarf;
	walk->fp = (unsigned)arch->registers[arch->fp].dwarf;
	walk->link = arch->link < 0 ? -1 : arch->registers[arch->link].dwarf;
	walk->interrupted = true;
	memcpy(walk->state.registers, input->registers, sizeof(input->registers));
	walk->state.known = input->known;
	walk->state.stack_start = input->registers[walk->sp];
	walk->state.stack = input->stack;
	walk->state.stack_size = input->stack_size;
	walk->state.word_bytes = arch->word_bytes;
	return knows(walk, walk->ip) && knows(walk, walk->sp);
}

size_t gp_unwind(struct gp_unwinder *unwinder, const struct gp_unwind_input *input,
		 uint64_t *addresses, size_t max, bool *whole)
{
	struct walk walk = { .unwinder = unwinder };
	enum step result = start(&walk, input) ? STEP_TAKEN : STEP_FAILED;
	size_t count = 0;

	if (result == STEP_TAKEN)
		leave_stepping_slot(&walk);
	for (size_t steps = 0; result == STEP_TAKEN && steps < max; steps++) {
		const struct gp_unwind_rules *rules;
		bool arm64_signal, exact;

		look_up(&walk);
		if (!walk.mapped && steps > 0)
			break;
		rules = rules_here(&walk);
		arm64_signal = (!rules || rules->is_signal) && is_arm64_signal_return(&walk);
		/* Readers step back from every address but the first, to get inside its call. */
		exact = walk.interrupted || arm64_signal || (rules && rules->is_signal);
		if (!walk.code.is_probe || steps == 0)
			addresses[count++] = walk.state.registers[walk.ip] + (exact && steps > 0);
		result = arm64_signal ? step_arm64_signal(&walk) : step(&walk, rules);
	}
	*whole = result == STEP_OUTERMOST;
	return count;
}
