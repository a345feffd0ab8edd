#include "locate/catalog.h"

#include "locate/dwarf_index.h"
#include "locate/lookup.h"
#include "locate/static_points.h"
#include "symbols/kernel.h"
#include "symbols/symtab.h"

#include <fnmatch.h>

struct gp_symbols *gp_symbols_new(void)
{
	struct gp_symbols *symbols = g_new0(struct gp_symbols, 1);

	symbols->cache = gp_objects_new();
	symbols->objects = g_ptr_array_new();
	symbols->numbered = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return symbols;
}

void gp_symbols_free(struct gp_symbols *symbols)
{
	if (!symbols)
		return;
	g_ptr_array_unref(symbols->objects);
	g_hash_table_unref(symbols->numbered);
	gp_objects_free(symbols->cache);
	g_free(symbols);
}

static size_t add(struct gp_symbols *symbols, struct gp_object *object)
{
	unsigned index = symbols->objects->len;

	if (!g_ptr_array_find(symbols->objects, object, &index))
		g_ptr_array_add(symbols->objects, object);
	return index;
}

struct gp_error *gp_symbols_add_command(struct gp_symbols *symbols, const char *program)
{
	g_autofree char *path =
		strchr(program, '/') ? g_strdup(program) : g_find_program_in_path(program);
	struct gp_object *object;

	if (!path)
		return gp_error_new(GP_ERROR_NO_COMMAND, NULL, "%s: command not found", program);
	GP_TRY(gp_objects_open(symbols->cache, 0, path, &object));
	add(symbols, object);
	gp_objects_needed(symbols->cache, 0, object, symbols->objects);
	return NULL;
}

struct gp_error *gp_symbols_add_process(struct gp_symbols *symbols, int pid)
{
	g_autoptr(GArray) mappings = g_array_new(FALSE, FALSE, sizeof(struct gp_mapping));

	GP_TRY(gp_objects_mapped(symbols->cache, pid, mappings));
	GP_EACH(const struct gp_mapping, mapping, mappings)
		add(symbols, mapping->object);
	return NULL;
}

struct gp_error *gp_symbols_add_file(struct gp_symbols *symbols, const char *name, size_t *index)
{
	bool is_path = strchr(name, '/') || g_file_test(name, G_FILE_TEST_IS_REGULAR);
	g_autofree char *path = is_path ? g_strdup(name) : g_find_program_in_path(name);
	struct gp_object *object = path ? NULL : gp_objects_find_library(symbols->cache, name);

	if (path)
		GP_TRY(gp_objects_open(symbols->cache, 0, path, &object));
	if (!object)
		return gp_error_new(
			GP_ERROR_NOT_FOUND, "give its path",
			"'%s' is no file here, no program on PATH and no system library", name);
	*index = add(symbols, object);
	return NULL;
}

struct gp_error *gp_symbols_add_kernel(struct gp_symbols *symbols, size_t *index)
{
	struct gp_object *object;

	GP_TRY(gp_objects_open_kernel(symbols->cache, NULL, &object));
	*index = add(symbols, object);
	return NULL;
}

size_t gp_symbols_objects(const struct gp_symbols *symbols)
{
	return symbols->objects->len;
}

const char *gp_symbols_object_path(const struct gp_symbols *symbols, size_t object)
{
	return gp_object_path(symbols->objects->pdata[object]);
}

/* An object's functions as they were first seen: a debug file that arrives later moves no index. */
struct numbered {
	struct gp_function *functions;
	size_t count;
};

static const struct numbered *numbered(struct gp_symbols *symbols, size_t index)
{
	struct gp_object *object = symbols->objects->pdata[index];
	struct numbered *list = g_hash_table_lookup(symbols->numbered, object);

	if (!list) {
		list = g_new(struct numbered, 1);
		list->functions = gp_object_functions(object, &list->count);
		g_hash_table_insert(symbols->numbered, object, list);
	}
	return list;
}

size_t gp_symbols_functions(struct gp_symbols *symbols, size_t object)
{
	return numbered(symbols, object)->count;
}

struct gp_function *gp_catalog_function(struct gp_symbols *symbols, size_t object, size_t function)
{
	struct gp_function *first_seen = numbered(symbols, object)->functions + function;
	struct gp_function *latest =
		gp_function_at(symbols->objects->pdata[object], first_seen->address);

	return latest && latest->address == first_seen->address ? latest : first_seen;
}

void gp_symbols_function(struct gp_symbols *symbols, size_t object, size_t index,
			 struct gp_function_info *info)
{
	struct gp_function *function = gp_catalog_function(symbols, object, index);
	struct gp_function_info all = {
		.size = info->size,
		.name = gp_function_name(function),
		.symbol = function->symbol,
		.address = function->address,
		.length = function->size,
		.is_entry = !function->is_cold && !function->is_stub,
	};

	memcpy(info, &all, MIN(info->size, sizeof(all)));
}

bool gp_symbols_function_at(struct gp_symbols *symbols, size_t object, uint64_t address,
			    size_t *index)
{
	const struct gp_function *function =
		gp_function_at(symbols->objects->pdata[object], address);
	const struct numbered *list = numbered(symbols, object);

	if (!function)
		return false;
	*index = gp_first_from(list->functions, list->count, sizeof(*function), function->address);
	return *index < list->count && list->functions[*index].address == function->address;
}

