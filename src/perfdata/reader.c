/*
 * Opens a recording, and sends each of its records where it belongs.
 *
 *	stream.c -> reader.c -> order.c -> visit.c -> the visitor
 *	                |                     |
 *	      metadata.c, facts.c          tasks.c, stack.c
 */
#include "perfdata/live.h"

#include "base/text.h"
#include "perfdata/visit.h"
#include "perfdata/warnings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define PROGRESS_RECORDS 4096

struct gp_recording {
	char *path;
	struct gp_recording_info info;
	struct gp_recording_visitor visitor;
	struct gp_metadata metadata;
	struct gp_header_layout layout;
	struct gp_facts *facts;
	struct gp_tasks *tasks;
	struct gp_trace *trace;
	struct gp_walk *walk;
	struct gp_order *order; /* NULL when live */

	GArray *sources;		/* struct source */
	GByteArray *tag;		/* the body of the last record, if it was a tag */
	struct gp_raw_record held_back; /* the first sample, which opening stopped at */
	bool was_read;
	struct gp_error *failure;
	GPtrArray *warnings;
};

/* `perf record --threads` writes a directory, with a stream of records for each of its threads. */
struct source {
	struct gp_stream *stream;
	uint64_t time; /* of its last record */
};

static void clear_source(void *source)
{
	gp_stream_free(((struct source *)source)->stream);
}

static struct gp_recording *new_recording(const char *path, bool live)
{
	struct gp_recording *recording = g_new0(struct gp_recording, 1);

	recording->path = g_strdup(path);
	recording->tasks = gp_tasks_new(live);
	gp_metadata_init(&recording->metadata, &recording->info, gp_tasks_images(recording->tasks));
	recording->facts = gp_facts_new(&recording->metadata);
	recording->trace = gp_trace_new(&recording->metadata);
	recording->walk = gp_walk_new(&recording->metadata, recording->facts, recording->tasks,
				      recording->trace, &recording->visitor);
	recording->tag = g_byte_array_new();
	recording->sources = g_array_new(FALSE, FALSE, sizeof(struct source));
	g_array_set_clear_func(recording->sources, clear_source);
	recording->warnings = g_ptr_array_new_with_free_func(g_free);
	return recording;
}

void gp_recording_free(struct gp_recording *recording)
{
	if (!recording)
		return;
	gp_walk_free(recording->walk);
	gp_trace_free(recording->trace);
	g_ptr_array_unref(recording->warnings);
	g_array_unref(recording->sources);
	gp_error_free(recording->failure);
	gp_order_free(recording->order);
	g_byte_array_unref(recording->tag);
	gp_facts_free(recording->facts);
	gp_metadata_clear(&recording->metadata);
	gp_tasks_free(recording->tasks);
	g_free(recording->path);
	g_free(recording);
}

static struct gp_file_event *event_of(struct gp_recording *recording,
				      const struct gp_raw_record *record)
{
	const struct gp_metadata *metadata = &recording->metadata;
	struct gp_file_event *first = gp_metadata_event(metadata, 0), *event;
	uint64_t id;

	if (metadata->events->len <= 1 ||
	    !gp_perf_record_id(&first->attr, record->data, record->size, metadata->swap, &id))
		return first;
	event = gp_metadata_event_by_id(metadata, id);
	/* Records that the recorder made up have an id of 0, or none that can be trusted. */
	return event || (id && record->type == PERF_RECORD_SAMPLE) ? event : first;
}

/* 0 where the record has none, or the others have none to compare it with. */
static uint64_t time_of(const struct gp_raw_record *record, const struct perf_event_attr *attr,
			bool swap)
{
	struct gp_cursor in = gp_raw_record_body(record, swap);
	struct gp_perf_sample trailer;

	if (!(attr->sample_type & PERF_SAMPLE_TIME) || !attr->sample_id_all)
		return 0;
	if (record->type != PERF_RECORD_SAMPLE)
		return gp_perf_trailer_parse(attr, record->data, record->size, swap, &trailer)
			       ? trailer.time
			       : 0;
	gp_cursor_words(&in, !!(attr->sample_type & PERF_SAMPLE_IDENTIFIER) +
				     !!(attr->sample_type & PERF_SAMPLE_IP) +
				     !!(attr->sample_type & PERF_SAMPLE_TID));
	return gp_cursor_u64(&in);
}

