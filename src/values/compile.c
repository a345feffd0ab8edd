/* Each part of an expression becomes a datum, by C's rules; the last is read and kept. */
#include "values/compile.h"

#include "base/text.h"
#include "values/arithmetic.h"
#include "values/names.h"
#include "values/sequence.h"

#include <string.h>

struct compiler {
	const struct gp_value_site *site;
	const char *option;
	GPtrArray *pool;
};

static struct gp_error *point_at(const struct compiler *compiler, const struct gp_expression *at,
				 struct gp_error *error)
{
	return error ? gp_error_at(error, compiler->option, at->text, at->start,
				   at->end - at->start)
		     : NULL;
}

/* For an error whose message goes on from the text of a datum. */
static struct gp_error *blame(const struct compiler *compiler, const struct gp_expression *at,
			      struct gp_error *error)
{
	struct gp_error *whole;

	if (!error || gp_error_code(error) == GP_ERROR_NOT_FOUND)
		return point_at(compiler, at, error);
	whole = gp_error_new(gp_error_code(error), gp_error_remedy(error), "at %s, '%.*s' %s",
			     compiler->site->point->text, (int)(at->end - at->start),
			     at->text + at->start, gp_error_message(error));
	gp_error_free(error);
	return point_at(compiler, at, whole);
}

static struct gp_error *evaluate(const struct compiler *compiler, const struct gp_expression *value,
				 struct gp_datum *out);

/* An array stands for its address. */
static struct gp_error *decay(struct gp_datum *datum)
{
	const struct gp_formula *address = NULL;

	if (datum->type->kind != GP_DATA_ARRAY)
		return NULL;
	GP_TRY(gp_datum_address(datum, &address));
	*datum = gp_datum_of(gp_pointer_type(gp_data_type_expand(datum->type)->target), address);
	return NULL;
}

/* NOLINTBEGIN(misc-no-recursion): the parser bounds the depth */

static struct gp_error *evaluate_number(const struct compiler *compiler,
					const struct gp_expression *value, bool may_be_float,
					struct gp_number *out)
{
	struct gp_datum datum = { 0 };

	GP_TRY(evaluate(compiler, value, &datum));
	GP_TRY(blame(compiler, value, decay(&datum)));
	GP_TRY(blame(compiler, value, gp_datum_read(&datum, &out->word)));
	out->type = datum.type;
	if (datum.type->kind == GP_DATA_FLOAT && !may_be_float)
		return blame(compiler, value,
			     gp_datum_refuse(&datum, "and an integer is needed",
					     "cast it, as in (long)X"));
	return NULL;
}

static struct gp_error *evaluate_integer(const struct compiler *compiler,
					 const struct gp_expression *value, struct gp_number *out)
{
	return evaluate_number(compiler, value, false, out);
}

/*
 * What adding 1 to a value moves it by. argN and ret move by bytes, so that an expression means the
 * same with debug information as without.
 */
static uint64_t stride_of(const struct gp_expression *value, struct gp_data_type *type)
{
	while (value->op == GP_OP_SUM || value->op == GP_OP_DIFFERENCE)
		value = value->left;
	if (type->kind != GP_DATA_POINTER ||
	    (value->op == GP_OP_NAME &&
	     (gp_argument_number(value->name) >= 0 || g_str_equal(value->name, "ret"))))
		return 1;
	return MAX(gp_data_type_expand(gp_data_type_expand(type)->target)->size, 1);
}

static struct gp_error *arithmetic(const struct compiler *compiler,
				   const struct gp_expression *value, struct gp_datum *out)
{
	bool adds = value->op == GP_OP_SUM || value->op == GP_OP_DIFFERENCE;
	bool takes_floats = gp_operator_takes_floats(value->op);
	struct gp_number left = { 0 }, right = { 0 }, result;
	struct gp_data_type *type = NULL;

	GP_TRY(evaluate_number(compiler, value->left, takes_floats, &left));
	GP_TRY(evaluate_number(compiler, value->right,
			       takes_floats && left.type->kind != GP_DATA_POINTER, &right));
	if (adds && right.type->kind == GP_DATA_POINTER) {
		if (value->op == GP_OP_SUM || stride_of(value->right, right.type) != 1 ||
		    left.type->kind == GP_DATA_FLOAT)
			return blame(compiler, value->right,
				     gp_error_new(GP_ERROR_UNSUPPORTED,
						  "cast it to (char *) or long",
						  "is a pointer, and an integer is needed"));
		type = gp_scalar_type(left.type->owner, GP_DATA_INTEGER, sizeof(long), true);
	} else if (adds && left.type->kind == GP_DATA_POINTER) {
		type = left.type;
		right.word =
			gp_formula_with(GP_STEP_MULTIPLY, right.word, stride_of(value->left, type));
	}
	result = gp_number_combine(value->op, left, right);
	*out = gp_datum_of(type ? type : result.type, result.word);
	return NULL;
}

