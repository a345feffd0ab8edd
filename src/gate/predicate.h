/*
 * A condition in the form that both engines run. Freestanding: BPF and the agent include it.
 *
 * A span captures a few values, in numbered slots. A predicate is a list of comparisons between
 * slots and constants, each of which names the next to try; jumps only go forward, so &&, || and
 * ! need no stack and no loop.
 */
#pragma once

#include "gate/inline.h"

#define GP_MAX_CAPTURES 12
#define GP_MAX_COMPARISONS 16
#define GP_MAX_STRINGS 2

#define GP_NO_SLOT 0xff
#define GP_PASS 0xfe
#define GP_FAIL 0xff

/* A comparison holds when its `outcomes` has the bit for how the left side relates to the right. */
#define GP_LESS 1
#define GP_EQUAL 2
#define GP_GREATER 4

/* The slot's value, cut to `size` bytes and extended, then & `bits`. With GP_NO_SLOT, `bits`. */
struct gp_term {
	unsigned long long bits;
	unsigned char slot, size, is_signed;
};

struct gp_comparison {
	struct gp_term left, right;
	unsigned char outcomes, is_signed;
	unsigned char if_true, if_false; /* a later comparison, GP_PASS or GP_FAIL */
};

/* With no comparisons, it passes. */
struct gp_predicate {
	unsigned count;
	struct gp_comparison comparisons[GP_MAX_COMPARISONS];
};

GP_INLINE unsigned long long gp_extend(unsigned long long value, unsigned size, int is_signed)
{
	unsigned unused = (64 - 8 * size) & 63;

	value <<= unused;
	return is_signed ? (unsigned long long)((long long)value >> unused) : value >> unused;
}

GP_INLINE unsigned long long gp_term_value(const struct gp_term *term,
					   const unsigned long long *slots)
{
	unsigned long long slot = term->slot;

	if (slot >= GP_MAX_CAPTURES)
		return term->bits;
	return gp_extend(slots[slot], term->size, term->is_signed) & term->bits;
}

/* Returns what comes next. */
GP_INLINE unsigned gp_compare(const struct gp_comparison *comparison,
			      const unsigned long long *slots)
{
	unsigned long long bias = (unsigned long long)comparison->is_signed << 63;
	unsigned long long left = gp_term_value(&comparison->left, slots) ^ bias;
	unsigned long long right = gp_term_value(&comparison->right, slots) ^ bias;
	unsigned outcome = left < right ? GP_LESS : left == right ? GP_EQUAL : GP_GREATER;

	return comparison->outcomes & outcome ? comparison->if_true : comparison->if_false;
}

GP_INLINE int gp_predicate_holds(const struct gp_predicate *predicate,
				 const unsigned long long *slots)
{
	unsigned next = predicate->count ? 0 : GP_PASS;

	while (next < GP_MAX_COMPARISONS)
		next = gp_compare(&predicate->comparisons[next], slots);
	return next == GP_PASS;
}
