#include "result/json_write.h"

#include "result/call_log.h"

#include <math.h>

#define MANY_ROWS 64 /* with more gates or parts, each gets one line */

static void write_distribution(struct gp_json *json, const struct gp_row *row, unsigned event)
{
	const struct gp_histogram *histogram = gp_row_at(row, (int)event)->per_span;

	gp_json_object(json, "per_span");
	for (unsigned i = 0; i < GP_QUANTILES; i++)
		gp_json_number(json, gp_quantiles[i].name,
			       gp_row_quantile(row, event, gp_quantiles[i].share));
	gp_json_end(json);
	gp_json_object(json, "histogram");
	gp_json_unsigned(json, "min", histogram->min);
	gp_json_unsigned(json, "max", histogram->max);
	gp_json_array(json, "buckets");
	gp_json_one_line(json);
	for (unsigned i = 0; i < histogram->n_buckets; i++) {
		const struct gp_bucket *bucket = gp_histogram_bucket(histogram, i);

		gp_json_array(json, NULL);
		gp_json_unsigned(json, NULL, bucket->floor);
		gp_json_unsigned(json, NULL, bucket->count);
		gp_json_unsigned(json, NULL, bucket->sum);
		gp_json_end(json);
	}
	gp_json_end(json);
	gp_json_end(json);
}

static void write_known_value(struct gp_json *json, const struct gp_row *row, unsigned index)
{
	const struct gp_result_event *event = gp_result_event_at(row->result, index);
	const struct gp_value *value = gp_row_at(row, (int)index);

	gp_json_number(json, "total", value->total);
	gp_json_number(json, "uncertainty", value->uncertainty);
	gp_json_number(json, "raw", value->raw);
	gp_json_optional_text(json, "unit", event->unit);
	if (event->name_misleads)
		gp_json_text(json, "is", gp_identity_text(&event->is));
	if (event->scale != 1)
		gp_json_number(json, "scale", event->scale);
	if (value->coverage < 1)
		gp_json_number(json, "coverage", value->coverage);
	else
		gp_json_raw(json, "coverage", "1.0");
	if (value->standing == GP_ESTIMATED) {
		gp_json_bool(json, "estimated", true);
		gp_json_optional_text(json, "reason", value->reason);
	}
	gp_json_optional_number(json, "enabled_ns", value->enabled_ns);
	gp_json_optional_number(json, "running_ns", value->running_ns);
	if (event->group >= 0 && value->coverage < 1)
		gp_json_signed(json, "group", event->group);
	if (row != row->result->whole)
		gp_json_number(json, "share", gp_row_share(row, index));
	gp_json_optional_text(json, "covers", gp_row_covers(row, index));
	if (gp_row_covers(row, index) || value->skew_ns)
		gp_json_unsigned(json, "skew_ns", value->skew_ns);
	if (!gp_row_is_whole(row))
		gp_json_number(json, "probe_cost", value->cost * event->scale);
	if (row->result->runs->len > 1)
		gp_json_number(json, "stderr", value->spread);
	if (value->per_span)
		write_distribution(json, row, index);
}

static void write_value(struct gp_json *json, const struct gp_row *row, unsigned index)
{
	const struct gp_value *value = gp_row_at(row, (int)index);

	gp_json_object(json, gp_result_event(row->result, index));
	if (gp_value_known(value)) {
		write_known_value(json, row, index);
	} else {
		gp_json_text(json, "total", NULL);
		gp_json_optional_text(json, "reason", value->reason);
		if (value->standing == GP_NOT_SUPPORTED)
			gp_json_bool(json, "supported", false);
	}
	gp_json_end(json);
}

static void write_labels(struct gp_json *json, const char *key, const GArray *labels)
{
	gp_json_object(json, key);
	for (unsigned i = 0; i < labels->len; i++) {
		const struct gp_label *label = gp_label_at(labels, i);

		if (label->is_number)
			gp_json_raw(json, label->name, label->text);
		else
			gp_json_text(json, label->name, label->text);
	}
	gp_json_end(json);
}

