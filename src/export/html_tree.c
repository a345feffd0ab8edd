/*
 * Both are tables whose rows have a `data-depth`, by which the page's script folds and unfolds
 * them. Without the script, every row shows.
 */
/* NOLINTBEGIN(misc-no-recursion): GP_DEEPEST_TREE bounds it */
#include "export/html_tree.h"

#include "base/array.h"
#include "export/page.h"
#include "format/escape.h"
#include "format/number.h"
#include "result/call_outline.h"

/* A browser lays out a table of this many rows in about a second. */
#define TREE_ROWS 5000
#define SPAN_ROWS 300
#define SPANS_LISTED 50
#define SPANS_OPEN 3

struct writer {
	GString *out;
	const struct gp_row *gate;
	double least_ns;      /* of a node that is on the page */
	double least_open_ns; /* of one that is in view at first */
	GPtrArray *reasons;   /* char *: of the marks that were written */
};

static void begin_row(GString *out, unsigned depth, bool is_open, const char *name,
		      const char *object)
{
	g_string_append_printf(out, "\n<tr data-depth=\"%u\"%s><th style=\"--depth:%u\"", depth,
			       is_open ? " class=\"open\"" : "", depth);
	gp_append_markup(out, " title=\"", object, "\">");
	gp_append_markup(out, "", name, "</th>");
}

static void append_marked(GString *out, GPtrArray *reasons, const char *reason, double amount,
			  const char *unit)
{
	g_autofree char *text = gp_format_amount(amount, unit);
	g_autofree char *line = g_strconcat("~ ", reason, NULL);

	gp_html_cell(out, g_strconcat(reason ? "~" : "", text, NULL));
	if (reason && !g_ptr_array_find_with_equal_func(reasons, line, g_str_equal, NULL))
		g_ptr_array_add(reasons, g_steal_pointer(&line));
}

/* Both are shares of the cell's width. */
static void append_bar(GString *out, double from, double width)
{
	g_string_append_printf(
		out, "<td class=\"bar\"><i style=\"margin-left:%de-2%%;width:%de-2%%\"></i></td>",
		(int)(1e4 * CLAMP(from, 0, 1)), (int)(1e4 * CLAMP(width, 0, 1)));
}

static void append_value(const struct writer *writer, const struct gp_call_node *node,
			 unsigned event, bool self)
{
	struct gp_value value = gp_call_node_value(writer->gate, node, event, self);

	if (!gp_value_known(&value) || (self && !gp_call_kind_has_self(node->kind)))
		gp_html_cell(writer->out, NULL);
	else
		append_marked(writer->out, writer->reasons, value.reason, (double)value.total,
			      gp_result_event_at(writer->gate->result, event)->unit);
}

static void append_row(const struct writer *writer, const struct gp_call_node *node, bool is_open)
{
	g_autofree char *more = g_strdup_printf("%u more", node->folded);
	double share = node->amounts[0].total / MAX(node->tree->root->amounts[0].total, 1);

	begin_row(writer->out, node->depth, is_open,
		  node->kind == GP_CALLS_FOLDED ? more : node->name, node->object);
	if (node->kind == GP_CALLS_UNCOUNTED)
		gp_html_cell(writer->out, g_strdup("?"));
	else
		append_marked(writer->out, writer->reasons, gp_call_node_mark(writer->gate, node),
			      node->calls, "");
	for (unsigned event = 0; event < node->tree->n_events; event++) {
		append_value(writer, node, event, false);
		append_value(writer, node, event, true);
	}
	gp_html_cell(writer->out, gp_format_share(share));
	append_bar(writer->out, 0, share);
}

static void append_node(const struct writer *writer, const struct gp_call_node *node)
{
	g_autofree struct gp_call_node *rest = gp_call_node_fold(node, writer->least_ns);

	append_row(writer, node,
		   !node->depth || gp_call_node_count_shown(node, writer->least_open_ns));
	for (unsigned i = 0; i < node->children->len; i++)
		if (gp_call_node_is_shown(node->children->pdata[i], writer->least_ns))
			append_node(writer, node->children->pdata[i]);
	if (rest)
		append_row(writer, rest, false);
}

void gp_html_call_tree(GString *out, const struct gp_row *gate)
{
	g_autoptr(GPtrArray) reasons = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *budget = gp_call_tree_budget_note(gate->tree);
	/* The callees that a screen would fold are listed here too, so fewer nodes start open. */
	const struct writer writer = { out, gate, gp_call_tree_least_ns(gate->tree, TREE_ROWS),
				       gp_call_tree_least_ns(gate->tree, GP_SCREEN_LINES / 2),
				       reasons };

	g_string_append(out, "<div class=\"calls\">");
	gp_html_headings(out, (const char *[]){ "function", "calls", "total", "self", NULL });
	for (unsigned event = 1; event < gate->tree->n_events; event++)
		gp_append_markup(out, "<th>", gp_result_event(gate->result, event),
				 "</th><th>self</th>");
	g_string_append(out, "<th>share</th><th></th>");
	append_node(&writer, gate->tree->root);
	g_string_append(out, "</table></div></div>\n");
	if (budget)
		gp_append_markup(out, "<p class=\"warning\">", budget, "</p>\n");
	gp_html_lines(out, "origin", reasons);
}

static void append_calls(GString *out, const struct gp_row *gate, const struct gp_call_log *log)
{
	g_autoptr(GArray) lines = gp_call_log_lines(log, gate->tree, SPAN_ROWS);
	g_autoptr(GPtrArray) reasons = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *note = gp_call_log_note(log);
	double whole_ns = (double)MAX(log->duration_ns, 1);

	if (note)
		gp_append_markup(out, "<p class=\"warning\">~ ", note, "</p>\n");
	g_string_append(out, "<div class=\"calls timeline\">");
	gp_html_headings(out,
			 (const char *[]){ "in order", "calls", "start", "duration", "", NULL });
	GP_EACH(const struct gp_log_line, line, lines) {
		g_autofree char *others = NULL;
		const char *function = gp_log_line_name(log, line, &others);
		g_autofree char *name = g_strconcat(function, others, NULL);

		begin_row(out, line->depth - 1, (double)line->duration_ns >= whole_ns / 10, name,
			  NULL);
		gp_html_cell(out, gp_format_count(line->calls));
		gp_html_cell(out, gp_format_time(line->start_ns));
		append_marked(out, reasons, gp_log_line_mark(log, line), (double)line->duration_ns,
			      "ns");
		append_bar(out, (double)line->start_ns / whole_ns,
			   (double)line->duration_ns / whole_ns);
	}
	g_string_append(out, "</table></div></div>\n");
	gp_html_lines(out, "origin", reasons);
}

void gp_html_kept_spans(GString *out, const struct gp_row *gate)
{
	for (unsigned i = 0; i < MIN(gate->top->len, SPANS_LISTED); i++) {
		const struct gp_result_span *span = gate->top->pdata[i];
		g_autofree char *title = gp_span_title(gate, span);
		g_autofree char *summary = gp_span_summary(span);

		if (!span->calls)
			continue;
		gp_html_section(out, title, summary, i < SPANS_OPEN);
		append_calls(out, gate, span->calls);
		g_string_append(out, "</details>\n");
	}
}
/* NOLINTEND(misc-no-recursion) */
