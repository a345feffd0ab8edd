/* The target can write anything in the arena, so each cell is copied and then checked. */
#include "engine/inline/collect.h"

#include "base/bucket.h"
#include "base/clock.h"
#include "engine/inline/call_trees.h"
#include "engine/inline/meters.h"
#include "engine/inline/soft_results.h"
#include "engine/inline/ticker.h"
#include "plan/yielding.h"
#include "pmu/soft.h"
#include "symbols/function.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

/* Some clocks step as seldom as this, which rounds each span up or down at random. */
#define CLOCK_STEP_NS 10
/* Moved code, and the probes' use of caches and predictors, change its own time by about this
 * share. */
#define SIDE_EFFECTS 0.008
#define REAPING_NS 200000000
#define MANY_CHUNKS 1024
#define CELLS ((uint32_t)GP_CHUNKS * GP_CHUNK_CELLS)
#define CALLER_ADDRESS ((UINT64_C(1) << GP_CALLER_OBJECT_SHIFT) - 1)

struct gp_collector {
	struct gp_collector_parts parts;
	struct gp_tally *retired;     /* the counts of processes that have ended */
	struct gp_tree_reader *trees; /* theirs too; NULL unless the plan is for trees */
	struct gp_ticker *ticker;
	uint64_t next_reaping_ns;
	bool stopped;
};

/* Until finish_row(), a tally's `raw` and `total` are signed, and have GP_FRACTION_BITS. */
struct reader {
	struct gp_collector *collector;
	struct gp_tally *tally;
	bool ended; /* so what is open will never close */
	uint32_t row;
	struct gp_tally_row *rows[2]; /* of that cell: the gate's own, and the keyed one or NULL */
};

static struct gp_cell copy_cell(const struct gp_collector *collector, uint32_t index)
{
	const struct gp_cell *shared = &collector->parts.channel->arena->cells[index];
	uint64_t head = GP_PEEK(shared->head);
	struct gp_cell cell = *shared;

	__atomic_signal_fence(__ATOMIC_SEQ_CST); /* only the copy is looked at */
	cell.head = head;
	return cell;
}

static const char *caller_name(const struct gp_collector *collector, uint64_t caller)
{
	uint64_t number = caller >> GP_CALLER_OBJECT_SHIFT, address = caller & CALLER_ADDRESS;
	struct gp_object *object = gp_patch_sets_object(collector->parts.sets, number);
	/* A call that does not return can be its function's last instruction. */
	const char *function = object ? gp_object_function_at(object, address - 1, NULL) : NULL;
	g_autofree char *file = object ? g_path_get_basename(gp_object_path(object)) : NULL;
	g_autofree char *place = file ? g_strdup_printf("%s:0x%" PRIx64, file, address) : NULL;

	return g_intern_string(function ? function : place ? place : "[unknown]");
}

/* The strings of the row in the cell `index`. */
static void read_texts(const struct gp_collector *collector, const struct gp_cell *row,
		       uint32_t index, struct gp_tally_key *key)
{
	for (int i = GP_MAX_BY_VALUES - 1; i >= 0; i--) {
		unsigned cells = row->identity.text_cells[i];
		char text[GP_STRING_BYTES + sizeof(row->text) + 1] = { 0 };

		if (!cells || cells > index || cells * sizeof(row->text) >= sizeof(text))
			continue;
		index -= cells;
		for (unsigned j = 0; j < cells; j++) {
			struct gp_cell piece = copy_cell(collector, index + j);

			memcpy(text + j * sizeof(piece.text), piece.text, sizeof(piece.text));
		}
		key->texts[i] = g_intern_string(text);
	}
}

static struct gp_tally_row *keyed_row(struct reader *reader, const struct gp_cell *row)
{
	const struct gp_collector *collector = reader->collector;
	unsigned by = collector->parts.plan->by;
	struct gp_tally_key key = { 0 };

