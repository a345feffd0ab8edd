/* Where a value is at a site. Freestanding: BPF and the agent include it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum gp_operand_kind {
	GP_OPERAND_NONE,     /* the value is not available there */
	GP_OPERAND_CONSTANT, /* offset */
	GP_OPERAND_REGISTER, /* reg + offset */
	GP_OPERAND_MEMORY,   /* the `size` bytes at reg + index * scale + offset */
};

/* Registers have their DWARF numbers. The kernel engine renumbers its copy by struct pt_regs. */
struct gp_operand {
	enum gp_operand_kind kind;
	uint8_t reg, index, scale; /* a scale of 0: no index */
	uint8_t size;		   /* 0: a whole register */
	bool is_signed;
	int64_t offset;
};

/* As an operand's register: the address of the site itself. */
#define GP_REGISTER_SITE 255

#define GP_ARGUMENTS 6
#define GP_FRAME_OPERAND GP_ARGUMENTS
#define GP_COROUTINE_OPERAND (GP_ARGUMENTS + 1)

/* All that an engine can read at one site: the arguments, the frame and the coroutine. */
struct gp_operands {
	struct gp_operand at[GP_COROUTINE_OPERAND + 1];
	uint64_t program; /* the engine's own number for the site's program; or 0 */
};
