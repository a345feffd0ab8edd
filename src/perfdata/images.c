/* Finds the very files that were recorded. A name from another build would be a wrong answer. */
#include "perfdata/image.h"

#include "base/array.h"
#include "perfdata/kept.h"
#include "symbols/symtab.h"

#include <elf.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#define MISSING_NAMED 6
#define MAX_HELD                                                                                   \
	2048 /* each takes a descriptor; further files are opened at their first sample            \
	      */
#define MAX_VDSO_BYTES (1 << 20)

/* The kernel's pages for stepping and returning, and the inline engine's code. */
static const char *const probe_paths[] = { "[uprobes", "gateprof-agent", "gateprof-trampolines" };

bool gp_is_probe_path(const char *path)
{
	const char *slash = strrchr(path, '/');

	for (size_t i = 0; i < G_N_ELEMENTS(probe_paths); i++)
		if (strstr(slash ? slash : path, probe_paths[i]))
			return true;
	return false;
}

static void free_image(void *data)
{
	struct gp_image *image = data;

	if (image->opened) {
		g_hash_table_unref(image->functions);
		g_hash_table_unref(image->symbols_seen);
		g_hash_table_unref(image->locations[0]);
		g_hash_table_unref(image->locations[1]);
	}
	g_clear_pointer(&image->jit, gp_jit_free);
	g_clear_pointer(&image->jit_files, gp_jit_files_free);
	g_clear_pointer(&image->sampled, g_tree_unref);
	g_free(image);
}

struct gp_images *gp_images_new(bool live)
{
	struct gp_images *images = g_new0(struct gp_images, 1);

	images->live = live;
	images->origin.arch = gp_registers_native();
	images->objects = gp_objects_new();
	images->by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_image);
	images->expected = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	images->kept = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	images->retired = g_ptr_array_new_with_free_func(g_free);
	images->warnings = g_ptr_array_new_with_free_func(g_free);
	images->strings = g_string_chunk_new(4096);
	return images;
}

void gp_images_free(struct gp_images *images)
{
	g_hash_table_unref(images->by_key);
	g_hash_table_unref(images->expected);
	g_hash_table_unref(images->kept);
	g_ptr_array_unref(images->retired);
	g_ptr_array_unref(images->warnings);
	g_string_chunk_free(images->strings);
	gp_objects_free(images->objects);
	g_free(images);
}

struct gp_origin *gp_images_origin(struct gp_images *images)
{
	return &images->origin;
}

const GPtrArray *gp_images_warnings(const struct gp_images *images)
{
	return images->warnings;
}

const char *gp_image_path(const struct gp_image *image)
{
	return image->path;
}

void gp_images_expect(struct gp_images *images, const char *path, const struct gp_build_id *id)
{
	g_hash_table_insert(images->expected, g_strdup(path), g_memdup2(id, sizeof(*id)));
}

static char *hex(const uint8_t *bytes, size_t size)
{
	GString *text = g_string_new(NULL);

	for (size_t i = 0; i < size; i++)
		g_string_append_printf(text, "%02x", bytes[i]);
	return g_string_free(text, FALSE);
}

struct gp_image *gp_images_get(struct gp_images *images, enum gp_image_kind kind, const char *path,
			       const struct gp_file_identity *identity, uint32_t pid)
{
	struct gp_file_identity known = identity ? *identity : (struct gp_file_identity){ 0 };
	g_autofree char *digits = hex(known.id.bytes, known.id.size);
	g_autofree char *key =
		g_strdup_printf("%d %s %" PRIu64 " %s", kind, digits, known.inode, path);
	struct gp_image *image = g_hash_table_lookup(images->by_key, key);

	if (!image) {
		image = g_new0(struct gp_image, 1);
		image->images = images;
		image->kind = kind;
		image->path = g_string_chunk_insert_const(images->strings, path);
		image->file_key = strchr(key, ' ') + 1;
		image->identity = known;
		image->is_probe = gp_is_probe_path(path);
		g_hash_table_insert(images->by_key, g_steal_pointer(&key), image);
	}
	image->pid = pid;
	return image;
}

static void __attribute__((format(printf, 2, 3)))
warn(struct gp_image *image, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_ptr_array_add(image->images->warnings, g_strdup_vprintf(format, arguments));
	va_end(arguments);
}

/* Old perf pads a short id with zeros, and no record has room for more than 20 bytes. */
static bool has_id(const struct gp_object *object, const struct gp_build_id *wanted)
{
	const uint8_t *id;
	size_t size = gp_object_build_id(object, &id);

	size = MIN(size, sizeof(wanted->bytes));
	if (size == 0 || size > wanted->size || memcmp(id, wanted->bytes, size) != 0)
		return false;
	for (size_t i = size; i < wanted->size; i++)
		if (wanted->bytes[i])
			return false;
	return true;
}

