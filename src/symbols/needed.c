/* The libraries that a program would load, found as ld.so finds them but with nothing run. */
#include "arch/instruction.h"
#include "symbols/objects.h"

#include <string.h>

enum {
	LARGEST_FILE = 64 << 20,
	MOST_LIBRARIES = 8192,
	CACHE_HEADER = 48
};

struct cache_entry {
	uint32_t flags, name, path, unused;
	uint64_t capabilities;
};

struct search {
	struct gp_objects *objects;
	pid_t pid;
	struct gp_object *program; /* NULL: any library of this machine will do */
	GPtrArray *found;	   /* in the order of loading, the program first */
	GHashTable *loaded_by;
	GHashTable *asked; /* names */
	char *cache;
	size_t cache_size;
};

/* The loader passes over a library of another class, byte order or machine: x32's, for one. */
static bool has_same_abi(const GElf_Ehdr *library, const GElf_Ehdr *program)
{
	return library->e_ident[EI_CLASS] == program->e_ident[EI_CLASS] &&
	       library->e_ident[EI_DATA] == program->e_ident[EI_DATA] &&
	       library->e_machine == program->e_machine;
}

static struct gp_object *try_path(struct search *search, const char *path)
{
	struct gp_object *object = NULL;
	g_autoptr(gp_error) error = gp_objects_open(search->objects, search->pid, path, &object);

	if (error)
		return NULL;
	if (!search->program)
		return gp_object_isa(object) == GP_NATIVE_ISA ? object : NULL;
	return has_same_abi(gp_object_header(object), gp_object_header(search->program)) ? object
											 : NULL;
}

static const char *multiarch(const struct search *search)
{
	const struct gp_isa *isa = search->program ? gp_object_isa(search->program) : GP_NATIVE_ISA;

	return isa == &gp_isa_arm64 ? "lib/aarch64-linux-gnu" : "lib/x86_64-linux-gnu";
}

static char *expand(const struct search *search, const char *path, const struct gp_object *owner)
{
	/* The kernel resolves the program's links; ld.so keeps the name that it found a library by.
	 */
	g_autofree char *origin =
		g_path_get_dirname(!owner		      ? "."
				   : owner == search->program ? gp_object_real_path(owner)
							      : gp_object_path(owner));
	GString *text = g_string_new(path);

	g_string_replace(text, "${ORIGIN}", origin, 0);
	g_string_replace(text, "$ORIGIN", origin, 0);
	g_string_replace(text, "${LIB}", multiarch(search), 0);
	g_string_replace(text, "$LIB", multiarch(search), 0);
	return g_string_free(text, FALSE);
}

/* The subdirectories of builds for newer CPUs that the loader would try here, best first; then "".
 */
static const char *const *cpu_levels(void)
{
	static const char *const levels[] = { "glibc-hwcaps/x86-64-v4", "glibc-hwcaps/x86-64-v3",
					      "glibc-hwcaps/x86-64-v2", "", NULL };
	unsigned lacking = 3;

#ifdef __x86_64__
	lacking = !__builtin_cpu_supports("avx512vl") + !__builtin_cpu_supports("avx2") +
		  !__builtin_cpu_supports("sse4.2");
#endif
	return levels + lacking;
}

static struct gp_object *try_directories(struct search *search, const char *list,
					 const struct gp_object *owner, const char *name)
{
	g_auto(GStrv) directories = g_strsplit_set(list ? list : "", ":;", -1);
	struct gp_object *object = NULL;

	for (char **each = directories; *each && !object; each++) {
		g_autofree char *directory = expand(search, **each ? *each : ".", owner);

		for (const char *const *level = cpu_levels(); *level && !object; level++) {
			g_autofree char *path = g_build_filename(directory, *level, name, NULL);

			object = try_path(search, path);
		}
	}
	return object;
}

/* Where the table that glibc has written since 2.2 starts: an older one may come before it. */
static const char *cache_table(struct search *search, uint32_t *count)
{
	static const char magic[] = "glibc-ld.so.cache1.1";
	const char *table;
	size_t size;

	if (!search->cache)
		search->cache = gp_read_file(gp_open_as(search->pid, "/etc/ld.so.cache"),
					     LARGEST_FILE, &search->cache_size);
	if (!search->cache)
		return NULL;
	table = memmem(search->cache, search->cache_size, magic, strlen(magic));
	size = table ? search->cache + search->cache_size - table : 0;
	if (size < CACHE_HEADER)
		return NULL;
	memcpy(count, table + strlen(magic), sizeof(*count));
	*count = MIN(*count, (size - CACHE_HEADER) / sizeof(struct cache_entry));
	return table;
}

