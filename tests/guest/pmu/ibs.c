// SPDX-License-Identifier: MIT
/* AMD's two sampling units, as on Zen 4. Each serves one event a CPU, and only samples. */
#include "model.h"

#include <linux/module.h>

#define CAPS 0xbff
#define SOFTWARE_FILTER 1 /* in config2 */
#define COUNT_OPS BIT_ULL(19)
#define PERIOD_STEP 16

enum {
	FETCH,
	OP,
	UNITS
};

struct unit {
	struct pmu pmu;
	const char *name;
	const char *const *files;
	u64 settable; /* bits of config */
	u64 least_period, longest_period;
	bool registered;
};

struct payload {
	u32 caps;
	u64 registers[8];
} __packed;

static struct unit units[UNITS] = {
	[FETCH] = { .name = "ibs_fetch",
		    .files = (const char *const[]){ "format/rand_en=config:57",
						    "format/l3missonly=config:59",
						    "caps/zen4_ibs_extensions=1", NULL },
		    .settable = BIT_ULL(57) | BIT_ULL(59),
		    .least_period = 0x10,
		    .longest_period = 0xffff0 },
	[OP] = { .name = "ibs_op",
		 .files = (const char *const[]){ "format/cnt_ctl=config:19",
						 "format/l3missonly=config:16",
						 "caps/zen4_ibs_extensions=1", NULL },
		 .settable = COUNT_OPS | BIT_ULL(16),
		 .least_period = 0x90,
		 .longest_period = 0x7fffff0 },
};
static DEFINE_PER_CPU(struct perf_event *[UNITS], users);
static bool has_software_filter;

static struct unit *unit_of(const struct perf_event *event)
{
	return container_of(event->pmu, struct unit, pmu);
}

int ibs_forward(struct perf_event *event)
{
	struct perf_event_attr *attr = &event->attr;
	bool raw = attr->type == PERF_TYPE_RAW;
	bool cycles =
		raw ? attr->config == 0x76 : attr->type == PERF_TYPE_HARDWARE && !attr->config;

	if (attr->precise_ip > 2)
		return -EOPNOTSUPP;
	if (cycles || (raw && attr->config == 0xc1)) {
		attr->type = units[OP].pmu.type;
		attr->config = cycles ? 0 : COUNT_OPS;
	}
	return -ENOENT;
}

static bool shares_group(struct perf_event *event)
{
	struct perf_event *leader = event->group_leader, *member;

	if (leader == event)
		return false;
	for_each_sibling_event(member, leader)
		if (member->pmu == event->pmu)
			return true;
	return leader->pmu == event->pmu;
}

static int init_event(struct perf_event *event)
{
	const struct perf_event_attr *attr = &event->attr;
	struct hw_perf_event *hw = &event->hw;
	struct unit *unit = unit_of(event);
	bool filters = has_software_filter && (attr->config2 & SOFTWARE_FILTER);

	if (attr->type != unit->pmu.type)
		return -ENOENT;
	if (has_branch_stack(event))
		return -EOPNOTSUPP;
	if ((attr->config & ~unit->settable) || !hw->sample_period || shares_group(event))
		return -EINVAL;
	if (attr->exclude_host || attr->exclude_guest || attr->exclude_idle ||
	    (!filters && (attr->exclude_user || attr->exclude_kernel || attr->exclude_hv)))
		return -EINVAL;
	if (!attr->freq && hw->sample_period < unit->least_period)
		return -EINVAL;
	/* The hardware has no room for a period's low bits. */
	hw->sample_period = max(round_down(hw->sample_period, PERIOD_STEP), unit->least_period);
	hw->last_period = hw->sample_period;
	local64_set(&hw->period_left, hw->sample_period);
	return 0;
}

static void start_event(struct perf_event *event, int flags)
{
	next_period(&event->hw, PERIOD_STEP);
	event->hw.state = 0;
	perf_event_update_userpage(event);
}

