/*
 * From a condition and its variables' types to the jump list of predicate.h, by C's rules for
 * integer conversions.
 *
 * Any mix of casts and constant masks over one variable folds into a single term, because
 * extending a value distributes over &.
 */
#include "spec/condition.h"

#include <string.h>

struct compiler {
	const struct gp_condition *condition;
	gp_lookup_fn *lookup;
	void *context;
	char **warning;
	struct gp_predicate code; /* of one part between top-level && */
	bool at_close;		  /* that part needs a value from the closing */
};

struct operand {
	struct gp_term term;
	struct gp_c_type type;
	enum gp_variable_kind kind;
};

static uint64_t hash_text(const char *text)
{
	char padded[GP_STRING_BYTES + 2] __attribute__((aligned(8))) = { 0 };

	g_strlcpy(padded, text, sizeof(padded));
	return gp_text_hash(padded);
}

static struct gp_error *blame(const struct compiler *compiler, const struct gp_expression *at,
			      struct gp_error *error)
{
	return gp_error_at(error, "--if", compiler->condition->text, at->start,
			   at->end - at->start);
}

static struct gp_error *too_many(void)
{
	return gp_error_new(GP_ERROR_LIMIT, NULL,
			    "a gate's conditions make at most %d comparisons at each end of a span",
			    GP_MAX_COMPARISONS);
}

static void convert(struct operand *operand, struct gp_c_type type)
{
	if (type.size <= operand->term.size) {
		operand->term.size = type.size;
		operand->term.is_signed = type.is_signed;
	}
	operand->term.bits = gp_extend(operand->term.bits, type.size, type.is_signed);
	operand->type = type;
}

static struct gp_c_type promoted(struct gp_c_type type)
{
	return type.size < 4 ? (struct gp_c_type){ .size = 4, .is_signed = true } : type;
}

static void convert_both(struct operand *left, struct operand *right)
{
	struct gp_c_type a = promoted(left->type);
	struct gp_c_type b = promoted(right->type);
	struct gp_c_type common = a.size > b.size ? a : b;

	if (a.size == b.size)
		common.is_signed = a.is_signed && b.is_signed;
	convert(left, common);
	convert(right, common);
}

static struct gp_error *refuse(const struct compiler *compiler, const struct gp_expression *at,
			       const char *message, const char *remedy)
{
	return blame(compiler, at, gp_error_new(GP_ERROR_UNSUPPORTED, remedy, "%s", message));
}

static struct gp_error *variable(struct compiler *compiler, const struct gp_expression *value,
				 struct operand *out)
{
	struct gp_variable found = { 0 };

	GP_TRY(compiler->lookup(compiler->context, value, &found));
	compiler->at_close |= found.at_close;
	*out = (struct operand){ { ~0ULL, found.slot, found.type.size, found.type.is_signed },
				 found.type,
				 found.kind };
	return NULL;
}

static struct operand constant(uint64_t bits, struct gp_c_type type, enum gp_variable_kind kind)
{
	return (struct operand){ { bits, GP_NO_SLOT, 8 }, type, kind };
}

static struct gp_error *operand_of(struct compiler *compiler, const struct gp_expression *value,
				   struct operand *out);

static struct gp_error *integer_of(struct compiler *compiler, const struct gp_expression *value,
				   struct operand *out)
{
	GP_TRY(operand_of(compiler, value, out));
	if (out->kind == GP_VARIABLE_FLOAT || out->kind == GP_VARIABLE_TEXT)
		return refuse(compiler, value, "an integer is needed here", NULL);
	return NULL;
}

static struct gp_error *operand_of(struct compiler *compiler, const struct gp_expression *value,
				   struct operand *out)
{
	struct operand other = { 0 };

