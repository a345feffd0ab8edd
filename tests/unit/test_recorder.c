/* The recorder's public API, as the TUI uses it: live samples, new gates midway, and saving. */
#include "unit.h"

#include <gateprof/record.h>

#include <glib.h>
#include <glib/gstdio.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define ENOUGH 20

struct seen {
	uint64_t samples, gated;
};

static bool count_sample(void *context, const struct gp_sample *sample)
{
	struct seen *seen = context;

	seen->samples++;
	seen->gated += sample->n_spans != 0;
	return true;
}

static void succeeds(struct gp_error *error)
{
	if (error)
		fail_msg("%s", gp_error_message(error));
}

static void step_until(struct gp_run *run, const uint64_t *count, uint64_t least)
{
	for (int steps = 0; *count < least; steps++) {
		assert_true(steps < 2000 && !gp_run_done(run));
		succeeds(gp_run_step(run, 50));
	}
}

static struct seen read_back(const char *path)
{
	struct seen seen = { 0 };
	const struct gp_recording_visitor visitor = { sizeof(visitor), &seen, count_sample };
	struct gp_recording *recording;

	succeeds(gp_recording_open(path, &recording));
	succeeds(gp_recording_read(recording, &visitor));
	assert_non_null(gp_recording_event(recording, 0));
	assert_null(gp_recording_event(recording, 1));
	gp_recording_free(recording);
	g_unlink(path);
	return seen;
}

static void a_live_recording_outlasts_its_spec_and_can_be_saved(void **state)
{
	const char *const command[] = { "dd",	 "if=/dev/zero", "of=/dev/null",
					"bs=1M", "count=1M",	 NULL };
	g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
	g_autofree char *path = g_build_filename(folder, "live", NULL);
	g_autofree char *saved = g_build_filename(folder, "saved", NULL);
	struct seen seen = { 0 };
	const struct gp_recording_visitor visitor = { sizeof(visitor), &seen, count_sample };
	const struct gp_recorder_options options = { sizeof(options), path, &visitor };
	struct gp_spec *spec = gp_spec_new(GP_FOR_TUI);
	struct gp_recorder *recorder;
	struct gp_run *run;

	gp_spec_set_command(spec, command);
	succeeds(gp_recorder_new(&options, &recorder));
	succeeds(gp_recorder_start(recorder, spec, NULL, &run));
	*state = GINT_TO_POINTER(gp_run_pid(run));
	g_unlink(path);
	step_until(run, &seen.samples, ENOUGH);
	assert_int_equal(seen.gated, 0);

	succeeds(gp_spec_set(spec, "in", "syscall:read"));
	succeeds(gp_run_replace(run, spec));
	step_until(run, &seen.gated, ENOUGH);
	succeeds(gp_recorder_save(recorder, saved));
	assert_int_equal(read_back(saved).gated, seen.gated);

	gp_spec_remove_gate(spec, 0);
	succeeds(gp_run_replace(run, spec));
	step_until(run, &seen.samples, seen.samples + ENOUGH);
	succeeds(gp_run_stop(run));
	gp_run_close(run);
	succeeds(gp_recorder_save(recorder, saved));
	assert_int_equal(read_back(saved).samples, seen.samples);
	assert_int_equal(gp_recorder_summary(recorder)->samples, seen.samples);
	gp_recorder_free(recorder);
	gp_spec_free(spec);
	g_rmdir(folder);
}

static int end_command(void **state)
{
	pid_t pid = GPOINTER_TO_INT(*state);

	if (pid > 0 && kill(pid, SIGKILL) == 0)
		waitpid(pid, NULL, 0);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_live_recording_outlasts_its_spec_and_can_be_saved,
					  end_command),
	};

	if (geteuid() != 0) {
		print_message("skipped: gating a running process needs root\n");
		return 77;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
