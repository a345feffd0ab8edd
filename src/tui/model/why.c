#include "why.h"

#include "actions.h"
#include "browse.h"
#include "gates.h"
#include "prompt.h"
#include "session.h"

#include <gateprof/why.h>
#include <unistd.h>

#define SOONEST_MS 1000

struct tui_why {
	char *text;
	unsigned timer;
	bool working;
};

/* The runner opens the recording, and the reader explains it. */
struct job {
	struct tui_model *model;
	char *gate, *path, *text;
	int fd;
	int64_t start_us;
};

struct tui_why *tui_why_new(void)
{
	return g_new0(struct tui_why, 1);
}

void tui_why_free(struct tui_why *why)
{
	g_clear_handle_id(&why->timer, g_source_remove);
	g_free(why->text);
	g_free(why);
}

const char *tui_why_text(const struct tui_why *why)
{
	return why->text ? why->text : "Following the gate's spans and the threads' waits...";
}

static void open_recording(void *data)
{
	struct job *job = data;

	if (job->path)
		return;
	job->fd = tui_target_open_recording(job->model->session->target);
	job->path = g_strdup_printf("/proc/self/fd/%d", job->fd);
}

static void explain(void *data)
{
	struct job *job = data;
	struct gp_why_options options = { sizeof(options), job->path, job->gate,
					  .is_growing = job->fd >= 0 };
	struct gp_view_options view = { sizeof(view), .rows = 10 };
	struct gp_why *why = NULL;
	g_autoptr(gp_error) error = gp_why_new(&options, &why);

	job->text = error ? gp_printable(gp_error_message(error)) : gp_why_render(why, &view);
	gp_why_free(why);
}

static gboolean refresh(void *data);

/* A long recording takes long to read, and is then read less often. */
static void explained(void *data)
{
	g_autofree struct job *job = data;
	struct tui_why *why = job->model->why;
	int64_t took_ms = (g_get_monotonic_time() - job->start_us) / 1000;

	g_free(why->text);
	why->text = job->text;
	why->working = false;
	if (job->fd >= 0) {
		close(job->fd);
		why->timer = g_timeout_add(MAX(SOONEST_MS, 5 * took_ms), refresh, job->model);
	}
	g_free(job->gate);
	g_free(job->path);
	job->model->changed(job->model->context);
}

static void opened(void *data)
{
	tui_worker_submit(((struct job *)data)->model->reader, G_PRIORITY_DEFAULT, explain,
			  explained, data);
}

static gboolean refresh(void *data)
{
	struct tui_model *model = data;
	const struct tui_gate_row *gate = tui_selected_gate(model);
	struct job job = { model, .fd = -1, .start_us = g_get_monotonic_time() };

	model->why->timer = 0;
	if (model->browser->view != TUI_WHY || model->why->working)
		return G_SOURCE_REMOVE;
	model->why->working = true;
	job.gate = g_strdup(gate ? gate->name : NULL);
	job.path = g_strdup(model->input);
	tui_worker_submit(model->session->runner, G_PRIORITY_DEFAULT, open_recording, opened,
			  g_memdup2(&job, sizeof(job)));
	return G_SOURCE_REMOVE;
}

TUI_ACTION(tui_ask_why)
{
	struct gp_spec *spec = model->session->setup->spec;
	bool is_new = !model->input && !gp_spec_get(spec, "waits");

	if (is_new)
		gp_error_free(gp_spec_set(spec, "waits", NULL));
	if (is_new && model->session->snapshot->state != TUI_RUNNING) {
		tui_say(model, "The next run will follow waits: press r, and then W.");
		return;
	}
	if (is_new)
		tui_count_from_zero(model);
	tui_show(model, TUI_WHY);
	g_clear_pointer(&model->why->text, g_free);
	g_clear_handle_id(&model->why->timer, g_source_remove);
	model->why->timer = g_timeout_add(is_new ? SOONEST_MS : 0, refresh, model);
}
