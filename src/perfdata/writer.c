#include "perfdata/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BUFFER_BYTES (256u << 10)
#define MOST_UNREAD_BYTES (32u << 20)
#define READER_PATIENCE_US 20000
#define FEATURES 256
#define UPDATE_NAME 2 /* of GP_RECORD_EVENT_UPDATE */

struct event {
	struct perf_event_attr attr;
	char *name;
	GArray *ids; /* uint64_t */
};

struct gp_writer {
	char *path, *temporary;
	int fd;
	bool is_file, begun, events_changed, stalled;
	int failure;	      /* errno */
	uint64_t written;     /* before the buffer */
	GByteArray *buffer;   /* what follows it */
	uint64_t finished_at; /* where its last records start; or 0 */
	struct gp_perf_header header;
	GArray *events; /* struct event */
	GByteArray *features[FEATURES];
};

static void event_clear(void *data)
{
	struct event *event = data;

	g_free(event->name);
	g_array_unref(event->ids);
}

/* Stacks and addresses are the target's secrets, so only the file's owner may read it. */
static void open_temporary(struct gp_writer *writer)
{
	writer->temporary = g_strconcat(writer->path, ".XXXXXX", NULL);
	writer->fd = g_mkstemp_full(writer->temporary, O_RDWR | O_CLOEXEC, 0600);
	if (writer->fd >= 0)
		return;
	writer->failure = errno;
	g_clear_pointer(&writer->temporary, g_free);
}

static void close_output(struct gp_writer *writer)
{
	if (writer->fd >= 0)
		close(writer->fd);
	if (writer->temporary)
		g_unlink(writer->temporary);
	writer->fd = -1;
	g_clear_pointer(&writer->temporary, g_free);
}

static struct gp_error *open_path(struct gp_writer *writer)
{
	bool is_stdout = !strcmp(writer->path, "-");
	struct stat status;

	if (is_stdout && isatty(STDOUT_FILENO))
		return gp_error_new(GP_ERROR_USAGE, "pipe it on, or name a file with -o",
				    "a recording is not for a terminal");
	writer->is_file = !is_stdout && (stat(writer->path, &status) || S_ISREG(status.st_mode));
	if (writer->is_file) {
		/* Only a trial: Ctrl-C while the run is being prepared must leave nothing. */
		open_temporary(writer);
		close_output(writer);
	} else {
		writer->fd = is_stdout ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)
				       : open(writer->path, O_WRONLY | O_CLOEXEC);
		writer->failure = writer->fd < 0 ? errno : 0;
	}
	if (!writer->failure)
		return NULL;
	return gp_error_errno(writer->failure, "name another file with -o", "cannot write %s",
			      writer->path);
}

struct gp_error *gp_writer_open(const char *path, struct gp_writer **out)
{
	g_autoptr(gp_writer) writer = g_new0(struct gp_writer, 1);

	writer->path = g_strdup(path);
	writer->fd = -1;
	writer->buffer = g_byte_array_new();
	writer->events = g_array_new(false, false, sizeof(struct event));
	g_array_set_clear_func(writer->events, event_clear);
	GP_TRY(open_path(writer));
	*out = g_steal_pointer(&writer);
	return NULL;
}

void gp_writer_free(struct gp_writer *writer)
{
	if (!writer)
		return;
	close_output(writer);
	for (size_t i = 0; i < FEATURES; i++)
		g_clear_pointer(&writer->features[i], g_byte_array_unref);
	g_array_unref(writer->events);
	g_byte_array_unref(writer->buffer);
	g_free(writer->path);
	g_free(writer);
}

uint64_t gp_writer_bytes(const struct gp_writer *writer)
{
	return writer->written + writer->buffer->len;
}

bool gp_writer_is_file(const struct gp_writer *writer)
{
	return writer->is_file;
}

static void put(struct gp_writer *writer, const void *data, size_t size)
{
	g_byte_array_append(writer->buffer, data, size);
}

static size_t start_record(struct gp_writer *writer, uint32_t type)
{
	struct perf_event_header header = { .type = type };

	put(writer, &header, sizeof(header));
	return writer->buffer->len - sizeof(header);
}

static void pipe_event(struct gp_writer *writer, const struct event *event)
{
	size_t room = (GP_PERF_MAX_RECORD - sizeof(event->attr)) / 8 - 1;
	size_t start = start_record(writer, GP_RECORD_ATTR);

	put(writer, &event->attr, sizeof(event->attr));
	put(writer, event->ids->data, 8 * MIN(event->ids->len, room));
	gp_end_record(writer->buffer, start);

	start = start_record(writer, GP_RECORD_EVENT_UPDATE);
	gp_put64(writer->buffer, UPDATE_NAME);
	gp_put64(writer->buffer, g_array_index(event->ids, uint64_t, 0));
	put(writer, event->name, strlen(event->name) + 1);
	gp_end_record(writer->buffer, start);
}

