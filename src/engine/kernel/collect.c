#include "engine/kernel/collect.h"

#include "base/bucket.h"
#include "engine/kernel/bpf/idle.h"
#include "plan/yielding.h"

#include <bpf/bpf.h>

#define POOL_SKEW_NS 1000000
/*
 * A trap's way in and out is calibrated before the run, in another thread. These say how far the
 * target's traps differ from that, as shares of their cost: always, for each share by which the
 * CPU's speed drifted in the run, and for a span that opens with the probes out of the caches.
 */
#define STEADY_ERROR 0.1
#define DRIFT_ERROR 2
#define COLD_ERROR 0.75

/* One row of the programs', column by column. Sums wrap: a part of the whole run can be negative.
 */
struct sums {
	uint64_t spans, unclosed;
	unsigned n_columns;
	struct column_sum {
		int64_t total, cost, closed_cost;
		uint64_t largest_partial;
		bool spilled;
		bool partial; /* some of it is in no bucket */
		struct gp_histogram *per_span;
	} columns[];
};

static void free_sums(void *data)
{
	struct sums *sums = data;

	for (unsigned column = 0; column < sums->n_columns; column++)
		gp_histogram_free(sums->columns[column].per_span);
	g_free(sums);
}

static struct sums *sums_of(const struct kernel_counts *source, GHashTable *all, uint32_t row)
{
	struct sums *sums = g_hash_table_lookup(all, GUINT_TO_POINTER(row));

	if (!sums) {
		sums = g_malloc0(sizeof(*sums) +
				 source->programs->config.columns * sizeof(sums->columns[0]));
		sums->n_columns = source->programs->config.columns;
		g_hash_table_insert(all, GUINT_TO_POINTER(row), sums);
	}
	return sums;
}

static void add_bucket(const struct config *config, struct column_sum *sum, const struct cell *cell)
{
	uint64_t exact = config->times >> cell->column & 1 ? GP_EXACT_TIMES : GP_EXACT_COUNTS;
	uint64_t min = ~cell->inverted_min;
	/* The target runs on while we read, so the sum can be a span ahead of the count. */
	struct gp_bucket bucket = { gp_bucket_floor(min, exact), cell->count,
				    CLAMP(cell->sum, min * cell->count, cell->max * cell->count) };

	if (!sum->per_span)
		sum->per_span = gp_histogram_new();
	gp_histogram_add(sum->per_span, bucket, min, cell->max);
}

struct cell_reader {
	const struct kernel_counts *source;
	GHashTable *all;
};

static void add_cell(void *reader, const struct cell *live)
{
	const struct kernel_counts *source = ((struct cell_reader *)reader)->source;
	GHashTable *all = ((struct cell_reader *)reader)->all;
	uint64_t count = __atomic_load_n(&live->count, __ATOMIC_ACQUIRE);
	struct column_sum *sum;
	struct sums *sums;
	struct cell cell;

	if (!count)
		return;
	cell = *live;
	cell.count = count;
	sums = sums_of(source, all, cell.row);
	sum = &sums->columns[cell.column];
	if (cell.kind == CELL_SPAN)
		add_bucket(&source->programs->config, sum, &cell);
	else
		sum->largest_partial = MAX(sum->largest_partial, cell.max);
	sum->partial |= cell.kind != CELL_SPAN;
	sum->total += (int64_t)cell.sum;
	sum->cost += (int64_t)cell.cost;
	sum->closed_cost += cell.kind == CELL_CUT ? 0 : (int64_t)cell.cost;
	if (cell.column == COLUMN_DURATION) {
		sums->spans += cell.kind == CELL_SPAN ? count : 0;
		sums->unclosed += cell.kind == CELL_CUT ? count : 0;
	}
}

static void add_spills(const struct kernel_counts *source, struct sums *sums, uint32_t row)
{
	for (unsigned column = 0; column < source->programs->config.columns; column++) {
		const struct cell *cell =
			KERNEL_ITEM(source->programs->spills, struct cell,
				    row * source->programs->config.columns + column);

		sums->columns[column].total += (int64_t)cell->sum;
		sums->columns[column].cost += (int64_t)cell->cost;
		sums->columns[column].spilled = cell->count > 0;
		if (column == COLUMN_DURATION) {
			sums->spans += cell->count;
			sums->unclosed += cell->cuts;
		}
	}
}

static void cover(const struct config *config, const struct sums *sums, int column,
		  struct gp_tally_count *count)
{
	const struct column_sum *cpu_time = &sums->columns[COLUMN_CPU_TIME];
	const struct column_sum *sum = &sums->columns[column];
	const struct column_sum *idle = &sums->columns[config->idle_column[column]];
	int64_t enabled_ns = cpu_time->total + cpu_time->cost;
	/* Without what was added to keep a span from going below zero, a witness's jitter cancels.
	 */
	int64_t idle_ns = idle->total + idle->cost;

