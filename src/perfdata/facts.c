#include "perfdata/facts.h"

#define OUTCOME_UNCLOSED 2
#define OUTCOME_REJECTED 3

static const char *const contexts[] = { "task", "softirq", "hardirq" };

struct gp_facts {
	struct gp_metadata *metadata;
	bool begun, ended;
	GPtrArray *gates;   /* struct gp_recording_gate, or NULL, by number */
	GHashTable *counts; /* kind, gate and event -> struct gp_fact_count */
	GByteArray *feature;
	GPtrArray *notes;
};

struct gp_facts *gp_facts_new(struct gp_metadata *metadata)
{
	struct gp_facts *facts = g_new0(struct gp_facts, 1);

	facts->metadata = metadata;
	facts->gates = g_ptr_array_new_with_free_func(g_free);
	facts->counts = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	facts->feature = g_byte_array_new();
	facts->notes = g_ptr_array_new_with_free_func(g_free);
	return facts;
}

void gp_facts_free(struct gp_facts *facts)
{
	g_ptr_array_unref(facts->gates);
	g_hash_table_unref(facts->counts);
	g_byte_array_unref(facts->feature);
	g_ptr_array_unref(facts->notes);
	g_free(facts);
}

bool gp_facts_are_cut_short(const struct gp_facts *facts)
{
	return facts->begun && !facts->ended;
}

const GPtrArray *gp_facts_notes(const struct gp_facts *facts)
{
	return facts->notes;
}

uint32_t gp_fact_open(const struct gp_raw_record *record, bool swap, struct gp_cursor *body)
{
	*body = gp_raw_record_body(record, swap);
	if (record->type != GP_RECORD_EVENT_TYPE || gp_cursor_u32(body) != GP_FACT_MAGIC)
		return 0;
	return gp_cursor_u32(body);
}

struct gp_recording_gate *gp_facts_gate(const struct gp_facts *facts, uint32_t gate)
{
	return gate < facts->gates->len ? facts->gates->pdata[gate] : NULL;
}

static void *count_key(uint32_t kind, uint32_t gate, uint32_t event)
{
	return GSIZE_TO_POINTER((uint64_t)kind << 48 | (uint64_t)(gate & 0xffffff) << 24 |
				(event & 0xffffff));
}

const struct gp_fact_count *gp_facts_count(const struct gp_facts *facts, uint32_t kind,
					   uint32_t gate, uint32_t event)
{
	return g_hash_table_lookup(facts->counts, count_key(kind, gate, event));
}

static uint64_t value_of(const struct gp_facts *facts, uint32_t kind, uint32_t gate, uint32_t event)
{
	const struct gp_fact_count *count = gp_facts_count(facts, kind, gate, event);

	return count ? count->value : 0;
}

static void take_begin(struct gp_facts *facts, struct gp_cursor *in)
{
	facts->begun = true;
}

static void take_feature(struct gp_facts *facts, struct gp_cursor *in)
{
	GByteArray *section = facts->feature;
	uint32_t feature = gp_cursor_u32(in), total = gp_cursor_u32(in);
	uint32_t offset = gp_cursor_u32(in), length = gp_cursor_u32(in);
	const uint8_t *bytes = gp_cursor_take(in, length);

	if (offset == 0)
		g_byte_array_set_size(section, 0);
	if (!bytes || offset != section->len || total > GP_MAX_SECTION || offset + length > total) {
		in->overrun = true;
		return;
	}
	g_byte_array_append(section, bytes, length);
	if (section->len == total)
		in->overrun = !gp_metadata_take_feature(facts->metadata, feature,
							gp_cursor(section->data, total, in->swap));
}

static void take_event(struct gp_facts *facts, struct gp_cursor *in)
{
	struct gp_metadata *metadata = facts->metadata;
	uint32_t index = gp_cursor_u32(in), attr_size = gp_cursor_u32(in),
		 n_ids = gp_cursor_u32(in);
	struct gp_file_event *event = gp_metadata_event(metadata, index);
	struct gp_cursor attr;
	struct gp_words ids;
	const char *name;

	gp_cursor_u32(in);
	attr = gp_cursor_part(in, attr_size);
	ids = gp_cursor_words(in, n_ids);
	name = gp_cursor_string(in);
	if (!in->overrun && index == metadata->events->len)
		event = gp_metadata_add_event(metadata, attr);
	if (in->overrun || !event) {
		in->overrun = true;
		return;
	}
	gp_metadata_add_ids(metadata, event, ids);
	gp_metadata_name_event(metadata, event, name);
}

