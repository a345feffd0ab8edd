/* A counter's readings over time, and the stretches of time that spans have covered. */
#pragma once

#include "base/error.h"

/* A counter's value and its two times, or the difference of two such. */
struct gp_level {
	double value, enabled_ns, running_ns;
};

struct gp_timeline_point {
	uint64_t time_ns;
	struct gp_level level;
};

/* A timeline is a GArray of points. When it is full, its older half loses every other one. */
#define GP_TIMELINE_POINTS 8192
void gp_timeline_append(GArray *timeline, struct gp_timeline_point point);

/*
 * The level at a time, on the line between the readings around it. `*skew_ns` is how far the
 * nearer of them lies. The timeline must not be empty.
 */
struct gp_level gp_timeline_at(const GArray *timeline, uint64_t time_ns, uint64_t *skew_ns);

/* A stretch of time, of which the share `bare` is not covered yet. */
struct gp_stretch {
	uint64_t start_ns, end_ns;
	double bare;
};

/*
 * Adds a span to `cover`, a GArray of stretches, and appends to `fresh` what was not covered
 * before. Past `limit` stretches the oldest are joined, and only the share of the gaps between
 * them is remembered: a fresh stretch is exact where `bare` is 1.
 */
void gp_cover_add(GArray *cover, unsigned limit, uint64_t start_ns, uint64_t end_ns, GArray *fresh);