	if (config->absent_column[column])
		enabled_ns -= sums->columns[config->absent_column[column]].total;
	enabled_ns = MAX(enabled_ns, 0);
	if (!sum->partial)
		idle_ns = 0;
	else if (!sum->per_span && !sum->total && idle_ns > enabled_ns - enabled_ns / 100)
		idle_ns = enabled_ns;
	else if (config->plain_reads && sums->spans)
		idle_ns = MAX(idle_ns, 1);
	else if (config->plain_reads && idle_ns < MIN(LEAST_TURN_NS, enabled_ns / 100))
		idle_ns = 0;
	count->enabled_ns += enabled_ns;
	count->running_ns += enabled_ns - CLAMP(idle_ns, 0, enabled_ns);
	count->largest_partial = MAX(count->largest_partial, sum->largest_partial);
}

static void add_count(const struct kernel_counts *source, const struct sums *sums, int column,
		      struct gp_tally_count *count)
{
	const struct column_sum *sum = &sums->columns[column];

	if (source->put_off >> column & 1) {
		count->reason = "another program's pinned events took its counter";
		return;
	}
	count->counted = true;
	count->total += MAX(sum->total, 0);
	count->raw += MAX(sum->total + sum->cost, 0);
	if (source->programs->config.idle_column[column])
		cover(&source->programs->config, sums, column, count);
	if (sum->spilled)
		count->reason = "the histogram ran out of room: percentiles leave some spans out";
	if (sum->per_span) {
		if (!count->per_span)
			count->per_span = gp_histogram_new();
		gp_histogram_merge(count->per_span, sum->per_span);
	}
}

static double relative_error(const struct board *board)
{
	double spread_ns = 0, cost_ns = 0, drift = 0;

	for (unsigned trap = 0; trap < TRAPS; trap++) {
		spread_ns += (double)board->costs[trap].spread_ns;
		cost_ns += (double)board->costs[trap].after[COLUMN_DURATION];
	}
	if (board->clock_samples && board->clock_read)
		drift = (double)board->clock_sum / (double)board->clock_samples / board->clock_read;
	return STEADY_ERROR + DRIFT_ERROR * drift + (cost_ns > 0 ? spread_ns / cost_ns : 0);
}

/* The cost in instructions is exact, and nearly always that in page faults. Others are not. */
static double uncertainty_of(const struct kernel_counts *source, const struct sums *sums,
			     int column, double cold_share)
{
	const struct config *config = &source->programs->config;
	const struct board *board = source->programs->board;
	double cost = (double)MAX(sums->columns[column].cost, 0), dearest_trap = 0;

	if (config->faults >> column & 1)
		return MIN(cost + (double)sums->spans, (double)board->doubtful_faults);
	if (!((config->bracketed & ~config->instructions) >> column & 1))
		return 0;
	for (unsigned trap = 0; trap < TRAPS; trap++)
		dearest_trap = MAX(dearest_trap, (double)board->costs[trap].after[column]);
	return cost * relative_error(board) +
	       COLD_ERROR * cold_share * MIN(cost, dearest_trap * (double)sums->spans);
}

static void add_row(const struct kernel_counts *source, const struct sums *sums,
		    struct gp_tally_row *row, double cold_share)
{
	const struct config *config = &source->programs->config;
	const struct gp_gate *gate =
		row->gate == GP_WHOLE ? NULL
				      : g_ptr_array_index(source->programs->plan->gates, row->gate);
	uint64_t folded = config->counters & ~config->occurrences;

	row->spans += sums->spans;
	row->unclosed += sums->unclosed;
	for (unsigned i = 0; i < source->programs->plan->events->len; i++) {
		int column = source->programs->column_of[i];

		if (column == NO_COLUMN || (gate && i && !(gate->rules.events >> i & 1)))
			continue;
		add_count(source, sums, column, &row->counts[i]);
		/* Nothing is taken off the whole run's duration. */
		if (gate || i)
			row->counts[i].uncertainty +=
				uncertainty_of(source, sums, column, cold_share);
		if (sums->spans)
			row->cost[i] =
				(double)sums->columns[column].closed_cost / (double)sums->spans;
		if (gate && gate->rules.scope != GP_SCOPE_THREAD &&
		    gate->rules.scope != GP_SCOPE_CPU && folded >> column & 1) {
			row->counts[i].skew_ns = POOL_SKEW_NS;
			row->counts[i].reason = "other CPUs' counters are read once a millisecond";
		}
	}
}

