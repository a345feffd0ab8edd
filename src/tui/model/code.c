#include "code.h"

#include <gateprof/symbols.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_OBJECT SIZE_MAX

struct tui_code {
	struct gp_symbols *symbols;
	size_t kernel;
	GPtrArray *catalogs; /* by object */
	GHashTable *paths;   /* what the target calls a file that is read here; both interned */
	GHashTable *sources; /* struct tui_source, by interned path */
};

static void free_source(void *data)
{
	struct tui_source *source = data;

	g_ptr_array_unref(source->lines);
	g_free(source->text);
	g_free(source->missing);
	g_free(source);
}

struct tui_code *tui_code_new(void)
{
	struct tui_code *code = g_new0(struct tui_code, 1);

	code->symbols = gp_symbols_new();
	code->kernel = NO_OBJECT;
	code->paths = g_hash_table_new(NULL, NULL);
	code->catalogs = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	code->sources = g_hash_table_new_full(NULL, NULL, NULL, free_source);
	return code;
}

void tui_code_free(struct tui_code *code)
{
	g_hash_table_unref(code->sources);
	g_hash_table_unref(code->paths);
	g_ptr_array_unref(code->catalogs);
	gp_symbols_free(code->symbols);
	g_free(code);
}

void tui_code_add_command(struct tui_code *code, const char *program)
{
	gp_error_free(gp_symbols_add_command(code->symbols, program));
}

void tui_code_add_process(struct tui_code *code, int pid)
{
	gp_error_free(gp_symbols_add_process(code->symbols, pid));
}

static struct gp_error *add_object_of(struct tui_code *code, const struct tui_function *function,
				      size_t *object)
{
	g_hash_table_insert(code->paths, (void *)function->file, (void *)function->path);
	/* One that came from a process may be in another mount namespace, or deleted. */
	for (*object = 0; *object < gp_symbols_objects(code->symbols); ++*object)
		if (g_str_equal(gp_symbols_object_path(code->symbols, *object), function->file))
			return NULL;
	return gp_symbols_add_file(code->symbols, function->file, object);
}

void tui_code_add_object_of(struct tui_code *code, const struct tui_function *function)
{
	size_t object;

	gp_error_free(add_object_of(code, function, &object));
}

void tui_code_add_kernel(struct tui_code *code)
{
	gp_error_free(gp_symbols_add_kernel(code->symbols, &code->kernel));
}

/* A profile knows a library by the file that was mapped, and not by a link or a copy. */
static struct tui_function in_object(const struct tui_code *code, size_t object)
{
	const char *file = tui_intern(gp_symbols_object_path(code->symbols, object));
	const char *path = g_hash_table_lookup(code->paths, file);
	g_autofree char *real = path ? NULL : realpath(file, NULL);

	if (object == code->kernel)
		return (struct tui_function){ .object = tui_intern(TUI_KERNEL), .kernel = true };
	if (!path)
		path = real ? tui_intern(real) : file;
	return (struct tui_function){ .object = tui_object_name(path), .path = path, .file = file };
}

static struct gp_function_info info_of(struct tui_code *code, size_t object, size_t index)
{
	struct gp_function_info info = { sizeof(info) };

	gp_symbols_function(code->symbols, object, index, &info);
	return info;
}

const GPtrArray *tui_code_catalogs(const struct tui_code *code)
{
	return code->catalogs;
}

bool tui_code_catalog_next(struct tui_code *code)
{
	size_t object = code->catalogs->len;
	struct tui_function function;
	GArray *catalog;

	if (object == gp_symbols_objects(code->symbols))
		return false;
	function = in_object(code, object);
	catalog = g_array_new(FALSE, FALSE, sizeof(function));
	for (size_t i = 0, count = gp_symbols_functions(code->symbols, object); i < count; i++) {
		struct gp_function_info info = info_of(code, object, i);

		if (!info.name || !info.is_entry)
			continue;
		function.name = tui_intern(info.name);
		function.address = info.address;
		g_array_append_val(catalog, function);
	}
	g_ptr_array_add(code->catalogs, catalog);
	return true;
}

static void split_lines(struct tui_source *source)
{
	char *line = source->text;

	if (g_str_has_prefix(line, BYTE_ORDER_MARK))
		line += strlen(BYTE_ORDER_MARK);
	while (*line) {
		char *end = strchrnul(line, '\n');

		g_ptr_array_add(source->lines, line);
		if (end > line && end[-1] == '\r')
			end[-1] = '\0';
		line = end + (*end != '\0');
		*end = '\0';
	}
}

