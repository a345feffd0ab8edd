/*
 * Floating-point arithmetic on integers. Freestanding: BPF and the agent include it.
 *
 * BPF has no floating-point unit, and the agent must leave the target's as it is. Results are those
 * of IEEE 754, rounded to the nearest. Operands are the bits of doubles. A result is a double or a
 * float, by `size`.
 */
#pragma once

#include "gate/inline.h"

#define GP_FLOAT_SIGN (1ULL << 63)
#define GP_FLOAT_INFINITY (0x7ffULL << 52)

/* The number `digits` * 2^`exponent`. The lowest digit also stands for any that were cut off. */
struct gp_real {
	uint64_t sign, digits;
	int64_t exponent;
};

/* These two give 0 or 1 with no branch, each of which would double the verifier's work. */
GP_INLINE uint64_t gp_is_nonzero(uint64_t word)
{
	uint64_t negated = -word;

	__asm__("" : "+r"(negated));
	return (word | negated) >> 63;
}

/* Both must be below 2^63 in size. */
GP_INLINE uint64_t gp_is_less(int64_t left, int64_t right)
{
	uint64_t difference = left - right;

	__asm__("" : "+r"(difference));
	return difference >> 63;
}

/* Moves the first digit to the top bit. */
GP_INLINE struct gp_real gp_real_normalise(struct gp_real real)
{
	for (unsigned step = 32; step; step /= 2) {
		uint64_t shift = (1 - gp_is_nonzero(real.digits >> (64 - step))) * step;

		real.digits <<= shift;
		real.exponent -= (int64_t)shift;
		/* Or Clang keeps each shift for later, on a stack that BPF has no room on. */
		__asm__ volatile("" : "+r"(real.exponent), "+r"(real.digits));
	}
	return real;
}

/* Infinities and NaNs come out as very large numbers. */
GP_INLINE struct gp_real gp_real_of(uint64_t bits)
{
	uint64_t field = bits >> 52 & 0x7ff, is_normal = gp_is_nonzero(field);

	return gp_real_normalise((struct gp_real){ bits >> 63,
						   (bits & ((1ULL << 52) - 1)) | is_normal << 52,
						   (int64_t)(field + 1 - is_normal) - 1075 });
}

GP_INLINE uint64_t gp_shift_digits(uint64_t digits, uint64_t by)
{
	by += (63 - by) * gp_is_less(63, (int64_t)by);
	return digits >> by | gp_is_nonzero(digits & ((1ULL << by) - 1));
}

GP_INLINE uint64_t gp_real_round(struct gp_real real, unsigned size)
{
	uint64_t fraction_bits = size == 4 ? 23 : 52, most = size == 4 ? 0xff : 0x7ff;
	uint64_t lacking, digits, bits;
	int64_t field;

	real = gp_real_normalise(real);
	field = real.exponent + 63 + (int64_t)(most / 2);
	lacking = gp_is_less(field, 1) * (1 - field); /* a subnormal number has fewer digits */
	/* Two digits more than the result has: one half, and whether there is anything below. */
	digits = gp_shift_digits(real.digits, 61 - fraction_bits + lacking);
	digits = (digits + 1 + (digits >> 2 & 1)) >> 2;
	/* The first digit, and a carry from rounding, add to the exponent's field. */
	bits = ((field + lacking - 1) << fraction_bits) + digits;
	bits += ((most << fraction_bits) - bits) * gp_is_less((int64_t)most - 1, field);
	return (bits * gp_is_nonzero(real.digits)) | real.sign << (size == 4 ? 31 : 63);
}

/* `larger` is at least as large in size as `smaller`. */
GP_INLINE struct gp_real gp_real_add(struct gp_real larger, struct gp_real smaller)
{
	uint64_t differ = larger.sign ^ smaller.sign;
	uint64_t part = gp_shift_digits(smaller.digits >> 1, larger.exponent - smaller.exponent);
	uint64_t sum = (larger.digits >> 1) + (part ^ -differ) + differ;

	return (struct gp_real){ larger.sign & (gp_is_nonzero(sum) | smaller.sign), sum,
				 larger.exponent + 1 };
}

