/*
 * Results: one open-addressed table of cells, each a histogram's bucket or a running total.
 *
 * A cell is claimed by writing its tag, a 64-bit hash of what it is for, and is never freed. So
 * histograms cost only the buckets that they use, and no lock or allocation is needed.
 */
#pragma once

#include "base/bucket.h"
#include "maps.h"

#define CELL_PROBES 24
#define WHOLE_ROW (config.rows - 1)
#define NO_ROW 0xffffffffu

/* A row, a column and a kind of cell in one argument: a BPF function takes only five. */
#define PLACE(row, column, kind) ((__u64)(row) << 32 | (__u64)(column) << 16 | (kind))

INLINE __u64 mix(__u64 bits)
{
	bits *= 0x9e3779b97f4a7c15ull;
	return bits ^ bits >> 29;
}

/* Gives up, leaving the other's value, only if two CPUs raise it at once again and again. */
INLINE void raise_to(__u64 *place, __u64 value)
{
	for (int try = 0; try < 3; try++) {
		__u64 seen = ONCE(*place);

		if (seen >= value || __sync_val_compare_and_swap(place, seen, value) == seen)
			return;
	}
}

/* The index of the cell with this tag, claimed if need be; or -1. */
INLINE int claim_cell(__u64 tag, __u64 place)
{
	for (__u32 probe = 0; probe < CELL_PROBES; probe++) {
		__u32 index = ((tag >> 32) + probe * probe) & config.cell_mask;
		struct cell *cell = element(cells, index);
		__u64 seen;

		if (!cell)
			break;
		seen = ONCE(cell->tag) ?: __sync_val_compare_and_swap(&cell->tag, 0, tag);
		if (!seen) {
			cell->row = place >> 32;
			cell->column = place >> 16;
			cell->kind = place;
		}
		if (!seen || seen == tag)
			return index;
	}
	return -1;
}

INLINE int spill(__u64 place, __u64 value, __u64 cost)
{
	__u32 row = place >> 32;
	__u16 kind = place;
	struct cell *cell = row < config.rows
				    ? element(spills, row * shape.columns + (__u16)(place >> 16))
				    : NULL;

	if (!cell) {
		atomic_add(&board.lost_rows, 1);
		return 0;
	}
	atomic_add(&cell->sum, value);
	atomic_add(&cell->cost, cost);
	if (kind == CELL_SPAN)
		atomic_add(&cell->count, 1);
	if (kind == CELL_CUT)
		atomic_add(&cell->cuts, 1);
	return 0;
}

VERIFIED_ONCE int add_to_cell(__u64 place, __u64 value, __u64 cost, __u32 cpu)
{
	__u16 kind = place;
	bool bucket = kind == CELL_SPAN;
	__u64 exact = HAS(shape.times, place >> 16 & 63) ? GP_EXACT_TIMES : GP_EXACT_COUNTS;
	__u64 floor = bucket ? gp_bucket_floor(value, exact) : 0;
	__u64 tag = mix(mix(mix(place | (cpu & (config.shards - 1)) << 8) + floor)) | 1;
	struct cell *cell = element(cells, (tag >> 32) & config.cell_mask);

	if (!cell || cell->tag != tag)
		cell = element(cells, claim_cell(tag, place));
	if (!cell)
		return spill(place, value, cost);
	if (value)
		atomic_add(&cell->sum, value);
	if (cost)
		atomic_add(&cell->cost, cost);
	if (bucket || (shape.multiplexed && kind != CELL_TOTAL)) {
		raise_to(&cell->max, value);
		raise_to(&cell->inverted_min, ~value);
	}
	/* Last, since a reader takes a cell with no count to be unfinished. */
	atomic_add(&cell->count, 1);
	return 0;
}

/* How long a column's counter was off the PMU in `amounts`; 0 only if it never was. */
INLINE __u64 idle_ns_of(const struct amount *amounts, __u64 column)
{
	__u64 idle = shape.multiplexed ? config.idle_column[column] : 0;
	__u64 clock = config.perf_clock_column;
	__s64 idle_ns;

	if (!idle || idle >= shape.columns)
		return 0;
	idle_ns = amounts[idle].raw;
	if (!config.plain_reads && clock < shape.columns && !amounts[clock].raw &&
	    !amounts[column].raw)
		return amounts[COLUMN_CPU_TIME].raw;
	return idle_ns >= 0 ? idle_ns : 1;
}

/* A function of its own, since its callers' stacks are at the limit of Linux 6.1. */
VERIFIED_ONCE int is_partial_in(struct vector *delta, __u64 column)
{
	fence();
	return delta && column < shape.columns && idle_ns_of(&AT(delta, 0, 0), column);
}

INLINE bool is_partial(struct vector *delta, __u64 column)
{
	return shape.multiplexed && !config.pinned && is_partial_in(delta, column);
}

/* Probes cost a counter nothing while it is off the PMU. */
VERIFIED_ONCE int discount_idle_time(struct vector *delta, __u64 column)
{
	struct amount *amounts;
	__u64 idle_ns, cpu_ns;

	fence();
	if (!delta || column >= shape.columns)
		return 0;
	amounts = &AT(delta, 0, 0);
	idle_ns = idle_ns_of(amounts, column);
	cpu_ns = amounts[COLUMN_CPU_TIME].raw;
	if (idle_ns && (__s64)amounts[column].cost > 0)
		amounts[column].cost =
			idle_ns < cpu_ns
				? amounts[column].cost * (((cpu_ns - idle_ns) << 16) / cpu_ns) >> 16
				: 0;
	return 0;
}

