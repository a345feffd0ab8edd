#include "model.h"

#include <signal.h>
#include <sys/stat.h>

enum {
	EARLY_REFRESH_MS = 100,
	REFRESH_MS = 500,
	/* A large profile is refreshed less often, so that snapshots take 1% of a CPU at most. */
	REFRESH_COST_RATIO = 100,
	SLOWEST_REFRESH_MS = 5000,
};

struct job {
	struct tui_model *model;
	struct tui_query query;
	struct tui_snapshot *snapshot;
	struct tui_setup *setup;
	struct gp_error *error;
	int number; /* of a change */
	bool skipped;
	char *deferred;
	int signal;
};

static struct job *job_for(struct tui_model *model)
{
	struct job *job = g_new0(struct job, 1);

	job->model = model;
	return job;
}

static void G_GNUC_PRINTF(3, 0)
	set_message(struct tui_model *model, bool refusal, const char *format, va_list arguments)
{
	char *text = g_strdup_vprintf(format, arguments);

	g_free(model->message);
	model->message = text;
	model->message_is_refusal = refusal;
}

void tui_say(struct tui_model *model, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	set_message(model, false, format, arguments);
	va_end(arguments);
}

void tui_refuse(struct tui_model *model, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	set_message(model, true, format, arguments);
	va_end(arguments);
}

void tui_refuse_with(struct tui_model *model, struct gp_error *error)
{
	g_autofree char *text = tui_explain(error);

	tui_refuse(model, "%s", text);
	gp_error_free(error);
}

const char *tui_narrowed(const struct tui_model *model)
{
	return model->narrowed->len ? model->narrowed->pdata[model->narrowed->len - 1] : NULL;
}

bool tui_command_runs(const struct tui_model *model)
{
	return gp_spec_command(model->setup->spec) &&
	       (model->starting || model->snapshot->state != TUI_ENDED);
}

static gboolean refresh_is_due(void *data)
{
	struct tui_model *model = data;

	model->refresh_timer = 0;
	tui_refresh(model);
	return G_SOURCE_REMOVE;
}

static void plan_refresh(struct tui_model *model)
{
	const struct tui_snapshot *snapshot = model->snapshot;
	int64_t wait_ms = snapshot->counted_s < 1 ? EARLY_REFRESH_MS : REFRESH_MS;

	wait_ms = CLAMP(snapshot->cost_us * REFRESH_COST_RATIO / 1000, wait_ms, SLOWEST_REFRESH_MS);
	if (model->stale)
		tui_refresh(model);
	else if (snapshot->state != TUI_ENDED && snapshot->state != TUI_RECORDED)
		model->refresh_timer = g_timeout_add(wait_ms, refresh_is_due, model);
}

static void adopt(struct tui_model *model, struct tui_snapshot *snapshot)
{
	struct tui_snapshot *old = model->snapshot;

	model->snapshot = snapshot;
	tui_list_gates(model);
	tui_list_functions(model);
	tui_update_listing(model);
	if (snapshot->warnings->len > model->warnings_told && !model->message) {
		model->warnings_told = snapshot->warnings->len;
		tui_say(model, "Note: %s",
			(const char *)snapshot->warnings->pdata[model->warnings_told - 1]);
	}
	tui_snapshot_free(old);
}

static void take_snapshot(void *data)
{
	struct job *job = data;

	job->snapshot = tui_target_snapshot(job->model->target, &job->query);
}

static void snapshot_taken(void *data)
{
	g_autofree struct job *job = data;
	struct tui_model *model = job->model;
	bool first_sight = job->snapshot->state != model->snapshot->state;

	model->refreshing = false;
	adopt(model, job->snapshot);
	model->quitting |= model->view == TUI_LEAVING && !tui_command_runs(model);
	if (first_sight)
		tui_load_symbols(model);
	plan_refresh(model);
	model->changed(model->context);
}

static struct tui_query query_of(const struct tui_model *model)
{
	struct tui_query query = { tui_narrowed(model), model->event, model->focus };

	if (model->listing) {
		query.listed = model->listing->body->function;
		query.low = query.listed.address;
		query.high = model->listing->body->end;
	}
	return query;
}

void tui_refresh(struct tui_model *model)
{
	struct job *job;

	model->stale = model->refreshing;
	if (model->refreshing)
		return;
	g_clear_handle_id(&model->refresh_timer, g_source_remove);
	model->refreshing = true;
	job = job_for(model);
	job->query = query_of(model);
	tui_worker_submit(model->runner, G_PRIORITY_DEFAULT, take_snapshot, snapshot_taken, job);
}

static void settle(struct tui_model *model, struct job *job)
{
	model->applying--;
	if (job->error) {
		tui_refuse_with(model, job->error);
		tui_setup_free(job->setup);
	} else {
		tui_setup_free(model->applied);
		model->applied = job->setup;
	}
	if (!model->applying) {
		tui_setup_free(model->setup);
		model->setup = tui_setup_copy(model->applied);
	}
	tui_list_gates(model);
	tui_refresh(model);
	model->changed(model->context);
}

static void change(void *data)
{
	struct job *job = data;

	job->skipped = job->number != g_atomic_int_get(&job->model->newest_change);
	if (!job->skipped)
		job->error = tui_target_change(job->model->target, job->setup, &job->deferred);
}

static void changed(void *data)
{
	g_autofree struct job *job = data;

	if (job->skipped) {
		job->model->applying--;
		tui_setup_free(job->setup);
		return;
	}
	job->model->deferred = job->deferred || (job->error && job->model->deferred);
	if (job->deferred)
		tui_say(job->model, "Kept for the next run: %s", job->deferred);
	g_free(job->deferred);

	settle(job->model, job);
}

