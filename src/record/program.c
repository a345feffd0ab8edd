#include "record/program.h"

#include "linux/sysfs.h"
#include "pmu/sampling.h"
#include "pmu/tracefs.h"
#include "record/readings.h"

#include <string.h>
#include <unistd.h>

struct gp_programmer {
	const struct gp_record_setup *setup;
	struct gp_taps *taps;
	const struct gp_samplers *samplers;
	struct gp_tap *marks; /* the tap of slot 0, where the engine filters */
	unsigned slots;
};

struct gp_programmer *gp_programmer_new(const struct gp_record_setup *setup, struct gp_taps *taps,
					const struct gp_samplers *samplers)
{
	struct gp_programmer *programmer = g_new(struct gp_programmer, 1);

	*programmer = (struct gp_programmer){ setup, taps, samplers };
	return programmer;
}

static void add_needs(struct perf_event_attr *attr, const struct gp_feed *feed)
{
	const struct gp_subscription *subscription = feed->subscription;

	attr->sample_type |= feed->attr.sample_type & ~(PERF_SAMPLE_PERIOD | PERF_SAMPLE_READ);
	attr->sample_regs_user |= feed->attr.sample_regs_user;
	attr->sample_regs_intr |= feed->attr.sample_regs_intr;
	attr->sample_stack_user = MAX(attr->sample_stack_user, subscription->stack_bytes);
	attr->sample_max_stack = MAX(attr->sample_max_stack, subscription->max_stack);
	if (subscription->stacks == GP_STACKS_FP || subscription->stacks == GP_STACKS_WHOLE ||
	    (subscription->stacks && gp_event_uses_ibs(subscription->event)))
		attr->exclude_callchain_user = 0;
	if (subscription->stack_bytes) {
		attr->sample_type |= PERF_SAMPLE_STACK_USER;
		attr->sample_regs_user |= gp_registers_native()->unwind_mask;
	}
	attr->freq = feed->attr.freq;
	if (!attr->sample_period || feed->attr.sample_period < attr->sample_period)
		attr->sample_period = feed->attr.sample_period;
}

static void choose_fields(const struct gp_record_setup *setup, const struct gp_sampler *sampler,
			  struct gp_tap *tap)
{
	struct perf_event_attr *attr = &tap->attr;
	bool samples_kernel = !gp_event_part(tap->event, 0)->attr.exclude_kernel;

	if (tap->traced) {
		attr->sample_period = INT64_MAX;
		for (unsigned i = 0; i < sampler->feeds->len; i++)
			attr->sample_period = MIN(
				attr->sample_period,
				((struct gp_feed *)sampler->feeds->pdata[i])->attr.sample_period);
		return;
	}
	attr->exclude_callchain_user = 1;
	attr->exclude_callchain_kernel = !samples_kernel;
	for (unsigned i = 0; i < sampler->feeds->len; i++)
		add_needs(attr, sampler->feeds->pdata[i]);
	/* With a fixed period, asking for it makes a software event sample every occurrence. */
	if (attr->freq)
		attr->sample_type |= PERF_SAMPLE_PERIOD;
	/* The kernel's stack tells a sample's context, and whether it is a probe's. */
	if (samples_kernel)
		attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	if (samples_kernel && setup->engine && setup->engine->ops->is_probe)
		attr->sample_regs_user |= 1ull << gp_registers_native()->ip;
	if (attr->sample_regs_user)
		attr->sample_type |= PERF_SAMPLE_REGS_USER;
	/* Batched PEBS records would go past the filter. */
	if (gp_filter_of(setup) && gp_event_is_pebs(tap->event))
		attr->wakeup_events = 1;
}

/* The kernel refuses more with an error that names nothing. */
static void limit_frames(const struct gp_record_setup *setup, struct gp_tap *tap)
{
	g_autofree char *text = gp_sysfs_read("/proc/sys/kernel/perf_event_max_stack");
	uint64_t most;

	if (!text || !g_ascii_string_to_unsigned(text, 10, 0, UINT16_MAX, &most, NULL) ||
	    tap->attr.sample_max_stack <= most)
		return;
	gp_journal_note(setup->journal,
			"%s: %u frames lowered to %s, the sysctl kernel.perf_event_max_stack",
			tap->event->name, tap->attr.sample_max_stack, text);
	tap->attr.sample_max_stack = most;
}

static bool same_request(const struct gp_tap *a, const struct gp_tap *b)
{
	return a->attr.sample_period == b->attr.sample_period &&
	       a->attr.sample_type == b->attr.sample_type &&
	       a->attr.sample_stack_user == b->attr.sample_stack_user &&
	       a->attr.sample_regs_user == b->attr.sample_regs_user &&
	       a->attr.exclude_callchain_user == b->attr.exclude_callchain_user;
}

