/* gateprof stat: run or attach, then show the result once, at intervals, or over several runs. */
#include "../output.h"
#include "measure.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct display {
	struct gp_view_options view;
	struct gp_output *output;      /* NULL: stderr */
	struct gp_output *openmetrics; /* or NULL */
	struct gp_result *previous;    /* -I: the last snapshot */
	struct gp_result *scraped;     /* what `openmetrics` was last given */
};

static struct gp_error *open_display(struct display *display, const struct gp_spec *spec)
{
	const char *path = gp_spec_get(spec, "output");
	const char *metrics = gp_spec_get(spec, "openmetrics");
	const char *separator = gp_spec_get(spec, "field-separator");
	struct gp_error *error = NULL;

	display->view.size = sizeof(display->view);
	cli_table_options(&display->view, path ? -1 : STDERR_FILENO);
	if (gp_spec_get(spec, "json"))
		display->view.view = GP_VIEW_JSON;
	if (separator)
		display->view.view = GP_VIEW_CSV;
	display->view.separator = separator;
	if (path)
		error = gp_output_open(path, gp_spec_interval_ms(spec) ? GP_OUTPUT_STREAM : 0,
				       &display->output);
	if (metrics && !error)
		error = gp_output_open(metrics, 0, &display->openmetrics);
	return error;
}

static void close_display(struct display *display)
{
	g_clear_pointer(&display->output, gp_output_free);
	g_clear_pointer(&display->openmetrics, gp_output_free);
	g_clear_pointer(&display->scraped, gp_result_free);
	g_clear_pointer(&display->previous, gp_result_free);
}

/* `total` is all that was counted up to the end of `shown`. */
static struct gp_error *show(struct display *display, const struct gp_result *shown,
			     const struct gp_result *total)
{
	struct gp_result *before = display->scraped;
	const struct gp_view_options scraped = {
		.size = sizeof(scraped),
		.view = GP_VIEW_OPENMETRICS,
		.path = display->openmetrics ? gp_output_path(display->openmetrics) : NULL,
	};
	struct gp_error *error =
		display->output ? gp_result_write(shown, &display->view, display->output) : NULL;

	/* The run cannot be made again, so a result that its file did not take is not lost. */
	if (!display->output || (error && shown == total))
		gp_error_free(cli_deliver_result("/dev/stderr", shown, &display->view));
	display->view.continued = true;
	if (error || !display->openmetrics)
		return error;
	display->scraped = gp_result_rising(total, before);
	gp_result_free(before);
	return gp_result_write(display->scraped, &scraped, display->openmetrics);
}

static struct gp_error *show_interval(void *context, struct gp_run *run)
{
	struct display *display = context;
	struct gp_result *now = gp_run_snapshot(run);
	struct gp_result *interval = gp_result_interval(now, display->previous);
	struct gp_error *error = show(display, interval, now);

	gp_result_free(interval);
	g_clear_pointer(&display->previous, gp_result_free);
	display->previous = now;
	return error;
}

/* The result says why gateprof fails, but it went to a file, where nobody may be looking. */
static void name_missing_gates(const struct display *display)
{
	const struct gp_row *gate;

	if (!display->output || !display->previous)
		return;
	for (size_t i = 0; (gate = gp_result_gate(display->previous, i)); i++) {
		struct gp_row_info info = { .size = sizeof(info) };

		gp_row_describe(gate, &info);
		if (info.missing)
			cli_fail(gp_error_new(GP_ERROR_NOT_FOUND, NULL, "%s was not measured: %s",
					      info.name, info.missing));
	}
}

static bool never_ran(const struct gp_error *error)
{
	return error && (gp_error_code(error) == GP_ERROR_NO_COMMAND ||
			 gp_error_code(error) == GP_ERROR_CANNOT_EXECUTE);
}

/* Prints an error that does not keep the result from being shown. */
static void complain(struct gp_error *error, int *status)
{
	if (error)
		*status = cli_fail(error);
}

static struct gp_error *start(const struct gp_spec *spec, struct gp_run **run)
{
	const struct gp_run_options options = { .size = sizeof(options), .hold = true };

	return gp_run_start(spec, &options, run);
}

/* Returns whether there is something to show. A failure sets `*status`. */
static bool measure(const struct gp_spec *spec, struct gp_run *run, const struct cli_ticker *ticker,
		    int *status)
{
	/* A sentence would spoil JSON or CSV that a program reads from stderr. */
	bool stderr_is_parsed = !gp_spec_get(spec, "output") && !isatty(STDERR_FILENO) &&
				(gp_spec_get(spec, "json") || gp_spec_get(spec, "field-separator"));
	struct gp_error *error = cli_drive(run, ticker, !stderr_is_parsed);
	bool ran = !never_ran(error);

	complain(error, status);
	complain(gp_run_stop(run), status);
	return ran;
}

