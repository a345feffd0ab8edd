/* What a user takes away, and the command's own life: running it again, ending it, leaving. */
#include "actions.h"
#include "browse.h"
#include "prompt.h"
#include "session.h"

#include <errno.h>
#include <gateprof/output.h>
#include <signal.h>
#include <string.h>

char *tui_command_line(const struct tui_model *model, enum gp_purpose purpose)
{
	struct tui_setup *setup = tui_setup_copy(model->session->setup);
	const struct gp_result *result = model->session->snapshot->result;
	bool records = purpose == GP_FOR_RECORD;
	g_autoptr(gp_spec) spec = NULL;
	g_autofree char *options = NULL;
	GString *line;

	/* The events here are counted, and record would sample them. */
	if (records) {
		g_ptr_array_set_size(setup->events, 0);
		gp_spec_unset(setup->spec, "event");
		gp_spec_unset(setup->spec, "stacks");
	}
	gp_error_free(tui_setup_spec(setup, purpose, &spec));
	/* A run for the TUI splits by context unasked, where it can. */
	if (spec && !records && !gp_spec_get(spec, "by") && result &&
	    gp_row_part(gp_result_whole(result), 0))
		gp_error_free(gp_spec_set(spec, "by", "context"));
	options = gp_spec_command_line(spec ? spec : setup->spec);
	tui_setup_free(setup);
	line = g_string_new(records ? "gateprof record -g " : "gateprof stat ");
	g_string_append(line, options);
	if (model->input) {
		g_string_append(line, *options ? " -- COMMAND" : "-- COMMAND");
	} else if (model->stdin_path && gp_spec_command(model->session->setup->spec)) {
		g_autofree char *quoted = g_shell_quote(model->stdin_path);

		g_string_append_printf(line, " < %s", quoted);
	}
	return g_string_free(line, FALSE);
}

/* There is no shell here to do it. */
static char *expand_home(const char *path)
{
	return g_str_has_prefix(path, "~/") ? g_strconcat(g_get_home_dir(), path + 1, NULL)
					    : g_strdup(path);
}

static bool is_file_name(struct tui_model *model, const char *path)
{
	if (g_str_equal(path, "-"))
		tui_refuse(model, "the standard output is this screen\ngive a file's name");
	return *path && !g_str_equal(path, "-");
}

static struct gp_error *write_gates(const struct tui_setup *setup, const char *path)
{
	g_autoptr(GPtrArray) events = tui_setup_events(setup);
	g_autoptr(GString) text = g_string_new(NULL);
	struct gp_output *output = NULL;
	g_autoptr(gp_spec) spec = NULL;
	g_autofree char *gates = NULL;
	struct gp_error *error;

	TUI_TRY(tui_setup_spec(setup, GP_FOR_TUI, &spec));
	gates = gp_spec_gates_text(spec);
	g_string_append(text, gates);
	for (unsigned i = 0; i < events->len; i++) {
		g_autofree char *quoted = g_shell_quote(events->pdata[i]);

		g_string_append_printf(text, "-e %s\n", quoted);
	}
	TUI_TRY(gp_output_open(path, 0, &output));
	gp_output_write(output, text->str, text->len);
	error = gp_output_commit(output);
	gp_output_free(output);
	return error;
}

/* A second Enter on the same name is the user's leave to replace the file. */
static bool may_write(struct tui_model *model, const char *typed, const char *path)
{
	struct tui_prompt again = model->dialog->prompt;

	if (again.subject == (int)g_str_hash(path) || !g_file_test(path, G_FILE_TEST_EXISTS))
		return true;
	again.label = "It exists. Replace";
	again.subject = (int)g_str_hash(path);
	tui_ask(model, again, typed);
	return false;
}

static void save_gates(struct tui_model *model, const char *typed)
{
	g_autofree char *path = expand_home(typed);
	struct gp_error *error;

	if (!is_file_name(model, path) || !may_write(model, typed, path))
		return;
	error = write_gates(model->session->setup, path);
	if (error)
		tui_refuse_with(model, error);
	else
		tui_say(model, "Saved the gates. Use them with --gates %s", path);
}

