/*
 * Most calls go to a function that is known when they are translated. For those, the call and the
 * entry are one short sequence, which finds the node by the call's site (see tree_nodes.h), and
 * then jumps past the function's own entry. It changes the flags, so it is used only where nothing
 * reads them. Whatever is unusual takes the general way of tree_emit.c.
 */
#include "tree_pieces.h"

#define MOST_LOOKED_AT 32
#define JE 0x84
#define JNE 0x85
#define JNE_SHORT 0x75
#define JE_SHORT 0x74
#define MOST_WAYS_OUT 4
#define SPILLED(request) (LOOKUP_REGISTERS | ((request)->is_jump ? 0 : 1U << SP))

/* An instruction of code that cannot change; or NULL. It lasts until the next. */
static const struct instruction *look_at(struct soft_cache *cache, uint64_t pc)
{
	struct code_range range;

	if (function_around(pc).number == GP_UNKNOWN_FUNCTION)
		return NULL;
	range = code_around(cache->task, &cache->memo, pc);
	return range.kind == CODE_FIXED && decode(as_pointer(pc), range.end - pc, &cache->looked_at)
		       ? &cache->looked_at
		       : NULL;
}

static bool goes_through_word(const struct instruction *instruction)
{
	return instruction && instruction->is_relative && !instruction->segment &&
	       (instruction->flow == FLOW_JUMP_INDIRECT || instruction->flow == FLOW_CALL_INDIRECT);
}

/*
 * Whether the code at `pc` overwrites the flags before it reads any. None pass through a stub of
 * the PLT, since the loader may come between that and its function.
 */
static bool flags_are_dead(struct soft_cache *cache, uint64_t pc, uint64_t return_address)
{
	for (unsigned i = 0; i < MOST_LOOKED_AT && pc; i++) {
		const struct instruction *instruction = look_at(cache, pc);

		if (!instruction || instruction->reads_flags)
			return false;
		if (instruction->sets_flags ||
		    (goes_through_word(instruction) && instruction->flow == FLOW_JUMP_INDIRECT &&
		     !function_around(pc).number))
			return true;
		pc += instruction->length;
		if (instruction->flow == FLOW_RETURN) {
			pc = return_address;
			return_address = 0;
		} else if (instruction->flow == FLOW_CALL || instruction->flow == FLOW_JUMP) {
			return_address = instruction->flow == FLOW_CALL ? pc : return_address;
			pc += instruction->operand;
		} else if (instruction->flow != FLOW_ON) {
			return false;
		}
	}
	return false;
}

/* The word of the GOT that a call goes through, by itself or by a stub of the PLT; or 0. */
static uint64_t word_of_call(struct soft_cache *cache, const struct step *step)
{
	uint64_t pc = target_of(step);
	const struct instruction *stub;

	if (step->instruction.flow >= FLOW_JUMP_INDIRECT)
		return goes_through_word(&step->instruction) ? pc : 0;
	if (function_around(pc).number || !(stub = look_at(cache, pc)))
		return 0;
	if (is_at_entry(pc, pc + stub->length))
		stub = look_at(cache, pc += stub->length);
	return goes_through_word(stub) && stub->flow == FLOW_JUMP_INDIRECT
		       ? pc + stub->length + stub->operand
		       : 0;
}

struct ways_out {
	uint8_t *after_jumps[MOST_WAYS_OUT];
	unsigned count;
};

static uint8_t *put_branch(struct emitter *emitter, uint8_t opcode)
{
	put_number(emitter, 0x0f | opcode << 8, 6);
	return emitter->at;
}

static void land_branch(struct emitter *emitter, uint8_t *after_jump)
{
	uint32_t distance = emitter->at - after_jump;

	memcpy(writable(after_jump - sizeof(distance)), &distance, sizeof(distance));
}

static void put_absolute_load(struct emitter *emitter, uint64_t address)
{
	PUT(emitter, "\x48\xa1"); /* movabs ADDRESS, %rax */
	put_number(emitter, address, 8);
}

