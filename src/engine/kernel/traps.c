#include "engine/kernel/traps.h"

#include "symbols/decode.h"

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