static void put_in_order(struct gp_recording *recording, uint64_t time,
			 const struct gp_ordered *item)
{
	if (recording->order && time != 0 && time != UINT64_MAX)
		gp_order_add(recording->order, time, item);
	else
		gp_walk_record(recording->walk, item);
}

/* Returns its time. */
static uint64_t take_kernel_record(struct gp_recording *recording,
				   const struct gp_raw_record *record)
{
	const struct gp_file_event *event = event_of(recording, record);
	const GByteArray *tag = recording->tag;
	bool swap = recording->metadata.swap, is_sample = record->type == PERF_RECORD_SAMPLE;
	struct gp_ordered item = {
		.record = *record,
		.event = event ? event->index : 0,
		.tag = gp_cursor(tag->data, is_sample ? tag->len : 0, swap),
	};
	uint64_t time = event ? time_of(record, &event->attr, swap) : 0;

	if (is_sample && !event)
		recording->info.bad_records++;
	else
		put_in_order(recording, time, &item);
	return time;
}

static void take_fact(struct gp_recording *recording, uint32_t kind, struct gp_cursor body)
{
	struct gp_cursor begin = body;
	uint32_t version = kind == GP_FACT_BEGIN ? gp_cursor_u32(&begin) : 0;

	if (version > GP_FORMAT_VERSION && !recording->failure)
		recording->failure = gp_error_new(
			GP_ERROR_FORMAT, "use the gateprof that recorded it, or 'perf report'",
			"it is in format %u, and this gateprof reads formats up to %d", version,
			GP_FORMAT_VERSION);
	if (kind == GP_FACT_TAG)
		g_byte_array_append(g_byte_array_set_size(recording->tag, 0), body.at,
				    (guint)gp_cursor_left(&body));
	else
		recording->info.bad_records += !gp_facts_take(recording->facts, kind, body);
}

static bool is_known(uint32_t type)
{
	return (type >= PERF_RECORD_MMAP && type <= GP_RECORD_CALLCHAIN_DEFERRED) ||
	       (type >= GP_RECORD_ATTR && type <= GP_RECORD_LAST_KNOWN);
}

/* Returns its time, or 0. */
static uint64_t take_record(struct gp_recording *recording, const struct gp_raw_record *record)
{
	struct gp_cursor body;
	uint32_t fact = gp_fact_open(record, recording->metadata.swap, &body);
	uint64_t time = 0;

	if (fact == GP_FACT_SPAN)
		put_in_order(recording, gp_fact_span_time(body), &(struct gp_ordered){ *record });
	else if (fact)
		take_fact(recording, fact, body);
	else if (!is_known(record->type))
		recording->info.unknown_records++;
	else if (record->type < GP_RECORD_ATTR)
		time = take_kernel_record(recording, record);
	else if (record->type == GP_RECORD_AUXTRACE || record->type == GP_RECORD_AUXTRACE_INFO ||
		 record->type == GP_RECORD_TIME_CONV)
		gp_trace_take(recording->trace, record, recording->order);
	else if (record->type != GP_RECORD_FINISHED_ROUND)
		recording->info.bad_records +=
			!gp_metadata_take_record(&recording->metadata, record);
	else if (recording->order && recording->sources->len == 1)
		gp_order_end_round(recording->order);
	if (fact != GP_FACT_TAG)
		recording->tag->len = 0;
	return time;
}

static struct source *source_at(const struct gp_recording *recording, size_t index)
{
	return &g_array_index(recording->sources, struct source, index);
}

