/* A name is looked for as the compiler would: from the innermost block outwards. */
#include "values/names.h"

#include "arch/instruction.h"
#include "base/array.h"
#include "base/text.h"
#include "locate/dwarf_index.h"
#include "locate/types.h"
#include "symbols/symtab.h"
#include "values/homes.h"
#include "values/scope.h"
#include "values/sequence.h"
#include "values/variants.h"

#include <dwarf.h>
#include <string.h>

#define MOST_LISTED 12

static struct gp_error *local_value(const struct gp_value_scope *scope, Dwarf_Die *variable,
				    struct gp_datum *out)
{
	GP_TRY(gp_locate_variable(&scope->frame, variable, out));
	if (*dwarf_diename(variable) == '&')
		return gp_datum_index(out, gp_formula_constant(scope->frame.pool, 0));
	return NULL;
}

/* Until its first poll, a future holds the arguments of its async fn. */
static bool find_in_future(struct gp_value_scope *scope, const char *name, struct gp_datum *out)
{
	const struct gp_site *site = scope->site->site;
	struct gp_future_type future;

	if (!site || site->turn != GP_TURN_POLLS || !scope->depth ||
	    !gp_future_type_of(&scope->blocks[0], &future))
		return false;
	*out = gp_datum_at(gp_dwarf_type(scope->frame.types, scope->frame.object, future.unresumed),
			   gp_formula_leaf(scope->frame.pool, GP_STEP_REGISTER, site->coroutine.reg,
					   site->coroutine.offset - future.state_offset));
	return gp_datum_enter(out, name);
}

/* In a method, a field's name is enough. */
static bool find_own_field(const struct gp_value_scope *scope, const char *name,
			   struct gp_datum *out, struct gp_error **error)
{
	struct gp_datum probe;
	Dwarf_Die this;

	if (!gp_scope_find_local(scope, "this", &this) || !gp_die_flag(&this, DW_AT_artificial) ||
	    !gp_scope_has_begun(scope, &this))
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
	const struct gp_formula *imported = gp_home_of_import(frame, symbol);
	uint64_t address, size;

	if (imported)
		return imported;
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
	    (!dwarf_hasattr(&found.die, DW_AT_location) || gp_variable_is_static(&found.die)))
		address = symbol_address(frame, symbol ? symbol : dwarf_diename(&found.die),
					 dwarf_hasattr(&found.die, DW_AT_location));
	if (!address)
		return gp_locate_variable(frame, &found.die, out);
	*out = gp_datum_at(gp_dwarf_type_of(frame->types, frame->object, &found.die), address);
	return NULL;
}

static struct gp_error *argument_value(struct gp_value_scope *scope, int number,
				       struct gp_datum *out)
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
	    (gp_copy_is_future(scope->site->copy)
		     ? gp_future_argument(&scope->blocks[0], number, &parameter)
		     : gp_argument_parameter(scope->frame.object, &scope->blocks[0], number,
					     &parameter)))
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

static struct gp_error *result_value(struct gp_value_scope *scope, struct gp_datum *out)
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
	struct gp_value_scope scope;

	gp_names_list(site, offer_nearest, nearest);
	for (const char *const *key = gp_split_names; *key; key++)
		gp_nearest_offer(nearest, *key, "in --by");
	hint = gp_nearest_hint(nearest);
	g_ptr_array_add(choices, "it has argN");
	if (site->object) {
		gp_scope_open(site, NULL, &scope);
		gp_scope_list_locals(&scope, add_choice, choices);
	} else {
		gp_kernel_names_list(site, add_choice, choices);
	}
	g_ptr_array_add(choices, NULL);
	if (!hint)
		hint = remedy ? g_strdup(remedy) : g_strjoinv(", ", (char **)choices->pdata);
	return gp_error_new(GP_ERROR_NOT_FOUND, hint, "%s has no field or value '%s'",
			    site->point->text, name);
}

