/*
 * gateprof why: records with --waits into a file that has no name, and explains that. With --tree
 * it measures a tree instead.
 */
#include "../output.h"
#include "measure.h"

#include <gateprof/why.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LARGEST_RECORDING ((uint64_t)4 << 30)
#define KEPT_SPANS "20"

struct job {
	const struct gp_spec *spec;
	struct gp_why_options options;
	struct gp_output *output; /* or NULL */
	char *folder, *path;	  /* of the recording, until it has lost its name */
	int fd;
};

/* --slower-than says what is slow here. The typical spans are wanted too, so no gate may have it.
 */
static struct gp_spec *spec_of_all_spans(const struct job *job, enum gp_purpose purpose)
{
	struct gp_spec *spec = gp_spec_copy(job->spec, purpose);

	gp_spec_unset(spec, "slower-than");
	for (size_t i = 0; i < gp_spec_gate_count(spec); i++)
		gp_error_free(gp_spec_gate_set(spec, i, "slower-than", NULL));
	return spec;
}

static struct gp_error *spec_to_record(struct job *job, struct gp_spec **out)
{
	*out = spec_of_all_spans(job, GP_FOR_RECORD);
	gp_spec_unset(*out, "json");
	gp_spec_unset(*out, "output");
	return gp_spec_set(*out, "waits", NULL);
}

static char *target_text(const struct gp_spec *spec)
{
	static const char *const options[] = { "pid", "tid", "all-cpus", "cpu", "cgroup" };
	struct gp_spec *target = gp_spec_new(GP_FOR_STAT);
	char *text;

	for (size_t i = 0; i < G_N_ELEMENTS(options); i++) {
		const char *value = gp_spec_get(spec, options[i]);

		if (value)
			gp_error_free(gp_spec_set(target, options[i], *value ? value : NULL));
	}
	gp_spec_set_command(target, gp_spec_command(spec));
	text = gp_spec_command_line(target);
	gp_spec_free(target);
	return text;
}

/* Nothing is then left behind, however gateprof ends. */
static void drop_name(void *context)
{
	struct job *job = context;

	if (job->fd < 0)
		job->fd = open(job->path, O_RDONLY | O_CLOEXEC);
	unlink(job->path);
	rmdir(job->folder);
}

static int answer(struct job *job, int terminal)
{
	struct gp_view_options view = { sizeof(view) };
	g_autofree char *text = NULL;
	struct gp_why *why = NULL;
	struct gp_error *error = gp_why_new(&job->options, &why);

	if (error)
		return cli_fail(error);
	cli_table_options(&view, job->output ? -1 : terminal);
	view.rows = 0;
	if (gp_spec_get(job->spec, "json"))
		view.view = GP_VIEW_JSON;
	else if (job->output && g_regex_match_simple("\\.html?$", gp_output_path(job->output),
						     G_REGEX_CASELESS, 0))
		view.view = GP_VIEW_HTML;
	text = gp_why_render(why, &view);
	gp_why_free(why);
	if (job->output) {
		gp_output_write(job->output, text, strlen(text));
		error = gp_output_commit(job->output);
	} else {
		fputs(text, terminal == STDOUT_FILENO ? stdout : stderr);
		error = cli_finish_output();
	}
	return error ? cli_fail(error) : 0;
}

static int answer_recorded(void *context)
{
	struct job *job = context;
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", job->fd);

	job->options.input = path;
	return answer(job, STDERR_FILENO);
}

