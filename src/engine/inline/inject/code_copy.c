#include "engine/inline/inject/code_copy.h"

#include "base/table.h"

#include <string.h>

struct page {
	uint64_t address;
	uint8_t found[GP_PAGE_BYTES], wanted[GP_PAGE_BYTES];
};

struct gp_code_copy {
	struct gp_tracee *tracee;
	GHashTable *pages;
};

struct gp_code_copy *gp_code_copy_new(struct gp_tracee *tracee)
{
	struct gp_code_copy *copy = g_new(struct gp_code_copy, 1);

	*copy = (struct gp_code_copy){ tracee, g_hash_table_new_full(g_int64_hash, g_int64_equal,
								     NULL, g_free) };
	return copy;
}

void gp_code_copy_free(struct gp_code_copy *copy)
{
	g_hash_table_unref(copy->pages);
	g_free(copy);
}

static struct page *page_of(struct gp_code_copy *copy, uint64_t address)
{
	uint64_t start = address & -GP_PAGE_BYTES;
	struct page *page = g_hash_table_lookup(copy->pages, &start);

	if (page)
		return page;
	page = g_new(struct page, 1);
	page->address = start;
	if (!gp_tracee_read(copy->tracee, start, page->found, GP_PAGE_BYTES))
		memset(page->found, 0, GP_PAGE_BYTES);
	memcpy(page->wanted, page->found, GP_PAGE_BYTES);
	g_hash_table_insert(copy->pages, &page->address, page);
	return page;
}

uint8_t *gp_code_copy_byte(struct gp_code_copy *copy, uint64_t address)
{
	return &page_of(copy, address)->wanted[address % GP_PAGE_BYTES];
}

bool gp_code_copy_is(struct gp_code_copy *copy, uint64_t address, const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (*gp_code_copy_byte(copy, address + i) != bytes[i])
			return false;
	return true;
}

void gp_code_copy_put(struct gp_code_copy *copy, uint64_t address, const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		*gp_code_copy_byte(copy, address + i) = ((const uint8_t *)bytes)[i];
}

/* A run of these bytes is padding, but its last may stand for a function's first. */
static bool may_be_uprobe(const struct page *page, size_t at)
{
	return page->found[at] == GP_BREAKPOINT_BYTE &&
	       (at + 1 == GP_PAGE_BYTES || page->found[at + 1] != GP_BREAKPOINT_BYTE);
}

/*
 * The kernel may have taken a uprobe out since the page was read. Its breakpoint, if written back,
 * would belong to nobody and kill the process, so no write passes over one.
 */
static bool write_page(struct gp_tracee *tracee, const struct page *page)
{
	size_t start = 0, end = 0;
	bool written = true;

	for (size_t at = 0; at <= GP_PAGE_BYTES; at++) {
		if (at < GP_PAGE_BYTES && page->found[at] != page->wanted[at]) {
			start = end ? start : at;
			end = at + 1;
		} else if (end && (at == GP_PAGE_BYTES || may_be_uprobe(page, at))) {
			written &= gp_tracee_write(tracee, page->address + start,
						   page->wanted + start, end - start);
			end = 0;
		}
	}
	return written;
}

bool gp_code_copy_commit(struct gp_code_copy *copy)
{
	bool written = true;

	GP_EACH_VALUE(struct page, page, copy->pages)
		if (memcmp(page->found, page->wanted, GP_PAGE_BYTES) != 0)
			written &= write_page(copy->tracee, page);
	g_hash_table_remove_all(copy->pages);
	return written;
}
