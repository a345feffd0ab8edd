#include "engine/tally.h"

#include <string.h>

static guint hash_row(const void *pointer)
{
	const struct gp_tally_row *row = pointer;
	const struct gp_tally_key *key = &row->key;
	const uint64_t parts[] = {
		row->gate,
		key->context,
		key->pid,
		key->tid,
		key->cpu,
		key->values[0],
		key->values[1],
		(uintptr_t)key->irq,
		(uintptr_t)key->caller,
	};
	uint64_t hash = row->keyed;

	for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
		hash = (hash ^ (hash >> 32) ^ parts[i]) * 0x9e3779b97f4a7c15;
	return hash >> 32;
}

static gboolean same_row(const void *left, const void *right)
{
	const struct gp_tally_row *a = left;
	const struct gp_tally_row *b = right;

	return a->gate == b->gate && a->keyed == b->keyed && a->key.context == b->key.context &&
	       a->key.pid == b->key.pid && a->key.tid == b->key.tid && a->key.cpu == b->key.cpu &&
	       a->key.irq == b->key.irq && a->key.caller == b->key.caller &&
	       a->key.unreadable == b->key.unreadable &&
	       memcmp(a->key.values, b->key.values, sizeof(a->key.values)) == 0;
}

static void free_row(void *pointer)
{
	struct gp_tally_row *row = pointer;

	for (unsigned i = 0; i < row->n_counts; i++)
		g_clear_pointer(&row->counts[i].per_span, gp_histogram_free);
	g_free(row);
}

static void clear_note(void *note)
{
	g_free(((struct gp_tally_note *)note)->text);
}

struct gp_tally *gp_tally_new(const struct gp_plan *plan)
{
	struct gp_tally *tally = g_new0(struct gp_tally, 1);

	tally->n_events = plan->events->len;
	tally->rows = g_ptr_array_new_with_free_func(free_row);
	tally->index = g_hash_table_new(hash_row, same_row);
	tally->notes = g_array_new(FALSE, FALSE, sizeof(struct gp_tally_note));
	g_array_set_clear_func(tally->notes, clear_note);
	tally->noted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	return tally;
}

void gp_tally_free(struct gp_tally *tally)
{
	if (!tally)
		return;
	g_clear_pointer(&tally->trees, g_ptr_array_unref);
	g_hash_table_unref(tally->noted);
	g_array_unref(tally->notes);
	g_hash_table_unref(tally->index);
	g_ptr_array_unref(tally->rows);
	g_free(tally);
}

static void identify(struct gp_tally_row *row, uint32_t gate, const struct gp_tally_key *key)
{
	row->gate = gate;
	row->keyed = key != NULL;
	row->key = key ? *key : (struct gp_tally_key){ 0 };
}

struct gp_tally_row *gp_tally_find(const struct gp_tally *tally, uint32_t gate,
				   const struct gp_tally_key *key)
{
	struct gp_tally_row wanted;

	identify(&wanted, gate, key);
	return g_hash_table_lookup(tally->index, &wanted);
}

struct gp_tally_row *gp_tally_row(struct gp_tally *tally, uint32_t gate,
				  const struct gp_tally_key *key)
{
	struct gp_tally_row *row = gp_tally_find(tally, gate, key);

	if (!row) {
		unsigned n_counts = key ? tally->n_events : GP_MAX_EVENTS;

		row = g_malloc0(sizeof(*row) +
				n_counts * (sizeof(*row->counts) + sizeof(*row->cost)));
		row->n_counts = n_counts;
		row->cost = (double *)(row->counts + n_counts);
		identify(row, gate, key);
		g_ptr_array_add(tally->rows, row);
		g_hash_table_add(tally->index, row);
	}
	if (key && !row->key.comm)
		row->key.comm = key->comm;
	return row;
}

void gp_tally_add_unopened(struct gp_tally *tally, const struct gp_plan *plan)
{
	for (unsigned i = 0; i < plan->gates->len; i++) {
		if (((const struct gp_gate *)plan->gates->pdata[i])->guard >= 0 ||
		    gp_tally_find(tally, i, NULL))
			continue;
		for (unsigned event = 0; event < plan->events->len; event++)
			gp_tally_row(tally, i, NULL)->counts[event].counted = true;
	}
}

