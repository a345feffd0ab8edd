/* The answer from a tree as a table, as JSON and as a page. docs/why.md describes the keys. */
#include "base/array.h"
#include "export/page.h"
#include "format/escape.h"
#include "format/name.h"
#include "format/number.h"
#include "result/call_tree.h"
#include "why/calls.h"

#include <math.h>

#define NARROWEST_PATH 24
#define NUMBERS_COLUMNS 70

static const char *const change_names[] = {
	[GP_MORE_CALLS] = "more calls",
	[GP_SLOWER_CALLS] = "slower calls",
	[GP_MORE_AND_SLOWER_CALLS] = "more and slower calls",
};

static const char *const headings[] = { "share", "extra", "where", "what", "calls", "each", NULL };
enum {
	WHERE = 2,
	WHAT
};

static bool is_explained(const struct gp_why_calls *why)
{
	return why->spans[GP_SLOW] && why->spans[GP_TYPICAL] &&
	       why->mean_ns[GP_SLOW] > why->mean_ns[GP_TYPICAL];
}

static double extra_ns(const struct gp_why_calls *why)
{
	return why->mean_ns[GP_SLOW] - why->mean_ns[GP_TYPICAL];
}

static double unexplained(const struct gp_why_calls *why)
{
	double share = 1;

	GP_EACH(const struct gp_call_cause, cause, why->causes)
		share -= cause->extra_ns / extra_ns(why);
	return share;
}

static char *headline(const struct gp_why_calls *why)
{
	g_autofree char *spans = gp_format_counted(why->gate->spans, "span");
	g_autofree char *slow = gp_format_time(why->mean_ns[GP_SLOW]);
	g_autofree char *others = gp_format_time(why->mean_ns[GP_TYPICAL]);

	if (is_explained(why))
		return g_strdup_printf("%s: %s. The slowest %" G_GUINT64_FORMAT
				       " take%s %s; the others take %s.",
				       why->gate->name, spans, why->spans[GP_SLOW],
				       why->spans[GP_SLOW] == 1 ? "s" : "", slow, others);
	return g_strdup_printf("%s: %s.%s", why->gate->name, spans,
			       why->gate->spans <= 0 ? ""
			       : why->spans[GP_TYPICAL]
				       ? " None is much slower than the others."
				       : " All are slow, which leaves none to compare them with.");
}

/* From under the gate's own function. */
static char *path_of(const struct gp_call_node *node)
{
	GString *path = g_string_new(node->name);

	for (node = node->parent; node && node->parent; node = node->parent)
		g_string_prepend(g_string_prepend(path, " > "), node->name);
	return g_string_free(path, FALSE);
}

static double each_ns(const struct gp_call_cause *cause, enum gp_side side)
{
	return cause->total_ns[side] > 0 && !cause->is_bounded
		       ? cause->total_ns[side] / cause->calls[side]
		       : NAN;
}

static bool is_uncertain(const struct gp_call_cause *cause, enum gp_side side)
{
	return cause->error_ns[side] > cause->total_ns[side] / 10;
}

static char *calls_text(const struct gp_call_cause *cause, enum gp_side side)
{
	g_autofree char *calls = gp_format_brief(cause->calls[side], "");

	return g_strconcat(!cause->is_bounded ? "" : side == GP_SLOW ? ">=" : "<=", calls, NULL);
}

static char *each_text(const struct gp_call_cause *cause, enum gp_side side)
{
	g_autofree char *time =
		isnan(each_ns(cause, side)) ? NULL : gp_format_time(each_ns(cause, side));

	return time ? g_strconcat(is_uncertain(cause, side) ? "~" : "", time, NULL) : NULL;
}

static char *rise_text(const struct gp_call_cause *cause,
		       char *(*text_of)(const struct gp_call_cause *, enum gp_side))
{
	g_autofree char *from = text_of(cause, GP_TYPICAL), *to = text_of(cause, GP_SLOW);

	return !from || !to || g_str_equal(from, to) ? g_strdup(to)
						     : g_strconcat(from, " to ", to, NULL);
}

/* A text for each of the headings. */
static char **cells_of(const struct gp_why_calls *why, const struct gp_call_cause *cause)
{
	g_autofree char *extra = gp_format_time(cause->extra_ns);
	char *cells[] = { g_strdup_printf("%.0f%%", 100 * cause->extra_ns / extra_ns(why)),
			  g_strconcat(cause->is_estimate ? "~" : "", extra, NULL),
			  path_of(cause->node),
			  g_strdup(change_names[cause->change]),
			  rise_text(cause, calls_text),
			  rise_text(cause, each_text),
			  NULL };

	return g_memdup2(cells, sizeof(cells));
}

/* The innermost functions tell most. */
static char *fit_path(const struct gp_page *page, const char *path)
{
	unsigned columns = MAX((int)page->options->columns - NUMBERS_COLUMNS, NARROWEST_PATH);
	g_autofree char *printable = gp_printable(path), *rest = NULL;
	const char *from = printable;

	while (gp_text_columns(from) + (from == printable ? 0 : strlen("... > ")) > columns &&
	       strstr(from, " > "))
		from = strstr(from, " > ") + strlen(" > ");
	rest = gp_fit_name(from, columns, "...");
	return g_strconcat(from == printable ? "" : "... > ", rest, NULL);
}

