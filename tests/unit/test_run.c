/* A run driven as the TUI drives one. The target is this program, started again. */
#include "base/error.h"
#include "unit.h"

#include <fcntl.h>
#include <gateprof/result.h>
#include <gateprof/run.h>
#include <poll.h>
#include <unistd.h>

enum {
	TARGET_STATUS = 7
};

struct target {
	struct gp_run *run;
	int to, from;
};

static __attribute__((noinline, used)) ssize_t echo_one_byte(char byte)
{
	ssize_t written = write(STDOUT_FILENO, &byte, 1);

	__asm__ volatile("" ::: "memory");
	return written;
}

static __attribute__((noinline, used)) ssize_t echo_through(char byte)
{
	ssize_t written = echo_one_byte(byte);

	__asm__ volatile("" ::: "memory");
	return written;
}

static int be_the_target(void)
{
	char byte;

	while (read(STDIN_FILENO, &byte, 1) == 1)
		if (byte == '.' ? write(STDOUT_FILENO, &byte, 1) != 1 : echo_through(byte) != 1)
			_exit(1);
	_exit(TARGET_STATUS);
}

static struct gp_spec *spec_of(const char *gate)
{
	g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
	struct gp_spec *spec = gp_spec_new(GP_FOR_TUI);

	assert_null(gp_spec_set(spec, "event", "duration_time"));
	if (gate)
		assert_null(gp_spec_set(spec, "in", gate));
	gp_spec_set_command(spec, (const char *[]){ self, "target", NULL });
	return spec;
}

/* Skips the test where the spec needs a privilege that this user lacks, or another machine. */
static struct target start_with(const struct gp_spec *spec, bool hold)
{
	struct gp_error *error;
	struct gp_run_options options = { sizeof(options), .redirect = true, .hold = hold };
	struct target target = { 0 };
	int to[2], from[2];

	assert_int_equal(pipe2(to, O_CLOEXEC), 0);
	assert_int_equal(pipe2(from, O_CLOEXEC), 0);
	options.stdio[0] = to[0];
	options.stdio[1] = from[1];
	options.stdio[2] = -1;
	assert_int_equal(write(to[1], ".", 1), 1);
	error = gp_run_start(spec, &options, &target.run);
	if (error && (gp_error_code(error) == GP_ERROR_PERMISSION ||
		      gp_error_code(error) == GP_ERROR_UNSUPPORTED)) {
		print_message("%s\n", gp_error_message(error));
		gp_error_free(error);
		skip();
	}
	assert_null(error);
	close(to[0]);
	close(from[1]);
	target.to = to[1];
	target.from = from[0];
	return target;
}

static struct target start(bool hold)
{
	struct gp_spec *spec = spec_of(NULL);
	struct target target = start_with(spec, hold);

	gp_spec_free(spec);
	return target;
}

static void await_echo(const struct target *target)
{
	struct pollfd fds[] = { { target->from, POLLIN }, { gp_run_fd(target->run), POLLIN } };
	char byte;

	while (poll(fds, 2, -1) < 0 || !fds[0].revents)
		assert_null(gp_run_step(target->run, 0));
	assert_int_equal(read(target->from, &byte, 1), 1);
}

/* A '.' is echoed outside the gate, so after it the last span has surely closed. */
static double spans_after(const struct target *target, const char *bytes)
{
	struct gp_row_info info = { .size = sizeof(info) };
	struct gp_result *result;

	for (; *bytes; bytes++) {
		assert_int_equal(write(target->to, bytes, 1), 1);
		await_echo(target);
	}
	result = gp_run_snapshot(target->run);
	gp_row_describe(gp_result_gate(result, 0), &info);
	gp_result_free(result);
	return info.spans;
}

static struct gp_error *replace(const struct target *target, const char *gate)
{
	struct gp_spec *spec = spec_of(gate);
	struct gp_error *error = gp_run_replace(target->run, spec);

	gp_spec_free(spec);
	return error;
}

static void finish(const struct target *target)
{
	close(target->to);
	while (!gp_run_done(target->run))
		assert_null(gp_run_step(target->run, -1));
	assert_null(gp_run_stop(target->run));
	assert_int_equal(gp_run_exit_status(target->run), TARGET_STATUS);
	gp_run_close(target->run);
	close(target->from);
}

static void a_command_that_is_held_and_closed_never_runs(void **state)
{
	struct target target = start(true);
	char byte;

	gp_run_close(target.run);
	assert_int_equal(read(target.from, &byte, 1), 0);
	close(target.to);
	close(target.from);
}

