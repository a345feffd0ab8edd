#include "values/declarations.h"

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

enum {
	DEEPEST_NAMESPACE = 32
};

struct walk {
	void (*visit)(struct walk *walk, Dwarf_Die *die, Dwarf_Die *parent, const char *name);
	void *context;
	bool wants_values;
	GString *prefix;     /* "::net::" */
	GHashTable *entered; /* the units that have been imported */
};

struct search {
	struct gp_object *object;
	enum gp_declared what;
	const char *name;
	GHashTable *declared; /* the entries that matched and may be defined later -> their names */
	bool is_far;	      /* all units are searched */
	struct gp_declaration best;
	int rank;
};

Dwarf_Attribute *gp_location_attribute(Dwarf_Die *die, unsigned name, Dwarf_Attribute *out)
{
	if (!dwarf_attr(die, name, out))
		return NULL;
	/* Go uses a form that libdw refuses in DWARF 4. A short one has the same bytes as this. */
	if (out->form == DW_FORM_block1 && *out->valp < 0x80)
		out->form = DW_FORM_exprloc;
	return out;
}

static bool is_composite(int tag)
{
	return tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type;
}

static bool is_wanted(const struct walk *walk, Dwarf_Die *die, int tag)
{
	if (walk->wants_values)
		return tag == DW_TAG_variable || tag == DW_TAG_constant ||
		       tag == DW_TAG_enumerator ||
		       (tag == DW_TAG_member && dwarf_hasattr(die, DW_AT_declaration));
	return (is_composite(tag) || tag == DW_TAG_enumeration_type || tag == DW_TAG_typedef ||
		tag == DW_TAG_base_type) &&
	       !dwarf_hasattr(die, DW_AT_declaration);
}

/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it */
static void walk_children(struct walk *walk, Dwarf_Die *parent, unsigned depth)
{
	size_t length = walk->prefix->len;

	GP_EACH_CHILD(die, parent) {
		int tag = dwarf_tag(&die);
		bool is_enum = tag == DW_TAG_enumeration_type && walk->wants_values;
		const char *name;
		Dwarf_Die unit;

		if (is_wanted(walk, &die, tag) && dwarf_diename(&die))
			walk->visit(walk, &die, parent, dwarf_diename(&die));
		if (depth == DEEPEST_NAMESPACE)
			continue;
		if (tag == DW_TAG_imported_unit && gp_die_follow(&die, DW_AT_import, &unit) &&
		    g_hash_table_add(walk->entered, unit.addr))
			walk_children(walk, &unit, depth + 1);
		if (!is_enum && !is_composite(tag) && tag != DW_TAG_namespace)
			continue;
		name = dwarf_diename(&die);
		/* The enumerators of a plain enum are known outside it too. */
		if (name && is_enum && !gp_die_flag(&die, DW_AT_enum_class))
			walk_children(walk, &die, depth + 1);
		if (name)
			g_string_append(g_string_append(walk->prefix, name), "::");
		walk_children(walk, &die, depth + 1);
		g_string_truncate(walk->prefix, length);
	}
}

static void walk_units(struct walk walk, struct gp_object *object, Dwarf_Die *only)
{
	g_autoptr(GString) prefix = g_string_new("::");
	g_autoptr(GHashTable) entered = g_hash_table_new(NULL, NULL);
	Dwarf *dwarf = only ? NULL : gp_object_dwarf(object);
	Dwarf_CU *unit = NULL;
	Dwarf_Die die, contents;

	walk.prefix = prefix;
	walk.entered = entered;
	if (only)
		walk_children(&walk, only, 0);
	while (dwarf && !dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &die, NULL)) {
		if (!die.addr)
			continue;
		gp_unit_contents(object, &die, &contents);
		if (g_hash_table_add(entered, contents.addr))
			walk_children(&walk, &contents, 0);
	}
}

/* Go's names have their packages in them: "net/http.DefaultClient". */
static bool fits(const char *full, const char *wanted)
{
	if (g_str_has_prefix(wanted, "::"))
		return g_str_equal(full, wanted);
	return g_str_has_suffix(full, wanted) && strlen(full) > strlen(wanted) &&
	       strchr(":./", full[strlen(full) - strlen(wanted) - 1]);
}

/* A definition beats a declaration, and what every file can see beats another file's own. */
static int rank_of(const struct search *search, Dwarf_Die *die, const char *full)
{
	if (search->what != GP_DECLARED_VALUE)
		return 1 + g_str_equal(full + strlen("::"), search->name);
	if (!dwarf_hasattr(die, DW_AT_location) && !dwarf_hasattr(die, DW_AT_const_value))
		return 1;
	return 2 + (search->is_far && gp_die_flag(die, DW_AT_external));
}

