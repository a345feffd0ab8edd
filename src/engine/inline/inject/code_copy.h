/* A copy of a stopped process's code, read a page at a time, changed here and then written back. */
#pragma once

#include "engine/inline/inject/tracee.h"

#define GP_BREAKPOINT_BYTE 0xcc

struct gp_code_copy *gp_code_copy_new(struct gp_tracee *tracee);
void gp_code_copy_free(struct gp_code_copy *copy);

/* Memory that cannot be read is all zeroes. */
uint8_t *gp_code_copy_byte(struct gp_code_copy *copy, uint64_t address);
bool gp_code_copy_is(struct gp_code_copy *copy, uint64_t address, const uint8_t *bytes,
		     size_t size);
void gp_code_copy_put(struct gp_code_copy *copy, uint64_t address, const void *bytes, size_t size);
/* Writes what has changed, and forgets all that was read. False if a write fails. */
bool gp_code_copy_commit(struct gp_code_copy *copy);