static int record_and_answer(struct job *job, char **argv)
{
	g_autofree char *folder = g_build_filename(g_get_tmp_dir(), "gateprof-XXXXXX", NULL);
	g_autofree char *target = target_text(job->spec), *gate = NULL, *path = NULL;
	struct gp_spec *spec = NULL;
	struct gp_error *error = spec_to_record(job, &spec);
	int status;

	if (!error && !gp_spec_get(spec, "dry-run") && !g_mkdtemp(folder))
		error = gp_error_new(GP_ERROR_SYSTEM,
				     "set TMPDIR to a folder that you can write in",
				     "cannot make %s: %s", folder, g_strerror(errno));
	gate = !error && gp_spec_gate_count(spec) == 1 ? gp_spec_gate_text(spec, 0) : NULL;
	job->folder = folder;
	job->path = path = g_build_filename(folder, "why.data", NULL);
	job->options.target_text = target;
	job->options.gate_text = gate && !strpbrk(gate, "*?") ? gate : NULL;
	status = error ? cli_fail(error)
		       : cli_record_run(spec, argv,
					&(struct cli_recording){ path, LARGEST_RECORDING, drop_name,
								 answer_recorded, job });
	drop_name(job);
	if (job->fd >= 0)
		close(job->fd);
	gp_spec_free(spec);
	return status;
}

static int answer_counted(void *context, const struct gp_result *result)
{
	struct job *job = context;

	job->options.result = result;
	return answer(job, STDERR_FILENO);
}

static struct gp_error *check_gates_for_tree(const struct gp_spec *spec)
{
	if (!gp_spec_gate_count(spec))
		return gp_error_new(GP_ERROR_USAGE,
				    "give it --in FUNCTION, or see 'gateprof tree' for a whole run",
				    "--tree compares the spans of a gate");
	for (size_t i = 0; i < gp_spec_gate_count(spec); i++)
		if (gp_spec_gate_get(spec, i, "key"))
			return gp_error_new(GP_ERROR_USAGE, "leave one of them out",
					    "--tree follows a thread's calls, and a span with "
					    "--key has no one thread");
	return NULL;
}

static int count_and_answer(struct job *job)
{
	struct gp_spec *spec = spec_of_all_spans(job, GP_FOR_TREE);
	struct gp_error *error = check_gates_for_tree(job->spec);
	int status;

	if (!error)
		error = gp_spec_set(spec, "top", KEPT_SPANS);
	if (!error)
		error = gp_spec_set(spec, "event", "task-clock");
	if (error)
		status = cli_fail(error);
	else if (gp_spec_get(spec, "dry-run"))
		status = cli_stat_run(spec);
	else
		status = cli_stat_run_once(spec, answer_counted, job);
	gp_spec_free(spec);
	return status;
}

static int run_why(int argc, char **argv)
{
	struct gp_spec *spec = NULL;
	struct gp_error *error = cli_spec(&cli_why, argv, &spec);
	struct job job = { spec, { sizeof(job.options) }, .fd = -1 };
	const char *output = error ? NULL : gp_spec_get(spec, "output");
	int status;

	if (error)
		return cli_fail(error);
	job.options.input = gp_spec_get(spec, "input");
	job.options.gate = gp_spec_get(spec, "gate");
	job.options.slower_than_ns = gp_spec_slower_than_ns(spec);
	if (job.options.input && (gp_spec_command(spec) || gp_spec_gate_count(spec)))
		error = gp_error_new(GP_ERROR_USAGE, "choose one of its gates with --gate NAME",
				     "a recording already has its target and its gates");
	if (!error && output)
		error = cli_spare_input(job.options.input, output);
	if (!error && output)
		error = gp_output_open(output, 0, &job.output);
	if (job.output)
		gp_output_make_private(job.output);
	if (error)
		status = cli_fail(error);
	else if (job.options.input)
		status = answer(&job, STDOUT_FILENO);
	else if (gp_spec_get(spec, "tree"))
		status = count_and_answer(&job);
	else
		status = record_and_answer(&job, argv);
	gp_output_free(job.output);
	gp_spec_free(spec);
	return status;
}

const struct cli_command cli_why = {
	.name = "why",
	.arguments = "[OPTION...] [--] [COMMAND [ARGUMENT...]]",
	.summary = "Say what makes the slow calls slow, and whom they waited for",
	.examples = "  gateprof why -- ./app\n"
		    "  gateprof why --in handle -p 4242 -- sleep 10\n"
		    "  gateprof why --in handle --slower-than 5ms --show arg0 -- ./server\n"
		    "  gateprof why --tree --in handle -- ./server\n"
		    "  gateprof why -i perf.data\n",
	.purpose = GP_FOR_WHY,
	.run = run_why,
};
