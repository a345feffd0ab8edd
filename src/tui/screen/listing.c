/* The Listing view. */
#include "views.h"

#include "../model/browse.h"
#include "../model/gates.h"
#include "../model/session.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
	WIDE = 100,
	BAR_WIDTH = 4,
	MNEMONIC_WIDTH = 7,
	COMMENT_LOOKBACK = 60,
	MOST_MARKS = 64,
};

struct mark {
	int line;
	const char *glyph;
	enum tui_style style;
};

struct layout {
	struct mark marks[MOST_MARKS];
	int n_marks;
	int from, to;	  /* the lines between the selected gate's marks */
	int number_width; /* of line numbers and offsets */
	double hottest;
	bool wide;
};

static void add_mark(struct layout *layout, int line, const char *glyph, enum tui_style style)
{
	if (line >= 0 && layout->n_marks < MOST_MARKS)
		layout->marks[layout->n_marks++] = (struct mark){ line, glyph, style };
}

static int line_of(const struct tui_listing *listing, const char *point)
{
	return point ? tui_listing_find_point(listing, point) : -1;
}

static void mark_exclusions(const struct tui_listing *listing, const struct gp_spec *spec,
			    size_t gate, struct layout *layout)
{
	const struct tui_instruction *at;
	const char *point;

	for (size_t i = 0; (point = gp_spec_gate_point(spec, gate, "not-in", i)); i++) {
		for (int j = 0; (at = tui_listing_instruction(listing, j)); j++) {
			g_autofree char *name =
				at->target_name
					? g_strndup(at->target_name, strcspn(at->target_name, "@"))
					: NULL;
			size_t before = name ? strlen(point) - strlen(name) : 0;

			if (name && g_str_has_suffix(point, name) &&
			    (!before || point[before - 1] == ':'))
				add_mark(layout, listing->line_of[j], "not", TUI_WARNING);
		}
	}
}

static void mark_gate(const struct tui_model *model, size_t gate, struct layout *layout)
{
	const struct gp_spec *spec = model->session->setup->spec;
	const struct tui_listing *listing = model->browser->listing;
	const struct tui_function *function = &listing->body->function;
	const char *point = tui_function_point(model, function);
	int on = line_of(listing, gp_spec_gate_point(spec, gate, "on", 0));
	int off = line_of(listing, gp_spec_gate_point(spec, gate, "off", 0));

	if ((point && tui_gate_is_in(spec, gate, point)) ||
	    tui_gate_is_in(spec, gate, function->name))
		add_mark(layout, listing->line_of[0], "in", TUI_GOOD);
	add_mark(layout, line_of(listing, gp_spec_gate_get(spec, gate, "in")), "in", TUI_GOOD);
	add_mark(layout, on, "on", TUI_GOOD);
	add_mark(layout, off, "off", TUI_BAD);
	mark_exclusions(listing, spec, gate, layout);
	if (tui_gate_name(spec, gate) == model->gates->selected && on >= 0) {
		layout->from = on;
		layout->to = off;
	}
}

static void plan_layout(const struct tui_model *model, struct layout *layout)
{
	const struct tui_listing *listing = model->browser->listing;
	const struct tui_line *line;
	uint64_t size = listing->body->end - listing->body->function.address;
	unsigned highest = 0;

	add_mark(layout, line_of(listing, model->gates->on), "on", TUI_WARNING);
	add_mark(layout, line_of(listing, model->gates->off), "off", TUI_WARNING);
	for (unsigned i = 0; i < MIN(gp_spec_gate_count(model->session->setup->spec), MOST_MARKS);
	     i++)
		mark_gate(model, i, layout);
	for (int i = 0; (line = tui_listing_line(listing, i)); i++) {
		highest = MAX(highest, line->number);
		layout->hottest = MAX(layout->hottest, line->self + line->below);
	}
	layout->number_width = MAX(snprintf(NULL, 0, "%u", highest), 4);
	if (listing->mode != TUI_SOURCE)
		layout->number_width =
			MAX(layout->number_width, snprintf(NULL, 0, "+%" PRIx64, size));
}

static void put_margin(struct tui_pen *pen, const struct layout *layout, int row, bool refused)
{
	for (int i = 0; i < layout->n_marks; i++) {
		if (layout->marks[i].line == row) {
			tui_field(pen, layout->marks[i].style, 3, layout->marks[i].glyph);
			return;
		}
	}
	if (row > layout->from && row < layout->to)
		tui_field(pen, TUI_GOOD, 3, tui_glyph("┃", "|"));
	else
		tui_field(pen, TUI_DIM, 3, refused ? tui_glyph("×", "x") : "");
}

