#include "pmu/group.h"

#include "base/array.h"
#include "pmu/topology.h"

#include <unistd.h>

static void free_group(void *data)
{
	struct gp_kernel_group *group = data;

	g_array_unref(group->members);
	g_free(group);
}

static const struct gp_event_part *leading_part(const struct gp_kernel_group *group)
{
	return g_array_index(group->members, struct gp_group_member, 0).part;
}

static struct gp_kernel_group *add_group(GPtrArray *groups, const GArray *cpus, bool uncore)
{
	struct gp_kernel_group *group = g_new0(struct gp_kernel_group, 1);

	group->members = g_array_new(FALSE, FALSE, sizeof(struct gp_group_member));
	group->cpus = cpus;
	group->uncore = uncore;
	g_ptr_array_add(groups, group);
	return group;
}

/* Puts a hardware part into the group, from `first` on, that its PMU has or now gets. */
static void place_hardware(GPtrArray *groups, unsigned first, struct gp_group_member member,
			   bool uncore)
{
	struct gp_kernel_group *home = NULL;

	for (unsigned i = first; i < groups->len && !home; i++)
		if (g_str_equal(leading_part(groups->pdata[i])->pmu, member.part->pmu))
			home = groups->pdata[i];
	if (!home)
		home = add_group(groups, member.part->cpus, uncore);
	g_array_insert_val(home->members, member.part->is_slots ? 0 : home->members->len, member);
}

/*
 * The groups that software events join: those that share the CPUs out among them, so that each
 * occurrence is counted exactly once. Where there are none, they get a group of their own.
 */
static GPtrArray *software_homes(GPtrArray *groups, unsigned first, const GArray *cpus)
{
	GPtrArray *homes = g_ptr_array_new();
	unsigned covered = 0;

	for (unsigned i = first; i < groups->len; i++) {
		struct gp_kernel_group *group = groups->pdata[i];
		g_autoptr(GArray) common = gp_cpus_common(group->cpus, cpus);

		if (!group->uncore && covered + common->len <= cpus->len) {
			g_ptr_array_add(homes, group);
			covered += common->len;
		}
	}
	if (covered < cpus->len || !homes->len) {
		g_ptr_array_set_size(homes, 0);
		g_ptr_array_add(homes, add_group(groups, cpus, false));
	}
	return homes;
}

static int by_place(const void *left, const void *right)
{
	const struct gp_group_member *a = left, *b = right;

	return b->part->is_slots - a->part->is_slots ?: (int)a->event - (int)b->event;
}

static int group_of(const GPtrArray *events, unsigned index)
{
	return ((const struct gp_event *)events->pdata[index])->group;
}

/* Of the group whose first event is `from`. */
static void split_group(const GPtrArray *events, unsigned from, bool all, GPtrArray *groups)
{
	g_autoptr(GArray) software = g_array_new(FALSE, FALSE, sizeof(struct gp_group_member));
	g_autoptr(GPtrArray) homes = NULL;
	unsigned first = groups->len;

	for (unsigned i = from; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];

		if (i != from && (event->group < 0 || event->group != group_of(events, from)))
			continue;
		for (unsigned j = 0; (all || !event->missing) && j < event->parts->len; j++) {
			struct gp_group_member member = { i, gp_event_part(event, j) };

			if (member.part->joins_any)
				g_array_append_val(software, member);
			else
				place_hardware(groups, first, member,
					       event->kind == GP_EVENT_UNCORE);
		}
	}
	if (!software->len)
		return;
	homes = software_homes(groups, first,
			       g_array_index(software, struct gp_group_member, 0).part->cpus);
	for (unsigned i = 0; i < homes->len; i++) {
		struct gp_kernel_group *home = homes->pdata[i];

		g_array_append_vals(home->members, software->data, software->len);
		g_array_sort(home->members, by_place);
	}
}

static GPtrArray *split(const GPtrArray *events, bool all)
{
	GPtrArray *groups = g_ptr_array_new_with_free_func(free_group);

	for (unsigned i = 0; i < events->len; i++) {
		unsigned first = 0;

		while (first < i && group_of(events, first) != group_of(events, i))
			first++;
		if (first == i || group_of(events, i) < 0)
			split_group(events, i, all, groups);
	}
	return groups;
}

GPtrArray *gp_events_split(const GPtrArray *events)
{
	return split(events, false);
}

GPtrArray *gp_events_split_all(const GPtrArray *events)
{
	return split(events, true);
}

static struct perf_event_attr attr_for(const struct gp_event_part *part,
				       const struct gp_group_use *use, bool leads)
{
	struct perf_event_attr attr = part->attr;

	attr.sample_period = 0;
	attr.freq = attr.precise_ip = 0;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING |
			   (use->read_together ? PERF_FORMAT_GROUP : 0);
	/* The kernel leaves a disabled member out when it checks that a group has room. */
	attr.disabled = leads && !use->starts_enabled;
	attr.enable_on_exec = leads && use->enable_on_exec;
	attr.pinned = leads && (attr.pinned || use->pinned);
	attr.exclusive &= leads;
	attr.inherit = use->inherit;
	attr.inherit_stat = attr.watermark = use->exit_wakeup_bytes != 0;
	attr.wakeup_watermark = use->exit_wakeup_bytes;
	return attr;
}

