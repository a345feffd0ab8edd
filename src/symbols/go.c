#include "symbols/go.h"

#include "base/cursor.h"
#include "symbols/names.h"
#include "symbols/relocations.h"
#include "symbols/symtab.h"

#define MAGIC_BASE 0xfffffff0
#define FLAG_TOP_FRAME 1
#define FLAG_ASSEMBLY 4
#define TEXT_IN_MODULE 176 /* the offset of `text` in the runtime's moduledata */

enum {
	MAGIC_1_16 = 0xa,
	MAGIC_1_18 = 0,
	MAGIC_1_20 = 1
};

struct header {
	uint32_t version;
	unsigned quantum; /* the unit of distances in the tables of values */
	uint64_t count, text;
	struct gp_cursor names, values, functions;
};

/* Both hold struct gp_go_function, by rising address. */
struct table {
	GArray *go, *foreign;
};

static struct gp_cursor from(struct gp_cursor whole, uint64_t offset)
{
	gp_cursor_take(&whole, offset);
	return whole;
}

/* Before Go 1.18 the table held addresses and long offsets. */
static uint64_t read_word(const struct header *header, struct gp_cursor *cursor)
{
	return header->version == MAGIC_1_16 ? gp_cursor_u64(cursor) : gp_cursor_u32(cursor);
}

/* The table of a function's stack depths covers its code, and not the padding after it. */
static uint64_t measure_code(const struct header *header, uint32_t depths, uint64_t with_padding)
{
	struct gp_cursor pairs = from(header->values, depths);
	uint64_t size = 0, step = 1;

	while (step && size < with_padding && (gp_cursor_leb128(&pairs, false) || !size))
		size += step = gp_cursor_leb128(&pairs, false) * header->quantum;
	return step && size < with_padding ? size : with_padding;
}

static void read_function(const struct header *header, struct gp_cursor record,
			  struct gp_go_function function, struct table *table)
{
	struct gp_cursor name;
	uint32_t recovery, depths;
	uint8_t flags;

	read_word(header, &record);
	name = from(header->names, gp_cursor_u32(&record));
	function.name = gp_cursor_string(&name);
	gp_cursor_u32(&record); /* the size of its arguments */
	recovery = gp_cursor_u32(&record);
	depths = gp_cursor_u32(&record);
	/* Files, lines, other tables, its unit, from 1.20 its first line, and its kind. */
	gp_cursor_take(&record, header->version == MAGIC_1_20 ? 21 : 17);
	flags = gp_cursor_u8(&record);
	function.is_assembly = flags & FLAG_ASSEMBLY;
	function.is_outermost = flags & FLAG_TOP_FRAME;
	function.recovery = recovery ? function.address + recovery : 0;
	if (depths)
		function.size = measure_code(header, depths, function.size);
	if (*function.name && !record.overrun)
		g_array_append_val(depths ? table->go : table->foreign, function);
}

static void read_functions(const struct header *header, struct table *table)
{
	struct gp_cursor entries = header->functions;
	uint64_t start = read_word(header, &entries);

	for (uint64_t left = header->count; left; left--) {
		struct gp_cursor record = from(header->functions, read_word(header, &entries));
		uint64_t end = read_word(header, &entries);

		if (entries.overrun || end < start)
			break;
		read_function(header, record,
			      (struct gp_go_function){ header->text + start, end - start }, table);
		start = end;
	}
}

/* Go's code need not start its section, where a C linker has put other code first. */
static uint64_t find_text(struct gp_object *object, uint64_t field)
{
	GElf_Shdr section;
	uint64_t text = 0;

	gp_object_pointer(object, field, &text);
	/* From Go 1.26 on, only the runtime's description of the module has it. */
	if (!text && gp_elf_section(gp_object_elf(object), ".go.module", &section))
		gp_object_pointer(object, section.sh_addr + TEXT_IN_MODULE, &text);
	if (!text && gp_elf_section(gp_object_elf(object), ".text", &section))
		text = section.sh_addr;
	return text;
}

static bool read_header(struct gp_object *object, uint64_t address, struct gp_cursor whole,
			struct header *header)
{
	struct gp_cursor fields = whole;

