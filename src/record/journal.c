#include "record/journal.h"

#include "perfdata/live.h"
#include "pmu/tracefs.h"

#include <string.h>

#define BATCH_BYTES (64u << 10)
#define LONGEST_TEXT 4096
#define FEATURE_PART 32768

struct event {
	struct perf_event_attr attr;
	const char *name; /* interned */
	uint64_t id;
};

struct gp_error *gp_journal_new(const char *path, const struct gp_recording_visitor *visitor,
				struct gp_journal **out)
{
	struct gp_writer *writer = NULL;

	if (path)
		GP_TRY(gp_writer_open(path, &writer));

	struct gp_journal *journal = g_new0(struct gp_journal, 1);

	journal->writer = writer;
	journal->live = visitor ? gp_recording_new_live(visitor) : NULL;
	journal->pending = g_byte_array_new();
	journal->notes = g_ptr_array_new_with_free_func(g_free);
	journal->tasks = gp_tasks_new(true);
	journal->events = g_array_new(false, false, sizeof(struct event));
	journal->build_ids = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
						   (GDestroyNotify)g_bytes_unref, NULL);
	journal->tracepoints = g_ptr_array_new_with_free_func((GDestroyNotify)gp_tracepoint_free);
	journal->summary.size = sizeof(journal->summary);
	*out = journal;
	return NULL;
}

void gp_journal_free(struct gp_journal *journal)
{
	if (!journal)
		return;
	gp_writer_free(journal->writer);
	gp_error_free(journal->failure);
	if (journal->live)
		gp_recording_free(journal->live);
	g_byte_array_unref(journal->pending);
	g_ptr_array_unref(journal->notes);
	gp_tasks_free(journal->tasks);
	g_array_unref(journal->events);
	g_hash_table_unref(journal->build_ids);
	g_ptr_array_unref(journal->tracepoints);
	g_free(journal);
}

static void put(struct gp_journal *journal, const void *data, size_t size)
{
	g_byte_array_append(journal->pending, data, size);
}

static void pad(struct gp_journal *journal, size_t count)
{
	static const uint8_t zeros[GP_FACT_MIN_SIZE];

	put(journal, zeros, count);
}

size_t gp_journal_start(struct gp_journal *journal, uint32_t type, uint16_t misc)
{
	struct perf_event_header header = { type, misc };

	put(journal, &header, sizeof(header));
	return journal->pending->len - sizeof(header);
}

size_t gp_journal_start_fact(struct gp_journal *journal, enum gp_fact_kind kind, const void *body,
			     size_t size)
{
	struct gp_fact fact = { { GP_RECORD_EVENT_TYPE }, GP_FACT_MAGIC, kind };
	size_t start = journal->pending->len;

	put(journal, &fact, sizeof(fact));
	put(journal, body, size);
	return start;
}

void gp_journal_text(struct gp_journal *journal, const char *text)
{
	put(journal, text, strnlen(text, LONGEST_TEXT));
	pad(journal, 1);
}

void gp_journal_trailer(struct gp_journal *journal, struct gp_trailer trailer)
{
	pad(journal, -journal->pending->len & 7);
	put(journal, &trailer, sizeof(trailer));
}

void gp_journal_end(struct gp_journal *journal, size_t start)
{
	const struct perf_event_header *header = (const void *)(journal->pending->data + start);
	size_t size = journal->pending->len - start;

	if (header->type == GP_RECORD_EVENT_TYPE && size < GP_FACT_MIN_SIZE)
		pad(journal, GP_FACT_MIN_SIZE - size);
	gp_end_record(journal->pending, start);
}

void gp_journal_copy(struct gp_journal *journal, const struct perf_event_header *record,
		     uint64_t id)
{
	put(journal, record, record->size - sizeof(id));
	put(journal, &id, sizeof(id));
}

static uint64_t announce_id(struct gp_journal *journal, unsigned number)
{
	const struct event *event = &g_array_index(journal->events, struct event, number);
	struct gp_fact_event body = { number, sizeof(event->attr), 1 };
	size_t start = gp_journal_start_fact(journal, GP_FACT_EVENT, &body, sizeof(body));

	put(journal, &event->attr, sizeof(event->attr));
	gp_put64(journal->pending, ++journal->last_id);
	gp_journal_text(journal, event->name);
	gp_journal_end(journal, start);
	return journal->last_id;
}

