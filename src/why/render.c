/* The answer as a table, and as JSON. docs/why.md describes the keys. */
#include "why/words.h"

#include "base/array.h"
#include "format/escape.h"
#include "format/grid.h"
#include "format/json_writer.h"
#include "format/number.h"
#include "why/calls.h"
#include "why/page.h"

#include <math.h>
#include <string.h>

static void print_line(const struct gp_page *page, const char *format, ...) G_GNUC_PRINTF(2, 3);

static void print_line(const struct gp_page *page, const char *format, ...)
{
	g_autofree char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	gp_append_printable(page->out, text);
	gp_page_end_line(page);
}

/* A sentence about each wait stands under its row, so this is laid out without a grid. */
static void print_causes(const struct gp_page *page, const struct gp_why *why)
{
	const char *heading = why->gate ? "extra" : "time";
	double extra_ns = gp_why_extra_ns(why), unexplained = gp_why_unexplained(why);
	int width = (int)strlen("where");

	GP_EACH(const struct gp_cause, cause, why->causes) {
		g_autofree char *where = gp_activity_where(cause->activity);

		width = MAX(width, MIN((int)strlen(where), 64));
	}
	print_line(page, "  share  %7s  %-9s %-*s  what", heading, "give/take", width, "where");
	GP_EACH(const struct gp_cause, cause, why->causes) {
		g_autofree char *time = gp_format_time(cause->extra_ns);
		g_autofree char *margin = gp_format_time(cause->margin_ns);
		g_autofree char *where = gp_activity_where(cause->activity);
		g_autofree char *what = gp_cause_what(cause);

		print_line(page, "  %4.0f%%  %7s  %-9s %-*s  %s", 100 * cause->extra_ns / extra_ns,
			   time, cause->margin_ns > 0 ? margin : "", width, where, what);
		for (unsigned i = 0; i < cause->n_hops; i++) {
			g_autofree char *sentence = gp_cause_hop_sentence(cause, i);

			if (sentence)
				print_line(page, "%*s%s", 12 + 2 * (int)i, "", sentence);
		}
	}
	if (ABS(unexplained) >= 0.005)
		print_line(page, "  %4.0f%%  not explained", 100 * unexplained);
}

static void print_slowest(const struct gp_page *page, const struct gp_why *why)
{
	g_autoptr(gp_grid) grid = gp_grid_new(page);

	gp_grid_column(grid, "slowest", GP_COLUMN_LEFT);
	gp_grid_column(grid, "duration", 0);
	gp_grid_column(grid, "thread", GP_COLUMN_LEFT);
	gp_grid_column(grid, "values", GP_COLUMN_LEFT);
	gp_grid_column(grid, "mostly", GP_COLUMN_LEFT | GP_COLUMN_FREE);
	for (unsigned i = 0; i < MIN(why->slowest->len, why->spans[GP_SLOW]); i++) {
		const struct gp_slow_span *span =
			&g_array_index(why->slowest, struct gp_slow_span, i);
		g_autofree char *name = g_strdup_printf("#%" G_GUINT64_FORMAT, span->number);

		gp_grid_row(grid, name);
		gp_grid_cell(grid, gp_format_time(span->duration_ns));
		gp_grid_cell(grid, g_strdup_printf("%s[%d]", span->thread.comm, span->thread.tid));
		gp_grid_cell(grid, *span->shown ? g_strdup(span->shown) : NULL);
		gp_grid_cell(grid, span->activity ? gp_activity_phrase(span->activity) : NULL);
	}
	gp_grid_print(grid, true);
}

static void print_table(const struct gp_page *page, const struct gp_why *why)
{
	g_autofree char *headline = gp_why_headline(why);

	print_line(page, "%s", headline);
	if (why->verdict <= GP_WHY_WHOLE_RUN || why->verdict == GP_WHY_TOO_FEW)
		gp_page_end_line(page);
	if (why->verdict <= GP_WHY_WHOLE_RUN)
		print_causes(page, why);
	if (why->verdict == GP_WHY_EXPLAINED && page->options->rows)
		gp_page_end_line(page);
	if (why->verdict == GP_WHY_TOO_FEW ||
	    (why->verdict == GP_WHY_EXPLAINED && page->options->rows))
		print_slowest(page, why);
	if (why->traits->len)
		gp_page_end_line(page);
	GP_EACH(const struct gp_trait, trait, why->traits) {
		g_autofree char *sentence = gp_trait_sentence(trait);

		gp_page_paragraph(page, NULL, "in common: %s", sentence);
	}
	gp_page_end_line(page);
	for (unsigned i = 0; i < why->notes->len; i++)
		gp_page_paragraph(page, GP_DIM, "note: %s", (const char *)why->notes->pdata[i]);
	print_line(page, "  next: %s", why->next);
}

static void write_activity(struct gp_json *json, const struct gp_activity *activity)
{
	const struct gp_frame *line = activity ? gp_activity_line(activity) : NULL;

	if (activity) {
		gp_json_text(json, "state", gp_state_names[activity->state]);
		gp_json_optional_text(json, "what", *activity->what ? activity->what : NULL);
	}
	gp_json_array(json, "stack");
	gp_json_one_line(json);
	for (; activity && activity->function; activity = activity->parent)
		gp_json_text(json, NULL, gp_activity_name(activity));
	gp_json_end(json);
	if (line) {
		gp_json_text(json, "file", line->file);
		gp_json_unsigned(json, "line", line->line);
	}
}

