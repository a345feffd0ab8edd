/* What surrounds every view: the title, the tabs, the panel below, the message and the legend. */
#include "views.h"

#include "../model/browse.h"
#include "../model/functions.h"
#include "../model/gates.h"
#include "../model/output.h"
#include "../model/prompt.h"
#include "../model/session.h"

#include <string.h>

#define NOTABLE_PROBE_SHARE 0.05

enum {
	FEWEST_ROWS = 12,
	FEWEST_COLUMNS = 40,
	SCROLL_MARGIN = 2,
	LEGEND_ROWS = 2,
	OUTPUT_PANEL_ROWS = 4,
	LONG_NAME = 30,
};

static const struct {
	const char *name;
	tui_view_fn *draw;
	bool has_rows;
} views[TUI_VIEWS] = {
	[TUI_FUNCTIONS] = { "Functions", tui_draw_functions, true },
	[TUI_CALLS] = { "Calls", tui_draw_calls, true },
	[TUI_LISTING] = { "Listing", tui_draw_listing, true },
	[TUI_GATES] = { "Gates", tui_draw_gates },
	[TUI_OUTPUT] = { "Output", tui_draw_output },
	[TUI_EVENTS] = { "Events", tui_draw_events, true },
	[TUI_COMMAND] = { "Command line", tui_draw_command },
	[TUI_WHY] = { "Why", tui_draw_why },
	[TUI_TREE] = { "Tree", tui_draw_tree, true },
	[TUI_HELP] = { "Help", tui_draw_help },
	[TUI_LEAVING] = { "Quit", tui_draw_leaving },
};

struct tui_pen tui_heading(struct tui_area *area)
{
	struct tui_pen pen = tui_pen_at(tui_cut_top(area, 1), 0), tint = pen;

	tui_fill(&tint, TUI_BAND, " ");
	return pen;
}

void tui_draw_message(struct tui_area area, const char *format, ...)
{
	g_autoptr(GPtrArray) lines = NULL;
	g_autofree char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	lines = tui_wrap(text, area.columns - 4);
	for (int i = 0; i < (int)lines->len; i++) {
		struct tui_pen pen = tui_pen_at(area, MAX(area.rows - (int)lines->len, 0) / 2 + i);

		pen.column += (area.columns - tui_width(lines->pdata[i])) / 2;
		tui_put(&pen, TUI_PLAIN, lines->pdata[i]);
	}
}

static bool refuses_at_cursor(const struct tui_model *model)
{
	return model->dialog->message && model->dialog->message_is_refusal &&
	       views[model->browser->view].has_rows && tui_view_length(model);
}

static void draw_refusal(struct tui_area area, const GPtrArray *lines)
{
	for (int i = 0; i < (int)lines->len; i++) {
		struct tui_pen pen = tui_pen_at(area, i);

		tui_put(&pen, TUI_REFUSAL, i ? "   " : tui_glyph(" ▲ ", " ^ "));
		tui_field(&pen, TUI_REFUSAL, area.columns, lines->pdata[i]);
	}
}

static void scroll_to_cursor(struct tui_cursor *cursor, int length, int rows)
{
	int margin = rows > 3 * SCROLL_MARGIN ? SCROLL_MARGIN : 0;

	cursor->top = CLAMP(cursor->top, cursor->at + margin + 1 - rows, cursor->at - margin);
	cursor->top = CLAMP(cursor->top, 0, MAX(length - rows, 0));
}

void tui_draw_rows(struct tui_model *model, struct tui_area area, tui_row_fn *draw, void *context)
{
	struct tui_cursor *cursor = &model->browser->cursors[model->browser->view];
	g_autoptr(GPtrArray) refusal =
		tui_wrap(refuses_at_cursor(model) ? model->dialog->message : "", area.columns - 4);
	int length = tui_view_length(model), gap = MIN((int)refusal->len, area.rows - 1);

	model->browser->page = area.rows;
	if (area.rows < 1)
		return;
	scroll_to_cursor(cursor, length, area.rows - gap);
	for (int row = cursor->top; row < length && area.rows; row++) {
		struct tui_pen pen = tui_pen_at(tui_cut_top(&area, 1), 0), background;

		pen.selected = row == cursor->at;
		background = pen;
		tui_fill(&background, TUI_PLAIN, " ");
		tui_add_zone((struct tui_zone){ pen.row, pen.column, pen.end, .index = row });
		tui_put(&pen, TUI_ACCENT, pen.selected ? tui_glyph("▸", ">") : " ");
		draw(model, &pen, row, context);
		if (pen.selected)
			draw_refusal(tui_cut_top(&area, gap), refusal);
	}
}

