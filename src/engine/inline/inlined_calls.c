#include "engine/inline/inlined_calls.h"

#include "locate/dwarf_index.h"
#include "locate/graph.h"
#include "locate/inlined.h"
#include "symbols/debug.h"

/* Each of these takes up to about half a second of a tree's start. */
#define MOST_DWARF_BYTES (16U << 20)
#define MOST_COPIES 2000

struct numbered_call {
	uint64_t instance;
	struct gp_inlined_call call;
};

static bool has_little_dwarf(struct gp_object *object)
{
	Dwarf *dwarf = gp_is_system_library(object) ? NULL : gp_object_dwarf(object);
	Dwarf_Off end = 0, next;
	size_t header_bytes;

	while (dwarf && !dwarf_nextcu(dwarf, end, &next, &header_bytes, NULL, NULL, NULL))
		end = next;
	return end && end <= MOST_DWARF_BYTES;
}

/* A language's own library inlines layer upon layer, which would bury the program's functions. */
static bool is_own_source(struct gp_object *object, uint64_t instance)
{
	static const char *const libraries[] = { "/usr/include/", "/usr/lib/", "/include/c++/",
						 "/rustc/",	  "/rustc-",   "/rustlib/" };
	const char *file = dwarf_decl_file(&gp_instance(object, instance)->die);

	for (size_t i = 0; file && i < G_N_ELEMENTS(libraries); i++)
		if (strstr(file, libraries[i]))
			return false;
	return file;
}

static bool holds(const GArray *ranges, uint64_t address)
{
	GP_EACH(const struct gp_range, range, ranges)
		if (address >= range->start && address < range->end)
			return true;
	return false;
}

static bool holds_call_or_loop(struct gp_object *object, uint64_t instance)
{
	uint64_t address = gp_instance_address(object, instance);
	const struct gp_graph *graph = address ? gp_graph_at(object, address) : NULL;
	g_autoptr(GArray) ranges = gp_ranges_new();

	gp_ranges_add_die(ranges, &gp_instance(object, instance)->die);
	GP_EACH(const struct gp_range, range, ranges) {
		for (unsigned i = graph ? gp_graph_from(graph, range->start) : 0;
		     graph && i < graph->count && graph->nodes[i].address < range->end; i++) {
			enum gp_flow flow = graph->nodes[i].instruction->flow;

			if (flow == GP_FLOW_CALL || flow == GP_FLOW_CALL_INDIRECT)
				return true;
			GP_EACH_SUCCESSOR(next, graph, i)
				if (!gp_edge_is_forward(graph, i, *next) &&
				    holds(ranges, graph->nodes[*next].address))
					return true;
		}
	}
	return false;
}

/*
 * After a signal, the agent may pass the borders at one address twice, which is harmless unless a
 * copy is left and entered there. It has no time for a border just before a system call.
 */
static bool can_be_followed(struct gp_object *object, const struct gp_copy *copy)
{
	GP_EACH(const struct gp_site, site, copy->sites) {
		const uint8_t *code = gp_object_bytes(object, site->address, 2);

		if (code && code[0] == 0x0f && code[1] == 0x05)
			return false;
		GP_EACH(const struct gp_site, other, copy->sites)
			if (other->address == site->address && other->role != site->role)
				return false;
	}
	return copy->inlined && copy->instance;
}

/* `copies` are all of one function's in one caller. They count together or not at all. */
static void add_copies(struct gp_object *object, const char *symbol, const GArray *copies,
		       GArray *found)
{
	g_autoptr(gp_match) match = gp_match_new(symbol);
	g_autoptr(GArray) bodies = gp_addresses_new();
	bool is_worth_it = false;

	GP_EACH(const uint64_t, instance, copies)
		is_worth_it = is_worth_it || holds_call_or_loop(object, *instance);
	if (!is_worth_it)
		return;
	gp_add_inlined(object, copies, bodies, GP_LOCATE_SPAN, match);
	if (match->mark || match->note || match->copies->len != copies->len)
		return;
	for (unsigned i = 0; i < match->copies->len; i++)
		if (!can_be_followed(object, match->copies->pdata[i]))
			return;
	for (unsigned i = 0; i < match->copies->len; i++) {
		const struct gp_copy *copy = match->copies->pdata[i];
		struct numbered_call added = { copy->instance,
					       { symbol, gp_addresses_new(), gp_addresses_new() } };

		GP_EACH(const struct gp_site, site, copy->sites)
			gp_addresses_add(site->role == GP_SITE_BEGIN ? added.call.entries
								     : added.call.exits,
					 site->address);
		g_array_append_val(found, added);
	}
}

struct group {
	const char *symbol;
	const uint64_t *instances;
	unsigned count;
};

static int by_first_instance(const void *left, const void *right)
{
	const struct group *a = left, *b = right;

	return (*a->instances > *b->instances) - (*a->instances < *b->instances);
}

static int by_instance(const void *left, const void *right)
{
	const struct numbered_call *a = left, *b = right;

	return (a->instance > b->instance) - (a->instance < b->instance);
}

/* In the order of their callers, each of which is then decoded once. Empty if there are too many.
 */
static GArray *list_groups(struct gp_object *object)
{
	const GArray *functions = has_little_dwarf(object) ? gp_dwarf_functions(object, "") : NULL;
	GArray *groups = g_array_new(FALSE, FALSE, sizeof(struct group));
	unsigned all = 0;

	for (unsigned i = 0; functions && i < functions->len; i++) {
		const struct gp_dwarf_function *function =
			&g_array_index(functions, struct gp_dwarf_function, i);
		const void *host = NULL;

		if (!function->copies || !function->copies->len ||
		    !is_own_source(object, g_array_index(function->copies, uint64_t, 0)))
			continue;
		all += function->copies->len;
		GP_EACH(const uint64_t, instance, function->copies) {
			struct group group = { function->symbol, instance };

			if (gp_instance(object, *instance)->host.addr != host)
				g_array_append_val(groups, group);
			host = gp_instance(object, *instance)->host.addr;
			g_array_index(groups, struct group, groups->len - 1).count++;
		}
	}
	if (all > MOST_COPIES)
		g_array_set_size(groups, 0);
	g_array_sort(groups, by_first_instance);
	return groups;
}

static void clear_call(void *pointer)
{
	struct gp_inlined_call *call = pointer;

	g_array_unref(call->entries);
	g_array_unref(call->exits);
}

GArray *gp_inlined_calls(struct gp_object *object)
{
	g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(struct numbered_call));
	g_autoptr(GArray) groups = list_groups(object);
	GArray *calls = g_array_new(FALSE, FALSE, sizeof(struct gp_inlined_call));

	GP_EACH(const struct group, group, groups) {
		g_autoptr(GArray) copies = gp_addresses_new();

		g_array_append_vals(copies, group->instances, group->count);
		add_copies(object, group->symbol, copies, found);
	}
	g_array_sort(found, by_instance);
	g_array_set_clear_func(calls, clear_call);
	GP_EACH(const struct numbered_call, numbered, found)
		g_array_append_val(calls, numbered->call);
	return calls;
}
