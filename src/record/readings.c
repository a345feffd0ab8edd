/*
 * Readers take a member's count for a sample to be the difference from the last value with the
 * same id. Samples that are dropped must not show in it, so the file has sums of the kept samples'
 * own differences. An uncore counter counts the whole socket all the time, and is written as read.
 */
#include "record/readings.h"

#include "engine/kernel/reader.h"
#include "pmu/group.h"
#include "pmu/topology.h"

#include <inttypes.h>
#include <string.h>

struct member {
	const struct gp_event *event;
	unsigned number; /* in the recording */
	bool present;	 /* in the sample at hand */
	uint64_t value;	 /* there: since the last sample, or an uncore counter's reading */
	uint64_t enabled_ns, running_ns;
};

/* A counter, on a CPU or in a thread. */
struct total {
	uint64_t key;
	uint64_t value, id;
};

struct gp_readings {
	const struct gp_record_setup *setup;
	struct gp_taps *taps;
	struct gp_feed *feed;
	unsigned count;
	struct member members[GP_MAX_EVENTS]; /* the leader first */
	GHashTable *read, *written;	      /* struct total: the kernel's, and the file's */
	bool by_thread;

	struct gp_uncore_reader *reader;
	struct gp_tap *output;
	GArray *waiting; /* struct gp_uncore_reading by CPU, for the sample that comes next */
	uint64_t skew_ns, unread;
};

static bool is_uncore(const struct member *member)
{
	return member->event->kind == GP_EVENT_UNCORE;
}

static struct total *total_in(GHashTable *totals, uint64_t counter, uint32_t place)
{
	uint64_t key = counter << 32 | place;
	struct total *total = g_hash_table_lookup(totals, &key);

	if (!total) {
		total = g_new0(struct total, 1);
		total->key = key;
		g_hash_table_add(totals, total);
	}
	return total;
}

static struct total *written(struct gp_readings *readings, unsigned member, uint32_t place)
{
	struct total *total = total_in(readings->written, member, place);

	if (!total->id)
		total->id = gp_journal_new_id(readings->setup->journal,
					      readings->members[member].number);
	return total;
}

/* Held samples reach the file in order of time only within a thread. */
static bool holds_samples(const struct gp_plan *plan)
{
	for (unsigned i = 0; i < plan->gates->len; i++)
		if (gp_rules_may_reject_at_close(
			    &((const struct gp_gate *)plan->gates->pdata[i])->rules))
			return true;
	return false;
}

static struct gp_error *add_member(struct gp_readings *readings, const struct gp_event *event)
{
	struct gp_journal *journal = readings->setup->journal;
	const struct perf_event_attr *encoding = &gp_event_part(event, 0)->attr;
	struct perf_event_attr attr = readings->feed->attr;

	if (event->tracepoint)
		GP_TRY(gp_journal_describe_tracepoint(journal, event->tracepoint));
	attr.type = encoding->type;
	attr.config = encoding->config;
	attr.config1 = encoding->config1;
	attr.config2 = encoding->config2;
	attr.exclude_user = encoding->exclude_user;
	attr.exclude_kernel = encoding->exclude_kernel;
	attr.sample_period = attr.freq = attr.precise_ip = 0;
	readings->members[readings->count++] =
		(struct member){ event, gp_journal_event(journal, &attr, event->name) };
	return NULL;
}

struct gp_error *gp_readings_new(const struct gp_record_setup *setup, struct gp_taps *taps,
				 struct gp_feed *feed, struct gp_readings **out)
{
	const GArray *indices = feed->subscription->readings, *cpus = setup->plan->target.cpus;
	struct gp_readings *readings = *out = g_new0(struct gp_readings, 1);

