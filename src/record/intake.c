#include "record/intake.h"

#include "base/clock.h"
#include "record/cpu_timers.h"
#include "record/kernel_text.h"
#include "record/probes.h"
#include "record/readings.h"
#include "record/synthesize.h"
#include "record/trace.h"
#include "record/waits.h"

#include <string.h>

#define NS_PER_S 1000000000

struct waiting_mark {
	uint32_t tid;
	struct gp_mark mark;
};

struct cpu {
	unsigned count;
	struct waiting_mark marks[GP_MARKS_IN_HAND]; /* the newest last */
};

struct gp_intake {
	const struct gp_record_setup *setup;
	struct gp_intake_parts parts;
	struct gp_spans *spans;
	uint64_t changed_ns;
	uint64_t lost; /* as the kernel's records have said */
	GArray *cpus;  /* struct cpu */
	struct gp_kernel_text *kernel;
	struct gp_waits *waits; /* or NULL */
	uint64_t chain[GP_MAX_STACK], registers[64];
	uint8_t payload[GP_MARK_PAYLOAD];
};

static bool samples_kernel(const struct gp_sampling *sampling)
{
	for (unsigned i = 0; i < sampling->subscriptions->len; i++) {
		const struct gp_subscription *s = sampling->subscriptions->pdata[i];

		if (!gp_event_part(s->event, 0)->attr.exclude_kernel)
			return true;
	}
	return false;
}

static void take_wait(void *context, struct gp_tick *tick);

struct gp_intake *gp_intake_new(const struct gp_intake_parts *parts)
{
	struct gp_intake *intake = g_new0(struct gp_intake, 1);

	intake->cpus = g_array_new(false, true, sizeof(struct cpu));
	intake->setup = parts->setup;
	intake->parts = *parts;
	intake->changed_ns = gp_now_ns();
	intake->spans = gp_keeper_spans(parts->keeper);
	/* Reading the kernel's symbols takes long enough for a ring to fill, or a process to end.
	 */
	intake->kernel = samples_kernel(parts->setup->sampling) ? gp_kernel_text_new() : NULL;
	if (parts->setup->plan->spec->waits)
		intake->waits = gp_waits_new(&(struct gp_waits_parts){
			parts->setup, parts->taps, parts->threads, intake->spans, intake->kernel,
			take_wait, intake });
	return intake;
}

struct gp_waits *gp_intake_waits(const struct gp_intake *intake)
{
	return intake->waits;
}

uint64_t gp_intake_changed_ns(const struct gp_intake *intake)
{
	return intake->changed_ns;
}

void gp_intake_free(struct gp_intake *intake)
{
	g_clear_pointer(&intake->waits, gp_waits_free);
	gp_kernel_text_free(intake->kernel);
	g_array_unref(intake->cpus);
	g_free(intake);
}

static struct cpu *cpu_at(struct gp_intake *intake, unsigned number)
{
	if (number >= intake->cpus->len)
		g_array_set_size(intake->cpus, number + 1);
	return &g_array_index(intake->cpus, struct cpu, number);
}

/* Returns how many bytes of the payload it was, or 0 if it is none. */
static size_t read_mark(const struct gp_perf_sample *sample, struct gp_mark *mark)
{
	if (sample->raw_size < GP_MARK_HEAD)
		return 0;
	memcpy(mark, sample->raw, GP_MARK_HEAD);

	size_t size = GP_MARK_HEAD + mark->n_spans * sizeof(*mark->spans);

	if (size > sizeof(*mark) || size + mark->payload_size > sample->raw_size)
		return 0;
	memcpy(mark, sample->raw, size);
	return size;
}

static void keep_mark(struct gp_intake *intake, const struct gp_perf_sample *sample)
{
	struct cpu *cpu = cpu_at(intake, sample->cpu);

	/* The oldest then belongs to a sample that was lost, or that --filter turned down. */
	if (cpu->count == GP_MARKS_IN_HAND)
		memmove(cpu->marks, cpu->marks + 1, --cpu->count * sizeof(*cpu->marks));
	cpu->marks[cpu->count].tid = sample->tid;
	if (read_mark(sample, &cpu->marks[cpu->count].mark))
		cpu->count++;
}

static const struct gp_mark *claim_mark(struct gp_intake *intake,
					const struct gp_perf_sample *sample)
{
	struct cpu *cpu = cpu_at(intake, sample->cpu);

	if (!cpu->count || cpu->marks[--cpu->count].tid != sample->tid)
		return NULL;
	return &cpu->marks[cpu->count].mark;
}

