/* A result as a person reads it. */
#include "view/notes.h"
#include "view/view.h"

#include <math.h>

#define GATES_IN_FULL 6 /* with more, each gets one line */
#define HISTOGRAM_ROWS 12
#define FEWEST_FOR_HISTOGRAM 5
#define BAR_WIDTH 36

static const char *unit_of(const struct gp_row *row, unsigned event)
{
	return gp_result_event_at(row->result, event)->unit;
}

static char *event_label(const struct gp_row *row, unsigned event)
{
	return g_strconcat(gp_result_event(row->result, event),
			   gp_row_covers(row, event) ? "*" : "", NULL);
}

/* An event that was counted nowhere gets one line at the end, not a hole in every table. */
static bool is_listed(const struct gp_row *row, unsigned event)
{
	const struct gp_value *value = gp_row_at(row, (int)event);
	bool anywhere =
		gp_value_known(value) || gp_value_known(gp_row_at(row->result->whole, (int)event));

	return value->standing != GP_ABSENT && anywhere;
}

/* The runs' standard error, with the uncertainty once that shows in three figures. */
static char *error_text(const struct gp_row *row, unsigned event)
{
	const struct gp_value *value = gp_row_at(row, (int)event);
	double error = hypot(value->spread, value->uncertainty);

	if (!gp_value_known(value))
		return NULL;
	if (error > value->total)
		return gp_format_brief(error, unit_of(row, event));
	if (value->total <= 0 || (row->result->runs->len < 2 && error < value->total / 100))
		return NULL;
	return gp_format_share((double)(error / value->total));
}

static void print_events(const struct gp_page *page, const struct gp_row *row)
{
	g_autoptr(gp_grid) grid = gp_grid_new(page);
	g_autoptr(GArray) derived = gp_row_derive(row);

	gp_grid_column(grid, "", GP_COLUMN_LEFT);
	gp_grid_column(grid, "total", 0);
	gp_grid_column(grid, page->options->ascii ? "+-" : "±", 0);
	gp_grid_column(grid, "share", 0);
	for (unsigned i = 0; i < GP_QUANTILES; i++)
		gp_grid_column(grid, gp_quantiles[i].name,
			       i == GP_MIN || i == GP_P90 ? GP_COLUMN_OPTIONAL : 0);
	for (unsigned event = 0; event < row->result->events->len; event++) {
		g_autofree char *label = event_label(row, event);

		if (!is_listed(row, event))
			continue;
		gp_grid_row(grid, label);
		gp_grid_cell(grid, gp_format_total(row, event));
		gp_grid_cell(grid, error_text(row, event));
		gp_grid_cell(grid, gp_format_share(gp_row_share(row, event)));
		for (unsigned i = 0; i < GP_QUANTILES; i++)
			gp_grid_cell(grid, gp_format_quantile(row, event, i));
	}
	for (unsigned i = 0; i < derived->len; i++) {
		const struct gp_derived_info *figure =
			&g_array_index(derived, struct gp_derived_info, i);

		gp_grid_row(grid, figure->name);
		gp_grid_style(grid, GP_CYAN);
		gp_grid_cell(grid, gp_format_derived(figure));
	}
	gp_grid_print(grid, !gp_row_is_whole(row) || row->result->runs->len > 1);
}

static void print_histogram(const struct gp_page *page, const struct gp_row *row)
{
	struct gp_bin bins[HISTOGRAM_ROWS];
	size_t count = gp_row_histogram(row, GP_DURATION, bins, HISTOGRAM_ROWS);
	g_autoptr(gp_grid) grid = gp_grid_new(page);
	double tallest = 0, spans = 0, total = 0;

	for (size_t i = 0; i < count; i++) {
		tallest = MAX(tallest, (double)bins[i].spans);
		spans += (double)bins[i].spans;
		total += bins[i].total;
	}
	if (count < 2 || spans < FEWEST_FOR_HISTOGRAM)
		return;
	gp_grid_column(grid, "duration", 0);
	gp_grid_column(grid, "spans", 0);
	gp_grid_column(grid, "of time", 0);
	gp_grid_column(grid, "", GP_COLUMN_FREE);
	for (size_t i = 0; i < count; i++) {
		g_autofree char *low = gp_format_quantity(bins[i].low, "ns");
		g_autofree char *high = gp_format_quantity(bins[i].high, "ns");
		g_autofree char *range = g_strdup_printf("%s - %6s", low, high);

		gp_grid_row(grid, range);
		if (!bins[i].spans)
			continue;
		gp_grid_cell(grid, gp_format_quantity((double)bins[i].spans, ""));
		gp_grid_cell(grid, gp_format_share(bins[i].total / total));
		gp_grid_cell(grid, gp_page_bar(page, (double)bins[i].spans / tallest,
					       MIN(BAR_WIDTH, page->options->columns - 44)));
		gp_grid_style(grid, GP_CYAN);
	}
	g_string_append_c(page->out, '\n');
	gp_grid_print(grid, true);
}

