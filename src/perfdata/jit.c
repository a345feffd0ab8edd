#include "perfdata/jit.h"

struct gp_jit {
	GPtrArray *symbols; /* all of them, in order */
	unsigned replayed;  /* how many of those have taken their place */
	GTree *current;	    /* none overlaps another */
	GStringChunk *names;
};

static int by_range(const void *a, const void *b)
{
	const struct gp_jit_symbol *left = a, *right = b;

	return (left->start >= right->end) - (left->end <= right->start);
}

struct gp_jit *gp_jit_new(void)
{
	struct gp_jit *jit = g_new0(struct gp_jit, 1);

	jit->symbols = g_ptr_array_new_with_free_func(g_free);
	jit->current = g_tree_new(by_range);
	jit->names = g_string_chunk_new(4096);
	return jit;
}

void gp_jit_free(struct gp_jit *jit)
{
	g_tree_unref(jit->current);
	g_ptr_array_unref(jit->symbols);
	g_string_chunk_free(jit->names);
	g_free(jit);
}

void gp_jit_add(struct gp_jit *jit, const struct gp_jit_symbol *symbol)
{
	struct gp_jit_symbol *kept;

	if (symbol->end <= symbol->start || !*symbol->name)
		return;
	kept = g_memdup2(symbol, sizeof(*symbol));
	kept->name = g_string_chunk_insert_const(jit->names, symbol->name);
	g_ptr_array_add(jit->symbols, kept);
	/*
	 * The first code at an address has its name from the start. Only the reuse of an address
	 * then depends on the samples' clock being the compiler's, which perf's default is not.
	 */
	if (!g_tree_lookup(jit->current, kept))
		g_tree_insert(jit->current, kept, kept);
}

const GPtrArray *gp_jit_symbols(const struct gp_jit *jit)
{
	return jit->symbols;
}

bool gp_jit_advance(struct gp_jit *jit, uint64_t time_ns)
{
	unsigned before = jit->replayed;

	for (; jit->replayed < jit->symbols->len; jit->replayed++) {
		struct gp_jit_symbol *symbol = jit->symbols->pdata[jit->replayed];

		if (symbol->since_ns > time_ns)
			break;
		while (g_tree_remove(jit->current, symbol))
			;
		g_tree_insert(jit->current, symbol, symbol);
	}
	return jit->replayed != before;
}

const struct gp_jit_symbol *gp_jit_find(const struct gp_jit *jit, uint64_t address)
{
	struct gp_jit_symbol wanted = { .start = address, .end = address + 1 };

	return address == UINT64_MAX ? NULL : g_tree_lookup(jit->current, &wanted);
}
