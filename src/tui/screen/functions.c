/* The Functions and Calls views. */
#include "views.h"

#include "../model/functions.h"
#include "../model/gates.h"
#include "../model/search.h"
#include "../model/session.h"

#define ENTRY(array, i) (&g_array_index(array, struct tui_entry, i))

enum {
	WITH_RELATIVES = 120,
	BAR_WIDTH = 8,
	WIDEST_OBJECT = 24,
};

static bool is_gated(const struct tui_model *model, const struct tui_function *function)
{
	const char *point = gp_spec_gate_count(model->session->setup->spec)
				    ? tui_function_point(model, function)
				    : NULL;

	for (unsigned i = 0; point && i < gp_spec_gate_count(model->session->setup->spec); i++)
		if (tui_gate_is_in(model->session->setup->spec, i, point) ||
		    tui_gate_is_in(model->session->setup->spec, i, function->name))
			return true;
	return false;
}

static int object_width(const struct tui_pen *pen)
{
	return MIN((pen->end - pen->column) * 2 / 7, WIDEST_OBJECT);
}

static void put_function(const struct tui_model *model, struct tui_pen *pen,
			 const struct tui_function *function, enum tui_style style)
{
	struct tui_pen name = *pen;

	name.end -= object_width(pen) + 1;
	tui_put(&name, TUI_GOOD, is_gated(model, function) ? tui_glyph("◆ ", "* ") : "  ");
	tui_name(&name, style, name.end - name.column, function->name);
	if (function->inlined)
		tui_put(&name, TUI_INLINED, " inlined");
	pen->column = name.end + 1;
	tui_field(pen, function->kernel ? TUI_KEYWORD : TUI_DIM, WIDEST_OBJECT, function->object);
}

static void put_function_heading(struct tui_pen *pen, const char *title)
{
	int width = pen->end - pen->column - object_width(pen) - 2;

	tui_put(pen, TUI_BAND, "  ");
	tui_field(pen, TUI_BAND, width, title);
	tui_put(pen, TUI_BAND, "Object");
}

static void draw_entry(const struct tui_model *model, struct tui_pen *pen, int row, void *largest)
{
	const struct tui_entry *entry = ENTRY(model->profile->functions, row);
	double share = model->profile->by_total ? entry->total : entry->self;
	g_autofree char *samples = tui_quantity((double)entry->samples, "", 8);

	tui_share(pen, entry->self);
	tui_put(pen, TUI_PLAIN, " ");
	tui_share(pen, entry->total);
	tui_field(pen, TUI_DIM, -9, entry->samples ? samples : "");
	tui_put(pen, TUI_PLAIN, " ");
	tui_bar(pen, tui_heat_style(share), BAR_WIDTH, share / *(double *)largest);
	tui_put(pen, TUI_PLAIN, " ");
	put_function(model, pen, &entry->function, TUI_PLAIN);
}

static void draw_relatives(struct tui_area area, const char *title, const GArray *entries)
{
	struct tui_pen pen = tui_heading(&area);

	tui_field(&pen, TUI_BAND, area.columns, title);
	for (int i = 0; entries && i < MIN((int)entries->len, area.rows); i++) {
		pen = tui_pen_at(area, i);
		tui_share(&pen, ENTRY(entries, i)->total);
		tui_put(&pen, TUI_PLAIN, " ");
		tui_name(&pen, TUI_PLAIN, area.columns, ENTRY(entries, i)->function.name);
	}
}

static void draw_side(const struct tui_model *model, struct tui_area area)
{
	const struct tui_snapshot *snapshot = model->session->snapshot;
	bool known = tui_same_function(&snapshot->query.focus, &model->profile->focus);
	struct tui_area side = tui_cut_right(&area, area.columns - 1);

	for (int i = 0; i < area.rows; i++) {
		struct tui_pen pen = tui_pen_at(area, i);

		tui_put(&pen, TUI_DIM, tui_glyph("│", "|"));
	}
	draw_relatives(tui_cut_top(&side, side.rows * 2 / 5), " Called by",
		       known ? snapshot->callers : NULL);
	draw_relatives(side, " Calls", known ? snapshot->callees : NULL);
}

