// SPDX-License-Identifier: MIT
/* The core PMU, or a hybrid CPU's two: which events it takes, its counters, and top-down. */
#include "model.h"

#include <asm/tlbflush.h>
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/sched/clock.h>

#define ANY_THREAD BIT_ULL(21)
#define RDPMC_FIXED BIT(30)
#define RDPMC_METRICS BIT(29)
#define SLOTS_COUNTER (FIRST_FIXED + 3)
#define METRICS 8
#define LEVEL_1_METRICS 4
#define LONGEST_PERIOD ((1LL << (COUNTER_BITS - 1)) - 1)
/* In hw.flags: `slots` with a metric in its group, or such a metric. */
#define TOP_DOWN 1

/* An event keeps its code in hw.config, and the counters that it may use in hw.config_base. */
struct core_pmu {
	struct pmu pmu;
	const struct core_kind *kind;
	u64 counters;
	struct cpumask cpus;
	char cpus_file[32];
	bool registered;
};

struct core {
	struct core_pmu *pmu;
	struct perf_event *events[COUNTERS];
	u64 values[COUNTERS]; /* a metric's is how many slots were of its kind */
	u64 read_at_ns[COUNTERS];
	u64 disabled_at_ns; /* 0 while it is enabled */
};

static struct core_pmu pmus[2];
static DEFINE_PER_CPU(struct core, cores);
static struct settings settings;
static bool has_ibs;

static struct core_pmu *pmu_of(const struct perf_event *event)
{
	return container_of(event->pmu, struct core_pmu, pmu);
}

static bool is_metric(const struct core_kind *kind, u64 code)
{
	return kind->has_metrics && (code & ~0x700ULL) == CODE_FIRST_METRIC;
}

/* 0 for a generic event that this core lacks. */
static u64 code_of(const struct core_kind *kind, u64 type, u64 config)
{
	if (type == PERF_TYPE_HARDWARE)
		return (u32)config < PERF_COUNT_HW_MAX ? kind->generic[(u32)config] : 0;
	if (type != PERF_TYPE_HW_CACHE)
		return config & ~ANY_THREAD;
	for (const struct cache_event *event = kind->cache; event->code; event++)
		if (event->config == (u32)config)
			return event->code;
	return 0;
}

static u64 counters_for(const struct core_pmu *pmu, u64 code, unsigned int precise)
{
	const struct constraint *row = pmu->kind->constraints;
	u64 counters;

	while (row->counters && ((code & row->mask) < row->first || (code & row->mask) > row->last))
		row++;
	counters = pmu->counters & (row->counters ?: GENMASK_ULL(FIRST_FIXED - 1, 0));
	if (precise == 3 && pmu->kind->level_3_on_counter_0)
		counters &= code == 0xc0 ? BIT_ULL(FIRST_FIXED) : 1;
	return counters;
}

/* The most constrained events choose first, and each prefers a fixed counter. */
static bool assign(const u64 *allowed, unsigned int count, int *chosen)
{
	u64 taken = 0;

	for (unsigned int weight = 0; weight <= COUNTERS; weight++) {
		for (unsigned int i = 0; i < count; i++) {
			u64 free = allowed[i] & ~taken;

			if (hweight64(allowed[i]) != weight)
				continue;
			if (!free)
				return false;
			chosen[i] = __ffs64(free >> FIRST_FIXED ? free & ~0xffffffffULL : free);
			taken |= BIT_ULL(chosen[i]);
		}
	}
	return true;
}

/* As in Linux, this leaves the watchdog out: a group may open, and then never run. */
static bool group_fits(struct perf_event *event)
{
	struct perf_event *leader = event->group_leader, *member;
	u64 allowed[COUNTERS + 1] = { event->hw.config_base };
	int chosen[COUNTERS + 1];
	unsigned int count = 1;

	if (leader == event)
		return assign(allowed, count, chosen);
	if (leader->pmu == event->pmu)
		allowed[count++] = leader->hw.config_base;
	else if (!is_software_event(leader))
		return false;
	for_each_sibling_event(member, leader)
		if (member->pmu == event->pmu && member->state > PERF_EVENT_STATE_OFF &&
		    count <= COUNTERS)
			allowed[count++] = member->hw.config_base;
	return assign(allowed, count, chosen);
}

