/* `stat --json` and --spans. docs/results.md describes every key. */
#include "result/json.h"
#include "view/view.h"

#include <inttypes.h>
#include <math.h>

static void set_number(json_object *object, const char *key, long double number)
{
	gp_json_set(object, key, gp_json_number(number));
}

/* For keys that are left out where there is nothing to say. */
static void offer_text(json_object *object, const char *key, const char *text)
{
	if (text)
		gp_json_set(object, key, gp_json_text(text));
}

static void offer_number(json_object *object, const char *key, long double number)
{
	if (number > 0)
		set_number(object, key, number);
}

#define MANY_GATES 64

/* Stands for JSON that is already text, which it takes. */
static json_object *written_json(char *text)
{
	json_object *object = json_object_new_array_ext(1);

	json_object_set_serializer(object, json_object_userdata_to_json_string, text,
				   json_object_free_userdata);
	return object;
}

/* As one line, which takes a tenth of the memory that the objects do. */
static json_object *one_line(json_object *object)
{
	GString *text = g_string_new(NULL);

	gp_json_append(text, object, false);
	return written_json(g_strchomp(g_string_free(text, FALSE)));
}

/* Written out here, so that hundreds of buckets take one line and no objects. */
static json_object *buckets_json(const struct gp_histogram *histogram)
{
	GString *text = g_string_new("[");

	for (unsigned i = 0; i < histogram->buckets->len; i++) {
		const struct gp_bucket *bucket = gp_histogram_bucket(histogram, i);

		g_string_append_printf(text, "%s[%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]",
				       i ? "," : "", bucket->floor, bucket->count, bucket->sum);
	}
	g_string_append_c(text, ']');
	return written_json(g_string_free(text, FALSE));
}

static void add_distribution(json_object *object, const struct gp_row *row, unsigned event)
{
	const struct gp_histogram *histogram = gp_row_at(row, (int)event)->per_span;
	json_object *per_span = json_object_new_object();
	json_object *stored = json_object_new_object();

	for (unsigned i = 0; i < GP_QUANTILES; i++)
		set_number(per_span, gp_quantiles[i].name,
			   gp_row_quantile(row, event, gp_quantiles[i].share));
	gp_json_set(object, "per_span", per_span);
	set_number(stored, "min", histogram->min);
	set_number(stored, "max", histogram->max);
	gp_json_set(stored, "buckets", buckets_json(histogram));
	gp_json_set(object, "histogram", stored);
}

static json_object *value_json(const struct gp_row *row, unsigned index)
{
	const struct gp_result_event *event = gp_result_event_at(row->result, index);
	const struct gp_value *value = gp_row_at(row, (int)index);
	json_object *object = json_object_new_object();

	if (!gp_value_known(value)) {
		gp_json_set(object, "total", NULL);
		offer_text(object, "reason", value->reason);
		if (value->standing == GP_NOT_SUPPORTED)
			gp_json_set(object, "supported", json_object_new_boolean(false));
		return object;
	}
	set_number(object, "total", value->total);
	set_number(object, "raw", value->raw);
	offer_text(object, "unit", event->unit);
	if (event->scale != 1)
		set_number(object, "scale", event->scale);
	gp_json_set(object, "coverage",
		    value->coverage < 1 ? gp_json_number(value->coverage)
					: json_object_new_double(1));
	if (value->standing == GP_ESTIMATED) {
		gp_json_set(object, "estimated", json_object_new_boolean(true));
		offer_text(object, "reason", value->reason);
	}
	offer_number(object, "enabled_ns", value->enabled_ns);
	offer_number(object, "running_ns", value->running_ns);
	if (event->group >= 0 && value->coverage < 1)
		set_number(object, "group", event->group);
	if (row != row->result->whole)
		set_number(object, "share", gp_row_share(row, index));
	offer_text(object, "covers", gp_row_covers(row, index));
	if (gp_row_covers(row, index) || value->skew_ns)
		set_number(object, "skew_ns", value->skew_ns);
	if (!gp_row_is_whole(row))
		set_number(object, "probe_cost", value->cost * event->scale);
	if (row->result->runs->len > 1)
		set_number(object, "stderr", value->spread);
	if (value->per_span)
		add_distribution(object, row, index);
	return object;
}

static json_object *labels_json(const GArray *labels)
{
	json_object *object = json_object_new_object();

	for (unsigned i = 0; i < labels->len; i++) {
		const struct gp_label *label = gp_label_at(labels, i);

		gp_json_set(object, label->name,
			    label->is_number
				    ? json_object_new_int64(g_ascii_strtoll(label->text, NULL, 10))
				    : gp_json_text(label->text));
	}
	return object;
}

static json_object *span_json(const struct gp_result *result, const char *gate,
			      const struct gp_result_span *span)
{
	json_object *object = json_object_new_object();
	json_object *events = json_object_new_object();

	offer_text(object, "gate", gate);
	set_number(object, "span", span->number);
	set_number(object, "pid", span->pid);
	set_number(object, "tid", span->tid);
	set_number(object, "time", span->time_ns);
	offer_number(object, "end", span->end_ns);
	offer_text(object, "source", span->source);
	for (unsigned i = 0; i < result->events->len; i++)
		if (!isnan(gp_span_get(span, i)))
			set_number(events, gp_result_event_at(result, i)->name,
				   gp_span_get(span, i));
	gp_json_set(object, "events", events);
	gp_json_set(object, "show", labels_json(span->show));
	return object;
}

