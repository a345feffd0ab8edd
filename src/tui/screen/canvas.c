#include "canvas.h"

#include "../../format/number.h"

#include "../../format/name.h"

#include <curses.h>
#include <langinfo.h>
#include <math.h>
#include <string.h>
#include <wchar.h>

#define DEFAULT (-1)

enum {
	SELECTED_BACKGROUND = 237,
	SELECTED_FOREGROUND = 255,
	TAB_STOP = 4,
};

/* Middle tones, which can be read on a dark and on a light background. */
static const struct look {
	short foreground, background;		  /* of 256 */
	short basic_foreground, basic_background; /* of 8 */
	attr_t attributes, without_colour;
} looks[TUI_STYLES] = {
	[TUI_PLAIN] = { DEFAULT, DEFAULT, DEFAULT, DEFAULT },
	[TUI_DIM] = { 244, DEFAULT, DEFAULT, DEFAULT, A_NORMAL, A_DIM },
	[TUI_STRONG] = { DEFAULT, DEFAULT, DEFAULT, DEFAULT, A_BOLD, A_BOLD },
	[TUI_ACCENT] = { 39, DEFAULT, COLOR_CYAN, DEFAULT, A_BOLD, A_BOLD },
	[TUI_TITLE] = { 231, 25, COLOR_WHITE, COLOR_BLUE, A_BOLD, A_REVERSE | A_BOLD },
	[TUI_BAND] = { 252, 239, COLOR_BLACK, COLOR_CYAN, A_NORMAL, A_UNDERLINE },
	[TUI_TAB] = { 16, 39, COLOR_BLACK, COLOR_CYAN, A_NORMAL, A_REVERSE },
	[TUI_GOOD] = { 35, DEFAULT, COLOR_GREEN, DEFAULT, A_BOLD, A_BOLD },
	[TUI_WARNING] = { 172, DEFAULT, COLOR_YELLOW, DEFAULT, A_NORMAL, A_BOLD },
	[TUI_BAD] = { 203, DEFAULT, COLOR_RED, DEFAULT, A_BOLD, A_BOLD },
	[TUI_REFUSAL] = { 231, 88, COLOR_WHITE, COLOR_RED, A_NORMAL, A_REVERSE | A_BOLD },
	[TUI_NARROWED] = { 16, 214, COLOR_BLACK, COLOR_YELLOW, A_NORMAL, A_REVERSE },
	[TUI_KEYWORD] = { 68, DEFAULT, COLOR_CYAN, DEFAULT },
	[TUI_LITERAL] = { 72, DEFAULT, COLOR_GREEN, DEFAULT },
	[TUI_COMMENT] = { 243, DEFAULT, DEFAULT, DEFAULT, A_NORMAL, A_DIM },
	[TUI_INLINED] = { 134, DEFAULT, COLOR_MAGENTA, DEFAULT },
	[TUI_COOL] = { 66, DEFAULT, DEFAULT, DEFAULT },
	[TUI_COOL + 1] = { 71, DEFAULT, COLOR_GREEN, DEFAULT },
	[TUI_COOL + 2] = { 178, DEFAULT, COLOR_YELLOW, DEFAULT },
	[TUI_COOL + 3] = { 208, DEFAULT, COLOR_RED, DEFAULT, A_NORMAL, A_BOLD },
	[TUI_HOTTEST] = { 203, DEFAULT, COLOR_RED, DEFAULT, A_BOLD, A_BOLD },
};

/* There is one screen, as there is in curses. */
static struct {
	bool unicode;
	int colours; /* 0, 8 or 256 */
	GArray *zones;
} canvas;

void tui_canvas_open(void)
{
	const char *no_colour = g_getenv("NO_COLOR");

	canvas.unicode = g_str_equal(nl_langinfo(CODESET), "UTF-8");
	canvas.zones = g_array_new(FALSE, FALSE, sizeof(struct tui_zone));
	if ((no_colour && *no_colour) || !has_colors() || start_color() == ERR ||
	    use_default_colors() == ERR)
		return;
	canvas.colours = COLORS == 256 ? 256 : 8;
	for (int style = 0; style < TUI_STYLES; style++) {
		const struct look *look = &looks[style];

		if (canvas.colours == 8) {
			init_extended_pair(1 + style, look->basic_foreground,
					   look->basic_background);
			continue;
		}
		init_extended_pair(1 + style, look->foreground, look->background);
		init_extended_pair(1 + TUI_STYLES + style,
				   look->foreground == DEFAULT ? SELECTED_FOREGROUND
							       : look->foreground,
				   SELECTED_BACKGROUND);
	}
}

