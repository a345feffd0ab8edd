#include "locate/inlined.h"

#include "locate/region.h"
#include "locate/types.h"

#include <dwarf.h>

enum {
	DEEPEST_ENTRY = 256,
	SHORTEST_POOLED = 4 /* compilers keep shorter names out of .debug_str */
};

struct instance {
	Dwarf_Die die;
	Dwarf_Die subprogram; /* the real function around it */
};

struct inlines {
	Elf *elf; /* our own handle, so that only .debug_str is decompressed */
	Elf_Data *strings;
	GArray *functions; /* struct gp_inlined_function */
	GArray *instances; /* struct instance */
};

struct walk {
	struct gp_object *object;
	GHashTable *by_origin; /* an abstract entry -> its place in `functions`, from 1 */
	GHashTable *scopes; /* the entry of a function with no mangled name -> "outer::inner::" */
	GArray *origins;    /* Dwarf_Die, beside `functions` */
	const void *enclosing[DEEPEST_ENTRY]; /* the origins of the copies that we are in */
};

static void clear_inlines(void *state)
{
	struct inlines *inlines = state;

	if (inlines->functions) {
		GP_EACH(struct gp_inlined_function, function, inlines->functions)
			g_array_unref(function->copies);
		g_array_unref(inlines->functions);
		g_array_unref(inlines->instances);
	}
	elf_end(inlines->elf);
}

static struct inlines *inlines_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct inlines), NULL, clear_inlines };

	return gp_object_state(object, &type);
}

static struct gp_inlined_function *function_of(struct walk *walk, Dwarf_Die *origin)
{
	GArray *functions = inlines_of(walk->object)->functions;
	unsigned place = GPOINTER_TO_UINT(g_hash_table_lookup(walk->by_origin, origin->addr));

	if (!place) {
		struct gp_inlined_function function = { .copies = gp_addresses_new() };

		g_array_append_val(functions, function);
		g_array_append_vals(walk->origins, origin, 1);
		place = functions->len;
		g_hash_table_insert(walk->by_origin, origin->addr, GUINT_TO_POINTER(place));
	}
	return &g_array_index(functions, struct gp_inlined_function, place - 1);
}

static void add_instance(struct walk *walk, Dwarf_Die *die, Dwarf_Die *subprogram, unsigned depth)
{
	GArray *instances = inlines_of(walk->object)->instances;
	struct instance instance = { *die, *subprogram };
	Dwarf_Die origin;

	if (!gp_die_follow(die, DW_AT_abstract_origin, &origin))
		return;
	walk->enclosing[depth] = origin.addr;
	/* A copy inside a copy of the same function is recursion, and no span of its own. */
	for (unsigned i = 0; i < depth; i++)
		if (walk->enclosing[i] == origin.addr)
			return;
	gp_addresses_add(function_of(walk, &origin)->copies, instances->len);
	g_array_append_val(instances, instance);
}

static const char *inner_scope(struct walk *walk, Dwarf_Die *die, const char *scope)
{
	const char *name = dwarf_diename(die);
	g_autofree char *inner = name ? g_strconcat(scope, name, "::", NULL) : NULL;

	return inner ? gp_object_intern(walk->object, inner) : scope;
}

