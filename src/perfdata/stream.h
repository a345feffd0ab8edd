/* The records of a data section, one by one, with compressed ones unpacked. */
#pragma once

#include "perfdata/format.h"
#include "perfdata/input.h"

#define GP_MAX_SECTION ((uint64_t)256 << 20) /* bytes in one feature section */

struct gp_raw_record {
	const uint8_t *data; /* from its header on */
	uint32_t type;
	uint16_t misc, size;
	const GByteArray *payload; /* what followed a TRACING_DATA or AUXTRACE record; or NULL */
};

enum gp_stream_state {
	GP_STREAM_OPEN,
	GP_STREAM_WHOLE,
	GP_STREAM_CUT,	   /* it ends inside a record, or before its header says */
	GP_STREAM_DAMAGED, /* what comes next cannot be a record */
};

/* Takes the input over and reads from where it stands up to `end`, or with UINT64_MAX to its end.
 */
struct gp_stream *gp_stream_new(struct gp_input *input, uint64_t end, bool swap);
void gp_stream_free(struct gp_stream *stream);

/* The record lasts until the next call. False at the end. */
bool gp_stream_next(struct gp_stream *stream, struct gp_raw_record *record);
enum gp_stream_state gp_stream_state(const struct gp_stream *stream);
const struct gp_input *gp_stream_input(const struct gp_stream *stream);

/* Reads the header of the record at `data`, which has at least 8 bytes. */
static inline struct gp_raw_record gp_raw_record(const uint8_t *data, bool swap)
{
	struct gp_cursor in = gp_cursor(data, sizeof(struct perf_event_header), swap);
	struct gp_raw_record record = { .data = data };

	record.type = gp_cursor_u32(&in);
	record.misc = gp_cursor_u16(&in);
	record.size = gp_cursor_u16(&in);
	return record;
}

static inline struct gp_cursor gp_raw_record_body(const struct gp_raw_record *record, bool swap)
{
	struct gp_cursor in = gp_cursor(record->data, record->size, swap);

	gp_cursor_take(&in, sizeof(struct perf_event_header));
	return in;
}
