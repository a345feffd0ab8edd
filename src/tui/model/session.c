#include "session.h"

#include "browse.h"
#include "functions.h"
#include "gates.h"
#include "prompt.h"
#include "search.h"
#include "tree.h"

#include <signal.h>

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

bool tui_command_runs(const struct tui_model *model)
{
	return gp_spec_command(model->session->setup->spec) &&
	       (model->session->starting || model->session->snapshot->state != TUI_ENDED);
}

static gboolean refresh_is_due(void *data)
{
	struct tui_model *model = data;

	model->session->refresh_timer = 0;
	tui_refresh(model);
	return G_SOURCE_REMOVE;
}

static void plan_refresh(struct tui_model *model)
{
	const struct tui_snapshot *snapshot = model->session->snapshot;
	int64_t wait_ms = snapshot->counted_s < 1 ? EARLY_REFRESH_MS : REFRESH_MS;

	wait_ms = CLAMP(snapshot->cost_us * REFRESH_COST_RATIO / 1000, wait_ms, SLOWEST_REFRESH_MS);
	if (model->session->stale)
		tui_refresh(model);
	else if (snapshot->state != TUI_ENDED && snapshot->state != TUI_RECORDED)
		model->session->refresh_timer = g_timeout_add(wait_ms, refresh_is_due, model);
}

static void adopt(struct tui_model *model, struct tui_snapshot *snapshot)
{
	struct tui_snapshot *old = model->session->snapshot;

	model->session->snapshot = snapshot;
	tui_list_gates(model);
	tui_list_functions(model);
	tui_update_listing(model);
	if (snapshot->warnings->len > model->session->warnings_told && !model->dialog->message) {
		model->session->warnings_told = snapshot->warnings->len;
		tui_say(model, "Note: %s",
			(const char *)snapshot->warnings->pdata[model->session->warnings_told - 1]);
	}
	tui_snapshot_free(old);
}

static void take_snapshot(void *data)
{
	struct job *job = data;

	job->snapshot = tui_target_snapshot(job->model->session->target, &job->query);
}

static void snapshot_taken(void *data)
{
	g_autofree struct job *job = data;
	struct tui_model *model = job->model;
	bool first_sight = job->snapshot->state != model->session->snapshot->state;

	model->session->refreshing = false;
	adopt(model, job->snapshot);
	model->session->quitting |= model->browser->view == TUI_LEAVING && !tui_command_runs(model);
	if (first_sight)
		tui_load_symbols(model);
	plan_refresh(model);
	model->changed(model->context);
}

static struct tui_query query_of(const struct tui_model *model)
{
	struct tui_query query = { tui_narrowed(model), model->profile->event,
				   model->profile->focus };

	if (model->browser->listing) {
		query.listed = model->browser->listing->body->function;
		query.low = query.listed.address;
		query.high = model->browser->listing->body->end;
	}
	return query;
}

void tui_refresh(struct tui_model *model)
{
	struct job *job;

	model->session->stale = model->session->refreshing;
	if (model->session->refreshing)
		return;
	g_clear_handle_id(&model->session->refresh_timer, g_source_remove);
	model->session->refreshing = true;
	job = job_for(model);
	job->query = query_of(model);
	tui_worker_submit(model->session->runner, G_PRIORITY_DEFAULT, take_snapshot, snapshot_taken,
			  job);
}

static void settle(struct tui_model *model, struct job *job)
{
	model->session->applying--;
	if (job->error) {
		tui_refuse_with(model, job->error);
		tui_setup_free(job->setup);
	} else {
		tui_setup_free(model->session->applied);
		model->session->applied = job->setup;
	}
	if (!model->session->applying) {
		tui_setup_free(model->session->setup);
		model->session->setup = tui_setup_copy(model->session->applied);
	}
	tui_list_gates(model);
	tui_refresh(model);
	model->changed(model->context);
}

