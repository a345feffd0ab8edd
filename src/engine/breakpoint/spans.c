#include "engine/breakpoint/spans.h"

#include "base/bucket.h"
#include "gate/frame.h"

#include <string.h>

/* A trap that comes after other work finds cold caches, which the calibration does not. */
#define COST_UNCERTAINTY 0.25

struct open_span {
	uint64_t frame;				/* 0: it is closed */
	uint64_t return_address;		/* or 0 */
	uint64_t hits, readings[GP_MAX_EVENTS]; /* the thread's, at the opening */
	bool counts;
	bool hides_calls; /* deeper ones, taken for recursion without proof */
};

/* A thread is followed from its first hit on. */
struct thread {
	uint64_t hits, switches, off_cpu_ns, switched_out_ns;
	uint64_t occurrences[GP_MAX_EVENTS];
	struct open_span spans[]; /* by the first trap of each gate */
};

struct gp_breakpoint_spans {
	const struct gp_plan *plan;
	const GArray *traps;
	uint64_t cost_ns, hits;
	GHashTable *threads; /* by tid */
	struct gp_tally *tally;
	const char *reason; /* why some spans may have gone unseen; or NULL */
};

struct gp_breakpoint_spans *gp_breakpoint_spans_new(struct gp_plan *plan, uint64_t cost_ns)
{
	struct gp_breakpoint_spans *spans = g_new(struct gp_breakpoint_spans, 1);

	*spans = (struct gp_breakpoint_spans){ plan, gp_breakpoints_of(plan)->list, cost_ns };
	spans->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	spans->tally = gp_tally_new(plan);
	return spans;
}

void gp_breakpoint_spans_free(struct gp_breakpoint_spans *spans)
{
	g_hash_table_unref(spans->threads);
	gp_tally_free(spans->tally);
	g_free(spans);
}

static const struct gp_breakpoint *trap_at(const GArray *traps, unsigned index)
{
	return &g_array_index(traps, struct gp_breakpoint, index);
}

static bool same_place(const struct gp_breakpoint *a, const struct gp_breakpoint *b)
{
	return a->object == b->object && a->site->address == b->site->address;
}

static struct open_span *span_of(const struct gp_breakpoint_spans *spans, struct thread *thread,
				 unsigned gate)
{
	unsigned first = 0;

	while (trap_at(spans->traps, first)->gate != gate)
		first++;
	return &thread->spans[first];
}

static void cut(struct gp_breakpoint_spans *spans, struct open_span *span, unsigned gate)
{
	gp_tally_row(spans->tally, gate, NULL)->unclosed += span->frame && span->counts;
	if (span->frame && span->hides_calls)
		spans->reason = "calls beneath an unclosed span were taken for its recursion";
	span->frame = 0;
}

static bool is_time(const struct gp_event *event)
{
	return event->kind == GP_EVENT_DURATION || event->kind == GP_EVENT_CLOCK;
}

static uint64_t reading_of(const struct gp_breakpoint_spans *spans, const struct thread *thread,
			   unsigned event, uint64_t time_ns)
{
	switch (((const struct gp_event *)spans->plan->events->pdata[event])->kind) {
	case GP_EVENT_DURATION:
		return time_ns;
	case GP_EVENT_CLOCK:
		return time_ns - thread->off_cpu_ns;
	case GP_EVENT_SWITCHES:
		return thread->switches;
	default:
		return thread->occurrences[event];
	}
}

