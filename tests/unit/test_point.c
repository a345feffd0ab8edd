#include "spec/point.h"
#include "unit.h"

#include <string.h>

static void assert_same_text(const char *actual, const char *expected)
{
	assert_string_equal(actual ? actual : "(none)", expected ? expected : "(none)");
}

static void every_spelling_is_taken_apart(void **state)
{
	static const struct gp_point cases[] = {
		{ GP_POINT_FUNCTION, "parse", .name = "parse" },
		{ GP_POINT_FUNCTION, "libc.so.6 : malloc %RETURN", "libc.so.6", .name = "malloc",
		  .is_return = true },
		{ GP_POINT_FUNCTION, "f+0x1c", .name = "f", .has_offset = true, .offset = 28 },
		{ GP_POINT_FUNCTION, "./kernel:main", "./kernel", .name = "main" },
		{ GP_POINT_FUNCTION, "kernel::main", .name = "kernel::main" },
		{ GP_POINT_FUNCTION, "libstdc++.so.6:std::f", "libstdc++.so.6", .name = "std::f" },
		{ GP_POINT_FUNCTION, "V::operator+", .name = "V::operator+" },
		{ GP_POINT_FUNCTION, "V::operator%=", .name = "V::operator%=" },
		{ GP_POINT_FUNCTION, "V::operator%%return", .name = "V::operator%",
		  .is_return = true },
		{ GP_POINT_FUNCTION, "name[abi:cxx11]", .name = "name[abi:cxx11]" },
		{ GP_POINT_FUNCTION, "<dyn A + B>::f", .name = "<dyn A + B>::f" },
		{ GP_POINT_FUNCTION, "a/b%2ec.(*T).Run", .name = "a/b%2ec.(*T).Run" },
		{ GP_POINT_ADDRESS, "my app:0X401a", "my app", .offset = 0x401a },
		{ GP_POINT_LINE, "src/a.c:12", .name = "src/a.c", .first_line = 12,
		  .last_line = 12 },
		{ GP_POINT_LINE, "app:a.c:3 - 9", "app", .name = "a.c", .first_line = 3,
		  .last_line = 9 },
		{ GP_POINT_SYSCALL, "SYSCALL:Read%return", .name = "read", .is_return = true },
		{ GP_POINT_KERNEL, "kernel:vfs_read+12", .name = "vfs_read", .has_offset = true,
		  .offset = 12 },
		{ GP_POINT_TRACEPOINT, "tracepoint:irq:entry", .group = "irq", .name = "entry" },
		{ GP_POINT_USDT, "usdt:python:gc__start", .group = "python", .name = "gc__start" },
		{ GP_POINT_WATCH, "watch:ns::total", .name = "ns::total" },
		{ GP_POINT_WATCH, "watch:0x1000", .offset = 0x1000 },
		{ GP_POINT_EVENT, "event:cycles:u@10k", .name = "cycles:u", .every = 10000 },
		{ GP_POINT_MARKER, "marker:load", .name = "load" },
	};

	for (const struct gp_point *known = cases; known < cases + G_N_ELEMENTS(cases); known++) {
		g_autoptr(gp_point) point = NULL;

		assert_null(gp_point_parse(known->text, &point));
		assert_same_text(point->name, known->name);
		assert_same_text(point->object, known->object);
		assert_same_text(point->group, known->group);
		assert_int_equal(point->kind, known->kind);
		assert_int_equal(point->is_return, known->is_return);
		assert_int_equal(point->has_offset, known->has_offset);
		assert_int_equal(point->offset, known->offset);
		assert_int_equal(point->first_line, known->first_line);
		assert_int_equal(point->last_line, known->last_line);
		assert_int_equal(point->every, known->every);
	}
}

static void malformed_points_are_refused(void **state)
{
	static const char *const texts[] = {
		"",	      "app:",	  ":f",	       "f%ret",		 "f+x",
		"f+4%return", "0x401000", "app:0xzz",  "a.c:0",		 "a.c:9-3",
		"syscall:",   "usdt:gc",  "event:x@0", "syscall:read+4", "tracepoint:a:b%return",
		"a > ",	      "> a",	  "a>b",       "a >  > b",
	};

	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
		g_autoptr(GPtrArray) points = gp_points_new();
		g_autoptr(gp_error) error = gp_point_parse_chain(texts[i], points);
		g_autofree char *shown = error ? gp_error_text(error) : g_strdup(texts[i]);

		if (!strchr(shown, '^'))
			fail_msg("no caret in: %s", shown);
	}
}

static void a_chain_splits_only_between_points(void **state)
{
	static const char *const names[] = { "f<g<int> >", "V::operator >", "V::operator<", "z" };
	g_autoptr(GPtrArray) points = gp_points_new();

	assert_null(
		gp_point_parse_chain("f<g<int> > > V::operator > > V::operator<  >\tz", points));
	assert_int_equal(points->len, G_N_ELEMENTS(names));
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		assert_string_equal(((struct gp_point *)points->pdata[i])->name, names[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_spelling_is_taken_apart),
		cmocka_unit_test(malformed_points_are_refused),
		cmocka_unit_test(a_chain_splits_only_between_points),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
