/*
 * A run: one spec, measuring one target.
 *
 *	error = gp_run_start(spec, NULL, &run);
 *	while (!error && !gp_run_done(run))
 *		error = gp_run_step(run, -1);
 *	gp_run_stop(run);
 *	result = gp_run_snapshot(run);
 *	gp_run_close(run);
 *
 * A run installs no signal handler and is not thread-safe. A command that it starts gets the
 * caller's inheritable descriptors, signal mask and ignored signals, and is never killed by it.
 */
#ifndef GATEPROF_RUN_H
#define GATEPROF_RUN_H

#include <gateprof/spec.h>

struct gp_result;
struct gp_run;

struct gp_run_options {
	size_t size;
	/* With `redirect`, these become the command's stdin, stdout and stderr; -1 leaves one. */
	bool redirect;
	int stdio[3];
	/* The command gets a session of its own, and a terminal on its stdout controls it. */
	bool new_session;
	/* The command waits for the first gp_run_step(); closed before that, it never runs. */
	bool hold;
};

/* Looks up every name, attaches, and starts the command. `options` may be NULL. Copies `spec`. */
GP_API struct gp_error *gp_run_start(const struct gp_spec *spec,
				     const struct gp_run_options *options, struct gp_run **out);

/* Readable when gp_run_step() has work. The target may be waiting for that, so call it at once. */
GP_API int gp_run_fd(const struct gp_run *run);
/* Does what work there is, waiting at most `timeout_ms` (-1: no limit) or until a signal. */
GP_API struct gp_error *gp_run_step(struct gp_run *run, int timeout_ms);
/* Whether the target has ended, every gate of an attached run is spent, or it was stopped. */
GP_API bool gp_run_done(const struct gp_run *run);

/* While disabled, no span opens and nothing is counted. */
GP_API void gp_run_enable(struct gp_run *run, bool on);
/*
 * Measures the same live processes with another spec's gates and events, counting from zero.
 * If that spec is refused, the run goes on as it was. The spec's own target is ignored.
 */
GP_API struct gp_error *gp_run_replace(struct gp_run *run, const struct gp_spec *spec);
/*
 * The same, but where the spec differs from the last one only in its gates, those that both have
 * (see gp_spec_gate_id()) keep their counts. With a spec for GP_FOR_TUI, gates on a program's code
 * change in place, and the others miss no span. Otherwise the engine is replaced, and the counts
 * that are kept are marked.
 */
GP_API struct gp_error *gp_run_update(struct gp_run *run, const struct gp_spec *spec);

/*
 * What the user should hear before the run ends: that the probes take more than a tenth of an
 * attached target's CPU time. NULL past the last. It lasts until the gates change.
 */
GP_API const char *gp_run_note(const struct gp_run *run, size_t index);

/* All that was counted so far, for gp_result_free(). */
GP_API struct gp_result *gp_run_snapshot(struct gp_run *run);
/* The same, in half the memory where --by has many keys. No other snapshot may follow it. */
GP_API struct gp_result *gp_run_last_snapshot(struct gp_run *run);

/* The command's process, else the first one attached to; 0 for the whole machine. */
GP_API int gp_run_pid(const struct gp_run *run);
/*
 * The command's exit status, 128 + N for signal N; 125 in place of 0 if a point was never found;
 * -1 while the command runs. With no command it is 0, or that 125.
 */
GP_API int gp_run_exit_status(const struct gp_run *run);

/* Stops counting and completes the run's files, which can fail. Snapshots still work. */
GP_API struct gp_error *gp_run_stop(struct gp_run *run);
/* Detaches and frees, which can take a tenth of a second. A target that still runs, runs on. */
GP_API void gp_run_close(struct gp_run *run);

/* What gp_run_start() would do, as text or JSON: engine, probe sites, encodings, CPUs. */
GP_API struct gp_error *gp_run_describe(const struct gp_spec *spec, bool json, char **out);

#endif
