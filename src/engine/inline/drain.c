/* The target can write anything in a ring, so each record is copied and then checked. */
#include "engine/inline/drain.h"

#include "engine/inline/call_logs.h"

#include <string.h>

struct received {
	struct gp_span_head head;
	uint64_t counts[GP_MAX_EVENTS];
	struct gp_captured captured;
};

struct gp_drain {
	const struct gp_plan *plan;
	const struct gp_sink *sink;
	struct gp_channel *channel;
	struct gp_inline_notes *notes;
	GHashTable *longest; /* --top: gate -> GArray of its longest durations so far, rising */
	struct gp_call_logs *logs;
	uint64_t tails[GP_RINGS];
};

struct gp_drain *gp_drain_new(const struct gp_plan *plan, const struct gp_sink *sink,
			      struct gp_channel *channel, struct gp_inline_notes *notes)
{
	struct gp_drain *drain = g_new(struct gp_drain, 1);

	*drain = (struct gp_drain){ plan, sink, channel, notes,
				    g_hash_table_new_full(NULL, NULL, NULL,
							  (GDestroyNotify)g_array_unref) };
	drain->logs = gp_call_logs_new(plan, channel);
	return drain;
}

void gp_drain_free(struct gp_drain *drain)
{
	g_hash_table_unref(drain->longest);
	gp_call_logs_free(drain->logs);
	g_free(drain);
}

static uint64_t take(const struct gp_span_ring *ring, uint64_t position, void *to, size_t words)
{
	for (size_t i = 0; i < words; i++) {
		uint64_t word = GP_PEEK(ring->words[position++ % GP_RING_WORDS]);

		memcpy((char *)to + i * sizeof(word), &word, sizeof(word));
	}
	return position;
}

static bool is_sound(const struct gp_drain *drain, const struct gp_span_head *head)
{
	return head->outcome < GP_OUTCOMES && head->gate < drain->plan->gates->len &&
	       head->n_counts <= GP_MAX_EVENTS && head->n_captures <= GP_MAX_CAPTURES &&
	       head->n_strings <= GP_MAX_STRINGS;
}

/* Once --top's list is full, the agents can keep back whatever is no longer than its last. */
static void raise_threshold(struct gp_drain *drain, unsigned index, uint64_t duration_ns)
{
	GArray *longest = g_hash_table_lookup(drain->longest, GUINT_TO_POINTER(index));
	unsigned place = 0;

	if (!longest) {
		longest = g_array_new(FALSE, FALSE, sizeof(uint64_t));
		g_hash_table_insert(drain->longest, GUINT_TO_POINTER(index), longest);
	}
	while (place < longest->len && g_array_index(longest, uint64_t, place) < duration_ns)
		place++;
	g_array_insert_val(longest, place, duration_ns);
	if (longest->len > drain->plan->top)
		g_array_remove_index(longest, 0);
	if (longest->len == drain->plan->top)
		GP_POKE(drain->channel->control->deliver_from_ns[index],
			g_array_index(longest, uint64_t, 0) + 1);
}

static void pass_on(struct gp_drain *drain, uint32_t ring, struct received *span)
{
	const struct gp_span_head *head = &span->head;
	const struct gp_gate *gate = drain->plan->gates->pdata[head->gate];
	struct gp_span_record record = {
		.outcome = gp_outcome_reported(head->outcome),
		.gate = head->gate,
		.span = head->span,
		.parked_ns = head->suspended_ns,
		.pid = head->pid,
		.tid = head->tid,
		.cpu = head->cpu,
		.open_ns = gp_channel_monotonic_ns(drain->channel, head->open_ticks),
		.counts = span->counts,
		.captured = &span->captured,
	};

	if (!drain->plan->samples && !drain->plan->wants_openings &&
	    (record.outcome != GP_SPAN_CLOSED || gate->guard >= 0))
		return;
	for (unsigned event = 1; event < drain->plan->events->len; event++)
		if (head->missing >> event & 1 ||
		    drain->channel->control->meters[event].kind == GP_METER_NONE)
			span->counts[event] = UINT64_MAX;
	if (record.outcome != GP_SPAN_OPEN)
		record.close_ns = gp_channel_monotonic_ns(drain->channel, head->close_ticks);
	for (unsigned i = head->n_strings; i < GP_MAX_STRINGS; i++)
		span->captured.strings[i] = (struct gp_string){ .unreadable = true };
	if (!drain->plan->wants_spans && !drain->plan->samples)
		raise_threshold(drain, head->gate, span->counts[0]);
	if (drain->channel->control->logs_calls && record.outcome == GP_SPAN_CLOSED)
		record.calls = gp_call_logs_claim(drain->logs, ring, head->gate, span->counts[0]);
	drain->sink->span(drain->sink->context, &record);
}

