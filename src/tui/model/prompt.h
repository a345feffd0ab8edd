/* The dialogue with the user: a line of text being typed, and the last thing that was said. */
#pragma once

#include "model.h"

struct tui_prompt {
	const char *label; /* NULL while nothing is asked */
	const char *hint;
	const char *enter, *escape; /* what the legend says of those keys; NULL for the usual */
	int subject;		    /* for `accept` */
	bool verbatim;		    /* spaces around the text are kept */
	GString *text;
	size_t caret;
	/* `change` follows each edit, and gets "" if the prompt is cancelled. It may be NULL. */
	void (*change)(struct tui_model *model, const char *text);
	void (*accept)(struct tui_model *model, const char *text);
};

struct tui_dialog {
	struct tui_prompt prompt;
	char *message;
	bool message_is_refusal;
};

struct tui_dialog *tui_dialog_new(void);
void tui_dialog_free(struct tui_dialog *dialog);

void tui_ask(struct tui_model *model, struct tui_prompt prompt, const char *text);
/* Whether the prompt took the key. */
bool tui_prompt_key(struct tui_model *model, const char *key);

/* Each lasts until the next key. A refusal is shown at the cursor. */
void tui_say(struct tui_model *model, const char *format, ...) G_GNUC_PRINTF(2, 3);
void tui_refuse(struct tui_model *model, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Frees the error. */
void tui_refuse_with(struct tui_model *model, struct gp_error *error);
