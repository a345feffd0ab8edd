#include "perfdata/visit.h"

#include "perfdata/visited.h"

/* A call chain that ends in this and a cookie goes on in a later record (Linux 6.19). */
#define CONTEXT_USER_DEFERRED ((uint64_t)-640)
#define MAX_WAITING_BYTES (1 << 20)

struct gp_walk {
	struct gp_metadata *metadata;
	struct gp_facts *facts;
	struct gp_trace *trace;
	const struct gp_recording_visitor *visitor;
	bool stopped;
	uint64_t lost_records, lost_samples, lost_in_hardware;
	GHashTable *readings; /* a counter -> its value in the last group read */
	GHashTable *waiting;  /* tid -> GByteArray of samples that await their user call chain */
	GHashTable *source_names; /* a data source -> its name */
	struct gp_fields fields;
	struct gp_visit visit;
};

struct gp_walk *gp_walk_new(struct gp_metadata *metadata, struct gp_facts *facts,
			    struct gp_tasks *tasks, struct gp_trace *trace,
			    const struct gp_recording_visitor *visitor)
{
	struct gp_walk *walk = g_new0(struct gp_walk, 1);

	walk->metadata = walk->visit.metadata = metadata;
	walk->facts = facts;
	walk->trace = trace;
	walk->visitor = visitor;
	walk->readings = g_hash_table_new(NULL, NULL);
	walk->waiting = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_byte_array_unref);
	walk->source_names = g_hash_table_new(NULL, NULL);
	gp_fields_init(&walk->fields);
	walk->visit.tasks = tasks;
	walk->visit.fields = &walk->fields;
	return walk;
}

void gp_walk_free(struct gp_walk *walk)
{
	g_hash_table_unref(walk->source_names);
	g_hash_table_unref(walk->waiting);
	g_hash_table_unref(walk->readings);
	gp_fields_clear(&walk->fields);
	g_free(walk);
}

bool gp_walk_stopped(const struct gp_walk *walk)
{
	return walk->stopped;
}

/* From 6.16, perf's own off-CPU samples are BPF output with the real sample inside. */
static void unwrap_off_cpu(struct gp_visit *visit)
{
	struct gp_perf_sample *parsed = &visit->parsed;
	struct gp_cursor in = gp_visit_payload(visit).bytes;
	uint32_t pid = gp_cursor_u32(&in), tid = gp_cursor_u32(&in);
	uint64_t period = gp_cursor_u64(&in);
	struct gp_words chain = gp_cursor_words(&in, gp_cursor_u64(&in));

	if (in.overrun)
		return;
	parsed->pid = pid;
	parsed->tid = tid;
	parsed->period = period;
	parsed->callchain = chain;
	parsed->ip = gp_word(&chain, 1);
	parsed->misc = PERF_RECORD_MISC_USER;
	parsed->fields |= PERF_SAMPLE_TID | PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN;
	parsed->raw_size = 0;
}

static const char *source_name(struct gp_walk *walk, uint64_t source)
{
	void *name;

	if (!g_hash_table_lookup_extended(walk->source_names, GSIZE_TO_POINTER(source), NULL,
					  &name)) {
		name = (char *)gp_data_source_name(source);
		g_hash_table_insert(walk->source_names, GSIZE_TO_POINTER(source), name);
	}
	return name;
}

static uint32_t has_of(uint64_t fields)
{
	return (fields & PERF_SAMPLE_TIME ? GP_HAS_TIME : 0) |
	       (fields & PERF_SAMPLE_TID ? GP_HAS_THREAD : 0) |
	       (fields & PERF_SAMPLE_CPU ? GP_HAS_CPU : 0) |
	       (fields & PERF_SAMPLE_IP ? GP_HAS_IP : 0) |
	       (fields & PERF_SAMPLE_ADDR ? GP_HAS_ADDR : 0) |
	       (fields & PERF_SAMPLE_WEIGHT_TYPE ? GP_HAS_LATENCY : 0);
}

static void describe(struct gp_walk *walk)
{
	struct gp_visit *visit = &walk->visit;
	struct gp_perf_sample *parsed = &visit->parsed;

	if (parsed->raw_size && visit->event->info.off_cpu) {
		unwrap_off_cpu(visit);
	} else if (parsed->raw_size && visit->event->attr.type >= PERF_TYPE_MAX) {
		struct gp_payload payload = gp_visit_payload(visit);

		gp_payload_complete(&payload, parsed);
	}
	visit->sample = (struct gp_sample){
		.has = has_of(parsed->fields) | (visit->tag.n_spans ? GP_HAS_GATES : 0),
		.time_ns = parsed->time,
		.ip = parsed->ip,
		.pid = (int32_t)parsed->pid,
		.tid = (int32_t)parsed->tid,
		.cpu = parsed->cpu,
		.comm = gp_tasks_comm(walk->visit.tasks, parsed->pid, parsed->tid),
		.context = visit->tag.context,
		.frames = visit->frames,
		.spans = visit->tag.spans,
		.n_spans = visit->tag.n_spans,
		.addr = parsed->addr,
		.wait = visit->tag.has_wait ? &visit->tag.wait : NULL,
		.latency = parsed->weight,
		.data_source = parsed->data_source ? source_name(walk, parsed->data_source) : NULL,
	};
	if (walk->visitor->sample)
		gp_stack_build(visit);
}

