#include "../command.h"

static int run(int argc, char **argv)
{
	const struct cli_command *topic =
		argc > 1 ? cli_find_command(cli_list.topics, argv[1]) : NULL;
	struct gp_error *error;

	if (topic)
		return topic->run(argc - 1, argv + 1);
	error = cli_parse(&cli_list, &argc, &argv);
	if (error)
		return cli_fail(error);
	return cli_fail(gp_error_new(GP_ERROR_USAGE, "see 'gateprof list --help'",
				     "list what: events, metrics, points or regs?"));
}

const struct cli_command cli_list = {
	.name = "list",
	.arguments = "events [GLOB] | points OBJECT [GLOB] | regs | metrics",
	.summary = "List events, metrics, an object's points, or registers",
	.examples = "  gateprof list events 'sched:*'\n"
		    "  gateprof list points libsqlite3.so.0 'sqlite3_s*'\n"
		    "  gateprof list metrics\n"
		    "  gateprof list regs\n",
	.topics = (const struct cli_command *const[]){ &cli_list_events, &cli_list_metrics,
						       &cli_list_points, &cli_list_regs, NULL },
	.run = run,
};
