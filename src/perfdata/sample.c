/* Takes a sample record apart, in the order that the kernel writes its fields. */
#include "perfdata/format.h"

/* PERF_SAMPLE_BRANCH_COUNTERS, of Linux 6.8. */
#define BRANCH_COUNTERS (UINT64_C(1) << 19)

#define TRAILER_FIELDS                                                                             \
	(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |             \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

static unsigned count_bits(uint64_t bits)
{
	return (unsigned)__builtin_popcountll(bits);
}

static inline void take_word(struct gp_cursor *in, uint64_t present, uint64_t *value)
{
	if (present)
		*value = gp_cursor_u64(in);
}

static inline void take_task(struct gp_cursor *in, struct gp_perf_sample *sample)
{
	if (sample->fields & PERF_SAMPLE_TID) {
		sample->pid = gp_cursor_u32(in);
		sample->tid = gp_cursor_u32(in);
	}
	take_word(in, sample->fields & PERF_SAMPLE_TIME, &sample->time);
}

static inline void take_origin(struct gp_cursor *in, struct gp_perf_sample *sample)
{
	take_word(in, sample->fields & PERF_SAMPLE_ID, &sample->id);
	take_word(in, sample->fields & PERF_SAMPLE_STREAM_ID, &sample->stream_id);
	if (sample->fields & PERF_SAMPLE_CPU) {
		sample->cpu = gp_cursor_u32(in);
		gp_cursor_u32(in);
	}
}

static unsigned words_per_value(uint64_t format)
{
	return 1 + count_bits(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST));
}