/* How far a field of a site's entry is from the caller's node. */
#define IN_WAY(site, way, field)                                                                   \
	(distance_to_site(site) +                                                                  \
	 (int32_t)((way) * sizeof(struct site_entry) + offsetof(struct site_entry, field)))

/* The caller's node is in %rcx. */
static void put_way_check(struct emitter *emitter, uint32_t site, unsigned way, uint32_t expected)
{
	on_32_bits(emitter, 0x81, 7, IN_WAY(site, way, site), CX); /* cmpl */
	put_number(emitter, expected, 4);
}

/* With the top frame in %rax, and the first way's entry as far from %rcx as from a node. */
static void put_transfer(struct emitter *emitter, const struct step *step, struct request *request,
			 uint64_t target)
{
	const unsigned scratch = 1U << AX | 1U << CX | 1U << DX;
	struct forest *forest = &emitter->cache->forest;

	load(emitter, DX, IN_WAY(request->site, 0, cell), CX);
	load(emitter, CX, IN_WAY(request->site, 0, callee), CX);
	if (request->is_jump) {
		store_constant(emitter, HAS_ENTERED, IN_FRAME(entered), AX);
		store(emitter, CX, IN_FRAME(node), AX);
	} else {
		store(emitter, CX, IN_NEXT_FRAME(node), AX);
		store_constant(emitter, HAS_ENTERED, IN_NEXT_FRAME(entered), AX);
		put_frame_push(emitter, step, SPILLED(request));
		put_access(emitter, STORE_OPCODE, AX, (const void *)&forest->stack.top);
	}
	checkpoint(emitter, CALL_IS_UNCOUNTED, target, scratch);
	if (control->logs_calls)
		load(emitter, AX, IN_FRAME(node), AX);
	put_operation(emitter, true, 0xff, 0, offsetof(struct gp_cell, call.calls), DX,
		      NO_INDEX); /* incq */
	if (control->logs_calls) {
		checkpoint(emitter, CALL_IS_COUNTED, target, scratch);
		on_32_bits(emitter, LOAD_OPCODE, CX, IN_NODE(logged), AX);
		end_record(emitter);
	}
	checkpoint(emitter, AT_PC, target, scratch);
	put_access(emitter, 0xff, 0, &forest->clock.calls); /* incq */
	restore(emitter, scratch);
	emitter->own_entry = target;
	put_goto(emitter, target);
	emitter->own_entry = 0;
}

/* The other ways, and then the entries of timed nodes. Every 256th call that comes here makes a
 * request, which brings its entry up to date. */
static void put_other_ways(struct emitter *emitter, const struct step *step,
			   struct request *request, uint32_t is_found, struct ways_out *to_general)
{
	uint8_t *is_not, *is_due[SITE_WAYS + 1];

	for (unsigned way = 1; way < SITE_WAYS; way++) {
		put_way_check(emitter, request->site, way, request->site);
		is_not = leap(emitter, JNE_SHORT);
		on_32_bits(emitter, 0xfe, 1, IN_WAY(request->site, way, patience), CX); /* decb */
		is_due[way] = leap(emitter, JE_SHORT);
		add(emitter, CX, (int32_t)(way * sizeof(struct site_entry)), NO_INDEX);
		put_jump(emitter, is_found);
		land(emitter, is_not);
	}
	put_way_check(emitter, request->site, 0, request->site | SITE_IS_TIMED);
	is_not = leap(emitter, JNE_SHORT);
	on_32_bits(emitter, 0xfe, 1, IN_WAY(request->site, 0, patience), CX); /* decb */
	to_general->after_jumps[to_general->count++] = put_branch(emitter, JNE);
	land(emitter, is_not);
	for (unsigned way = 1; way < SITE_WAYS; way++)
		land(emitter, is_due[way]);
	put_request(emitter, step->pc, SPILLED(request), *request);
}

