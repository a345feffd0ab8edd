/*
 * Reading results back. Unknown keys are ignored, but a known key with the wrong kind of value is
 * refused: taking it for 0 would be a silent misreading.
 */
#include "result/json_read.h"

#include "result/call_log.h"

#include <math.h>

#define REMEDY "'gateprof stat --json -o FILE' writes a result"

static struct gp_error *malformed(const char *key, const char *expected)
{
	return gp_error_new(GP_ERROR_FORMAT, NULL, "'%s' is not %s", key, expected);
}

static bool as_count(json_object *object, long double *count)
{
	if (json_object_is_type(object, json_type_int) && json_object_get_int64(object) >= 0)
		*count = json_object_get_uint64(object);
	else if (json_object_is_type(object, json_type_double))
		*count = json_object_get_double(object);
	else
		return false;
	return *count >= 0 && *count <= UINT64_MAX;
}

/* Reads the members of one object, and keeps the first complaint. */
struct fields {
	json_object *object;
	struct gp_error *error;
};

static void complain(struct fields *fields, const char *key, const char *expected)
{
	if (!fields->error)
		fields->error = malformed(key, expected);
}

static long double number(struct fields *fields, const char *key, long double otherwise)
{
	json_object *member = json_object_object_get(fields->object, key);
	long double count;

	if (member && as_count(member, &count))
		return count;
	if (member)
		complain(fields, key, "a number from 0 up");
	return otherwise;
}

static int64_t identifier(struct fields *fields, const char *key)
{
	long double value = number(fields, key, -1);

	return (int64_t)MIN(value, INT32_MAX);
}

static json_object *typed(struct fields *fields, const char *key, enum json_type type)
{
	json_object *member = gp_json_member(fields->object, key, type);

	if (!member && json_object_object_get(fields->object, key))
		complain(fields, key,
			 type == json_type_array    ? "a list"
			 : type == json_type_object ? "an object"
						    : "text");
	return member;
}

static const char *text(struct fields *fields, const char *key)
{
	return g_intern_string(json_object_get_string(typed(fields, key, json_type_string)));
}

/* The item of a list member; NULL past its end, and where it has another type. */
static json_object *item(struct fields *fields, const char *key, size_t index, enum json_type type)
{
	json_object *list = typed(fields, key, json_type_array);

	if (fields->error || !list || index >= json_object_array_length(list))
		return NULL;
	if (json_object_is_type(json_object_array_get_idx(list, index), type))
		return json_object_array_get_idx(list, index);
	complain(fields, key, type == json_type_string ? "a list of text" : "a list of objects");
	return NULL;
}

static bool read_bucket(json_object *list, struct gp_bucket *bucket)
{
	long double parts[3];

	if (!json_object_is_type(list, json_type_array) || json_object_array_length(list) < 3)
		return false;
	for (size_t i = 0; i < 3; i++)
		if (!as_count(json_object_array_get_idx(list, i), &parts[i]))
			return false;
	*bucket = (struct gp_bucket){ (uint64_t)parts[0], (uint64_t)parts[1], (uint64_t)parts[2] };
	/* Only real floors are taken, which bounds a histogram's length. */
	return bucket->floor == gp_bucket_floor(bucket->floor, GP_EXACT_COUNTS) &&
	       bucket->count < 1ULL << 50;
}

static struct gp_error *read_histogram(struct gp_value *value, json_object *object)
{
	struct fields fields = { object };
	g_autoptr(gp_histogram) histogram = gp_histogram_new();
	json_object *buckets = typed(&fields, "buckets", json_type_array);
	uint64_t min = (uint64_t)number(&fields, "min", 1);
	uint64_t max = (uint64_t)number(&fields, "max", 0);