static void show(struct gp_walk *walk, struct gp_file_event *event, uint64_t period)
{
	struct gp_visit *visit = &walk->visit;
	struct gp_recording_info *info = walk->metadata->info;
	uint64_t time = visit->sample.time_ns;

	if (walk->stopped)
		return;
	event->info.samples++;
	event->info.period += period;
	event->info.has_stacks |= (visit->sample.has & GP_HAS_STACK) != 0;
	event->info.has_memory |=
		visit->sample.addr || visit->sample.latency || visit->sample.data_source;
	/* perf dates the off-CPU totals that it writes last at the end of time. */
	if (time <= INT64_MAX) {
		info->first_ns = info->first_ns ? MIN(info->first_ns, time) : time;
		info->last_ns = MAX(info->last_ns, time);
	}
	info->samples++;
	visit->sample.event = event->index;
	visit->sample.period = period;
	if (walk->visitor->sample)
		walk->stopped = !walk->visitor->sample(walk->visitor->context, &visit->sample);
}

/* A sample with a group read counts once for each member that rose, by that rise. */
static void show_members(struct gp_walk *walk)
{
	struct gp_visit *visit = &walk->visit;

	for (unsigned i = 0; i < visit->parsed.n_read; i++) {
		uint64_t id, value = gp_perf_sample_read(&visit->parsed, i, &id), last;
		struct gp_file_event *member = gp_metadata_event_by_id(walk->metadata, id);
		/* Each thread has its own copy of an inherited counter, under the same id. */
		void *key = GSIZE_TO_POINTER(
			visit->event->attr.inherit ? id ^ (uint64_t)visit->parsed.tid << 40 : id);

		if (!member)
			continue;
		last = GPOINTER_TO_SIZE(g_hash_table_lookup(walk->readings, key));
		g_hash_table_insert(walk->readings, key, GSIZE_TO_POINTER(value));
		if (value > last)
			show(walk, member, value - last);
	}
}

static bool is_deferred(const struct gp_words *chain)
{
	return chain->count >= 2 && gp_word(chain, chain->count - 2) == CONTEXT_USER_DEFERRED;
}

