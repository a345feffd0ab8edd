#include "engine/kernel/kernel.h"
#include "pmu/group.h"
#include "pmu/topology.h"

#include <bpf/bpf.h>
#include <errno.h>

#define BIT(n) (1ull << (n))

static const struct perf_event_attr *attr_of(const struct gp_event *event)
{
	return &gp_event_part(event, 0)->attr;
}

/* Cycles count as instructions here: a probed instruction takes about one, too. */
static bool counts_user_instructions(const struct gp_event *event)
{
#ifdef __x86_64__
	static const uint64_t encodings[] = { 0xc0, 0x3c, 0x76 };
#else
	static const uint64_t encodings[] = { 0x08, 0x11 };
#endif
	const struct perf_event_attr *attr = attr_of(event);

	if (event->kind != GP_EVENT_CORE || attr->exclude_user ||
	    gp_event_part(event, 0)->joins_any)
		return false;
	if (attr->type == PERF_TYPE_HARDWARE)
		return (uint32_t)attr->config <= PERF_COUNT_HW_INSTRUCTIONS;
	for (size_t i = 0; i < G_N_ELEMENTS(encodings); i++)
		if (attr->type != PERF_TYPE_HW_CACHE && attr->config == encodings[i])
			return true;
	return false;
}

static int add_counter(struct config *config, const struct gp_event *event)
{
	const struct perf_event_attr *attr = attr_of(event);
	unsigned column = config->columns++;

	config->counters |= BIT(column);
	if (counts_user_instructions(event))
		config->instructions |= BIT(column);
	if (gp_event_counts_user_faults(event))
		config->faults |= BIT(column);
	if (event->kind != GP_EVENT_CORE) {
		config->occurrences |= config->shared_scopes ? BIT(column) : 0;
		return (int)column;
	}
	if (!attr->exclude_kernel)
		config->bracketed |= BIT(column);
	if (!gp_event_part(event, 0)->joins_any) {
		config->idle_column[column] = config->columns++;
		config->multiplexed = true;
	}
	return (int)column;
}

static int column_for(struct config *config, const struct gp_event *event)
{
	if (event->missing || event->kind == GP_EVENT_UNCORE || event->kind == GP_EVENT_SAMPLER)
		return NO_COLUMN;
	if (event->kind == GP_EVENT_DURATION)
		return COLUMN_DURATION;
	if (event->kind == GP_EVENT_CLOCK)
		return COLUMN_CPU_TIME;
	if (event->kind == GP_EVENT_SWITCHES && !attr_of(event)->exclude_kernel)
		return COLUMN_SWITCHES;
	return add_counter(config, event);
}

struct gp_error *kernel_lay_out_columns(struct kernel *kernel)
{
	struct config *config = &kernel->config;
	unsigned n_events = kernel->plan->events->len;

	config->columns = COLUMN_COUNTERS;
	config->times = config->bracketed = BIT(COLUMN_DURATION) | BIT(COLUMN_CPU_TIME);
	for (unsigned i = 0; i < n_events; i++) {
		const struct gp_event *event = kernel_event(kernel, i);

		if (config->shared_scopes && event->filter)
			return gp_error_new(
				GP_ERROR_UNSUPPORTED, "use --scope thread, or no --filter",
				"a filtered event such as '%s' can only be gated by thread",
				event->name);
		if ((config->columns + 2) * config->n_contexts > MAX_WIDTH ||
		    config->columns + 2 > MAX_COLUMNS)
			return gp_error_new(GP_ERROR_LIMIT, "count them in two runs",
					    "too many events for one run, from '%s' on",
					    event->name);
		kernel->column_of[i] = column_for(config, event);
	}
	/* A column that counts nothing gives a plan of clocks alone the plain shape. */
	if (config->n_contexts == 1)
		config->columns = MAX(config->columns, COLUMN_COUNTERS + 1);
	config->width = config->columns * config->n_contexts;
	config->whole_columns = kernel_columns_for(kernel, UINT32_MAX) | BIT(COLUMN_CPU_TIME);
	return NULL;
}

uint64_t kernel_columns_for(const struct kernel *kernel, uint32_t events)
{
	uint64_t columns = BIT(COLUMN_DURATION);

	for (unsigned i = 0; i < kernel->plan->events->len; i++) {
		int column = kernel->column_of[i];

		if (column == NO_COLUMN || !(events & BIT(i)))
			continue;
		columns |= BIT(column);
		if (kernel->config.idle_column[column])
			columns |= BIT(kernel->config.idle_column[column]) | BIT(COLUMN_CPU_TIME);
	}
	return columns;
}

static struct gp_error *open_group(struct kernel *kernel, const struct gp_kernel_group *group,
				   int cpu)
{
	struct gp_group_use use = { .pid = -1, .cpu = cpu, .starts_enabled = true };
	struct gp_open_group opened = { 0 };

	for (unsigned i = 0; i < kernel->plan->events->len; i++)
		use.skip |= (uint32_t)(kernel->column_of[i] < COLUMN_COUNTERS) << i;
	GP_TRY(gp_group_open(kernel->plan->events, group, &use, &opened));
	for (unsigned i = 0; i < opened.count; i++)
		g_array_append_val(kernel->fds, opened.members[i].fd);
	for (unsigned i = 0; i < opened.count; i++) {
		unsigned event = opened.members[i].event;
		struct reader reader = { kernel->column_of[event], opened.members[i].fd };
		uint32_t index = reader.column * kernel->config.cpus + cpu;

		g_array_append_val(kernel->readers, reader);
		if (bpf_map_update_elem(bpf_map__fd(kernel->bpf->maps.counters), &index, &reader.fd,
					BPF_ANY))
			return gp_error_errno(errno, NULL, "cannot read '%s' from BPF",
					      kernel_event(kernel, event)->name);
	}
	return NULL;
}

/* Where other CPUs must see each occurrence at once, a second event adds it to the pools. */
static struct gp_error *feed_pools(struct kernel *kernel, const struct gp_event *event, int column)
{
	const GArray *cpus = kernel->plan->target.cpus;
	struct perf_event_attr attr = *attr_of(event);

	attr.sample_period = 1;
	if (event->kind == GP_EVENT_TRACEPOINT)
		return kernel_attach_event(kernel->bpf->progs.on_pooled_tracepoint, attr, -1,
					   g_array_index(cpus, int, 0), column, kernel->fds);
	for (unsigned i = 0; i < cpus->len; i++)
		GP_TRY(kernel_attach_event(kernel->bpf->progs.on_pooled_event, attr, -1,
					   g_array_index(cpus, int, i), column, kernel->fds));
	return NULL;
}

struct gp_error *kernel_open_counters(struct kernel *kernel)
{
	g_autoptr(GPtrArray) groups = gp_events_split(kernel->plan->events);

	for (unsigned i = 0; i < groups->len; i++) {
		const struct gp_kernel_group *group = g_ptr_array_index(groups, i);
		g_autoptr(GArray) cpus = gp_cpus_common(group->cpus, kernel->plan->target.cpus);

		for (unsigned j = 0; j < cpus->len; j++)
			GP_TRY(open_group(kernel, group, g_array_index(cpus, int, j)));
	}
	for (unsigned i = 0; i < kernel->plan->events->len; i++) {
		int column = kernel->column_of[i];

		if (column != NO_COLUMN && kernel->config.occurrences & BIT(column))
			GP_TRY(feed_pools(kernel, kernel_event(kernel, i), column));
	}
	return NULL;
}
