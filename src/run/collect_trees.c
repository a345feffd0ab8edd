#include "run/collect_trees.h"

#include "pmu/soft.h"

/*
 * The tree knows more of its gate's values than the spans do: all that following adds to their
 * uncertainty, and what a span had come to when gateprof left it open, as it does the whole
 * program.
 */
static void take_values_from_tree(struct gp_row *row)
{
	for (unsigned event = 0; event < row->tree->n_events; event++) {
		const struct gp_call_amount *root = &row->tree->root->amounts[event];
		struct gp_value *value;

		if (!gp_value_known(gp_row_at(row, (int)event)))
			continue;
		value = gp_row_slot(row, event);
		if (row->spans <= 0 && row->unclosed > 0 && root->total > value->total) {
			value->raw += (root->total - value->total) * value->coverage /
				      gp_result_event_at(row->result, event)->scale;
			value->total = root->total;
		}
		value->uncertainty = MAX(value->uncertainty, root->total_error);
		gp_value_judge_uncertainty(value);
	}
}

static bool is_soft(const struct gp_plan *plan, unsigned event)
{
	return gp_event_soft_index(plan->events->pdata[event]) >= 0;
}

void gp_collect_tree(struct gp_row *row, const struct gp_plan *plan, const unsigned *indexes,
		     const struct gp_call_tree *counted)
{
	struct gp_call_mapping mappings[GP_MAX_EVENTS];

	for (unsigned i = 0; i < counted->n_events; i++) {
		const struct gp_value *value = gp_row_at(row, (int)indexes[i]);

		mappings[i] = (struct gp_call_mapping){ indexes[i] };
		if (gp_value_known(value))
			mappings[i].factor = gp_result_event_at(row->result, indexes[i])->scale /
					     (is_soft(plan, i) ? 1 : value->coverage);
		/* An event that was given twice counts once. */
		for (unsigned earlier = 0; earlier < i; earlier++)
			if (indexes[earlier] == indexes[i] && mappings[earlier].factor > 0)
				mappings[i].factor = 0;
	}
	row->tree = row->tree ?: gp_row_new_tree(row);
	gp_call_tree_add(row->tree, counted, mappings);
	for (unsigned i = 0; i < counted->n_events; i++) {
		const struct gp_value *value = gp_row_at(row, (int)indexes[i]);

		if (is_soft(plan, i) && gp_value_known(value) && value->coverage < 1)
			gp_call_tree_make_up(row->tree, indexes[i], (double)value->total,
					     value->uncertainty);
	}
	take_values_from_tree(row);
	row->tree->depth = plan->spec->depth;
	row->tree->least_share = plan->spec->least_share;
}

const char *gp_tree_arguments(const struct gp_plan *plan)
{
	g_autoptr(gp_spec) spec = NULL;
	g_autofree char *text = NULL;

	if (plan->spec->purpose != GP_FOR_STAT || !gp_events_find_soft(plan->events))
		return NULL;
	for (size_t i = 0; i < gp_spec_gate_count(plan->spec); i++)
		if (gp_spec_gate_get(plan->spec, i, "key"))
			return NULL;
	spec = gp_spec_copy(plan->spec, GP_FOR_TREE);
	gp_spec_unset(spec, "json");
	gp_spec_unset(spec, "output");
	text = gp_spec_command_line(spec);
	return g_intern_string(text);
}
