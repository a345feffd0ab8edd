/* A run's life: the target starts or is attached to, is measured, and ends. */
#include "run/run.h"

#include "linux/proc.h"
#include "plan/target.h"
#include "run/child.h"
#include "run/collect.h"
#include "run/control.h"
#include "run/measurement.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	TICK_MS = 50, /* how soon an attached run notices spent gates and ended threads */
	POINT_NEVER_FOUND = 125,
};

struct gp_run {
	struct gp_spec *spec; /* as it was started, which fixes the target */
	struct gp_run_options options;
	struct gp_loop loop;
	struct gp_measurement *measurement;
	struct gp_control *control;
	GPtrArray *notes; /* struct gp_note: the commands of --control that were refused */
	struct gp_child child;
	unsigned live_processes; /* of -p */
	bool begun, done;
};

struct gp_error *gp_run_new(const struct gp_spec *spec, const struct gp_run_options *options,
			    struct gp_run **out)
{
	g_autoptr(gp_plan) plan = NULL;
	g_autoptr(gp_result) trial = NULL;
	struct gp_run *run;
	struct gp_error *error;

	gp_raise_file_limit();
	GP_TRY(gp_plan_new(spec, &plan));
	trial = gp_result_for(plan, "", NULL);
	GP_TRY(gp_result_add_metrics(trial, spec));
	run = g_new0(struct gp_run, 1);
	run->spec = gp_spec_copy(spec, spec->purpose);
	if (options)
		memcpy(&run->options, options, MIN(options->size, sizeof(*options)));
	run->measurement = gp_measurement_new(g_steal_pointer(&plan), &run->loop);
	error = gp_loop_init(&run->loop);
	if (error)
		gp_run_close(run);
	else
		*out = run;
	return error;
}

void gp_run_close(struct gp_run *run)
{
	if (!run)
		return;
	/* First, so that a command that was held is not run by the closing of anything else. */
	gp_child_clear(&run->child);
	gp_measurement_free(run->measurement);
	gp_control_free(run->control);
	gp_loop_clear(&run->loop);
	g_clear_pointer(&run->notes, g_ptr_array_unref);
	gp_spec_free(run->spec);
	g_free(run);
}

static struct gp_error *finish(struct gp_run *run)
{
	run->done = true;
	return gp_engines_stop(gp_run_engines(run));
}

static struct gp_error *command_ended(void *context, int fd)
{
	struct gp_run *run = context;
	/* Before it is reaped, while /proc still knows it and no other process can have its id. */
	g_autoptr(gp_error) error = finish(run);

	gp_loop_unwatch(&run->loop, fd);
	GP_TRY(gp_child_reap(&run->child, run->spec->command[0]));
	return g_steal_pointer(&error);
}

static struct gp_error *tick(void *context, int fd)
{
	struct gp_run *run = context;
	const struct gp_plan *plan = gp_run_plan(run);
	bool lives = run->live_processes || plan->target.machine;

	for (unsigned i = 0; !lives && i < plan->target.tids->len; i++)
		lives = gp_proc_thread_lives(g_array_index(plan->target.tids, pid_t, i));
	/* In the TUI, more gates may follow those that are spent. */
	if (!lives || (plan->gates->len && run->spec->purpose != GP_FOR_TUI &&
		       gp_engines_spent(gp_run_engines(run))))
		return finish(run);
	return NULL;
}

static struct gp_error *process_ended(void *context, int fd)
{
	struct gp_run *run = context;

	gp_loop_unwatch(&run->loop, fd);
	run->live_processes--;
	return tick(run, -1);
}

/* With no command to end it, a run lasts as long as the tasks that it is attached to. */
static struct gp_error *watch_tasks(struct gp_run *run)
{
	const GArray *pids = gp_run_plan(run)->target.pids;

	for (unsigned i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		int fd = (int)syscall(SYS_pidfd_open, pid, 0);

		if (fd < 0 && errno == ESRCH)
			continue;
		if (fd < 0)
			return gp_error_errno(errno, NULL, "cannot watch process %d", pid);
		GP_TRY(gp_loop_adopt(&run->loop, fd, process_ended, run));
		run->live_processes++;
	}
	return gp_loop_timer(&run->loop, TICK_MS, true, tick, run);
}

static struct gp_error *obey(void *context, const char *command)
{
	struct gp_run *run = context;
	struct gp_error *error = NULL;

	if (g_ascii_strcasecmp(command, "enable") == 0)
		gp_run_enable(run, true);
	else if (g_ascii_strcasecmp(command, "disable") == 0)
		gp_run_enable(run, false);
	else if (g_ascii_strcasecmp(command, "stop") == 0)
		error = finish(run);
	else if (g_ascii_strcasecmp(command, "ping") != 0)
		error = gp_listeners_control(gp_measurement_listeners(run->measurement), command);
	if (error) {
		g_autofree char *note = g_strdup_printf("--control refused '%.200s': %s", command,
							gp_error_message(error));

		gp_notes_add(&run->notes, GP_NOTE_OTHER, note);
	}
	return error;
}

