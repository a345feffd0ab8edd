#include "engine/kernel/config.h"

#include "pmu/room.h"
#include "pmu/topology.h"

#include <bpf/libbpf.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define FEW_GATES 8
#define LIVE_GATES 32 /* room for all that are ever added, removed ones too */
#define MAX_TRACKERS 256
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

static int add_counter(struct config *config, const struct gp_event *event, int companion)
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
		config->multiplexed = true;
		config->hardware |= BIT(column);
		if (!config->pinned)
			config->idle_column[column] = companion == NO_COLUMN
							      ? config->columns++
							      : config->idle_column[companion];
		if (!config->pinned && !config->perf_clock_column)
			config->perf_clock_column = config->columns++;
		if (!config->pinned && !gp_event_covers_all_cpus(event))
			config->absent_column[column] = config->columns++;
	}
	return (int)column;
}

/* The column of an earlier event that is on the PMU exactly when this one is, or NO_COLUMN. */
static int companion_of(const GPtrArray *events, unsigned index, const int *column_of)
{
	const struct gp_event *event = events->pdata[index];

	for (unsigned i = 0; i < index && event->group >= 0; i++) {
		const struct gp_event *other = events->pdata[i];

		if (other->group == event->group && gp_event_takes_counter(other) &&
		    column_of[i] != NO_COLUMN && other->parts->len == event->parts->len &&
		    g_str_equal(gp_event_part(other, 0)->pmu, gp_event_part(event, 0)->pmu))
			return column_of[i];
	}
	return NO_COLUMN;
}

static int column_for(struct config *config, const struct gp_event *event, int companion)
{
	if (event->missing || event->only_samples || event->kind == GP_EVENT_UNCORE ||
	    event->kind == GP_EVENT_SAMPLER)
		return NO_COLUMN;
	if (event->kind == GP_EVENT_DURATION)
		return COLUMN_DURATION;
	if (event->kind == GP_EVENT_CLOCK)
		return COLUMN_CPU_TIME;
	if (event->kind == GP_EVENT_SWITCHES && !attr_of(event)->exclude_kernel)
		return COLUMN_SWITCHES;
	return add_counter(config, event, companion);
}

uint64_t kernel_columns_for(const struct config *config, const int column_of[GP_MAX_EVENTS],
			    uint32_t events)
{
	uint64_t columns = BIT(COLUMN_DURATION);

	for (unsigned i = 0; i < GP_MAX_EVENTS; i++) {
		int column = column_of[i];

		if (column == NO_COLUMN || !(events & BIT(i)))
			continue;
		columns |= BIT(column);
		if (config->idle_column[column])
			columns |= BIT(config->idle_column[column]) | BIT(COLUMN_CPU_TIME);
		if (config->absent_column[column])
			columns |= BIT(config->absent_column[column]);
	}
	return columns;
}

static struct gp_error *lay_out_columns(const struct gp_plan *plan, struct config *config,
					int *column_of)
{
	for (unsigned i = 0; i < GP_MAX_EVENTS; i++)
		column_of[i] = NO_COLUMN;
	config->columns = COLUMN_COUNTERS;
	config->times = config->bracketed = BIT(COLUMN_DURATION) | BIT(COLUMN_CPU_TIME);
	for (unsigned i = 0; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		if (config->shared_scopes && event->filter)
			return gp_error_new(
				GP_ERROR_UNSUPPORTED, "use --scope thread, or no --filter",
				"a filtered event such as '%s' can only be gated by thread",
				event->name);
		if ((config->columns + 4) * config->n_contexts > MAX_WIDTH ||
		    config->columns + 4 > MAX_COLUMNS)
			return gp_error_new(GP_ERROR_LIMIT, "count them in two runs",
					    "too many events for one run, from '%s' on",
					    event->name);
		column_of[i] = column_for(config, event, companion_of(plan->events, i, column_of));
	}
	/* A column that counts nothing gives a plan of clocks alone the plain shape. */
	if (config->n_contexts == 1)
		config->columns = MAX(config->columns, COLUMN_COUNTERS + 1);
	config->width = config->columns * config->n_contexts;
	config->whole_columns =
		kernel_columns_for(config, column_of, UINT32_MAX) | BIT(COLUMN_CPU_TIME);
	return NULL;
}

/* The library never prints, and libbpf would if it could not read their list. */
static unsigned possible_cpus(void)
{
	libbpf_print_fn_t print = libbpf_set_print(NULL);
	int cpus = libbpf_num_possible_cpus();

	libbpf_set_print(print);
	return MAX(cpus, 1);
}

static void configure_target(struct config *config, const struct gp_target *target)
{
	g_autoptr(GArray) online = gp_cpus_online();
	struct statfs filesystem;
	struct stat directory;

	config->cpus = possible_cpus();
	config->machine = target->machine;
	config->cpu_list = target->cpus->len < online->len;
	config->inherit = target->inherit;
	config->by_tid =
		!target->machine && (!target->inherit || (target->tids && target->tids->len));
	if (target->cgroup && stat(target->cgroup, &directory) == 0 &&
	    statfs(target->cgroup, &filesystem) == 0) {
		config->cgroup_id = directory.st_ino;
		config->cgroup_v1 = filesystem.f_type == CGROUP_SUPER_MAGIC;
	}
	config->cgroup = target->cgroup != NULL;
}

