/* Single spans, through the thread's ring to gateprof. */
#include "thread.h"

/* The counts are stopped meanwhile, so waiting costs the target time but falsifies no span. */
#define PATIENCE_US 250000
/* A tree's kept span can fill the ring a hundred times, and is lost if gateprof is late once. */
#define PATIENCE_WITH_CALLS_US 2000000
#define PREFETCHED_WORDS 64
#define PAGE_WORDS 512

static bool has_room(const struct thread *thread, size_t words)
{
	return thread->ring_head + words - LOAD(thread->ring->tail) <= GP_RING_WORDS;
}

static uint64_t patience_us(void)
{
	return control->logs_calls && !LOAD(control->stall) ? PATIENCE_WITH_CALLS_US : PATIENCE_US;
}

static bool wait_for_room(struct thread *thread, size_t words)
{
	uint64_t started = read_ticks();

	/* Once gateprof has failed to keep up, spans are dropped until it moves again. */
	if (thread->ring_stuck_at == LOAD(thread->ring->tail) + 1)
		return false;
	while (!has_room(thread, words)) {
		uint64_t tail = LOAD(thread->ring->tail);

		if (!gateprof_lives() || microseconds_since(started) > patience_us()) {
			thread->ring_stuck_at = tail + 1;
			return false;
		}
		ring_doorbell();
		if (!has_room(thread, words))
			doze((const uint32_t *)&thread->ring->tail, tail);
	}
	return true;
}

HOT uint64_t put(struct gp_span_ring *ring, uint64_t position, const void *data, size_t words)
{
#pragma GCC unroll 4
	for (size_t i = 0; i < words; i++)
		__builtin_memcpy(&ring->words[position++ % GP_RING_WORDS],
				 (const char *)data + 8 * i, 8);
	return position;
}

static bool find_ring(struct thread *thread)
{
	long index = claim(arena->ring_owners, GP_RINGS, &arena->rings_used);

	thread->ring = index < 0 ? NULL : &arena->rings[index];
	return thread->ring;
}

static struct gp_span_head describe(const struct thread *thread, struct span *span,
				    enum gp_outcome outcome)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	struct gp_span_head head = { .outcome = outcome,
				     .gate = span->gate->index,
				     .pid = thread->pid,
				     .tid = thread->tid,
				     .missing = thread->meters.missing,
				     .span = span->number };
	uint16_t cpu;
	uint64_t now = read_ticks_and_cpu(&cpu);

	head.cpu = cpu;
	if (outcome == GP_SPAN_OPEN)
		span->open_ticks = now;
	head.open_ticks = span->open_ticks;
	if (outcome != GP_SPAN_OPEN)
		head.close_ticks = span->gate->guard ? now : thread->stretch.end_ticks;
	if (outcome >= GP_SPAN_SUSPENDED) {
		head.close_ticks = now;
		return head;
	}
	head.suspended_ns = rounded(span->suspended);
	/* An opening carries the key of --work. One that may be retracted is only a head. */
	if (span->captured && (outcome != GP_SPAN_OPEN || !control->too_short_ns)) {
		head.n_captures = rules->n_captures;
		head.n_strings = outcome <= GP_SPAN_CLOSED ? rules->n_strings : 0;
	}
	return head;
}

static __attribute__((noinline)) bool find_room(struct thread *thread, size_t words)
{
	thread->stretch.unusual = true;
	return (thread->ring || find_ring(thread)) &&
	       (has_room(thread, words) || wait_for_room(thread, words));
}

/* A process takes a fault at its first write to each page of a ring, which is no work of its own.
 */
static __attribute__((noinline)) void count_faults(const struct thread *thread, uint64_t position)
{
	static uint16_t pages_touched[GP_RINGS];
	uint16_t *touched = &pages_touched[thread->ring - arena->rings];
	uint16_t pages = (position < GP_RING_WORDS ? position : GP_RING_WORDS) / PAGE_WORDS;

	if (pages > *touched) {
		FETCH_ADD(arena->overhead.faults, pages - *touched);
		*touched = pages;
	}
}

