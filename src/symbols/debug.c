#include "symbols/debug.h"

#include "symbols/objects.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <lzma.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum {
	LARGEST_MINI_DEBUG = 256 << 20
};

#define SYSTEM_DEBUG "/usr/lib/debug"

struct debug {
	int fd, shared_fd; /* the separate file, and the one that dwz moved common parts to */
	char *path;
	Elf *elf, *mini_elf;
	GByteArray *mini;
	Dwarf *dwarf, *shared_dwarf;
	bool sought, dwarf_tried, mini_tried, is_systems;
};

static void init_debug(struct gp_object *object, void *state)
{
	struct debug *debug = state;

	debug->fd = debug->shared_fd = -1;
}

static void clear_debug(void *state)
{
	struct debug *debug = state;

	dwarf_end(debug->dwarf);
	dwarf_end(debug->shared_dwarf);
	elf_end(debug->elf);
	elf_end(debug->mini_elf);
	g_clear_pointer(&debug->mini, g_byte_array_unref);
	if (debug->fd >= 0)
		close(debug->fd);
	if (debug->shared_fd >= 0)
		close(debug->shared_fd);
	g_free(debug->path);
}

static struct debug *debug_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct debug), init_debug, clear_debug };

	return gp_object_state(object, &type);
}

char *gp_build_id_path(GBytes *build_id, const char *root, const char *suffix)
{
	size_t size;
	const uint8_t *id = g_bytes_get_data(build_id, &size);
	GString *path = g_string_new(root);

	g_string_append(path, "/.build-id/");
	for (size_t i = 0; i < size; i++)
		g_string_append_printf(path, i ? "%02x" : "%02x/", id[i]);
	return g_string_free(g_string_append(path, suffix), FALSE);
}

#define CLIENT(library, name) ((typeof(name) *)dlsym(library, #name))

/* The client is loaded on demand: with its TLS libraries it would double every start-up. */
int gp_debuginfod_open(GBytes *build_id, const char *what)
{
	const char *urls = g_getenv(DEBUGINFOD_URLS_ENV_VAR);
	void *library = build_id && urls && *urls ? dlopen(DEBUGINFOD_SONAME, RTLD_LAZY) : NULL;
	debuginfod_client *client = library ? CLIENT(library, debuginfod_begin)() : NULL;
	const uint8_t *id;
	size_t size;
	int fd;

	if (!client)
		return -1;
	id = g_bytes_get_data(build_id, &size);
	if (g_str_equal(what, "debuginfo"))
		fd = CLIENT(library, debuginfod_find_debuginfo)(client, id, (int)size, NULL);
	else if (g_str_equal(what, "executable"))
		fd = CLIENT(library, debuginfod_find_executable)(client, id, (int)size, NULL);
	else
		fd = CLIENT(library, debuginfod_find_source)(client, id, (int)size, what, NULL);
	CLIENT(library, debuginfod_end)(client);
	return MAX(fd, -1);
}

static bool has_build_id(Elf *elf, GBytes *wanted)
{
	const void *id;
	ssize_t size = elf ? dwelf_elf_gnu_build_id(elf, &id) : 0;

	return size > 0 && (size_t)size == g_bytes_get_size(wanted) &&
	       !memcmp(id, g_bytes_get_data(wanted, NULL), size);
}

static uint32_t file_crc(int fd)
{
	uint8_t piece[1 << 16];
	uLong crc = 0;
	ssize_t got;

	for (off_t at = 0; (got = pread(fd, piece, sizeof(piece), at)) > 0; at += got)
		crc = crc32(crc, piece, got);
	return crc;
}

static bool has_dwarf(Elf *elf)
{
	GElf_Shdr header;

	return gp_elf_section(elf, ".debug_info", &header) ||
	       gp_elf_section(elf, ".zdebug_info", &header);
}

/* Takes `fd` over, and keeps it if it is of the same build: a stale file would mislead. */
static bool accept(struct gp_object *object, int fd, const char *path, GElf_Word crc)
{
	struct debug *debug = debug_of(object);
	Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
	GElf_Shdr header;

	if (elf && (has_dwarf(elf) || gp_elf_section(elf, ".symtab", &header)) &&
	    (gp_object_id(object) ? has_build_id(elf, gp_object_id(object))
				  : file_crc(fd) == crc)) {
		debug->fd = fd;
		debug->elf = elf;
		debug->path = g_strdup(path);
		debug->is_systems = !path || g_str_has_prefix(path, SYSTEM_DEBUG);
		return true;
	}
	elf_end(elf);
	if (fd >= 0)
		close(fd);
	return false;
}

/* In the target's root, then in ours: a container's debug files are often kept outside it. */
static bool try_path(struct gp_object *object, const char *path, GElf_Word crc)
{
	return (gp_object_pid(object) &&
		accept(object, gp_open_as(gp_object_pid(object), path), path, crc)) ||
	       accept(object, gp_open_as(0, path), path, crc);
}

static bool try_debuglink(struct gp_object *object)
{
	static const char *const places[][2] = { { "", "" },
						 { "", ".debug" },
						 { SYSTEM_DEBUG, "" } };
	GElf_Word crc;
	const char *name = gp_object_real_path(object)
				   ? dwelf_elf_gnu_debuglink(gp_object_elf(object), &crc)
				   : NULL;
	g_autofree char *directory = name ? g_path_get_dirname(gp_object_real_path(object)) : NULL;

	for (size_t i = 0; name && !strchr(name, '/') && i < G_N_ELEMENTS(places); i++) {
		g_autofree char *path =
			g_build_filename(places[i][0], directory, places[i][1], name, NULL);

		if (!g_str_equal(path, gp_object_real_path(object)) && try_path(object, path, crc))
			return true;
	}
	return false;
}

