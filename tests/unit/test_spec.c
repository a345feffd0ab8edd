#include "spec/spec.h"
#include "spec/words.h"
#include "unit.h"

#include <string.h>

static struct gp_spec *parsed(enum gp_purpose purpose, const char *line)
{
	struct gp_spec *spec = gp_spec_new(purpose);
	g_auto(GStrv) words = NULL;

	assert_true(g_shell_parse_argv(line, NULL, &words, NULL));
	assert_null(gp_spec_parse(spec, (const char *const *)words));
	return spec;
}

static void assert_line(const struct gp_spec *spec, const char *expected)
{
	g_autofree char *line = gp_spec_command_line(spec);

	assert_string_equal(line, expected);
}

static void assert_refused(struct gp_error *error, const char *cause)
{
	g_autofree char *text = error ? gp_error_text(error) : g_strdup("taken");

	gp_error_free(error);
	if (!strstr(text, cause))
		fail_msg("'%s' is not in: %s", cause, text);
}

static void a_command_line_is_written_back_as_it_means(void **state)
{
	static const char line[] = "--skip 2 --in 'a > b' --if 'arg0 > 1' --on x --on y --off z "
				   "-a -g -e cycles --user-regs --intr-regs=ax -- ./app 'a b' -e";
	g_autoptr(gp_spec) spec = parsed(
		GP_FOR_RECORD, "-ag --SKIP=2 --in 'a > b' -ecycles --if ' arg0 > 1' --on x --on y "
			       "--off z --user-regs -Iax ./app 'a b' -e");
	g_autoptr(gp_spec) again = parsed(GP_FOR_RECORD, line);

	assert_line(spec, line);
	assert_line(again, line);
	assert_int_equal(((struct gp_gate_spec *)spec->gates->pdata[1])->selection.skip, 2);
}

static void a_spec_can_be_edited(void **state)
{
	g_autoptr(gp_spec) first = parsed(
		GP_FOR_RECORD, "--in a --limit 5 --in b --skip 1 --in c -F 9 -e x --filter y");
	g_autoptr(gp_spec) spec = gp_spec_copy(first, GP_FOR_STAT);

	gp_spec_remove_gate(spec, 2);
	gp_spec_unset(spec, "event");
	assert_null(gp_spec_gate_set(spec, 1, "in", "a > b"));
	assert_null(gp_spec_gate_set(spec, 0, "name", "top"));
	assert_refused(gp_spec_gate_set(spec, 1, "skip", "many"), "not a whole number");
	assert_refused(gp_spec_set(spec, "in", "a%return"), "an instant");
	assert_line(spec, "--in a --name top --in 'a > b' --skip 1");
	assert_string_equal(gp_spec_gate_name(spec, 1), "a > b");
}

static void the_sample_of_version_0_1_still_reads(void **state)
{
	g_autoptr(gp_spec) spec = gp_spec_new(GP_FOR_STAT);

	assert_null(gp_spec_set(spec, "gates", "tests/formats/gates-0.1.txt"));
	assert_line(spec, "--in 'commit > syscall:write' --skip 1 --name flush --scope process "
			  "--in parse --skip 1 --name 'big one' --if 'arg0 > 3 && ret != -1' "
			  "--show 'arg0,str(arg1)' --slower-than '1.5 ms' "
			  "--on switch_on --off libx.so:switch_off%return --skip 1 --every 1,000 "
			  "--in lookup --skip 1 -e page-faults");
}

static void saved_gates_read_back(void **state)
{
	static const char line[] = "--in 'f<int> > g' --if 'arg0 == '\\''#'\\''' --name '--x #1'";
	g_autoptr(gp_spec) spec = parsed(GP_FOR_TUI, line);
	g_autoptr(gp_spec) read = gp_spec_new(GP_FOR_STAT);
	g_autofree char *text = gp_spec_gates_text(spec);
	g_autofree char *expected = gp_spec_command_line(spec);

	assert_null(gp_spec_add_gates(read, "saved", text, strlen(text)));
	assert_line(read, expected);
}

static void a_bad_file_names_its_line_and_changes_nothing(void **state)
{
	static const char *const cases[][2] = {
		{ "a\n\n--in b --skip x\n", "f:3: --skip" },
		{ "--in 'a\n", "f:1: a ' is never closed" },
		{ "a\r--in b --in c", "f:2: this line has two gates" },
		{ "a -o /etc/passwd", "cannot stand in a file" },
		{ "--gates f", "cannot stand in a file" },
		{ "# nothing\n", "no gate" },
	};
	g_autoptr(gp_spec) spec = parsed(GP_FOR_STAT, "--in first");

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		assert_refused(gp_spec_add_gates(spec, "f", cases[i][0], strlen(cases[i][0])),
			       cases[i][1]);
	assert_refused(gp_spec_add_gates(spec, "f", "a\0b", 3), "not a text file");
	assert_line(spec, "--in first");
}

static void times_and_counts_as_people_type_them(void **state)
{
	uint64_t value;

	assert_null(gp_parse_time("1.5 MS", 0, &value));
	assert_int_equal(value, 1500000);
	assert_null(gp_parse_time("20\u00b5s", 0, &value));
	assert_int_equal(value, 20000);
	assert_refused(gp_parse_time("1,5ms", 0, &value), "not a time");
	assert_null(gp_parse_count("1,000k", 0, UINT64_MAX, &value));
	assert_int_equal(value, 1000000);
	assert_refused(gp_parse_count("1,5", 0, UINT64_MAX, &value), "not a whole number");
	assert_refused(gp_parse_count("-1", 0, UINT64_MAX, &value), "not a whole number");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_command_line_is_written_back_as_it_means),
		cmocka_unit_test(a_spec_can_be_edited),
		cmocka_unit_test(the_sample_of_version_0_1_still_reads),
		cmocka_unit_test(saved_gates_read_back),
		cmocka_unit_test(a_bad_file_names_its_line_and_changes_nothing),
		cmocka_unit_test(times_and_counts_as_people_type_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
