#include "pmu/room.h"

#include "base/array.h"
#include "pmu/group.h"
#include "pmu/resolve.h"
#include "pmu/topology.h"

#include <sched.h>
#include <unistd.h>

struct trial {
	const GPtrArray *events;
	struct gp_kernel_group group;
	bool moves; /* to its kind of core */
	enum gp_room room;
};

bool gp_event_takes_counter(const struct gp_event *event)
{
	return event->kind == GP_EVENT_CORE && !event->missing && event->parts->len &&
	       !gp_event_part(event, 0)->joins_any;
}

bool gp_event_covers_all_cpus(const struct gp_event *event)
{
	g_autoptr(GArray) online = gp_cpus_online();

	GP_EACH(const int, cpu, online)
		if (!gp_event_part_on(event, *cpu))
			return false;
	return true;
}

static bool move_to(const GArray *cpus)
{
	int most = cpus->len ? g_array_index(cpus, int, cpus->len - 1) + 1 : 1;
	g_autofree cpu_set_t *set = g_malloc0(CPU_ALLOC_SIZE(most));

	GP_EACH(const int, cpu, cpus)
		CPU_SET_S(*cpu, CPU_ALLOC_SIZE(most), set);
	return sched_setaffinity(0, CPU_ALLOC_SIZE(most), set) == 0;
}

/* A pinned group that finds no room reads as nothing. */
static bool opens_and_runs(const struct trial *trial, struct gp_open_group *opened)
{
	const struct gp_group_use use = { .cpu = -1, .starts_enabled = true, .pinned = true };
	g_autoptr(gp_error) error = gp_group_open(trial->events, &trial->group, &use, opened);
	uint64_t reading[3];

	return !error && read(opened->members[0].fd, reading, sizeof(reading)) > 0;
}

static void *try_room(void *data)
{
	struct trial *trial = data;
	struct gp_open_group first = { 0 }, second = { 0 };
	/* Where it may not run, the kernel still says whether the group could ever fit. */
	bool is_there = !trial->moves || move_to(trial->group.cpus);

	if (opens_and_runs(trial, &first))
		trial->room =
			is_there && opens_and_runs(trial, &second) ? GP_ROOM_TWICE : GP_ROOM_ONCE;
	gp_group_close(&second);
	gp_group_close(&first);
	return NULL;
}

enum gp_room gp_events_room_on(const GPtrArray *events, const char *pmu)
{
	g_autoptr(GArray) members = g_array_new(FALSE, FALSE, sizeof(struct gp_group_member));
	struct trial trial = { events, { .members = members }, .room = GP_ROOM_NONE };
	g_autoptr(GArray) online = gp_cpus_online();

	for (unsigned i = 0; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];

		GP_EACH(const struct gp_event_part, part, event->parts) {
			struct gp_group_member member = { i, part };

			if (!gp_event_takes_counter(event) || !g_str_equal(part->pmu, pmu))
				continue;
			if (part->attr.exclusive)
				return GP_ROOM_NONE;
			g_array_insert_val(members, part->is_slots ? 0 : members->len, member);
			trial.group.cpus = part->cpus;
		}
	}
	if (!members->len)
		return GP_ROOM_TWICE;
	trial.moves = trial.group.cpus->len < online->len;
	if (trial.moves)
		g_thread_join(g_thread_new("gateprof-room", try_room, &trial));
	else
		try_room(&trial);
	return trial.room;
}

enum gp_room gp_events_room(const GPtrArray *events)
{
	g_autoptr(GHashTable) tried = g_hash_table_new(g_str_hash, g_str_equal);
	enum gp_room least = GP_ROOM_TWICE;

	for (unsigned i = 0; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];

		GP_EACH(const struct gp_event_part, part, event->parts) {
			if (gp_event_takes_counter(event) && g_hash_table_add(tried, part->pmu)) {
				enum gp_room room = gp_events_room_on(events, part->pmu);

				least = MIN(least, room);
			}
		}
	}
	return least;
}

struct gp_error *gp_events_check_sharing(const GPtrArray *events, const char *remedy)
{
	for (unsigned i = 0; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];

		if (!gp_event_takes_counter(event) || event->only_samples ||
		    gp_event_covers_all_cpus(event))
			continue;
		if (gp_events_room(events) != GP_ROOM_NONE)
			break;
		return gp_error_new(GP_ERROR_UNSUPPORTED, remedy,
				    "the events must share counters, and a thread's own count of "
				    "%s, which only some cores have, cannot then be scaled",
				    event->name);
	}
	return NULL;
}

void gp_events_join(GPtrArray *events)
{
	int number = gp_events_next_group(events);

	for (unsigned i = 0; i < events->len; i++) {
		struct gp_event *event = events->pdata[i];

		if (!gp_event_takes_counter(event))
			continue;
		event->group = number;
		GP_EACH(struct gp_event_part, part, event->parts)
			part->attr.pinned = 0;
	}
}
