/* A name is looked for as the compiler would: from the innermost block outwards. */
#include "values/names.h"

#include "arch/instruction.h"
#include "base/array.h"
#include "base/text.h"
#include "locate/dwarf_index.h"
#include "locate/types.h"
#include "symbols/relocations.h"
#include "symbols/symtab.h"
#include "values/declarations.h"
#include "values/location.h"

#include <dwarf.h>
#include <string.h>

enum {
	DEEPEST_BLOCK = 64,
	MOST_LISTED = 12
};

struct scope {
	const struct gp_value_site *site;
	struct gp_frame_view frame;
	Dwarf_Die blocks[DEEPEST_BLOCK]; /* a function or an inlined copy, then blocks in it */
	unsigned depth;			 /* 0 without DWARF */
	Dwarf_Die unit;
};

/* Code that was inlined into a line has variables of its own, which the line does not see. */
static bool is_called_from(struct gp_object *object, const struct gp_point *point, Dwarf_Die *copy)
{
	unsigned line = gp_call_site(object, copy).line;

	return point->kind == GP_POINT_LINE && line >= point->first_line &&
	       line <= point->last_line;
}

static bool enter_block(struct scope *scope)
{
	GP_EACH_CHILD(child, &scope->blocks[scope->depth - 1]) {
		bool is_copy = dwarf_tag(&child) == DW_TAG_inlined_subroutine;

		if ((!is_copy && dwarf_tag(&child) != DW_TAG_lexical_block) ||
		    dwarf_haspc(&child, scope->frame.address) != 1)
			continue;
		if (is_copy && is_called_from(scope->frame.object, scope->site->point, &child))
			return false;
		if (is_copy)
			scope->depth = 0;
		scope->blocks[scope->depth++] = child;
		return true;
	}
	return false;
}

static void open_scope(const struct gp_value_site *site, GPtrArray *pool, struct scope *scope)
{
	struct gp_frame_view *frame = &scope->frame;
	bool is_call = !site->site || site->site->role == GP_SITE_ENTER;
	Dwarf_Die origin;

	*scope = (struct scope){ site, { site->types, pool, site->object } };
	frame->site = site->site ? site->site->address : 0;
	frame->address = is_call ? site->copy->address : frame->site;
	frame->is_go = site->copy->go;
	if (!gp_subprogram_at(site->object, frame->address, &frame->function)) {
		frame->function.addr = NULL;
		return;
	}
	frame->at_entry =
		site->site && frame->address == gp_subprogram_entry(site->object, &frame->function);
	frame->at_start = is_call || site->copy->instance;
	scope->blocks[scope->depth++] =
		site->copy->instance ? gp_instance(site->object, site->copy->instance - 1)->die
				     : frame->function;
	for (unsigned i = 1; !frame->at_start && i < DEEPEST_BLOCK && enter_block(scope); i++)
		;
	/* With link-time optimisation, the source's own unit is that of the abstract function. */
	origin = gp_die_origin(scope->blocks[0]);
	dwarf_diecu(&origin, &scope->unit, NULL, NULL);
}

static bool is_variable(Dwarf_Die *die)
{
	int tag = dwarf_tag(die);

	return (tag == DW_TAG_formal_parameter || tag == DW_TAG_variable) && dwarf_diename(die) &&
	       !dwarf_hasattr(die, DW_AT_declaration);
}

static bool is_static(Dwarf_Die *variable)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *operations;
	size_t count;

	return !dwarf_getlocation(gp_location_attribute(variable, DW_AT_location, &attribute),
				  &operations, &count) &&
	       count == 1 && (operations->atom == DW_OP_addr || operations->atom == DW_OP_addrx);
}

/* As a function starts, its locals have no values yet. Nor have Go's results. */
static bool has_begun(const struct scope *scope, Dwarf_Die *variable)
{
	if (is_static(variable))
		return true;
	if (!scope->site->site)
		return false;
	return !(scope->frame.at_start || scope->frame.at_entry) ||
	       (dwarf_tag(variable) == DW_TAG_formal_parameter &&
		!gp_die_flag(variable, DW_AT_variable_parameter));
}

/* Go calls a variable that it has moved to the heap "&name". */
static bool find_in_block(Dwarf_Die block, const char *name, Dwarf_Die *out)
{
	bool found = false;

	/* A copy's entry has the variable's place, if it has one; only the original lists all. */
	for (int pass = 0; pass < 2 && !found; pass++, block = gp_die_origin(block)) {
		GP_EACH_CHILD(child, &block) {
			const char *own = is_variable(&child) ? dwarf_diename(&child) : "";

			if (g_str_equal(own + (*own == '&'), name) &&
			    (!found || *own == '&' || !dwarf_hasattr(out, DW_AT_location))) {
				*out = child;
				found = true;
			}
		}
	}
	return found;
}