Elf *gp_debug_elf(struct gp_object *object)
{
	struct debug *debug = debug_of(object);
	g_autofree char *path = NULL;

	if (debug->sought || !gp_object_elf(object) || has_dwarf(gp_object_elf(object)))
		return debug->elf;
	debug->sought = true;
	if (gp_object_id(object))
		path = gp_build_id_path(gp_object_id(object), SYSTEM_DEBUG, ".debug");
	if (!(path && try_path(object, path, 0)) && !try_debuglink(object))
		accept(object, gp_debuginfod_open(gp_object_id(object), "debuginfo"), NULL, 0);
	return debug->elf;
}

int gp_debug_fd(struct gp_object *object)
{
	if (gp_debug_elf(object))
		return has_dwarf(debug_of(object)->elf) ? debug_of(object)->fd : -1;
	return has_dwarf(gp_object_elf(object)) ? gp_object_fd(object) : -1;
}

bool gp_is_system_library(struct gp_object *object)
{
	return !gp_object_is_program(object) && gp_debug_elf(object) &&
	       debug_of(object)->is_systems;
}

static GByteArray *unxz(const Elf_Data *data)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	lzma_stream stream = { .next_in = data->d_buf, .avail_in = data->d_size };
	lzma_ret result = lzma_stream_decoder(&stream, LARGEST_MINI_DEBUG, 0);

	while (result == LZMA_OK && out->len < LARGEST_MINI_DEBUG) {
		uint8_t piece[1 << 16];

		stream.next_out = piece;
		stream.avail_out = sizeof(piece);
		result = lzma_code(&stream, LZMA_FINISH);
		g_byte_array_append(out, piece, sizeof(piece) - stream.avail_out);
	}
	lzma_end(&stream);
	return result == LZMA_STREAM_END ? g_steal_pointer(&out) : NULL;
}

Elf *gp_debug_mini_elf(struct gp_object *object)
{
	struct debug *debug = debug_of(object);
	GElf_Shdr header;
	Elf_Data *data;

	if (debug->mini_tried)
		return debug->mini_elf;
	debug->mini_tried = true;
	data = elf_getdata(gp_elf_section(gp_object_elf(object), ".gnu_debugdata", &header), NULL);
	debug->mini = data ? unxz(data) : NULL;
	if (debug->mini)
		debug->mini_elf = elf_memory((char *)debug->mini->data, debug->mini->len);
	return debug->mini_elf;
}

static bool accept_shared(struct debug *debug, int fd, GBytes *id)
{
	Dwarf *dwarf = fd < 0 ? NULL : dwarf_begin(fd, DWARF_C_READ);

	if (dwarf && has_build_id(dwarf_getelf(dwarf), id)) {
		debug->shared_fd = fd;
		debug->shared_dwarf = dwarf;
		return true;
	}
	dwarf_end(dwarf);
	if (fd >= 0)
		close(fd);
	return false;
}

/* Left to itself, libdw would open whatever path the file names, in our root. */
static bool open_shared(struct gp_object *object)
{
	struct debug *debug = debug_of(object);
	const char *name;
	const void *bytes;
	ssize_t size = dwelf_dwarf_gnu_debugaltlink(debug->dwarf, &name, &bytes);
	g_autoptr(GBytes) id = NULL;
	g_autofree char *directory = NULL;
	g_autofree char *named = NULL;
	g_autofree char *by_id = NULL;

	if (size <= 0)
		return true;
	id = g_bytes_new(bytes, size);
	directory = g_path_get_dirname(debug->path ? debug->path : gp_object_path(object));
	named = g_canonicalize_filename(name, g_path_is_absolute(directory) ? directory : NULL);
	by_id = gp_build_id_path(id, SYSTEM_DEBUG, ".debug");
	if (!accept_shared(debug, gp_open_as(gp_object_pid(object), named), id) &&
	    !accept_shared(debug, gp_open_as(0, named), id) &&
	    !accept_shared(debug, gp_open_as(0, by_id), id) &&
	    !accept_shared(debug, gp_debuginfod_open(id, "debuginfo"), id))
		return false;
	dwarf_setalt(debug->dwarf, debug->shared_dwarf);
	return true;
}

/* libdw trusts that the last string of a section ends in it. */
static bool strings_end(Dwarf *dwarf)
{
	static const char *const names[] = { ".debug_str", ".debug_line_str" };

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		GElf_Shdr header;
		const Elf_Data *data =
			elf_getdata(gp_elf_section(dwarf_getelf(dwarf), names[i], &header), NULL);

		if (data && data->d_size && ((const char *)data->d_buf)[data->d_size - 1])
			return false;
	}
	return true;
}

Dwarf *gp_object_dwarf(struct gp_object *object)
{
	struct debug *debug = debug_of(object);

	if (debug->dwarf_tried)
		return debug->dwarf;
	debug->dwarf_tried = true;
	if (gp_debug_fd(object) >= 0)
		debug->dwarf = dwarf_begin_elf(debug->elf ? debug->elf : gp_object_elf(object),
					       DWARF_C_READ, NULL);
	if (debug->dwarf && !(strings_end(debug->dwarf) && open_shared(object)))
		g_clear_pointer(&debug->dwarf, dwarf_end);
	return debug->dwarf;
}