static void write_span(struct gp_json *json, const struct gp_result *result, const char *gate,
		       const struct gp_result_span *span)
{
	gp_json_object(json, NULL);
	gp_json_optional_text(json, "gate", gate);
	gp_json_unsigned(json, "span", span->number);
	gp_json_unsigned(json, "pid", span->pid);
	gp_json_unsigned(json, "tid", span->tid);
	gp_json_unsigned(json, "time", span->time_ns);
	gp_json_optional_number(json, "end", span->end_ns);
	gp_json_optional_text(json, "source", span->source);
	gp_json_object(json, "events");
	for (unsigned i = 0; i < result->events->len; i++)
		if (!isnan(gp_span_get(span, i)))
			gp_json_number(json, gp_result_event(result, i), gp_span_get(span, i));
	gp_json_end(json);
	write_labels(json, "show", span->show);
	if (span->calls)
		gp_call_log_write(json, span->calls);
	gp_json_end(json);
}

void gp_span_append_json(GString *out, const struct gp_result *result, const char *gate,
			 const struct gp_result_span *span)
{
	write_span(&(struct gp_json){ out }, result, gate, span);
}

static void write_derived(struct gp_json *json, const struct gp_row *row)
{
	g_autoptr(GArray) all = gp_row_derive(row);

	if (!all->len)
		return;
	gp_json_object(json, "metrics");
	for (unsigned i = 0; i < all->len; i++) {
		const struct gp_derived_info *derived =
			&g_array_index(all, struct gp_derived_info, i);

		gp_json_object(json, derived->name);
		gp_json_number(json, "value", derived->value);
		gp_json_optional_text(json, "unit", derived->unit);
		if (derived->standing == GP_ESTIMATED)
			gp_json_bool(json, "estimated", true);
		gp_json_optional_text(json, "reason", derived->reason);
		gp_json_end(json);
	}
	gp_json_end(json);
}

static void write_origin(struct gp_json *json, const char *host, int64_t pid, int64_t rank)
{
	gp_json_optional_text(json, "host", host);
	if (pid >= 0)
		gp_json_signed(json, "pid", pid);
	if (rank >= 0)
		gp_json_signed(json, "rank", rank);
}

/* The members that a part shares with a gate and the whole run. */
static void write_row_members(struct gp_json *json, const struct gp_row *row)
{
	if (row->parent)
		write_labels(json, "key", row->key);
	else if (!gp_row_is_whole(row))
		gp_json_text(json, "name", row->name);
	gp_json_optional_text(json, "comm", row->comm);
	gp_json_number(json, "spans", row->missing ? NAN : row->spans);
	gp_json_optional_text(json, "reason", row->missing);
	gp_json_optional_text(json, "spans_reason", row->mark);
	gp_json_number(json, "unclosed", row->unclosed);
	gp_json_number(json, "missed", row->missed);
	gp_json_number(json, "rejected", row->rejected);
	if (!row->parent && !gp_row_is_whole(row)) {
		gp_json_number(json, "undelivered", row->undelivered);
		gp_json_number(json, "overlapped", row->overlapped);
	}
	gp_json_object(json, "events");
	for (unsigned i = 0; i < row->result->events->len; i++)
		if (gp_row_at(row, (int)i)->standing != GP_ABSENT)
			write_value(json, row, i);
	gp_json_end(json);
	write_derived(json, row);
	if (row->notes->len)
		gp_json_texts(json, "notes", (char **)row->notes->pdata, row->notes->len);
}

static void write_slowest(struct gp_json *json, const GArray *slowest)
{
	gp_json_array(json, "slowest");
	for (unsigned i = 0; i < slowest->len; i++) {
		const struct gp_contribution *slow =
			&g_array_index(slowest, struct gp_contribution, i);

		gp_json_object(json, NULL);
		write_origin(json, slow->host, slow->pid, slow->rank);
		gp_json_number(json, "spans", slow->spans);
		gp_json_number(json, GP_DURATION, slow->duration_ns);
		gp_json_end(json);
	}
	gp_json_end(json);
}