/* Where there is no `file`, the reason differs by object, and is kept under the object's name. */
static const struct tui_source *source_of(struct tui_code *code, const struct gp_listing *listing,
					  const char *file, const char *object)
{
	struct tui_source *source = g_hash_table_lookup(code->sources, file ? file : object);
	g_autoptr(gp_error) error = NULL;

	if (source)
		return source;
	source = g_new0(struct tui_source, 1);
	source->lines = g_ptr_array_new();
	error = gp_listing_source(listing, file, &source->text);
	if (error)
		source->missing = tui_explain(error);
	else
		split_lines(source);
	g_hash_table_insert(code->sources, (void *)(file ? file : object), source);
	return source;
}

static const char *keep(struct tui_body *body, const char *text)
{
	return text ? g_string_chunk_insert(body->strings, text) : NULL;
}

static void copy_instructions(struct tui_code *code, const struct gp_listing *listing,
			      struct tui_body *body)
{
	for (size_t i = 0; i < gp_listing_rows(listing); i++) {
		struct gp_listing_row row = { sizeof(row) };

		gp_listing_row(listing, i, &row);

		struct tui_instruction instruction = {
			.address = row.address,
			.target = row.target,
			.text = keep(body, row.text),
			.point = keep(body, row.point),
			.refusal = keep(body, row.refusal),
			.target_name = keep(body, row.target_name),
			.file = tui_intern(row.file),
			.inlined = tui_intern(row.inlined),
			.length = row.length,
			.line = row.line,
			.outer_line = row.outer_line,
			.is_jump = row.is_jump,
			.is_call = row.is_call,
		};

		instruction.source =
			source_of(code, listing, instruction.file, body->function.object);
		g_array_append_val(body->instructions, instruction);
	}
}

static struct gp_error *find_object(struct tui_code *code, const struct tui_function *function,
				    size_t *object)
{
	if (function->kernel) {
		TUI_TRY(gp_symbols_add_kernel(code->symbols, &code->kernel));
		*object = code->kernel;
		return NULL;
	}
	if (!function->file)
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL,
				    "%s is no file, or not the one that was sampled any more",
				    function->object);
	return add_object_of(code, function, object);
}

static bool find_anywhere(struct tui_code *code, const char *name, size_t *object, size_t *index)
{
	for (size_t i = 0, found; i < gp_symbols_objects(code->symbols); i++) {
		if (i == code->kernel ||
		    !gp_symbols_function_named(code->symbols, i, name, &found) ||
		    !info_of(code, i, found).is_entry)
			continue;
		*object = i;
		*index = found;
		return true;
	}
	return false;
}

static struct gp_error *find_function(struct tui_code *code, const struct tui_function *function,
				      size_t *object, size_t *index)
{
	const char *name = function->name;

	TUI_TRY(find_object(code, function, object));
	if (function->address &&
	    gp_symbols_function_at(code->symbols, *object, function->address, index)) {
		name = info_of(code, *object, *index).name;
		if (name && g_str_has_suffix(name, "@plt"))
			find_anywhere(code, name, object, index);
		return NULL;
	}
	if (gp_symbols_function_named(code->symbols, *object, name, index) ||
	    (!function->kernel && find_anywhere(code, name, object, index)))
		return NULL;
	return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "the code of %s was not found in %s", name,
			    function->object);
}

struct gp_error *tui_code_open(struct tui_code *code, const struct tui_function *function,
			       struct tui_body **out)
{
	struct gp_listing *listing = NULL;
	struct gp_function_info info;
	size_t object = 0, index = 0;
	struct tui_body *body;

	TUI_TRY(find_function(code, function, &object, &index));
	TUI_TRY(gp_listing_open(code->symbols, object, index, &listing));
	info = info_of(code, object, index);
	body = g_new0(struct tui_body, 1);
	body->function = in_object(code, object);
	body->function.name = info.name ? tui_intern(info.name) : tui_address_name(info.address);
	body->function.address = info.address;
	body->end = info.address + info.length;
	body->file = tui_intern(gp_listing_file(listing));
	body->source = source_of(code, listing, body->file, body->function.object);
	body->instructions = g_array_new(FALSE, FALSE, sizeof(struct tui_instruction));
	body->strings = g_string_chunk_new(4096);
	copy_instructions(code, listing, body);
	gp_listing_free(listing);
	*out = body;
	return NULL;
}

void tui_body_free(struct tui_body *body)
{
	g_array_unref(body->instructions);
	g_string_chunk_free(body->strings);
	g_free(body);
}

struct gp_error *tui_code_check(struct tui_code *code, const char *point, char **note)
{
	return gp_symbols_check_point(code->symbols, point, false, note);
}