	if (!by || row->identity.keyless)
		return NULL;
	if (reader->tally->rows->len >= GP_MAX_GATES + GP_MAX_KEYS) {
		__atomic_fetch_or(&collector->parts.channel->arena->troubles, 1U << GP_TROUBLE_ROWS,
				  __ATOMIC_RELAXED);
		return NULL;
	}
	key.pid = by & GP_BY_PROCESS ? row->identity.pid : 0;
	key.tid = by & GP_BY_THREAD ? row->identity.tid : 0;
	key.cpu = by & GP_BY_CPU ? row->identity.cpu : 0;
	key.comm = gp_peers_name(collector->parts.peers, key.tid ? key.tid : key.pid);
	key.caller = by & GP_BY_CALLER ? caller_name(collector, row->identity.caller) : NULL;
	if (by & GP_BY_VALUE) {
		memcpy(key.values, row->identity.values, sizeof(key.values));
		key.unreadable = row->identity.unreadable;
		read_texts(collector, row, reader->row, &key);
	}
	return gp_tally_row(reader->tally, row->gate, &key);
}

static bool find_rows(struct reader *reader, uint32_t index)
{
	const GPtrArray *gates = reader->collector->parts.plan->gates;
	struct gp_cell row;

	if (reader->rows[0] && index == reader->row)
		return true;
	if (index >= CELLS)
		return false;
	row = copy_cell(reader->collector, index);
	if (row.kind != GP_CELL_ROW || row.gate >= gates->len ||
	    ((const struct gp_gate *)gates->pdata[row.gate])->guard >= 0)
		return false;
	reader->row = index;
	reader->rows[0] = gp_tally_row(reader->tally, row.gate, NULL);
	reader->rows[1] = keyed_row(reader, &row);
	return true;
}

static struct gp_tally_row *retired_row(void *context, uint32_t index)
{
	struct reader reader = { context, ((struct gp_collector *)context)->retired };

	return find_rows(&reader, index) ? reader.rows[1] ?: reader.rows[0] : NULL;
}

struct gp_collector *gp_collector_new(struct gp_collector_parts parts)
{
	struct gp_collector *collector = g_new(struct gp_collector, 1);

	*collector = (struct gp_collector){ parts, gp_tally_new(parts.plan) };
	if (parts.plan->spec->purpose == GP_FOR_TREE)
		collector->trees = gp_tree_reader_new(
			parts.plan, parts.channel,
			(struct gp_tree_rows){ collector->retired, retired_row, collector });
	return collector;
}

void gp_collector_free(struct gp_collector *collector)
{
	gp_tally_free(collector->retired);
	gp_tree_reader_free(collector->trees);
	gp_ticker_free(collector->ticker);
	g_free(collector);
}

static void add_bucket(struct gp_tally_row *row, const struct gp_cell *cell)
{
	struct gp_tally_count *count = &row->counts[cell->event];

	row->spans += cell->event ? 0 : cell->bucket.count;
	count->raw += cell->bucket.raw;
	count->total += cell->bucket.net;
	if (!count->per_span)
		count->per_span = gp_histogram_new();
	gp_histogram_add(count->per_span,
			 (struct gp_bucket){ cell->key, cell->bucket.count, cell->bucket.sum },
			 cell->bucket.min, cell->bucket.max);
}

