/*
 * Split DWARF: the entries of a unit are in a .dwo file, or in a .dwp package that holds many.
 *
 * libdw joins a skeleton unit to its other half only by opening the path that the skeleton names.
 * It would do so in our root, whatever kind of file is there, and it knows neither packages nor
 * zstd. So the file is found and unpacked here, and its sections are copied to a memfd. For each
 * unit, that file gets a section table which shows the unit's parts alone, and the skeleton names
 * the memfd for as long as libdw looks:
 *
 *	| ELF header | names | .debug_info.dwo | ... | .debug_str.dwo | table | table | ...
 *	      `-- e_shoff ---------------------------------------------------------^
 *
 * libdw maps the file, so all the units of a package share one copy of its strings.
 */
#include "base/cursor.h"
#include "symbols/dies.h"
#include "symbols/sections.h"

#include <dwarf.h>
#include <sys/mman.h>
#include <unistd.h>

/* With each one's column in a package's index: in DWARF 5, and in GNU's earlier form. */
static const struct {
	const char *name;
	uint8_t column[2];
} kinds[] = {
	{ ".debug_info.dwo", { 1, 1 } },     { ".debug_abbrev.dwo", { 3, 3 } },
	{ ".debug_line.dwo", { 4, 4 } },     { ".debug_loclists.dwo", { 5, 0 } },
	{ ".debug_loc.dwo", { 0, 5 } },	     { ".debug_str_offsets.dwo", { 6, 6 } },
	{ ".debug_rnglists.dwo", { 8, 0 } }, { ".debug_str.dwo", { 0, 0 } },
};

/* The null section, the names, then the kinds. */
enum {
	FIRST_KIND = 2,
	SECTIONS = FIRST_KIND + G_N_ELEMENTS(kinds)
};

struct package {
	int fd; /* the memfd, or -1 */
	Elf64_Ehdr header;
	Elf64_Shdr sections[SECTIONS];
	uint64_t size;
	GBytes *index; /* .debug_cu_index; NULL in a .dwo file */
};

struct splits {
	struct package dwp;
	GHashTable *tried; /* skeleton units */
};

static void clear_package(struct package *package)
{
	if (package->fd >= 0)
		close(package->fd);
	g_clear_pointer(&package->index, g_bytes_unref);
	package->fd = -1;
}

/* Returns its offset in the memfd, or 0. */
static uint64_t append(struct package *package, const void *bytes, size_t size)
{
	uint64_t offset = (package->size + 7) & ~UINT64_C(7);

	package->size = offset + size;
	for (ssize_t written = 0; size; size -= written, bytes = (const char *)bytes + written) {
		written = pwrite(package->fd, bytes, size, (off_t)(package->size - size));
		if (written <= 0)
			return 0;
	}
	return offset;
}

static bool copy_sections(Elf *elf, struct package *package)
{
	g_autoptr(GString) names = g_string_new_len("", 1);
	const Elf_Data *data;
	GElf_Shdr header;

	package->fd = memfd_create("split-dwarf", MFD_CLOEXEC);
	package->size = sizeof(package->header);
	for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
		data = elf_getdata(gp_elf_section(elf, kinds[i].name, &header), NULL);
		package->sections[FIRST_KIND + i] = (Elf64_Shdr){
			.sh_name = names->len,
			.sh_type = SHT_PROGBITS,
			.sh_offset = data ? append(package, data->d_buf, data->d_size) : 0,
			.sh_size = data ? data->d_size : 0,
		};
		g_string_append_len(names, kinds[i].name, (gssize)strlen(kinds[i].name) + 1);
	}
	package->sections[1] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
					     .sh_offset = append(package, names->str, names->len),
					     .sh_size = names->len };
	data = elf_getdata(gp_elf_section(elf, ".debug_cu_index", &header), NULL);
	package->index = data ? g_bytes_new(data->d_buf, data->d_size) : NULL;
	package->header.e_phnum = 0;
	package->header.e_shnum = SECTIONS;
	package->header.e_shstrndx = 1;
	return package->sections[1].sh_offset;
}