static bool follows_loads_aux(struct perf_event *event)
{
	struct perf_event *leader = event->group_leader, *member;

	if (leader == event)
		return false;
	for_each_sibling_event(member, leader)
		if (member->attr.config == CODE_LOADS_AUX)
			return true;
	return leader->attr.config == CODE_LOADS_AUX;
}

static int check_rules(struct perf_event *event, const struct core_kind *kind)
{
	struct perf_event *leader = event->group_leader;
	const struct perf_event_attr *attr = &event->attr;

	if (attr->precise_ip > kind->max_precise || has_branch_stack(event))
		return -EOPNOTSUPP;
	if (attr->precise_ip && !is_sampling_event(event))
		return -EINVAL;
	if (attr->type == event->pmu->type && (attr->config & ANY_THREAD) && !perfmon_capable())
		return -EACCES;
	if (is_metric(kind, event->hw.config)) {
		if (leader->pmu != event->pmu || leader->hw.config != CODE_SLOTS ||
		    is_sampling_event(event) || is_sampling_event(leader))
			return -EINVAL;
		event->event_caps |= PERF_EV_CAP_SIBLING;
		event->hw.flags |= TOP_DOWN;
		leader->hw.flags |= TOP_DOWN;
	}
	if (kind->needs_loads_aux && event->hw.config == CODE_LOAD_LATENCY &&
	    (attr->sample_type & PERF_SAMPLE_DATA_SRC) && !follows_loads_aux(event))
		return -ENODATA;
	return 0;
}

static int init_event(struct perf_event *event)
{
	struct core_pmu *pmu = pmu_of(event);
	u32 type = event->attr.type;
	bool generic = type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE;

	if ((!generic && type != pmu->pmu.type) ||
	    (event->cpu >= 0 && !cpumask_test_cpu(event->cpu, &pmu->cpus)))
		return -ENOENT;
	if (event->attr.precise_ip && pmu->kind->precise_by_ibs && has_ibs)
		return ibs_forward(event);
	event->hw.config = code_of(pmu->kind, type, event->attr.config);
	if (generic && !event->hw.config)
		return -ENOENT;
	event->hw.config_base = counters_for(pmu, event->hw.config, event->attr.precise_ip);
	event->hw.idx = -1;
	if (settings.user_rdpmc)
		event->hw.flags |= PERF_EVENT_FLAG_USER_READ_CNT;
	return check_rules(event, pmu->kind) ?: group_fits(event) ? 0 : -EINVAL;
}

/* PERF_METRICS: each kind's share of the slots since the last reset, in 255ths. */
static u64 metrics_register(const struct core *core)
{
	u64 slots = core->values[SLOTS_COUNTER], so_far = 0, given = 0, shares = 0;

	for (int i = 0; slots && i < METRICS; i++) {
		u64 share;

		/* Rounding the running sum makes level 1 add up. */
		if (i >= LEVEL_1_METRICS)
			so_far = given = 0;
		so_far += core->values[FIRST_METRIC + i];
		share = min((so_far * 255 + slots / 2) / slots, 255ULL) - given;
		given += share;
		shares |= share << 8 * i;
	}
	return shares;
}

/* Reading any of the group turns the shares into counts, and resets both registers. */
static void update_top_down(struct core *core)
{
	u64 slots = core->values[SLOTS_COUNTER], shares = metrics_register(core);

	if (core->events[SLOTS_COUNTER])
		local64_add(slots, &core->events[SLOTS_COUNTER]->count);
	core->values[SLOTS_COUNTER] = 0;
	for (int i = 0; i < METRICS; i++) {
		if (core->events[FIRST_METRIC + i])
			local64_add(slots * (shares >> 8 * i & 0xff) / 255,
				    &core->events[FIRST_METRIC + i]->count);
		core->values[FIRST_METRIC + i] = 0;
	}
}

static void disable_core(struct pmu *pmu)
{
	this_cpu_ptr(&cores)->disabled_at_ns = local_clock();
}

