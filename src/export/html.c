/*
 * One page of a result or a diff. Tables are written here; the script draws the histograms from
 * their buckets, which are attributes. No name is ever part of the script.
 */
#include "base/array.h"
#include "diff/diff.h"
#include "export/export.h"
#include "export/html_tree.h"
#include "export/page.h"
#include "result/wording.h"

#include <inttypes.h>
#include <math.h>

#define OPEN_SECTIONS 12
#define LISTED 200 /* of the functions and of the paths in a diff of trees */

static void append_origin(GString *out, const char *lead, const char *host,
			  const struct gp_result_machine *machine)
{
	g_autofree char *cpus = machine->cpus ? g_strdup_printf("%u CPUs", machine->cpus) : NULL;
	g_autofree char *kernel =
		machine->kernel ? g_strconcat("Linux ", machine->kernel, NULL) : NULL;
	const char *facts[] = { host, machine->cpu, cpus, machine->arch, kernel };

	gp_append_markup(out, "<p class=\"origin\">", lead, "");
	for (size_t i = 0; i < G_N_ELEMENTS(facts); i++)
		if (facts[i])
			gp_append_markup(out, " · ", facts[i], "");
	g_string_append(out, "</p>\n");
}

static void append_buckets(GString *out, const char *attribute, const struct gp_row *row,
			   const char *event)
{
	const struct gp_histogram *histogram = row ? gp_row_named(row, event)->per_span : NULL;

	if (histogram)
		gp_html_buckets(
			out, attribute, histogram,
			gp_result_event_at(row->result, gp_result_event_index(row->result, event))
				->scale);
}

/* `old` may be NULL. */
static void append_histograms(GString *out, const struct gp_row *row, const struct gp_row *old)
{
	g_string_append(out, "<div class=\"charts\">");
	for (unsigned i = 0; i < row->result->events->len; i++) {
		const struct gp_result_event *event = gp_result_event_at(row->result, i);
		const struct gp_histogram *spans = gp_row_at(row, (int)i)->per_span;
		const struct gp_histogram *before =
			old ? gp_row_named(old, event->name)->per_span : NULL;

		if (!spans || (!spans->max && (!before || !before->max)))
			continue;
		gp_append_markup(out, "<figure data-unit=\"", event->unit, "\"");
		append_buckets(out, "data-new", row, event->name);
		append_buckets(out, "data-old", old, event->name);
		gp_append_markup(out, "><figcaption>", event->name,
				 " per span</figcaption></figure>\n");
	}
	g_string_append(out, "</div>\n");
}

static void append_events(GString *out, const struct gp_row *row)
{
	g_autoptr(GArray) derived = gp_row_derive(row);
	bool whole = gp_row_is_whole(row);

	gp_html_headings(out,
			 (const char *[]){ "event", "total", whole ? NULL : "share", "min", "p50",
					   "p90", "p99", "p999", "max", "probe cost", NULL });
	for (unsigned i = 0; i < row->result->events->len; i++) {
		const struct gp_result_event *event = gp_result_event_at(row->result, i);
		const struct gp_value *value = gp_row_at(row, (int)i);

		if (value->standing == GP_ABSENT ||
		    (!gp_value_known(value) &&
		     !gp_value_known(gp_row_at(row->result->whole, (int)i))))
			continue;
		gp_append_markup(out, "\n<tr><th>", event->name,
				 gp_row_covers(row, i) ? "*</th>" : "</th>");
		gp_html_cell(out, gp_format_total(row, i));
		if (whole)
			continue;
		gp_html_cell(out, gp_format_share(gp_row_share(row, i)));
		for (unsigned q = 0; q < GP_QUANTILES; q++)
			gp_html_cell(out, gp_format_quantile(row, i, q));
		gp_html_cell(out, value->cost > 0
					  ? gp_format_brief(value->cost * event->scale, event->unit)
					  : NULL);
	}
	for (unsigned i = 0; i < derived->len; i++) {
		const struct gp_derived_info *figure =
			&g_array_index(derived, struct gp_derived_info, i);

		gp_append_markup(out, "\n<tr class=\"derived\"><th>", figure->name, "</th>");
		gp_html_cell(out, gp_format_derived(figure));
	}
	g_string_append(out, "</table></div>\n");
}

static void append_event_headings(GString *out, const struct gp_row *row, const char *first,
				  const char *second)
{
	gp_html_headings(out, (const char *[]){ first, second, NULL });
	for (unsigned i = 0; i < row->result->events->len; i++)
		if (gp_value_known(gp_row_at(row, (int)i)))
			gp_append_markup(out, "<th>", gp_result_event(row->result, i), "</th>");
}