static void add_span(struct gp_breakpoint_spans *spans, const struct thread *thread,
		     const struct open_span *span, unsigned gate, uint64_t time_ns)
{
	struct gp_tally_row *row = gp_tally_row(spans->tally, gate, NULL);

	row->spans++;
	for (unsigned i = 0; i < spans->plan->events->len; i++) {
		struct gp_tally_count *count = &row->counts[i];
		bool timed = is_time(spans->plan->events->pdata[i]);
		uint64_t raw = reading_of(spans, thread, i, time_ns) - span->readings[i];
		uint64_t cost = timed ? (thread->hits - span->hits) * spans->cost_ns : 0;
		uint64_t net = raw - MIN(raw, cost);
		struct gp_bucket bucket = {
			gp_bucket_floor(net, timed ? GP_EXACT_TIMES : GP_EXACT_COUNTS), 1, net
		};

		row->cost[i] = cost ? (double)spans->cost_ns : row->cost[i];
		count->counted = true;
		count->raw += raw;
		count->total += net;
		count->uncertainty += (double)cost * COST_UNCERTAINTY;
		if (!count->per_span)
			count->per_span = gp_histogram_new();
		gp_histogram_add(count->per_span, bucket, net, net);
	}
}

/* The word at `address` of the thread's stack; 0 if the hit has no copy of it. */
static uint64_t stack_word(const struct gp_breakpoint_hit *hit, uint64_t address)
{
	uint64_t offset = address - hit->sp, word = 0;

	if (hit->header.size >= sizeof(*hit) + GP_BREAKPOINT_STACK_BYTES + 2 * sizeof(word) &&
	    offset <= GP_BREAKPOINT_STACK_BYTES - sizeof(word) &&
	    offset + sizeof(word) <= hit->stack[1 + GP_BREAKPOINT_STACK_BYTES / sizeof(word)])
		memcpy(&word, (const char *)&hit->stack[1] + offset, sizeof(word));
	return word;
}

/* Whether a hit in the function of an open span is part of that span. */
static bool continues(struct open_span *span, const struct gp_site *site,
		      const struct gp_breakpoint_hit *hit)
{
	bool enters = site->role == GP_SITE_ENTER;
	enum gp_reentry reentry = gp_judge_reentry((struct gp_signal_stack){ 0 }, span->frame,
						   hit->sp, !enters || site->rejoined);
	uint64_t on_stack = stack_word(hit, span->frame);

	if (reentry != GP_REENTRY_RECURSION || !enters)
		return reentry != GP_REENTRY_NEW_CALL;
	span->hides_calls |= !on_stack;
	return !on_stack || on_stack == span->return_address;
}

static void fire(struct gp_breakpoint_spans *spans, struct thread *thread,
		 const struct gp_breakpoint *trap, const struct gp_breakpoint_hit *hit,
		 bool enabled)
{
	struct open_span *span = span_of(spans, thread, trap->gate);
	bool enters = trap->site->role == GP_SITE_ENTER;

	if (span->frame && !continues(span, trap->site, hit))
		cut(spans, span, trap->gate);
	if (enters && !span->frame) {
		*span = (struct open_span){ hit->sp, stack_word(hit, hit->sp), thread->hits,
					    .counts = enabled };
		for (unsigned i = 0; i < spans->plan->events->len; i++)
			span->readings[i] = reading_of(spans, thread, i, hit->time_ns);
	} else if (!enters && hit->sp == span->frame) {
		if (span->counts)
			add_span(spans, thread, span, trap->gate, hit->time_ns);
		span->frame = 0;
	}
}

static struct thread *thread_of(const struct gp_breakpoint_spans *spans, uint32_t tid)
{
	return g_hash_table_lookup(spans->threads, GUINT_TO_POINTER(tid));
}

void gp_breakpoint_spans_hit(struct gp_breakpoint_spans *spans, const struct gp_breakpoint *place,
			     const struct gp_breakpoint_hit *hit, bool enabled)
{
	struct thread *thread = thread_of(spans, hit->tid);

	if (!thread) {
		thread = g_malloc0(sizeof(*thread) + spans->traps->len * sizeof(thread->spans[0]));
		g_hash_table_insert(spans->threads, GUINT_TO_POINTER(hit->tid), thread);
	}
	thread->hits++;
	spans->hits++;
	for (unsigned i = 0; i < spans->traps->len; i++)
		if (same_place(trap_at(spans->traps, i), place))
			fire(spans, thread, trap_at(spans->traps, i), hit, enabled);
}

