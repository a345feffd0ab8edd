#include "command.h"

#include <stdio.h>

const struct cli_command *const cli_commands[] = {
#define COMMAND(name) &cli_##name,
#include "commands.def"
#undef COMMAND
	NULL,
};

const char *cli_command_word(const struct cli_command *command)
{
	const char *space = strrchr(command->name, ' ');

	return space ? space + 1 : command->name;
}

const struct cli_command *cli_find_command(const struct cli_command *const *commands,
					   const char *word)
{
	while (*commands && g_ascii_strcasecmp(word, cli_command_word(*commands)) != 0)
		commands++;
	return *commands;
}

void cli_say(const char *format, ...)
{
	g_autofree char *text = NULL, *printable = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	printable = gp_printable(g_strdelimit(g_strchomp(text), "\n", ' '));
	fprintf(stderr, "gateprof: %s\n", printable);
}

int cli_fail(struct gp_error *error)
{
	g_autofree char *text = gp_error_text(error);
	enum gp_error_code code = gp_error_code(error);

	fprintf(stderr, "gateprof: %s", text);
	gp_error_free(error);
	if (code == GP_ERROR_NO_COMMAND)
		return CLI_NO_COMMAND;
	return code == GP_ERROR_CANNOT_EXECUTE ? CLI_CANNOT_EXECUTE : CLI_FAILED;
}

struct gp_error *cli_parse(const struct cli_command *command, int *argc, char ***argv)
{
	g_autoptr(GOptionContext) context = g_option_context_new(command->arguments);
	g_autofree char *program = g_strconcat("gateprof ", command->name, NULL);
	g_autofree char *examples = g_strconcat("Examples:\n", command->examples, NULL);
	g_autofree char *remedy = g_strdup_printf("see '%s --help'", program);
	g_autoptr(GError) error = NULL;

	g_set_prgname(program);
	g_option_context_set_summary(context, command->summary);
	g_option_context_set_description(context, examples);
	if (command->options)
		g_option_context_add_main_entries(context, command->options, NULL);
	if (!g_option_context_parse(context, argc, argv, &error))
		return gp_error_new(GP_ERROR_USAGE, remedy, "%s", error->message);
	return NULL;
}
