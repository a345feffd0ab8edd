/*
 * A flame graph in one SVG. It is drawn here in full, so it shows where scripts do not run; its
 * script only moves the frames. No name is ever part of the script.
 */
#include "export/assets.h"
#include "export/tree.h"
#include "format/number.h"

#include <math.h>

#define ROW_HEIGHT 18
#define HEAD_HEIGHT 74
#define FOOT_HEIGHT 34
#define LINE_HEIGHT 16
#define NARROWEST 0.00005 /* of the whole: a tenth of a pixel until it is zoomed */

struct flame {
	struct gp_export_job *job;
	const struct gp_tree *tree;
	bool compares;
	double whole;
	double largest_change;
	unsigned height, base;
};

/* In a difference each function is as wide as it ever was, so that what vanished still shows. */
static double own_width(const struct gp_stack_node *node)
{
	return (double)MAX(node->self[GP_TREE_NEW].period, node->self[GP_TREE_OLD].period);
}

static double own_change(const struct gp_stack_node *node)
{
	return (double)node->self[GP_TREE_NEW].period - (double)node->self[GP_TREE_OLD].period;
}

static double measure(struct flame *flame, struct gp_stack_node *node)
{
	node->width = own_width(node);
	flame->largest_change = MAX(flame->largest_change, fabs(own_change(node)));
	for (unsigned i = 0; node->children && i < node->children->len; i++)
		node->width += measure(flame, node->children->pdata[i]);
	return node->width;
}

static bool is_drawn(const struct flame *flame, const struct gp_stack_node *node)
{
	return !node->parent || node->width >= NARROWEST * flame->whole;
}

static unsigned rows_of(const struct flame *flame, const struct gp_stack_node *node)
{
	unsigned above = 0;

	if (!is_drawn(flame, node))
		return 0;
	for (unsigned i = 0; node->children && i < node->children->len; i++) {
		unsigned rows = rows_of(flame, node->children->pdata[i]);

		above = MAX(above, rows);
	}
	return above + 1;
}

static void append_colour(const struct flame *flame, const struct gp_stack_node *node)
{
	static const struct {
		unsigned hue, hues, saturation;
	} palette[] = {
		[GP_NODE_USER] = { 14, 32, 92 },
		[GP_NODE_KERNEL] = { 135, 35, 42 },
		[GP_NODE_UNNAMED] = { 30, 1, 16 },
		[GP_NODE_OFF_CPU] = { 208, 1, 85 },
	};
	unsigned hash = g_str_hash(node->name) * 2654435761U >> 8;
	double heat = fabs(own_change(node)) / MAX(flame->largest_change, 1);

	if (!flame->compares)
		g_string_append_printf(flame->job->text, "hsl(%u,%u%%,%u%%)",
				       palette[node->kind].hue + hash % palette[node->kind].hues,
				       palette[node->kind].saturation, 68 + (hash >> 12) % 9);
	else
		g_string_append_printf(flame->job->text, "hsl(%u,%.0f%%,%.0f%%)",
				       own_change(node) > 0 ? 2 : 212, 90 * MIN(4 * heat, 1),
				       90 - 24 * heat);
}

static char *describe(const struct flame *flame, const struct gp_stack_node *node)
{
	const struct gp_tree *tree = flame->tree;
	struct gp_weight now = node->total[GP_TREE_NEW];
	g_autofree char *total = gp_format_quantity((double)now.period, tree->unit);
	g_autofree char *old =
		gp_format_quantity((double)node->total[GP_TREE_OLD].period, tree->unit);
	g_autofree char *change = gp_format_quantity(fabs(own_change(node)), tree->unit);
	g_autofree char *samples = gp_format_quantity((double)now.samples, "");
	g_autofree char *share = gp_format_share(
		(double)now.period / (double)MAX(tree->root.total[GP_TREE_NEW].period, 1));

	if (flame->compares)
		return g_strdup_printf("%s, then %s; itself %s%s", old, total,
				       own_change(node) < 0 ? "-" : "+", change);
	return g_strdup_printf("%s, %s, %s %s", total, share, samples,
			       tree->of_calls	? "calls in all"
			       : tree->of_spans ? "spans"
						: "samples");
}

static void append_percent(GString *out, const char *attribute, double share)
{
	char digits[G_ASCII_DTOSTR_BUF_SIZE];

	g_string_append_printf(out, " %s=\"%s%%\"", attribute,
			       g_ascii_formatd(digits, sizeof(digits), "%.6f", 100 * share));
}