static const char *hardirq_name(uint32_t source)
{
	static const char *const vectors[256] = {
		[0xec] = "local_timer",		 [0xf4] = "deferred_error", [0xf6] = "irq_work",
		[0xf7] = "platform_ipi",	 [0xf9] = "threshold",	    [0xfa] = "thermal",
		[0xfb] = "call_function_single", [0xfc] = "call_function",  [0xfd] = "reschedule",
		[0xfe] = "apic_error",		 [0xff] = "spurious",
	};
	g_autofree char *path = g_strdup_printf("/sys/kernel/irq/%u/actions", source - 1);
	g_autofree char *actions = NULL;
	g_autofree char *name = NULL;

	if (!source)
		return "other";
	if (source & HARD_VECTOR && vectors[source & 0xff])
		return vectors[source & 0xff];
	if (source & HARD_VECTOR)
		name = g_strdup_printf("vector %u", source & 0xff);
	else if (g_file_get_contents(path, &actions, NULL, NULL) && *g_strstrip(actions))
		name = g_strdup_printf("%s (irq %u)", actions, source - 1);
	else
		name = g_strdup_printf("irq %u", source - 1);
	return g_intern_string(name);
}

static struct gp_tally_key key_of(const struct kernel_counts *source, const struct named_row *row)
{
	static const char *const softirqs[SOFTIRQ_KINDS] = {
		"HI",	    "TIMER",   "NET_TX", "NET_RX",  "BLOCK",
		"IRQ_POLL", "TASKLET", "SCHED",	 "HRTIMER", "RCU",
	};
	struct gp_tally_key key = row->key;
	bool hard = row->context >= source->programs->config.first_hard_context;

	if (!row->context)
		return key;
	key.context = hard ? GP_CONTEXT_HARDIRQ : GP_CONTEXT_SOFTIRQ;
	if (source->programs->config.n_contexts == IRQ_CONTEXTS)
		key.irq = g_intern_string(
			hard ? hardirq_name(source->programs->board->hard_sources[row->context])
			     : softirqs[row->context - 1]);
	return key;
}

/* The run lasts what the clock said: probes on several CPUs run side by side. */
static void set_wall_time(const struct kernel_counts *source, uint64_t wall_ns,
			  struct gp_tally *tally)
{
	if (!(source->programs->plan->contexts & 1 << GP_CONTEXT_TASK))
		return;
	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = g_ptr_array_index(tally->rows, i);

		if (row->gate == GP_WHOLE && row->key.context == GP_CONTEXT_TASK) {
			row->counts[0].raw = wall_ns;
			row->counts[0].total = wall_ns;
			row->counts[0].uncertainty = 0;
		}
	}
	/* The task has what the interrupts leave. */
	for (unsigned i = 0; i < tally->rows->len; i++) {
		const struct gp_tally_row *row = g_ptr_array_index(tally->rows, i);
		struct gp_tally_key key = row->key;
		struct gp_tally_row *task;

		key.context = GP_CONTEXT_TASK;
		key.irq = NULL;
		task = row->gate == GP_WHOLE ? gp_tally_find(tally, GP_WHOLE, &key) : NULL;
		if (task && row->key.context != GP_CONTEXT_TASK) {
			task->counts[0].raw -= MIN(row->counts[0].raw, task->counts[0].raw);
			task->counts[0].total -= MIN(row->counts[0].total, task->counts[0].total);
		}
	}
}

/* The share of a gate's spans that opened with the probes out of the caches. */
static double cold_share_of(const struct kernel_counts *source, GHashTable *all, uint32_t gate)
{
	uint64_t spans = gate < source->gates ? sums_of(source, all, gate)->spans : 0;

	return spans ? MIN((double)kernel_gate(source->programs, gate)->cold / (double)spans, 1)
		     : 0;
}

