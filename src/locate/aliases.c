/*
 * Identical functions end up as several symbols at one address, just as aliases do. DWARF tells the
 * two cases apart, since it describes each function of the source and no alias. It is read only for
 * an address that has several names, or after gold or mold, which drop the symbol of a static
 * function that they fold.
 */
#include "locate/aliases.h"

#include "base/table.h"
#include "symbols/function.h"
#include "symbols/pattern.h"

#include <dwarf.h>

enum {
	LONGEST_HEADING = 16, /* lines from a function's name to its first instruction */
	MOST_ALIASES = 16     /* that each name at an address is held against */
};

/* A function whose entry has no address. */
struct dropped {
	const char *name;
	uint64_t size;
	int line;
	uint64_t placed_at; /* the last address found for it */
};

struct sources {
	GArray *dropped;     /* struct dropped, of the unit that is being read */
	GArray *bodies;	     /* struct gp_symbol: where DWARF says that functions are, by address */
	GHashTable *defined; /* the names of the functions that DWARF has a definition of */
	GHashTable *callees; /* the address after a call -> the name that was called */
};

/* As its symbol spells it, where DWARF says so. */
static const char *symbol_of(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	const char *name =
		dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute));

	return name ? name : dwarf_diename(die);
}

static void add_call_site(Dwarf_Die *site, struct sources *sources)
{
	bool is_gnu = dwarf_tag(site) == DW_TAG_GNU_call_site;
	Dwarf_Attribute attribute;
	Dwarf_Addr after;
	Dwarf_Die callee;

	if (!dwarf_formaddr(
		    dwarf_attr(site, is_gnu ? DW_AT_low_pc : DW_AT_call_return_pc, &attribute),
		    &after) &&
	    gp_die_follow(site, is_gnu ? DW_AT_abstract_origin : DW_AT_call_origin, &callee))
		g_hash_table_insert(sources->callees, GSIZE_TO_POINTER(after),
				    (void *)symbol_of(&callee));
}

