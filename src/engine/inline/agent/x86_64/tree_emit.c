/*
 * None of this may change a flag, so every comparison is a `lea` that adds a number to the inverse
 * of another, and a `jrcxz`. A tick is in the top bits of the control file's word, and is added in:
 * a new one makes any comparison fail, with no branch of its own.
 *
 * A call is made with a real `call`, and a return with a real `ret`, so that the processor predicts
 * returns as it would in the program. The program's stack still gets the original address.
 */
#include "../patched_code.h"
#include "tree_pieces.h"

/* Leaves in %rdx how many ticks are new, in the top bits, less 1. */
static void put_tick_check(struct emitter *emitter)
{
	PUT(emitter, "\x48\xa1"); /* movabs TICK, %rax */
	put_number(emitter, (uintptr_t)&control->tick, 8);
	put_access(emitter, LOAD_OPCODE, DX, &emitter->cache->forest.clock.inverted_tick);
	add(emitter, DX, 0, AX);
}

static void put_soft_sum(struct emitter *emitter, unsigned kind)
{
	_Static_assert(TREE_COUNT_STRIPES == 2, "two are added up");
	put_access(emitter, LOAD_OPCODE, CX, &emitter->cache->counts[kind][0]);
	put_access(emitter, LOAD_OPCODE, DX, &emitter->cache->counts[kind][1]);
	add(emitter, DX, 0, CX);
}

/* The top frame's node gets what the soft events have counted since the last one got any. */
static void put_soft_giving(struct emitter *emitter, uint64_t pc, unsigned spilled)
{
	struct forest *forest = &emitter->cache->forest;

	if (!control->soft_cell_event)
		return;
	put_access(emitter, LOAD_OPCODE, AX, (const void *)&forest->stack.top);
	load(emitter, AX, IN_FRAME(node), AX);
	load(emitter, AX, IN_NODE(soft_cell), AX);
	for (unsigned kind = 0; kind < GP_SOFT_EVENTS; kind++) {
		int32_t sum =
			(int32_t)(offsetof(struct gp_cell, call.soft) + kind * sizeof(int64_t));

		if (!control->soft_events[kind])
			continue;
		put_soft_sum(emitter, kind);
		put_access(emitter, LOAD_OPCODE, CX, &forest->clock.soft_given[kind]);
		PUT(emitter, "\x48\xf7\xd1"); /* not %rcx */
		add(emitter, CX, 1, DX);
		load(emitter, DX, sum, AX);
		add(emitter, CX, 0, DX);
		store(emitter, CX, sum, AX);
		checkpoint(emitter, INSTRUCTIONS_ARE_GIVEN + kind, pc, spilled);
		put_soft_sum(emitter, kind);
		put_access(emitter, STORE_OPCODE, DX, &forest->clock.soft_given[kind]);
		checkpoint(emitter, AT_PC, pc, spilled);
	}
}

/* Leaves the child in %rax. Returns the jump that is taken then; else it goes on. */
static uint8_t *put_child_search(struct emitter *emitter, uint32_t function)
{
	uint8_t *next, *is_missing, *is_found;

	put_tick_check(emitter);
	put_access(emitter, LOAD_OPCODE, AX, (const void *)&emitter->cache->forest.stack.top);
	load(emitter, CX, IN_FRAME(entered), AX);
	load(emitter, AX, IN_FRAME(node), AX);
	add(emitter, DX, (int32_t)function + 2, CX);
	load(emitter, CX, IN_NODE(children_key), AX);
	add(emitter, DX, 0, CX);
	load(emitter, AX, IN_NODE(row), AX);
	load(emitter, CX, (int32_t)(slot_in_row(function) * sizeof(void *)), AX);
	next = emitter->at;
	is_missing = leap(emitter, JRCXZ);
	PUT(emitter, "\x48\x89\xc8"); /* mov %rcx, %rax */
	load(emitter, CX, IN_NODE(inverted_key), AX);
	add(emitter, CX, 0, DX);
	is_found = leap(emitter, JRCXZ);
	load(emitter, CX, IN_NODE(next_in_slot), AX);
	leap_back(emitter, JMP_SHORT, next);
	land(emitter, is_missing);
	return is_found;
}

