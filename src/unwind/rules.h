/* How to get from a frame to its caller's, at one address: call frame information, digested. */
#pragma once

#include "symbols/eh_frame.h"
#include "unwind/unwind.h"

/* A frame's registers, and the stack copy that they point into. */
struct gp_unwind_state {
	uint64_t registers[GP_UNWIND_REGISTERS];
	uint64_t known;
	uint64_t stack_start;
	const uint8_t *stack;
	size_t stack_size;
	unsigned word_bytes;
};

bool gp_unwind_read(const struct gp_unwind_state *state, uint64_t address, uint64_t *value);

struct gp_unwind_rule {
	enum {
		GP_RULE_AT_CFA,	    /* saved at the frame's address + offset: nearly all of them */
		GP_RULE_REGISTER,   /* the value of register `base` + offset */
		GP_RULE_EXPRESSION, /* the value that `ops` compute */
		GP_RULE_AT_EXPRESSION, /* saved where `ops` compute */
	} kind;
	uint8_t target, base;
	uint16_t n_ops;
	int64_t offset;
	const Dwarf_Op *ops; /* the object's */
};

struct gp_unwind_rules {
	struct gp_unwind_rule cfa;
	uint8_t return_register;
	bool outermost;
	bool is_signal; /* the "caller" was interrupted, so its address is no return address */
	uint8_t n_saved;
	struct gp_unwind_rule saved[];
};

/* To g_free(); NULL where the object has no usable rules for the address. */
struct gp_unwind_rules *gp_unwind_rules_at(struct gp_object *object, uint64_t address,
					   unsigned n_registers);

/* Replaces the saved registers by the caller's. The stack pointer is left to the caller of this. */
bool gp_unwind_rules_apply(const struct gp_unwind_rules *rules, struct gp_unwind_state *state,
			   uint64_t *cfa);