static void print_table(const struct gp_page *page, const struct gp_why_calls *why)
{
	g_autoptr(gp_grid) grid = gp_grid_new(page);
	g_autofree char *first = headline(why);

	gp_append_printable(page->out, first);
	gp_page_end_line(page);
	for (unsigned column = 0; headings[column]; column++)
		gp_grid_column(grid, headings[column],
			       column == WHERE || column == WHAT ? GP_COLUMN_LEFT : 0);
	GP_EACH(const struct gp_call_cause, cause, why->causes) {
		g_auto(GStrv) cells = cells_of(why, cause);

		gp_grid_row(grid, cells[0]);
		for (unsigned column = 1; cells[column]; column++)
			gp_grid_cell(grid, column == WHERE ? fit_path(page, cells[column])
							   : g_strdup(cells[column]));
	}
	if (is_explained(why) && fabs(unexplained(why)) >= 0.005) {
		g_autofree char *share = g_strdup_printf("%.0f%%", 100 * unexplained(why));

		gp_grid_row(grid, share);
		gp_grid_cell(grid, NULL);
		gp_grid_cell(grid, g_strdup("not explained"));
	}
	if (is_explained(why)) {
		gp_page_end_line(page);
		gp_grid_print(grid, true);
	}
	if (why->notes->len)
		gp_page_end_line(page);
	for (unsigned i = 0; i < why->notes->len; i++)
		gp_page_paragraph(page, GP_DIM, "note: %s", (const char *)why->notes->pdata[i]);
}

static void write_page(GString *out, const struct gp_why_calls *why)
{
	g_autofree char *title = g_strdup_printf("Why %s is slow", why->gate->name);
	g_autofree char *first = headline(why);

	gp_html_begin(out, title);
	gp_append_markup(out, "<p>", first, "</p>\n");
	gp_html_lines(out, "warning", why->notes);
	gp_html_section(out, "Causes", "from the other spans to the slowest", true);
	g_string_append(out, "<div class=\"prose\">");
	gp_html_headings(out, headings);
	GP_EACH(const struct gp_call_cause, cause, why->causes) {
		g_auto(GStrv) cells = cells_of(why, cause);

		gp_append_markup(out, "\n<tr><th>", cells[0], "</th>");
		for (unsigned column = 1; cells[column]; column++)
			gp_html_cell(out, g_strdup(cells[column]));
	}
	g_string_append(out, "</table></div></div></details>\n");
	gp_html_end(out);
}

static void write_cause(struct gp_json *json, const struct gp_why_calls *why,
			const struct gp_call_cause *cause)
{
	gp_json_object(json, NULL);
	gp_json_number(json, "share", cause->extra_ns / extra_ns(why));
	gp_json_number(json, "extra_ns", round(cause->extra_ns));
	if (cause->is_estimate)
		gp_json_bool(json, "estimated", true);
	gp_json_text(json, "what", change_names[cause->change]);
	gp_json_array(json, "stack");
	gp_json_one_line(json);
	for (const struct gp_call_node *node = cause->node; node; node = node->parent)
		gp_json_text(json, NULL, node->name);
	gp_json_end(json);
	for (int side = 0; side < GP_SIDES; side++) {
		gp_json_object(json, side == GP_SLOW ? "slow" : "typical");
		gp_json_one_line(json);
		gp_json_number(json, "calls", cause->calls[side]);
		gp_json_number(json, "each_ns", round(each_ns(cause, side)));
		if (!isnan(each_ns(cause, side)) && is_uncertain(cause, side))
			gp_json_bool(json, "estimated", true);
		gp_json_end(json);
	}
	gp_json_end(json);
}

static void write_json(struct gp_json *json, const struct gp_why_calls *why)
{
	g_autofree char *first = headline(why);

	gp_json_object(json, NULL);
	gp_json_unsigned(json, "schema", GP_SCHEMA);
	gp_json_text(json, "gate", why->gate->name);
	gp_json_text(json, "verdict",
		     is_explained(why)	    ? "explained"
		     : why->gate->spans > 0 ? "no tail"
					    : "no spans");
	gp_json_text(json, "summary", first);
	gp_json_number(json, "spans", why->gate->spans);
	for (int side = 0; side < GP_SIDES; side++) {
		gp_json_object(json, side == GP_SLOW ? "slow" : "typical");
		gp_json_unsigned(json, "spans", why->spans[side]);
		gp_json_number(json, "mean_ns",
			       is_explained(why) ? round(why->mean_ns[side]) : NAN);
		gp_json_end(json);
	}
	gp_json_array(json, "causes");
	GP_EACH(const struct gp_call_cause, cause, why->causes)
		write_cause(json, why, cause);
	gp_json_end(json);
	gp_json_number(json, "unexplained", unexplained(why));
	gp_json_texts(json, "notes", (char *const *)why->notes->pdata, why->notes->len);
	gp_json_end(json);
}

void gp_why_calls_render(const struct gp_page *page, const struct gp_why_calls *why)
{
	if (page->options->view == GP_VIEW_JSON)
		write_json(&(struct gp_json){ .out = page->out, .layout = GP_JSON_INDENTED }, why);
	else if (page->options->view == GP_VIEW_HTML)
		write_page(page->out, why);
	else
		print_table(page, why);
}
