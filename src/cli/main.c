#include "cli.h"

#include <locale.h>
#include <malloc.h>
#include <stdio.h>

#define COMMAND(name) extern const struct cli_command cli_##name;
#include "commands.def"
#undef COMMAND

static const struct cli_command *const commands[] = {
#define COMMAND(name) &cli_##name,
#include "commands.def"
#undef COMMAND
	NULL,
};

static void print_help(FILE *out)
{
	fputs("Usage: gateprof COMMAND [OPTION...]\n\n"
	      "Measure exactly the part of a program that you point at.\n\nCommands:\n",
	      out);
	for (const struct cli_command *const *command = commands; *command; command++)
		fprintf(out, "  %-8s %s\n", (*command)->name, (*command)->summary);
	fputs("\nExamples:\n"
	      "  gateprof stat --in sqlite3_step -- sqlite3 :memory: < orders.sql\n"
	      "  gateprof record -g --in handle_request --slower-than 5ms -- ./server\n"
	      "  gateprof stat --by context -- ./server\n"
	      "  gateprof tui -- ./server\n\n"
	      "'gateprof COMMAND --help' shows a command's options; --version, the version.\n",
	      out);
}

static int refuse(const char *name)
{
	g_autoptr(GString) remedy = g_string_new("the commands are");

	for (const struct cli_command *const *command = commands; *command; command++)
		g_string_append_printf(remedy, " %s,", (*command)->name);
	g_string_append(remedy, " as 'gateprof --help' describes");
	return cli_fail(gp_error_new(GP_ERROR_USAGE, remedy->str, "no command '%s'", name));
}

int main(int argc, char **argv)
{
	/* Tables that come and go as a run starts then reuse pages, and fault less. */
	mallopt(M_MMAP_THRESHOLD, 4 << 20);
	mallopt(M_TOP_PAD, 1 << 20);
	setlocale(LC_CTYPE, "");
	if (argc < 2) {
		print_help(stderr);
		return CLI_FAILED;
	}
	if (g_strv_contains((const char *[]){ "--help", "-h", "help", NULL }, argv[1])) {
		print_help(stdout);
		return 0;
	}
	if (g_str_equal(argv[1], "--version")) {
		printf("gateprof %s\n", gp_version());
		return 0;
	}
	for (const struct cli_command *const *command = commands; *command; command++)
		if (g_ascii_strcasecmp(argv[1], (*command)->name) == 0)
			return (*command)->run(argc - 1, argv + 1);
	return refuse(argv[1]);
}
