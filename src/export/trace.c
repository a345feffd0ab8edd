/* Spans on a timeline, in the Trace Event JSON that Perfetto and chrome://tracing open. */
#include "export/export.h"
#include "result/json.h"

#include <inttypes.h>
#include <math.h>

#define REMEDY                                                                                     \
	"a timeline needs a recording with gates, or a file from 'gateprof stat --spans FILE'"

struct slice {
	uint32_t pid, tid;
	uint64_t start_ns, end_ns;
	uint32_t gate;	  /* a recording's, whose name may be known only at its end */
	const char *name; /* as JSON */
	const char *args; /* as JSON */
};

struct timeline {
	struct gp_export_job *job;
	GArray *slices;
	GStringChunk *text;
	GHashTable *threads; /* the tids that have been named */
};

/* Takes the object over. */
static const char *keep_json(struct timeline *timeline, json_object *object, bool shared)
{
	const char *json = json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE);

	json = shared ? g_string_chunk_insert_const(timeline->text, json)
		      : g_string_chunk_insert(timeline->text, json);
	json_object_put(object);
	return json;
}

static json_object *field_json(const struct gp_field *field)
{
	g_autofree char *address = g_strdup_printf("0x%" PRIx64, field->number);

	switch (field->type) {
	case GP_FIELD_TEXT:
		return gp_json_text(field->text);
	case GP_FIELD_ADDRESS:
		return gp_json_text(address);
	case GP_FIELD_SIGNED:
		return json_object_new_int64((int64_t)field->number);
	default:
		return json_object_new_uint64(field->number);
	}
}

static void add_recorded_span(void *context, const struct gp_recorded_span *span)
{
	struct timeline *timeline = context;
	json_object *args = json_object_new_object();
	struct slice slice = { span->pid, span->tid, span->open_ns,
			       MAX(span->open_ns, span->close_ns), span->id.gate };

	gp_json_set(args, "span", json_object_new_uint64(span->id.span));
	if (span->unclosed)
		gp_json_set(args, "unclosed", json_object_new_boolean(true));
	else
		gp_json_set(args, GP_DURATION, json_object_new_uint64(span->duration_ns));
	for (size_t i = 0; i < span->n_shown; i++)
		gp_json_set(args, span->shown[i].name, field_json(&span->shown[i]));
	slice.args = keep_json(timeline, args, false);
	g_array_append_val(timeline->slices, slice);
}

static bool name_thread(void *context, const struct gp_sample *sample)
{
	struct timeline *timeline = context;

	if (sample->comm && g_hash_table_add(timeline->threads, GINT_TO_POINTER(sample->tid)))
		g_string_append_printf(
			timeline->job->text,
			"{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,"
			"\"args\":{\"name\":%s}},\n",
			sample->pid, sample->tid,
			keep_json(timeline, gp_json_text(sample->comm), true));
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
			slice->name = keep_json(timeline,
						gp_json_text(gate && gate->name ? gate->name : "?"),
						true);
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
	struct slice slice;
	json_object *args;
	double duration;

	if (!gate || !json_object_object_get(line, "time"))
		return gp_error_new(GP_ERROR_FORMAT, REMEDY, "is not a list of spans");
	GP_TRY(gp_span_from_json(names, line, &span));
	duration = gp_span_get(span, gp_result_event_index(names, GP_DURATION));
	if (isnan(duration))
		return gp_error_new(GP_ERROR_FORMAT, NULL, "a span has no " GP_DURATION);
	if (timeline->job->options->gate && !g_str_equal(gate, timeline->job->options->gate))
		return NULL;
	args = json_object_get(json_object_object_get(line, "events"));
	gp_json_set(args, "span", json_object_new_uint64(span->number));
	for (unsigned i = 0; i < span->show->len; i++)
		gp_json_set(args, gp_label_at(span->show, i)->name,
			    gp_json_text(gp_label_at(span->show, i)->text));
	/* With the probes' cost taken off, a span could seem to end before those inside it. */
	slice = (struct slice){ span->pid, span->tid, span->time_ns,
				span->end_ns > span->time_ns ? span->end_ns
							     : span->time_ns + (uint64_t)duration };
	slice.name = keep_json(timeline, gp_json_text(gate), true);
	slice.args = keep_json(timeline, args, false);
	g_array_append_val(timeline->slices, slice);
	return NULL;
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

static void append_microseconds(GString *out, const char *key, uint64_t time_ns)
{
	g_string_append_printf(out, ",\"%s\":%" PRIu64 ".%03" PRIu64, key, time_ns / 1000,
			       time_ns % 1000);
}

static void begin_event(GString *out, const struct slice *slice, char phase, uint64_t time_ns)
{
	g_string_append_printf(out,
			       "{\"ph\":\"%c\",\"cat\":\"gate\",\"name\":%s,\"pid\":%u,\"tid\":%u",
			       phase, slice->name, slice->pid, slice->tid);
	append_microseconds(out, "ts", time_ns);
}

/* Viewers drop a slice that crosses another on its thread, so it gets a track of its own. */
static void write_slice(GString *out, const struct slice *slice, bool crosses, unsigned id)
{
	begin_event(out, slice, crosses ? 'b' : 'X', slice->start_ns);
	g_string_append_printf(out, ",\"args\":%s", slice->args);
	if (crosses) {
		g_string_append_printf(out, ",\"id2\":{\"local\":\"0x%x\"}},\n", id);
		begin_event(out, slice, 'e', slice->end_ns);
		g_string_append_printf(out, ",\"id2\":{\"local\":\"0x%x\"}", id);
	} else {
		append_microseconds(out, "dur", slice->end_ns - slice->start_ns);
	}
	g_string_append_c(out, '}');
}

static void write_slices(struct timeline *timeline)
{
	g_autoptr(GPtrArray) open = g_ptr_array_new();

	g_array_sort(timeline->slices, compare_slices);
	for (unsigned i = 0; i < timeline->slices->len; i++) {
		struct slice *slice = &g_array_index(timeline->slices, struct slice, i);
		const struct slice *around = NULL;
		bool crosses;

		while (open->len && !around) {
			around = open->pdata[open->len - 1];
			if (around->tid != slice->tid || around->end_ns <= slice->start_ns) {
				g_ptr_array_remove_index(open, open->len - 1);
				around = NULL;
			}
		}
		crosses = around && around->end_ns < slice->end_ns;
		if (!crosses)
			g_ptr_array_add(open, slice);
		g_string_append(timeline->job->text, i ? ",\n" : "");
		write_slice(timeline->job->text, slice, crosses, i);
		gp_export_flush(timeline->job);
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
	struct timeline timeline = { job, slices, text, threads };

	g_string_append(job->text, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n");
	GP_TRY(read_input(&timeline, job->options->input));
	if (!slices->len)
		return gp_error_new(GP_ERROR_NOT_FOUND, REMEDY, "%s has no spans%s",
				    job->options->input, job->options->gate ? " of that gate" : "");
	write_slices(&timeline);
	g_string_append(job->text, "\n]}\n");
	return NULL;
}
