/*
 * The inside of a recording that is being read.
 *
 *	stream.c -> reader.c -> order.c -> visit.c -> the visitor
 *	                |                     |
 *	      metadata.c, facts.c          tasks.c, stack.c
 */
#pragma once

#include "perfdata/fields.h"
#include "perfdata/live.h"
#include "perfdata/metadata.h"
#include "perfdata/order.h"
#include "perfdata/payload.h"
#include "perfdata/tasks.h"

#define GP_MAX_FILE_GATES 65536
#define GP_MAX_FRAMES 2048    /* in one stack, inlined ones included */
#define GP_MAX_TAG_ITEMS 4096 /* more than fit in a record */

/* What gateprof's own records have said so far. */
struct gp_facts {
	bool begun, ended;
	GPtrArray *gates;   /* struct gp_recording_gate, or NULL, by number */
	GHashTable *counts; /* kind, gate and event -> struct gp_fact_count */
	GByteArray *tag;    /* the body of the last record, if it was a tag */
	GByteArray *feature;
	GPtrArray *notes;
};

/* The type of the records that trace.c makes. One in a file is of an unknown type. */
#define GP_RECORD_OPERATION UINT32_MAX

struct gp_trace {
	const struct gp_file_event *event; /* whose trace can be decoded, or NULL */
	uint64_t skipped;		   /* blocks of any other */
	GHashTable *running;		   /* CPU -> tid */
	uint64_t shift, multiplier, zero_ns, base_ticks, tick_mask;
};

/* A sample's tag, taken apart. */
struct gp_tag {
	bool present;
	const char *context;
	struct gp_span_id spans[GP_MAX_TAG_ITEMS];
	size_t n_spans;
	struct gp_hidden_return returns[GP_MAX_TAG_ITEMS];
	struct gp_probe_state probes;
};

/* The sample that is being visited. */
struct gp_visit {
	struct gp_sample sample; /* first: the public functions are given this */
	struct gp_recording *recording;
	struct gp_file_event *event; /* that wrote it: a group's leader */
	struct gp_perf_sample parsed;
	struct gp_words deferred; /* its user call chain, where that came later */
	struct gp_tag tag;
	const struct gp_frame *frames[GP_MAX_FRAMES];
};

struct gp_recording {
	char *path;
	struct gp_recording_info info;
	struct gp_recording_visitor visitor;
	struct gp_metadata metadata;
	struct gp_header_layout layout;
	struct gp_facts facts;
	struct gp_tasks *tasks;
	struct gp_order *order; /* NULL when live */

	GArray *sources;		/* the streams of records: see reader.c */
	struct gp_raw_record held_back; /* the first sample, which opening stopped at */
	bool was_read, stopped;
	struct gp_error *failure;
	uint64_t lost_records, lost_samples, lost_in_hardware;
	struct gp_trace trace;
	GPtrArray *warnings;

	GHashTable *readings; /* a counter -> its value in the last group read */
	GHashTable *waiting;  /* tid -> GByteArray of samples that await their user call chain */
	GHashTable *source_names; /* a data source -> its name */
	struct gp_fields fields;
	struct gp_visit visit;
};

/* reader.c: with a time of 0 the item is visited at once. */
void gp_put_in_order(struct gp_recording *recording, uint64_t time, const struct gp_ordered *item);

/* trace.c */
/* An AUXTRACE, AUXTRACE_INFO or TIME_CONV record. */
void gp_trace_take(struct gp_recording *recording, const struct gp_raw_record *record);
/* A record that says which thread a CPU runs from now on. */
void gp_trace_note_thread(struct gp_recording *recording, const struct gp_ordered *item);
void gp_trace_sample(struct gp_recording *recording, const struct gp_raw_record *record,
		     struct gp_perf_sample *sample);

/* facts.c */
extern const char *const gp_tag_contexts[3];
void gp_facts_init(struct gp_facts *facts);
void gp_facts_clear(struct gp_facts *facts);
/* The kind of a fact, with the cursor at its body; 0 for any other record. */
uint32_t gp_fact_open(const struct gp_raw_record *record, bool swap, struct gp_cursor *body);
/* Takes in any fact but a span. False if it is malformed. */
bool gp_facts_take(struct gp_recording *recording, uint32_t kind, struct gp_cursor body);
/* Brings the gates' counts of spans up to date, once all has been read. */
void gp_facts_settle(struct gp_recording *recording);
uint64_t gp_fact_span_time(struct gp_cursor body);
bool gp_facts_visit_span(struct gp_recording *recording, struct gp_cursor body);
void gp_tag_read(const struct gp_recording *recording, struct gp_cursor body, struct gp_tag *tag);

/* visit.c */
struct gp_payload gp_visit_payload(const struct gp_visit *visit);
/* A gp_order_deliver, for a recording. */
void gp_visit_record(void *context, const struct gp_ordered *item);
/* Visits the samples whose user call chains never came. */
void gp_visit_finish(struct gp_recording *recording);

/* stack.c: fills in the visited sample's frames. */
void gp_stack_build(struct gp_visit *visit);

/* warnings.c */
void gp_warnings_gather(struct gp_recording *recording, const char *cut);