static bool opens(const struct gp_tap *tap, bool inherit, bool whole_cpu)
{
	const struct gp_event_part *part = gp_event_part(tap->event, 0);
	struct perf_event_attr attr = part->attr;

	attr.size = sizeof(attr);
	attr.disabled = 1;
	attr.inherit = inherit;
	attr.freq = tap->attr.freq;
	attr.sample_period = tap->attr.sample_period;
	attr.sample_type = tap->attr.sample_type & (PERF_SAMPLE_READ | PERF_SAMPLE_TID);

	int fd = gp_perf_open(&attr, whole_cpu ? -1 : 0, g_array_index(part->cpus, int, 0), -1, 0);

	return fd >= 0 && close(fd) == 0;
}

/* Before Linux 6.12 a sampler with readings cannot be inherited, nor before 6.2 IBS follow a task.
 */
static void choose_reach(const struct gp_record_setup *setup, struct gp_tap *tap)
{
	if ((!tap->members && !gp_event_is_ibs(tap->event)) || opens(tap, tap->attr.inherit, false))
		return;
	if (opens(tap, false, true)) {
		tap->every_task = true;
		gp_journal_note(setup->journal,
				"%s: this kernel cannot make it follow the target, so it runs for "
				"every task, and the others' samples are dropped",
				tap->event->name);
	} else if (tap->attr.inherit && opens(tap, false, false)) {
		tap->attr.inherit = 0;
		gp_journal_note(setup->journal,
				"%s: new threads and children are not sampled; on this kernel "
				"that takes privilege",
				tap->event->name);
	}
}

static const struct gp_tap *leader_of(const GPtrArray *samplers, const struct gp_sampler *sampler,
				      const struct gp_event *event)
{
	for (unsigned i = 0; event->group >= 0 && samplers->pdata[i] != sampler; i++) {
		const struct gp_sampler *earlier = samplers->pdata[i];

		if (earlier->tap && earlier->tap->event->group == event->group && !earlier->carrier)
			return earlier->tap;
	}
	return NULL;
}

/*
 * The kernel engine counts the same events on the whole CPU, and so would get the pick of the
 * counters. The best, such as the cycle counter, should go to the sampler. One always fits.
 */
static bool goes_first(const struct gp_programmer *programmer, const struct gp_sampler *sampler,
		       const struct gp_feed *feed)
{
	const GPtrArray *feeds = gp_samplers_feeds(programmer->samplers);

	if (!gp_filter_of(programmer->setup) || feed->subscription->event->kind != GP_EVENT_CORE)
		return false;
	for (unsigned i = 0; i < feeds->len; i++) {
		const struct gp_feed *other = feeds->pdata[i];

		if (other->subscription->event->kind == GP_EVENT_CORE)
			return other->sampler == sampler;
	}
	return false;
}

static struct gp_error *open_slot(struct gp_programmer *programmer,
				  const struct perf_event_attr *attr, unsigned slot,
				  struct gp_tap **out)
{
	if (slot >= GP_MARK_SLOTS)
		return gp_error_new(GP_ERROR_LIMIT, NULL,
				    "more than %d tracepoints in one recording", GP_MARK_SLOTS - 1);
	GP_TRY(gp_taps_open_output(programmer->taps, attr, out));
	for (unsigned i = 0; i < (*out)->descriptors->len; i++) {
		const struct gp_descriptor *descriptor =
			&g_array_index((*out)->descriptors, struct gp_descriptor, i);

		GP_TRY(gp_filter_of(programmer->setup)
			       ->set_output(programmer->setup->engine, slot, descriptor->cpu,
					    descriptor->fd));
	}
	return NULL;
}

static struct gp_error *lay_out(const struct gp_event *event, struct gp_mark_layout *layout)
{
	g_auto(GStrv) parts = g_strsplit(event->tracepoint, ":", 2);
	g_autoptr(gp_tracepoint) tracepoint = NULL;

	GP_TRY(gp_tracepoint_open(parts[0], parts[1], &tracepoint));
	for (unsigned i = 0; i < tracepoint->fields->len; i++) {
		const struct gp_tracepoint_field *field =
			&g_array_index(tracepoint->fields, struct gp_tracepoint_field, i);

		layout->size = MAX(layout->size, field->offset + field->size);
		if (!field->is_dynamic)
			continue;
		/* Their data lie in the order of the fields, so the last ones tell the size. */
		layout->n_locators = MIN(layout->n_locators, GP_MARK_LOCATORS - 1);
		layout->locators[layout->n_locators++] =
			field->offset | (field->is_relative ? GP_MARK_RELATIVE : 0);
	}
	return NULL;
}