void gp_tally_drain(struct gp_tally *tally,
		    void (*take)(void *context, const struct gp_tally_row *row), void *context)
{
	gsize count;
	g_autofree void **rows = g_ptr_array_steal(tally->rows, &count);

	g_hash_table_remove_all(tally->index);
	for (gsize i = 0; i < count; i++) {
		struct gp_tally_row *row = rows[i];

		take(context, row);
		if (row->keyed) {
			free_row(row);
		} else {
			g_ptr_array_add(tally->rows, row);
			g_hash_table_add(tally->index, row);
		}
	}
}

static void add_count(struct gp_tally_count *into, const struct gp_tally_count *from)
{
	if (!from->counted) {
		if (!into->counted && !into->reason)
			into->reason = from->reason;
		return;
	}
	if (!into->counted || from->reason)
		into->reason = from->reason;
	into->counted = true;
	into->raw += from->raw;
	into->total += from->total;
	into->uncertainty += from->uncertainty;
	into->enabled_ns += from->enabled_ns;
	into->running_ns += from->running_ns;
	into->largest_partial = MAX(into->largest_partial, from->largest_partial);
	into->skew_ns = MAX(into->skew_ns, from->skew_ns);
	if (!from->per_span)
		return;
	if (!into->per_span)
		into->per_span = gp_histogram_new();
	gp_histogram_merge(into->per_span, from->per_span);
}

void gp_tally_row_add(struct gp_tally_row *into, const struct gp_tally_row *from)
{
	into->spans += from->spans;
	into->unclosed += from->unclosed;
	into->missed += from->missed;
	into->rejected += from->rejected;
	into->overlapped += from->overlapped;
	into->undelivered += from->undelivered;
	into->mark = into->mark ?: from->mark;
	into->tree = into->tree ?: from->tree;
	for (unsigned i = 0; i < MIN(into->n_counts, from->n_counts); i++) {
		add_count(&into->counts[i], &from->counts[i]);
		into->cost[i] = MAX(into->cost[i], from->cost[i]);
	}
}

void gp_tally_note_as(struct gp_tally *tally, uint32_t gate, enum gp_note_code code,
		      const char *text)
{
	if (g_hash_table_add(tally->noted, g_strdup_printf("%u %s", gate, text)))
		g_array_append_vals(tally->notes,
				    &(struct gp_tally_note){ gate, code, g_strdup(text) }, 1);
}

void gp_tally_note(struct gp_tally *tally, uint32_t gate, const char *format, ...)
{
	g_autofree char *text = NULL;
	va_list args;

	va_start(args, format);
	text = g_strdup_vprintf(format, args);
	va_end(args);
	gp_tally_note_as(tally, gate, GP_NOTE_OTHER, text);
}

void gp_tally_add_notes(struct gp_tally *into, const struct gp_tally *from)
{
	for (unsigned i = 0; i < from->notes->len; i++) {
		const struct gp_tally_note *note =
			&g_array_index(from->notes, struct gp_tally_note, i);

		gp_tally_note_as(into, note->gate, note->code, note->text);
	}
}

void gp_tally_add_gates(struct gp_tally *into, const struct gp_tally *from)
{
	for (unsigned i = 0; i < from->rows->len; i++) {
		const struct gp_tally_row *row = from->rows->pdata[i];
		const char *reasons[GP_MAX_EVENTS];
		struct gp_tally_row *sum;

		if (row->gate == GP_WHOLE ||
		    !(row->spans || row->unclosed || row->missed || row->rejected))
			continue;
		sum = gp_tally_row(into, row->gate, row->keyed ? &row->key : NULL);
		for (unsigned event = 0; event < MIN(sum->n_counts, row->n_counts); event++)
			reasons[event] = sum->counts[event].reason ?: row->counts[event].reason;
		gp_tally_row_add(sum, row);
		for (unsigned event = 0; event < MIN(sum->n_counts, row->n_counts); event++)
			sum->counts[event].reason = reasons[event];
	}
	into->saw_other_stack |= from->saw_other_stack;
	into->overhead_ns += from->overhead_ns;
	into->switch_cost_ns += from->switch_cost_ns;
	gp_tally_add_notes(into, from);
}
