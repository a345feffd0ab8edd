/* Moving about: the view in front, the cursors, and the listing that is open. */
#pragma once

#include "listing.h"
#include "model.h"

enum tui_view {
	TUI_FUNCTIONS,
	TUI_CALLS,
	TUI_LISTING,
	TUI_GATES,
	TUI_OUTPUT,
	/* These cover one of the above until they are left. */
	TUI_EVENTS,
	TUI_COMMAND,
	TUI_WHY,
	TUI_TREE,
	TUI_HELP,
	TUI_LEAVING,
	TUI_VIEWS,
	TUI_TABS = TUI_EVENTS,
};

struct tui_cursor {
	int at, top;
};

struct tui_browser {
	enum tui_view view, covered;
	struct tui_cursor cursors[TUI_VIEWS];
	int page;	 /* rows that the view has room for; the screen sets it */
	int text_length; /* rows of a view that is only text; likewise */
	GArray *history; /* places to come back to */
	bool output_scrolled;
	bool suspending, repainting; /* for the screen to do, and to clear */

	struct tui_listing *listing;
	enum tui_mode mode;
	unsigned opening;	/* the newest request for a listing */
	const char *awaited;	/* its function's name, until it has come */
	const char *unreadable; /* that of the last one that failed */
	bool seeks_heat;	/* the cursor goes to the hottest line once that is known */
	char *listing_search;
	int shift; /* columns of code that are scrolled out to the left */
};

struct tui_browser *tui_browser_new(void);
void tui_browser_free(struct tui_browser *browser);

int tui_view_length(const struct tui_model *model);
void tui_move_to(struct tui_model *model, int row);
void tui_show(struct tui_model *model, enum tui_view view);
void tui_update_listing(struct tui_model *model);
