/*
 * GCC puts a mark where it inlines a call, and carries that through its optimiser like a statement
 * with no code. When it unrolls the caller's loop or duplicates a path, the mark is copied too.
 * DW_AT_entry_pc names only one of the copies. But each becomes a row of the line table: a
 * statement at the place where the function is declared. So the row at DW_AT_entry_pc shows what to
 * look for.
 */
#include "locate/inline_entries.h"

#include "locate/dwarf_index.h"

#include <dwarf.h>

enum {
	LOOK_AHEAD = 32 /* instructions, from a mark to the code that it is for */
};

struct row {
	Dwarf_Addr address;
	const char *file;
	int line, column;
	bool is_statement;
};

struct table {
	Dwarf_Lines *lines;
	size_t count;
};

static struct row row_at(const struct table *table, size_t index)
{
	Dwarf_Line *line = dwarf_onesrcline(table->lines, index);
	struct row row = { .address = UINT64_MAX, .file = dwarf_linesrc(line, NULL, NULL) };
	bool ends = false;

	dwarf_lineaddr(line, &row.address);
	dwarf_lineno(line, &row.line);
	dwarf_linecol(line, &row.column);
	dwarf_linebeginstatement(line, &row.is_statement);
	dwarf_lineendsequence(line, &ends);
	row.is_statement &= !ends;
	return row;
}

static size_t first_row_from(const struct table *table, uint64_t address)
{
	size_t low = 0, high = table->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (row_at(table, middle).address < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static uint64_t entry_pc(Dwarf_Die *die)
{
	Dwarf_Addr entry;

	return dwarf_hasattr(die, DW_AT_entry_pc) && !dwarf_entrypc(die, &entry) ? entry : 0;
}

/* A function that the compiler wrote has no declared place. The view says which row it is, then. */
static bool find_mark(const struct table *table, Dwarf_Die *die, struct row *mark)
{
	uint64_t line = gp_die_number(die, DW_AT_decl_line),
		 column = gp_die_number(die, DW_AT_decl_column);
	size_t first = first_row_from(table, entry_pc(die));

	for (size_t i = first; (*mark = row_at(table, i)).address == entry_pc(die); i++)
		if (mark->is_statement && (uint64_t)mark->line == line &&
		    (uint64_t)mark->column == column)
			return true;
	*mark = row_at(table, first + gp_die_number(die, DW_AT_GNU_entry_view));
	return mark->address == entry_pc(die) && mark->is_statement;
}

static bool is_same_statement(const struct row *a, const struct row *b)
{
	return b->is_statement && a->line == b->line && a->column == b->column &&
	       !g_strcmp0(a->file, b->file);
}

/* A coroutine's body has its name, and is called where the coroutine is declared. */
static bool is_body_of(struct gp_instance *body, struct gp_instance *coroutine)
{
	return coroutine->declared_line &&
	       gp_die_number(&body->die, DW_AT_call_line) == coroutine->declared_line &&
	       !g_strcmp0(dwarf_diename(&body->die), dwarf_diename(&coroutine->die));
}

/* The instances in the same function whose marks look the same, this one included. */
static GArray *find_lookalikes(struct gp_object *object, uint64_t number)
{
	struct gp_instance *instance = gp_instance(object, number), *other;
	unsigned line = instance->declared_line;
	GArray *lookalikes = gp_addresses_new();

	while (number && gp_instance(object, number - 1)->host.addr == instance->host.addr)
		number--;
	for (; (other = gp_instance(object, number)) && other->host.addr == instance->host.addr;
	     number++)
		if ((other->declared_line == line &&
		     (line ||
		      gp_die_origin(other->die).addr == gp_die_origin(instance->die).addr)) ||
		    is_body_of(other, instance))
			gp_addresses_add(lookalikes, number);
	return lookalikes;
}

/* How many of the instances have their DW_AT_entry_pc at an address. */
static unsigned entered_at(struct gp_object *object, const GArray *instances, uint64_t address)
{
	unsigned count = 0;

	GP_EACH(const uint64_t, number, instances)
		count += entry_pc(&gp_instance(object, *number)->die) == address;
	return count;
}

/* The instance whose code comes first after a mark, the innermost if they nest; or -1. */
static int64_t owner_of(struct gp_object *object, const struct gp_graph *graph,
			const GArray *instances, uint64_t address)
{
	unsigned node = gp_graph_node(graph, address);

	for (int steps = 0; node != GP_NO_NODE && steps < LOOK_AHEAD; steps++) {
		for (unsigned i = instances->len; i--;) {
			uint64_t number = g_array_index(instances, uint64_t, i);

			if (dwarf_haspc(&gp_instance(object, number)->die,
					graph->nodes[node].address) > 0)
				return (int64_t)number;
		}
		node = graph->nodes[node].edges == 1 ? graph->edges[graph->nodes[node].first_edge]
						     : GP_NO_NODE;
	}
	return -1;
}

/* The addresses of the rows that repeat a mark, with an address once for each row. */
static GArray *find_repeats(const struct table *table, const struct gp_graph *graph,
			    const struct row *mark)
{
	GArray *addresses = gp_addresses_new();

	for (unsigned i = 0; i < graph->bodies->len; i++) {
		const struct gp_function *part =
			((const struct gp_body *)graph->bodies->pdata[i])->function;
		struct row row;

		for (size_t j = first_row_from(table, part->address);
		     gp_function_holds(part, (row = row_at(table, j)).address); j++)
			if (is_same_statement(mark, &row))
				gp_addresses_add(addresses, row.address);
	}
	return addresses;
}

bool gp_inline_entries(struct gp_object *object, const struct gp_graph *graph, uint64_t instance,
		       GArray *entries)
{
	Dwarf_Die *die = &gp_instance(object, instance)->die, unit;
	g_autoptr(GArray) lookalikes = NULL;
	g_autoptr(GArray) repeats = NULL;
	struct table table = { 0 };
	bool complete = true;
	struct row mark;

	if (!gp_instance(object, instance)->entries_known)
		return true;
	if (!entry_pc(die))
		return false;
	gp_addresses_add(entries, entry_pc(die));
	if (!gp_unit_at(object, entry_pc(die), &unit) ||
	    dwarf_getsrclines(&unit, &table.lines, &table.count) || !find_mark(&table, die, &mark))
		return false;
	lookalikes = find_lookalikes(object, instance);
	repeats = find_repeats(&table, graph, &mark);
	for (unsigned i = 0, count; i < repeats->len; i += count) {
		const uint64_t *address = &g_array_index(repeats, uint64_t, i);
		unsigned named = entered_at(object, lookalikes, *address);
		int64_t owner = named ? -1 : owner_of(object, graph, lookalikes, *address);

		for (count = 1; i + count < repeats->len && address[count] == *address;)
			count++;
		/* Calls that start on one instruction can be only one span. */
		if (count > MAX(named, 1) || (!named && owner < 0))
			complete = false;
		else if (owner == (int64_t)instance)
			gp_addresses_add(entries, *address);
	}
	return complete;
}
