/* The report as one JSON document. Its keys are kept forever. */
#include "report.h"

#define SCHEMA 1

static void write_weight(struct gp_json *json, struct gp_weight weight)
{
	gp_json_unsigned(json, "samples", weight.samples);
	gp_json_unsigned(json, "period", weight.period);
}

void report_json_weight(struct gp_json *json, const char *key, struct gp_weight weight)
{
	gp_json_object(json, key);
	write_weight(json, weight);
	gp_json_end(json);
}

static void write_id(struct gp_json *json, const char *key, int32_t number)
{
	if (number < 0)
		gp_json_text(json, key, NULL);
	else
		gp_json_signed(json, key, number);
}

static void write_code(struct gp_json *json, const struct gp_frame *frame, unsigned keys)
{
	if (keys & GP_KEY_FUNCTION)
		gp_json_text(json, "symbol", frame->function->name);
	if (keys & (GP_KEY_FUNCTION | GP_KEY_OBJECT | GP_KEY_ADDRESS))
		gp_json_text(json, "object", frame->function->object);
	if (keys & GP_KEY_FUNCTION && !frame->function->known && frame->function->address)
		gp_json_hex(json, "function_address", frame->function->address);
	if (keys & GP_KEY_FUNCTION && frame->function->symbols > 1)
		gp_json_unsigned(json, "symbols", frame->function->symbols);
	if (keys & GP_KEY_FUNCTION && frame->inlined)
		gp_json_bool(json, "inlined", true);
	if (keys & GP_KEY_LINE) {
		gp_json_text(json, "file", frame->file);
		write_id(json, "line", frame->file ? (int32_t)frame->line : -1);
	}
	if (keys & GP_KEY_ADDRESS)
		gp_json_hex(json, "address", frame->address);
}

static void write_labels(struct gp_json *json, const struct gp_labels *labels, unsigned keys)
{
	if (keys & GP_KEY_CONTEXT)
		gp_json_text(json, "context", labels->context);
	if (keys & GP_KEY_COMM)
		gp_json_text(json, "comm", labels->comm);
	if (keys & GP_KEY_PROCESS)
		write_id(json, "pid", labels->pid);
	if (keys & GP_KEY_THREAD)
		write_id(json, "tid", labels->tid);
	if (keys & GP_KEY_CPU)
		write_id(json, "cpu", labels->cpu);
	if (keys & GP_KEY_VARIABLE) {
		gp_json_text(json, "data_symbol", labels->variable);
		gp_json_text(json, "data_object", labels->mapping);
	}
	if (keys & GP_KEY_DATA_SOURCE)
		gp_json_text(json, "data_source", labels->data_source);
	if (keys & GP_KEY_LATENCY)
		write_id(json, "latency_from", labels->latency);
}

void report_json_rows(const struct report *report, const char *key,
		      const struct gp_profile_view *view, unsigned keys, bool children)
{
	g_autoptr(GPtrArray) rows = report_order(report, view);
	struct gp_json *json = report->json;

	gp_json_array(json, key);
	for (size_t i = 0; i < rows->len; i++) {
		const struct gp_profile_row *row = rows->pdata[i];

		gp_json_object(json, NULL);
		gp_json_one_line(json);
		write_code(json, row->frame, keys);
		if (keys & GP_KEY_GATE)
			gp_json_text(
				json, "gate",
				row->gate == GP_ANY_GATE
					? NULL
					: gp_recording_gate(report->recording, row->gate)->name);
		write_labels(json, &row->labels, keys);
		write_weight(json, row->self);
		if (row->timed)
			gp_json_unsigned(json, "latency",
					 (row->latency + row->timed / 2) / row->timed);
		if (children)
			report_json_weight(json, "children", row->total);
		gp_json_end(json);
	}
	gp_json_end(json);
}

static void write_profile(const struct report *report, const char *key,
			  struct gp_profile_query query, unsigned keys)
{
	g_autoptr(report_view) view = NULL;

	query.keys = keys;
	view = gp_profile_rows(report->profile, &query);
	if (query.span)
		write_weight(report->json, gp_profile_view_total(view));
	report_json_rows(report, key, view, keys, query.children);
}

/* Leaves the event's object open. */
static void open_event(const struct report *report, uint32_t event, uint32_t gate)
{
	struct report_check check = report_check(report, event, gate);
	struct gp_json *json = report->json;

	gp_json_object(json, NULL);
	gp_json_text(json, "name", gp_recording_event(report->recording, event)->name);
	write_weight(json, report_weight(report, event, gate));
	if (check.counted) {
		gp_json_unsigned(json, "counted", check.count);
		gp_json_bool(json, "disagrees", check.disagrees);
		gp_json_bool(json, "partial", check.partial);
	} else {
		gp_json_text(json, "counted", NULL);
	}
}

