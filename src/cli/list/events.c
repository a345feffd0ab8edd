#include "../command.h"

#include <gateprof/machine.h>
#include <stdio.h>

static struct {
	gboolean all, names_only;
	unsigned shown, hidden;
} listing;

static const GOptionEntry entries[] = {
	{ "all", 0, 0, G_OPTION_ARG_NONE, &listing.all,
	  "Also the cache and vendor events that cannot be counted here" },
	{ "names", 0, 0, G_OPTION_ARG_NONE, &listing.names_only, "Only the names" },
	{ NULL },
};

static void print_event(void *context, const struct gp_event_info *event)
{
	g_autofree char *line = NULL;
	g_autofree char *shown = NULL;
	g_autofree char *about = NULL;
	/* There are hundreds of these, and a machine without counters has none of them. */
	bool is_many = g_str_equal(event->source, "vendor") || g_str_equal(event->source, "cache");

	if (event->unavailable && is_many && !listing.all) {
		listing.hidden++;
		return;
	}
	if (event->unavailable)
		about = g_strconcat("<not supported>: ", event->unavailable, NULL);
	else if (event->alias)
		about = g_strdup_printf("%s (or %s)", event->description, event->alias);
	line = listing.names_only ? g_strdup(event->name)
				  : g_strdup_printf("%-40s %-10s %s", event->name, event->source,
						    about ? about : event->description);
	shown = gp_printable(g_strchomp(line));
	puts(shown);
	listing.shown++;
}

static int run(int argc, char **argv)
{
	struct gp_error *error = cli_parse(&cli_list_events, &argc, &argv);

	if (!error && argc > 2)
		error = gp_error_new(GP_ERROR_USAGE, "quote it, so that the shell leaves it alone",
				     "'list events' takes one glob");
	if (error)
		return cli_fail(error);
	listing.all |= argc > 1;
	error = gp_list_events(argc > 1 ? g_strstrip(argv[1]) : NULL, print_event, NULL);
	if (!listing.shown)
		return cli_fail(error ? error
				      : gp_error_new(GP_ERROR_NOT_FOUND,
						     "see 'gateprof list events'",
						     "no event matches '%s'", argv[1]));
	fflush(stdout);
	if (listing.hidden && !listing.names_only)
		fprintf(stderr,
			"%u cache and vendor events cannot be counted here; --all shows them\n",
			listing.hidden);
	if (error && !listing.names_only)
		fprintf(stderr, "tracepoints are not listed: %s\n", gp_error_message(error));
	gp_error_free(error);
	return 0;
}

const struct cli_command cli_list_events = {
	.name = "list events",
	.arguments = "[GLOB]",
	.summary = "List the events whose name or source matches GLOB",
	.examples = "  gateprof list events\n"
		    "  gateprof list events 'sched:*'\n"
		    "  gateprof list events hardware\n",
	.options = entries,
	.run = run,
};
