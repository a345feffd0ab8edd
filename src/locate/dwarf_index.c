#include "locate/dwarf_index.h"

#include "symbols/function.h"
#include "symbols/names.h"
#include "symbols/symtab.h"

#include <dwarf.h>

struct index {
	GArray *functions;	/* struct gp_dwarf_function; NULL until the DWARF is read */
	GArray *instances;	/* struct gp_instance */
	GArray *codeless;	/* Dwarf_Die */
	GHashTable *by_address; /* of a body -> its place in `functions`, from 1 */
};

/* Something that names are declared in: a namespace, a class, a module or a function. */
struct scope {
	Dwarf_Die die;
	struct scope *parent;
	GPtrArray *closures; /* of a function: the scopes that are its lambdas */
	bool is_closure;
};

struct walk {
	struct gp_object *object;
	struct index *index;
	GHashTable *by_origin; /* an abstract entry -> its place in `functions`, from 1 */
	GArray *origins;       /* Dwarf_Die, beside `functions` */
	GPtrArray *scopes;
	GHashTable *compiled;	 /* the entries that one with code refers to */
	GHashTable *declared_in; /* the entry of a function with no mangled name -> its scope */
	bool has_scopes, is_fortran, has_entries; /* of the current unit */
	const void *enclosing[GP_DEEPEST_SCOPE];  /* the origins of the copies that we are in */
};

static void clear_index(void *state)
{
	struct index *index = state;

	if (!index->functions)
		return;
	GP_EACH(struct gp_dwarf_function, function, index->functions) {
		g_array_unref(function->copies);
		g_array_unref(function->bodies);
	}
	g_array_unref(index->functions);
	g_array_unref(index->instances);
	g_array_unref(index->codeless);
	g_hash_table_unref(index->by_address);
}

static struct index *index_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct index), NULL, clear_index };

	return gp_object_state(object, &type);
}

static struct gp_dwarf_function *function_of(struct walk *walk, Dwarf_Die origin)
{
	GArray *functions = walk->index->functions;
	unsigned place = GPOINTER_TO_UINT(g_hash_table_lookup(walk->by_origin, origin.addr));

	if (!place) {
		struct gp_dwarf_function function = { NULL, gp_addresses_new(),
						      gp_addresses_new() };

		g_array_append_val(functions, function);
		g_array_append_val(walk->origins, origin);
		place = functions->len;
		g_hash_table_insert(walk->by_origin, origin.addr, GUINT_TO_POINTER(place));
	}
	return &g_array_index(functions, struct gp_dwarf_function, place - 1);
}

static void add_instance(struct walk *walk, Dwarf_Die *die, Dwarf_Die *host, unsigned depth)
{
	struct gp_instance instance = { *die, *host, gp_die_number(die, DW_AT_decl_line) };
	Dwarf_Die origin = gp_die_origin(*die);
	bool recursive = false;

	/* A copy inside a copy of the same function is recursion, and no span of its own. */
	for (unsigned i = 0; i < depth; i++)
		recursive |= walk->enclosing[i] == origin.addr;
	walk->enclosing[depth] = origin.addr;
	/* With -g1, GCC has no marks, and DW_AT_entry_pc is only the lowest address. */
	walk->has_entries |= dwarf_hasattr(die, DW_AT_GNU_entry_view);
	if (!recursive)
		gp_addresses_add(function_of(walk, origin)->copies, walk->index->instances->len);
	g_array_append_val(walk->index->instances, instance);
}

static void add_body(struct walk *walk, Dwarf_Die *die)
{
	uint64_t address = gp_subprogram_entry(walk->object, die);
	const struct gp_function *code = address ? gp_function_at(walk->object, address) : NULL;

	if (code && code->address == address &&
	    !(code->symbol && gp_symbol_is_outlined(code->symbol)))
		gp_addresses_add(function_of(walk, gp_die_origin(*die))->bodies, address);
}

static struct scope *add_scope(struct walk *walk, Dwarf_Die *die, struct scope *parent)
{
	struct scope *scope = walk->has_scopes ? g_new0(struct scope, 1) : NULL;

	if (scope) {
		*scope = (struct scope){ *die, parent };
		g_ptr_array_add(walk->scopes, scope);
	}
	return scope;
}

static void scope_free(void *data)
{
	g_clear_pointer(&((struct scope *)data)->closures, g_ptr_array_unref);
	g_free(data);
}

/* A class with no name, in a function, with a call operator. */
static void check_for_closure(Dwarf_Die *member, struct scope *class)
{
	struct scope *holder = class->parent;
	const char *name = holder && !class->is_closure &&
					   dwarf_tag(&holder->die) == DW_TAG_subprogram &&
					   !dwarf_hasattr(&class->die, DW_AT_name)
				   ? dwarf_diename(member)
				   : NULL;

	if (!name || !g_str_has_prefix(name, "operator()"))
		return;
	class->is_closure = true;
	if (!holder->closures)
		holder->closures = g_ptr_array_new();
	g_ptr_array_add(holder->closures, class);
}

