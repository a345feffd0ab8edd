#include "symbols/debug.h"

#include "symbols/debuginfod.h"
#include "symbols/objects.h"
#include "symbols/sections.h"
#include "symbols/symtab.h"

#include <elfutils/libdwelf.h>
#include <lzma.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum {
	LARGEST_MINI_DEBUG = 256 << 20,
	SHORTEST_POOLED = 4 /* compilers keep shorter names out of .debug_str */
};

#define SYSTEM_DEBUG "/usr/lib/debug"

struct debug {
	int fd, shared_fd; /* the separate file, and the one that dwz moved common parts to */
	char *path;
	Elf *elf, *shared_elf, *mini_elf;
	GPtrArray *buffers; /* that sections point into */
	struct gp_error *problem;
	GByteArray *mini;
	Dwarf *dwarf, *shared_dwarf;
	bool sought, dwarf_tried, mini_tried, download_tried, from_distribution;
};

static void init_debug(struct gp_object *object, void *state)
{
	struct debug *debug = state;

	debug->fd = debug->shared_fd = -1;
	debug->buffers = g_ptr_array_new_with_free_func(g_free);
}

static void clear_debug(void *state)
{
	struct debug *debug = state;

	dwarf_end(debug->dwarf);
	dwarf_end(debug->shared_dwarf);
	elf_end(debug->elf);
	elf_end(debug->shared_elf);
	elf_end(debug->mini_elf);
	g_ptr_array_unref(debug->buffers);
	gp_error_free(debug->problem);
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

const struct gp_error *gp_debug_problem(struct gp_object *object)
{
	return debug_of(object)->problem;
}

const char *gp_debug_remedy(struct gp_object *object)
{
	GElf_Word crc;

	if (gp_debug_problem(object))
		return gp_error_remedy(gp_debug_problem(object));
	if (gp_object_is_go(object))
		return "build it without -ldflags=-s or -w";
	if (gp_object_elf(object) && dwelf_elf_gnu_debuglink(gp_object_elf(object), &crc))
		return gp_debuginfod_is_set() ? "install its debug symbols"
					      : "install its debug symbols, or set DEBUGINFOD_URLS";
	if (gp_object_is_stripped(object))
		return "use a build that has -g and is not stripped, or install its debug symbols";
	return gp_object_is_rust(object)
		       ? "rebuild it with -g, or with debug = true in Cargo's profile"
		       : "rebuild it with -g";
}

void gp_debug_add_problem(struct gp_object *object, struct gp_error *error)
{
	if (debug_of(object)->problem)
		gp_error_free(error);
	else
		debug_of(object)->problem = error;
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
		g_clear_pointer(&debug->problem, gp_error_free);
		debug->from_distribution = !path || g_str_has_prefix(path, SYSTEM_DEBUG);
		return true;
	}
	if (elf && path)
		gp_debug_add_problem(object,
				     gp_error_new(GP_ERROR_FORMAT,
						  "install the debug file that was made with it",
						  "%s is of another build", path));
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
	if (!path || !try_path(object, path, 0))
		try_debuglink(object);
	return debug->elf;
}

static Elf *dwarf_file(struct gp_object *object)
{
	return gp_debug_elf(object) ? gp_debug_elf(object) : gp_object_elf(object);
}

bool gp_debug_exists(struct gp_object *object)
{
	return has_dwarf(dwarf_file(object));
}

const char *gp_debug_path(struct gp_object *object)
{
	const char *path =
		gp_debug_elf(object) ? debug_of(object)->path : gp_object_real_path(object);

	return path ? path : gp_object_path(object);
}

int gp_debug_open_file(struct gp_object *object, const char *path)
{
	int fd = gp_object_pid(object) ? gp_open_as(gp_object_pid(object), path) : -1;

	return fd >= 0 ? fd : gp_open_as(0, path);
}

bool gp_debug_download(struct gp_object *object)
{
	int fd;

	if (!gp_debuginfod_is_set() || !gp_object_elf(object) || debug_of(object)->download_tried ||
	    gp_debug_exists(object))
		return false;
	debug_of(object)->download_tried = true;
	fd = gp_debuginfod_open(gp_object_id(object), "debuginfo", gp_object_file_name(object));
	if (fd < 0)
		return false;
	gp_object_reset_states(object);
	debug_of(object)->download_tried = true;
	debug_of(object)->sought = accept(object, fd, NULL, 0);
	return debug_of(object)->sought;
}