TUI_ACTION(tui_save_gates)
{
	if (gp_spec_gate_count(model->session->setup->spec))
		tui_ask(model, (struct tui_prompt){ "Save the gates as", .accept = save_gates },
			"gates.txt");
	else
		tui_refuse(model, "there is no gate to save");
}

struct job {
	struct tui_model *model;
	char *path;
	struct gp_error *error;
};

static void write_recording(void *data)
{
	struct job *job = data;

	job->error = tui_target_save(job->model->session->target, job->path);
}

static void recording_written(void *data)
{
	g_autofree struct job *job = data;

	if (job->error)
		tui_refuse_with(job->model, job->error);
	else
		tui_say(job->model, "Saved the recording. Read it with 'gateprof report -i %s'",
			job->path);
	g_free(job->path);
	job->model->changed(job->model->context);
}

static void save_recording(struct tui_model *model, const char *typed)
{
	g_autofree char *path = expand_home(typed);
	struct job *job;

	if (!is_file_name(model, path) || !may_write(model, typed, path))
		return;
	job = g_new0(struct job, 1);
	*job = (struct job){ model, g_steal_pointer(&path) };
	tui_say(model, "Saving the recording...");
	tui_worker_submit(model->session->runner, G_PRIORITY_DEFAULT, write_recording,
			  recording_written, job);
}

TUI_ACTION(tui_save_recording)
{
	if (model->input)
		tui_refuse(model, "this recording is saved already, as %s", model->input);
	else
		tui_ask(model,
			(struct tui_prompt){ "Save the recording as", .accept = save_recording },
			model->save_path);
}

TUI_ACTION(tui_run_again)
{
	if (!gp_spec_command(model->session->setup->spec)) {
		tui_refuse(model,
			   "there is no command to run\nstart with 'gateprof tui -- COMMAND'");
	} else if (tui_command_runs(model)) {
		tui_refuse(model, "the command is still running");
	} else {
		if (model->stdin_is_pipe)
			tui_say(model,
				"Its input was a pipe, which cannot be read twice. Use < FILE.");
		tui_start(model);
	}
}

static void forget_samples(void *target)
{
	tui_target_forget_samples(target);
}

static void nothing(void *target)
{
}

TUI_ACTION(tui_zero)
{
	if (model->session->snapshot->state != TUI_RUNNING) {
		tui_refuse(model, "nothing is being measured");
		return;
	}
	tui_count_from_zero(model);
	tui_worker_submit(model->session->runner, G_PRIORITY_DEFAULT, forget_samples, nothing,
			  model->session->target);
}

static void send_line(struct tui_model *model, const char *text)
{
	g_autofree char *line = g_strconcat(text, "\n", NULL);

	if (write(model->keyboard_fd, line, strlen(line)) < 0)
		tui_refuse(model, "the command does not take input: %s", g_strerror(errno));
	else
		tui_type_to_command(model, 0);
}

/* With an argument, it is the end of input that is typed. */
TUI_ACTION(tui_type_to_command)
{
	if (!tui_command_runs(model) || model->keyboard_fd < 0)
		tui_refuse(model, "no command is reading from this terminal");
	else if (argument && write(model->keyboard_fd, "\x04", 1) < 0)
		tui_refuse(model, "the command does not take input: %s", g_strerror(errno));
	else if (!argument)
		tui_ask(model,
			(struct tui_prompt){ "Input", "a line for the command", .accept = send_line,
					     .enter = "send", .escape = "done", .verbatim = true },
			"");
}

TUI_ACTION(tui_end_command)
{
	if (tui_command_runs(model))
		tui_signal(model, SIGTERM);
	else
		tui_refuse(model, "no command that was started here is running");
}

TUI_ACTION(tui_suspend)
{
	model->browser->suspending = true;
}

TUI_ACTION(tui_quit)
{
	if (tui_command_runs(model))
		tui_show(model, TUI_LEAVING);
	else
		model->session->quitting = true;
}

TUI_ACTION(tui_leave)
{
	model->session->quitting = true;
	model->session->ends_command = argument;
}