static void add_cell(struct gp_tally_row *row, const struct gp_cell *cell, bool ended)
{
	struct gp_tally_count *count = &row->counts[cell->event];

	count->counted = true;
	if (cell->kind == GP_CELL_BUCKET) {
		add_bucket(row, cell);
	} else if (cell->kind == GP_CELL_OUTCOMES) {
		row->unclosed += cell->outcomes.unclosed + (ended ? cell->outcomes.open : 0);
		row->missed += cell->outcomes.missed;
		row->rejected += cell->outcomes.rejected;
		row->undelivered += cell->outcomes.undelivered;
		row->counts[0].uncertainty +=
			(double)cell->outcomes.error / (1U << GP_FRACTION_BITS);
	} else {
		count->raw += cell->rest.raw;
		count->total += cell->rest.net;
		count->enabled_ns += cell->rest.enabled_ns;
		count->running_ns += cell->rest.idle_ns; /* until finish_times() */
		count->largest_partial = MAX(count->largest_partial, cell->rest.largest_partial);
		if (cell->rest.unmeasured)
			count->reason =
				"some threads could not use this counter: a seccomp filter, "
				"a closed descriptor, prctl(), or the limit on locked memory";
	}
}

static uint64_t whole_part(uint64_t sum)
{
	return (int64_t)sum < 0 ? 0 : (sum + (1U << (GP_FRACTION_BITS - 1))) >> GP_FRACTION_BITS;
}

/* In these spans each clock counted the duration, and every other event nothing. */
static void add_quiet(const struct gp_collector *collector, struct gp_tally_row *row,
		      const struct gp_cell *quiet)
{
	const struct gp_gate *gate = collector->parts.plan->gates->pdata[row->gate];

	for (unsigned event = 0; event < collector->parts.plan->events->len; event++) {
		enum gp_meter_kind kind = collector->parts.channel->control->meters[event].kind;
		bool is_time = !event || kind == GP_METER_CLOCK;
		struct gp_cell cell =
			is_time ? *quiet : (struct gp_cell){ .bucket = { quiet->bucket.count } };

		/* A hardware counter has buckets of its own for these spans. */
		if (event && (kind == GP_METER_NONE || kind == GP_METER_COUNTER ||
			      !(gate->rules.events >> event & 1)))
			continue;
		cell.event = event;
		row->counts[event].counted = true;
		add_bucket(row, &cell);
	}
}

/* Whether there is anything in it. A cell that is being updated can be a span out of step. */
static bool is_empty(const struct gp_cell *cell)
{
	const struct gp_cell nothing = { 0 };

	if (cell->kind == GP_CELL_BUCKET || cell->kind == GP_CELL_QUIET)
		return !cell->bucket.count;
	return cell->kind == GP_CELL_FREE || cell->kind == GP_CELL_ROW ||
	       cell->kind == GP_CELL_TEXT ||
	       !memcmp(&cell->bucket, &nothing.bucket, sizeof(cell->bucket));
}

static bool is_sound(const struct gp_collector *collector, const struct gp_cell *cell)
{
	if (cell->kind > GP_CELL_REST || cell->event >= collector->parts.plan->events->len)
		return false;
	return (cell->kind != GP_CELL_BUCKET && cell->kind != GP_CELL_QUIET) ||
	       (cell->key == gp_bucket_floor(cell->key, GP_EXACT_COUNTS) &&
		cell->key <= cell->bucket.min && cell->bucket.min <= cell->bucket.max);
}

/* Under --budget, soft events have calls followed even where no tree is wanted. */
static bool read_call(const struct reader *reader, uint32_t index)
{
	const struct gp_collector *collector = reader->collector;

	if (!collector->trees)
		return collector->parts.channel->control->trees;
	return !reader->ended || gp_tree_reader_add(collector->trees, index);
}

static void read_chunk(struct reader *reader, uint32_t chunk)
{
	for (uint32_t i = chunk * GP_CHUNK_CELLS; i < (chunk + 1) * GP_CHUNK_CELLS; i++) {
		struct gp_cell cell = copy_cell(reader->collector, i);

		if (cell.kind == GP_CELL_CALL) {
			if (!read_call(reader, i))
				gp_inline_mark(reader->collector->parts.notes, GP_OVERWRITTEN,
					       "some calls were unreadable");
			continue;
		}
		if (is_empty(&cell))
			continue;
		if (!is_sound(reader->collector, &cell) || !find_rows(reader, cell.row)) {
			gp_inline_mark(reader->collector->parts.notes, GP_OVERWRITTEN,
				       "some counts were unreadable");
			continue;
		}
		for (unsigned row = 0; row < 2 && reader->rows[row]; row++) {
			if (cell.kind == GP_CELL_QUIET)
				add_quiet(reader->collector, reader->rows[row], &cell);
			else
				add_cell(reader->rows[row], &cell, reader->ended);
		}
	}
}