/* Returns whether some gate leaves a context out. */
static bool configure_gates(struct config *config, const struct gp_plan *plan)
{
	bool narrows = false;

	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = g_ptr_array_index(plan->gates, i);
		const struct gp_rules *rules = &gate->rules;

		if (rules->scope != GP_SCOPE_THREAD)
			config->shared_scopes |= 1 << rules->scope;
		config->guards |= gate->guard >= 0;
		config->pauses |= gate->paused_by != 0;
		config->rules |= gp_rules_use_values(rules);
		config->selects |= gp_selection_is_given(&rules->selection);
		config->computes |= rules->computed[0] || rules->computed[1] ||
				    (!gate->resolved && rules->n_strings);
		config->strings |= rules->n_strings != 0;
		narrows |= gate->guard < 0 && rules->contexts != GP_ALL_CONTEXTS;
	}
	return narrows;
}

static void configure_splits(struct config *config, const struct gp_plan *plan, bool narrows)
{
	config->by_context = (plan->by & (GP_BY_CONTEXT | GP_BY_IRQ)) != 0;
	config->by_thread = (plan->by & GP_BY_THREAD) != 0;
	config->by_process = (plan->by & GP_BY_PROCESS) != 0;
	config->by_cpu = (plan->by & GP_BY_CPU) != 0;
	config->by_caller = (plan->by & GP_BY_CALLER) != 0;
	config->by_value = (plan->by & GP_BY_VALUE) != 0;
	config->whole_contexts = plan->contexts;
	config->n_contexts = 1;
	config->first_hard_context = 2;
	if (plan->by & GP_BY_IRQ) {
		config->n_contexts = IRQ_CONTEXTS;
		config->first_hard_context = 1 + SOFTIRQ_KINDS;
	} else if (config->by_context || narrows || plan->contexts != GP_ALL_CONTEXTS) {
		config->n_contexts = GP_CONTEXTS;
	}
}

static unsigned power_of_two_above(unsigned least)
{
	return 1u << g_bit_storage(MAX(least, 2) - 1);
}

unsigned kernel_gate_room(const struct gp_plan *plan)
{
	if (plan->may_grow)
		return KERNEL_MAX_GATES;
	return plan->live ? power_of_two_above(MAX(plan->gates->len, LIVE_GATES))
			  : plan->gates->len;
}

/* Only values come by the hundred thousand. Their table takes at most a sixteenth of the memory. */
static unsigned cells_for_keys(const struct gp_plan *plan)
{
	long affordable =
		sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 32 / (long)sizeof(struct cell);

	return plan->by & GP_BY_VALUE ? CLAMP(affordable, 1 << 18, 8 * GP_MAX_KEYS) : 1 << 18;
}

static void configure_sizes(struct config *config, const struct gp_plan *plan)
{
	unsigned gates = kernel_gate_room(plan);
	bool few = gates <= (plan->live ? LIVE_GATES : FEW_GATES);
	unsigned cells;

	if (plan->probes_code)
		gates += MIN(2 * gates, MAX_TRACKERS);
	config->rows = gates + 1;
	config->keep_spans = few ? gates : 0;
	config->max_open = MIN(gates, MAX_OPEN_SPANS);
	config->max_actions = MIN(4 * gates, MAX_ACTIONS_AT_SITE);
	/* CPUs that run the same few gates would otherwise fight over the same cells. */
	config->shards = few ? MIN(power_of_two_above(config->cpus), 16) : 1;
	cells = CLAMP(gates * config->shards * config->columns * 1024, 1 << 14, 1 << 18);
	config->cell_mask = power_of_two_above(plan->by ? cells_for_keys(plan) : cells) - 1;
}

struct gp_error *kernel_configure(const struct gp_plan *plan, struct config *config,
				  int column_of[GP_MAX_EVENTS])
{
	bool watches = false;

	configure_target(config, &plan->target);
	configure_splits(config, plan, configure_gates(config, plan));
	EACH_HOOK(hook, plan) {
		watches |= hook->point->kind == GP_POINT_WATCH;
		config->ticks |= hook->point->kind == GP_POINT_EVENT;
	}
	if (plan->live)
		config->guards = config->pauses = config->rules = config->selects =
			config->strings = config->computes = true;
	config->coroutines = plan->follows_coroutines;
	config->hooks = plan->hooks->len > 0;
	config->frames = plan->probes_code || watches;
	config->follows = config->frames || config->shared_scopes & 1 << GP_SCOPE_PROCESS;
	for (unsigned i = 0; i < plan->gates->len; i++)
		config->keys |=
			((const struct gp_gate *)plan->gates->pdata[i])->keying.role != GP_KEY_NONE;
	config->numbers = config->delivers = plan->wants_spans || plan->top || plan->samples;
	GP_TRY(lay_out_columns(plan, config, column_of));
	configure_sizes(config, plan);
	return NULL;
}