void gp_span_append_json(GString *out, const struct gp_result *result, const char *gate,
			 const struct gp_result_span *span)
{
	gp_json_append(out, span_json(result, gate, span), false);
}

static void add_derived(json_object *object, const struct gp_row *row)
{
	g_autoptr(GArray) all = gp_row_derive(row);
	json_object *metrics = all->len ? json_object_new_object() : NULL;

	for (unsigned i = 0; i < all->len; i++) {
		const struct gp_derived_info *derived =
			&g_array_index(all, struct gp_derived_info, i);
		json_object *metric = json_object_new_object();

		set_number(metric, "value", derived->value);
		offer_text(metric, "unit", derived->unit);
		if (derived->standing == GP_ESTIMATED)
			gp_json_set(metric, "estimated", json_object_new_boolean(true));
		offer_text(metric, "reason", derived->reason);
		gp_json_set(metrics, derived->name, metric);
	}
	if (metrics)
		gp_json_set(object, "metrics", metrics);
}

/* Appends to a list that exists only once it has an item. */
static void append_to(json_object *object, const char *key, json_object *item)
{
	if (!json_object_object_get(object, key))
		gp_json_set(object, key, json_object_new_array());
	json_object_array_add(json_object_object_get(object, key), item);
}

static void add_source(json_object *object, const char *host, int64_t pid, int64_t rank)
{
	offer_text(object, "host", host);
	if (pid >= 0)
		set_number(object, "pid", pid);
	if (rank >= 0)
		set_number(object, "rank", rank);
}

static json_object *row_json(const struct gp_row *row)
{
	json_object *object = json_object_new_object();
	json_object *events = json_object_new_object();

	if (row->parent)
		gp_json_set(object, "key", labels_json(row->key));
	else if (!gp_row_is_whole(row))
		offer_text(object, "name", row->name);
	offer_text(object, "comm", row->comm);
	set_number(object, "spans", row->missing ? NAN : row->spans);
	offer_text(object, "reason", row->missing);
	set_number(object, "unclosed", row->unclosed);
	set_number(object, "missed", row->missed);
	set_number(object, "rejected", row->rejected);
	if (!row->parent && !gp_row_is_whole(row))
		set_number(object, "undelivered", row->undelivered);
	for (unsigned i = 0; i < row->result->events->len; i++)
		if (gp_row_at(row, (int)i)->standing != GP_ABSENT)
			gp_json_set(events, gp_result_event_at(row->result, i)->name,
				    value_json(row, i));
	gp_json_set(object, "events", events);
	add_derived(object, row);
	for (unsigned i = 0; i < row->notes->len; i++)
		append_to(object, "notes", gp_json_text(gp_row_note(row, i)));
	return object;
}

static json_object *gate_json(const struct gp_row *row)
{
	json_object *object = row_json(row);

	gp_json_set(object, "by", json_object_new_array());
	for (unsigned i = 0; i < row->parts->len; i++)
		append_to(object, "by", row_json(gp_row_part(row, i)));
	gp_json_set(object, "top", json_object_new_array());
	for (unsigned i = 0; i < row->top->len; i++)
		append_to(object, "top", span_json(row->result, NULL, row->top->pdata[i]));
	for (unsigned i = 0; i < row->slowest->len; i++) {
		const struct gp_contribution *slow =
			&g_array_index(row->slowest, struct gp_contribution, i);
		json_object *entry = json_object_new_object();

		add_source(entry, slow->host, slow->pid, slow->rank);
		set_number(entry, "spans", slow->spans);
		set_number(entry, GP_DURATION, slow->duration_ns);
		append_to(object, "slowest", entry);
	}
	return object;
}

json_object *gp_json_machine(const struct gp_result_machine *machine)
{
	json_object *object = json_object_new_object();

	offer_text(object, "cpu", machine->cpu);
	offer_number(object, "cpus", machine->cpus);
	offer_text(object, "arch", machine->arch);
	offer_text(object, "kernel", machine->kernel);
	return object;
}

static json_object *run_json(const struct gp_result *result)
{
	json_object *object = json_object_new_object();

	set_number(object, "schema", GP_SCHEMA);
	if (result->is_interval)
		set_number(object, "time", result->time_ns);
	gp_json_set(object, "engine", gp_json_text(result->engine));
	gp_json_set(object, "command", json_object_new_array());
	for (char **word = result->command; word && *word; word++)
		append_to(object, "command", gp_json_text(*word));
	set_number(object, "exit_status", result->exited ? (double)result->exit_status : NAN);
	add_source(object, result->host, result->pid, result->rank);
	offer_number(object, "merged", result->merged);
	gp_json_set(object, "machine", gp_json_machine(&result->machine));
	for (unsigned i = 0; i < result->metrics->len; i++)
		append_to(object, "metric_definitions",
			  gp_json_text(gp_result_metric_definition(result, i)));
	gp_json_set(object, "whole", gate_json(result->whole));
	gp_json_set(object, "gates", json_object_new_array());
	for (unsigned i = 0; i < result->gates->len; i++) {
		json_object *gate = gate_json(gp_result_gate(result, i));

		append_to(object, "gates", result->gates->len > MANY_GATES ? one_line(gate) : gate);
	}
	return object;
}

void gp_view_json(GString *out, const struct gp_result *result,
		  const struct gp_view_options *options)
{
	json_object *object = run_json(result);

	for (unsigned i = 0; i < result->runs->len; i++)
		append_to(object, "runs", run_json(result->runs->pdata[i]));
	gp_json_append(out, object, !result->is_interval);
}
