/* A gate's numbers: in brief under the code, and in full in the Gates view. */
#include "views.h"

#include "../model/browse.h"
#include "../model/gates.h"
#include "../model/session.h"

#include <math.h>
#include <string.h>

enum {
	NAME_WIDTH = 17,
	CELL = 9,
	NARROW_TABLE = 1 + NAME_WIDTH + 6 * CELL + 7,
	WIDE_TABLE = NARROW_TABLE + CELL,
	LEAST_CHART = 28,
	TALLEST_CHART = 12,
};

static struct gp_value_info value_of(const struct gp_row *row, const char *event)
{
	struct gp_value_info value = { sizeof(value) };

	gp_row_value(row, event, &value);
	return value;
}

static struct gp_row_info info_of(const struct gp_row *row)
{
	struct gp_row_info info = { sizeof(info) };

	gp_row_describe(row, &info);
	return info;
}

/* The events that get a row of the table, or with `unsupported` those that the machine lacks. */
static GPtrArray *events_of(const struct tui_model *model, const struct gp_row *row,
			    bool unsupported)
{
	GPtrArray *events = g_ptr_array_new();
	const char *name;

	for (size_t i = 0; row && (name = gp_result_event(model->session->snapshot->result, i));
	     i++) {
		enum gp_standing standing = value_of(row, name).standing;

		if (standing != GP_ABSENT && (standing == GP_NOT_SUPPORTED) == unsupported)
			g_ptr_array_add(events, (void *)name);
	}
	return events;
}

static const char *charted_event(const struct tui_model *model, const GPtrArray *events)
{
	int count = (int)events->len;

	return count ? events->pdata[(model->gates->histogram % count + count) % count] : NULL;
}

static void put_cell(struct tui_pen *pen, enum tui_style style, const struct gp_value_info *value,
		     double number)
{
	bool estimated = value->standing == GP_ESTIMATED && !isnan(number);
	g_autofree char *quantity = tui_quantity(number, value->unit, CELL - 1 - estimated);
	g_autofree char *text = g_strconcat(estimated ? "~" : "", quantity, NULL);

	tui_field(pen, estimated ? TUI_WARNING : style, -CELL, text);
}

static void draw_event(struct tui_pen pen, const struct gp_row *row, const char *event,
		       bool charted)
{
	struct gp_value_info value = value_of(row, event);
	bool wide = pen.end - pen.column >= WIDE_TABLE;

	tui_put(&pen, TUI_PLAIN, " ");
	tui_field(&pen, charted ? TUI_ACCENT : TUI_PLAIN,
		  MAX(pen.end - pen.column + 1 - (wide ? WIDE_TABLE : NARROW_TABLE), 0) +
			  NAME_WIDTH,
		  event);
	if (value.standing < GP_ESTIMATED) {
		tui_printf(&pen, TUI_WARNING, " <not counted> %s",
			   value.reason ? value.reason : "");
		return;
	}
	put_cell(&pen, TUI_PLAIN, &value, value.total);
	if (value.covers)
		tui_field(&pen, TUI_WARNING, -7, value.covers);
	else if (isnan(value.share))
		tui_field(&pen, TUI_DIM, -7, "-");
	else
		tui_printf(&pen, TUI_PLAIN, "%7s", tui_percent(value.share));
	if (wide)
		put_cell(&pen, TUI_PLAIN, &value, value.min);
	put_cell(&pen, TUI_STRONG, &value, value.p50);
	put_cell(&pen, TUI_PLAIN, &value, value.p90);
	put_cell(&pen, TUI_PLAIN, &value, value.p99);
	put_cell(&pen, TUI_PLAIN, &value, value.max);
	put_cell(&pen, TUI_DIM, &value, value.probe_cost);
}

static void draw_table(const struct tui_model *model, struct tui_area area,
		       const struct gp_row *row, const GPtrArray *events)
{
	struct tui_pen pen = tui_pen_at(tui_cut_top(&area, 1), 0);
	bool wide = area.columns >= WIDE_TABLE;
	int shown = MIN((int)events->len, area.rows);
	g_autofree char *more = g_strdup_printf(" Event (%d of %u)", shown, events->len);

	tui_field(&pen, TUI_DIM,
		  MAX(area.columns - (wide ? WIDE_TABLE : NARROW_TABLE), 0) + 1 + NAME_WIDTH,
		  shown < (int)events->len ? more : " Event");
	tui_printf(&pen, TUI_DIM, "%9s%7s%s%9s%9s%9s%9s%9s", "total", "share",
		   wide ? "      min" : "", "p50", "p90", "p99", "max", "probe");
	for (int i = 0; i < shown; i++)
		draw_event(tui_pen_at(area, i), row, events->pdata[i],
			   events->pdata[i] == charted_event(model, events));
}