static void add_definition(struct gp_object *object, Dwarf_Die *die, struct sources *sources)
{
	struct gp_symbol body = { gp_subprogram_entry(object, die), .name = symbol_of(die),
				  .type = STT_FUNC };
	const struct gp_function *function =
		body.address ? gp_function_at(object, body.address) : NULL;
	Dwarf_Addr base, start, end;

	g_hash_table_add(sources->defined, (void *)body.name);
	if (dwarf_ranges(die, 0, &base, &start, &end) > 0 && !start) {
		struct dropped dropped = { body.name, end,
					   (int)gp_die_number(die, DW_AT_decl_line) };

		g_array_append_val(sources->dropped, dropped);
	}
	if (function && function->address == body.address && function->symbol) {
		body.size = function->size;
		g_array_append_val(sources->bodies, body);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_SCOPE bounds it */
static void read_entries(struct gp_object *object, Dwarf_Die *parent, bool kept, unsigned depth,
			 struct sources *sources)
{
	Dwarf_Die die;

	if (depth > GP_DEEPEST_SCOPE || dwarf_child(parent, &die))
		return;
	do {
		int tag = dwarf_tag(&die);

		if (tag == DW_TAG_call_site || tag == DW_TAG_GNU_call_site) {
			if (kept)
				add_call_site(&die, sources);
		} else if (tag != DW_TAG_subprogram) {
			read_entries(object, &die, kept, depth + 1, sources);
		} else if (!dwarf_hasattr(&die, DW_AT_declaration) && symbol_of(&die)) {
			add_definition(object, &die, sources);
			read_entries(object, &die, gp_subprogram_is_kept(object, &die), depth + 1,
				     sources);
		}
	} while (!dwarf_siblingof(&die, &die));
}

static bool linked_by_gold(struct gp_object *object)
{
	GElf_Shdr header;

	return gp_elf_section(gp_object_elf(object), ".note.gnu.gold-version", &header);
}

static bool linked_by_mold(struct gp_object *object)
{
	GElf_Shdr header;
	const Elf_Data *comment =
		elf_getdata(gp_elf_section(gp_object_elf(object), ".comment", &header), NULL);

	return comment && comment->d_buf &&
	       memmem(comment->d_buf, comment->d_size, "mold ", strlen("mold "));
}

/* Nothing uses this symbol of crt1.o, so --gc-sections removes it unless it is exported. */
static bool kept_unused_sections(struct gp_object *object)
{
	GElf_Shdr header;
	Elf *elf = gp_object_elf(object);
	Elf_Data *table = elf_getdata(gp_elf_section(elf, ".symtab", &header), NULL);
	GElf_Sym symbol;

	for (int i = 0; table && gelf_getsym(table, i, &symbol); i++)
		if (!g_strcmp0(elf_strptr(elf, header.sh_link, symbol.st_name), "__data_start"))
			return GELF_ST_BIND(symbol.st_info) == STB_LOCAL;
	return false;
}

/* mold drops the symbols of what it folds only together with those of what is unused. */
static void check_linker(struct gp_object *object, void *state)
{
	*(bool *)state =
		linked_by_gold(object) || (linked_by_mold(object) && !kept_unused_sections(object));
}

bool gp_linker_drops_names(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(bool), check_linker };

	return *(bool *)gp_object_state(object, &type);
}

bool gp_is_private(struct gp_object *object, const struct gp_function *function)
{
	g_autoptr(GArray) symbols = gp_symbols_at(object, function->address);

	GP_EACH(const struct gp_symbol, symbol, symbols)
		if (symbol->binding != STB_LOCAL || g_str_equal(symbol->name, "main"))
			return false;
	return true;
}

/* Whether a sequence that starts at this row is there besides the function's own. */
static bool is_second_sequence(struct gp_object *object, Dwarf_Die *unit, Dwarf_Lines *lines,
			       const struct gp_function *function, size_t row)
{
	uint64_t end = function->address + function->size;
	Dwarf_Addr address = 0;
	unsigned sequences = 0;
	Dwarf_Die owner;
	bool ends;

	for (Dwarf_Line *line; (line = dwarf_onesrcline(lines, row++)) &&
			       !dwarf_lineaddr(line, &address) && address <= end;)
		sequences += address == end && !dwarf_lineendsequence(line, &ends) && ends;
	return sequences >
	       (gp_unit_at(object, function->address, &owner) && owner.addr == unit->addr);
}

/* mold gives the entry of a function that it folds away no address, but its lines the survivor's.
 */
static void place_dropped(struct gp_object *object, Dwarf_Die *unit, struct sources *sources)
{
	Dwarf_Lines *lines;
	size_t count = 0;

	if (sources->dropped->len)
		dwarf_getsrclines(unit, &lines, &count);
	for (size_t row = 0; row < count; row++) {
		const struct gp_function *function;
		Dwarf_Addr address;
		int line;

		if (dwarf_lineaddr(dwarf_onesrcline(lines, row), &address) ||
		    dwarf_lineno(dwarf_onesrcline(lines, row), &line))
			continue;
		function = gp_function_at(object, address);
		if (!function || function->address != address || !function->symbol)
			continue;
		GP_EACH(struct dropped, dropped, sources->dropped) {
			struct gp_symbol body = { address, function->size, dropped->name,
						  .type = STT_FUNC };

			if (dropped->size == function->size &&
			    (unsigned)(line - dropped->line) < LONGEST_HEADING &&
			    is_second_sequence(object, unit, lines, function, row) &&
			    dropped->placed_at != address) {
				dropped->placed_at = address;
				g_array_append_val(sources->bodies, body);
			}
		}
	}
}

static void read_units(struct gp_object *object, Dwarf *dwarf, struct sources *sources)
{
	bool by_mold = linked_by_mold(object);
	Dwarf_Die unit, contents;
	Dwarf_CU *next = NULL;

	while (!dwarf_get_units(dwarf, next, &next, NULL, NULL, &unit, NULL)) {
		gp_unit_contents(object, &unit, &contents);
		g_array_set_size(sources->dropped, 0);
		read_entries(object, &contents, false, 0, sources);
		if (by_mold)
			place_dropped(object, &unit, sources);
	}
}

static void read_sources(struct gp_object *object, void *state)
{
	Dwarf *dwarf = gp_is_system_library(object) ? NULL : gp_object_dwarf(object);
	struct sources *sources = state;

	sources->bodies = GP_ARRAY_OF(struct gp_symbol);
	sources->defined = g_hash_table_new(g_str_hash, g_str_equal);
	sources->callees = g_hash_table_new(NULL, NULL);
	sources->dropped = GP_ARRAY_OF(struct dropped);
	read_units(object, dwarf, sources);
	read_units(object, dwarf_getalt(dwarf), sources);
	gp_sort_by_address(sources->bodies);
}

static void clear_sources(void *state)
{
	struct sources *sources = state;

	g_array_unref(sources->dropped);
	g_array_unref(sources->bodies);
	g_hash_table_unref(sources->defined);
	g_hash_table_unref(sources->callees);
}

static const struct sources *sources_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct sources), read_sources,
						   clear_sources };

	return gp_object_state(object, &type);
}

