/* Comparing two trees of calls, node by node. */
#include "diff/diff.h"

#include "base/array.h"
#include "pmu/soft.h"
#include "result/call_tree.h"

#include <math.h>

struct comparison {
	struct gp_diff *diff;
	const struct gp_row *gates[2]; /* the old and the new */
	GString *path;
};

/* Calls are counted exactly. A path that one tree lacks had none there. */
static void compare_calls(const struct comparison *comparison,
			  const struct gp_call_node *const nodes[2], struct gp_change change)
{
	change.old_value = nodes[0] ? nodes[0]->calls : 0;
	change.new_value = nodes[1] ? nodes[1]->calls : 0;
	change.low = change.high = change.new_value - change.old_value;
	change.verdict = change.low > 0	  ? GP_VERDICT_MORE
			 : change.low < 0 ? GP_VERDICT_LESS
					  : GP_VERDICT_SAME;
	for (int side = 0; side < 2; side++)
		if (nodes[side] && !change.reason)
			change.reason = gp_call_node_mark(comparison->gates[side], nodes[side]);
	gp_diff_add(comparison->diff, &change);
}

static void compare_event(const struct comparison *comparison,
			  const struct gp_call_node *const nodes[2], struct gp_change change)
{
	double totals[2] = { 0 }, error = 0;

	for (int side = 0; side < 2; side++) {
		const struct gp_row *gate = comparison->gates[side];
		int event = gp_result_event_index(gate->result, change.event);
		struct gp_value value = gp_call_node_value(
			gate, nodes[side] ? nodes[side] : gate->tree->root, event, false);

		if (!gp_value_known(&value) ||
		    !g_strcmp0(gp_row_at(gate, event)->reason, GP_SOFT_SLOWED) ||
		    gp_result_event_at(gate->result, event)->unit != change.unit)
			return;
		if (!nodes[side])
			continue;
		totals[side] = (double)value.total;
		error += value.uncertainty;
		change.reason = change.reason ? change.reason : value.reason;
	}
	gp_compare_parts(comparison->gates[0], comparison->gates[1], totals, error,
			 comparison->diff->options.drift, &change);
	gp_diff_add(comparison->diff, &change);
}

static void compare_pair(const struct comparison *comparison,
			 const struct gp_call_node *const nodes[2])
{
	const struct gp_row *gate = comparison->gates[1];
	struct gp_change change = gp_change_unknown(gate->name, "calls", "");

	change.detail = gp_diff_keep(comparison->diff, comparison->path->str);
	gp_diff_begin_section(comparison->diff, change.detail,
			      !nodes[0]	  ? "only in the new tree"
			      : !nodes[1] ? "only in the old tree"
					  : "per span");
	gp_diff_section(comparison->diff, comparison->diff->sections->len - 1)->is_path = true;
	if ((nodes[0] ? nodes[0] : nodes[1])->kind != GP_CALLS_UNCOUNTED)
		compare_calls(comparison, nodes, change);
	for (unsigned i = 0; i < gate->result->events->len; i++) {
		change.event = gp_result_event_at(gate->result, i)->name;
		change.unit = gp_result_event_at(gate->result, i)->unit;
		compare_event(comparison, nodes, change);
	}
}

/* Either parent may be NULL. */
/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static void compare_children(const struct comparison *comparison,
			     const struct gp_call_node *const parents[2])
{
	size_t length = comparison->path->len;

	for (int side = 1; side >= 0; side--) {
		for (unsigned i = 0; parents[side] && i < parents[side]->children->len; i++) {
			const struct gp_call_node *other = parents[!side], *nodes[2];

			nodes[side] = parents[side]->children->pdata[i];
			nodes[!side] = other ? gp_call_node_twin(other, nodes[side]) : NULL;
			/* What the other tree has folded cannot be told from what it lacks. */
			if (nodes[side]->kind == GP_CALLS_FOLDED || (!side && nodes[1]) ||
			    (other && !nodes[!side] && gp_call_node_rest(other)))
				continue;
			g_string_append_printf(comparison->path, " > %s", nodes[side]->name);
			compare_pair(comparison, nodes);
			compare_children(comparison, nodes);
			g_string_truncate(comparison->path, length);
		}
	}
}

void gp_diff_call_trees(struct gp_diff *diff, const struct gp_row *old, const struct gp_row *new)
{
	g_autoptr(GString) path = g_string_new(new->name);
	const struct comparison comparison = { diff, { old, new }, path };
	const struct gp_call_node *roots[] = { old->tree->root, new->tree->root };

	compare_children(&comparison, roots);
}

struct ranked_path {
	struct gp_section *section;
	double weight;
};

static double size_of(const struct gp_change *change)
{
	return fabs(change->new_value - change->old_value);
}

/* Its largest real change, as a share of the largest of that event. A failure outweighs any. */
static double weight_of(const struct gp_diff *diff, const struct gp_section *section,
			GHashTable *largest)
{
	double weight = 0;

	for (unsigned i = section->first; i < section->first + section->count; i++) {
		const struct gp_change *change = gp_diff_at(diff, i);
		const struct gp_change *most = g_hash_table_lookup(largest, change->event);

		if (change->verdict > GP_VERDICT_SAME && size_of(change) > 0)
			weight = MAX(weight, change->failed + size_of(change) / size_of(most));
	}
	return weight;
}

static int heaviest_first(const void *left, const void *right)
{
	return GP_COMPARE(((const struct ranked_path *)right)->weight,
			  ((const struct ranked_path *)left)->weight);
}

static int in_order(const void *left, const void *right)
{
	return GP_COMPARE(*(struct gp_section *const *)left, *(struct gp_section *const *)right);
}

GPtrArray *gp_diff_sections_to_show(const struct gp_diff *diff, unsigned most_paths,
				    char **left_out)
{
	g_autoptr(GHashTable) largest = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GArray) paths = GP_ARRAY_OF(struct ranked_path);
	GPtrArray *shown = g_ptr_array_new();

	GP_EACH(struct gp_change, change, diff->changes) {
		const struct gp_change *most = g_hash_table_lookup(largest, change->event);

		if (change->verdict > GP_VERDICT_SAME && (!most || size_of(change) > size_of(most)))
			g_hash_table_insert(largest, (void *)change->event, change);
	}
	GP_EACH(struct gp_section, section, diff->sections) {
		struct ranked_path path = { section };

		if (!section->is_path)
			g_ptr_array_add(shown, section);
		else if ((path.weight = weight_of(diff, section, largest)) > 0)
			g_array_append_val(paths, path);
	}
	g_array_sort(paths, heaviest_first);
	for (unsigned i = 0; i < MIN(paths->len, most_paths); i++)
		g_ptr_array_add(shown, g_array_index(paths, struct ranked_path, i).section);
	g_ptr_array_sort(shown, in_order);
	if (paths->len > most_paths)
		*left_out =
			g_strdup_printf("%u more of the trees' paths changed, which --json lists",
					paths->len - most_paths);
	return shown;
}