static struct gp_kernel_place place_in_kernel(struct gp_intake *intake,
					      const struct gp_perf_sample *sample)
{
	const uint64_t *chain = (const uint64_t *)sample->callchain.at;
	size_t end = 1;

	if (gp_in_user_code(sample))
		return (struct gp_kernel_place){ GP_CONTEXT_TASK };
	if (!sample->callchain.count || chain[0] != PERF_CONTEXT_KERNEL)
		return (struct gp_kernel_place){ GP_CONTEXTS };
	while (end < sample->callchain.count && chain[end] < PERF_CONTEXT_MAX)
		end++;
	if (!intake->kernel)
		intake->kernel = gp_kernel_text_new();
	return gp_kernel_text_place(intake->kernel, chain + 1, end - 1);
}

static enum gp_context context_of_mark(const struct gp_mark *mark, const struct gp_event *event)
{
	if (mark->in_hardirq && !gp_samples_by_hardirq(event))
		return GP_CONTEXT_HARDIRQ;
	return mark->in_softirq ? GP_CONTEXT_SOFTIRQ : GP_CONTEXT_TASK;
}

static void add_to_ip(struct gp_intake *intake, struct gp_perf_regs *regs, uint64_t distance)
{
	uint64_t ip_bit = 1ull << gp_registers_native()->ip;

	if (!regs->abi || !(regs->mask & ip_bit))
		return;
	memcpy(intake->registers, regs->values.at, 8ul * regs->values.count);
	intake->registers[__builtin_popcountll(regs->mask & (ip_bit - 1))] += distance;
	regs->values.at = (const uint8_t *)intake->registers;
}

/* An instruction that the inline engine has moved is still the target's, at its own address. */
static void move_back(struct gp_intake *intake, struct gp_tick *tick)
{
	struct gp_engine *engine = intake->setup->engine;
	struct gp_perf_sample *sample = &tick->sample;
	size_t user = gp_chain_user_part(&sample->callchain);
	uint64_t ip = sample->ip, own;

	if (!gp_in_user_code(sample) &&
	    !gp_perf_regs_get(&sample->user_regs, gp_registers_native()->ip, &ip) &&
	    user + 1 < sample->callchain.count)
		ip = gp_word(&sample->callchain, user + 1);
	own = engine->ops->own_address(engine, ip);
	if (own == ip)
		return;
	if (gp_in_user_code(sample))
		sample->ip = own;
	add_to_ip(intake, &sample->user_regs, own - ip);
	tick->placement.stepped = own;
}

static void place_and_hand_on(struct gp_intake *intake, struct gp_sampler *sampler,
			      struct gp_tick *tick, const struct gp_mark *mark)
{
	const struct gp_event *event = sampler->tap->event;
	struct gp_sample_place *placement = &tick->placement;

	placement->n_spans = placement->stepped = 0;
	if (mark)
		gp_spans_place_by_mark(intake->spans, tick->sample.tid, tick->sample.time, mark,
				       placement);
	else if (intake->setup->sampling->gated)
		gp_spans_place_by_time(intake->spans, tick->sample.tid, tick->sample.time,
				       placement);
	if (intake->setup->sampling->gated && !intake->setup->sampling->keeps_all &&
	    !placement->n_spans)
		return;

	struct gp_kernel_place place = place_in_kernel(intake, &tick->sample);

	placement->context = place.context;
	if (mark && mark->knows_context && !gp_in_user_code(&tick->sample))
		placement->context = context_of_mark(mark, event);
	/* A thread is switched out as a task, whatever it was doing. */
	if (event->kind == GP_EVENT_SWITCHES)
		placement->context = GP_CONTEXT_TASK;
	if (intake->setup->engine && intake->setup->engine->ops->own_address)
		move_back(intake, tick);
	tick->in_probe =
		!tick->wait && gp_is_in_probe(intake->setup, event, tick, mark, place.in_probe);
	/* The probed instruction has not run yet, though its breakpoint has moved the thread past
	 * it. */
	if (mark && mark->after_breakpoint && place.in_breakpoint)
		add_to_ip(intake, &tick->sample.user_regs, -1);
	tick->chain = intake->chain;
	tick->chain_length = tick->chain_is_cut = 0;
	gp_samplers_tick(intake->parts.samplers, sampler, tick);
}

