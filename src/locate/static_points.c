#include "locate/static_points.h"

#include "base/cursor.h"
#include "symbols/pattern.h"
#include "symbols/symtab.h"

#include <fnmatch.h>

enum {
	NOTE_BEGIN = 1,
	NOTE_END,
	NOTE_USDT
};

/* The note has the base's address as it was linked; prelinking can have moved it since. */
static void read_usdt(struct gp_object *object, struct gp_cursor *cursor,
		      struct gp_static_point *note)
{
	uint64_t base = gp_cursor_u64(cursor);
	GElf_Shdr section;
	uint64_t moved = gp_elf_section(gp_object_elf(object), ".stapsdt.base", &section)
				 ? section.sh_addr - base
				 : 0;

	note->address += moved;
	note->semaphore = gp_cursor_u64(cursor);
	note->semaphore += note->semaphore ? moved : 0;
	note->provider = gp_cursor_string(cursor);
	note->name = gp_cursor_string(cursor);
	note->arguments = gp_cursor_string(cursor);
}

GArray *gp_static_points(struct gp_object *object, enum gp_point_kind kind)
{
	bool is_usdt = kind == GP_POINT_USDT;
	GArray *notes = g_array_new(FALSE, FALSE, sizeof(struct gp_static_point));
	GElf_Shdr section;
	Elf_Data *data =
		elf_getdata(gp_elf_section(gp_object_elf(object),
					   is_usdt ? ".note.stapsdt" : ".note.gateprof", &section),
			    NULL);
	size_t owner, contents;
	GElf_Nhdr header;

	for (size_t at = 0; data && (at = gelf_getnote(data, at, &header, &owner, &contents));) {
		struct gp_cursor cursor =
			gp_cursor((char *)data->d_buf + contents, header.n_descsz, false);
		struct gp_static_point note = { gp_cursor_u64(&cursor),
						.is_end = header.n_type == NOTE_END };

		if (is_usdt && header.n_type == NOTE_USDT)
			read_usdt(object, &cursor, &note);
		else if (!is_usdt && (header.n_type == NOTE_BEGIN || header.n_type == NOTE_END))
			note.name = gp_cursor_string(&cursor);
		/* The linker leaves the notes of code that it discarded. */
		if (note.name && !cursor.overrun && note.address &&
		    gp_object_is_code(object, note.address))
			g_array_append_val(notes, note);
	}
	return notes;
}

static bool read_register(const struct gp_isa *isa, char *text, uint8_t *reg)
{
	text = g_strstrip(text);
	*reg = isa->register_named(text + (*text == '%'));
	return *reg != GP_NO_REGISTER;
}

/* Numbers and at most one symbol, added up: "-8", "table+16", "16+table". */
static bool read_sum(struct gp_object *object, const char *text, int64_t *sum, bool *has_symbol)
{
	for (*sum = 0; *text;) {
		char *end;
		uint64_t value = g_ascii_strtoull(text, &end, 0), size;

		if (end == text) {
			g_autofree char *name = NULL;

			text += *text == '+';
			name = g_strndup(text, strcspn(text, "+-"));
			if (!*name || !gp_object_find_variable(object, name, &value, &size))
				return false;
			*has_symbol = true;
			end = (char *)text + strlen(name);
		}
		*sum = (int64_t)(*sum + value);
		text = end;
	}
	return true;
}

/* x86-64's "OFFSET(BASE,INDEX,SCALE)". */
static bool read_att_memory(struct gp_object *object, char *text, uint64_t site,
			    struct gp_operand *operand)
{
	g_auto(GStrv) parts = g_strsplit_set(text, "(,)", 5);
	unsigned count = g_strv_length(parts);
	bool has_symbol = false;

	if (count < 3 || !read_sum(object, parts[0], &operand->offset, &has_symbol))
		return false;
	if (g_str_equal(parts[1], "%rip")) {
		operand->reg = GP_REGISTER_SITE;
		operand->offset = (int64_t)(operand->offset - site);
		return has_symbol;
	}
	if (count > 3) {
		operand->scale = count > 4 ? g_ascii_strtoull(parts[3], NULL, 10) : 1;
		if (!read_register(gp_object_isa(object), parts[2], &operand->index))
			return false;
	}
	if (*parts[1])
		return read_register(gp_object_isa(object), parts[1], &operand->reg);
	operand->reg = GP_REGISTER_SITE; /* a table at a fixed address */
	operand->offset = (int64_t)(operand->offset - site);
	return gp_object_is_fixed(object);
}

/* arm64's "[BASE]", "[BASE, OFFSET]" and "[BASE, INDEX, lsl SHIFT]". */
static bool read_arm_memory(struct gp_object *object, char *text, struct gp_operand *operand)
{
	g_auto(GStrv) parts = g_strsplit_set(g_strdelimit(text, "[]#", ' '), ",", 3);
	char *end;

	if (!read_register(gp_object_isa(object), parts[0], &operand->reg))
		return false;
	if (!parts[1])
		return true;
	if (*g_strstrip(parts[1]) != 'x') {
		operand->offset = g_ascii_strtoll(parts[1], &end, 0);
		return !*end;
	}
	if (parts[2] && !g_str_has_prefix(g_strstrip(parts[2]), "lsl"))
		return false;
	operand->scale = parts[2] ? 1U << (g_ascii_strtoull(parts[2] + 3, NULL, 10) & 3) : 1;
	return read_register(gp_object_isa(object), parts[1], &operand->index);
}