static void use_style(enum tui_style style, bool selected)
{
	const struct look *look = &looks[style];

	if (canvas.colours == 256)
		attr_set(look->attributes, (short)(1 + style + (selected ? TUI_STYLES : 0)), NULL);
	else if (selected)
		attr_set(A_REVERSE, 0, NULL);
	else if (canvas.colours)
		attr_set(look->attributes | (look->without_colour & A_DIM), (short)(1 + style),
			 NULL);
	else
		attr_set(look->without_colour, 0, NULL);
}

struct tui_area tui_canvas_begin(void)
{
	g_array_set_size(canvas.zones, 0);
	erase();
	return (struct tui_area){ 0, 0, LINES, COLS };
}

void tui_canvas_end(const struct tui_pen *caret)
{
	curs_set(caret != NULL);
	leaveok(stdscr, !caret);
	if (caret)
		move(caret->row, caret->column);
	refresh();
}

struct tui_area tui_cut_top(struct tui_area *area, int rows)
{
	struct tui_area cut = *area;

	cut.rows = CLAMP(rows, 0, area->rows);
	area->top += cut.rows;
	area->rows -= cut.rows;
	return cut;
}

struct tui_area tui_cut_bottom(struct tui_area *area, int rows)
{
	struct tui_area cut = *area;

	cut.rows = CLAMP(rows, 0, area->rows);
	area->rows -= cut.rows;
	cut.top += area->rows;
	return cut;
}

struct tui_area tui_cut_right(struct tui_area *area, int columns)
{
	struct tui_area cut = *area;

	cut.columns = CLAMP(columns, 0, area->columns);
	area->columns -= cut.columns;
	cut.left += area->columns;
	return cut;
}

struct tui_pen tui_pen_at(struct tui_area area, int row)
{
	bool inside = row >= 0 && row < area.rows;

	return (struct tui_pen){ area.top + row, area.left,
				 area.left + (inside ? area.columns : 0) };
}

const char *tui_glyph(const char *unicode, const char *ascii)
{
	return canvas.unicode ? unicode : ascii;
}

enum tui_style tui_heat_style(double share)
{
	static const double from[] = { 0.005, 0.02, 0.05, 0.15 };
	enum tui_style style = TUI_COOL;

	for (size_t i = 0; i < G_N_ELEMENTS(from); i++)
		style += share >= from[i];
	return style;
}

/* The next character as it is drawn. One with no width of its own could reorder its row. */
static wchar_t take_character(const char **printable, int *width)
{
	wchar_t character = (wchar_t)g_utf8_get_char(*printable);

	*printable = g_utf8_next_char(*printable);
	*width = character < 0x80 || canvas.unicode ? wcwidth(character) : 0;
	if (*width > 0)
		return character;
	*width = 1;
	return L'?';
}

static char *printable_of(const char *text)
{
	g_autoptr(GString) spaced = g_string_new(NULL);

	for (; *text; text++)
		if (*text == '\t')
			g_string_append_len(spaced, "    ",
					    (gssize)(TAB_STOP - spaced->len % TAB_STOP));
		else
			g_string_append_c(spaced, *text);
	return gp_printable(spaced->str);
}

int tui_width(const char *text)
{
	g_autofree char *printable = printable_of(text);
	int total = 0, width;

	for (const char *at = printable; *at; total += width)
		take_character(&at, &width);
	return total;
}

void tui_put(struct tui_pen *pen, enum tui_style style, const char *text)
{
	g_autofree char *printable = pen->column < pen->end ? printable_of(text) : NULL;
	int width;

	use_style(style, pen->selected);
	for (const char *at = printable; at && *at; pen->column += width) {
		wchar_t character = take_character(&at, &width);

		if (pen->column + width > pen->end)
			break;
		if (pen->column >= pen->start)
			mvaddnwstr(pen->row, pen->column, &character, 1);
	}
}

