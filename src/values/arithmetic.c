#include "values/arithmetic.h"

static bool is_float(const struct gp_data_type *type)
{
	return type->kind == GP_DATA_FLOAT;
}

static const struct gp_formula *as_double(struct gp_number number)
{
	return number.type->size == sizeof(float)
		       ? gp_formula_of((struct gp_step){ GP_STEP_WIDEN }, number.word, NULL)
		       : number.word;
}

static const struct gp_formula *calculate(enum gp_float_operation operation, unsigned size,
					  const struct gp_formula *left,
					  const struct gp_formula *right)
{
	return gp_formula_of((struct gp_step){ GP_STEP_FLOAT, operation, size }, left,
			     right ? right : gp_formula_constant(left->pool, 0));
}

struct gp_number gp_number_convert(struct gp_number number, struct gp_data_type *type)
{
	const struct gp_formula *word = number.word;

	if (is_float(type) && !is_float(number.type))
		word = calculate(number.type->is_signed ? GP_FLOAT_FROM_SIGNED
							: GP_FLOAT_FROM_UNSIGNED,
				 type->size, word, NULL);
	else if (is_float(type) && type->size != number.type->size)
		word = type->size == sizeof(float)
			       ? calculate(GP_FLOAT_ROUND, type->size, word, NULL)
			       : as_double(number);
	else if (!is_float(type) && is_float(number.type))
		word = calculate(GP_FLOAT_TO_INTEGER, sizeof(double), as_double(number), NULL);
	if (!is_float(type) && (is_float(number.type) || type->size < number.type->size ||
				(type->is_signed != number.type->is_signed &&
				 (number.type->is_signed || type->size == number.type->size))))
		word = gp_formula_bits(word, 0, 8 * type->size, type->is_signed);
	return (struct gp_number){ type, word };
}

static struct gp_data_type *common_type(struct gp_data_type *a, struct gp_data_type *b)
{
	unsigned size = MAX(MAX(a->size, b->size), sizeof(int));
	bool is_signed = (a->is_signed || a->size < size) && (b->is_signed || b->size < size);

	if (is_float(a) || is_float(b))
		return !is_float(b) || (is_float(a) && a->size > b->size) ? a : b;
	return gp_scalar_type(a->owner, GP_DATA_INTEGER, size, is_signed);
}

bool gp_operator_takes_floats(enum gp_operator op)
{
	return op == GP_OP_SUM || op == GP_OP_DIFFERENCE || op == GP_OP_PRODUCT ||
	       op == GP_OP_QUOTIENT;
}

/* Two floats are combined as doubles, which have digits enough that rounding twice does no harm. */
static const struct gp_formula *combine_floats(enum gp_operator op, struct gp_number left,
					       struct gp_number right)
{
	const struct gp_formula *second = as_double(right);

	if (op == GP_OP_DIFFERENCE)
		second = gp_formula_with(GP_STEP_XOR, second, GP_FLOAT_SIGN);
	return calculate(op == GP_OP_PRODUCT	? GP_FLOAT_MULTIPLY
			 : op == GP_OP_QUOTIENT ? GP_FLOAT_DIVIDE
						: GP_FLOAT_ADD,
			 left.type->size, as_double(left), second);
}

struct gp_number gp_number_combine(enum gp_operator op, struct gp_number left,
				   struct gp_number right)
{
	static const uint8_t steps[] = {
		[GP_OP_MASK] = GP_STEP_AND,
		[GP_OP_SUM] = GP_STEP_ADD,
		[GP_OP_PRODUCT] = GP_STEP_MULTIPLY,
		[GP_OP_QUOTIENT] = GP_STEP_DIVIDE,
		[GP_OP_REMAINDER] = GP_STEP_REMAINDER,
		[GP_OP_SHIFT_LEFT] = GP_STEP_SHIFT_LEFT,
		[GP_OP_SHIFT_RIGHT] = GP_STEP_SHIFT_RIGHT,
	};
	bool shifts = op == GP_OP_SHIFT_LEFT || op == GP_OP_SHIFT_RIGHT;
	struct gp_data_type *type = common_type(left.type, shifts ? left.type : right.type);

	left = gp_number_convert(left, type);
	right = shifts ? right : gp_number_convert(right, type);
	if (is_float(type))
		left.word = combine_floats(op, left, right);
	else if (op == GP_OP_DIFFERENCE)
		left.word = gp_formula_subtract(left.word, right.word);
	else
		left.word =
			gp_formula_of((struct gp_step){ steps[op], .is_signed = type->is_signed },
				      left.word, right.word);
	return left;
}
