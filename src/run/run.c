/* A run's life: the target starts or is attached to, is measured, and ends. */
#include "run/run.h"

#include "base/clock.h"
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
	GPtrArray *notes; /* char *: the commands of --control that were refused */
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
	run->notes = g_ptr_array_new_with_free_func(g_free);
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
	g_ptr_array_unref(run->notes);
	gp_spec_free(run->spec);
	g_free(run);
}

static struct gp_error *finish(struct gp_run *run)
{
	run->done = true;
	return gp_measurement_halt(run->measurement);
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
	struct gp_engine *engine = gp_run_engine(run);
	const struct gp_plan *plan = gp_run_plan(run);
	bool lives = run->live_processes || plan->target.machine;

	for (unsigned i = 0; !lives && i < plan->target.tids->len; i++)
		lives = gp_proc_thread_lives(g_array_index(plan->target.tids, pid_t, i));
	/* In the TUI, more gates may follow those that are spent. */
	if (!lives || (engine && plan->gates->len && run->spec->purpose != GP_FOR_TUI &&
		       engine->ops->spent(engine)))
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

static struct gp_error *pass_on(struct gp_run *run, const char *command)
{
	bool known = false;

	for (unsigned i = 0; !known && i < run->measurement->listeners->len; i++) {
		const struct gp_listening *to = gp_listening_at(run->measurement, i);

		if (to->listener->control)
			GP_TRY(to->listener->control(to->context, command, &known));
	}
	return known ? NULL : gp_error_new(GP_ERROR_USAGE, NULL, "there is no such command");
}

static struct gp_error *obey(void *context, const char *command)
{
	enum {
		MOST_NOTES = 16
	};
	struct gp_run *run = context;
	struct gp_error *error = NULL;

	if (g_ascii_strcasecmp(command, "enable") == 0)
		gp_run_enable(run, true);
	else if (g_ascii_strcasecmp(command, "disable") == 0)
		gp_run_enable(run, false);
	else if (g_ascii_strcasecmp(command, "stop") == 0)
		error = finish(run);
	else if (g_ascii_strcasecmp(command, "ping") != 0)
		error = pass_on(run, command);
	if (error && run->notes->len < MOST_NOTES)
		g_ptr_array_add(run->notes, g_strdup_printf("--control refused '%.200s': %s",
							    command, gp_error_message(error)));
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
	struct gp_engine *engine = gp_run_engine(run);
	g_auto(GStrv) environment = g_get_environ();

	if (engine && engine->ops->prepare && gp_target_is_command(target))
		engine->ops->prepare(engine, &environment);
	GP_TRY(gp_child_fork(&run->child, target->program, target->command, environment,
			     &run->options));
	return gp_loop_watch(&run->loop, run->child.pidfd, command_ended, run);
}

static struct gp_error *let_go(struct gp_run *run)
{
	if (run->spec->delay_ms > 0)
		GP_TRY(gp_loop_timer(&run->loop, run->spec->delay_ms, false, delay_over, run));
	run->begun = true;
	gp_measurement_start(run->measurement);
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
	GP_TRY(gp_measurement_prepare(run->measurement, run));
	GP_TRY(gp_choose_engines(run->measurement));
	GP_TRY(gp_measurement_open(run->measurement));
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
	g_autoptr(gp_error) refusal = NULL;

	GP_TRY(gp_measurement_prepare(run->measurement, run));
	refusal = gp_choose_engines(run->measurement);
	/* A plan can be read without the privilege to run it. */
	if (refusal && gp_error_code(refusal) != GP_ERROR_PERMISSION)
		return g_steal_pointer(&refusal);
	*out = gp_measurement_describe(run->measurement, refusal, json);
	return NULL;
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
	struct gp_error *error;

	if (!run->begun)
		GP_TRY(let_go(run));
	error = gp_loop_step(&run->loop, timeout_ms);
	if (!error)
		error = gp_measurement_serve(run->measurement);
	gp_span_log_flush(run->measurement->spans);
	return error;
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
	for (unsigned i = 0; i < old->listeners->len; i++) {
		const struct gp_listening *to = gp_listening_at(old, i);

		if (to->listener->replace)
			GP_TRY(to->listener->replace(to->context, run));
	}
	GP_TRY(gp_measurement_prepare(run->measurement, run));
	GP_TRY(gp_choose_engines(run->measurement));
	GP_TRY(gp_measurement_open(run->measurement));
	GP_TRY(gp_measurement_attach(run->measurement, 0));
	gp_measurement_start(run->measurement);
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
	if (old->chosen[0] == &gp_inline_engine)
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
	struct gp_tally *tally = gp_measurement_tally(run->measurement);

	for (unsigned i = 0; i < run->notes->len; i++)
		gp_tally_note(tally, GP_WHOLE, "%s", (const char *)run->notes->pdata[i]);
	return tally;
}

struct gp_result *gp_run_snapshot(struct gp_run *run)
{
	const struct gp_measurement *measurement = run->measurement;
	const struct gp_engine_ops *engine = measurement->chosen[0];
	uint64_t now_ns = measurement->halted_ns ? measurement->halted_ns : gp_now_ns();
	g_autoptr(gp_tally) tally = gp_run_tally(run);
	struct gp_result *result = gp_result_for(measurement->plan, engine ? engine->name : "none",
						 run->spec->command);

	gp_error_free(gp_result_add_metrics(result, measurement->plan->spec));
	result->time_ns = run->begun ? now_ns - measurement->started_ns : 0;
	result->exited = run->child.pid && run->child.exit_status >= 0;
	result->exit_status = result->exited ? run->child.exit_status : 0;
	gp_collect(result, measurement->plan, tally, measurement->spans);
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
	struct gp_listening listening = { listener, context };

	g_array_append_val(run->measurement->listeners, listening);
}

void *gp_run_listener_context(const struct gp_run *run, const struct gp_listener *listener)
{
	for (unsigned i = 0; i < run->measurement->listeners->len; i++)
		if (gp_listening_at(run->measurement, i)->listener == listener)
			return gp_listening_at(run->measurement, i)->context;
	return NULL;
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
	return run->measurement->plan->spec;
}

struct gp_plan *gp_run_plan(const struct gp_run *run)
{
	return run->measurement->plan;
}

struct gp_engine *gp_run_engine(const struct gp_run *run)
{
	return run->measurement->engines[0];
}