	switch (value->op) {
	case GP_OP_NUMBER:
		*out = constant(value->number, value->type, GP_VARIABLE_INTEGER);
		return NULL;
	case GP_OP_FLOAT:
		*out = constant(value->number, GP_C_LONG, GP_VARIABLE_FLOAT);
		return NULL;
	case GP_OP_TEXT:
		*out = constant(hash_text(value->name), GP_C_LONG, GP_VARIABLE_TEXT);
		return NULL;
	case GP_OP_CAST:
		if (!value->type.size)
			return variable(compiler, value, out);
		GP_TRY(operand_of(compiler, value->left, out));
		if (out->kind == GP_VARIABLE_FLOAT)
			return variable(compiler, value, out);
		if (out->kind == GP_VARIABLE_TEXT)
			return refuse(compiler, value->left, "an integer is needed here", NULL);
		convert(out, value->type);
		return NULL;
	case GP_OP_MASK:
		break;
	default:
		return variable(compiler, value, out);
	}
	GP_TRY(integer_of(compiler, value->left, out));
	GP_TRY(integer_of(compiler, value->right, &other));
	if (out->term.slot != GP_NO_SLOT && other.term.slot != GP_NO_SLOT)
		return variable(compiler, value, out);
	convert_both(out, &other);
	other.term.bits = out->term.bits &= other.term.bits;
	if (out->term.slot == GP_NO_SLOT)
		*out = other;
	return NULL;
}

/* Makes a constant the kind of number that it is compared with, where that loses nothing. */
static void adapt(struct operand *number, const struct operand *other)
{
	double real;

	if (number->term.slot != GP_NO_SLOT)
		return;
	memcpy(&real, &number->term.bits, sizeof(real));
	if (number->kind == GP_VARIABLE_INTEGER && other->kind == GP_VARIABLE_FLOAT) {
		real = number->type.is_signed ? (double)(int64_t)number->term.bits
					      : (double)number->term.bits;
		*number = constant(0, GP_C_LONG, GP_VARIABLE_FLOAT);
		memcpy(&number->term.bits, &real, sizeof(real));
	} else if (number->kind == GP_VARIABLE_FLOAT && other->kind == GP_VARIABLE_INTEGER &&
		   real >= -0x1p63 && real < 0x1p63 && real == (double)(int64_t)real) {
		*number = constant((uint64_t)(int64_t)real, GP_C_LONG, GP_VARIABLE_INTEGER);
	}
}

static struct gp_error *match_kinds(const struct compiler *compiler,
				    const struct gp_expression *test, struct operand *left,
				    struct operand *right)
{
	bool is_text = left->kind == GP_VARIABLE_TEXT;

	adapt(right, left);
	adapt(left, right);
	if (is_text != (right->kind == GP_VARIABLE_TEXT))
		return refuse(compiler, test, "text can be compared only with text",
			      "write str(X) == \"GET\"");
	if (is_text && !(test->outcomes & GP_LESS) != !(test->outcomes & GP_GREATER))
		return refuse(compiler, test, "text is compared only with == and !=", NULL);
	if (left->kind != right->kind && left->kind != GP_VARIABLE_UNKNOWN &&
	    right->kind != GP_VARIABLE_UNKNOWN)
		return refuse(compiler, test,
			      "this compares an integer with a floating-point number",
			      "compare it with a whole number, or cast it: (double)X");
	return NULL;
}

static unsigned slot_bit(const struct operand *operand)
{
	return operand->term.slot == GP_NO_SLOT ? 0 : 1U << operand->term.slot;
}

