/*
 * A function that rustc merged into another leaves nothing in DWARF. Where the calls do not name
 * it either, as with a trait object or an operator, only its text is left: a `fn` with no row in
 * any line table. Functions that nothing uses look the same, so it must also resemble the survivor:
 * by the same tokens but for names, or by the same name and a similar length.
 */
#include "locate/rust_source.h"

#include "base/array.h"
#include "base/table.h"
#include "base/text.h"
#include "locate/source_text.h"
#include "symbols/dies.h"

#include <string.h>

struct item {
	const char *name; /* the object's */
	unsigned first_line, last_line;
	unsigned tokens;
	uint64_t shape; /* a hash of the body's tokens, in which all names are alike */
};

struct source {
	GArray *items;	  /* struct item */
	GArray *compiled; /* uint64_t: the lines that have code; NULL until it is needed */
};

struct scanner {
	const GPtrArray *lines;
	unsigned line; /* from 1 */
	const char *at;
	bool follows_dot;
};

struct token {
	const char *text;
	size_t length;
	bool is_name; /* a tuple's field and a keyword too */
};

/* Moves past the next `end`, or to the end of the file. */
static void skip_past(struct scanner *scanner, const char *end, bool has_escapes)
{
	while (!g_str_has_prefix(scanner->at, end)) {
		if (*scanner->at)
			scanner->at +=
				has_escapes && *scanner->at == '\\' && scanner->at[1] ? 2 : 1;
		else if (scanner->line < scanner->lines->len)
			scanner->at = scanner->lines->pdata[scanner->line++];
		else
			return;
	}
	scanner->at += strlen(end);
}

/* Returns false at the end of the file. */
static bool skip_blanks(struct scanner *scanner)
{
	for (;;) {
		scanner->at += strspn(scanner->at, " \t\r");
		if (g_str_has_prefix(scanner->at, "/*"))
			skip_past(scanner, "*/", false);
		else if (*scanner->at && !g_str_has_prefix(scanner->at, "//"))
			return true;
		else if (scanner->line < scanner->lines->len)
			scanner->at = scanner->lines->pdata[scanner->line++];
		else
			return false;
	}
}

/* A string or a character is given as its opening quote. */
static bool next_token(struct scanner *scanner, struct token *token)
{
	const char *at;

	if (!skip_blanks(scanner))
		return false;
	at = scanner->at++;
	*token = (struct token){ at, 1 };
	if (g_str_has_prefix(at, "r#\"")) {
		scanner->at += 2;
		skip_past(scanner, "\"#", false);
	} else if (*at == '"') {
		skip_past(scanner, "\"", true);
	} else if (*at == '\'' && at[1] && (at[1] == '\\' || at[2] == '\'')) {
		skip_past(scanner, "'", true);
	} else if (gp_is_word_character(*at)) {
		while (gp_is_word_character(*scanner->at))
			scanner->at++;
		*token = (struct token){ at, scanner->at - at,
					 !g_ascii_isdigit(*at) || scanner->follows_dot };
	}
	scanner->follows_dot = *at == '.';
	return true;
}

/* After a function's name. Returns false if it has no body. A copy of the scanner is used up. */
static bool read_body(struct scanner scanner, struct item *item)
{
	unsigned brackets = 0, braces = 1;
	struct token token;

	do {
		if (!next_token(&scanner, &token) || (*token.text == ';' && !brackets))
			return false;
		brackets += (*token.text == '[') - (*token.text == ']');
	} while (*token.text != '{');
	for (; braces && next_token(&scanner, &token); item->tokens++) {
		braces += (*token.text == '{') - (*token.text == '}');
		item->shape = item->shape * 31 + 1;
		for (size_t i = 0; !token.is_name && i < token.length; i++)
			item->shape = item->shape * 31 + (uint8_t)token.text[i];
	}
	item->last_line = scanner.line;
	return !braces;
}

static GArray *read_items(struct gp_object *object, const char *file)
{
	struct scanner scanner = { gp_source_lines(object, file), 0, "" };
	GArray *items = GP_ARRAY_OF(struct item);
	bool follows_fn = false;

	for (struct token token; next_token(&scanner, &token);) {
		struct item item = { .first_line = scanner.line };

		if (follows_fn && token.is_name && read_body(scanner, &item)) {
			g_autofree char *name = g_strndup(token.text, token.length);

			item.name = gp_object_intern(object, name);
			g_array_append_val(items, item);
		}
		follows_fn = token.length == 2 && g_str_has_prefix(token.text, "fn");
	}
	return items;
}