static struct gp_object *try_cache(struct search *search, const char *name,
				   gboolean (*same)(gconstpointer name, gconstpointer entry))
{
	uint32_t count = 0;
	const char *table = cache_table(search, &count);
	struct gp_object *object = NULL;

	for (const char *const *level = cpu_levels(); table && *level && !object; level++) {
		size_t size = search->cache + search->cache_size - table;

		for (uint32_t i = 0; i < count && !object; i++) {
			struct cache_entry entry;

			memcpy(&entry, table + CACHE_HEADER + i * sizeof(entry), sizeof(entry));
			if (entry.name < size && entry.path < size &&
			    !entry.capabilities == !**level && same(name, table + entry.name) &&
			    strstr(table + entry.path, *level))
				object = try_path(search, table + entry.path);
		}
	}
	return object;
}

static struct gp_object *try_system(struct search *search, const char *name)
{
	struct gp_object *object = try_cache(search, name, g_str_equal);

	return object ? object
		      : try_directories(
				search,
				"/$LIB:/usr/$LIB:/lib64:/usr/lib64:/lib:/usr/local/lib:/usr/lib",
				NULL, name);
}

static struct gp_object *resolve(struct search *search, struct gp_object *owner, const char *name)
{
	const char *runpath = gp_object_dynamic(owner)->runpath;
	struct gp_object *object = NULL;

	if (strchr(name, '/')) {
		g_autofree char *path = expand(search, name, owner);

		return try_path(search, path);
	}
	for (struct gp_object *above = runpath ? NULL : owner; above && !object;
	     above = g_hash_table_lookup(search->loaded_by, above))
		if (!gp_object_dynamic(above)->runpath)
			object = try_directories(search, gp_object_dynamic(above)->rpath, above,
						 name);
	if (!object)
		object =
			try_directories(search, g_getenv("LD_LIBRARY_PATH"), search->program, name);
	if (!object)
		object = try_directories(search, runpath, owner, name);
	return object ? object : try_system(search, name);
}

static void load(struct search *search, struct gp_object *owner, const char *name)
{
	struct gp_object *object;

	if (!*name || g_hash_table_size(search->asked) >= MOST_LIBRARIES ||
	    !g_hash_table_add(search->asked, g_strdup(name)))
		return;
	object = resolve(search, owner, name);
	if (!object || g_ptr_array_find(search->found, object, NULL))
		return;
	g_ptr_array_add(search->found, object);
	g_hash_table_insert(search->loaded_by, object, owner);
	if (gp_object_dynamic(object)->soname)
		g_hash_table_add(search->asked, g_strdup(gp_object_dynamic(object)->soname));
}

static void preload(struct search *search, const char *list)
{
	g_auto(GStrv) names = g_strsplit_set(list ? list : "", ": \t\n", -1);

	for (char **name = names; *name; name++)
		load(search, search->program, *name);
}

void gp_objects_needed(struct gp_objects *objects, pid_t pid, struct gp_object *program,
		       GPtrArray *loaded)
{
	g_autoptr(GPtrArray) found = g_ptr_array_new();
	g_autoptr(GHashTable) loaded_by = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) asked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct search search = { objects, pid, program, found, loaded_by, asked };

	g_ptr_array_add(found, program);
	if (gp_object_interpreter(program)) {
		g_autofree char *listed =
			gp_read_file(gp_open_as(pid, "/etc/ld.so.preload"), LARGEST_FILE, NULL);

		load(&search, program, gp_object_interpreter(program));
		preload(&search, g_getenv("LD_PRELOAD"));
		preload(&search, listed);
	}
	for (unsigned i = 0; i < found->len; i++) {
		struct gp_object *owner = found->pdata[i];

		for (unsigned j = 0; j < gp_object_dynamic(owner)->needed->len; j++)
			load(&search, owner, gp_object_dynamic(owner)->needed->pdata[j]);
		if (i && !g_ptr_array_find(loaded, owner, NULL))
			g_ptr_array_add(loaded, owner);
	}
	g_free(search.cache);
}

static gboolean is_short_for(gconstpointer name, gconstpointer file)
{
	return gp_names_file(name, file);
}

struct gp_object *gp_objects_find_library(struct gp_objects *objects, const char *name)
{
	struct search search = { .objects = objects };
	struct gp_object *object =
		try_directories(&search, g_getenv("LD_LIBRARY_PATH"), NULL, name);

	if (!object)
		object = try_system(&search, name);
	if (!object)
		object = try_cache(&search, name, is_short_for);
	g_free(search.cache);
	return object;
}
