/* The order of actions that share a place. Gates are made by hand, and named by a letter. */
#include "plan/actions.h"
#include "unit.h"

#define ACTIONS(...)                                                                               \
	(struct gp_plan_action[]){ __VA_ARGS__ },                                                  \
		sizeof((struct gp_plan_action[]){ __VA_ARGS__ }) / sizeof(struct gp_plan_action)

/* G and H are the guards of the chain `G > H > c`; b is `G > b`; a needs no guard. */
enum {
	G,
	H,
	A,
	B,
	C
};

static struct gp_gate gates[] = {
	[G] = { "G", .guard = 0 },
	[H] = { "H", .guard = 1, .needs = 1 },
	[A] = { "a", .guard = -1 },
	[B] = { "b", .guard = -1, .needs = 1 },
	[C] = { "c", .guard = -1, .needs = 3 },
};

static const struct gp_copy outer = { .inlined = true, .instance = 1 };
static const struct gp_copy inner = { .inlined = true, .instance = 2 };
static const struct gp_copy lines = { .inlined = true };

static void assert_order(struct gp_plan_action *actions, unsigned count, const char *expected)
{
	static const char *const verbs[] = {
		[GP_VERB_ENTER] = "enter",   [GP_VERB_BEGIN] = "begin", [GP_VERB_END] = "end",
		[GP_VERB_ON] = "on",	     [GP_VERB_OFF] = "off",	[GP_VERB_TAIL] = "tail",
		[GP_VERB_RETURN] = "return",
	};
	g_autoptr(GPtrArray) list = g_ptr_array_new();
	g_autoptr(GString) text = g_string_new(NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(gates); i++)
		g_ptr_array_add(list, &gates[i]);
	count = gp_actions_order(&(struct gp_plan){ .gates = list }, actions, count);
	for (unsigned i = 0; i < count; i++)
		g_string_append_printf(text, "%s%s %s%s", i ? ", " : "", verbs[actions[i].verb],
				       gates[actions[i].gate].name,
				       !gp_action_follows(&actions[i])	   ? ""
				       : actions[i].effect == GP_EFFECT_ON ? "+"
									   : "-");
	assert_string_equal(text->str, expected);
}

static void test_what_ends_goes_before_what_starts(void **state)
{
	assert_order(ACTIONS({ GP_VERB_ON, A }, { GP_VERB_BEGIN, B, .copy = &lines },
			     { GP_VERB_ENTER, G }, { GP_VERB_OFF, A }, { GP_VERB_END, B }),
		     "end b, off a, enter G, begin b, on a");
}

static void test_leaving_comes_last(void **state)
{
	assert_order(
		ACTIONS({ GP_VERB_RETURN, A, .at_exit = true }, { GP_VERB_END, B, .at_exit = true },
			{ GP_VERB_ON, C, .at_exit = true }, { GP_VERB_OFF, C, .at_exit = true },
			{ GP_VERB_BEGIN, B, .copy = &lines }, { GP_VERB_ENTER, A }),
		"enter a, begin b, off c, on c, end b, return a");
}

static void test_a_call_is_not_under_itself(void **state)
{
	assert_order(ACTIONS({ GP_VERB_ENTER, G }, { GP_VERB_ENTER, H }, { GP_VERB_ENTER, C }),
		     "enter c, enter H, enter G");
	assert_order(ACTIONS({ GP_VERB_ENTER, H }, { GP_VERB_ENTER, C }), "enter c, enter H");
}

static void test_an_inlined_copy_is_not_under_itself(void **state)
{
	assert_order(
		ACTIONS({ GP_VERB_BEGIN, G, .copy = &outer }, { GP_VERB_BEGIN, B, .copy = &outer }),
		"begin b, begin G");
	assert_order(
		ACTIONS({ GP_VERB_BEGIN, G, .copy = &inner }, { GP_VERB_BEGIN, B, .copy = &outer }),
		"begin b, begin G");
}

static void test_code_is_under_the_code_that_starts_with_it(void **state)
{
	assert_order(ACTIONS({ GP_VERB_BEGIN, C, .copy = &lines },
			     { GP_VERB_BEGIN, H, .copy = &inner },
			     { GP_VERB_BEGIN, G, .copy = &outer }),
		     "begin G, begin H, begin c");
	assert_order(
		ACTIONS({ GP_VERB_BEGIN, B, .copy = &outer }, { GP_VERB_BEGIN, G, .copy = &lines }),
		"begin G, begin b");
}

static void test_a_trigger_is_switched_on_before_what_it_triggers(void **state)
{
	assert_order(ACTIONS({ GP_VERB_ON, B }, { GP_VERB_ON, G }), "on G, on b");
}

static void test_the_span_that_will_switch_off_ends_first(void **state)
{
	assert_order(
		ACTIONS({ GP_VERB_ENTER, A, GP_EFFECT_OFF }, { GP_VERB_ENTER, A, GP_EFFECT_ON }),
		"enter a+, enter a-");
	assert_order(ACTIONS({ GP_VERB_END, A, GP_EFFECT_ON }, { GP_VERB_END, A, GP_EFFECT_OFF }),
		     "end a-, end a+");
}

static void test_two_names_for_one_function_act_once(void **state)
{
	assert_order(ACTIONS({ GP_VERB_ENTER, G }, { GP_VERB_ENTER, A }, { GP_VERB_ENTER, G }),
		     "enter G, enter a");
	assert_order(ACTIONS({ GP_VERB_END, A, .at_exit = true }, { GP_VERB_END, A }),
		     "end a, end a");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_what_ends_goes_before_what_starts),
		cmocka_unit_test(test_leaving_comes_last),
		cmocka_unit_test(test_a_call_is_not_under_itself),
		cmocka_unit_test(test_an_inlined_copy_is_not_under_itself),
		cmocka_unit_test(test_code_is_under_the_code_that_starts_with_it),
		cmocka_unit_test(test_a_trigger_is_switched_on_before_what_it_triggers),
		cmocka_unit_test(test_the_span_that_will_switch_off_ends_first),
		cmocka_unit_test(test_two_names_for_one_function_act_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
