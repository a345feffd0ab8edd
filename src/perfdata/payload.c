#include "perfdata/payload.h"

#include "arch/x86_64/ibs.h"
#include "perfdata/tracepoint.h"

static bool decode_tracepoint(const struct gp_payload *payload, struct gp_fields *out)
{
	const struct perf_event_attr *attr = &payload->event->attr;
	const struct gp_trace_format *format =
		g_hash_table_lookup(payload->metadata->formats, GSIZE_TO_POINTER(attr->config));

	if (attr->type != PERF_TYPE_TRACEPOINT || !format)
		return false;
	if (out)
		gp_trace_decode(format, payload->bytes, out);
	return true;
}

/* Nothing in the payload says which unit wrote it, and the units' type numbers vary. */
static bool read_ibs(const struct gp_payload *payload, bool is_op, struct gp_ibs *ibs)
{
	const char *pmu = gp_metadata_pmu(payload->metadata, payload->event);

	return g_strcmp0(pmu, is_op ? "ibs_op" : "ibs_fetch") == 0 &&
	       gp_ibs_read(payload->bytes, is_op, payload->metadata->cpuid, ibs);
}

static void add_ibs_field(void *out, const struct gp_ibs_field *field)
{
	static const enum gp_field_type types[] = {
		[GP_IBS_NUMBER] = GP_FIELD_UNSIGNED,
		[GP_IBS_FLAG] = GP_FIELD_FLAG,
		[GP_IBS_ADDRESS] = GP_FIELD_ADDRESS,
	};

	if (field->kind == GP_IBS_TEXT)
		gp_fields_add_text(out, field->name, field->text, strlen(field->text));
	else
		gp_fields_add(out, field->name, types[field->kind], field->value);
}

static bool decode_ibs(const struct gp_payload *payload, bool is_op, struct gp_fields *out)
{
	struct gp_ibs ibs;

	if (!read_ibs(payload, is_op, &ibs))
		return false;
	if (out)
		gp_ibs_fields(&ibs, add_ibs_field, out);
	return true;
}

static bool decode_ibs_op(const struct gp_payload *payload, struct gp_fields *out)
{
	return decode_ibs(payload, true, out);
}

static bool decode_ibs_fetch(const struct gp_payload *payload, struct gp_fields *out)
{
	return decode_ibs(payload, false, out);
}

static bool decode_bytes(const struct gp_payload *payload, struct gp_fields *out)
{
	if (out)
		gp_fields_add_hex(out, "bytes", payload->bytes.at, gp_cursor_left(&payload->bytes));
	return true;
}

static bool is_padded_text(struct gp_cursor in)
{
	const char *text = gp_cursor_string(&in);

	for (const char *at = text; *at; at++)
		if (!g_ascii_isprint(*at) && !g_ascii_isspace(*at))
			return false;
	while (gp_cursor_left(&in) > 0)
		if (gp_cursor_u8(&in) != 0)
			return false;
	return *text;
}

static bool decode_bpf_output(const struct gp_payload *payload, struct gp_fields *out)
{
	const struct perf_event_attr *attr = &payload->event->attr;

	if (attr->type != PERF_TYPE_SOFTWARE || attr->config != PERF_COUNT_SW_BPF_OUTPUT)
		return false;
	if (out && is_padded_text(payload->bytes))
		gp_fields_add_text(out, "text", payload->bytes.at, gp_cursor_left(&payload->bytes));
	return decode_bytes(payload, out);
}

static const struct {
	const char *kind;
	/* False, having added nothing, if the payload is not of this kind. */
	bool (*decode)(const struct gp_payload *payload, struct gp_fields *out);
} decoders[] = {
	{ "tracepoint", decode_tracepoint }, { "ibs_op", decode_ibs_op },
	{ "ibs_fetch", decode_ibs_fetch },   { "bpf_output", decode_bpf_output },
	{ "unknown", decode_bytes },
};

const char *gp_payload_decode(const struct gp_payload *payload, struct gp_fields *out)
{
	for (size_t i = 0; i < G_N_ELEMENTS(decoders); i++)
		if (decoders[i].decode(payload, out))
			return decoders[i].kind;
	return NULL;
}

/* Before Linux 6.1 the kernel left these for the reader to take from an IBS payload. */
void gp_payload_complete(const struct gp_payload *payload, struct gp_perf_sample *sample)
{
	struct gp_ibs_access access;
	struct gp_ibs ibs;

	if (!read_ibs(payload, true, &ibs))
		return;
	if (!gp_ibs_access(&ibs, &access)) {
		sample->fields &= ~(uint64_t)(PERF_SAMPLE_ADDR | PERF_SAMPLE_WEIGHT_TYPE);
		return;
	}
	if (!sample->addr && access.has_address) {
		sample->fields |= PERF_SAMPLE_ADDR;
		sample->addr = access.address;
	}
	if (!sample->weight && access.has_latency) {
		sample->fields |= PERF_SAMPLE_WEIGHT;
		sample->weight = access.latency;
	} else if (!sample->weight) {
		sample->fields &= ~(uint64_t)PERF_SAMPLE_WEIGHT_TYPE;
	}
	if (!gp_data_source_name(sample->data_source)) {
		sample->fields |= PERF_SAMPLE_DATA_SRC;
		sample->data_source = access.data_source;
	}
}

/* The older way to give a level: one bit each. */
static const char *level_by_bits(uint64_t levels)
{
	static const struct {
		uint64_t bits;
		const char *name;
	} names[] = {
		{ PERF_MEM_LVL_L1, "L1" },
		{ PERF_MEM_LVL_LFB, "LFB" },
		{ PERF_MEM_LVL_L2, "L2" },
		{ PERF_MEM_LVL_L3, "L3" },
		{ PERF_MEM_LVL_LOC_RAM, "RAM" },
		{ PERF_MEM_LVL_REM_RAM1 | PERF_MEM_LVL_REM_RAM2, "remote RAM" },
		{ PERF_MEM_LVL_REM_CCE1 | PERF_MEM_LVL_REM_CCE2, "remote cache" },
		{ PERF_MEM_LVL_IO, "I/O" },
		{ PERF_MEM_LVL_UNC, "uncached" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (levels & names[i].bits)
			return names[i].name;
	return NULL;
}

const char *gp_data_source_name(uint64_t data_source)
{
	static const char *const numbered[16] = {
		[1] = "L1",
		[2] = "L2",
		[3] = "L3",
		[4] = "L4",
		[5] = "L2 miss buffer",
		[6] = "memory-side cache",
		[7] = "L0",
		[8] = "uncached",
		[9] = "CXL",
		[10] = "I/O",
		[11] = "cache",
		[12] = "LFB",
		[13] = "RAM",
		[14] = "PMEM",
	};
	uint64_t levels = data_source >> PERF_MEM_LVL_SHIFT & 0x3fff;
	const char *level = numbered[data_source >> PERF_MEM_LVLNUM_SHIFT & 15];
	bool remote = level && data_source >> PERF_MEM_REMOTE_SHIFT & 1;
	bool missed = (levels & (PERF_MEM_LVL_HIT | PERF_MEM_LVL_MISS)) == PERF_MEM_LVL_MISS;
	char name[48];

	if (!level)
		level = level_by_bits(levels);
	if (!level)
		return NULL;
	g_snprintf(name, sizeof(name), "%s%s %s", remote ? "remote " : "", level,
		   missed ? "miss" : "hit");
	return g_intern_string(name);
}
