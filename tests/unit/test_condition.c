/* A condition must give what the C compiler gives for the same text. */
#include "gate/program.h"
#include "spec/condition.h"
#include "unit.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"

static struct gp_error *look_up(void *context, const struct gp_expression *value,
				struct gp_variable *out)
{
	const char *name = value->op == GP_OP_NAME ? value->name : "";
	static const char *const names[] = { "i", "u", "l", "c", "ret" };
	static const struct gp_c_type types[] = {
		{ 4, true }, { 4, false }, { 8, true }, { 1, true }, { 8, false },
	};

	if (value->op == GP_OP_STRING || g_str_equal(name, "d")) {
		*out = (struct gp_variable){ 0, GP_C_LONG,
					     .kind = *name ? GP_VARIABLE_FLOAT : GP_VARIABLE_TEXT };
		return NULL;
	}
	for (size_t slot = 0; slot < G_N_ELEMENTS(names); slot++) {
		*out = (struct gp_variable){ slot, types[slot], g_str_equal(name, "ret") };
		if (g_str_equal(name, names[slot]))
			return NULL;
	}
	return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "unknown name");
}

static struct gp_error *compile(const char *text, struct gp_predicate ends[2])
{
	g_autoptr(gp_condition) condition = NULL;
	g_autofree char *warning = NULL;

	GP_TRY(gp_condition_parse(text, &condition));
	return gp_condition_compile(condition, look_up, NULL, &ends[0], &ends[1], &warning);
}

static void check(const char *text, const unsigned long long *slots, bool expected)
{
	struct gp_predicate ends[2] = { 0 };

	assert_null(compile(text, ends));
	if ((gp_predicate_decide(&ends[0], slots, 0) == GP_PASS &&
	     gp_predicate_decide(&ends[1], slots, 0) == GP_PASS) != expected)
		fail_msg("%s, on %llx %llx %llx %llx %llx", text, slots[0], slots[1], slots[2],
			 slots[3], slots[4]);
}

#define CHECK(condition) check(#condition, slots, condition)

static void check_against_c(const unsigned long long *slots)
{
	int i = (int)slots[0];
	unsigned u = (unsigned)slots[1];
	long l = (long)slots[2];
	signed char c = (signed char)slots[3];
	unsigned long ret = slots[4];

	CHECK(i < 0);
	CHECK(i < u);
	CHECK(l <= u);
	CHECK(c >= ret);
	CHECK(u == -1);
	CHECK(i == 0xffffffff);
	CHECK(l > 2147483648);
	CHECK(c != '\n');
	CHECK((long)ret == -EPERM);
	CHECK((unsigned)c > 255U);
	CHECK((unsigned long)(int)l > 010);
	CHECK((long)(unsigned short)c < i);
	CHECK((int8_t)(u & 0x81) < 0);
	CHECK((~1 & i) == 0);
	CHECK((l & 0x80000000) != 0);
	CHECK((c & 0xffffff00U) > l);
	CHECK(!(i & 1) || (u > 1 && !l));
	CHECK(!(i > 0 && (u < 2 || ret > 1)) && (c || l < 0) && ret != 1);
}

static void conditions_mean_what_they_mean_in_c(void **state)
{
	static const unsigned long long edges[] = {
		0, 1, 10, 0x7f, 0x80, 0xff, 0x7fffffff, 0x80000000, 0xffffffff, 1ULL << 63, ~0ULL,
	};
	g_autoptr(GRand) dice = g_rand_new_with_seed(1);

	for (int round = 0; round < 500; round++) {
		unsigned long long slots[GP_MAX_CAPTURES];

		for (size_t slot = 0; slot < GP_MAX_CAPTURES; slot++)
			slots[slot] = edges[g_rand_int_range(dice, 0, G_N_ELEMENTS(edges))];
		check_against_c(slots);
	}
}

static void only_what_needs_the_result_waits_for_the_closing(void **state)
{
	struct gp_predicate ends[2] = { 0 };

	assert_null(compile("i > 1 && (ret == 0 || u == 2) && !l", ends));
	assert_int_equal(ends[0].count, 2);
	assert_int_equal(ends[1].count, 2);
}

static void floats_compare_as_in_c(void **state)
{
	const double values[] = { 0.0, -0.0, 0.1, 0.1F, -1.5, 3, 5e-324, INFINITY, -INFINITY, NAN };

	for (size_t i = 0; i < G_N_ELEMENTS(values); i++) {
		unsigned long long slots[GP_MAX_CAPTURES] = { 0 };
		double d = values[i];

		memcpy(slots, &d, sizeof(d));
		CHECK(d == 0);
		CHECK(d != 3);
		CHECK(d > -1.5);
		CHECK(d <= 0.1);
		CHECK(d == 0.1F);
		CHECK(!(d >= 1e-3));
		CHECK(-2 < d);
	}
}

