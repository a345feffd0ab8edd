/* What the parts of `gateprof complete` share. */
#pragma once

#include "../command.h"

struct completion {
	char **words;	    /* without their quotes; words[0] is gateprof */
	const char *word;   /* the one under the cursor */
	const char *rest;   /* the end of it, which an offer replaces */
	char **target;	    /* the command to be measured and its arguments, or NULL */
	const char *object; /* that of `list points`, or NULL */
	const char *pids;   /* the value of -p or -t, or NULL */
	const char *point;  /* that of the last --in or --on before the cursor, or else the first */
	GHashTable *offered;
	GString *offers;
};

/* Does nothing unless `text` starts with `rest`. `description` may be NULL. */
void cli_offer(struct completion *completion, const char *text, const char *description);

/* These return false where the shell should offer files. */
bool cli_offer_values(struct completion *completion, const struct cli_command *command,
		      const struct gp_option *option);
/* `before` counts the words between the command and the cursor that are not options. */
bool cli_offer_operands(struct completion *completion, const struct cli_command *command,
			unsigned before);