static void enable_core(struct pmu *pmu)
{
	this_cpu_ptr(&cores)->disabled_at_ns = 0;
}

/*
 * With `by_time`, a count is known by the clock, however the host delays the guest. That clock
 * stands while perf changes events, as perf's own does, so that no time falls between two turns.
 */
static u64 value_of(struct core *core, unsigned int counter)
{
	u64 now_ns = settings.by_time ? core->disabled_at_ns ?: local_clock() : 0;

	core->values[counter] += now_ns - core->read_at_ns[counter];
	core->read_at_ns[counter] = now_ns;
	return core->values[counter];
}

static void update(struct perf_event *event)
{
	struct core *core = this_cpu_ptr(&cores);
	s64 now = value_of(core, event->hw.idx);

	if (event->hw.flags & TOP_DOWN)
		update_top_down(core);
	else
		local64_add(now - local64_xchg(&event->hw.prev_count, now), &event->count);
}

/* Here every rdpmc traps, and so a read() of a group must be slow too, to be the dearer way. */
static void start_transaction(struct pmu *pmu, unsigned int flags)
{
	struct core *core = this_cpu_ptr(&cores);

	if (!(flags & PERF_PMU_TXN_READ))
		return;
	udelay(settings.read_us);
	for (int i = 0; i < FIRST_METRIC; i++)
		if (core->events[i] && !is_sampling_event(core->events[i]))
			core->values[i] += reading_cost(&settings, settings.read_cost);
}

static int commit_transaction(struct pmu *pmu)
{
	return 0;
}

static void cancel_transaction(struct pmu *pmu)
{
}

/* A counter starts below zero, and overflows as it gets there. */
static void load_counter(struct perf_event *event)
{
	struct hw_perf_event *hw = &event->hw;
	s64 start = -LONGEST_PERIOD;

	if (is_sampling_event(event)) {
		next_period(hw, 2);
		start = -local64_read(&hw->period_left);
	}
	if (hw->flags & TOP_DOWN)
		start = 0;
	value_of(this_cpu_ptr(&cores), hw->idx);
	this_cpu_ptr(&cores)->values[hw->idx] = start;
	local64_set(&hw->prev_count, start);
	perf_event_update_userpage(event);
}

static void start_event(struct perf_event *event, int flags)
{
	event->hw.state = 0;
	load_counter(event);
}

