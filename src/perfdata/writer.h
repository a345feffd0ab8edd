/*
 * Writing perf.data: the container, and samples. A regular file can be read at any moment, up to
 * its last whole record. Anything else, such as a pipe, gets perf's pipe format.
 */
#pragma once

#include "base/error.h"
#include "perfdata/format.h"

struct gp_writer;

/* "-" is stdout. A file is written under a temporary name until gp_writer_publish(). */
struct gp_error *gp_writer_open(const char *path, struct gp_writer **out);
/* Removes a file that was never published. */
void gp_writer_free(struct gp_writer *writer);
GP_AUTOPTR(gp_writer)

/* Events are numbered from 0. One that comes after the first record reaches perf only on finish. */
void gp_writer_add_event(struct gp_writer *writer, const struct perf_event_attr *attr,
			 const char *name, const uint64_t *ids, size_t n_ids);
void gp_writer_add_id(struct gp_writer *writer, unsigned event, uint64_t id);
/* Replaces any earlier section of that feature. The writer makes EVENT_DESC itself. */
void gp_writer_set_feature(struct gp_writer *writer, enum gp_perf_feature feature,
			   const GByteArray *section);

/* Buffered. After a failure nothing more is written, and the calls below return it. */
void gp_writer_write(struct gp_writer *writer, const void *records, size_t size);
struct gp_error *gp_writer_flush(struct gp_writer *writer);
/* What a pipe's reader does not take waits in memory. This says that no more should. */
bool gp_writer_is_behind(const struct gp_writer *writer);
/* Gives the file its name. What had that name, if anything worth keeping, becomes NAME.old. */
struct gp_error *gp_writer_publish(struct gp_writer *writer);
/* Writes the last records, and marks the file whole. */
struct gp_error *gp_writer_finish(struct gp_writer *writer, const void *records, size_t size);
/* A new writer with all that a file's has been given, but for what gp_writer_finish() got. */
struct gp_error *gp_writer_copy(struct gp_writer *writer, const char *path, struct gp_writer **out);

uint64_t gp_writer_bytes(const struct gp_writer *writer);
bool gp_writer_is_file(const struct gp_writer *writer);

/* The pieces of perf's sections, in this machine's byte order. */
void gp_put32(GByteArray *out, uint32_t value);
void gp_put64(GByteArray *out, uint64_t value);
/* A 32-bit length, then the text padded with NULs. */
void gp_put_string(GByteArray *out, const char *text);
/* Pads a record that starts at `start` to a multiple of 8 bytes, and sets its header's size. */
void gp_end_record(GByteArray *out, size_t start);

/*
 * Appends a sample with the fields of attr->sample_type, and of its registers only those that the
 * attr names. `sample->read` is copied as it is. Returns where in `out` that went.
 */
size_t gp_put_sample(GByteArray *out, const struct perf_event_attr *attr,
		     const struct gp_perf_sample *sample);
