/* Trees of calls as a person reads them. */
/* NOLINTBEGIN(misc-no-recursion): GP_DEEPEST_TREE bounds it */
#include "base/array.h"
#include "format/name.h"
#include "result/call_outline.h"
#include "view/view.h"

#include <math.h>

#define TIMES_COLUMNS 25 /* total, self and share */
#define EVENT_COLUMNS 10
#define INLINED " (inlined)"
#define NARROWEST_NAME 18
#define FEWEST_LINES 12
#define ROWS_ON_A_SCREEN 4
#define FEWEST_ROW_LINES 8
#define USUAL_NAME 24 /* a longer one is cut before the layout gives way to it */

/* A branch, the last branch, and the stem that passes by one; by the width of a level. */
static const char *const branches[2][3][3] = {
	{ { "├", "└", "│" }, { "├ ", "└ ", "│ " }, { "├─ ", "└─ ", "│  " } },
	{ { "+", "`", "|" }, { "+ ", "` ", "| " }, { "|- ", "`- ", "|  " } },
};

struct printer {
	const struct gp_page *page;
	const struct gp_row *gate;
	struct gp_grid *grid;
	GString *stems;	    /* the lines that lead down past this node */
	GPtrArray *reasons; /* of the marks that were printed */
	double least_ns;
	unsigned name_columns, level_columns;
	unsigned hidden_event; /* or 0 */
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
	unsigned room = printer->name_columns - gp_text_columns(lead);
	g_autofree char *fitted = gp_fit_name(name, room, ellipsis);
	bool says_inlined =
		node->kind == GP_CALLS_INLINED && gp_text_columns(fitted) + strlen(INLINED) <= room;

	return g_strconcat(lead, fitted, says_inlined ? INLINED : "", NULL);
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
		if (event != printer->hidden_event)
			gp_grid_cell(printer->grid, value_text(printer, node, event, false));
}

static void add_children(struct printer *printer, const struct gp_call_node *node)
{
	const char *const *drawn =
		branches[printer->page->options->ascii][printer->level_columns - 1];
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
		g_string_append(printer->stems,
				is_last ? &"   "[3 - printer->level_columns] : drawn[2]);
		add_children(printer, child);
		g_string_truncate(printer->stems, length);
	}
	if (rest)
		add_row(printer, rest, drawn[1]);
}

/* The columns that the names under a node take, and the most calls that a line there has. */
static unsigned measure(const struct printer *printer, const struct gp_call_node *node,
			double *most_calls)
{
	unsigned columns = node->depth * printer->level_columns +
			   (unsigned)CLAMP(strlen(node->name),
					   NARROWEST_NAME - printer->level_columns, USUAL_NAME);
	double folded_calls = 0;

	*most_calls = MAX(*most_calls, node->calls);
	for (unsigned i = 0; i < node->children->len; i++) {
		const struct gp_call_node *child = node->children->pdata[i];

		if (gp_call_node_is_shown(child, printer->least_ns)) {
			unsigned below = measure(printer, child, most_calls);

			columns = MAX(columns, below);
		} else {
			folded_calls += child->calls;
		}
	}
	*most_calls = MAX(*most_calls, folded_calls);
	return columns;
}

static int event_columns(const struct gp_row *gate, unsigned event)
{
	g_autofree char *total = gp_format_total(gate, event);

	return (int)MAX(MAX(strlen(gp_result_event(gate->result, event)), strlen(total)) + 2,
			EVENT_COLUMNS);
}

/*
 * Names tell most, so where they would be cut, the levels are drawn narrower. Before that, the
 * column of task-clock goes, which every tree has whether it was asked for or not.
 */
static void lay_out(struct printer *printer)
{
	const struct gp_row *gate = printer->gate;
	int clock = gp_result_event_index(gate->result, "task-clock");
	int room = (int)printer->page->options->columns - TIMES_COLUMNS, wanted;
	g_autofree char *calls = NULL;
	double most_calls = 0;

	printer->level_columns = 3;
	wanted = (int)measure(printer, gate->tree->root, &most_calls);
	calls = gp_format_count(most_calls);
	room -= (int)MAX(strlen(calls), strlen("calls")) + 3;
	for (unsigned event = 1; event < gate->tree->n_events; event++)
		room -= event_columns(gate, event);
	if (wanted > room && clock > 0) {
		printer->hidden_event = clock;
		room += event_columns(gate, clock);
	}
	while (printer->level_columns > 1 && wanted > room) {
		printer->level_columns--;
		wanted = (int)measure(printer, gate->tree->root, &most_calls);
	}
	printer->name_columns = MAX(room, NARROWEST_NAME + 6);
}