	GP_TRY(fields.error);
	if (!buckets || min > max)
		return malformed("histogram", "a min, a max and buckets");
	for (size_t i = 0; i < json_object_array_length(buckets); i++) {
		struct gp_bucket bucket;

		if (!read_bucket(json_object_array_get_idx(buckets, i), &bucket))
			return malformed("buckets", "a list of [floor, count, sum]");
		gp_histogram_add(histogram, bucket, min, max);
	}
	if (histogram->count)
		value->per_span = g_steal_pointer(&histogram);
	return NULL;
}

static struct gp_error *find_event(struct gp_result *result, const char *name, unsigned *index)
{
	*index = gp_result_add_event(result, (struct gp_result_event){ .name = name, .group = -1 });
	if (*index >= GP_MAX_RESULT_EVENTS)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "more than %d events",
				    GP_MAX_RESULT_EVENTS);
	return NULL;
}

static struct gp_error *read_count(struct gp_value *value, struct gp_result_event *event,
				   json_object *object)
{
	struct fields fields = { object };
	json_object *histogram = typed(&fields, "histogram", json_type_object);
	const char *unit = text(&fields, "unit");
	const char *is = text(&fields, "is");

	if (is && is != gp_identity_text(&event->is))
		gp_result_event_identify(event, gp_identity_of_name(is));
	event->unit = unit ? unit : event->unit;
	event->scale = (double)number(&fields, "scale", event->scale);
	event->group = MAX(event->group, (int)identifier(&fields, "group"));
	value->total = number(&fields, "total", 0);
	value->raw = number(&fields, "raw", value->total);
	value->uncertainty = (double)number(&fields, "uncertainty", 0);
	value->coverage = (double)number(&fields, "coverage", 1);
	value->enabled_ns = (uint64_t)number(&fields, "enabled_ns", 0);
	value->running_ns = (uint64_t)number(&fields, "running_ns", 0);
	value->skew_ns = (uint64_t)number(&fields, "skew_ns", 0);
	value->spread = (double)number(&fields, "stderr", 0);
	value->covers = text(&fields, "covers");
	value->reason = text(&fields, "reason");
	value->standing = value->coverage < 1 || value->reason ? GP_ESTIMATED : GP_MEASURED;
	if (value->standing == GP_ESTIMATED && !value->reason)
		value->reason = "its counter did not run all the time";
	gp_value_judge_uncertainty(value);
	if (event->scale <= 0)
		complain(&fields, "scale", "above 0");
	else
		value->cost = (double)number(&fields, "probe_cost", 0) / event->scale;
	if (value->coverage > 1)
		complain(&fields, "coverage", "a share from 0 to 1");
	GP_TRY(fields.error);
	return histogram ? read_histogram(value, histogram) : NULL;
}

static struct gp_error *read_value(struct gp_row *row, const char *name, json_object *object)
{
	json_object *supported = gp_json_member(object, "supported", json_type_boolean);
	json_object *total;
	unsigned index;

	if (!json_object_object_get_ex(object, "total", &total))
		return gp_error_new(GP_ERROR_FORMAT, NULL, "it has no 'total'");
	GP_TRY(find_event(row->result, name, &index));
	if (total)
		return read_count(
			gp_row_slot(row, index),
			&g_array_index(row->result->events, struct gp_result_event, index), object);
	gp_row_miss(row, index,
		    supported && !json_object_get_boolean(supported) ? GP_NOT_SUPPORTED
								     : GP_NOT_COUNTED,
		    gp_json_string(object, "reason"));
	return NULL;
}

static void read_labels(GArray *labels, json_object *object)
{
	if (!object)
		return;
	json_object_object_foreach(object, name, value) {
		if (json_object_is_type(value, json_type_int))
			gp_labels_add_number(labels, name, json_object_get_int64(value));
		else
			gp_labels_add(labels, name, json_object_get_string(value));
	}
}

struct gp_error *gp_span_from_json(struct gp_result *result, json_object *object,
				   struct gp_result_span **out)
{
	struct fields fields = { object };
	g_autoptr(gp_result_span) span = gp_result_span_new();
	struct fields events = { typed(&fields, "events", json_type_object) };