/* A frame is an <svg> of its own, which clips its name at any width without a script. */
static void draw(const struct flame *flame, const struct gp_stack_node *node, double left,
		 unsigned depth)
{
	GString *out = flame->job->text;
	g_autofree char *description = NULL;

	if (!is_drawn(flame, node))
		return;
	description = describe(flame, node);
	g_string_append_printf(out, "<svg class=\"frame%s\" y=\"%u\" height=\"%u\"",
			       node->width < 0.015 * flame->whole ? " thin" : "",
			       flame->base - (depth + 1) * ROW_HEIGHT, ROW_HEIGHT - 1);
	append_percent(out, "x", left / flame->whole);
	append_percent(out, "width", node->parent ? node->width / flame->whole : 1);
	gp_append_markup(out, "><title>", node->name, " (");
	gp_append_markup(out, "", description,
			 ")</title><rect width=\"100%\" height=\"100%\" fill=\"");
	append_colour(flame, node);
	gp_append_markup(out, "\"/><text x=\"4\" y=\"13\">", node->name, "</text></svg>\n");
	gp_export_flush(flame->job);
	for (unsigned i = 0; node->children && i < node->children->len; i++) {
		const struct gp_stack_node *child = node->children->pdata[i];

		draw(flame, child, left, depth + 1);
		left += child->width;
	}
}

static void draw_head(const struct flame *flame)
{
	const struct gp_export_options *options = flame->job->options;
	GString *out = flame->job->text;
	g_autofree char *whole = describe(flame, &flame->tree->root);
	g_autofree char *title =
		g_strconcat(flame->tree->event, flame->tree->has_off_cpu ? " and off-CPU time" : "",
			    options->gate ? " in " : NULL, options->gate, NULL);
	g_autofree char *source =
		flame->compares
			? g_strconcat(options->baseline, ", then ", options->input, NULL)
			: g_strdup(flame->tree->command ? flame->tree->command : options->input);

	g_string_append_printf(out,
			       "<svg xmlns=\"http://www.w3.org/2000/svg\" id=\"flame\" "
			       "width=\"100%%\" height=\"%u\">\n",
			       flame->height);
	gp_append_markup(out, "<title>", title,
			 "</title>\n<style>" GP_ASSET_FLAMEGRAPH_CSS "</style>\n");
	g_string_append(out, "<rect class=\"paper\" width=\"100%\" height=\"100%\"/>\n");
	gp_append_markup(out, "<text class=\"heading\" x=\"1%\" y=\"26\">", title, "</text>\n");
	gp_append_markup(out, "<text class=\"quiet\" x=\"1%\" y=\"46\">", source, "</text>\n");
	g_string_append_printf(
		out,
		"<text class=\"quiet\" x=\"1%%\" y=\"64\">%s Click to zoom; Esc resets.</text>\n",
		flame->compares		? "Red grew and blue shrank, by a function's own cost."
		: flame->tree->of_calls ? "Width is the total of a function's calls."
		: flame->tree->of_spans
			? "Width is a gate's total."
			: "Orange is user code, green the kernel, blue time asleep.");
	for (unsigned i = 0; i < flame->tree->warnings->len; i++) {
		g_string_append_printf(out, "<text class=\"warning\" x=\"1%%\" y=\"%u\">",
				       HEAD_HEIGHT + 8 + i * LINE_HEIGHT);
		gp_append_markup(out, "", flame->tree->warnings->pdata[i], "</text>\n");
	}
	g_string_append(
		out,
		"<foreignObject x=\"77%\" y=\"8\" width=\"22%\" height=\"30\">"
		"<input xmlns=\"http://www.w3.org/1999/xhtml\" id=\"search\" type=\"search\" "
		"placeholder=\"Search (/)\" aria-label=\"Search functions\"/></foreignObject>\n"
		"<text id=\"matched\" x=\"99%\" y=\"64\" text-anchor=\"end\"></text>\n");
	g_string_append_printf(out, "<text id=\"details\" x=\"1%%\" y=\"%u\">", flame->height - 12);
	gp_append_markup(out, "all (", whole, ")</text>\n");
}

struct gp_error *gp_export_flamegraph(struct gp_export_job *job)
{
	g_autoptr(gp_tree) tree = NULL;
	struct flame flame = { job, .compares = job->options->baseline };

	GP_TRY(gp_tree_build(job, &tree));
	flame.tree = tree;
	flame.whole = measure(&flame, &tree->root);
	flame.whole = MAX(flame.whole, 1);
	flame.base = HEAD_HEIGHT + tree->warnings->len * LINE_HEIGHT +
		     rows_of(&flame, &tree->root) * ROW_HEIGHT + 4;
	flame.height = flame.base + FOOT_HEIGHT;
	draw_head(&flame);
	g_string_append(job->text, "<svg id=\"frames\" x=\"1%\" width=\"98%\">\n");
	draw(&flame, &tree->root, 0, 0);
	g_string_append(job->text, "</svg>\n<script><![CDATA[\n" GP_ASSET_FLAMEGRAPH_JS
				   "]]></script>\n</svg>\n");
	return NULL;
}