static struct gp_error *delay_over(void *context, int fd)
{
	gp_run_enable(context, true);
	return NULL;
}

static struct gp_error *fork_command(struct gp_run *run)
{
	const struct gp_target *target = &gp_run_plan(run)->target;
	g_auto(GStrv) environment = g_get_environ();

	if (gp_target_is_command(target))
		gp_engines_prepare(gp_run_engines(run), &environment);
	GP_TRY(gp_child_fork(&run->child, target->program, target->command, environment,
			     &run->options));
	return gp_loop_watch(&run->loop, run->child.pidfd, command_ended, run);
}

static struct gp_error *let_go(struct gp_run *run)
{
	if (run->spec->delay_ms > 0)
		GP_TRY(gp_loop_timer(&run->loop, run->spec->delay_ms, false, delay_over, run));
	run->begun = true;
	gp_engines_start(gp_run_engines(run));
	gp_child_release(&run->child);
	return NULL;
}

struct gp_error *gp_run_begin(struct gp_run *run)
{
	const struct gp_target *target = &gp_run_plan(run)->target;

	if (run->spec->dry_run)
		return gp_error_new(GP_ERROR_USAGE, "see gp_run_describe()",
				    "a spec with --dry-run cannot be started");
	if (run->spec->control)
		GP_TRY(gp_control_open(run->spec->control, &run->loop, obey, run, &run->control));
	GP_TRY(gp_measurement_open(run->measurement, run));
	GP_TRY(target->command ? fork_command(run) : watch_tasks(run));
	GP_TRY(gp_measurement_attach(run->measurement,
				     gp_target_is_command(target) ? run->child.pid : 0));
	return run->options.hold ? NULL : let_go(run);
}

struct gp_error *gp_run_start(const struct gp_spec *spec, const struct gp_run_options *options,
			      struct gp_run **out)
{
	struct gp_run *run = NULL;
	struct gp_error *error;

	GP_TRY(gp_run_new(spec, options, &run));
	error = gp_run_begin(run);
	if (error)
		gp_run_close(run);
	else
		*out = run;
	return error;
}

struct gp_error *gp_run_dry(struct gp_run *run, bool json, char **out)
{
	return gp_measurement_describe(run->measurement, run, json, out);
}

struct gp_error *gp_run_describe(const struct gp_spec *spec, bool json, char **out)
{
	g_autoptr(gp_spec) dry = gp_spec_copy(spec, spec->purpose);
	struct gp_run *run = NULL;
	struct gp_error *error;

	if (!dry->dry_run)
		gp_error_free(gp_spec_set(dry, "dry-run", NULL));
	GP_TRY(gp_run_new(dry, NULL, &run));
	error = gp_run_dry(run, json, out);
	gp_run_close(run);
	return error;
}

struct gp_error *gp_run_step(struct gp_run *run, int timeout_ms)
{
	if (!run->begun)
		GP_TRY(let_go(run));
	GP_TRY(gp_loop_step(&run->loop, timeout_ms));
	return gp_measurement_service(run->measurement);
}

struct gp_error *gp_run_stop(struct gp_run *run)
{
	run->done = true;
	return gp_measurement_stop(run->measurement);
}

static struct gp_error *set_ids(struct gp_spec *spec, const char *option, const GArray *ids)
{
	g_autoptr(GString) list = g_string_new(NULL);

	for (unsigned i = 0; i < ids->len; i++)
		g_string_append_printf(list, "%d,", g_array_index(ids, int, i));
	return ids->len ? gp_spec_set(spec, option, list->str) : NULL;
}

/* Points a spec at what is alive of the run's target. */
static struct gp_error *retarget(const struct gp_run *run, struct gp_spec *spec)
{
	static const char *const replaced[] = {
		"pid", "tid", "all-cpus", "cpu", "cgroup", "delay"
	};
	const struct gp_target *target = &gp_run_plan(run)->target;
	g_autoptr(GArray) pids = g_array_copy(target->pids);
	g_autoptr(GArray) tids = g_array_copy(target->tids);

	for (size_t i = 0; i < G_N_ELEMENTS(replaced); i++)
		gp_spec_unset(spec, replaced[i]);
	gp_spec_set_command(spec, NULL);
	if (target->cgroup)
		GP_TRY(gp_spec_set(spec, "cgroup", target->cgroup));
	if (target->machine)
		return run->spec->cpus->len ? set_ids(spec, "cpu", run->spec->cpus)
					    : gp_spec_set(spec, "all-cpus", NULL);
	if (gp_target_is_command(target))
		g_array_append_val(pids, run->child.pid);
	gp_proc_update_processes(pids, target->inherit);
	for (unsigned i = tids->len; i-- > 0;)
		if (!gp_proc_thread_lives(g_array_index(tids, pid_t, i)))
			g_array_remove_index(tids, i);
	if (!pids->len && !tids->len)
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "the target has ended");
	GP_TRY(set_ids(spec, "pid", pids));
	return set_ids(spec, "tid", tids);
}