static bool find_local(const struct scope *scope, const char *name, Dwarf_Die *out)
{
	for (unsigned i = scope->depth; i-- > 0;)
		if (find_in_block(scope->blocks[i], name, out))
			return true;
	return false;
}

static struct gp_error *local_value(const struct scope *scope, Dwarf_Die *variable,
				    struct gp_datum *out)
{
	GP_TRY(gp_locate_variable(&scope->frame, variable, out));
	if (*dwarf_diename(variable) == '&')
		return gp_datum_index(out, gp_formula_constant(scope->frame.pool, 0));
	return NULL;
}

/* In a method, a field's name is enough. */
static bool find_own_field(const struct scope *scope, const char *name, struct gp_datum *out,
			   struct gp_error **error)
{
	struct gp_datum probe;
	Dwarf_Die this;

	if (!find_local(scope, "this", &this) || !gp_die_flag(&this, DW_AT_artificial) ||
	    !has_begun(scope, &this))
		return false;
	probe = gp_datum_of(gp_dwarf_type_of(scope->frame.types, scope->frame.object, &this),
			    gp_formula_constant(scope->frame.pool, 0));
	gp_error_free(gp_datum_reach_fields(&probe));
	if (!gp_datum_enter(&probe, name))
		return false;
	*error = local_value(scope, &this, out);
	if (!*error)
		*error = gp_datum_reach_fields(out);
	if (!*error)
		gp_datum_enter(out, name);
	return true;
}

/* The loader may give a library's global another home, such as a copy in the program. */
static const struct gp_formula *symbol_address(const struct gp_frame_view *frame,
					       const char *symbol, bool only_indirect)
{
	uint64_t address, size;

	GP_EACH(const struct gp_relocation, relocation, gp_object_relocations(frame->object))
		if (!g_strcmp0(relocation->symbol, symbol) &&
		    gp_object_in_got(frame->object, relocation->address) &&
		    gp_frame_address(frame, relocation->address))
			return gp_formula_load(gp_frame_address(frame, relocation->address),
					       sizeof(uint64_t), false);
	if (only_indirect || !gp_object_find_variable(frame->object, symbol, &address, &size))
		return NULL;
	return gp_frame_address(frame, address);
}

static struct gp_error *declared_value(const struct gp_frame_view *frame,
				       struct gp_declaration found, struct gp_datum *out)
{
	const char *symbol = gp_die_linkage_name(&found.die);
	const struct gp_formula *address = NULL;

	if (found.rival) {
		g_autofree char *remedy =
			g_strdup_printf("write %s or %s", found.name, found.rival);

		return gp_error_new(GP_ERROR_USAGE,
				    found.name == found.rival ? "read it at a point in its own file"
							      : remedy,
				    "is the name of several values");
	}
	if (dwarf_tag(&found.die) == DW_TAG_enumerator) {
		*out = gp_datum_of(
			gp_dwarf_type(frame->types, frame->object, found.parent),
			gp_formula_constant(frame->pool,
					    gp_die_number(&found.die, DW_AT_const_value)));
		return NULL;
	}
	if (gp_die_flag(&found.die, DW_AT_external) && !frame->is_go &&
	    (!dwarf_hasattr(&found.die, DW_AT_location) || is_static(&found.die)))
		address = symbol_address(frame, symbol ? symbol : dwarf_diename(&found.die),
					 dwarf_hasattr(&found.die, DW_AT_location));
	if (!address)
		return gp_locate_variable(frame, &found.die, out);
	*out = gp_datum_at(gp_dwarf_type_of(frame->types, frame->object, &found.die), address);
	return NULL;
}

static bool is_defined(struct gp_declaration *found, enum gp_declared what)
{
	return found->found &&
	       (what != GP_DECLARED_VALUE || !dwarf_hasattr(&found->die, DW_AT_declaration) ||
		dwarf_hasattr(&found->die, DW_AT_const_value));
}

/* In the function, its unit, its object and the program. `*object` is where it was found. */
static struct gp_declaration find_outside(struct scope *scope, enum gp_declared what,
					  const char *name, struct gp_object **object)
{
	struct gp_object *program = scope->site->program;
	struct gp_declaration near = { 0 }, far;

	*object = scope->site->object;
	if (scope->depth) {
		Dwarf_Die function = gp_die_origin(scope->blocks[0]);

		near = gp_find_declaration(*object, &function, what, name);
		if (!near.found || dwarf_tag(&near.die) == DW_TAG_variable)
			near = gp_find_declaration(*object, &scope->unit, what, name);
	}
	if (is_defined(&near, what))
		return near;
	far = gp_find_declaration(*object, NULL, what, near.found ? near.name : name);
	/* What the unit declares is no other file's static variable. */
	if (near.found)
		return is_defined(&far, what) && gp_die_flag(&far.die, DW_AT_external) ? far : near;
	if (far.found || !program || program == *object)
		return far;
	*object = program;
	return gp_find_declaration(program, NULL, what, name);
}

