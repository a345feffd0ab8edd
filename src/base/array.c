#include "base/array.h"

#include <string.h>

enum {
	DIGIT_BITS = 10,
	DIGITS = 1 << DIGIT_BITS
};

static int by_address(const void *a, const void *b)
{
	return GP_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static uint64_t address_at(const char *item)
{
	uint64_t address;

	memcpy(&address, item, sizeof(address));
	return address;
}

/* One stable pass of a radix sort. */
static void sort_by_digit(const char *from, char *to, size_t count, size_t size, unsigned shift)
{
	unsigned places[DIGITS + 1] = { 0 };

	for (size_t i = 0; i < count; i++)
		places[(address_at(from + i * size) >> shift) % DIGITS + 1]++;
	for (unsigned digit = 1; digit < DIGITS; digit++)
		places[digit] += places[digit - 1];
	for (size_t i = 0; i < count; i++)
		memcpy(to + size * places[(address_at(from + i * size) >> shift) % DIGITS]++,
		       from + i * size, size);
}

/* A large library has hundreds of thousands of functions and relocations, sorted at every start. */
void gp_sort_by_address(GArray *items)
{
	size_t size = g_array_get_element_size(items);
	g_autofree char *spare = NULL;
	uint64_t varying = 0;
	char *sides[2] = { items->data };
	unsigned passes = 0;

	if (items->len < DIGITS) {
		g_array_sort(items, by_address);
		return;
	}
	sides[1] = spare = g_malloc_n(items->len, size);
	for (size_t i = 0; i < items->len; i++)
		varying |= address_at(items->data + i * size) ^ address_at(items->data);
	for (unsigned shift = 0; shift < 64 && varying >> shift; shift += DIGIT_BITS, passes++)
		sort_by_digit(sides[passes % 2], sides[!(passes % 2)], items->len, size, shift);
	if (passes % 2)
		memcpy(items->data, spare, items->len * size);
}

void gp_addresses_sort(GArray *addresses)
{
	uint64_t *all = (uint64_t *)addresses->data;
	unsigned kept = 0;

	gp_sort_by_address(addresses);
	for (unsigned i = 0; i < addresses->len; i++)
		if (!kept || all[kept - 1] != all[i])
			all[kept++] = all[i];
	g_array_set_size(addresses, kept);
}

bool gp_addresses_contain(const GArray *addresses, uint64_t address)
{
	size_t at = gp_first_from(addresses->data, addresses->len, sizeof(address), address);

	return at < addresses->len && g_array_index(addresses, uint64_t, at) == address;
}

void gp_array_clear(void *pointer)
{
	g_clear_pointer((GArray **)pointer, g_array_unref);
}
