#include "script.h"

static void write_origin(struct gp_json *json, const struct gp_sample *sample, unsigned fields)
{
	if (fields & SCRIPT_TIME)
		gp_json_unsigned(json, "time", sample->time_ns);
	if (fields & SCRIPT_PID)
		gp_json_signed(json, "pid", sample->pid);
	if (fields & SCRIPT_TID)
		gp_json_signed(json, "tid", sample->tid);
	if (fields & SCRIPT_COMM && sample->comm)
		gp_json_text(json, "comm", sample->comm);
	if (fields & SCRIPT_CPU)
		gp_json_unsigned(json, "cpu", sample->cpu);
	if (fields & SCRIPT_PERIOD)
		gp_json_unsigned(json, "period", sample->period);
}

static void write_code(struct gp_json *json, const struct gp_sample *sample, unsigned fields)
{
	const struct gp_frame *frame = script_real_frame(sample);

	if (fields & SCRIPT_IP)
		gp_json_hex(json, "ip", sample->ip);
	if (fields & SCRIPT_SYMBOL)
		gp_json_text(json, "symbol", frame->function->name);
	if (fields & SCRIPT_OBJECT)
		gp_json_text(json, "object", frame->function->object);
	if (fields & SCRIPT_LINE && sample->frames[0]->file) {
		gp_json_text(json, "file", sample->frames[0]->file);
		gp_json_unsigned(json, "line", sample->frames[0]->line);
	}
	if (!(fields & SCRIPT_STACK))
		return;
	gp_json_array(json, "stack");
	for (size_t i = 0; i < sample->n_frames; i++)
		gp_json_text(json, NULL, sample->frames[i]->function->name);
	gp_json_end(json);
}

static void write_memory(struct gp_json *json, const struct gp_sample *sample, unsigned fields)
{
	const char *variable = fields & SCRIPT_ADDR ? gp_sample_data_symbol(sample, NULL) : NULL;

	if (fields & SCRIPT_ADDR)
		gp_json_hex(json, "addr", sample->addr);
	if (variable)
		gp_json_text(json, "data_symbol", variable);
	if (fields & SCRIPT_LATENCY)
		gp_json_unsigned(json, "latency", sample->latency);
	if (fields & SCRIPT_SOURCE && sample->data_source)
		gp_json_text(json, "data_source", sample->data_source);
}

static void write_fields(struct gp_json *json, const char *key, const struct gp_field *fields,
			 size_t count)
{
	gp_json_object(json, key);
	for (size_t i = 0; i < count; i++)
		gp_json_field(json, &fields[i]);
	gp_json_end(json);
}

static void write_part(struct gp_json *json, const char *key, const struct gp_sample *sample,
		       enum gp_sample_part part)
{
	const struct gp_field *fields;
	size_t count = gp_sample_fields(sample, part, &fields);

	if (count > 0)
		write_fields(json, key, fields, count);
}

static void write_raw(struct gp_json *json, const struct gp_sample *sample)
{
	const char *kind = gp_sample_raw_kind(sample);
	const struct gp_field *fields;
	size_t count;

	if (!kind)
		return;
	count = gp_sample_fields(sample, GP_PART_RAW, &fields);
	gp_json_object(json, "raw");
	gp_json_text(json, "kind", kind);
	write_fields(json, "fields", fields, count);
	gp_json_end(json);
}

static void write_branches(struct gp_json *json, const struct gp_sample *sample)
{
	const struct gp_field *fields;
	size_t count = gp_sample_fields(sample, GP_PART_BRANCHES, &fields);

	if (count == 0)
		return;
	gp_json_array(json, "branches");
	for (size_t i = 0; i < count; i += GP_BRANCH_FIELDS)
		write_fields(json, NULL, fields + i, GP_BRANCH_FIELDS);
	gp_json_end(json);
}

void script_write_json(struct gp_json *json, const struct gp_recording *recording,
		       const struct gp_sample *sample, unsigned fields)
{
	gp_json_object(json, NULL);
	if (fields & SCRIPT_EVENT)
		gp_json_text(json, "event", gp_recording_event(recording, sample->event)->name);
	write_origin(json, sample, fields);
	write_code(json, sample, fields);
	if (fields & SCRIPT_GATES) {
		gp_json_object(json, "gates");
		for (size_t i = 0; i < sample->n_spans; i++)
			gp_json_unsigned(json,
					 gp_recording_gate(recording, sample->spans[i].gate)->name,
					 sample->spans[i].span);
		gp_json_end(json);
	}
	if (fields & SCRIPT_CONTEXT && sample->context)
		gp_json_text(json, "context", sample->context);
	if (fields & SCRIPT_USER_REGS)
		write_part(json, "regs", sample, GP_PART_USER_REGS);
	if (fields & SCRIPT_INTR_REGS)
		write_part(json, "intr_regs", sample, GP_PART_INTR_REGS);
	write_memory(json, sample, fields);
	if (fields & SCRIPT_READ)
		write_part(json, "read", sample, GP_PART_READ);
	if (fields & SCRIPT_RAW)
		write_raw(json, sample);
	if (fields & SCRIPT_BRANCHES)
		write_branches(json, sample);
	gp_json_end(json);
}
