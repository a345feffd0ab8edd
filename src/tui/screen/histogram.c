/* Quantities, and how they are distributed over a gate's spans. */
#include "views.h"

#include <math.h>
#include <string.h>

enum {
	MOST_BINS = 48,
	WIDEST_BIN = 8,
	SPARKLINE_BINS = 16,
};

char *tui_quantity(double value, const char *unit, int width)
{
	const char *prefix = "kMGTPE";
	char *text = isnan(value) ? g_strdup("-") : gp_format_quantity(value, unit);

	if (fabs(value) > 0 && fabs(value) < 0.01 && !*unit) {
		g_free(text);
		return g_strdup("<0.01");
	}
	if ((int)strlen(text) <= width)
		return text;
	g_free(text);
	if (fabs(value) < 999.5)
		return g_strdup_printf("%.3g", value);
	for (value /= 1000; fabs(value) >= 999.5 && prefix[1]; prefix++)
		value /= 1000;
	return g_strdup_printf("%.3g%c", value, *prefix);
}

struct chart {
	struct gp_bin bins[MOST_BINS];
	int count;
	uint64_t tallest;
};

static void fill_chart(struct chart *chart, const struct gp_row *row, const char *event, int room)
{
	chart->count = (int)gp_row_histogram(row, event, chart->bins, CLAMP(room, 1, MOST_BINS));
	chart->tallest = 1;
	for (int i = 0; i < chart->count; i++)
		chart->tallest = MAX(chart->tallest, chart->bins[i].spans);
}

/* One row of a bar, counted from the bottom. A single span always shows. */
static const char *block(const struct chart *chart, int bin, int rows, int row)
{
	static const char *const eighths[] = { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
	static const char *const ascii[] = { " ", "_", "_", ".", ".", ":", ":", "#", "#" };
	double height = (double)chart->bins[bin].spans / (double)chart->tallest * rows * 8;
	int level = CLAMP((int)ceil(height) - row * 8, 0, 8);

	return tui_glyph(eighths[level], ascii[level]);
}

void tui_put_sparkline(struct tui_pen *pen, const struct gp_row *row, const char *event)
{
	struct chart chart;

	fill_chart(&chart, row, event, MIN(SPARKLINE_BINS, pen->end - pen->column));
	for (int i = 0; i < chart.count; i++)
		tui_put(pen, TUI_ACCENT, block(&chart, i, 1, 0));
}

static void draw_axis(struct tui_pen pen, const struct chart *chart, int bin_width,
		      const char *unit)
{
	int left = pen.column;

	for (int i = 0; i <= chart->count; i++) {
		double value = i < chart->count ? chart->bins[i].low : chart->bins[i - 1].high;
		g_autofree char *label = tui_quantity(value, unit, 8);
		int column = left + i * bin_width;

		if (column < pen.column || column + tui_width(label) > pen.end)
			continue;
		pen.column = column;
		tui_printf(&pen, TUI_DIM, "%s ", label);
	}
}

/* Each bar's spans where there is room for that, and otherwise those of the tallest. */
static void draw_counts(struct tui_pen pen, const struct chart *chart, int bin_width)
{
	int left = pen.column;

	for (int i = 0; i < chart->count; i++) {
		uint64_t spans = chart->bins[i].spans;
		g_autofree char *label = tui_quantity((double)spans, "", MAX(bin_width - 1, 5));
		int column = MIN(left + i * bin_width, pen.end - tui_width(label));

		if (!spans || column < pen.column || (bin_width < 6 && spans < chart->tallest))
			continue;
		pen.column = column;
		tui_printf(&pen, TUI_DIM, "%s ", label);
	}
}

void tui_draw_histogram(struct tui_area area, const struct gp_row *row, const char *event)
{
	struct gp_value_info value = { sizeof(value) };
	struct tui_pen axis = tui_pen_at(tui_cut_bottom(&area, 1), 0);
	struct chart chart;
	int bin_width;

	gp_row_value(row, event, &value);
	fill_chart(&chart, row, event, area.columns / 2);
	if (!chart.count)
		return;
	bin_width = CLAMP(area.columns / chart.count, 1, WIDEST_BIN);
	if (area.rows > 4)
		draw_counts(tui_pen_at(tui_cut_top(&area, 1), 0), &chart, bin_width);
	for (int i = 0; i < area.rows; i++) {
		struct tui_pen pen = tui_pen_at(area, area.rows - 1 - i);

		for (int column = 0; column < chart.count * bin_width; column++) {
			bool gap = bin_width > 2 && column % bin_width == bin_width - 1;
			bool tail = chart.bins[column / bin_width].low > value.p99;

			tui_put(&pen, tail ? TUI_WARNING : TUI_ACCENT,
				gap ? " " : block(&chart, column / bin_width, area.rows, i));
		}
	}
	draw_axis(axis, &chart, bin_width, value.unit);
}
