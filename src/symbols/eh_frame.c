#include "symbols/eh_frame.h"

#include "arch/instruction.h"
#include "base/cursor.h"
#include "symbols/debug.h"

#include <dwarf.h>

/* BOLT describes the functions that it moved in .eh_frame, and leaves the others' here. */
#define BOLT_EH_FRAME ".bolt.org.eh_frame"

/* Bytes that know their virtual address, for pointers that are relative to themselves. */
struct reader {
	struct gp_cursor cursor;
	const uint8_t *start;
	uint64_t address; /* of `start` */
};

struct encodings {
	uint8_t code, lsda;
	bool augmented, is_signal_frame;
};

static uint64_t read_number(struct gp_cursor *cursor, uint8_t encoding)
{
	bool is_signed = encoding & DW_EH_PE_signed;

	switch (encoding & 7) {
	case DW_EH_PE_uleb128:
		return gp_cursor_leb128(cursor, is_signed);
	case DW_EH_PE_udata2:
		return is_signed ? (uint64_t)(int16_t)gp_cursor_u16(cursor) : gp_cursor_u16(cursor);
	case DW_EH_PE_udata4:
		return is_signed ? (uint64_t)(int32_t)gp_cursor_u32(cursor) : gp_cursor_u32(cursor);
	default:
		return gp_cursor_u64(cursor);
	}
}

static uint64_t read_pointer(struct reader *reader, uint8_t encoding)
{
	uint64_t here = reader->address + (reader->cursor.at - reader->start);
	uint64_t value = encoding == DW_EH_PE_omit ? 0 : read_number(&reader->cursor, encoding);

	return value && (encoding & 0x70) == DW_EH_PE_pcrel ? here + value : value;
}

static struct encodings read_encodings(const Dwarf_CIE *cie)
{
	struct gp_cursor data =
		gp_cursor(cie->augmentation_data, cie->augmentation_data_size, false);
	struct encodings encodings = { DW_EH_PE_absptr, DW_EH_PE_omit, *cie->augmentation == 'z' };

	for (const char *letter = cie->augmentation; *letter; letter++) {
		if (*letter == 'R')
			encodings.code = gp_cursor_u8(&data);
		else if (*letter == 'L')
			encodings.lsda = gp_cursor_u8(&data);
		else if (*letter == 'S')
			encodings.is_signal_frame = true;
		else if (*letter == 'P')
			read_number(&data, gp_cursor_u8(&data));
	}
	return encodings;
}

bool gp_is_signal_return(struct gp_object *object, uint64_t address)
{
	static const uint8_t restorer[] = { 0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05 };
	const uint8_t *code = gp_object_bytes(object, address, sizeof(restorer));

	return gp_object_isa(object) == &gp_isa_x86_64 && code &&
	       !memcmp(code, restorer, sizeof(restorer));
}

static void add_fde(struct gp_object *object, struct reader *reader,
		    const struct encodings *encodings, GArray *functions)
{
	struct gp_function function = { .address = read_pointer(reader, encodings->code) };

	function.size = read_number(&reader->cursor, encodings->code);
	if (encodings->augmented && gp_cursor_leb128(&reader->cursor, false))
		function.lsda = read_pointer(reader, encodings->lsda);
	/* The rules of glibc's restorer start a byte early, in the middle of other code. */
	if (encodings->is_signal_frame && function.size &&
	    gp_is_signal_return(object, function.address + 1)) {
		function.address++;
		function.size--;
	}
	if (!reader->cursor.overrun && function.address && function.size)
		g_array_append_val(functions, function);
}

static void add_fdes_of(struct gp_object *object, const char *section, GArray *functions)
{
	GElf_Shdr header;
	Elf_Data *data = elf_rawdata(gp_elf_section(gp_object_elf(object), section, &header), NULL);
	const unsigned char *ident = gp_object_header(object)->e_ident;
	Dwarf_Off offset = 0, next, known_cie = (Dwarf_Off)-1;
	struct encodings encodings = { 0 };
	Dwarf_CFI_Entry entry, cie;

	if (!data || !data->d_buf || !gp_object_isa(object))
		return;
	for (; !dwarf_next_cfi(ident, data, true, offset, &next, &entry); offset = next) {
		struct reader reader = { .start = data->d_buf, .address = header.sh_addr };
		Dwarf_Off unused;

		if (dwarf_cfi_cie_p(&entry))
			continue;
		if (entry.fde.CIE_pointer != known_cie) {
			if (dwarf_next_cfi(ident, data, true, entry.fde.CIE_pointer, &unused,
					   &cie) ||
			    !dwarf_cfi_cie_p(&cie))
				continue;
			known_cie = entry.fde.CIE_pointer;
			encodings = read_encodings(&cie.cie);
		}
		reader.cursor = gp_cursor(entry.fde.start, entry.fde.end - entry.fde.start, false);
		add_fde(object, &reader, &encodings, functions);
	}
}

void gp_add_fdes(struct gp_object *object, GArray *functions)
{
	add_fdes_of(object, ".eh_frame", functions);
	add_fdes_of(object, BOLT_EH_FRAME, functions);
}

/* Points `reader` at up to `size` bytes at an address. */
static void read_from(struct gp_object *object, uint64_t address, uint64_t size,
		      struct reader *reader)
{
	const struct gp_segment *segment = gp_object_segment_at(object, address);
	const uint8_t *bytes;

