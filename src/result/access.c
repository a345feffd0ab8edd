/* The public face of the result model. */
#include "result/result.h"

#include "result/call_tree.h"

#include <gateprof/tree.h>
#include <math.h>

const struct gp_quantile gp_quantiles[GP_QUANTILES] = {
	{ "min", 0 },	 { "p50", 0.5 },	  { "p90", 0.9 },
	{ "p99", 0.99 }, { "p999", 0.999, 1000 }, { "max", 1 },
};

/* Fills as much of a size-carrying struct as its caller was compiled to know. */
static void fill_info(void *info, const void *full, size_t full_size)
{
	size_t size = MIN(*(size_t *)info, full_size);

	if (size > sizeof(size_t))
		memcpy((size_t *)info + 1, (const size_t *)full + 1, size - sizeof(size_t));
}

void gp_result_describe(const struct gp_result *result, struct gp_result_info *info)
{
	struct gp_result_info full = {
		.engine = result->engine,
		.exited = result->exited,
		.exit_status = result->exit_status,
		.events = result->events->len,
		.gates = result->gates->len,
		.runs = result->runs->len,
		.time_ns = result->time_ns,
	};

	fill_info(info, &full, sizeof(full));
}

static const void *item(const GPtrArray *array, size_t index)
{
	return index < array->len ? array->pdata[index] : NULL;
}

const char *gp_result_event(const struct gp_result *result, size_t index)
{
	return index < result->events->len ? gp_result_event_at(result, index)->name : NULL;
}

const struct gp_row *gp_result_gate(const struct gp_result *result, size_t index)
{
	return item(result->gates, index);
}

const struct gp_row *gp_result_find_gate(const struct gp_result *result, const char *name)
{
	return g_hash_table_lookup(result->gates_by_name, name);
}

const struct gp_row *gp_result_whole(const struct gp_result *result)
{
	return result->whole;
}

const struct gp_row *gp_row_part(const struct gp_row *row, size_t index)
{
	return item(row->parts, index);
}

const char *gp_row_note(const struct gp_row *row, size_t index)
{
	return item(row->notes, index);
}

const char *gp_row_key(const struct gp_row *row, const char *key)
{
	for (unsigned i = 0; i < row->key->len; i++)
		if (g_str_equal(gp_label_at(row->key, i)->name, key))
			return gp_label_at(row->key, i)->text;
	return g_str_equal(key, "comm") ? row->comm : NULL;
}

void gp_row_describe(const struct gp_row *row, struct gp_row_info *info)
{
	struct gp_row_info full = {
		.name = row->name,
		.spans = row->spans,
		.unclosed = row->unclosed,
		.missed = row->missed,
		.rejected = row->rejected,
		.undelivered = row->undelivered,
		.missing = row->missing,
		.spans_reason = row->mark,
		.gate_id = row->gate_id,
		.since_ns = (row->parent ? row->parent : row)->since_ns,
	};

	fill_info(info, &full, sizeof(full));
}

bool gp_row_value(const struct gp_row *row, const char *event, struct gp_value_info *info)
{
	int index = gp_result_event_index(row->result, event);
	const struct gp_value *value = gp_row_at(row, index);
	bool known = gp_value_known(value);
	double scale = index < 0 ? 1 : gp_result_event_at(row->result, index)->scale;
	struct gp_value_info full = {
		.standing = value->standing,
		.reason = value->reason,
		.unit = index < 0 ? "" : gp_result_event_at(row->result, index)->unit,
		.covers = index < 0 ? NULL : gp_row_covers(row, index),
		.total = known ? (double)value->total : NAN,
		.coverage = known ? value->coverage : NAN,
		.share = gp_row_share(row, index),
		.probe_cost = known ? value->cost * scale : NAN,
		.min = gp_row_quantile(row, index, 0),
		.p50 = gp_row_quantile(row, index, 0.5),
		.p90 = gp_row_quantile(row, index, 0.9),
		.p99 = gp_row_quantile(row, index, 0.99),
		.max = gp_row_quantile(row, index, 1),
		.mean = NAN,
		.p999 = gp_row_quantile(row, index, 0.999),
		.uncertainty = known ? value->uncertainty : NAN,
	};

	if (known && value->per_span)
		full.mean = (double)(gp_histogram_sum(value->per_span) / value->per_span->count) *
			    scale;
	fill_info(info, &full, sizeof(full));
	return known;
}

bool gp_row_derived(const struct gp_row *row, size_t index, struct gp_derived_info *info)
{
	g_autoptr(GArray) all = gp_row_derive(row);

	if (index >= all->len)
		return false;
	fill_info(info, &g_array_index(all, struct gp_derived_info, index),
		  sizeof(struct gp_derived_info));
	return true;
}

const struct gp_call_node *gp_row_tree(const struct gp_row *gate)
{
	return gate->tree ? gate->tree->root : NULL;
}

const struct gp_call_node *gp_node_callee(const struct gp_call_node *node, size_t index)
{
	return item(node->children, index);
}

void gp_node_describe(const struct gp_row *gate, const struct gp_call_node *node, const char *event,
		      struct gp_node_info *info)
{
	unsigned index = (unsigned)gp_result_event_index(gate->result, event);
	struct gp_value total = gp_call_node_value(gate, node, index, false);
	struct gp_value self = gp_call_node_value(gate, node, index, true);
	bool has_self = gp_value_known(&self) && gp_call_kind_has_self(node->kind);
	struct gp_node_info full = {
		.name = node->name,
		.object = node->object,
		.depth = node->depth,
		.calls = node->kind == GP_CALLS_UNCOUNTED ? NAN : node->calls,
		.calls_reason = gp_call_node_mark(gate, node),
		.total = gp_value_known(&total) ? (double)total.total : NAN,
		.self = has_self ? (double)self.total : NAN,
		.total_reason = total.reason,
		.self_reason = self.reason,
	};

	fill_info(info, &full, sizeof(full));
}