/* What tells two variables or constants apart, where several units describe each. */
static uint64_t identity(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *operations;
	size_t count;

	if (!dwarf_getlocation(gp_location_attribute(die, DW_AT_location, &attribute), &operations,
			       &count) &&
	    count)
		return operations->atom == DW_OP_addr ? operations->number : (uintptr_t)die->addr;
	return gp_die_number(die, DW_AT_const_value);
}

static bool differ(const struct search *search, Dwarf_Die *die, const char *full)
{
	Dwarf_Die best = search->best.die;

	if (search->what != GP_DECLARED_VALUE)
		return !g_str_equal(full, search->best.name);
	if (g_str_equal(full, search->best.name) && gp_die_flag(die, DW_AT_external))
		return false;
	return identity(die) != identity(&best);
}

static void consider(struct walk *walk, Dwarf_Die *die, Dwarf_Die *parent, const char *name)
{
	struct search *search = walk->context;
	g_autofree char *joined = NULL;
	const char *full = NULL;
	Dwarf_Die declaration;
	int rank;

	if ((!g_str_has_suffix(search->name, name) && !g_str_has_suffix(name, search->name)) ||
	    (search->what == GP_DECLARED_TAG && dwarf_tag(die) == DW_TAG_typedef))
		return;
	/* A definition can stand outside the namespace or class that declares it. */
	if (walk->wants_values && gp_die_follow(die, DW_AT_specification, &declaration))
		full = g_hash_table_lookup(search->declared, declaration.addr);
	else if (fits(joined = g_strconcat(walk->prefix->str, name, NULL), search->name))
		full = gp_object_intern(search->object, joined);
	if (!full)
		return;
	g_hash_table_insert(search->declared, die->addr, (void *)full);
	rank = rank_of(search, die, full);
	if (rank > search->rank) {
		search->best = (struct gp_declaration){ true, *die, *parent, full };
		search->rank = rank;
	} else if (rank == search->rank && differ(search, die, full)) {
		search->best.rival = full;
	}
}

static void clear_answers(void *state)
{
	g_clear_pointer((GHashTable **)state, g_hash_table_unref);
}

struct gp_declaration gp_find_declaration(struct gp_object *object, Dwarf_Die *near,
					  enum gp_declared what, const char *name)
{
	/* Each site of a point asks the same, and a search reads much of the debug information. */
	static const struct gp_state_type type = { sizeof(GHashTable *), NULL, clear_answers };
	GHashTable **answers = gp_object_state(object, &type);
	g_autofree char *question =
		g_strdup_printf("%p %d %s", near ? near->addr : NULL, what, name);
	g_autoptr(GHashTable) declared = g_hash_table_new(NULL, NULL);
	struct search search = { object, what, name, declared, !near };
	const struct gp_declaration *known;

	if (!*answers)
		*answers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	known = g_hash_table_lookup(*answers, question);
	if (known)
		return *known;
	walk_units((struct walk){ consider, &search, what == GP_DECLARED_VALUE }, object, near);
	g_hash_table_insert(*answers, g_steal_pointer(&question),
			    g_memdup2(&search.best, sizeof(search.best)));
	return search.best;
}

struct listing {
	void (*each)(void *context, const char *name);
	void *context;
};

static void list(struct walk *walk, Dwarf_Die *die, Dwarf_Die *parent, const char *name)
{
	const struct listing *listing = walk->context;

	listing->each(listing->context, name);
}

void gp_list_declarations(Dwarf_Die *unit, void (*each)(void *context, const char *name),
			  void *context)
{
	walk_units((struct walk){ list, &(struct listing){ each, context }, true }, NULL, unit);
}

char *gp_qualified_name(Dwarf_Die *die)
{
	GString *name = g_string_new(NULL);
	Dwarf_Die *scopes = NULL;

	/* The last scope is the unit. */
	for (int i = dwarf_getscopes_die(die, &scopes) - 2; i > 0; i--)
		if (dwarf_diename(&scopes[i]))
			g_string_append_printf(name, "::%s", dwarf_diename(&scopes[i]));
	free(scopes);
	g_string_append_printf(name, "::%s", dwarf_diename(die) ? dwarf_diename(die) : "");
	return g_string_free(name, FALSE);
}

bool gp_find_definition(struct gp_object *object, Dwarf_Die *type)
{
	g_autofree char *name = gp_qualified_name(type);
	struct gp_declaration found = gp_find_declaration(object, NULL, GP_DECLARED_TAG, name);

	if (found.found)
		*type = found.die;
	return found.found;
}
