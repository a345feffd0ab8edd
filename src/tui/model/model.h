/*
 * All that the interface shows and remembers. Keys change it (keys.h) and the screen reads it.
 *
 *	main thread      the model, keys and drawing; never waits for anything
 *	runner thread    the target (target.h): stepping the run, attaching gates, snapshots
 *	reader thread    the code (code.h): symbol tables, searches, listings, checks; the list of
 *events
 *
 * The threads share no data but one counter. A job carries copies there, and its answer back.
 */
#pragma once

#include "listing.h"
#include "output.h"
#include "target.h"
#include "worker.h"

enum tui_view {
	TUI_FUNCTIONS,
	TUI_CALLS,
	TUI_LISTING,
	TUI_GATES,
	TUI_OUTPUT,
	/* These cover one of the above until they are left. */
	TUI_EVENTS,
	TUI_COMMAND,
	TUI_HELP,
	TUI_LEAVING,
	TUI_VIEWS,
	TUI_TABS = TUI_EVENTS,
};

struct tui_cursor {
	int at, top;
};

struct tui_model;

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

/* A row of the Gates view. A glob is one gate of the setup, and has a row for each match. */
struct tui_gate_row {
	const char *name;	  /* interned */
	int gate;		  /* in the setup, or -1 */
	const struct gp_row *row; /* NULL until it is measured */
	uint64_t recorded_spans;
	bool recorded;
};

struct tui_event {
	const char *name, *source, *description, *unavailable; /* interned */
};

/* Somewhere to come back to. */
struct tui_place {
	enum tui_view view;
	struct tui_function function; /* in a listing, its address is the cursor's */
	int rows_above;
};

struct tui_model {
	struct tui_worker *runner, *reader;
	struct tui_target *target;
	struct tui_code *code;

	/* Fixed at the start. */
	char *input;	     /* the recording that is browsed, or NULL */
	char *save_path;     /* where a recording is offered to go */
	char *stdin_path;    /* a file that the command reads, or NULL */
	const char *program; /* the object whose functions need no prefix; interned, or NULL */
	bool stdin_is_pipe;
	int keyboard_fd; /* what is written here, the command reads; or -1 */
	void (*changed)(void *context);
	void *context;

	struct tui_setup *setup, *applied; /* as the user wants it; as the target has it */
	unsigned applying;		   /* changes on their way */
	gint newest_change;		   /* atomic: the runner skips any that is older */
	bool deferred;			   /* the running command could not take the last one */
	const char *on, *off;		   /* half of a gate; interned */
	GPtrArray *narrowed;		   /* gates' names, the one in force last */

	struct tui_snapshot *snapshot;
	bool refreshing, stale;
	bool starting, started; /* a start is on its way; the first one is over */
	unsigned refresh_timer, event;
	unsigned warnings_told;

	enum tui_view view, covered;
	struct tui_cursor cursors[TUI_VIEWS];
	int page;	 /* rows that the view has room for; the screen sets it */
	int text_length; /* rows of a view that is only text; likewise */
	GArray *history; /* struct tui_place */

	GArray *functions; /* struct tui_entry: the profile, then other matches of the search */
	bool by_total;
	char *search;
	bool searching, search_stale;
	GArray *matches; /* struct tui_function, best first */
	unsigned match_count, loading;

	struct tui_function focus;
	GArray *calls; /* struct tui_entry: callers, the focus at `centre`, callees */
	int centre;

	struct tui_listing *listing;
	enum tui_mode mode;
	unsigned opening;	/* the newest request for a listing */
	const char *awaited;	/* its function's name, until it has come */
	const char *unreadable; /* that of the last one that failed */
	bool seeks_heat;	/* the cursor goes to the hottest line once that is known */
	char *listing_search;
	int shift; /* columns of code that are scrolled out to the left */

	GArray *gate_rows; /* struct tui_gate_row */
	const char *gate;  /* the name of the selected one */
	int histogram;	   /* which of its events has the histogram, modulo their number */

	GArray *events, *event_rows; /* struct tui_event: all; those that match */
	GPtrArray *chosen;	     /* interned names */
	bool chosen_changed;

	struct tui_output output;
	bool output_scrolled;

	struct tui_prompt prompt;
	char *message;
	bool message_is_refusal;

	bool suspending, repainting; /* for the screen to do, and to clear */
	bool quitting, ends_command;
	struct gp_error *failure; /* that ends the program */
};

struct tui_model_options {
	const struct gp_spec *spec;
	int stdio[3], keyboard_fd;
	/* Called when something other than a key has changed the model. */
	void (*changed)(void *context);
	void *context;
};

/* model.c: life, and the traffic with the target. */

struct tui_model *tui_model_new(const struct tui_model_options *options);
/* Ends the threads and detaches. The last snapshot is then the final one. */
void tui_model_finish(struct tui_model *model);
void tui_model_free(struct tui_model *model);

/* Asks for a new snapshot. */
void tui_refresh(struct tui_model *model);
/* Hands the edited `model->setup` to the target. If that is refused, the edit is undone. */
void tui_apply(struct tui_model *model);
void tui_start(struct tui_model *model);
void tui_signal(struct tui_model *model, int number);
bool tui_command_runs(const struct tui_model *model);
/* The gate that the profile is narrowed to, or NULL. */
const char *tui_narrowed(const struct tui_model *model);

/* Each lasts until the next key. A refusal is shown at the cursor. */
void tui_say(struct tui_model *model, const char *format, ...) G_GNUC_PRINTF(2, 3);
void tui_refuse(struct tui_model *model, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Frees the error. */
void tui_refuse_with(struct tui_model *model, struct gp_error *error);

/* search.c: every symbol. */

enum tui_rank {
	TUI_EXACT,
	TUI_PREFIX,
	TUI_WITHIN,
	TUI_NO_MATCH
};

/* NULL where the text has none. */
char **tui_search_words(const char *text);
enum tui_rank tui_rank(const struct tui_function *function, char **words);
/* These two return at once; `matches` follows. */
void tui_load_symbols(struct tui_model *model);
void tui_find_matches(struct tui_model *model);

/* functions.c: the list of functions, and callers and callees. */

void tui_list_functions(struct tui_model *model);
void tui_search_functions(struct tui_model *model, const char *text);
/* The function that the cursor is on or in, or NULL. */
const struct tui_function *tui_current_function(const struct tui_model *model);

/* browse.c: moving about. */

int tui_view_length(const struct tui_model *model);
void tui_move_to(struct tui_model *model, int row);
void tui_show(struct tui_model *model, enum tui_view view);
void tui_update_listing(struct tui_model *model);

/* gates.c: placing gates. */

void tui_list_gates(struct tui_model *model);
/* NULL where there is none. */
const struct tui_gate_row *tui_selected_gate(const struct tui_model *model);
/* The function as a point, interned; NULL if it cannot be one. */
const char *tui_function_point(const struct tui_model *model, const struct tui_function *function);

/* prompt.c: a line of text being typed. */

void tui_ask(struct tui_model *model, struct tui_prompt prompt, const char *text);
/* Whether the prompt took the key. */
bool tui_prompt_key(struct tui_model *model, const char *key);

/* takeaway.c */

/* A command that measures the same, to free. */
char *tui_command_line(const struct tui_model *model, enum gp_purpose purpose);
