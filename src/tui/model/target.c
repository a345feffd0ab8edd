#include "target.h"

#include <fcntl.h>
#include <gateprof/record.h>
#include <glib-unix.h>
#include <glib/gstdio.h>
#include <signal.h>

/* Enough for a profile that settles in seconds, at well under 3% of a CPU for unwinding. */
#define DEFAULT_FREQUENCY "701"
#define LARGEST_RECORDING (512u << 20)

struct tui_target {
	struct gp_run_options options;
	enum tui_state state;
	struct gp_profile *profile;
	GPtrArray *failures; /* char *: what went wrong while no job was asking */

	struct gp_recorder *recorder;
	int file; /* its recording, which has no name; or -1 */
	struct gp_run *run;
	GSource *ready;
	bool has_command;
	off_t input_offset; /* where a file on stdin began, for the next run; or -1 */
	struct gp_recorder_summary before; /* when the gates last changed */

	struct gp_recording *recording;
	double progress;
	gint interrupted;
};

struct tui_target *tui_target_new(const int stdio[3])
{
	struct tui_target *target = g_new0(struct tui_target, 1);

	target->options = (struct gp_run_options){ sizeof(target->options), .redirect = true,
						   .stdio = { stdio[0], stdio[1], stdio[2] },
						   .new_session = true };
	target->file = -1;
	target->input_offset = lseek(stdio[0], 0, SEEK_CUR);
	target->failures = g_ptr_array_new_with_free_func(g_free);
	return target;
}

static void keep_failure(struct tui_target *target, struct gp_error *error)
{
	if (error)
		g_ptr_array_add(target->failures, tui_explain(error));
	gp_error_free(error);
}

static void stop(struct tui_target *target)
{
	if (target->state != TUI_RUNNING)
		return;
	g_source_destroy(target->ready);
	g_clear_pointer(&target->ready, g_source_unref);
	target->state = TUI_ENDED;
	keep_failure(target, gp_run_stop(target->run));
}

static void release(struct tui_target *target)
{
	stop(target);
	g_clear_pointer(&target->run, gp_run_close);
	g_clear_pointer(&target->profile, gp_profile_free);
	g_clear_pointer(&target->recorder, gp_recorder_free);
	g_clear_pointer(&target->recording, gp_recording_free);
	if (target->file >= 0)
		close(target->file);
	target->file = -1;
	g_ptr_array_set_size(target->failures, 0);
}

void tui_target_free(struct tui_target *target)
{
	release(target);
	g_ptr_array_unref(target->failures);
	g_free(target);
}

static gboolean step(int fd, GIOCondition condition, void *data)
{
	struct tui_target *target = data;
	struct gp_error *error = gp_run_step(target->run, 0);

	if (error || gp_run_done(target->run))
		stop(target);
	keep_failure(target, error);
	return G_SOURCE_CONTINUE;
}

static bool take_sample(void *context, const struct gp_sample *sample)
{
	struct tui_target *target = context;

	gp_profile_add(target->profile, sample);
	return !target->recording || !g_atomic_int_get(&target->interrupted);
}

static struct gp_error *spec_to_run(const struct tui_setup *setup, struct gp_spec **out)
{
	TUI_TRY(tui_setup_spec(setup, GP_FOR_TUI, out));
	if (!gp_spec_get(*out, "freq") && !gp_spec_get(*out, "count"))
		TUI_TRY(gp_spec_set(*out, "freq", DEFAULT_FREQUENCY));
	return gp_spec_get(*out, "call-graph") ? NULL : gp_spec_set(*out, "stacks", NULL);
}

typedef struct gp_error *attempt_fn(struct tui_target *target, const struct gp_spec *spec);

static struct gp_error *try_setup(struct tui_target *target, const struct tui_setup *setup,
				  attempt_fn *attempt)
{
	g_autoptr(gp_spec) spec = NULL;

	TUI_TRY(spec_to_run(setup, &spec));
	return attempt(target, spec);
}

