/* What a recording says about its events and its machine, wherever in the file it says so. */
#pragma once

#include "perfdata/images.h"
#include "perfdata/stream.h"

#include <gateprof/recording.h>

#define GP_MAX_FILE_EVENTS 65536

struct gp_file_event {
	struct gp_recording_event info;
	struct perf_event_attr attr;
	uint32_t index;
	bool named; /* by the file; else `info.name` is made from the attr */
};

struct gp_metadata {
	bool swap;
	struct gp_recording_info *info;
	struct gp_images *images; /* told of build ids and of the machine */
	GPtrArray *events;	  /* struct gp_file_event */
	GHashTable *ids;	  /* a sample's id -> struct gp_file_event */
	GHashTable *pmus;	  /* attr.type -> name */
	GHashTable *formats;	  /* a tracepoint's id -> struct gp_trace_format */
	GStringChunk *strings;
	const char *cpuid;
	bool is_directory; /* the records go on in files beside this one */
	bool is_stat;	   /* written by `perf stat record` */
};

void gp_metadata_init(struct gp_metadata *metadata, struct gp_recording_info *info,
		      struct gp_images *images);
void gp_metadata_clear(struct gp_metadata *metadata);

/* `attr` holds a perf_event_attr of any version. NULL past the limit. */
struct gp_file_event *gp_metadata_add_event(struct gp_metadata *metadata, struct gp_cursor attr);
void gp_metadata_add_ids(struct gp_metadata *metadata, struct gp_file_event *event,
			 struct gp_words ids);
void gp_metadata_name_event(struct gp_metadata *metadata, struct gp_file_event *event,
			    const char *name);
/* Each may give NULL. */
struct gp_file_event *gp_metadata_event(const struct gp_metadata *metadata, uint32_t index);
struct gp_file_event *gp_metadata_event_by_id(const struct gp_metadata *metadata, uint64_t id);
const char *gp_metadata_pmu(const struct gp_metadata *metadata, const struct gp_file_event *event);

bool gp_metadata_wants_feature(uint64_t feature);
/* These return false for what is malformed. */
bool gp_metadata_take_feature(struct gp_metadata *metadata, uint64_t feature, struct gp_cursor in);
/* Any of perf's own records: in a pipe they stand in for the header and the features. */
bool gp_metadata_take_record(struct gp_metadata *metadata, const struct gp_raw_record *record);
/* One entry of the table of tracepoint names that perf wrote until 3.11. */
bool gp_metadata_take_event_type(struct gp_metadata *metadata, struct gp_cursor in);

/* The name that perf gives an event of which it knows only the attr. `pmu` may be NULL. */
char *gp_attr_name(const struct perf_event_attr *attr, const char *pmu);

/* How far the header was to be trusted. */
struct gp_header_layout {
	uint64_t data_end; /* UINT64_MAX: the records go on to the end of the input */
	bool unfinished;   /* the recorder never came back to complete the header */
	bool lacks_features;
};

/* Reads a file's or a pipe's header, and leaves the input at the first record. */
struct gp_error *gp_header_read(struct gp_input *input, struct gp_metadata *metadata,
				struct gp_header_layout *layout);
