#include "symbols/sections.h"

#include "base/cursor.h"

#include <dwarf.h>
#include <zstd.h>

enum {
	COMPRESSED_BY_ZSTD = 2, /* ELFCOMPRESS_ZSTD, which older headers and libelf lack */
};

#define LARGEST_SECTION (UINT64_C(16) << 30)
#define FAR_FROM_CODE (UINT64_C(1) << 62)

static const char *name_of(Elf *elf, const GElf_Shdr *header)
{
	size_t names;
	const char *name =
		elf_getshdrstrndx(elf, &names) ? NULL : elf_strptr(elf, names, header->sh_name);

	return name ? name : "";
}

/* Gives the section other contents, as an editor of ELF files would. */
static void replace(Elf_Data *data, void *bytes, size_t size, GPtrArray *buffers)
{
	g_ptr_array_add(buffers, bytes);
	data->d_buf = bytes;
	data->d_size = size;
	data->d_type = ELF_T_BYTE;
}

static bool unpack_zstd(Elf *elf, Elf_Scn *section, GElf_Shdr *header, uint64_t size,
			GPtrArray *buffers)
{
	size_t skipped = gelf_fsize(elf, ELF_T_CHDR, 1, EV_CURRENT);
	g_autofree void *bytes = size <= LARGEST_SECTION ? g_try_malloc(size + 1) : NULL;
	Elf_Data *data = elf_getdata(section, NULL);

	if (!bytes || ZSTD_decompress(bytes, size, (const char *)data->d_buf + skipped,
				      data->d_size - skipped) != size)
		return false;
	replace(data, g_steal_pointer(&bytes), size, buffers);
	header->sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
	return gelf_update_shdr(section, header);
}

struct gp_error *gp_section_unpack(Elf *elf, Elf_Scn *section, GPtrArray *buffers)
{
	GElf_Chdr packing = { 0 };
	GElf_Shdr header;

	if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS)
		return NULL;
	if (g_str_has_prefix(name_of(elf, &header), ".zdebug"))
		elf_compress_gnu(section, 0, 0);
	if (!(header.sh_flags & SHF_COMPRESSED))
		return NULL;
	if (gelf_getchdr(section, &packing) && packing.ch_type != ELFCOMPRESS_ZLIB &&
	    packing.ch_type != COMPRESSED_BY_ZSTD)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "link it with -gz=zlib or -gz=none",
				    "its section %s is compressed by an unknown method (%u)",
				    name_of(elf, &header), packing.ch_type);
	if (packing.ch_type == COMPRESSED_BY_ZSTD
		    ? unpack_zstd(elf, section, &header, packing.ch_size, buffers)
		    : elf_compress(section, 0, 0) > 0)
		return NULL;
	return gp_error_new(GP_ERROR_FORMAT, "build or install it again",
			    "its compressed section %s is damaged", name_of(elf, &header));
}

/* libdw trusts that the last string of a section ends in it. */
static void end_strings(Elf_Data *data, GPtrArray *buffers)
{
	char *bytes = g_malloc0(data->d_size + 1 + GP_STRINGS_SLACK);

	memcpy(bytes, data->d_buf, data->d_size);
	replace(data, bytes, data->d_size + (bytes[data->d_size - 1] != '\0'), buffers);
}

/* Runs through one line program. `operands` says how many each standard opcode has. */
static void move_sequences(struct gp_cursor program, const uint8_t *operands, uint8_t opcode_base)
{
	bool starting = true, dropped = false;

	while (gp_cursor_left(&program)) {
		uint8_t opcode = gp_cursor_u8(&program);
		struct gp_cursor extended;
		uint64_t address;

		if (opcode == DW_LNS_fixed_advance_pc) {
			gp_cursor_u16(&program);
		} else if (opcode) {
			for (unsigned i = 0; opcode < opcode_base && i < operands[opcode - 1]; i++)
				gp_cursor_leb128(&program, false);
		} else {
			extended = gp_cursor_part(&program, gp_cursor_leb128(&program, false));
			opcode = gp_cursor_u8(&extended);
			starting |= opcode == DW_LNE_end_sequence;
			if (opcode != DW_LNE_set_address ||
			    gp_cursor_left(&extended) != sizeof(address))
				continue;
			memcpy(&address, extended.at, sizeof(address));
			dropped = starting ? !address : dropped;
			starting = false;
			address += dropped ? FAR_FROM_CODE : 0;
			memcpy((uint8_t *)extended.at, &address, sizeof(address));
		}
	}
}

/*
 * A linker keeps the line table of a function that it drops, and starts it at address 0. A long one
 * then lies over the real code of a PIE or a library. libdw sorts the rows of all sequences into
 * one list, where the two cannot be told apart, so the dropped ones are moved before it reads them.
 */
static void move_dropped_lines(Elf_Data *data)
{
	static const uint8_t set_address_to_0[11] = { 0, 9, DW_LNE_set_address };
	struct gp_cursor tables = gp_cursor(data->d_buf, data->d_size, false);

	while (gp_cursor_left(&tables)) {
		uint64_t size = gp_cursor_u32(&tables);
		bool is_64 = size == UINT32_MAX;
		struct gp_cursor table =
			gp_cursor_part(&tables, is_64 ? gp_cursor_u64(&tables) : size);
		uint16_t version = gp_cursor_u16(&table);
		struct gp_cursor header;
		const uint8_t *operands;
		uint8_t opcode_base;

		gp_cursor_take(&table, version >= 5 ? 2 : 0); /* the sizes of addresses */
		header = gp_cursor_part(&table,
					is_64 ? gp_cursor_u64(&table) : gp_cursor_u32(&table));
		gp_cursor_take(&header, version >= 4 ? 5 : 4); /* how special opcodes advance */
		opcode_base = gp_cursor_u8(&header);
		operands = gp_cursor_take(&header, opcode_base - 1);
		if (operands && memmem(table.at, gp_cursor_left(&table), set_address_to_0,
				       sizeof(set_address_to_0)))
			move_sequences(table, operands, opcode_base);
	}
}

struct gp_error *gp_sections_prepare(Elf *elf, GPtrArray *buffers)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name = gelf_getshdr(section, &header) ? name_of(elf, &header) : "";
		const char *kind = strstr(name, "debug_");
		Elf_Data *data;

		if (!kind || kind - name > 2)
			continue;
		GP_TRY(gp_section_unpack(elf, section, buffers));
		data = elf_getdata(section, NULL);
		if (!data || !data->d_buf || !data->d_size)
			continue;
		if (g_str_has_suffix(kind, "_str") || g_str_has_suffix(kind, "_str.dwo"))
			end_strings(data, buffers);
		else if (g_str_equal(kind, "debug_line"))
			move_dropped_lines(data);
	}
	return NULL;
}
