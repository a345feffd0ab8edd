#include "spec/metric.h"
#include "unit.h"

#include <string.h>

static const char *const names[] = { "page-faults",  "page",	 "msr/tsc/", "cycles", "cycles:u",
				     "instructions", "branches", "absent",   NULL };
static const struct gp_metric_input inputs[] = {
	{ true, 100, 1, -1 }, { true, 7, 1, -1 },   { true, 50, 1, -1 },   { true, 40, 0.5, 0 },
	{ true, 9, 1, -1 },   { true, 80, 0.5, 0 }, { true, 10, 0.5, -1 }, { false },
};

static struct gp_metric_value evaluate(const char *text)
{
	g_autoptr(gp_metric) metric = NULL;

	assert_null(gp_metric_parse(text, names, &metric));
	return gp_metric_evaluate(metric, inputs);
}

static void arithmetic_follows_the_usual_rules(void **state)
{
	static const struct {
		const char *text;
		double value;
	} cases[] = {
		{ "m=1+2*3", 7 },
		{ "m = (1 + 2) * -3", -9 },
		{ "m=8/4/2-1-1", -1 },
		{ "m=page-faults-page", 93 },
		{ "m=Page-Faults/msr/tsc/", 2 },
		{ "m=msr/tsc//1e1", 5 },
		{ "m='page'-cycles:u", -2 },
		{ "m=max(page, 3) + min(page, 3)", 10 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct gp_metric_value result = evaluate(cases[i].text);

		assert_true(result.known);
		assert_float_equal(result.value, cases[i].value, 0);
	}
}

static void a_ratio_needs_inputs_that_ran_together(void **state)
{
	struct gp_metric_value grouped = evaluate("m=instructions/cycles");

	assert_true(grouped.known);
	assert_float_equal(grouped.value, 2, 0);
	assert_true(grouped.estimated);
	assert_true(evaluate("m=branches*2+branches").known);
	assert_false(evaluate("m=branches/cycles").known);
	assert_false(evaluate("m=cycles/page-faults").known);
}

static void nothing_is_made_of_what_is_missing(void **state)
{
	assert_non_null(strstr(evaluate("m=0*absent").reason, "not counted"));
	assert_non_null(strstr(evaluate("m=min(1,page/(page-7))").reason, "zero"));
}

static void mistakes_are_refused(void **state)
{
	g_autofree char *brackets = g_strnfill(1000, '(');
	g_autofree char *deep = g_strconcat("m=", brackets, NULL);
	const char *const cases[] = { "",      "m",	     "=1",	"m=",	    "m=1+",  "m=(1",
				      "m=1 2", "m=cycles:k", "m='page", "m=min(1)", "m=nan", deep };

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(gp_metric) metric = NULL;
		g_autoptr(gp_error) error = gp_metric_parse(cases[i], names, &metric);

		assert_non_null(error);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(arithmetic_follows_the_usual_rules),
		cmocka_unit_test(a_ratio_needs_inputs_that_ran_together),
		cmocka_unit_test(nothing_is_made_of_what_is_missing),
		cmocka_unit_test(mistakes_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
