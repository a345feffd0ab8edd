#include "perfdata/metadata.h"

#include "perfdata/kept.h"
#include "perfdata/tracepoint.h"

#define BUILD_ID_HAS_SIZE (1 << 15) /* in a build id record's misc */
#define EVENT_UPDATE_NAME 2

void gp_metadata_init(struct gp_metadata *metadata, struct gp_recording_info *info,
		      struct gp_images *images)
{
	*metadata = (struct gp_metadata){
		.info = info,
		.images = images,
		.events = g_ptr_array_new_with_free_func(g_free),
		.ids = g_hash_table_new(NULL, NULL),
		.pmus = g_hash_table_new(NULL, NULL),
		.formats = gp_trace_formats_new(),
		.strings = g_string_chunk_new(1024),
	};
}

void gp_metadata_clear(struct gp_metadata *metadata)
{
	g_ptr_array_unref(metadata->events);
	g_hash_table_unref(metadata->ids);
	g_hash_table_unref(metadata->pmus);
	g_hash_table_unref(metadata->formats);
	g_string_chunk_free(metadata->strings);
}

struct gp_file_event *gp_metadata_event(const struct gp_metadata *metadata, uint32_t index)
{
	return index < metadata->events->len ? metadata->events->pdata[index] : NULL;
}

struct gp_file_event *gp_metadata_event_by_id(const struct gp_metadata *metadata, uint64_t id)
{
	return g_hash_table_lookup(metadata->ids, GSIZE_TO_POINTER(id));
}

const char *gp_metadata_pmu(const struct gp_metadata *metadata, const struct gp_file_event *event)
{
	return g_hash_table_lookup(metadata->pmus, GUINT_TO_POINTER(event->attr.type));
}

/* A compiler of the other byte order also fills each byte of a bit field from its other end. */
static void swap_flags(uint8_t *flags)
{
	for (int i = 0; i < 8; i++) {
		uint8_t mirrored = 0;

		for (int bit = 0; bit < 8; bit++)
			mirrored |= (uint8_t)((flags[i] >> bit & 1) << (7 - bit));
		flags[i] = mirrored;
	}
}

/* Only the fields that reading needs. */
static void swap_attr(struct perf_event_attr *attr)
{
	__u64 *words[] = { &attr->config,
			   &attr->sample_period,
			   &attr->sample_type,
			   &attr->read_format,
			   &attr->branch_sample_type,
			   &attr->sample_regs_user,
			   &attr->sample_regs_intr,
			   &attr->bp_addr };

	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		*words[i] = __builtin_bswap64(*words[i]);
	attr->type = __builtin_bswap32(attr->type);
	attr->size = __builtin_bswap32(attr->size);
	swap_flags((uint8_t *)attr + offsetof(struct perf_event_attr, read_format) + 8);
	attr->precise_ip = (attr->precise_ip >> 1 | attr->precise_ip << 1) & 3;
}

static void guess_name(struct gp_metadata *metadata, struct gp_file_event *event)
{
	const struct gp_trace_format *format =
		event->attr.type == PERF_TYPE_TRACEPOINT
			? g_hash_table_lookup(metadata->formats,
					      GSIZE_TO_POINTER(event->attr.config))
			: NULL;
	g_autofree char *name = gp_attr_name(&event->attr, gp_metadata_pmu(metadata, event));

	event->info.name =
		g_string_chunk_insert_const(metadata->strings, format ? format->name : name);
}

static void guess_names(struct gp_metadata *metadata)
{
	for (uint32_t i = 0; i < metadata->events->len; i++)
		if (!gp_metadata_event(metadata, i)->named)
			guess_name(metadata, gp_metadata_event(metadata, i));
}

struct gp_file_event *gp_metadata_add_event(struct gp_metadata *metadata, struct gp_cursor attr)
{
	struct gp_file_event *event;

	if (metadata->events->len >= GP_MAX_FILE_EVENTS)
		return NULL;
	event = g_new0(struct gp_file_event, 1);
	memcpy(&event->attr, attr.at, MIN(gp_cursor_left(&attr), sizeof(event->attr)));
	if (attr.swap)
		swap_attr(&event->attr);
	event->index = metadata->events->len;
	event->info.type = event->attr.type;
	event->info.is_time = event->attr.type == PERF_TYPE_SOFTWARE &&
			      event->attr.config <= PERF_COUNT_SW_TASK_CLOCK;
	event->info.user_only = event->attr.exclude_kernel;
	event->info.frequency = event->attr.freq ? event->attr.sample_freq : 0;
	if (!event->attr.freq)
		event->info.usual_period = event->attr.sample_period;
	else if (event->info.is_time && event->attr.sample_freq)
		event->info.usual_period = 1000000000 / event->attr.sample_freq;
	guess_name(metadata, event);
	g_ptr_array_add(metadata->events, event);
	metadata->info->n_events = metadata->events->len;
	return event;
}

