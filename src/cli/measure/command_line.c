/* The command line of stat, record and tui, and its help. */
#include "measure.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_option(const struct gp_option *option)
{
	enum {
		HELP_COLUMN = 28
	};
	g_autoptr(GString) usage = g_string_new("      ");

	if (option->letter)
		g_string_printf(usage, "  -%c, ", option->letter);
	g_string_append_printf(usage, "--%s", option->name);
	if (option->argument)
		g_string_append_printf(usage, option->optional ? "[=%s]" : " %s", option->argument);
	if (usage->len >= HELP_COLUMN) {
		puts(usage->str);
		g_string_truncate(usage, 0);
	}
	printf("%-*s%s\n", HELP_COLUMN, usage->str, option->help);
}

static void print_help(const struct cli_command *command)
{
	const char *section = "";
	const struct gp_option *option;

	printf("Usage: gateprof %s %s\n\n%s\n", command->name, command->arguments,
	       command->summary);
	for (size_t i = 0; (option = gp_option_at(i)); i++) {
		if (!(option->purposes & command->purpose))
			continue;
		if (strcmp(section, option->section) != 0)
			printf("\n%s:\n", option->section);
		section = option->section;
		print_option(option);
	}
	printf("\nPoints:\n"
	       "  FUNC  OBJECT:FUNC  FUNC%%return  FUNC+OFFSET  OBJECT:0xADDR  FILE:LINE[-LAST]\n"
	       "  syscall:NAME  kernel:FUNC  tracepoint:SYSTEM:NAME  usdt:PROVIDER:NAME\n"
	       "  watch:VARIABLE  event:EVENT@N  marker:NAME\n"
	       "\nExamples:\n%s",
	       command->examples);
}

struct gp_error *cli_spec(const struct cli_command *command, char **argv, struct gp_spec **out)
{
	struct gp_spec *spec = gp_spec_new(command->purpose);
	struct gp_error *error = gp_spec_parse(spec, (const char *const *)argv + 1);
	bool help = gp_spec_get(spec, "help");

	if (!error && !help) {
		*out = spec;
		return NULL;
	}
	gp_spec_free(spec);
	if (!help)
		return error;
	gp_error_free(error);
	print_help(command);
	exit(0);
}
