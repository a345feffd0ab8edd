/* What the parts of `gateprof complete` share. */
#pragma once

#include "../cli.h"

struct completion {
	char **words;	    /* without their quotes; words[0] is gateprof */
	const char *word;   /* the one under the cursor */
	const char *rest;   /* the end of it, which an offer replaces */
	const char *target; /* the command to be measured, or NULL */
	char **arguments;   /* its arguments, or NULL */
	const char *pids;   /* the value of -p or -t, or NULL */
	GHashTable *offered;
	GString *offers;
};

/* Does nothing unless `text` starts with `rest`. `description` may be NULL. */
void cli_offer(struct completion *completion, const char *text, const char *description);

/* Offers the values of an option, whose argument is called `argument` in help. False: files. */
bool cli_offer_values(struct completion *completion, const char *option, const char *argument);
