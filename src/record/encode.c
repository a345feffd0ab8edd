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

/* Where PERF_CONTEXT_USER stands in the kernel's call chain; its length if nowhere. */
static size_t user_part(const struct gp_words *chain)
{
	size_t at = 0;

	while (at < chain->count && gp_word(chain, at) != PERF_CONTEXT_USER)
		at++;
	return at;
}

/* Appends the frames that frame pointers gave, from `at` on, as they would be without probes. */
static void follow_frame_pointers(struct gp_engine *engine, struct gp_tick *tick, size_t at)
{
	const struct gp_words *chain = &tick->sample.callchain;
	const struct gp_sample_place *placement = &tick->placement;
	size_t first = user_part(chain) + 1, hidden = 0;

	for (; at < chain->count && tick->chain_length < GP_MAX_STACK; at++) {
		uint64_t address = gp_word(chain, at);

		if (at == first && placement->stepped)
			address = placement->stepped;
		else if (at > first && hidden < placement->n_returns &&
			 engine->ops->is_probe(engine, (pid_t)tick->sample.pid, address))
			address = placement->returns[hidden++].address;
		tick->chain[tick->chain_length++] = address;
	}
}

/*
 * The copy of the stack ended before the stack did. Frame pointers, where the code keeps them,
 * reach further: go on with theirs from the last frame that both have.
 */
static bool splice(struct gp_engine *engine, struct gp_tasks *tasks, struct gp_tick *tick,
		   size_t unwound)
{
	const struct gp_words *chain = &tick->sample.callchain;
	size_t first = user_part(chain) + 1;

	/* They miss the frames that keep none, so the same frame is no deeper in their list. */
	for (size_t at = MIN(first + unwound, chain->count); at-- > first;) {
		if (gp_word(chain, at) != tick->chain[tick->chain_length - 1])
			continue;

		/* Where the code keeps none, what the kernel took for a frame is data. */
		const struct gp_map *map =
			gp_tasks_map_at(tasks, tick->sample.pid, gp_word(chain, at + 1));

		if (!map || !map->executable)
			return false;
		follow_frame_pointers(engine, tick, at + 1);
		return true;
	}
	return false;
}

static void unwind(struct gp_engine *engine, struct gp_tasks *tasks, struct gp_tick *tick)
{
	const struct gp_sample_place *placement = &tick->placement;
	struct gp_probe_state probes = { placement->stepped, placement->returns,
					 placement->n_returns };
	bool whole = false;
	size_t count =
		gp_tasks_unwind(tasks, &tick->sample, &probes, tick->chain + tick->chain_length,
				GP_MAX_STACK - tick->chain_length, &whole);

	tick->chain_length += count;
	if (!count)
		follow_frame_pointers(engine, tick, user_part(&tick->sample.callchain) + 1);
	else if (!whole && !splice(engine, tasks, tick, count))
		tick->chain_is_cut = true;
}

static void make_chain(struct gp_engine *engine, struct gp_tasks *tasks, struct gp_tick *tick)
{
	const struct gp_words *chain = &tick->sample.callchain;
	size_t user = user_part(chain);

	tick->chain_length = MIN(user, KERNEL_FRAMES);
	for (size_t i = 0; i < tick->chain_length; i++)
		tick->chain[i] = gp_word(chain, i);
	if (user == chain->count)
		return;
	tick->chain[tick->chain_length++] = PERF_CONTEXT_USER;
	if (tick->sample.stack_size)
		unwind(engine, tasks, tick);
	else
		follow_frame_pointers(engine, tick, user + 1);
}

size_t gp_encode(const struct gp_record_setup *setup, struct gp_feed *feed, struct gp_tick *tick,
		 uint64_t period, GByteArray *out)
{
	const struct gp_subscription *subscription = feed->subscription;
	struct gp_tasks *tasks = setup->journal->tasks;
	struct gp_perf_sample sample = tick->sample;
	uint64_t readings[GP_READINGS_WORDS];

	sample.id = gp_journal_id(setup->journal, feed->event);
	sample.period = period;
	if (tick->placement.stepped &&
	    (sample.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER)
		sample.ip = tick->placement.stepped;
	if (subscription->stacks == GP_STACKS_DWARF) {
		sample.callchain.count = user_part(&sample.callchain);
		sample.stack_size = MIN(sample.stack_size, subscription->stack_bytes);
	} else if (subscription->stacks) {
		if (!tick->chain_length)
			make_chain(setup->engine, tasks, tick);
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
