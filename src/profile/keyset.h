/* Numbers distinct keys from 0, in the order that they are first seen. A key is a few words. */
#pragma once

#include "base/error.h"

struct gp_keyset {
	uint64_t *keys;
	uint32_t *slots; /* a key's number + 1, or 0 */
	uint32_t count, n_slots, words;
};

static inline struct gp_keyset gp_keyset(size_t key_bytes)
{
	return (struct gp_keyset){ .words = (uint32_t)(key_bytes / sizeof(uint64_t)) };
}

void gp_keyset_clear(struct gp_keyset *set);

/* The key is compared byte for byte, so it must have no padding. */
uint32_t gp_keyset_add(struct gp_keyset *set, const void *key);

static inline const void *gp_keyset_key(const struct gp_keyset *set, uint32_t number)
{
	return set->keys + (size_t)number * set->words;
}

/* For a set whose keys are one word: two numbers side by side. */
static inline uint32_t gp_keyset_add_pair(struct gp_keyset *set, uint32_t first, uint32_t second)
{
	uint64_t key = (uint64_t)first << 32 | second;

	return gp_keyset_add(set, &key);
}

static inline uint32_t gp_keyset_first(const struct gp_keyset *set, uint32_t number)
{
	return (uint32_t)(set->keys[number] >> 32);
}

static inline uint32_t gp_keyset_second(const struct gp_keyset *set, uint32_t number)
{
	return (uint32_t)set->keys[number];
}
