/* One machine instruction, described in the same terms on every architecture. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum gp_flow {
	GP_FLOW_NEXT,
	GP_FLOW_BRANCH, /* to `target` or on to the next */
	GP_FLOW_JUMP,
	GP_FLOW_JUMP_INDIRECT,
	GP_FLOW_CALL,
	GP_FLOW_CALL_INDIRECT,
	GP_FLOW_RETURN,
	GP_FLOW_STOP, /* a trap: control goes no further */
};

/* The few operations that jump tables, stack switches and prologues are recognised by. */
enum gp_operation {
	GP_OP_OTHER,
	GP_OP_NOP,
	GP_OP_MOVE,    /* destination = source */
	GP_OP_LOAD,    /* destination = what is at the memory operand */
	GP_OP_ADDRESS, /* destination = the memory operand's address */
	GP_OP_ADD,     /* destination = source + index */
	GP_OP_SYSCALL,
	GP_OP_LOAD_EXCLUSIVE,
	GP_OP_STORE_EXCLUSIVE,
};

#define GP_NO_REGISTER 254
#define GP_LONGEST_INSTRUCTION 15

/* Registers are the general ones, by DWARF number; a set has bit 1 << number. */
struct gp_instruction {
	uint64_t address;
	uint64_t target; /* of a direct branch, jump or call */
	/* The memory operand. With no base, the displacement is an address (PC-relative too). */
	int64_t displacement;
	uint32_t reads, writes;
	uint8_t length;
	uint8_t flow;	   /* enum gp_flow */
	uint8_t operation; /* enum gp_operation */
	/* `source` is also the register that an indirect jump or call goes through. */
	uint8_t destination, source;
	uint8_t base, index, scale, access_size;
	bool has_memory : 1;
	bool pc_relative : 1; /* the memory operand */
	bool is_page : 1;     /* arm64: it computes only the page of an address */
	bool stores : 1;      /* to the memory operand */
	bool may_fault : 1;
	bool is_vector : 1; /* x86-64: it computes several values at once */
	bool emulated : 1;  /* by uprobes, on every supported kernel */
	/* False where uprobes refuse it, or would run it wrongly. */
	bool probeable : 1;
};

struct gp_isa {
	const char *name;
	uint8_t registers; /* how many general ones */
	uint8_t stack_pointer, frame_pointer;
	uint8_t link_register;	/* GP_NO_REGISTER where a call pushes */
	uint8_t pushed_by_call; /* in bytes */
	bool pages;		/* an address is built in two steps: its page, then the rest */
	uint8_t arguments[6], go_arguments[6];
	uint8_t go_descriptor; /* Go's code keeps the running goroutine's there */

	/* False where the bytes are no instruction. */
	bool (*decode)(const uint8_t *code, size_t size, uint64_t address,
		       struct gp_instruction *out);
	/* As objdump would show it, near enough. */
	void (*format)(const uint8_t *code, size_t size, uint64_t address, char *text,
		       size_t text_size);
	/*
	 * Calls `found` for every far jump or call that could start at any byte of `code`, without
	 * decoding: a superset of the real ones. `near_reach` is how far the others go.
	 */
	void (*scan_far_jumps)(const uint8_t *code, size_t size, uint64_t address,
			       void (*found)(void *context, uint64_t target), void *context);
	unsigned near_reach;
	/* The DWARF number of a register as the assembler spells it, or GP_NO_REGISTER. */
	uint8_t (*register_named)(const char *name);
};

extern const struct gp_isa gp_isa_x86_64, gp_isa_arm64;

#ifdef __aarch64__
#define GP_NATIVE_ISA (&gp_isa_arm64)
#else
#define GP_NATIVE_ISA (&gp_isa_x86_64)
#endif

static inline uint64_t gp_instruction_end(const struct gp_instruction *instruction)
{
	return instruction->address + instruction->length;
}

static inline bool gp_instruction_is_call(const struct gp_instruction *instruction)
{
	return instruction->flow == GP_FLOW_CALL || instruction->flow == GP_FLOW_CALL_INDIRECT;
}

static inline bool gp_instruction_jumps_directly(const struct gp_instruction *instruction)
{
	return instruction->flow == GP_FLOW_BRANCH || instruction->flow == GP_FLOW_JUMP;
}

static inline bool gp_instruction_falls_through(const struct gp_instruction *instruction)
{
	return instruction->flow == GP_FLOW_NEXT || instruction->flow == GP_FLOW_BRANCH ||
	       gp_instruction_is_call(instruction);
}
