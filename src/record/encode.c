#include "record/encode.h"

#include "pmu/sampling.h"
#include "record/readings.h"

#include <string.h>
#include <time.h>

#define KERNEL_FRAMES 256

struct perf_event_attr gp_feed_attr(const struct gp_sampling *sampling,
				    const struct gp_subscription *subscription)
{
	const struct gp_event *event = subscription->event;
	struct perf_event_attr attr = gp_event_part(event, 0)->attr;
	bool is_output = attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_BPF_OUTPUT;

	attr.size = sizeof(attr);
	attr.sample_type = GP_COMMON_FIELDS | PERF_SAMPLE_PERIOD;
	attr.read_format = PERF_FORMAT_ID;
	attr.freq = !subscription->period;
	attr.sample_period = attr.freq ? subscription->frequency : subscription->period;
	attr.inherit = sampling->plan->target.inherit;
	attr.sample_id_all = attr.use_clockid = 1;
	attr.clockid = CLOCK_MONOTONIC;
	attr.mmap = attr.mmap2 = attr.build_id = attr.comm = attr.task = 1;
	attr.mmap_data = sampling->data_maps;
	if (subscription->off_cpu) {
		attr.config = PERF_COUNT_SW_BPF_OUTPUT;
	} else {
		attr.sample_type |= sampling->fields;
		attr.sample_regs_user = subscription->user_regs;
		attr.sample_regs_intr = subscription->intr_regs;
	}
	if (subscription->traced)
		attr.sample_type |=
			PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_WEIGHT_STRUCT;
	if (event->tracepoint || gp_event_is_ibs(event) || is_output)
		attr.sample_type |= PERF_SAMPLE_RAW;
	if (subscription->stacks)
		attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
	if (subscription->stacks == GP_STACKS_DWARF) {
		attr.sample_type |= PERF_SAMPLE_STACK_USER;
		attr.sample_regs_user |= gp_registers_native()->unwind_mask;
		attr.sample_stack_user = subscription->stack_bytes;
		attr.exclude_callchain_user = 1;
	}
	if (subscription->readings->len) {
		attr.sample_type |= PERF_SAMPLE_READ;
		attr.read_format |= PERF_FORMAT_GROUP;
		/* Readers would take each thread's values to start at 0: see readings.c. */
		attr.inherit = 0;
	}
	attr.sample_type |= attr.sample_regs_user ? PERF_SAMPLE_REGS_USER : 0;
	attr.sample_type |= attr.sample_regs_intr ? PERF_SAMPLE_REGS_INTR : 0;
	return attr;
}

static void make_chain(struct gp_tasks *tasks, struct gp_tick *tick)
{
	const struct gp_words *chain = &tick->sample.callchain;
	struct gp_probe_state probes = { tick->placement.stepped };
	size_t user = gp_chain_user_part(chain), room, count = 0;
	uint64_t *frames;
	bool whole = false;

	tick->chain_length = MIN(user, KERNEL_FRAMES);
	for (size_t i = 0; i < tick->chain_length; i++)
		tick->chain[i] = gp_word(chain, i);
	if (user == chain->count)
		return;
	tick->chain[tick->chain_length++] = PERF_CONTEXT_USER;
	frames = tick->chain + tick->chain_length;
	room = GP_MAX_STACK - tick->chain_length;
	if (tick->sample.stack_size)
		count = gp_tasks_unwind(tasks, &tick->sample, &probes, frames, room, &whole);
	tick->chain_is_cut = count && !whole;
	/* With nothing to unwind, there is what the kernel found by frame pointers. */
	if (!count) {
		for (; user + 1 + count < chain->count && count < room; count++)
			frames[count] = gp_word(chain, user + 1 + count);
		if (count && probes.stepped)
			frames[0] = probes.stepped;
	}
	tick->chain_length += count;
}

/*
 * IBS gives the address of the instruction that it tagged, but every other register as of the
 * interrupt, by when the thread may be in another frame. The call chain starts at that later place,
 * and so must the unwinding. `room` takes the registers.
 */
static void unwind_from_interrupt(struct gp_perf_sample *sample, uint64_t room[64])
{
	struct gp_perf_regs *regs = &sample->user_regs;
	uint64_t ip_bit = UINT64_C(1) << gp_registers_native()->ip;
	size_t first = gp_chain_user_part(&sample->callchain) + 1;

	if (!regs->abi || !(regs->mask & ip_bit) || first >= sample->callchain.count)
		return;
	for (size_t i = 0; i < regs->values.count; i++)
		room[i] = gp_word(&regs->values, i);
	room[__builtin_popcountll(regs->mask & (ip_bit - 1))] = gp_word(&sample->callchain, first);
	regs->values = (struct gp_words){ (void *)room, regs->values.count };
}

size_t gp_encode(const struct gp_record_setup *setup, struct gp_feed *feed, struct gp_tick *tick,
		 uint64_t period, GByteArray *out)
{
	const struct gp_subscription *subscription = feed->subscription;
	struct gp_tasks *tasks = setup->journal->tasks;
	struct gp_perf_sample sample = tick->sample;
	uint64_t readings[GP_READINGS_WORDS], registers[64];

	if (subscription->stack_bytes && gp_event_uses_ibs(subscription->event))
		unwind_from_interrupt(&sample, registers);
	sample.id = gp_journal_id(setup->journal, feed->event);
	sample.period = period;
	if (tick->placement.stepped &&
	    (sample.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER)
		sample.ip = tick->placement.stepped;
	if (subscription->stacks == GP_STACKS_DWARF) {
		sample.callchain.count = gp_chain_user_part(&sample.callchain);
		sample.stack_size = MIN(sample.stack_size, subscription->stack_bytes);
	} else if (subscription->stacks) {
		struct gp_perf_regs sampled = tick->sample.user_regs;

		tick->sample.user_regs = sample.user_regs;
		if (!tick->chain_length)
			make_chain(tasks, tick);
		tick->sample.user_regs = sampled;
		sample.callchain = (struct gp_words){ (void *)tick->chain, tick->chain_length };
		feed->stacks++;
		feed->cut_stacks += tick->chain_is_cut;
	}
	if (subscription->stacks == GP_STACKS_DWARF)
		gp_tasks_use_all(tasks, sample.pid);
	else
		gp_tasks_use(tasks, &sample);
	if (feed->readings)
		sample.read = (struct gp_words){ (void *)readings,
						 gp_readings_encode(feed->readings, readings) };
	return gp_put_sample(out, &feed->attr, &sample);
}
