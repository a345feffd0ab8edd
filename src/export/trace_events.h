/* The events of the Trace Event format, which trace.c and trace_calls.c both write. */
#pragma once

#include "export/export.h"
#include "format/json_writer.h"

/* Leaves the event's object open. */
void gp_trace_begin_event(struct gp_json *json, const char *phase, const char *name, int64_t pid,
			  int64_t tid);
void gp_trace_microseconds(struct gp_json *json, const char *key, uint64_t time_ns);
void gp_trace_name_thread(struct gp_json *json, int64_t pid, int64_t tid, const char *name);
/* The members of a span's `args`: its events, its number and its --show values. */
void gp_trace_span_args(struct gp_json *json, const struct gp_result *result,
			const struct gp_result_span *span);

/* trace_calls.c: a slice for each span that --top kept, and for each call in it. */
struct gp_error *gp_trace_kept_spans(struct gp_export_job *job, struct gp_json *json,
				     const struct gp_result *result);
