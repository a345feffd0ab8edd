/* Raw payloads, decoded by the kind of event that produced them. */
#pragma once

#include "perfdata/fields.h"
#include "perfdata/metadata.h"

struct gp_payload {
	const struct gp_metadata *metadata;
	const struct gp_file_event *event;
	struct gp_cursor bytes;
};

/* Returns the kind: a decoder's name, or "unknown". `out` may be NULL. */
const char *gp_payload_decode(const struct gp_payload *payload, struct gp_fields *out);

/* Fills in the address, latency and data source that the sample lacks and its payload has. */
void gp_payload_complete(const struct gp_payload *payload, struct gp_perf_sample *sample);

/* Where a union perf_mem_data_src says that the data was: "L3 hit". Interned; NULL if unknown. */
const char *gp_data_source_name(uint64_t data_source);
