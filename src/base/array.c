#include "base/array.h"

static int by_address(const void *a, const void *b)
{
	return GP_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

void gp_sort_by_address(GArray *items)
{
	g_array_sort(items, by_address);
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
