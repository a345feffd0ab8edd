/* The table of commands, from which help, parsing and completion all work. */
#pragma once

#include <gateprof/spec.h>
#include <glib.h>

enum {
	CLI_FAILED = 125,
	CLI_CANNOT_EXECUTE = 126,
	CLI_NO_COMMAND = 127
};

struct cli_command {
	const char *name;      /* a topic's has two words: "list events" */
	const char *arguments; /* for the usage line */
	const char *summary;
	const char *examples;
	/* argv[0] is the last word of its name. Returns the exit status. */
	int (*run)(int argc, char **argv);

	/* It has at most one of these three. */
	enum gp_purpose purpose; /* it measures, with the options of gp_option_at() */
	const GOptionEntry *options;
	const struct cli_command *const *topics; /* ended by NULL */

	/* For completion: the words that its own `option` takes, NULL past the last. Optional. */
	const char *(*keyword)(const char *option, size_t index);
};

#define COMMAND(name) extern const struct cli_command cli_##name;
#include "commands.def"
#undef COMMAND

extern const struct cli_command cli_list_events, cli_list_metrics, cli_list_points, cli_list_regs;

/* In the order of --help, and ended by NULL. */
extern const struct cli_command *const cli_commands[];

/* The word that selects it among its siblings. */
const char *cli_command_word(const struct cli_command *command);
/* The one of `commands` that `word` selects, or NULL. */
const struct cli_command *cli_find_command(const struct cli_command *const *commands,
					   const char *word);

/* Takes the command's `options` out of argv. On --help, prints its help and exits. */
struct gp_error *cli_parse(const struct cli_command *command, int *argc, char ***argv);

/* Prints and frees the error, and returns the exit status that goes with it. */
int cli_fail(struct gp_error *error);
/* From here on, each download from debuginfod has a line on standard error. */
void cli_show_downloads(void);
/* Prints "gateprof: " and one line to stderr, made safe for a terminal. */
void cli_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