static struct gp_error *cast(const struct compiler *compiler, const struct gp_expression *value,
			     struct gp_datum *out)
{
	struct gp_data_type *type = NULL;
	struct gp_number from = { 0 };

	GP_TRY(point_at(compiler, value, gp_name_type(compiler->site, value->name, &type)));
	GP_TRY(evaluate_number(compiler, value->left,
			       type->kind == GP_DATA_INTEGER || type->kind == GP_DATA_FLOAT,
			       &from));
	*out = gp_datum_of(type, from.word);
	if (!gp_data_type_is_integral(type) && type->kind != GP_DATA_FLOAT)
		return blame(compiler, value,
			     gp_datum_refuse(out, "and casts give only numbers and pointers",
					     "to read memory, write *(TYPE *)POINTER"));
	if (type->kind == GP_DATA_FLOAT || from.type->kind == GP_DATA_FLOAT)
		*out = gp_datum_of(type, gp_number_convert(from, type).word);
	return NULL;
}

static void offer(void *nearest, const char *name)
{
	gp_nearest_offer(nearest, name, NULL);
}

static void append_choice(void *choices, const char *name)
{
	GString *text = choices;

	if (text->len < 200)
		g_string_append_printf(text, "%s%s", text->len ? ", " : "it has ", name);
	else if (!g_str_has_suffix(text->str, "..."))
		g_string_append(text, ", ...");
}

static struct gp_error *no_field(const struct compiler *compiler, const struct gp_expression *value,
				 const struct gp_datum *whole)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(value->name);
	g_autoptr(GString) choices = g_string_new(NULL);
	g_autofree char *what = gp_data_type_describe(whole->type);
	g_autofree char *hint = NULL;
	/* Brackets around the value are part of its text. */
	const char *field = g_strrstr_len(value->text, (gssize)value->end, value->name);

	gp_datum_list_fields(whole, offer, nearest);
	gp_datum_list_fields(whole, append_choice, choices);
	hint = gp_nearest_hint(nearest);
	return gp_error_at(gp_error_new(GP_ERROR_NOT_FOUND,
					hint || !choices->len ? hint : choices->str,
					"%s has no field '%s'", what, value->name),
			   compiler->option, value->text, field - value->text, strlen(value->name));
}

/* Go's `main.config` is one name. */
static bool is_in_package(const struct compiler *compiler, const struct gp_expression *value,
			  struct gp_datum *out)
{
	g_autofree char *name = NULL;
	g_autoptr(gp_error) error = NULL;

	if (value->left->op != GP_OP_NAME || !compiler->site->copy || !compiler->site->copy->go)
		return false;
	name = g_strconcat(value->left->name, ".", value->name, NULL);
	error = gp_name_value(compiler->site, compiler->pool, name, out);
	return !error;
}

static struct gp_error *member(const struct compiler *compiler, const struct gp_expression *value,
			       struct gp_datum *out)
{
	struct gp_error *error = evaluate(compiler, value->left, out);

	if (error && is_in_package(compiler, value, out)) {
		gp_error_free(error);
		return NULL;
	}
	GP_TRY(error);
	GP_TRY(blame(compiler, value->left, decay(out)));
	GP_TRY(blame(compiler, value->left, gp_datum_reach_fields(out)));
	return gp_datum_enter(out, value->name) ? NULL : no_field(compiler, value, out);
}

static struct gp_error *element(const struct compiler *compiler, const struct gp_expression *value,
				struct gp_datum *out)
{
	struct gp_number index = { .word = gp_formula_constant(compiler->pool, 0) };

	GP_TRY(evaluate(compiler, value->left, out));
	if (value->right)
		GP_TRY(evaluate_integer(compiler, value->right, &index));
	/* Rust indexes through a reference. */
	if (value->right && out->type->kind == GP_DATA_POINTER &&
	    gp_data_type_is_named(out->type, "&"))
		GP_TRY(blame(compiler, value->left,
			     gp_datum_index(out, gp_formula_constant(compiler->pool, 0))));
	return blame(compiler, value->left, gp_datum_index(out, index.word));
}