static bool is_codeless(Dwarf_Die *die)
{
	static const unsigned signs[] = { DW_AT_declaration, DW_AT_low_pc, DW_AT_ranges,
					  DW_AT_inline, DW_AT_abstract_origin };

	for (size_t i = 0; i < G_N_ELEMENTS(signs); i++)
		if (dwarf_hasattr(die, signs[i]))
			return false;
	return dwarf_diename(die);
}

/* After LTO, no function's own entry has code: other entries refer to it. */
static void remove_compiled(const struct walk *walk, GArray *codeless)
{
	for (unsigned i = codeless->len; i--;) {
		Dwarf_Die *die = &g_array_index(codeless, Dwarf_Die, i);
		const void *origin = gp_die_origin(*die).addr;

		if (g_hash_table_contains(walk->compiled, origin) ||
		    g_hash_table_contains(walk->by_origin, origin))
			g_array_remove_index_fast(codeless, i);
	}
}

static void add_subprogram(struct walk *walk, Dwarf_Die *die, struct scope *scope)
{
	if (scope && !dwarf_hasattr(die, DW_AT_linkage_name)) {
		g_hash_table_insert(walk->declared_in, die->addr, scope);
		check_for_closure(die, scope);
	}
	if (is_codeless(die))
		g_array_append_val(walk->index->codeless, *die);
	else if (dwarf_hasattr(die, DW_AT_low_pc) || dwarf_hasattr(die, DW_AT_ranges))
		g_hash_table_add(walk->compiled, gp_die_origin(*die).addr);
	if (dwarf_hasattr(die, DW_AT_inline))
		function_of(walk, gp_die_origin(*die));
	if (walk->is_fortran || dwarf_hasattr(die, DW_AT_abstract_origin))
		add_body(walk, die);
}

/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_SCOPE bounds it */
static void walk_children(struct walk *walk, Dwarf_Die *parent, struct scope *scope,
			  Dwarf_Die *host, unsigned depth)
{
	Dwarf_Die die;

	if (depth == GP_DEEPEST_SCOPE || dwarf_child(parent, &die))
		return;
	do {
		walk->enclosing[depth] = NULL;
		switch (dwarf_tag(&die)) {
		case DW_TAG_subprogram:
			add_subprogram(walk, &die, scope);
			if (!dwarf_hasattr(&die, DW_AT_declaration))
				walk_children(walk, &die, add_scope(walk, &die, scope), &die,
					      depth + 1);
			break;
		case DW_TAG_inlined_subroutine:
			add_instance(walk, &die, host, depth);
			walk_children(walk, &die, scope, host, depth + 1);
			break;
		case DW_TAG_lexical_block:
			walk_children(walk, &die, scope, host, depth + 1);
			break;
		case DW_TAG_module:
		case DW_TAG_namespace:
		case DW_TAG_class_type:
		case DW_TAG_structure_type:
		case DW_TAG_union_type:
			if (walk->has_scopes && dwarf_haschildren(&die) > 0)
				walk_children(walk, &die, add_scope(walk, &die, scope), host,
					      depth + 1);
			break;
		default:
			break;
		}
	} while (!dwarf_siblingof(&die, &die));
}

static void walk_units(struct walk *walk, Dwarf *dwarf)
{
	GArray *instances = walk->index->instances;
	Dwarf_Die unit, contents;
	Dwarf_CU *next = NULL;

	while (!dwarf_get_units(dwarf, next, &next, NULL, NULL, &unit, NULL)) {
		unsigned first = instances->len;

		gp_unit_contents(walk->object, &unit, &contents);
		walk->has_scopes = !gp_unit_is_c(&contents);
		walk->is_fortran = gp_unit_is_fortran(&contents);
		walk->has_entries = false;
		walk_children(walk, &contents, NULL, &contents, 0);
		for (unsigned i = first; i < instances->len; i++)
			g_array_index(instances, struct gp_instance, i).entries_known =
				walk->has_entries;
	}
}

static uint64_t source_position(struct scope *scope)
{
	return gp_die_number(&scope->die, DW_AT_decl_line) << 32 |
	       gp_die_number(&scope->die, DW_AT_decl_column);
}

/* GCC numbers a function's lambdas in the order of the source. */
static unsigned lambda_number(struct scope *closure)
{
	const GPtrArray *all = closure->parent->closures;
	unsigned number = 1;
	bool earlier = true;

	for (unsigned i = 0; i < all->len; i++) {
		earlier &= all->pdata[i] != closure;
		number += source_position(all->pdata[i]) < source_position(closure) + earlier;
	}
	return number;
}

static struct scope *scope_of(struct walk *walk, Dwarf_Die function)
{
	struct scope *scope = g_hash_table_lookup(walk->declared_in, function.addr);

