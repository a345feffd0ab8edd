/* The traffic with the target: what the user wants of it, and the last that it has said. */
#pragma once

#include "model.h"
#include "target.h"

struct tui_session {
	struct tui_worker *runner;
	struct tui_target *target;

	struct tui_setup *setup, *applied; /* as the user wants it; as the target has it */
	unsigned applying;		   /* changes on their way */
	gint newest_change;		   /* atomic: the runner skips any that is older */
	bool deferred;			   /* the running command could not take the last one */

	struct tui_snapshot *snapshot;
	bool refreshing, stale;
	bool starting, started; /* a start is on its way; the first one is over */
	unsigned refresh_timer, warnings_told;

	bool quitting, ends_command;
	struct gp_error *failure; /* that ends the program */
};

struct tui_session *tui_session_new(const struct tui_model_options *options);
/* Ends the runner thread and detaches. The last snapshot is then the final one. */
void tui_session_finish(struct tui_model *model);
void tui_session_free(struct tui_session *session);

/* Asks for a new snapshot. */
void tui_refresh(struct tui_model *model);
/* Hands the edited setup to the target. If that is refused, the edit is undone. */
void tui_apply(struct tui_model *model);
void tui_count_from_zero(struct tui_model *model);
void tui_start(struct tui_model *model);
void tui_signal(struct tui_model *model, int number);
bool tui_command_runs(const struct tui_model *model);

/* A command that measures the same, to free. See save.c. */
char *tui_command_line(const struct tui_model *model, enum gp_purpose purpose);
