/* Reading gateprof's own records: gates, spans, tags and exact counts. format.h has the layouts. */
#pragma once

#include "perfdata/fields.h"
#include "perfdata/metadata.h"
#include "perfdata/tasks.h"

#define GP_MAX_FILE_GATES 65536
#define GP_MAX_TAG_ITEMS 4096 /* more than fit in a record */

/* A sample's tag, taken apart. */
struct gp_tag {
	const char *context; /* or NULL */
	struct gp_span_id spans[GP_MAX_TAG_ITEMS];
	size_t n_spans;
	struct gp_hidden_return returns[GP_MAX_TAG_ITEMS];
	struct gp_probe_state probes;
	bool has_wait;
	struct gp_wait wait; /* its texts point into the tag */
};

/* Facts about events and the machine go on to `metadata`. */
struct gp_facts *gp_facts_new(struct gp_metadata *metadata);
void gp_facts_free(struct gp_facts *facts);

/* The kind of a fact, with the cursor at its body; 0 for any other record. */
uint32_t gp_fact_open(const struct gp_raw_record *record, bool swap, struct gp_cursor *body);
/* Takes in any fact but a tag or a span. False if it is malformed. */
bool gp_facts_take(struct gp_facts *facts, uint32_t kind, struct gp_cursor body);
/* Brings the gates' counts of spans up to date, once all has been read. */
void gp_facts_settle(struct gp_facts *facts);

/* An empty `body` stands for a sample that had no tag. */
void gp_tag_read(const struct gp_facts *facts, struct gp_cursor body, bool in_user_code,
		 struct gp_tag *tag);
uint64_t gp_fact_span_time(struct gp_cursor body);
/* Counts a span and shows it to the visitor, with its values in `fields`. False if malformed. */
bool gp_facts_visit_span(struct gp_facts *facts, struct gp_cursor body, struct gp_fields *fields,
			 const struct gp_recording_visitor *visitor);

/* Whether gateprof began the recording and did not end it. */
bool gp_facts_are_cut_short(const struct gp_facts *facts);
/* Sentences (char *) for the recording's reader. */
const GPtrArray *gp_facts_notes(const struct gp_facts *facts);
/* Each may give NULL. */
struct gp_recording_gate *gp_facts_gate(const struct gp_facts *facts, uint32_t gate);
const struct gp_fact_count *gp_facts_count(const struct gp_facts *facts, uint32_t kind,
					   uint32_t gate, uint32_t event);