/* False for nonsense. */
static bool pass_on_key(const struct gp_drain *drain, const uint64_t record[GP_KEY_WORDS])
{
	uint32_t index = record[GP_KEY_HEAD] >> 32;
	const struct gp_gate *gate =
		index < drain->plan->gates->len ? drain->plan->gates->pdata[index] : NULL;
	struct gp_key_hit hit = {
		.gate = index,
		.pid = record[GP_KEY_THREAD] >> 32,
		.tid = (uint32_t)record[GP_KEY_THREAD],
		.is_unreadable = record[GP_KEY_HEAD] & GP_KEY_UNREADABLE,
		.time_ns = gp_channel_monotonic_ns(drain->channel, record[GP_KEY_TICKS]),
		.key = record[GP_KEY_VALUE],
	};

	if (!gate || (gate->keying.role != GP_KEY_OPENS && gate->keying.role != GP_KEY_CLOSES))
		return false;
	drain->sink->key_hit(drain->sink->context, &hit);
	return true;
}

/* Returns how far it got: short of `end` only at nonsense. */
static uint64_t read_ring(struct gp_drain *drain, const struct gp_span_ring *ring,
			  uint64_t position, uint64_t end)
{
	uint32_t index = ring - drain->channel->arena->rings;

	while (position != end && end - position <= GP_RING_WORDS) {
		uint64_t key[GP_KEY_WORDS];
		struct received span;
		uint64_t next = take(ring, position, key, GP_KEY_WORDS);

		if ((uint8_t)key[GP_KEY_HEAD] == GP_KEY_RECORD) {
			if (GP_KEY_WORDS > end - position || !pass_on_key(drain, key))
				break;
			position = next;
			continue;
		}
		next = take(ring, position, &span.head, sizeof(span.head) / 8);
		if (span.head.outcome == GP_LOG_PIECE) {
			next = gp_call_logs_take_piece(drain->logs, index, position, end);
			if (!next)
				break;
			position = next;
			continue;
		}
		if (!is_sound(drain, &span.head) || gp_span_words(&span.head) > end - position)
			break;
		memset(span.counts, 0, sizeof(span.counts));
		memset(span.captured.slots, 0, sizeof(span.captured.slots));
		next = take(ring, next, span.counts, span.head.n_counts);
		span.captured.unreadable = 0;
		next = take(ring, next, &span.captured.unreadable, !!span.head.n_captures);
		next = take(ring, next, span.captured.slots, span.head.n_captures);
		position = take(ring, next, span.captured.strings,
				span.head.n_strings * sizeof(struct gp_string) / 8);
		pass_on(drain, index, &span);
	}
	return position;
}

void gp_drain_rings(struct gp_drain *drain)
{
	struct gp_arena *arena = drain->channel->arena;
	uint32_t used = GP_PEEK(arena->rings_used);

	if (!drain->channel->control->delivers)
		return;
	gp_channel_sync(drain->channel);
	for (uint32_t i = 0; i < MIN(used, GP_RINGS); i++) {
		struct gp_span_ring *ring = &arena->rings[i];
		uint64_t end = __atomic_fetch_or(&ring->head, GP_HEAD_SEEN, __ATOMIC_ACQUIRE) &
			       ~GP_HEAD_SEEN;

		if (end == drain->tails[i])
			continue;
		if (read_ring(drain, ring, drain->tails[i], end) != end)
			gp_inline_mark(drain->notes, GP_OVERWRITTEN,
				       "some single spans were unreadable");
		drain->tails[i] = end;
		GP_POKE(ring->tail, end);
		gp_channel_wake(&ring->tail);
	}
}

void gp_drain_stop(struct gp_drain *drain)
{
	gp_call_logs_fill(drain->logs);
}

void gp_drain_release(struct gp_drain *drain, uint32_t ring)
{
	struct gp_arena *arena = drain->channel->arena;

	if ((GP_PEEK(arena->rings[ring].head) & ~GP_HEAD_SEEN) != drain->tails[ring])
		return;
	arena->rings[ring].head = arena->rings[ring].tail = drain->tails[ring] = 0;
	GP_POKE(arena->ring_owners[ring], 0);
}
