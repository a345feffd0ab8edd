/* From an address to the source, by DWARF. Strings last as long as the object. */
#pragma once

#include "symbols/object.h"

struct gp_source_frame {
	const char *function; /* NULL if unknown */
	const char *file;     /* with its directory; NULL if unknown */
	unsigned line;
};

/* The innermost file and line at a virtual address; `function` is left NULL. */
bool gp_source_line_at(struct gp_object *object, uint64_t address, struct gp_source_frame *out);

/*
 * The frames at a virtual address, innermost first: each inlined function, then the real one.
 * Returns how many were stored; 0 without debug information. Not cached.
 */
size_t gp_source_frames_at(struct gp_object *object, uint64_t address,
			   struct gp_source_frame *frames, size_t capacity);
