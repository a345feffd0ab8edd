#include "../../tui/tui.h"

#include "../output.h"
#include "measure.h"

#include <stdio.h>

static struct gp_error *check_target(const struct gp_spec *spec)
{
	static const char *const targets[] = { "pid", "tid", "all-cpus", "cpu", "cgroup" };
	const char *input = gp_spec_get(spec, "input");
	bool live = gp_spec_command(spec);

	for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
		live |= gp_spec_get(spec, targets[i]) != NULL;
	if (live && input)
		return gp_error_new(GP_ERROR_USAGE, "give either -i FILE or a target",
				    "-i browses a recording, and measures nothing");
	if (!live && !input)
		return gp_error_new(GP_ERROR_USAGE, "give '-- COMMAND', -p PID, -a, or -i FILE",
				    "there is nothing to look at");
	return NULL;
}

static int run_tui(int argc, char **argv)
{
	struct gp_view_options table = { sizeof(table) };
	struct tui_outcome outcome = { 0 };
	struct gp_spec *spec = NULL;
	struct gp_error *error = cli_spec(&cli_tui, argv, &spec);

	cli_table_options(&table, STDOUT_FILENO);
	if (!error)
		error = check_target(spec);
	if (!error)
		error = tui_run(spec, &table, &outcome);
	gp_spec_free(spec);
	if (error)
		return cli_fail(error);
	if (outcome.survivor)
		fprintf(stderr, "gateprof: the command, process %d, still runs after SIGTERM\n",
			outcome.survivor);
	if (outcome.results)
		printf("%s\n", outcome.results);
	if (outcome.command_line) {
		g_autofree char *printable = gp_printable(outcome.command_line);

		puts(printable);
	}
	g_free(outcome.results);
	g_free(outcome.command_line);
	return outcome.exit_status;
}

const struct cli_command cli_tui = {
	.name = "tui",
	.arguments = "[OPTION...] [--] [COMMAND [ARGUMENT...]]",
	.summary = "Browse annotated source and assembly, place gates, watch them live",
	.examples = "  gateprof tui -- sqlite3 :memory: < orders.sql\n"
		    "  gateprof tui --in handle_request -p 4242\n"
		    "  gateprof tui -a\n"
		    "  gateprof tui -i perf.data\n",
	.purpose = GP_FOR_TUI,
	.run = run_tui,
};