static void pipe_feature(struct gp_writer *writer, unsigned feature)
{
	static const uint8_t zeros[8];
	const GByteArray *section = writer->features[feature];
	size_t start;

	if (feature == GP_FEATURE_TRACING_DATA) {
		start = start_record(writer, GP_RECORD_TRACING_DATA);
		gp_put32(writer->buffer, (section->len + 7) & ~7u);
		gp_end_record(writer->buffer, start);
		put(writer, section->data, section->len);
		put(writer, zeros, -section->len & 7);
	} else if (feature != GP_FEATURE_BUILD_ID && section->len <= GP_PERF_MAX_RECORD - 16) {
		start = start_record(writer, GP_RECORD_FEATURE);
		gp_put64(writer->buffer, feature);
		put(writer, section->data, section->len);
		gp_end_record(writer->buffer, start);
	}
}

/* The ids, then the attrs that point at them. */
static void put_attrs(struct gp_writer *writer)
{
	struct gp_perf_section ids = { gp_writer_bytes(writer) };
	const struct event *events = (const struct event *)writer->events->data;

	for (unsigned i = 0; i < writer->events->len; i++)
		put(writer, events[i].ids->data, 8ul * events[i].ids->len);
	writer->header.attrs.offset = gp_writer_bytes(writer);
	for (unsigned i = 0; i < writer->events->len; i++) {
		ids.offset += ids.size;
		ids.size = 8ul * events[i].ids->len;
		put(writer, &events[i].attr, sizeof(events[i].attr));
		put(writer, &ids, sizeof(ids));
	}
	writer->header.attrs.size = gp_writer_bytes(writer) - writer->header.attrs.offset;
	writer->events_changed = false;
}

static void begin(struct gp_writer *writer)
{
	struct gp_perf_header *header = &writer->header;

	writer->begun = true;
	header->magic = GP_PERF_MAGIC;
	header->size = writer->is_file ? sizeof(*header) : 16;
	header->attr_size = sizeof(struct perf_event_attr) + sizeof(struct gp_perf_section);
	put(writer, header, header->size);
	if (writer->is_file) {
		put_attrs(writer);
		header->data.offset = gp_writer_bytes(writer);
		memcpy(writer->buffer->data, header, sizeof(*header));
		return;
	}
	for (unsigned i = 0; i < writer->events->len; i++)
		pipe_event(writer, &g_array_index(writer->events, struct event, i));
	for (unsigned i = 0; i < FEATURES; i++)
		if (writer->features[i])
			pipe_feature(writer, i);
}

void gp_writer_add_event(struct gp_writer *writer, const struct perf_event_attr *attr,
			 const char *name, const uint64_t *ids, size_t n_ids)
{
	struct event event = { *attr, g_strdup(name), g_array_new(false, false, 8) };

	g_array_append_vals(event.ids, ids, n_ids);
	g_array_append_val(writer->events, event);
	writer->events_changed = true;
	if (writer->begun && !writer->is_file)
		pipe_event(writer, &event);
}

void gp_writer_add_id(struct gp_writer *writer, unsigned event, uint64_t id)
{
	g_array_append_val(g_array_index(writer->events, struct event, event).ids, id);
	writer->events_changed = true;
}

void gp_writer_set_feature(struct gp_writer *writer, enum gp_perf_feature feature,
			   const GByteArray *section)
{
	if (!writer->features[feature])
		writer->features[feature] = g_byte_array_new();
	g_byte_array_set_size(writer->features[feature], 0);
	g_byte_array_append(writer->features[feature], section->data, section->len);
	if (writer->begun && !writer->is_file)
		pipe_feature(writer, feature);
}

/*
 * How many of `left` bytes to write now. A reader that has paused must not stop the recorder,
 * for the target waits for that at each exec and dlopen.
 */
static size_t wait_for_room(struct gp_writer *writer, size_t left, int64_t deadline_us)
{
	struct pollfd output = { writer->fd, POLLOUT };
	int64_t patience_ms = writer->stalled ? 0 : (deadline_us - g_get_monotonic_time()) / 1000;

	if (writer->is_file || writer->finished_at)
		return left;
	writer->stalled = poll(&output, 1, (int)MAX(patience_ms, 0)) <= 0;
	return writer->stalled ? 0 : MIN(left, PIPE_BUF);
}

static void empty_buffer(struct gp_writer *writer)
{
	int64_t deadline_us = g_get_monotonic_time() + READER_PATIENCE_US;
	GByteArray *buffer = writer->buffer;
	size_t done = 0, size;

	if (writer->fd < 0 && !writer->failure)
		open_temporary(writer);
	while (done < buffer->len && !writer->failure &&
	       (size = wait_for_room(writer, buffer->len - done, deadline_us))) {
		ssize_t count = write(writer->fd, buffer->data + done, size);

		if (count > 0) {
			done += count;
			writer->written += count;
		} else if (!count || errno != EINTR) {
			writer->failure = count ? errno : ENOSPC;
		}
	}
	if (done || writer->failure)
		g_byte_array_remove_range(buffer, 0, writer->failure ? buffer->len : done);
}

bool gp_writer_is_behind(const struct gp_writer *writer)
{
	return writer->buffer->len > MOST_UNREAD_BYTES;
}

