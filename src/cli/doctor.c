#include "command.h"

#include <gateprof/machine.h>
#include <stdio.h>

static void print_finding(void *context, const struct gp_finding *finding)
{
	static const char *const states[] = {
		[GP_FINDING_WORKS] = "yes",
		[GP_FINDING_LIMITED] = "partly",
		[GP_FINDING_MISSING] = "no",
	};
	g_autofree char *detail = gp_printable(finding->detail);
	g_autofree char *remedy = finding->remedy ? gp_printable(finding->remedy) : NULL;

	printf("%-18s %-7s %s\n", finding->title, states[finding->state], detail);
	if (remedy)
		printf("%-26s remedy: %s\n", "", remedy);
	fflush(stdout);
}

static int run(int argc, char **argv)
{
	struct gp_error *error = cli_parse(&cli_doctor, &argc, &argv);

	if (!error && argc > 1)
		error = gp_error_new(GP_ERROR_USAGE, "see 'gateprof doctor --help'",
				     "'doctor' takes no argument");
	if (error)
		return cli_fail(error);
	gp_doctor(print_finding, NULL);
	return 0;
}

const struct cli_command cli_doctor = {
	.name = "doctor",
	.arguments = "",
	.summary = "Say what this machine and this user can measure, and why not the rest",
	.examples = "  gateprof doctor\n"
		    "  sudo gateprof doctor\n",
	.run = run,
};
