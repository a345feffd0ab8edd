#include "tree_run.h"

#include <gateprof/run.h>
#include <glib-unix.h>
#include <signal.h>

struct tui_tree_run {
	struct tui_target *target;
	struct tui_setup *to_restore; /* NULL where the command was started again */
	struct gp_run *run;
	GSource *ready;
	struct gp_error *error;
	int64_t end_us;
};

static void remove_other_gates(struct gp_spec *spec, size_t kept)
{
	for (size_t i = gp_spec_gate_count(spec); i-- > 0;)
		if (i != kept)
			gp_spec_remove_gate(spec, i);
}

/* `pid` is that of the command, if it runs. */
static struct gp_error *spec_of_tree(const struct tui_setup *setup, size_t gate, int pid,
				     struct gp_spec **out)
{
	g_autofree char *digits = g_strdup_printf("%d", pid);

	TUI_TRY(tui_setup_spec(setup, GP_FOR_TREE, out));
	remove_other_gates(*out, gate);
	gp_spec_unset(*out, "budget");
	gp_spec_unset(*out, "by");
	gp_spec_unset(*out, "top");
	gp_spec_unset(*out, "filter");
	gp_spec_unset(*out, "event");
	TUI_TRY(gp_spec_set(*out, "event", "task-clock"));
	if (!pid || !gp_spec_command(*out))
		return NULL;
	gp_spec_set_command(*out, NULL);
	return gp_spec_get(*out, "pid") ? NULL : gp_spec_set(*out, "pid", digits);
}

static struct gp_error *change_gates(struct tui_target *target, const struct tui_setup *setup)
{
	g_autofree char *deferred = NULL;

	TUI_TRY(tui_target_change(target, setup, true, &deferred));
	return deferred ? gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "%s", deferred) : NULL;
}

/* Two runs cannot probe the same code. */
static struct gp_error *attach(struct tui_tree_run *tree, const struct tui_setup *setup,
			       const struct gp_spec *spec)
{
	struct tui_setup *gateless = tui_setup_copy(setup);
	struct gp_error *error;

	remove_other_gates(gateless->spec, SIZE_MAX);
	error = change_gates(tree->target, gateless);
	tui_setup_free(gateless);
	TUI_TRY(error);
	tree->to_restore = tui_setup_copy(setup);
	TUI_TRY(gp_run_start(spec, NULL, &tree->run));
	tree->end_us = g_get_monotonic_time() + TUI_TREE_MS * G_TIME_SPAN_MILLISECOND;
	return NULL;
}

static gboolean step(int fd, GIOCondition condition, void *data)
{
	struct tui_tree_run *tree = data;

	tree->error = gp_run_step(tree->run, 0);
	return !tree->error && !gp_run_done(tree->run);
}

struct gp_error *tui_tree_run_start(struct tui_target *target, const struct tui_setup *setup,
				    size_t gate, struct tui_tree_run **out)
{
	g_autoptr(gp_spec) spec = NULL;
	int pid = 0;
	bool runs = tui_target_runs(target, &pid);
	struct tui_tree_run *tree;

	TUI_TRY(spec_of_tree(setup, gate, pid, &spec));
	tree = g_new(struct tui_tree_run, 1);
	*tree = (struct tui_tree_run){ target, .end_us = INT64_MAX };
	tree->error = runs ? attach(tree, setup, spec)
			   : gp_run_start(spec, tui_target_rewind(target), &tree->run);
	if (tree->error)
		return tui_tree_run_finish(tree, NULL);
	tree->ready = g_unix_fd_source_new(gp_run_fd(tree->run), G_IO_IN);
	g_source_set_callback(tree->ready, G_SOURCE_FUNC(step), tree, NULL);
	g_source_attach(tree->ready, g_main_context_get_thread_default());
	*out = tree;
	return NULL;
}

bool tui_tree_run_is_over(const struct tui_tree_run *tree)
{
	return tree->error || gp_run_done(tree->run) || g_get_monotonic_time() >= tree->end_us;
}

static void keep_first(struct gp_error **first, struct gp_error *error)
{
	if (*first)
		gp_error_free(error);
	else
		*first = error;
}

struct gp_error *tui_tree_run_finish(struct tui_tree_run *tree, struct gp_result **result)
{
	struct gp_error *error = tree->error;

	if (tree->ready) {
		g_source_destroy(tree->ready);
		g_source_unref(tree->ready);
	}
	if (tree->run) {
		keep_first(&error, gp_run_stop(tree->run));
		if (result)
			*result = gp_run_last_snapshot(tree->run);
		/* Until the run has reaped the command, no other process can have its id. */
		if (!tree->to_restore && gp_run_exit_status(tree->run) < 0)
			kill(-gp_run_pid(tree->run), SIGTERM);
		gp_run_close(tree->run);
	}
	if (tree->to_restore)
		keep_first(&error, change_gates(tree->target, tree->to_restore));
	tui_setup_free(tree->to_restore);
	g_free(tree);
	return error;
}