	span->number = (uint64_t)number(&fields, "span", 0);
	span->pid = (uint32_t)(uint64_t)number(&fields, "pid", 0);
	span->tid = (uint32_t)(uint64_t)number(&fields, "tid", 0);
	span->time_ns = (uint64_t)number(&fields, "time", 0);
	span->end_ns = (uint64_t)number(&fields, "end", 0);
	span->source = text(&fields, "source");
	read_labels(span->show, typed(&fields, "show", json_type_object));
	result->holds_memory |= span->show->len > 0;
	GP_TRY(fields.error);
	if (!events.object)
		return malformed("events", "an object");
	json_object_object_foreach(events.object, name, unused) {
		unsigned index;

		(void)unused;
		GP_TRY(find_event(result, name, &index));
		gp_span_set(span, index, (double)number(&events, name, NAN));
		GP_TRY(events.error);
	}
	GP_TRY(gp_call_log_read(span, object));
	*out = g_steal_pointer(&span);
	return NULL;
}

static struct gp_error *read_row(struct gp_row *row, json_object *object)
{
	struct fields fields = { object };
	json_object *events = typed(&fields, "events", json_type_object);
	json_object *note;

	row->spans = (double)number(&fields, "spans", 0);
	row->unclosed = (double)number(&fields, "unclosed", 0);
	row->missed = (double)number(&fields, "missed", 0);
	row->rejected = (double)number(&fields, "rejected", 0);
	row->undelivered = (double)number(&fields, "undelivered", 0);
	row->overlapped = (double)number(&fields, "overlapped", 0);
	row->missing = text(&fields, "reason");
	row->mark = text(&fields, "spans_reason");
	g_free(row->comm);
	row->comm = g_strdup(gp_json_string(object, "comm"));
	for (size_t i = 0; (note = item(&fields, "notes", i, json_type_string)); i++)
		gp_row_add_note(row, "%s", json_object_get_string(note));
	if (!gp_row_is_whole(row) && !row->missing && !json_object_object_get(object, "spans"))
		complain(&fields, "spans", "there");
	GP_TRY(fields.error);
	if (!events)
		return malformed("events", "there");
	json_object_object_foreach(events, name, value) {
		struct gp_error *error = read_value(row, name, value);

		if (error)
			return gp_error_prefix(error, "event '%s'", name);
	}
	return NULL;
}

static struct gp_error *read_contribution(struct gp_row *row, json_object *object)
{
	struct fields fields = { object };
	struct gp_contribution contribution = {
		.host = text(&fields, "host"),
		.pid = identifier(&fields, "pid"),
		.rank = identifier(&fields, "rank"),
		.duration_ns = (double)number(&fields, GP_DURATION, 0),
		.spans = (double)number(&fields, "spans", 0),
	};

	g_array_append_val(row->slowest, contribution);
	return fields.error;
}

/* Whether a part's key has a value from the target, and does not only say where a span ran. */
static bool has_value(const GArray *key)
{
	static const char *const places[] = { "context", "irq",	   "thread", "process", "cpu",
					      "core",	 "socket", "caller", NULL };

	for (unsigned i = 0; i < key->len; i++)
		if (!g_strv_contains(places, gp_label_at(key, i)->name))
			return true;
	return false;
}

static struct gp_error *read_part(struct gp_row *row, json_object *object)
{
	g_autoptr(GArray) key = gp_labels_new();

	read_labels(key, gp_json_member(object, "key", json_type_object));
	if (!key->len)
		return malformed("key", "there");
	row->result->holds_memory |= has_value(key);
	GP_TRY(read_row(gp_row_part_keyed(row, key), object));
	return gp_call_tree_read(gp_row_part_keyed(row, key), object);
}