static uint32_t used(const uint32_t *count, uint32_t most)
{
	uint32_t claimed = GP_PEEK(*count);

	return MIN(claimed, most);
}

/* Decided once for each process, so that all its chunks go together. */
static bool has_ended(GHashTable *verdicts, uint32_t owner)
{
	void *verdict;

	if (!owner || owner > INT32_MAX)
		return false;
	if (!g_hash_table_lookup_extended(verdicts, GUINT_TO_POINTER(owner), NULL, &verdict)) {
		verdict = GINT_TO_POINTER(kill((pid_t)owner, 0) && errno == ESRCH);
		g_hash_table_insert(verdicts, GUINT_TO_POINTER(owner), verdict);
	}
	return verdict;
}

static void reap_rings(struct gp_collector *collector, GHashTable *verdicts)
{
	struct gp_arena *arena = collector->parts.channel->arena;

	for (uint32_t i = 0; i < used(&arena->rings_used, GP_RINGS); i++)
		if (has_ended(verdicts, GP_PEEK(arena->ring_owners[i])))
			gp_drain_release(collector->parts.drain, i);
}

static void reap(struct gp_collector *collector, bool all)
{
	struct gp_arena *arena = collector->parts.channel->arena;
	struct reader reader = { collector, collector->retired, true };
	g_autoptr(GHashTable) verdicts = NULL;
	g_autoptr(GArray) freed = NULL;

	if (!all && gp_now_ns() < collector->next_reaping_ns)
		return;
	collector->next_reaping_ns = gp_now_ns() + REAPING_NS;
	verdicts = g_hash_table_new(NULL, NULL);
	freed = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	for (uint32_t chunk = 0; chunk < used(&arena->chunks_used, GP_CHUNKS); chunk++) {
		uint32_t owner = GP_PEEK(arena->chunk_owners[chunk]);

		if (all ? !owner : !has_ended(verdicts, owner))
			continue;
		read_chunk(&reader, chunk);
		if (!all)
			g_array_append_val(freed, chunk);
	}
	gp_tree_reader_forget_cells(collector->trees);
	for (unsigned i = 0; i < freed->len; i++) {
		size_t chunk = g_array_index(freed, uint32_t, i);

		memset(&arena->cells[chunk * GP_CHUNK_CELLS], 0,
		       GP_CHUNK_CELLS * sizeof(struct gp_cell));
		GP_POKE(arena->chunk_owners[chunk], 0);
	}
	/* Reading mapped all those pages here, and the result is about to need as many. */
	if (all || freed->len > MANY_CHUNKS)
		madvise(arena->cells, sizeof(arena->cells), MADV_DONTNEED);
	if (collector->parts.channel->control->delivers)
		reap_rings(collector, verdicts);
}

/* The patches that a gate lacks, or a guard that it depends on does. */
static const char *refusal_of(struct gp_collector *collector, unsigned index)
{
	const GPtrArray *gates = collector->parts.plan->gates;
	const struct gp_gate *gate = gates->pdata[index];
	const char *refusal = gp_patch_sets_refusal(collector->parts.sets, index);
	uint64_t guards = gate->needs | gate->paused_by;

	for (unsigned i = 0; guards && !refusal && i < gates->len; i++) {
		int guard = ((const struct gp_gate *)gates->pdata[i])->guard;

		if (guard >= 0 && guards >> guard & 1)
			refusal = gp_patch_sets_refusal(collector->parts.sets, i);
	}
	return refusal;
}

