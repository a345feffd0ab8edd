#include "perfdata/kept.h"

#include "base/array.h"
#include "perfdata/image.h"
#include "perfdata/writer.h"

#include <errno.h>
#include <stdint.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_COPY_BYTES ((size_t)4 << 30)
#define MAX_JIT_SECTION_BYTES (128u << 20)

static char *path_in_cache(const char *name)
{
	return g_strdup_printf("%s/.debug/.build-id/%.2s/%s/elf", g_get_home_dir(), name, name + 2);
}

/* A file without a build id is known by where it lay and when it was written. */
static char *name_in_cache(const struct gp_image *image, const struct stat *status)
{
	g_autofree char *identity = NULL;

	if (image->build_id)
		return g_strdup(image->build_id);
	identity = g_strdup_printf("%jx %jx %jx %jx.%lx %s", (uintmax_t)status->st_dev,
				   (uintmax_t)status->st_ino, (uintmax_t)status->st_size,
				   (uintmax_t)status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
				   image->path);
	return g_compute_checksum_for_string(G_CHECKSUM_SHA1, identity, -1);
}

static bool reader_will_find(struct gp_image *image)
{
	struct gp_object *here = NULL;

	gp_error_free(gp_objects_open(image->images->objects, 0, image->path, &here));
	return here && (image->identity.id.size ? gp_image_is(image, here) : here == image->object);
}

/* perf expects each entry to be a link to a folder. Returns false, with errno set, on failure. */
static bool make_entry(const char *name, const char *entry)
{
	g_autofree char *folder = g_strdup_printf("%s/.debug/gateprof/%s", g_get_home_dir(), name);
	g_autofree char *relative = g_strconcat("../../gateprof/", name, NULL);
	g_autofree char *parent = g_path_get_dirname(entry);

	return g_mkdir_with_parents(folder, 0700) == 0 && g_mkdir_with_parents(parent, 0700) == 0 &&
	       (symlink(relative, entry) == 0 || errno == EEXIST);
}

/* Returns the copy's name in the cache. */
static struct gp_error *copy(struct gp_image *image, char **name)
{
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", gp_object_fd(image->object));
	g_autofree char *path = NULL, *folder = NULL;
	g_autoptr(GError) failure = NULL;
	struct gp_object *now;
	struct stat status;
	const char *bytes;
	size_t size;

	GP_TRY(gp_objects_open(image->images->objects, 0, link, &now));
	if (fstat(gp_object_fd(now), &status) != 0 ||
	    (image->identity.id.size ? !gp_image_is(image, now) : now != image->object))
		return gp_error_new(GP_ERROR_FORMAT, NULL, "it was overwritten meanwhile");
	*name = name_in_cache(image, &status);
	path = path_in_cache(*name);
	if (g_file_test(path, G_FILE_TEST_EXISTS))
		return NULL;
	bytes = elf_rawfile(gp_object_elf(now), &size);
	if (!bytes || size > MAX_COPY_BYTES)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "it is larger than 4 GiB");
	folder = g_path_get_dirname(path);
	if (!make_entry(*name, folder))
		return gp_error_new(
			GP_ERROR_SYSTEM, NULL,
			"cannot make %s (%s): set HOME to a folder that you can write in", folder,
			g_strerror(errno));
	if (!g_file_set_contents_full(path, bytes, (gssize)size, G_FILE_SET_CONTENTS_CONSISTENT,
				      0600, &failure))
		return gp_error_new(GP_ERROR_SYSTEM, NULL, "%s", failure->message);
	return NULL;
}

static void put_text(GByteArray *out, const char *text)
{
	g_byte_array_append(out, (const void *)text, strlen(text) + 1);
}

void gp_keep_files(struct gp_images *images, GByteArray *section, GPtrArray *failures)
{
	GHashTableIter next;
	struct gp_image *image;

	g_hash_table_iter_init(&next, images->by_key);
	while (g_hash_table_iter_next(&next, NULL, (void **)&image)) {
		g_autoptr(gp_error) error = NULL;
		g_autofree char *name = NULL;

		if (image->kind != GP_IMAGE_FILE || !image->used || image->is_probe)
			continue;
		gp_image_open(image);
		if (!image->object || reader_will_find(image))
			continue;
		error = copy(image, &name);
		if (error) {
			g_ptr_array_add(failures,
					g_strdup_printf("no copy of %s was kept, so its code may "
							"not be named: %s",
							image->path, gp_error_message(error)));
			continue;
		}
		put_text(section, image->file_key);
		put_text(section, name);
	}
}

void gp_take_kept_files(struct gp_images *images, struct gp_cursor *section)
{
	while (gp_cursor_left(section) && !section->overrun) {
		const char *key = gp_cursor_string(section), *name = gp_cursor_string(section);

		if (!section->overrun && strlen(name) > 2 &&
		    !name[strspn(name, "0123456789abcdef")])
			g_hash_table_insert(images->kept, g_strdup(key), path_in_cache(name));
	}
}

struct gp_object *gp_open_kept_file(struct gp_image *image)
{
	const char *path = g_hash_table_lookup(image->images->kept, image->file_key);
	struct gp_object *object = NULL;

	if (path)
		gp_error_free(gp_objects_open(image->images->objects, 0, path, &object));
	return object && (!image->identity.id.size || gp_image_is(image, object)) ? object : NULL;
}

static bool was_sampled(const struct gp_image *image, const struct gp_jit_symbol *symbol)
{
	GTreeNode *first = g_tree_lower_bound(image->sampled, GSIZE_TO_POINTER(symbol->start));

	return image->used_anywhere ||
	       (first && GPOINTER_TO_SIZE(g_tree_node_key(first)) < symbol->end);
}

void gp_keep_jit_symbols(struct gp_images *images, GByteArray *section)
{
	GHashTableIter next;
	struct gp_image *image;

	g_hash_table_iter_init(&next, images->by_key);
	while (g_hash_table_iter_next(&next, NULL, (void **)&image)) {
		const GPtrArray *symbols;

		if (image->kind != GP_IMAGE_JIT || !image->used)
			continue;
		gp_image_advance(image, UINT64_MAX);
		symbols = gp_jit_symbols(image->jit);
		for (unsigned i = 0; i < symbols->len && section->len < MAX_JIT_SECTION_BYTES;
		     i++) {
			const struct gp_jit_symbol *symbol = symbols->pdata[i];

			if (!was_sampled(image, symbol))
				continue;
			gp_put32(section, image->pid);
			gp_put64(section, symbol->start);
			gp_put64(section, symbol->end);
			gp_put64(section, symbol->since_ns);
			put_text(section, symbol->name);
		}
	}
}

void gp_take_kept_jit_symbols(struct gp_images *images, struct gp_cursor *section)
{
	while (gp_cursor_left(section) && !section->overrun) {
		uint32_t pid = gp_cursor_u32(section);
		struct gp_jit_symbol symbol = { .start = gp_cursor_u64(section) };

		symbol.end = gp_cursor_u64(section);
		symbol.since_ns = gp_cursor_u64(section);
		symbol.name = gp_cursor_string(section);
		if (!section->overrun)
			gp_jit_add(gp_images_jit(images, pid)->jit, &symbol);
	}
}
