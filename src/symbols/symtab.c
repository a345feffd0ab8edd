#include "symbols/symtab.h"

#include "base/table.h"
#include "symbols/debug.h"
#include "symbols/go.h"
#include "symbols/pattern.h"

#include <string.h>

struct symtab {
	GArray *functions, *variables; /* struct gp_symbol */
	bool has_locals;
};

struct table {
	struct symtab *symtab;
	Elf *elf;
	Elf_Data *symbols, *versions;
	size_t strings;
	GHashTable *version_names; /* by index */
};

static Elf_Scn *section_of_type(Elf *elf, GElf_Word type, GElf_Shdr *header)
{
	Elf_Scn *section = NULL;

	while (elf && (section = elf_nextscn(elf, section)))
		if (gelf_getshdr(section, header) && header->sh_type == type)
			return section;
	return NULL;
}

static void read_version_names(struct table *table)
{
	GElf_Shdr header = { 0 };
	Elf_Data *data = elf_getdata(section_of_type(table->elf, SHT_GNU_verdef, &header), NULL);
	GElf_Verdef definition;
	GElf_Verdaux name;

	for (uint64_t at = 0; at < INT_MAX / 2 && gelf_getverdef(data, (int)at, &definition);
	     at += definition.vd_next) {
		if (!(definition.vd_flags & VER_FLG_BASE) && definition.vd_aux < INT_MAX / 2 &&
		    gelf_getverdaux(data, (int)(at + definition.vd_aux), &name))
			g_hash_table_insert(table->version_names,
					    GUINT_TO_POINTER(definition.vd_ndx),
					    elf_strptr(table->elf, header.sh_link, name.vda_name));
		if (!definition.vd_next)
			break;
	}
}

/* Assembly often leaves a function's symbol without a type. */
static bool is_code_label(const struct table *table, const GElf_Sym *entry, const char *name)
{
	GElf_Shdr section;

	return GELF_ST_TYPE(entry->st_info) == STT_NOTYPE && *name != '$' && *name != '.' &&
	       gelf_getshdr(elf_getscn(table->elf, entry->st_shndx), &section) &&
	       section.sh_flags & SHF_EXECINSTR &&
	       entry->st_value - section.sh_addr < section.sh_size;
}

/* mold gives symbols to the stubs of the PLT, which are no functions: see gp_add_stubs(). */
static bool names_stub(const struct gp_symbol *symbol)
{
	return symbol->binding == STB_LOCAL && !symbol->size &&
	       (g_str_has_suffix(symbol->name, "$plt") ||
		g_str_has_suffix(symbol->name, "$pltgot") ||
		g_str_equal(symbol->name, "_PROCEDURE_LINKAGE_TABLE_"));
}

static void add_symbol(struct gp_object *object, const struct table *table, int index,
		       const GElf_Sym *entry)
{
	struct gp_symbol symbol = {
		.name = elf_strptr(table->elf, table->strings, entry->st_name),
		.address = entry->st_value,
		.size = entry->st_size,
		.type = GELF_ST_TYPE(entry->st_info),
		.binding = GELF_ST_BIND(entry->st_info),
	};
	const char *at = symbol.name ? strchr(symbol.name, '@') : NULL;
	GElf_Versym version;

	if (!symbol.name || !*symbol.name || entry->st_shndx == SHN_UNDEF ||
	    entry->st_shndx == SHN_ABS || names_stub(&symbol))
		return;
	if (at && !gp_object_is_go(object)) {
		g_autofree char *bare = g_strndup(symbol.name, at - symbol.name);

		symbol.version = at + strspn(at, "@");
		symbol.name = gp_object_intern(object, bare);
	} else if (gelf_getversym(table->versions, index, &version)) {
		symbol.version = g_hash_table_lookup(table->version_names,
						     GUINT_TO_POINTER(version & 0x7fff));
	}
	if (gp_object_machine(object) == EM_ARM && symbol.type == STT_FUNC)
		symbol.address &= ~1ULL; /* the bit says Thumb */
	if (symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC ||
	    is_code_label(table, entry, symbol.name))
		g_array_append_val(table->symtab->functions, symbol);
	else if (symbol.type == STT_OBJECT)
		g_array_append_val(table->symtab->variables, symbol);
}

