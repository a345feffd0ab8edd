#include "format/grid.h"

#include "base/output.h"
#include "format/name.h"

#include <math.h>

#define INDENT 2
#define GAP 2
#define SHORTEST_NAME 22
#define WIDEST_RAGGED 60

static char *safe_text(const struct gp_page *page, const char *text)
{
	g_autofree char *printable = gp_printable(text);
	GString *safe = g_string_new(NULL);

	for (const char *at = printable; *at; at++)
		if (page->options->ascii && (unsigned char)*at > 127)
			g_string_append_printf(safe, "\\x%02x", (unsigned char)*at);
		else
			g_string_append_c(safe, *at);
	return g_string_free(safe, FALSE);
}

static char *shortened(const char *text, unsigned width)
{
	return gp_fit_name(text, width, "..");
}

static void append_styled(const struct gp_page *page, const char *style, const char *text)
{
	if (page->options->color && style && *text)
		g_string_append_printf(page->out, "%s%s\033[0m", style, text);
	else
		g_string_append(page->out, text);
}

static void pad(const struct gp_page *page, int width)
{
	g_string_append_printf(page->out, "%*s", MAX(width, 0), "");
}

void gp_page_end_line(const struct gp_page *page)
{
	while (page->out->len && page->out->str[page->out->len - 1] == ' ')
		g_string_truncate(page->out, page->out->len - 1);
	g_string_append_c(page->out, '\n');
	gp_output_drain_if_long(page->output, page->out);
}

void gp_page_title(const struct gp_page *page, const char *left, const char *right)
{
	g_autofree char *safe_left = safe_text(page, left);
	g_autofree char *safe_right = safe_text(page, right);
	int room = (int)page->options->columns - (int)gp_text_columns(safe_right) - 4;
	g_autofree char *name = shortened(safe_left, MAX(room, SHORTEST_NAME));
	g_autoptr(GString) rule = g_string_new(NULL);

	g_string_append_c(page->out, '\n');
	append_styled(page, GP_BOLD, name);
	pad(page, 1);
	for (int i = (int)gp_text_columns(name); i <= room; i++)
		g_string_append(rule, page->options->ascii ? "-" : "─");
	append_styled(page, GP_DIM, rule->str);
	pad(page, 1);
	g_string_append(page->out, safe_right);
	gp_page_end_line(page);
}

void gp_page_paragraph(const struct gp_page *page, const char *style, const char *format, ...)
{
	g_autofree char *text = NULL;
	g_autofree char *safe = NULL;
	unsigned indent = INDENT;
	va_list args;

	va_start(args, format);
	text = g_strdup_vprintf(format, args);
	va_end(args);
	safe = safe_text(page, g_strdelimit(text, "\n", ' '));
	for (char *line = safe; line; indent = 2 * INDENT) {
		char *space = NULL;
		unsigned width = indent;
		char *at = line;

		for (; *at && (width < page->options->columns || !space);
		     at = g_utf8_next_char(at)) {
			space = *at == ' ' ? at : space;
			width += gp_char_columns(g_utf8_get_char(at));
		}
		if (*at)
			*space = '\0';
		pad(page, (int)indent);
		append_styled(page, style, line);
		gp_page_end_line(page);
		line = *at ? space + 1 : NULL;
	}
}

char *gp_page_bar(const struct gp_page *page, double share, unsigned width)
{
	static const char *const eighths[] = { "", "▏", "▎", "▍", "▌", "▋", "▊", "▉" };
	unsigned length = share > 0 ? MAX((unsigned)lround(MIN(share, 1) * width * 8), 1) : 0;
	GString *bar = g_string_new(NULL);

	for (; length >= 8; length -= 8)
		g_string_append(bar, page->options->ascii ? "#" : "█");
	g_string_append(bar, !page->options->ascii ? eighths[length]
			     : length && !bar->len ? "."
						   : "");
	return g_string_free(bar, FALSE);
}

struct column {
	unsigned flags;
	unsigned width;
	bool shown;
};

struct gp_grid {
	const struct gp_page *page;
	int indent;
	GArray *columns;
	GPtrArray *cells;   /* their texts, row by row, the headings first */
	GHashTable *styles; /* by index, for the few cells that are given one */
	GStringChunk *texts;
};

struct gp_grid *gp_grid_new(const struct gp_page *page)
{
	struct gp_grid *grid = g_new(struct gp_grid, 1);

	grid->page = page;
	grid->indent = INDENT;
	grid->columns = g_array_new(FALSE, FALSE, sizeof(struct column));
	grid->cells = g_ptr_array_new();
	grid->styles = g_hash_table_new(NULL, NULL);
	grid->texts = g_string_chunk_new(4096);
	return grid;
}

void gp_grid_free(struct gp_grid *grid)
{
	g_array_unref(grid->columns);
	g_ptr_array_unref(grid->cells);
	g_hash_table_unref(grid->styles);
	g_string_chunk_free(grid->texts);
	g_free(grid);
}