static struct gp_error *read_gate(struct gp_json_file *file, struct gp_row *row,
				  json_object *object)
{
	struct fields fields = { object };
	json_object *entry;

	GP_TRY(read_row(row, object));
	GP_TRY(gp_call_tree_read(row, object));
	for (size_t i = 0; (entry = item(&fields, "by", i, json_type_int)); i++) {
		g_autoptr(json_object) part = gp_json_file_part(file, entry);

		GP_TRY(part ? read_part(row, part) : malformed("by", "a list of objects"));
	}
	for (size_t i = 0; (entry = item(&fields, "top", i, json_type_int)); i++) {
		g_autoptr(json_object) kept = gp_json_file_part(file, entry);
		struct gp_result_span *span = NULL;

		GP_TRY(kept ? gp_span_from_json(row->result, kept, &span)
			    : malformed("top", "a list of objects"));
		g_ptr_array_add(row->top, span);
	}
	for (size_t i = 0; (entry = item(&fields, "slowest", i, json_type_object)); i++)
		GP_TRY(read_contribution(row, entry));
	return fields.error;
}

static struct gp_error *read_origin(struct gp_result *result, json_object *object)
{
	struct fields fields = { object };
	struct fields machine = { typed(&fields, "machine", json_type_object) };
	g_autoptr(GStrvBuilder) command = g_strv_builder_new();
	json_object *word;

	result->machine = (struct gp_result_machine){
		.cpu = text(&machine, "cpu"),
		.arch = text(&machine, "arch"),
		.kernel = text(&machine, "kernel"),
		.cpus = (unsigned)(uint64_t)number(&machine, "cpus", 0),
	};
	if (machine.error) {
		gp_error_free(fields.error);
		return machine.error;
	}
	result->engine = text(&fields, "engine");
	result->exited = identifier(&fields, "exit_status") >= 0;
	result->exit_status = result->exited ? (int)identifier(&fields, "exit_status") : 0;
	result->host = text(&fields, "host");
	result->target = text(&fields, "target");
	result->tree_arguments = text(&fields, "tree_arguments");
	result->date = text(&fields, "date");
	result->pid = identifier(&fields, "pid");
	result->rank = identifier(&fields, "rank");
	result->merged = (uint64_t)number(&fields, "merged", 0);
	result->is_interval = json_object_object_get(object, "time");
	result->time_ns = (uint64_t)number(&fields, "time", 0);
	for (size_t i = 0; (word = item(&fields, "command", i, json_type_string)); i++)
		g_strv_builder_add(command, json_object_get_string(word));
	result->command = g_strv_builder_end(command);
	return fields.error;
}

/* A result of gateprof 0.1 has none, and one that is not known is null. */
static struct gp_error *read_overhead(struct gp_result *result, json_object *object)
{
	struct fields fields = { gp_json_member(object, "overhead", json_type_object) };

	result->overhead_ns = (double)number(&fields, "cpu_ns", NAN);
	result->target_cpu_ns = (double)number(&fields, "target_cpu_ns", 0);
	return fields.error;
}

static struct gp_error *check_schema(json_object *object)
{
	long double schema;

	if (!as_count(json_object_object_get(object, "schema"), &schema) || schema < 1)
		return gp_error_new(GP_ERROR_FORMAT, REMEDY,
				    "is not a gateprof result: it has no 'schema' number");
	if (schema > GP_SCHEMA)
		return gp_error_new(
			GP_ERROR_FORMAT, "read it with a newer gateprof",
			"has schema %.0Lf, newer than the schema %d that this gateprof reads",
			schema, GP_SCHEMA);
	if (!gp_json_member(object, "gates", json_type_array) ||
	    !gp_json_member(object, "whole", json_type_object))
		return gp_error_new(
			GP_ERROR_FORMAT, REMEDY,
			"is not a result of 'gateprof stat': it lacks 'whole' or 'gates'");
	return NULL;
}

