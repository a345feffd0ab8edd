/* Spans on a timeline, in the Trace Event JSON that Perfetto and chrome://tracing open. */
#include "export/trace_events.h"
#include "result/json_read.h"

#include <inttypes.h>
#include <math.h>

#define REMEDY                                                                                     \
	"a timeline needs a recording with gates, a result with --top, or a file from "            \
	"'gateprof stat --spans FILE'"

struct slice {
	uint32_t pid, tid;
	uint64_t start_ns, end_ns;
	uint32_t gate; /* a recording's, whose name may be known only at its end */
	const char *name;
	const char *args; /* as JSON */
};

struct timeline {
	struct gp_export_job *job;
	struct gp_json json;
	struct gp_json args; /* those of the slice that is being read */
	GArray *slices;
	GStringChunk *text;
	GHashTable *threads; /* the tids that have been named */
	bool is_result;	     /* whose slices are written already */
};

/* Closes the object in `timeline->args`, and makes it the slice's. */
static void add_slice(struct timeline *timeline, struct slice slice)
{
	gp_json_end(&timeline->args);
	slice.args = g_string_chunk_insert(timeline->text, g_strchomp(timeline->args.out->str));
	g_string_truncate(timeline->args.out, 0);
	g_array_append_val(timeline->slices, slice);
}

static void add_recorded_span(void *context, const struct gp_recorded_span *span)
{
	struct timeline *timeline = context;
	struct gp_json *args = &timeline->args;

	gp_json_object(args, NULL);
	gp_json_unsigned(args, "span", span->id.span);
	if (span->unclosed)
		gp_json_bool(args, "unclosed", true);
	else
		gp_json_unsigned(args, GP_DURATION, span->duration_ns);
	if (span->n_shown)
		gp_output_make_private(timeline->job->output);
	for (size_t i = 0; i < span->n_shown; i++)
		gp_json_field(args, &span->shown[i]);
	add_slice(timeline, (struct slice){ span->pid, span->tid, span->open_ns,
					    MAX(span->open_ns, span->close_ns), span->id.gate });
}

static bool name_thread(void *context, const struct gp_sample *sample)
{
	struct timeline *timeline = context;

	if (sample->comm && g_hash_table_add(timeline->threads, GINT_TO_POINTER(sample->tid)))
		gp_trace_name_thread(&timeline->json, sample->pid, sample->tid, sample->comm);
	return true;
}

static void warn_of_unsampled(const struct timeline *timeline, const struct gp_recording *recording,
			      uint32_t wanted)
{
	const struct gp_recording_gate *gate;
	g_autofree char *warning = NULL;
	uint64_t spans = 0;

	for (uint32_t i = 0; (gate = gp_recording_gate(recording, i)); i++)
		if (wanted == GP_ANY_GATE || wanted == i)
			spans += gate->spans + gate->unclosed;
	if (spans <= timeline->slices->len)
		return;
	warning = g_strdup_printf("it holds the %u of its %" PRIu64
				  " spans that have samples; 'stat --spans' keeps them all",
				  timeline->slices->len, spans);
	gp_export_warn(timeline->job, timeline->job->options->input, warning);
}

static struct gp_error *read_recording(struct timeline *timeline, struct gp_recording *recording)
{
	const struct gp_export_options *options = timeline->job->options;
	const struct gp_recording_visitor visitor = { sizeof(visitor), timeline, name_thread,
						      add_recorded_span };
	uint32_t wanted = GP_ANY_GATE;
	const char *warning;

	GP_TRY(gp_recording_read(recording, &visitor));
	if (options->gate)
		GP_TRY(gp_recording_find_gate(recording, options->gate, &wanted));
	for (unsigned i = timeline->slices->len; i-- > 0;) {
		struct slice *slice = &g_array_index(timeline->slices, struct slice, i);
		const struct gp_recording_gate *gate = gp_recording_gate(recording, slice->gate);

		if (options->gate && slice->gate != wanted)
			g_array_remove_index_fast(timeline->slices, i);
		else
			slice->name = g_string_chunk_insert_const(
				timeline->text, gate && gate->name ? gate->name : "?");
	}
	for (size_t i = 0; (warning = gp_recording_warning(recording, i)); i++)
		gp_export_warn(timeline->job, options->input, warning);
	warn_of_unsampled(timeline, recording, wanted);
	return NULL;
}

static struct gp_error *add_span_line(struct timeline *timeline, struct gp_result *names,
				      json_object *line)
{
	const char *gate = gp_json_string(line, "gate");
	g_autoptr(gp_result_span) span = NULL;
	struct gp_json *args = &timeline->args;
	uint64_t end_ns;
	double duration;

	if (!gate || !json_object_object_get(line, "time"))
		return gp_error_new(GP_ERROR_FORMAT, REMEDY, "is not a list of spans");
	GP_TRY(gp_span_from_json(names, line, &span));
	duration = gp_span_get(span, gp_result_event_index(names, GP_DURATION));
	if (isnan(duration))
		return gp_error_new(GP_ERROR_FORMAT, NULL, "a span has no " GP_DURATION);
	if (timeline->job->options->gate && !g_str_equal(gate, timeline->job->options->gate))
		return NULL;
	gp_json_object(args, NULL);
	gp_trace_span_args(args, names, span);
	if (span->show->len)
		gp_output_make_private(timeline->job->output);
	/* With the probes' cost taken off, a span could seem to end before those inside it. */
	end_ns = span->end_ns > span->time_ns ? span->end_ns : span->time_ns + (uint64_t)duration;
	add_slice(timeline,
		  (struct slice){ span->pid, span->tid, span->time_ns, end_ns,
				  .name = g_string_chunk_insert_const(timeline->text, gate) });
	return NULL;
}