static void free_source(void *pointer)
{
	struct source *source = pointer;

	g_array_unref(source->items);
	g_clear_pointer(&source->compiled, g_array_unref);
	g_free(source);
}

static void init_sources(struct gp_object *object, void *state)
{
	*(GHashTable **)state = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_source);
}

static struct source *source_of(struct gp_object *object, const char *file)
{
	static const struct gp_state_type type = { sizeof(GHashTable *), init_sources,
						   gp_table_clear };
	GHashTable *sources = *(GHashTable **)gp_object_state(object, &type);
	struct source *source = g_hash_table_lookup(sources, file);

	if (!source) {
		source = g_new0(struct source, 1);
		source->items = read_items(object, file);
		g_hash_table_insert(sources, (void *)file, source);
	}
	return source;
}

static void add_compiled_lines(struct gp_object *object, Dwarf_Die *unit, const char *file,
			       GArray *compiled)
{
	const char *last = NULL;
	bool is_ours = false;
	Dwarf_Lines *lines;
	size_t count = 0;

	dwarf_getsrclines(unit, &lines, &count);
	for (size_t row = 0; row < count; row++) {
		Dwarf_Line *line = dwarf_onesrcline(lines, row);
		const char *name = dwarf_linesrc(line, NULL, NULL);
		int number;

		if (name != last)
			is_ours = !g_strcmp0(gp_unit_path(object, unit, name), file);
		last = name;
		if (is_ours && !dwarf_lineno(line, &number))
			gp_addresses_add(compiled, number);
	}
}

static bool has_code(struct gp_object *object, const char *file, const struct item *item)
{
	struct source *source = source_of(object, file);
	Dwarf_CU *next = NULL;
	Dwarf_Die unit;
	size_t first;

	if (!source->compiled) {
		source->compiled = gp_addresses_new();
		while (!dwarf_get_units(gp_object_dwarf(object), next, &next, NULL, NULL, &unit,
					NULL))
			add_compiled_lines(object, &unit, file, source->compiled);
		gp_addresses_sort(source->compiled);
	}
	first = gp_first_from(source->compiled->data, source->compiled->len, sizeof(uint64_t),
			      item->first_line);
	return first < source->compiled->len &&
	       g_array_index(source->compiled, uint64_t, first) <= item->last_line;
}

static bool resembles(const struct item *own, const struct item *other, bool by_name_only)
{
	enum {
		FEW_TOKENS = 8
	};

	if (g_str_equal(own->name, other->name))
		return MAX(own->tokens, other->tokens) <=
		       2 * MIN(own->tokens, other->tokens) + FEW_TOKENS;
	return !by_name_only && own->shape == other->shape;
}

/* How much of a file's path all the files of its crate have, by Cargo's layout or in one folder. */
static size_t crate_length(const char *file)
{
	const char *end = g_strrstr(file, "/src/") ?: strrchr(file, '/');

	return end ? end + 1 - file : 0;
}

static char *find_twin_in(struct gp_object *object, const char *file, const struct item *own,
			  bool by_name_only)
{
	GP_EACH(const struct item, other, source_of(object, file)->items)
		if (other != own && resembles(own, other, by_name_only) &&
		    !has_code(object, file, other))
			return g_strdup_printf("%s at %s:%u", other->name,
					       file + crate_length(file), other->first_line);
	return NULL;
}

/* Functions are merged only within a unit, so only its files are read. */
char *gp_rust_find_lost_twin(struct gp_object *object, const struct gp_function *function,
			     bool by_name_only)
{
	const struct item *own = NULL;
	const char *own_file;
	Dwarf_Files *files;
	Dwarf_Die die, unit;
	char *twin = NULL;
	size_t count;
	int line;

	if (!gp_subprogram_at(object, function->address, &die) || !dwarf_decl_file(&die) ||
	    dwarf_decl_line(&die, &line) || !gp_unit_at(object, function->address, &unit) ||
	    dwarf_getsrcfiles(&unit, &files, &count))
		return NULL;
	own_file = gp_unit_path(object, &unit, dwarf_decl_file(&die));
	GP_EACH(const struct item, item, source_of(object, own_file)->items)
		if (item->first_line == (unsigned)line && !own)
			own = item;
	for (size_t i = 0; own && !twin && i < count; i++) {
		const char *file = gp_unit_path(object, &unit, dwarf_filesrc(files, i, NULL, NULL));

		if (file && !strncmp(file, own_file, crate_length(own_file)))
			twin = find_twin_in(object, file, own, by_name_only);
	}
	return twin;
}