/* A number by itself is compared with 0. */
static struct gp_error *emit_comparison(struct compiler *compiler, const struct gp_expression *test,
					unsigned if_true, unsigned if_false)
{
	bool compares = test->op == GP_OP_COMPARE;
	unsigned outcomes = compares ? test->outcomes : GP_LESS | GP_GREATER | GP_UNORDERED;
	struct operand left = { 0 };
	struct operand right = constant(0, (struct gp_c_type){ 4, true }, GP_VARIABLE_INTEGER);
	bool is_float;

	GP_TRY(operand_of(compiler, compares ? test->left : test, &left));
	if (compares)
		GP_TRY(operand_of(compiler, test->right, &right));
	GP_TRY(match_kinds(compiler, test, &left, &right));
	is_float = left.kind == GP_VARIABLE_FLOAT;
	if (!left.type.is_signed && outcomes == GP_LESS && right.term.slot == GP_NO_SLOT &&
	    !right.term.bits && !*compiler->warning)
		*compiler->warning = g_strdup_printf("'%.*s' is never true, since the value is "
						     "unsigned: cast it, as in (long)ret",
						     (int)(test->end - test->start),
						     compiler->condition->text + test->start);
	convert_both(&left, &right);
	compiler->code.comparisons[compiler->code.count++] = (struct gp_comparison){
		.left = left.term,
		.right = right.term,
		.outcomes = outcomes,
		.is_signed = left.type.is_signed && !is_float,
		.if_true = if_true,
		.if_false = if_false,
		.is_float = is_float,
		.slots = slot_bit(&left) | slot_bit(&right),
	};
	return NULL;
}

static unsigned count_comparisons(const struct gp_expression *test)
{
	if (test->op == GP_OP_NOT)
		return count_comparisons(test->left);
	if (test->op == GP_OP_AND || test->op == GP_OP_OR)
		return count_comparisons(test->left) + count_comparisons(test->right);
	return 1;
}

static struct gp_error *emit(struct compiler *compiler, const struct gp_expression *test,
			     unsigned if_true, unsigned if_false)
{
	unsigned right;

	if (test->op == GP_OP_NOT)
		return emit(compiler, test->left, if_false, if_true);
	if (test->op != GP_OP_AND && test->op != GP_OP_OR)
		return emit_comparison(compiler, test, if_true, if_false);
	right = compiler->code.count + count_comparisons(test->left);
	GP_TRY(emit(compiler, test->left, test->op == GP_OP_AND ? right : if_true,
		    test->op == GP_OP_AND ? if_false : right));
	return emit(compiler, test->right, if_true, if_false);
}

/* Where `into` would have passed, it goes on to `more`. */
static struct gp_error *conjoin(struct gp_predicate *into, const struct gp_predicate *more)
{
	unsigned start = into->count;

	if (start + more->count > GP_MAX_COMPARISONS)
		return too_many();
	for (unsigned i = 0; i < start; i++) {
		struct gp_comparison *old = &into->comparisons[i];

		old->if_true = old->if_true == GP_PASS ? start : old->if_true;
		old->if_false = old->if_false == GP_PASS ? start : old->if_false;
	}
	for (unsigned i = 0; i < more->count; i++) {
		struct gp_comparison added = more->comparisons[i];

		added.if_true += added.if_true < GP_PASS ? start : 0;
		added.if_false += added.if_false < GP_PASS ? start : 0;
		into->comparisons[into->count++] = added;
	}
	return NULL;
}

static struct gp_error *distribute(struct compiler *compiler, const struct gp_expression *test,
				   struct gp_predicate *at_open, struct gp_predicate *at_close)
{
	if (test->op == GP_OP_AND) {
		GP_TRY(distribute(compiler, test->left, at_open, at_close));
		return distribute(compiler, test->right, at_open, at_close);
	}
	if (count_comparisons(test) > GP_MAX_COMPARISONS)
		return too_many();
	compiler->code.count = 0;
	compiler->at_close = false;
	GP_TRY(emit(compiler, test, GP_PASS, GP_FAIL));
	return conjoin(compiler->at_close ? at_close : at_open, &compiler->code);
}

struct gp_error *gp_condition_compile(const struct gp_condition *condition, gp_lookup_fn *lookup,
				      void *context, struct gp_predicate *at_open,
				      struct gp_predicate *at_close, char **warning)
{
	struct compiler compiler = { condition, lookup, context, warning };

	return distribute(&compiler, condition->root, at_open, at_close);
}
