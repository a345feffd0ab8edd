/* gateprof list regs: the names that --user-regs and --intr-regs take. */
#include "../command.h"

#include <gateprof/recording.h>
#include <stdio.h>

static int run(int argc, char **argv)
{
	struct gp_error *error = cli_parse(&cli_list_regs, &argc, &argv);
	const char *machine = argc > 1 ? argv[1] : NULL;
	struct gp_register_info reg = { .size = sizeof(reg) };

	if (!error && argc > 2)
		error = gp_error_new(GP_ERROR_USAGE, NULL, "unexpected argument '%s'", argv[2]);
	if (!error && !gp_register_describe(machine, 0, &reg))
		error = gp_error_new(GP_ERROR_NOT_FOUND, "say x86-64 or arm64",
				     "no architecture '%s'", machine);
	if (error)
		return cli_fail(error);
	for (unsigned i = 0; gp_register_describe(machine, i, &reg); i++) {
		printf("%-6s %-7s %s", reg.name, reg.alias ? reg.alias : "",
		       reg.description ? reg.description : "");
		if (reg.limit)
			printf(" (%s)", reg.limit);
		putchar('\n');
	}
	return 0;
}

const struct cli_command cli_list_regs = {
	.name = "list regs",
	.arguments = "[x86-64|arm64]",
	.summary = "List the registers that --user-regs and --intr-regs take",
	.examples = "  gateprof list regs\n"
		    "  gateprof list regs arm64\n",
	.run = run,
};