bool gp_image_is(const struct gp_image *image, const struct gp_object *object)
{
	struct stat status;

	if (image->identity.id.size)
		return has_id(object, &image->identity.id);
	/* overlayfs may put its layer's number in the upper bits. */
	return image->identity.inode && fstat(gp_object_fd(object), &status) == 0 &&
	       (uint32_t)status.st_ino == (uint32_t)image->identity.inode;
}

bool gp_images_are_local(const struct gp_images *images)
{
	return images->live || !images->origin.host ||
	       g_str_equal(images->origin.host, g_get_host_name());
}

/* Its file may have no name any more: it was deleted or replaced, or is a memfd. */
static struct gp_object *search_mappings(struct gp_image *image, uint32_t pid, uint64_t start)
{
	g_autoptr(GArray) mappings = GP_ARRAY_OF(struct gp_mapping);

	if (image->searched_pid == pid)
		return NULL;
	image->searched_pid = pid;
	gp_error_free(gp_objects_mapped(image->images->objects, (pid_t)pid, mappings));
	GP_EACH(const struct gp_mapping, mapping, mappings)
		if (image->identity.id.size ? gp_image_is(image, mapping->object)
					    : mapping->start == start)
			return mapping->object;
	return NULL;
}

bool gp_image_hold(struct gp_image *image, uint32_t pid, uint64_t start, uint64_t end)
{
	struct gp_images *images = image->images;
	struct gp_object *object = NULL;

	if (!images->live)
		return g_hash_table_contains(images->kept, image->file_key);
	if (image->object || images->n_held >= MAX_HELD)
		return image->object;
	if (*image->path == '/') {
		gp_error_free(gp_objects_open(images->objects, (pid_t)pid, image->path, &object));
		if (!object || !gp_image_is(image, object))
			object = start ? search_mappings(image, pid, start) : NULL;
	} else if (start && end - start <= MAX_VDSO_BYTES) {
		gp_error_free(gp_objects_open_memory(images->objects, (pid_t)pid, start,
						     end - start, image->path, &object));
	}
	images->n_held += object != NULL;
	image->object = object;
	return object;
}

void gp_image_use(struct gp_image *image, uint64_t address)
{
	image->used = true;
	image->used_anywhere |= !address;
	if (image->sampled)
		g_tree_insert(image->sampled, GSIZE_TO_POINTER(address), NULL);
}

static bool is_same_kernel(const struct gp_image *image)
{
	const struct gp_origin *origin = &image->images->origin;
	struct utsname here;

	if (origin->arch != gp_registers_native() || uname(&here) != 0)
		return false;
	/* Where the file does not say, or is from elsewhere, only a build id can show it. */
	if (!origin->release || !gp_images_are_local(image->images))
		return image->images->live || image->identity.id.size > 0;
	return g_str_equal(origin->release, here.release);
}

void gp_images_expect_kernel(struct gp_images *images)
{
	if (is_same_kernel(gp_images_get(images, GP_IMAGE_KERNEL, GP_KERNEL_IMAGE, NULL, 0)))
		gp_objects_read_kernel_ahead(images->objects);
}

static bool open_by_id(struct gp_image *image)
{
	struct gp_object *object = NULL;

	if (image->identity.id.size > 0)
		gp_error_free(gp_objects_open_build_id(image->images->objects,
						       image->identity.id.bytes,
						       image->identity.id.size, &object));
	image->object = object && has_id(object, &image->identity.id) ? object : NULL;
	return image->object;
}

static struct gp_error *open_by_path(struct gp_image *image, struct gp_object **object)
{
	struct gp_images *images = image->images;

	/* A process in a container may still run. */
	if (image->pid && image->pid <= INT32_MAX && gp_images_are_local(images)) {
		g_autoptr(gp_error) gone =
			gp_objects_open(images->objects, (pid_t)image->pid, image->path, object);

		if (!gone && gp_image_is(image, *object))
			return NULL;
		*object = image->identity.id.size ? search_mappings(image, image->pid, 0) : NULL;
		if (*object)
			return NULL;
	}
	return gp_objects_open(images->objects, 0, image->path, object);
}

/* Why a file without a recorded build id cannot be taken for the one that ran; or NULL. */
static const char *reason_to_refuse(const struct gp_image *image, const struct gp_object *object)
{
	const struct gp_origin *origin = &image->images->origin;
	unsigned machine = gp_object_machine(object);
	bool same_machine =
		image->images->live || (origin->host && gp_images_are_local(image->images));
	struct stat status;

	if ((machine == EM_X86_64 && origin->arch != &gp_registers_x86_64) ||
	    (machine == EM_AARCH64 && origin->arch != &gp_registers_arm64))
		return "is for another architecture here";
	if (origin->written && fstat(gp_object_fd(object), &status) == 0 &&
	    status.st_mtime > origin->written)
		return "has changed since the recording (it is newer, and no build id was "
		       "recorded)";
	if (gp_image_is(image, object))
		return NULL;
	if (!same_machine)
		return "was recorded on another machine without a build id";
	if (image->identity.inode)
		return "has changed since the recording (it is another file, and no build id was "
		       "recorded)";
	return NULL;
}