static void add_source(struct gp_recording *recording, struct gp_input *input, uint64_t end)
{
	struct source source = { gp_stream_new(input, end, recording->metadata.swap) };

	g_array_append_val(recording->sources, source);
}

static void add_thread_files(struct gp_recording *recording, const char *header_path)
{
	for (unsigned i = 0;; i++) {
		g_autofree char *path = g_strdup_printf("%s.%u", header_path, i);
		int fd = open(path, O_RDONLY | O_CLOEXEC);

		if (fd < 0)
			return;
		add_source(recording, gp_input_new(fd), UINT64_MAX);
	}
}

/* Reads up to the first record that a visitor would see, so that events and gates have names. */
static void read_prelude(struct gp_recording *recording)
{
	struct gp_raw_record record;
	struct gp_cursor body;

	while (!recording->failure && gp_stream_next(source_at(recording, 0)->stream, &record)) {
		if (record.type == PERF_RECORD_SAMPLE || record.type == GP_RECORD_AUXTRACE ||
		    gp_fact_open(&record, recording->metadata.swap, &body) == GP_FACT_SPAN) {
			recording->held_back = record;
			return;
		}
		take_record(recording, &record);
	}
}

static struct gp_error *open_input(const char *path, struct gp_input **input)
{
	bool is_stdin = g_str_equal(path, "-");
	int fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
			  : open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return gp_error_errno(
			errno,
			errno == ENOENT
				? "make a recording with 'gateprof record', or name one with -i"
				: NULL,
			"cannot open %s", path);
	*input = gp_input_new(fd);
	if (isatty(fd))
		return gp_error_new(GP_ERROR_USAGE, "pipe a recording in, or name one with -i",
				    "%s is a terminal", is_stdin ? "standard input" : path);
	return NULL;
}

static struct gp_error *start(struct gp_recording *recording, struct gp_input **input,
			      const char *path)
{
	GP_TRY(gp_header_read(*input, &recording->metadata, &recording->layout));
	gp_images_origin(recording->metadata.images)->written = (*input)->modified;
	recording->order = gp_order_new(recording->metadata.swap, gp_walk_record, recording->walk);
	add_source(recording, g_steal_pointer(input), recording->layout.data_end);
	if (recording->metadata.is_directory)
		add_thread_files(recording, path);
	read_prelude(recording);
	if (recording->failure)
		return g_steal_pointer(&recording->failure);
	if (recording->info.n_events == 0)
		return gp_error_new(GP_ERROR_FORMAT, "copy it again, or record again",
				    "the file is cut short or damaged: it describes no event");
	if (recording->metadata.is_stat)
		return gp_error_new(GP_ERROR_FORMAT, "read it with 'perf stat report'",
				    "it holds the counts of 'perf stat record', and no samples");
	return NULL;
}

struct gp_error *gp_recording_open(const char *path, struct gp_recording **out)
{
	bool is_stdin = g_str_equal(path, "-");
	g_autofree char *file = !is_stdin && g_file_test(path, G_FILE_TEST_IS_DIR)
					? g_build_filename(path, "data", NULL)
					: g_strdup(path);
	g_autoptr(gp_recording) recording =
		new_recording(is_stdin ? "standard input" : path, false);
	g_autoptr(gp_input) input = NULL;
	struct gp_error *error;

	if (!g_str_equal(file, path) && !g_file_test(file, G_FILE_TEST_IS_REGULAR))
		return gp_error_new(
			GP_ERROR_USAGE, "name the recording itself",
			"%s is a directory, and not one that 'perf record --threads' wrote", path);
	GP_TRY(open_input(file, &input));
	error = start(recording, &input, file);
	if (error)
		return gp_error_prefix(error, "%s", recording->path);
	*out = g_steal_pointer(&recording);
	return NULL;
}

/* The one that is furthest behind, so that little has to wait for its turn. */
static struct source *next_source(const struct gp_recording *recording)
{
	struct source *next = NULL;

