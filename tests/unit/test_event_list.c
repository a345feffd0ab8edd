#include "spec/event_list.h"
#include "unit.h"

#include <string.h>

/* Each event as HEAD|TEXT|GROUP MODIFIERS|GROUP, with spaces between them. */
static void expect(const char *text, const char *wanted)
{
	g_autoptr(GString) found = g_string_new(NULL);
	g_autoptr(gp_event_list) list = NULL;

	assert_null(gp_event_list_parse(text, &list));
	for (unsigned i = 0; i < list->specs->len; i++) {
		const struct gp_event_spec *spec = list->specs->pdata[i];

		g_string_append_printf(found, "%s%s|%s|%s|%d", i ? " " : "", spec->head, spec->text,
				       spec->group_modifiers, spec->group);
	}
	assert_string_equal(found->str, wanted);
}

static void names_terms_and_modifiers_come_apart(void **state)
{
	expect("cycles:u,sched:sched_switch", "cycles|cycles:u||-1 "
					      "sched:sched_switch|sched:sched_switch||-1");
	expect("cpu/event=1,inv/ppk,cs", "cpu|cpu/event=1,inv/ppk||-1 cs|cs||-1");
	expect("ibs_op//", "ibs_op|ibs_op//||-1");
	expect("mem:0x10/8:w:u", "mem:0x10/8:w|mem:0x10/8:w:u||-1");
	expect("mem:0x10/8/name=x/", "mem:0x10/8|mem:0x10/8/name=x/||-1");
	expect("cs/thread='kworker/0:1'/", "cs|cs/thread='kworker/0:1'/||-1");
	expect("{a,b/c/}:S,d,named{e}", "a|a|S|0 b|b/c/|S|0 d|d||-1 e|e||1");
}

static void spacing_changes_nothing(void **state)
{
	expect(" { a : U , b / c = 1 , d / } : S ,\r\n e ", "a|a:u|S|0 b|b/c=1,d/|S|0 e|e||-1");
}

static void a_trigger_may_be_any_point(void **state)
{
	expect("kernel:vfs_read+12/on=x/", "kernel:vfs_read+12|kernel:vfs_read+12/on=x/||-1");
	expect("/lib/a.so:f%return/off=x/", "/lib/a.so:f%return|/lib/a.so:f%return/off=x/||-1");
	expect("f<a, b>/on=x/,c", "f<a, b>|f<a, b>/on=x/||-1 c|c||-1");
	expect("operator</on=x/,c", "operator<|operator</on=x/||-1 c|c||-1");
}

static void the_caret_is_under_the_mistake(void **state)
{
	static const struct {
		const char *text;
		size_t column;
	} cases[] = {
		{ "", 0 },	    { "a,", 2 },      { "a,,b", 2 },	{ "{a,b", 0 },
		{ "a}", 1 },	    { "{a,{b}}", 3 }, { "a/b=1", 1 },	{ "a/b=/", 4 },
		{ "a/b/ux", 5 },    { "a:pppp", 5 },  { "a:uu", 3 },	{ "a/b='c/", 4 },
		{ "a/b/ c/d/", 5 }, { "{a}:", 4 },    { "a/b,,c/", 4 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(gp_event_list) list = NULL;
		g_autoptr(gp_error) error = gp_event_list_parse(cases[i].text, &list);
		g_autofree char *caret = g_strdup_printf("\n%*s^", (int)cases[i].column + 5, "");
		g_autofree char *text = NULL;

		assert_non_null(error);
		text = gp_error_text(error);
		if (!strstr(text, caret))
			fail_msg("%s", text);
	}
}

static void a_huge_list_is_refused(void **state)
{
	g_autofree char *text = g_strnfill(GP_MAX_EVENT_LIST + 1, '<');
	g_autoptr(gp_event_list) list = NULL;
	g_autoptr(gp_error) error = gp_event_list_parse(text, &list);

	assert_int_equal(gp_error_code(error), GP_ERROR_LIMIT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_terms_and_modifiers_come_apart),
		cmocka_unit_test(spacing_changes_nothing),
		cmocka_unit_test(a_trigger_may_be_any_point),
		cmocka_unit_test(the_caret_is_under_the_mistake),
		cmocka_unit_test(a_huge_list_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
