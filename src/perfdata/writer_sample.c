/* Encoding: numbers, strings, and a sample's fields in the kernel's order. */
#include "perfdata/writer.h"

#include <string.h>

static const uint8_t zeros[64];

void gp_put32(GByteArray *out, uint32_t value)
{
	g_byte_array_append(out, (const void *)&value, sizeof(value));
}

void gp_put64(GByteArray *out, uint64_t value)
{
	g_byte_array_append(out, (const void *)&value, sizeof(value));
}

void gp_put_string(GByteArray *out, const char *text)
{
	size_t length = strlen(text), padding = sizeof(zeros) - length % sizeof(zeros);

	gp_put32(out, length + padding);
	g_byte_array_append(out, (const void *)text, length);
	g_byte_array_append(out, zeros, padding);
}

void gp_end_record(GByteArray *out, size_t start)
{
	g_byte_array_append(out, zeros, (start - out->len) & 7);

	uint16_t size = out->len - start;

	memcpy(out->data + start + offsetof(struct perf_event_header, size), &size, sizeof(size));
}

static void put_words(GByteArray *out, const struct gp_words *words)
{
	g_byte_array_append(out, words->at, 8 * words->count);
}

static void put_registers(GByteArray *out, const struct gp_perf_regs *regs, uint64_t wanted)
{
	gp_put64(out, regs->abi);
	for (; regs->abi && wanted; wanted &= wanted - 1) {
		uint64_t value = 0;

		gp_perf_regs_get(regs, __builtin_ctzll(wanted), &value);
		gp_put64(out, value);
	}
}

static void put_raw(GByteArray *out, const struct gp_perf_sample *sample)
{
	uint32_t padding = -(sample->raw_size + 4) & 7;

	gp_put32(out, sample->raw_size + padding);
	g_byte_array_append(out, sample->raw, sample->raw_size);
	g_byte_array_append(out, zeros, padding);
}

/* Only the bytes that were copied, where the kernel keeps room for all that were asked. */
static void put_stack(GByteArray *out, const struct gp_perf_sample *sample)
{
	uint64_t size = sample->stack_size & ~7ull;

	gp_put64(out, size);
	if (!size)
		return;
	g_byte_array_append(out, sample->stack, size);
	gp_put64(out, size);
}

static void put_leading_fields(GByteArray *out, uint64_t type, const struct gp_perf_sample *sample)
{
	const struct {
		uint64_t bit, value;
	} fields[] = {
		{ PERF_SAMPLE_IDENTIFIER, sample->id },
		{ PERF_SAMPLE_IP, sample->ip },
		{ PERF_SAMPLE_TID, sample->pid | (uint64_t)sample->tid << 32 },
		{ PERF_SAMPLE_TIME, sample->time },
		{ PERF_SAMPLE_ADDR, sample->addr },
		{ PERF_SAMPLE_CPU, sample->cpu },
		{ PERF_SAMPLE_PERIOD, sample->period },
	};
	uint64_t words[G_N_ELEMENTS(fields)];
	size_t count = 0;

	G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);
	for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
		if (type & fields[i].bit)
			words[count++] = fields[i].value;
	g_byte_array_append(out, (const void *)words, 8 * count);
}

size_t gp_put_sample(GByteArray *out, const struct perf_event_attr *attr,
		     const struct gp_perf_sample *sample)
{
	struct perf_event_header header = { PERF_RECORD_SAMPLE, sample->misc };
	uint64_t type = attr->sample_type;
	size_t start = out->len, read_at;

	g_byte_array_append(out, (const void *)&header, sizeof(header));
	put_leading_fields(out, type, sample);
	read_at = out->len;
	if (type & PERF_SAMPLE_READ)
		put_words(out, &sample->read);
	if (type & PERF_SAMPLE_CALLCHAIN) {
		gp_put64(out, sample->callchain.count);
		put_words(out, &sample->callchain);
	}
	if (type & PERF_SAMPLE_RAW)
		put_raw(out, sample);
	if (type & PERF_SAMPLE_REGS_USER)
		put_registers(out, &sample->user_regs, attr->sample_regs_user);
	if (type & PERF_SAMPLE_STACK_USER)
		put_stack(out, sample);
	if (type & PERF_SAMPLE_WEIGHT_STRUCT)
		gp_put64(out, (uint32_t)sample->weight | (uint64_t)sample->weight2 << 32 |
				      (uint64_t)sample->weight3 << 48);
	if (type & PERF_SAMPLE_DATA_SRC)
		gp_put64(out, sample->data_source);
	if (type & PERF_SAMPLE_REGS_INTR)
		put_registers(out, &sample->intr_regs, attr->sample_regs_intr);
	gp_end_record(out, start);
	return read_at;
}
