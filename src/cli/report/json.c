/* The report as one JSON document. Its keys are kept forever. */
#include "report.h"

#define SCHEMA 1

static void append_weight(GString *out, struct gp_weight weight)
{
	cli_json_number(out, "samples", weight.samples);
	cli_json_number(out, "period", weight.period);
}

void report_json_weight(GString *out, const char *key, struct gp_weight weight)
{
	cli_json_open(out, key, '{');
	append_weight(out, weight);
	g_string_append_c(out, '}');
}

static void append_id(GString *out, const char *key, int32_t number)
{
	if (number < 0)
		cli_json_string(out, key, NULL);
	else
		cli_json_signed(out, key, number);
}

static void append_code(GString *out, const struct gp_frame *frame, unsigned keys)
{
	if (keys & GP_KEY_FUNCTION)
		cli_json_string(out, "symbol", frame->function->name);
	if (keys & (GP_KEY_FUNCTION | GP_KEY_OBJECT | GP_KEY_ADDRESS))
		cli_json_string(out, "object", frame->function->object);
	if (keys & GP_KEY_FUNCTION && !frame->function->known && frame->function->address)
		cli_json_address(out, "function_address", frame->function->address);
	if (keys & GP_KEY_FUNCTION && frame->inlined)
		cli_json_bool(out, "inlined", true);
	if (keys & GP_KEY_LINE) {
		cli_json_string(out, "file", frame->file);
		append_id(out, "line", frame->file ? (int32_t)frame->line : -1);
	}
	if (keys & GP_KEY_ADDRESS)
		cli_json_address(out, "address", frame->address);
}

static void append_labels(GString *out, const struct gp_labels *labels, unsigned keys)
{
	if (keys & GP_KEY_CONTEXT)
		cli_json_string(out, "context", labels->context);
	if (keys & GP_KEY_COMM)
		cli_json_string(out, "comm", labels->comm);
	if (keys & GP_KEY_PROCESS)
		append_id(out, "pid", labels->pid);
	if (keys & GP_KEY_THREAD)
		append_id(out, "tid", labels->tid);
	if (keys & GP_KEY_CPU)
		append_id(out, "cpu", labels->cpu);
	if (keys & GP_KEY_VARIABLE) {
		cli_json_string(out, "data_symbol", labels->variable);
		cli_json_string(out, "data_object", labels->mapping);
	}
	if (keys & GP_KEY_DATA_SOURCE)
		cli_json_string(out, "data_source", labels->data_source);
	if (keys & GP_KEY_LATENCY)
		append_id(out, "latency_from", labels->latency);
}

void report_json_rows(const struct report *report, const char *key,
		      const struct gp_profile_view *view, unsigned keys, bool children)
{
	g_autoptr(GPtrArray) rows = report_order(report, view);
	GString *out = report->out;

	cli_json_open(out, key, '[');
	for (size_t i = 0; i < rows->len; i++) {
		const struct gp_profile_row *row = rows->pdata[i];

		g_string_append(out, i ? ",\n" : "\n");
		cli_json_open(out, NULL, '{');
		append_code(out, row->frame, keys);
		if (keys & GP_KEY_GATE)
			cli_json_string(
				out, "gate",
				row->gate == GP_ANY_GATE
					? NULL
					: gp_recording_gate(report->recording, row->gate)->name);
		append_labels(out, &row->labels, keys);
		append_weight(out, row->self);
		if (row->timed)
			cli_json_number(out, "latency",
					(row->latency + row->timed / 2) / row->timed);
		if (children)
			report_json_weight(out, "children", row->total);
		g_string_append_c(out, '}');
	}
	g_string_append_c(out, ']');
}

static void append_profile(const struct report *report, const char *key,
			   struct gp_profile_query query, unsigned keys)
{
	g_autoptr(report_view) view = NULL;

	query.keys = keys;
	view = gp_profile_rows(report->profile, &query);
	if (query.span)
		append_weight(report->out, gp_profile_view_total(view));
	report_json_rows(report, key, view, keys, query.children);
}

/* Leaves the event's object open. */
static void open_event(const struct report *report, uint32_t event, uint32_t gate)
{
	struct report_check check = report_check(report, event, gate);
	GString *out = report->out;

	cli_json_open(out, NULL, '{');
	cli_json_string(out, "name", gp_recording_event(report->recording, event)->name);
	append_weight(out, report_weight(report, event, gate));
	if (check.counted) {
		cli_json_number(out, "counted", check.count);
		cli_json_bool(out, "disagrees", check.disagrees);
		cli_json_bool(out, "partial", check.partial);
	} else {
		cli_json_string(out, "counted", NULL);
	}
}