static void append_parts(GString *out, const struct gp_row *row)
{
	const struct gp_row *part;

	if (!row->parts->len)
		return;
	append_event_headings(out, row, "by", gp_row_is_whole(row) ? NULL : "spans");
	for (size_t i = 0; (part = gp_row_part(row, i)); i++) {
		gp_append_markup(out, "\n<tr><th>", part->name, " ");
		gp_append_markup(out, "", part->comm, "</th>");
		if (!gp_row_is_whole(row))
			gp_html_cell(out, gp_format_quantity(part->spans, ""));
		for (unsigned event = 0; event < row->result->events->len; event++)
			if (gp_value_known(gp_row_at(row, (int)event)))
				gp_html_cell(out, gp_format_total(part, event));
	}
	g_string_append(out, "</table></div>\n");
}

static void append_top(GString *out, const struct gp_row *row)
{
	if (!row->top->len)
		return;
	append_event_headings(out, row, "longest", "tid");
	for (unsigned i = 0; i < row->top->len; i++) {
		const struct gp_result_span *span = row->top->pdata[i];
		g_autofree char *shown = gp_labels_text(span->show);

		g_string_append_printf(out, "\n<tr><th>#%" PRIu64, span->number);
		gp_append_markup(out, " ", span->source, " ");
		gp_append_markup(out, "<code>", shown, "</code></th>");
		gp_html_cell(out, g_strdup_printf("%u", span->tid));
		for (unsigned event = 0; event < row->result->events->len; event++)
			if (gp_value_known(gp_row_at(row, (int)event)))
				gp_html_cell(out,
					     gp_format_quantity(
						     gp_span_get(span, event),
						     gp_result_event_at(row->result, event)->unit));
	}
	g_string_append(out, "</table></div>\n");
}

static void append_slowest(GString *out, const struct gp_row *row)
{
	if (row->slowest->len < 2)
		return;
	gp_html_headings(out, (const char *[]){ "slowest", GP_DURATION, NULL });
	for (unsigned i = 0; i < row->slowest->len; i++) {
		const struct gp_contribution *slow =
			&g_array_index(row->slowest, struct gp_contribution, i);
		g_autofree char *name = gp_origin_name(slow->host, slow->pid, slow->rank);

		gp_append_markup(out, "\n<tr><th>", name, "</th>");
		gp_html_cell(out, gp_format_quantity(slow->duration_ns, "ns"));
	}
	g_string_append(out, "</table></div>\n");
}

static void append_gate(GString *out, const struct gp_row *row, bool open)
{
	g_autofree char *spans = gp_format_spans(row);
	g_autofree char *duration = gp_format_quantity(gp_row_duration(row), "ns");
	const char *mark = gp_row_named(row, GP_DURATION)->standing == GP_ESTIMATED ? "~" : "";
	g_autofree char *summary =
		g_strconcat(spans, row->spans > 0 ? ", " : NULL, mark, duration, NULL);

	gp_html_section(out, row->name, gp_row_is_whole(row) ? "" : summary, open);
	if (row->missing)
		gp_append_markup(out, "<p class=\"warning\">", row->missing, "</p>\n");
	gp_html_lines(out, "warning", row->notes);
	if (row->tree)
		gp_html_call_tree(out, row);
	append_events(out, row);
	append_histograms(out, row, NULL);
	append_parts(out, row);
	append_top(out, row);
	append_slowest(out, row);
	g_string_append(out, "</details>\n");
	gp_html_kept_spans(out, row);
}

static struct gp_error *write_result(struct gp_export_job *job)
{
	const char *wanted = job->options->gate;
	g_autoptr(gp_result) result = NULL;
	g_autoptr(GPtrArray) gates = NULL;
	g_autoptr(GPtrArray) rows = NULL;
	g_autoptr(GPtrArray) legend = NULL;
	g_autofree char *command = NULL;
	g_autofree char *run = NULL, *lead = NULL;

	GP_TRY(gp_result_read(job->options->input, &result));
	if (wanted && !gp_result_find_gate(result, wanted))
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "%s has no gate '%s'",
				    job->options->input, wanted);
	if (result->holds_memory)
		gp_output_make_private(job->output);
	command = gp_format_command(result);
	run = gp_format_run(result);
	rows = gp_result_rows(result);
	legend = gp_mark_legend(rows);
	gates = gp_gates_by_duration(result);
	gp_html_begin(job->text, command);
	lead = g_strjoin(" · ", run, result->date, NULL);
	append_origin(job->text, lead, result->host, &result->machine);
	for (unsigned i = 0; i < gates->len; i++) {
		const struct gp_row *gate = gates->pdata[i];

		if (!wanted || g_str_equal(wanted, gate->name))
			append_gate(job->text, gate, wanted || i < OPEN_SECTIONS);
		gp_export_flush(job);
	}
	append_gate(job->text, result->whole, true);
	if (!isnan(result->overhead_ns))
		g_ptr_array_add(legend, gp_format_overhead(result));
	gp_html_lines(job->text, "origin", legend);
	gp_html_end(job->text);
	return NULL;
}