/* `scope` is NULL in a language that has none. */
/* NOLINTNEXTLINE(misc-no-recursion): DEEPEST_ENTRY bounds it */
static void walk_children(struct walk *walk, Dwarf_Die *parent, const char *scope,
			  Dwarf_Die *subprogram, unsigned depth)
{
	Dwarf_Die die;

	if (depth == DEEPEST_ENTRY || dwarf_child(parent, &die))
		return;
	do {
		walk->enclosing[depth] = NULL;
		switch (dwarf_tag(&die)) {
		case DW_TAG_subprogram:
			if (scope && *scope && !dwarf_hasattr(&die, DW_AT_linkage_name))
				g_hash_table_insert(walk->scopes, die.addr, (void *)scope);
			if (dwarf_hasattr(&die, DW_AT_inline))
				function_of(walk, &die);
			if (!dwarf_hasattr(&die, DW_AT_declaration))
				walk_children(walk, &die, scope, &die, depth + 1);
			break;
		case DW_TAG_inlined_subroutine:
			add_instance(walk, &die, subprogram, depth);
			walk_children(walk, &die, scope, subprogram, depth + 1);
			break;
		case DW_TAG_lexical_block:
			walk_children(walk, &die, scope, subprogram, depth + 1);
			break;
		case DW_TAG_namespace:
		case DW_TAG_class_type:
		case DW_TAG_structure_type:
		case DW_TAG_union_type:
			if (scope && dwarf_haschildren(&die) > 0)
				walk_children(walk, &die, inner_scope(walk, &die, scope),
					      subprogram, depth + 1);
			break;
		default:
			break;
		}
	} while (!dwarf_siblingof(&die, &die));
}

/* GCC gives a C++ function of internal linkage no mangled name. */
static const char *name_of(struct walk *walk, Dwarf_Die origin)
{
	const char *name = gp_die_linkage_name(&origin);
	const char *scope = g_hash_table_lookup(walk->scopes, origin.addr);
	g_autofree char *qualified = NULL;

	if (name)
		return name;
	name = dwarf_diename(&origin);
	for (int steps = 0; !scope && steps < 4 &&
			    (gp_die_follow(&origin, DW_AT_specification, &origin) ||
			     gp_die_follow(&origin, DW_AT_abstract_origin, &origin));
	     steps++)
		scope = g_hash_table_lookup(walk->scopes, origin.addr);
	if (!name || !scope)
		return name ? name : "";
	qualified = g_strconcat(scope, name, NULL);
	return gp_object_intern(walk->object, qualified);
}

static void walk_units(struct walk *walk, Dwarf *dwarf)
{
	Dwarf_Die unit, contents;
	Dwarf_CU *next = NULL;

	while (!dwarf_get_units(dwarf, next, &next, NULL, NULL, &unit, NULL)) {
		gp_unit_contents(&unit, &contents);
		walk_children(walk, &contents, gp_unit_is_c(&contents) ? NULL : "", &contents, 0);
	}
}

static void build_index(struct gp_object *object)
{
	g_autoptr(GHashTable) by_origin = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) scopes = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) origins = g_array_new(FALSE, FALSE, sizeof(Dwarf_Die));
	struct walk walk = { object, by_origin, scopes, origins };
	struct inlines *inlines = inlines_of(object);
	Dwarf *dwarf = gp_object_dwarf(object);

	inlines->functions = g_array_new(FALSE, FALSE, sizeof(struct gp_inlined_function));
	inlines->instances = g_array_new(FALSE, FALSE, sizeof(struct instance));
	walk_units(&walk, dwarf);
	walk_units(&walk, dwarf_getalt(dwarf));
	for (unsigned i = 0; i < origins->len; i++)
		g_array_index(inlines->functions, struct gp_inlined_function, i).symbol =
			name_of(&walk, g_array_index(origins, Dwarf_Die, i));
}

static bool may_mention(struct gp_object *object, const char *word)
{
	struct inlines *inlines = inlines_of(object);
	GElf_Shdr header;

	if (!inlines->elf) {
		Elf_Scn *section;

		inlines->elf = elf_begin(gp_debug_fd(object), ELF_C_READ, NULL);
		section = gp_elf_section(inlines->elf, ".debug_str", &header);
		if (section &&
		    (!(header.sh_flags & SHF_COMPRESSED) || elf_compress(section, 0, 0) > 0))
			inlines->strings = elf_getdata(section, NULL);
	}
	/* In these cases, names are kept elsewhere too. */
	if (!inlines->strings || !inlines->strings->d_buf || strlen(word) < SHORTEST_POOLED ||
	    gp_object_is_go(object) || gp_elf_section(inlines->elf, ".gnu_debugaltlink", &header))
		return true;
	return memmem(inlines->strings->d_buf, inlines->strings->d_size, word, strlen(word)) ||
	       memmem(inlines->strings->d_buf, inlines->strings->d_size, ".dwo", sizeof(".dwo"));
}

