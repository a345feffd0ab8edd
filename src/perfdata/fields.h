/* A list of named values that is built afresh for each sample. */
#pragma once

#include "base/error.h"

#include <gateprof/recording.h>

struct gp_fields {
	GArray *items; /* struct gp_field */
	GStringChunk *strings;
};

void gp_fields_init(struct gp_fields *fields);
void gp_fields_clear(struct gp_fields *fields);
void gp_fields_reset(struct gp_fields *fields);

/* `name` is not copied; gp_fields_keep() makes one that lasts until the next reset. */
void gp_fields_add(struct gp_fields *fields, const char *name, enum gp_field_type type,
		   uint64_t number);
/* Up to a NUL, or `size` bytes. */
void gp_fields_add_text(struct gp_fields *fields, const char *name, const void *text, size_t size);
void gp_fields_add_hex(struct gp_fields *fields, const char *name, const uint8_t *bytes,
		       size_t size);
const char *gp_fields_keep(struct gp_fields *fields, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
