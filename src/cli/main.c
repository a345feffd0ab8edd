#include "command.h"

#include <locale.h>
#include <malloc.h>
#include <stdio.h>

static void print_help(FILE *out)
{
	fputs("Usage: gateprof COMMAND [OPTION...]\n\n"
	      "Measure exactly the part of a program that you point at.\n\nCommands:\n",
	      out);
	for (const struct cli_command *const *command = cli_commands; *command; command++)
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

	for (const struct cli_command *const *command = cli_commands; *command; command++)
		g_string_append_printf(remedy, " %s,", (*command)->name);
	g_string_append(remedy, " as 'gateprof --help' describes");
	return cli_fail(gp_error_new(GP_ERROR_USAGE, remedy->str, "no command '%s'", name));
}

int main(int argc, char **argv)
{
	const struct cli_command *command;

	/* Tables that come and go as a run starts then reuse pages, and fault less. */
	mallopt(M_MMAP_THRESHOLD, 4 << 20);
	mallopt(M_TOP_PAD, 1 << 20);
	setlocale(LC_CTYPE, "");
	cli_show_downloads();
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
	command = cli_find_command(cli_commands, argv[1]);
	return command ? command->run(argc - 1, argv + 1) : refuse(argv[1]);
}
