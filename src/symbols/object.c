#include "symbols/object.h"

#include "arch/instruction.h"
#include "base/array.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
	PIECE = 1 << 16,
	LONGEST_STRING = 1 << 16
};

struct state {
	const struct gp_state_type *type;
	void *data;
	bool superseded;
};

struct gp_object {
	char *path, *real_path;
	GPtrArray *names; /* every path that it was opened by */
	pid_t pid;
	int fd;
	struct stat status;
	Elf *elf;
	GElf_Ehdr header;
	const struct gp_isa *isa;
	GArray *segments;
	GBytes *build_id;
	struct gp_dynamic dynamic;
	const char *interpreter;
	bool is_program, is_go;

	/* The file's bytes, read piece by piece: a mapping would kill us if the file shrank. */
	uint8_t *image;
	uint8_t *pieces_read;
	const uint8_t *(*fileless_bytes)(struct gp_object *object, uint64_t address, uint64_t size);

	GStringChunk *strings;
	GArray *states; /* struct state */
};

void *gp_object_state(struct gp_object *object, const struct gp_state_type *type)
{
	struct state added = { type };

	GP_EACH(const struct state, state, object->states)
		if (state->type == type && !state->superseded)
			return state->data;
	added.data = g_malloc0(type->size);
	g_array_append_val(object->states, added);
	if (type->init)
		type->init(object, added.data);
	return added.data;
}

void gp_object_reset_states(struct gp_object *object)
{
	GP_EACH(struct state, state, object->states)
		state->superseded = true;
}

const char *gp_object_intern(struct gp_object *object, const char *text)
{
	return g_string_chunk_insert_const(object->strings, text);
}

/* Where `size` bytes at a file offset are in memory; NULL if the file does not have them. */
static const uint8_t *file_bytes(struct gp_object *object, uint64_t offset, uint64_t size)
{
	uint64_t file_size = object->status.st_size;

	if (offset > file_size || size > file_size - offset)
		return NULL;
	for (uint64_t piece = offset / PIECE; piece * PIECE < offset + size; piece++) {
		uint64_t at = piece * PIECE;
		size_t wanted = MIN(PIECE, file_size - at);

		if (object->pieces_read[piece])
			continue;
		if (pread(object->fd, object->image + at, wanted, (off_t)at) != (ssize_t)wanted)
			return NULL;
		object->pieces_read[piece] = true;
	}
	return object->image + offset;
}

const struct gp_segment *gp_object_segment_at(const struct gp_object *object, uint64_t address)
{
	for (unsigned i = 0; i < object->segments->len; i++) {
		const struct gp_segment *segment =
			&g_array_index(object->segments, struct gp_segment, i);

		if (address - segment->address < segment->size)
			return segment;
	}
	return NULL;
}

bool gp_object_is_code(const struct gp_object *object, uint64_t address)
{
	const struct gp_segment *segment = gp_object_segment_at(object, address);

	return segment && segment->executable;
}

const uint8_t *gp_object_bytes(struct gp_object *object, uint64_t address, uint64_t size)
{
	const struct gp_segment *segment = gp_object_segment_at(object, address);

	if (object->fileless_bytes)
		return object->fileless_bytes(object, address, size);
	if (!segment || size > segment->size - (address - segment->address))
		return NULL;
	return file_bytes(object, segment->offset + (address - segment->address), size);
}

const char *gp_object_string(struct gp_object *object, uint64_t address)
{
	const struct gp_segment *segment = gp_object_segment_at(object, address);
	uint64_t size = segment ? segment->size - (address - segment->address) : 0;
	const uint8_t *bytes = gp_object_bytes(object, address, size = MIN(size, LONGEST_STRING));

	return bytes && memchr(bytes, 0, size) ? (const char *)bytes : NULL;
}

bool gp_object_offset_of(const struct gp_object *object, uint64_t address, uint64_t *file_offset)
{
	const struct gp_segment *segment = gp_object_segment_at(object, address);

	if (segment)
		*file_offset = segment->offset + (address - segment->address);
	return segment;
}

bool gp_object_address_of(const struct gp_object *object, uint64_t file_offset, uint64_t *address)
{
	for (unsigned i = 0; i < object->segments->len; i++) {
		const struct gp_segment *segment =
			&g_array_index(object->segments, struct gp_segment, i);

		if (file_offset - segment->offset < segment->size) {
			*address = segment->address + (file_offset - segment->offset);
			return true;
		}
	}
	return false;
}

/* Under lld, the first and last pages also hold other segments, which are placed differently. */
bool gp_object_code_bias(const struct gp_object *object, uint64_t start, uint64_t end,
			 uint64_t file_offset, uint64_t *bias)
{
	GP_EACH(const struct gp_segment, segment, object->segments) {
		if (segment->executable && segment->offset < file_offset + (end - start) &&
		    segment->offset + segment->size > file_offset) {
			*bias = start - file_offset + segment->offset - segment->address;
			return true;
		}
	}
	return false;
}