/* Starts run->measurement beside the `old` one, which is untouched if that fails. */
static struct gp_error *succeed(struct gp_run *run, const struct gp_measurement *old)
{
	g_autoptr(gp_result) trial = gp_result_for(gp_run_plan(run), "", NULL);

	GP_TRY(gp_result_add_metrics(trial, gp_run_plan(run)->spec));
	GP_TRY(gp_listeners_replace(gp_measurement_listeners(old), run));
	GP_TRY(gp_measurement_open(run->measurement, run));
	GP_TRY(gp_measurement_attach(run->measurement, 0));
	gp_engines_start(gp_run_engines(run));
	return NULL;
}

struct gp_error *gp_run_replace(struct gp_run *run, const struct gp_spec *spec)
{
	g_autoptr(gp_spec) attached = gp_spec_copy(spec, spec->purpose);
	g_autoptr(gp_measurement) retired = NULL;
	struct gp_measurement *old = run->measurement;
	struct gp_plan *plan = NULL;
	struct gp_error *error;

	if (run->done || !run->begun)
		return gp_error_new(GP_ERROR_USAGE, NULL, "the target is not being measured");
	/* A uprobe would step through the file's instruction, into the middle of a patch. */
	if (gp_engines_find(gp_run_engines(run), &gp_inline_engine))
		return gp_error_new(
			GP_ERROR_UNSUPPORTED, "run the command again with the new gates",
			"the inline engine cannot change the gates of a running target");
	GP_TRY(retarget(run, attached));
	GP_TRY(gp_plan_new(attached, &plan));
	run->measurement = gp_measurement_new(plan, &run->loop);
	error = succeed(run, old);
	retired = run->measurement;
	run->measurement = old;
	if (error)
		return error;
	/* The old listeners stop while the run is still theirs. */
	error = gp_measurement_stop(old);
	run->measurement = retired;
	retired = old;
	return error ? error : gp_measurement_retire(old);
}

static bool lacks_a_point(const struct gp_plan *plan)
{
	for (unsigned i = 0; i < plan->gates->len; i++)
		if (!((const struct gp_gate *)plan->gates->pdata[i])->resolved)
			return true;
	return false;
}

int gp_run_exit_status(const struct gp_run *run)
{
	if (run->child.exit_status)
		return run->child.exit_status;
	return lacks_a_point(gp_run_plan(run)) ? POINT_NEVER_FOUND : 0;
}

struct gp_tally *gp_run_tally(struct gp_run *run)
{
	struct gp_tally *tally = gp_tally_new();

	gp_engines_snapshot(gp_run_engines(run), tally);
	for (unsigned i = 0; gp_notes_text(run->notes, i); i++)
		gp_tally_note(tally, GP_WHOLE, "%s", gp_notes_text(run->notes, i));
	return tally;
}

struct gp_result *gp_run_snapshot(struct gp_run *run)
{
	g_autoptr(gp_tally) tally = gp_run_tally(run);
	struct gp_result *result =
		gp_measurement_result(run->measurement, tally, run->spec->command);

	result->exited = run->child.pid && run->child.exit_status >= 0;
	result->exit_status = result->exited ? run->child.exit_status : 0;
	return result;
}

int gp_run_pid(const struct gp_run *run)
{
	const struct gp_spec *spec = run->spec;

	if (spec->pids->len || spec->tids->len)
		return g_array_index(spec->pids->len ? spec->pids : spec->tids, int, 0);
	return run->child.pid;
}

int gp_run_fd(const struct gp_run *run)
{
	return run->loop.epoll;
}

bool gp_run_done(const struct gp_run *run)
{
	return run->done;
}

void gp_run_enable(struct gp_run *run, bool on)
{
	gp_measurement_enable(run->measurement, on);
}

void gp_run_spent(struct gp_run *run)
{
	run->done |= !run->child.pid;
}

void gp_run_listen(struct gp_run *run, const struct gp_listener *listener, void *context)
{
	gp_listeners_add(gp_measurement_listeners(run->measurement), listener, context);
}

struct gp_error *gp_run_watch(struct gp_run *run, int fd, gp_ready_fn *ready, void *context)
{
	return gp_loop_watch(&run->loop, fd, ready, context);
}

void gp_run_unwatch(struct gp_run *run, int fd)
{
	gp_loop_unwatch(&run->loop, fd);
}

const struct gp_spec *gp_run_spec(const struct gp_run *run)
{
	return gp_run_plan(run)->spec;
}

struct gp_plan *gp_run_plan(const struct gp_run *run)
{
	return gp_measurement_plan(run->measurement);
}

struct gp_engines *gp_run_engines(const struct gp_run *run)
{
	return gp_measurement_engines(run->measurement);
}