static struct gp_error *evaluate_itself(const struct compiler *compiler,
					const struct gp_expression *value, struct gp_datum *out)
{
	struct gp_types *types = compiler->site->types;
	const struct gp_formula *word = gp_formula_constant(compiler->pool, value->number);

	switch (value->op) {
	case GP_OP_NUMBER:
		*out = gp_datum_of(gp_scalar_type(types, GP_DATA_INTEGER, value->type.size,
						  value->type.is_signed),
				   word);
		return NULL;
	case GP_OP_FLOAT:
		*out = gp_datum_of(gp_scalar_type(types, GP_DATA_FLOAT, sizeof(double), false),
				   word);
		return NULL;
	case GP_OP_NAME:
		return blame(compiler, value,
			     gp_name_value(compiler->site, compiler->pool, value->name, out));
	case GP_OP_CAST:
		return cast(compiler, value, out);
	case GP_OP_MASK:
	case GP_OP_SUM:
	case GP_OP_DIFFERENCE:
	case GP_OP_PRODUCT:
	case GP_OP_QUOTIENT:
	case GP_OP_REMAINDER:
	case GP_OP_SHIFT_LEFT:
	case GP_OP_SHIFT_RIGHT:
		return arithmetic(compiler, value, out);
	case GP_OP_MEMBER:
		return member(compiler, value, out);
	case GP_OP_INDEX:
	case GP_OP_DEREFERENCE:
		return element(compiler, value, out);
	case GP_OP_ADDRESS_OF:
		GP_TRY(evaluate(compiler, value->left, out));
		GP_TRY(blame(compiler, value->left, gp_datum_address(out, &word)));
		*out = gp_datum_of(gp_pointer_type(out->type), word);
		return NULL;
	default:
		return blame(compiler, value,
			     gp_error_new(GP_ERROR_USAGE, "show it, split by it, or compare it",
					  "is text, which cannot be part of another value"));
	}
}

static struct gp_error *evaluate(const struct compiler *compiler, const struct gp_expression *value,
				 struct gp_datum *out)
{
	GP_TRY(evaluate_itself(compiler, value, out));
	return blame(compiler, value, gp_datum_follow_reference(out));
}

/* NOLINTEND(misc-no-recursion) */

static struct gp_error *keep_text(const struct compiler *compiler,
				  const struct gp_expression *value, struct gp_step keep,
				  const struct gp_formula **out, const struct gp_data_type **type)
{
	const struct gp_formula *address = NULL;
	struct gp_number length = { 0 };
	struct gp_datum datum = { 0 };

	GP_TRY(evaluate(compiler, value->left, &datum));
	GP_TRY(blame(compiler, value->left, gp_datum_text(&datum, &address, &length.word)));
	if (value->right)
		GP_TRY(evaluate_integer(compiler, value->right, &length));
	*type = gp_scalar_type(compiler->site->types, GP_DATA_TEXT,
			       length.word ? sizeof(uint64_t) : 0, false);
	*out = gp_formula_of(keep, address,
			     length.word ? length.word
					 : gp_formula_constant(compiler->pool, UINT64_MAX));
	return NULL;
}

static struct gp_error *keep_number(const struct compiler *compiler,
				    const struct gp_expression *value, struct gp_step keep,
				    const struct gp_formula **out, const struct gp_data_type **type)
{
	struct gp_datum datum = { 0 };

	GP_TRY(evaluate(compiler, value, &datum));
	GP_TRY(blame(compiler, value, gp_datum_read(&datum, out)));
	if (datum.type->kind == GP_DATA_FLOAT && datum.type->size == sizeof(float))
		*out = gp_formula_of((struct gp_step){ GP_STEP_WIDEN }, *out, NULL);
	*out = gp_formula_of(keep, *out, NULL);
	*type = datum.type;
	return NULL;
}

struct gp_error *gp_value_compile(const struct gp_value_site *site, const char *option,
				  const struct gp_expression *value, unsigned slot, unsigned string,
				  struct gp_value_program *program,
				  const struct gp_data_type **type)
{
	g_autoptr(GPtrArray) pool = gp_formula_pool_new();
	const struct compiler compiler = { site, option, pool };
	const struct gp_formula *formula = NULL;

	if (value->op == GP_OP_STRING)
		GP_TRY(keep_text(&compiler, value,
				 (struct gp_step){ GP_STEP_KEEP_TEXT, slot, .number = string },
				 &formula, type));
	else
		GP_TRY(keep_number(&compiler, value, (struct gp_step){ GP_STEP_KEEP, slot },
				   &formula, type));
	return point_at(&compiler, value, gp_formula_emit(formula, program));
}

void gp_value_list(const struct gp_value_site *site, const struct gp_expression *whole,
		   void (*each)(void *context, const char *name), void *context)
{
	g_autoptr(GPtrArray) pool = gp_formula_pool_new();
	g_autoptr(gp_error) error = NULL;
	struct gp_datum datum = { 0 };

	if (!whole) {
		gp_names_list(site, each, context);
		return;
	}
	error = evaluate(&(struct compiler){ site, NULL, pool }, whole, &datum);
	if (!error)
		error = gp_datum_reach_fields(&datum);
	if (!error)
		gp_datum_list_fields(&datum, each, context);
}
