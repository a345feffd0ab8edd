#include "script.h"

static void append_origin(GString *out, const struct gp_sample *sample, unsigned fields)
{
	if (fields & SCRIPT_TIME)
		cli_json_number(out, "time", sample->time_ns);
	if (fields & SCRIPT_PID)
		cli_json_signed(out, "pid", sample->pid);
	if (fields & SCRIPT_TID)
		cli_json_signed(out, "tid", sample->tid);
	if (fields & SCRIPT_COMM && sample->comm)
		cli_json_string(out, "comm", sample->comm);
	if (fields & SCRIPT_CPU)
		cli_json_number(out, "cpu", sample->cpu);
	if (fields & SCRIPT_PERIOD)
		cli_json_number(out, "period", sample->period);
}

static void append_code(GString *out, const struct gp_sample *sample, unsigned fields)
{
	const struct gp_frame *frame = script_real_frame(sample);

	if (fields & SCRIPT_IP)
		cli_json_address(out, "ip", sample->ip);
	if (fields & SCRIPT_SYMBOL)
		cli_json_string(out, "symbol", frame->function->name);
	if (fields & SCRIPT_OBJECT)
		cli_json_string(out, "object", frame->function->object);
	if (fields & SCRIPT_LINE && sample->frames[0]->file) {
		cli_json_string(out, "file", sample->frames[0]->file);
		cli_json_number(out, "line", sample->frames[0]->line);
	}
	if (!(fields & SCRIPT_STACK))
		return;
	cli_json_open(out, "stack", '[');
	for (size_t i = 0; i < sample->n_frames; i++)
		cli_json_string(out, NULL, sample->frames[i]->function->name);
	g_string_append_c(out, ']');
}

static void append_memory(GString *out, const struct gp_sample *sample, unsigned fields)
{
	const char *variable = fields & SCRIPT_ADDR ? gp_sample_data_symbol(sample, NULL) : NULL;

	if (fields & SCRIPT_ADDR)
		cli_json_address(out, "addr", sample->addr);
	if (variable)
		cli_json_string(out, "data_symbol", variable);
	if (fields & SCRIPT_LATENCY)
		cli_json_number(out, "latency", sample->latency);
	if (fields & SCRIPT_SOURCE && sample->data_source)
		cli_json_string(out, "data_source", sample->data_source);
}

static void append_fields(GString *out, const char *key, const struct gp_field *fields,
			  size_t count)
{
	cli_json_open(out, key, '{');
	for (size_t i = 0; i < count; i++)
		cli_json_field(out, &fields[i]);
	g_string_append_c(out, '}');
}

static void append_part(GString *out, const char *key, const struct gp_sample *sample,
			enum gp_sample_part part)
{
	const struct gp_field *fields;
	size_t count = gp_sample_fields(sample, part, &fields);

	if (count > 0)
		append_fields(out, key, fields, count);
}

static void append_raw(GString *out, const struct gp_sample *sample)
{
	const char *kind = gp_sample_raw_kind(sample);
	const struct gp_field *fields;
	size_t count;

	if (!kind)
		return;
	count = gp_sample_fields(sample, GP_PART_RAW, &fields);
	cli_json_open(out, "raw", '{');
	cli_json_string(out, "kind", kind);
	append_fields(out, "fields", fields, count);
	g_string_append_c(out, '}');
}

static void append_branches(GString *out, const struct gp_sample *sample)
{
	const struct gp_field *fields;
	size_t count = gp_sample_fields(sample, GP_PART_BRANCHES, &fields);

	if (count == 0)
		return;
	cli_json_open(out, "branches", '[');
	for (size_t i = 0; i < count; i += GP_BRANCH_FIELDS)
		append_fields(out, NULL, fields + i, GP_BRANCH_FIELDS);
	g_string_append_c(out, ']');
}

void script_append_json(GString *out, const struct gp_recording *recording,
			const struct gp_sample *sample, unsigned fields)
{
	g_string_append_c(out, '{');
	if (fields & SCRIPT_EVENT)
		cli_json_string(out, "event", gp_recording_event(recording, sample->event)->name);
	append_origin(out, sample, fields);
	append_code(out, sample, fields);
	if (fields & SCRIPT_GATES) {
		cli_json_open(out, "gates", '{');
		for (size_t i = 0; i < sample->n_spans; i++)
			cli_json_number(out,
					gp_recording_gate(recording, sample->spans[i].gate)->name,
					sample->spans[i].span);
		g_string_append_c(out, '}');
	}
	if (fields & SCRIPT_CONTEXT && sample->context)
		cli_json_string(out, "context", sample->context);
	if (fields & SCRIPT_USER_REGS)
		append_part(out, "regs", sample, GP_PART_USER_REGS);
	if (fields & SCRIPT_INTR_REGS)
		append_part(out, "intr_regs", sample, GP_PART_INTR_REGS);
	append_memory(out, sample, fields);
	if (fields & SCRIPT_READ)
		append_part(out, "read", sample, GP_PART_READ);
	if (fields & SCRIPT_RAW)
		append_raw(out, sample);
	if (fields & SCRIPT_BRANCHES)
		append_branches(out, sample);
	g_string_append(out, "}\n");
}
