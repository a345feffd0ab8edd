#include "engine/kernel/counters.h"

#include "engine/kernel/links.h"
#include "pmu/group.h"
#include "pmu/topology.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

/* A clock that runs only while the group does, in the place of each member's idle column. */
static struct gp_error *add_witness(const struct kernel_programs *programs,
				    const struct gp_open_group *opened, int cpu, GArray *fds)
{
	const struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					      .config = PERF_COUNT_SW_CPU_CLOCK };
	int fd = gp_perf_open(&attr, -1, cpu, opened->members[0].fd, 0);

	if (fd < 0)
		return gp_error_errno(-fd, "name fewer events", "cannot time shared counters");
	g_array_append_val(fds, fd);
	for (unsigned i = 0; i < opened->count; i++) {
		unsigned idle =
			programs->config.idle_column[programs->column_of[opened->members[i].event]];
		uint32_t index = idle * programs->config.cpus + cpu;

		if (idle && bpf_map_update_elem(bpf_map__fd(programs->bpf->maps.counters), &index,
						&fd, BPF_ANY))
			return gp_error_errno(errno, NULL, "cannot read a clock from BPF");
	}
	return NULL;
}

static struct gp_error *open_group(const struct kernel_programs *programs,
				   const struct gp_kernel_group *group, int cpu, GArray *counters,
				   GArray *fds)
{
	struct gp_group_use use = {
		.pid = -1,
		.cpu = cpu,
		.starts_enabled = true,
		.pinned = programs->config.pinned &&
			  !g_array_index(group->members, struct gp_group_member, 0).part->joins_any
	};
	struct gp_open_group opened = { 0 };

	for (unsigned i = 0; i < programs->plan->events->len; i++)
		use.skip |= (uint32_t)(programs->column_of[i] < COLUMN_COUNTERS) << i;
	GP_TRY(gp_group_open(programs->plan->events, group, &use, &opened));
	for (unsigned i = 0; i < opened.count; i++)
		g_array_append_val(fds, opened.members[i].fd);
	for (unsigned i = 0; i < opened.count; i++) {
		unsigned event = opened.members[i].event;
		struct kernel_counter counter = { programs->column_of[event],
						  opened.members[i].fd };
		uint32_t index = counter.column * programs->config.cpus + cpu;

		g_array_append_val(counters, counter);
		if (bpf_map_update_elem(bpf_map__fd(programs->bpf->maps.counters), &index,
					&counter.fd, BPF_ANY))
			return gp_error_errno(errno, NULL, "cannot read '%s' from BPF",
					      kernel_event(programs, event)->name);
	}
	if (opened.takes_turns && programs->config.plain_reads && !programs->config.pinned)
		return add_witness(programs, &opened, cpu, fds);
	return NULL;
}

/* Where other CPUs must see each occurrence at once, a second event adds it to the pools. */
static struct gp_error *feed_pools(const struct kernel_programs *programs,
				   const struct gp_event *event, int column, GArray *fds)
{
	struct perf_event_attr attr = gp_event_part(event, 0)->attr;

	attr.sample_period = 1;
	if (event->kind == GP_EVENT_TRACEPOINT)
		return kernel_attach_event(programs->bpf->progs.on_pooled_tracepoint, attr, -1,
					   g_array_index(programs->plan->target.cpus, int, 0),
					   column, fds);
	return kernel_attach_on_cpus(programs, programs->bpf->progs.on_pooled_event, attr, column,
				     fds);
}

struct gp_error *kernel_open_counters(const struct kernel_programs *programs, GArray *counters,
				      GArray *fds)
{
	g_autoptr(GPtrArray) groups = gp_events_split(programs->plan->events);

	for (unsigned i = 0; i < groups->len; i++) {
		const struct gp_kernel_group *group = g_ptr_array_index(groups, i);
		g_autoptr(GArray) cpus = gp_cpus_common(group->cpus, programs->plan->target.cpus);

		for (unsigned j = 0; j < cpus->len; j++)
			GP_TRY(open_group(programs, group, g_array_index(cpus, int, j), counters,
					  fds));
	}
	for (unsigned i = 0; i < programs->plan->events->len; i++) {
		int column = programs->column_of[i];

		if (column != NO_COLUMN && programs->config.occurrences >> column & 1)
			GP_TRY(feed_pools(programs, kernel_event(programs, i), column, fds));
	}
	return NULL;
}

uint64_t kernel_counters_put_off(const GArray *counters)
{
	uint64_t columns = 0, values[3];

	GP_EACH(const struct kernel_counter, counter, counters)
		if (read(counter->fd, values, sizeof(values)) == 0)
			columns |= 1ULL << counter->column;
	return columns;
}