static void write_thread(struct gp_json *json, const struct gp_thread_name *thread)
{
	gp_json_text(json, "comm", thread->comm);
	gp_json_signed(json, "pid", thread->pid);
	gp_json_signed(json, "tid", thread->tid);
}

static void write_cause(struct gp_json *json, const struct gp_cause *cause, double extra_ns)
{
	gp_json_object(json, NULL);
	gp_json_number(json, "share", cause->extra_ns / extra_ns);
	gp_json_signed(json, "extra_ns", (int64_t)cause->extra_ns);
	gp_json_array(json, "interval_ns");
	gp_json_one_line(json);
	gp_json_signed(json, NULL, (int64_t)MAX(cause->extra_ns - cause->margin_ns, 0));
	gp_json_signed(json, NULL, (int64_t)(cause->extra_ns + cause->margin_ns));
	gp_json_end(json);
	write_activity(json, cause->activity);
	if (cause->found)
		gp_json_bool(json, "only_in_slow", cause->found == GP_FOUND_ONLY_IN_SLOW);
	for (unsigned i = 0; i < cause->n_hops; i++) {
		gp_json_object(json, "waited_for");
		write_thread(json, &cause->hops[i].thread);
		gp_json_number(json, "share", cause->hops[i].share);
		write_activity(json, cause->hops[i].activity);
	}
	for (unsigned i = 0; i <= cause->n_hops; i++)
		gp_json_end(json);
}

static void write_spans(struct gp_json *json, const struct gp_why *why)
{
	gp_json_unsigned(json, "spans", why->survey.durations->count + why->survey.unlisted);
	for (int side = 0; side < GP_SIDES; side++) {
		gp_json_object(json, side == GP_SLOW ? "slow" : "typical");
		gp_json_unsigned(json, "spans", why->spans[side]);
		gp_json_number(json, "mean_ns", why->spans[side] ? round(why->mean_ns[side]) : NAN);
		if (side == GP_SLOW)
			gp_json_number(json, "from_ns",
				       why->survey.slow_ns == UINT64_MAX
					       ? NAN
					       : (double)why->survey.slow_ns);
		gp_json_end(json);
	}
	gp_json_array(json, "common");
	GP_EACH(const struct gp_trait, trait, why->traits) {
		gp_json_object(json, NULL);
		gp_json_text(json, "kind", trait->kind);
		gp_json_text(json, "text", trait->text);
		gp_json_number(json, "slow", trait->shares[GP_SLOW]);
		gp_json_number(json, "typical", trait->shares[GP_TYPICAL]);
		gp_json_end(json);
	}
	gp_json_end(json);
	gp_json_array(json, "slowest");
	GP_EACH(const struct gp_slow_span, span, why->slowest) {
		gp_json_object(json, NULL);
		gp_json_one_line(json);
		gp_json_unsigned(json, "span", span->number);
		gp_json_unsigned(json, "time", span->open_ns);
		gp_json_unsigned(json, "duration_ns", span->duration_ns);
		write_thread(json, &span->thread);
		gp_json_optional_text(json, "shown", *span->shown ? span->shown : NULL);
		gp_json_end(json);
	}
	gp_json_end(json);
}

static void write_json(struct gp_json *json, const struct gp_why *why)
{
	static const char *const verdicts[] = { "explained", "whole run", "no spans", "no tail",
						"too few" };
	g_autofree char *headline = gp_why_headline(why);

	gp_json_object(json, NULL);
	gp_json_unsigned(json, "schema", 1);
	gp_json_text(json, "gate", why->gate);
	gp_json_text(json, "verdict", verdicts[why->verdict]);
	gp_json_text(json, "summary", headline);
	if (why->gate)
		write_spans(json, why);
	else
		gp_json_number(json, "wall_ns", why->mean_ns[GP_SLOW]);
	gp_json_array(json, "causes");
	GP_EACH(const struct gp_cause, cause, why->causes)
		write_cause(json, cause, gp_why_extra_ns(why));
	gp_json_end(json);
	gp_json_number(json, "unexplained", gp_why_unexplained(why));
	gp_json_texts(json, "notes", (char *const *)why->notes->pdata, why->notes->len);
	gp_json_text(json, "next", why->next);
	gp_json_end(json);
}

char *gp_why_render(const struct gp_why *why, const struct gp_view_options *given)
{
	struct gp_view_options options = { 0 };
	GString *out = g_string_new(NULL);

	memcpy(&options, given, MIN(given->size, sizeof(options)));
	options.columns = options.columns ? options.columns : 100;
	if (why->calls)
		gp_why_calls_render(&(struct gp_page){ out, &options }, why->calls);
	else if (options.view == GP_VIEW_JSON)
		write_json(&(struct gp_json){ .out = out, .layout = GP_JSON_INDENTED }, why);
	else if (options.view == GP_VIEW_HTML)
		gp_why_write_page(out, why);
	else
		print_table(&(struct gp_page){ out, &options }, why);
	return g_string_free(out, false);
}
