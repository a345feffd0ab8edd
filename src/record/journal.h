/* The stream of records that makes a recording, on its way to a file, a visitor or both. */
#pragma once

#include "perfdata/tasks.h"
#include "perfdata/writer.h"

#include <gateprof/record.h>

/* Every event has these fields, so that all records of other types end alike. */
#define GP_COMMON_FIELDS                                                                           \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |            \
	 PERF_SAMPLE_CPU)

struct gp_trailer {
	uint32_t pid, tid;
	uint64_t time;
	uint32_t cpu, reserved;
	uint64_t id;
};

static inline const struct gp_trailer *gp_trailer_of(const struct perf_event_header *record)
{
	return (const struct gp_trailer *)((const uint8_t *)record + record->size) - 1;
}

/* How every sample starts. */
struct gp_sample_head {
	struct perf_event_header header;
	uint64_t id, ip;
	uint32_t pid, tid;
	uint64_t time;
};

struct gp_journal {
	struct gp_writer *writer;  /* or NULL */
	struct gp_recording *live; /* or NULL */
	GByteArray *pending;	   /* whole records, not yet passed on */
	GPtrArray *notes;	   /* char * */
	struct gp_tasks *tasks;	   /* the target's maps, as the records so far have told of them */
	GArray *events;
	uint64_t last_id;
	GHashTable *build_ids;	/* of the files that were mapped: GBytes, each a whole record */
	GPtrArray *tracepoints; /* struct gp_tracepoint */
	struct gp_recorder_summary summary;
	uint64_t max_bytes; /* of the file; or 0 */
	bool full;
	struct gp_error *failure; /* the first: the recording cannot go on */
};

struct gp_error *gp_journal_new(const char *path, const struct gp_recording_visitor *visitor,
				struct gp_journal **out);
void gp_journal_free(struct gp_journal *journal);

/* The number of the event with this name and attr, which is added if there is none yet. */
unsigned gp_journal_event(struct gp_journal *journal, const struct perf_event_attr *attr,
			  const char *name);
/* The id that the event started with, and a further one. */
uint64_t gp_journal_id(const struct gp_journal *journal, unsigned event);
uint64_t gp_journal_new_id(struct gp_journal *journal, unsigned event);

/* Append the rest to `pending`, then call gp_journal_end() with what these returned. */
size_t gp_journal_start(struct gp_journal *journal, uint32_t type, uint16_t misc);
size_t gp_journal_start_fact(struct gp_journal *journal, enum gp_fact_kind kind, const void *body,
			     size_t size);
/* With its NUL. Cut short where it would not fit in a record. */
void gp_journal_text(struct gp_journal *journal, const char *text);
/* For a record of one of the kernel's types, which needs a trailer. */
void gp_journal_trailer(struct gp_journal *journal, struct gp_trailer trailer);
void gp_journal_end(struct gp_journal *journal, size_t start);

/* A whole record. It becomes event `id`'s. */
void gp_journal_copy(struct gp_journal *journal, const struct perf_event_header *record,
		     uint64_t id);
void gp_journal_count(struct gp_journal *journal, struct gp_fact_count count);
void gp_journal_feature(struct gp_journal *journal, enum gp_perf_feature feature,
			const GByteArray *section);
/* For the user now, and for the recording's readers. Each is said once. */
void gp_journal_note(struct gp_journal *journal, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Takes the error over, if there is one. */
void gp_journal_fail(struct gp_journal *journal, struct gp_error *error);

/* Passes `pending` on; with `all`, as far as the disk. Every event comes before the first call. */
struct gp_error *gp_journal_flush(struct gp_journal *journal, bool all);
struct gp_error *gp_journal_finish(struct gp_journal *journal);

/* See gp_recorder_save(). */
struct gp_error *gp_journal_save(struct gp_journal *journal, const char *path);

/* In sections.c. */
void gp_journal_describe_machine(struct gp_journal *journal, const char *const *command_line);
struct gp_error *gp_journal_describe_tracepoint(struct gp_journal *journal, const char *name);
void gp_journal_build_id(struct gp_journal *journal, uint16_t mode, const char *path,
			 const uint8_t *id, size_t size);
void gp_journal_list_build_ids(struct gp_journal *journal);
/* Keeps what the sampled code needs to have its names later: see perfdata/kept.h. */
void gp_journal_keep_names(struct gp_journal *journal);
