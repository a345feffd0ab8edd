/* gateprof's own records: gates, spans, tags and exact counts. format.h has their layouts. */
#include "perfdata/reader.h"

#include "base/text.h"

#define OUTCOME_UNCLOSED 2
#define OUTCOME_REJECTED 3

const char *const gp_tag_contexts[] = { "task", "softirq", "hardirq" };

void gp_facts_init(struct gp_facts *facts)
{
	facts->gates = g_ptr_array_new_with_free_func(g_free);
	facts->counts = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	facts->tag = g_byte_array_new();
	facts->feature = g_byte_array_new();
	facts->notes = g_ptr_array_new_with_free_func(g_free);
}

void gp_facts_clear(struct gp_facts *facts)
{
	g_ptr_array_unref(facts->gates);
	g_hash_table_unref(facts->counts);
	g_byte_array_unref(facts->tag);
	g_byte_array_unref(facts->feature);
	g_ptr_array_unref(facts->notes);
}

uint32_t gp_fact_open(const struct gp_raw_record *record, bool swap, struct gp_cursor *body)
{
	*body = gp_raw_record_body(record, swap);
	if (record->type != GP_RECORD_EVENT_TYPE || gp_cursor_u32(body) != GP_FACT_MAGIC)
		return 0;
	return gp_cursor_u32(body);
}

static struct gp_recording_gate *gate_numbered(const struct gp_recording *recording, uint32_t gate)
{
	return gate < recording->facts.gates->len ? recording->facts.gates->pdata[gate] : NULL;
}

const struct gp_recording_gate *gp_recording_gate(const struct gp_recording *recording,
						  uint32_t gate)
{
	static const struct gp_recording_gate unused;
	const struct gp_recording_gate *found = gate_numbered(recording, gate);

	return found || gate >= recording->info.n_gates ? found : &unused;
}

struct gp_error *gp_recording_find_gate(const struct gp_recording *recording, const char *name,
					uint32_t *gate)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(name);
	g_autoptr(GString) names = g_string_new(NULL);
	g_autofree char *hint = NULL;

	for (*gate = 0; *gate < recording->info.n_gates; ++*gate) {
		const char *known = gp_recording_gate(recording, *gate)->name;

		if (!known)
			continue;
		if (g_str_equal(known, name))
			return NULL;
		gp_nearest_offer(nearest, known, NULL);
		if (names->len < 200)
			g_string_append_printf(names, "%s'%s'",
					       names->len ? ", " : "its gates include ", known);
	}
	hint = gp_nearest_hint(nearest);
	if (names->len == 0)
		g_string_assign(names, "it has no gates: make one with 'gateprof record --in'");
	return gp_error_new(GP_ERROR_NOT_FOUND, hint ? hint : names->str, "%s has no gate '%s'",
			    recording->path, name);
}

static void *count_key(uint32_t kind, uint32_t gate, uint32_t event)
{
	return GSIZE_TO_POINTER((uint64_t)kind << 48 | (uint64_t)(gate & 0xffffff) << 24 |
				(event & 0xffffff));
}

static const struct gp_fact_count *count_of(const struct gp_recording *recording, uint32_t kind,
					    uint32_t gate, uint32_t event)
{
	return g_hash_table_lookup(recording->facts.counts, count_key(kind, gate, event));
}

static uint64_t value_of(const struct gp_recording *recording, uint32_t kind, uint32_t gate,
			 uint32_t event)
{
	const struct gp_fact_count *count = count_of(recording, kind, gate, event);

	return count ? count->value : 0;
}

bool gp_recording_counted(const struct gp_recording *recording, uint32_t event, uint32_t gate,
			  uint64_t *count, bool *comparable)
{
	const struct gp_fact_count *found = count_of(recording, GP_COUNT_EXACT, gate, event);

	if (!found)
		return false;
	*count = found->value;
	*comparable = !(found->flags & GP_COUNT_PARTIAL) && !recording->info.cut_short;
	return true;
}

static void take_begin(struct gp_recording *recording, struct gp_cursor *in)
{
	uint32_t version = gp_cursor_u32(in);

	recording->facts.begun = true;
	if (version > GP_FORMAT_VERSION && !recording->failure)
		recording->failure = gp_error_new(
			GP_ERROR_FORMAT, "use the gateprof that recorded it, or 'perf report'",
			"it is in format %u, and this gateprof reads formats up to %d", version,
			GP_FORMAT_VERSION);
}

static void take_feature(struct gp_recording *recording, struct gp_cursor *in)
{
	GByteArray *section = recording->facts.feature;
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
		in->overrun = !gp_metadata_take_feature(&recording->metadata, feature,
							gp_cursor(section->data, total, in->swap));
}

