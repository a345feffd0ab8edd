/* "main;parse;scan 12", or with a baseline "main;parse;scan OLD NEW". */
#include "export/tree.h"

#include <inttypes.h>

static void fold(struct gp_export_job *job, const struct gp_stack_node *node, GString *path,
		 bool periods)
{
	size_t length = path->len;
	uint64_t counts[GP_TREE_SIDES];

	if (node->parent) {
		g_autofree char *name = gp_printable(node->name);

		/* The format has no way to quote its separator, which Rust's [u8; 4] holds. */
		g_string_append_printf(path, "%s%s", length ? ";" : "",
				       g_strdelimit(name, ";", ':'));
	}
	for (unsigned side = 0; side < GP_TREE_SIDES; side++)
		counts[side] = periods ? node->self[side].period : node->self[side].samples;
	if (counts[GP_TREE_OLD] || counts[GP_TREE_NEW]) {
		g_string_append(job->text, path->str);
		if (job->options->baseline)
			g_string_append_printf(job->text, " %" PRIu64, counts[GP_TREE_OLD]);
		g_string_append_printf(job->text, " %" PRIu64 "\n", counts[GP_TREE_NEW]);
		gp_export_flush(job);
	}
	for (unsigned i = 0; node->children && i < node->children->len; i++)
		fold(job, node->children->pdata[i], path, periods);
	g_string_truncate(path, length);
}

struct gp_error *gp_export_folded(struct gp_export_job *job)
{
	g_autoptr(gp_tree) tree = NULL;
	g_autoptr(GString) path = g_string_new(NULL);

	GP_TRY(gp_tree_build(job, &tree));
	fold(job, &tree->root, path, job->options->periods || tree->of_spans || tree->has_off_cpu);
	return NULL;
}
