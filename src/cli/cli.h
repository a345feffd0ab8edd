/* What the commands share. */
#pragma once

#include <gateprof/base.h>
#include <glib.h>

enum {
	CLI_FAILED = 125,
	CLI_CANNOT_EXECUTE = 126,
	CLI_NO_COMMAND = 127
};

struct cli_command {
	const char *name;
	const char *arguments; /* for the usage line */
	const char *summary;
	const char *examples;
	/* argv[0] is the command's name. Returns the exit status. */
	int (*run)(int argc, char **argv);
};

/* Prints and frees the error, and returns the exit status that goes with it. */
int cli_fail(struct gp_error *error);

/* Takes the options out of argv. On --help, prints the command's help and exits. */
struct gp_error *cli_parse(const struct cli_command *command, const GOptionEntry *options,
			   int *argc, char ***argv);