/* "SIZE@OPERAND", in the assembler's syntax; a negative size is signed. */
static struct gp_operand read_argument(struct gp_object *object, char *text, uint64_t site)
{
	char *place, *end;
	int64_t size = g_ascii_strtoll(text, &place, 10);
	struct gp_operand operand = { .is_signed = size < 0 };

	if (*place++ != '@' || !size || size < -8 || size > 8)
		return operand;
	operand.size = ABS(size);
	if (*place == '[') {
		if (read_arm_memory(object, place, &operand))
			operand.kind = GP_OPERAND_MEMORY;
	} else if (strchr(place, '(')) {
		if (read_att_memory(object, place, site, &operand))
			operand.kind = GP_OPERAND_MEMORY;
	} else if (read_register(gp_object_isa(object), place, &operand.reg)) {
		operand.kind = GP_OPERAND_REGISTER;
	} else {
		operand.reg = 0;
		operand.offset = (int64_t)g_ascii_strtoull(place + (*place == '$'), &end, 0);
		if (*place && !*end)
			operand.kind = GP_OPERAND_CONSTANT;
	}
	return operand;
}

static void read_arguments(struct gp_object *object, const char *text, struct gp_site *site)
{
	for (size_t i = 0; *text && i < GP_ARGUMENTS; i++) {
		size_t length = strcspn(text, " [");
		g_autofree char *argument = NULL;

		if (text[length] == '[')
			length += strcspn(text + length, "]");
		length += strcspn(text + length, " ");
		argument = g_strndup(text, length);
		site->arguments[i] = read_argument(object, argument, site->address);
		text += length + strspn(text + length, " ");
	}
}

static struct gp_error *add_note(struct gp_object *object, const struct gp_static_point *note,
				 enum gp_site_role role, struct gp_match *match)
{
	struct gp_instruction nop;
	struct gp_site site;

	if (!gp_object_decode(object, note->address, &nop) || nop.operation != GP_OP_NOP ||
	    !nop.probeable)
		return gp_error_new(GP_ERROR_FORMAT, NULL, "the note for %s in %s points at no nop",
				    match->name, gp_object_file_name(object));
	site = gp_site_at(object, role, &nop);
	if (note->semaphore &&
	    !gp_object_offset_of(object, note->semaphore, &site.semaphore_offset))
		return gp_error_new(GP_ERROR_UNSUPPORTED, "put it in the section .probes",
				    "the semaphore of %s is not in the file's data", match->name);
	if (note->arguments)
		read_arguments(object, note->arguments, &site);
	/* A marker may begin in one function and end in another: all its sites are one copy. */
	if (!match->copies->len || note->provider)
		gp_match_add_copy(match, object, gp_function_at(object, note->address))->inlined =
			!note->provider;
	g_array_append_val(((struct gp_copy *)match->copies->pdata[match->copies->len - 1])->sites,
			   site);
	return NULL;
}

/* People write `gc-start` for the probe that is declared as `gc__start`. */
static bool fits(const char *typed, const char *name, bool as_glob)
{
	g_autoptr(GString) declared = g_string_new(typed);

	if (as_glob)
		return !fnmatch(typed, name, 0);
	g_string_replace(declared, "-", "__", 0);
	return g_str_equal(typed, name) || g_str_equal(declared->str, name);
}

static bool note_fits(const struct gp_static_point *note, const struct gp_point *point,
		      bool as_glob)
{
	return fits(point->name, note->name, as_glob) &&
	       (!note->provider ||
		fits(point->group, note->provider, gp_name_is_glob(point->group)));
}

char *gp_static_point_name(const struct gp_static_point *note)
{
	return note->provider ? g_strdup_printf("usdt:%s:%s", note->provider, note->name)
			      : g_strconcat("marker:", note->name, NULL);
}

struct gp_error *gp_locate_static_point(struct gp_object *object, const struct gp_point *point,
					unsigned flags, GPtrArray *matches)
{
	g_autoptr(GArray) notes = gp_static_points(object, point->kind);
	g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
	bool spans = flags & GP_LOCATE_SPAN && point->kind == GP_POINT_MARKER && !point->is_return;
	bool as_glob = true;

	GP_EACH(const struct gp_static_point, note, notes)
		as_glob &= !note_fits(note, point, false);
	GP_EACH(const struct gp_static_point, note, notes) {
		enum gp_site_role side = note->is_end ? GP_SITE_END : GP_SITE_BEGIN;
		g_autofree char *name = gp_static_point_name(note);
		struct gp_match *match = g_hash_table_lookup(by_name, name);

		if (!note_fits(note, point, as_glob) ||
		    (!spans && note->is_end != point->is_return))
			continue;
		if (!match) {
			match = gp_match_new(name);
			match->globbed = as_glob;
			g_ptr_array_add(matches, match);
			g_hash_table_insert(by_name, match->name, match);
		}
		GP_TRY(add_note(object, note, spans ? side : GP_SITE_HIT, match));
	}
	return NULL;
}