GP_INLINE struct gp_real gp_real_multiply(struct gp_real left, struct gp_real right)
{
	uint64_t a = left.digits >> 32, b = (uint32_t)left.digits;
	uint64_t c = right.digits >> 32, d = (uint32_t)right.digits;
	uint64_t middle = (b * d >> 32) + (uint32_t)(a * d) + (uint32_t)(b * c);
	uint64_t high = a * c + (a * d >> 32) + (b * c >> 32) + (middle >> 32);

	return (struct gp_real){ left.sign ^ right.sign,
				 high | gp_is_nonzero((uint32_t)(middle | b * d)),
				 left.exponent + right.exponent + 64 };
}

/* Long division, by the 11 bits that a remainder leaves free. `right` is not 0. */
GP_INLINE struct gp_real gp_real_divide(struct gp_real left, struct gp_real right)
{
	uint64_t divisor = right.digits >> 11, rest = left.digits >> 11, quotient = 0;

	for (int i = 0; i < 6; i++) {
		quotient = quotient << 11 | rest / divisor;
		rest = rest % divisor << 11;
	}
	return (struct gp_real){ left.sign ^ right.sign, quotient << 1 | gp_is_nonzero(rest),
				 left.exponent - right.exponent - 56 };
}

enum gp_float_operation {
	GP_FLOAT_ADD,
	GP_FLOAT_MULTIPLY,
	GP_FLOAT_DIVIDE,
	/* These ignore `right`. */
	GP_FLOAT_ROUND,
	GP_FLOAT_FROM_UNSIGNED,
	GP_FLOAT_FROM_SIGNED,
	GP_FLOAT_TO_INTEGER, /* towards 0; with any other than a 64-bit number, it fails */
};

GP_INLINE uint64_t gp_float_special(uint64_t sign, bool is_nan, unsigned size)
{
	if (is_nan)
		return size == 4 ? 0x7fc00000 : 0x7ff8ULL << 48;
	return size == 4 ? sign << 31 | 0x7f800000 : sign << 63 | GP_FLOAT_INFINITY;
}

/* False where there is no result. */
GP_INLINE bool gp_float_calculate(unsigned operation, uint64_t left, uint64_t right, unsigned size,
				  uint64_t *out)
{
	uint64_t swaps = operation == GP_FLOAT_ADD && left << 1 < right << 1 ? left ^ right : 0;
	struct gp_real a = gp_real_of(left ^ swaps), b = gp_real_of(right ^ swaps);
	uint64_t first = (left ^ swaps) & ~GP_FLOAT_SIGN, second = (right ^ swaps) & ~GP_FLOAT_SIGN;
	bool is_nan = first > GP_FLOAT_INFINITY || second > GP_FLOAT_INFINITY;
	bool is_special = first >= GP_FLOAT_INFINITY;

	if (operation == GP_FLOAT_TO_INTEGER) {
		*out = a.exponent < -63 ? 0 : a.digits >> (-a.exponent & 63);
		*out = (*out ^ -a.sign) + a.sign;
		return a.exponent <= 0;
	}
	if (operation == GP_FLOAT_ADD) {
		is_nan |= second == GP_FLOAT_INFINITY && a.sign != b.sign;
		a = is_special ? a : gp_real_add(a, b);
	} else if (operation == GP_FLOAT_MULTIPLY) {
		is_special |= second >= GP_FLOAT_INFINITY;
		is_nan |= !first || !second;
		a = gp_real_multiply(a, b);
	} else if (operation == GP_FLOAT_DIVIDE) {
		is_special |= !second || second > GP_FLOAT_INFINITY;
		is_nan |= first == second;
		b.digits |= GP_FLOAT_SIGN;
		a = gp_real_divide(a, b);
		a.digits *= second != GP_FLOAT_INFINITY;
	} else if (operation == GP_FLOAT_ROUND) {
		is_nan = first > GP_FLOAT_INFINITY;
	} else {
		is_special = false;
		a.sign &= operation == GP_FLOAT_FROM_SIGNED;
		a = (struct gp_real){ a.sign, (left ^ -a.sign) + a.sign, 0 };
	}
	*out = is_special ? gp_float_special(a.sign, is_nan, size) : gp_real_round(a, size);
	return true;
}
