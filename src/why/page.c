#include "why/page.h"

#include "base/array.h"
#include "export/page.h"
#include "format/escape.h"
#include "format/number.h"
#include "why/words.h"

#define NARROWEST 0.004 /* of a flame graph */
#define DEEPEST 64

static void write_head(GString *out, const struct gp_why *why)
{
	const struct gp_recording_info *info = gp_recording_info(why->recording);
	const struct gp_slow_span *slowest = why->slowest->len ? (void *)why->slowest->data : NULL;
	bool is_command = g_str_has_prefix(why->target, "-- ");
	g_autofree char *target =
		!is_command && slowest
			? g_strdup_printf("%s (pid %d)", slowest->thread.comm, slowest->thread.pid)
			: g_strdup(why->target + (is_command ? strlen("-- ") : 0));
	g_autofree char *title =
		why->gate ? g_strdup_printf("Why %s is slow in %s", why->gate, target)
			  : g_strdup_printf("Where the time of %s went", target);
	g_autofree char *date = gp_format_date(info->started_s);
	g_autofree char *headline = gp_why_headline(why);

	gp_html_begin(out, title);
	gp_append_markup(out, "<p class=\"origin\">", date, date ? " · " : "");
	gp_append_markup(out, "", info->host, " · Linux ");
	gp_append_markup(out, "", info->kernel, "</p>\n");
	gp_append_markup(out, "<p>", headline, "</p>\n");
	gp_html_lines(out, "warning", why->notes);
}

static void write_cause(GString *out, const struct gp_cause *cause, double extra_ns)
{
	g_autofree char *share = gp_format_share(cause->extra_ns / extra_ns);
	g_autofree char *what = gp_cause_what(cause);

	gp_append_markup(out, "<tr><th>", share, "</th>");
	gp_html_cell(out, gp_format_time(cause->extra_ns));
	gp_html_cell(out, cause->margin_ns > 0 ? gp_format_time(cause->margin_ns) : NULL);
	gp_html_cell(out, gp_activity_where(cause->activity));
	gp_append_markup(out, "<td>", what, "");
	for (unsigned i = 0; i < cause->n_hops; i++) {
		g_autofree char *sentence = gp_cause_hop_sentence(cause, i);

		if (sentence)
			gp_append_markup(out, "<p>", sentence, "</p>");
	}
	g_string_append(out, "</td></tr>\n");
}

static void write_causes(GString *out, const struct gp_why *why)
{
	g_autofree char *unexplained = gp_format_share(MAX(gp_why_unexplained(why), 0));

	gp_html_section(out, "Causes", "", true);
	g_string_append(out, "<div class=\"prose\">");
	gp_html_headings(out, (const char *[]){ "share", why->gate ? "extra" : "time",
						"give or take", "where", "what", NULL });
	GP_EACH(const struct gp_cause, cause, why->causes)
		write_cause(out, cause, gp_why_extra_ns(why));
	gp_append_markup(out, "<tr><th>", unexplained,
			 "</th><td></td><td></td><td></td><td>not "
			 "explained</td></tr></table></div></div>\n");
	GP_EACH(const struct gp_trait, trait, why->traits) {
		g_autofree char *sentence = gp_trait_sentence(trait);

		gp_append_markup(out, "<p>In common: ", sentence, "</p>\n");
	}
	g_string_append(out, "</details>\n");
}

static void write_spans(GString *out, const struct gp_why *why)
{
	gp_html_section(out, "Spans", "", true);
	g_string_append(out, "<div class=\"charts\"><figure data-unit=\"ns\"");
	gp_html_buckets(out, "data-new", why->survey.durations, 1);
	g_string_append(out,
			"><figcaption>duration</figcaption></figure></div>\n<div class=\"prose\">");
	gp_html_headings(
		out, (const char *[]){ "slowest", "duration", "thread", "values", "mostly", NULL });
	GP_EACH(const struct gp_slow_span, span, why->slowest) {
		g_string_append_printf(out, "<tr><th>#%" G_GUINT64_FORMAT "</th>", span->number);
		gp_html_cell(out, gp_format_time(span->duration_ns));
		gp_html_cell(out, g_strdup_printf("%s[%d]", span->thread.comm, span->thread.tid));
		gp_html_cell(out, g_strdup(span->shown));
		gp_html_cell(out, span->activity ? gp_activity_phrase(span->activity) : NULL);
	}
	g_string_append(out, "</table></div></div></details>\n");
}

struct flame {
	GString *out;
	enum gp_side side;
	double whole_ns, spans;
};

/* A frame is a box that holds its name and, above that, its callees' boxes. */
static void draw_frames(const struct flame *flame, const GPtrArray *activities, double outer_ns,
			unsigned depth)
{
	for (unsigned i = 0; i < activities->len && depth < DEEPEST; i++) {
		const struct gp_activity *activity = activities->pdata[i];
		double ns = activity->spent[flame->side].ns;
		g_autofree char *name = NULL, *time = NULL;

		if (ns < NARROWEST * flame->whole_ns)
			continue;
		name = activity->function ? g_strdup(gp_activity_name(activity))
					  : gp_activity_doing(activity);
		time = gp_format_time(ns / flame->spans);
		g_string_append_printf(
			flame->out, "<div style=\"width:%de-3%%\"><span class=\"%s\"",
			(int)(100000 * MIN(ns / outer_ns, 1)), gp_state_names[activity->state]);
		gp_append_markup(flame->out, " title=\"", name, ": ");
		gp_append_markup(flame->out, "", time, "\">");
		gp_append_markup(flame->out, "", name, "</span>");
		draw_frames(flame, activity->children, ns, depth + 1);
		g_string_append(flame->out, "</div>");
	}
}

static void write_flame(GString *out, const struct gp_why *why, enum gp_side side)
{
	const GPtrArray *roots = gp_activities_roots(why->tree);
	struct flame flame = { out, side, 0, (double)why->spans[side] };
	g_autofree char *mean = gp_format_time(why->mean_ns[side]);

	for (unsigned i = 0; i < roots->len; i++)
		flame.whole_ns += MAX(((struct gp_activity *)roots->pdata[i])->spent[side].ns, 0);
	if (flame.whole_ns <= 0)
		return;
	gp_html_section(out,
			!why->gate	  ? "The whole run"
			: side == GP_SLOW ? "A slow span"
					  : "A typical span",
			mean, true);
	g_string_append(out, "<div class=\"flame table\"><div>");
	draw_frames(&flame, roots, flame.whole_ns, 0);
	g_string_append(out, "</div></div></details>\n");
}

void gp_why_write_page(GString *out, const struct gp_why *why)
{
	write_head(out, why);
	if (why->verdict <= GP_WHY_WHOLE_RUN)
		write_causes(out, why);
	write_flame(out, why, GP_SLOW);
	write_flame(out, why, GP_TYPICAL);
	if (why->slowest->len)
		write_spans(out, why);
	gp_append_markup(out, "<p>Next: <code>", why->next, "</code></p>\n");
	gp_html_end(out);
}