static bool read_table(struct gp_object *object, struct symtab *symtab, Elf *elf, GElf_Word type)
{
	g_autoptr(GHashTable) version_names = g_hash_table_new(NULL, NULL);
	struct table table = { .symtab = symtab, .elf = elf, .version_names = version_names };
	GElf_Shdr header = { 0 };
	GElf_Sym entry;

	table.symbols = elf_getdata(section_of_type(elf, type, &header), NULL);
	if (!table.symbols)
		return false;
	table.strings = header.sh_link;
	if (type == SHT_DYNSYM) {
		table.versions = elf_getdata(section_of_type(elf, SHT_GNU_versym, &header), NULL);
		read_version_names(&table);
	}
	for (int i = 1; gelf_getsym(table.symbols, i, &entry); i++)
		add_symbol(object, &table, i, &entry);
	return true;
}

size_t gp_symbols_from(const GArray *symbols, uint64_t address)
{
	return gp_first_from(symbols->data, symbols->len, sizeof(struct gp_symbol), address);
}

static void read_symtab(struct gp_object *object, void *state)
{
	struct symtab *symtab = state;
	Elf *elf = gp_object_elf(object);

	symtab->functions = g_array_new(FALSE, FALSE, sizeof(struct gp_symbol));
	symtab->variables = g_array_new(FALSE, FALSE, sizeof(struct gp_symbol));
	read_table(object, symtab, elf, SHT_DYNSYM);
	symtab->has_locals =
		read_table(object, symtab, elf, SHT_SYMTAB) ||
		read_table(object, symtab, gp_debug_elf(object), SHT_SYMTAB) ||
		read_table(object, symtab, gp_debug_mini_elf(object), SHT_SYMTAB) ||
		(gp_object_is_go(object) && gp_add_go_symbols(object, symtab->functions));
	gp_sort_by_address(symtab->functions);
	gp_sort_by_address(symtab->variables);
}

static void clear_symtab(void *state)
{
	struct symtab *symtab = state;

	g_array_unref(symtab->functions);
	g_array_unref(symtab->variables);
}

static struct symtab *symtab_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct symtab), read_symtab,
						   clear_symtab };

	return gp_object_state(object, &type);
}

const GArray *gp_object_symbols(struct gp_object *object)
{
	return symtab_of(object)->functions;
}

void gp_object_set_symbols(struct gp_object *object, GArray *functions, GArray *variables)
{
	clear_symtab(symtab_of(object));
	*symtab_of(object) = (struct symtab){ functions, variables, true };
}

bool gp_object_is_stripped(struct gp_object *object)
{
	return !symtab_of(object)->has_locals;
}

bool gp_address_has_many_names(struct gp_object *object, uint64_t address)
{
	const GArray *symbols = gp_object_symbols(object);
	const struct gp_symbol *all = (const struct gp_symbol *)symbols->data;
	size_t first = gp_symbols_from(symbols, address);

	for (size_t i = first + 1; i < symbols->len && all[i].address == address; i++) {
		g_autofree char *one = gp_source_signature(all[first].name);
		g_autofree char *other = gp_source_signature(all[i].name);

		if (!g_str_equal(one, other))
			return true;
	}
	return false;
}

static void read_imports(struct gp_object *object, void *state)
{
	GHashTable *imports = *(GHashTable **)state = g_hash_table_new(g_str_hash, g_str_equal);
	Elf *elf = gp_object_elf(object);
	GElf_Shdr header = { 0 };
	Elf_Data *data = elf_getdata(section_of_type(elf, SHT_DYNSYM, &header), NULL);
	GElf_Sym entry;

	for (int i = 1; gelf_getsym(data, i, &entry); i++) {
		char *name = entry.st_shndx == SHN_UNDEF
				     ? elf_strptr(elf, header.sh_link, entry.st_name)
				     : NULL;

		if (name)
			g_hash_table_add(imports, name);
	}
}

bool gp_object_imports(struct gp_object *object, const char *name)
{
	static const struct gp_state_type type = { sizeof(GHashTable *), read_imports,
						   gp_table_clear };

	return g_hash_table_contains(*(GHashTable **)gp_object_state(object, &type), name);
}

struct languages {
	bool rust, fortran;
};