static void a_float_widens_as_the_processor_does_it(void **state)
{
	for (uint64_t bits = 1; bits <= UINT32_MAX; bits += bits / 1024 + 1) {
		union {
			uint32_t bits;
			float value;
		} narrow = { bits };
		union {
			double value;
			uint64_t bits;
		} wide = { narrow.value };

		if (!isnan(narrow.value))
			assert_int_equal(gp_widen_float(bits), wide.bits);
	}
}

static void an_unreadable_value_matters_only_if_it_is_reached(void **state)
{
	const unsigned long long zeroes[GP_MAX_CAPTURES] = { 0 }, one[GP_MAX_CAPTURES] = { 1 };
	struct gp_predicate ends[2] = { 0 };

	assert_null(compile("i && u > 3", ends));
	assert_int_equal(gp_predicate_decide(ends, zeroes, 1 << 1), GP_FAIL);
	assert_int_equal(gp_predicate_decide(ends, one, 1 << 1), GP_UNDECIDED);
}

/* Whatever is typed is refused, or gives a predicate that comes to an answer. */
static void any_text_is_refused_or_decided(void **state)
{
	static const char *const tokens[] = {
		"i", "d",   "ret", "str(", "(",	    ")",  "[", "]",   ".", "->",    "::",
		",", "*",   "&",   "+",	   "-",	    "!",  "~", "==",  "<", "&&",    "||",
		"1", "1.5", "0x",  "1e",   "\"a\"", "\"", "'", "\\n", " ", "(u32)", "(T *)",
	};
	const unsigned long long slots[GP_MAX_CAPTURES] = { 1, 2 };
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	unsigned taken = 0;

	for (int round = 0; round < 50000; round++) {
		g_autoptr(GString) text = g_string_new(NULL);
		g_autoptr(GPtrArray) values = gp_values_new();
		struct gp_predicate ends[2] = { 0 };
		g_autoptr(gp_error) error = NULL;

		for (int count = g_rand_int_range(random, 1, 10); count > 0; count--)
			g_string_append(text,
					tokens[g_rand_int_range(random, 0, G_N_ELEMENTS(tokens))]);
		gp_error_free(gp_values_parse(text->str, values));
		error = compile(text->str, ends);
		taken += !error;
		assert_in_range(gp_predicate_decide(ends, slots, 0), GP_PASS, GP_FAIL);
	}
	assert_true(taken > 500);
}

static void a_mistake_is_named(void **state)
{
	g_autofree char *deep = g_strnfill(100, '(');
	const char *const cases[][2] = {
		{ "i ==", "value is missing" },
		{ "i = 3", "single '='" },
		{ "(i > 3", "')' is missing" },
		{ "i & 4 == 4", "C would compare first" },
		{ "1 < i < 9", "do not chain" },
		{ "!i == 1", "true or false" },
		{ "i ^ 2", "should end here" },
		{ "i >> > 1", "value is missing" },
		{ "i > 1.5", "integer with a floating-point" },
		{ "d > 1.5.2", "not a number" },
		{ "d & 1", "integer is needed" },
		{ "i > 99999999999999999999", "not an integer" },
		{ "i->", "name is missing" },
		{ "i[1 > 2", "true or false" },
		{ "f(i)", "never called" },
		{ "str(i) == 1", "only with text" },
		{ "str(i) < \"a\"", "only with == and !=" },
		{ "str(i) == \"a", "no closing quote" },
		{ "x > 1", "unknown name" },
		{ "i||i||i||i||i||i||i||i||i||i||i||i||i||i||i||i||i", "at most 16" },
		{ deep, "64 deep" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct gp_predicate ends[2] = { 0 };
		g_autoptr(gp_error) error = compile(cases[i][0], ends);

		if (!error || !strstr(gp_error_message(error), cases[i][1]))
			fail_msg("%s: %s", cases[i][0], error ? gp_error_message(error) : "taken");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(conditions_mean_what_they_mean_in_c),
		cmocka_unit_test(only_what_needs_the_result_waits_for_the_closing),
		cmocka_unit_test(floats_compare_as_in_c),
		cmocka_unit_test(a_float_widens_as_the_processor_does_it),
		cmocka_unit_test(an_unreadable_value_matters_only_if_it_is_reached),
		cmocka_unit_test(any_text_is_refused_or_decided),
		cmocka_unit_test(a_mistake_is_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
