#include "run/history.h"

#include <inttypes.h>

#define REPLACED "the engine was replaced, and spans at that moment may be missing or counted twice"

struct beginning {
	uint64_t time_ns;
	double whole[GP_MAX_EVENTS]; /* the whole run's totals, by the result's events */
};

struct gp_history {
	GHashTable *beginnings; /* by a gate's id */
	struct gp_tally *kept;	/* or NULL */
	GPtrArray *kept_keys;	/* char *, by the gates of `kept`: see key_of() */
	unsigned kept_by;
	uint64_t kept_ns;
};

struct gp_history *gp_history_new(void)
{
	struct gp_history *history = g_new0(struct gp_history, 1);

	history->beginnings = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	history->kept_keys = g_ptr_array_new_with_free_func(g_free);
	return history;
}

void gp_history_free(struct gp_history *history)
{
	g_hash_table_unref(history->beginnings);
	g_ptr_array_unref(history->kept_keys);
	gp_tally_free(history->kept);
	g_free(history);
}

void gp_history_begin_gates(struct gp_history *history, const struct gp_plan *plan,
			    const struct gp_result *now)
{
	struct beginning beginning = { now ? now->time_ns : 0 };

	for (unsigned i = 0; now && i < now->events->len; i++)
		if (gp_value_known(gp_row_at(now->whole, (int)i)))
			beginning.whole[i] = (double)gp_row_at(now->whole, (int)i)->total;
	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = plan->gates->pdata[i];

		if (!gate->removed &&
		    !g_hash_table_contains(history->beginnings, GSIZE_TO_POINTER(gate->id)))
			g_hash_table_insert(history->beginnings, GSIZE_TO_POINTER(gate->id),
					    g_memdup2(&beginning, sizeof(beginning)));
	}
}

/* What makes it the same gate in another plan. The matches of a glob share their id. */
static char *key_of(const struct gp_gate *gate)
{
	return gate->guard >= 0 || gate->removed
		       ? NULL
		       : g_strdup_printf("%" PRIu64 " %s", gate->id, gate->name);
}

void gp_history_keep_counts(struct gp_history *history, const struct gp_plan *plan,
			    struct gp_tally *tally, uint64_t elapsed_ns)
{
	gp_tally_free(history->kept);
	history->kept = tally;
	history->kept_by = plan->by;
	history->kept_ns += elapsed_ns;
	g_ptr_array_set_size(history->kept_keys, 0);
	for (unsigned i = 0; i < plan->gates->len; i++)
		g_ptr_array_add(history->kept_keys, key_of(plan->gates->pdata[i]));
}

static void add_row(struct gp_tally *tally, uint32_t gate, const struct gp_tally_row *kept)
{
	struct gp_tally_row *row = gp_tally_row(tally, gate, kept->keyed ? &kept->key : NULL);

	gp_tally_row_add(row, kept);
	for (unsigned event = 0; gate != GP_WHOLE && event < row->n_counts; event++)
		if (row->counts[event].counted && !row->counts[event].reason)
			row->counts[event].reason = REPLACED;
}

void gp_history_add_counts(const struct gp_history *history, const struct gp_plan *plan,
			   struct gp_tally *tally)
{
	g_autoptr(GHashTable) gates = NULL;

	if (!history->kept)
		return;
	gates = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	for (unsigned i = 0; i < plan->gates->len; i++) {
		char *key = key_of(plan->gates->pdata[i]);

		if (key)
			g_hash_table_insert(gates, key, GUINT_TO_POINTER(i));
	}
	for (unsigned i = 0; i < history->kept->rows->len; i++) {
		const struct gp_tally_row *row = history->kept->rows->pdata[i];
		const char *key =
			row->gate == GP_WHOLE ? NULL : history->kept_keys->pdata[row->gate];
		void *gate = GUINT_TO_POINTER(GP_WHOLE);

		if (row->keyed && plan->by != history->kept_by)
			continue;
		if (row->gate == GP_WHOLE ||
		    (key && g_hash_table_lookup_extended(gates, key, NULL, &gate)))
			add_row(tally, GPOINTER_TO_UINT(gate), row);
	}
	tally->overhead_ns += history->kept->overhead_ns;
	tally->switch_cost_ns += history->kept->switch_cost_ns;
	tally->target_cpu_ns += history->kept->target_cpu_ns;
}

void gp_history_date_rows(const struct gp_history *history, struct gp_result *result)
{
	result->time_ns += history->kept_ns;
	for (unsigned i = 0; i < result->gates->len; i++) {
		struct gp_row *row = result->gates->pdata[i];
		const struct beginning *beginning =
			g_hash_table_lookup(history->beginnings, GSIZE_TO_POINTER(row->gate_id));

		if (!beginning)
			continue;
		row->since_ns = beginning->time_ns;
		for (unsigned event = 0; event < row->n_values; event++)
			gp_row_slot(row, event)->whole_before = beginning->whole[event];
	}
}
