/*
 * Where the numbers come from: a run that samples and counts at once, or a recording. Unless a
 * comment says otherwise, a function is for one worker's thread, whose main context steps the run.
 */
#pragma once

#include "setup.h"
#include "snapshot.h"

struct tui_target;

/* `stdio` is what a command gets. For any thread. */
struct tui_target *tui_target_new(const int stdio[3]);
/* Once the worker has ended. A command that still runs, runs on. */
void tui_target_free(struct tui_target *target);

/* A new start drops the last one's numbers. */
struct gp_error *tui_target_start(struct tui_target *target, const struct tui_setup *setup);
/*
 * Changes a running target's gates and events. For one that has ended, only checks them. Where only
 * a new start could have them, `deferred` gets the reason, to free.
 */
struct gp_error *tui_target_change(struct tui_target *target, const struct tui_setup *setup,
				   bool from_zero, char **deferred);

/* Whether it is being measured. If so, `pid` gets what gp_run_pid() gives. */
bool tui_target_runs(const struct tui_target *target, int *pid);
/* Rewinds a file on the command's stdin, and gives what a new run of the command is started with.
 */
const struct gp_run_options *tui_target_rewind(struct tui_target *target);

/* Lets the worker's other jobs run meanwhile, so that the profile can be seen growing. */
struct gp_error *tui_target_read(struct tui_target *target, const char *path);
/* Cuts the reading short. For any thread. */
void tui_target_interrupt(struct tui_target *target);

struct tui_snapshot *tui_target_snapshot(struct tui_target *target, const struct tui_query *query);
/* Once the worker has ended: stops counting, and takes a last one. */
struct tui_snapshot *tui_target_finish(struct tui_target *target, const struct tui_query *query);
void tui_target_forget_samples(struct tui_target *target);
struct gp_error *tui_target_save(struct tui_target *target, const char *path);
/* A descriptor of the recording so far, to close; or -1. */
int tui_target_open_recording(const struct tui_target *target);
/* Signals the process group of a command that still runs. */
void tui_target_signal(struct tui_target *target, int number);