static void add_gates(const struct kernel_counts *source, GHashTable *all, struct gp_tally *tally)
{
	bool counts_waits = source->programs->config.bracketed >> COLUMN_COUNTERS;

	for (uint32_t i = 0; i < source->gates; i++) {
		const struct gate *gate = kernel_gate(source->programs, i);
		struct gp_tally_row *row;

		if (gate->saw_other_stack)
			tally->saw_other_stack |= gp_gate_can_show_stack(source->programs->plan, i);
		if (gate->kind != GATE_MEASURED)
			continue;
		row = gp_tally_row(tally, i, NULL);
		add_spills(source, sums_of(source, all, i), i);
		add_row(source, sums_of(source, all, i), row, cold_share_of(source, all, i));
		row->overlapped += gate->overlapped;
		row->missed += gate->missed;
		row->rejected += gate->rejected;
		row->undelivered += source->programs->plan->wants_spans ? gate->undelivered : 0;
		if (gate->undelivered && !source->programs->plan->wants_spans)
			gp_tally_note(tally, i,
				      "spans came too fast to be read: one of the longest "
				      "may be missing from the list");
		if (gate->unparked)
			gp_tally_note(tally, i, GP_PARKING_FULL);
		if (gate->lost)
			gp_tally_note(tally, i,
				      "some spans were cut short at a moment that no probe saw, as "
				      "by a switch of coroutines or a jump past --off: they are "
				      "unclosed, and add nothing");
		if (gate->held && counts_waits)
			gp_tally_note(
				tally, i,
				"some spans waited while gateprof probed new code; the wait is "
				"taken off their times, but not off their hardware counts");
	}
}

/* Spans lose no more cost than they counted, but the whole run loses all: it must still hold them.
 */
static void contain_gates(const struct kernel_counts *source, struct gp_tally *tally)
{
	struct gp_tally_row *whole = gp_tally_row(tally, GP_WHOLE, NULL);

	for (unsigned i = 0; i < tally->rows->len; i++) {
		const struct gp_tally_row *row = g_ptr_array_index(tally->rows, i);
		struct gp_tally_key task = { 0 };
		struct gp_tally_row *of_task = gp_tally_find(tally, GP_WHOLE, &task);

		for (unsigned j = 0; !row->keyed && j < source->programs->plan->events->len; j++) {
			struct gp_tally_count *count = &whole->counts[j];

			if (row->counts[j].total <= count->total || row->counts[j].raw > count->raw)
				continue;
			if (of_task && source->programs->config.by_context)
				of_task->counts[j].total += row->counts[j].total - count->total;
			count->total = row->counts[j].total;
		}
	}
}

/* The kernel does not run a program inside itself, nor a point's while it serves a BPF map. */
static uint64_t skipped_runs(const struct kernel_counts *source)
{
	struct bpf_program *program;
	uint64_t skipped = 0;

	bpf_object__for_each_program(program, source->programs->bpf->obj) {
		struct bpf_prog_info info = { 0 };
		uint32_t size = sizeof(info);

		if (bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &size) == 0)
			skipped += info.recursion_misses;
	}
	return skipped;
}

static bool lost_first_thread(const struct kernel_counts *source)
{
	return source->programs->board->headless && source->programs->plan->probes_code &&
	       !source->programs->config.machine;
}

/* A system call or a kernel function is seen in every process, however late its code is probed. */
static bool needs_code(const struct gp_plan *plan, unsigned index)
{
	const struct gp_gate *gate = plan->gates->pdata[index];

	for (unsigned i = 0; i < plan->hooks->len && !gate->needs && !gate->paused_by; i++) {
		const struct gp_hook *hook = &g_array_index(plan->hooks, struct gp_hook, i);

		if (hook->gate == index && hook->effect == GP_EFFECT_SPAN)
			return false;
	}
	return plan->probes_code;
}

/* By gate: whether its own call, or one that guards or switches it, was not seen to return. */
static bool *find_lost_returns(const struct kernel_counts *source)
{
	const struct kernel_programs *programs = source->programs;
	bool *lost = g_new0(bool, source->gates + 1);
	uint64_t guards = 0;

	/* Trackers fill the table from its end. */
	for (uint32_t i = programs->gates.capacity;
	     i-- && kernel_gate(programs, i)->kind == GATE_TRACKER;)
		if (kernel_gate(programs, i)->lost_returns)
			lost[MIN(kernel_gate(programs, i)->then_gate, source->gates)] = true;
	for (uint32_t i = 0; i < source->gates; i++) {
		lost[i] |= kernel_gate(programs, i)->lost_returns;
		guards |= lost[i] ? kernel_gate(programs, i)->guard_bit : 0;
	}
	for (uint32_t i = 0; i < source->gates; i++)
		lost[i] |=
			!!((kernel_gate(programs, i)->needs | kernel_gate(programs, i)->paused_by) &
			   guards);
	return lost;
}

