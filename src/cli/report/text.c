/* The report as text: each event's profile, then the gates, then their slowest spans. */
#include "report.h"

#include <inttypes.h>

#define TREE_SCALE 4 /* the call tree's limit, as a multiple of the table's */
#define MAX_INDENT 20
#define DETAILED_GATES 8
#define ROWS_PER_GATE 8
#define ROWS_PER_SPAN 5
#define LINE_WIDTH 96

static void blank_line(const struct report *report)
{
	g_string_append_c(report->out, '\n');
}

static void print_summary(const struct report *report)
{
	const struct gp_recording_info *info = gp_recording_info(report->recording);
	g_autofree char *samples = gp_format_counted(info->samples, "sample");
	g_autofree char *throttled = gp_format_counted(info->throttled, "time");
	g_autofree char *command = g_strdup(info->command ? info->command : "");
	g_autofree char *lost = gp_format_count(info->lost);
	g_autofree char *duration = gp_format_time(info->last_ns - info->first_ns);
	g_autoptr(GString) line = g_string_new(samples);

	if (info->last_ns > info->first_ns)
		g_string_append_printf(line, " over %s", duration);
	if (info->lost)
		g_string_append_printf(line, ", %s lost", lost);
	if (info->throttled)
		g_string_append_printf(line, ", throttled %s", throttled);
	if (info->cut_short)
		g_string_append(line, ", in a file that is cut short");
	if (report->gate != GP_ANY_GATE)
		g_string_append_printf(line, "; only those in gate '%s' are shown",
				       gp_recording_gate(report->recording, report->gate)->name);
	report_line(report, 0, "%s", line->str);
	if (*command)
		report_line(report, 0, "%.*s%s", 2 * LINE_WIDTH, g_strdelimit(command, "\n\t", ' '),
			    strlen(command) > (size_t)2 * LINE_WIDTH ? " ..." : "");
}

static bool has_unclosed(const struct report *report, uint32_t index)
{
	const struct gp_recording_gate *gate;

	for (uint32_t i = 0; (gate = gp_recording_gate(report->recording, i)); i++)
		if (gate->unclosed && (index == GP_ANY_GATE || index == i))
			return true;
	return false;
}

static const char *explain_difference(const struct report *report, uint32_t gate,
				      const struct gp_recording_event *event,
				      struct report_check check, uint64_t estimate)
{
	if (check.partial)
		return "The samples cover only part of that count: sampling stopped early, was "
		       "throttled, or left out user or kernel code.";
	if (estimate < check.count &&
	    (gp_recording_info(report->recording)->lost || event->skipped))
		return "The estimate lacks the samples that were lost or skipped.";
	if (estimate > check.count && has_unclosed(report, gate))
		return "The count may lack what happened in unclosed spans, whose samples are "
		       "kept.";
	if (estimate < check.count && gp_recording_info(report->recording)->n_gates == 0)
		return "Events after a thread's last sample have none, so short-lived threads are "
		       "underestimated; with --context, a sample may also stand for another's.";
	if (event->probe_period >= check.difference)
		return "The probes cost more than the difference, which blurs both figures: gate "
		       "longer spans, or use --engine inline.";
	return "A sample stands for all events since the last, which may have fallen outside the "
	       "gate or context.";
}

static void print_heading(const struct report *report, uint32_t index, uint32_t gate, int indent)
{
	const struct gp_recording_event *event = gp_recording_event(report->recording, index);
	struct gp_weight weight = report_weight(report, index, gate);
	struct report_check check = report_check(report, index, gate);
	g_autofree char *samples = gp_format_counted(weight.samples, "sample");
	g_autofree char *estimate = report_amount(event, weight.period);
	g_autofree char *exact = report_amount(event, check.count);

	if (event->off_cpu)
		report_line(report, indent, "%s: %s off the CPU, in %s", event->name, estimate,
			    samples);
	else
		report_line(report, indent, "%s: %s, an estimated %s%s%s", event->name, samples,
			    estimate, check.counted ? "; counted exactly: " : "",
			    check.counted ? exact : "");
	if (check.disagrees)
		report_line(report, indent + 2,
			    "warning: the estimate and the exact count disagree beyond chance.");
	if (check.difference)
		report_line(report, indent + 2, "%s",
			    explain_difference(report, gate, event, check, weight.period));
}

static void print_rows(const struct report *report, const struct gp_profile_query *query,
		       struct report_table table)
{
	g_autoptr(report_view) view = gp_profile_rows(report->profile, query);
	g_autoptr(GPtrArray) rows = report_order(report, view);

	table.children = query->children && query->keys & (GP_KEY_FUNCTION | GP_KEY_OBJECT |
							   GP_KEY_LINE | GP_KEY_ADDRESS);
	for (size_t i = 0; i < rows->len && report->memory; i++)
		table.latency |= ((struct gp_profile_row *)rows->pdata[i])->timed > 0;
	if (rows->len > 0)
		report_table(report, view, rows, &table);
}

