/* The main loop: keys, signals and the command's output go to the model, and then it is drawn. */
#include "tui.h"

#include "model/browse.h"
#include "model/output.h"
#include "model/prompt.h"
#include "model/session.h"

#include "screen/terminal.h"
#include "screen/views.h"

#include <glib-unix.h>
#include <signal.h>

enum {
	SOON_MS = 8,
	OUTPUT_FRAME_MS = 100,
	OUTPUT_CHUNK = 1 << 16,
	KILLED = 128,
};

struct session {
	struct tui_terminal terminal;
	struct tui_model *model;
	unsigned draw_timer;
	int signal; /* that ended it */
};

static void draw(struct session *session)
{
	g_clear_handle_id(&session->draw_timer, g_source_remove);
	if (!session->model->session->quitting)
		tui_draw(session->model);
}

static gboolean draw_is_due(void *data)
{
	struct session *session = data;

	session->draw_timer = 0;
	draw(session);
	return G_SOURCE_REMOVE;
}

static void draw_within(struct session *session, unsigned delay_ms)
{
	if (!session->draw_timer)
		session->draw_timer = g_timeout_add(delay_ms, draw_is_due, session);
}

static void model_changed(void *session)
{
	draw_within(session, SOON_MS);
}

static void click(struct tui_model *model, const struct tui_input *input)
{
	const struct tui_zone *zone = tui_zone_at(input->row, input->column);

	if (!zone)
		return;
	/* A tab's key must not be typed into a prompt. */
	if (zone->key && !zone->key[1] && model->dialog->prompt.label)
		tui_press(model, "Esc");
	if (zone->key)
		tui_press(model, zone->key);
	else
		tui_click(model, zone->index);
}

static gboolean keys_arrived(int fd, GIOCondition condition, void *data)
{
	struct session *session = data;
	struct tui_model *model = session->model;
	struct tui_input input;

	if (condition & (G_IO_HUP | G_IO_ERR)) {
		session->signal = SIGHUP;
		model->session->quitting = true;
	}
	while (!model->session->quitting && tui_terminal_read(&input)) {
		if (*input.key)
			tui_press(model, input.key);
		else
			click(model, &input);
	}
	if (model->browser->suspending)
		tui_terminal_suspend();
	if (model->browser->repainting)
		tui_terminal_repaint();
	model->browser->suspending = model->browser->repainting = false;
	draw(session);
	return G_SOURCE_CONTINUE;
}

static gboolean output_arrived(int fd, GIOCondition condition, void *data)
{
	struct session *session = data;
	static char bytes[OUTPUT_CHUNK];
	ssize_t size = read(fd, bytes, sizeof(bytes));

	tui_output_add(session->model->output, bytes, MAX(size, 0));
	if (session->model->browser->view == TUI_OUTPUT ||
	    session->model->browser->view == TUI_FUNCTIONS)
		draw_within(session, OUTPUT_FRAME_MS);
	return G_SOURCE_CONTINUE;
}

static gboolean resized(void *data)
{
	struct session *session = data;

	tui_terminal_resize(&session->terminal);
	tui_terminal_repaint();
	draw(session);
	return G_SOURCE_CONTINUE;
}

struct ending {
	struct session *session;
	int signal;
};

static gboolean signalled(void *data)
{
	const struct ending *ending = data;

	ending->session->signal = ending->signal;
	ending->session->model->session->quitting = true;
	return G_SOURCE_CONTINUE;
}

static void serve(struct session *session)
{
	struct ending endings[] = { { session, SIGHUP },
				    { session, SIGINT },
				    { session, SIGTERM } };
	const unsigned sources[] = {
		g_unix_fd_add(session->terminal.keys_fd, G_IO_IN | G_IO_HUP | G_IO_ERR,
			      keys_arrived, session),
		g_unix_fd_add(session->terminal.pane_fd, G_IO_IN, output_arrived, session),
		g_unix_signal_add(SIGWINCH, resized, session),
		g_unix_signal_add(endings[0].signal, signalled, &endings[0]),
		g_unix_signal_add(endings[1].signal, signalled, &endings[1]),
		g_unix_signal_add(endings[2].signal, signalled, &endings[2]),
	};

	draw(session);
	while (!session->model->session->quitting)
		g_main_context_iteration(NULL, TRUE);
	g_clear_handle_id(&session->draw_timer, g_source_remove);
	for (size_t i = 0; i < G_N_ELEMENTS(sources); i++)
		g_source_remove(sources[i]);
}

static void sum_up(const struct session *session, const struct gp_view_options *table,
		   struct tui_outcome *outcome)
{
	const struct tui_snapshot *snapshot = session->model->session->snapshot;

	if (snapshot->result && gp_result_gate(snapshot->result, 0))
		outcome->results = gp_result_format(snapshot->result, table);
	if (!session->model->input || gp_spec_gate_count(session->model->session->setup->spec))
		outcome->command_line = tui_command_line(session->model, GP_FOR_STAT);
	outcome->exit_status =
		session->signal ? KILLED + session->signal : MAX(snapshot->exit_status, 0);
}

struct gp_error *tui_run(const struct gp_spec *spec, const struct gp_view_options *table,
			 struct tui_outcome *outcome)
{
	struct session session = { 0 };
	struct tui_terminal *terminal = &session.terminal;
	const struct tui_snapshot *last;
	struct gp_error *failure;

	TUI_TRY(tui_terminal_open(terminal, gp_spec_command(spec)));
	tui_canvas_open();
	session.model = tui_model_new(&(struct tui_model_options){
		.spec = spec,
		.stdio = { terminal->stdio[0], terminal->stdio[1], terminal->stdio[2] },
		.keyboard_fd = terminal->typed_to ? terminal->pane_fd : -1,
		.changed = model_changed,
		.context = &session,
	});
	serve(&session);
	/* A second Ctrl-C must not end us before the command has had its signal. */
	signal(SIGINT, session.model->session->ends_command ? SIG_IGN : SIG_DFL);
	tui_terminal_close(terminal);
	tui_session_finish(session.model);
	signal(SIGINT, SIG_DFL);
	last = session.model->session->snapshot;
	/* Or its output would come after the results, and push them off the screen. */
	if (session.model->session->ends_command && gp_spec_command(spec) && last->pid > 0 &&
	    last->exit_status < 0 && !tui_terminal_see_off(terminal, last->pid))
		outcome->survivor = last->pid;
	failure = session.model->session->failure;
	if (!failure)
		sum_up(&session, table, outcome);
	tui_model_free(session.model);
	return failure;
}