const GArray *gp_object_inlines(struct gp_object *object, const char *word)
{
	if (gp_debug_fd(object) < 0)
		return NULL;
	if (!inlines_of(object)->functions && may_mention(object, word))
		build_index(object);
	return inlines_of(object)->functions;
}

Dwarf_Die *gp_inlined_die(struct gp_object *object, uint64_t copy)
{
	return &g_array_index(inlines_of(object)->instances, struct instance, copy).die;
}

uint64_t gp_inlined_address(struct gp_object *object, uint64_t copy)
{
	struct instance *instance =
		&g_array_index(inlines_of(object)->instances, struct instance, copy);
	Dwarf_Addr base, start, end;
	Dwarf_Die subprogram;

	/* The linker keeps the entries of code that it discarded, or kept another unit's copy of.
	 */
	for (ptrdiff_t at = 0; (at = dwarf_ranges(&instance->die, at, &base, &start, &end)) > 0;)
		if (start < end && gp_subprogram_at(object, start, &subprogram) &&
		    subprogram.addr == instance->subprogram.addr)
			return start;
	return 0;
}

/* Whether a copy with no code lies in a function that the linker kept. */
static bool was_optimised_away(struct gp_object *object, uint64_t copy)
{
	Dwarf_Die *outer =
		&g_array_index(inlines_of(object)->instances, struct instance, copy).subprogram;
	Dwarf_Addr base, start, end;
	Dwarf_Die kept;

	return dwarf_ranges(outer, 0, &base, &start, &end) > 0 &&
	       gp_subprogram_at(object, start, &kept) && kept.addr == outer->addr;
}

static bool lies_in(struct gp_object *object, uint64_t address, const GArray *entries)
{
	Dwarf_Addr base, start, end;
	Dwarf_Die subprogram;

	return gp_subprogram_at(object, address, &subprogram) &&
	       dwarf_ranges(&subprogram, 0, &base, &start, &end) > 0 &&
	       gp_addresses_contain(entries, start);
}

static void add_copy(struct gp_object *object, uint64_t index, GHashTable *claimed, unsigned flags,
		     struct gp_match *match)
{
	g_autoptr(GArray) ranges = gp_ranges_new();
	g_autoptr(GArray) anchors = gp_addresses_new();
	Dwarf_Die *die = gp_inlined_die(object, index);
	struct gp_copy *copy;
	Dwarf_Addr entry;

	gp_ranges_add_die(ranges, die);
	if (dwarf_hasattr(die, DW_AT_entry_pc) && !dwarf_entrypc(die, &entry))
		gp_addresses_add(anchors, entry);
	copy = gp_add_region(object, &(struct gp_region){ ranges, anchors, claimed, true }, flags,
			     match);
	if (!copy)
		return;
	copy->instance = index + 1;
	GP_EACH(struct gp_site, site, copy->sites)
		if (site->role == GP_SITE_BEGIN && flags & GP_LOCATE_ARGUMENTS)
			gp_inlined_arguments(object, die, site);
}

void gp_add_inlined(struct gp_object *object, const GArray *copies, const GArray *entries,
		    unsigned flags, struct gp_match *match)
{
	g_autoptr(GHashTable) claimed = g_hash_table_new(NULL, NULL);

	GP_EACH(const uint64_t, index, copies) {
		uint64_t address = gp_inlined_address(object, *index);

		if (address && !lies_in(object, address, entries))
			add_copy(object, *index, claimed, flags, match);
		else if (!address && was_optimised_away(object, *index))
			gp_match_warn(match, "the compiler left no code of some calls that it "
					     "inlined, which are not counted");
	}
}