static bool is_only_callee(const struct gp_profile_view *tree, size_t index)
{
	const struct gp_profile_row *row = gp_profile_view_row(tree, index);
	const struct gp_profile_row *before = index ? gp_profile_view_row(tree, index - 1) : NULL;

	/* Nearly all of its caller's, so that one share can stand for both. */
	return before && before->depth + 1 == row->depth &&
	       (double)row->total.period >= 0.995 * (double)before->total.period;
}

/* A run of calls that each take all of their caller's share is written as "a > b > c". */
static void print_tree(const struct report *report, const struct gp_profile_query *query,
		       double least, int indent)
{
	g_autoptr(report_view) tree = gp_profile_tree(report->profile, query, least);
	g_autoptr(GArray) levels = g_array_new(FALSE, TRUE, sizeof(int));
	g_autoptr(GString) line = g_string_new(NULL);
	const struct gp_profile_row *row;

	for (size_t i = 0; (row = gp_profile_view_row(tree, i)); i++) {
		g_autofree char *name =
			report_fit_name(row->frame->function->known
						? row->frame->function->name
						: report_short_path(row->frame->function->object));
		bool continues = is_only_callee(tree, i),
		     bare = row->frame->function->known || *name == '[';
		int level =
			row->depth ? g_array_index(levels, int, row->depth - 1) + !continues : 0;
		int shown = 2 * MIN(level, MAX_INDENT);
		g_autofree char *share = report_share_text(row->total, gp_profile_view_total(tree));

		g_array_set_size(levels, row->depth + 1);
		g_array_index(levels, int, row->depth) = level;
		if (line->len > 0 && (!continues || line->len + strlen(name) > LINE_WIDTH)) {
			report_line(report, indent, "%s", line->str);
			g_string_printf(line, "%*s", 8 + shown, "");
		}
		if (!continues)
			g_string_printf(line, "%7s  %*s", share, shown, "");
		g_string_append_printf(line, "%s%s%s%s%s", continues ? " > " : "", bare ? "" : "[",
				       name, bare ? "" : "]",
				       row->frame->inlined ? " (inlined)" : "");
	}
	if (line->len > 0)
		report_line(report, indent, "%s", line->str);
}

static void print_memory(const struct report *report, struct gp_profile_query query)
{
	static const unsigned groupings[][2] = { { GP_KEY_DATA_SOURCE }, { GP_KEY_LATENCY } };

	for (size_t i = 0; i < G_N_ELEMENTS(groupings); i++) {
		g_autoptr(report_view) view = NULL;
		const struct gp_labels *first;

		query.keys = groupings[i][0];
		view = gp_profile_rows(report->profile, &query);
		first = &gp_profile_view_row(view, 0)->labels;
		if (gp_profile_view_length(view) == 1 && !first->data_source && first->latency < 0)
			continue;
		blank_line(report);
		print_rows(report, &query, (struct report_table){ groupings[i] });
	}
	blank_line(report);
	report_line(report, 2, "%s", REPORT_MEMORY_NOTE);
}

static void print_event(const struct report *report, uint32_t index)
{
	const struct gp_recording_event *event = gp_recording_event(report->recording, index);
	struct gp_profile_query query = report_query(report, index, report->gate);
	g_autofree char *probes = gp_format_count(event->probe_samples);

	blank_line(report);
	print_heading(report, index, report->gate, 0);
	if (event->probe_samples)
		report_line(report, 2, "%s more fell in the probes' own code, and are left out",
			    probes);
	if (report_weight(report, index, report->gate).samples == 0)
		return;
	blank_line(report);
	query.children &= !event->off_cpu || report->by_children;
	print_rows(report, &query, (struct report_table){ report->columns });
	if (report->memory && event->has_memory) {
		print_memory(report, query);
	} else if (report->tree && event->has_stacks && report->keys & GP_KEY_FUNCTION &&
		   (report->children || event->off_cpu)) {
		blank_line(report);
		report_line(report, 2, "call tree");
		print_tree(report, &query, TREE_SCALE * report->least, 0);
	}
}

static void append_time(GString *line, struct report_time time)
{
	g_autofree char *on = gp_format_time(time.on_ns), *off = gp_format_time(time.off_ns);

	if (time.known && !time.on_known)
		g_string_append_printf(line, "; %s off the CPU", off);
	else if (time.known)
		g_string_append_printf(line, "; %s%s on the CPU, %s off it",
				       time.on_sampled ? "about " : "", on, off);
}