/* A tracepoint's marks come for every hit, so its period is kept here. Returns it, or 0. */
static uint64_t thin_out(struct gp_sampler *sampler, uint64_t time_ns)
{
	const struct perf_event_attr *rate = &sampler->rate;
	uint64_t period = ++sampler->unsampled;

	if (rate->freq ? time_ns - sampler->last_ns < NS_PER_S / rate->sample_freq
		       : period < rate->sample_period)
		return 0;
	sampler->unsampled = 0;
	sampler->last_ns = time_ns;
	return period;
}

static void take_carried(struct gp_intake *intake, struct gp_sampler *sampler, struct gp_tick *tick)
{
	struct gp_perf_sample *sample = &tick->sample;
	/* The kernel fills these in only after the program has run. */
	struct {
		uint16_t type;
		uint8_t flags, preempt_count;
		uint32_t tid;
	} common = { gp_event_part(sampler->tap->event, 0)->attr.config, .tid = sample->tid };
	uint8_t *payload = intake->payload;
	struct gp_mark mark;
	size_t size = read_mark(sample, &mark);

	if (!size || mark.payload_size > GP_MARK_PAYLOAD)
		return;
	sample->period = thin_out(sampler, sample->time);
	memcpy(payload, sample->raw + size, mark.payload_size);
	memcpy(payload, &common, sizeof(common));
	sample->raw = payload;
	sample->raw_size = mark.payload_size;
	if (sample->period)
		place_and_hand_on(intake, sampler, tick, &mark);
}

static bool is_target(const struct gp_intake *intake, uint32_t tid)
{
	return intake->setup->plan->target.machine || gp_threads_find(intake->parts.threads, tid);
}

static void take_sample(struct gp_intake *intake, const struct perf_event_header *record)
{
	const struct gp_sample_head *head = (const void *)record;
	const struct gp_tap_stream *stream = gp_taps_stream(intake->parts.taps, head->id);
	const struct gp_mark *mark = NULL;
	struct gp_tick tick;

	if (!stream ||
	    !gp_perf_sample_parse(&stream->tap->attr, record, record->size, false, &tick.sample))
		return;
	tick.tap = stream->tap;
	tick.wait = NULL;
	/* Only the tap of the engine's marks belongs to no sampler. */
	if (!tick.tap->owner) {
		keep_mark(intake, &tick.sample);
		return;
	}

	struct gp_sampler *sampler = tick.tap->owner;

	if (!sampler->feeds->len || !gp_sampler_owns_tick(sampler, &tick))
		return;

	struct gp_feed *first = sampler->feeds->pdata[0];

	if (first->readings && !gp_readings_take(first->readings, &tick))
		return;
	if (gp_filter_of(intake->setup) && !sampler->carrier) {
		mark = claim_mark(intake, &tick.sample);
		first->dropped += !mark;
		if (!mark || (!mark->wanted && !intake->setup->sampling->keeps_all))
			return;
	}
	if ((tick.tap->every_task && !is_target(intake, head->tid)) ||
	    (first->subscription->off_cpu && !head->tid))
		return;
	if (sampler->carrier)
		take_carried(intake, sampler, &tick);
	else
		place_and_hand_on(intake, sampler, &tick, mark);
}

/* A user who may not sample the kernel gets no sample at a switch, only the record of it. */
static void sleep_without_stack(struct gp_intake *intake, const struct gp_trailer *trailer)
{
	const GPtrArray *feeds = gp_samplers_feeds(intake->parts.samplers);

	for (unsigned i = 0; gp_samplers_enabled(intake->parts.samplers) && i < feeds->len; i++) {
		const struct gp_feed *feed = feeds->pdata[i];
		struct gp_tick tick = {
			.sample = { .misc = PERF_RECORD_MISC_KERNEL,
				    .pid = trailer->pid,
				    .tid = trailer->tid,
				    .cpu = trailer->cpu,
				    .time = trailer->time },
			.tap = feed->sampler->tap,
		};

		if (feed->subscription->off_cpu && feed->subscription->event->user_only &&
		    !feed->removed)
			place_and_hand_on(intake, feed->sampler, &tick, NULL);
	}
}

static void take_wait(void *context, struct gp_tick *tick)
{
	struct gp_intake *intake = context;
	const GPtrArray *feeds = gp_samplers_feeds(intake->parts.samplers);

	for (unsigned i = 0; gp_samplers_enabled(intake->parts.samplers) && i < feeds->len; i++) {
		const struct gp_feed *feed = feeds->pdata[i];

		tick->tap = feed->sampler->tap;
		if (feed->subscription->off_cpu && !feed->removed)
			place_and_hand_on(intake, feed->sampler, tick, NULL);
	}
}

