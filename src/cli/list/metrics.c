/* gateprof list metrics: the sets of -M, and this CPU's formulas. */
#include "../command.h"

#include <gateprof/machine.h>
#include <stdio.h>

static void print_figure(void *context, const struct gp_metric_info *metric)
{
	const char **last_set = context;

	if (*last_set != metric->set) {
		g_autofree char *why = gp_printable(metric->unavailable ? metric->unavailable : "");

		printf("%s%s%s\n", metric->set, *why ? "  <not supported>: " : "", why);
	}
	*last_set = metric->set;
	if (metric->figure)
		printf("  %-23s %-5s %s\n", metric->figure, metric->unit, metric->formula);
}

static int run(int argc, char **argv)
{
	struct gp_error *error = cli_parse(&cli_list_metrics, &argc, &argv);
	const char *last_set = NULL;

	if (!error && argc > 1)
		error = gp_error_new(GP_ERROR_USAGE, NULL, "unexpected argument '%s'", argv[1]);
	if (error)
		return cli_fail(error);
	gp_list_metrics(print_figure, &last_set);
	return 0;
}

const struct cli_command cli_list_metrics = {
	.name = "list metrics",
	.arguments = "",
	.summary = "List the sets that -M takes, with this CPU's formulas",
	.examples = "  gateprof list metrics\n",
	.run = run,
};