void gp_writer_write(struct gp_writer *writer, const void *records, size_t size)
{
	if (!writer->begun)
		begin(writer);
	put(writer, records, size);
	if (writer->buffer->len >= BUFFER_BYTES)
		empty_buffer(writer);
}

struct gp_error *gp_writer_flush(struct gp_writer *writer)
{
	empty_buffer(writer);
	if (!writer->failure)
		return NULL;
	return gp_error_errno(writer->failure,
			      writer->is_file && writer->written && !writer->temporary
				      ? "the recording is cut short, and 'gateprof report' reads "
					"what there is"
				      : NULL,
			      "cannot write %s", writer->path);
}

struct gp_error *gp_writer_publish(struct gp_writer *writer)
{
	g_autofree char *old = g_strconcat(writer->path, ".old", NULL);
	struct stat status;

	GP_TRY(gp_writer_flush(writer));
	if (!writer->temporary)
		return NULL;
	if (stat(writer->path, &status) == 0 && status.st_size && rename(writer->path, old))
		return gp_error_errno(errno, "name another file with -o", "cannot keep %s as %s",
				      writer->path, old);
	if (rename(writer->temporary, writer->path))
		return gp_error_errno(errno, "name another file with -o", "cannot write %s",
				      writer->path);
	g_clear_pointer(&writer->temporary, g_free);
	return NULL;
}

static void describe_events(struct gp_writer *writer)
{
	g_autoptr(GByteArray) section = g_byte_array_new();

	gp_put32(section, writer->events->len);
	gp_put32(section, sizeof(struct perf_event_attr));
	for (unsigned i = 0; i < writer->events->len; i++) {
		const struct event *event = &g_array_index(writer->events, struct event, i);

		g_byte_array_append(section, (const void *)&event->attr, sizeof(event->attr));
		gp_put32(section, event->ids->len);
		gp_put_string(section, event->name);
		g_byte_array_append(section, (const void *)event->ids->data, 8 * event->ids->len);
	}
	gp_writer_set_feature(writer, GP_FEATURE_EVENT_DESC, section);
}

static void put_features(struct gp_writer *writer)
{
	struct gp_perf_section place = { gp_writer_bytes(writer) };

	for (unsigned i = 0; i < FEATURES; i++)
		place.offset += writer->features[i] ? sizeof(place) : 0;
	for (unsigned i = 0; i < FEATURES; i++) {
		if (!writer->features[i])
			continue;
		place.offset += place.size;
		place.size = writer->features[i]->len;
		put(writer, &place, sizeof(place));
		writer->header.features[i / 64] |= 1ull << i % 64;
	}
	for (unsigned i = 0; i < FEATURES; i++)
		if (writer->features[i])
			put(writer, writer->features[i]->data, writer->features[i]->len);
}

struct gp_error *gp_writer_finish(struct gp_writer *writer, const void *records, size_t size)
{
	struct gp_perf_header *header = &writer->header;

	writer->finished_at = gp_writer_bytes(writer);
	gp_writer_write(writer, records, size);

	GP_TRY(gp_writer_flush(writer));
	if (!writer->is_file)
		return NULL;

	uint64_t data_end = writer->written;

	header->data.size = data_end - header->data.offset;
	describe_events(writer);
	put_features(writer);
	if (writer->events_changed)
		put_attrs(writer);
	empty_buffer(writer);
	if (!writer->failure && pwrite(writer->fd, header, sizeof(*header), 0) != sizeof(*header))
		writer->failure = errno;
	/* Without the new header, a reader would take the sections for records. */
	if (writer->failure && ftruncate(writer->fd, (off_t)data_end) == 0)
		writer->written = data_end;
	return gp_writer_flush(writer);
}

struct gp_error *gp_writer_copy(struct gp_writer *writer, const char *path, struct gp_writer **out)
{
	g_autofree void *chunk = g_malloc(BUFFER_BYTES);
	g_autoptr(gp_writer) copy = NULL;

	GP_TRY(gp_writer_flush(writer));
	GP_TRY(gp_writer_open(path, &copy));
	for (unsigned i = 0; i < writer->events->len; i++) {
		const struct event *event = &g_array_index(writer->events, struct event, i);

		gp_writer_add_event(copy, &event->attr, event->name,
				    (const uint64_t *)event->ids->data, event->ids->len);
	}
	for (unsigned i = 0; i < FEATURES; i++)
		if (writer->features[i])
			gp_writer_set_feature(copy, i, writer->features[i]);

	uint64_t end = writer->finished_at ? writer->finished_at : writer->written;

	for (uint64_t at = writer->header.data.offset; at < end; at += BUFFER_BYTES) {
		size_t size = MIN(end - at, BUFFER_BYTES);
		ssize_t got = pread(writer->fd, chunk, size, (off_t)at);

		if (got != (ssize_t)size)
			return gp_error_errno(got < 0 ? errno : EIO, NULL, "cannot read %s back",
					      writer->path);
		gp_writer_write(copy, chunk, size);
	}
	*out = g_steal_pointer(&copy);
	return NULL;
}
