#include "list.h"

#include <string.h>

static const struct {
	const char *name;
	int (*run)(int argc, char **argv);
} topics[] = {
	{ "events", cli_list_events },
	{ "points", cli_list_points },
	{ "regs", cli_list_regs },
	{ NULL },
};

extern const struct cli_command cli_list;

static int run(int argc, char **argv)
{
	struct gp_error *error;

	for (size_t i = 0; argc > 1 && topics[i].name; i++)
		if (g_ascii_strcasecmp(argv[1], topics[i].name) == 0)
			return topics[i].run(argc - 1, argv + 1);
	error = cli_parse(&cli_list, (const GOptionEntry[]){ { NULL } }, &argc, &argv);
	if (error)
		return cli_fail(error);
	return cli_fail(gp_error_new(GP_ERROR_USAGE, "see 'gateprof list --help'",
				     "list what: events, points or regs?"));
}

const struct cli_command cli_list = {
	.name = "list",
	.arguments = "events [GLOB] | points OBJECT [GLOB] | regs",
	.summary = "List events, an object's points, or registers",
	.examples = "  gateprof list events 'sched:*'\n"
		    "  gateprof list points libsqlite3.so.0 'sqlite3_s*'\n"
		    "  gateprof list regs\n",
	.run = run,
};