struct gp_error *gp_group_open(const GPtrArray *events, const struct gp_kernel_group *group,
			       const struct gp_group_use *use, struct gp_open_group *opened)
{
	GP_EACH(const struct gp_group_member, member, group->members) {
		struct perf_event_attr attr = attr_for(member->part, use, !opened->count);
		struct gp_error *error;

		if (member->event < 32 && use->skip >> member->event & 1)
			continue;
		if (opened->count == GP_GROUP_MAX_MEMBERS)
			error = gp_error_new(GP_ERROR_LIMIT, "split the group",
					     "a group has at most %d events", GP_GROUP_MAX_MEMBERS);
		else
			error = gp_event_open(events->pdata[member->event], &attr, use->pid,
					      use->cpu, opened->count ? opened->members[0].fd : -1,
					      use->flags, &opened->members[opened->count].fd);
		if (error) {
			gp_group_close(opened);
			return error;
		}
		opened->members[opened->count++].event = member->event;
		opened->takes_turns |= !member->part->joins_any;
	}
	return NULL;
}

void gp_group_close(struct gp_open_group *opened)
{
	while (opened->count)
		close(opened->members[--opened->count].fd);
}

static bool fits(const GPtrArray *events, const struct gp_kernel_group *group)
{
	struct gp_group_use use = {
		.pid = group->uncore ? -1 : 0,
		.cpu = group->cpus->len ? g_array_index(group->cpus, int, 0) : -1,
		.enable_on_exec = true,
	};
	struct gp_open_group opened = { 0 };
	g_autoptr(gp_error) error = gp_group_open(events, group, &use, &opened);

	gp_group_close(&opened);
	return !error;
}

void gp_events_loosen(GPtrArray *events)
{
	g_autoptr(GPtrArray) groups = gp_events_split(events);

	for (unsigned i = 0; i < groups->len; i++) {
		const struct gp_kernel_group *group = groups->pdata[i];
		const struct gp_event *leader =
			events->pdata[g_array_index(group->members, struct gp_group_member, 0)
					      .event];
		int number = leader->group;

		if (!leader->weak_group || number < 0 || fits(events, group))
			continue;
		for (unsigned j = 0; j < events->len; j++)
			if (group_of(events, j) == number)
				((struct gp_event *)events->pdata[j])->group = -1;
	}
}

int gp_event_schedule(const GPtrArray *events, unsigned index)
{
	g_autoptr(GPtrArray) groups = gp_events_split(events);

	for (unsigned i = 0; i < groups->len; i++) {
		const GArray *members = ((const struct gp_kernel_group *)groups->pdata[i])->members;

		for (unsigned j = 0; members->len > 1 && j < members->len; j++)
			if (g_array_index(members, struct gp_group_member, j).event == index)
				return (int)i;
	}
	return -1;
}

/* How much two CPUs share: 0 nothing, then a socket, a die, an L3 and a core. */
static int closeness(struct gp_cpu_place a, struct gp_cpu_place b)
{
	if (!a.known || !b.known || a.socket != b.socket)
		return 0;
	if (a.die != b.die)
		return 1;
	if (a.cache != b.cache)
		return 2;
	return a.core == b.core ? 4 : 3;
}

/* sysfs does not say which CPUs an owner stands for. They are those nearest to it. */
static void choose_nearest(const GArray *owners, const struct gp_cpu_place *places, int cpu,
			   bool *chosen)
{
	struct gp_cpu_place place = gp_cpu_place(cpu);
	bool is_owner = gp_cpus_have(owners, cpu);
	int best = 0;

	for (unsigned i = 0; i < owners->len; i++)
		best = MAX(best, closeness(place, places[i]));
	for (unsigned i = 0; i < owners->len; i++)
		chosen[i] |= is_owner ? g_array_index(owners, int, i) == cpu
				      : closeness(place, places[i]) == best;
}

GArray *gp_event_owners(const struct gp_event_part *part, const GArray *wanted)
{
	g_autoptr(GArray) inside = gp_cpus_common(part->cpus, wanted);
	g_autoptr(GArray) online = gp_cpus_online();
	g_autofree struct gp_cpu_place *places = g_new(struct gp_cpu_place, part->cpus->len);
	g_autofree bool *chosen = g_new0(bool, part->cpus->len);
	GArray *owners;

	if (inside->len == part->cpus->len || wanted->len >= online->len)
		return g_array_copy(part->cpus);
	for (unsigned i = 0; i < part->cpus->len; i++)
		places[i] = gp_cpu_place(g_array_index(part->cpus, int, i));
	for (unsigned i = 0; i < wanted->len; i++)
		choose_nearest(part->cpus, places, g_array_index(wanted, int, i), chosen);
	owners = g_array_new(FALSE, FALSE, sizeof(int));
	for (unsigned i = 0; i < part->cpus->len; i++)
		if (chosen[i])
			g_array_append_val(owners, g_array_index(part->cpus, int, i));
	return owners;
}
