/* The registers that AMD's instruction-based sampling leaves in a sample's raw payload. */
#pragma once

#include "base/cursor.h"

struct gp_ibs {
	bool is_op; /* else a fetch */
	bool zen3;  /* family 0x19 below model 0x10, whose errata void some fields */
	uint32_t caps;
	struct gp_words registers;
};

/* `cpuid` is perf's "AuthenticAMD,25,1,1", or NULL. False if it is too short or marked invalid. */
bool gp_ibs_read(struct gp_cursor payload, bool is_op, const char *cpuid, struct gp_ibs *ibs);

struct gp_ibs_field {
	const char *name;
	enum {
		GP_IBS_NUMBER,
		GP_IBS_FLAG,
		GP_IBS_ADDRESS,
		GP_IBS_TEXT
	} kind;
	uint64_t value;
	const char *text;
};

/* Visits the fields that mean something in this sample. */
void gp_ibs_fields(const struct gp_ibs *ibs,
		   void (*visit)(void *context, const struct gp_ibs_field *field), void *context);

/* An op's load or store, as the kernel would describe it. */
struct gp_ibs_access {
	bool has_address, has_latency;
	uint64_t address, latency;
	uint64_t data_source; /* a union perf_mem_data_src */
};

/* False if the op touched no memory. */
bool gp_ibs_access(const struct gp_ibs *ibs, struct gp_ibs_access *access);
