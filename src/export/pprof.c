/*
 * pprof's gzipped protocol buffer. Messages that follow one another merge, and their lists join,
 * so each piece is written as a Profile of its own as soon as it is known.
 */
#define ZLIB_CONST

#include "export/export.h"
#include "export/pprof.pb-c.h"
#include "result/call_tree.h"

#include <zlib.h>

#define GZIP_WINDOW_BITS (15 + 16)
#define NO_COLUMN UINT_MAX

struct writer {
	ProtobufCBuffer buffer; /* first, so that compress_piece() finds the rest */
	z_stream zip;
	struct gp_output *output;
	const struct gp_stacks *stacks;
	GHashTable *strings, *mappings, *functions, *locations; /* each gives an id */
	unsigned *column_of;					/* by event */
	unsigned columns;
	int64_t *values;
};

static void deflate_all(struct writer *writer, const uint8_t *data, size_t size, int flush)
{
	unsigned char chunk[4096];

	writer->zip.next_in = data;
	writer->zip.avail_in = size;
	do {
		writer->zip.next_out = chunk;
		writer->zip.avail_out = sizeof(chunk);
		deflate(&writer->zip, flush);
		gp_output_write(writer->output, chunk, sizeof(chunk) - writer->zip.avail_out);
	} while (!writer->zip.avail_out);
}

static void compress_piece(ProtobufCBuffer *buffer, size_t size, const uint8_t *data)
{
	deflate_all((struct writer *)buffer, data, size, Z_NO_FLUSH);
}

static void emit(struct writer *writer, const GpPprof__Profile *piece)
{
	gp_pprof__profile__pack_to_buffer(piece, &writer->buffer);
}

/* Writes a Profile that has one item in one of its lists. */
#define EMIT_ITEM(writer, list, item)                                                              \
	do {                                                                                       \
		GpPprof__Profile piece_ = GP_PPROF__PROFILE__INIT;                                 \
		__typeof__(*piece_.list) item_ = (item);                                           \
		piece_.n_##list = 1;                                                               \
		piece_.list = &item_;                                                              \
		emit(writer, &piece_);                                                             \
	} while (0)

/* Numbers keys from 1, and returns whether this one is new. */
static bool number(GHashTable *table, const char *key, uint64_t *id)
{
	*id = GPOINTER_TO_SIZE(g_hash_table_lookup(table, key));
	if (*id)
		return false;
	*id = g_hash_table_size(table) + 1;
	g_hash_table_insert(table, g_strdup(key), GSIZE_TO_POINTER(*id));
	return true;
}

static int64_t string_id(struct writer *writer, const char *text)
{
	uint64_t id;

	if (number(writer->strings, text ? text : "", &id)) {
		g_autofree char *printable = gp_printable(text ? text : "");

		EMIT_ITEM(writer, string_table, printable);
	}
	return (int64_t)id - 1;
}

static uint64_t mapping_id(struct writer *writer, const struct gp_frame_function *function)
{
	GpPprof__Mapping mapping = GP_PPROF__MAPPING__INIT;

	if (!number(writer->mappings, function->object, &mapping.id))
		return mapping.id;
	mapping.memory_limit = UINT64_MAX;
	mapping.filename = string_id(writer, function->object);
	mapping.build_id = string_id(writer, function->build_id);
	mapping.has_functions = mapping.has_filenames = true;
	mapping.has_line_numbers = mapping.has_inline_frames = true;
	EMIT_ITEM(writer, mapping, &mapping);
	return mapping.id;
}

static uint64_t function_id(struct writer *writer, const struct gp_frame *frame)
{
	GpPprof__Function function = GP_PPROF__FUNCTION__INIT;
	g_autofree char *name = gp_stack_frame_name(frame);
	g_autofree char *key = g_strconcat(name, "\n", frame->file, NULL);

	if (!number(writer->functions, key, &function.id))
		return function.id;
	function.name = string_id(writer, name);
	function.filename = string_id(writer, frame->file);
	EMIT_ITEM(writer, function, &function);
	return function.id;
}

/* One instruction: the functions inlined there, and last the one that holds them. */
static uint64_t location_id(struct writer *writer, const struct gp_frame *const *frames,
			    size_t count)
{
	GpPprof__Location location = GP_PPROF__LOCATION__INIT;
	g_autofree char *key =
		g_strdup_printf("%" G_GINT64_MODIFIER "x %zu %s\n%s", frames[0]->address, count,
				frames[0]->function->name, frames[0]->function->object);
	g_autofree GpPprof__Line *lines = NULL;
	g_autofree GpPprof__Line **list = NULL;

	if (!number(writer->locations, key, &location.id))
		return location.id;
	lines = g_new(GpPprof__Line, count);
	list = g_new(GpPprof__Line *, count);
	for (size_t i = 0; i < count; i++) {
		list[i] = &lines[i];
		gp_pprof__line__init(&lines[i]);
		lines[i].function_id = function_id(writer, frames[i]);
		lines[i].line = frames[i]->line;
	}
	location.mapping_id = mapping_id(writer, frames[0]->function);
	location.address = frames[0]->address;
	location.n_line = count;
	location.line = list;
	EMIT_ITEM(writer, location, &location);
	return location.id;
}

