#include "symbols/eh_frame.h"

#include "base/cursor.h"
#include "symbols/debug.h"

#include <dwarf.h>

/* Bytes that know their virtual address, for pointers that are relative to themselves. */
struct reader {
	struct gp_cursor cursor;
	const uint8_t *start;
	uint64_t address; /* of `start` */
};

struct encodings {
	uint8_t code, lsda;
	bool augmented;
};

static uint64_t read_leb128(struct gp_cursor *cursor, bool is_signed)
{
	uint64_t value = 0;
	unsigned shift = 0;
	uint8_t byte;

	do {
		byte = gp_cursor_u8(cursor);
		value |= (uint64_t)(byte & 0x7f) << shift;
		shift += 7;
	} while (byte & 0x80 && shift < 64);
	return is_signed && byte & 0x40 && shift < 64 ? value | UINT64_MAX << shift : value;
}

static uint64_t read_number(struct gp_cursor *cursor, uint8_t encoding)
{
	bool is_signed = encoding & DW_EH_PE_signed;

	switch (encoding & 7) {
	case DW_EH_PE_uleb128:
		return read_leb128(cursor, is_signed);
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
		else if (*letter == 'P')
			read_number(&data, gp_cursor_u8(&data));
	}
	return encodings;
}

static void add_fde(struct reader *reader, const struct encodings *encodings, GArray *functions)
{
	struct gp_function function = { .address = read_pointer(reader, encodings->code) };

	function.size = read_number(&reader->cursor, encodings->code);
	if (encodings->augmented && read_leb128(&reader->cursor, false))
		function.lsda = read_pointer(reader, encodings->lsda);
	if (!reader->cursor.overrun && function.address && function.size)
		g_array_append_val(functions, function);
}

void gp_add_fdes(struct gp_object *object, GArray *functions)
{
	GElf_Shdr header;
	Elf_Data *data =
		elf_rawdata(gp_elf_section(gp_object_elf(object), ".eh_frame", &header), NULL);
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
		add_fde(&reader, &encodings, functions);
	}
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
		read_leb128(cursor, false); /* where the types are */
	encoding = gp_cursor_u8(cursor);
	size = read_leb128(cursor, false);
	if (cursor->overrun)
		return false;
	read_from(object, function->lsda + (cursor->at - reader.start), size, &reader);
	while (gp_cursor_left(cursor)) {
		uint64_t pad;

		read_number(cursor, encoding); /* the call site's start and length */
		read_number(cursor, encoding);
		pad = read_number(cursor, encoding);
		read_leb128(cursor, false);
		if (pad)
			gp_addresses_add(pads, (base ? base : function->address) + pad);
	}
	return !cursor->overrun;
}

static void open_cfi(struct gp_object *object, void *state)
{
	*(Dwarf_CFI **)state =
		gp_object_elf(object) ? dwarf_getcfi_elf(gp_object_elf(object)) : NULL;
}

static void close_cfi(void *state)
{
	dwarf_cfi_end(*(Dwarf_CFI **)state);
}

static bool has_debug_frame(Elf *elf)
{
	GElf_Shdr header;

	return gp_elf_section(elf, ".debug_frame", &header) ||
	       gp_elf_section(elf, ".zdebug_frame", &header);
}

Dwarf_Frame *gp_object_frame_at(struct gp_object *object, uint64_t address)
{
	static const struct gp_state_type type = { sizeof(Dwarf_CFI *), open_cfi, close_cfi };
	Dwarf_CFI **cfi = gp_object_state(object, &type);
	Dwarf_Frame *frame = NULL;

	if (!dwarf_cfi_addrframe(*cfi, address, &frame))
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