static void take_gate(struct gp_facts *facts, struct gp_cursor *in)
{
	GPtrArray *gates = facts->gates;
	uint32_t number = gp_cursor_u32(in);
	const char *name;

	gp_cursor_u32(in);
	name = gp_cursor_string(in);
	if (in->overrun || number >= GP_MAX_FILE_GATES) {
		in->overrun = true;
		return;
	}
	if (number >= gates->len)
		g_ptr_array_set_size(gates, (int)number + 1);
	if (!gates->pdata[number])
		gates->pdata[number] = g_new0(struct gp_recording_gate, 1);
	gp_facts_gate(facts, number)->name =
		g_string_chunk_insert_const(facts->metadata->strings, name);
	facts->metadata->info->n_gates = gates->len;
}

static void take_count(struct gp_facts *facts, struct gp_cursor *in)
{
	struct gp_recording_gate *gate;
	struct gp_file_event *event;
	struct gp_fact_count count;

	count.kind = gp_cursor_u32(in);
	count.gate = gp_cursor_u32(in);
	count.event = gp_cursor_u32(in);
	count.flags = gp_cursor_u32(in);
	count.value = gp_cursor_u64(in);
	if (in->overrun || count.kind >= GP_COUNT_KINDS)
		return;
	g_hash_table_insert(facts->counts, count_key(count.kind, count.gate, count.event),
			    g_memdup2(&count, sizeof(count)));
	event = gp_metadata_event(facts->metadata, count.event);
	if (event) {
		event->info.probe_samples =
			value_of(facts, GP_COUNT_PROBE_SAMPLES, GP_FACT_ALL, count.event);
		event->info.probe_period =
			value_of(facts, GP_COUNT_PROBE_PERIOD, GP_FACT_ALL, count.event);
		event->info.skipped = value_of(facts, GP_COUNT_SKIPPED, GP_FACT_ALL, count.event) +
				      value_of(facts, GP_COUNT_DROPPED, GP_FACT_ALL, count.event);
	}
	gate = gp_facts_gate(facts, count.gate);
	if (gate && count.kind == GP_COUNT_MISSED)
		gate->missed = count.value;
	else if (gate && count.kind == GP_COUNT_REJECTED)
		gate->rejected = count.value;
}

static void take_note(struct gp_facts *facts, struct gp_cursor *in)
{
	const char *note = gp_cursor_string(in);

	if (*note)
		g_ptr_array_add(facts->notes, g_strdup(note));
}

static void take_end(struct gp_facts *facts, struct gp_cursor *in)
{
	facts->ended = true;
}

bool gp_facts_take(struct gp_facts *facts, uint32_t kind, struct gp_cursor body)
{
	static void (*const takers[])(struct gp_facts *, struct gp_cursor *) = {
		[GP_FACT_BEGIN] = take_begin, [GP_FACT_FEATURE] = take_feature,
		[GP_FACT_EVENT] = take_event, [GP_FACT_GATE] = take_gate,
		[GP_FACT_COUNT] = take_count, [GP_FACT_NOTE] = take_note,
		[GP_FACT_END] = take_end,
	};

	if (kind < G_N_ELEMENTS(takers) && takers[kind])
		takers[kind](facts, &body);
	else
		facts->metadata->info->unknown_records++;
	return !body.overrun;
}

/* Span records give a lower bound, which is all there is in a file that was cut short. */
void gp_facts_settle(struct gp_facts *facts)
{
	for (uint32_t number = 0; number < facts->metadata->info->n_gates; number++) {
		struct gp_recording_gate *gate = gp_facts_gate(facts, number);

		if (!gate)
			continue;
		gate->spans =
			MAX(gate->spans, value_of(facts, GP_COUNT_SPANS, number, GP_FACT_ALL));
		gate->unclosed = MAX(gate->unclosed,
				     value_of(facts, GP_COUNT_UNCLOSED, number, GP_FACT_ALL));
	}
}

uint64_t gp_fact_span_time(struct gp_cursor body)
{
	gp_cursor_take(&body, offsetof(struct gp_fact_span, close_ns));
	return gp_cursor_u64(&body);
}

