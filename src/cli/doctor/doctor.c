#include "../command.h"
#include "check.h"

#include <gateprof/machine.h>
#include <stdio.h>

static struct {
	gboolean check;
	char *workload;
} request;

static const GOptionEntry entries[] = {
	{ "check", 0, 0, G_OPTION_ARG_NONE, &request.check,
	  "Measure code whose counts are known, and say what held" },
	{ "workload", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_STRING, &request.workload },
	{ NULL },
};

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
	if (request.workload)
		return doctor_workload(request.workload) ? 0 : CLI_FAILED;
	if (request.check)
		return doctor_check() ? 0 : 1;
	gp_doctor(print_finding, NULL);
	return 0;
}

const struct cli_command cli_doctor = {
	.name = "doctor",
	.arguments = "",
	.summary = "Say what this machine and this user can measure, and why not the rest",
	.examples = "  gateprof doctor\n"
		    "  sudo gateprof doctor --check\n",
	.options = entries,
	.run = run,
};
