/* The spans that --top kept in a result, and all their calls, as slices of a timeline. */
#include "base/array.h"
#include "export/trace_events.h"
#include "result/call_outline.h"

#include <math.h>

/* Linux gives no thread a number as high as this. */
#define FIRST_SPARE_TID (1U << 23)

struct kept_span {
	const struct gp_row *gate;
	const struct gp_result_span *span;
};

static uint64_t duration_of(const struct gp_result_span *span)
{
	if (span->calls)
		return span->calls->duration_ns;
	if (span->end_ns > span->time_ns)
		return span->end_ns - span->time_ns;
	return isnan(gp_span_get(span, 0)) ? 0 : (uint64_t)gp_span_get(span, 0);
}

static void begin_slice(struct gp_json *json, const char *name, const char *category,
			const struct gp_result_span *span, uint32_t tid, uint64_t start_ns,
			uint64_t duration_ns)
{
	gp_trace_begin_event(json, "X", name, span->pid, tid);
	gp_json_text(json, "cat", category);
	gp_trace_microseconds(json, "ts", span->time_ns + start_ns);
	gp_trace_microseconds(json, "dur", duration_ns);
}

static void write_calls(struct gp_json *json, const struct gp_result_span *span, uint32_t tid)
{
	const struct gp_call_log *log = span->calls;

	for (unsigned i = 0; i < log->calls->len; i++) {
		const struct gp_logged_call *call = gp_call_log_at(log, i);
		const struct gp_call_key *function = gp_call_log_function(log, call);
		struct gp_log_line line = { i, 1, .duration_ns = call->duration_ns,
					    .error_ns =
						    gp_call_log_error_ns(log, 1 + call->below) };

		begin_slice(json, function->name,
			    function->kind == GP_CALLS_SYSTEM ? "syscall" : "call", span, tid,
			    call->start_ns, call->duration_ns);
		if (gp_log_line_mark(log, &line)) {
			gp_json_object(json, "args");
			gp_json_bool(json, "estimated", true);
			gp_json_end(json);
		}
		gp_json_end(json);
	}
}

static void write_span(struct gp_export_job *job, struct gp_json *json,
		       const struct kept_span *kept, uint32_t tid)
{
	const struct gp_result_span *span = kept->span;
	g_autofree char *note = span->calls ? gp_call_log_note(span->calls) : NULL;
	g_autofree char *title = gp_span_title(kept->gate, span);

	begin_slice(json, title, "gate", span, tid, 0, duration_of(span));
	gp_json_object(json, "args");
	gp_trace_span_args(json, kept->gate->result, span);
	gp_json_optional_text(json, "source", span->source);
	gp_json_optional_number(json, "lost", span->calls ? span->calls->lost : 0);
	gp_json_optional_text(json, "reason", note);
	gp_json_end(json);
	gp_json_end(json);
	if (span->calls)
		write_calls(json, span, tid);
	if (note) {
		g_autofree char *warning =
			g_strdup_printf("span %" G_GUINT64_FORMAT ": %s", span->number, note);

		gp_export_warn(job, job->options->input, warning);
	}
}

static int by_thread_and_start(const void *left, const void *right)
{
	const struct gp_result_span *a = ((const struct kept_span *)left)->span;
	const struct gp_result_span *b = ((const struct kept_span *)right)->span;

	return a->tid != b->tid ? GP_COMPARE(a->tid, b->tid) : GP_COMPARE(a->time_ns, b->time_ns);
}

static GArray *kept_spans(const struct gp_result *result, const char *wanted)
{
	GArray *all = GP_ARRAY_OF(struct kept_span);
	const struct gp_row *gate;

	for (size_t i = 0; (gate = gp_result_gate(result, i)); i++) {
		if (wanted && !g_str_equal(wanted, gate->name))
			continue;
		for (unsigned j = 0; j < gate->top->len; j++)
			g_array_append_vals(all, &(struct kept_span){ gate, gate->top->pdata[j] },
					    1);
	}
	g_array_sort(all, by_thread_and_start);
	return all;
}

struct gp_error *gp_trace_kept_spans(struct gp_export_job *job, struct gp_json *json,
				     const struct gp_result *result)
{
	g_autoptr(GArray) all = kept_spans(result, job->options->gate);
	const struct gp_result_span *before = NULL;
	uint32_t spare_tid = FIRST_SPARE_TID;

	if (!all->len)
		return gp_error_new(GP_ERROR_NOT_FOUND,
				    "'gateprof tree --top N --json -o FILE' keeps the longest",
				    "is a result with no spans%s",
				    job->options->gate ? " of that gate" : "");
	if (result->holds_memory)
		gp_output_make_private(job->output);
	json->output = job->output;
	GP_EACH(const struct kept_span, kept, all) {
		const struct gp_result_span *span = kept->span;

		/* Two gates' spans can hold the same calls, which one track cannot show twice. */
		if (before && before->tid == span->tid &&
		    before->time_ns + duration_of(before) > span->time_ns) {
			g_autofree char *name =
				g_strdup_printf("%s in thread %u", kept->gate->name, span->tid);

			gp_trace_name_thread(json, span->pid, spare_tid, name);
			write_span(job, json, kept, spare_tid++);
		} else {
			write_span(job, json, kept, span->tid);
			before = span;
		}
	}
	return NULL;
}