Elf_Scn *gp_elf_section(Elf *elf, const char *name, GElf_Shdr *header)
{
	Elf_Scn *section = NULL;
	size_t names;

	if (!elf || elf_getshdrstrndx(elf, &names))
		return NULL;
	while ((section = elf_nextscn(elf, section)))
		if (gelf_getshdr(section, header) && header->sh_type != SHT_NOBITS &&
		    !g_strcmp0(elf_strptr(elf, names, header->sh_name), name))
			return section;
	return NULL;
}

static void read_dynamic_entry(struct gp_object *object, const GElf_Dyn *entry, uint64_t strings)
{
	uint64_t string = strings + entry->d_un.d_val;

	switch (entry->d_tag) {
	case DT_NEEDED:
		if (gp_object_string(object, string))
			g_ptr_array_add(object->dynamic.needed,
					(void *)gp_object_string(object, string));
		break;
	case DT_SONAME:
		object->dynamic.soname = gp_object_string(object, string);
		break;
	case DT_RPATH:
		object->dynamic.rpath = gp_object_string(object, string);
		break;
	case DT_RUNPATH:
		object->dynamic.runpath = gp_object_string(object, string);
		break;
	case DT_FLAGS_1:
		object->is_program |= (entry->d_un.d_val & DF_1_PIE) != 0;
		break;
	default:
		break;
	}
}

static void read_dynamic(struct gp_object *object, const GElf_Phdr *header)
{
	Elf_Data *data = elf_getdata_rawchunk(object->elf, (int64_t)header->p_offset,
					      header->p_filesz, ELF_T_DYN);
	uint64_t strings = 0;
	GElf_Dyn entry;

	for (int i = 0; gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++)
		if (entry.d_tag == DT_STRTAB)
			strings = entry.d_un.d_ptr;
	for (int i = 0; gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++)
		read_dynamic_entry(object, &entry, strings);
}

static void read_program_headers(struct gp_object *object)
{
	GElf_Phdr header;

	for (int i = 0; gelf_getphdr(object->elf, i, &header); i++) {
		struct gp_segment segment = { header.p_vaddr, header.p_offset, header.p_filesz,
					      header.p_flags & PF_X, header.p_flags & PF_W };

		if (header.p_type == PT_LOAD && segment.offset + segment.size >= segment.size)
			g_array_append_val(object->segments, segment);
	}
	for (int i = 0; gelf_getphdr(object->elf, i, &header); i++) {
		if (header.p_type == PT_INTERP)
			object->interpreter = gp_object_string(object, header.p_vaddr);
		else if (header.p_type == PT_DYNAMIC)
			read_dynamic(object, &header);
	}
	object->is_program |=
		gp_object_is_fixed(object) || (object->interpreter && !object->dynamic.soname);
}

static struct gp_error *read_headers(struct gp_object *object)
{
	const void *id;
	ssize_t id_size;

	elf_version(EV_CURRENT);
	object->elf = elf_begin(object->fd, ELF_C_READ, NULL);
	if (fstat(object->fd, &object->status) || !gelf_getehdr(object->elf, &object->header))
		return gp_error_new(GP_ERROR_FORMAT, NULL, "%s is not an ELF program or library",
				    object->path);
	object->image = mmap(NULL, object->status.st_size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (object->image == MAP_FAILED) {
		object->image = NULL;
		return gp_error_errno(errno, NULL, "cannot read %s", object->path);
	}
	object->pieces_read = g_malloc0(object->status.st_size / PIECE + 1);
	if (object->header.e_ident[EI_CLASS] == ELFCLASS64) {
		if (object->header.e_machine == EM_X86_64)
			object->isa = &gp_isa_x86_64;
		else if (object->header.e_machine == EM_AARCH64)
			object->isa = &gp_isa_arm64;
	}
	read_program_headers(object);
	id_size = dwelf_elf_gnu_build_id(object->elf, &id);
	if (id_size > 0)
		object->build_id = g_bytes_new(id, id_size);
	object->is_go = gp_elf_is_go(object->elf);
	return NULL;
}

static struct gp_object *new_empty(const char *path)
{
	struct gp_object *object = g_new0(struct gp_object, 1);

	object->fd = -1;
	object->path = g_strdup(path);
	object->names = g_ptr_array_new_with_free_func(g_free);
	object->dynamic.needed = g_ptr_array_new();
	object->segments = g_array_new(FALSE, FALSE, sizeof(struct gp_segment));
	object->strings = g_string_chunk_new(4096);
	object->states = g_array_new(FALSE, FALSE, sizeof(struct state));
	gp_object_add_name(object, path);
	return object;
}

struct gp_object *gp_object_new_fileless(const char *name, const struct gp_fileless *source)
{
	struct gp_object *object = new_empty(name);