static __attribute__((noinline)) void put_quick_way(struct emitter *emitter,
						    const struct step *step,
						    struct request *request, uint64_t word,
						    uint64_t target)
{
	struct forest *forest = &emitter->cache->forest;
	struct ways_out to_general = { 0 };
	uint8_t *is_elsewhere;
	uint32_t is_found;

	request->retry = request->onward = spill(emitter, step->pc, SPILLED(request));
	if (word && step->instruction.flow < FLOW_JUMP_INDIRECT) {
		put_absolute_load(emitter, word);
		put_constant(emitter, CX, target);
		PUT(emitter, "\x48\x39\xc8"); /* cmp %rcx, %rax */
		to_general.after_jumps[to_general.count++] = put_branch(emitter, JNE);
	} else if (word) {
		/* This is no stub, so another target may be code that reads the flags. */
		put_absolute_load(emitter, word);
		put_constant(emitter, CX, -target);
		add(emitter, CX, 0, AX);
		is_elsewhere = leap(emitter, JRCXZ);
		put_number(emitter, JMP, 5);
		to_general.after_jumps[to_general.count++] = emitter->at;
		land(emitter, is_elsewhere);
	}
	if (control->logs_calls) {
		put_access(emitter, LOAD_OPCODE, CX, (const void *)&forest->log.head);
		put_access(emitter, 0x3b, CX, (const void *)&forest->log.touched); /* cmp */
		to_general.after_jumps[to_general.count++] = put_branch(emitter, JE);
		put_record_time(emitter);
	}
	put_absolute_load(emitter, (uintptr_t)&control->tick);
	put_access(emitter, 0x3b, AX, &forest->clock.tick); /* cmp */
	to_general.after_jumps[to_general.count++] = put_branch(emitter, JNE);
	put_access(emitter, LOAD_OPCODE, AX, (const void *)&forest->stack.top);
	load(emitter, CX, IN_FRAME(node), AX);
	put_way_check(emitter, request->site, 0, request->site);
	is_elsewhere = put_branch(emitter, JNE);
	is_found = here(emitter);
	put_transfer(emitter, step, request, target);

	checkpoint(emitter, AT_PC, step->pc, SPILLED(request));
	land_branch(emitter, is_elsewhere);
	put_other_ways(emitter, step, request, is_found, &to_general);
	while (to_general.count)
		land_branch(emitter, to_general.after_jumps[--to_general.count]);
	restore(emitter, SPILLED(request));
}

static void put_if_known(struct emitter *emitter, const struct step *step, struct request *request)
{
	struct soft_cache *cache = emitter->cache;
	bool is_indirect = step->instruction.flow >= FLOW_JUMP_INDIRECT;
	uint64_t word = word_of_call(cache, step), target = target_of(step);
	struct function_range callee;

	if (word ? read_safely(&target, word, sizeof(target)) != sizeof(target) : is_indirect)
		return;
	callee = function_around(target);
	cache->has_unbound_calls |= word && !callee.number;
	if (!is_entry_of(callee, target) || has_lost_probes(cache, callee.number) ||
	    (request->is_jump && callee.start == function_around(step->pc).start))
		return;
	/* A call of a stub passes no flags, wherever that leads. */
	if ((!word || is_indirect) &&
	    !flags_are_dead(cache, target, request->is_jump ? 0 : end_of(step)))
		return;
	request->site = ++cache->n_sites & ~SITE_IS_TIMED;
	request->callee = callee.number;
	put_quick_way(emitter, step, request, word, target);
}

/* The soft events would need the stubs' instructions counted. */
static bool may_be_quick(void)
{
	return !control->times_all_calls && !control->soft_cell_event;
}

void put_direct_call(struct emitter *emitter, const struct step *step, uint32_t caller)
{
	if (may_be_quick())
		put_if_known(emitter, step, &(struct request){ REQUEST_SITE, caller });
}

void put_direct_jump(struct emitter *emitter, const struct step *step)
{
	if (may_be_quick() && function_around(step->pc).number > GP_UNKNOWN_FUNCTION)
		put_if_known(emitter, step, &(struct request){ REQUEST_SITE, .is_jump = true });
}
