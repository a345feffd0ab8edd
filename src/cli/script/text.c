/* The layout is perf script's, so that what reads its stacks reads these. */
#include "script.h"

#include <inttypes.h>

static void append_origin(GString *out, const struct gp_sample *sample, unsigned fields)
{
	bool fine = fields & SCRIPT_NANOSECONDS;

	if (fields & SCRIPT_COMM) {
		if (sample->comm)
			gp_append_printable(out, sample->comm);
		else
			g_string_append_printf(out, ":%d", sample->tid);
		g_string_append_c(out, ' ');
	}
	if (fields & SCRIPT_PID && fields & SCRIPT_TID)
		g_string_append_printf(out, "%5d/%-5d ", sample->pid, sample->tid);
	else if (fields & (SCRIPT_PID | SCRIPT_TID))
		g_string_append_printf(out, "%5d ",
				       fields & SCRIPT_PID ? sample->pid : sample->tid);
	if (fields & SCRIPT_CPU)
		g_string_append_printf(out, "[%03u] ", sample->cpu);
	if (fields & SCRIPT_TIME)
		g_string_append_printf(out, "%5" PRIu64 ".%0*" PRIu64 ": ",
				       sample->time_ns / 1000000000, fine ? 9 : 6,
				       sample->time_ns % 1000000000 / (fine ? 1 : 1000));
	if (fields & SCRIPT_PERIOD)
		g_string_append_printf(out, "%10" PRIu64 " ", sample->period);
}

static void append_frame(GString *out, const struct gp_frame *frame, uint64_t address,
			 unsigned fields)
{
	if (fields & SCRIPT_IP) {
		for (unsigned digits = (g_bit_storage(address) + 3) / 4; digits < 16; digits++)
			g_string_append_c(out, ' ');
		gp_append_hex(out, address);
		g_string_append_c(out, ' ');
	}
	if (fields & SCRIPT_SYMBOL) {
		gp_append_printable(out, frame->function->name);
		if (fields & SCRIPT_OFFSET && frame->function->known) {
			g_string_append(out, "+0x");
			gp_append_hex(out, frame->offset + frame->is_call);
		}
		g_string_append_c(out, ' ');
	}
	if (frame->inlined || fields & SCRIPT_OBJECT) {
		g_string_append_c(out, '(');
		gp_append_printable(out, frame->inlined ? "inlined" : frame->function->object);
		g_string_append(out, ") ");
	}
}

static void append_line(GString *out, const struct gp_frame *frame, unsigned fields)
{
	if (fields & SCRIPT_LINE && frame->file) {
		gp_append_printable(out, frame->file);
		g_string_append_printf(out, ":%u ", frame->line);
	}
}

static void append_pair(GString *out, const char *name, const char *text)
{
	gp_append_printable(out, name);
	g_string_append_c(out, '=');
	gp_append_printable(out, text);
	g_string_append_c(out, ' ');
}

static void append_part(GString *out, const char *label, const struct gp_sample *sample,
			enum gp_sample_part part)
{
	const struct gp_field *fields;
	size_t count = gp_sample_fields(sample, part, &fields);

	if (count > 0 && label)
		g_string_append_printf(out, "%s: ", label);
	for (const struct gp_field *field = fields; count-- > 0; field++) {
		char number[24];

		if (field->type == GP_FIELD_ADDRESS)
			g_snprintf(number, sizeof(number), "0x%" PRIx64, field->number);
		else if (field->type == GP_FIELD_SIGNED)
			g_snprintf(number, sizeof(number), "%" PRId64, (int64_t)field->number);
		else
			g_snprintf(number, sizeof(number), "%" PRIu64, field->number);
		append_pair(out, field->name, field->type == GP_FIELD_TEXT ? field->text : number);
	}
}

static void append_branches(GString *out, const struct gp_sample *sample)
{
	const struct gp_field *fields;
	size_t count = gp_sample_fields(sample, GP_PART_BRANCHES, &fields);

	for (size_t i = 0; i < count; i += GP_BRANCH_FIELDS)
		g_string_append_printf(out, "0x%" PRIx64 "/0x%" PRIx64 "/%c/-/-/%" PRIu64 " ",
				       fields[i].number, fields[i + 1].number,
				       fields[i + 2].number ? 'M' : 'P', fields[i + 3].number);
}