static void change(void *data)
{
	struct job *job = data;

	job->skipped = job->number != g_atomic_int_get(&job->model->session->newest_change);
	if (!job->skipped)
		job->error = tui_target_change(job->model->session->target, job->setup, false,
					       &job->deferred);
}

static void zero(void *data)
{
	struct job *job = data;

	job->error =
		tui_target_change(job->model->session->target, job->setup, true, &job->deferred);
}

static void changed(void *data)
{
	g_autofree struct job *job = data;

	if (job->skipped) {
		job->model->session->applying--;
		tui_setup_free(job->setup);
		return;
	}
	job->model->session->deferred =
		job->deferred || (job->error && job->model->session->deferred);
	if (job->deferred)
		tui_say(job->model, "Kept for the next run: %s", job->deferred);
	g_free(job->deferred);

	settle(job->model, job);
}

static void send_setup(struct tui_model *model, tui_job_fn *work, tui_job_fn *done)
{
	struct job *job = job_for(model);

	job->setup = tui_setup_copy(model->session->setup);
	job->number = g_atomic_int_add(&model->session->newest_change, 1) + 1;
	model->session->applying++;
	tui_worker_submit(model->session->runner, G_PRIORITY_DEFAULT, work, done, job);
	tui_list_gates(model);
}

void tui_apply(struct tui_model *model)
{
	send_setup(model, change, changed);
}

void tui_count_from_zero(struct tui_model *model)
{
	send_setup(model, zero, changed);
}

static void start(void *data)
{
	struct job *job = data;
	struct tui_model *model = job->model;

	job->error = model->input ? tui_target_read(model->session->target, model->input)
				  : tui_target_start(model->session->target, job->setup);
}

/* What is wrong with the command line is told on the command line. */
static void started(void *data)
{
	g_autofree struct job *job = data;
	struct tui_model *model = job->model;

	if (!model->session->started && job->error) {
		model->session->failure = g_steal_pointer(&job->error);
		model->session->quitting = true;
	}
	model->session->started = true;
	model->session->starting = false;
	if (!model->input)
		model->session->snapshot->state = TUI_STARTING;
	model->session->warnings_told = 0;
	settle(model, job);
}

void tui_start(struct tui_model *model)
{
	model->session->starting = true;
	model->session->deferred = false;
	send_setup(model, start, started);
	tui_refresh(model);
}

static void send_signal(void *data)
{
	struct job *job = data;

	tui_target_signal(job->model->session->target, job->signal);
}

void tui_signal(struct tui_model *model, int number)
{
	struct job *job = job_for(model);

	job->signal = number;
	tui_worker_submit(model->session->runner, G_PRIORITY_DEFAULT, send_signal, g_free, job);
}

struct tui_session *tui_session_new(const struct tui_model_options *options)
{
	struct tui_session *session = g_new0(struct tui_session, 1);

	session->runner = tui_worker_new("runner");
	session->target = tui_target_new(options->stdio);
	session->setup = tui_setup_new(options->spec);
	session->applied = tui_setup_copy(session->setup);
	session->snapshot = tui_snapshot_new();
	return session;
}

void tui_session_finish(struct tui_model *model)
{
	struct tui_query query = query_of(model);

	g_clear_handle_id(&model->session->refresh_timer, g_source_remove);
	tui_target_interrupt(model->session->target);
	g_clear_pointer(&model->session->runner, tui_worker_free);
	tui_tree_finish(model->tree);
	tui_snapshot_free(model->session->snapshot);
	model->session->snapshot = tui_target_finish(model->session->target, &query);
	if (model->session->ends_command)
		tui_target_signal(model->session->target, SIGTERM);
	g_clear_pointer(&model->session->target, tui_target_free);
}

void tui_session_free(struct tui_session *session)
{
	tui_setup_free(session->setup);
	tui_setup_free(session->applied);
	tui_snapshot_free(session->snapshot);
	g_free(session);
}
