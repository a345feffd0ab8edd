#include "../command.h"
#include "../output.h"

#include <unistd.h>

static struct {
	char **paths;
	char *output, *separator;
	gboolean json, table, mean;
} request;

static const GOptionEntry entries[] = {
	{ "output", 'o', 0, G_OPTION_ARG_FILENAME, &request.output, "Write to FILE, not to stdout",
	  "FILE" },
	{ "json", 0, 0, G_OPTION_ARG_NONE, &request.json,
	  "Write a result; the default for a file or a pipe" },
	{ "table", 0, 0, G_OPTION_ARG_NONE, &request.table,
	  "Write a table; the default on a terminal" },
	{ "field-separator", 'x', 0, G_OPTION_ARG_FILENAME, &request.separator, "Write CSV",
	  "SEP" },
	{ "mean", 0, 0, G_OPTION_ARG_NONE, &request.mean,
	  "Take the results as runs of one job, as stat -r does" },
	{ G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &request.paths },
	{ NULL },
};

/* Keeps the result in `runs`, unless that is NULL. */
static struct gp_error *add_file(struct gp_result **sum, GPtrArray *runs, const char *path)
{
	struct gp_result *result = NULL;
	struct gp_error *error = gp_result_read(path, &result);
	struct gp_error *named;

	if (error)
		return error;
	error = gp_result_merge(sum, result);
	if (runs)
		g_ptr_array_add(runs, result);
	else
		gp_result_free(result);
	if (!error)
		return NULL;
	named = gp_error_new(gp_error_code(error), gp_error_remedy(error), "%s: %s", path,
			     gp_error_message(error));
	gp_error_free(error);
	return named;
}

/* Both are what a glob does unasked, and neither shows in a sum. */
static void warn_of_repeats(char **paths, const char *output)
{
	g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (; *paths; paths++) {
		bool repeated = !g_hash_table_add(seen, g_canonicalize_filename(*paths, NULL));

		if (repeated || cli_same_file(*paths, output)) {
			cli_say("warning: %s is %s", *paths,
				repeated ? "named more than once, and counts each time"
					 : "the output, and what it held is added in too");
			return;
		}
	}
}

static struct gp_error *merge(char **paths, bool mean, const char *output,
			      const struct gp_view_options *view)
{
	g_autoptr(GPtrArray) runs = mean ? g_ptr_array_new() : NULL;
	struct gp_result *sum = NULL;
	struct gp_error *error = NULL;

	if (!paths)
		return gp_error_new(GP_ERROR_USAGE, "see 'gateprof merge --help'",
				    "merge needs the results to add up");
	warn_of_repeats(paths, output);
	for (; *paths && !error; paths++)
		error = add_file(&sum, runs, *paths);
	/* The sum has then served only to show that the results go together. */
	if (runs) {
		gp_result_free(sum);
		sum = gp_result_mean((struct gp_result **)runs->pdata, runs->len);
	}
	if (!error) {
		gp_result_finish(sum);
		error = cli_deliver_result(output, sum, view);
	}
	gp_result_free(sum);
	return error;
}

static int run(int argc, char **argv)
{
	struct gp_view_options view = { .size = sizeof(view), .view = GP_VIEW_JSON };
	struct gp_error *error = cli_parse(&cli_merge, &argc, &argv);

	if (!error && request.json + request.table + !!request.separator > 1)
		error = gp_error_new(GP_ERROR_USAGE, "give one of them",
				     "--json, --table and -x each choose the form of the output");
	if (error)
		return cli_fail(error);
	if (request.separator)
		view.view = GP_VIEW_CSV;
	else if (request.table || (!request.json && !request.output && isatty(STDOUT_FILENO)))
		view.view = GP_VIEW_TABLE;
	view.separator = request.separator;
	cli_table_options(&view, request.output ? -1 : STDOUT_FILENO);
	error = merge(request.paths, request.mean, request.output, &view);
	return error ? cli_fail(error) : 0;
}

const struct cli_command cli_merge = {
	.name = "merge",
	.arguments = "RESULT...",
	.summary = "Add up many results, with true percentiles and the slowest ranks named",
	.examples = "  mpirun -n 4 gateprof stat --json -o rank%r.json --in solve -- ./app\n"
		    "  gateprof merge -o all.json rank*.json\n"
		    "  gateprof merge --table rank*.json\n",
	.options = entries,
	.run = run,
};
