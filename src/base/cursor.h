/*
 * Reading binary data that nobody vouches for.
 *
 * A read past the end gives zeros, or NULL, and marks the cursor as overrun for good. So a parser
 * reads a whole structure and checks once. Nothing needs to be aligned.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct gp_cursor {
	const uint8_t *at, *end;
	bool swap; /* the data has the other byte order */
	bool overrun;
};

/* An array of 64-bit words, left where it was found. */
struct gp_words {
	const uint8_t *at;
	uint32_t count;
	bool swap;
};

static inline struct gp_cursor gp_cursor(const void *data, size_t size, bool swap)
{
	const uint8_t *at = size > 0 ? data : "";

	return (struct gp_cursor){ .at = at, .end = at + size, .swap = swap };
}

static inline size_t gp_cursor_left(const struct gp_cursor *cursor)
{
	return (size_t)(cursor->end - cursor->at);
}

static inline const void *gp_cursor_take(struct gp_cursor *cursor, uint64_t size)
{
	const uint8_t *start = cursor->at;

	if (__builtin_expect(size > gp_cursor_left(cursor), 0)) {
		cursor->at = cursor->end;
		cursor->overrun = true;
		return NULL;
	}
	cursor->at += size;
	return start;
}

#define GP_CURSOR_READER(bits, swapped)                                                            \
	static inline uint##bits##_t gp_cursor_u##bits(struct gp_cursor *cursor)                   \
	{                                                                                          \
		const void *at = gp_cursor_take(cursor, (bits) / 8);                               \
		uint##bits##_t value = 0;                                                          \
                                                                                                   \
		if (at)                                                                            \
			memcpy(&value, at, sizeof(value));                                         \
		return cursor->swap ? swapped(value) : value;                                      \
	}

GP_CURSOR_READER(8, (uint8_t))
GP_CURSOR_READER(16, __builtin_bswap16)
GP_CURSOR_READER(32, __builtin_bswap32)
GP_CURSOR_READER(64, __builtin_bswap64)

/* DWARF's numbers of variable length. */
static inline uint64_t gp_cursor_leb128(struct gp_cursor *cursor, bool is_signed)
{
	uint64_t value = 0;
	unsigned shift = 0;
	uint8_t byte;

	do {
		byte = gp_cursor_u8(cursor);
		value |= (uint64_t)(byte & 0x7f) << shift;
		shift += 7;
	} while (byte & 0x80 && shift < 64);
	return is_signed && byte & 0x40 && shift < 64 ? value | UINT64_MAX << shift : value;
}

/* The next `size` bytes, as a cursor of their own. */
static inline struct gp_cursor gp_cursor_part(struct gp_cursor *cursor, uint64_t size)
{
	const void *at = gp_cursor_take(cursor, size);
	struct gp_cursor part = gp_cursor(at, at ? size : 0, cursor->swap);

	part.overrun = !at;
	return part;
}

/* A string up to its NUL, which is passed over too; "" where there is no NUL. */
static inline const char *gp_cursor_string(struct gp_cursor *cursor)
{
	size_t left = gp_cursor_left(cursor);
	const uint8_t *nul = cursor->at && left ? memchr(cursor->at, 0, left) : NULL;
	const char *text =
		gp_cursor_take(cursor, nul ? (uint64_t)(nul - cursor->at) + 1 : UINT64_MAX);

	return text ? text : "";
}

static inline struct gp_words gp_cursor_words(struct gp_cursor *cursor, uint64_t count)
{
	const void *at = gp_cursor_take(cursor, count > UINT32_MAX ? UINT64_MAX : count * 8);

	return (struct gp_words){ .at = at,
				  .count = at ? (uint32_t)count : 0,
				  .swap = cursor->swap };
}

/* 0 past the end. */
static inline uint64_t gp_word(const struct gp_words *words, size_t index)
{
	uint64_t value = 0;

	if (index < words->count)
		memcpy(&value, words->at + 8 * index, 8);
	return words->swap ? __builtin_bswap64(value) : value;
}