	object->isa = source->isa;
	object->build_id = source->build_id;
	object->fileless_bytes = source->bytes;
	return object;
}

struct gp_error *gp_object_new(int fd, pid_t pid, const char *path, const char *real_path,
			       struct gp_object **out)
{
	struct gp_object *object = new_empty(path);
	struct gp_error *error;

	object->fd = fd;
	object->pid = pid;
	object->real_path = g_strdup(real_path);
	if (real_path)
		gp_object_add_name(object, real_path);
	error = read_headers(object);
	if (error)
		gp_object_free(object);
	else
		*out = object;
	return error;
}

void gp_object_free(struct gp_object *object)
{
	GP_EACH(const struct state, state, object->states) {
		if (state->type->clear)
			state->type->clear(state->data);
		g_free(state->data);
	}
	g_array_unref(object->states);
	g_clear_pointer(&object->build_id, g_bytes_unref);
	elf_end(object->elf);
	if (object->image)
		munmap(object->image, object->status.st_size);
	if (object->fd >= 0)
		close(object->fd);
	g_string_chunk_free(object->strings);
	g_array_unref(object->segments);
	g_ptr_array_unref(object->dynamic.needed);
	g_ptr_array_unref(object->names);
	g_free(object->pieces_read);
	g_free(object->real_path);
	g_free(object->path);
	g_free(object);
}

void gp_object_add_name(struct gp_object *object, const char *path)
{
	if (!g_ptr_array_find_with_equal_func(object->names, path, g_str_equal, NULL))
		g_ptr_array_add(object->names, g_strdup(path));
}

static const char *last_component(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

/* Whether `name` is `file`, or `file` cut before ".so" or before a part of its version. */
static bool abbreviates(const char *name, const char *file)
{
	const char *so = strstr(file, ".so");
	size_t length = strlen(name);

	if (strncmp(name, file, length) != 0)
		return false;
	if (!file[length] || !so)
		return !file[length];
	return file + length >= so ? file[length] == '.'
				   : file[length] == '-' && g_ascii_isdigit(file[length + 1]);
}

bool gp_names_file(const char *name, const char *file)
{
	return abbreviates(name, file) || (g_str_has_prefix(file, "lib") && strstr(file, ".so") &&
					   abbreviates(name, file + 3));
}

bool gp_object_is_named(const struct gp_object *object, const char *name)
{
	bool is_path = strchr(name, '/');
	struct stat status;

	for (unsigned i = 0; i < object->names->len; i++) {
		const char *path = object->names->pdata[i];

		if (is_path ? g_str_equal(name, path) : gp_names_file(name, last_component(path)))
			return true;
	}
	if (!is_path)
		return object->dynamic.soname && gp_names_file(name, object->dynamic.soname);
	return !stat(name, &status) && status.st_dev == object->status.st_dev &&
	       status.st_ino == object->status.st_ino;
}

const char *gp_object_file_name(const struct gp_object *object)
{
	return last_component(object->path);
}

const char *gp_object_path(const struct gp_object *object)
{
	return object->path;
}

int gp_object_fd(const struct gp_object *object)
{
	return object->fd;
}

unsigned gp_object_machine(const struct gp_object *object)
{
	return object->header.e_machine;
}

const struct gp_isa *gp_object_isa(const struct gp_object *object)
{
	return object->isa;
}

bool gp_object_is_fixed(const struct gp_object *object)
{
	return object->header.e_type == ET_EXEC;
}

const char *gp_object_interpreter(const struct gp_object *object)
{
	return object->interpreter;
}

bool gp_elf_is_go(Elf *elf)
{
	GElf_Shdr section;

	return gp_elf_section(elf, ".go.buildinfo", &section) ||
	       gp_elf_section(elf, ".note.go.buildid", &section);
}

bool gp_object_is_go(const struct gp_object *object)
{
	return object->is_go;
}

size_t gp_object_build_id(const struct gp_object *object, const uint8_t **id)
{
	size_t size = 0;

	*id = object->build_id ? g_bytes_get_data(object->build_id, &size) : NULL;
	return size;
}

Elf *gp_object_elf(struct gp_object *object)
{
	return object->elf;
}

const char *gp_object_real_path(const struct gp_object *object)
{
	return object->real_path;
}

pid_t gp_object_pid(const struct gp_object *object)
{
	return object->pid;
}

const GElf_Ehdr *gp_object_header(const struct gp_object *object)
{
	return &object->header;
}

bool gp_object_is_program(const struct gp_object *object)
{
	return object->is_program;
}

GBytes *gp_object_id(const struct gp_object *object)
{
	return object->build_id;
}

const struct gp_dynamic *gp_object_dynamic(const struct gp_object *object)
{
	return &object->dynamic;
}

const GArray *gp_object_segments(const struct gp_object *object)
{
	return object->segments;
}
