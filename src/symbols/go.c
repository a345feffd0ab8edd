#include "symbols/go.h"

#include "base/cursor.h"
#include "symbols/names.h"
#include "symbols/relocations.h"
#include "symbols/symtab.h"

enum {
	MAGIC_1_16 = 0xa,
	MAGIC_1_18 = 0,
	MAGIC_1_20 = 1
};

static struct gp_cursor from(struct gp_cursor whole, uint64_t offset)
{
	gp_cursor_take(&whole, offset);
	return whole;
}

/* Before Go 1.18 the table held addresses and long offsets. */
static uint64_t read_word(struct gp_cursor *cursor, bool is_old)
{
	return is_old ? gp_cursor_u64(cursor) : gp_cursor_u32(cursor);
}

static void read_functions(struct gp_cursor table, struct gp_cursor names, uint64_t count,
			   uint64_t text, GArray *symbols)
{
	struct gp_cursor entries = table;
	bool is_old = !text;
	uint64_t start = read_word(&entries, is_old);

	for (; count && !entries.overrun; count--) {
		struct gp_cursor function = from(table, read_word(&entries, is_old));
		struct gp_symbol symbol = { text + start, .type = STT_FUNC, .binding = STB_GLOBAL };
		struct gp_cursor name;

		read_word(&function, is_old);
		name = from(names, gp_cursor_u32(&function));
		symbol.name = gp_cursor_string(&name);
		start = read_word(&entries, is_old);
		symbol.size = text + start - symbol.address;
		if (*symbol.name && !entries.overrun && !function.overrun)
			g_array_append_val(symbols, symbol);
	}
}

bool gp_add_go_symbols(struct gp_object *object, GArray *symbols)
{
	struct gp_cursor whole, header;
	uint64_t count, text = 0, names;
	GElf_Shdr section, code;
	const uint8_t *bytes;
	uint32_t version;

	if (!gp_object_isa(object) || !gp_elf_section(gp_object_elf(object), ".text", &code) ||
	    !(gp_elf_section(gp_object_elf(object), ".gopclntab", &section) ||
	      gp_elf_section(gp_object_elf(object), ".data.rel.ro.gopclntab", &section)))
		return false;
	bytes = gp_object_bytes(object, section.sh_addr, section.sh_size);
	whole = header = gp_cursor(bytes, bytes ? section.sh_size : 0, false);
	version = gp_cursor_u32(&header) - 0xfffffff0;
	if (version != MAGIC_1_16 && version != MAGIC_1_18 && version != MAGIC_1_20)
		return false;
	gp_cursor_take(&header, 4);
	count = gp_cursor_u64(&header);
	gp_cursor_take(&header, 8); /* the number of files */
	if (version != MAGIC_1_16) {
		gp_object_pointer(object, section.sh_addr + (header.at - whole.at), &text);
		gp_cursor_take(&header, 8);
		text = text ? text : code.sh_addr;
	}
	names = gp_cursor_u64(&header);
	gp_cursor_take(&header, 24); /* units, files and line tables */
	read_functions(from(whole, gp_cursor_u64(&header)), from(whole, names), count, text,
		       symbols);
	return true;
}

bool gp_is_go_function(struct gp_object *object, const struct gp_function *function)
{
	/* C that cgo linked in has no package before its name. */
	return gp_object_is_go(object) &&
	       (!function->symbol ||
		(strchr(function->symbol, '.') && !gp_symbol_is_clone(function->symbol)));
}