static void write_gate(struct gp_json *json, const char *key, const struct gp_row *row)
{
	gp_json_object(json, key);
	if (!key && row->result->gates->len > MANY_ROWS)
		gp_json_one_line(json);
	write_row_members(json, row);
	gp_json_array(json, "by");
	for (unsigned i = 0; i < row->parts->len; i++) {
		gp_json_object(json, NULL);
		if (row->parts->len > MANY_ROWS)
			gp_json_one_line(json);
		write_row_members(json, gp_row_part(row, i));
		if (gp_row_part(row, i)->tree)
			gp_call_tree_write(json, gp_row_part(row, i));
		gp_json_end(json);
	}
	gp_json_end(json);
	gp_json_array(json, "top");
	for (unsigned i = 0; i < row->top->len; i++)
		write_span(json, row->result, NULL, row->top->pdata[i]);
	gp_json_end(json);
	if (row->slowest->len)
		write_slowest(json, row->slowest);
	if (row->tree)
		gp_call_tree_write(json, row);
	gp_json_end(json);
}

void gp_machine_json(struct gp_json *json, const struct gp_result_machine *machine)
{
	gp_json_object(json, "machine");
	gp_json_optional_text(json, "cpu", machine->cpu);
	gp_json_optional_number(json, "cpus", machine->cpus);
	gp_json_optional_text(json, "arch", machine->arch);
	gp_json_optional_text(json, "kernel", machine->kernel);
	gp_json_end(json);
}

static void write_metric_definitions(struct gp_json *json, const struct gp_result *result)
{
	const char *unit;

	gp_json_array(json, "metric_definitions");
	for (unsigned i = 0; i < result->metrics->len; i++)
		gp_json_text(json, NULL, gp_result_metric_definition(result, i, &unit));
	gp_json_end(json);
	gp_json_array(json, "metric_units");
	gp_json_one_line(json);
	for (unsigned i = 0; i < result->metrics->len; i++) {
		gp_result_metric_definition(result, i, &unit);
		gp_json_text(json, NULL, unit);
	}
	gp_json_end(json);
}

void gp_result_json(struct gp_json *json, const struct gp_result *result)
{
	gp_json_object(json, NULL);
	gp_json_unsigned(json, "schema", GP_SCHEMA);
	if (result->is_interval)
		gp_json_unsigned(json, "time", result->time_ns);
	gp_json_text(json, "engine", result->engine);
	gp_json_texts(json, "command", result->command,
		      result->command ? g_strv_length(result->command) : 0);
	gp_json_number(json, "exit_status", result->exited ? (double)result->exit_status : NAN);
	gp_json_optional_text(json, "target", result->target);
	gp_json_optional_text(json, "tree_arguments", result->tree_arguments);
	gp_json_optional_text(json, "date", result->date);
	write_origin(json, result->host, result->pid, result->rank);
	gp_json_optional_number(json, "merged", result->merged);
	gp_machine_json(json, &result->machine);
	gp_json_object(json, "overhead");
	gp_json_number(json, "cpu_ns", result->overhead_ns);
	gp_json_number(json, "share", gp_result_overhead_share(result));
	gp_json_optional_number(json, "target_cpu_ns", result->target_cpu_ns);
	gp_json_end(json);
	if (result->metrics->len)
		write_metric_definitions(json, result);
	write_gate(json, "whole", result->whole);
	gp_json_array(json, "gates");
	for (unsigned i = 0; i < result->gates->len; i++)
		write_gate(json, NULL, gp_result_gate(result, i));
	gp_json_end(json);
	if (result->runs->len) {
		gp_json_array(json, "runs");
		for (unsigned i = 0; i < result->runs->len; i++)
			gp_result_json(json, result->runs->pdata[i]);
		gp_json_end(json);
	}
	gp_json_end(json);
}