static void add_list_row(struct gp_grid *grid, const struct gp_row *row, int duration)
{
	g_autofree char *name = row->parent ? gp_format_part(row) : g_strdup(row->name);
	g_autoptr(GArray) derived = gp_row_derive(row);
	bool has_spans = !gp_row_is_whole(row);

	gp_grid_row(grid, name);
	gp_grid_cell(grid, has_spans ? gp_format_span_count(row) : NULL);
	gp_grid_cell(grid, row->unclosed > 0 ? gp_format_quantity(row->unclosed, "") : NULL);
	gp_grid_cell(grid, row->missed > 0 ? gp_format_quantity(row->missed, "") : NULL);
	for (unsigned event = 0; event < row->result->events->len; event++) {
		bool listed = is_listed(row, event);

		gp_grid_cell(grid, listed ? gp_format_total(row, event) : NULL);
		if ((int)event != duration)
			continue;
		gp_grid_cell(grid, has_spans ? gp_format_share(gp_row_share(row, event)) : NULL);
		gp_grid_cell(grid, gp_format_quantile(row, event, GP_P50));
		gp_grid_cell(grid, gp_format_quantile(row, event, GP_P99));
		gp_grid_cell(grid, row->parent ? gp_format_quantile(row, event, GP_P999) : NULL);
		gp_grid_cell(grid, row->parent ? gp_format_quantile(row, event, GP_MAX) : NULL);
	}
	/* The user's own metrics come last among the derived figures. */
	for (unsigned i = derived->len - row->result->metrics->len; i < derived->len; i++)
		gp_grid_cell(grid,
			     gp_format_derived(&g_array_index(derived, struct gp_derived_info, i)));
}

/* One line for each of many gates or parts. */
static void print_list(const struct gp_page *page, const char *heading, const GPtrArray *rows)
{
	const struct gp_row *first = rows->pdata[0];
	const struct gp_result *result = first->result;
	unsigned shown = page->options->rows ? MIN(page->options->rows, rows->len) : rows->len;
	int duration = gp_result_event_index(result, GP_DURATION);
	g_autoptr(GArray) derived = gp_row_derive(first);
	g_autoptr(gp_grid) grid = gp_grid_new(page);

	gp_grid_column(grid, heading, GP_COLUMN_LEFT);
	gp_grid_column(grid, "spans", 0);
	gp_grid_column(grid, "unclosed", 0);
	gp_grid_column(grid, "missed", 0);
	for (unsigned event = 0; event < result->events->len; event++) {
		g_autofree char *label = event_label(first, event);

		gp_grid_column(grid, (int)event == duration ? "duration" : label, 0);
		if ((int)event != duration)
			continue;
		gp_grid_column(grid, "share", 0);
		gp_grid_column(grid, "p50", first->parent ? GP_COLUMN_OPTIONAL : 0);
		gp_grid_column(grid, "p99", first->parent ? GP_COLUMN_OPTIONAL : 0);
		gp_grid_column(grid, "p999", GP_COLUMN_OPTIONAL);
		gp_grid_column(grid, "max", GP_COLUMN_OPTIONAL);
	}
	for (unsigned i = derived->len - result->metrics->len; i < derived->len; i++)
		gp_grid_column(grid, g_array_index(derived, struct gp_derived_info, i).name, 0);
	for (unsigned i = 0; i < shown; i++)
		add_list_row(grid, rows->pdata[i], duration);
	gp_grid_print(grid, true);
	if (shown < rows->len)
		gp_page_paragraph(page, GP_DIM, "and %u more, which -o FILE, -x and --json list",
				  rows->len - shown);
}

