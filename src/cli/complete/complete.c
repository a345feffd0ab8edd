/*
 * `gateprof complete INDEX WORD...`, for the shells. Commands and options are read from --help, so
 * that they are never listed twice.
 */
#include "complete.h"

#include <stdio.h>
#include <string.h>

extern const struct cli_command cli_complete;

struct option {
	char letter;
	char *name, *argument, *help; /* `argument` is "" for a flag */
	bool optional;
};

/* Where the cursor stands in the command line. */
struct place {
	const struct option *value_of;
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

/* The matches of `pattern` in the help of a command and its topic, either of which may be NULL. */
static GPtrArray *search_help(const char *command, const char *topic, const char *pattern)
{
	const char *argv[5] = { "/proc/self/exe", command, topic };
	g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
	GPtrArray *found = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
	g_autoptr(GMatchInfo) match = NULL;
	g_autofree char *help = NULL;

	argv[g_strv_length((char **)argv)] = "--help";
	if (!g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &help,
			  NULL, NULL, NULL))
		return found;
	for (g_regex_match(regex, help, 0, &match); g_match_info_matches(match);
	     g_match_info_next(match, NULL))
		g_ptr_array_add(found, g_match_info_fetch_all(match));
	return found;
}

/* Its strings are those of `rows`. */
static GArray *read_options(const GPtrArray *rows)
{
	GArray *options = g_array_new(FALSE, FALSE, sizeof(struct option));

	for (unsigned i = 0; i < rows->len; i++) {
		char **row = rows->pdata[i];
		struct option option = { row[1][0], row[2], row[4], row[5], row[3][0] == '[' };

		g_array_append_val(options, option);
	}
	return options;
}

/* The option in `word` that takes a value, or NULL. `*value` is NULL unless the word holds it. */
static const struct option *valued_option(const GArray *options, const char *word,
					  const char **value)
{
	const struct option *all = (const struct option *)options->data;
	size_t length = strcspn(word, "=");

	for (const char *letter = word + 1; word[1] != '-' && *letter; letter++)
		for (unsigned i = 0; i < options->len; i++)
			if (all[i].letter == *letter && *all[i].argument) {
				*value = letter[1] ? letter + 1 : NULL;
				return &all[i];
			}
	*value = word[length] ? word + length + 1 : NULL;
	for (unsigned i = 0; i < options->len; i++)
		if (*all[i].argument && strlen(all[i].name) == length &&
		    strncmp(all[i].name, word, length) == 0)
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
		const struct option *option;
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
		if (g_str_equal(option->name, "--pid") || g_str_equal(option->name, "--tid"))
			completion->pids = value;
		if (i == cursor) {
			place.value_of = option;
			completion->rest = value;
		}
	}
	completion->target = place.target ? words[place.target] : NULL;
	completion->arguments = place.target ? words + place.target + 1 : NULL;
	return place;
}

static char *complete_list(struct completion *completion, unsigned operands)
{
	const char *topic = completion->words[2];

	if (operands == 0) {
		cli_offer_values(completion, "list", "");
	} else if (g_str_equal(topic, "events")) {
		cli_offer_values(completion, "--event", "");
	} else if (g_str_equal(topic, "regs")) {
		cli_offer_values(completion, "regs", "");
	} else if (operands == 2) {
		completion->target = completion->words[3];
		cli_offer_values(completion, "", "POINT");
	} else {
		return g_strdup("files");
	}
	return g_strdup("words");
}

/* Returns what the shell should offer: see gateprof-complete(1). */
static char *complete_arguments(struct completion *completion, const char *command, unsigned cursor)
{
	bool lists = g_str_equal(command, "list");
	g_autoptr(GPtrArray) usage = search_help(command, NULL, "^Usage:.* \\[COMMAND ");
	g_autoptr(GPtrArray) rows =
		search_help(command, lists && cursor > 2 ? completion->words[2] : NULL,
			    "^ +(?:-(\\w), )?(--[\\w-]+)(\\[=|=| (?! )|)(\\S*)\\s+(.*)");
	g_autoptr(GArray) options = read_options(rows);
	struct place place = find_place(completion, cursor, options, usage->len > 0);

	if (place.target && place.target <= cursor)
		return g_strdup_printf("command %u", place.target);
	if (place.value_of)
		return g_strdup(
			cli_offer_values(completion, place.value_of->name, place.value_of->argument)
				? "words"
				: "files");
	if (completion->word[0] != '-' || place.past_options)
		return lists ? complete_list(completion, place.operands) : g_strdup("files");
	for (unsigned i = 0; i < options->len; i++)
		cli_offer(completion, g_array_index(options, struct option, i).name,
			  g_array_index(options, struct option, i).help);
	return g_strdup("words");
}

static char *complete(struct completion *completion, unsigned cursor)
{
	g_autoptr(GPtrArray) commands = search_help(NULL, NULL, "^  (?!gateprof)([a-z]+) +(.*)");

	for (unsigned i = 0; i < commands->len; i++) {
		char **row = commands->pdata[i];

		if (g_str_equal(row[1], cli_complete.name))
			continue;
		if (cursor == 1)
			cli_offer(completion, row[1], row[2]);
		else if (g_strcmp0(row[1], completion->words[1]) == 0)
			return complete_arguments(completion, row[1], cursor);
	}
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
	error = cli_parse(&cli_complete, (const GOptionEntry[]){ { NULL } }, &argc, &argv);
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
