/* Writing on the screen. All text goes through tui_put(), which makes it harmless. */
#pragma once

#include "../model/common.h"

enum tui_style {
	TUI_PLAIN,
	TUI_DIM,
	TUI_STRONG,
	TUI_ACCENT,
	TUI_TITLE,
	TUI_BAND, /* behind the title and the columns' headings */
	TUI_TAB,  /* the view in front */
	TUI_GOOD, /* running; where a gate opens */
	TUI_WARNING,
	TUI_BAD,
	TUI_REFUSAL,
	TUI_NARROWED,
	TUI_KEYWORD,
	TUI_LITERAL,
	TUI_COMMENT,
	TUI_INLINED,
	TUI_COOL, /* and four hotter ones */
	TUI_HOTTEST = TUI_COOL + 4,
	TUI_STYLES
};

struct tui_area {
	int top, left, rows, columns;
};

/* Writes along one row, and never past `end`. */
struct tui_pen {
	int row, column, end;
	bool selected;
	int start; /* tui_put() hides what falls before this column */
};

/* After the terminal is opened. */
void tui_canvas_open(void);
/* Blanks the screen, and gives its size. */
struct tui_area tui_canvas_begin(void);
/* Sends it to the terminal. `caret` is where the cursor is shown, or NULL. */
void tui_canvas_end(const struct tui_pen *caret);

/* Takes rows or columns off an area, and gives them. */
struct tui_area tui_cut_top(struct tui_area *area, int rows);
struct tui_area tui_cut_bottom(struct tui_area *area, int rows);
struct tui_area tui_cut_right(struct tui_area *area, int columns);
/* Outside the area, the pen writes nothing. */
struct tui_pen tui_pen_at(struct tui_area area, int row);

/* The first in a UTF-8 locale, else the second. */
const char *tui_glyph(const char *unicode, const char *ascii);
enum tui_style tui_heat_style(double share);
int tui_width(const char *text);

void tui_put(struct tui_pen *pen, enum tui_style style, const char *text);
void tui_printf(struct tui_pen *pen, enum tui_style style, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
/* In exactly `width` columns, cut with an ellipsis; to the right if `width` is negative. */
void tui_field(struct tui_pen *pen, enum tui_style style, int width, const char *text);
/* See gp_fit_name(). */
char *tui_fit_name(const char *name, int width);
/* The same, in `width` columns at most. */
void tui_name(struct tui_pen *pen, enum tui_style style, int width, const char *name);
/* Repeats a glyph up to the pen's end. */
void tui_fill(struct tui_pen *pen, enum tui_style style, const char *glyph);
/* A percentage in six columns, coloured by heat; blank for 0. */
void tui_share(struct tui_pen *pen, double share);
void tui_bar(struct tui_pen *pen, enum tui_style style, int width, double share);
/* Starts a rule with a title in it, which tui_end_rule() takes to the end of the row. */
struct tui_pen tui_rule(struct tui_area area, const char *title);
void tui_end_rule(struct tui_pen *pen);
/* Lines of at most `width` columns, broken at newlines and between words. */
GPtrArray *tui_wrap(const char *text, int width);

/* What a click does: press a key, or with a NULL key, choose a row of the view. */
struct tui_zone {
	int row, from, to;
	const char *key;
	int index;
};

void tui_add_zone(struct tui_zone zone);
const struct tui_zone *tui_zone_at(int row, int column);

/* A share as the tables write it, "19.5%". The text lasts. */
const char *tui_percent(double share);
