#include "values/formula.h"

GPtrArray *gp_formula_pool_new(void)
{
	return g_ptr_array_new_with_free_func(g_free);
}

static const struct gp_formula *add(struct gp_formula model)
{
	struct gp_formula *formula = g_memdup2(&model, sizeof(model));

	g_ptr_array_add(model.pool, formula);
	return formula;
}

const struct gp_formula *gp_formula_leaf(GPtrArray *pool, enum gp_step_op op, unsigned reg,
					 uint64_t number)
{
	return add((struct gp_formula){ { op, reg, .number = number }, .pool = pool });
}

const struct gp_formula *gp_formula_constant(GPtrArray *pool, uint64_t number)
{
	return gp_formula_leaf(pool, GP_STEP_CONSTANT, 0, number);
}

static bool is_constant(const struct gp_formula *formula)
{
	return formula && formula->step.op == GP_STEP_CONSTANT;
}

/* NOLINTNEXTLINE(misc-no-recursion): a sum's left side is no sum with a constant */
const struct gp_formula *gp_formula_of(struct gp_step step, const struct gp_formula *left,
				       const struct gp_formula *right)
{
	bool adds = step.op == GP_STEP_ADD && is_constant(right);

	if (is_constant(left) && is_constant(right) && step.op < GP_STEP_REQUIRE)
		return gp_formula_constant(
			left->pool,
			gp_combine(step.op, left->step.number, right->step.number, step.is_signed));
	if ((adds && !right->step.number) ||
	    (step.op == GP_STEP_MULTIPLY && is_constant(right) && right->step.number == 1))
		return left;
	if (adds && !left->left)
		return gp_formula_leaf(left->pool, left->step.op, left->step.reg,
				       left->step.number + right->step.number);
	if (adds && left->step.op == GP_STEP_ADD && is_constant(left->right))
		return gp_formula_with(GP_STEP_ADD, left->left,
				       left->right->step.number + right->step.number);
	return add((struct gp_formula){ step, left, right, left->pool });
}

/* NOLINTNEXTLINE(misc-no-recursion) */
const struct gp_formula *gp_formula_with(enum gp_step_op op, const struct gp_formula *left,
					 uint64_t number)
{
	return gp_formula_of((struct gp_step){ op }, left, gp_formula_constant(left->pool, number));
}

const struct gp_formula *gp_formula_subtract(const struct gp_formula *left,
					     const struct gp_formula *right)
{
	return gp_formula_of((struct gp_step){ GP_STEP_ADD }, left,
			     gp_formula_with(GP_STEP_MULTIPLY, right, UINT64_MAX));
}

const struct gp_formula *gp_formula_equals(const struct gp_formula *word, uint64_t number)
{
	return gp_formula_with(GP_STEP_BELOW, gp_formula_with(GP_STEP_ADD, word, -number), 1);
}

const struct gp_formula *gp_formula_require(const struct gp_formula *word,
					    const struct gp_formula *condition)
{
	return condition ? gp_formula_of((struct gp_step){ GP_STEP_REQUIRE }, word, condition)
			 : word;
}

/* Whether only the kernel, or the user who typed it, has had a say in the address. */
static bool is_in_kernel(const struct gp_formula *address)
{
	while (address->step.op == GP_STEP_LOAD ||
	       (address->step.op == GP_STEP_ADD && is_constant(address->right)))
		address = address->left;
	return address->step.op == GP_STEP_TASK ||
	       (is_constant(address) && (int64_t)address->step.number < 0);
}

const struct gp_formula *gp_formula_load(const struct gp_formula *address, unsigned size,
					 bool is_signed)
{
	struct gp_step load = { GP_STEP_LOAD,
				address->step.op == GP_STEP_RECORD || is_in_kernel(address), size,
				is_signed };

	if (address->step.op == GP_STEP_ADD && is_constant(address->right)) {
		load.number = address->right->step.number;
		address = address->left;
	}
	return gp_formula_of(load, address, NULL);
}

const struct gp_formula *gp_formula_bits(const struct gp_formula *word, unsigned first,
					 unsigned count, bool is_signed)
{
	struct gp_step down = { GP_STEP_SHIFT_RIGHT, .is_signed = is_signed };

	if (count >= 64)
		return word;
	if (!first && count % 8 == 0 && !is_constant(word))
		return gp_formula_of((struct gp_step){ GP_STEP_EXTEND, 0, count / 8, is_signed },
				     word, NULL);
	return gp_formula_of(down, gp_formula_with(GP_STEP_SHIFT_LEFT, word, 64 - first - count),
			     gp_formula_constant(word->pool, 64 - count));
}

/*
 * `below` words are on the stack already, the last of them the value of `top`, and `above` steps
 * wait for this one. What is on top is copied, and not worked out again: a library's address takes
 * a walk along the loader's list, and is used once more to check that the library is there.
 */
/* NOLINTNEXTLINE(misc-no-recursion): `above` bounds it */
static bool emit(const struct gp_formula *formula, struct gp_value_program *program,
		 const struct gp_formula *top, unsigned below, unsigned above)
{
	static const struct gp_formula copy = { .step.op = GP_STEP_COPY };

	if (formula->left && formula == top)
		formula = &copy;
	if (below == GP_STACK_DEPTH || above == GP_MAX_STEPS ||
	    (formula->left && !emit(formula->left, program, top, below, above + 1)) ||
	    (formula->right &&
	     !emit(formula->right, program, formula->left, below + 1, above + 1)) ||
	    program->count == GP_MAX_STEPS)
		return false;
	program->steps[program->count++] = formula->step;
	return true;
}

struct gp_error *gp_formula_emit(const struct gp_formula *formula, struct gp_value_program *program)
{
	uint64_t before = program->count;

	if (emit(formula, program, NULL, 0, 0))
		return NULL;
	program->count = before;
	return gp_error_new(GP_ERROR_LIMIT, "read fewer values, or simpler ones",
			    "a gate's values take at most %d steps to read, nested %d deep",
			    GP_MAX_STEPS, GP_STACK_DEPTH);
}
