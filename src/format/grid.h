/* Text laid out for a terminal. Everything that goes through here is made safe to print. */
#pragma once

#include <gateprof/output.h>
#include <gateprof/result.h>
#include <glib.h>

#define GP_BOLD "\033[1m"
#define GP_DIM "\033[2m"
#define GP_RED "\033[31m"
#define GP_GREEN "\033[32m"
#define GP_YELLOW "\033[33m"
#define GP_CYAN "\033[36m"

/* Where text goes, and how it may look. */
struct gp_page {
	GString *out;
	const struct gp_view_options *options;
	struct gp_output *output; /* if not NULL, `out` is emptied into it whenever it grows long */
};

/* Ends the line, without its trailing spaces. */
void gp_page_end_line(const struct gp_page *page);

/* A line with `left` in bold, cut short if need be, and `right` at the margin. */
void gp_page_title(const struct gp_page *page, const char *left, const char *right);
/* An indented paragraph, broken between words. `style` may be NULL. */
void gp_page_paragraph(const struct gp_page *page, const char *style, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* A bar of `share` times `width` columns. Anything above 0 shows. */
char *gp_page_bar(const struct gp_page *page, double share, unsigned width);

enum gp_column_flags {
	GP_COLUMN_LEFT = 1 << 0,
	GP_COLUMN_OPTIONAL = 1 << 1, /* dropped, the last first, where room is short */
	GP_COLUMN_FREE = 1 << 2,     /* last in the line, which it may overrun */
	GP_COLUMN_KEPT = 1 << 3,     /* shown even if empty, and never moved below */
	GP_COLUMN_RAGGED = 1 << 4,   /* a very long cell shifts the rest of its own row only */
};

/*
 * A table. Empty columns vanish. What is too wide loses its optional columns, then the middle of
 * long names in its first, and then continues below.
 */
struct gp_grid *gp_grid_new(const struct gp_page *page);
void gp_grid_free(struct gp_grid *grid);
typedef struct gp_grid gp_grid;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(gp_grid, gp_grid_free)

/* The spaces before each line: 2 unless this is called. */
void gp_grid_indent(struct gp_grid *grid, int indent);

/* All columns come before any row. */
void gp_grid_column(struct gp_grid *grid, const char *heading, unsigned flags);
/* Starts a row with its first cell. */
void gp_grid_row(struct gp_grid *grid, const char *name);
/* Takes the text over; NULL leaves the cell empty. */
void gp_grid_cell(struct gp_grid *grid, char *text);
/* Of the last cell. */
void gp_grid_style(struct gp_grid *grid, const char *style);
void gp_grid_print(struct gp_grid *grid, bool headings);