/* Leaves `package->fd` at -1 where there is no such file that can be read. */
static void open_package(struct gp_object *object, const char *path, struct package *package)
{
	g_autoptr(GPtrArray) buffers = g_ptr_array_new_with_free_func(g_free);
	int fd = gp_debug_open_file(object, path);
	Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
	struct gp_error *error = gp_sections_prepare(elf, buffers);

	*package = (struct package){ .fd = -1 };
	if (error)
		gp_debug_add_problem(object, gp_error_prefix(error, "%s", path));
	else if (gelf_getclass(elf) == ELFCLASS64 && gelf_getehdr(elf, &package->header) &&
		 !copy_sections(elf, package))
		clear_package(package);
	elf_end(elf);
	if (fd >= 0)
		close(fd);
}

/* The row of a unit in the index's hash table, from 1; or 0. */
static uint32_t find_row(struct gp_cursor *index, uint32_t slots, uint64_t id)
{
	struct gp_words ids = gp_cursor_words(index, slots);
	struct gp_cursor rows = gp_cursor_part(index, (uint64_t)slots * sizeof(uint32_t));
	uint64_t slot = id;

	for (uint32_t tries = 0; tries < ids.count; tries++, slot += id >> 32 | 1) {
		uint64_t found = gp_word(&ids, slot & (slots - 1));

		if (found == id) {
			gp_cursor_take(&rows, (slot & (slots - 1)) * sizeof(uint32_t));
			return gp_cursor_u32(&rows);
		}
		if (!found)
			break;
	}
	return 0;
}

/* Cuts `sections` down to one unit's parts. False where the package lacks the unit. */
static bool select_unit(const struct package *package, uint64_t id, Elf64_Shdr *sections)
{
	struct gp_cursor index = gp_cursor(g_bytes_get_data(package->index, NULL),
					   g_bytes_get_size(package->index), false);
	bool is_gnu = gp_cursor_u32(&index) == 2;
	uint64_t row_size = (uint64_t)gp_cursor_u32(&index) * sizeof(uint32_t);
	uint32_t units = gp_cursor_u32(&index);
	uint32_t row = find_row(&index, gp_cursor_u32(&index), id);
	struct gp_cursor columns = gp_cursor_part(&index, row_size), offsets, sizes;

	if (!row || row > units || index.overrun)
		return false;
	gp_cursor_take(&index, (row - 1) * row_size);
	offsets = gp_cursor_part(&index, row_size);
	gp_cursor_take(&index, (units - 1) * row_size);
	sizes = gp_cursor_part(&index, row_size);
	while (gp_cursor_left(&columns)) {
		uint32_t column = gp_cursor_u32(&columns);
		uint64_t offset = gp_cursor_u32(&offsets), size = gp_cursor_u32(&sizes);

		for (size_t i = 0; column && i < G_N_ELEMENTS(kinds); i++) {
			Elf64_Shdr *section = &sections[FIRST_KIND + i];

			if (kinds[i].column[is_gnu] != column)
				continue;
			if (offset + size > section->sh_size)
				return false;
			section->sh_offset += offset;
			section->sh_size = size;
		}
	}
	return !index.overrun;
}

/* Makes the memfd a .dwo file of this one unit. */
static bool show_unit(struct package *package, uint64_t id)
{
	Elf64_Shdr sections[SECTIONS];

	memcpy(sections, package->sections, sizeof(sections));
	if (package->fd < 0 || (package->index && !select_unit(package, id, sections)))
		return false;
	package->header.e_shoff = append(package, sections, sizeof(sections));
	return package->header.e_shoff &&
	       pwrite(package->fd, &package->header, sizeof(package->header), 0) > 0;
}

