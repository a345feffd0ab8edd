#include "engine/inline/called_functions.h"

#include "engine/inline/inlined_calls.h"
#include "locate/calls.h"
#include "locate/lookup.h"
#include "locate/unlisted.h"
#include "plan/target.h"
#include "symbols/eh_frame.h"
#include "symbols/names.h"
#include "symbols/symtab.h"

#include <inttypes.h>

#define MEMO "called functions"

/* An object's functions have consecutive numbers, by rising address. */
struct numbered_object {
	struct gp_object *object;
	GPtrArray *functions; /* struct gp_function, the unlisted ones too */
	uint32_t first;
};

struct catalog {
	GArray *objects;   /* struct numbered_object, by rising numbers */
	GHashTable *names; /* a function's number -> its name, interned */
	GArray *inlined;   /* struct gp_call_key, by the number of the copy */
};

static void free_catalog(void *pointer)
{
	struct catalog *catalog = pointer;

	GP_EACH(const struct numbered_object, known, catalog->objects)
		g_ptr_array_unref(known->functions);
	g_array_unref(catalog->objects);
	g_hash_table_unref(catalog->names);
	g_array_unref(catalog->inlined);
	g_free(catalog);
}

static struct catalog *catalog_of(const struct gp_plan *plan)
{
	GData **memos = (GData **)&plan->memos;
	struct catalog *catalog = g_datalist_get_data(memos, MEMO);

	if (catalog)
		return catalog;
	catalog = g_new(struct catalog, 1);
	catalog->objects = g_array_new(FALSE, FALSE, sizeof(struct numbered_object));
	catalog->names = g_hash_table_new(NULL, NULL);
	catalog->inlined = g_array_new(FALSE, FALSE, sizeof(struct gp_call_key));
	g_datalist_set_data_full(memos, MEMO, catalog, free_catalog);
	return catalog;
}

static GPtrArray *all_functions(struct gp_object *object)
{
	const GArray *unlisted = gp_unlisted_functions(object);
	GPtrArray *all = g_ptr_array_new();
	size_t count, next = 0;
	struct gp_function *listed = gp_object_functions(object, &count);

	GP_EACH(struct gp_function, function, unlisted) {
		while (next < count && listed[next].address < function->address)
			g_ptr_array_add(all, &listed[next++]);
		g_ptr_array_add(all, function);
	}
	while (next < count)
		g_ptr_array_add(all, &listed[next++]);
	return all;
}

/* It has no functions once the numbers have run out. Its code is then unknown code. */
static struct numbered_object number_functions(struct catalog *catalog, struct gp_object *object)
{
	struct numbered_object added = { object, .first = GP_FIRST_FUNCTION };

	GP_EACH(const struct numbered_object, known, catalog->objects) {
		if (known->object == object)
			return *known;
		added.first = known->first + known->functions->len;
	}
	added.functions = all_functions(object);
	if (added.first + added.functions->len >= GP_INLINED_CALL)
		g_ptr_array_set_size(added.functions, 0);
	g_array_append_val(catalog->objects, added);
	return added;
}

static bool is_called(struct gp_object *object, const struct gp_function *function)
{
	return !function->is_cold && !function->is_stub &&
	       gp_stack_is_as_entered(object, function->address) != GP_NO &&
	       !gp_is_signal_return(object, function->address);
}

/* At one address, the innermost call is left first, and the outermost is entered first. */
static int compare_borders(const void *left, const void *right)
{
	const struct gp_inlined_border *a = left, *b = right;
	int order = (a->id > b->id) - (a->id < b->id);

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	if (a->is_entry != b->is_entry)
		return a->is_entry ? 1 : -1;
	return a->is_entry ? order : -order;
}

static bool has_room_for_entries(GHashTable *entered, const struct gp_inlined_call *call)
{
	bool has_room = true;

	GP_EACH(const uint64_t, address, call->entries) {
		void *key = GSIZE_TO_POINTER(*address);
		unsigned count = GPOINTER_TO_UINT(g_hash_table_lookup(entered, key)) + 1;

		g_hash_table_insert(entered, key, GUINT_TO_POINTER(count));
		has_room &= count <= GP_ENTRIES_AT_BORDER;
	}
	return has_room;
}