static void print_tree(const struct gp_page *page, const struct gp_row *gate, unsigned most_lines,
		       GPtrArray *reasons)
{
	g_autoptr(gp_grid) grid = gp_grid_new(page);
	g_autoptr(GString) stems = g_string_new(NULL);
	g_autofree char *budget = gp_call_tree_budget_note(gate->tree);
	struct printer printer = { page,  gate,	   grid,
				   stems, reasons, gp_call_tree_least_ns(gate->tree, most_lines) };

	lay_out(&printer);
	gp_grid_indent(grid, 0);
	gp_grid_column(grid, "", GP_COLUMN_LEFT);
	gp_grid_column(grid, "calls", 0);
	gp_grid_column(grid, "total", 0);
	gp_grid_column(grid, "self", 0);
	gp_grid_column(grid, "share", 0);
	for (unsigned event = 1; event < gate->tree->n_events; event++)
		if (event != printer.hidden_event)
			gp_grid_column(grid, gp_result_event(gate->result, event), 0);
	add_row(&printer, gate->tree->root, "");
	add_children(&printer, gate->tree->root);
	gp_grid_print(grid, true);
	if (budget && !gate->parent)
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

static int longest_first(const void *left, const void *right)
{
	return GP_COMPARE(gp_row_duration(*(void *const *)right),
			  gp_row_duration(*(void *const *)left));
}

/* Each row of --by has a tree. A terminal shows those that took longest, and then lists all. */
static void print_rows(const struct gp_page *page, const struct gp_row *gate, GPtrArray *reasons)
{
	g_autoptr(GPtrArray) parts = g_ptr_array_new();
	bool is_cut = page->options->rows && gate->tree->least_share < 0;
	unsigned in_full = MIN(gate->parts->len, is_cut ? ROWS_ON_A_SCREEN : UINT_MAX);

	g_ptr_array_extend(parts, gate->parts, NULL, NULL);
	g_ptr_array_sort(parts, longest_first);
	for (unsigned i = 0; i < in_full; i++) {
		const struct gp_row *part = parts->pdata[i];
		g_autofree char *keys = gp_labels_text(part->key);
		g_autofree char *title = g_strjoin(" ", gate->name, keys, part->comm, NULL);
		g_autofree char *spans = gp_format_spans(part);

		if (!part->tree || part->tree->root->calls <= 0)
			continue;
		gp_page_title(page, title, spans);
		print_tree(page, part, MAX(GP_SCREEN_LINES / in_full, FEWEST_ROW_LINES), reasons);
	}
	if (in_full < gate->parts->len)
		gp_view_parts(page, gate);
}

static void print_trees(const struct gp_page *page, const struct gp_result *result,
			unsigned most_lines)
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
			print_tree(page, gate, most_lines, reasons);
		print_notes(page, gate);
		if (has_calls)
			print_rows(page, gate, reasons);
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

static unsigned lines_printed(const struct gp_page *page, const struct gp_result *result,
			      unsigned most_lines)
{
	g_autoptr(GString) text = g_string_new(NULL);
	unsigned lines = 0;

	print_trees(&(struct gp_page){ text, page->options }, result, most_lines);
	for (const char *at = text->str; (at = strchr(at, '\n')); at++)
		lines++;
	return lines;
}

/* One tree fits a terminal with its notes and the next prompt, so that its root stays in view. */
static unsigned lines_for_tree(const struct gp_page *page, const struct gp_result *result)
{
	const struct gp_row *gate = result->gates->len == 1 ? gp_result_gate(result, 0) : NULL;
	unsigned height = page->options->screen_lines, most_lines = height;

	if (!height || !gate || !gate->tree || gate->tree->least_share >= 0 || gate->top->len ||
	    gate->parts->len)
		return GP_SCREEN_LINES;
	for (unsigned lines; most_lines > FEWEST_LINES &&
			     (lines = lines_printed(page, result, most_lines)) >= height;)
		most_lines -= MIN(lines - height + 1, most_lines - FEWEST_LINES);
	return MAX(most_lines, FEWEST_LINES);
}

void gp_view_trees(const struct gp_page *page, const struct gp_result *result)
{
	print_trees(page, result, lines_for_tree(page, result));
}
/* NOLINTEND(misc-no-recursion) */
