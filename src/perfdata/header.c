/* The header of a perf.data file, and the sections that it points to. */
#include "perfdata/metadata.h"

#define FIRST_MAGIC "PERFFILE" /* until perf 3.2; the same in either byte order */
#define PIPE_HEADER_BYTES offsetof(struct gp_perf_header, attr_size)
#define FEATURELESS_HEADER_BYTES offsetof(struct gp_perf_header, features)
#define EVENT_TYPE_BYTES 72

static struct gp_error *cut_short(const char *where)
{
	return gp_error_new(GP_ERROR_FORMAT, "copy it again, or record again",
			    "the file is cut short in its %s, before any sample", where);
}

static struct gp_error *damaged(const char *what)
{
	return gp_error_new(GP_ERROR_FORMAT, "copy it again, or record again",
			    "the file is damaged: %s", what);
}

static struct gp_cursor over(GBytes *bytes, bool swap)
{
	return gp_cursor(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), swap);
}

static struct gp_perf_section take_section(struct gp_cursor *in)
{
	uint64_t offset = gp_cursor_u64(in);

	return (struct gp_perf_section){ offset, gp_cursor_u64(in) };
}

static GBytes *read_section(struct gp_input *input, struct gp_perf_section section)
{
	return section.size > GP_MAX_SECTION
		       ? NULL
		       : gp_input_read_at(input, section.offset, section.size);
}

static struct gp_error *not_a_recording(const uint8_t *start, size_t size)
{
	static const struct {
		const char *magic, *remedy;
	} others[] = {
		{ "\x1f\x8b", "it is compressed: unpack it with gunzip" },
		{ "\x28\xb5\x2f\xfd", "it is compressed: unpack it with unzstd" },
		{ "\xfd\x37zXZ", "it is compressed: unpack it with unxz" },
		{ "{",
		  "it looks like JSON; a result of 'gateprof stat' goes to diff, merge or export" },
	};
	const char *remedy = "make one with 'gateprof record' or 'perf record'";

	for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
		if (size >= strlen(others[i].magic) &&
		    memcmp(start, others[i].magic, strlen(others[i].magic)) == 0)
			remedy = others[i].remedy;
	return gp_error_new(GP_ERROR_FORMAT, remedy, "not a perf.data recording");
}

static struct gp_error *read_magic(struct gp_input *input, bool *swap, uint64_t *header_size)
{
	bool whole = gp_input_peek(input, PIPE_HEADER_BYTES);
	const uint8_t *start = input->window + input->start;
	size_t held = input->end - input->start, compared = MIN(held, 8);
	struct gp_cursor in = gp_cursor(start, held, false);
	uint64_t magic = gp_cursor_u64(&in);

	if (input->failure)
		return gp_error_errno(input->failure, NULL, "cannot read it");
	if (held == 0)
		return gp_error_new(GP_ERROR_FORMAT, "record again", "the file is empty");
	if (memcmp(start, "PERFILE2", compared) != 0 && memcmp(start, "2ELIFREP", compared) != 0 &&
	    memcmp(start, FIRST_MAGIC, compared) != 0)
		return not_a_recording(start, held);
	if (!whole)
		return cut_short("header");
	*header_size = gp_cursor_u64(&in);
	*swap = memcmp(start, FIRST_MAGIC, 8) == 0 ? *header_size > UINT32_MAX
						   : magic != GP_PERF_MAGIC;
	if (*swap)
		*header_size = __builtin_bswap64(*header_size);
	return NULL;
}

static struct gp_error *read_attrs(struct gp_input *input, const struct gp_perf_header *header,
				   struct gp_metadata *metadata)
{
	g_autoptr(GBytes) table = read_section(input, header->attrs);
	uint64_t id_bytes = 0;
	struct gp_cursor in;

	if (header->attrs.size == 0)
		return NULL;
	if (header->attr_size < PERF_ATTR_SIZE_VER0 + sizeof(struct gp_perf_section))
		return damaged("its event descriptions have an impossible size");
	if (!table)
		return cut_short("list of events");
	for (in = over(table, metadata->swap); gp_cursor_left(&in) >= header->attr_size;) {
		struct gp_file_event *event = gp_metadata_add_event(
			metadata,
			gp_cursor_part(&in, header->attr_size - sizeof(struct gp_perf_section)));
		struct gp_perf_section section = take_section(&in);
		g_autoptr(GBytes) ids = section.size ? read_section(input, section) : NULL;
		struct gp_cursor words;

		if (!event)
			return gp_error_new(GP_ERROR_LIMIT, NULL, "it has more than %d events",
					    GP_MAX_FILE_EVENTS);
		if (section.size == 0)
			continue;
		if (!ids)
			return cut_short("list of events");
		id_bytes += section.size;
		if (id_bytes > input->size)
			return damaged("its events' ids overlap");
		words = over(ids, metadata->swap);
		gp_metadata_add_ids(metadata, event, gp_cursor_words(&words, section.size / 8));
	}
	return NULL;
}