/* Adds one context of `delta` to a row. */
HOT int add_context(struct entry *entry, struct vector *delta, __u64 context, __u32 row)
{
	struct amount *amounts;

	fence();
	if (!entry || !delta || context >= shape.n_contexts || row == NO_ROW)
		return 0;
	amounts = &AT(delta, context, 0);
	EACH_COLUMN(column) {
		__u64 kind = entry->kind;

		if (!HAS(entry->columns, column))
			continue;
		if (kind == CELL_TOTAL && !amounts[column].raw && !amounts[column].cost)
			continue;
		if (kind == CELL_SPAN)
			kind = is_partial(delta, column) ? CELL_PARTIAL : CELL_SPAN;
		add_to_cell(PLACE(row, column, kind), amounts[column].raw - amounts[column].cost,
			    amounts[column].cost, entry->cpu);
	}
	return 0;
}

/* Waking gateprof costs the target an interrupt, so it mostly comes by itself, on a timer. */
INLINE __u64 wakeup_if_filling(void)
{
	return bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA) >
			       bpf_ringbuf_query(&messages, BPF_RB_RING_SIZE) / 2
		       ? BPF_RB_FORCE_WAKEUP
		       : BPF_RB_NO_WAKEUP;
}

/* The row for the entry's key. User space hears of a new one, so that it can name its parts. */
VERIFIED_ONCE int keyed_row(struct entry *entry)
{
	struct row_message *message;
	struct row_key key;
	__u32 *known;
	__u32 row;

	if (!entry)
		return NO_ROW;
	key = entry->key;
	known = bpf_map_lookup_elem(&rows, &key);
	if (known)
		return *known;
	message = bpf_ringbuf_reserve(&messages, sizeof(*message), 0);
	if (!message) {
		atomic_add(&board.lost_rows, 1);
		return NO_ROW;
	}
	row = config.rows + atomic_add(&board.next_row, 1);
	if (bpf_map_update_elem(&rows, &key, &row, BPF_NOEXIST)) {
		bpf_ringbuf_discard(message, BPF_RB_NO_WAKEUP);
		known = bpf_map_lookup_elem(&rows, &key);
		if (known)
			return *known;
		atomic_add(&board.lost_rows, 1);
		return NO_ROW;
	}
	message->kind = MESSAGE_ROW;
	message->row = row;
	message->site = entry->site;
	message->pid = entry->pid;
	message->site_ip = entry->site_ip;
	message->key = entry->key;
	bpf_get_current_comm(message->comm, sizeof(message->comm));
	bpf_ringbuf_submit(message, wakeup_if_filling());
	return row;
}

/* Turns context 0 from all contexts into the task's own. No context of a span goes below zero. */
HOT int separate_contexts(struct vector *delta, int clamp)
{
	if (!delta)
		return 0;
	EACH_IRQ_CONTEXT(context)
	{
		EACH_COLUMN(column) {
			AT(delta, 0, column).raw -= AT(delta, context, column).raw;
			AT(delta, 0, column).cost -= AT(delta, context, column).cost;
		}
	}
	if (!clamp)
		return 0;
	for (__u64 i = 0; i < shape.width; i++) {
		struct amount *amount = &delta->vectors[i];
		__s64 net = amount->raw - amount->cost;

		amount->cost += net & net >> 63;
	}
	return 0;
}

/* The row of one context alone. Every context has one, but of the many interrupts only those that
 * came. */
VERIFIED_ONCE int row_of_context(struct entry *entry, struct vector *delta, __u64 context)
{
	fence();
	if (!entry || !delta || context >= shape.n_contexts ||
	    !HAS(entry->contexts, kind_of_context(context)))
		return NO_ROW;
	if (shape.n_contexts == IRQ_CONTEXTS && context && !AT(delta, context, COLUMN_CPU_TIME).raw)
		return NO_ROW;
	entry->key.context = context;
	return keyed_row(entry);
}

/* Adds a context to context 0 if its context is wanted. */
VERIFIED_ONCE int gather_context(struct vector *delta, __u64 context, __u32 contexts)
{
	struct amount *amounts;
	bool wanted;

	fence();
	if (!delta || context >= shape.n_contexts)
		return 0;
	amounts = &AT(delta, context, 0);
	wanted = HAS(contexts, kind_of_context(context));
	if (!context && !wanted) {
		EACH_COLUMN(column)
			AT(delta, 0, column) = (struct amount){ 0 };
	} else if (context && wanted) {
		EACH_COLUMN(column) {
			AT(delta, 0, column).raw += amounts[column].raw;
			AT(delta, 0, column).cost += amounts[column].cost;
		}
	}
	return 0;
}

INLINE bool splits(void)
{
	return shape.by_thread || shape.by_process || shape.by_cpu || shape.by_caller ||
	       shape.by_value;
}

/* Adds `delta` to the entry's rows, and leaves in context 0 the sum of the wanted contexts. */
INLINE void account(struct entry *entry, struct vector *delta)
{
	bool whole = entry->key.gate == WHOLE_ROW;

	if (shape.multiplexed && !config.pinned)
		EACH_COLUMN(column)
			discount_idle_time(delta, column);
	separate_contexts(delta, !whole);
	for (__u64 context = 0; shape.n_contexts > 1 && context < shape.n_contexts; context++) {
		if (shape.by_context)
			add_context(entry, delta, context, row_of_context(entry, delta, context));
		gather_context(delta, context, entry->contexts);
	}
	add_context(entry, delta, 0, entry->key.gate);
	if (splits() && !shape.by_context)
		add_context(entry, delta, 0, keyed_row(entry));
}

INLINE void key_by_place(struct entry *entry, __u32 pid, __u32 tid, __u32 cpu)
{
	entry->pid = pid;
	entry->key.pid = shape.by_process || shape.by_thread ? pid : 0;
	entry->key.tid = shape.by_thread ? tid : 0;
	entry->key.cpu = shape.by_cpu ? cpu : 0;
}
