/* What the commands that measure share: their command line, and seeing a run through to its end. */
#pragma once

#include "../command.h"

#include <gateprof/result.h>
#include <gateprof/run.h>

/* Parses the command's arguments. On --help, prints its help and exits. */
struct gp_error *cli_spec(const struct cli_command *command, char **argv, struct gp_spec **out);

/* Called at an interval while a run goes on. */
struct cli_ticker {
	int64_t interval_ms;
	struct gp_error *(*tick)(void *context, struct gp_run *run);
	void *context;
};

/*
 * Steps a run, best started with `hold`, until it is done or a signal asks gateprof to leave.
 * `ticker` may be NULL. The caller then stops the run, shows it, and calls cli_exit_status().
 * With `says_notes`, what gp_run_note() gives goes to stderr as it comes.
 */
struct gp_error *cli_drive(struct gp_run *run, const struct cli_ticker *ticker, bool says_notes);
/* Whether Ctrl-C, SIGTERM or SIGHUP has come. */
bool cli_interrupted(void);
/* gateprof's exit status. It waits for a command that goes on after Ctrl-C or a 'stop'. */
int cli_exit_status(struct gp_run *run);

/* Does what `stat` does, and returns the exit status. */
int cli_stat_run(const struct gp_spec *spec);
/*
 * Measures once, and hands the result to `finished`. Both return an exit
 * status.
 */
int cli_stat_run_once(const struct gp_spec *spec,
		      int (*finished)(void *context, const struct gp_result *result),
		      void *context);

/* A recording that a command makes for its own use. */
struct cli_recording {
	const char *path;
	uint64_t max_bytes;
	void (*started)(void *context); /* the file has its name */
	int (*finished)(void *context); /* it is whole. Returns an exit status */
	void *context;
};

/* Does what `record` does, and returns the exit status. With `finished`, it prints only errors. */
int cli_record_run(const struct gp_spec *spec, char **argv, const struct cli_recording *recording);