void gp_metadata_add_ids(struct gp_metadata *metadata, struct gp_file_event *event,
			 struct gp_words ids)
{
	/* The kernel counts from 1; a 0 is padding. */
	for (size_t i = 0; i < ids.count; i++)
		if (gp_word(&ids, i))
			g_hash_table_insert(metadata->ids, GSIZE_TO_POINTER(gp_word(&ids, i)),
					    event);
}

void gp_metadata_name_event(struct gp_metadata *metadata, struct gp_file_event *event,
			    const char *name)
{
	if (!event || !*name)
		return;
	event->info.name = g_string_chunk_insert_const(metadata->strings, name);
	event->named = true;
	event->info.off_cpu = g_str_equal(name, GP_OFF_CPU_EVENT);
	event->info.is_time |= event->info.off_cpu;
}

/* The rest of the cursor, up to any NUL. */
static const char *keep_text(struct gp_metadata *metadata, struct gp_cursor in)
{
	g_autofree char *text = g_strndup((const char *)in.at, gp_cursor_left(&in));

	return g_string_chunk_insert_const(metadata->strings, text);
}

static const char *take_string(struct gp_metadata *metadata, struct gp_cursor *in)
{
	return keep_text(metadata, gp_cursor_part(in, gp_cursor_u32(in)));
}

static void take_host(struct gp_metadata *metadata, struct gp_cursor *in)
{
	metadata->info->host = take_string(metadata, in);
	gp_images_origin(metadata->images)->host = metadata->info->host;
}

static void take_release(struct gp_metadata *metadata, struct gp_cursor *in)
{
	metadata->info->kernel = take_string(metadata, in);
	gp_images_origin(metadata->images)->release = metadata->info->kernel;
}

static void take_arch(struct gp_metadata *metadata, struct gp_cursor *in)
{
	metadata->info->arch = take_string(metadata, in);
	gp_images_origin(metadata->images)->arch = gp_registers_for(metadata->info->arch);
}

static void take_cpuid(struct gp_metadata *metadata, struct gp_cursor *in)
{
	metadata->cpuid = take_string(metadata, in);
}

static void take_command(struct gp_metadata *metadata, struct gp_cursor *in)
{
	g_autoptr(GString) command = g_string_new(NULL);

	for (uint32_t words = gp_cursor_u32(in); words > 0 && !in->overrun; words--)
		g_string_append_printf(command, "%s%s", command->len ? " " : "",
				       take_string(metadata, in));
	metadata->info->command = g_string_chunk_insert_const(metadata->strings, command->str);
}

static void take_event_names(struct gp_metadata *metadata, struct gp_cursor *in)
{
	uint32_t count = gp_cursor_u32(in), attr_size = gp_cursor_u32(in);

	for (uint32_t i = 0; i < count && gp_cursor_take(in, attr_size); i++) {
		uint32_t n_ids = gp_cursor_u32(in);
		const char *name = take_string(metadata, in);
		struct gp_words ids = gp_cursor_words(in, n_ids);
		struct gp_file_event *event =
			ids.count ? gp_metadata_event_by_id(metadata, gp_word(&ids, 0)) : NULL;

		if (in->overrun)
			return;
		gp_metadata_name_event(metadata, event ? event : gp_metadata_event(metadata, i),
				       name);
	}
}

static void take_pmus(struct gp_metadata *metadata, struct gp_cursor *in)
{
	for (uint32_t count = gp_cursor_u32(in); count > 0 && !in->overrun; count--) {
		uint32_t type = gp_cursor_u32(in);

		g_hash_table_insert(metadata->pmus, GUINT_TO_POINTER(type),
				    (char *)take_string(metadata, in));
	}
	guess_names(metadata);
}

static void take_tracing_data(struct gp_metadata *metadata, struct gp_cursor *in)
{
	gp_trace_formats_read(metadata->formats, in);
	guess_names(metadata);
}

static bool take_build_id(struct gp_metadata *metadata, uint16_t misc, struct gp_cursor in)
{
	unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
	struct gp_build_id id = { .size = sizeof(id.bytes) };
	const uint8_t *bytes;

	gp_cursor_u32(&in);
	bytes = gp_cursor_take(&in, sizeof(id.bytes) + 4);
	if (!bytes)
		return false;
	memcpy(id.bytes, bytes, sizeof(id.bytes));
	if (misc & BUILD_ID_HAS_SIZE)
		id.size = MIN(id.size, bytes[sizeof(id.bytes)]);
	if (mode != PERF_RECORD_MISC_GUEST_KERNEL && mode != PERF_RECORD_MISC_GUEST_USER)
		gp_images_expect(metadata->images, keep_text(metadata, in), &id);
	return true;
}

static void take_build_ids(struct gp_metadata *metadata, struct gp_cursor *in)
{
	while (gp_cursor_left(in) >= sizeof(struct perf_event_header)) {
		struct gp_raw_record record = gp_raw_record(in->at, in->swap);

		if (!gp_cursor_take(in, record.size) ||
		    !take_build_id(metadata, record.misc, gp_raw_record_body(&record, in->swap)))
			return;
	}
}

