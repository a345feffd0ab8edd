#include "symbols/relocations.h"

#include "symbols/decode.h"
#include "symbols/symtab.h"

#include <string.h>
#include <unistd.h>

enum {
	AT_ONCE = 2048 /* entries */
};

/* A large library has many megabytes of them, which libelf would keep. */
static void read_section(struct gp_object *object, const GElf_Shdr *header,
			 gp_relocation_visitor *visit, void *context)
{
	Elf_Scn *table = elf_getscn(gp_object_elf(object), header->sh_link);
	g_autofree Elf64_Rela *entries = g_new(Elf64_Rela, AT_ONCE);
	Elf_Data *symbols = elf_getdata(table, NULL);
	GElf_Shdr table_header = { 0 };
	ssize_t got = 1;

	gelf_getshdr(table, &table_header);
	for (uint64_t done = 0; got > 0 && done < header->sh_size; done += got) {
		got = pread(gp_object_fd(object), entries,
			    MIN(AT_ONCE * sizeof(*entries), header->sh_size - done),
			    (off_t)(header->sh_offset + done));
		for (const Elf64_Rela *entry = entries;
		     entry < entries + MAX(got, 0) / sizeof(*entries); entry++) {
			struct gp_relocation relocation = { entry->r_offset, entry->r_addend,
							    .type = ELF64_R_TYPE(entry->r_info) };
			int index = (int)ELF64_R_SYM(entry->r_info);
			GElf_Sym symbol;

			if (index && gelf_getsym(symbols, index, &symbol)) {
				relocation.symbol =
					elf_strptr(gp_object_elf(object), table_header.sh_link,
						   symbol.st_name);
				relocation.value =
					symbol.st_shndx ? symbol.st_value + entry->r_addend : 0;
			}
			visit(context, &relocation);
		}
	}
}

void gp_visit_relocations(struct gp_object *object, gp_relocation_visitor *visit, void *context)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;

	while (gp_object_isa(object) && (section = elf_nextscn(gp_object_elf(object), section)))
		if (gelf_getshdr(section, &header) && header.sh_type == SHT_RELA &&
		    header.sh_flags & SHF_ALLOC)
			read_section(object, &header, visit, context);
}

/* The relocations of some addresses. */
struct window {
	uint64_t start, end;
	GArray *found;
};

static void keep(void *context, const struct gp_relocation *relocation)
{
	const struct window *window = context;

	if (relocation->address >= window->start && relocation->address < window->end)
		g_array_append_vals(window->found, relocation, 1);
}

static GArray *read_relocations(struct gp_object *object, struct window window)
{
	window.found = GP_ARRAY_OF(struct gp_relocation);
	gp_visit_relocations(object, keep, &window);
	gp_sort_by_address(window.found);
	return window.found;
}

static void read_all(struct gp_object *object, void *state)
{
	*(GArray **)state = read_relocations(object, (struct window){ 0, UINT64_MAX });
}

/* Naming the stubs takes only these few. */
static void read_slots(struct gp_object *object, void *state)
{
	static const char *const names[] = { ".got", ".got.plt" };
	struct window window = { UINT64_MAX, 0 };
	GElf_Shdr got;

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (gp_elf_section(gp_object_elf(object), names[i], &got))
			window = (struct window){ MIN(window.start, got.sh_addr),
						  MAX(window.end, got.sh_addr + got.sh_size) };
	*(GArray **)state = read_relocations(object, window);
}

const GArray *gp_object_relocations(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(GArray *), read_all, gp_array_clear };

	return *(GArray **)gp_object_state(object, &type);
}

static const struct gp_relocation *relocation_at(const GArray *all, uint64_t address)
{
	const struct gp_relocation *first = (const struct gp_relocation *)all->data;
	size_t at = gp_first_from(first, all->len, sizeof(*first), address);

	return at < all->len && first[at].address == address ? &first[at] : NULL;
}

bool gp_object_pointer(struct gp_object *object, uint64_t address, uint64_t *value)
{
	const struct gp_relocation *relocation =
		relocation_at(gp_object_relocations(object), address);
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
	static const struct gp_state_type slots = { sizeof(GArray *), read_slots, gp_array_clear };
	const struct gp_relocation *slot =
		relocation_at(*(GArray **)gp_object_state(object, &slots), address);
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
