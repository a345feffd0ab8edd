/* The text of an object's source files, for what its debug information does not say. */
#pragma once

#include "symbols/object.h"

/*
 * The lines (char *) of a file; none where it cannot be read. The object owns them, and `file` must
 * last as long.
 */
const GPtrArray *gp_source_lines(struct gp_object *object, const char *file);