static void add_sample(void *context, const struct gp_weighed_stack *stack)
{
	struct writer *writer = context;
	unsigned column = writer->column_of[stack->event];
	GpPprof__Sample sample = GP_PPROF__SAMPLE__INIT;
	g_autofree uint64_t *ids = g_new(uint64_t, stack->n_frames);
	g_autofree GpPprof__Label *labels = g_new(GpPprof__Label, stack->labels->len);
	g_autofree GpPprof__Label **list = g_new(GpPprof__Label *, stack->labels->len);

	if (column == NO_COLUMN)
		return;
	for (size_t first = 0, i = 0; i < stack->n_frames; i++)
		if (!stack->frames[i]->inlined || i + 1 == stack->n_frames) {
			ids[sample.n_location_id++] =
				location_id(writer, stack->frames + first, i + 1 - first);
			first = i + 1;
		}
	for (unsigned i = 0; i < stack->labels->len; i++) {
		list[sample.n_label++] = &labels[i];
		gp_pprof__label__init(&labels[i]);
		labels[i].key = string_id(writer, gp_label_at(stack->labels, i)->name);
		labels[i].str = string_id(writer, gp_label_at(stack->labels, i)->text);
	}
	memset(writer->values, 0, writer->columns * sizeof(*writer->values));
	/* Each event of a result has the same spans, which must count once. */
	if (writer->stacks->recording || column == 1)
		writer->values[0] = (int64_t)stack->weight.samples;
	writer->values[column] = (int64_t)stack->weight.period;
	sample.location_id = ids;
	sample.label = list;
	sample.n_value = writer->columns;
	sample.value = writer->values;
	EMIT_ITEM(writer, sample, &sample);
}

/* pprof takes the first mapping for the program. */
static void map_program(void *context, const struct gp_weighed_stack *stack)
{
	struct writer *writer = context;

	for (size_t i = 0; i < stack->n_frames && !g_hash_table_size(writer->mappings); i++) {
		const struct gp_frame_function *function = stack->frames[i]->function;

		if (!function->kernel && function->object[0] == '/' &&
		    !strstr(function->object, ".so"))
			mapping_id(writer, function);
	}
}

static unsigned add_column(struct writer *writer, const char *name, const char *unit)
{
	GpPprof__ValueType type = GP_PPROF__VALUE_TYPE__INIT;

	type.type = string_id(writer, name);
	type.unit = string_id(writer, g_str_equal(unit, "ns") ? "nanoseconds"
				      : *unit		      ? unit
							      : "count");
	EMIT_ITEM(writer, sample_type, &type);
	return writer->columns++;
}

static void write_profile(struct writer *writer, unsigned chosen, bool alone)
{
	const struct gp_stacks *stacks = writer->stacks;
	GpPprof__Profile header = GP_PPROF__PROFILE__INIT;
	g_autofree unsigned *column_of = g_new(unsigned, stacks->events->len);
	g_autofree int64_t *values = g_new(int64_t, stacks->events->len + 1);

	string_id(writer, "");
	add_column(writer,
		   stacks->recording			 ? "samples"
		   : gp_result_has_trees(stacks->result) ? "calls"
							 : "spans",
		   "");
	for (unsigned i = 0; i < stacks->events->len; i++) {
		const struct gp_stack_event *event = gp_stacks_event(stacks, i);

		column_of[i] = event->has_weight && (!alone || i == chosen)
				       ? add_column(writer, event->name, event->unit)
				       : NO_COLUMN;
	}
	if (stacks->recording) {
		const struct gp_recording_info *info = gp_recording_info(stacks->recording);

		header.has_duration_nanos = true;
		header.duration_nanos = (int64_t)(info->last_ns - info->first_ns);
	}
	header.has_default_sample_type = true;
	header.default_sample_type = string_id(writer, gp_stacks_event(stacks, chosen)->name);
	emit(writer, &header);
	for (unsigned i = 0; i < stacks->warnings->len; i++)
		EMIT_ITEM(writer, comment, string_id(writer, stacks->warnings->pdata[i]));
	writer->column_of = column_of;
	writer->values = values;
	gp_stacks_visit(stacks, map_program, writer);
	gp_stacks_visit(stacks, add_sample, writer);
}

static GHashTable *ids_new(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

struct gp_error *gp_export_pprof(struct gp_export_job *job)
{
	g_autoptr(gp_stacks) stacks = NULL;
	g_autoptr(GHashTable) strings = ids_new();
	g_autoptr(GHashTable) mappings = ids_new();
	g_autoptr(GHashTable) functions = ids_new();
	g_autoptr(GHashTable) locations = ids_new();
	struct writer writer = { { compress_piece },	 .output = job->output,
				 .strings = strings,	 .mappings = mappings,
				 .functions = functions, .locations = locations };
	unsigned chosen;

	GP_TRY(gp_export_load(job, job->options->input, &stacks));
	GP_TRY(gp_stacks_find_event(stacks, job->options->event, &chosen));
	if (deflateInit2(&writer.zip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, 8,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		return gp_error_new(GP_ERROR_SYSTEM, NULL, "cannot start compressing");
	writer.stacks = stacks;
	write_profile(&writer, chosen, job->options->event);
	deflate_all(&writer, NULL, 0, Z_FINISH);
	deflateEnd(&writer.zip);
	return NULL;
}