static char *rate_of(const struct tui_model *model, const struct gp_row *row)
{
	struct gp_row_info info = info_of(row);
	double rate = info.spans /
		      MAX(model->session->snapshot->counted_s - (double)info.since_ns / 1e9, 1e-6);

	return rate < 100 ? g_strdup_printf("%.1f", rate) : tui_quantity(round(rate), "", CELL - 1);
}

/* Why a gate has no numbers, or NULL. */
static char *why_no_numbers(const struct tui_model *model, const struct tui_gate_row *gate)
{
	g_autofree char *again = tui_key_for(tui_run_again, 0);
	g_autofree char *end = tui_key_for(tui_end_command, 0);
	g_autofree char *narrow = tui_key_for(tui_narrow, 0);
	g_autofree char *command = tui_key_for(tui_go_to_view, TUI_COMMAND);
	g_autofree char *spans = gp_format_quantity((double)gate->recorded_spans, "");

	if (gate->row)
		return g_strdup(info_of(gate->row).missing);
	if (gate->recorded)
		return g_strdup_printf("%s spans were recorded; %s narrows the profile to them",
				       spans, narrow);
	if (model->session->deferred && !model->session->applying && tui_command_runs(model))
		return g_strdup_printf(
			"it needs a new run: press %s to end the command, and then %s", end, again);
	if ((model->session->snapshot->state != TUI_ENDED || model->session->starting) &&
	    !model->input)
		return g_strdup("attaching...");
	if (gp_spec_command(model->session->setup->spec))
		return g_strdup_printf("the command has ended; press %s to run it with this gate",
				       again);
	return g_strdup_printf("nothing runs here; %s shows the command that measures it", command);
}

static char *spans_text(const struct tui_model *model, const struct gp_row *row)
{
	struct gp_row_info info = info_of(row);
	const struct {
		const char *name;
		double count;
	} others[] = { { "unclosed", info.unclosed },
		       { "missed", info.missed },
		       { "rejected", info.rejected } };
	g_autofree char *spans = tui_quantity(info.spans, "", 16), *rate = rate_of(model, row);
	GString *text = g_string_new(NULL);

	g_string_printf(text, "%s%s span%s, %s/s", info.spans_reason ? "~" : "", spans,
			info.spans == 1 ? "" : "s", rate);
	for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
		g_autofree char *count = tui_quantity(others[i].count, "", 16);

		if (others[i].count > 0)
			g_string_append_printf(text, ", %s %s", count, others[i].name);
	}
	return g_string_free(text, FALSE);
}

static char *rules_of(const struct tui_model *model, const struct tui_gate_row *gate)
{
	return gp_spec_gate_options_text(model->session->setup->spec, gate->gate);
}

/* The name gives way to the numbers, where the row is too short for both. */
static struct tui_pen draw_gate_rule(const struct tui_model *model, struct tui_area area,
				     const struct tui_gate_row *gate)
{
	g_autofree char *spans = gate->row ? spans_text(model, gate->row) : g_strdup("");
	g_autofree char *rules = rules_of(model, gate);
	struct tui_pen pen = tui_rule(area, "Gate ");

	if (model->gates->rows->len > 1)
		tui_printf(&pen, TUI_DIM, "%d/%u ", model->browser->cursors[TUI_GATES].at + 1,
			   model->gates->rows->len);
	tui_name(&pen, TUI_GOOD, MAX(pen.end - pen.column - tui_width(spans) - 2, 12), gate->name);
	if (*spans)
		tui_printf(&pen, TUI_STRONG, "  %s", spans);
	if (*rules)
		tui_printf(&pen, TUI_WARNING, "  %s", rules);
	return pen;
}

static void draw_paragraph(struct tui_area *area, enum tui_style style, const char *text)
{
	g_autoptr(GPtrArray) lines = tui_wrap(text, area->columns - 2);

	for (unsigned i = 0; i < lines->len; i++) {
		struct tui_pen pen = tui_pen_at(tui_cut_top(area, 1), 0);

		tui_printf(&pen, style, " %s", (const char *)lines->pdata[i]);
	}
}

int tui_gate_panel_rows(const struct tui_model *model)
{
	const struct gp_row *row = tui_selected_gate(model)->row;
	g_autoptr(GPtrArray) events = events_of(model, row, false);

	return MAX(2 + (int)events->len, 3) + (row && gp_row_note(row, 0));
}