/* The file loses its name as soon as it has one, so that nothing is left whatever happens. */
static struct gp_error *record(struct tui_target *target, const struct gp_spec *spec,
			       const char *path)
{
	struct gp_recording_visitor visitor = { sizeof(visitor), target, take_sample };
	struct gp_recorder_options options = { sizeof(options), path, &visitor,
					       .max_bytes = LARGEST_RECORDING };
	struct gp_error *error = gp_recorder_new(&options, &target->recorder);

	if (!error)
		error = gp_recorder_start(target->recorder, spec, &target->options, &target->run);
	if (error)
		g_clear_pointer(&target->recorder, gp_recorder_free);
	if (path) {
		target->file = open(path, O_RDONLY | O_CLOEXEC);
		g_unlink(path);
	}
	return error;
}

const struct gp_run_options *tui_target_rewind(struct tui_target *target)
{
	if (target->input_offset >= 0)
		lseek(target->options.stdio[0], target->input_offset, SEEK_SET);
	return &target->options;
}

bool tui_target_runs(const struct tui_target *target, int *pid)
{
	if (target->state == TUI_RUNNING)
		*pid = gp_run_pid(target->run);
	return target->state == TUI_RUNNING;
}

/* With nowhere to keep a recording, all else still works. */
static struct gp_error *launch(struct tui_target *target, const struct gp_spec *spec)
{
	g_autofree char *folder = g_dir_make_tmp("gateprof-XXXXXX", NULL);
	g_autofree char *path = folder ? g_build_filename(folder, "perf.data", NULL) : NULL;
	struct gp_error *error;

	release(target);
	target->profile = gp_profile_new(NULL);
	target->has_command = gp_spec_command(spec);
	tui_target_rewind(target);
	error = record(target, spec, path);
	if (folder)
		g_rmdir(folder);
	return error;
}

static void start_counting(struct tui_target *target)
{
	target->before = *gp_recorder_summary(target->recorder);
}

struct gp_error *tui_target_start(struct tui_target *target, const struct tui_setup *setup)
{
	TUI_TRY(try_setup(target, setup, launch));
	target->state = TUI_RUNNING;
	start_counting(target);
	target->ready = g_unix_fd_source_new(gp_run_fd(target->run), G_IO_IN);
	g_source_set_callback(target->ready, G_SOURCE_FUNC(step), target, NULL);
	g_source_attach(target->ready, g_main_context_get_thread_default());
	return NULL;
}

static struct gp_error *replace(struct tui_target *target, const struct gp_spec *spec)
{
	return gp_run_replace(target->run, spec);
}

static struct gp_error *update(struct tui_target *target, const struct gp_spec *spec)
{
	return gp_run_update(target->run, spec);
}

static struct gp_error *check(struct tui_target *target, const struct gp_spec *spec)
{
	g_autofree char *plan = NULL;

	return target->has_command ? gp_run_describe(spec, false, &plan) : NULL;
}

struct gp_error *tui_target_change(struct tui_target *target, const struct tui_setup *setup,
				   bool from_zero, char **deferred)
{
	g_autoptr(gp_error) error = NULL;
	enum gp_error_code code;

	if (target->state != TUI_RUNNING)
		return try_setup(target, setup, check);
	error = try_setup(target, setup, from_zero ? replace : update);
	if (!error) {
		start_counting(target);
		return NULL;
	}
	/* It may have ended meanwhile, which is no fault of the gates. */
	step(-1, G_IO_IN, target);
	code = gp_error_code(error);
	if (target->state == TUI_RUNNING &&
	    (!target->has_command || (code != GP_ERROR_PERMISSION && code != GP_ERROR_UNSUPPORTED)))
		return g_steal_pointer(&error);
	TUI_TRY(try_setup(target, setup, check));
	if (target->state == TUI_RUNNING)
		*deferred = g_strdup(gp_error_message(error));
	return NULL;
}

static void show_progress(void *context, uint64_t bytes, uint64_t total_bytes)
{
	struct tui_target *target = context;

	target->progress = total_bytes ? (double)bytes / (double)total_bytes : 0;
	g_main_context_iteration(g_main_context_get_thread_default(), FALSE);
}