void gp_grid_indent(struct gp_grid *grid, int indent)
{
	grid->indent = indent;
}

static struct column *column_at(const struct gp_grid *grid, unsigned index)
{
	return &g_array_index(grid->columns, struct column, index);
}

void gp_grid_cell(struct gp_grid *grid, char *text)
{
	struct column *column = column_at(grid, grid->cells->len % grid->columns->len);
	g_autofree char *safe = text ? safe_text(grid->page, text) : NULL;
	char *cell = safe ? g_string_chunk_insert(grid->texts, safe) : "";

	if (!(column->flags & GP_COLUMN_RAGGED) || gp_text_columns(cell) <= WIDEST_RAGGED)
		column->width = MAX(column->width, gp_text_columns(cell));
	column->shown |= *cell && grid->cells->len >= grid->columns->len;
	g_ptr_array_add(grid->cells, cell);
	g_free(text);
}

void gp_grid_style(struct gp_grid *grid, const char *style)
{
	g_hash_table_insert(grid->styles, GUINT_TO_POINTER(grid->cells->len - 1), (char *)style);
}

void gp_grid_column(struct gp_grid *grid, const char *heading, unsigned flags)
{
	struct column column = { flags, .shown = flags & GP_COLUMN_KEPT };

	g_array_append_val(grid->columns, column);
	gp_grid_cell(grid, g_strdup(heading));
	gp_grid_style(grid, GP_DIM);
}

static void finish_row(struct gp_grid *grid)
{
	while (grid->cells->len % grid->columns->len)
		gp_grid_cell(grid, NULL);
}

void gp_grid_row(struct gp_grid *grid, const char *name)
{
	finish_row(grid);
	gp_grid_cell(grid, g_strdup(name));
}

static int room_taken(const struct column *column)
{
	return column->shown && !(column->flags & GP_COLUMN_FREE) ? GAP + (int)column->width : 0;
}

static void fit(struct gp_grid *grid)
{
	struct column *first = column_at(grid, 0);
	int excess = grid->indent - GAP - (int)grid->page->options->columns;

	for (unsigned i = 0; i < grid->columns->len; i++)
		excess += room_taken(column_at(grid, i));
	for (unsigned i = grid->columns->len; excess > 0 && i-- > 0;)
		if (column_at(grid, i)->flags & GP_COLUMN_OPTIONAL) {
			excess -= room_taken(column_at(grid, i));
			column_at(grid, i)->shown = false;
		}
	if (excess > 0 && first->width > SHORTEST_NAME)
		first->width = MAX((int)first->width - excess, SHORTEST_NAME);
}

/* A value with a mark is yellow, unless it was given a style. */
static const char *style_of(const struct gp_grid *grid, unsigned index)
{
	const char *text = grid->cells->pdata[index];
	const char *style = g_hash_table_lookup(grid->styles, GUINT_TO_POINTER(index));

	return !style && (*text == '~' || g_str_has_prefix(text, "<not")) ? GP_YELLOW : style;
}

static void print_cell(const struct gp_grid *grid, unsigned row, unsigned index)
{
	const char *cell = grid->cells->pdata[row + index];
	const struct column *column = column_at(grid, index);
	g_autofree char *text =
		shortened(cell, column->flags & GP_COLUMN_RAGGED ? UINT_MAX : column->width);
	int spare = (int)column->width - (int)gp_text_columns(text);
	bool left = column->flags & (GP_COLUMN_LEFT | GP_COLUMN_FREE);

	if (!column->shown)
		return;
	pad(grid->page, (index ? GAP : grid->indent) + (left ? 0 : spare));
	append_styled(grid->page, style_of(grid, row + index), text);
	pad(grid->page, left ? spare : 0);
}

/* Prints the first column and as many from `from` on as fit. Returns the next. */
static unsigned print_block(const struct gp_grid *grid, unsigned from, bool headings)
{
	unsigned count = grid->columns->len;
	int room =
		(int)grid->page->options->columns - grid->indent - (int)column_at(grid, 0)->width;
	unsigned end = from;

	for (bool any = false; end < count; any |= column_at(grid, end++)->shown) {
		int taken = room_taken(column_at(grid, end));

		room -= taken;
		if (any && taken && room < 0 && !(column_at(grid, end)->flags & GP_COLUMN_KEPT))
			break;
	}
	for (unsigned row = headings ? 0 : count; row < grid->cells->len; row += count) {
		print_cell(grid, row, 0);
		for (unsigned i = from; i < end; i++)
			print_cell(grid, row, i);
		gp_page_end_line(grid->page);
	}
	return end;
}

void gp_grid_print(struct gp_grid *grid, bool headings)
{
	finish_row(grid);
	if (grid->cells->len == grid->columns->len)
		return;
	fit(grid);
	for (unsigned next = print_block(grid, 1, headings); next < grid->columns->len;) {
		gp_page_end_line(grid->page);
		next = print_block(grid, next, headings);
	}
}