void tui_printf(struct tui_pen *pen, enum tui_style style, const char *format, ...)
{
	g_autofree char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	tui_put(pen, style, text);
}

void tui_fill(struct tui_pen *pen, enum tui_style style, const char *glyph)
{
	wchar_t character = (wchar_t)g_utf8_get_char(glyph);

	use_style(style, pen->selected);
	for (; pen->column < pen->end; pen->column++)
		mvaddnwstr(pen->row, pen->column, &character, 1);
}

void tui_field(struct tui_pen *pen, enum tui_style style, int width, const char *text)
{
	struct tui_pen field = *pen;
	int room = MAX(MIN(ABS(width), pen->end - pen->column), 0), needed = tui_width(text);

	field.end = pen->column + room;
	tui_fill(&field, style, " ");
	field.column = pen->column + (width < 0 ? MAX(room - needed, 0) : 0);
	field.end -= needed > room;
	tui_put(&field, style, text);
	if (needed > room && room) {
		field.end++;
		tui_put(&field, style, tui_glyph("…", "~"));
	}
	pen->column += room;
}

char *tui_fit_name(const char *name, int width)
{
	g_autofree char *printable = printable_of(name);

	return gp_fit_name(printable, MAX(width, 0), tui_glyph("…", "~"));
}

void tui_name(struct tui_pen *pen, enum tui_style style, int width, const char *name)
{
	g_autofree char *fitted = tui_fit_name(name, MIN(width, pen->end - pen->column));

	tui_field(pen, style, MIN(tui_width(fitted), width), fitted);
}

const char *tui_percent(double share)
{
	g_autofree char *text = gp_format_share(share);

	return g_intern_string(text);
}

void tui_share(struct tui_pen *pen, double share)
{
	tui_field(pen, share > 0 ? tui_heat_style(share) : TUI_PLAIN, -6,
		  share > 0 ? tui_percent(share) : "");
}

void tui_bar(struct tui_pen *pen, enum tui_style style, int width, double share)
{
	static const char *const eighths[] = { " ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█" };
	int left = (int)ceil(CLAMP(share, 0, 1) * width * 8);

	for (int i = 0; i < width; i++, left -= 8)
		tui_put(pen, style, tui_glyph(eighths[CLAMP(left, 0, 8)], left >= 4 ? "|" : " "));
}

struct tui_pen tui_rule(struct tui_area area, const char *title)
{
	struct tui_pen pen = tui_pen_at(area, 0);

	tui_put(&pen, TUI_DIM, tui_glyph("─ ", "- "));
	tui_put(&pen, TUI_STRONG, title);
	return pen;
}

void tui_end_rule(struct tui_pen *pen)
{
	tui_put(pen, TUI_PLAIN, " ");
	tui_fill(pen, TUI_DIM, tui_glyph("─", "-"));
}

static void wrap_paragraph(const char *text, int room, GPtrArray *lines)
{
	do {
		const char *end = text, *space = NULL;

		for (int used = 0, width; *end; used += width) {
			const char *next = end;

			space = *end == ' ' ? end : space;
			take_character(&next, &width);
			if (used + width > room && used)
				break;
			end = next;
		}
		if (*end && space && space > text)
			end = space;
		g_ptr_array_add(lines, g_strndup(text, end - text));
		text = end + (*end == ' ');
	} while (*text);
}

GPtrArray *tui_wrap(const char *text, int width)
{
	GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
	g_auto(GStrv) paragraphs = g_strsplit(text, "\n", -1);

	for (char **paragraph = paragraphs; *paragraph; paragraph++) {
		g_autofree char *printable = printable_of(*paragraph);

		wrap_paragraph(printable, width, lines);
	}
	return lines;
}

void tui_add_zone(struct tui_zone zone)
{
	g_array_append_val(canvas.zones, zone);
}

const struct tui_zone *tui_zone_at(int row, int column)
{
	for (unsigned i = canvas.zones->len; i-- > 0;) {
		const struct tui_zone *zone = &g_array_index(canvas.zones, struct tui_zone, i);

		if (zone->row == row && column >= zone->from && column < zone->to)
			return zone;
	}
	return NULL;
}