static char *target_text(const struct tui_model *model)
{
	const struct gp_spec *spec = model->session->setup->spec;
	const char *const *command = gp_spec_command(spec);
	g_autofree char *words = command ? g_strjoinv(" ", (char **)command + 1) : NULL;

	if (model->input)
		return g_strdup(tui_file_name(model->input));
	if (gp_spec_get(spec, "pid"))
		return g_strdup_printf("%s (process %s)", model->program ? model->program : "",
				       gp_spec_get(spec, "pid"));
	if (gp_spec_get(spec, "all-cpus"))
		return g_strdup("the whole machine");
	if (command)
		return g_strconcat(tui_file_name(command[0]), " ", words, NULL);
	return gp_spec_command_line(spec);
}

static char *state_text(const struct tui_model *model, enum tui_style *style)
{
	const struct tui_snapshot *snapshot = model->session->snapshot;

	*style = TUI_WARNING;
	if (snapshot->state == TUI_STARTING || (model->session->starting && !model->input))
		return g_strdup("starting");
	if (snapshot->state == TUI_READING)
		return g_strdup_printf("reading %s", tui_percent(snapshot->progress));
	if (model->session->applying)
		return g_strdup(snapshot->state == TUI_RUNNING ? "attaching" : "checking");
	*style = snapshot->state == TUI_RUNNING ? TUI_GOOD : TUI_STRONG;
	if (snapshot->state != TUI_ENDED)
		return g_strdup(snapshot->state == TUI_RUNNING ? "running" : "recorded");
	if (snapshot->exit_status > 0)
		*style = TUI_BAD;
	return snapshot->exit_status < 0 ? g_strdup("ended")
					 : g_strdup_printf("exited %d", snapshot->exit_status);
}

static void draw_title(const struct tui_model *model, struct tui_area area)
{
	const struct tui_snapshot *snapshot = model->session->snapshot;
	g_autofree char *count = gp_format_quantity((double)snapshot->samples, "");
	g_autoptr(GString) samples = g_string_new(NULL), cautions = g_string_new(NULL);
	g_autofree char *target = target_text(model);
	struct tui_pen pen = tui_pen_at(area, 0);
	enum tui_style style;
	g_autofree char *state = state_text(model, &style);

	g_string_printf(samples, "  %s sample%s", count, snapshot->samples == 1 ? "" : "s");
	if (snapshot->event)
		g_string_append_printf(samples, " of %.24s", snapshot->event);
	if (snapshot->lost)
		g_string_append_printf(cautions, "  %" G_GUINT64_FORMAT " lost", snapshot->lost);
	if (snapshot->probe_share >= NOTABLE_PROBE_SHARE)
		g_string_append_printf(cautions, "  %s in probes",
				       tui_percent(snapshot->probe_share));
	tui_put(&pen, TUI_TITLE, " gateprof ");
	tui_put(&pen, TUI_PLAIN, " ");
	tui_field(&pen, TUI_STRONG,
		  MAX(pen.end - pen.column - tui_width(state) - tui_width(samples->str) -
			      (int)cautions->len - 3,
		      8),
		  target);
	tui_printf(&pen, style, "  %s", state);
	tui_put(&pen, TUI_WARNING, cautions->str);
	tui_put(&pen, TUI_DIM, samples->str);
}

static void draw_tab(const struct tui_model *model, struct tui_pen *pen, enum tui_view view)
{
	g_autofree char *key = tui_key_for(tui_go_to_view, view);
	bool front = view == model->browser->view;
	int from = pen->column;

	tui_printf(pen, front ? TUI_TAB : TUI_ACCENT, " %s ", key);
	tui_printf(pen, front ? TUI_TAB : TUI_PLAIN, "%s ", views[view].name);
	tui_add_zone((struct tui_zone){ pen->row, from, pen->column, tui_intern(key) });
}