static void prepare(struct gp_walk *walk, const struct gp_ordered *item)
{
	struct gp_visit *visit = &walk->visit;

	visit->event = gp_metadata_event(walk->metadata, item->event);
	visit->deferred.count = 0;
	gp_tag_read(walk->facts, item->tag,
		    (item->record.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER,
		    &visit->tag);
}

static bool parse(struct gp_walk *walk, const struct gp_ordered *item)
{
	struct gp_visit *visit = &walk->visit;

	prepare(walk, item);
	return gp_perf_sample_parse(&visit->event->attr, item->record.data, item->record.size,
				    walk->metadata->swap, &visit->parsed);
}

static void visit_parsed(struct gp_walk *walk)
{
	struct gp_visit *visit = &walk->visit;

	describe(walk);
	if (visit->parsed.read_format & PERF_FORMAT_ID)
		show_members(walk);
	else
		show(walk, visit->event, visit->parsed.period);
}

/* `samples` holds, for each, the number of its event and then its record. */
static void visit_waiting(struct gp_walk *walk, const GByteArray *samples, uint64_t cookie,
			  struct gp_words chain)
{
	struct gp_cursor in = gp_cursor(samples->data, samples->len, false);
	struct gp_visit *visit = &walk->visit;

	while (gp_cursor_left(&in) > 0) {
		struct gp_ordered item = { .event = gp_cursor_u32(&in) };

		item.record = gp_raw_record(in.at, walk->metadata->swap);
		gp_cursor_take(&in, item.record.size);
		parse(walk, &item);
		if (gp_word(&visit->parsed.callchain, visit->parsed.callchain.count - 1) == cookie)
			visit->deferred = chain;
		/* The cookie is no address. */
		visit->parsed.callchain.count -= 2;
		visit_parsed(walk);
	}
}

static void end_wait(struct gp_walk *walk, uint32_t tid, uint64_t cookie, struct gp_words chain)
{
	const GByteArray *samples = g_hash_table_lookup(walk->waiting, GUINT_TO_POINTER(tid));

	if (samples)
		visit_waiting(walk, samples, cookie, chain);
	g_hash_table_remove(walk->waiting, GUINT_TO_POINTER(tid));
}

static void wait_for_chain(struct gp_walk *walk, uint32_t tid, const struct gp_ordered *item)
{
	GByteArray *samples = g_hash_table_lookup(walk->waiting, GUINT_TO_POINTER(tid));

	if (!samples) {
		samples = g_byte_array_new();
		g_hash_table_insert(walk->waiting, GUINT_TO_POINTER(tid), samples);
	}
	g_byte_array_append(samples, (const uint8_t *)&item->event, sizeof(item->event));
	g_byte_array_append(samples, item->record.data, item->record.size);
	if (samples->len > MAX_WAITING_BYTES)
		end_wait(walk, tid, 0, (struct gp_words){ NULL });
}

void gp_walk_finish(struct gp_walk *walk)
{
	GHashTableIter iterator;
	void *samples;

	g_hash_table_iter_init(&iterator, walk->waiting);
	while (g_hash_table_iter_next(&iterator, NULL, &samples))
		visit_waiting(walk, samples, 0, (struct gp_words){ NULL });
}

static bool take_sample(struct gp_walk *walk, const struct gp_ordered *item)
{
	struct gp_visit *visit = &walk->visit;

	if (!parse(walk, item))
		return false;
	if (is_deferred(&visit->parsed.callchain))
		wait_for_chain(walk, visit->parsed.tid, item);
	else
		visit_parsed(walk);
	return true;
}

static void take_operation(struct gp_walk *walk, const struct gp_ordered *item)
{
	struct gp_visit *visit = &walk->visit;

	prepare(walk, item);
	gp_trace_sample(walk->trace, visit->tasks, &item->record, &visit->parsed);
	visit_parsed(walk);
}

static bool take_deferred_chain(struct gp_walk *walk, const struct gp_ordered *item,
				struct gp_cursor in)
{
	const struct gp_file_event *event = gp_metadata_event(walk->metadata, item->event);
	uint64_t cookie = gp_cursor_u64(&in);
	struct gp_words chain = gp_cursor_words(&in, gp_cursor_u64(&in));
	struct gp_perf_sample trailer;

	if (in.overrun || !event ||
	    !gp_perf_trailer_parse(&event->attr, item->record.data, item->record.size, in.swap,
				   &trailer))
		return false;
	end_wait(walk, trailer.tid, cookie, chain);
	return true;
}

/*
 * A full ring is reported by LOST. From 6.1, perf ends a file with the same losses again, by event,
 * as LOST_SAMPLES without a time; the hardware's own losses have one.
 */
static bool take_loss(struct gp_walk *walk, const struct gp_ordered *item, struct gp_cursor in)
{
	const uint16_t by_filter = 1 << 15; /* dropped on purpose, by perf's --filter */
	const struct gp_file_event *event = gp_metadata_event(walk->metadata, item->event);
	uint64_t first = gp_cursor_u64(&in);
	struct gp_perf_sample trailer;

	if (item->record.type == PERF_RECORD_LOST)
		walk->lost_records += gp_cursor_u64(&in);
	else if (item->record.misc & by_filter)
		return true;
	else if (event &&
		 gp_perf_trailer_parse(&event->attr, item->record.data, item->record.size, in.swap,
				       &trailer) &&
		 trailer.time)
		walk->lost_in_hardware += first;
	else
		walk->lost_samples += first;
	walk->metadata->info->lost =
		MAX(walk->lost_records, walk->lost_samples) + walk->lost_in_hardware;
	return !in.overrun;
}

static bool take(struct gp_walk *walk, const struct gp_ordered *item)
{
	const struct gp_raw_record *record = &item->record;
	bool swap = walk->metadata->swap;
	struct gp_cursor in = gp_raw_record_body(record, swap);

	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		return take_sample(walk, item);
	case GP_RECORD_OPERATION:
		take_operation(walk, item);
		return true;
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
	case PERF_RECORD_ITRACE_START:
		gp_trace_note_thread(walk->trace, item);
		return true;
	case GP_RECORD_CALLCHAIN_DEFERRED:
		return take_deferred_chain(walk, item, in);
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		return take_loss(walk, item, in);
	case PERF_RECORD_THROTTLE:
		walk->metadata->info->throttled++;
		return true;
	case GP_RECORD_EVENT_TYPE:
		gp_fact_open(record, swap, &in);
		return gp_facts_visit_span(walk->facts, in, &walk->fields, walk->visitor);
	default:
		gp_tasks_apply(walk->visit.tasks, record->data, record->size, swap);
		return true;
	}
}

void gp_walk_record(void *context, const struct gp_ordered *item)
{
	struct gp_walk *walk = context;

	if (!walk->stopped && !take(walk, item))
		walk->metadata->info->bad_records++;
}
