/*
 * From a condition and its variables' types to the jump list of predicate.h, by C's rules for
 * integer conversions.
 *
 * Any mix of casts and constant masks over one variable folds into a single term, because
 * extending a value distributes over &.
 */
#include "spec/condition.h"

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
};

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

static struct gp_error *variable(struct compiler *compiler, const struct gp_expression *name,
				 struct operand *out)
{
	struct gp_variable found = { 0 };
	struct gp_error *error = compiler->lookup(compiler->context, name->name, &found);

	if (error)
		return blame(compiler, name, error);
	compiler->at_close |= found.at_close;
	*out = (struct operand){ { ~0ULL, found.slot, found.type.size, found.type.is_signed },
				 found.type };
	return NULL;
}

static struct gp_error *operand_of(struct compiler *compiler, const struct gp_expression *value,
				   struct operand *out)
{
	struct operand other = { 0 };

	if (value->op == GP_OP_NAME)
		return variable(compiler, value, out);
	if (value->op == GP_OP_NUMBER) {
		*out = (struct operand){ { value->number, GP_NO_SLOT, 8 }, value->type };
		return NULL;
	}
	GP_TRY(operand_of(compiler, value->left, out));
	if (value->op == GP_OP_CAST) {
		convert(out, value->type);
		return NULL;
	}
	GP_TRY(operand_of(compiler, value->right, &other));
	if (out->term.slot != GP_NO_SLOT && other.term.slot != GP_NO_SLOT)
		return blame(compiler, value,
			     gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
					  "one side of an & must be a constant"));
	convert_both(out, &other);
	other.term.bits = out->term.bits &= other.term.bits;
	if (out->term.slot == GP_NO_SLOT)
		*out = other;
	return NULL;
}

/* A number by itself is compared with 0. */
static struct gp_error *emit_comparison(struct compiler *compiler, const struct gp_expression *test,
					unsigned if_true, unsigned if_false)
{
	bool compares = test->op == GP_OP_COMPARE;
	unsigned outcomes = compares ? test->outcomes : GP_LESS | GP_GREATER;
	struct operand left = { 0 };
	struct operand right = { { 0, GP_NO_SLOT, 8 }, { 4, true } };

	GP_TRY(operand_of(compiler, compares ? test->left : test, &left));
	if (compares)
		GP_TRY(operand_of(compiler, test->right, &right));
	if (!left.type.is_signed && outcomes == GP_LESS && right.term.slot == GP_NO_SLOT &&
	    !right.term.bits && !*compiler->warning)
		*compiler->warning = g_strdup_printf("'%.*s' is never true, since the value is "
						     "unsigned: cast it, as in (long)ret",
						     (int)(test->end - test->start),
						     compiler->condition->text + test->start);
	convert_both(&left, &right);
	compiler->code.comparisons[compiler->code.count++] = (struct gp_comparison){
		left.term, right.term, outcomes, left.type.is_signed, if_true, if_false,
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
