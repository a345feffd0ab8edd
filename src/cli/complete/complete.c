/* `gateprof complete INDEX WORD...`, for the shells: where the cursor is, and what may stand there.
 */
#include "complete.h"

#include <stdio.h>
#include <string.h>

/* Where the cursor stands in the command line. */
struct place {
	const struct gp_option *value_of;
	unsigned operands; /* before the cursor */
	unsigned target;   /* the index of the command to be measured, or 0 */
	bool past_options;
};

void cli_offer(struct completion *completion, const char *text, const char *description)
{
	g_autofree char *printable = NULL;

	/* A target chooses its own names, and what a shell expands within quotes must not be typed.
	 */
	if (!g_str_has_prefix(text, completion->rest) || strpbrk(text, "'\"`$\\!"))
		return;
	printable = gp_printable(text);
	if (g_str_equal(printable, text) && !strpbrk(text, "\t\n") &&
	    g_hash_table_add(completion->offered, g_strdup(text)))
		g_string_append_printf(completion->offers, "%s\t%s\n", text,
				       description ? description : "");
}

/* Its struct gp_option, from whichever table it has. */
static GArray *options_of(const struct cli_command *command)
{
	GArray *options = g_array_new(FALSE, FALSE, sizeof(struct gp_option));
	const struct gp_option *option;

	for (size_t i = 0; (option = gp_option_at(i)); i++)
		if (option->purposes & command->purpose)
			g_array_append_vals(options, option, 1);
	for (const GOptionEntry *entry = command->options; entry && entry->long_name; entry++) {
		struct gp_option own = { .name = entry->long_name,
					 .letter = entry->short_name,
					 .argument = entry->arg_description,
					 .help = entry->description };

		if (own.help)
			g_array_append_val(options, own);
	}
	if (!command->purpose)
		g_array_append_vals(options,
				    &(struct gp_option){ .name = "help", .help = "Show this help" },
				    1);
	return options;
}

/* The option in `word` that takes a value, or NULL. `*value` is NULL unless the word holds it. */
static const struct gp_option *valued_option(const GArray *options, const char *word,
					     const char **value)
{
	const struct gp_option *all = (const struct gp_option *)options->data;
	size_t length = strcspn(word, "=");

	for (const char *letter = word + 1; word[1] != '-' && *letter; letter++)
		for (unsigned i = 0; i < options->len; i++)
			if (all[i].letter == *letter && all[i].argument) {
				*value = letter[1] ? letter + 1 : NULL;
				return &all[i];
			}
	*value = word[length] ? word + length + 1 : NULL;
	for (unsigned i = 0; i < options->len; i++)
		if (all[i].argument && strlen(all[i].name) + 2 == length &&
		    strncmp(all[i].name, word + 2, length - 2) == 0)
			return &all[i];
	return NULL;
}

/* It reads past the cursor too, since the target comes last. */
static struct place find_place(struct completion *completion, unsigned cursor,
			       const GArray *options, bool takes_target)
{
	char **words = completion->words;
	struct place place = { 0 };
	bool ended = false;

	for (unsigned i = 2; words[i] && !place.target; i++) {
		const struct gp_option *option;
		const char *value;

		place.past_options |= ended && i <= cursor;
		if (ended || words[i][0] != '-') {
			place.operands += i < cursor;
			place.target = takes_target ? i : 0;
			continue;
		}
		ended = i != cursor && g_str_equal(words[i], "--");
		option = valued_option(options, words[i], &value);
		if (option && !value && !option->optional && i != cursor && words[i + 1])
			value = words[++i];
		if (!option || !value)
			continue;
		if (g_str_equal(option->name, "pid") || g_str_equal(option->name, "tid"))
			completion->pids = value;
		if ((g_str_equal(option->name, "in") || g_str_equal(option->name, "on")) &&
		    (i < cursor || !completion->point))
			completion->point = value;
		if (i == cursor) {
			place.value_of = option;
			completion->rest = value;
		}
	}
	completion->target = place.target ? words + place.target : NULL;
	return place;
}

