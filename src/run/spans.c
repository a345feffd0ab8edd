#include "run/spans.h"

#include "base/output.h"
#include "result/call_log.h"
#include "run/collect.h"

enum {
	FLUSH_BYTES = 1 << 16
};

struct gp_span_log {
	const struct gp_plan *plan;
	struct gp_result *legend; /* names the events */
	GHashTable *longest;	  /* gate -> GSequence of struct gp_result_span, shortest first */
	struct gp_output *output;
	GString *lines;
	struct gp_error *failure;
};

struct gp_error *gp_span_log_open(const struct gp_plan *plan, struct gp_span_log **out)
{
	struct gp_output *output = NULL;

	if (!plan->top && !plan->spec->spans_path)
		return NULL;
	if (plan->spec->spans_path)
		GP_TRY(gp_output_open(plan->spec->spans_path, GP_OUTPUT_STREAM, &output));
	*out = g_new(struct gp_span_log, 1);
	**out = (struct gp_span_log){
		.plan = plan,
		.legend = gp_result_for(plan, "", NULL),
		.longest = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_sequence_free),
		.output = output,
		.lines = g_string_new(NULL),
	};
	if (output && (*out)->legend->holds_memory)
		gp_output_make_private(output);
	return NULL;
}

void gp_span_log_free(struct gp_span_log *log)
{
	if (!log)
		return;
	gp_result_free(log->legend);
	g_hash_table_unref(log->longest);
	g_clear_pointer(&log->output, gp_output_free);
	g_string_free(log->lines, TRUE);
	gp_error_free(log->failure);
	g_free(log);
}

static struct gp_result_span *describe(const struct gp_span_log *log,
				       const struct gp_span_record *record)
{
	const struct gp_gate *gate = log->plan->gates->pdata[record->gate];
	struct gp_result_span *span = gp_result_span_new();

	span->number = record->span;
	span->pid = record->pid;
	span->tid = record->tid;
	span->time_ns = record->open_ns;
	span->end_ns = record->close_ns;
	for (unsigned i = 0; i < log->plan->events->len; i++) {
		const struct gp_event *event = log->plan->events->pdata[i];

		if (gate->rules.events >> i & 1 && !event->missing &&
		    record->counts[i] != GP_NOT_MEASURED)
			gp_span_set(span, gp_result_event_index(log->legend, event->name),
				    (double)record->counts[i] * event->scale);
	}
	gp_labels_add_shown(span->show, gate, record->captured);
	return span;
}

static int by_duration(const void *left, const void *right, void *unused)
{
	double a = gp_span_get(left, 0);
	double b = gp_span_get(right, 0);

	return (a > b) - (a < b);
}

/* The gate's longest spans, with room for this one; NULL if it is not among them. */
static GSequence *make_room(struct gp_span_log *log, const struct gp_span_record *record)
{
	GSequence *longest = g_hash_table_lookup(log->longest, GUINT_TO_POINTER(record->gate));
	GSequenceIter *shortest;

	if (!longest) {
		longest = g_sequence_new((GDestroyNotify)gp_result_span_free);
		g_hash_table_insert(log->longest, GUINT_TO_POINTER(record->gate), longest);
	}
	if ((unsigned)g_sequence_get_length(longest) < log->plan->top)
		return longest;
	shortest = g_sequence_get_begin_iter(longest);
	if ((double)record->counts[0] <= gp_span_get(g_sequence_get(shortest), 0))
		return NULL;
	g_sequence_remove(shortest);
	return longest;
}

void gp_span_log_add(struct gp_span_log *log, const struct gp_span_record *record)
{
	g_autoptr(gp_result_span) span = NULL;
	GSequence *longest;

	if (!log || record->outcome != GP_SPAN_CLOSED || record->gate >= log->plan->gates->len)
		return;
	longest = log->plan->top ? make_room(log, record) : NULL;
	if (longest || log->output)
		span = describe(log, record);
	if (log->output) {
		const struct gp_gate *gate = log->plan->gates->pdata[record->gate];

		gp_span_append_json(log->lines, log->legend, gate->name, span);
		if (log->lines->len > FLUSH_BYTES)
			gp_span_log_flush(log);
	}
	if (!longest)
		return;
	span->calls = gp_call_log_ref(record->calls);
	g_sequence_insert_sorted(longest, g_steal_pointer(&span), by_duration, NULL);
}

static void commit(struct gp_span_log *log)
{
	if (!log->failure) {
		gp_output_drain(log->output, log->lines);
		log->failure = gp_output_commit(log->output);
	}
	g_string_truncate(log->lines, 0);
}

void gp_span_log_flush(struct gp_span_log *log)
{
	if (log && log->lines->len)
		commit(log);
}

struct gp_error *gp_span_log_finish(struct gp_span_log *log)
{
	if (!log || !log->output)
		return NULL;
	commit(log);
	return g_steal_pointer(&log->failure);
}

static void copy_into(void *pointer, void *row)
{
	const struct gp_result_span *span = pointer;
	struct gp_result_span *copy = gp_result_span_new();

	copy->number = span->number;
	copy->pid = span->pid;
	copy->tid = span->tid;
	copy->time_ns = span->time_ns;
	copy->end_ns = span->end_ns;
	copy->calls = gp_call_log_ref(span->calls);
	g_array_append_vals(copy->counts, span->counts->data, span->counts->len);
	for (unsigned i = 0; i < span->show->len; i++) {
		const struct gp_label *label = &g_array_index(span->show, struct gp_label, i);

		gp_labels_add(copy->show, label->name, label->text);
	}
	g_ptr_array_add(((struct gp_row *)row)->top, copy);
}

void gp_span_log_top(const struct gp_span_log *log, unsigned gate, struct gp_row *row)
{
	GSequence *longest = log ? g_hash_table_lookup(log->longest, GUINT_TO_POINTER(gate)) : NULL;

	if (longest)
		g_sequence_foreach(longest, copy_into, row);
}
