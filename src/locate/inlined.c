#include "locate/inlined.h"

#include "locate/dwarf_index.h"
#include "locate/inline_entries.h"
#include "locate/region.h"
#include "locate/shared_code.h"
#include "locate/types.h"
#include "symbols/names.h"

#define CALLS_MERGED "the compiler merged or dropped some inlined calls"

/* The copies of one name in one function. */
struct host {
	struct gp_object *object;
	const struct gp_graph *graph;
	GArray *ranges;	     /* of all those copies */
	GArray *entries;     /* likewise, sorted */
	GHashTable *claimed; /* see struct gp_region */
	GArray *tail_calls;
};

static void add_copy(struct host *host, uint64_t number, const GArray *entries, unsigned flags,
		     struct gp_match *match)
{
	Dwarf_Die *die = &gp_instance(host->object, number)->die;
	g_autoptr(GArray) ranges = gp_ranges_new();
	struct gp_region region = {
		.ranges = ranges,
		.anchors = entries,
		.claimed = host->claimed,
		.tail_calls = host->tail_calls,
		.copies = host->ranges,
		.copies_entries = host->entries,
	};
	struct gp_copy *copy;

	gp_ranges_add_die(ranges, die);
	copy = gp_add_region(host->object, &region, flags, match);
	if (!copy)
		return;
	copy->instance = number + 1;
	GP_EACH(struct gp_site, site, copy->sites)
		if (site->role == GP_SITE_BEGIN && flags & GP_LOCATE_ARGUMENTS)
			gp_inlined_arguments(host->object, die, site);
}

static void add_copies(struct gp_object *object, const GArray *numbers, GArray *tail_calls,
		       unsigned flags, struct gp_match *match)
{
	uint64_t address = gp_instance_address(object, g_array_index(numbers, uint64_t, 0));
	g_autoptr(GPtrArray) entries =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	g_autoptr(GArray) ranges = gp_ranges_new();
	g_autoptr(GArray) all_entries = gp_addresses_new();
	g_autoptr(GHashTable) claimed = g_hash_table_new(NULL, NULL);
	struct host host = { object,	gp_graph_at(object, address), ranges, all_entries, claimed,
			     tail_calls };
	bool complete = true;
	unsigned count;

	GP_EACH(const uint64_t, number, numbers) {
		GArray *own = gp_addresses_new();

		complete &= !host.graph || gp_inline_entries(object, host.graph, *number, own);
		g_ptr_array_add(entries, own);
		g_array_append_vals(all_entries, own->data, own->len);
		gp_ranges_add_die(ranges, &gp_instance(object, *number)->die);
	}
	count = all_entries->len;
	gp_addresses_sort(all_entries);
	if (!complete || all_entries->len < count) {
		g_autofree char *place =
			gp_place_name(object, host.graph ? host.graph->function->address : address);

		gp_match_mark(match, CALLS_MERGED,
			      "the compiler merged or dropped some calls that it inlined into %s",
			      place);
	}
	for (unsigned i = 0; i < numbers->len; i++)
		add_copy(&host, g_array_index(numbers, uint64_t, i), entries->pdata[i], flags,
			 match);
}

/* A copy that ends by jumping to a body of the same function would start a second span there. */
static void remove_continuations(struct gp_object *object, const GArray *tail_calls,
				 GArray *entries, struct gp_match *match)
{
	for (unsigned i = entries->len; i--;) {
		const struct gp_function *function =
			gp_function_at(object, g_array_index(entries, uint64_t, i));

		if (!function || !function->symbol ||
		    !gp_addresses_contain(tail_calls, function->address))
			continue;
		if (gp_symbol_is_part(function->symbol))
			g_array_remove_index(entries, i);
		else
			gp_match_mark(match, "some recursive calls count as spans",
				      "an inlined copy ends in a recursive tail call, which counts "
				      "as a span of its own");
	}
}

void gp_add_inlined(struct gp_object *object, const GArray *copies, GArray *entries, unsigned flags,
		    struct gp_match *match)
{
	g_autoptr(GArray) numbers = gp_addresses_new();
	g_autoptr(GArray) tail_calls = gp_addresses_new();

	for (unsigned i = 0; i < copies->len; i++) {
		uint64_t number = g_array_index(copies, uint64_t, i);
		Dwarf_Die *host = &gp_instance(object, number)->host;

		if (gp_addresses_contain(entries, gp_subprogram_entry(object, host)))
			continue;
		if (gp_was_folded(object, host))
			gp_match_mark(match, GP_SHARED_CODE,
				      "it was inlined into %s, which shares its code with other "
				      "functions",
				      dwarf_diename(host));
		if (!gp_subprogram_is_kept(object, host))
			continue;
		if (gp_instance_address(object, number))
			gp_addresses_add(numbers, number);
		else
			gp_match_mark(match, CALLS_MERGED,
				      "the compiler left no code of some calls that it inlined, "
				      "which are not counted");
		if (numbers->len &&
		    (i + 1 == copies->len ||
		     gp_instance(object, g_array_index(copies, uint64_t, i + 1))->host.addr !=
			     host->addr)) {
			add_copies(object, numbers, tail_calls, flags, match);
			g_array_set_size(numbers, 0);
		}
	}
	gp_addresses_sort(tail_calls);
	remove_continuations(object, tail_calls, entries, match);
}