unsigned gp_journal_event(struct gp_journal *journal, const struct perf_event_attr *attr,
			  const char *name)
{
	struct event event = { *attr, g_intern_string(name), journal->last_id + 1 };

	for (unsigned i = 0; i < journal->events->len; i++) {
		const struct event *known = &g_array_index(journal->events, struct event, i);

		if (known->name == event.name && !memcmp(&known->attr, attr, sizeof(*attr)))
			return i;
	}
	g_array_append_val(journal->events, event);
	announce_id(journal, journal->events->len - 1);
	if (journal->writer)
		gp_writer_add_event(journal->writer, attr, name, &event.id, 1);
	return journal->events->len - 1;
}

uint64_t gp_journal_id(const struct gp_journal *journal, unsigned event)
{
	return g_array_index(journal->events, struct event, event).id;
}

uint64_t gp_journal_new_id(struct gp_journal *journal, unsigned event)
{
	uint64_t id = announce_id(journal, event);

	if (journal->writer)
		gp_writer_add_id(journal->writer, event, id);
	return id;
}

void gp_journal_count(struct gp_journal *journal, struct gp_fact_count count)
{
	gp_journal_end(journal,
		       gp_journal_start_fact(journal, GP_FACT_COUNT, &count, sizeof(count)));
}

void gp_journal_feature(struct gp_journal *journal, enum gp_perf_feature feature,
			const GByteArray *section)
{
	struct gp_fact_feature part = { feature, section->len };

	if (journal->writer)
		gp_writer_set_feature(journal->writer, feature, section);
	for (; part.offset < part.total; part.offset += part.length) {
		part.length = MIN(part.total - part.offset, FEATURE_PART);

		size_t start = gp_journal_start_fact(journal, GP_FACT_FEATURE, &part, sizeof(part));

		put(journal, section->data + part.offset, part.length);
		gp_journal_end(journal, start);
	}
}

void gp_journal_note(struct gp_journal *journal, const char *format, ...)
{
	g_autofree char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	if (g_ptr_array_find_with_equal_func(journal->notes, text, g_str_equal, NULL))
		return;

	size_t start = gp_journal_start_fact(journal, GP_FACT_NOTE, NULL, 0);

	gp_journal_text(journal, text);
	gp_journal_end(journal, start);
	g_ptr_array_add(journal->notes, g_steal_pointer(&text));
}

void gp_journal_fail(struct gp_journal *journal, struct gp_error *error)
{
	if (journal->failure)
		gp_error_free(error);
	else
		journal->failure = error;
}

struct gp_error *gp_journal_flush(struct gp_journal *journal, bool all)
{
	GByteArray *pending = journal->pending;
	struct gp_error *error = NULL;

	if (!all && pending->len < BATCH_BYTES)
		return NULL;

	bool fills = journal->writer && journal->max_bytes && !journal->full &&
		     gp_writer_bytes(journal->writer) + pending->len > journal->max_bytes;

	if (fills)
		gp_journal_note(journal,
				"the file reached its limit of %" G_GUINT64_FORMAT
				" bytes, and holds only the start of the run",
				journal->max_bytes);
	if (journal->live && pending->len)
		error = gp_recording_feed(journal->live, pending->data, pending->len);
	if (journal->writer) {
		if (!journal->full)
			gp_writer_write(journal->writer, pending->data, pending->len);
		journal->full |= fills;
		if (all && !error)
			error = gp_writer_flush(journal->writer);
	}
	g_byte_array_set_size(pending, 0);
	return error;
}

static const struct {
	struct gp_fact fact;
	uint8_t padding[GP_FACT_MIN_SIZE - sizeof(struct gp_fact)];
} end = { { { GP_RECORD_EVENT_TYPE, 0, GP_FACT_MIN_SIZE }, GP_FACT_MAGIC, GP_FACT_END } };

struct gp_error *gp_journal_finish(struct gp_journal *journal)
{
	gp_journal_list_build_ids(journal);
	gp_journal_keep_names(journal);
	GP_TRY(gp_journal_flush(journal, true));
	if (journal->live)
		GP_TRY(gp_recording_feed(journal->live, &end, sizeof(end)));
	return journal->writer ? gp_writer_finish(journal->writer, &end, sizeof(end)) : NULL;
}

struct gp_error *gp_journal_save(struct gp_journal *journal, const char *path)
{
	g_autoptr(gp_writer) copy = NULL;

	gp_journal_list_build_ids(journal);
	gp_journal_keep_names(journal);
	GP_TRY(gp_writer_copy(journal->writer, path, &copy));
	GP_TRY(gp_writer_finish(copy, &end, sizeof(end)));
	return gp_writer_publish(copy);
}