void put_tree_entry(struct emitter *emitter, uint64_t pc, uint32_t function)
{
	struct forest *forest = &emitter->cache->forest;
	uint32_t start = spill(emitter, pc, LOOKUP_REGISTERS);
	uint8_t *is_full, *is_found, *is_timed;
	struct request *to_search, *to_time;

	put_soft_giving(emitter, pc, LOOKUP_REGISTERS);
	is_full = begin_record(emitter);
	is_found = put_child_search(emitter, function);
	land(emitter, is_full);
	to_search = put_request(emitter, pc, LOOKUP_REGISTERS,
				(struct request){ REQUEST_ENTRY, function, start });
	is_timed = emitter->at;
	to_time = put_request(emitter, pc, LOOKUP_REGISTERS,
			      (struct request){ REQUEST_TIMING, function, start });
	land(emitter, is_found);
	load(emitter, DX, IN_NODE(cell), AX);
	load(emitter, CX, offsetof(struct gp_cell, call.calls), DX);
	add(emitter, CX, 1, NO_INDEX);
	store(emitter, CX, offsetof(struct gp_cell, call.calls), DX);

	checkpoint(emitter, CALL_IS_COUNTED, pc, LOOKUP_REGISTERS);
	put_access(emitter, LOAD_OPCODE, DX, (const void *)&forest->stack.top);
	load(emitter, CX, IN_NODE(counts_for), AX);
	store(emitter, CX, IN_FRAME(node), DX);
	store_constant(emitter, HAS_ENTERED, IN_FRAME(entered), DX);
	if (control->logs_calls) {
		on_32_bits(emitter, LOAD_OPCODE, CX, IN_NODE(logged), AX);
		end_record(emitter);
	}

	checkpoint(emitter, AT_PC, pc, LOOKUP_REGISTERS);
	increment(emitter, &forest->clock.searches);
	on_32_bits(emitter, LOAD_OPCODE, CX, IN_NODE(is_untimed), AX);
	leap_back(emitter, JRCXZ, is_timed);
	restore(emitter, LOOKUP_REGISTERS);
	to_search->onward = to_time->onward = here(emitter);
}

/* Control also comes to an exit from outside the call, so it is left only if it is under way. */
static void put_inlined_exit(struct emitter *emitter, uint32_t id)
{
	uint8_t *is_under_way, *is_not;

	load(emitter, DX, IN_FRAME(node), AX);
	on_32_bits(emitter, LOAD_OPCODE, CX, IN_NODE(id), DX);
	on_32_bits(emitter, LEA_OPCODE, CX, -(int32_t)id, CX);
	is_under_way = leap(emitter, JRCXZ);
	is_not = leap(emitter, JMP_SHORT);
	land(emitter, is_under_way);
	load(emitter, DX, IN_NODE(parent), DX);
	store(emitter, DX, IN_FRAME(node), AX);
	land(emitter, is_not);
}

__attribute__((noinline)) void put_tree_borders(struct emitter *emitter, const struct step *step)
{
	const struct gp_inlined_border *border = step->borders.first;
	const struct gp_inlined_border *end = border + step->borders.count;

	if (!border->is_entry) {
		uint32_t start = spill(emitter, step->pc, LOOKUP_REGISTERS);
		uint8_t *has_no_tick;

		put_tick_check(emitter);
		put_operation(emitter, true, LEA_OPCODE, CX, 1, DX, NO_INDEX);
		has_no_tick = leap(emitter, JRCXZ);
		put_request(emitter, step->pc, LOOKUP_REGISTERS,
			    (struct request){ REQUEST_TICK, 0, start, start });
		land(emitter, has_no_tick);
		put_access(emitter, LOAD_OPCODE, AX,
			   (const void *)&emitter->cache->forest.stack.top);
		for (; border < end && !border->is_entry; border++)
			put_inlined_exit(emitter, border->id);
		put_tree_jump_count(emitter);
		restore(emitter, LOOKUP_REGISTERS);
	}
	for (; border < end; border++)
		put_tree_entry(emitter, step->pc, border->id);
	checkpoint(emitter, AT_PC, step->pc, 0);
}

/* Fills in the next frame's node, and leaves the top frame in %rax. */
static void put_caller_check(struct emitter *emitter, struct request request, uint64_t pc,
			     unsigned spilled)
{
	struct call_stack *stack = &emitter->cache->forest.stack;
	uint8_t *is_full, *is_right;

	put_access(emitter, LOAD_OPCODE, AX, (const void *)&stack->top);
	on_32_bits(emitter, LEA_OPCODE, CX,
		   (int32_t) - (uintptr_t)(stack->frames + MOST_FRAMES - 1), AX);
	/* Direct calls make no check, so the limit may have been passed by some frames. */
	PUT(emitter, "\x0f\xc9"	      /* bswap %ecx */
		     "\x0f\xb6\xc9"); /* movzbl %cl, %ecx */
	is_full = leap(emitter, JRCXZ);
	load(emitter, CX, IN_FRAME(node), AX);
	store(emitter, CX, IN_NEXT_FRAME(node), AX);
	store_constant(emitter, 0, IN_NEXT_FRAME(entered), AX);
	if (request.function > GP_UNKNOWN_FUNCTION) {
		on_32_bits(emitter, LOAD_OPCODE, CX, IN_NODE(function), CX);
		on_32_bits(emitter, LEA_OPCODE, CX, -(int32_t)request.function, CX);
	}
	is_right = leap(emitter, request.function > GP_UNKNOWN_FUNCTION ? JRCXZ : JMP_SHORT);
	land(emitter, is_full);
	put_request(emitter, pc, spilled, request)->onward = request.retry;
	land(emitter, is_right);
}

