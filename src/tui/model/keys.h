/*
 * Every key, from which the legend and the help are made too. A key is known by its name: a
 * character, "^D", or "Enter", "Esc", "Tab", "BackTab", "Space", "Backspace", "Delete", "Up",
 * "Down", "Left", "Right", "PgUp", "PgDn", "Home", "End", "F1", "WheelUp" or "WheelDown".
 */
#pragma once

#include "actions.h"

struct tui_key {
	const char *section;
	const char *names; /* separated by spaces; the legend shows the first */
	unsigned views;	   /* a bit for each view that it works in */
	tui_action_fn *action;
	int argument;
	const char *help;   /* NULL where the row before it tells of both */
	const char *legend; /* NULL for a key that is only in the help */
	unsigned legend_views;
	bool (*offered)(const struct tui_model *model); /* by the legend now; NULL for always */
};

/* NULL past the last. */
const struct tui_key *tui_key_at(size_t index);
bool tui_key_in_legend(const struct tui_model *model, const struct tui_key *key);
/* The first name of the key that does this, to free. */
char *tui_key_for(tui_action_fn *action, int argument);

void tui_press(struct tui_model *model, const char *name);
/* A click on a row of the view: it selects the row, or opens the one that was selected. */
void tui_click(struct tui_model *model, int row);