void gp_breakpoint_spans_count(struct gp_breakpoint_spans *spans, uint32_t tid, unsigned event)
{
	struct thread *thread = thread_of(spans, tid);

	if (thread)
		thread->occurrences[event]++;
}

void gp_breakpoint_spans_switch(struct gp_breakpoint_spans *spans, uint32_t tid, uint64_t time_ns,
				bool out)
{
	struct thread *thread = thread_of(spans, tid);

	if (!thread)
		return;
	thread->switches += out;
	if (!out && thread->switched_out_ns)
		thread->off_cpu_ns += time_ns - thread->switched_out_ns;
	thread->switched_out_ns = out ? time_ns : 0;
}

static gboolean end_thread(void *tid, void *state, void *context)
{
	struct gp_breakpoint_spans *spans = context;
	struct thread *thread = state;

	for (unsigned i = 0; thread && i < spans->traps->len; i++)
		cut(spans, &thread->spans[i], trap_at(spans->traps, i)->gate);
	return TRUE;
}

void gp_breakpoint_spans_end(struct gp_breakpoint_spans *spans, uint32_t tid)
{
	if (!tid)
		g_hash_table_foreach_remove(spans->threads, end_thread, spans);
	end_thread(NULL, thread_of(spans, tid), spans);
	g_hash_table_remove(spans->threads, GUINT_TO_POINTER(tid));
}

static void finish_gate(const struct gp_plan *plan, struct gp_tally_row *row, const char *unseen,
			const char *uncounted)
{
	row->mark = unseen ? GP_SPANS_UNSEEN : NULL;
	for (unsigned i = 0; i < plan->events->len; i++) {
		struct gp_tally_count *count = &row->counts[i];

		if (!gp_breakpoints_can_count(plan->events->pdata[i])) {
			g_clear_pointer(&count->per_span, gp_histogram_free);
			*count = (struct gp_tally_count){
				.reason = "it cannot be patched, and breakpoints do not count this "
					  "event"
			};
			continue;
		}
		if (unseen || (i && uncounted))
			count->reason = unseen ? GP_SPANS_UNSEEN : uncounted;
		/* Where spans may have gone unseen, none at all is no zero. */
		count->counted = row->spans || row->unclosed || !count->reason;
	}
}

/* Which spans the other engine's probes fell in is not known, so any of them may hold all. */
static void add_uncertainty(const struct gp_plan *plan, struct gp_tally_row *row,
			    uint64_t others_ns)
{
	for (unsigned i = 0; i < plan->events->len; i++)
		if (is_time(plan->events->pdata[i]))
			row->counts[i].uncertainty += (double)MIN(others_ns, row->counts[i].total);
}

static bool calls_others(const struct gp_breakpoint_spans *spans, unsigned gate)
{
	for (unsigned i = 0; i < spans->traps->len; i++)
		if (trap_at(spans->traps, i)->gate == gate && !trap_at(spans->traps, i)->leaf)
			return true;
	return false;
}

void gp_breakpoint_spans_tally(const struct gp_breakpoint_spans *spans, const char *unseen,
			       const char *uncounted, struct gp_tally *tally)
{
	const struct gp_plan *plan = spans->plan;
	uint64_t traps_ns = spans->hits * spans->cost_ns;

	unseen = unseen ?: spans->reason;
	gp_tally_add_gates(tally, spans->tally);
	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = plan->gates->pdata[i];

		if (gate->guard >= 0)
			continue;
		if (gate->delegated)
			finish_gate(plan, gp_tally_row(tally, i, NULL), unseen, uncounted);
		if (gate->delegated && unseen)
			gp_tally_note(tally, i, "%s", unseen);
		if (!gate->delegated && spans->hits)
			gp_tally_note(
				tally, i,
				"its times may include the traps of another gate's breakpoints");
		if (!gate->delegated || calls_others(spans, i))
			add_uncertainty(plan, gp_tally_row(tally, i, NULL),
					gate->delegated ? tally->overhead_ns : traps_ns);
	}
	tally->overhead_ns += traps_ns;
}
