/* The points that a program declares in ELF notes: USDT probes and markers. */
#pragma once

#include "locate/match.h"

struct gp_static_point {
	uint64_t address, semaphore;
	const char *provider; /* NULL for a marker */
	const char *name, *arguments;
	bool is_end;
};

/* The USDT probes or the markers (struct gp_static_point). */
GArray *gp_static_points(struct gp_object *object, enum gp_point_kind kind);
/* As it would be typed. */
char *gp_static_point_name(const struct gp_static_point *note);
struct gp_error *gp_locate_static_point(struct gp_object *object, const struct gp_point *point,
					unsigned flags, GPtrArray *matches);