static struct gp_error *argument_value(struct scope *scope, int number, struct gp_datum *out)
{
	const struct gp_site *site = scope->site->site;
	const struct gp_operand *operand =
		site && number < GP_ARGUMENTS ? &site->arguments[number] : NULL;
	GPtrArray *pool = scope->frame.pool;
	const struct gp_formula *word;
	struct gp_data_type *type;
	Dwarf_Die parameter;

	if (!operand || operand->kind == GP_OPERAND_NONE)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "arg0 to arg5 are read at a function's entry or a USDT probe",
				    "cannot be read");
	type = gp_scalar_type(scope->frame.types, GP_DATA_INTEGER,
			      operand->size ? operand->size : sizeof(long), operand->is_signed);
	if (scope->depth && scope->frame.at_start &&
	    gp_argument_parameter(scope->frame.object, &scope->blocks[0], number, &parameter))
		type = gp_dwarf_type_of(scope->frame.types, scope->frame.object, &parameter);
	/* As an argument, a reference is the address that it is passed as. */
	if (type->kind == GP_DATA_REFERENCE)
		type = gp_pointer_type(gp_data_type_expand(type)->target);
	word = gp_formula_leaf(
		pool, operand->kind == GP_OPERAND_CONSTANT ? GP_STEP_CONSTANT : GP_STEP_REGISTER,
		operand->reg, operand->offset);
	if (operand->scale)
		word = gp_formula_of(
			(struct gp_step){ GP_STEP_ADD }, word,
			gp_formula_with(GP_STEP_MULTIPLY,
					gp_formula_leaf(pool, GP_STEP_REGISTER, operand->index, 0),
					operand->scale));
	*out = operand->kind == GP_OPERAND_MEMORY ? gp_datum_at(type, word)
						  : gp_datum_of(type, word);
	return NULL;
}

static struct gp_error *result_value(struct scope *scope, struct gp_datum *out)
{
	struct gp_frame_view *frame = &scope->frame;
	Dwarf_Die typed;

	if (!scope->depth) {
		*out = gp_datum_of(
			gp_scalar_type(frame->types, GP_DATA_INTEGER, sizeof(long), true),
			gp_formula_leaf(frame->pool, GP_STEP_RESULT, 0, 0));
		return NULL;
	}
	typed = gp_die_origin(frame->function);
	/* Go lists results among the parameters. */
	GP_EACH_CHILD(child, &frame->function) {
		if (frame->is_go && gp_die_flag(&child, DW_AT_variable_parameter)) {
			typed = child;
			break;
		}
	}
	if (gp_passed_result(frame, gp_dwarf_type_of(frame->types, frame->object, &typed), out))
		return NULL;
	return gp_datum_refuse(out, "which is not returned in a known place", NULL);
}

static void offer_nearest(void *nearest, const char *name)
{
	gp_nearest_offer(nearest, name, NULL);
}

static void list_locals(const struct scope *scope, void (*each)(void *context, const char *name),
			void *context)
{
	for (unsigned i = 0; i < scope->depth; i++) {
		Dwarf_Die block = gp_die_origin(scope->blocks[i]);

		GP_EACH_CHILD(child, &block)
			if (is_variable(&child) && has_begun(scope, &child))
				each(context, dwarf_diename(&child));
	}
}

static void add_choice(void *choices, const char *name)
{
	if (((GPtrArray *)choices)->len < MOST_LISTED)
		g_ptr_array_add(choices, (void *)name);
}

struct gp_error *gp_name_unknown(const struct gp_value_site *site, const char *name,
				 const char *remedy)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(name);
	g_autoptr(GPtrArray) choices = g_ptr_array_new();
	g_autofree char *hint = NULL;
	struct scope scope;

	gp_names_list(site, offer_nearest, nearest);
	for (const char *const *key = gp_split_names; *key; key++)
		gp_nearest_offer(nearest, *key, "in --by");
	hint = gp_nearest_hint(nearest);
	g_ptr_array_add(choices, "it has argN");
	if (site->object) {
		open_scope(site, NULL, &scope);
		list_locals(&scope, add_choice, choices);
	} else {
		gp_kernel_names_list(site, add_choice, choices);
	}
	g_ptr_array_add(choices, NULL);
	if (!hint)
		hint = remedy ? g_strdup(remedy) : g_strjoinv(", ", (char **)choices->pdata);
	return gp_error_new(GP_ERROR_NOT_FOUND, hint, "%s has no field or value '%s'",
			    site->point->text, name);
}