static void append_changes(GString *out, const struct gp_diff *diff,
			   const struct gp_section *section)
{
	bool open = diff->sections->len <= OPEN_SECTIONS;

	for (unsigned i = 0; i < section->count; i++)
		open |= gp_diff_at(diff, section->first + i)->verdict > GP_VERDICT_SAME;
	gp_html_section(out, section->title, section->summary, open);
	gp_html_headings(out,
			 (const char *[]){ "", "old", "new", "change", "95% interval", "", NULL });
	for (unsigned i = 0; i < section->count; i++) {
		const struct gp_change *change = gp_diff_at(diff, section->first + i);
		g_auto(gp_change_text) text = gp_change_describe(diff, change);

		if (!gp_change_is_notable(change))
			continue;
		gp_append_markup(out, "\n<tr class=\"", text.verdict, "\">");
		gp_append_markup(out, "<th>", text.name, "</th>");
		gp_html_cell(out, g_steal_pointer(&text.old));
		gp_html_cell(out, g_steal_pointer(&text.new));
		gp_html_cell(out, g_steal_pointer(&text.change));
		gp_html_cell(out, g_steal_pointer(&text.interval));
		gp_html_cell(out, g_strconcat(text.verdict, change->reason ? " (" : NULL,
					      change->reason, ")", NULL));
	}
	g_string_append(out, "</table></div>\n");
	if (section->new)
		append_histograms(out, section->new, section->old);
	g_string_append(out, "</details>\n");
}

static void append_gains(GString *out, const struct gp_gains *gains)
{
	g_autoptr(GPtrArray) lines = gp_gains_describe(gains, LISTED);
	g_autofree char *title = gp_gains_title(gains);

	if (!lines->len)
		return;
	gp_html_section(out, title, GP_GAINS_SUMMARY, true);
	gp_html_headings(out, gp_gain_headings);
	for (unsigned i = 0; i < lines->len; i++) {
		char **cells = lines->pdata[i];

		gp_append_markup(out, "\n<tr><th>", cells[0], "</th>");
		while (*++cells)
			gp_html_cell(out, g_strdup(*cells));
	}
	g_string_append(out, "</table></div></details>\n");
}

static void append_side(GString *out, const char *name, const struct gp_diff_side *side)
{
	g_autofree char *lead =
		g_strconcat(name, side->path, side->command ? " · " : NULL, side->command, NULL);

	append_origin(out, lead, side->host, &side->machine);
}

static struct gp_error *write_diff(struct gp_export_job *job)
{
	const struct gp_diff_options options = { sizeof(options), .gate = job->options->gate };
	g_autoptr(gp_diff) diff = NULL;
	g_autoptr(GPtrArray) sections = NULL;
	g_autofree char *summary = NULL, *left_out = NULL;

	GP_TRY(gp_diff_files(job->options->baseline, job->options->input, &options, &diff));
	if (gp_diff_holds_memory(diff))
		gp_output_make_private(job->output);
	summary = gp_diff_summary(diff);
	gp_html_begin(job->text, summary);
	append_side(job->text, "old: ", &diff->old);
	append_side(job->text, "new: ", &diff->new);
	gp_html_lines(job->text, "warning", diff->warnings);
	GP_EACH(const struct gp_gains, gains, diff->gains)
		append_gains(job->text, gains);
	sections = gp_diff_sections_to_show(diff, LISTED, &left_out);
	for (unsigned i = 0; i < sections->len; i++) {
		append_changes(job->text, diff, sections->pdata[i]);
		gp_export_flush(job);
	}
	if (left_out)
		gp_append_markup(job->text, "<p class=\"origin\">", left_out, "</p>\n");
	gp_html_end(job->text);
	return NULL;
}

struct gp_error *gp_export_html(struct gp_export_job *job)
{
	if (job->options->baseline)
		return write_diff(job);
	if (gp_is_recording(job->options->input))
		return gp_error_new(GP_ERROR_USAGE, "for a recording, use --format flamegraph",
				    "a page shows a result or a diff, and %s is a recording",
				    job->options->input);
	return write_result(job);
}