static const char *unit_of_metric(json_object *object, size_t index)
{
	json_object *units = gp_json_member(object, "metric_units", json_type_array);

	return units ? json_object_get_string(json_object_array_get_idx(units, index)) : NULL;
}

static struct gp_error *read_run(struct gp_json_file *file, struct gp_result *result,
				 json_object *object)
{
	struct fields fields = { object };
	json_object *entry;
	struct gp_error *error;

	GP_TRY(check_schema(object));
	GP_TRY(read_origin(result, object));
	GP_TRY(read_overhead(result, object));
	error = read_gate(file, result->whole, json_object_object_get(object, "whole"));
	if (error)
		return gp_error_prefix(error, "the whole run");
	for (size_t i = 0; (entry = item(&fields, "gates", i, json_type_object)); i++) {
		const char *name = gp_json_string(entry, "name");

		if (!name || !*name)
			return gp_error_new(GP_ERROR_FORMAT, NULL, "gate %zu has no 'name'", i + 1);
		if (gp_result_find_gate(result, name))
			return gp_error_new(GP_ERROR_FORMAT, NULL, "has two gates named '%s'",
					    name);
		error = read_gate(file, gp_result_gate_named(result, name), entry);
		if (error)
			return gp_error_prefix(error, "gate '%s'", name);
	}
	for (size_t i = 0; (entry = item(&fields, "metric_definitions", i, json_type_string)); i++)
		GP_TRY(gp_result_add_metric(result, json_object_get_string(entry),
					    unit_of_metric(object, i)));
	return fields.error;
}

struct gp_error *gp_result_from_json(struct gp_json_file *file, json_object *object,
				     struct gp_result **out)
{
	g_autoptr(gp_result) result = gp_result_blank();
	struct fields fields = { object };
	json_object *entry;

	GP_TRY(read_run(file, result, object));
	for (size_t i = 0; (entry = item(&fields, "runs", i, json_type_object)); i++) {
		g_ptr_array_add(result->runs, gp_result_blank());
		GP_TRY(read_run(file, result->runs->pdata[i], entry));
	}
	GP_TRY(fields.error);
	*out = g_steal_pointer(&result);
	return NULL;
}

/* Sets *out to NULL at the end of the file. */
static struct gp_error *read_next(struct gp_json_file *file, struct gp_result **out, bool *cut)
{
	g_autoptr(json_object) object = NULL;

	*out = NULL;
	GP_TRY(gp_json_file_next(file, &object, cut));
	return object ? gp_result_from_json(file, object, out) : NULL;
}

static struct gp_error *read_file(const char *path, struct gp_result **out)
{
	g_autoptr(gp_json_file) file = NULL;
	g_autoptr(gp_result) result = NULL;
	bool cut;

	GP_TRY(gp_json_file_open(path, &file));
	GP_TRY(read_next(file, &result, &cut));
	if (!result)
		return gp_error_new(GP_ERROR_FORMAT, REMEDY, "is not a gateprof result: it is %s",
				    cut ? "cut short" : "empty");
	for (;;) {
		g_autoptr(gp_result) next = NULL;

		GP_TRY(read_next(file, &next, &cut));
		if (!next && (!cut || result->is_interval))
			break;
		if (!next || !result->is_interval || !next->is_interval)
			return gp_error_new(
				GP_ERROR_FORMAT,
				"keep each in a file, and combine them with 'gateprof merge'",
				"holds more than one result");
		GP_TRY(gp_result_accumulate(result, next));
	}
	if (cut)
		gp_row_add_note(result->whole, "the last interval was cut short, and is left out");
	result->is_interval = false;
	gp_result_finish(result);
	*out = g_steal_pointer(&result);
	return NULL;
}

struct gp_error *gp_result_read(const char *path, struct gp_result **out)
{
	struct gp_error *error = read_file(path, out);

	return error ? gp_error_prefix(error, "%s", path) : NULL;
}