bool gp_facts_visit_span(struct gp_facts *facts, struct gp_cursor body, struct gp_fields *fields,
			 const struct gp_recording_visitor *visitor)
{
	struct gp_recorded_span span = { .id.gate = gp_cursor_u32(&body) };
	struct gp_recording_gate *gate = gp_facts_gate(facts, span.id.gate);
	uint32_t outcome = gp_cursor_u32(&body), n_shown;

	span.unclosed = outcome == OUTCOME_UNCLOSED;
	span.pid = (int32_t)gp_cursor_u32(&body);
	span.tid = (int32_t)gp_cursor_u32(&body);
	span.cpu = gp_cursor_u32(&body);
	n_shown = gp_cursor_u32(&body);
	span.id.span = gp_cursor_u64(&body);
	span.open_ns = gp_cursor_u64(&body);
	span.close_ns = gp_cursor_u64(&body);
	span.duration_ns = gp_cursor_u64(&body);
	gp_fields_reset(fields);
	for (uint32_t i = 0; i < n_shown && !body.overrun; i++) {
		const char *key = gp_cursor_string(&body);

		gp_fields_add_text(fields, key, gp_cursor_string(&body), UINT16_MAX);
	}
	if (body.overrun || !gate)
		return false;
	/* Most spans lack these. Padding is too short for one, and an overrun reads as 0. */
	span.queued_ns = gp_cursor_u64(&body);
	span.queued_ns = MIN(span.queued_ns, span.duration_ns);
	span.parked_ns = gp_cursor_u64(&body);
	span.parked_ns = MIN(span.parked_ns, span.duration_ns - span.queued_ns);
	if (outcome == OUTCOME_REJECTED)
		return true;
	gate->unclosed += span.unclosed;
	gate->spans += !span.unclosed;
	span.shown = (const struct gp_field *)fields->items->data;
	span.n_shown = fields->items->len;
	if (visitor->span)
		visitor->span(visitor->context, &span);
	return true;
}

static bool read_wait(struct gp_cursor in, struct gp_wait *wait)
{
	uint32_t kind = gp_cursor_u32(&in), flags = gp_cursor_u32(&in);

	wait->preempted = kind == GP_WAIT_PREEMPTED;
	wait->faulting = kind == GP_WAIT_FAULTING;
	wait->for_thread = flags & GP_WAIT_FOR_THREAD;
	wait->unended = flags & GP_WAIT_UNENDED;
	wait->pid = (int32_t)gp_cursor_u32(&in);
	wait->tid = (int32_t)gp_cursor_u32(&in);
	wait->since_ns = gp_cursor_u64(&in);
	wait->object = gp_cursor_u64(&in);
	wait->what = gp_cursor_string(&in);
	wait->comm = gp_cursor_string(&in);
	return kind && !in.overrun;
}

void gp_tag_read(const struct gp_facts *facts, struct gp_cursor body, bool in_user_code,
		 struct gp_tag *tag)
{
	unsigned context, n_spans, n_returns;

	/* The recorder writes no tag where all that it would say is that user code is the task's.
	 */
	tag->context = facts->begun && in_user_code ? contexts[0] : NULL;
	tag->n_spans = 0;
	tag->has_wait = false;
	tag->probes = (struct gp_probe_state){ .returns = tag->returns };
	if (!gp_cursor_left(&body))
		return;
	context = gp_cursor_u8(&body);
	gp_cursor_u8(&body);
	n_spans = gp_cursor_u16(&body);
	n_returns = gp_cursor_u16(&body);
	gp_cursor_u16(&body);
	tag->context = context < G_N_ELEMENTS(contexts) ? contexts[context] : NULL;
	tag->probes.stepped = gp_cursor_u64(&body);
	for (; n_spans > 0 && gp_cursor_left(&body) >= sizeof(struct gp_tag_span); n_spans--) {
		struct gp_span_id *id = &tag->spans[tag->n_spans];

		id->gate = gp_cursor_u32(&body);
		gp_cursor_u32(&body);
		id->span = gp_cursor_u64(&body);
		tag->n_spans += gp_facts_gate(facts, id->gate) != NULL;
	}
	for (; n_returns > 0 && gp_cursor_left(&body) >= sizeof(struct gp_hidden_return);
	     n_returns--) {
		struct gp_hidden_return *hidden = &tag->returns[tag->probes.n_returns++];

		hidden->slot = gp_cursor_u64(&body);
		hidden->address = gp_cursor_u64(&body);
	}
	tag->has_wait = read_wait(body, &tag->wait);
}