static const char *joint(bool up, bool down, bool across, bool passes)
{
	static const char *const unicode[] = { " ", "│", "│", "│", "─", "╰", "╭", "├" };
	static const char *const ascii[] = { " ", "|", "|", "|", "-", "`", ",", "+" };
	int shape = up | down << 1 | across << 2;

	return passes && up && down ? tui_glyph("│", "|") : tui_glyph(unicode[shape], ascii[shape]);
}

/* The cursor's jump has the outermost lane to itself, however long it is. */
static void put_arrows(const struct tui_model *model, struct tui_pen *pen, int row)
{
	const struct tui_listing *listing = model->browser->listing;
	const struct tui_line *line = tui_listing_line(listing, row);
	int from = model->browser->cursors[TUI_LISTING].at,
	    to = tui_listing_line(listing, from)->jump;
	bool lit = to >= 0 && (row == from || row == to), across = lit;
	int top = MIN(from, to), bottom = MAX(from, to);
	enum tui_style style = lit ? TUI_ACCENT : TUI_DIM;

	tui_put(pen, TUI_ACCENT,
		to < 0 ? " "
		       : joint(row > top && row <= bottom, row >= top && row < bottom, lit, false));
	for (int lane = (int)listing->lanes; lane-- > 0;) {
		bool up = line->up >> lane & 1, down = line->down >> lane & 1;

		across |= up != down;
		tui_put(pen, style, joint(up, down, across, true));
	}
	if (line->arrives || (lit && row == to))
		tui_put(pen, style, tui_glyph("▸", ">"));
	else if (line->jump >= 0 && !across)
		tui_put(pen, style, line->jump < row ? tui_glyph("↑", "^") : tui_glyph("↓", "v"));
	else
		tui_put(pen, style, joint(false, false, across, false));
}

/* At the right end, in what room the code has left. */
static void annotate(struct tui_pen *pen, enum tui_style style, const char *text)
{
	pen->column = MAX(pen->column + 2, pen->start);
	if (pen->end - pen->column >= 8)
		tui_field(pen, style, pen->column - pen->end, text);
}

static void put_inlined(struct tui_pen *pen, const struct tui_line *line)
{
	g_autofree char *text = g_strconcat("inlined ", line->inlined, NULL);

	if (line->inlined)
		annotate(pen, TUI_INLINED, text);
}

static bool starts_in_comment(const struct tui_listing *listing, int row)
{
	bool in_comment = false;

	for (int i = MAX(row - COMMENT_LOOKBACK, 0); listing->mode == TUI_SOURCE && i < row; i++)
		in_comment = tui_ends_in_comment(tui_listing_line(listing, i)->text, in_comment);
	return in_comment && tui_listing_line(listing, row)->instruction < 0;
}

static void put_source_line(const struct tui_listing *listing, struct tui_pen *pen, int row)
{
	const struct tui_line *line = tui_listing_line(listing, row);
	const char *text = line->text;

	if (listing->mode == TUI_BOTH)
		text += strspn(text, " \t");
	if (listing->mode == TUI_BOTH && !*text)
		tui_put(pen, TUI_DIM, tui_file_name(line->file));
	tui_put_source(pen, text, starts_in_comment(listing, row));
	put_inlined(pen, line);
}

static void put_instruction(const struct tui_listing *listing, struct tui_pen *pen,
			    const struct tui_line *line)
{
	const struct tui_instruction *at = tui_listing_instruction(listing, line->instruction);
	const struct tui_instruction *above =
		tui_listing_instruction(listing, line->instruction - 1);
	bool both = listing->mode == TUI_BOTH;
	int length = (int)strcspn(at->text, " ");
	const char *operands = at->text + length + strspn(at->text + length, " ");
	enum tui_style style = both ? TUI_DIM : TUI_PLAIN;

	if (line->self + line->below >= 0.02)
		style = tui_heat_style(line->self + line->below);
	tui_printf(pen, at->is_call || at->is_jump ? TUI_KEYWORD : style, "%s%-*.*s ",
		   both ? "  " : "", MNEMONIC_WIDTH, length, at->text);
	if (line->jump >= 0)
		tui_printf(pen, style, "+%" PRIx64, at->target - listing->body->function.address);
	else
		tui_put(pen, at->target_name ? TUI_STRONG : style,
			at->target_name ? at->target_name : operands);
	if (!both && at->file && at->line &&
	    (!above || above->line != at->line || above->file != at->file)) {
		g_autofree char *place = g_strdup_printf(
			"%s%s%s:%u", at->inlined ? at->inlined : "",
			at->inlined ? " inlined, " : "", tui_file_name(at->file), at->line);

		annotate(pen, at->inlined ? TUI_INLINED : TUI_DIM, place);
	}
}

