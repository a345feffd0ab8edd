/* Drawing the model. A view changes only what depends on its size: `page` and the scrolling. */
#pragma once

#include "../model/keys.h"
#include "canvas.h"

#include <gateprof/result.h>

/* frame.c: the whole screen. */
void tui_draw(struct tui_model *model);

/*
 * Draws the rows of the view in front that are on the screen, the cursor's highlighted and with any
 * refusal beneath it.
 */
typedef void tui_row_fn(const struct tui_model *model, struct tui_pen *pen, int row, void *context);
void tui_draw_rows(struct tui_model *model, struct tui_area area, tui_row_fn *draw, void *context);
/* Text in the middle of an area that has nothing else to show. */
void tui_draw_message(struct tui_area area, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* A pen on the area's first row, which is taken off it and tinted. */
struct tui_pen tui_heading(struct tui_area *area);

typedef void tui_view_fn(struct tui_model *model, struct tui_area area);

/* functions.c */
tui_view_fn tui_draw_functions, tui_draw_calls;
/* listing.c */
tui_view_fn tui_draw_listing;
/* results.c */
tui_view_fn tui_draw_gates;
/* The selected gate in brief, under another view: how many rows it would like, and itself. */
int tui_gate_panel_rows(const struct tui_model *model);
void tui_draw_gate_panel(const struct tui_model *model, struct tui_area area);
/* tree.c */
tui_view_fn tui_draw_tree;
/* pages.c */
tui_view_fn tui_draw_output, tui_draw_events, tui_draw_command, tui_draw_why, tui_draw_help,
	tui_draw_leaving;
void tui_draw_output_panel(const struct tui_model *model, struct tui_area area);

/* syntax.c: a line of a C-like language, coloured. */
void tui_put_source(struct tui_pen *pen, const char *text, bool in_comment);
/* Whether a comment is open at the end of the line. */
bool tui_ends_in_comment(const char *text, bool in_comment);

/* histogram.c: upright bars over an axis; and the same in one row, without the axis. */
void tui_draw_histogram(struct tui_area area, const struct gp_row *row, const char *event);
void tui_put_sparkline(struct tui_pen *pen, const struct gp_row *row, const char *event);
/* A quantity in at most `width` columns, to free. */
char *tui_quantity(double value, const char *unit, int width);
