#include "pmu/companions.h"

#include "base/array.h"
#include "pmu/resolve.h"
#include "pmu/room.h"

static const struct gp_event_part *metric_part(const struct gp_event *event)
{
	GP_EACH(const struct gp_event_part, part, event->parts)
		if (part->needs_slots)
			return part;
	return NULL;
}

static bool count_same_levels(const struct gp_event_part *a, const struct gp_event_part *b)
{
	return a->attr.exclude_user == b->attr.exclude_user &&
	       a->attr.exclude_kernel == b->attr.exclude_kernel;
}

/* In that group, or with -1 in none. */
static struct gp_event *slots_in(const GPtrArray *events, int group,
				 const struct gp_event_part *metric)
{
	for (unsigned i = 0; i < events->len; i++) {
		struct gp_event *event = events->pdata[i];

		if (event->group == group && event->parts->len &&
		    gp_event_part(event, 0)->is_slots &&
		    (group >= 0 || count_same_levels(gp_event_part(event, 0), metric)))
			return event;
	}
	return NULL;
}

static struct gp_error *add_slots(GPtrArray *events, int group, const struct gp_event_part *metric)
{
	const struct perf_event_attr *attr = &metric->attr;
	const char *level = attr->exclude_kernel ? "u" : attr->exclude_user ? "k" : "";
	g_autofree char *text = g_str_equal(metric->pmu, "cpu")
					? g_strconcat("slots", *level ? ":" : "", level, NULL)
					: g_strconcat(metric->pmu, "/slots/", level, NULL);
	struct gp_event *slots;

	GP_TRY(gp_event_from_text(text, &slots));
	slots->group = group;
	g_ptr_array_add(events, slots);
	return NULL;
}

struct gp_error *gp_events_lead_with_slots(GPtrArray *events)
{
	int of_ungrouped = gp_events_next_group(events);

	for (unsigned i = 0; i < events->len; i++) {
		struct gp_event *event = events->pdata[i], *slots;
		const struct gp_event_part *metric = metric_part(event);

		if (!metric)
			continue;
		if (event->group < 0)
			event->group = of_ungrouped;
		if (slots_in(events, event->group, metric))
			continue;
		slots = slots_in(events, -1, metric);
		if (slots)
			slots->group = event->group;
		else
			GP_TRY(add_slots(events, event->group, metric));
	}
	return NULL;
}

static bool is_ungrouped(const struct gp_event *event, uint32_t generic)
{
	const struct perf_event_attr *attr;

	if (event->group >= 0 || !gp_event_takes_counter(event))
		return false;
	attr = &gp_event_part(event, 0)->attr;
	return attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == generic &&
	       !attr->pinned && !attr->exclusive;
}

void gp_events_pair_cycles(GPtrArray *events)
{
	for (unsigned i = 0; i < events->len; i++) {
		struct gp_event *cycles = events->pdata[i];

		for (unsigned j = 0; j < events->len; j++) {
			struct gp_event *instructions = events->pdata[j];

			if (!is_ungrouped(cycles, PERF_COUNT_HW_CPU_CYCLES) ||
			    !is_ungrouped(instructions, PERF_COUNT_HW_INSTRUCTIONS) ||
			    !count_same_levels(gp_event_part(cycles, 0),
					       gp_event_part(instructions, 0)))
				continue;
			cycles->group = instructions->group = gp_events_next_group(events);
			cycles->weak_group = instructions->weak_group = true;
		}
	}
}
