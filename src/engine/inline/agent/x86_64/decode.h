/* As much of an instruction as it takes to copy it elsewhere. The agent cannot link to Zydis. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define LONGEST_INSTRUCTION 15

enum flow {
	FLOW_ON,
	FLOW_SYSTEM_CALL,
	FLOW_BRANCH, /* this and all that follow count as branches */
	FLOW_LOOP,   /* jrcxz and the loops, which have no long form */
	FLOW_JUMP,
	FLOW_CALL,
	FLOW_JUMP_INDIRECT,
	FLOW_CALL_INDIRECT,
	FLOW_RETURN,
};

struct instruction {
	uint8_t bytes[LONGEST_INSTRUCTION + 1];
	uint8_t length;
	uint8_t flow; /* enum flow */
	uint8_t opcode;
	uint8_t modrm_at;     /* 0 if it has none */
	uint8_t rex, rex_at;  /* 0 if it has none */
	uint8_t vex_b_at;     /* the byte of a VEX or EVEX prefix that extends the base; or 0 */
	uint8_t vex_register; /* the low bits of the register that such a prefix names */
	uint8_t segment;      /* the prefix for %fs or %gs; or 0 */
	bool short_address;   /* it has the prefix 0x67 */
	bool is_relative;     /* its memory operand is relative to %rip */
	bool is_lea;
	bool sets_flags;  /* it writes all the arithmetic flags, and reads none */
	bool reads_flags; /* it may read some of them */
	/* The distance to a branch's target or a relative operand, or what a `ret` pops. */
	int32_t operand;
};

/* `size` bytes can be read at `code`. False for what is invalid, or cannot run elsewhere. */
__attribute__((visibility("hidden"))) bool decode(const uint8_t *code, uint64_t size,
						  struct instruction *out);
