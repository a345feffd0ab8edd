/* Typed access to GLib's arrays. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define GP_ARRAY_OF(type) g_array_new(FALSE, FALSE, sizeof(type))

/* Walks a GArray that does not grow meanwhile. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */
#define GP_EACH(type, item, array)                                                                 \
	for (type *item = (type *)(array)->data;                                                   \
	     item && item < (type *)(array)->data + (array)->len; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

#define GP_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Among sorted items that each start with their address: the first that is not below `address`. */
static inline size_t gp_first_from(const void *items, size_t count, size_t item_size,
				   uint64_t address)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = low + (count - low) / 2;

		if (*(const uint64_t *)((const char *)items + middle * item_size) < address)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

static inline GArray *gp_addresses_new(void)
{
	return g_array_new(FALSE, FALSE, sizeof(uint64_t));
}

static inline void gp_addresses_add(GArray *addresses, uint64_t address)
{
	g_array_append_val(addresses, address);
}

/* Sorts, and drops repeats. */
void gp_addresses_sort(GArray *addresses);
/* They must be sorted. */
bool gp_addresses_contain(const GArray *addresses, uint64_t address);
/* Sorts items that each start with their address. Equal ones keep their order. */
void gp_sort_by_address(GArray *items);

/* Releases the GArray that `pointer` points to, if there is one. */
void gp_array_clear(void *pointer);