static void add_borders(GArray *borders, const GArray *addresses, uint64_t base,
			struct gp_inlined_border border)
{
	GP_EACH(const uint64_t, address, addresses) {
		border.start = *address - base;
		g_array_append_val(borders, border);
	}
}

/*
 * An inlined call has no frame, so it cannot be timed, which the recorder and the other events
 * need. Nor can it hold a span's opening or closing without the other.
 */
static bool may_follow_inlined_calls(const struct gp_control_file *control,
				     const struct gp_probes *probes)
{
	GP_EACH(const struct gp_plan_action, action, probes->actions)
		if (action->verb != GP_VERB_ENTER && action->verb != GP_VERB_RETURN &&
		    action->verb != GP_VERB_TAIL)
			return false;
	return !control->times_all_calls && !control->logs_calls && !control->soft_cell_event;
}

static void write_borders(struct catalog *catalog, struct gp_channel *channel,
			  struct gp_object *object, struct gp_object_facts *facts)
{
	g_autoptr(GArray) borders = g_array_new(FALSE, FALSE, sizeof(struct gp_inlined_border));
	g_autoptr(GHashTable) entered = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) calls = gp_inlined_calls(object);

	GP_EACH(const struct gp_inlined_call, call, calls) {
		g_autofree char *name = gp_source_name(call->symbol, false);
		struct gp_call_key key = { g_intern_string(name),
					   g_intern_string(gp_object_path(object)),
					   GP_CALLS_INLINED };
		uint32_t id = GP_INLINED_CALL | catalog->inlined->len;

		if (catalog->inlined->len == GP_INLINED_CALL - 1 ||
		    !has_room_for_entries(entered, call))
			return;
		g_array_append_val(catalog->inlined, key);
		add_borders(borders, call->entries, facts->first_function,
			    (struct gp_inlined_border){ .id = id, .is_entry = true });
		add_borders(borders, call->exits, facts->first_function,
			    (struct gp_inlined_border){ .id = id });
	}
	g_array_sort(borders, compare_borders);
	facts->n_borders = borders->len;
	facts->borders = gp_channel_add(channel, borders->data,
					borders->len * sizeof(struct gp_inlined_border));
}

void gp_called_functions_write(struct gp_plan *plan, struct gp_channel *channel,
			       const struct gp_probes *probes, struct gp_object_facts *facts)
{
	struct gp_object *object = probes->object;
	g_autoptr(GArray) table = g_array_new(FALSE, FALSE, sizeof(struct gp_code_function));
	struct numbered_object numbered = number_functions(catalog_of(plan), object);

	for (unsigned i = 0; i < numbered.functions->len; i++) {
		const struct gp_function *function = numbered.functions->pdata[i];
		struct gp_code_function entry = { 0, MAX(function->size, 1),
						  is_called(object, function) ? numbered.first + i
									      : 0 };

		if (!gp_object_is_code(object, function->address))
			continue;
		if (!table->len)
			facts->first_function = function->address;
		if (function->address - facts->first_function > UINT32_MAX)
			break;
		entry.start = function->address - facts->first_function;
		g_array_append_val(table, entry);
	}
	facts->n_functions = table->len;
	facts->functions =
		gp_channel_add(channel, table->data, table->len * sizeof(struct gp_code_function));
	if (table->len && may_follow_inlined_calls(channel->control, probes))
		write_borders(catalog_of(plan), channel, object, facts);
}

/* A clone is a copy of its function. A piece that was split off is called by it, under its suffix.
 */
static char *name_of(struct gp_object *object, struct gp_function *function)
{
	const char *symbol = gp_plainest_symbol(object, function->address) ?: function->symbol;

	if (!symbol)
		return g_strdup_printf("%s:0x%" PRIx64, gp_object_file_name(object),
				       function->address);
	if (gp_symbol_is_part(symbol) || gp_symbol_is_outlined(symbol))
		return g_strdup(gp_function_name(function));
	return gp_source_name(symbol, false);
}

static struct gp_call_key function_key(struct catalog *catalog, uint32_t number)
{
	const char *name = g_hash_table_lookup(catalog->names, GUINT_TO_POINTER(number));

	GP_EACH(const struct numbered_object, known, catalog->objects) {
		if (number - known->first >= known->functions->len)
			continue;
		if (!name) {
			g_autofree char *made = name_of(
				known->object, known->functions->pdata[number - known->first]);

			name = g_intern_string(made);
			g_hash_table_insert(catalog->names, GUINT_TO_POINTER(number), (void *)name);
		}
		return (struct gp_call_key){ name, g_intern_string(gp_object_path(known->object)) };
	}
	return (struct gp_call_key){ 0 };
}