HOT void move_head(struct thread *thread, uint64_t position)
{
	if (UNLIKELY(thread->ring_head < GP_RING_WORDS) &&
	    position / PAGE_WORDS != thread->ring_head / PAGE_WORDS)
		count_faults(thread, position);
	thread->ring_head = position;
}

/* gateprof starts on one quarter of the ring while the next fills. */
HOT void publish(struct thread *thread, uint64_t position, bool may_ring)
{
	STORE(thread->ring->head, position);
	/* gateprof's CPU has these lines from the last time round. */
	prefetch_to_write(&thread->ring->words[(position + PREFETCHED_WORDS) % GP_RING_WORDS]);
	if (UNLIKELY(position - thread->ring_rung_at > GP_RING_WORDS / 4) && may_ring) {
		thread->stretch.unusual = true;
		thread->ring_rung_at = position;
		ring_doorbell();
	}
	move_head(thread, position);
}

void deliver_key(struct thread *thread, const struct span *span, uint64_t ticks)
{
	const struct gp_agent_gate *gate = span->gate;
	uint64_t unreadable =
		(span->captured->unreadable >> gate->key_slot & 1) * GP_KEY_UNREADABLE;
	const uint64_t record[GP_KEY_WORDS] = {
		[GP_KEY_HEAD] = GP_KEY_RECORD | unreadable | (uint64_t)gate->index << 32,
		[GP_KEY_THREAD] = thread->tid | (uint64_t)thread->pid << 32,
		[GP_KEY_TICKS] = ticks,
		[GP_KEY_VALUE] = span->captured->slots[gate->key_slot],
	};

	thread->last_opened = NULL;
	if (LIKELY(thread->ring && has_room(thread, GP_KEY_WORDS)) ||
	    find_room(thread, GP_KEY_WORDS))
		publish(thread, put(thread->ring, thread->ring_head, record, GP_KEY_WORDS), true);
	else
		span->outcomes->outcomes.undelivered++;
}

static void send(struct thread *thread, const struct span *span, struct gp_span_head head,
		 const uint64_t *counts)
{
	uint64_t position = thread->ring_head;
	size_t words;

	thread->last_opened = NULL;
	head.n_counts = counts ? control->n_events : 0;
	words = gp_span_words(&head);
	if (!find_room(thread, words)) {
		if (counts)
			span->outcomes->outcomes.undelivered++;
		return;
	}
	position = put(thread->ring, position, &head, sizeof(head) / 8);
	position = put(thread->ring, position, counts, head.n_counts);
	if (span->captured) {
		position =
			put(thread->ring, position, &span->captured->unreadable, !!head.n_captures);
		position = put(thread->ring, position, span->captured->slots, head.n_captures);
		position = put(thread->ring, position, span->captured->strings,
			       head.n_strings * sizeof(struct gp_string) / 8);
	}
	publish(thread, position, head.outcome != GP_SPAN_OPEN);
	thread->last_opened = head.outcome == GP_SPAN_OPEN && !head.n_captures ? span : NULL;
}

__attribute__((noinline)) void deliver(struct thread *thread, struct span *span,
				       enum gp_outcome outcome, const uint64_t *counts)
{
	send(thread, span, describe(thread, span, outcome), counts);
}

bool deliver_log_piece(struct thread *thread, const struct gp_log_piece *piece,
		       const struct gp_log_record *records)
{
	size_t record_words = piece->n_records * sizeof(*records) / 8;
	size_t words = sizeof(*piece) / 8 + record_words;
	uint64_t position = thread->ring_head;

	thread->last_opened = NULL;
	if ((!thread->ring && !find_ring(thread)) ||
	    (!has_room(thread, words) && !wait_for_room(thread, words)))
		return false;
	position = put(thread->ring, position, piece, sizeof(*piece) / 8);
	move_head(thread, put(thread->ring, position, records, record_words));
	STORE(thread->ring->head, thread->ring_head);
	return true;
}

bool retract(struct thread *thread, const struct span *span)
{
	uint64_t before = thread->ring_head - sizeof(struct gp_span_head) / 8;

	if (thread->last_opened != span || !SWAP_IF(thread->ring->head, thread->ring_head, before))
		return false;
	thread->ring_head = before;
	thread->last_opened = NULL;
	return true;
}