static void append_memory(GString *out, const struct gp_sample *sample, unsigned fields)
{
	const char *variable = fields & SCRIPT_ADDR ? gp_sample_data_symbol(sample, NULL) : NULL;

	if (fields & SCRIPT_ADDR)
		g_string_append_printf(out, "addr=0x%" PRIx64 " ", sample->addr);
	if (variable)
		append_pair(out, "variable", variable);
	if (fields & SCRIPT_LATENCY)
		g_string_append_printf(out, "latency=%" PRIu64 " ", sample->latency);
	if (fields & SCRIPT_SOURCE && sample->data_source)
		g_string_append_printf(out, "[%s] ", sample->data_source);
}

/* perf's columns, which come before the instruction's. */
static void append_memory_as_perf(GString *out, const struct gp_sample *sample, unsigned fields)
{
	const char *mapping = NULL;
	const char *variable =
		fields & SCRIPT_ADDR ? gp_sample_data_symbol(sample, &mapping) : NULL;

	if (fields & SCRIPT_ADDR)
		g_string_append_printf(out, "%16" PRIx64 " ", sample->addr);
	if (fields & SCRIPT_ADDR && fields & SCRIPT_SYMBOL) {
		gp_append_printable(out, variable ? variable : "[unknown]");
		g_string_append_c(out, ' ');
	}
	if (fields & SCRIPT_ADDR && fields & SCRIPT_OBJECT) {
		g_string_append_c(out, '(');
		gp_append_printable(out, mapping ? mapping : "[unknown]");
		g_string_append(out, ") ");
	}
	if (fields & SCRIPT_SOURCE && sample->data_source)
		g_string_append_printf(out, "[%s] ", sample->data_source);
	if (fields & SCRIPT_LATENCY)
		g_string_append_printf(out, "%16" PRIu64 " ", sample->latency);
}

static void append_details(GString *out, const struct gp_recording *recording,
			   const struct gp_sample *sample, unsigned fields)
{
	const char *kind = fields & SCRIPT_RAW ? gp_sample_raw_kind(sample) : NULL;

	if (kind)
		append_part(out, g_str_equal(kind, "tracepoint") ? NULL : kind, sample,
			    GP_PART_RAW);
	for (size_t i = 0; fields & SCRIPT_GATES && i < sample->n_spans; i++) {
		g_string_append_c(out, '{');
		gp_append_printable(out, gp_recording_gate(recording, sample->spans[i].gate)->name);
		g_string_append_printf(out, " #%" PRIu64 "} ", sample->spans[i].span);
	}
	if (fields & SCRIPT_CONTEXT && sample->context)
		append_pair(out, "context", sample->context);
	if (!(fields & SCRIPT_AS_PERF))
		append_memory(out, sample, fields);
	if (fields & SCRIPT_USER_REGS)
		append_part(out, "regs", sample, GP_PART_USER_REGS);
	if (fields & SCRIPT_INTR_REGS)
		append_part(out, "intr_regs", sample, GP_PART_INTR_REGS);
	if (fields & SCRIPT_READ)
		append_part(out, "read", sample, GP_PART_READ);
	if (fields & SCRIPT_BRANCHES)
		append_branches(out, sample);
}

static void end_line(GString *out)
{
	if (out->len > 0 && out->str[out->len - 1] == ' ')
		g_string_truncate(out, out->len - 1);
	g_string_append_c(out, '\n');
}

void script_append_text(GString *out, const struct gp_recording *recording,
			const struct gp_sample *sample, unsigned fields)
{
	append_origin(out, sample, fields);
	if (fields & SCRIPT_EVENT) {
		gp_append_printable(out, gp_recording_event(recording, sample->event)->name);
		g_string_append(out, ": ");
	}
	if (fields & SCRIPT_AS_PERF)
		append_memory_as_perf(out, sample, fields);
	if (!(fields & SCRIPT_STACK)) {
		append_frame(out, script_real_frame(sample), sample->ip, fields);
		append_line(out, sample->frames[0], fields);
	}
	append_details(out, recording, sample, fields);
	end_line(out);
	if (!(fields & SCRIPT_STACK))
		return;
	for (size_t i = 0; i < sample->n_frames; i++) {
		const struct gp_frame *frame = sample->frames[i];

		g_string_append_c(out, '\t');
		append_frame(out, frame, frame->address + frame->is_call,
			     fields & (SCRIPT_IP | SCRIPT_SYMBOL | SCRIPT_OBJECT)
				     ? fields
				     : fields | SCRIPT_SYMBOL);
		append_line(out, frame, fields);
		end_line(out);
	}
	g_string_append_c(out, '\n');
}
