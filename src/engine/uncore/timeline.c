#include "engine/uncore/timeline.h"

void gp_timeline_append(GArray *timeline, struct gp_timeline_point point)
{
	struct gp_timeline_point *points = (void *)timeline->data;

	if (timeline->len >= GP_TIMELINE_POINTS) {
		size_t kept = GP_TIMELINE_POINTS / 4;

		for (size_t i = 0; i < kept; i++)
			points[i] = points[2 * i];
		g_array_remove_range(timeline, kept, kept);
	}
	g_array_append_val(timeline, point);
}

static double between(double from, double to, double share)
{
	return from + (to - from) * share;
}

struct gp_level gp_timeline_at(const GArray *timeline, uint64_t time_ns, uint64_t *skew_ns)
{
	const struct gp_timeline_point *before = (const void *)timeline->data;
	const struct gp_timeline_point *after = before + timeline->len - 1;
	double share;

	if (time_ns <= before->time_ns) {
		*skew_ns = before->time_ns - time_ns;
		return before->level;
	}
	if (time_ns >= after->time_ns) {
		*skew_ns = time_ns - after->time_ns;
		return after->level;
	}
	while (after - before > 1) {
		const struct gp_timeline_point *middle = before + (after - before) / 2;

		*(middle->time_ns <= time_ns ? &before : &after) = middle;
	}
	*skew_ns = MIN(time_ns - before->time_ns, after->time_ns - time_ns);
	share = (double)(time_ns - before->time_ns) / (double)(after->time_ns - before->time_ns);
	return (struct gp_level){
		between(before->level.value, after->level.value, share),
		between(before->level.enabled_ns, after->level.enabled_ns, share),
		between(before->level.running_ns, after->level.running_ns, share),
	};
}

static double covered_ns(const struct gp_stretch *stretch)
{
	return (double)(stretch->end_ns - stretch->start_ns) * (1 - stretch->bare);
}

/* Joins the older half in pairs. */
static void join_oldest(GArray *cover)
{
	struct gp_stretch *stretches = (void *)cover->data;
	size_t pairs = cover->len / 4;

	for (size_t i = 0; i < pairs; i++) {
		struct gp_stretch a = stretches[2 * i];
		struct gp_stretch b = stretches[2 * i + 1];
		double length = (double)(b.end_ns - a.start_ns);

		stretches[i] =
			(struct gp_stretch){ a.start_ns, b.end_ns,
					     1 - (covered_ns(&a) + covered_ns(&b)) / length };
	}
	g_array_remove_range(cover, pairs, pairs);
}

/* The first stretch that ends after a time. */
static unsigned first_after(const GArray *cover, uint64_t time_ns)
{
	unsigned low = 0, high = cover->len;

	while (low < high) {
		unsigned middle = (low + high) / 2;

		if (g_array_index(cover, struct gp_stretch, middle).end_ns > time_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static void append(GArray *stretches, uint64_t start_ns, uint64_t end_ns, double bare)
{
	if (start_ns < end_ns && bare > 0)
		g_array_append_vals(stretches, &(struct gp_stretch){ start_ns, end_ns, bare }, 1);
}

void gp_cover_add(GArray *cover, unsigned limit, uint64_t start_ns, uint64_t end_ns, GArray *fresh)
{
	struct gp_stretch span = { start_ns, end_ns, 0 };
	struct gp_stretch left = { 0 }, right = { 0 };
	unsigned first = first_after(cover, start_ns), last = first;
	uint64_t at_ns = start_ns;

	if (start_ns >= end_ns)
		return;
	for (; last < cover->len; last++) {
		struct gp_stretch old = g_array_index(cover, struct gp_stretch, last);

		if (old.start_ns >= end_ns)
			break;
		append(fresh, at_ns, old.start_ns, 1);
		at_ns = MIN(old.end_ns, end_ns);
		append(fresh, MAX(old.start_ns, start_ns), at_ns, old.bare);
		if (old.bare > 0 && old.start_ns < start_ns)
			left = (struct gp_stretch){ old.start_ns, start_ns, old.bare };
		if (old.bare > 0 && old.end_ns > end_ns)
			right = (struct gp_stretch){ end_ns, old.end_ns, old.bare };
		if (old.bare <= 0)
			span = (struct gp_stretch){ MIN(span.start_ns, old.start_ns),
						    MAX(span.end_ns, old.end_ns), 0 };
	}
	append(fresh, at_ns, end_ns, 1);
	g_array_remove_range(cover, first, last - first);
	if (right.end_ns)
		g_array_insert_val(cover, first, right);
	g_array_insert_val(cover, first, span);
	if (left.end_ns)
		g_array_insert_val(cover, first, left);
	if (cover->len > limit)
		join_oldest(cover);
}
