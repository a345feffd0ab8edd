/* The lines and tables of a report. */
#include "../../format/grid.h"
#include "../../format/name.h"
#include "report.h"

#include <inttypes.h>
#include <math.h>

#define CALLER_SCALE 20
#define NAME_COLUMNS 80

/* A report is read in a pager or by grep, so no line is folded. */
static const struct gp_view_options unlimited = { .columns = INT_MAX / 2 };

char *report_amount(const struct gp_recording_event *event, uint64_t period)
{
	return gp_format_amount(period, event->is_time ? "ns" : "");
}

double report_share(struct gp_weight part, struct gp_weight whole)
{
	if (whole.period > 0)
		return (double)part.period / (double)whole.period;
	return whole.samples ? (double)part.samples / (double)whole.samples : 0;
}

char *report_share_text(struct gp_weight part, struct gp_weight whole)
{
	return gp_format_share(report_share(part, whole));
}

const char *report_short_path(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash && slash[1] && !g_str_has_prefix(path, "//") ? slash + 1 : path;
}

void report_line(const struct report *report, int indent, const char *format, ...)
{
	g_autofree char *line = NULL;
	va_list arguments;

	va_start(arguments, format);
	line = g_strchomp(g_strdup_vprintf(format, arguments));
	va_end(arguments);
	g_string_append_printf(report->out, "%*s", *line ? indent : 0, "");
	gp_append_printable(report->out, line);
	g_string_append_c(report->out, '\n');
}

static char *text_or(const char *text, const char *otherwise)
{
	return g_strdup(text ? text : otherwise);
}

static char *number_or_dash(int32_t number)
{
	return number < 0 ? g_strdup("-") : g_strdup_printf("%d", number);
}

static char *variable_text(const struct gp_labels *labels)
{
	if (labels->variable)
		return g_strdup_printf("%s (%s)", labels->variable,
				       report_short_path(labels->mapping));
	if (!labels->mapping || g_str_equal(labels->mapping, "//anon"))
		return g_strdup(labels->mapping ? "[anonymous]" : "[unknown]");
	return g_strdup(report_short_path(labels->mapping));
}

static char *latency_text(int32_t floor)
{
	return floor <= 1 ? number_or_dash(floor)
			  : g_strdup_printf("%d-%u", floor, 2 * (unsigned)floor - 1);
}

char *report_fit_name(const char *name)
{
	g_autofree char *printable = gp_printable(name);

	return gp_fit_name(printable, NAME_COLUMNS, "..");
}

char *report_function_name(const struct gp_frame *frame)
{
	g_autofree char *name = report_fit_name(frame->function->name);

	if (!frame->function->known && frame->function->address)
		return g_strdup_printf("[unknown] at 0x%" PRIx64, frame->function->address);
	if (frame->function->symbols > 1 && !frame->inlined)
		return g_strdup_printf("%s (%u symbols)", name, frame->function->symbols);
	return g_strconcat(name, frame->inlined ? " (inlined)" : NULL, NULL);
}

static char *cell_text(const struct report *report, const struct gp_profile_row *row, unsigned key)
{
	const struct gp_frame *frame = row->frame;

	switch (key) {
	case GP_KEY_FUNCTION:
		return report_function_name(frame);
	case GP_KEY_OBJECT:
		return g_strdup(report_short_path(frame->function->object));
	case GP_KEY_LINE:
		return frame->file ? g_strdup_printf("%s:%u", report_short_path(frame->file),
						     frame->line)
				   : g_strdup("[unknown]");
	case GP_KEY_ADDRESS:
		return g_strdup_printf("0x%" PRIx64, frame->address);
	case GP_KEY_GATE:
		return g_strdup(row->gate == GP_ANY_GATE
					? "-"
					: gp_recording_gate(report->recording, row->gate)->name);
	case GP_KEY_CONTEXT:
		return text_or(row->labels.context, "-");
	case GP_KEY_COMM:
		return text_or(row->labels.comm, "[unknown]");
	case GP_KEY_PROCESS:
		return number_or_dash(row->labels.pid);
	case GP_KEY_THREAD:
		return number_or_dash(row->labels.tid);
	case GP_KEY_CPU:
		return number_or_dash(row->labels.cpu);
	case GP_KEY_VARIABLE:
		return variable_text(&row->labels);
	case GP_KEY_DATA_SOURCE:
		return text_or(row->labels.data_source, "-");
	default:
		return latency_text(row->labels.latency);
	}
}

