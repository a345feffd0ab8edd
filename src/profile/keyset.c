/* Not a GHashTable: a profile has millions of one-word keys, and this takes a third of the memory.
 */
#include "profile/keyset.h"

void gp_keyset_clear(struct gp_keyset *set)
{
	g_free(set->keys);
	g_free(set->slots);
}

static inline uint64_t word_of(const void *key, size_t index)
{
	uint64_t word;

	memcpy(&word, (const char *)key + index * sizeof(word), sizeof(word));
	return word;
}

static inline uint32_t hash(const void *key, size_t words)
{
	uint64_t mixed = 0;

	for (size_t i = 0; i < words; i++) {
		mixed = (mixed ^ word_of(key, i)) * UINT64_C(0x9e3779b97f4a7c15);
		mixed ^= mixed >> 29;
	}
	return (uint32_t)(mixed * UINT64_C(0xbf58476d1ce4e5b9) >> 32);
}

static inline bool equal(const void *left, const void *right, size_t words)
{
	for (size_t i = 0; i < words; i++)
		if (word_of(left, i) != word_of(right, i))
			return false;
	return true;
}

static void grow(struct gp_keyset *set)
{
	set->n_slots = set->n_slots ? set->n_slots * 2 : 16;
	set->keys = g_renew(uint64_t, set->keys, (size_t)set->n_slots / 2 * set->words);
	g_free(set->slots);
	set->slots = g_new0(uint32_t, set->n_slots);
	for (uint32_t number = 0; number < set->count; number++) {
		uint32_t at = hash(gp_keyset_key(set, number), set->words);

		while (set->slots[at &= set->n_slots - 1])
			at++;
		set->slots[at] = number + 1;
	}
}

uint32_t gp_keyset_add(struct gp_keyset *set, const void *key)
{
	uint32_t at = hash(key, set->words);

	if (set->count >= set->n_slots / 2)
		grow(set);
	for (; set->slots[at &= set->n_slots - 1]; at++)
		if (equal(gp_keyset_key(set, set->slots[at] - 1), key, set->words))
			return set->slots[at] - 1;
	memcpy(set->keys + (size_t)set->count * set->words, key, set->words * sizeof(uint64_t));
	set->slots[at] = ++set->count;
	return set->count - 1;
}