static void stop_event(struct perf_event *event, int flags)
{
	if (!event->hw.state)
		update(event);
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

/* A new event may move the others to different counters. */
static int add_event(struct perf_event *event, int flags)
{
	struct core *core = this_cpu_ptr(&cores);
	struct perf_event *events[COUNTERS + 2] = { NULL };
	u64 allowed[COUNTERS + 2], moved = 0;
	int chosen[COUNTERS + 2];
	unsigned int count = 0;

	if (settings.watchdog)
		allowed[count++] = counters_for(core->pmu, core->pmu->kind->generic[0], 0);
	for (int i = COUNTERS - 1; i >= FIRST_FIXED; i--)
		if (core->events[i])
			events[count++] = core->events[i];
	for (int i = 0; i < FIRST_FIXED; i++)
		if (core->events[i])
			events[count++] = core->events[i];
	events[count++] = event;
	for (unsigned int i = settings.watchdog; i < count; i++)
		allowed[i] = events[i]->hw.config_base;
	if (!assign(allowed, count, chosen))
		return -EAGAIN;

	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	moved = (u64) !!(flags & PERF_EF_START) << (count - 1);
	for (unsigned int i = settings.watchdog; i < count - 1; i++) {
		if (events[i]->hw.idx == chosen[i])
			continue;
		moved |= (u64)!events[i]->hw.state << i;
		stop_event(events[i], 0);
		core->events[events[i]->hw.idx] = NULL;
	}
	for (unsigned int i = settings.watchdog; i < count; i++) {
		core->events[chosen[i]] = events[i];
		events[i]->hw.idx = chosen[i];
		if (moved >> i & 1)
			start_event(events[i], 0);
	}
	return 0;
}

static void remove_event(struct perf_event *event, int flags)
{
	stop_event(event, 0);
	this_cpu_ptr(&cores)->events[event->hw.idx] = NULL;
	event->hw.idx = -1;
	perf_event_update_userpage(event);
}

static int index_for_rdpmc(struct perf_event *event)
{
	int counter = event->hw.idx;

	if (!settings.user_rdpmc)
		return 0;
	if (counter >= FIRST_METRIC)
		return RDPMC_METRICS + 1;
	return (counter >= FIRST_FIXED ? RDPMC_FIXED + counter - FIRST_FIXED : counter) + 1;
}

bool core_rdpmc(u32 number, u64 *value)
{
	struct core *core = this_cpu_ptr(&cores);
	u32 counter = number & RDPMC_FIXED ? number - RDPMC_FIXED + FIRST_FIXED : number;

	if (number == RDPMC_METRICS) {
		*value = metrics_register(core);
		return core->pmu->kind->has_metrics;
	}
	if (counter >= FIRST_METRIC || !(core->pmu->counters >> counter & 1))
		return false;
	*value = value_of(core, counter) & GENMASK_ULL(COUNTER_BITS - 1, 0);
	return true;
}

static bool counts(const struct core_kind *kind, const struct perf_event *event,
		   const struct work *work)
{
	u64 code = event->hw.config, planted = code_of(kind, work->type, work->config);

	if (event->hw.state || event->attr.exclude_user)
		return false;
	/* The latency of loads is measured by PEBS alone. */
	if (kind->load_latency_code && code == kind->load_latency_code)
		return work->loads && event->attr.precise_ip && work->latency > event->attr.config1;
	if (!work->one_event)
		return !is_metric(kind, code) || code == CODE_FIRST_METRIC;
	if (code == CODE_SLOTS && is_metric(kind, planted))
		return planted < CODE_FIRST_METRIC + (LEVEL_1_METRICS << 8);
	return code == planted;
}

/* Every kind of slot is tallied, whichever metrics are open. */
static void tally_slots(struct core *core, const struct work *work, u64 count)
{
	const struct core_kind *kind = core->pmu->kind;
	const struct perf_event *slots = core->events[SLOTS_COUNTER];
	u64 code = work->one_event ? code_of(kind, work->type, work->config) : CODE_FIRST_METRIC;

	if (slots && (slots->hw.flags & TOP_DOWN) && !slots->hw.state &&
	    !slots->attr.exclude_user && is_metric(kind, code))
		core->values[FIRST_METRIC + (code >> 8 & 7)] += count;
}

static void overflow(struct perf_event *event, const struct work *work)
{
	struct work sampled = { .regs = work->regs };
	u64 period = event->hw.last_period;

	update(event);
	load_counter(event);
	if (event->attr.precise_ip && event->hw.config == pmu_of(event)->kind->load_latency_code) {
		sampled = *work;
		sampled.ip = 0;
	}
	if (take_sample(event, &sampled, period, NULL, 0))
		stop_event(event, 0);
}

/* In steps that end where a counter overflows, so that a sample sees the counts of its moment. */
void core_retire(const struct work *work)
{
	struct core *core = this_cpu_ptr(&cores);

	for (u64 left = work->count, step; left; left -= step) {
		unsigned long counting = 0;
		int i;

		step = left;
		for (i = 0; i < FIRST_METRIC; i++) {
			struct perf_event *event = core->events[i];

			if (!event || !counts(core->pmu->kind, event, work))
				continue;
			counting |= BIT(i);
			if (is_sampling_event(event))
				step = clamp_t(s64, local64_read(&event->hw.period_left), 1, step);
		}
		tally_slots(core, work, step);
		for_each_set_bit(i, &counting, FIRST_METRIC) core->values[i] += step;
		for_each_set_bit(i, &counting, FIRST_METRIC)
		{
			struct perf_event *event = core->events[i];

			if (event && is_sampling_event(event) &&
			    local64_sub_return(step, &event->hw.period_left) <= 0)
				overflow(event, work);
		}
	}
}

/* With CR4.PCE set, QEMU raises an invalid opcode for rdpmc; without, a protection fault. */
static void allow_rdpmc(void *mm)
{
	if (current->active_mm == mm)
		cr4_set_bits_irqsoff(X86_CR4_PCE);
}

static void event_mapped(struct perf_event *event, struct mm_struct *mm)
{
	if (!settings.user_rdpmc)
		return;
	atomic_inc(&mm->context.perf_rdpmc_allowed);
	on_each_cpu(allow_rdpmc, mm, 1);
}

static void event_unmapped(struct perf_event *event, struct mm_struct *mm)
{
	if (settings.user_rdpmc)
		atomic_dec(&mm->context.perf_rdpmc_allowed);
}

#if ONE_HARDWARE_CONTEXT
static int runs_here(struct perf_event *event)
{
	return cpumask_test_cpu(smp_processor_id(), &pmu_of(event)->cpus);
}
#else
static bool is_foreign_cpu(struct pmu *pmu, int cpu)
{
	return !cpumask_test_cpu(cpu, &container_of(pmu, struct core_pmu, pmu)->cpus);
}
#endif

static const struct pmu operations = {
	.module = THIS_MODULE,
	.task_ctx_nr = perf_hw_context,
	.event_init = init_event,
	.add = add_event,
	.del = remove_event,
	.start = start_event,
	.stop = stop_event,
	.read = update,
	.pmu_disable = disable_core,
	.pmu_enable = enable_core,
	.start_txn = start_transaction,
	.commit_txn = commit_transaction,
	.cancel_txn = cancel_transaction,
	.event_idx = index_for_rdpmc,
	.event_mapped = event_mapped,
	.event_unmapped = event_unmapped,
#if ONE_HARDWARE_CONTEXT
	.filter_match = runs_here,
	.capabilities = PERF_PMU_CAP_EXTENDED_HW_TYPE | PERF_PMU_CAP_HETEROGENEOUS_CPUS,
#else
	.filter = is_foreign_cpu,
	.capabilities = PERF_PMU_CAP_EXTENDED_HW_TYPE,
#endif
};

static int register_kind(struct core_pmu *pmu, const struct core_kind *kind, const char *name)
{
	const char *const own[] = { pmu->cpus_file, NULL };
	const char *const *lists[] = { kind->files[0], kind->files[1], kind->files[2],
				       strcmp(name, "cpu") ? own : NULL };
	int cpu, error;

	pmu->pmu = operations;
	pmu->kind = kind;
	pmu->counters = (BIT_ULL(min(settings.counters ?: kind->general, 16U)) - 1) |
			(BIT_ULL(kind->fixed) - 1) << FIRST_FIXED |
			(kind->has_metrics ? 0xffULL << FIRST_METRIC : 0);
	snprintf(pmu->cpus_file, sizeof(pmu->cpus_file), "cpus=%*pbl", cpumask_pr_args(&pmu->cpus));
	pmu->pmu.attr_groups = make_folders(lists, ARRAY_SIZE(lists));
	for_each_cpu(cpu, &pmu->cpus) per_cpu(cores, cpu).pmu = pmu;
	error = perf_pmu_register(&pmu->pmu, name, pmu == pmus ? PERF_TYPE_RAW : -1);
	pmu->registered = !error;
	return error;
}

int core_register(const struct profile *profile, const struct settings *chosen)
{
	unsigned int last = cpumask_last(cpu_online_mask);

	settings = *chosen;
	has_ibs = profile->ibs;
	cpumask_copy(&pmus[0].cpus, cpu_online_mask);
	if (!profile->kinds[1])
		return register_kind(&pmus[0], profile->kinds[0], "cpu");
	cpumask_clear_cpu(last, &pmus[0].cpus);
	cpumask_set_cpu(last, &pmus[1].cpus);
	return register_kind(&pmus[0], profile->kinds[0], "cpu_core")
		       ?: register_kind(&pmus[1], profile->kinds[1], "cpu_atom");
}

void core_unregister(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(pmus); i++)
		if (pmus[i].registered)
			perf_pmu_unregister(&pmus[i].pmu);
}