static void take_switch(struct gp_intake *intake, const struct perf_event_header *record)
{
	const struct gp_trailer *trailer = gp_trailer_of(record);

	if (!trailer->tid)
		return;
	if (record->misc & PERF_RECORD_MISC_SWITCH_OUT)
		sleep_without_stack(intake, trailer);
	else
		gp_keeper_wake(intake->parts.keeper, trailer->tid, trailer->time);
}

/* These name their event in their body too. */
static void take_trouble(struct gp_intake *intake, const struct perf_event_header *record)
{
	const struct gp_tap_stream *stream =
		gp_taps_stream(intake->parts.taps, gp_trailer_of(record)->id);
	struct gp_sampler *sampler = stream ? stream->tap->owner : NULL;
	const struct gp_feed *feed = sampler && sampler->feeds->len
					     ? sampler->feeds->pdata[0]
					     : gp_samplers_feeds(intake->parts.samplers)->pdata[0];
	struct gp_journal *journal = intake->setup->journal;
	uint64_t id = gp_journal_id(journal, feed->event);
	size_t start = journal->pending->len;

	gp_journal_copy(journal, record, id);

	uint64_t *body = (uint64_t *)(journal->pending->data + start + sizeof(*record));

	if (record->type == PERF_RECORD_LOST) {
		body[0] = id;
		/* At least so many were samples. The recording's end makes up the rest. */
		body[1] /= 1 + gp_taps_descriptions(intake->parts.taps);
		intake->lost += body[1];
		journal->summary.lost += body[1];
	} else if (record->type == PERF_RECORD_LOST_SAMPLES) {
		journal->summary.lost += body[0];
	} else {
		body[1] = body[2] = id;
		journal->summary.throttled += record->type == PERF_RECORD_THROTTLE;
		if (sampler)
			sampler->throttled = true;
	}
}

static void take_sideband(struct gp_intake *intake, const struct perf_event_header *record)
{
	const struct gp_mmap2_record *map = (const void *)record;

	intake->changed_ns = gp_now_ns();
	gp_threads_apply(intake->parts.threads, record);
	if (record->type == PERF_RECORD_EXIT) {
		uint32_t tid = ((const struct gp_task_record *)record)->tid;

		if (!gp_filter_of(intake->setup))
			gp_spans_cut_short(intake->spans, tid, gp_trailer_of(record)->time);
		gp_samplers_forget_thread(intake->parts.samplers, tid);
	}
	gp_tasks_apply(intake->setup->journal->tasks, record, record->size, false);
	if (record->type == PERF_RECORD_MMAP2 && record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID)
		gp_journal_build_id(intake->setup->journal, PERF_RECORD_MISC_USER, map->path,
				    map->build_id, map->build_id_size);
	gp_journal_copy(intake->setup->journal, record, gp_journal_id(intake->setup->journal, 0));
}

void gp_intake_record(void *context, const struct perf_event_header *record)
{
	struct gp_intake *intake = context;

	if (intake->waits && gp_waits_take(intake->waits, record))
		return;
	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		take_sample(intake, record);
		break;
	case PERF_RECORD_AUX:
		gp_take_trace(intake->setup, intake->parts.taps, intake->parts.threads,
			      intake->parts.samplers, record);
		break;
	case PERF_RECORD_ITRACE_START:
		break;
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		take_switch(intake, record);
		break;
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		take_trouble(intake, record);
		break;
	default:
		take_sideband(intake, record);
	}
}

/* The kernel tells of a loss only with the next record that fits, and there may have been none. */
void gp_intake_finish(struct gp_intake *intake)
{
	struct gp_journal *journal = intake->setup->journal;
	uint64_t lost = gp_taps_lost(intake->parts.taps), id = gp_journal_id(journal, 0);

	if (lost <= intake->lost)
		return;

	size_t start = gp_journal_start(journal, PERF_RECORD_LOST, 0);

	gp_put64(journal->pending, id);
	gp_put64(journal->pending, lost - intake->lost);
	gp_journal_trailer(journal, (struct gp_trailer){ .time = gp_now_ns(), .id = id });
	gp_journal_end(journal, start);
	journal->summary.lost += lost - intake->lost;
}