void gp_view_parts(const struct gp_page *page, const struct gp_row *row)
{
	const struct gp_row *first = gp_row_part(row, 0);
	g_autoptr(GString) heading = g_string_new("by");

	if (!first)
		return;
	for (unsigned i = 0; i < first->key->len; i++)
		g_string_append_printf(heading, "%s %s", i ? "," : "",
				       gp_label_at(first->key, i)->name);
	g_string_append_c(page->out, '\n');
	print_list(page, heading->str, row->parts);
}

static void print_top(const struct gp_page *page, const struct gp_row *row)
{
	g_autoptr(gp_grid) grid = gp_grid_new(page);
	unsigned events = row->result->events->len;

	if (!row->top->len)
		return;
	gp_grid_column(grid, "longest", GP_COLUMN_LEFT);
	gp_grid_column(grid, "source", GP_COLUMN_LEFT);
	gp_grid_column(grid, "tid", GP_COLUMN_OPTIONAL);
	for (unsigned event = 0; event < events; event++) {
		const char *name = gp_result_event(row->result, event);

		gp_grid_column(grid, g_str_equal(name, GP_DURATION) ? "duration" : name, 0);
	}
	gp_grid_column(grid, "", GP_COLUMN_FREE);
	for (unsigned i = 0; i < row->top->len; i++) {
		const struct gp_result_span *span = row->top->pdata[i];
		g_autofree char *name = g_strdup_printf("#%" G_GUINT64_FORMAT, span->number);

		gp_grid_row(grid, name);
		gp_grid_cell(grid, g_strdup(span->source));
		gp_grid_cell(grid, g_strdup_printf("%u", span->tid));
		for (unsigned event = 0; event < events; event++)
			gp_grid_cell(grid, isnan(gp_span_get(span, event))
						   ? NULL
						   : gp_format_quantity(gp_span_get(span, event),
									unit_of(row, event)));
		gp_grid_cell(grid, gp_labels_text(span->show));
	}
	g_string_append_c(page->out, '\n');
	gp_grid_print(grid, true);
}

static void print_slowest(const struct gp_page *page, const struct gp_row *row)
{
	g_autoptr(gp_grid) grid = gp_grid_new(page);
	double mean = gp_row_duration(row) / (double)MAX(row->result->merged, 1);

	if (row->slowest->len < 2)
		return;
	gp_grid_column(grid, "slowest", GP_COLUMN_LEFT);
	gp_grid_column(grid, "spans", 0);
	gp_grid_column(grid, "duration", 0);
	gp_grid_column(grid, "of mean", 0);
	for (unsigned i = 0; i < row->slowest->len; i++) {
		const struct gp_contribution *slow =
			&g_array_index(row->slowest, struct gp_contribution, i);
		g_autofree char *name = gp_origin_name(slow->host, slow->pid, slow->rank);

		gp_grid_row(grid, name);
		gp_grid_cell(grid,
			     gp_row_is_whole(row) ? NULL : gp_format_quantity(slow->spans, ""));
		gp_grid_cell(grid, gp_format_quantity(slow->duration_ns, "ns"));
		gp_grid_cell(grid, gp_format_share(slow->duration_ns / mean));
	}
	g_string_append_c(page->out, '\n');
	gp_grid_print(grid, true);
}

static void print_cost(const struct gp_page *page, const struct gp_row *row)
{
	g_autoptr(GString) costs = g_string_new(NULL);

	for (unsigned event = 0; event < row->result->events->len; event++) {
		const struct gp_result_event *about = gp_result_event_at(row->result, event);
		double cost = gp_row_at(row, (int)event)->cost * about->scale;
		g_autofree char *text = gp_format_quantity(cost, about->unit);
		bool is_duration = g_str_equal(about->name, GP_DURATION);

		if (cost >= 0.005 && (is_duration || !g_str_equal(about->unit, "ns")))
			g_string_append_printf(costs, "%s%s%s%s", costs->len ? ", " : "", text,
					       is_duration ? "" : " ",
					       is_duration ? "" : about->name);
	}
	if (costs->len)
		gp_page_paragraph(page, GP_DIM, "probe cost taken off each span: %s", costs->str);
}