/* Only the kernel can apply --filter, or read a group: those samples are left to it. */
static bool comes_as_marks(const struct gp_record_setup *setup, const struct gp_tap *tap)
{
	const struct gp_feed *first = ((struct gp_sampler *)tap->owner)->feeds->pdata[0];

	return tap->event->tracepoint && gp_filter_of(setup) && !tap->event->filter &&
	       !first->readings;
}

/*
 * The program hangs on a descriptor of its own, which its link keeps open. The sampler's is
 * inherited, and since Linux 6.10 the first copy to end takes the program off for all.
 */
static struct gp_error *attach_program(const struct gp_record_setup *setup,
				       struct gp_sampler *sampler, unsigned slot,
				       const struct gp_mark_layout *layout)
{
	const struct gp_event *event = sampler->tap->event;
	struct perf_event_attr attr = gp_event_part(event, 0)->attr;
	int fd, cpu = g_array_index(sampler->tap->descriptors, struct gp_descriptor, 0).cpu;

	attr.size = sizeof(attr);
	attr.disabled = 1;
	attr.inherit = 0;
	GP_TRY(gp_event_open(event, &attr, -1, cpu, -1, 0, &fd));

	struct gp_error *error = gp_filter_of(setup)->attach_tracepoint(setup->engine, fd, slot,
									layout, &sampler->link);

	close(fd);
	return error;
}

static struct gp_error *mark_tracepoint(struct gp_programmer *programmer,
					struct gp_sampler *sampler,
					const struct perf_event_attr *fields)
{
	struct gp_mark_layout layout = { 0 };
	unsigned slot = fields ? ++programmer->slots : 0;

	if (!sampler->tap->descriptors->len)
		return NULL;
	if (fields) {
		GP_TRY(lay_out(sampler->tap->event, &layout));
		GP_TRY(open_slot(programmer, fields, slot, &sampler->carrier));
		sampler->carrier->owner = sampler;
	}
	return attach_program(programmer->setup, sampler, slot, fields ? &layout : NULL);
}

static struct gp_error *open_tap(struct gp_programmer *programmer, struct gp_tap *tap,
				 const GArray *tasks, bool on_exec)
{
	const struct gp_filter_ops *filter = gp_filter_of(programmer->setup);
	const struct gp_feed *first = ((struct gp_sampler *)tap->owner)->feeds->pdata[0];

	if (filter && !programmer->marks)
		GP_TRY(open_slot(programmer, NULL, 0, &programmer->marks));
	/* A reading stands for the time since the last overflow, so that one must be seen. */
	if (filter && !tap->event->tracepoint)
		tap->program = filter->overflow_program(
			programmer->setup->engine,
			!tap->members && !programmer->setup->sampling->keeps_all);
	if (first->readings)
		GP_TRY(gp_readings_attach(first->readings, tap));
	if (tasks)
		choose_reach(programmer->setup, tap);
	return gp_tap_open(programmer->taps, tap, tasks, on_exec);
}

struct gp_error *gp_program_sampler(struct gp_programmer *programmer, struct gp_sampler *sampler,
				    const GArray *tasks, bool on_exec)
{
	if (!sampler->feeds->len) {
		gp_sampler_close(sampler);
		return NULL;
	}

	const struct gp_feed *first = sampler->feeds->pdata[0];
	bool enabled = gp_samplers_enabled(programmer->samplers);
	struct gp_tap *tap = gp_taps_add(programmer->taps, first->subscription->event);

	tap->owner = sampler;
	tap->leader =
		first->late ? NULL
			    : leader_of(gp_samplers_all(programmer->samplers), sampler, tap->event);
	tap->attr.pinned = goes_first(programmer, sampler, first);
	tap->traced = first->subscription->traced;
	choose_fields(programmer->setup, sampler, tap);
	limit_frames(programmer->setup, tap);
	if (first->readings)
		gp_readings_choose_members(first->readings, tap);
	if (sampler->tap && same_request(tap, sampler->tap))
		return NULL;

	struct perf_event_attr fields = tap->attr;
	bool as_marks = comes_as_marks(programmer->setup, tap);

	if (as_marks)
		tap->attr.sample_period = tap->attr.freq = 0;

	struct gp_error *error = open_tap(programmer, tap, tasks, on_exec && enabled);

	if (error) {
		gp_tap_close(tap);
		return error;
	}
	/* The old one goes first: two would take turns on a unit that has room for one. */
	sampler->reopened = sampler->tap;
	gp_sampler_close(sampler);
	sampler->tap = tap;
	sampler->rate = fields;
	if (tap->event->tracepoint && gp_filter_of(programmer->setup))
		GP_TRY(mark_tracepoint(programmer, sampler, as_marks ? &fields : NULL));
	if (!on_exec || tap->every_task || !enabled)
		gp_sampler_enable(sampler, enabled);
	return NULL;
}
