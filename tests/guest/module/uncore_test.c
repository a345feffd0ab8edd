// SPDX-License-Identifier: MIT
/*
 * Two uncore PMUs, uncore_test_0 and uncore_test_1, that count at a known rate. For guests only.
 *
 * Like a memory controller's, they belong to no task, cannot sample or tell privilege levels
 * apart, move an event to the CPU that owns them, and share a group with no other hardware.
 * Event N counts N each microsecond of CLOCK_MONOTONIC.
 */
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/timekeeping.h>

#define OWNER_CPU 0

static u64 count_now(const struct perf_event *event)
{
	return div_u64(ktime_get_mono_fast_ns() * event->attr.config, NSEC_PER_USEC);
}

static bool is_foreign(struct perf_event *member, const struct pmu *pmu)
{
	return member->pmu != pmu && !is_software_event(member);
}

static int uncore_init_event(struct perf_event *event)
{
	struct perf_event *sibling;

	if (event->attr.type != event->pmu->type)
		return -ENOENT;
	if (is_sampling_event(event) || event->cpu < 0 || event->attr.config > 0xff)
		return -EINVAL;
	if (event->group_leader != event) {
		if (is_foreign(event->group_leader, event->pmu))
			return -EINVAL;
		for_each_sibling_event(sibling, event->group_leader)
			if (is_foreign(sibling, event->pmu))
				return -EINVAL;
	}
	event->cpu = OWNER_CPU;
	return 0;
}

static void uncore_read(struct perf_event *event)
{
	u64 now = count_now(event);

	if (!(event->hw.state & PERF_HES_STOPPED))
		local64_add(now - local64_xchg(&event->hw.prev_count, now), &event->count);
}

static void uncore_start(struct perf_event *event, int flags)
{
	local64_set(&event->hw.prev_count, count_now(event));
	event->hw.state = 0;
}

static void uncore_stop(struct perf_event *event, int flags)
{
	uncore_read(event);
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static int uncore_add(struct perf_event *event, int flags)
{
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	if (flags & PERF_EF_START)
		uncore_start(event, flags);
	return 0;
}

static ssize_t cpumask_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return cpumap_print_to_pagebuf(true, text, cpumask_of(OWNER_CPU));
}
static DEVICE_ATTR_RO(cpumask);

PMU_FORMAT_ATTR(event, "config:0-7");
PMU_EVENT_ATTR_STRING(ticks, ticks, "event=100");
PMU_EVENT_ATTR_STRING(reads, reads, "event=10");
PMU_EVENT_ATTR_STRING(reads.scale, reads_scale, "6.103515625e-5");
PMU_EVENT_ATTR_STRING(reads.unit, reads_unit, "MiB");

static struct attribute *top_files[] = { &dev_attr_cpumask.attr, NULL };
static struct attribute *format_files[] = { &format_attr_event.attr, NULL };
static struct attribute *event_files[] = { &ticks.attr.attr, &reads.attr.attr,
					   &reads_scale.attr.attr, &reads_unit.attr.attr, NULL };

static const struct attribute_group top = { .attrs = top_files };
static const struct attribute_group format = { .name = "format", .attrs = format_files };
static const struct attribute_group events = { .name = "events", .attrs = event_files };
static const struct attribute_group *folders[] = { &top, &format, &events, NULL };

static const char *const names[] = { "uncore_test_0", "uncore_test_1" };
static struct pmu pmus[ARRAY_SIZE(names)];

/* There is no way out: the module stays until the guest is switched off. */
static int __init uncore_register(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(pmus); i++) {
		pmus[i] = (struct pmu){
			.module = THIS_MODULE,
			.task_ctx_nr = perf_invalid_context,
			.capabilities = PERF_PMU_CAP_NO_EXCLUDE | PERF_PMU_CAP_NO_INTERRUPT,
			.attr_groups = folders,
			.event_init = uncore_init_event,
			.add = uncore_add,
			.del = uncore_stop,
			.start = uncore_start,
			.stop = uncore_stop,
			.read = uncore_read,
		};
		WARN_ON(perf_pmu_register(&pmus[i], names[i], -1));
	}
	return 0;
}
module_init(uncore_register);

MODULE_DESCRIPTION("Uncore PMUs with a known rate, for gateprof's tests");
MODULE_LICENSE("Dual MIT/GPL");