static void draw_notes_sign(const struct tui_model *model, struct tui_pen *pen)
{
	unsigned notes = model->session->snapshot->warnings->len;
	g_autofree char *key = tui_key_for(tui_go_to_view, TUI_COMMAND);
	g_autofree char *text =
		g_strdup_printf("%u note%s: press %s ", notes, notes == 1 ? "" : "s", key);

	if (notes)
		tui_field(pen, TUI_WARNING, pen->column - pen->end, text);
}

static void draw_tabs(const struct tui_model *model, struct tui_area area)
{
	struct tui_pen pen = tui_pen_at(area, 0);
	const char *narrowed = tui_narrowed(model);
	g_autofree char *inside = NULL, *name = NULL;

	for (int view = 0; view < TUI_TABS; view++)
		draw_tab(model, &pen, view);
	if (model->browser->view >= TUI_TABS) {
		tui_printf(&pen, TUI_TAB, " %s ", views[model->browser->view].name);
		return;
	}
	if (!narrowed) {
		draw_notes_sign(model, &pen);
		return;
	}
	name = tui_fit_name(narrowed, pen.end - pen.column - 9);
	inside = g_strdup_printf(" inside %s ", name);
	pen.column = MAX(pen.column, pen.end - tui_width(inside));
	tui_field(&pen, TUI_NARROWED, pen.end - pen.column, inside);
}

struct legend {
	struct tui_area area;
	struct tui_pen pen;
};

/* Gives up on a key that does not fit before the `reserved` end of the last row. */
static void add_to_legend(struct legend *legend, const char *key, const char *label, int reserved)
{
	struct tui_pen *pen = &legend->pen;
	int width = tui_width(key) + tui_width(label) + 2, from;
	bool last_row = pen->row == legend->area.top + legend->area.rows - 1;

	if (!last_row && pen->column + width > pen->end)
		*pen = tui_pen_at(legend->area, pen->row + 1 - legend->area.top);
	else if (last_row && pen->column + width + (reserved ? reserved + 1 : 0) > pen->end)
		return;
	from = pen->column;
	tui_printf(pen, TUI_ACCENT, " %s", key);
	tui_printf(pen, TUI_PLAIN, " %s ", label);
	tui_add_zone((struct tui_zone){ pen->row, from, pen->column, tui_intern(key) });
}

static bool is_essential(const struct tui_key *key)
{
	return key->action == tui_quit ||
	       (key->action == tui_go_to_view && key->argument >= TUI_TABS);
}

static void draw_legend(const struct tui_model *model, struct tui_area area)
{
	const struct tui_prompt *prompt = &model->dialog->prompt;
	struct legend legend = { area, tui_pen_at(area, 0) };
	const struct tui_key *key;

	if (prompt->label) {
		add_to_legend(&legend, "Enter", prompt->enter ? prompt->enter : "accept", 0);
		add_to_legend(&legend, "Esc", prompt->escape ? prompt->escape : "cancel", 0);
		tui_printf(&legend.pen, TUI_DIM, "  %s", prompt->hint ? prompt->hint : "");
		return;
	}
	for (size_t i = 0; (key = tui_key_at(i)); i++) {
		g_autofree char *name = g_strndup(key->names, strcspn(key->names, " "));

		if (tui_key_in_legend(model, key))
			add_to_legend(
				&legend, name, key->legend,
				is_essential(key) ? 0 : (int)strlen(" c command  ? help  q quit"));
	}
}

/* Gives where the caret is. A long text scrolls to keep it in sight. */
static struct tui_pen draw_prompt(const struct tui_prompt *prompt, struct tui_area area)
{
	struct tui_pen pen = tui_pen_at(area, 0), caret;
	g_autofree char *before = g_strndup(prompt->text->str, prompt->caret);
	const char *shown = before;

	tui_printf(&pen, TUI_ACCENT, " %s: ", prompt->label);
	for (int excess = tui_width(before) + 2 - (pen.end - pen.column); excess > 0 && *shown;
	     excess--)
		shown = g_utf8_find_next_char(shown, NULL);
	tui_put(&pen, TUI_STRONG, shown);
	caret = pen;
	tui_put(&pen, TUI_STRONG, prompt->text->str + prompt->caret);
	return caret;
}