static void draw_line(const struct tui_model *model, struct tui_pen *pen, int row, void *context)
{
	const struct tui_listing *listing = model->browser->listing;
	const struct tui_line *line = tui_listing_line(listing, row);
	const struct tui_instruction *at = tui_listing_instruction(listing, line->instruction);
	const struct layout *layout = context;
	double heat = line->self + line->below;
	char label[24];

	put_margin(pen, layout, row, !line->is_source && at->refusal);
	tui_share(pen, line->self);
	tui_share(pen, line->below);
	tui_put(pen, TUI_PLAIN, " ");
	tui_bar(pen, tui_heat_style(heat), layout->wide ? BAR_WIDTH : 1,
		heat > 0 ? heat / layout->hottest : 0);
	if (line->is_source)
		g_snprintf(label, sizeof(label), "%u", line->number);
	else
		g_snprintf(label, sizeof(label), "+%" PRIx64,
			   at->address - listing->body->function.address);
	tui_field(pen, line->is_source && at ? TUI_PLAIN : TUI_DIM, -1 - layout->number_width,
		  label);
	tui_put(pen, line->inlined ? TUI_INLINED : TUI_DIM,
		line->inlined ? tui_glyph(" ┇", " :") : tui_glyph(" │", " |"));
	if (listing->mode != TUI_SOURCE)
		put_arrows(model, pen, row);
	tui_put(pen, TUI_PLAIN, " ");
	pen->start = pen->column;
	pen->column -= model->browser->shift;
	if (line->is_source)
		put_source_line(listing, pen, row);
	else
		put_instruction(listing, pen, line);
}

static void draw_heading(const struct tui_model *model, struct tui_area *area)
{
	static const char *const modes[] = { "source", "source and assembly", "assembly" };
	const struct tui_body *body = model->browser->listing->body;
	const GArray *profile = model->session->snapshot->functions;
	g_autoptr(GString) about = g_string_new(NULL);
	struct tui_pen pen = tui_heading(area);
	int mode_width = (int)strlen(modes[model->browser->listing->mode]) + 2;

	g_string_printf(about, "  %s",
			body->file ? tui_file_name(body->file) : body->function.object);
	for (unsigned i = 0; i < profile->len; i++) {
		const struct tui_entry *entry = &g_array_index(profile, struct tui_entry, i);
		g_autofree char *samples = NULL;

		if (!tui_same_function(&entry->function, &body->function))
			continue;
		samples = gp_format_quantity((double)entry->all_samples, "");
		g_string_append_printf(about, "  %s sample%s, %s", samples,
				       entry->all_samples == 1 ? "" : "s",
				       tui_percent(entry->total));
	}
	tui_put(&pen, TUI_BAND, "      Self Calls  ");
	tui_name(&pen, TUI_BAND, MAX(pen.end - pen.column - mode_width - tui_width(about->str), 30),
		 body->function.name);
	tui_field(&pen, TUI_BAND, MAX(pen.end - pen.column - mode_width, 0), about->str);
	tui_printf(&pen, TUI_BAND, " %s", modes[model->browser->listing->mode]);
}

static void draw_missing_source(const char *why, struct tui_area *area)
{
	g_auto(GStrv) parts = g_strsplit(why, "\n", -1);
	g_autofree char *joined = g_strjoinv(": ", parts);
	g_autofree char *text = g_strconcat("No source: ", joined, NULL);
	g_autoptr(GPtrArray) lines = tui_wrap(text, area->columns - 2);
	struct tui_area room = tui_cut_top(area, MIN((int)lines->len, area->rows / 3));

	for (int i = 0; i < room.rows; i++) {
		struct tui_pen pen = tui_pen_at(room, i);

		tui_printf(&pen, TUI_WARNING, " %s", (const char *)lines->pdata[i]);
	}
}

void tui_draw_listing(struct tui_model *model, struct tui_area area)
{
	struct layout layout = { .wide = area.columns >= WIDE };

	if (!model->browser->listing) {
		tui_draw_message(area, "Select a function first.");
		return;
	}
	plan_layout(model, &layout);
	draw_heading(model, &area);
	if (model->browser->listing->body->source->missing)
		draw_missing_source(model->browser->listing->body->source->missing, &area);
	if (model->browser->listing->elsewhere >= 0.005) {
		struct tui_pen pen = tui_pen_at(tui_cut_top(&area, 1), 0);

		tui_printf(&pen, TUI_WARNING,
			   " %s of the samples are in other code of this name; a search lists it.",
			   tui_percent(MIN(model->browser->listing->elsewhere, 1)));
	}
	tui_draw_rows(model, area, draw_line, &layout);
}