bool gp_is_defined(struct gp_object *object, const char *symbol)
{
	g_autofree char *stem = g_strndup(symbol, gp_symbol_stem(symbol));

	return g_hash_table_contains(sources_of(object)->defined, stem);
}

/* Without DWARF: a weak or reserved name, a library's internal one, or `cfree` beside `free`. */
static bool looks_like_alias(struct gp_object *object, const struct gp_symbol *a,
			     const struct gp_symbol *b)
{
	bool is_library = !gp_object_is_program(object);

	if (gp_symbol_is_mangled(a->name) != gp_symbol_is_mangled(b->name))
		return false;
	if (a->binding == STB_WEAK || b->binding == STB_WEAK || *a->name == '_' || *b->name == '_')
		return true;
	if (a->binding == STB_LOCAL || b->binding == STB_LOCAL)
		return gp_is_system_library(object);
	return is_library && (strstr(a->name, b->name) || strstr(b->name, a->name));
}

bool gp_is_alias(struct gp_object *object, const struct gp_symbol *a, const struct gp_symbol *b)
{
	g_autofree char *first = gp_source_signature(a->name);
	g_autofree char *second = gp_source_signature(b->name);
	int defined;

	if (gp_object_is_go(object) || !gp_object_elf(object) || !a->size || a->size != b->size ||
	    g_str_equal(first, second))
		return true;
	if (gp_symbol_is_mangled(a->name) && gp_symbol_is_mangled(b->name))
		return false;
	/* GCC's DWARF has no mangled name for a static function of C++. */
	if (gp_symbol_is_mangled(a->name) != gp_symbol_is_mangled(b->name) &&
	    a->binding == STB_LOCAL && b->binding == STB_LOCAL)
		return false;
	defined = gp_is_defined(object, a->name) + gp_is_defined(object, b->name);
	return defined ? defined == 1 : looks_like_alias(object, a, b);
}

/* Finds the symbol of a body among those that no other body has taken. */
static bool take_symbol(struct gp_object *object, const struct gp_symbol *body, GHashTable *taken)
{
	const GArray *symbols = gp_object_symbols(object);
	const struct gp_symbol *all = (const struct gp_symbol *)symbols->data;
	g_autofree char *word = gp_symbol_last_word(body->name, false);

	for (size_t i = gp_symbols_from(symbols, body->address);
	     i < symbols->len && all[i].address == body->address; i++) {
		g_autofree char *other = gp_symbol_last_word(all[i].name, false);

		/* An inline function is described by each unit that has it. */
		if (gp_symbol_has_stem(all[i].name, body->name) ||
		    (!gp_symbol_is_mangled(body->name) && g_str_equal(word, other) &&
		     g_hash_table_add(taken, (void *)&all[i])))
			return true;
	}
	return false;
}