void put_frame_push(struct emitter *emitter, const struct step *step, unsigned spilled)
{
	int8_t owed[] = { emitter->owed[0], emitter->owed[1] };
	uint8_t *returned_to;

	PUT(emitter, "\xe8\0\0\0\0"); /* call past the next jump */
	returned_to = emitter->at;
	note_done(emitter, step);
	put_goto(emitter, end_of(step));
	writable(returned_to)[-4] = emitter->at - returned_to;

	emitter->owed[0] = owed[0];
	emitter->owed[1] = owed[1];
	checkpoint(emitter, AT_PC, step->pc, spilled);
	on_32_bits(emitter, 0x8f, 0, IN_NEXT_FRAME(code), AX); /* pop */
	put_constant(emitter, CX, end_of(step));
	PUT(emitter, "\x51"	      /* push %rcx */
		     "\x48\xf7\xd1"); /* not %rcx */
	store(emitter, CX, IN_NEXT_FRAME(inverted_return), AX);
	store(emitter, SP, IN_NEXT_FRAME(sp), AX);
	add(emitter, AX, FRAME_BYTES, NO_INDEX);
}

static __attribute__((noinline)) void put_call(struct emitter *emitter, const struct step *step,
					       uint32_t caller)
{
	struct soft_cache *cache = emitter->cache;
	bool is_indirect = step->instruction.flow == FLOW_CALL_INDIRECT;
	unsigned spilled = CALL_REGISTERS | (is_indirect ? LOOKUP_REGISTERS : 0);
	uint32_t start = spill(emitter, step->pc, spilled);

	if (is_indirect) {
		put_target(emitter, step);
		put_access(emitter, STORE_OPCODE, AX, &cache->pc);
	}
	put_caller_check(emitter, (struct request){ REQUEST_CALL, caller, start }, step->pc,
			 spilled);
	put_frame_push(emitter, step, spilled);
	put_access(emitter, STORE_OPCODE, AX, (const void *)&cache->forest.stack.top);

	note_done(emitter, step);
	if (is_indirect) {
		checkpoint(emitter, AT_CACHE_PC, 0, LOOKUP_REGISTERS);
		put_access(emitter, LOAD_OPCODE, AX, &cache->pc);
		put_lookup(emitter, true);
		return;
	}
	checkpoint(emitter, AT_PC, target_of(step), spilled & ~(1U << SP));
	restore(emitter, spilled);
	put_goto(emitter, target_of(step));
}

static __attribute__((noinline)) void put_return(struct emitter *emitter, const struct step *step)
{
	const unsigned spilled = LOOKUP_REGISTERS | 1U << SP;
	struct call_stack *stack = &emitter->cache->forest.stack;
	uint32_t start = spill(emitter, step->pc, spilled);
	uint8_t *is_full, *matches;
	struct request *request;

	put_soft_giving(emitter, step->pc, spilled);
	is_full = begin_record(emitter);
	put_tick_check(emitter);
	put_access(emitter, LOAD_OPCODE, AX, (const void *)&stack->top);
	load(emitter, CX, IN_FRAME(inverted_return), AX);
	add(emitter, DX, 2, CX);
	load(emitter, CX, 0, SP);
	add(emitter, CX, 0, DX);
	matches = leap(emitter, JRCXZ);
	land(emitter, is_full);
	request = put_request(emitter, step->pc, spilled,
			      (struct request){ REQUEST_RETURN, 0, start });
	land(emitter, matches);
	if (control->logs_calls) {
		load(emitter, CX, IN_FRAME(node), AX);
		on_32_bits(emitter, LOAD_OPCODE, CX, IN_NODE(logged), CX);
		on_32_bits(emitter, LEA_OPCODE, CX, GP_LOG_RETURN, CX);
		end_record(emitter);
	}
	on_32_bits(emitter, 0xff, 6, IN_FRAME(code), AX); /* push */
	add(emitter, AX, -FRAME_BYTES, NO_INDEX);
	put_access(emitter, STORE_OPCODE, AX, (const void *)&stack->top);

	checkpoint(emitter, FRAME_IS_POPPED, step->pc, spilled);
	restore(emitter, spilled);
	PUT(emitter, "\xc2\x08\x00"); /* ret $8, which also takes the program's own address off */

	request->onward = here(emitter);
	checkpoint(emitter, AT_PC, step->pc, 0);
	put_indirect(emitter, step);
}