static void explain_no_functions(const struct tui_model *model, struct tui_area area)
{
	enum tui_state state = model->session->snapshot->state;
	const struct tui_gate_row *gate = tui_selected_gate(model);
	g_autofree char *again = tui_key_for(tui_run_again, 0),
			*search = tui_key_for(tui_search, 0);

	if (model->profile->search)
		tui_draw_message(area, model->symbols->loading || model->symbols->searching
					       ? "Reading symbols..."
					       : "No function matches.");
	else if (tui_narrowed(model) && state == TUI_ENDED && gate && !gate->row)
		tui_draw_message(area, "Press %s to run the command again with this gate.", again);
	else if (tui_narrowed(model))
		tui_draw_message(area, "No sample has fallen inside %s%s.", tui_narrowed(model),
				 state == TUI_RUNNING ? " yet" : "");
	else if (state != TUI_STARTING)
		tui_draw_message(area, "No samples%s. Press %s to find any function by its name.",
				 state == TUI_RUNNING ? " yet" : "", search);
}

static char *list_title(const struct tui_model *model)
{
	g_autofree char *shown = gp_format_quantity(model->profile->functions->len, "");

	if (!model->profile->search)
		return g_strdup("Function");
	return g_strdup_printf(
		"%s%s matching '%s'%s",
		model->symbols->match_count > model->symbols->matches->len ? "First " : "", shown,
		model->profile->search,
		model->symbols->loading || model->symbols->searching ? " so far" : "");
}

void tui_draw_functions(struct tui_model *model, struct tui_area area)
{
	g_autofree char *title = list_title(model);
	const char *sorted = tui_glyph("▾", "v");
	double largest = 1e-9;
	struct tui_pen pen;

	if (area.columns >= WITH_RELATIVES)
		draw_side(model, tui_cut_right(&area, area.columns * 3 / 10));
	pen = tui_heading(&area);
	tui_printf(&pen, TUI_BAND, "  %sSelf %sTotal  Samples %*s ",
		   model->profile->by_total ? " " : sorted, model->profile->by_total ? sorted : " ",
		   BAR_WIDTH, "");
	put_function_heading(&pen, title);
	for (unsigned i = 0; i < model->profile->functions->len; i++)
		largest = MAX(largest, model->profile->by_total
					       ? ENTRY(model->profile->functions, i)->total
					       : ENTRY(model->profile->functions, i)->self);
	tui_draw_rows(model, area, draw_entry, &largest);
	if (!model->profile->functions->len)
		explain_no_functions(model, area);
}

static void draw_call(const struct tui_model *model, struct tui_pen *pen, int row, void *unused)
{
	const struct tui_entry *entry = ENTRY(model->profile->calls, row);
	double whole = ENTRY(model->profile->calls, model->profile->centre)->total;

	tui_share(pen, entry->total);
	tui_put(pen, TUI_PLAIN, " ");
	tui_bar(pen, tui_heat_style(entry->total), BAR_WIDTH, whole > 0 ? entry->total / whole : 0);
	if (row < model->profile->centre)
		tui_put(pen, TUI_DIM,
			row ? tui_glyph(" caller ├", " caller +")
			    : tui_glyph(" caller ╭", " caller ,"));
	else if (row == model->profile->centre)
		tui_put(pen, TUI_ACCENT, tui_glyph("        ●", "        o"));
	else
		tui_put(pen, TUI_DIM,
			row + 1 < (int)model->profile->calls->len
				? tui_glyph(" callee ├", " callee +")
				: tui_glyph(" callee ╰", " callee `"));
	put_function(model, pen, &entry->function,
		     row == model->profile->centre ? TUI_ACCENT : TUI_PLAIN);
}

void tui_draw_calls(struct tui_model *model, struct tui_area area)
{
	struct tui_pen pen = tui_heading(&area);

	tui_put(&pen, TUI_BAND, "  Total  of all samples, through each call");
	tui_draw_rows(model, area, draw_call, NULL);
	if (!model->profile->calls->len)
		tui_draw_message(area, "Select a function first.");
}