static void print_span(const struct report *report, const struct gp_recorded_span *span)
{
	g_autofree char *duration = gp_format_time(span->duration_ns);
	g_autoptr(GString) line = g_string_new(NULL);
	const struct gp_recording_event *event;

	g_string_printf(line, "span %" PRIu64 ", thread %d: %s%s", span->id.span, span->tid,
			duration, span->unclosed ? " and unclosed" : "");
	append_time(line, report_time(report, span->id.gate, span));
	for (size_t i = 0; i < span->n_shown; i++)
		g_string_append_printf(line, "%s %s = %s", i ? "," : ";", span->shown[i].name,
				       span->shown[i].text);
	report_line(report, 4, "%s", line->str);
	for (uint32_t i = 0; (event = gp_recording_event(report->recording, i)); i++) {
		struct gp_profile_query query = report_query(report, i, span->id.gate);
		g_autoptr(report_view) view = NULL;
		g_autoptr(GPtrArray) rows = NULL;
		g_autofree char *amount = NULL;

		query.span = span->id.span;
		query.children = false;
		view = gp_profile_rows(report->profile, &query);
		if (gp_profile_view_length(view) == 0)
			continue;
		amount = report_amount(event, gp_profile_view_total(view).period);
		rows = report_order(report, view);
		report_line(report, 6, "%s: %s", event->name, amount);
		/* A sleep is known by its stack. */
		if (event->off_cpu && event->has_stacks)
			print_tree(report, &query, 0.1, 6);
		else
			report_table(report, view, rows,
				     &(struct report_table){ report->columns,
							     .max_rows = ROWS_PER_SPAN,
							     .indent = 6 });
	}
}

static void print_gate_heading(const struct report *report, uint32_t index)
{
	const struct gp_recording_gate *gate = gp_recording_gate(report->recording, index);
	const struct {
		uint64_t count;
		const char *what;
	} others[] = { { gate->unclosed, "unclosed" },
		       { gate->missed, "missed" },
		       { gate->rejected, "rejected" } };
	g_autofree char *spans = gp_format_counted(gate->spans, "span");
	g_autoptr(GString) line = g_string_new(NULL);

	/* The totals come at the end of a file. Without them, only spans with samples are known. */
	g_string_printf(line, "gate '%s': %s%s", gate->name,
			gp_recording_info(report->recording)->cut_short ? "at least " : "", spans);
	for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
		g_autofree char *count = gp_format_count(others[i].count);

		if (others[i].count)
			g_string_append_printf(line, ", %s %s", count, others[i].what);
	}
	append_time(line, report_time(report, index, NULL));
	blank_line(report);
	report_line(report, 0, "%s", line->str);
}

static void print_gate(const struct report *report, uint32_t gate, bool alone, bool detailed)
{
	const struct gp_recorded_span *span;

	print_gate_heading(report, gate);
	for (uint32_t event = 0; gp_recording_event(report->recording, event); event++) {
		struct gp_profile_query query = report_query(report, event, gate);

		/* A lone gate's numbers are the ones below, but for an exact count that only it
		 * has. */
		if (alone && (!report_check(report, event, gate).counted ||
			      report_check(report, event, report->gate).counted))
			continue;
		if (report_weight(report, event, gate).samples > 0 ||
		    report_check(report, event, gate).count > 0)
			print_heading(report, event, gate, 2);
		query.children = false;
		if (!alone && detailed)
			print_rows(report, &query,
				   (struct report_table){ report->columns,
							  .max_rows = ROWS_PER_GATE, .indent = 2 });
	}
	for (size_t i = 0; detailed && (span = gp_profile_slowest(report->profile, gate, i)); i++) {
		if (i == 0)
			report_line(report, 2, "slowest spans");
		print_span(report, span);
	}
}

static uint64_t samples_in(const struct report *report, uint32_t gate)
{
	uint64_t samples = 0;

	for (uint32_t event = 0; gp_recording_event(report->recording, event); event++)
		samples += report_weight(report, event, gate).samples;
	return samples;
}

static int by_falling_samples(const void *a, const void *b, void *report)
{
	uint64_t left = samples_in(report, *(const uint32_t *)a),
		 right = samples_in(report, *(const uint32_t *)b);

	return (left < right) - (left > right);
}

static void print_gates(const struct report *report)
{
	g_autoptr(GArray) gates = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	const struct gp_recording_gate *gate;
	size_t shown = 0;

	for (uint32_t i = 0; (gate = gp_recording_gate(report->recording, i)); i++)
		if (gate->name && (report->gate == GP_ANY_GATE || report->gate == i))
			g_array_append_val(gates, i);
	g_array_sort_with_data(gates, by_falling_samples, (void *)report);
	for (; shown < gates->len; shown++) {
		uint32_t index = g_array_index(gates, uint32_t, shown);

		if (shown >= DETAILED_GATES && samples_in(report, index) == 0)
			break;
		print_gate(report, index, gates->len == 1, shown < DETAILED_GATES);
	}
	if (shown < gates->len) {
		blank_line(report);
		report_line(report, 0, "gates without samples: %zu more", gates->len - shown);
	}
}

void report_text(const struct report *report)
{
	const struct gp_recording_event *event;
	g_autoptr(GString) idle = g_string_new(NULL);
	size_t n_idle = 0;

	print_summary(report);
	print_gates(report);
	for (uint32_t i = 0; (event = gp_recording_event(report->recording, i)); i++) {
		if (event->samples || event->probe_samples ||
		    report_check(report, i, report->gate).counted)
			print_event(report, i);
		else if (!g_str_has_prefix(event->name, "dummy") && n_idle++ < 8)
			g_string_append_printf(idle, "%s%s", idle->len ? ", " : "", event->name);
	}
	if (n_idle > 0) {
		blank_line(report);
		report_line(report, 0, "no samples: %s%s", idle->str,
			    n_idle > 8 ? " and others" : "");
	}
}