static void send_setup(struct tui_model *model, tui_job_fn *work, tui_job_fn *done)
{
	struct job *job = job_for(model);

	job->setup = tui_setup_copy(model->setup);
	job->number = g_atomic_int_add(&model->newest_change, 1) + 1;
	model->applying++;
	tui_worker_submit(model->runner, G_PRIORITY_DEFAULT, work, done, job);
	tui_list_gates(model);
}

void tui_apply(struct tui_model *model)
{
	send_setup(model, change, changed);
}

static void start(void *data)
{
	struct job *job = data;
	struct tui_model *model = job->model;

	job->error = model->input ? tui_target_read(model->target, model->input)
				  : tui_target_start(model->target, job->setup);
}

/* What is wrong with the command line is told on the command line. */
static void started(void *data)
{
	g_autofree struct job *job = data;
	struct tui_model *model = job->model;

	if (!model->started && job->error) {
		model->failure = g_steal_pointer(&job->error);
		model->quitting = true;
	}
	model->started = true;
	model->starting = false;
	if (!model->input)
		model->snapshot->state = TUI_STARTING;
	model->warnings_told = 0;
	settle(model, job);
}

void tui_start(struct tui_model *model)
{
	model->starting = true;
	model->deferred = false;
	send_setup(model, start, started);
	tui_refresh(model);
}

static void send_signal(void *data)
{
	struct job *job = data;

	tui_target_signal(job->model->target, job->signal);
}

void tui_signal(struct tui_model *model, int number)
{
	struct job *job = job_for(model);

	job->signal = number;
	tui_worker_submit(model->runner, G_PRIORITY_DEFAULT, send_signal, g_free, job);
}

static const char *program_of(const struct gp_spec *spec)
{
	const char *const *command = gp_spec_command(spec);
	const char *pid = gp_spec_get(spec, "pid");
	g_autofree char *path = NULL, *real = NULL;

	if (pid)
		path = g_strdup_printf("/proc/%ld/exe", strtol(pid, NULL, 10));
	else if (command && !gp_spec_get(spec, "all-cpus"))
		path = g_find_program_in_path(command[0]);
	real = path ? realpath(path, NULL) : NULL;
	return real ? tui_object_name(real) : NULL;
}

static void describe_stdin(struct tui_model *model, int fd)
{
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
	struct stat status;

	if (fstat(fd, &status) < 0)
		return;
	model->stdin_is_pipe = S_ISFIFO(status.st_mode);
	if (S_ISREG(status.st_mode) && status.st_nlink)
		model->stdin_path = g_file_read_link(link, NULL);
}

struct tui_model *tui_model_new(const struct tui_model_options *options)
{
	struct tui_model *model = g_new0(struct tui_model, 1);
	const char *output = gp_spec_get(options->spec, "output");

	model->runner = tui_worker_new("runner");
	model->reader = tui_worker_new("reader");
	model->target = tui_target_new(options->stdio);
	model->code = tui_code_new();
	model->input = g_strdup(gp_spec_get(options->spec, "input"));
	model->save_path = g_strdup(output ? output : "perf.data");
	model->program = program_of(options->spec);
	describe_stdin(model, options->stdio[0]);
	model->keyboard_fd = options->keyboard_fd;
	model->changed = options->changed;
	model->context = options->context;
	model->setup = tui_setup_new(options->spec);
	model->applied = tui_setup_copy(model->setup);
	model->narrowed = g_ptr_array_new();
	model->snapshot = tui_snapshot_new();
	model->history = g_array_new(FALSE, FALSE, sizeof(struct tui_place));
	model->functions = g_array_new(FALSE, FALSE, sizeof(struct tui_entry));
	model->matches = g_array_new(FALSE, FALSE, sizeof(struct tui_function));
	model->calls = g_array_new(FALSE, FALSE, sizeof(struct tui_entry));
	model->gate_rows = g_array_new(FALSE, FALSE, sizeof(struct tui_gate_row));
	model->event_rows = g_array_new(FALSE, FALSE, sizeof(struct tui_event));
	model->prompt.text = g_string_new(NULL);
	tui_start(model);
	return model;
}

void tui_model_finish(struct tui_model *model)
{
	struct tui_query query = query_of(model);

	tui_target_interrupt(model->target);
	g_clear_pointer(&model->runner, tui_worker_free);
	tui_snapshot_free(model->snapshot);
	model->snapshot = tui_target_finish(model->target, &query);
	if (model->ends_command)
		tui_target_signal(model->target, SIGTERM);
	g_clear_pointer(&model->target, tui_target_free);
}

void tui_model_free(struct tui_model *model)
{
	GArray *arrays[] = { model->history,   model->functions, model->matches,   model->calls,
			     model->gate_rows, model->events,	 model->event_rows };
	char *texts[] = { model->input,	 model->save_path,	model->stdin_path,
			  model->search, model->listing_search, model->message };

	g_clear_handle_id(&model->refresh_timer, g_source_remove);
	/* It may be waiting for a symbol server, and is then left to end with the process. */
	if (tui_worker_busy(model->reader))
		return;
	tui_worker_free(model->reader);
	tui_listing_free(model->listing);
	tui_code_free(model->code);
	tui_setup_free(model->setup);
	tui_setup_free(model->applied);
	tui_snapshot_free(model->snapshot);
	tui_output_clear(&model->output);
	for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
		g_clear_pointer(&arrays[i], g_array_unref);
	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
		g_free(texts[i]);
	g_ptr_array_unref(model->narrowed);
	g_clear_pointer(&model->chosen, g_ptr_array_unref);
	g_string_free(model->prompt.text, TRUE);
	g_free(model);
}