static void read_event_types(struct gp_input *input, const struct gp_perf_header *header,
			     struct gp_metadata *metadata)
{
	g_autoptr(GBytes) table = read_section(input, header->event_types);
	struct gp_cursor in;

	if (!table)
		return;
	in = over(table, metadata->swap);
	for (size_t i = 0; i < metadata->events->len && gp_cursor_left(&in) > 0; i++)
		gp_metadata_take_event_type(metadata, gp_cursor_part(&in, EVENT_TYPE_BYTES));
}

/* Returns whether they were all there. */
static bool read_features(struct gp_input *input, const struct gp_perf_header *header,
			  struct gp_metadata *metadata)
{
	uint64_t position = header->data.offset + header->data.size;
	bool whole = true;

	for (unsigned feature = 0; feature < 256; feature++) {
		g_autoptr(GBytes) entry = NULL;
		g_autoptr(GBytes) body = NULL;
		struct gp_perf_section section;
		struct gp_cursor in;

		if (!(header->features[feature / 64] >> feature % 64 & 1))
			continue;
		entry = gp_input_read_at(input, position, sizeof(section));
		if (!entry)
			return false;
		position += sizeof(section);
		in = over(entry, metadata->swap);
		section = take_section(&in);
		if (section.offset > input->size || section.size > input->size - section.offset) {
			whole = false;
		} else if (gp_metadata_wants_feature(feature)) {
			body = read_section(input, section);
			if (!body || !gp_metadata_take_feature(metadata, feature,
							       over(body, metadata->swap)))
				metadata->info->bad_records++;
		}
	}
	return whole;
}

/* The bitmap is an array of the writer's longs. Every perf that has features writes a host name. */
static void take_feature_bits(struct gp_cursor *in, uint64_t features[4])
{
	bool halves_swapped;

	for (int i = 0; i < 4; i++)
		features[i] = gp_cursor_u64(in);
	halves_swapped = in->swap && !(features[0] >> GP_FEATURE_HOSTNAME & 1) &&
			 features[0] >> (32 + GP_FEATURE_HOSTNAME) & 1;
	for (int i = 0; halves_swapped && i < 4; i++)
		features[i] = features[i] << 32 | features[i] >> 32;
}

static struct gp_error *read_file_header(struct gp_input *input, bool swap,
					 struct gp_perf_header *header)
{
	g_autoptr(GBytes) bytes = gp_input_read_at(input, 0, MIN(header->size, sizeof(*header)));
	struct gp_cursor in;

	if (!bytes)
		return cut_short("header");
	in = over(bytes, swap);
	gp_cursor_take(&in, PIPE_HEADER_BYTES);
	header->attr_size = gp_cursor_u64(&in);
	header->attrs = take_section(&in);
	header->data = take_section(&in);
	header->event_types = take_section(&in);
	take_feature_bits(&in, header->features);
	if (header->data.offset < header->size || header->data.offset > INT64_MAX ||
	    header->data.size > INT64_MAX)
		return damaged("its header puts the samples at an impossible place");
	return NULL;
}

struct gp_error *gp_header_read(struct gp_input *input, struct gp_metadata *metadata,
				struct gp_header_layout *layout)
{
	struct gp_perf_header header = { 0 };

	*layout = (struct gp_header_layout){ .data_end = UINT64_MAX };
	GP_TRY(read_magic(input, &metadata->swap, &header.size));
	if (header.size == PIPE_HEADER_BYTES) {
		gp_input_skip(input, header.size, NULL);
		return NULL;
	}
	if (header.size < FEATURELESS_HEADER_BYTES)
		return damaged("its header has an impossible size");
	if (!input->seekable)
		GP_TRY(gp_input_spool(input));
	GP_TRY(read_file_header(input, metadata->swap, &header));
	GP_TRY(read_attrs(input, &header, metadata));
	read_event_types(input, &header, metadata);
	layout->unfinished = header.data.size == 0;
	if (!layout->unfinished) {
		layout->data_end = header.data.offset + header.data.size;
		layout->lacks_features = !read_features(input, &header, metadata);
	}
	gp_input_seek(input, header.data.offset);
	return NULL;
}
