/* The engines' arithmetic on integers, against the processor's own. */
#include "unit.h"

#include "gate/program.h"

#include <glib.h>
#include <inttypes.h>
#include <math.h>

union wide {
	double value;
	uint64_t bits;
};

union narrow {
	float value;
	uint32_t bits;
};

/* Numbers near each other, with few digits, or at the ends of the range are the hard ones. */
static uint64_t any_double(GRand *random)
{
	static const uint64_t fields[] = {
		0, 0, 1, 54, 512, 880, 1000, 1023, 1023, 1070, 1150, 2044
	};
	uint64_t fraction = ((uint64_t)g_rand_int(random) << 32 | g_rand_int(random)) >> 12;
	uint64_t field = fields[g_rand_int_range(random, 0, G_N_ELEMENTS(fields))];
	int cut = g_rand_int_range(random, 0, 64);

	fraction = g_rand_boolean(random) ? fraction >> cut << cut : fraction >> (cut & 48);
	return (uint64_t)g_rand_boolean(random) << 63 | (field + g_rand_int(random) % 4) << 52 |
	       fraction;
}

static void expect(unsigned operation, uint64_t left, uint64_t right, unsigned size, double truth)
{
	union wide found = { 0 }, wanted = { truth };

	assert_true(gp_float_calculate(operation, left, right, size, &found.bits));
	if (size == sizeof(float))
		found.value = (union narrow){ .bits = found.bits }.value;
	if (found.bits != wanted.bits && !(isnan(found.value) && isnan(truth)))
		fail_msg("operation %u of %" PRIx64 " and %" PRIx64 ": %a, not %a", operation, left,
			 right, found.value, truth);
}

static void results_are_the_processors(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (int i = 0; i < 200000; i++) {
		union wide a = { .bits = any_double(random) }, b = { .bits = any_double(random) };
		union wide c = { (float)a.value }, d = { (float)b.value };
		uint64_t whole = a.bits >> i % 64, cut = 0;

		expect(GP_FLOAT_ADD, a.bits, b.bits, 8, a.value + b.value);
		expect(GP_FLOAT_MULTIPLY, a.bits, b.bits, 8, a.value * b.value);
		expect(GP_FLOAT_DIVIDE, a.bits, b.bits, 8, a.value / b.value);
		expect(GP_FLOAT_ROUND, a.bits, 0, 4, c.value);
		expect(GP_FLOAT_ADD, c.bits, d.bits, 4, (float)c.value + (float)d.value);
		expect(GP_FLOAT_DIVIDE, c.bits, d.bits, 4, (float)c.value / (float)d.value);
		expect(GP_FLOAT_FROM_UNSIGNED, whole, 0, 8, (double)whole);
		expect(GP_FLOAT_FROM_SIGNED, whole, 0, 4, (float)(int64_t)whole);
		assert_int_equal(gp_float_calculate(GP_FLOAT_TO_INTEGER, a.bits, 0, 8, &cut),
				 fabs(a.value) < 0x1p64);
		if (fabs(a.value) < 0x1p63)
			assert_int_equal(cut, (int64_t)a.value);
	}
}

static void integers_divide_as_in_c(void **state)
{
	for (int64_t left = -9; left <= 9; left++) {
		for (int64_t right = -5; right <= 5; right += 2) {
			assert_int_equal(gp_divide(GP_STEP_DIVIDE, left, right, true),
					 left / right);
			assert_int_equal(gp_divide(GP_STEP_REMAINDER, left, right, true),
					 left % right);
			assert_int_equal(gp_divide(GP_STEP_DIVIDE, left, right, false),
					 (uint64_t)left / (uint64_t)right);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(results_are_the_processors),
		cmocka_unit_test(integers_divide_as_in_c),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
