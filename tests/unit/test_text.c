#include "base/text.h"
#include "unit.h"

static void control_characters_are_escaped(void **state)
{
	g_autofree char *shown = gp_printable("a\033[2J\n\xc2\x9b\xff\xc3\xa9");

	assert_string_equal(shown, "a\\x1b[2J\\x0a\\xc2\\x9b\\xff\xc3\xa9");
}

static void nearest_names_come_best_first(void **state)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new("sqlite_step");
	g_autofree char *hint = NULL;

	gp_nearest_offer(nearest, "main", NULL);
	gp_nearest_offer(nearest, "sqlite3_stop", NULL);
	gp_nearest_offer(nearest, "sqlite3_step", "libsqlite3.so.0");
	hint = gp_nearest_hint(nearest);
	assert_string_equal(hint, "did you mean sqlite3_step (libsqlite3.so.0) or sqlite3_stop?");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(control_characters_are_escaped),
		cmocka_unit_test(nearest_names_come_best_first),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