static void find_folded(struct gp_object *object, void *state)
{
	GArray *folded = *(GArray **)state = GP_ARRAY_OF(struct gp_symbol);
	const GArray *bodies = linked_by_gold(object) || linked_by_mold(object)
				       ? sources_of(object)->bodies
				       : folded;
	const struct gp_symbol *all = (const struct gp_symbol *)bodies->data;
	g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; bodies != folded && i < bodies->len; i++)
		if (((i && all[i - 1].address == all[i].address) ||
		     (i + 1 < bodies->len && all[i + 1].address == all[i].address)) &&
		    !take_symbol(object, &all[i], taken))
			g_array_append_val(folded, all[i]);
}

const GArray *gp_folded_symbols(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(GArray *), find_folded, gp_array_clear };

	return *(GArray **)gp_object_state(object, &type);
}

GArray *gp_symbols_at(struct gp_object *object, uint64_t address)
{
	const GArray *tables[] = { gp_object_symbols(object), gp_folded_symbols(object) };
	GArray *found = GP_ARRAY_OF(struct gp_symbol);

	for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
		for (size_t j = gp_symbols_from(tables[i], address);
		     j < gp_symbols_from(tables[i], address + 1); j++)
			g_array_append_val(found, g_array_index(tables[i], struct gp_symbol, j));
	return found;
}

bool gp_code_is_shared(struct gp_object *object, uint64_t address)
{
	g_autoptr(GArray) symbols = gp_symbols_at(object, address);
	const struct gp_symbol *all = (const struct gp_symbol *)symbols->data;

	for (unsigned i = 1; i < symbols->len; i++)
		for (unsigned j = 0; j < MIN(i, MOST_ALIASES); j++)
			if (!gp_is_alias(object, &all[j], &all[i]))
				return true;
	return false;
}

/* The names that are not alone at their address. */
static void index_crowded(struct gp_object *object, void *state)
{
	GHashTable *addresses = *(GHashTable **)state =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	const GArray *symbols = gp_object_symbols(object);
	const struct gp_symbol *all = (const struct gp_symbol *)symbols->data;

	for (unsigned i = 0; i < symbols->len; i++)
		if ((i && all[i - 1].address == all[i].address) ||
		    (i + 1 < symbols->len && all[i + 1].address == all[i].address))
			g_hash_table_insert(addresses,
					    g_strndup(all[i].name, gp_symbol_stem(all[i].name)),
					    GSIZE_TO_POINTER(all[i].address));
	GP_EACH(const struct gp_symbol, symbol, gp_folded_symbols(object))
		g_hash_table_insert(addresses, g_strdup(symbol->name),
				    GSIZE_TO_POINTER(symbol->address));
}

bool gp_was_folded(struct gp_object *object, Dwarf_Die *function)
{
	static const struct gp_state_type type = { sizeof(GHashTable *), index_crowded,
						   gp_table_clear };
	uint64_t address = gp_subprogram_entry(object, function);
	const char *name = symbol_of(function);

	/* lld and mold describe a function that they folded away as they do one that they dropped.
	 */
	if (address <= 1 && name)
		address = GPOINTER_TO_SIZE(
			g_hash_table_lookup(*(GHashTable **)gp_object_state(object, &type), name));
	return name && address && gp_code_is_shared(object, address);
}

const char *gp_callee_before(struct gp_object *object, uint64_t address)
{
	return g_hash_table_lookup(sources_of(object)->callees, GSIZE_TO_POINTER(address));
}

bool gp_knows_callees(struct gp_object *object)
{
	return g_hash_table_size(sources_of(object)->callees);
}