	for (size_t i = 0; i < recording->sources->len; i++) {
		struct source *source = source_at(recording, i);

		if (gp_stream_state(source->stream) == GP_STREAM_OPEN &&
		    (!next || source->time < next->time))
			next = source;
	}
	return next;
}

static void show_progress(const struct gp_recording *recording)
{
	uint64_t bytes = 0, total = 0;

	for (size_t i = 0; i < recording->sources->len; i++) {
		bytes += gp_stream_input(source_at(recording, i)->stream)->position;
		total += gp_stream_input(source_at(recording, i)->stream)->size;
	}
	recording->visitor.progress(recording->visitor.context, bytes, total);
}

/* How the recording falls short of its end, as a sentence; or NULL. */
static char *describe_cut(const struct gp_recording *recording)
{
	for (size_t i = 0; i < recording->sources->len; i++) {
		const struct gp_stream *stream = source_at(recording, i)->stream;
		uint64_t position = gp_stream_input(stream)->position;

		if (gp_stream_state(stream) == GP_STREAM_DAMAGED)
			return g_strdup_printf(
				"%s is damaged or cut short at byte %" PRIu64
				"; it was read up to the last whole record before that",
				recording->path, position);
		if (gp_stream_state(stream) == GP_STREAM_CUT)
			return g_strdup_printf("%s is cut short; it was read up to its last whole "
					       "record, which ends at byte %" PRIu64,
					       recording->path, position);
	}
	if (recording->layout.unfinished || gp_facts_are_cut_short(recording->facts))
		return g_strdup_printf(
			"%s is cut short: its recorder was killed, ran out of disk or "
			"still runs; it was read up to its last whole record",
			recording->path);
	if (recording->layout.lacks_features)
		return g_strdup_printf(
			"%s is cut short after its last sample: event names and build "
			"ids may be missing",
			recording->path);
	return NULL;
}

static struct gp_error *finish(struct gp_recording *recording)
{
	g_autofree char *cut = gp_walk_stopped(recording->walk) ? NULL : describe_cut(recording);

	gp_order_drain(recording->order);
	gp_walk_finish(recording->walk);
	gp_facts_settle(recording->facts);
	recording->info.cut_short = cut;
	if (cut)
		g_ptr_array_add(recording->warnings, g_steal_pointer(&cut));
	gp_warn_of_losses(&recording->metadata, gp_trace_skipped(recording->trace),
			  recording->warnings);
	gp_tasks_advise(recording->tasks, recording->warnings);
	for (size_t i = 0; i < recording->sources->len; i++) {
		int failure = gp_stream_input(source_at(recording, i)->stream)->failure;

		if (failure)
			return gp_error_errno(failure, NULL, "cannot read %s", recording->path);
	}
	return g_steal_pointer(&recording->failure);
}

static void set_visitor(struct gp_recording *recording, const struct gp_recording_visitor *visitor)
{
	if (visitor)
		memcpy(&recording->visitor, visitor, MIN(visitor->size, sizeof(*visitor)));
}

static bool samples_kernel(const struct gp_recording *recording)
{
	for (uint32_t i = 0; i < recording->info.n_events; i++)
		if (!gp_metadata_event(&recording->metadata, i)->attr.exclude_kernel)
			return true;
	return false;
}

struct gp_error *gp_recording_read(struct gp_recording *recording,
				   const struct gp_recording_visitor *visitor)
{
	struct gp_raw_record record;
	struct source *source;

	if (recording->was_read || !recording->order)
		return gp_error_new(GP_ERROR_USAGE, "open it again", "%s has been read already",
				    recording->path);
	recording->was_read = true;
	set_visitor(recording, visitor);
	if (recording->visitor.needs_source)
		gp_images_expect_source(recording->metadata.images);
	if (recording->visitor.sample && samples_kernel(recording))
		gp_images_expect_kernel(recording->metadata.images);
	if (recording->held_back.data)
		take_record(recording, &recording->held_back);
	for (uint64_t count = 1; !gp_walk_stopped(recording->walk) && !recording->failure &&
				 (source = next_source(recording));
	     count++) {
		if (gp_stream_next(source->stream, &record))
			source->time = take_record(recording, &record);
		if (count % PROGRESS_RECORDS == 0 && recording->visitor.progress)
			show_progress(recording);
	}
	return finish(recording);
}