static struct gp_error *global_value(struct scope *scope, const char *name, struct gp_datum *out)
{
	const struct gp_value_site *site = scope->site;
	struct gp_frame_view frame = scope->frame;
	struct gp_declaration found = find_outside(scope, GP_DECLARED_VALUE, name, &frame.object);
	const struct gp_formula *address;

	if (frame.object != site->object)
		frame.site = 0;
	if (found.found)
		return declared_value(&frame, found, out);
	address = symbol_address(&scope->frame, name, false);
	if (!address)
		return gp_name_unknown(
			site, name,
			gp_object_dwarf(site->object) ? NULL : gp_debug_remedy(site->object));
	*out = gp_datum_at(gp_scalar_type(site->types, GP_DATA_VOID, 0, false), address);
	return NULL;
}

struct gp_error *gp_name_value(const struct gp_value_site *site, GPtrArray *pool, const char *name,
			       struct gp_datum *out)
{
	struct gp_error *error = NULL;
	struct scope scope;
	Dwarf_Die local;
	bool is_local;

	if (!site->object)
		return gp_kernel_name_value(site, pool, name, out);
	open_scope(site, pool, &scope);
	if (gp_argument_number(name) >= 0)
		return argument_value(&scope, gp_argument_number(name), out);
	if (site->is_return && g_str_equal(name, "ret"))
		return result_value(&scope, out);
	is_local = find_local(&scope, name, &local);
	if (is_local && has_begun(&scope, &local))
		return local_value(&scope, &local, out);
	if (is_local && site->is_return)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "read it as a value of its own, without ret",
				    "is gone when the function returns");
	if (is_local)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "read it at a line of the function, as FILE:LINE",
				    "is a local variable, and has no value yet");
	if (find_own_field(&scope, name, out, &error))
		return error;
	return global_value(&scope, name, out);
}

static struct gp_data_type *named_type(const struct gp_value_site *site, const char *text)
{
	static const char *const keywords[] = { "const ", "volatile ", "struct ",
						"union ", "enum ",     "class " };
	enum gp_declared what = GP_DECLARED_TYPE;
	struct gp_declaration found;
	struct gp_object *object;
	struct gp_c_type plain;
	struct scope scope;

	for (size_t i = 0; i < G_N_ELEMENTS(keywords); i++) {
		if (g_str_has_prefix(text, keywords[i])) {
			text += strlen(keywords[i]);
			text += strspn(text, " ");
			what = i >= 2 ? GP_DECLARED_TAG : what;
		}
	}
	if (g_str_equal(text, "void"))
		return gp_scalar_type(site->types, GP_DATA_VOID, 0, false);
	if (g_str_equal(text, "float") || g_str_equal(text, "f32"))
		return gp_scalar_type(site->types, GP_DATA_FLOAT, sizeof(float), false);
	if (g_str_equal(text, "double") || g_str_equal(text, "f64"))
		return gp_scalar_type(site->types, GP_DATA_FLOAT, sizeof(double), false);
	if (what == GP_DECLARED_TYPE && gp_c_type_parse(text, &plain))
		return gp_scalar_type(site->types, GP_DATA_INTEGER, plain.size, plain.is_signed);
	if (!site->object)
		return gp_kernel_name_type(site, text);
	open_scope(site, NULL, &scope);
	found = find_outside(&scope, what, text, &object);
	return found.found && !found.rival ? gp_dwarf_type(site->types, object, found.die) : NULL;
}

struct gp_error *gp_name_type(const struct gp_value_site *site, const char *text,
			      struct gp_data_type **out)
{
	g_autofree char *name = g_strstrip(g_strndup(text, strcspn(text, "*")));

	if (g_str_has_suffix(name, " const"))
		name[strlen(name) - strlen(" const")] = '\0';
	*out = named_type(site, name);
	if (!*out)
		return gp_error_new(GP_ERROR_NOT_FOUND,
				    "cast to a type such as int or u32, or to one that the debug "
				    "information has, with its namespace",
				    "there is no such type as '%s', or more than one", name);
	for (const char *star = strchr(text, '*'); star; star = strchr(star + 1, '*'))
		*out = gp_pointer_type(*out);
	return NULL;
}

void gp_names_list(const struct gp_value_site *site, void (*each)(void *context, const char *name),
		   void *context)
{
	struct scope scope;

	if (!site->object) {
		gp_kernel_names_list(site, each, context);
		return;
	}
	open_scope(site, NULL, &scope);
	list_locals(&scope, each, context);
	if (scope.depth)
		gp_list_declarations(&scope.unit, each, context);
}