void tui_draw_gate_panel(const struct tui_model *model, struct tui_area area)
{
	const struct tui_gate_row *gate = tui_selected_gate(model);
	g_autoptr(GPtrArray) events = events_of(model, gate->row, false);
	g_autofree char *why = why_no_numbers(model, gate);
	struct tui_pen rule = draw_gate_rule(model, tui_cut_top(&area, 1), gate);
	const char *charted = charted_event(model, events);

	if (why) {
		draw_paragraph(&area, TUI_WARNING, why);
		tui_end_rule(&rule);
		return;
	}
	if (gp_row_note(gate->row, 0)) {
		struct tui_pen pen = tui_pen_at(tui_cut_bottom(&area, 1), 0);

		tui_put(&pen, TUI_WARNING, " Note: ");
		tui_field(&pen, TUI_WARNING, area.columns, gp_row_note(gate->row, 0));
	}
	if (charted && area.columns >= NARROW_TABLE + LEAST_CHART) {
		struct tui_area chart = tui_cut_right(
			&area, area.columns - (area.columns >= WIDE_TABLE + 2 * LEAST_CHART
						       ? WIDE_TABLE
						       : NARROW_TABLE));

		tui_draw_histogram(tui_cut_right(&chart, chart.columns - 3), gate->row, charted);
	} else if (charted && rule.end - rule.column > 10) {
		tui_put(&rule, TUI_PLAIN, "  ");
		tui_put_sparkline(&rule, gate->row, charted);
	}
	tui_end_rule(&rule);
	area.columns = MIN(area.columns, WIDE_TABLE + 8);
	draw_table(model, area, gate->row, events);
}

static void draw_gate_row(const struct tui_model *model, struct tui_pen *pen, int index,
			  void *unused)
{
	const struct tui_gate_row *gate =
		&g_array_index(model->gates->rows, struct tui_gate_row, index);
	g_autofree char *rules = rules_of(model, gate);

	if (gate->row && !info_of(gate->row).missing) {
		struct gp_value_info time = value_of(gate->row, "duration_time");
		g_autofree char *spans = tui_quantity(info_of(gate->row).spans, "", CELL);
		g_autofree char *rate = rate_of(model, gate->row);

		tui_field(pen, TUI_PLAIN, -CELL, spans);
		tui_field(pen, TUI_PLAIN, -CELL, rate);
		put_cell(pen, TUI_PLAIN, &time, time.total);
		put_cell(pen, TUI_STRONG, &time, time.p50);
		put_cell(pen, TUI_PLAIN, &time, time.p99);
	} else {
		g_autofree char *spans = tui_quantity((double)gate->recorded_spans, "", CELL);

		tui_field(pen, TUI_PLAIN, -CELL, gate->recorded ? spans : "");
		tui_field(pen, TUI_PLAIN, 4 * CELL, "");
	}
	tui_put(pen, TUI_PLAIN, "  ");
	tui_name(pen, TUI_GOOD, pen->end - pen->column, gate->name);
	tui_printf(pen, TUI_WARNING, "  %s", rules);
}

static void draw_contexts(struct tui_area *area, const struct gp_row *row, const char *event)
{
	struct tui_pen pen = tui_pen_at(tui_cut_top(area, 1), 0);
	const struct gp_row *part;

	tui_printf(&pen, TUI_DIM, " %s by context:", event);
	for (size_t i = 0; (part = gp_row_part(row, i)); i++) {
		double share = value_of(part, event).share;

		tui_printf(&pen, TUI_PLAIN, "  %s ", gp_row_key(part, "context"));
		if (isnan(share))
			tui_put(&pen, TUI_DIM, "-");
		else
			tui_printf(&pen, TUI_STRONG, "%s", tui_percent(share));
	}
}

/* The split is the usual one by context, unless the command line had a --by of its own. */
static void draw_parts(const struct tui_model *model, struct tui_area *area,
		       const struct gp_row *row, const char *event)
{
	const struct gp_row *part = gp_row_part(row, 0);
	int room = MAX(area->rows / 2, 1);

	if (part && gp_row_key(part, "context") &&
	    !gp_spec_get(model->session->setup->spec, "by")) {
		draw_contexts(area, row, event);
		return;
	}
	for (int i = 0; i < room && (part = gp_row_part(row, i)); i++) {
		struct tui_pen pen = tui_pen_at(tui_cut_top(area, 1), 0);
		struct gp_value_info value = value_of(part, event);
		g_autofree char *spans = tui_quantity(info_of(part).spans, "", CELL);

		put_cell(&pen, TUI_PLAIN, &value, value.total);
		tui_printf(&pen, TUI_DIM, " of %s in %s spans: ", event, spans);
		tui_put(&pen, TUI_PLAIN, info_of(part).name);
		if (gp_row_key(part, "comm"))
			tui_printf(&pen, TUI_PLAIN, " %s", gp_row_key(part, "comm"));
	}
}