static void append_event(const struct report *report, uint32_t index)
{
	const struct gp_recording_event *event = gp_recording_event(report->recording, index);
	struct gp_profile_query query = report_query(report, index, report->gate);

	open_event(report, index, report->gate);
	cli_json_number(report->out, "probe_samples", event->probe_samples);
	cli_json_number(report->out, "skipped", event->skipped);
	append_profile(report, "rows", query, report->keys);
	if (report->memory) {
		append_profile(report, "levels", query, GP_KEY_DATA_SOURCE);
		append_profile(report, "latencies", query, GP_KEY_LATENCY);
	}
	g_string_append_c(report->out, '}');
}

static void append_time(GString *out, struct report_time time)
{
	if (!time.known)
		return;
	if (time.on_known)
		cli_json_number(out, "on_cpu", time.on_ns);
	else
		cli_json_string(out, "on_cpu", NULL);
	cli_json_number(out, "off_cpu", time.off_ns);
}

static void append_span(const struct report *report, const struct gp_recorded_span *span)
{
	const struct gp_recording_event *event;
	GString *out = report->out;

	cli_json_open(out, NULL, '{');
	cli_json_number(out, "span", span->id.span);
	cli_json_signed(out, "pid", span->pid);
	cli_json_signed(out, "tid", span->tid);
	cli_json_number(out, "time", span->open_ns);
	cli_json_number(out, "duration", span->duration_ns);
	cli_json_bool(out, "unclosed", span->unclosed);
	append_time(out, report_time(report, span->id.gate, span));
	cli_json_open(out, "show", '{');
	for (size_t i = 0; i < span->n_shown; i++)
		cli_json_field(out, &span->shown[i]);
	g_string_append_c(out, '}');
	cli_json_open(out, "events", '[');
	for (uint32_t i = 0; (event = gp_recording_event(report->recording, i)); i++) {
		struct gp_profile_query query = report_query(report, i, span->id.gate);

		query.span = span->id.span;
		cli_json_open(out, NULL, '{');
		cli_json_string(out, "name", event->name);
		append_profile(report, "rows", query, report->keys);
		g_string_append_c(out, '}');
	}
	g_string_append(out, "]}");
}

static void append_gate(const struct report *report, uint32_t index)
{
	const struct gp_recording_gate *gate = gp_recording_gate(report->recording, index);
	const struct gp_recorded_span *span;
	GString *out = report->out;

	cli_json_open(out, NULL, '{');
	cli_json_string(out, "name", gate->name);
	cli_json_number(out, "spans", gate->spans);
	cli_json_number(out, "unclosed", gate->unclosed);
	cli_json_number(out, "missed", gate->missed);
	cli_json_number(out, "rejected", gate->rejected);
	append_time(out, report_time(report, index, NULL));
	cli_json_open(out, "events", '[');
	for (uint32_t event = 0; gp_recording_event(report->recording, event); event++) {
		open_event(report, event, index);
		g_string_append_c(out, '}');
	}
	g_string_append_c(out, ']');
	cli_json_open(out, "top", '[');
	for (size_t i = 0; (span = gp_profile_slowest(report->profile, index, i)); i++)
		append_span(report, span);
	g_string_append(out, "]}");
}

void report_json(const struct report *report)
{
	const struct gp_recording_info *info = gp_recording_info(report->recording);
	GString *out = report->out;
	uint64_t samples = 0;
	const char *warning;

	for (uint32_t event = 0; event < info->n_events; event++)
		samples += report_weight(report, event, report->gate).samples;
	cli_json_open(out, NULL, '{');
	cli_json_number(out, "schema", SCHEMA);
	cli_json_number(out, "samples", samples);
	cli_json_number(out, "lost", info->lost);
	cli_json_number(out, "throttled", info->throttled);
	cli_json_number(out, "unknown_records", info->unknown_records);
	cli_json_bool(out, "cut_short", info->cut_short);
	if (report->memory)
		cli_json_string(out, "note", REPORT_MEMORY_NOTE);
	cli_json_open(out, "warnings", '[');
	for (size_t i = 0; (warning = gp_recording_warning(report->recording, i)); i++)
		cli_json_string(out, NULL, warning);
	g_string_append_c(out, ']');
	cli_json_open(out, "events", '[');
	for (uint32_t event = 0; event < info->n_events; event++)
		append_event(report, event);
	g_string_append_c(out, ']');
	cli_json_open(out, "gates", '[');
	for (uint32_t gate = 0; gate < info->n_gates; gate++)
		if (gp_recording_gate(report->recording, gate)->name &&
		    (report->gate == GP_ANY_GATE || report->gate == gate))
			append_gate(report, gate);
	g_string_append_c(out, ']');
}