static void print_notes(const struct gp_page *page, const struct gp_row *row, bool named)
{
	const char *name = named ? row->name : "";

	if (row->missing)
		gp_page_paragraph(page, GP_YELLOW, "<not counted> %s: %s", row->name, row->missing);
	for (unsigned i = 0; i < row->notes->len; i++)
		gp_page_paragraph(page, GP_YELLOW, "note: %s%s%s", name, named ? ": " : "",
				  gp_row_note(row, i));
}

static void print_gate(const struct gp_page *page, const struct gp_row *gate)
{
	g_autofree char *spans = gp_format_spans(gate);

	gp_page_title(page, gate->name, spans);
	if (!gate->missing && (gate->spans > 0 || gate->unclosed > 0)) {
		print_events(page, gate);
		print_cost(page, gate);
		print_histogram(page, gate);
		gp_view_parts(page, gate);
		print_top(page, gate);
		print_slowest(page, gate);
	}
	print_notes(page, gate, false);
}

static bool was_reached(const struct gp_row *gate)
{
	return gate->spans + gate->unclosed + gate->missed + gate->rejected > 0;
}

static void print_many_gates(const struct gp_page *page, const struct gp_result *result)
{
	g_autoptr(GPtrArray) gates = gp_gates_by_duration(result);
	g_autoptr(GPtrArray) opened = g_ptr_array_new();
	unsigned limit = page->options->rows ? page->options->rows : UINT_MAX;
	g_autofree char *title = g_strdup_printf("%u gates", result->gates->len);
	g_autofree char *count = NULL;

	for (unsigned i = 0; i < gates->len; i++)
		if (was_reached(gates->pdata[i]))
			g_ptr_array_add(opened, gates->pdata[i]);
	count = g_strdup_printf("%u opened", opened->len);
	gp_page_title(page, title, count);
	if (opened->len) {
		print_list(page, "", opened);
		print_cost(page, opened->pdata[0]);
	}
	gp_print_gathered_notes(page, result, limit / 4);
	for (unsigned i = 0; i < MIN(opened->len, limit); i++) {
		const struct gp_row *gate = opened->pdata[i];

		if (gate->parts->len || gate->top->len)
			print_gate(page, gate);
	}
}

static void print_legend(const struct gp_page *page, const struct gp_result *result)
{
	g_autoptr(GPtrArray) rows = gp_result_rows(result);
	g_autoptr(GPtrArray) legend = gp_mark_legend(rows);

	if (!result->is_interval && (legend->len || result->whole->notes->len))
		g_string_append_c(page->out, '\n');
	for (unsigned i = 0; i < legend->len; i++)
		gp_page_paragraph(page, GP_DIM, "%s", (char *)legend->pdata[i]);
	print_notes(page, result->whole, false);
}

static void print_overhead(const struct gp_page *page, const struct gp_result *result)
{
	g_autofree char *overhead = gp_format_overhead(result);

	if (overhead)
		gp_page_paragraph(page, GP_DIM, "%s", overhead);
}

static void add_interval_rows(struct gp_grid *grid, const struct gp_row *row, const char *time)
{
	g_autoptr(GArray) derived = gp_row_derive(row);
	g_autofree char *name = row->parent ? g_strconcat(row->parent->name, " ", row->name, NULL)
					    : g_strdup(row->name);
	bool has_spans = !gp_row_is_whole(row) && !row->missing;

	for (unsigned event = 0; event < row->result->events->len; event++) {
		g_autofree char *label = event_label(row, event);

		if (!is_listed(row, event))
			continue;
		gp_grid_row(grid, time);
		gp_grid_cell(grid, has_spans ? gp_format_span_count(row) : NULL);
		gp_grid_cell(grid, gp_format_total(row, event));
		gp_grid_cell(grid, gp_format_quantile(row, event, GP_P50));
		gp_grid_cell(grid, gp_format_quantile(row, event, GP_P99));
		gp_grid_cell(grid, g_strdup_printf("%-16s  %s", label, name));
	}
	for (unsigned i = derived->len - row->result->metrics->len; i < derived->len; i++) {
		const struct gp_derived_info *figure =
			&g_array_index(derived, struct gp_derived_info, i);

		gp_grid_row(grid, time);
		gp_grid_cell(grid, NULL);
		gp_grid_cell(grid, gp_format_derived(figure));
		gp_grid_cell(grid, NULL);
		gp_grid_cell(grid, NULL);
		gp_grid_cell(grid, g_strdup_printf("%-16s  %s", figure->name, name));
	}
}

