/* Trees of calls as a person reads them. */
/* NOLINTBEGIN(misc-no-recursion): GP_DEEPEST_TREE bounds it */
#include "format/name.h"
#include "result/call_outline.h"
#include "view/view.h"

#include <math.h>

#define NUMBERS_COLUMNS 42 /* calls, total, self and share */
#define EVENT_COLUMNS 13
#define NARROWEST_NAME 18

struct printer {
	const struct gp_page *page;
	const struct gp_row *gate;
	struct gp_grid *grid;
	double least_ns;
	unsigned name_columns;
	GString *stems;	    /* the lines that lead down past this node */
	GPtrArray *reasons; /* of the marks that were printed */
};

char *gp_view_marked(GPtrArray *reasons, const char *reason, double amount, const char *unit)
{
	g_autofree char *text = gp_format_amount(amount, unit);

	if (reason && !g_ptr_array_find_with_equal_func(reasons, reason, g_str_equal, NULL))
		g_ptr_array_add(reasons, (void *)reason);
	return g_strconcat(reason ? "~" : "", text, NULL);
}

static char *value_text(struct printer *printer, const struct gp_call_node *node, unsigned event,
			bool self)
{
	struct gp_value value = gp_call_node_value(printer->gate, node, event, self);

	if (!gp_value_known(&value) || (self && !gp_call_kind_has_self(node->kind)))
		return NULL;
	return gp_view_marked(printer->reasons, value.reason, (double)value.total,
			      gp_result_event_at(printer->gate->result, event)->unit);
}

/* Where the stems leave no room for a name, the depth stands for them. */
static char *label_of(const struct printer *printer, const struct gp_call_node *node,
		      const char *branch)
{
	const char *ellipsis = printer->page->options->ascii ? "..." : "…";
	bool is_deep =
		gp_text_columns(printer->stems->str) + NARROWEST_NAME > printer->name_columns;
	g_autofree char *depth =
		g_strdup_printf("%*u ", (int)(printer->name_columns - NARROWEST_NAME), node->depth);
	g_autofree char *lead =
		g_strconcat(is_deep ? depth : printer->stems->str, is_deep ? "" : branch, NULL);
	g_autofree char *name = node->kind == GP_CALLS_FOLDED
					? g_strdup_printf("%u more", node->folded)
					: gp_printable(node->name);
	g_autofree char *fitted =
		gp_fit_name(name, printer->name_columns - gp_text_columns(lead), ellipsis);

	return g_strconcat(lead, fitted, NULL);
}

static void add_row(struct printer *printer, const struct gp_call_node *node, const char *branch)
{
	g_autofree char *label = label_of(printer, node, branch);
	double whole_ns = node->tree->root->amounts[0].total;

	gp_grid_row(printer->grid, label);
	gp_grid_style(printer->grid, node->kind == GP_CALLS_FOLDED ? GP_DIM : NULL);
	gp_grid_cell(printer->grid, node->kind == GP_CALLS_UNCOUNTED
					    ? g_strdup("?")
					    : gp_view_marked(printer->reasons,
							     gp_call_node_mark(printer->gate, node),
							     node->calls, ""));
	gp_grid_cell(printer->grid, value_text(printer, node, 0, false));
	gp_grid_cell(printer->grid, value_text(printer, node, 0, true));
	gp_grid_cell(printer->grid, gp_format_share(node->amounts[0].total / whole_ns));
	for (unsigned event = 1; event < node->tree->n_events; event++)
		gp_grid_cell(printer->grid, value_text(printer, node, event, false));
}

static void add_children(struct printer *printer, const struct gp_call_node *node)
{
	static const char *const lines[2][3] = { { "├─ ", "└─ ", "│  " }, { "|- ", "`- ", "|  " } };
	const char *const *drawn = lines[printer->page->options->ascii];
	unsigned left = gp_call_node_count_shown(node, printer->least_ns);
	g_autofree struct gp_call_node *rest =
		left ? gp_call_node_fold(node, printer->least_ns) : NULL;
	size_t length = printer->stems->len;

	for (unsigned i = 0; i < node->children->len; i++) {
		const struct gp_call_node *child = node->children->pdata[i];
		bool is_last;

		if (!gp_call_node_is_shown(child, printer->least_ns))
			continue;
		is_last = !--left && !rest;
		add_row(printer, child, drawn[is_last]);
		g_string_append(printer->stems, is_last ? "   " : drawn[2]);
		add_children(printer, child);
		g_string_truncate(printer->stems, length);
	}
	if (rest)
		add_row(printer, rest, drawn[1]);
}

