#include "arch/arm64/spe.h"

#include <linux/perf_event.h>

/* A packet's first byte, without the bits that give its size or its index. */
enum {
	PADDING = 0x00,
	END = 0x01,
	EXTENDED = 0x20,
	EVENTS = 0x42,
	OPERATION = 0x48,
	CONTEXT = 0x64,
	TIMESTAMP = 0x71,
	COUNTER = 0x98,
	ADDRESS = 0xb0,
};

enum {
	ADDRESS_OF_INSTRUCTION = 0,
	ADDRESS_OF_DATA = 2,
	COUNTER_OF_TOTAL_LATENCY = 0,
	CLASS_LOAD_OR_STORE = 1,
};

/* The data source packet means something else on each core; these events are the same on all. */
static uint64_t level_of(uint64_t events)
{
	static const struct {
		unsigned bit;
		uint64_t level;
	} levels[] = {
		{ 10, PERF_MEM_S(LVL, REM_CCE1) | PERF_MEM_S(LVL, HIT) },
		{ 9, PERF_MEM_S(LVL, L3) | PERF_MEM_S(LVL, MISS) },
		{ 8, PERF_MEM_S(LVL, L3) | PERF_MEM_S(LVL, HIT) },
		{ 3, PERF_MEM_S(LVL, L1) | PERF_MEM_S(LVL, MISS) },
		{ 2, PERF_MEM_S(LVL, L1) | PERF_MEM_S(LVL, HIT) },
	};

	for (size_t i = 0; i < sizeof(levels) / sizeof(*levels); i++)
		if (events >> levels[i].bit & 1)
			return levels[i].level;
	return PERF_MEM_S(LVL, NA);
}

/* The top byte holds a tag or the privilege level; bit 55 tells the kernel's half. */
static uint64_t virtual_address(uint64_t payload)
{
	return (uint64_t)((int64_t)(payload << 8) >> 8);
}

static void take_packet(struct gp_spe_operation *operation, uint8_t header, unsigned index,
			uint64_t payload)
{
	if ((header & 0xf8) == ADDRESS && index == ADDRESS_OF_INSTRUCTION) {
		operation->ip = virtual_address(payload);
		operation->in_kernel = payload >> 61 & 3;
	} else if ((header & 0xf8) == ADDRESS && index == ADDRESS_OF_DATA) {
		operation->address = virtual_address(payload);
	} else if ((header & 0xf8) == COUNTER && index == COUNTER_OF_TOTAL_LATENCY) {
		operation->latency = payload;
	} else if ((header & 0xfc) == CONTEXT) {
		operation->tid = (uint32_t)payload;
	} else if (header == (OPERATION | CLASS_LOAD_OR_STORE)) {
		operation->is_access = true;
		operation->data_source |=
			payload & 1 ? PERF_MEM_S(OP, STORE) : PERF_MEM_S(OP, LOAD);
	} else if ((header & 0xcf) == EVENTS) {
		operation->data_source |= level_of(payload);
	} else if (header == TIMESTAMP) {
		operation->ticks = payload;
	}
}

bool gp_spe_next(struct gp_cursor *trace, struct gp_spe_operation *operation)
{
	*operation = (struct gp_spe_operation){ 0 };
	while (gp_cursor_left(trace) > 0) {
		uint8_t header = gp_cursor_u8(trace);
		unsigned index = 0;
		uint64_t payload = 0;

		if ((header & 0xfc) == EXTENDED) {
			index = (header & 3u) << 3;
			header = gp_cursor_u8(trace);
		}
		if (header == PADDING)
			continue;
		/* Little-endian, whatever the machine is. */
		for (unsigned i = 0; header != END && i < 1u << (header >> 4 & 3); i++)
			payload |= (uint64_t)gp_cursor_u8(trace) << 8 * i;
		take_packet(operation, header, index | (header & 7), payload);
		if (header == END || header == TIMESTAMP)
			return !trace->overrun;
	}
	return false;
}