static unsigned words_of_times(uint64_t format)
{
	return count_bits(format &
			  (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
}

static void take_read(struct gp_cursor *in, uint64_t format, struct gp_perf_sample *sample)
{
	struct gp_cursor times = *in;
	uint64_t first = gp_cursor_u64(&times);

	sample->read_format = format;
	take_word(&times, format & PERF_FORMAT_TOTAL_TIME_ENABLED, &sample->enabled_ns);
	take_word(&times, format & PERF_FORMAT_TOTAL_TIME_RUNNING, &sample->running_ns);
	if (format & PERF_FORMAT_GROUP) {
		*in = times;
		sample->n_read = first > UINT16_MAX ? UINT16_MAX : (uint32_t)first;
		sample->read =
			gp_cursor_words(in, (uint64_t)sample->n_read * words_per_value(format));
	} else {
		sample->n_read = 1;
		sample->read =
			gp_cursor_words(in, words_per_value(format) + words_of_times(format));
	}
}

uint64_t gp_perf_sample_read(const struct gp_perf_sample *sample, unsigned index, uint64_t *id)
{
	uint64_t format = sample->read_format;
	size_t at = (size_t)index * words_per_value(format);
	/* A lone counter has its times between its value and its id. */
	size_t gap = format & PERF_FORMAT_GROUP ? 0 : words_of_times(format);

	*id = format & PERF_FORMAT_ID ? gp_word(&sample->read, at + 1 + gap) : 0;
	return gp_word(&sample->read, at);
}

static void take_branches(struct gp_cursor *in, uint64_t type, struct gp_perf_sample *sample)
{
	uint64_t count = gp_cursor_u64(in);

	if (count > UINT16_MAX)
		count = UINT16_MAX;
	if (type & PERF_SAMPLE_BRANCH_HW_INDEX)
		gp_cursor_u64(in);
	sample->branches = gp_cursor_words(in, count * 3);
	if (type & BRANCH_COUNTERS)
		gp_cursor_words(in, count);
}

static void take_regs(struct gp_cursor *in, uint64_t mask, struct gp_perf_regs *regs)
{
	regs->abi = gp_cursor_u64(in);
	if (regs->abi == PERF_SAMPLE_REGS_ABI_NONE)
		return;
	regs->mask = mask;
	regs->values = gp_cursor_words(in, count_bits(mask));
}

bool gp_perf_regs_get(const struct gp_perf_regs *regs, unsigned bit, uint64_t *value)
{
	if (bit >= 64 || !(regs->mask >> bit & 1))
		return false;
	*value = gp_word(&regs->values, count_bits(regs->mask & ((UINT64_C(1) << bit) - 1)));
	return true;
}

static void take_stack(struct gp_cursor *in, struct gp_perf_sample *sample)
{
	uint64_t room = gp_cursor_u64(in);

	if (room == 0)
		return;
	sample->stack = gp_cursor_take(in, room);
	sample->stack_size = gp_cursor_u64(in);
	if (sample->stack_size > room)
		in->overrun = true;
}

static void take_memory(struct gp_cursor *in, struct gp_perf_sample *sample)
{
	take_word(in, sample->fields & PERF_SAMPLE_WEIGHT_TYPE, &sample->weight);
	if (sample->fields & PERF_SAMPLE_WEIGHT_STRUCT) {
		sample->weight2 = (uint16_t)(sample->weight >> 32);
		sample->weight3 = (uint16_t)(sample->weight >> 48);
		sample->weight &= UINT32_MAX;
	}
	take_word(in, sample->fields & PERF_SAMPLE_DATA_SRC, &sample->data_source);
	take_word(in, sample->fields & PERF_SAMPLE_TRANSACTION, &sample->transaction);
}

static struct gp_cursor start(const void *record, size_t size, bool swap, uint64_t fields,
			      struct gp_perf_sample *sample)
{
	/* Copied, since the compiler clears a structure of this size with a slow `rep stos`. */
	static const struct gp_perf_sample empty = { .pid = UINT32_MAX, .tid = UINT32_MAX };
	struct gp_cursor in = gp_cursor(record, size, swap);

	*sample = empty;
	sample->fields = fields;
	gp_cursor_u32(&in);
	sample->misc = gp_cursor_u16(&in);
	gp_cursor_u16(&in);
	return in;
}

bool gp_perf_sample_parse(const struct perf_event_attr *attr, const void *record, size_t size,
			  bool swap, struct gp_perf_sample *sample)
{
	uint64_t fields = attr->sample_type;
	struct gp_cursor in = start(record, size, swap, fields, sample);

	take_word(&in, fields & PERF_SAMPLE_IDENTIFIER, &sample->id);
	take_word(&in, fields & PERF_SAMPLE_IP, &sample->ip);
	take_task(&in, sample);
	take_word(&in, fields & PERF_SAMPLE_ADDR, &sample->addr);
	take_origin(&in, sample);
	sample->period = attr->sample_period;
	take_word(&in, fields & PERF_SAMPLE_PERIOD, &sample->period);
	if (fields & PERF_SAMPLE_READ)
		take_read(&in, attr->read_format, sample);
	if (fields & PERF_SAMPLE_CALLCHAIN)
		sample->callchain = gp_cursor_words(&in, gp_cursor_u64(&in));
	if (fields & PERF_SAMPLE_RAW) {
		sample->raw_size = gp_cursor_u32(&in);
		sample->raw = gp_cursor_take(&in, sample->raw_size);
	}
	if (fields & PERF_SAMPLE_BRANCH_STACK)
		take_branches(&in, attr->branch_sample_type, sample);
	if (fields & PERF_SAMPLE_REGS_USER)
		take_regs(&in, attr->sample_regs_user, &sample->user_regs);
	if (fields & PERF_SAMPLE_STACK_USER)
		take_stack(&in, sample);
	take_memory(&in, sample);
	if (fields & PERF_SAMPLE_REGS_INTR)
		take_regs(&in, attr->sample_regs_intr, &sample->intr_regs);
	take_word(&in, fields & PERF_SAMPLE_PHYS_ADDR, &sample->physical_addr);
	take_word(&in, fields & PERF_SAMPLE_CGROUP, &sample->cgroup);
	take_word(&in, fields & PERF_SAMPLE_DATA_PAGE_SIZE, &sample->data_page_size);
	take_word(&in, fields & PERF_SAMPLE_CODE_PAGE_SIZE, &sample->code_page_size);
	return !in.overrun;
}

bool gp_perf_trailer_parse(const struct perf_event_attr *attr, const void *record, size_t size,
			   bool swap, struct gp_perf_sample *sample)
{
	uint64_t fields = attr->sample_id_all ? attr->sample_type & TRAILER_FIELDS : 0;
	struct gp_cursor in = start(record, size, swap, fields, sample);
	size_t length = (size_t)8 * count_bits(fields);

	if (length > gp_cursor_left(&in))
		return false;
	gp_cursor_take(&in, gp_cursor_left(&in) - length);
	take_task(&in, sample);
	take_origin(&in, sample);
	take_word(&in, fields & PERF_SAMPLE_IDENTIFIER, &sample->id);
	return !in.overrun;
}

bool gp_perf_record_id(const struct perf_event_attr *attr, const void *record, size_t size,
		       bool swap, uint64_t *id)
{
	struct gp_cursor in = gp_cursor(record, size, swap);
	uint64_t fields = attr->sample_type;
	uint32_t type = gp_cursor_u32(&in);
	struct gp_perf_sample trailer;

	if (!(fields & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)))
		return false;
	if (type != PERF_RECORD_SAMPLE) {
		/* Events may differ in what comes before an IDENTIFIER, so only it is read. */
		struct perf_event_attr last = { .sample_type = PERF_SAMPLE_IDENTIFIER,
						.sample_id_all = 1 };

		if (!attr->sample_id_all ||
		    !gp_perf_trailer_parse(fields & PERF_SAMPLE_IDENTIFIER ? &last : attr, record,
					   size, swap, &trailer))
			return false;
		*id = trailer.id;
		return true;
	}
	gp_cursor_u32(&in);
	if (!(fields & PERF_SAMPLE_IDENTIFIER))
		gp_cursor_words(&in, count_bits(fields & (PERF_SAMPLE_IP | PERF_SAMPLE_TID |
							  PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)));
	*id = gp_cursor_u64(&in);
	return !in.overrun;
}

size_t gp_chain_user_part(const struct gp_words *chain)
{
	size_t at = 0;

	while (at < chain->count && gp_word(chain, at) != (uint64_t)PERF_CONTEXT_USER)
		at++;
	return at;
}
