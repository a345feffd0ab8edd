/* The calls of the spans that `tree --top` kept, in order, as a person reads them. */
#include "base/array.h"
#include "format/name.h"
#include "result/call_outline.h"
#include "view/view.h"

#define NUMBERS_COLUMNS 32 /* start, duration and calls */
#define NARROWEST_NAME 26
#define FEWEST_LINES 8
#define SPANS_ON_A_SCREEN 4

/* Where the indentation would leave no room for a name, the depth stands for it. */
static char *label_of(const struct gp_page *page, const struct gp_call_log *log,
		      const struct gp_log_line *line)
{
	unsigned columns = page->options->columns - NUMBERS_COLUMNS;
	unsigned indent = MIN(2 * (line->depth - 1), columns - NARROWEST_NAME);
	g_autofree char *lead = indent < 2 * (line->depth - 1)
					? g_strdup_printf("%*u ", (int)indent, line->depth)
					: g_strnfill(indent, ' ');
	g_autofree char *others = NULL;
	g_autofree char *printable = gp_printable(gp_log_line_name(log, line, &others));
	g_autofree char *fitted =
		gp_fit_name(printable, columns - (unsigned)(strlen(lead) + strlen(others)),
			    page->options->ascii ? "..." : "…");

	return g_strconcat(lead, fitted, others, NULL);
}

static void print_calls(const struct gp_page *page, const struct gp_row *gate,
			const struct gp_call_log *log, unsigned most_lines, GPtrArray *reasons)
{
	g_autoptr(GArray) lines = gp_call_log_lines(log, gate->tree, most_lines);
	g_autoptr(gp_grid) grid = gp_grid_new(page);

	gp_grid_column(grid, "in order", GP_COLUMN_LEFT);
	gp_grid_column(grid, "calls", 0);
	gp_grid_column(grid, "start", 0);
	gp_grid_column(grid, "duration", 0);
	GP_EACH(const struct gp_log_line, line, lines) {
		g_autofree char *label = label_of(page, log, line);

		gp_grid_row(grid, label);
		gp_grid_style(grid, line->calls > 1 ? GP_DIM : NULL);
		gp_grid_cell(grid, gp_format_count(line->calls));
		gp_grid_cell(grid, gp_format_time(line->start_ns));
		gp_grid_cell(grid, gp_view_marked(reasons, gp_log_line_mark(log, line),
						  (double)line->duration_ns, "ns"));
	}
	if (lines->len)
		gp_grid_print(grid, true);
}

void gp_view_kept_spans(const struct gp_page *page, const struct gp_row *gate, GPtrArray *reasons)
{
	bool is_cut = page->options->rows && gate->tree->least_share < 0;
	unsigned in_full = MIN(gate->top->len, is_cut ? SPANS_ON_A_SCREEN : UINT_MAX);

	for (unsigned i = 0; i < in_full; i++) {
		const struct gp_result_span *span = gate->top->pdata[i];
		g_autofree char *title = gp_span_title(gate, span);
		g_autofree char *summary = gp_span_summary(span);
		g_autofree char *note = span->calls ? gp_call_log_note(span->calls) : NULL;

		gp_page_title(page, title, summary);
		if (note)
			gp_page_paragraph(page, GP_YELLOW, "~ %s", note);
		if (span->calls)
			print_calls(page, gate, span->calls,
				    MAX(GP_SCREEN_LINES / in_full, FEWEST_LINES), reasons);
	}
	if (in_full < gate->top->len)
		gp_page_paragraph(page, GP_DIM, "and %u more spans, which -o FILE and --json list",
				  gate->top->len - in_full);
}
