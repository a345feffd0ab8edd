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

static bool takes_value(const GOptionEntry *entry, const char *word)
{
	for (; entry->long_name && word[0] == '-' && word[1]; entry++)
		if (word[1] == entry->short_name ||
		    (word[1] == '-' && g_str_equal(word + 2, entry->long_name)))
			return entry->arg != G_OPTION_ARG_NONE;
	return false;
}

/* GLib takes "-x ," and not "-x,", which is how perf's users type it. It lasts until the exit. */
static void detach_values(const GOptionEntry *options, int *argc, char ***argv)
{
	static GPtrArray *words;
	bool is_value = false, ended = false;

	words = g_ptr_array_new();
	for (char **word = *argv; *word; word++) {
		bool wants = !is_value && !ended && takes_value(options, *word);
		bool attached = wants && (*word)[1] != '-' && (*word)[2];

		ended |= !is_value && g_str_equal(*word, "--");
		if (attached)
			g_ptr_array_add(words,
					(char *)g_intern_string((char[]){ '-', (*word)[1], 0 }));
		g_ptr_array_add(words, attached ? *word + 2 : *word);
		is_value = wants && !attached;
	}
	*argc = (int)words->len;
	g_ptr_array_add(words, NULL);
	*argv = (char **)words->pdata;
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
	if (command->options) {
		g_option_context_add_main_entries(context, command->options, NULL);
		detach_values(command->options, argc, argv);
	}
	if (!g_option_context_parse(context, argc, argv, &error))
		return gp_error_new(GP_ERROR_USAGE, remedy, "%s", error->message);
	return NULL;
}