struct gp_recording *gp_recording_new_live(const struct gp_recording_visitor *visitor)
{
	struct gp_recording *recording = new_recording("the recording", true);

	set_visitor(recording, visitor);
	return recording;
}

struct gp_error *gp_recording_feed(struct gp_recording *recording, const void *records, size_t size)
{
	struct gp_cursor in = gp_cursor(records, size, false);

	while (gp_cursor_left(&in) >= sizeof(struct perf_event_header) && !recording->failure) {
		struct gp_raw_record record = gp_raw_record(in.at, false);

		if (record.size < sizeof(struct perf_event_header) ||
		    record.size > gp_cursor_left(&in))
			break;
		gp_cursor_take(&in, record.size);
		take_record(recording, &record);
	}
	if (gp_cursor_left(&in) > 0 && !recording->failure)
		return gp_error_new(GP_ERROR_FORMAT, NULL,
				    "a live recording was fed part of a record");
	return g_steal_pointer(&recording->failure);
}

const struct gp_recording_info *gp_recording_info(const struct gp_recording *recording)
{
	return &recording->info;
}

const struct gp_recording_event *gp_recording_event(const struct gp_recording *recording,
						    uint32_t event)
{
	const struct gp_file_event *found = gp_metadata_event(&recording->metadata, event);

	return found ? &found->info : NULL;
}

const struct gp_recording_gate *gp_recording_gate(const struct gp_recording *recording,
						  uint32_t gate)
{
	static const struct gp_recording_gate unused;
	const struct gp_recording_gate *found = gp_facts_gate(recording->facts, gate);

	return found || gate >= recording->info.n_gates ? found : &unused;
}

bool gp_recording_counted(const struct gp_recording *recording, uint32_t event, uint32_t gate,
			  uint64_t *count, bool *comparable)
{
	const struct gp_fact_count *found =
		gp_facts_count(recording->facts, GP_COUNT_EXACT, gate, event);

	if (!found)
		return false;
	*count = found->value;
	*comparable = !(found->flags & GP_COUNT_PARTIAL) && !recording->info.cut_short;
	return true;
}

const char *gp_recording_warning(const struct gp_recording *recording, size_t index)
{
	const GPtrArray *lists[] = { recording->warnings, gp_facts_notes(recording->facts),
				     gp_images_warnings(recording->metadata.images) };

	for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
		if (index < lists[i]->len)
			return lists[i]->pdata[index];
		index -= lists[i]->len;
	}
	return NULL;
}

struct gp_error *gp_recording_find_gate(const struct gp_recording *recording, const char *name,
					uint32_t *gate)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(name);
	g_autoptr(GString) names = g_string_new(NULL);
	g_autofree char *hint = NULL;

	for (*gate = 0; *gate < recording->info.n_gates; ++*gate) {
		const char *known = gp_recording_gate(recording, *gate)->name;

		if (!known)
			continue;
		if (g_str_equal(known, name))
			return NULL;
		gp_nearest_offer(nearest, known, NULL);
		if (names->len < 200)
			g_string_append_printf(names, "%s'%s'",
					       names->len ? ", " : "its gates include ", known);
	}
	hint = gp_nearest_hint(nearest);
	if (names->len == 0)
		g_string_assign(names, "it has no gates: make one with 'gateprof record --in'");
	return gp_error_new(GP_ERROR_NOT_FOUND, hint ? hint : names->str, "%s has no gate '%s'",
			    recording->path, name);
}
