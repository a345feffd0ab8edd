#include "../command.h"
#include "../output.h"

#include <gateprof/diff.h>
#include <unistd.h>

#define REGRESSED 1

static struct {
	char **paths, **limits;
	char *output, *drift, *gate;
	gboolean json, markdown;
} request;

static const GOptionEntry entries[] = {
	{ "fail-above", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &request.limits,
	  "Exit 1 on a real rise above the limit, or if there is nothing to check",
	  "[GATE:]EVENT=N%" },
	{ "drift", 0, 0, G_OPTION_ARG_FILENAME, &request.drift,
	  "How far timings wander between identical runs on this machine", "N%" },
	{ "gate", 0, 0, G_OPTION_ARG_FILENAME, &request.gate, "Compare only this gate", "NAME" },
	{ "markdown", 0, 0, G_OPTION_ARG_NONE, &request.markdown,
	  "Write Markdown, for a pull request" },
	{ "json", 0, 0, G_OPTION_ARG_NONE, &request.json, "Write JSON" },
	{ "output", 'o', 0, G_OPTION_ARG_FILENAME, &request.output, "Write to FILE, not to stdout",
	  "FILE" },
	{ G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &request.paths },
	{ NULL },
};

static struct gp_error *compare(struct gp_diff **diff)
{
	struct gp_diff_options options = { .size = sizeof(options), .gate = request.gate };
	struct gp_error *error = NULL;

	if (!request.paths || g_strv_length(request.paths) != 2)
		return gp_error_new(GP_ERROR_USAGE, "see 'gateprof diff --help'",
				    "diff needs two files, the old and the new");
	if (request.json && request.markdown)
		return gp_error_new(GP_ERROR_USAGE, "give one of them",
				    "--json and --markdown each choose the form of the output");
	if (request.drift) {
		error = gp_parse_percent(request.drift, &options.drift);
		options.drift = MAX(options.drift, G_MINDOUBLE);
	}
	for (int i = 0; !error && i < 2; i++)
		error = cli_spare_input(request.paths[i], request.output);
	if (!error)
		error = gp_diff_files(request.paths[0], request.paths[1], &options, diff);
	/* With a limit, that is a check which fails; without, it is a slip. */
	if (!error && request.gate && !request.limits && !gp_diff_change(*diff, 0))
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL,
				    "neither file has anything in a gate '%s'", request.gate);
	for (char **limit = request.limits; !error && limit && *limit; limit++)
		error = gp_diff_check(*diff, *limit);
	return error;
}

static struct gp_error *show(const struct gp_diff *diff)
{
	struct gp_view_options view = { .size = sizeof(view) };
	struct gp_output *output = NULL;
	struct gp_error *error;
	const char *failure;

	view.view = request.json       ? GP_VIEW_JSON
		    : request.markdown ? GP_VIEW_MARKDOWN
				       : GP_VIEW_TABLE;
	cli_table_options(&view, request.output ? -1 : STDOUT_FILENO);
	/* The report is bound for somewhere else, and a job's log should still say why it failed.
	 */
	for (size_t i = 0;
	     (request.output || view.view != GP_VIEW_TABLE) && (failure = gp_diff_failure(diff, i));
	     i++)
		cli_say("%s", failure);
	error = gp_output_open(request.output ? request.output : "-", 0, &output);
	if (!error)
		error = gp_diff_write(diff, &view, output);
	gp_output_free(output);
	return error;
}

static int run(int argc, char **argv)
{
	struct gp_error *error = cli_parse(&cli_diff, &argc, &argv);
	struct gp_diff *diff = NULL;
	int status;

	if (!error)
		error = compare(&diff);
	if (!error)
		error = show(diff);
	status = error ? cli_fail(error) : gp_diff_failure(diff, 0) ? REGRESSED : 0;
	gp_diff_free(diff);
	return status;
}

const struct cli_command cli_diff = {
	.name = "diff",
	.arguments = "OLD NEW",
	.summary = "Compare two results or two recordings, and tell change from noise",
	.examples = "  gateprof stat -r 5 --json -o new.json --in parse -- ./app\n"
		    "  gateprof diff --fail-above page-faults=5% --fail-above duration_time=10% "
		    "old.json new.json\n"
		    "  gateprof diff --markdown old.json new.json > comment.md\n"
		    "  gateprof diff perf.data.old perf.data\n",
	.options = entries,
	.run = run,
};
