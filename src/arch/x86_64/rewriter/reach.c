/*
 * Three things can be known of an indirect jump without its table. One that follows a change of
 * stack (longjmp, an unwinder) goes to a return address or a landing pad. One to a label plus an
 * unsigned number goes no lower than the label. And any other leaves the stack as it is, so it
 * goes only to instructions whose frame is described as its own is.
 */
#include "arch/x86_64/rewriter/reach.h"

#include "symbols/eh_frame.h"

#include <Zydis/Zydis.h>
#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

#define STACK_POINTER 7
#define REGISTERS 16
#define LOOK_BACK 24

struct gp_frame_rule gp_frame_rule_at(struct gp_object *object, uint64_t address)
{
	Dwarf_Frame *frame = gp_object_frame_at(object, address);
	struct gp_frame_rule rule = { .described = frame != NULL };
	Dwarf_Op *operations;
	size_t count;

	if (frame && !dwarf_frame_cfa(frame, &operations, &count) && count == 1 &&
	    operations->atom == DW_OP_bregx)
		rule = (struct gp_frame_rule){ true, true, operations->number,
					       operations->number2 };
	free(frame);
	return rule;
}

static bool is_jumped_to(const struct gp_body *body, const struct gp_instruction *instruction)
{
	for (size_t i = 0; i < body->count; i++)
		if (gp_instruction_jumps_directly(&body->instructions[i]) &&
		    body->instructions[i].target == instruction->address)
			return true;
	return false;
}

/* The instruction before `at` that surely gave a register its value; or NULL. */
static const struct gp_instruction *writer(const struct gp_body *body,
					   const struct gp_instruction *at, uint8_t reg)
{
	for (int steps = 0; reg < REGISTERS && at > body->instructions && steps < LOOK_BACK;
	     steps++) {
		if (is_jumped_to(body, at) || !gp_instruction_falls_through(--at) ||
		    gp_instruction_is_call(at))
			break;
		if (at->writes & 1U << reg)
			return at;
	}
	return NULL;
}

static bool changes_stack(const struct gp_body *body, const struct gp_instruction *jump)
{
	const struct gp_instruction *at = jump;

	while ((at = writer(body, at, STACK_POINTER)))
		if (at->destination == STACK_POINTER &&
		    (at->operation == GP_OP_LOAD || at->operation == GP_OP_MOVE))
			return true;
	return false;
}

/* Writing half a register clears the other half. */
static bool is_unsigned(struct gp_object *object, const struct gp_instruction *instruction)
{
	ZydisDecodedInstruction raw;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	return ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
		       &decoder, NULL,
		       gp_object_bytes(object, instruction->address, instruction->length),
		       instruction->length, &raw)) &&
	       raw.operand_width == 32;
}

static uint64_t lowest_target(struct gp_object *object, const struct gp_body *body,
			      const struct gp_instruction *jump)
{
	const struct gp_instruction *sum =
		jump->has_memory ? NULL : writer(body, jump, jump->source);

	for (int turn = 0; sum && sum->operation == GP_OP_ADD && turn < 2; turn++) {
		const struct gp_instruction *label =
			writer(body, sum, turn ? sum->source : sum->index);
		const struct gp_instruction *term =
			writer(body, sum, turn ? sum->index : sum->source);

		if (label && label->operation == GP_OP_ADDRESS && label->pc_relative && term &&
		    is_unsigned(object, term))
			return label->displacement;
	}
	return 0;
}

static bool is_tail_call(const struct gp_body *body, const struct gp_instruction *jump)
{
	for (unsigned i = 0; i < body->tails->len; i++)
		if (g_array_index(body->tails, uint64_t, i) == jump->address)
			return true;
	return false;
}

/* Code that no known way leads to: what was taken for a tail call may be a switch after all. */
static bool has_orphans(const struct gp_body *body, const bool *pinned)
{
	g_autofree bool *jumped_to = g_new0(bool, body->count);
	bool reached = true;

	for (size_t i = 0; i < body->count; i++) {
		const struct gp_instruction *at = &body->instructions[i];
		const struct gp_instruction *target =
			gp_instruction_jumps_directly(at) ? gp_body_find(body, at->target) : NULL;

		if (target)
			jumped_to[target - body->instructions] = true;
	}
	for (size_t i = 0; i < body->count; i++) {
		const struct gp_instruction *at = &body->instructions[i];

		reached |= pinned[i] || jumped_to[i];
		if (!reached && at->operation != GP_OP_NOP && at->flow != GP_FLOW_STOP)
			return true;
		reached &= gp_instruction_falls_through(at);
	}
	return false;
}

/* Whether it had anything to pin. */
static bool pin_for_jumps(struct gp_object *object, const struct gp_body *body, bool *pinned)
{
	struct gp_frame_rule shared = { 0 };
	uint64_t lowest = UINT64_MAX;

	for (size_t i = 0; i < body->count; i++) {
		const struct gp_instruction *jump = &body->instructions[i];
		struct gp_frame_rule rule;

		if (jump->flow != GP_FLOW_JUMP_INDIRECT || is_tail_call(body, jump) ||
		    changes_stack(body, jump))
			continue;
		rule = gp_frame_rule_at(object, jump->address);
		rule.simple &= lowest == UINT64_MAX || gp_frame_rules_equal(rule, shared);
		shared = rule;
		lowest = MIN(lowest, lowest_target(object, body, jump));
	}
	for (size_t i = 0; i < body->count; i++) {
		struct gp_frame_rule rule;

		if (pinned[i] || body->instructions[i].address < lowest)
			continue;
		rule = shared.simple ? gp_frame_rule_at(object, body->instructions[i].address)
				     : shared;
		pinned[i] = !rule.simple || gp_frame_rules_equal(rule, shared);
	}
	return lowest != UINT64_MAX;
}

bool gp_reach_pin(struct gp_object *object, const struct gp_body *body, bool *pinned)
{
	struct gp_body as_if_known = *body;

	/* With a table of landing pads, the uncertainty may be about that. */
	as_if_known.cases_unknown &= body->function->lsda != 0;
	if (!gp_body_pinned(object, &as_if_known, pinned)) {
		memset(pinned, true, body->count * sizeof(*pinned));
		return false;
	}
	if (body->tails->len && has_orphans(body, pinned)) {
		g_autoptr(GArray) none = g_array_new(FALSE, FALSE, sizeof(uint64_t));

		as_if_known.tails = none;
		return !pin_for_jumps(object, &as_if_known, pinned);
	}
	return !body->cases_unknown || !pin_for_jumps(object, body, pinned);
}
