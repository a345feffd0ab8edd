/*
 * All of a file's compressed records are one zstd stream, and the records inside it may straddle
 * them. It is unpacked a window at a time, so memory does not depend on how well it was packed.
 */
#include "perfdata/stream.h"

#include <zstd.h>

#define HEADER_BYTES sizeof(struct perf_event_header)
#define UNPACKED_BYTES ((size_t)256 << 10)

struct gp_stream {
	struct gp_input *input;
	uint64_t end;
	bool swap;
	enum gp_stream_state state;
	uint8_t head[48]; /* the record that the payload followed */
	GByteArray *payload;

	ZSTD_DCtx *zstd;
	ZSTD_inBuffer packed; /* in the input's window, which stays put until this is used up */
	ZSTD_outBuffer unpacked;
	size_t taken; /* of `unpacked` */
	bool unpacking;
};

struct gp_stream *gp_stream_new(struct gp_input *input, uint64_t end, bool swap)
{
	struct gp_stream *stream = g_new0(struct gp_stream, 1);

	stream->input = input;
	stream->end = end;
	stream->swap = swap;
	stream->payload = g_byte_array_new();
	return stream;
}

void gp_stream_free(struct gp_stream *stream)
{
	gp_input_free(stream->input);
	g_byte_array_unref(stream->payload);
	ZSTD_freeDCtx(stream->zstd);
	g_free(stream->unpacked.dst);
	g_free(stream);
}

enum gp_stream_state gp_stream_state(const struct gp_stream *stream)
{
	return stream->state;
}

const struct gp_input *gp_stream_input(const struct gp_stream *stream)
{
	return stream->input;
}

static bool stop(struct gp_stream *stream, enum gp_stream_state state)
{
	stream->state = state;
	return false;
}

static void start_unpacking(struct gp_stream *stream, const struct gp_raw_record *record)
{
	struct gp_cursor in = gp_raw_record_body(record, stream->swap);
	uint64_t size =
		record->type == GP_RECORD_COMPRESSED2 ? gp_cursor_u64(&in) : gp_cursor_left(&in);

	if (!stream->zstd) {
		stream->zstd = ZSTD_createDCtx();
		stream->unpacked = (ZSTD_outBuffer){ g_malloc(UNPACKED_BYTES), UNPACKED_BYTES, 0 };
	}
	stream->packed = (ZSTD_inBuffer){ gp_cursor_take(&in, size), size, 0 };
	stream->unpacking = true;
	if (in.overrun || !stream->zstd)
		stop(stream, GP_STREAM_DAMAGED);
}

/* False when the compressed record has no more to give. */
static bool unpack_more(struct gp_stream *stream)
{
	ZSTD_outBuffer *out = &stream->unpacked;
	size_t held = out->pos - stream->taken;

	memmove(out->dst, (uint8_t *)out->dst + stream->taken, held);
	out->pos = held;
	stream->taken = 0;
	if (ZSTD_isError(ZSTD_decompressStream(stream->zstd, out, &stream->packed)))
		return stop(stream, GP_STREAM_DAMAGED);
	return out->pos > held || stream->packed.pos < stream->packed.size;
}

static bool next_unpacked(struct gp_stream *stream, struct gp_raw_record *record)
{
	do {
		size_t held = stream->unpacked.pos - stream->taken;

		if (held < HEADER_BYTES)
			continue;
		*record = gp_raw_record((uint8_t *)stream->unpacked.dst + stream->taken,
					stream->swap);
		if (record->size < HEADER_BYTES)
			return stop(stream, GP_STREAM_DAMAGED);
		if (record->size <= held) {
			stream->taken += record->size;
			return true;
		}
	} while (unpack_more(stream));
	stream->unpacking = false;
	return false;
}

/* Two kinds of record are followed by bytes that their size leaves out. */
static bool take_payload(struct gp_stream *stream, struct gp_raw_record *record)
{
	struct gp_cursor in = gp_raw_record_body(record, stream->swap);
	uint64_t size =
		record->type == GP_RECORD_TRACING_DATA ? gp_cursor_u32(&in) : gp_cursor_u64(&in);
	bool keep = size <= GP_MAX_SECTION;

	if (size > stream->end - stream->input->position)
		return stop(stream, GP_STREAM_DAMAGED);
	/* The window is about to move on. */
	record->size = MIN(record->size, sizeof(stream->head));
	record->data = memcpy(stream->head, record->data, record->size);
	record->payload = keep ? g_byte_array_set_size(stream->payload, 0) : NULL;
	if (!gp_input_skip(stream->input, size, keep ? stream->payload : NULL))
		return stop(stream, GP_STREAM_CUT);
	return true;
}

static bool next_stored(struct gp_stream *stream, struct gp_raw_record *record)
{
	struct gp_input *input = stream->input;
	const uint8_t *data;

	if (input->position >= stream->end ||
	    (stream->end == UINT64_MAX && !gp_input_peek(input, 1)))
		return stop(stream,
			    stream->taken < stream->unpacked.pos ? GP_STREAM_CUT : GP_STREAM_WHOLE);
	data = gp_input_peek(input, HEADER_BYTES);
	if (!data)
		return stop(stream, GP_STREAM_CUT);
	*record = gp_raw_record(data, stream->swap);
	if (record->size < HEADER_BYTES || record->size > stream->end - input->position)
		return stop(stream, GP_STREAM_DAMAGED);
	record->data = gp_input_peek(input, record->size);
	if (!record->data)
		return stop(stream, GP_STREAM_CUT);
	gp_input_skip(input, record->size, NULL);
	if (record->type == GP_RECORD_TRACING_DATA || record->type == GP_RECORD_AUXTRACE)
		return take_payload(stream, record);
	return true;
}

bool gp_stream_next(struct gp_stream *stream, struct gp_raw_record *record)
{
	while (stream->state == GP_STREAM_OPEN) {
		if (stream->unpacking) {
			if (next_unpacked(stream, record))
				return true;
		} else if (next_stored(stream, record)) {
			if (record->type != GP_RECORD_COMPRESSED &&
			    record->type != GP_RECORD_COMPRESSED2)
				return true;
			start_unpacking(stream, record);
		}
	}
	return false;
}
