/*
 * Callgrind's format, for KCachegrind and callgrind_annotate. It has functions and the edges
 * between them, and its readers add up what is said of one function in several places.
 */
#include "export/export.h"

#include "result/call_tree.h"

#include <math.h>

struct writer {
	struct gp_export_job *job;
	const struct gp_row *gate;
	GArray *events;	     /* unsigned: those that are written */
	GHashTable *numbers; /* of names, each of which is written once */
};

/* Each kind of name has its own numbers; `key` tells the kind, without the "c" of a callee. */
static void write_name(struct writer *writer, bool callee, const char *key, const char *name)
{
	g_autofree char *printable = gp_printable(name ? name : "???");
	char *entry = g_strconcat(key, printable, NULL);
	unsigned number = GPOINTER_TO_UINT(g_hash_table_lookup(writer->numbers, entry));
	bool is_new = !number;

	number = is_new ? g_hash_table_size(writer->numbers) + 1 : number;
	g_hash_table_insert(writer->numbers, entry, GUINT_TO_POINTER(number));
	g_string_append_printf(writer->job->text, "%s%s=(%u)%s%s\n", callee ? "c" : "", key, number,
			       is_new ? " " : "", is_new ? printable : "");
}

/* A tree has no source files. */
static void write_function(struct writer *writer, const struct gp_call_node *node, bool callee)
{
	g_autofree char *name = g_strconcat(
		node->name, node->kind == GP_CALLS_UNCOUNTED ? " [calls not counted]" : "", NULL);

	write_name(writer, callee, "ob", node->object);
	write_name(writer, callee, "fl", "???");
	write_name(writer, callee, "fn", name);
}

static void write_costs(struct writer *writer, const struct gp_call_node *node, bool self)
{
	g_string_append_c(writer->job->text, '0');
	for (unsigned i = 0; i < writer->events->len; i++) {
		struct gp_value value = gp_call_node_value(
			writer->gate, node, g_array_index(writer->events, unsigned, i), self);

		g_string_append_printf(writer->job->text, " %.0Lf",
				       gp_value_known(&value) ? value.total : 0);
	}
	g_string_append_c(writer->job->text, '\n');
}

/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static void write_node(struct writer *writer, const struct gp_call_node *node)
{
	g_string_append_c(writer->job->text, '\n');
	write_function(writer, node, false);
	write_costs(writer, node, true);
	for (unsigned i = 0; i < node->children->len; i++) {
		const struct gp_call_node *child = node->children->pdata[i];

		write_function(writer, child, true);
		/* An edge with no calls would be read as the caller's own cost. */
		g_string_append_printf(writer->job->text, "calls=%.0f 0\n",
				       MAX(round(child->calls), 1));
		write_costs(writer, child, false);
	}
	gp_export_flush(writer->job);
	for (unsigned i = 0; i < node->children->len; i++)
		write_node(writer, node->children->pdata[i]);
}

static void write_header(struct writer *writer, const struct gp_stacks *stacks)
{
	g_autofree char *command = gp_printable(stacks->command ? stacks->command : "");

	g_string_append_printf(writer->job->text,
			       "# callgrind format\nversion: 1\ncreator: gateprof\ncmd: "
			       "%s\npositions: line\nevents:",
			       command);
	for (unsigned i = 0; i < writer->events->len; i++) {
		g_autofree char *name = g_strdup(
			gp_stacks_event(stacks, g_array_index(writer->events, unsigned, i))->name);

		g_string_append_printf(
			writer->job->text, " %s",
			g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_'));
	}
	g_string_append_c(writer->job->text, '\n');
}

struct gp_error *gp_export_callgrind(struct gp_export_job *job)
{
	g_autoptr(gp_stacks) stacks = NULL;
	g_autoptr(GArray) events = g_array_new(FALSE, FALSE, sizeof(unsigned));
	g_autoptr(GHashTable) numbers =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct writer writer = { job, NULL, events, numbers };
	unsigned chosen;

	GP_TRY(gp_export_load(job, job->options->input, &stacks));
	if (!stacks->result || !gp_result_has_trees(stacks->result))
		return gp_error_new(GP_ERROR_USAGE, "'gateprof tree --json -o FILE' writes one",
				    "%s has no tree of calls, which Callgrind's format needs",
				    stacks->path);
	GP_TRY(gp_stacks_find_event(stacks, job->options->event, &chosen));
	for (unsigned i = 0; i < stacks->events->len; i++)
		if (job->options->event ? i == chosen : gp_stacks_event(stacks, i)->has_weight)
			g_array_append_val(events, i);
	write_header(&writer, stacks);
	for (size_t i = 0; (writer.gate = gp_result_gate(stacks->result, i)); i++)
		if (writer.gate->tree &&
		    (!stacks->gate || g_str_equal(stacks->gate, writer.gate->name)))
			write_node(&writer, writer.gate->tree->root);
	return NULL;
}
