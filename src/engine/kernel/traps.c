#include "engine/kernel/traps.h"

#include "symbols/decode.h"
#include "symbols/signals.h"

#define MAX_SLID_INSTRUCTIONS 12

/* endbr64, or on arm64 any hint but the nop itself: these do nothing, and are still stepped. */
static bool is_landing_mark(const uint8_t *code)
{
	return GP_NATIVE_ISA->pushed_by_call ? code[0] == 0xf3 : code[0] != 0x1f || code[1] != 0x20;
}

enum trap kernel_trap_at(struct gp_object *object, uint64_t address)
{
	struct gp_instruction instruction;

	if (!gp_object_decode(object, address, &instruction))
		return TRAP_STEPPED;
	if (instruction.flow == GP_FLOW_RETURN)
		return TRAP_STEPPED_RETURN;
	if (instruction.emulated)
		return TRAP_EMULATED;
	return instruction.operation == GP_OP_NOP && !is_landing_mark(gp_object_bytes(
							     object, address, instruction.length))
		       ? TRAP_LONG_NOP
		       : TRAP_STEPPED;
}

uint64_t kernel_cheapest_entry(struct gp_object *object, uint64_t address)
{
	struct gp_instruction instruction;
	uint32_t arguments = 0;
	uint64_t at = address;

	for (size_t i = 0; i < G_N_ELEMENTS(GP_NATIVE_ISA->arguments); i++)
		arguments |= 1u << GP_NATIVE_ISA->arguments[i];
	for (int i = 0; i < MAX_SLID_INSTRUCTIONS && gp_object_decode(object, at, &instruction);
	     i++) {
		/* Never a call: see shadow_stack.h. */
		if (instruction.emulated && instruction.probeable &&
		    !gp_instruction_is_call(&instruction))
			return at;
		if (instruction.flow != GP_FLOW_NEXT || instruction.operation == GP_OP_SYSCALL ||
		    instruction.writes & arguments)
			break;
		at = gp_instruction_end(&instruction);
	}
	return address;
}

/* From a signal, so at any instruction: no return address may then change. */
static bool reads_stack_anywhere(const struct gp_plan *plan)
{
	for (unsigned i = 0; i < plan->known_objects->len; i++)
		if (gp_object_may_read_interrupted_stack(plan->known_objects->pdata[i]))
			return true;
	return false;
}

bool kernel_uses_return_probe(const struct gp_plan *plan, const struct gp_copy *copy)
{
	const struct gp_site *sites = (const struct gp_site *)copy->sites->data;

	if (copy->inlined || copy->go || plan->samples ||
	    !((copy->return_probe_safe && !reads_stack_anywhere(plan)) || plan->fast_returns))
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
