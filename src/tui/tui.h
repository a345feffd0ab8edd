/* The full-screen interface: model/ is what it knows and does, and screen/ how that is shown. */
#pragma once

#include <gateprof/result.h>
#include <gateprof/spec.h>

/* What is left to print once the terminal is given back. Texts are the caller's, to g_free(). */
struct tui_outcome {
	char *results; /* NULL without gates */
	char *command_line;
	int survivor;	 /* the command, where SIGTERM has not ended it; else 0 */
	int exit_status; /* that of a command that ended by itself, else 0; 128 + N for signal N */
};

/* Runs until the user leaves. `table` says how the results are written. */
struct gp_error *tui_run(const struct gp_spec *spec, const struct gp_view_options *table,
			 struct tui_outcome *outcome);
