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
#define GP_UNDECIDED 0xfd /* a value that the answer depends on could not be read */
#define GP_PASS 0xfe
#define GP_FAIL 0xff

/* A comparison holds when its `outcomes` has the bit for how the left side relates to the right. */
#define GP_LESS 1
#define GP_EQUAL 2
#define GP_GREATER 4
#define GP_UNORDERED 8 /* one side is a NaN */

/* The slot's value, cut to `size` bytes and extended, then & `bits`. With GP_NO_SLOT, `bits`. */
struct gp_term {
	unsigned long long bits;
	unsigned char slot, size, is_signed;
};

struct gp_comparison {
	struct gp_term left, right;
	unsigned char outcomes, is_signed;
	unsigned char if_true, if_false; /* a later comparison, GP_PASS or GP_FAIL */
	unsigned char is_float;		 /* both sides are the bits of doubles */
	unsigned short slots;		 /* a bit for each that it reads */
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

/* An unsigned integer that sorts as the double does. Both zeroes give the same. */
GP_INLINE unsigned long long gp_float_rank(unsigned long long bits)
{
	return bits >> 63 ? -bits : bits | 1ULL << 63;
}

GP_INLINE bool gp_is_nan(unsigned long long bits)
{
	return bits << 1 > 0x7ffULL << 53;
}

/* Returns what comes next. `unreadable` has a bit for each slot that has no value. */
GP_INLINE unsigned gp_compare(const struct gp_comparison *comparison,
			      const unsigned long long *slots, unsigned long long unreadable)
{
	unsigned long long bias = (unsigned long long)comparison->is_signed << 63;
	unsigned long long left = gp_term_value(&comparison->left, slots) ^ bias;
	unsigned long long right = gp_term_value(&comparison->right, slots) ^ bias;
	unsigned outcome = 0;

	if (comparison->slots & unreadable)
		return GP_UNDECIDED;
	if (comparison->is_float) {
		outcome = gp_is_nan(left) || gp_is_nan(right) ? GP_UNORDERED : 0;
		left = gp_float_rank(left);
		right = gp_float_rank(right);
	}
	if (!outcome)
		outcome = left < right ? GP_LESS : left == right ? GP_EQUAL : GP_GREATER;
	return comparison->outcomes & outcome ? comparison->if_true : comparison->if_false;
}

/* GP_PASS, GP_FAIL or GP_UNDECIDED. As in C, `p && p->n` does not look at `p->n` for a NULL. */
GP_INLINE unsigned gp_predicate_decide(const struct gp_predicate *predicate,
				       const unsigned long long *slots,
				       unsigned long long unreadable)
{
	unsigned next = predicate->count ? 0 : GP_PASS;

	while (next < GP_MAX_COMPARISONS)
		next = gp_compare(&predicate->comparisons[next], slots, unreadable);
	return next;
}

/* A span shows this much of a string. An engine reads one byte more, which tells of a cut. */
#define GP_STRING_BYTES 255

/* Eight bytes of a text, the first in the lowest bits. `text` must be aligned to eight. */
GP_INLINE unsigned long long gp_text_word(const char *text)
{
	unsigned long long word;

	__builtin_memcpy(&word, __builtin_assume_aligned(text, sizeof(word)), sizeof(word));
	return word;
}

/* 0 if the word has no zero byte. Otherwise its lowest bit is the top one of the first. */
GP_INLINE unsigned long long gp_zero_bytes(unsigned long long word)
{
	return (word - 0x0101010101010101) & ~word & 0x8080808080808080;
}

/*
 * What stands for a string in a slot, so that it can be compared and can be a row's key. Of the
 * byte after GP_STRING_BYTES, only that it is there counts. See gp_text_word() for the buffer.
 */
GP_INLINE unsigned long long gp_text_hash(const char text[GP_STRING_BYTES + 1])
{
	unsigned long long hash = 0xcbf29ce484222325, zeroes = 0;

	for (unsigned i = 0; i <= GP_STRING_BYTES && !zeroes; i += sizeof(hash)) {
		unsigned long long word = gp_text_word(text + i);

		zeroes = gp_zero_bytes(word);
		word &= zeroes ^ (zeroes - 1);
		if (i + sizeof(hash) > GP_STRING_BYTES && !zeroes)
			word |= 0xffULL << 56;
		hash = (hash ^ word) * 0x9e3779b97f4a7c15;
		hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
		hash ^= hash >> 32;
	}
	return hash;
}