static void find_languages(struct gp_object *object, void *state)
{
	const GPtrArray *needed = gp_object_dynamic(object)->needed;
	struct languages *languages = state;

	for (unsigned i = 0; i < needed->len; i++)
		languages->fortran |= g_str_has_prefix(needed->pdata[i], "libgfortran");
	GP_EACH(const struct gp_symbol, symbol, gp_object_symbols(object)) {
		languages->rust |= g_str_equal(symbol->name, "rust_eh_personality");
		languages->fortran |= g_str_has_prefix(symbol->name, "_gfortran_");
	}
}

static const struct gp_state_type languages_type = { sizeof(struct languages), find_languages };

bool gp_object_is_rust(struct gp_object *object)
{
	return ((const struct languages *)gp_object_state(object, &languages_type))->rust;
}

bool gp_object_is_fortran(struct gp_object *object)
{
	return ((const struct languages *)gp_object_state(object, &languages_type))->fortran;
}

bool gp_object_find_function(struct gp_object *object, const char *name, uint64_t *file_offset)
{
	const GArray *symbols = gp_object_symbols(object);

	GP_EACH(const struct gp_symbol, symbol, symbols)
		if (*symbol->name == *name && symbol->type != STT_GNU_IFUNC &&
		    g_str_equal(symbol->name, name))
			return gp_object_offset_of(object, symbol->address, file_offset);
	return false;
}

void gp_object_find_functions(struct gp_object *object, const char *const *names,
			      uint64_t *addresses)
{
	const GArray *symbols = gp_object_symbols(object);
	/* By each of a name's first two bytes: the names that have it there, a bit for each. */
	uint32_t starts[2][UINT8_MAX + 1] = { 0 };

	for (unsigned i = 0; names[i]; i++) {
		g_assert(i < 32);
		addresses[i] = 0;
		starts[0][(uint8_t)names[i][0]] |= 1U << i;
		starts[1][(uint8_t)names[i][1]] |= 1U << i;
	}
	GP_EACH(const struct gp_symbol, symbol, symbols) {
		uint32_t may_be = starts[0][(uint8_t)symbol->name[0]];

		may_be &= may_be ? starts[1][(uint8_t)symbol->name[1]] : 0;
		for (; may_be; may_be &= may_be - 1) {
			unsigned i = __builtin_ctz(may_be);

			if (!addresses[i] && symbol->type != STT_GNU_IFUNC &&
			    g_str_equal(symbol->name, names[i]))
				addresses[i] = symbol->address;
		}
	}
}

bool gp_object_find_variable(struct gp_object *object, const char *name, uint64_t *address,
			     uint64_t *size)
{
	g_autoptr(gp_pattern) pattern = gp_pattern_new(name);
	enum gp_fit best = GP_FIT_NONE;

	GP_EACH(const struct gp_symbol, symbol, symtab_of(object)->variables) {
		enum gp_fit fit = gp_pattern_fit(pattern, symbol->name, gp_object_is_go(object));

		if (fit > best && (fit > GP_FIT_TAIL || gp_object_is_program(object))) {
			best = fit;
			*address = symbol->address;
			*size = symbol->size;
		}
	}
	return best != GP_FIT_NONE;
}

bool gp_object_exports_variable(struct gp_object *object, const char *name)
{
	g_autoptr(gp_pattern) pattern = gp_pattern_new(name);
	const GArray *variables = symtab_of(object)->variables;

	GP_EACH(const struct gp_symbol, symbol, variables)
		if (symbol->binding != STB_LOCAL &&
		    gp_pattern_fit(pattern, symbol->name, gp_object_is_go(object)) > GP_FIT_TAIL)
			return true;
	return false;
}

const char *gp_object_variable_at(struct gp_object *object, uint64_t address, uint64_t *start)
{
	const GArray *variables = symtab_of(object)->variables;
	size_t after = gp_symbols_from(variables, address + 1);
	const struct gp_symbol *symbol;
	g_autofree char *name = NULL;

	if (!after)
		return NULL;
	symbol = &g_array_index(variables, struct gp_symbol, after - 1);
	if (address - symbol->address >= MAX(symbol->size, 1))
		return NULL;
	if (start)
		*start = symbol->address;
	name = gp_demangle(symbol->name);
	return name ? gp_object_intern(object, name) : symbol->name;
}