static bool is_in_unprobed(const struct emitter *emitter, uint64_t pc)
{
	return emitter->cache->forest.budget.n_unprobed &&
	       has_lost_probes(emitter->cache, function_around(pc).number);
}

__attribute__((noinline)) bool put_tree_step(struct emitter *emitter, const struct step *step)
{
	enum flow flow = step->instruction.flow;
	struct moved moved = flow >= FLOW_JUMP ? moved_to(step->pc) : (struct moved){ 0 };
	bool is_call = flow == FLOW_CALL || flow == FLOW_CALL_INDIRECT;
	bool is_moved_call = moved.pushed_at && step->pc == moved.copy + moved.pushed_at;
	uint32_t caller =
		is_call || is_moved_call ? function_around(moved.original ?: step->pc).number : 0;

	/* A trampoline's own call is of a probe, which does not come back into the translation. */
	if (is_call && !step->counts)
		return false;
	if (flow == FLOW_CALL && is_in_unprobed(emitter, target_of(step)))
		return false;
	if (is_call && caller == GP_UNKNOWN_FUNCTION)
		put_tree_entry(emitter, step->pc, caller);
	if (is_call) {
		if (caller != GP_UNKNOWN_FUNCTION)
			put_direct_call(emitter, step, caller);
		put_call(emitter, step, caller);
	} else if (is_moved_call) {
		uint32_t start = here(emitter);

		put_request(emitter, step->pc, 0,
			    (struct request){ REQUEST_MOVED_CALL, caller, start })
			->onward = start + 5;
	} else if ((flow == FLOW_JUMP || flow == FLOW_JUMP_INDIRECT) && step->counts &&
		   !moved.original) {
		put_direct_jump(emitter, step);
	} else if (flow == FLOW_RETURN && !step->instruction.operand) {
		if (is_in_unprobed(emitter, step->pc))
			put_frameless_return(emitter, step);
		put_return(emitter, step);
		return true;
	} else if (flow == FLOW_RETURN) {
		uint32_t start = here(emitter);

		put_request(emitter, step->pc, 0,
			    (struct request){ REQUEST_POPPING_RETURN, 0, start })
			->onward = start + 5;
	}
	return is_call;
}

void put_tree_jump_count(struct emitter *emitter)
{
	increment(emitter, &emitter->cache->forest.clock.jumps);
}

/* The dispatcher takes the counts as they are, so what a block has added in advance comes off. */
static void put_owed(struct emitter *emitter, const struct planned_request *planned, int sign)
{
	for (unsigned event = 0; event < GP_SOFT_EVENTS; event++)
		put_count(emitter, AT_PC, planned->pc, event, (int8_t)(sign * planned->owed[event]),
			  true);
}

/* Returns where the dispatcher goes, to come to `offset`. */
static uint32_t put_way_back(struct emitter *emitter, const struct planned_request *planned,
			     uint32_t offset)
{
	uint32_t start = here(emitter);

	if (!planned->owed[0] || !(control->soft_events[0] | control->soft_events[1]))
		return offset;
	emitter->owed[0] = emitter->owed[1] = 0;
	put_owed(emitter, planned, -1);
	checkpoint(emitter, AT_PC, planned->pc, 0);
	put_jump(emitter, offset);
	return start;
}

__attribute__((noinline)) void put_tree_requests(struct emitter *emitter)
{
	for (unsigned i = 0; i < emitter->n_requests; i++) {
		struct planned_request *planned = &emitter->cache->requests[i];
		uint32_t data, distance;

		planned->request.retry = put_way_back(emitter, planned, planned->request.retry);
		planned->request.onward = put_way_back(emitter, planned, planned->request.onward);
		put_number(emitter, 0, -here(emitter) % _Alignof(struct request));
		data = here(emitter);
		put_bytes(emitter, &planned->request, sizeof(planned->request));
		distance = here(emitter) - (planned->field + 4);
		memcpy(writable(in_cache(emitter->cache, planned->field)), &distance, 4);
		emitter->owed[0] = planned->owed[0];
		emitter->owed[1] = planned->owed[1];
		checkpoint(emitter, AT_PC, planned->pc, planned->spilled);
		restore(emitter, planned->spilled);
		put_owed(emitter, planned, 1);
		put_exit(emitter, planned->pc, data | LINK_IS_REQUEST);
	}
}
