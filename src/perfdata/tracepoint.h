/* Tracepoints' formats, as a recording stores them, and their payloads. */
#pragma once

#include "base/cursor.h"
#include "perfdata/fields.h"

struct gp_trace_format {
	char *name; /* SYSTEM:NAME */
	GArray *fields;
};

/* A table from a tracepoint's id to its struct gp_trace_format. */
GHashTable *gp_trace_formats_new(void);
/* Adds those of a TRACING_DATA section. The cursor is overrun if that is malformed. */
void gp_trace_formats_read(GHashTable *formats, struct gp_cursor *in);

void gp_trace_decode(const struct gp_trace_format *format, struct gp_cursor payload,
		     struct gp_fields *out);