bool gp_is_system_library(struct gp_object *object)
{
	return !gp_object_is_program(object) && gp_debug_elf(object) &&
	       debug_of(object)->from_distribution;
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
	Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);

	if (has_build_id(elf, id)) {
		debug->shared_fd = fd;
		debug->shared_elf = elf;
		return true;
	}
	elf_end(elf);
	if (fd >= 0)
		close(fd);
	return false;
}

static struct gp_error *begin_dwarf(struct debug *debug, Elf *elf, Dwarf **out)
{
	GP_TRY(gp_sections_prepare(elf, debug->buffers));
	*out = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
	return *out ? NULL
		    : gp_error_new(GP_ERROR_FORMAT, "build or install it again", "%s",
				   dwarf_errmsg(-1));
}

/* Left to itself, libdw would open whatever path the file names, in our root. */
static struct gp_error *open_shared(struct gp_object *object)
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
		return NULL;
	id = g_bytes_new(bytes, size);
	directory = g_path_get_dirname(gp_debug_path(object));
	named = g_canonicalize_filename(name, g_path_is_absolute(directory) ? directory : NULL);
	by_id = gp_build_id_path(id, SYSTEM_DEBUG, ".debug");
	if (!accept_shared(debug, gp_open_as(gp_object_pid(object), named), id) &&
	    !accept_shared(debug, gp_open_as(0, named), id) &&
	    !accept_shared(debug, gp_debug_open_file(object, by_id), id) &&
	    !accept_shared(debug, gp_debuginfod_open(id, "debuginfo", name), id))
		return gp_error_new(GP_ERROR_NOT_FOUND, "put that file back",
				    "dwz moved part of it to %s, which is missing", named);
	GP_TRY(begin_dwarf(debug, debug->shared_elf, &debug->shared_dwarf));
	dwarf_setalt(debug->dwarf, debug->shared_dwarf);
	return NULL;
}

static struct gp_error *open_dwarf(struct gp_object *object)
{
	struct debug *debug = debug_of(object);
	Dwarf_CU *unit;
	Dwarf_Half version;
	Dwarf_Die first;

	GP_TRY(begin_dwarf(debug, dwarf_file(object), &debug->dwarf));
	if (dwarf_get_units(debug->dwarf, NULL, &unit, &version, NULL, &first, NULL) < 0)
		return gp_error_new(GP_ERROR_FORMAT, "build or install it again",
				    "its first unit is damaged, or newer than DWARF 5");
	return open_shared(object);
}

Dwarf *gp_object_dwarf(struct gp_object *object)
{
	struct debug *debug = debug_of(object);
	struct gp_error *error;

	if (debug->dwarf_tried)
		return debug->dwarf;
	debug->dwarf_tried = true;
	error = gp_debug_exists(object) ? open_dwarf(object) : NULL;
	if (error) {
		gp_debug_add_problem(object, error);
		g_clear_pointer(&debug->dwarf, dwarf_end);
	}
	return debug->dwarf;
}

/* True also where the section cannot be read. */
static bool section_may_hold(struct gp_object *object, const char *name, const char *word)
{
	GElf_Shdr header;
	Elf_Scn *section = gp_elf_section(dwarf_file(object), name, &header);
	g_autoptr(gp_error) error =
		gp_section_unpack(dwarf_file(object), section, debug_of(object)->buffers);
	const Elf_Data *data = error ? NULL : elf_getdata(section, NULL);

	return !data || !data->d_buf || memmem(data->d_buf, data->d_size, word, strlen(word));
}

bool gp_debug_may_mention(struct gp_object *object, const char *word)
{
	GElf_Shdr header;

	if (!gp_debug_exists(object))
		return false;
	/* With dwz and with split DWARF, names are in other files too. */
	if (gp_elf_section(dwarf_file(object), ".gnu_debugaltlink", &header) ||
	    section_may_hold(object, ".debug_str", word) ||
	    section_may_hold(object, ".debug_str", ".dwo"))
		return true;
	/* Go, and GCC with some flags, write long names in the entries themselves. */
	if (gp_is_system_library(object))
		return strlen(word) < SHORTEST_POOLED;
	return section_may_hold(object, ".debug_info", word);
}
