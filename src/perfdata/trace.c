#include "perfdata/trace.h"

#include "arch/arm64/spe.h"

#define TRACE_KIND_SPE 4

struct gp_trace {
	const struct gp_metadata *metadata;
	const struct gp_file_event *event; /* whose trace can be decoded, or NULL */
	uint64_t skipped;		   /* blocks of any other */
	GHashTable *running;		   /* CPU -> tid */
	uint64_t shift, multiplier, zero_ns, base_ticks, tick_mask;
};

/* The body of a GP_RECORD_OPERATION. */
struct sampled {
	struct gp_spe_operation operation;
	uint64_t time;
	uint32_t cpu, tid; /* of the buffer; UINT32_MAX where it was for any */
};

struct gp_trace *gp_trace_new(const struct gp_metadata *metadata)
{
	struct gp_trace *trace = g_new(struct gp_trace, 1);

	*trace = (struct gp_trace){ metadata, .running = g_hash_table_new(NULL, NULL) };
	return trace;
}

void gp_trace_free(struct gp_trace *trace)
{
	g_hash_table_unref(trace->running);
	g_free(trace);
}

uint64_t gp_trace_skipped(const struct gp_trace *trace)
{
	return trace->skipped;
}

static void take_info(struct gp_trace *trace, struct gp_cursor in)
{
	const struct gp_file_event *event;

	if (gp_cursor_u32(&in) != TRACE_KIND_SPE || in.swap)
		return;
	for (uint32_t i = 0; (event = gp_metadata_event(trace->metadata, i)); i++) {
		const char *pmu = gp_metadata_pmu(trace->metadata, event);

		if (g_str_has_prefix(pmu ? pmu : event->info.name, "arm_spe")) {
			trace->event = event;
			return;
		}
	}
}

static void take_clock(struct gp_trace *trace, struct gp_cursor in)
{
	trace->shift = gp_cursor_u64(&in) & 63;
	trace->multiplier = gp_cursor_u64(&in);
	trace->zero_ns = gp_cursor_u64(&in);
	trace->base_ticks = gp_cursor_u64(&in);
	trace->tick_mask = gp_cursor_u64(&in);
	gp_cursor_u8(&in);
	/* The timer is narrower than 64 bits only where the record says so. */
	if (!gp_cursor_u8(&in))
		trace->tick_mask = UINT64_MAX;
}

static uint64_t time_of(const struct gp_trace *trace, uint64_t ticks)
{
	if (!ticks || !trace->multiplier)
		return 0;
	ticks = trace->base_ticks + ((ticks - trace->base_ticks) & trace->tick_mask);
	return trace->zero_ns +
	       (uint64_t)((unsigned __int128)ticks * trace->multiplier >> trace->shift);
}

static void take_block(struct gp_trace *trace, const struct gp_raw_record *block,
		       struct gp_order *order)
{
	struct gp_cursor in = gp_raw_record_body(block, false), packets;
	struct {
		struct perf_event_header header;
		struct sampled body;
	} record = { { GP_RECORD_OPERATION, 0, sizeof(record) } };

	if (!trace->event || !block->payload || !order) {
		trace->skipped++;
		return;
	}
	gp_cursor_take(&in, 3 * 8 + 4); /* its size, offset, reference and index */
	record.body.tid = gp_cursor_u32(&in);
	record.body.cpu = gp_cursor_u32(&in);
	packets = gp_cursor(block->payload->data, block->payload->len, false);
	while (gp_spe_next(&packets, &record.body.operation)) {
		struct gp_ordered item = { gp_raw_record((uint8_t *)&record, false),
					   trace->event->index };

		record.body.time = time_of(trace, record.body.operation.ticks);
		/* Without a time it goes last, when the maps are all known. */
		gp_order_add(order, record.body.time ? record.body.time : UINT64_MAX - 1, &item);
	}
}

void gp_trace_take(struct gp_trace *trace, const struct gp_raw_record *record,
		   struct gp_order *order)
{
	struct gp_cursor in = gp_raw_record_body(record, trace->metadata->swap);

	if (record->type == GP_RECORD_AUXTRACE_INFO)
		take_info(trace, in);
	else if (record->type == GP_RECORD_TIME_CONV)
		take_clock(trace, in);
	else
		take_block(trace, record, order);
}

void gp_trace_note_thread(struct gp_trace *trace, const struct gp_ordered *item)
{
	const struct gp_file_event *event = gp_metadata_event(trace->metadata, item->event);
	struct gp_perf_sample trailer;

	if (trace->event && !(item->record.misc & PERF_RECORD_MISC_SWITCH_OUT) &&
	    gp_perf_trailer_parse(&event->attr, item->record.data, item->record.size, false,
				  &trailer))
		g_hash_table_insert(trace->running, GUINT_TO_POINTER(trailer.cpu),
				    GUINT_TO_POINTER(trailer.tid));
}

static uint32_t thread_of(const struct gp_trace *trace, const struct sampled *sampled)
{
	void *tid;

	if (sampled->operation.tid)
		return sampled->operation.tid;
	if (g_hash_table_lookup_extended(trace->running, GUINT_TO_POINTER(sampled->cpu), NULL,
					 &tid))
		return GPOINTER_TO_UINT(tid);
	return sampled->tid;
}

void gp_trace_sample(const struct gp_trace *trace, struct gp_tasks *tasks,
		     const struct gp_raw_record *record, struct gp_perf_sample *sample)
{
	const uint64_t memory = PERF_SAMPLE_ADDR | PERF_SAMPLE_WEIGHT | PERF_SAMPLE_DATA_SRC;
	struct sampled sampled;
	uint32_t tid;

	memcpy(&sampled, record->data + sizeof(struct perf_event_header), sizeof(sampled));
	tid = thread_of(trace, &sampled);
	*sample = (struct gp_perf_sample){
		.fields = PERF_SAMPLE_IP | (tid != UINT32_MAX ? PERF_SAMPLE_TID : 0) |
			  (sampled.time ? PERF_SAMPLE_TIME : 0) |
			  (sampled.cpu != UINT32_MAX ? PERF_SAMPLE_CPU : 0) |
			  (sampled.operation.is_access ? memory : 0),
		.misc = sampled.operation.in_kernel ? PERF_RECORD_MISC_KERNEL
						    : PERF_RECORD_MISC_USER,
		.pid = gp_tasks_process_of(tasks, tid),
		.tid = tid,
		.cpu = sampled.cpu,
		.ip = sampled.operation.ip,
		.time = sampled.time,
		.addr = sampled.operation.address,
		.period = MAX(trace->event->info.usual_period, 1),
		.weight = sampled.operation.latency,
		.data_source = sampled.operation.data_source,
	};
}
