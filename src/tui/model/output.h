/* What the target wrote, as lines. Escape sequences are dropped, so it cannot draw anything. */
#pragma once

#include "common.h"

#define TUI_OUTPUT_LINES 10000

struct tui_output {
	GString *ring[TUI_OUTPUT_LINES];
	uint64_t ended; /* lines so far; the next one is being written */
	enum {
		TUI_IN_TEXT,
		TUI_AFTER_RETURN,
		TUI_AFTER_ESCAPE,
		TUI_IN_CONTROL,
		TUI_IN_STRING,
	} state;
};

void tui_output_clear(struct tui_output *output);
void tui_output_add(struct tui_output *output, const char *bytes, size_t size);
/* How many lines are kept, and one of them, oldest first. */
int tui_output_length(const struct tui_output *output);
const char *tui_output_line(const struct tui_output *output, int index);