static bool find_named(struct gp_symbols *symbols, size_t index, const char *name, size_t *function)
{
	struct gp_object *object = symbols->objects->pdata[index];
	g_autofree char *bare =
		g_strndup(name, strlen(name) - (g_str_has_suffix(name, "@plt") ? 4 : 0));
	g_autoptr(gp_lookup) lookup = gp_lookup_new(object, bare, GP_LOOKUP_SYMBOLS);
	const struct gp_candidate *found =
		lookup->candidates->len ? lookup->candidates->pdata[0] : NULL;

	if (!found || lookup->globbed)
		return false;
	/* Of a function and its clones, the one that has the very name. */
	GP_EACH(const uint64_t, entry, found->entries)
		if (!g_strcmp0(gp_object_function_at(object, *entry, NULL), bare))
			return gp_symbols_function_at(symbols, index, *entry, function);
	return gp_symbols_function_at(symbols, index, gp_candidate_address(object, found),
				      function);
}

bool gp_symbols_function_named(struct gp_symbols *symbols, size_t index, const char *name,
			       size_t *function)
{
	struct gp_object *object = symbols->objects->pdata[index];

	return find_named(symbols, index, name, function) ||
	       (gp_object_is_stripped(object) && gp_debug_download(object) &&
		find_named(symbols, index, name, function));
}

struct gp_error *gp_symbols_check_point(struct gp_symbols *symbols, const char *text, bool span,
					char **note)
{
	g_autoptr(GPtrArray) matches =
		g_ptr_array_new_with_free_func((GDestroyNotify)gp_match_free);
	g_autoptr(GPtrArray) files = g_ptr_array_new();
	g_autoptr(gp_point) point = NULL;

	if (note)
		*note = NULL;
	GP_TRY(gp_point_parse(text, &point));
	if (!gp_point_in_code(point))
		return NULL;
	gp_locate_download(symbols->objects, point);
	for (unsigned i = 0; i < symbols->objects->len; i++) {
		struct gp_object *object = symbols->objects->pdata[i];

		if (!gp_object_is_kernel(object))
			g_ptr_array_add(files, object);
		GP_TRY(gp_locate(object, point, span ? GP_LOCATE_SPAN : 0, matches));
	}
	for (unsigned i = 0; note && !*note && i < matches->len; i++)
		*note = g_strdup(((const struct gp_match *)matches->pdata[i])->note);
	return matches->len ? NULL : gp_locate_explain(files, point);
}

struct listed {
	struct gp_point_info info;
	char *point;
};

static int by_kind_and_name(const void *a, const void *b)
{
	const struct listed *first = a, *second = b;
	int order = strcmp(first->info.kind, second->info.kind);

	return order ? order : strcmp(first->point, second->point);
}

static void list(GArray *listed, char *point, const char *kind, uint64_t address, size_t copies)
{
	struct listed entry = { { sizeof(entry.info), point, kind, address, copies }, point };

	g_array_append_val(listed, entry);
}

static void list_functions(struct gp_object *object, const char *glob, GArray *listed)
{
	g_autoptr(gp_lookup) lookup =
		gp_lookup_new(object, glob ? glob : "*", GP_LOOKUP_EVERYTHING);

	for (unsigned i = 0; i < lookup->candidates->len; i++) {
		const struct gp_candidate *found = lookup->candidates->pdata[i];
		uint64_t address = gp_candidate_address(object, found);
		size_t copies = found->entries->len + found->resolvers->len;

		GP_EACH(const uint64_t, copy, found->inlined)
			copies += gp_instance_address(object, *copy) != 0;
		if (address)
			list(listed,
			     g_strconcat(gp_object_is_kernel(object) ? "kernel:" : "", found->name,
					 NULL),
			     found->resolvers->len ? "ifunc"
			     : found->entries->len ? "function"
						   : "inlined",
			     address, copies);
	}
}

static void list_static_points(struct gp_object *object, enum gp_point_kind kind, const char *glob,
			       GArray *listed)
{
	g_autoptr(GArray) notes = gp_static_points(object, kind);

	GP_EACH(const struct gp_static_point, note, notes) {
		g_autofree char *point = gp_static_point_name(note);

		if (!note->is_end &&
		    (!glob || !fnmatch(glob, point, 0) || !fnmatch(glob, note->name, 0)))
			list(listed, g_steal_pointer(&point), note->provider ? "usdt" : "marker",
			     note->address, 1);
	}
}

void gp_symbols_list_points(struct gp_symbols *symbols, size_t index, const char *glob,
			    void (*each)(void *context, const struct gp_point_info *point),
			    void *context)
{
	g_autoptr(GArray) listed = g_array_new(FALSE, FALSE, sizeof(struct listed));
	struct gp_object *object = symbols->objects->pdata[index];

	list_static_points(object, GP_POINT_MARKER, glob, listed);
	list_static_points(object, GP_POINT_USDT, glob, listed);
	if (!glob)
		gp_debug_download(object);
	list_functions(object, glob, listed);
	if (!listed->len && gp_debug_download(object))
		list_functions(object, glob, listed);
	g_array_sort(listed, by_kind_and_name);
	for (unsigned i = 0; i < listed->len; i++) {
		struct listed *entry = &g_array_index(listed, struct listed, i);

		if (i + 1 < listed->len && !by_kind_and_name(entry, entry + 1)) {
			entry[1].info.copies += entry->info.copies;
			entry[1].info.address = entry->info.address;
		} else {
			each(context, &entry->info);
		}
		g_free(entry->point);
	}
}
