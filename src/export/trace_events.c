#include "export/trace_events.h"

#include <inttypes.h>
#include <math.h>

void gp_trace_begin_event(struct gp_json *json, const char *phase, const char *name, int64_t pid,
			  int64_t tid)
{
	gp_json_object(json, NULL);
	gp_json_one_line(json);
	gp_json_text(json, "ph", phase);
	gp_json_text(json, "name", name);
	gp_json_signed(json, "pid", pid);
	gp_json_signed(json, "tid", tid);
}

void gp_trace_microseconds(struct gp_json *json, const char *key, uint64_t time_ns)
{
	char text[32];

	g_snprintf(text, sizeof(text), "%" PRIu64 ".%03" PRIu64, time_ns / 1000, time_ns % 1000);
	gp_json_raw(json, key, text);
}

void gp_trace_name_thread(struct gp_json *json, int64_t pid, int64_t tid, const char *name)
{
	gp_trace_begin_event(json, "M", "thread_name", pid, tid);
	gp_json_object(json, "args");
	gp_json_text(json, "name", name);
	gp_json_end(json);
	gp_json_end(json);
}

void gp_trace_span_args(struct gp_json *json, const struct gp_result *result,
			const struct gp_result_span *span)
{
	for (unsigned i = 0; i < result->events->len; i++)
		if (!isnan(gp_span_get(span, i)))
			gp_json_number(json, gp_result_event(result, i), gp_span_get(span, i));
	gp_json_unsigned(json, "span", span->number);
	for (unsigned i = 0; i < span->show->len; i++)
		gp_json_text(json, gp_label_at(span->show, i)->name,
			     gp_label_at(span->show, i)->text);
}