/* A recording from another machine lacks dozens, so they share one sentence. */
static void warn_missing(struct gp_image *image)
{
	struct gp_images *images = image->images;
	char **sentence;

	if (images->n_missing++ == 0) {
		images->missing_at = images->warnings->len;
		warn(image, "code is not named where its file is missing here: %s", image->path);
		return;
	}
	sentence = (char **)&images->warnings->pdata[images->missing_at];
	if (images->n_missing <= MISSING_NAMED + 1) {
		g_autofree char *before = *sentence;

		*sentence = images->n_missing <= MISSING_NAMED
				    ? g_strconcat(before, ", ", image->path, NULL)
				    : g_strconcat(before, " and others", NULL);
	}
}

static void open_file(struct gp_image *image)
{
	struct gp_object *object = NULL;
	g_autoptr(gp_error) error = NULL;

	if (!image->object)
		image->object = gp_open_kept_file(image);
	/* A 32-bit vDSO has no file but that copy. */
	if (image->object || *image->path != '/')
		return;
	error = open_by_path(image, &object);
	if (!error && image->identity.id.size == 0) {
		const char *reason = reason_to_refuse(image, object);

		if (reason)
			warn(image, "%s %s, so its code is not named", image->path, reason);
		else
			image->object = object;
	} else if (!error && has_id(object, &image->identity.id)) {
		image->object = object;
	} else if (!error) {
		/* Even where the old one is found, the reader should know that it is not today's.
		 */
		warn(image, "%s has changed since the recording (its build id was %s), so %s",
		     image->path, image->build_id,
		     open_by_id(image) ? "a saved copy of the old one is read"
				       : "its code is not named");
	} else if (!open_by_id(image)) {
		if (gp_error_code(error) == GP_ERROR_NOT_FOUND)
			warn_missing(image);
		else
			warn(image, "the code of %s is not named: %s", image->path,
			     gp_error_message(error));
	}
}

static void open_vdso(struct gp_image *image)
{
	struct gp_object *object = NULL;
	g_autoptr(gp_error) error = gp_objects_open_vdso(image->images->objects, &object);

	if (!error &&
	    (image->identity.id.size ? has_id(object, &image->identity.id) : is_same_kernel(image)))
		image->object = object;
	else
		open_by_id(image);
}

/* perf record leaves a copy of the symbols of each kernel that it ran on. */
static struct gp_object *open_saved_kernel(struct gp_image *image)
{
	g_autofree char *path = NULL;
	struct gp_object *object = NULL;

	if (!image->build_id)
		return NULL;
	path = g_build_filename(g_get_home_dir(), ".debug", GP_KERNEL_IMAGE, image->build_id,
				"kallsyms", NULL);
	gp_error_free(gp_objects_open_kernel(image->images->objects, path, &object));
	return object;
}

static void open_kernel(struct gp_image *image)
{
	const struct gp_origin *origin = &image->images->origin;
	g_autoptr(gp_error) error = NULL;
	struct gp_object *object = NULL;
	uint64_t address;

	if (is_same_kernel(image))
		error = gp_objects_open_kernel(image->images->objects, NULL, &object);
	if (!object || (image->identity.id.size && !has_id(object, &image->identity.id)))
		object = open_saved_kernel(image);
	if (!object) {
		warn(image, "kernel code is not named: %s",
		     error ? gp_error_message(error)
			   : "another kernel was recorded than runs here");
		return;
	}
	image->object = object;
	if (origin->kernel_symbol && origin->kernel_address &&
	    gp_object_find_function(object, origin->kernel_symbol, &address))
		image->slide = address - origin->kernel_address;
}

/* Modules land elsewhere at each boot, so only the boot that was recorded can name them. */
static void open_module(struct gp_image *image)
{
	struct gp_image *kernel =
		gp_images_get(image->images, GP_IMAGE_KERNEL, GP_KERNEL_IMAGE, NULL, 0);

	gp_image_open(kernel);
	if (kernel->slide == 0 && gp_images_are_local(image->images))
		image->object = kernel->object;
}

void gp_image_open(struct gp_image *image)
{
	static void (*const openers[GP_IMAGE_OPAQUE + 1])(struct gp_image *) = {
		[GP_IMAGE_FILE] = open_file,
		[GP_IMAGE_VDSO] = open_vdso,
		[GP_IMAGE_KERNEL] = open_kernel,
		[GP_IMAGE_MODULE] = open_module,
	};
	const struct gp_build_id *expected;

	if (image->opened)
		return;
	image->opened = true;
	image->functions = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	image->symbols_seen = g_hash_table_new(NULL, NULL);
	image->locations[0] = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	image->locations[1] = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	expected = g_hash_table_lookup(image->images->expected, image->path);
	if (image->identity.id.size == 0 && expected)
		image->identity.id = *expected;
	if (image->identity.id.size > 0) {
		g_autofree char *digits = hex(image->identity.id.bytes, image->identity.id.size);

		image->build_id = g_string_chunk_insert_const(image->images->strings, digits);
	}
	if (openers[image->kind])
		openers[image->kind](image);
}