	for (int steps = 0;
	     steps < 4 && (gp_die_follow(&function, DW_AT_specification, &function) ||
			   gp_die_follow(&function, DW_AT_abstract_origin, &function));
	     steps++)
		scope = g_hash_table_lookup(walk->declared_in, function.addr);
	return scope;
}

/* Appends the qualified name of a function, or with `scope`, of that. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it */
static void append_name(struct walk *walk, Dwarf_Die *die, struct scope *scope, unsigned depth,
			GString *name)
{
	bool is_function = dwarf_tag(die) == DW_TAG_subprogram;
	const char *symbol = is_function ? gp_die_linkage_name(die) : NULL;
	struct scope *outer = is_function || !scope ? scope_of(walk, *die) : scope->parent;
	const char *own = dwarf_diename(die);

	if (symbol) {
		g_autofree char *demangled = gp_source_name(symbol, false);

		g_string_append(name, demangled);
		return;
	}
	if (outer && depth < GP_DEEPEST_SCOPE)
		append_name(walk, &outer->die, outer, depth + 1, name);
	if (scope && scope->is_closure)
		g_string_append_printf(name, "::{lambda#%u}", lambda_number(scope));
	else if (own)
		g_string_append_printf(name, "%s%s", name->len ? "::" : "", own);
}

/* GCC's DWARF gives a C++ function of internal linkage no mangled name, though its symbol has one.
 */
static const char *name_of(struct walk *walk, const struct gp_dwarf_function *function,
			   Dwarf_Die *origin)
{
	g_autoptr(GString) name = NULL;

	if (gp_die_linkage_name(origin))
		return gp_die_linkage_name(origin);
	GP_EACH(const uint64_t, body, function->bodies) {
		const char *symbol = gp_function_at(walk->object, *body)->symbol;

		if (symbol && gp_symbol_is_mangled(symbol) &&
		    !gp_address_has_many_names(walk->object, *body))
			return symbol;
	}
	name = g_string_new(NULL);
	append_name(walk, origin, NULL, 0, name);
	return gp_object_intern(walk->object, name->str);
}

static void build_index(struct gp_object *object, struct index *index)
{
	g_autoptr(GHashTable) by_origin = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) origins = GP_ARRAY_OF(Dwarf_Die);
	g_autoptr(GPtrArray) scopes = g_ptr_array_new_with_free_func(scope_free);
	g_autoptr(GHashTable) declared_in = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) compiled = g_hash_table_new(NULL, NULL);
	struct walk walk = { object, index, by_origin, origins, scopes, compiled, declared_in };
	Dwarf *dwarf = gp_object_dwarf(object);

	index->functions = GP_ARRAY_OF(struct gp_dwarf_function);
	index->instances = GP_ARRAY_OF(struct gp_instance);
	index->codeless = GP_ARRAY_OF(Dwarf_Die);
	index->by_address = g_hash_table_new(NULL, NULL);
	walk_units(&walk, dwarf);
	walk_units(&walk, dwarf_getalt(dwarf));
	remove_compiled(&walk, index->codeless);
	for (unsigned i = 0; i < origins->len; i++) {
		struct gp_dwarf_function *function =
			&g_array_index(index->functions, struct gp_dwarf_function, i);
		Dwarf_Die *origin = &g_array_index(origins, Dwarf_Die, i), unit;

		function->symbol = name_of(&walk, function, origin);
		function->is_fortran =
			dwarf_diecu(origin, &unit, NULL, NULL) && gp_unit_is_fortran(&unit);
		GP_EACH(const uint64_t, body, function->bodies)
			g_hash_table_insert(index->by_address, GSIZE_TO_POINTER(*body),
					    GUINT_TO_POINTER(i + 1));
	}
}

const GArray *gp_dwarf_functions(struct gp_object *object, const char *word)
{
	struct index *index = index_of(object);

	if (!index->functions && gp_debug_may_mention(object, word))
		build_index(object, index);
	return index->functions;
}

const struct gp_dwarf_function *gp_dwarf_function_at(struct gp_object *object, uint64_t address)
{
	const struct index *index = index_of(object);
	unsigned place =
		GPOINTER_TO_UINT(g_hash_table_lookup(index->by_address, GSIZE_TO_POINTER(address)));

	return place ? &g_array_index(index->functions, struct gp_dwarf_function, place - 1) : NULL;
}

const GArray *gp_codeless_functions(struct gp_object *object)
{
	return index_of(object)->codeless;
}

struct gp_instance *gp_instance(struct gp_object *object, uint64_t number)
{
	GArray *instances = index_of(object)->instances;

	return number < instances->len ? &g_array_index(instances, struct gp_instance, number)
				       : NULL;
}

uint64_t gp_instance_address(struct gp_object *object, uint64_t number)
{
	struct gp_instance *instance = gp_instance(object, number);
	Dwarf_Addr base, start, end;
	Dwarf_Die host;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(&instance->die, at, &base, &start, &end)) > 0;)
		if (start < end && gp_subprogram_at(object, start, &host) &&
		    host.addr == instance->host.addr)
			return start;
	return 0;
}