static void print_tree(const struct gp_page *page, const struct gp_row *gate, GPtrArray *reasons)
{
	g_autoptr(gp_grid) grid = gp_grid_new(page);
	g_autoptr(GString) stems = g_string_new(NULL);
	g_autofree char *budget = gp_call_tree_budget_note(gate->tree);
	int room = (int)page->options->columns - NUMBERS_COLUMNS -
		   EVENT_COLUMNS * (int)(gate->tree->n_events - 1);
	struct printer printer = { page,
				   gate,
				   grid,
				   gp_call_tree_least_ns(gate->tree, GP_SCREEN_LINES),
				   MAX(room, NARROWEST_NAME + 6),
				   stems,
				   reasons };

	gp_grid_indent(grid, 0);
	gp_grid_column(grid, "", GP_COLUMN_LEFT);
	gp_grid_column(grid, "calls", 0);
	gp_grid_column(grid, "total", 0);
	gp_grid_column(grid, "self", 0);
	gp_grid_column(grid, "share", 0);
	for (unsigned event = 1; event < gate->tree->n_events; event++)
		gp_grid_column(grid, gp_result_event(gate->result, event), 0);
	add_row(&printer, gate->tree->root, "");
	add_children(&printer, gate->tree->root);
	gp_grid_print(grid, true);
	if (budget)
		gp_page_paragraph(page, GP_YELLOW, "%s", budget);
}

static void print_notes(const struct gp_page *page, const struct gp_row *row)
{
	if (row->missing)
		gp_page_paragraph(page, GP_YELLOW, "<not counted> %s: %s", row->name, row->missing);
	for (unsigned i = 0; row->tree && !row->missing && i < row->result->events->len; i++)
		if (gp_row_at(row, (int)i)->reason && !gp_value_known(gp_row_at(row, (int)i)))
			gp_page_paragraph(page, GP_DIM, "%s %s: %s",
					  gp_missing_word(gp_row_at(row, (int)i)->standing),
					  gp_result_event(row->result, i),
					  gp_row_at(row, (int)i)->reason);
	for (unsigned i = 0; i < row->notes->len; i++)
		gp_page_paragraph(page, GP_YELLOW, "note: %s", gp_row_note(row, i));
}

void gp_view_trees(const struct gp_page *page, const struct gp_result *result)
{
	g_autoptr(GPtrArray) gates = gp_gates_by_duration(result);
	g_autoptr(GPtrArray) reasons = g_ptr_array_new();
	g_autofree char *overhead = gp_format_overhead(result);

	for (unsigned i = 0; i < gates->len; i++) {
		const struct gp_row *gate = gates->pdata[i];
		bool has_calls = gate->tree && gate->tree->root->calls > 0;
		bool is_whole_program = g_str_equal(gate->name, "whole program");
		g_autofree char *spans = gp_format_spans(gate);

		if (!has_calls && !gate->missing && gates->len > GP_SCREEN_LINES)
			continue;
		if (!has_calls ||
		    (!is_whole_program && gate->unclosed + gate->missed + gate->rejected > 0))
			gp_page_title(page, gate->name, spans);
		if (has_calls)
			print_tree(page, gate, reasons);
		print_notes(page, gate);
		if (has_calls)
			gp_view_kept_spans(page, gate, reasons);
	}
	g_string_append_c(page->out, '\n');
	for (unsigned i = 0; i < reasons->len; i++)
		gp_page_paragraph(page, GP_DIM, "~ %s", (const char *)reasons->pdata[i]);
	print_notes(page, result->whole);
	if (overhead)
		gp_page_paragraph(page, GP_DIM, "%s", overhead);
}
/* NOLINTEND(misc-no-recursion) */