struct gp_error *tui_target_read(struct tui_target *target, const char *path)
{
	struct gp_recording_visitor visitor = { sizeof(visitor), target, take_sample,
						.progress = show_progress };
	struct gp_error *error;

	TUI_TRY(gp_recording_open(path, &target->recording));
	target->profile = gp_profile_new(NULL);
	target->state = TUI_READING;
	error = gp_recording_read(target->recording, &visitor);
	target->state = TUI_RECORDED;
	return error;
}

void tui_target_interrupt(struct tui_target *target)
{
	g_atomic_int_set(&target->interrupted, TRUE);
}

/* 0 until there are enough samples to tell. */
static double probe_share(struct tui_target *target)
{
	const struct gp_recorder_summary *now = gp_recorder_summary(target->recorder);
	uint64_t in_probes = now->probe_samples - target->before.probe_samples;
	uint64_t all = in_probes + now->samples - target->before.samples;

	return all < 100 ? 0 : (double)in_probes / (double)all;
}

static void describe_run(struct tui_target *target, struct tui_snapshot *snapshot)
{
	struct gp_result_info info = { sizeof(info) };
	const char *note;

	snapshot->result = gp_run_snapshot(target->run);
	gp_result_describe(snapshot->result, &info);
	snapshot->counted_s = (double)info.time_ns / 1e9;
	snapshot->probe_share = probe_share(target);
	snapshot->pid = gp_run_pid(target->run);
	if (target->has_command)
		snapshot->exit_status = gp_run_exit_status(target->run);
	tui_snapshot_profile(snapshot, target->profile, gp_recorder_recording(target->recorder));
	for (size_t i = 0; (note = gp_run_note(target->run, i)); i++)
		g_ptr_array_add(snapshot->warnings, g_strdup(note));
	for (size_t i = 0; (note = gp_recorder_notice(target->recorder, i)); i++)
		if (!g_ptr_array_find_with_equal_func(snapshot->warnings, note, g_str_equal, NULL))
			g_ptr_array_add(snapshot->warnings, g_strdup(note));
}

/* On a busy machine, a wait for the CPU would pass for cost, and put the next snapshot off. */
static int64_t cpu_time_us(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * G_USEC_PER_SEC + used.tv_nsec / 1000;
}

struct tui_snapshot *tui_target_snapshot(struct tui_target *target, const struct tui_query *query)
{
	struct tui_snapshot *snapshot = tui_snapshot_new();
	int64_t start_us = cpu_time_us();

	snapshot->query = *query;
	snapshot->state = target->state;
	snapshot->progress = target->progress;
	if (target->run)
		describe_run(target, snapshot);
	else if (target->recording)
		tui_snapshot_profile(snapshot, target->profile, target->recording);
	for (unsigned i = 0; i < target->failures->len; i++)
		g_ptr_array_add(snapshot->warnings, g_strdup(target->failures->pdata[i]));
	snapshot->cost_us = cpu_time_us() - start_us;
	return snapshot;
}

struct tui_snapshot *tui_target_finish(struct tui_target *target, const struct tui_query *query)
{
	stop(target);
	return tui_target_snapshot(target, query);
}

void tui_target_forget_samples(struct tui_target *target)
{
	gp_profile_free(target->profile);
	target->profile = gp_profile_new(NULL);
}

struct gp_error *tui_target_save(struct tui_target *target, const char *path)
{
	if (!target->run)
		return gp_error_new(GP_ERROR_USAGE, NULL, "nothing has been recorded");
	return gp_recorder_save(target->recorder, path);
}

int tui_target_open_recording(const struct tui_target *target)
{
	return fcntl(target->file, F_DUPFD_CLOEXEC, 0);
}

/* Until the run has reaped the command, no other process can have its id. */
void tui_target_signal(struct tui_target *target, int number)
{
	if (target->run && target->has_command && gp_run_exit_status(target->run) < 0)
		kill(-gp_run_pid(target->run), number);
}