static struct gp_call_key system_call_key(uint32_t number)
{
	static const char *const names[] = {
#include "system_call_names.inc"
	};
	g_autofree char *name = number < G_N_ELEMENTS(names) && names[number]
					? g_strconcat("syscall:", names[number], NULL)
					: g_strdup_printf("syscall:%u", number);

	return (struct gp_call_key){ g_intern_string(name), NULL, GP_CALLS_SYSTEM };
}

struct gp_call_key gp_called_key(const struct gp_plan *plan, enum gp_node_kind kind, uint32_t id)
{
	const GArray *inlined = catalog_of(plan)->inlined;
	struct gp_call_key key;

	if (kind == GP_NODE_SYSTEM_CALL)
		return system_call_key(id);
	if (kind == GP_NODE_SIGNAL)
		return (struct gp_call_key){ g_intern_static_string("[signal]") };
	if (kind > GP_NODE_UNSEEN_CALLER)
		return (struct gp_call_key){ 0 };
	if (id == GP_UNKNOWN_FUNCTION)
		return (struct gp_call_key){ g_intern_static_string("[unknown code]"), NULL,
					     GP_CALLS_UNCOUNTED };
	if (id & GP_INLINED_CALL)
		return id - GP_INLINED_CALL < inlined->len
			       ? g_array_index(inlined, struct gp_call_key, id - GP_INLINED_CALL)
			       : (struct gp_call_key){ 0 };
	key = function_key(catalog_of(plan), id);
	key.kind = kind == GP_NODE_UNSEEN_CALLER ? GP_CALLS_UNCOUNTED : GP_CALLS_PLAIN;
	return key;
}

static void add_opening(uint64_t address, GArray *list)
{
	struct gp_probe probe = { address, { GP_ACTION_WHOLE_PROGRAM } };

	g_array_append_val(list, probe);
}

static bool find(struct gp_object *object, const char *symbol, uint64_t *address)
{
	uint64_t offset;

	return gp_object_find_function(object, symbol, &offset) &&
	       gp_object_address_of(object, offset, address);
}

/* glibc calls the first before a program's constructors, and the second as each thread starts. */
static bool add_thread_starts(struct gp_object *object, GArray *list)
{
	static const char *const symbols[] = { "__ctype_init", "_setjmp" };
	uint64_t address;

	for (size_t i = 0; i < G_N_ELEMENTS(symbols); i++) {
		if (!find(object, symbols[i], &address))
			return false;
		add_opening(address, list);
	}
	return true;
}

/* A child of fork() starts at one of that function's returns. */
static void add_fork_returns(struct gp_object *object, GArray *list)
{
	g_autoptr(gp_match) match = gp_match_new(NULL);
	g_autoptr(GArray) entries = gp_addresses_new();
	g_autoptr(gp_error) error = NULL;
	uint64_t address;

	if (!find(object, "fork", &address))
		return;
	gp_addresses_add(entries, address);
	error = gp_add_functions(object, entries, GP_LOCATE_SPAN, match);
	for (unsigned i = 0; !error && i < match->copies->len; i++)
		GP_EACH(const struct gp_site, site,
			((struct gp_copy *)match->copies->pdata[i])->sites)
			if (site->role == GP_SITE_RETURN)
				add_opening(site->address, list);
}

/* A thread that is running already may be anywhere, but a new one starts in libc. */
void gp_probes_add_whole_program(const struct gp_plan *plan, const struct gp_probes *probes,
				 GArray *list)
{
	struct gp_object *object = probes->object;
	const struct gp_function *functions;
	size_t count;

	if (probes->is_libc)
		add_fork_returns(object, list);
	if (gp_target_is_command(&plan->target) && !plan->starts_disabled
		    ? !probes->is_libc || add_thread_starts(object, list)
		    : probes->is_loader && !probes->is_libc)
		return;
	functions = gp_object_functions(object, &count);
	for (size_t i = 0; i < count; i++)
		if (gp_object_is_code(object, functions[i].address) &&
		    is_called(object, &functions[i]))
			add_opening(functions[i].address, list);
}
