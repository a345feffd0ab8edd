#include "model.h"

#include "browse.h"
#include "code.h"
#include "events.h"
#include "functions.h"
#include "gates.h"
#include "output.h"
#include "prompt.h"
#include "search.h"
#include "session.h"
#include "tree.h"
#include "why.h"

#include <sys/stat.h>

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
	struct tui_model *model = g_new(struct tui_model, 1);
	const char *output = gp_spec_get(options->spec, "output");

	*model = (struct tui_model){
		.session = tui_session_new(options),
		.browser = tui_browser_new(),
		.profile = tui_profile_new(),
		.symbols = tui_symbol_search_new(),
		.gates = tui_gates_new(),
		.picker = tui_event_picker_new(),
		.dialog = tui_dialog_new(),
		.output = g_new0(struct tui_output, 1),
		.why = tui_why_new(),
		.tree = tui_tree_new(),
		.reader = tui_worker_new("reader"),
		.code = tui_code_new(),
		.input = g_strdup(gp_spec_get(options->spec, "input")),
		.save_path = g_strdup(output ? output : "perf.data"),
		.program = program_of(options->spec),
		.keyboard_fd = options->keyboard_fd,
		.changed = options->changed,
		.context = options->context,
	};
	describe_stdin(model, options->stdio[0]);
	tui_start(model);
	return model;
}

void tui_model_free(struct tui_model *model)
{
	/* It may be waiting for a symbol server, and is then left to end with the process. */
	if (tui_worker_busy(model->reader))
		return;
	tui_worker_free(model->reader);
	tui_why_free(model->why);
	tui_tree_free(model->tree);
	tui_browser_free(model->browser);
	tui_code_free(model->code);
	tui_session_free(model->session);
	tui_profile_free(model->profile);
	tui_symbol_search_free(model->symbols);
	tui_gates_free(model->gates);
	tui_event_picker_free(model->picker);
	tui_dialog_free(model->dialog);
	tui_output_clear(model->output);
	g_free(model->output);
	g_free(model->input);
	g_free(model->save_path);
	g_free(model->stdin_path);
	g_free(model);
}