/* Where code ran unprobed, a gate's counts are a lower bound, and none at all is no zero. */
static void mark_gates(const struct kernel_counts *source, struct gp_tally *tally)
{
	bool missed_code = source->missed_code || lost_first_thread(source) ||
			   source->programs->board->lost_messages ||
			   source->programs->board->timeouts;
	g_autofree bool *lost_returns = find_lost_returns(source);

	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = g_ptr_array_index(tally->rows, i);

		if (row->gate == GP_WHOLE)
			continue;
		if (row->gate < source->gates && lost_returns[row->gate])
			gp_tally_note(tally, row->gate,
				      "some tail calls return to code that cannot be probed; their "
				      "spans are missed or unclosed");
		else if (!missed_code || !needs_code(source->programs->plan, row->gate))
			continue;
		row->mark = GP_SPANS_UNSEEN;
		for (unsigned j = 0; j < source->programs->plan->events->len; j++) {
			struct gp_tally_count *count = &row->counts[j];

			if (!count->counted || count->reason)
				continue;
			count->reason = GP_SPANS_UNSEEN;
			count->counted = row->keyed || row->spans || row->unclosed;
		}
	}
}

/* The walk of other processes' links is known in nanoseconds, and not in a counter's events. */
static void mark_crowded(const struct kernel_counts *source, struct gp_tally *tally)
{
	const struct kernel_programs *programs = source->programs;
	uint64_t columns = programs->config.bracketed & ~programs->config.times;

	if (!source->most_links)
		return;
	gp_tally_note(tally, GP_WHOLE,
		      "each hit cost more: %u processes needed probes of their own, so that others "
		      "which run the same code take no trap",
		      source->most_links);
	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = g_ptr_array_index(tally->rows, i);

		for (unsigned j = 0; j < programs->plan->events->len; j++)
			if (programs->column_of[j] != NO_COLUMN &&
			    columns >> programs->column_of[j] & 1 && !row->counts[j].reason)
				row->counts[j].reason = "it includes part of the probes' cost";
	}
}

static void add_notes(const struct kernel_counts *source, struct gp_tally *tally)
{
	const struct board *board = source->programs->board;
	uint64_t skipped = source->programs->config.hooks || source->programs->config.n_contexts > 1
				   ? skipped_runs(source)
				   : 0;

	for (unsigned i = 0; i < source->notes->notes->len; i++) {
		const struct gp_tally_note *note =
			&g_array_index(source->notes->notes, struct gp_tally_note, i);

		gp_tally_note(tally, note->gate, "%s", note->text);
	}
	if (skipped)
		gp_tally_note(tally, GP_WHOLE,
			      "the kernel skipped %" G_GUINT64_FORMAT
			      " hits, somewhere on the machine, that came while BPF was running",
			      skipped);
	if (lost_first_thread(source))
		gp_tally_note(tally, GP_WHOLE,
			      "spans may be missing: a process ran on after its first thread had "
			      "ended, and the kernel ties its probes to that thread");
	if (board->lost_threads)
		gp_tally_note(tally, GP_WHOLE,
			      "more threads were alive at once than gateprof can follow: some were "
			      "not measured");
	if (board->lost_rows)
		gp_tally_note(
			tally, GP_WHOLE,
			"--by found more keys than fit: its rows leave some spans out, though "
			"each gate's own figures have them");
	if (board->lost_messages || board->timeouts)
		gp_tally_note(tally, GP_WHOLE,
			      "spans may be missing: some code ran before gateprof could probe it");
}

void kernel_collect(const struct kernel_counts *source, struct gp_tally *tally)
{
	g_autoptr(GHashTable) all = g_hash_table_new_full(NULL, NULL, NULL, free_sums);
	uint32_t whole_row = source->programs->config.rows - 1;
	struct sums *whole = sums_of(source, all, whole_row);
	GHashTableIter each;
	void *number, *value;

	if (!kernel_programs_each_cell(source->programs, add_cell,
				       &(struct cell_reader){ source, all }))
		gp_tally_note(tally, GP_WHOLE,
			      "counts are missing: gateprof had no memory left to read them");
	add_spills(source, whole, whole_row);
	add_row(source, whole, gp_tally_row(tally, GP_WHOLE, NULL), 0);
	tally->overhead_ns += MAX(whole->columns[COLUMN_CPU_TIME].cost, 0);
	add_gates(source, all, tally);

	kernel_drain_messages(source->messages);
	g_hash_table_iter_init(&each, kernel_named_rows(source->messages));
	while (g_hash_table_iter_next(&each, &number, &value)) {
		const struct named_row *row = value;
		struct gp_tally_key key = key_of(source, row);

		add_row(source, sums_of(source, all, GPOINTER_TO_UINT(number)),
			gp_tally_row(tally, row->gate == whole_row ? GP_WHOLE : row->gate, &key),
			cold_share_of(source, all, row->gate));
		g_hash_table_remove(all, number);
	}
	set_wall_time(source, source->wall_ns, tally);
	contain_gates(source, tally);
	add_notes(source, tally);
	mark_gates(source, tally);
	mark_crowded(source, tally);
}
