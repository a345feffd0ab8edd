#include "locate/epilogue.h"

#include "locate/graph.h"

#include <string.h>

#define LONGEST_EPILOGUE 16
#define RESULT_REGISTER 0

/* Into any register but the stack pointer. */
static bool is_pop(const uint8_t *code, unsigned length)
{
	if (length == 2 && code[0] == 0x41)
		return (code[1] & 0xf8) == 0x58;
	return length == 1 && (code[0] & 0xf8) == 0x58 && code[0] != 0x5c;
}

/* add $N, %rsp */
static bool adds_to_stack(const uint8_t *code, unsigned length, int32_t *amount)
{
	if (length == 4 && !memcmp(code, "\x48\x83\xc4", 3))
		*amount = code[3] < 0x80 ? code[3] : code[3] - 0x100;
	else if (length == 7 && !memcmp(code, "\x48\x81\xc4", 3))
		memcpy(amount, code + 3, sizeof(*amount));
	else
		return false;
	return true;
}

/* It takes no time to speak of, and cannot fault: at most it reloads a register from the frame. */
static bool is_trivial(const struct gp_isa *isa, const struct gp_instruction *at)
{
	if (at->operation == GP_OP_NOP)
		return true;
	if (at->operation == GP_OP_LOAD && at->index == GP_NO_REGISTER &&
	    at->base == isa->stack_pointer)
		return true;
	return !at->may_fault && !at->stores && at->operation != GP_OP_SYSCALL &&
	       __builtin_popcount(at->writes) == 1;
}

/*
 * `frame` holds after the instruction, and is rewritten to hold before it. Returns false if the
 * instruction is no part of an epilogue.
 */
static bool step_back(struct gp_object *object, const struct gp_instruction *at,
		      struct gp_operand *frame)
{
	const struct gp_isa *isa = gp_object_isa(object);
	const uint8_t *code = gp_object_bytes(object, at->address, at->length);
	int32_t amount = sizeof(uint64_t);

	if (frame->reg != isa->stack_pointer || !(at->writes & 1U << frame->reg))
		return !(at->writes & 1U << frame->reg) && is_trivial(isa, at);
	if (is_pop(code, at->length) || adds_to_stack(code, at->length, &amount)) {
		frame->offset += amount;
	} else if (at->length == 1 && code[0] == 0xc9) { /* leave */
		frame->reg = isa->frame_pointer;
		frame->offset += amount;
	} else if (at->operation == GP_OP_ADDRESS && at->base == isa->frame_pointer &&
		   at->index == GP_NO_REGISTER) {
		frame->reg = isa->frame_pointer;
		frame->offset += at->displacement;
	} else {
		return false;
	}
	return true;
}

static bool is_in_loop(const struct gp_graph *graph, uint64_t address)
{
	unsigned start = gp_graph_node(graph, address);
	g_autofree bool *seen = g_new0(bool, graph->count);
	g_autoptr(GArray) reached = GP_ARRAY_OF(unsigned);

	if (start == GP_NO_NODE)
		return true;
	g_array_append_val(reached, start);
	for (unsigned i = 0; i < reached->len && !seen[start]; i++) {
		unsigned node = g_array_index(reached, unsigned, i);

		GP_EACH_SUCCESSOR(next, graph, node) {
			if (!seen[*next])
				g_array_append_vals(reached, next, 1);
			seen[*next] = true;
		}
	}
	return seen[start];
}

static bool add_entry(struct gp_object *object, const struct gp_instruction *jump, bool taken,
		      struct gp_epilogue_entry entry, struct gp_epilogue *epilogue)
{
	const uint8_t *code = gp_object_bytes(object, jump->address, jump->length);
	uint8_t opcode = code[code[0] == 0x0f];

	if (!jump->emulated || !jump->probeable || epilogue->n_entries == GP_MAX_EPILOGUE_ENTRIES)
		return false;
	entry.address = jump->address;
	entry.condition = GP_CONDITION_ALWAYS;
	entry.instructions++;
	if (jump->flow == GP_FLOW_BRANCH) {
		const struct gp_graph *graph = gp_graph_at(object, jump->address);

		if ((opcode & 0xf0) != (code[0] == 0x0f ? 0x80 : 0x70) || !graph || !graph->whole ||
		    is_in_loop(graph, jump->address))
			return false;
		/* The lowest bit negates a condition. */
		entry.condition = (opcode & 0xf) ^ !taken;
		epilogue->n_conditional++;
	}
	epilogue->entries[epilogue->n_entries++] = entry;
	return true;
}

static bool add_jumps_to(struct gp_object *object, const struct gp_body *body, uint64_t target,
			 struct gp_epilogue_entry entry, struct gp_epilogue *epilogue)
{
	for (const struct gp_instruction *at = body->instructions;
	     at < body->instructions + body->count; at++) {
		if (at->target != target || at->flow == GP_FLOW_NEXT)
			continue;
		if (!gp_instruction_jumps_directly(at) ||
		    !add_entry(object, at, true, entry, epilogue))
			return false;
	}
	return true;
}

bool gp_locate_epilogue(struct gp_object *object, uint64_t address, struct gp_epilogue *out)
{
	struct gp_function *function = gp_function_at(object, address);
	struct gp_epilogue_entry entry = {
		.frame = { .kind = GP_OPERAND_REGISTER, .reg = gp_isa_x86_64.stack_pointer },
	};
	g_autoptr(gp_body) body = NULL;
	g_autofree bool *pinned = NULL;

	if (!function || gp_object_isa(object) != &gp_isa_x86_64)
		return false;
	body = gp_body_new(object, function);
	pinned = g_new0(bool, body->count);
	if (!body->whole || !gp_body_pinned(object, body, pinned))
		return false;
	*out = (struct gp_epilogue){ 0 };
	for (const struct gp_instruction *at = gp_body_find(body, address);
	     at && at > body->instructions && entry.instructions++ < LONGEST_EPILOGUE; at--) {
		const struct gp_instruction *before = at - 1;

		out->start = at->address;
		if (pinned[at - body->instructions] ||
		    !add_jumps_to(object, body, at->address, entry, out))
			return false;
		if (!gp_instruction_falls_through(before))
			return out->n_entries > 0;
		if (before->flow == GP_FLOW_BRANCH)
			return add_entry(object, before, false, entry, out);
		if (before->flow != GP_FLOW_NEXT || !step_back(object, before, &entry.frame))
			return false;
		out->sets_result |= before->writes & 1U << RESULT_REGISTER;
	}
	return false;
}
