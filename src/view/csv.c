/* -x: perf's fields in perf's order, and then ours. docs/results.md lists them. */
#include "view/view.h"

#include <math.h>

struct line {
	GString *out;
	const char *separator;
	bool started;
};

static void add_text(struct line *line, const char *text)
{
	g_autofree char *printable = gp_printable(text ? text : "");
	g_autoptr(GString) field = g_string_new(printable);

	if (line->started)
		g_string_append(line->out, line->separator);
	line->started = true;
	if (g_string_replace(field, "\"", "\"\"", 0) || strstr(field->str, line->separator))
		g_string_append_printf(line->out, "\"%s\"", field->str);
	else
		g_string_append(line->out, field->str);
}

static void add_number(struct line *line, long double number)
{
	g_autoptr(GString) text = g_string_new(NULL);

	if (isfinite(number))
		gp_append_number(text, number);
	add_text(line, text->str);
}

static void add_fixed(struct line *line, const char *format, double number, const char *suffix)
{
	char digits[G_ASCII_DTOSTR_BUF_SIZE];
	g_autofree char *text =
		g_strconcat(g_ascii_formatd(digits, sizeof(digits), format, number), suffix, NULL);

	add_text(line, isfinite(number) ? text : "");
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
		add_text(line,
			 value->standing == GP_NOT_SUPPORTED ? "<not supported>" : "<not counted>");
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
		add_number(line, gp_row_quantile(row, event, gp_quantiles[i].share));
	add_text(line, counted ? gp_row_covers(row, event) : NULL);
	add_text(line, value->reason);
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

void gp_view_csv(GString *out, const struct gp_result *result,
		 const struct gp_view_options *options)
{
	g_autoptr(GPtrArray) rows = gp_result_rows(result);
	struct line line = { out,
			     g_str_equal(options->separator, "\\t") ? "\t" : options->separator };

	for (unsigned i = 0; i < rows->len; i++)
		add_row(&line, rows->pdata[i]);
}
