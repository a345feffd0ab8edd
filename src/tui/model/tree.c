#include "tree.h"

#include "actions.h"
#include "browse.h"
#include "gates.h"
#include "keys.h"
#include "prompt.h"
#include "session.h"
#include "tree_run.h"

#define LOOK_MS 100
/* A node with this share of the root's time starts unfolded. */
#define UNFOLDED_SHARE 0.25

struct job {
	struct tui_model *model;
	struct tui_setup *setup; /* to start with; NULL for a look at a count that is under way */
	size_t gate;
	const char *gate_name; /* interned */
	bool is_cut_short, is_over;
	struct gp_result *result;
	struct gp_error *error;
};

struct tui_tree *tui_tree_new(void)
{
	struct tui_tree *tree = g_new0(struct tui_tree, 1);

	tree->rows = g_ptr_array_new();
	tree->unfolded = g_hash_table_new(NULL, NULL);
	return tree;
}

/* Takes the message over. */
static void replace_tree(struct tui_tree *tree, char *message)
{
	g_ptr_array_set_size(tree->rows, 0);
	g_hash_table_remove_all(tree->unfolded);
	g_clear_pointer(&tree->result, gp_result_free);
	tree->gate = NULL;
	g_free(tree->message);
	tree->message = message;
}

void tui_tree_free(struct tui_tree *tree)
{
	replace_tree(tree, NULL);
	g_ptr_array_unref(tree->rows);
	g_hash_table_unref(tree->unfolded);
	g_free(tree);
}

void tui_tree_finish(struct tui_tree *tree)
{
	g_clear_handle_id(&tree->timer, g_source_remove);
	if (tree->run)
		gp_error_free(tui_tree_run_finish(g_steal_pointer(&tree->run), NULL));
}

struct gp_node_info tui_tree_describe(const struct tui_tree *tree, const struct gp_call_node *node)
{
	struct gp_node_info info = { sizeof(info) };

	gp_node_describe(tree->gate, node, "duration_time", &info);
	return info;
}

/* Unfolds the nodes that take at least `least_ns`, as it goes. */
/* NOLINTNEXTLINE(misc-no-recursion): a tree has a limited depth */
static void list_node(struct tui_tree *tree, const struct gp_call_node *node, double least_ns)
{
	g_ptr_array_add(tree->rows, (void *)node);
	if (tui_tree_describe(tree, node).total >= least_ns)
		g_hash_table_add(tree->unfolded, (void *)node);
	for (size_t i = 0; g_hash_table_contains(tree->unfolded, node) && gp_node_callee(node, i);
	     i++)
		list_node(tree, gp_node_callee(node, i), least_ns);
}

static void list_rows(struct tui_tree *tree, double least_ns)
{
	g_ptr_array_set_size(tree->rows, 0);
	list_node(tree, gp_row_tree(tree->gate), least_ns);
}

static void show_result(struct tui_model *model, struct job *job)
{
	struct tui_tree *tree = model->tree;
	const struct gp_row *gate =
		job->result ? gp_result_find_gate(job->result, job->gate_name) : NULL;
	g_autofree char *again = tui_key_for(tui_count_calls, 0);

	replace_tree(tree, job->error
				   ? tui_explain(job->error)
				   : g_strdup_printf("No span of %s was seen.\nPress %s to count "
						     "again.",
						     job->gate_name, again));
	tree->result = job->result;
	tree->gate = gate;
	model->browser->cursors[TUI_TREE] = (struct tui_cursor){ 0 };
	if (!job->error && gate && gp_row_tree(gate)) {
		struct gp_node_info root = tui_tree_describe(tree, gp_row_tree(gate));

		g_hash_table_add(tree->unfolded, (void *)gp_row_tree(gate));
		if (root.calls > 0)
			list_rows(tree, MAX(UNFOLDED_SHARE * root.total, 1));
	}
	gp_error_free(job->error);
}