static struct gp_error *write_result(struct timeline *timeline, struct gp_json_file *file,
				     json_object *document)
{
	g_autoptr(gp_result) result = NULL;

	timeline->is_result = true;
	GP_TRY(gp_result_from_json(file, document, &result));
	return gp_trace_kept_spans(timeline->job, &timeline->json, result);
}

static struct gp_error *read_span_lines(struct timeline *timeline, const char *path)
{
	g_autoptr(gp_json_file) file = NULL;
	g_autoptr(gp_result) names = gp_result_blank();

	GP_TRY(gp_json_file_open(path, &file));
	for (;;) {
		g_autoptr(json_object) line = NULL;
		bool cut;

		GP_TRY(gp_json_file_next(file, &line, &cut));
		if (cut)
			gp_export_warn(timeline->job, path,
				       "its last line is cut short, and left out");
		if (!line)
			return NULL;
		if (!timeline->slices->len && json_object_object_get(line, "schema"))
			return write_result(timeline, file, line);
		GP_TRY(add_span_line(timeline, names, line));
	}
}

/* By thread and start, and the outer of two before the inner. */
static int compare_slices(const void *left, const void *right)
{
	const struct slice *a = left;
	const struct slice *b = right;

	if (a->tid != b->tid)
		return a->tid < b->tid ? -1 : 1;
	if (a->start_ns != b->start_ns)
		return a->start_ns < b->start_ns ? -1 : 1;
	return (a->end_ns < b->end_ns) - (a->end_ns > b->end_ns);
}

/* "X" is a whole slice. "b" and "e" are the ends of one that has the track `id` to itself. */
static void write_event(struct gp_json *json, const struct slice *slice, const char *phase,
			unsigned id)
{
	gp_trace_begin_event(json, phase, slice->name, slice->pid, slice->tid);
	gp_json_text(json, "cat", "gate");
	gp_trace_microseconds(json, "ts", *phase == 'e' ? slice->end_ns : slice->start_ns);
	if (*phase != 'e')
		gp_json_raw(json, "args", slice->args);
	if (*phase == 'X') {
		gp_trace_microseconds(json, "dur", slice->end_ns - slice->start_ns);
	} else {
		gp_json_object(json, "id2");
		gp_json_hex(json, "local", id);
		gp_json_end(json);
	}
	gp_json_end(json);
}

static void write_slices(struct timeline *timeline)
{
	g_autoptr(GPtrArray) open = g_ptr_array_new();

	g_array_sort(timeline->slices, compare_slices);
	for (unsigned i = 0; i < timeline->slices->len; i++) {
		struct slice *slice = &g_array_index(timeline->slices, struct slice, i);
		const struct slice *around = NULL;

		while (open->len && !around) {
			around = open->pdata[open->len - 1];
			if (around->tid != slice->tid || around->end_ns <= slice->start_ns) {
				g_ptr_array_remove_index(open, open->len - 1);
				around = NULL;
			}
		}
		/* Viewers drop a slice that crosses another on its thread's track. */
		if (around && around->end_ns < slice->end_ns) {
			write_event(&timeline->json, slice, "b", i);
			write_event(&timeline->json, slice, "e", i);
		} else {
			g_ptr_array_add(open, slice);
			write_event(&timeline->json, slice, "X", i);
		}
	}
}

static struct gp_error *read_input(struct timeline *timeline, const char *path)
{
	struct gp_recording *recording = NULL;
	struct gp_error *error;

	if (!gp_is_recording(path)) {
		error = read_span_lines(timeline, path);
		return error ? gp_error_prefix(error, "%s", path) : NULL;
	}
	GP_TRY(gp_recording_open(path, &recording));
	error = read_recording(timeline, recording);
	gp_recording_free(recording);
	return error;
}

struct gp_error *gp_export_trace(struct gp_export_job *job)
{
	g_autoptr(GArray) slices = g_array_new(FALSE, FALSE, sizeof(struct slice));
	g_autoptr(GStringChunk) text = g_string_chunk_new(65536);
	g_autoptr(GHashTable) threads = g_hash_table_new(NULL, NULL);
	g_autoptr(GString) args = g_string_new(NULL);
	struct timeline timeline = { job,      { job->text, .layout = GP_JSON_INDENTED },
				     { args }, slices,
				     text,     threads };

	gp_json_object(&timeline.json, NULL);
	gp_json_text(&timeline.json, "displayTimeUnit", "ns");
	gp_json_array(&timeline.json, "traceEvents");
	GP_TRY(read_input(&timeline, job->options->input));
	if (!slices->len && !timeline.is_result)
		return gp_error_new(GP_ERROR_NOT_FOUND, REMEDY, "%s has no spans%s",
				    job->options->input, job->options->gate ? " of that gate" : "");
	/* Nothing is written until the input has proved good. */
	timeline.json.output = job->output;
	write_slices(&timeline);
	gp_json_end(&timeline.json);
	gp_json_end(&timeline.json);
	return NULL;
}