static void gates_change_while_the_target_runs(void **state)
{
	struct target target = start(false);
	struct gp_error *error;

	await_echo(&target);
	error = replace(&target, "echo_one_byte");
	if (error && gp_error_code(error) == GP_ERROR_PERMISSION) {
		print_message("%s\n", gp_error_message(error));
		gp_error_free(error);
		finish(&target);
		skip();
	}
	assert_null(error);
	assert_int_equal(spans_after(&target, "abc."), 3);

	error = replace(&target, "test_run:echo_two_bytes");
	assert_int_equal(gp_error_code(error), GP_ERROR_NOT_FOUND);
	gp_error_free(error);
	assert_int_equal(spans_after(&target, "d."), 4);

	assert_null(replace(&target, NULL));
	assert_null(replace(&target, "echo_one_byte"));
	assert_int_equal(spans_after(&target, "ef."), 2);
	finish(&target);
}

/* The gates' rows, as "NAME=SPANS", with a ~ after an estimate. */
static void assert_rows(const struct target *target, const struct gp_spec *spec,
			const char *expected)
{
	struct gp_result *result = gp_run_snapshot(target->run);
	g_autoptr(GString) rows = g_string_new(NULL);
	const struct gp_row *row;

	for (size_t i = 0; (row = gp_result_gate(result, i)); i++) {
		struct gp_row_info info = { .size = sizeof(info) };
		struct gp_value_info faults = { .size = sizeof(faults) };
		bool has_id = false;

		gp_row_describe(row, &info);
		gp_row_value(row, "page-faults", &faults);
		for (size_t gate = 0; gate < gp_spec_gate_count(spec); gate++)
			has_id |= info.gate_id == gp_spec_gate_id(spec, gate);
		assert_true(has_id);
		g_string_append_printf(rows, "%s%s=%.0f%s", i ? ", " : "", info.name, info.spans,
				       faults.standing == GP_MEASURED ? "" : "~");
	}
	assert_string_equal(rows->str, expected);
	gp_result_free(result);
}

static void the_other_gates_keep_their_counts(void **state)
{
	static struct gp_spec *spec; /* so that it does not leak if the test is skipped */
	struct gp_error *error;
	struct target target;

	gp_spec_free(spec);
	spec = spec_of("test_run:echo_one_b*");
	assert_null(gp_spec_parse(
		spec, (const char *[]){ "-e", "page-faults", "--engine", *state, NULL }));
	target = start_with(spec, false);
	await_echo(&target);
	spans_after(&target, "abc.");

	assert_null(gp_spec_set(spec, "in", "echo_through > echo_one_byte"));
	assert_null(gp_run_update(target.run, spec));
	spans_after(&target, "de.");
	assert_rows(&target, spec, "echo_one_byte=5, echo_through > echo_one_byte=2");

	assert_null(gp_spec_set(spec, "in", "test_run:echo_two_bytes"));
	gp_spec_remove_gate(spec, 1);
	error = gp_run_update(target.run, spec);
	assert_int_equal(gp_error_code(error), GP_ERROR_NOT_FOUND);
	gp_error_free(error);
	assert_int_equal(spans_after(&target, "f."), 6);

	assert_null(gp_spec_gate_set(spec, 1, "in", "echo_through"));
	assert_null(gp_spec_gate_set(spec, 1, "if", "arg0 != 'h'"));
	assert_null(gp_run_update(target.run, spec));
	spans_after(&target, "ghi.");
	assert_rows(&target, spec, "echo_one_byte=9, echo_through=2");

	gp_spec_remove_gate(spec, 0);
	assert_null(gp_run_update(target.run, spec));
	spans_after(&target, "j.");
	assert_rows(&target, spec, "echo_through=3");

	/* A system call is no point in the program's code, so the engine is replaced. */
	assert_null(gp_spec_set(spec, "in", "syscall:chdir"));
	error = gp_run_update(target.run, spec);
	assert_true(!error == g_str_equal(*state, "kernel"));
	spans_after(&target, "k.");
	assert_rows(&target, spec, error ? "echo_through=4" : "echo_through=4~, syscall:chdir=0");
	gp_error_free(error);

	gp_spec_remove_gate(spec, 1);
	assert_null(gp_run_replace(target.run, spec));
	spans_after(&target, "l.");
	assert_rows(&target, spec, "echo_through=1");
	finish(&target);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_command_that_is_held_and_closed_never_runs),
		cmocka_unit_test(gates_change_while_the_target_runs),
		cmocka_unit_test_prestate(the_other_gates_keep_their_counts, "kernel"),
		cmocka_unit_test_prestate(the_other_gates_keep_their_counts, "inline"),
	};

	return argc > 1 ? be_the_target() : cmocka_run_group_tests(tests, NULL, NULL);
}