static void open_dwp(struct gp_object *object, void *state)
{
	const char *beside[] = { gp_object_real_path(object), gp_object_path(object),
				 gp_debug_path(object) };
	struct splits *splits = state;

	splits->tried = g_hash_table_new(NULL, NULL);
	splits->dwp.fd = -1;
	for (size_t i = 0; splits->dwp.fd < 0 && i < G_N_ELEMENTS(beside); i++) {
		g_autofree char *path = g_strconcat(beside[i], ".dwp", NULL);

		if (path)
			open_package(object, path, &splits->dwp);
	}
}

static void clear_splits(void *state)
{
	struct splits *splits = state;

	clear_package(&splits->dwp);
	g_hash_table_unref(splits->tried);
}

/* Where it was compiled; then beside the program, which may have been moved with it. */
static void open_dwo(struct gp_object *object, Dwarf_Die *unit, const char *name,
		     struct package *dwo)
{
	Dwarf_Attribute attribute;
	const char *compiled_in = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));
	g_autofree char *here = g_path_get_dirname(gp_debug_path(object));
	g_autofree char *file = g_path_get_basename(name);
	const char *places[][2] = {
		{ compiled_in && !g_path_is_absolute(name) ? compiled_in : "", name },
		{ here, name },
		{ here, file },
	};

	for (size_t i = 0; dwo->fd < 0 && i < G_N_ELEMENTS(places); i++) {
		g_autofree char *path = g_build_filename(places[i][0], places[i][1], NULL);

		open_package(object, path, dwo);
	}
}

/* `name` is in a string section, so the slack after that covers what is written over here. */
static bool join(Dwarf_Die *unit, char *name, int fd)
{
	char saved[GP_STRINGS_SLACK];
	Dwarf_Die contents = { 0 };

	memcpy(saved, name, sizeof(saved));
	g_snprintf(name, sizeof(saved), "/proc/self/fd/%d", fd);
	dwarf_cu_info(unit->cu, NULL, NULL, NULL, &contents, NULL, NULL, NULL);
	memcpy(name, saved, sizeof(saved));
	return contents.cu;
}

static char *dwo_name(Dwarf_Die *unit)
{
	Dwarf_Attribute attribute;

	if (!dwarf_attr(unit, DW_AT_dwo_name, &attribute) &&
	    !dwarf_attr(unit, DW_AT_GNU_dwo_name, &attribute))
		return NULL;
	return attribute.form == DW_FORM_string ? NULL : (char *)dwarf_formstring(&attribute);
}

static void load(struct gp_object *object, struct package *dwp, Dwarf_Die *unit, uint64_t id,
		 char *name)
{
	struct package dwo = { .fd = -1 };
	int fd = dwp->fd;

	if (!show_unit(dwp, id)) {
		open_dwo(object, unit, name, &dwo);
		fd = show_unit(&dwo, id) ? dwo.fd : -1;
	}
	if (!join(unit, name, fd))
		gp_debug_add_problem(
			object, gp_error_new(GP_ERROR_NOT_FOUND,
					     "keep the .dwo files of the build, or a .dwp package "
					     "beside the program",
					     "it was split off into %s, which is %s", name,
					     fd < 0 ? "missing" : "damaged or of another build"));
	clear_package(&dwo);
}

void gp_unit_contents(struct gp_object *object, Dwarf_Die *unit, Dwarf_Die *contents)
{
	static const struct gp_state_type type = { sizeof(struct splits), open_dwp, clear_splits };
	struct splits *splits;
	uint8_t unit_type;
	uint64_t id;

	*contents = *unit;
	if (dwarf_cu_info(unit->cu, NULL, &unit_type, NULL, NULL, &id, NULL, NULL) ||
	    unit_type != DW_UT_skeleton || !dwo_name(unit))
		return;
	splits = gp_object_state(object, &type);
	if (g_hash_table_add(splits->tried, unit->cu))
		load(object, &splits->dwp, unit, id, dwo_name(unit));
	if (dwarf_cu_info(unit->cu, NULL, NULL, NULL, contents, NULL, NULL, NULL) || !contents->cu)
		*contents = *unit;
}