static int run_once(const struct gp_spec *spec, struct display *display)
{
	struct cli_ticker ticker = { (int64_t)gp_spec_interval_ms(spec), show_interval, display };
	struct gp_run *run = NULL;
	struct gp_error *error = start(spec, &run);
	int status = 0;
	bool ran;

	if (error)
		return cli_fail(error);
	ran = measure(spec, run, ticker.interval_ms ? &ticker : NULL, &status);
	if (ran && ticker.interval_ms) {
		complain(show_interval(display, run), &status);
	} else if (ran) {
		display->previous = gp_run_last_snapshot(run);
		complain(show(display, display->previous, display->previous), &status);
	}
	if (!status)
		status = cli_exit_status(run);
	gp_run_close(run);
	return status;
}

/* Adds one run's result, and returns whether to go on. The first failing status is kept. */
static bool add_run(const struct gp_spec *spec, GPtrArray *results, int *status)
{
	struct gp_run *run = NULL;
	struct gp_error *error = start(spec, &run);
	int failure = 0;

	/* Ctrl-C also ends a command that is still held, and attaching to it then fails. */
	if (cli_interrupted())
		g_clear_pointer(&error, gp_error_free);
	complain(error, &failure);
	if (!failure && !cli_interrupted() && measure(spec, run, NULL, &failure)) {
		/* A run that was cut short would pull the mean down. */
		if (!cli_interrupted() || !results->len)
			g_ptr_array_add(results, gp_run_last_snapshot(run));
		if (!*status)
			*status = cli_exit_status(run);
	}
	gp_run_close(run);
	*status = failure ? failure : *status;
	return !failure && !cli_interrupted();
}

static int run_repeatedly(const struct gp_spec *spec, struct display *display)
{
	g_autoptr(GPtrArray) results = g_ptr_array_new();
	uint64_t runs = gp_spec_repeat(spec);
	int status = 0;

	while (add_run(spec, results, &status) && results->len != runs)
		continue;
	if (results->len) {
		display->previous =
			gp_result_mean((struct gp_result **)results->pdata, results->len);
		complain(show(display, display->previous, display->previous), &status);
	}
	return status;
}

static int run_dry(const struct gp_spec *spec, struct display *display)
{
	g_autofree char *text = NULL;
	struct gp_error *error = gp_run_describe(spec, gp_spec_get(spec, "json"), &text);

	if (!error && display->output) {
		gp_output_write(display->output, text, strlen(text));
		error = gp_output_commit(display->output);
	} else if (!error) {
		fputs(text, stderr);
	}
	return error ? cli_fail(error) : 0;
}

int cli_stat_run(const struct gp_spec *spec)
{
	struct display display = { 0 };
	struct gp_error *error = open_display(&display, spec);
	int status;

	if (error)
		status = cli_fail(error);
	else if (gp_spec_get(spec, "dry-run"))
		status = run_dry(spec, &display);
	else if (gp_spec_repeat(spec) == 1)
		status = run_once(spec, &display);
	else
		status = run_repeatedly(spec, &display);
	if (status == CLI_FAILED)
		name_missing_gates(&display);
	close_display(&display);
	return status;
}

int cli_stat_run_once(const struct gp_spec *spec,
		      int (*finished)(void *context, const struct gp_result *result), void *context)
{
	struct gp_run *run = NULL;
	struct gp_error *error = start(spec, &run);
	int status = 0;

	if (error)
		return cli_fail(error);
	if (measure(spec, run, NULL, &status)) {
		struct gp_result *result = gp_run_last_snapshot(run);
		int shown = finished(context, result);

		status = status ? status : shown;
		gp_result_free(result);
	}
	if (!status)
		status = cli_exit_status(run);
	gp_run_close(run);
	return status;
}

static int run_stat(int argc, char **argv)
{
	struct gp_spec *spec = NULL;
	struct gp_error *error = cli_spec(&cli_stat, argv, &spec);
	int status = error ? cli_fail(error) : cli_stat_run(spec);

	gp_spec_free(spec);
	return status;
}

const struct cli_command cli_stat = {
	.name = "stat",
	.arguments = "[OPTION...] [--] [COMMAND [ARGUMENT...]]",
	.summary = "Count events inside gates: totals, shares and each span's cost",
	.examples = "  gateprof stat --in sqlite3_step -- sqlite3 :memory: < orders.sql\n"
		    "  gateprof stat --in 'commit > syscall:write' -e task-clock -p 4242\n"
		    "  gateprof stat --in sqlite3_exec --show 'str(arg1)' --top 3 -- ./app\n"
		    "  gateprof stat --in malloc --if 'arg0 > 4096' --by caller -- ./app\n"
		    "  gateprof stat --by context -- ./server\n",
	.purpose = GP_FOR_STAT,
	.run = run_stat,
};