/* The count moves only at a sample and at a stop; hw.prev_count holds what it lacks. */
static void stop_event(struct perf_event *event, int flags)
{
	local64_add(local64_xchg(&event->hw.prev_count, 0), &event->count);
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static void read_event(struct perf_event *event)
{
}

static int add_event(struct perf_event *event, int flags)
{
	struct perf_event **user = this_cpu_ptr(&users[unit_of(event) - units]);

	if (*user)
		return -ENOSPC;
	*user = event;
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	if (flags & PERF_EF_START)
		start_event(event, 0);
	return 0;
}

static void remove_event(struct perf_event *event, int flags)
{
	stop_event(event, 0);
	*this_cpu_ptr(&users[unit_of(event) - units]) = NULL;
	perf_event_update_userpage(event);
}

static u32 describe_op(u64 *registers, u64 config, u64 period, const struct work *work)
{
	u64 count = period / PERIOD_STEP;
	u64 *data2 = &registers[3], *data3 = &registers[4];

	registers[0] = config | (count & 0xffff) | count >> 16 << 20 | 3 << 17;
	registers[1] = work->ip ?: work->regs->ip;
	registers[2] = 2 | (work->latency + 4) << 16;
	if (!work->loads)
		return 8;
	/* A load of 8 bytes, with its linear address. */
	*data3 = 1 | BIT(17) | 4 << 22;
	if (work->source > MODEL_L1)
		*data3 |= BIT(7) | (work->latency & 0xffff) << 32;
	if (work->source > MODEL_L2) {
		*data3 |= BIT(20);
		*data2 = work->source == MODEL_L3 ? 1 : 3;
	}
	registers[5] = work->address;
	return 8;
}

/* A complete fetch that took 7 cycles. */
static u32 describe_fetch(u64 *registers, u64 config, u64 period, const struct work *work)
{
	u64 count = period / PERIOD_STEP;

	registers[0] = config | count | count << 16 | 7ULL << 32 | 7ULL << 48;
	registers[1] = work->ip ?: work->regs->ip;
	return 4;
}

static void sample(struct perf_event *event, const struct work *work)
{
	struct unit *unit = unit_of(event);
	u64 period = event->hw.last_period, registers[8] = { 0 };
	u64 programmed = min(period, unit->longest_period);
	struct work sampled = *work;
	struct payload payload = { CAPS };
	u32 count = (unit == &units[OP] ? describe_op : describe_fetch)(
		registers, event->attr.config, programmed, work);

	memcpy(payload.registers, registers, sizeof(registers));
	local64_add(local64_xchg(&event->hw.prev_count, 0), &event->count);
	next_period(&event->hw, unit->least_period);
	sampled.loads &= unit == &units[OP];
	if (work->source == MODEL_L1)
		sampled.latency = 0; /* only a miss is timed */
	if (!event->attr.exclude_user &&
	    take_sample(event, &sampled, period, &payload, sizeof(u32) + count * sizeof(u64)))
		stop_event(event, 0);
}

void ibs_retire(const struct work *work)
{
	for (int i = 0; i < UNITS && !work->one_event; i++) {
		struct perf_event *event = this_cpu_read(users[i]);

		for (u64 left = work->count, step; event && !event->hw.state && left;
		     left -= step) {
			step = clamp_t(s64, local64_read(&event->hw.period_left), 1, left);
			local64_add(step, &event->hw.prev_count);
			if (local64_sub_return(step, &event->hw.period_left) <= 0)
				sample(event, work);
		}
	}
}

int ibs_register(const struct settings *settings)
{
	static const char *const filter_files[] = { "format/swfilt=config2:0", NULL };

	has_software_filter = settings->swfilt;
	for (struct unit *unit = units; unit < units + UNITS; unit++) {
		const char *const *lists[] = { unit->files,
					       settings->swfilt ? filter_files : NULL };
		int error;

		unit->pmu = (struct pmu){
			.module = THIS_MODULE,
			.task_ctx_nr =
				ONE_HARDWARE_CONTEXT ? perf_invalid_context : perf_hw_context,
			.attr_groups = make_folders(lists, ARRAY_SIZE(lists)),
			.event_init = init_event,
			.add = add_event,
			.del = remove_event,
			.start = start_event,
			.stop = stop_event,
			.read = read_event,
		};
		error = perf_pmu_register(&unit->pmu, unit->name, -1);
		if (error)
			return error;
		unit->registered = true;
	}
	return 0;
}

void ibs_unregister(void)
{
	for (struct unit *unit = units; unit < units + UNITS; unit++)
		if (unit->registered)
			perf_pmu_unregister(&unit->pmu);
}