static const char *heading(unsigned key)
{
	static const char *const headings[] = {
		"function", "object", "line", "address",  "gate",  "context",	      "comm",
		"pid",	    "tid",    "cpu",  "variable", "level", "latency (cycles)"
	};

	return headings[__builtin_ctz(key)];
}

/* Minor callers are many, and the call tree has them. */
static bool is_worth_showing(const struct report *report, const struct gp_profile_row *row,
			     struct gp_weight total)
{
	return report_share(row->self, total) >= report->least ||
	       report_share(row->total, total) >=
		       (report->by_children ? 1 : CALLER_SCALE) * report->least;
}

static void add_row(const struct report *report, struct gp_grid *grid,
		    const struct report_table *table, const struct gp_profile_row *row,
		    struct gp_weight total)
{
	gp_grid_cell(grid, report_share_text(row->self, total));
	if (table->children)
		gp_grid_cell(grid, report_share_text(row->total, total));
	gp_grid_cell(grid, gp_format_count(row->self.samples));
	if (table->latency)
		gp_grid_cell(grid,
			     gp_format_count(round((double)row->latency / (double)row->timed)));
	for (const unsigned *key = table->columns; *key; key++)
		gp_grid_cell(grid, cell_text(report, row, *key));
}

void report_table(const struct report *report, const struct gp_profile_view *view,
		  const GPtrArray *rows, const struct report_table *table)
{
	const struct gp_page page = { report->out, &unlimited };
	g_autoptr(gp_grid) grid = gp_grid_new(&page);
	struct gp_weight total = gp_profile_view_total(view), hidden = { 0 };
	g_autofree char *share = NULL;
	size_t n_shown = 0, n_hidden = 0;

	gp_grid_indent(grid, table->indent);
	gp_grid_column(grid, "   self", 0);
	if (table->children)
		gp_grid_column(grid, "children", 0);
	gp_grid_column(grid, " samples", 0);
	if (table->latency)
		gp_grid_column(grid, "mean latency", 0);
	for (const unsigned *key = table->columns; *key; key++)
		gp_grid_column(grid, heading(*key), GP_COLUMN_LEFT | GP_COLUMN_RAGGED);
	for (size_t i = 0; i < rows->len; i++) {
		const struct gp_profile_row *row = rows->pdata[i];

		if (is_worth_showing(report, row, total) &&
		    (!table->max_rows || n_shown < table->max_rows)) {
			add_row(report, grid, table, row, total);
			n_shown++;
		} else {
			n_hidden++;
			hidden.samples += row->self.samples;
			hidden.period += row->self.period;
		}
	}
	gp_grid_print(grid, true);
	share = report_share_text(hidden, total);
	if (hidden.samples > 0)
		report_line(report, table->indent, "%7s in %zu more row%s%s", share, n_hidden,
			    n_hidden == 1 ? "" : "s",
			    table->max_rows ? "" : " (--percent-limit 0 shows all)");
}

void report_relatives_table(const struct report *report, const struct gp_profile_view *view)
{
	const struct gp_page page = { report->out, &unlimited };
	g_autoptr(gp_grid) grid = gp_grid_new(&page);
	const struct gp_profile_row *row;

	gp_grid_column(grid, "share", 0);
	gp_grid_column(grid, " samples", 0);
	gp_grid_column(grid, "function", GP_COLUMN_FREE);
	for (size_t i = 0; (row = gp_profile_view_row(view, i)); i++) {
		g_autofree char *name = report_function_name(row->frame);

		gp_grid_cell(grid, report_share_text(row->total, gp_profile_view_total(view)));
		gp_grid_cell(grid, gp_format_count(row->total.samples));
		gp_grid_cell(grid,
			     g_strdup_printf("%s (%s)", name,
					     report_short_path(row->frame->function->object)));
	}
	gp_grid_print(grid, true);
	if (!gp_profile_view_length(view))
		report_line(report, 2, "none");
}