static void draw_derived(struct tui_area *area, const struct gp_row *row)
{
	struct gp_derived_info figure = { sizeof(figure) };
	g_autoptr(GString) text = g_string_new(NULL);

	for (size_t i = 0; gp_row_derived(row, i, &figure); i++) {
		g_autofree char *value = tui_quantity(figure.value, figure.unit, 16);

		if (figure.standing >= GP_ESTIMATED)
			g_string_append_printf(text, "%s %s%s   ", figure.name,
					       figure.standing == GP_ESTIMATED ? "~" : "", value);
	}
	draw_paragraph(area, TUI_PLAIN, text->str);
}

static void draw_notes(const struct tui_model *model, struct tui_area *area,
		       const struct gp_row *row, const GPtrArray *events)
{
	g_autoptr(GPtrArray) lacking = events_of(model, row, true);
	const char *note;

	for (size_t i = 0; (note = gp_row_note(row, i)); i++)
		draw_paragraph(area, TUI_WARNING, note);
	for (unsigned i = 0; i < events->len; i++) {
		struct gp_value_info value = value_of(row, events->pdata[i]);
		g_autofree char *text = g_strdup_printf("~ %s: %s", (const char *)events->pdata[i],
							value.reason ? value.reason : "");

		if (value.standing == GP_ESTIMATED)
			draw_paragraph(area, TUI_WARNING, text);
	}
	if (lacking->len) {
		g_autofree char *names = NULL, *text = NULL;

		g_ptr_array_add(lacking, NULL);
		names = g_strjoinv(", ", (char **)lacking->pdata);
		text = g_strconcat("<not supported> ", names, NULL);
		draw_paragraph(area, TUI_DIM, text);
	}
	draw_paragraph(
		area, TUI_DIM,
		"Times include the sampler's interrupts, which 'gateprof stat' does not have.");
}

static void draw_details(const struct tui_model *model, struct tui_area area,
			 const struct gp_row *row)
{
	g_autoptr(GPtrArray) events = events_of(model, row, false);
	const char *charted = charted_event(model, events);
	struct tui_area table = tui_cut_top(&area, 1 + (int)events->len);
	struct tui_pen rule;

	table.columns = MIN(table.columns, WIDE_TABLE + 24);
	draw_table(model, table, row, events);
	draw_derived(&area, row);
	if (charted)
		draw_parts(model, &area, row, charted);
	draw_notes(model, &area, row, events);
	if (!charted || area.rows < 3)
		return;
	rule = tui_rule(tui_cut_top(&area, 1), "Spans by ");
	tui_put(&rule, TUI_ACCENT, charted);
	tui_end_rule(&rule);
	area.rows = MIN(area.rows, TALLEST_CHART);
	tui_draw_histogram(tui_cut_right(&area, area.columns - 1), row, charted);
}

static void draw_whole(const struct tui_model *model, struct tui_area *area)
{
	const struct gp_row *whole = gp_result_whole(model->session->snapshot->result);
	g_autoptr(GPtrArray) events = events_of(model, whole, false);
	struct tui_pen pen = tui_heading(area);

	tui_put(&pen, TUI_BAND, "     Total  in the whole run");
	for (unsigned i = 0; i < events->len; i++) {
		struct gp_value_info value = value_of(whole, events->pdata[i]);

		pen = tui_pen_at(tui_cut_top(area, 1), 0);
		tui_put(&pen, TUI_PLAIN, " ");
		put_cell(&pen, TUI_PLAIN, &value, value.total);
		tui_printf(&pen, TUI_PLAIN, "  %s", (const char *)events->pdata[i]);
	}
}

void tui_draw_gates(struct tui_model *model, struct tui_area area)
{
	const struct tui_gate_row *gate = tui_selected_gate(model);
	g_autofree char *why = gate ? why_no_numbers(model, gate) : NULL;
	g_autofree char *toggle = tui_key_for(tui_toggle_gate, 0),
			*add = tui_key_for(tui_ask_gate, 0);
	g_autofree char *on = tui_key_for(tui_mark, 1), *off = tui_key_for(tui_mark, 0);
	struct tui_pen pen;

	if (!gate) {
		if (model->session->snapshot->result)
			draw_whole(model, &area);
		tui_draw_message(area,
				 "No gates yet.\n\nPress %s on a function, %s and %s on two lines "
				 "of its listing,\nor %s to type a point.",
				 toggle, on, off, add);
		return;
	}
	pen = tui_heading(&area);
	tui_printf(&pen, TUI_BAND, " %9s%9s%9s%9s%9s  Gate", "Spans", "Spans/s", "Time", "p50",
		   "p99");
	tui_draw_rows(model, tui_cut_top(&area, MIN((int)model->gates->rows->len, area.rows / 4)),
		      draw_gate_row, NULL);
	pen = draw_gate_rule(model, tui_cut_top(&area, 1), gate);
	tui_end_rule(&pen);
	if (why)
		draw_paragraph(&area, TUI_WARNING, why);
	else
		draw_details(model, area, gate->row);
}
