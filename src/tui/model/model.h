/*
 * All that the interface shows and remembers. Keys change it (keys.h) and the screen reads it.
 * Each part has a header of its own, and a file sees inside only the parts that it includes.
 *
 *	main thread      the model, keys and drawing; never waits for anything
 *	runner thread    the target (target.h): stepping the run, changing gates, snapshots
 *	reader thread    the code (code.h): symbol tables, searches, listings, the list of events
 *
 * The threads share no data but one counter. A job carries copies there, and its answer back.
 */
#pragma once

#include "worker.h"

/* Nothing here changes after tui_model_new(). */
struct tui_model {
	struct tui_session *session;
	struct tui_browser *browser;
	struct tui_profile *profile;
	struct tui_symbol_search *symbols;
	struct tui_gates *gates;
	struct tui_event_picker *picker;
	struct tui_dialog *dialog;
	struct tui_output *output;
	struct tui_why *why;
	struct tui_tree *tree;
	struct tui_worker *reader;
	struct tui_code *code;

	char *input;	     /* the recording that is browsed, or NULL */
	char *save_path;     /* where a recording is offered to go */
	char *stdin_path;    /* a file that the command reads, or NULL */
	const char *program; /* the object whose functions need no prefix; interned, or NULL */
	bool stdin_is_pipe;
	int keyboard_fd; /* what is written here, the command reads; or -1 */
	void (*changed)(void *context);
	void *context;
};

struct tui_model_options {
	const struct gp_spec *spec;
	int stdio[3], keyboard_fd;
	/* Called when something other than a key has changed the model. */
	void (*changed)(void *context);
	void *context;
};

struct tui_model *tui_model_new(const struct tui_model_options *options);
/* After tui_session_finish(). */
void tui_model_free(struct tui_model *model);
