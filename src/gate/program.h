/*
 * The program that works out a span's values, such as `req->peer.port`. Freestanding: BPF and the
 * agent include it.
 *
 * It is a straight list of steps on a small stack, made by values/compile.c for one site. An engine
 * fetches what a step needs from the target, and leaves the rest to gp_step_run(). A failed read
 * spoils only the value that is being worked out, whose slot then stays unreadable.
 */
#pragma once

#include "gate/predicate.h"
#include "gate/soft_float.h"

#define GP_MAX_STEPS 1024
#define GP_STACK_DEPTH 6

/* As a step's register, this and the numbers above it are the floating-point registers. */
#define GP_FIRST_FLOAT_REGISTER 128
#define GP_FLOAT_REGISTERS 16

enum gp_step_op {
	/* These push a word, plus `number`. The engine fetches it for all but the first two. */
	GP_STEP_CONSTANT,
	GP_STEP_COPY,	  /* the top */
	GP_STEP_REGISTER, /* `reg`, numbered as in struct gp_operand */
	GP_STEP_RESULT,
	GP_STEP_RECORD, /* the address of the tracepoint's record */
	GP_STEP_THREAD_POINTER,
	GP_STEP_PROGRAM_CODE, /* the address of the program's first executable segment */
	GP_STEP_TASK,	      /* the kernel's `current` */
	GP_STEP_FAIL,	      /* stands for a register that the engine cannot read */
	/* These replace the top. */
	GP_STEP_LOAD, /* `size` bytes at the top plus `number`, which the engine fetches */
	GP_STEP_EXTEND,
	GP_STEP_WIDEN, /* a float to a double */
	/* These replace the top two. */
	GP_STEP_ADD,
	GP_STEP_MULTIPLY,
	GP_STEP_AND,
	GP_STEP_OR,
	GP_STEP_XOR,
	GP_STEP_SHIFT_LEFT,
	GP_STEP_SHIFT_RIGHT,
	GP_STEP_BELOW, /* 1 or 0, unsigned */
	/* These do too, and can fail. */
	GP_STEP_REQUIRE, /* keeps the first, unless the second is 0 */
	GP_STEP_DIVIDE,
	GP_STEP_REMAINDER,
	GP_STEP_FLOAT, /* `reg` is an enum gp_float_operation; the engine runs it:
			* gp_float_calculate()
			*/
	/* These end the value of the slot `reg`. */
	GP_STEP_KEEP,
	GP_STEP_KEEP_TEXT, /* an address and then a greatest length, for the string `number` */
	GP_STEP_END,	   /* only in the kernel engine's table, after each program */
};

struct gp_step {
	uint8_t op;
	uint8_t reg; /* of a load: whether it surely reads the kernel's memory */
	uint8_t size, is_signed;
	uint32_t unused;
	uint64_t number;
};

/* Once it is made, only the steps in use are kept. */
struct gp_value_program {
	uint64_t count;
	struct gp_step steps[GP_MAX_STEPS];
};

GP_INLINE uint64_t gp_program_bytes(const struct gp_value_program *program)
{
	return sizeof(program->count) + program->count * sizeof(program->steps[0]);
}

/*
 * The top of the stack is first, so that no step indexes it: BPF's verifier need prove nothing, and
 * the agent keeps it in registers.
 */
struct gp_evaluation {
	unsigned long long stack[GP_STACK_DEPTH];
	unsigned long long failed;
};

/* The bits of the double that equals a float. Neither engine may use the floating-point unit. */
GP_INLINE uint64_t gp_widen_float(uint64_t bits)
{
	uint64_t sign = (bits >> 31 & 1) << 63, fraction = bits & 0x7fffff;
	uint64_t exponent = bits >> 23 & 0xff;

	if (exponent == 0xff)
		return sign | 0x7ffULL << 52 | fraction << 29;
	if (!exponent && !fraction)
		return sign;
	if (!exponent) {
		exponent = 1;
		for (unsigned shift = 16; shift; shift /= 2) {
			if (!(fraction >> (24 - shift))) {
				fraction <<= shift;
				exponent -= shift;
			}
		}
	}
	return sign | (exponent + 1023 - 127) << 52 | (fraction & 0x7fffff) << 29;
}

GP_INLINE uint64_t gp_combine(unsigned op, uint64_t left, uint64_t right, bool is_signed)
{
	switch (op) {
	case GP_STEP_ADD:
		return left + right;
	case GP_STEP_MULTIPLY:
		return left * right;
	case GP_STEP_AND:
		return left & right;
	case GP_STEP_OR:
		return left | right;
	case GP_STEP_XOR:
		return left ^ right;
	case GP_STEP_SHIFT_LEFT:
		return left << (right & 63);
	case GP_STEP_BELOW:
		return left < right;
	default:
		return is_signed ? (uint64_t)((int64_t)left >> (right & 63)) : left >> (right & 63);
	}
}

/* `right` is not 0. BPF divides only unsigned numbers. */
GP_INLINE uint64_t gp_divide(unsigned op, uint64_t left, uint64_t right, bool is_signed)
{
	uint64_t left_sign = -(left >> 63 & is_signed), right_sign = -(right >> 63 & is_signed);
	uint64_t sign = op == GP_STEP_DIVIDE ? left_sign ^ right_sign : left_sign;

	left = (left ^ left_sign) - left_sign;
	right = (right ^ right_sign) - right_sign;
	return ((op == GP_STEP_DIVIDE ? left / right : left % right) ^ sign) - sign;
}

_Static_assert(GP_STACK_DEPTH == 6, "gp_step_run() names each place");

/* Any step but those that keep a value. `fetched` is 0 where the step fetches nothing. */
GP_INLINE void gp_step_run(const struct gp_step *step, struct gp_evaluation *evaluation,
			   uint64_t fetched)
{
	unsigned long long *stack = evaluation->stack;

	if (step->op < GP_STEP_LOAD) {
		stack[5] = stack[4];
		stack[4] = stack[3];
		stack[3] = stack[2];
		stack[2] = stack[1];
		stack[1] = stack[0];
		stack[0] = (step->op == GP_STEP_COPY ? stack[0] : fetched) + step->number;
		evaluation->failed |= step->op == GP_STEP_FAIL;
	} else if (step->op == GP_STEP_WIDEN) {
		stack[0] = gp_widen_float(stack[0]);
	} else if (step->op < GP_STEP_ADD) {
		stack[0] = gp_extend(step->op == GP_STEP_LOAD ? fetched : stack[0], step->size,
				     step->is_signed);
	} else {
		if (step->op < GP_STEP_REQUIRE)
			stack[0] = gp_combine(step->op, stack[1], stack[0], step->is_signed);
		else if (step->op == GP_STEP_FLOAT)
			stack[0] = fetched;
		else if (!stack[0])
			evaluation->failed = true;
		else if (step->op == GP_STEP_REQUIRE)
			stack[0] = stack[1];
		else
			stack[0] = gp_divide(step->op, stack[1], stack[0], step->is_signed);
		stack[1] = stack[2];
		stack[2] = stack[3];
		stack[3] = stack[4];
		stack[4] = stack[5];
	}
}