/* Columns of steady width, with the names last, so that intervals line up as they scroll by. */
static void print_interval(const struct gp_page *page, const struct gp_result *result)
{
	g_autoptr(GPtrArray) rows = gp_result_rows(result);
	g_autoptr(gp_grid) grid = gp_grid_new(page);
	unsigned kept_if_gated = result->gates->len ? GP_COLUMN_KEPT : 0;
	char time[G_ASCII_DTOSTR_BUF_SIZE];

	g_ascii_formatd(time, sizeof(time), "%.3f", (double)result->time_ns / 1e9);
	gp_grid_column(grid, "   time", GP_COLUMN_KEPT);
	gp_grid_column(grid, "    spans", kept_if_gated);
	gp_grid_column(grid, "        total", GP_COLUMN_KEPT);
	gp_grid_column(grid, "   p50", kept_if_gated);
	gp_grid_column(grid, "   p99", kept_if_gated);
	gp_grid_column(grid, "event", GP_COLUMN_FREE);
	for (unsigned i = 0; i < rows->len; i++) {
		const struct gp_row *row = rows->pdata[i];

		if (gp_row_is_whole(row) ? !result->gates->len
					 : was_reached(row) || result->gates->len <= GATES_IN_FULL)
			add_interval_rows(grid, row, time);
	}
	if (page->options->continued)
		print_notes(page, result->whole, false);
	else
		print_legend(page, result);
	gp_grid_print(grid, !page->options->continued);
	for (unsigned i = 0; i < result->gates->len; i++) {
		const struct gp_row *gate = gp_result_gate(result, i);
		g_autofree char *spans = gp_format_spans(gate);

		if (gate->unclosed + gate->missed + gate->undelivered > 0)
			gp_page_paragraph(page, GP_YELLOW, "%s: %s", gate->name, spans);
		if (!gate->missing || !page->options->continued)
			print_notes(page, gate, true);
	}
	if (result->overhead_ns > 0)
		print_overhead(page, result);
}

/* With as many of the command's words as fit. */
static char *whole_title(const struct gp_result *result, int room)
{
	GString *title = g_string_new("whole run");
	/* Beside a target that was attached to, a command only sets the length of the run. */
	char *attached[] = { (char *)result->target, NULL };
	char **words = result->target ? attached : result->command;

	for (char **word = words; word && *word; word++) {
		if (word != words && (int)(title->len + strlen(*word) + strlen("  ...")) > room) {
			g_string_append(title, " ...");
			break;
		}
		g_string_append_printf(title, "%s %s", word == words ? ":" : "", *word);
	}
	return g_strdelimit(g_string_free(title, FALSE), "\n\t", ' ');
}

void gp_view_table(const struct gp_page *page, const struct gp_result *result)
{
	g_autofree char *run = gp_format_run(result);
	g_autofree char *title =
		whole_title(result, (int)page->options->columns - (int)strlen(run) - 4);

	if (result->is_interval) {
		print_interval(page, result);
		return;
	}
	if (result->gates->len > GATES_IN_FULL)
		print_many_gates(page, result);
	else
		for (unsigned i = 0; i < result->gates->len; i++)
			print_gate(page, gp_result_gate(result, i));
	gp_page_title(page, title, run);
	print_events(page, result->whole);
	gp_view_parts(page, result->whole);
	if (!result->gates->len)
		print_slowest(page, result->whole);
	print_legend(page, result);
	print_overhead(page, result);
}
