/*
 * Catching a return at the jumps that lead to its epilogue. On x86-64 the kernel single-steps a
 * probed `ret`, which takes a second and slower trap, but it emulates a jump.
 *
 *		jne fail	probed: if it is not taken, the call is as good as over
 *		add $72, %rsp
 *		pop %rbx
 *		ret		not probed
 */
#pragma once

#include "gate/operand.h"
#include "symbols/object.h"

/* x86's own numbers for the conditions of a jump, and one more. */
#define GP_CONDITION_ALWAYS 16

struct gp_epilogue_entry {
	uint64_t address;	 /* of the jump */
	uint8_t condition;	 /* on which it leads to the `ret` */
	uint8_t instructions;	 /* from the jump to the `ret`, both included */
	struct gp_operand frame; /* at the jump, what the stack pointer will be at the `ret` */
};

#define GP_MAX_EPILOGUE_ENTRIES 8

struct gp_epilogue {
	uint64_t start; /* it runs from here to the `ret` */
	bool sets_result;
	unsigned n_entries, n_conditional;
	struct gp_epilogue_entry entries[GP_MAX_EPILOGUE_ENTRIES];
};

/*
 * Finds every way to the `ret` at `address`. False unless each is a jump that is in no loop,
 * followed by a few instructions that only restore the stack and set registers.
 */
bool gp_locate_epilogue(struct gp_object *object, uint64_t address, struct gp_epilogue *out);