/* Pinned counters keep no time: one that lost its place is judged by the spans that it counted. */
static void finish_times(const struct gp_tally_row *row, struct gp_tally_count *count, bool shared)
{
	uint64_t idle_ns = count->running_ns;

	if (shared || !idle_ns) {
		count->running_ns = count->enabled_ns - MIN(idle_ns, count->enabled_ns);
		return;
	}
	count->enabled_ns = MAX(row->spans + row->unclosed, 1);
	count->running_ns = count->per_span ? MIN(count->per_span->count, count->enabled_ns) : 0;
}

/* Gives each count its standing. Where spans may have gone unseen, none at all is no zero. */
static void finish_row(struct gp_collector *collector, struct gp_tally_row *row)
{
	const struct gp_gate *gate = collector->parts.plan->gates->pdata[row->gate];
	const char *refusal = refusal_of(collector, row->gate);
	const char *unseen = refusal ? refusal : gp_inline_mark_reason(collector->parts.notes);
	bool fired = row->spans || row->unclosed;
	double time_error_ns =
		row->counts[0].uncertainty + CLOCK_STEP_NS * sqrt((double)row->spans);

	row->mark = unseen	       ? unseen
		    : collector->trees ? gp_soft_gap_reason(collector->parts.channel, false)
				       : NULL;
	for (unsigned event = 0; event < collector->parts.plan->events->len; event++) {
		struct gp_tally_count *count = &row->counts[event];
		const char *reason = NULL;
		bool is_soft =
			collector->parts.channel->control->meters[event].kind == GP_METER_SOFT;
		bool metered =
			!event ||
			gp_inline_meter(collector->parts.plan->events->pdata[event], &reason);

		if (event && !(gate->rules.events >> event & 1))
			continue;
		count->raw = whole_part(count->raw);
		count->total = whole_part(count->total);
		finish_times(row, count,
			     is_soft || collector->parts.channel->control->counters.shared);
		count->counted = metered && (fired || !unseen) &&
				 (!count->reason || count->per_span || count->raw);
		count->reason = !metered ? reason : count->reason ? count->reason : unseen;
		if (is_soft)
			gp_soft_judge(collector->parts.channel, row, count);
		if (!count->reason && collector->trees &&
		    collector->parts.channel->control->meters[event].kind == GP_METER_COUNTER)
			count->reason = "it includes the instructions that follow the calls";
		if (!count->reason &&
		    GP_PEEK(collector->parts.channel->arena->narrowed) >> event & 1)
			count->reason = "the target has the privilege to count only at user level";
		if (!count->reason &&
		    GP_PEEK(collector->parts.channel->arena->uncalibrated) >> event & 1)
			count->reason = "the probes' cost in it could not be measured on every "
					"kind of core";
		row->cost[event] = (double)GP_PEEK(collector->parts.channel->arena->costs[event]) /
				   (1U << GP_FRACTION_BITS);
		if (collector->parts.channel->control->clocks >> event & 1)
			count->uncertainty =
				hypot(time_error_ns, SIDE_EFFECTS * (double)count->total);
	}
}

static void note_troubles(struct gp_collector *collector)
{
	static const char *const troubles[GP_TROUBLES] = {
		[GP_TROUBLE_PATCH] = "some code was forbidden to patch, or changed by a debugger",
		[GP_TROUBLE_NO_ANSWER] = "gateprof did not answer the agent in time",
		[GP_TROUBLE_FORK_IN_PROBE] = "a signal handler forked in the middle of a probe",
		[GP_TROUBLE_NO_CLOCK] =
			"the target gave up the time stamp counter (strict seccomp)",
	};
	const struct gp_arena *arena = collector->parts.channel->arena;
	static const uint8_t zeros[sizeof(arena->untouched)];
	uint32_t reported = GP_PEEK(arena->troubles);

	if (memcmp(arena->untouched, zeros, sizeof(zeros)) != 0)
		gp_inline_mark(collector->parts.notes, GP_OVERWRITTEN,
			       "the agent's memory holds what the agent never wrote");
	if (reported >> GP_TROUBLE_PATCH_GONE & 1)
		gp_inline_mark(collector->parts.notes, GP_PATCHES_GONE,
			       "the target discarded or replaced pages of its code");
	for (unsigned i = 0; i < GP_TROUBLES; i++)
		if (reported >> i & 1 && troubles[i])
			gp_inline_mark(collector->parts.notes, GP_SPANS_UNSEEN, "%s", troubles[i]);
}

