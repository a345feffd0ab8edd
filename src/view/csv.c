/* -x: perf's fields in perf's order, and then ours. docs/results.md lists them. */
#include "view/view.h"

#include "base/output.h"
#include "format/escape.h"

#include <math.h>

struct line {
	GString *out;
	const char *separator;
	bool started;
};

static GString *next_cell(struct line *line)
{
	if (line->started)
		g_string_append(line->out, line->separator);
	line->started = true;
	return line->out;
}

static void add_text(struct line *line, const char *text)
{
	gp_append_csv_text(next_cell(line), text ? text : "", line->separator);
}

static void add_number(struct line *line, long double number)
{
	g_autoptr(GString) text = g_string_new(NULL);

	if (isfinite(number))
		gp_append_number(text, number);
	gp_append_csv_plain(next_cell(line), text->str, line->separator);
}

static void add_fixed(struct line *line, const char *format, double number, const char *suffix)
{
	char digits[G_ASCII_DTOSTR_BUF_SIZE];
	g_autofree char *text =
		g_strconcat(g_ascii_formatd(digits, sizeof(digits), format, number), suffix, NULL);

	gp_append_csv_plain(next_cell(line), isfinite(number) ? text : "", line->separator);
}

/* A derived figure is written as a value that has only a total. */
static void add_line(struct line *line, const struct gp_row *row, const char *name,
		     const char *unit, const struct gp_value *value, int event)
{
	const struct gp_result *result = row->result;
	const struct gp_row *gate = row->parent ? row->parent : row;
	bool known = gp_value_known(value);
	bool counted = known && event >= 0;
	double coverage = value->coverage < 1 ? MIN(value->coverage, 0.9999) : 1;

	line->started = false;
	if (result->is_interval)
		add_fixed(line, "%.9f", (double)result->time_ns / 1e9, "");
	if (known)
		add_number(line, value->total);
	else
		add_text(line, gp_missing_word(value->standing));
	add_text(line, unit);
	add_text(line, name);
	if (result->runs->len)
		add_fixed(line, "%.2f",
			  counted ? (double)(100 * value->spread / value->total) : NAN, "%");
	add_number(line, counted && value->enabled_ns ? (long double)value->running_ns : NAN);
	add_fixed(line, "%.2f", counted ? 100 * coverage : NAN, "");
	add_text(line, gp_row_is_whole(row) ? "" : gate->name);
	add_text(line, row->parent ? row->name : "");
	add_number(line, gp_row_is_whole(row) || row->missing ? NAN : row->spans);
	for (unsigned i = 0; i < GP_QUANTILES; i++)
		if (i != GP_P999)
			add_number(line, gp_row_quantile(row, event, gp_quantiles[i].share));
	add_text(line, counted ? gp_row_covers(row, event) : NULL);
	add_text(line, value->reason);
	add_number(line, gp_row_quantile(row, event, gp_quantiles[GP_P999].share));
	add_number(line, counted ? value->uncertainty : NAN);
	g_string_append_c(line->out, '\n');
}

static void add_row(struct line *line, const struct gp_row *row)
{
	g_autoptr(GArray) derived = gp_row_derive(row);

	for (unsigned i = 0; i < row->result->events->len; i++) {
		const struct gp_result_event *event = gp_result_event_at(row->result, i);

		if (gp_row_at(row, (int)i)->standing != GP_ABSENT)
			add_line(line, row, event->name, event->unit, gp_row_at(row, (int)i),
				 (int)i);
	}
	for (unsigned i = derived->len - row->result->metrics->len; i < derived->len; i++) {
		const struct gp_derived_info *figure =
			&g_array_index(derived, struct gp_derived_info, i);

		add_line(line, row, figure->name, figure->unit,
			 &(struct gp_value){ figure->standing, figure->reason, figure->value }, -1);
	}
}

void gp_view_csv(const struct gp_page *page, const struct gp_result *result)
{
	g_autoptr(GPtrArray) rows = gp_result_rows(result);
	const char *separator = page->options->separator;
	struct line line = { page->out, g_str_equal(separator, "\\t") ? "\t" : separator };

	for (unsigned i = 0; i < rows->len; i++) {
		add_row(&line, rows->pdata[i]);
		gp_output_drain_if_long(page->output, page->out);
	}
}
