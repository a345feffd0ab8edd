/* The list that events are picked from. */
#pragma once

#include "model.h"

struct tui_event {
	const char *name, *source, *description, *unavailable; /* interned */
};

struct tui_event_picker {
	GArray *events, *rows; /* struct tui_event: all, once loaded; those that match */
	GPtrArray *chosen;     /* interned names */
	bool chosen_changed;
};

struct tui_event_picker *tui_event_picker_new(void);
void tui_event_picker_free(struct tui_event_picker *picker);