static void write_event(const struct report *report, uint32_t index)
{
	const struct gp_recording_event *event = gp_recording_event(report->recording, index);
	struct gp_profile_query query = report_query(report, index, report->gate);

	open_event(report, index, report->gate);
	gp_json_unsigned(report->json, "probe_samples", event->probe_samples);
	gp_json_unsigned(report->json, "skipped", event->skipped);
	write_profile(report, "rows", query, report->keys);
	if (report->memory) {
		write_profile(report, "levels", query, GP_KEY_DATA_SOURCE);
		write_profile(report, "latencies", query, GP_KEY_LATENCY);
	}
	gp_json_end(report->json);
}

static void write_time(struct gp_json *json, struct report_time time)
{
	if (!time.known)
		return;
	if (time.on_known)
		gp_json_unsigned(json, "on_cpu", time.on_ns);
	else
		gp_json_text(json, "on_cpu", NULL);
	gp_json_unsigned(json, "off_cpu", time.off_ns);
}

static void write_span(const struct report *report, const struct gp_recorded_span *span)
{
	const struct gp_recording_event *event;
	struct gp_json *json = report->json;

	gp_json_object(json, NULL);
	gp_json_unsigned(json, "span", span->id.span);
	gp_json_signed(json, "pid", span->pid);
	gp_json_signed(json, "tid", span->tid);
	gp_json_unsigned(json, "time", span->open_ns);
	gp_json_unsigned(json, "duration", span->duration_ns);
	gp_json_bool(json, "unclosed", span->unclosed);
	write_time(json, report_time(report, span->id.gate, span));
	gp_json_object(json, "show");
	for (size_t i = 0; i < span->n_shown; i++)
		gp_json_field(json, &span->shown[i]);
	gp_json_end(json);
	gp_json_array(json, "events");
	for (uint32_t i = 0; (event = gp_recording_event(report->recording, i)); i++) {
		struct gp_profile_query query = report_query(report, i, span->id.gate);

		query.span = span->id.span;
		gp_json_object(json, NULL);
		gp_json_text(json, "name", event->name);
		write_profile(report, "rows", query, report->keys);
		gp_json_end(json);
	}
	gp_json_end(json);
	gp_json_end(json);
}

static void write_gate(const struct report *report, uint32_t index)
{
	const struct gp_recording_gate *gate = gp_recording_gate(report->recording, index);
	const struct gp_recorded_span *span;
	struct gp_json *json = report->json;

	gp_json_object(json, NULL);
	gp_json_text(json, "name", gate->name);
	gp_json_unsigned(json, "spans", gate->spans);
	gp_json_unsigned(json, "unclosed", gate->unclosed);
	gp_json_unsigned(json, "missed", gate->missed);
	gp_json_unsigned(json, "rejected", gate->rejected);
	write_time(json, report_time(report, index, NULL));
	gp_json_array(json, "events");
	for (uint32_t event = 0; gp_recording_event(report->recording, event); event++) {
		open_event(report, event, index);
		gp_json_end(json);
	}
	gp_json_end(json);
	gp_json_array(json, "top");
	for (size_t i = 0; (span = gp_profile_slowest(report->profile, index, i)); i++)
		write_span(report, span);
	gp_json_end(json);
	gp_json_end(json);
}

void report_json(const struct report *report)
{
	const struct gp_recording_info *info = gp_recording_info(report->recording);
	struct gp_json *json = report->json;
	uint64_t samples = 0;
	const char *warning;

	for (uint32_t event = 0; event < info->n_events; event++)
		samples += report_weight(report, event, report->gate).samples;
	gp_json_object(json, NULL);
	gp_json_unsigned(json, "schema", SCHEMA);
	gp_json_unsigned(json, "samples", samples);
	gp_json_unsigned(json, "lost", info->lost);
	gp_json_unsigned(json, "throttled", info->throttled);
	gp_json_unsigned(json, "unknown_records", info->unknown_records);
	gp_json_bool(json, "cut_short", info->cut_short);
	if (report->memory)
		gp_json_text(json, "note", REPORT_MEMORY_NOTE);
	gp_json_array(json, "warnings");
	for (size_t i = 0; (warning = gp_recording_warning(report->recording, i)); i++)
		gp_json_text(json, NULL, warning);
	gp_json_end(json);
	gp_json_array(json, "events");
	for (uint32_t event = 0; event < info->n_events; event++)
		write_event(report, event);
	gp_json_end(json);
	gp_json_array(json, "gates");
	for (uint32_t gate = 0; gate < info->n_gates; gate++)
		if (gp_recording_gate(report->recording, gate)->name &&
		    (report->gate == GP_ANY_GATE || report->gate == gate))
			write_gate(report, gate);
	gp_json_end(json);
}