/* `Shape::Circle`, and the variants of Option and Result, whose values are the same in all. */
static bool find_variant(struct gp_value_scope *scope, const char *name, struct gp_datum *out)
{
	static const char *const common[] = { "None", "Some", "Ok", "Err" };
	const char *last = g_strrstr(name, "::");
	g_autofree char *type_name = last ? g_strndup(name, last - name) : NULL;
	struct gp_types *types = scope->frame.types;
	struct gp_declaration found = { 0 };
	struct gp_data_type *type;
	struct gp_object *object;

	for (size_t i = 0; scope->depth && i < G_N_ELEMENTS(common); i++) {
		if (g_str_equal(name, common[i]) && dwarf_srclang(&scope->unit) == DW_LANG_Rust) {
			*out = gp_datum_of(
				gp_scalar_type(types, GP_DATA_INTEGER, sizeof(int), true),
				gp_formula_constant(scope->frame.pool, i % 2));
			return true;
		}
	}
	if (type_name)
		found = gp_scope_find_outside(scope, GP_DECLARED_TYPE, type_name, &object);
	if (!found.found || found.rival)
		return false;
	type = gp_data_type_expand(gp_dwarf_type(types, object, found.die));
	if (!type->variants)
		return false;
	type = gp_variant_names(type);
	GP_EACH(const struct gp_enumerator, each, type->enumerators) {
		if (g_str_equal(each->name, last + strlen("::"))) {
			*out = gp_datum_of(type,
					   gp_formula_constant(scope->frame.pool, each->value));
			return true;
		}
	}
	return false;
}

static void move_to_object(const struct gp_value_site *site, struct gp_frame_view *frame,
			   struct gp_object *object)
{
	frame->object = object;
	if (object == site->object)
		return;
	frame->site = 0;
	frame->bias = gp_home_of_object(site, frame->pool, object);
}

/*
 * A name that neither the point's object nor the program describes. Symbols are asked first, since
 * reading every library's debug information would take long.
 */
static struct gp_error *foreign_value(const struct gp_value_scope *scope, const char *name,
				      struct gp_datum *out)
{
	const struct gp_value_site *site = scope->site;
	struct gp_frame_view frame = scope->frame;
	const struct gp_formula *address = symbol_address(&frame, name, false);
	struct gp_object *object = gp_home_of_symbol(site, name);
	struct gp_declaration found = { 0 };

	if (!address && !object)
		return gp_name_unknown(
			site, name,
			gp_object_dwarf(site->object) ? NULL : gp_debug_remedy(site->object));
	if (object)
		found = gp_find_declaration(object, NULL, GP_DECLARED_VALUE, name);
	if (!address) {
		move_to_object(site, &frame, object);
		if (found.found)
			return declared_value(&frame, found, out);
		address = symbol_address(&frame, name, false);
	}
	if (!address)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "read it at a point in that object",
				    "is a global of %s, which cannot be found from this point",
				    gp_object_file_name(object));
	*out = gp_datum_at(found.found && !found.rival
				   ? gp_dwarf_type_of(site->types, object, &found.die)
				   : gp_scalar_type(site->types, GP_DATA_VOID, 0, false),
			   address);
	return NULL;
}

static struct gp_error *global_value(struct gp_value_scope *scope, const char *name,
				     struct gp_datum *out)
{
	struct gp_frame_view frame = scope->frame;
	struct gp_object *object;
	struct gp_declaration found =
		gp_scope_find_outside(scope, GP_DECLARED_VALUE, name, &object);

	if (!found.found)
		return find_variant(scope, name, out) ? NULL : foreign_value(scope, name, out);
	move_to_object(scope->site, &frame, object);
	return declared_value(&frame, found, out);
}

struct gp_error *gp_name_value(const struct gp_value_site *site, GPtrArray *pool, const char *name,
			       struct gp_datum *out)
{
	struct gp_error *error = NULL;
	struct gp_value_scope scope;
	Dwarf_Die local;
	bool is_local;

	if (!site->object)
		return gp_kernel_name_value(site, pool, name, out);
	gp_scope_open(site, pool, &scope);
	if (gp_argument_number(name) >= 0)
		return argument_value(&scope, gp_argument_number(name), out);
	if (site->is_return && g_str_equal(name, "ret"))
		return result_value(&scope, out);
	if (find_in_future(&scope, name, out))
		return NULL;
	is_local = gp_scope_find_local(&scope, name, &local);
	if (is_local && gp_scope_has_begun(&scope, &local))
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
	struct gp_value_scope scope;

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
	gp_scope_open(site, NULL, &scope);
	found = gp_scope_find_outside(&scope, what, text, &object);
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
	struct gp_value_scope scope;

	if (!site->object) {
		gp_kernel_names_list(site, each, context);
		return;
	}
	gp_scope_open(site, NULL, &scope);
	gp_scope_list_locals(&scope, each, context);
	if (scope.depth)
		gp_list_declarations(&scope.unit, each, context);
}