	readings->setup = setup;
	readings->taps = taps;
	readings->feed = feed;
	readings->read = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	readings->written = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	readings->waiting = g_array_new(false, true, sizeof(struct gp_uncore_reading));
	readings->by_thread = holds_samples(setup->plan);
	readings->members[readings->count++] =
		(struct member){ feed->subscription->event, feed->event };
	for (unsigned i = 0; i < indices->len; i++)
		GP_TRY(add_member(readings,
				  setup->plan->events->pdata[g_array_index(indices, unsigned, i)]));
	if (readings->by_thread && setup->journal->writer &&
	    !gp_writer_is_file(setup->journal->writer))
		gp_journal_note(setup->journal,
				"%s: perf cannot read this group from a pipe, since its samples "
				"wait for their spans; gateprof can, and perf can from a file",
				feed->subscription->event->name);
	/* Now, so that perf knows them in a pipe, and in a file that is cut short. */
	for (unsigned i = 0; i < readings->count; i++)
		for (unsigned at = 0; at < cpus->len; at++)
			if (!readings->by_thread || is_uncore(&readings->members[i]))
				written(readings, i, g_array_index(cpus, int, at));
	return NULL;
}

void gp_readings_free(struct gp_readings *readings)
{
	if (!readings)
		return;
	gp_uncore_reader_free(readings->reader);
	g_hash_table_unref(readings->read);
	g_hash_table_unref(readings->written);
	g_array_unref(readings->waiting);
	g_free(readings);
}

void gp_readings_choose_members(struct gp_readings *readings, struct gp_tap *tap)
{
	for (unsigned i = 1; i < readings->count; i++) {
		if (is_uncore(&readings->members[i]))
			continue;
		if (!tap->members)
			tap->members = g_ptr_array_new();
		g_ptr_array_add(tap->members, (void *)readings->members[i].event);
		tap->attr.sample_type |= PERF_SAMPLE_READ;
		tap->attr.read_format |= PERF_FORMAT_GROUP;
	}
}

static struct gp_error *open_uncore(struct gp_readings *readings, unsigned index)
{
	const struct gp_event *event = readings->members[index].event;
	const GArray *sampled = readings->setup->plan->target.cpus;

	for (unsigned i = 0; i < event->parts->len; i++) {
		const struct gp_event_part *part = gp_event_part(event, i);
		g_autoptr(GArray) owners = gp_event_owners(part, sampled);

		for (unsigned at = 0; at < owners->len; at++) {
			int cpu = g_array_index(owners, int, at);

			if (gp_cpus_have(sampled, cpu))
				GP_TRY(gp_uncore_reader_add(readings->reader, event, part, cpu,
							    index));
			else
				gp_journal_note(readings->setup->journal,
						"%s: only samples on CPU %d can carry it, and -C "
						"leaves that out",
						event->name, cpu);
		}
	}
	return NULL;
}

struct gp_error *gp_readings_attach(struct gp_readings *readings, struct gp_tap *tap)
{
	if (readings->count == 1 + (tap->members ? tap->members->len : 0))
		return NULL;
	if (tap->event->tracepoint)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "let cycles or cpu-clock lead the group",
				    "the samples of a tracepoint cannot carry an uncore counter");
	GP_TRY(gp_uncore_reader_new(tap->program, &readings->reader));
	GP_TRY(gp_taps_open_output(readings->taps, NULL, &readings->output));
	readings->output->owner = tap->owner;
	for (unsigned i = 0; i < readings->output->descriptors->len; i++) {
		const struct gp_descriptor *descriptor =
			&g_array_index(readings->output->descriptors, struct gp_descriptor, i);

		GP_TRY(gp_uncore_reader_set_output(readings->reader, descriptor->cpu,
						   descriptor->fd));
	}
	for (unsigned i = 1; i < readings->count; i++)
		if (is_uncore(&readings->members[i]))
			GP_TRY(open_uncore(readings, i));
	tap->program = gp_uncore_reader_program(readings->reader);
	return NULL;
}