static void offer_commands(struct completion *completion, const struct cli_command *const *commands)
{
	for (; *commands; commands++)
		if (*commands != &cli_complete)
			cli_offer(completion, cli_command_word(*commands), (*commands)->summary);
}

/* Returns what the shell should offer: see gateprof-complete(1). */
static char *complete_arguments(struct completion *completion, const struct cli_command *command,
				unsigned cursor)
{
	g_autoptr(GArray) options = options_of(command);
	struct place place = find_place(completion, cursor, options, command->purpose);
	bool offered = true;

	if (place.target && place.target <= cursor)
		return g_strdup_printf("command %u", place.target);
	if (place.value_of) {
		offered = cli_offer_values(completion, command, place.value_of);
	} else if (completion->word[0] == '-' && !place.past_options) {
		for (unsigned i = 0; i < options->len; i++) {
			const struct gp_option *option =
				&g_array_index(options, struct gp_option, i);
			g_autofree char *flag = g_strconcat("--", option->name, NULL);

			cli_offer(completion, flag, option->help);
		}
	} else if (command->topics) {
		offer_commands(completion, command->topics);
	} else {
		offered = cli_offer_operands(completion, command, place.operands);
	}
	return g_strdup(offered ? "words" : "files");
}

static char *complete(struct completion *completion, unsigned cursor)
{
	const struct cli_command *command = cli_find_command(cli_commands, completion->words[1]);

	if (command && command->topics && cursor > 2)
		command = cli_find_command(command->topics, completion->words[2]);
	if (command && cursor > 1)
		return complete_arguments(completion, command, cursor);
	if (cursor == 1)
		offer_commands(completion, cli_commands);
	if (cursor == 1 && completion->word[0] == '-') {
		cli_offer(completion, "--help", "Show the commands");
		cli_offer(completion, "--version", "Show the version");
	}
	return g_strdup("words");
}

/* The word under the cursor may lack its closing quote. */
static char *unquote(const char *typed, bool expand_home)
{
	static const char *const endings[] = { "", "'", "\"" };

	for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
		g_autofree char *closed = g_strconcat(typed, endings[i], NULL);
		g_autofree char *word = g_shell_unquote(closed, NULL);

		if (word && expand_home && g_str_has_prefix(typed, "~/"))
			return g_strconcat(g_get_home_dir(), word + 1, NULL);
		if (word)
			return g_steal_pointer(&word);
	}
	return g_strdup(typed);
}

static void print_completions(char **typed, unsigned cursor)
{
	g_auto(GStrv) words = g_new0(char *, g_strv_length(typed) + 1);
	g_autoptr(GHashTable) offered =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GString) offers = g_string_new(NULL);
	struct completion completion = { words, .offered = offered, .offers = offers };
	g_autofree char *kind = NULL;

	for (unsigned i = 0; typed[i]; i++)
		words[i] = unquote(typed[i], i != cursor);
	completion.word = completion.rest = words[cursor];
	kind = complete(&completion, cursor);
	printf("%s\t%.*s\t%s\n%s", kind, (int)(completion.rest - completion.word), completion.word,
	       completion.rest, offers->str);
}

static int run(int argc, char **argv)
{
	struct gp_error *error;
	guint64 cursor;

	if (argc > 3 && g_ascii_string_to_unsigned(argv[1], 10, 1, argc - 3, &cursor, NULL)) {
		/* A key press must not wait for a download. */
		g_unsetenv("DEBUGINFOD_URLS");
		print_completions(argv + 2, cursor);
		return 0;
	}
	error = cli_parse(&cli_complete, &argc, &argv);
	return cli_fail(error ? error
			      : gp_error_new(GP_ERROR_USAGE, "see 'gateprof complete --help'",
					     "INDEX must be that of a WORD after the first"));
}

const struct cli_command cli_complete = {
	.name = "complete",
	.arguments = "INDEX WORD...",
	.summary = "Complete a command line, for bash and zsh",
	.examples = "  gateprof complete 3 gateprof stat --in sqlite3_st -- sqlite3\n",
	.run = run,
};