static void take_event(struct gp_recording *recording, struct gp_cursor *in)
{
	struct gp_metadata *metadata = &recording->metadata;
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

static void take_gate(struct gp_recording *recording, struct gp_cursor *in)
{
	GPtrArray *gates = recording->facts.gates;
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
	gate_numbered(recording, number)->name =
		g_string_chunk_insert_const(recording->metadata.strings, name);
	recording->info.n_gates = gates->len;
}

static void take_tag(struct gp_recording *recording, struct gp_cursor *in)
{
	g_byte_array_set_size(recording->facts.tag, 0);
	g_byte_array_append(recording->facts.tag, in->at, (guint)gp_cursor_left(in));
}

static void take_count(struct gp_recording *recording, struct gp_cursor *in)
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
	g_hash_table_insert(recording->facts.counts, count_key(count.kind, count.gate, count.event),
			    g_memdup2(&count, sizeof(count)));
	event = gp_metadata_event(&recording->metadata, count.event);
	if (event) {
		event->info.probe_samples =
			value_of(recording, GP_COUNT_PROBE_SAMPLES, GP_FACT_ALL, count.event);
		event->info.probe_period =
			value_of(recording, GP_COUNT_PROBE_PERIOD, GP_FACT_ALL, count.event);
		event->info.skipped =
			value_of(recording, GP_COUNT_SKIPPED, GP_FACT_ALL, count.event) +
			value_of(recording, GP_COUNT_DROPPED, GP_FACT_ALL, count.event);
	}
	gate = gate_numbered(recording, count.gate);
	if (gate && count.kind == GP_COUNT_MISSED)
		gate->missed = count.value;
	else if (gate && count.kind == GP_COUNT_REJECTED)
		gate->rejected = count.value;
}

static void take_note(struct gp_recording *recording, struct gp_cursor *in)
{
	const char *note = gp_cursor_string(in);

	if (*note)
		g_ptr_array_add(recording->facts.notes, g_strdup(note));
}

static void take_end(struct gp_recording *recording, struct gp_cursor *in)
{
	recording->facts.ended = true;
}

bool gp_facts_take(struct gp_recording *recording, uint32_t kind, struct gp_cursor body)
{
	static void (*const takers[])(struct gp_recording *, struct gp_cursor *) = {
		[GP_FACT_BEGIN] = take_begin, [GP_FACT_FEATURE] = take_feature,
		[GP_FACT_EVENT] = take_event, [GP_FACT_GATE] = take_gate,
		[GP_FACT_TAG] = take_tag,     [GP_FACT_COUNT] = take_count,
		[GP_FACT_NOTE] = take_note,   [GP_FACT_END] = take_end,
	};

	if (kind < G_N_ELEMENTS(takers) && takers[kind])
		takers[kind](recording, &body);
	else
		recording->info.unknown_records++;
	return !body.overrun;
}

/* Span records give a lower bound, which is all there is in a file that was cut short. */
void gp_facts_settle(struct gp_recording *recording)
{
	for (uint32_t number = 0; number < recording->info.n_gates; number++) {
		struct gp_recording_gate *gate = gate_numbered(recording, number);

		if (!gate)
			continue;
		gate->spans =
			MAX(gate->spans, value_of(recording, GP_COUNT_SPANS, number, GP_FACT_ALL));
		gate->unclosed = MAX(gate->unclosed,
				     value_of(recording, GP_COUNT_UNCLOSED, number, GP_FACT_ALL));
	}
}

uint64_t gp_fact_span_time(struct gp_cursor body)
{
	gp_cursor_take(&body, offsetof(struct gp_fact_span, close_ns));
	return gp_cursor_u64(&body);
}

bool gp_facts_visit_span(struct gp_recording *recording, struct gp_cursor body)
{
	struct gp_recorded_span span = { .id.gate = gp_cursor_u32(&body) };
	struct gp_recording_gate *gate = gate_numbered(recording, span.id.gate);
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
	gp_fields_reset(&recording->fields);
	for (uint32_t i = 0; i < n_shown && !body.overrun; i++) {
		const char *key = gp_cursor_string(&body);

		gp_fields_add_text(&recording->fields, key, gp_cursor_string(&body), UINT16_MAX);
	}
	if (body.overrun || !gate)
		return false;
	if (outcome == OUTCOME_REJECTED)
		return true;
	gate->unclosed += span.unclosed;
	gate->spans += !span.unclosed;
	span.shown = (const struct gp_field *)recording->fields.items->data;
	span.n_shown = recording->fields.items->len;
	if (recording->visitor.span)
		recording->visitor.span(recording->visitor.context, &span);
	return true;
}

void gp_tag_read(const struct gp_recording *recording, struct gp_cursor body, struct gp_tag *tag)
{

	unsigned context, n_spans, n_returns;

	tag->present = gp_cursor_left(&body) > 0;
	tag->context = NULL;
	tag->n_spans = 0;
	tag->probes = (struct gp_probe_state){ .returns = tag->returns };
	if (!tag->present)
		return;
	context = gp_cursor_u8(&body);
	gp_cursor_u8(&body);
	n_spans = gp_cursor_u16(&body);
	n_returns = gp_cursor_u16(&body);
	gp_cursor_u16(&body);
	tag->context = context < G_N_ELEMENTS(gp_tag_contexts) ? gp_tag_contexts[context] : NULL;
	tag->probes.stepped = gp_cursor_u64(&body);
	for (; n_spans > 0 && gp_cursor_left(&body) >= sizeof(struct gp_tag_span); n_spans--) {
		struct gp_span_id *id = &tag->spans[tag->n_spans];

		id->gate = gp_cursor_u32(&body);
		gp_cursor_u32(&body);
		id->span = gp_cursor_u64(&body);
		tag->n_spans += gate_numbered(recording, id->gate) != NULL;
	}
	for (; n_returns > 0 && gp_cursor_left(&body) >= sizeof(struct gp_hidden_return);
	     n_returns--) {
		struct gp_hidden_return *hidden = &tag->returns[tag->probes.n_returns++];

		hidden->slot = gp_cursor_u64(&body);
		hidden->address = gp_cursor_u64(&body);
	}
}
