/* The points FILE:LINE and FILE:FIRST-LAST. */
#pragma once

#include "locate/match.h"

struct gp_nearby_lines {
	bool has_file, has_statement;
	unsigned before, after; /* the nearest lines with code, or 0 */
};

struct gp_nearby_lines gp_nearby_lines(struct gp_object *object, const struct gp_point *point);
struct gp_error *gp_locate_lines(struct gp_object *object, const struct gp_point *point,
				 unsigned flags, GPtrArray *matches);