static void add_notes(struct gp_collector *collector, struct gp_tally *tally)
{
	if (!collector->stopped)
		note_troubles(collector);
	if (GP_PEEK(collector->parts.channel->arena->troubles) >> GP_TROUBLE_ROWS & 1)
		gp_tally_note(tally, GP_WHOLE, "--by met more than %d keys; the rest are in no row",
			      GP_MAX_KEYS);
	if (gp_events_find_soft(collector->parts.plan->events))
		gp_soft_note_libraries(collector->parts.channel, collector->parts.sets, tally);
	gp_inline_notes_copy(collector->parts.notes, tally);
}

static void add_retired(void *tally, const struct gp_tally_row *row)
{
	gp_tally_row_add(gp_tally_row(tally, row->gate, row->keyed ? &row->key : NULL), row);
}

void gp_collector_snapshot(struct gp_collector *collector, struct gp_tally *tally)
{
	const struct gp_arena *arena = collector->parts.channel->arena;
	struct reader reader = { collector, tally };

	if (tally->is_last)
		gp_tally_drain(collector->retired, add_retired, tally);
	else
		for (unsigned i = 0; i < collector->retired->rows->len; i++)
			add_retired(tally, collector->retired->rows->pdata[i]);
	for (uint32_t chunk = 0;
	     !collector->stopped && chunk < used(&arena->chunks_used, GP_CHUNKS); chunk++)
		if (GP_PEEK(arena->chunk_owners[chunk]))
			read_chunk(&reader, chunk);
	tally->overhead_ns += GP_PEEK(arena->overhead.cpu_ns) & INT64_MAX;
	add_notes(collector, tally);
	if (collector->trees && collector->stopped)
		tally->trees = gp_tree_reader_trees(collector->trees);
	for (unsigned i = 0; i < collector->parts.plan->gates->len; i++) {
		const char *refusal = refusal_of(collector, i);

		if (GP_PEEK(arena->gates[i].saw_other_stack))
			tally->saw_other_stack |= gp_gate_can_show_stack(collector->parts.plan, i);
		if (((const struct gp_gate *)collector->parts.plan->gates->pdata[i])->guard >= 0)
			continue;
		gp_tally_row(tally, i, NULL)->missed += GP_PEEK(arena->gates[i].missed);
		gp_tally_row(tally, i, NULL)->overlapped += GP_PEEK(arena->gates[i].overlapped);
		if (refusal)
			gp_tally_note(tally, i, "%s", refusal);
	}
	for (unsigned i = 0; i < tally->rows->len; i++)
		finish_row(collector, tally->rows->pdata[i]);
}

struct gp_error *gp_collector_start(struct gp_collector *collector)
{
	if (!collector->parts.channel->control->trees || collector->ticker)
		return NULL;
	return gp_ticker_start(collector->parts.channel, &collector->ticker);
}

void gp_collector_reap(struct gp_collector *collector)
{
	reap(collector, false);
}

void gp_collector_stop(struct gp_collector *collector)
{
	double tick_ns = gp_ticker_stop(collector->ticker);

	reap(collector, true);
	if (collector->trees)
		gp_tree_reader_finish(collector->trees, tick_ns);
	note_troubles(collector);
	collector->stopped = true;
}
