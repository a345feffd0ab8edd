/* Passes single spans from the threads' rings to the sink. Any word in a ring may be a lie. */
#include "engine/inline/session.h"

#include <string.h>

struct received {
	struct gp_span_head head;
	uint64_t counts[GP_MAX_EVENTS];
	struct gp_captured captured;
};

static uint64_t take(const struct gp_span_ring *ring, uint64_t position, void *to, size_t words)
{
	for (size_t i = 0; i < words; i++) {
		uint64_t word = GP_PEEK(ring->words[position++ % GP_RING_WORDS]);

		memcpy((char *)to + i * sizeof(word), &word, sizeof(word));
	}
	return position;
}

static bool is_sound(const struct gp_inline *session, const struct gp_span_head *head)
{
	return head->outcome < GP_OUTCOMES && head->gate < session->plan->gates->len &&
	       head->n_counts <= GP_MAX_EVENTS && head->n_captures <= GP_MAX_CAPTURES &&
	       head->n_strings <= GP_MAX_STRINGS;
}

/* Once --top's list is full, the agents can keep back whatever is no longer than its last. */
static void raise_threshold(struct gp_inline *session, unsigned index, uint64_t duration_ns)
{
	struct gp_inline_gate *gate = gp_inline_gate(session, index);
	unsigned place = 0;

	if (!gate->longest)
		gate->longest = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	while (place < gate->longest->len &&
	       g_array_index(gate->longest, uint64_t, place) < duration_ns)
		place++;
	g_array_insert_val(gate->longest, place, duration_ns);
	if (gate->longest->len > session->plan->top)
		g_array_remove_index(gate->longest, 0);
	if (gate->longest->len == session->plan->top)
		GP_POKE(session->channel->control->deliver_from_ns[index],
			g_array_index(gate->longest, uint64_t, 0) + 1);
}

static void pass_on(struct gp_inline *session, struct received *span)
{
	const struct gp_span_head *head = &span->head;
	const struct gp_gate *gate = session->plan->gates->pdata[head->gate];
	struct gp_span_record record = {
		.outcome = gp_outcome_reported(head->outcome),
		.gate = head->gate,
		.span = head->span,
		.pid = head->pid,
		.tid = head->tid,
		.cpu = head->cpu,
		.open_ns = gp_channel_monotonic_ns(session->channel, head->open_ticks),
		.counts = span->counts,
		.captured = &span->captured,
		.return_slot = head->return_slot,
		.return_address = head->return_address,
	};

	if (!session->plan->samples && (record.outcome != GP_SPAN_CLOSED || gate->guard >= 0))
		return;
	for (unsigned event = 1; event < session->plan->events->len; event++)
		if (head->missing >> event & 1 ||
		    session->channel->control->meters[event].kind == GP_METER_NONE)
			span->counts[event] = UINT64_MAX;
	if (record.outcome != GP_SPAN_OPEN)
		record.close_ns = gp_channel_monotonic_ns(session->channel, head->close_ticks);
	for (unsigned i = head->n_strings; i < GP_MAX_STRINGS; i++)
		span->captured.strings[i] = (struct gp_string){ .unreadable = true };
	if (!session->plan->wants_spans && !session->plan->samples)
		raise_threshold(session, head->gate, span->counts[0]);
	session->sink->span(session->sink->context, &record);
}

/* Returns how far it got: short of `end` only at nonsense. */
static uint64_t read_ring(struct gp_inline *session, const struct gp_span_ring *ring,
			  uint64_t position, uint64_t end)
{
	while (position != end && end - position <= GP_RING_WORDS) {
		struct received span;
		uint64_t next = take(ring, position, &span.head, sizeof(span.head) / 8);

		if (!is_sound(session, &span.head) || gp_span_words(&span.head) > end - position)
			break;
		memset(span.counts, 0, sizeof(span.counts));
		memset(span.captured.slots, 0, sizeof(span.captured.slots));
		next = take(ring, next, span.counts, span.head.n_counts);
		next = take(ring, next, span.captured.slots, span.head.n_captures);
		position = take(ring, next, span.captured.strings,
				span.head.n_strings * sizeof(struct gp_string) / 8);
		pass_on(session, &span);
	}
	return position;
}

void gp_inline_drain(struct gp_inline *session)
{
	struct gp_arena *arena = session->channel->arena;
	uint32_t used = GP_PEEK(arena->rings_used);

	if (!session->channel->control->delivers)
		return;
	gp_channel_sync(session->channel);
	for (uint32_t i = 0; i < MIN(used, GP_RINGS); i++) {
		struct gp_span_ring *ring = &arena->rings[i];
		uint64_t end = __atomic_fetch_or(&ring->head, GP_HEAD_SEEN, __ATOMIC_ACQUIRE) &
			       ~GP_HEAD_SEEN;

		if (end == session->tails[i])
			continue;
		if (read_ring(session, ring, session->tails[i], end) != end)
			gp_inline_mark(session, "the target wrote over the agent's memory",
				       "some single spans were unreadable");
		session->tails[i] = end;
		GP_POKE(ring->tail, end);
		gp_channel_wake(&ring->tail);
	}
}