static void take_group(struct gp_readings *readings, const struct gp_tick *tick)
{
	const struct gp_perf_sample *sample = &tick->sample;
	/* An inherited counter is read for the thread alone. */
	bool per_thread = tick->tap->attr.inherit && !tick->tap->every_task &&
			  !readings->setup->plan->target.machine;

	for (unsigned i = 0; i < sample->n_read; i++) {
		uint64_t id, value = gp_perf_sample_read(sample, i, &id);
		const struct gp_tap_stream *stream = gp_taps_stream(readings->taps, id);
		struct total *last = total_in(readings->read, id, per_thread ? sample->tid : 0);

		for (unsigned at = 0; stream && at < readings->count; at++) {
			if (readings->members[at].event != stream->event)
				continue;
			readings->members[at].present = true;
			/* Less than before: a new thread has an old one's number. */
			readings->members[at].value =
				value - (value >= last->value ? last->value : 0);
		}
		last->value = value;
	}
}

static void take_uncore(struct gp_readings *readings, struct gp_uncore_reading *reading,
			const struct gp_perf_sample *sample)
{
	readings->unread += reading->failed != 0;
	/* Kernels differ on whether a sample's time is taken before its program runs, or after. */
	if (reading->read)
		readings->skew_ns =
			MAX(readings->skew_ns, MAX(sample->time, reading->ended_ns) -
						       MIN(sample->time, reading->started_ns));
	for (unsigned i = 0; i < readings->count; i++) {
		struct member *member = &readings->members[i];

		if (!(reading->read >> i & 1) || reading->failed >> i & 1)
			continue;
		member->present = true;
		member->value = reading->members[i].value;
		member->enabled_ns = reading->members[i].enabled_ns;
		member->running_ns = reading->members[i].running_ns;
	}
	reading->read = reading->failed = 0;
}

bool gp_readings_take(struct gp_readings *readings, struct gp_tick *tick)
{
	const struct gp_perf_sample *sample = &tick->sample;

	if (sample->cpu >= readings->waiting->len)
		g_array_set_size(readings->waiting, sample->cpu + 1);

	struct gp_uncore_reading *reading =
		&g_array_index(readings->waiting, struct gp_uncore_reading, sample->cpu);

	if (tick->tap == readings->output) {
		memcpy(reading, sample->raw, MIN(sample->raw_size, sizeof(*reading)));
		return false;
	}
	for (unsigned i = 0; i < readings->count; i++)
		readings->members[i].present = i == 0;
	readings->members[0].value = sample->period;
	take_group(readings, tick);
	take_uncore(readings, reading, sample);
	return true;
}

size_t gp_readings_encode(const struct gp_readings *readings, uint64_t *words)
{
	size_t count = 1;

	for (unsigned i = 0; i < readings->count; i++) {
		if (!readings->members[i].present)
			continue;
		words[count++] = readings->members[i].value;
		words[count++] = i;
	}
	words[0] = count / 2;
	return count;
}

void gp_readings_settle(struct gp_readings *readings, struct gp_sample_head *record, size_t read_at)
{
	uint64_t *words = (uint64_t *)((uint8_t *)record + read_at);
	/* The CPU is the last field but one before the readings: the period follows it. */
	uint32_t cpu = words[-2];

	for (uint64_t *pair = words + 1; pair < words + 1 + 2 * words[0]; pair += 2) {
		bool uncore = is_uncore(&readings->members[pair[1]]);
		struct total *total = written(readings, pair[1],
					      readings->by_thread && !uncore ? record->tid : cpu);

		total->value = pair[0] + (uncore ? 0 : total->value);
		pair[0] = total->value;
		pair[1] = total->id;
	}
	record->id = words[2];
}

void gp_readings_report(struct gp_readings *readings)
{
	struct gp_journal *journal = readings->setup->journal;

	for (const struct member *m = readings->members; m < readings->members + readings->count;
	     m++) {
		if (!is_uncore(m))
			continue;
		if (m->enabled_ns)
			gp_journal_note(journal,
					"%s: counts the whole socket, ran %.1f%% of the time, and "
					"was read within %" PRIu64 " ns of each sample",
					m->event->name,
					100.0 * (double)m->running_ns / (double)m->enabled_ns,
					readings->skew_ns);
		else
			gp_journal_note(journal, "%s: no sample was taken on a CPU that owns it",
					m->event->name);
	}
	if (readings->unread)
		gp_journal_note(journal, "%" PRIu64 " samples lack an uncore reading that failed",
				readings->unread);
}
