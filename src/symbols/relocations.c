#include "symbols/relocations.h"

#include "symbols/decode.h"
#include "symbols/symtab.h"

#include <string.h>

static void read_section(struct gp_object *object, Elf_Scn *section, const GElf_Shdr *header,
			 GArray *relocations)
{
	Elf_Scn *table = elf_getscn(gp_object_elf(object), header->sh_link);
	Elf_Data *data = elf_getdata(section, NULL);
	Elf_Data *symbols = elf_getdata(table, NULL);
	GElf_Shdr table_header = { 0 };
	GElf_Rela entry;

	gelf_getshdr(table, &table_header);
	for (int i = 0; gelf_getrela(data, i, &entry); i++) {
		struct gp_relocation relocation = { entry.r_offset, entry.r_addend };
		int index = (int)GELF_R_SYM(entry.r_info);
		GElf_Sym symbol;

		if (index && gelf_getsym(symbols, index, &symbol)) {
			relocation.symbol = elf_strptr(gp_object_elf(object), table_header.sh_link,
						       symbol.st_name);
			relocation.value = symbol.st_shndx ? symbol.st_value + entry.r_addend : 0;
		}
		g_array_append_val(relocations, relocation);
	}
}

static void read_relocations(struct gp_object *object, void *state)
{
	GArray *relocations = *(GArray **)state =
		g_array_new(FALSE, FALSE, sizeof(struct gp_relocation));
	Elf_Scn *section = NULL;
	GElf_Shdr header;

	while (gp_object_elf(object) && (section = elf_nextscn(gp_object_elf(object), section)))
		if (gelf_getshdr(section, &header) && header.sh_type == SHT_RELA &&
		    header.sh_flags & SHF_ALLOC)
			read_section(object, section, &header, relocations);
	gp_sort_by_address(relocations);
}

const GArray *gp_object_relocations(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(GArray *), read_relocations,
						   gp_array_clear };

	return *(GArray **)gp_object_state(object, &type);
}

static const struct gp_relocation *relocation_at(struct gp_object *object, uint64_t address)
{
	const GArray *all = gp_object_relocations(object);
	const struct gp_relocation *first = (const struct gp_relocation *)all->data;
	size_t at = gp_first_from(first, all->len, sizeof(*first), address);

	return at < all->len && first[at].address == address ? &first[at] : NULL;
}

bool gp_object_pointer(struct gp_object *object, uint64_t address, uint64_t *value)
{
	const struct gp_relocation *relocation = relocation_at(object, address);
	const uint8_t *bytes = gp_object_bytes(object, address, sizeof(*value));

	if (relocation)
		*value = relocation->value;
	else if (bytes)
		memcpy(value, bytes, sizeof(*value));
	return relocation || bytes;
}

/* The slot of an IFUNC of this object names no symbol, only the resolver. */
const char *gp_object_slot_name(struct gp_object *object, uint64_t address)
{
	const struct gp_relocation *slot = relocation_at(object, address);
	const GArray *symbols = gp_object_symbols(object);
	const char *name = NULL;

	if (!slot || slot->symbol)
		return slot ? slot->symbol : NULL;
	for (size_t i = gp_symbols_from(symbols, slot->value); i < symbols->len; i++) {
		const struct gp_symbol *symbol = &g_array_index(symbols, struct gp_symbol, i);

		if (symbol->address != slot->value)
			break;
		if (symbol->type == STT_GNU_IFUNC && (!name || strlen(symbol->name) < strlen(name)))
			name = symbol->name;
	}
	return name;
}

static void name_stub(struct gp_object *object, struct gp_function *stub)
{
	g_autoptr(GArray) code = g_array_new(FALSE, FALSE, sizeof(struct gp_instruction));
	g_autoptr(GArray) references = NULL;

	gp_decode_function(object, stub, code);
	references = gp_references(object, (const struct gp_instruction *)code->data, code->len);
	GP_EACH(const uint64_t, reference, references) {
		const char *name = gp_object_slot_name(object, *reference);

		if (name) {
			g_autofree char *symbol = g_strconcat(name, "@plt", NULL);

			stub->symbol = gp_object_intern(object, symbol);
		}
	}
}

static uint64_t stub_size(struct gp_object *object, const GElf_Shdr *section)
{
	const uint8_t *code = gp_object_bytes(object, section->sh_addr, 8);

	if (section->sh_entsize >= 8)
		return section->sh_entsize;
	/* GNU ld's stubs that are never bound lazily: an indirect jump and a two-byte nop. */
	return gp_object_isa(object) == &gp_isa_x86_64 && code && code[6] == 0x66 && code[7] == 0x90
		       ? 8
		       : 16;
}

void gp_add_stubs(struct gp_object *object, GArray *functions)
{
	static const char *const names[] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };

	for (size_t i = 0; gp_object_isa(object) && i < G_N_ELEMENTS(names); i++) {
		GElf_Shdr section;
		uint64_t size;

		if (!gp_elf_section(gp_object_elf(object), names[i], &section) ||
		    !gp_object_bytes(object, section.sh_addr, section.sh_size))
			continue;
		size = stub_size(object, &section);
		for (uint64_t at = 0; size <= section.sh_size - at; at += size) {
			struct gp_function stub = { section.sh_addr + at, size, .is_stub = true };

			name_stub(object, &stub);
			g_array_append_val(functions, stub);
		}
	}
}

bool gp_object_in_got(struct gp_object *object, uint64_t address)
{
	GElf_Shdr got;

	return gp_elf_section(gp_object_elf(object), ".got", &got) &&
	       address - got.sh_addr < got.sh_size;
}