static void work(void *data)
{
	struct job *job = data;
	struct tui_tree *tree = job->model->tree;

	if (job->setup)
		job->error = tui_tree_run_start(job->model->session->target, job->setup, job->gate,
						&tree->run);
	else if (tree->run && (job->is_cut_short || tui_tree_run_is_over(tree->run)))
		job->error = tui_tree_run_finish(g_steal_pointer(&tree->run), &job->result);
	job->is_over = !tree->run;
}

static gboolean submit(void *data);

static void worked(void *data)
{
	struct job *job = data;
	struct tui_model *model = job->model;

	g_clear_pointer(&job->setup, tui_setup_free);
	if (!job->is_over) {
		model->tree->timer = g_timeout_add(LOOK_MS, submit, job);
		return;
	}
	model->tree->is_counting = false;
	show_result(model, job);
	g_free(job);
	tui_refresh(model);
	model->changed(model->context);
}

static gboolean submit(void *data)
{
	struct job *job = data;

	job->model->tree->timer = 0;
	job->is_cut_short = job->model->tree->is_cut_short;
	tui_worker_submit(job->model->session->runner, G_PRIORITY_DEFAULT, work, worked, job);
	return G_SOURCE_REMOVE;
}

TUI_ACTION(tui_count_calls)
{
	const struct tui_gate_row *gate = tui_selected_gate(model);
	bool runs = model->session->snapshot->state == TUI_RUNNING;
	struct job job = { model };

	if (model->tree->is_counting || !gate || gate->gate < 0)
		return;
	if (!runs && !gp_spec_command(model->session->setup->spec)) {
		replace_tree(model->tree, g_strdup("The target has ended."));
		return;
	}
	replace_tree(model->tree,
		     runs ? g_strdup_printf("Counting every call under %s for %d s...", gate->name,
					    TUI_TREE_MS / 1000)
			  : g_strdup_printf("Running the command again, and counting every call "
					    "under %s...",
					    gate->name));
	model->tree->is_counting = true;
	model->tree->is_cut_short = false;
	job.setup = tui_setup_copy(model->session->setup);
	job.gate = gate->gate;
	job.gate_name = gate->name;
	submit(g_memdup2(&job, sizeof(job)));
}

TUI_ACTION(tui_open_tree)
{
	const struct tui_gate_row *gate = tui_selected_gate(model);
	enum tui_state state = model->session->snapshot->state;
	g_autofree char *again = tui_key_for(tui_count_calls, 0);

	if (model->input || !gate || gate->gate < 0) {
		tui_refuse(model, model->input ? "a recording has samples, and no counts of calls"
					       : "there is no gate to unfold: place one first");
		return;
	}
	tui_show(model, TUI_TREE);
	/* A command may have effects, so it is not run again unasked. */
	if (state != TUI_RUNNING && gp_spec_command(model->session->setup->spec))
		replace_tree(
			model->tree,
			g_strdup_printf("The command is not running.\nPress %s to run it again "
					"and count every call under %s.",
					again, gate->name));
	else
		tui_count_calls(model, 0);
}

/* No other view is reached while the target's gates are off, so none can change them. */
TUI_ACTION(tui_leave_tree)
{
	if (model->tree->is_counting)
		model->tree->is_cut_short = true;
	else
		tui_back(model, 0);
}

TUI_ACTION(tui_unfold)
{
	struct tui_tree *tree = model->tree;
	int at = model->browser->cursors[TUI_TREE].at;
	const struct gp_call_node *node;
	bool is_unfolded;

	if (at >= (int)tree->rows->len)
		return;
	node = tree->rows->pdata[at];
	is_unfolded = g_hash_table_contains(tree->unfolded, node) && gp_node_callee(node, 0);
	if (argument < 0 && !is_unfolded) {
		unsigned depth = tui_tree_describe(tree, node).depth;

		while (at && tui_tree_describe(tree, tree->rows->pdata[at]).depth >= depth)
			at--;
		tui_move_to(model, at);
	} else if (argument <= 0 && is_unfolded) {
		g_hash_table_remove(tree->unfolded, node);
	} else if (is_unfolded) {
		tui_move_to(model, at + 1);
	} else {
		g_hash_table_add(tree->unfolded, (void *)node);
	}
	list_rows(tree, G_MAXDOUBLE);
}