static void take_directory(struct gp_metadata *metadata, struct gp_cursor *in)
{
	metadata->is_directory = true;
}

static void take_stat(struct gp_metadata *metadata, struct gp_cursor *in)
{
	metadata->is_stat = true;
}

/* After its version and its clock. */
static void take_clock(struct gp_metadata *metadata, struct gp_cursor *in)
{
	gp_cursor_take(in, 4 + 4);
	metadata->info->started_s = (int64_t)(gp_cursor_u64(in) / 1000000000);
}

static void take_kept_files(struct gp_metadata *metadata, struct gp_cursor *in)
{
	gp_take_kept_files(metadata->images, in);
}

static void take_kept_jit_symbols(struct gp_metadata *metadata, struct gp_cursor *in)
{
	gp_take_kept_jit_symbols(metadata->images, in);
}

static void (*const features[])(struct gp_metadata *metadata, struct gp_cursor *in) = {
	[GP_FEATURE_TRACING_DATA] = take_tracing_data,
	[GP_FEATURE_BUILD_ID] = take_build_ids,
	[GP_FEATURE_HOSTNAME] = take_host,
	[GP_FEATURE_OSRELEASE] = take_release,
	[GP_FEATURE_ARCH] = take_arch,
	[GP_FEATURE_CPUID] = take_cpuid,
	[GP_FEATURE_CMDLINE] = take_command,
	[GP_FEATURE_EVENT_DESC] = take_event_names,
	[GP_FEATURE_PMU_MAPPINGS] = take_pmus,
	[GP_FEATURE_STAT] = take_stat,
	[GP_FEATURE_DIR_FORMAT] = take_directory,
	[GP_FEATURE_CLOCK_DATA] = take_clock,
	[GP_FEATURE_KEPT_FILES] = take_kept_files,
	[GP_FEATURE_KEPT_JIT_SYMBOLS] = take_kept_jit_symbols,
};

bool gp_metadata_wants_feature(uint64_t feature)
{
	return feature < G_N_ELEMENTS(features) && features[feature];
}

bool gp_metadata_take_feature(struct gp_metadata *metadata, uint64_t feature, struct gp_cursor in)
{
	/* perf leaves a section empty when it could not find out what belongs in it. */
	bool empty = gp_cursor_left(&in) == 0;

	if (gp_metadata_wants_feature(feature) && (!empty || feature == GP_FEATURE_STAT))
		features[feature](metadata, &in);
	return !in.overrun;
}

bool gp_metadata_take_event_type(struct gp_metadata *metadata, struct gp_cursor in)
{
	uint64_t config = gp_cursor_u64(&in);

	for (uint32_t i = 0; i < metadata->events->len; i++) {
		struct gp_file_event *event = gp_metadata_event(metadata, i);

		if (event->attr.type == PERF_TYPE_TRACEPOINT && event->attr.config == config &&
		    !event->named)
			gp_metadata_name_event(metadata, event, keep_text(metadata, in));
	}
	return !in.overrun;
}

static bool take_attr_record(struct gp_metadata *metadata, struct gp_cursor in)
{
	struct gp_cursor start = in, attr;
	struct gp_file_event *event;
	uint32_t size;

	gp_cursor_u32(&start);
	size = gp_cursor_u32(&start);
	attr = gp_cursor_part(&in, MAX(size, PERF_ATTR_SIZE_VER0));
	event = in.overrun ? NULL : gp_metadata_add_event(metadata, attr);
	if (event)
		gp_metadata_add_ids(metadata, event, gp_cursor_words(&in, gp_cursor_left(&in) / 8));
	return event;
}

static bool take_event_update(struct gp_metadata *metadata, struct gp_cursor in)
{
	uint64_t kind = gp_cursor_u64(&in);
	struct gp_file_event *event = gp_metadata_event_by_id(metadata, gp_cursor_u64(&in));

	if (kind == EVENT_UPDATE_NAME)
		gp_metadata_name_event(metadata, event, keep_text(metadata, in));
	return !in.overrun;
}

bool gp_metadata_take_record(struct gp_metadata *metadata, const struct gp_raw_record *record)
{
	struct gp_cursor in = gp_raw_record_body(record, metadata->swap);
	uint64_t feature;

	switch (record->type) {
	case GP_RECORD_ATTR:
		return take_attr_record(metadata, in);
	case GP_RECORD_EVENT_TYPE:
		return gp_metadata_take_event_type(metadata, in);
	case GP_RECORD_TRACING_DATA:
		return record->payload &&
		       gp_metadata_take_feature(
			       metadata, GP_FEATURE_TRACING_DATA,
			       gp_cursor(record->payload->data, record->payload->len, in.swap));
	case GP_RECORD_BUILD_ID:
		return take_build_id(metadata, record->misc, in);
	case GP_RECORD_EVENT_UPDATE:
		return take_event_update(metadata, in);
	case GP_RECORD_FEATURE:
		feature = gp_cursor_u64(&in);
		return gp_metadata_take_feature(metadata, feature, in);
	default:
		return true;
	}
}
