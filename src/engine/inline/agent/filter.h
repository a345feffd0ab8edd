/* Runs a seccomp filter as the kernel would. Pure, so that tests can include it. */
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>

static inline uint32_t filter_calculate(unsigned operation, uint32_t left, uint32_t right)
{
	switch (operation) {
	case BPF_ADD:
		return left + right;
	case BPF_SUB:
		return left - right;
	case BPF_MUL:
		return left * right;
	case BPF_DIV:
		return right ? left / right : 0;
	case BPF_OR:
		return left | right;
	case BPF_AND:
		return left & right;
	case BPF_LSH:
		return left << (right & 31);
	case BPF_RSH:
		return left >> (right & 31);
	case BPF_XOR:
		return left ^ right;
	default:
		return -left;
	}
}

static inline uint32_t filter_jump(const struct sock_filter *step, uint32_t left, uint32_t right)
{
	switch (BPF_OP(step->code)) {
	case BPF_JEQ:
		return left == right ? step->jt : step->jf;
	case BPF_JGT:
		return left > right ? step->jt : step->jf;
	case BPF_JGE:
		return left >= right ? step->jt : step->jf;
	case BPF_JSET:
		return left & right ? step->jt : step->jf;
	default:
		return step->k;
	}
}

static inline uint32_t filter_load(const struct sock_filter *step, const struct seccomp_data *call,
				   const uint32_t *memory)
{
	uint32_t word = 0;

	switch (BPF_MODE(step->code)) {
	case BPF_ABS:
		if (step->k <= sizeof(*call) - sizeof(word))
			__builtin_memcpy(&word, (const char *)call + step->k, sizeof(word));
		return word;
	case BPF_LEN:
		return sizeof(*call);
	case BPF_MEM:
		return memory[step->k % BPF_MEMWORDS];
	default:
		return step->k;
	}
}

/* The filter's verdict. A malformed one, which the kernel would have refused, forbids. */
static inline uint32_t filter_run(const struct sock_filter *steps, unsigned count,
				  const struct seccomp_data *call)
{
	uint32_t memory[BPF_MEMWORDS] = { 0 };
	uint32_t a = 0, x = 0;

	for (uint64_t next = 0; next < count; next++) {
		const struct sock_filter *step = &steps[next];
		uint32_t operand = BPF_SRC(step->code) == BPF_X ? x : step->k;

		switch (BPF_CLASS(step->code)) {
		case BPF_LD:
			a = filter_load(step, call, memory);
			break;
		case BPF_LDX:
			x = filter_load(step, call, memory);
			break;
		case BPF_ST:
			memory[step->k % BPF_MEMWORDS] = a;
			break;
		case BPF_STX:
			memory[step->k % BPF_MEMWORDS] = x;
			break;
		case BPF_ALU:
			if (BPF_OP(step->code) == BPF_DIV && !operand)
				return SECCOMP_RET_KILL;
			a = filter_calculate(BPF_OP(step->code), a, operand);
			break;
		case BPF_JMP:
			next += filter_jump(step, a, operand);
			break;
		case BPF_RET:
			return BPF_RVAL(step->code) == BPF_A ? a : step->k;
		default:
			if (BPF_MISCOP(step->code) == BPF_TAX)
				x = a;
			else
				a = x;
		}
	}
	return SECCOMP_RET_KILL;
}

static inline bool filter_allows(const struct sock_filter *steps, unsigned count,
				 const struct seccomp_data *call)
{
	uint32_t action = filter_run(steps, count, call) & SECCOMP_RET_ACTION_FULL;

	return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
}