	size = segment ? MIN(size, segment->address + segment->size - address) : 0;
	bytes = gp_object_bytes(object, address, size);
	reader->cursor = gp_cursor(bytes, bytes ? size : 0, false);
	reader->start = reader->cursor.at;
	reader->address = address;
}

bool gp_add_landing_pads(struct gp_object *object, const struct gp_function *function, GArray *pads)
{
	struct gp_cursor *cursor;
	struct reader reader;
	uint64_t base, size;
	uint8_t encoding;

	if (!function->lsda)
		return true;
	read_from(object, function->lsda, 64, &reader);
	cursor = &reader.cursor;
	base = read_pointer(&reader, gp_cursor_u8(cursor));
	if (gp_cursor_u8(cursor) != DW_EH_PE_omit)
		gp_cursor_leb128(cursor, false); /* where the types are */
	encoding = gp_cursor_u8(cursor);
	size = gp_cursor_leb128(cursor, false);
	if (cursor->overrun)
		return false;
	read_from(object, function->lsda + (cursor->at - reader.start), size, &reader);
	while (gp_cursor_left(cursor)) {
		uint64_t pad;

		read_number(cursor, encoding); /* the call site's start and length */
		read_number(cursor, encoding);
		pad = read_number(cursor, encoding);
		gp_cursor_leb128(cursor, false);
		if (pad)
			gp_addresses_add(pads, (base ? base : function->address) + pad);
	}
	return !cursor->overrun;
}

struct frame_tables {
	Dwarf_CFI *own, *bolt;
	GByteArray *bolt_file;
	Elf *bolt_elf;
};

/* libdw reads only a section named .eh_frame, so this makes a file in which that is its name. */
static GByteArray *wrap_as_eh_frame(const GElf_Ehdr *original, const GElf_Shdr *section,
				    const Elf_Data *data)
{
	struct {
		Elf64_Ehdr header;
		Elf64_Shdr sections[3];
		char names[16];
	} head = { *original, .names = "\0.eh_frame" };
	GByteArray *file = g_byte_array_new();

	head.header.e_phoff = head.header.e_phnum = 0;
	head.header.e_shoff = sizeof(head.header);
	head.header.e_shnum = G_N_ELEMENTS(head.sections);
	head.header.e_shstrndx = 1;
	head.sections[1] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
					 .sh_offset = offsetof(typeof(head), names),
					 .sh_size = sizeof(head.names) };
	head.sections[2] = (Elf64_Shdr){ .sh_name = 1,
					 .sh_type = SHT_PROGBITS,
					 .sh_addr = section->sh_addr,
					 .sh_offset = sizeof(head),
					 .sh_size = data->d_size };
	g_byte_array_append(file, (const void *)&head, sizeof(head));
	return g_byte_array_append(file, data->d_buf, data->d_size);
}

static void open_tables(struct gp_object *object, void *state)
{
	struct frame_tables *tables = state;
	Elf *elf = gp_object_elf(object);
	GElf_Shdr header;
	Elf_Data *data = elf_rawdata(gp_elf_section(elf, BOLT_EH_FRAME, &header), NULL);

	tables->own = elf ? dwarf_getcfi_elf(elf) : NULL;
	if (!data || !data->d_buf || data->d_size > INT32_MAX || !gp_object_isa(object))
		return;
	tables->bolt_file = wrap_as_eh_frame(gp_object_header(object), &header, data);
	tables->bolt_elf = elf_memory((char *)tables->bolt_file->data, tables->bolt_file->len);
	tables->bolt = dwarf_getcfi_elf(tables->bolt_elf);
}

static void close_tables(void *state)
{
	struct frame_tables *tables = state;

	dwarf_cfi_end(tables->own);
	dwarf_cfi_end(tables->bolt);
	elf_end(tables->bolt_elf);
	g_clear_pointer(&tables->bolt_file, g_byte_array_unref);
}

static bool has_debug_frame(Elf *elf)
{
	GElf_Shdr header;

	return gp_elf_section(elf, ".debug_frame", &header) ||
	       gp_elf_section(elf, ".zdebug_frame", &header);
}

Dwarf_Frame *gp_object_frame_at(struct gp_object *object, uint64_t address)
{
	static const struct gp_state_type type = { sizeof(struct frame_tables), open_tables,
						   close_tables };
	const struct frame_tables *tables = gp_object_state(object, &type);
	Dwarf_Frame *frame = NULL;

	if (!dwarf_cfi_addrframe(tables->own, address, &frame) ||
	    !dwarf_cfi_addrframe(tables->bolt, address, &frame))
		return frame;
	if ((has_debug_frame(gp_object_elf(object)) || has_debug_frame(gp_debug_elf(object))) &&
	    !dwarf_cfi_addrframe(dwarf_getcfi(gp_object_dwarf(object)), address, &frame))
		return frame;
	return NULL;
}

bool gp_object_cfa(struct gp_object *object, uint64_t address, uint8_t *reg, int64_t *offset)
{
	g_autofree Dwarf_Frame *frame = gp_object_frame_at(object, address);
	Dwarf_Op *operations;
	size_t count;

	if (!frame || dwarf_frame_cfa(frame, &operations, &count) || count != 1 ||
	    operations->atom != DW_OP_bregx || operations->number >= 32)
		return false;
	*reg = operations->number;
	*offset = (int64_t)operations->number2;
	return true;
}
