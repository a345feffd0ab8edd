/* Amounts, lines and tables, for people. */
#include "report.h"

#include <inttypes.h>

#define CALLER_SCALE 20
#define MAX_PADDING 60 /* one long name does not push every other row's next column out */

char *report_count(uint64_t count)
{
	GString *text = g_string_new(NULL);

	cli_append_number(text, count);
	for (gssize at = (gssize)text->len - 3; at > 0; at -= 3)
		g_string_insert_c(text, at, ',');
	return g_string_free(text, FALSE);
}

char *report_duration(uint64_t time_ns)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	double value = (double)time_ns;
	size_t unit = 0;

	for (; value >= 999.5 && unit + 1 < G_N_ELEMENTS(units); unit++)
		value /= 1000;
	return g_strdup_printf("%.*f %s",
			       unit == 0 || value >= 99.95 ? 0
			       : value >= 9.995		   ? 1
							   : 2,
			       value, units[unit]);
}

char *report_amount(const struct gp_recording_event *event, uint64_t period)
{
	return event->is_time ? report_duration(period) : report_count(period);
}

double report_percent(struct gp_weight part, struct gp_weight whole)
{
	if (whole.period > 0)
		return 100.0 * (double)part.period / (double)whole.period;
	return whole.samples ? 100.0 * (double)part.samples / (double)whole.samples : 0;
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
	cli_append_printable(report->out, line);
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

char *report_function_name(const struct gp_frame *frame)
{
	if (!frame->function->known && frame->function->address)
		return g_strdup_printf("[unknown] at 0x%" PRIx64, frame->function->address);
	return g_strconcat(frame->function->name, frame->inlined ? " (inlined)" : NULL, NULL);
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

static char *numbers_text(const struct gp_profile_row *row, struct gp_weight total,
			  const struct report_table *table)
{
	g_autofree char *samples = report_count(row->self.samples);
	GString *text = g_string_new(NULL);

	g_string_printf(text, "%6.1f%%", report_percent(row->self, total));
	if (table->children)
		g_string_append_printf(text, " %8.1f%%", report_percent(row->total, total));
	g_string_append_printf(text, " %9s", samples);
	if (table->latency && row->timed)
		g_string_append_printf(text, " %13.0f", (double)row->latency / (double)row->timed);
	else if (table->latency)
		g_string_append_printf(text, " %13s", "-");
	return g_string_free(text, FALSE);
}

static void print_cells(const struct report *report, const GPtrArray *cells, size_t n_columns,
			int indent)
{
	size_t widths[REPORT_MAX_COLUMNS + 1] = { 0 }, column = 0;

	for (size_t i = 0; i < cells->len; i++, column = i % n_columns) {
		size_t width = (size_t)g_utf8_strlen(cells->pdata[i], -1);

		if (width <= MAX_PADDING)
			widths[column] = MAX(widths[column], width);
	}
	for (size_t i = 0; i < cells->len; i++, column = i % n_columns) {
		size_t width = (size_t)g_utf8_strlen(cells->pdata[i], -1);

		g_string_append_printf(report->out, "%*s%s", column ? 2 : indent, "",
				       (char *)cells->pdata[i]);
		if (column + 1 == n_columns)
			g_string_append_c(report->out, '\n');
		else if (width < widths[column])
			g_string_append_printf(report->out, "%*s", (int)(widths[column] - width),
					       "");
	}
}

/* Minor callers are many, and the call tree has them. */
static bool is_worth_showing(const struct report *report, const struct gp_profile_row *row,
			     struct gp_weight total)
{
	double least = 100 * report->least;

	return report_percent(row->self, total) >= least ||
	       report_percent(row->total, total) >=
		       (report->by_children ? least : CALLER_SCALE * least);
}

void report_table(const struct report *report, const struct gp_profile_view *view,
		  const GPtrArray *rows, const struct report_table *table)
{
	g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
	struct gp_weight total = gp_profile_view_total(view), hidden = { 0 };
	size_t n_columns = 1, n_shown = 0, n_hidden = 0;

	g_ptr_array_add(cells,
			g_strdup_printf("%7s%s %9s%s", "self", table->children ? "  children" : "",
					"samples", table->latency ? "  mean latency" : ""));
	for (const unsigned *key = table->columns; *key; key++, n_columns++)
		g_ptr_array_add(cells, g_strdup(heading(*key)));
	for (size_t i = 0; i < rows->len; i++) {
		const struct gp_profile_row *row = rows->pdata[i];

		if (!is_worth_showing(report, row, total) ||
		    (table->max_rows && n_shown == table->max_rows)) {
			n_hidden++;
			hidden.samples += row->self.samples;
			hidden.period += row->self.period;
			continue;
		}
		n_shown++;
		g_ptr_array_add(cells, numbers_text(row, total, table));
		for (const unsigned *key = table->columns; *key; key++) {
			g_autofree char *text = cell_text(report, row, *key);

			g_ptr_array_add(cells, gp_printable(text));
		}
	}
	print_cells(report, cells, n_columns, table->indent);
	if (hidden.samples > 0)
		report_line(report, table->indent, "%6.1f%% in %zu more row%s%s",
			    report_percent(hidden, total), n_hidden, n_hidden == 1 ? "" : "s",
			    table->max_rows ? "" : " (--percent-limit 0 shows all)");
}