	*header = (struct header){ gp_cursor_u32(&fields) - MAGIC_BASE };
	if ((header->version != MAGIC_1_16 && header->version != MAGIC_1_18 &&
	     header->version != MAGIC_1_20) ||
	    gp_cursor_u16(&fields))
		return false;
	header->quantum = gp_cursor_u8(&fields);
	if (!header->quantum || gp_cursor_u8(&fields) != sizeof(uint64_t))
		return false;
	header->count = gp_cursor_u64(&fields);
	gp_cursor_u64(&fields); /* the number of files */
	if (header->version != MAGIC_1_16) {
		header->text = find_text(object, address + (fields.at - whole.at));
		gp_cursor_u64(&fields);
	}
	header->names = from(whole, gp_cursor_u64(&fields));
	gp_cursor_take(&fields, 16); /* units and files */
	header->values = from(whole, gp_cursor_u64(&fields));
	header->functions = from(whole, gp_cursor_u64(&fields));
	return header->count && !fields.overrun && !header->functions.overrun;
}

/* A C linker merges the table into the last of these sections, where it has to be searched for. */
static bool find_header(struct gp_object *object, struct header *header)
{
	static const char *const sections[] = { ".gopclntab", ".data.rel.ro.gopclntab",
						".data.rel.ro" };

	for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
		const uint8_t *bytes = NULL;
		GElf_Shdr section;

		if (gp_elf_section(gp_object_elf(object), sections[i], &section))
			bytes = gp_object_bytes(object, section.sh_addr, section.sh_size);
		for (uint64_t at = 0; bytes && at < section.sh_size; at += sizeof(uint64_t))
			if (read_header(object, section.sh_addr + at,
					gp_cursor(bytes + at, section.sh_size - at, false), header))
				return true;
	}
	return false;
}

static void read_table(struct gp_object *object, void *state)
{
	struct table *table = state;
	struct header header;

	table->go = GP_ARRAY_OF(struct gp_go_function);
	table->foreign = GP_ARRAY_OF(struct gp_go_function);
	if (gp_object_is_go(object) && gp_object_isa(object) && find_header(object, &header))
		read_functions(&header, table);
}

static void clear_table(void *state)
{
	struct table *table = state;

	g_array_unref(table->go);
	g_array_unref(table->foreign);
}

static const struct table *table_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct table), read_table, clear_table };

	return gp_object_state(object, &type);
}

static void add_symbols(const GArray *functions, GArray *symbols)
{
	GP_EACH(const struct gp_go_function, function, functions) {
		struct gp_symbol symbol = { function->address, .size = function->size,
					    .name = function->name, .type = STT_FUNC,
					    .binding = STB_GLOBAL };

		g_array_append_val(symbols, symbol);
	}
}

bool gp_add_go_symbols(struct gp_object *object, GArray *symbols)
{
	const struct table *table = table_of(object);

	add_symbols(table->go, symbols);
	add_symbols(table->foreign, symbols);
	return table->go->len;
}

const struct gp_go_function *gp_go_function_at(struct gp_object *object, uint64_t address)
{
	const GArray *all = table_of(object)->go;
	size_t after =
		gp_first_from(all->data, all->len, sizeof(struct gp_go_function), address + 1);
	const struct gp_go_function *last =
		after ? &g_array_index(all, struct gp_go_function, after - 1) : NULL;

	return last && address - last->address < last->size ? last : NULL;
}

const struct gp_go_function *gp_go_function_named(struct gp_object *object, const char *name)
{
	GP_EACH(const struct gp_go_function, function, table_of(object)->go)
		if (!strcmp(function->name, name))
			return function;
	return NULL;
}

bool gp_is_go_function(struct gp_object *object, const struct gp_function *function)
{
	if (!gp_object_is_go(object))
		return false;
	if (table_of(object)->go->len)
		return gp_go_function_at(object, function->address);
	/* C that cgo linked in has no package before its name. */
	return !function->symbol ||
	       (strchr(function->symbol, '.') && !gp_symbol_is_clone(function->symbol));
}