/* What there is to say while no key has brought a message. */
static char *guidance(const struct tui_model *model)
{
	const struct tui_line *line =
		model->browser->view == TUI_LISTING && model->browser->listing
			? tui_listing_line(model->browser->listing,
					   model->browser->cursors[TUI_LISTING].at)
			: NULL;
	const struct tui_instruction *at =
		line && !line->is_source
			? tui_listing_instruction(model->browser->listing, line->instruction)
			: NULL;
	g_autofree char *other = tui_key_for(tui_mark, !model->gates->on);

	if (model->browser->awaited)
		return g_strdup_printf("Opening %s...", model->browser->awaited);
	if (at && at->refusal)
		return g_strdup_printf("Cannot be probed: %s", at->refusal);
	if (model->gates->on || model->gates->off)
		return g_strdup_printf(
			"Measuring %s at %s. Mark where it %s with %s",
			model->gates->on ? "starts" : "stops",
			tui_short_point(model->gates->on ? model->gates->on : model->gates->off),
			model->gates->on ? "stops" : "starts", other);
	return NULL;
}

static void draw_message(const struct tui_model *model, struct tui_area *area)
{
	bool own = model->dialog->message && !refuses_at_cursor(model);
	g_autofree char *text = own ? g_strdup(model->dialog->message) : guidance(model);
	g_autoptr(GPtrArray) lines = tui_wrap(text ? text : "", area->columns - 2);
	enum tui_style style = own && model->dialog->message_is_refusal ? TUI_REFUSAL : TUI_WARNING;
	struct tui_area room = tui_cut_bottom(area, MIN((int)lines->len, area->rows / 3));

	for (int i = 0; i < room.rows; i++) {
		struct tui_pen pen = tui_pen_at(room, i);

		tui_put(&pen, style, " ");
		tui_field(&pen, style, room.columns, lines->pdata[i]);
	}
}

static void draw_panel(const struct tui_model *model, struct tui_area *area)
{
	int lines = tui_output_length(model->output);

	if (model->browser->view > TUI_LISTING)
		return;
	if (model->gates->rows->len)
		tui_draw_gate_panel(model, tui_cut_bottom(area, MIN(tui_gate_panel_rows(model),
								    area->rows * 2 / 5)));
	else if (lines && model->browser->view == TUI_FUNCTIONS)
		tui_draw_output_panel(model,
				      tui_cut_bottom(area, MIN(lines + 1, OUTPUT_PANEL_ROWS)));
}

/* It carries the selected function's name, where a list may have cut that. */
static void draw_last_rule(const struct tui_model *model, struct tui_area area)
{
	const struct tui_function *function = tui_current_function(model);
	struct tui_pen pen = tui_pen_at(area, 0);

	if (function && tui_width(function->name) > LONG_NAME) {
		g_autofree char *name = tui_fit_name(function->name, area.columns - 3);

		pen = tui_rule(area, name);
		tui_put(&pen, TUI_PLAIN, " ");
	}
	tui_fill(&pen, TUI_DIM, tui_glyph("─", "-"));
}

void tui_draw(struct tui_model *model)
{
	struct tui_area area = tui_canvas_begin();
	struct tui_pen caret = { 0 };

	if (area.rows < FEWEST_ROWS || area.columns < FEWEST_COLUMNS) {
		tui_draw_message(area, "The terminal is too small.");
		tui_canvas_end(NULL);
		return;
	}
	draw_title(model, tui_cut_top(&area, 1));
	draw_tabs(model, tui_cut_top(&area, 1));
	draw_legend(model,
		    tui_cut_bottom(&area, LEGEND_ROWS - (model->dialog->prompt.label != NULL)));
	if (model->dialog->prompt.label)
		caret = draw_prompt(&model->dialog->prompt, tui_cut_bottom(&area, 1));
	draw_last_rule(model, tui_cut_bottom(&area, 1));
	draw_message(model, &area);
	draw_panel(model, &area);
	views[model->browser->view].draw(model, area);
	tui_canvas_end(model->dialog->prompt.label ? &caret : NULL);
}
