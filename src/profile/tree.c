/*
 * The call tree by function. The profile's own tree is by instruction, so one branch here is a
 * set of nodes there. Only branches that are heavy enough to show are ever split further.
 */
#include "profile/profile.h"

struct tree {
	const struct gp_profile *profile;
	struct gp_profile_view *view;
	struct gp_weight *totals; /* by node */
	uint32_t *first_child, *next_sibling;
	uint64_t least_period;
};

struct branch {
	struct gp_profile_row row;
	GArray *nodes;
};

static int by_falling_total(const void *a, const void *b)
{
	uint64_t left = ((const struct branch *)a)->row.total.period;
	uint64_t right = ((const struct branch *)b)->row.total.period;

	return (left < right) - (left > right);
}

/* Adds a node and its later siblings, each to the branch of its function. */
static void sort_into(const struct tree *tree, uint32_t node, struct gp_keyset *functions,
		      GArray *branches)
{
	for (; node != GP_NO_NODE; node = tree->next_sibling[node]) {
		const struct gp_frame *frame = gp_node_frame(tree->profile, node);
		uint32_t number =
			gp_keyset_add_pair(functions, frame->function->id, frame->inlined);
		struct branch *branch;

		if (number == branches->len) {
			struct branch added = { gp_profile_row_for(frame),
						g_array_new(FALSE, FALSE, sizeof(node)) };

			g_array_append_val(branches, added);
		}
		branch = &g_array_index(branches, struct branch, number);
		g_array_append_val(branch->nodes, node);
		gp_weight_add(&branch->row.total, tree->totals[node]);
	}
}

/* Pushes the branches under `parent`, lightest first, and takes their weight off its own. */
static void split(const struct tree *tree, struct branch *parent, GArray *pending)
{
	g_autoptr(GArray) branches = g_array_new(FALSE, FALSE, sizeof(struct branch));
	struct gp_keyset functions = gp_keyset(sizeof(uint64_t));

	for (size_t i = 0; i < parent->nodes->len; i++)
		sort_into(tree, tree->first_child[g_array_index(parent->nodes, uint32_t, i)],
			  &functions, branches);
	gp_keyset_clear(&functions);
	g_array_unref(parent->nodes);
	g_array_sort(branches, by_falling_total);
	parent->row.self = parent->row.total;
	for (size_t i = branches->len; i-- > 0;) {
		struct branch *branch = &g_array_index(branches, struct branch, i);

		parent->row.self.samples -= branch->row.total.samples;
		parent->row.self.period -= branch->row.total.period;
		branch->row.depth = parent->row.frame ? parent->row.depth + 1 : 0;
		if (branch->row.total.period >= tree->least_period)
			g_array_append_val(pending, *branch);
		else
			g_array_unref(branch->nodes);
	}
}

/* The root is one more node, after the last. */
static void weigh(struct tree *tree, const struct gp_profile_query *query, uint32_t root)
{
	for (struct gp_cell_walk walk = gp_cell_walk(tree->profile, query); gp_cell_next(&walk);)
		gp_weight_add(&tree->totals[walk.node], walk.cell->weight);
	memset(tree->first_child, 0xff, ((size_t)root + 1) * sizeof(uint32_t));
	for (uint32_t node = root; node-- > 0;) {
		uint32_t parent = MIN(gp_node_parent(tree->profile, node), root);

		if (tree->totals[node].samples == 0)
			continue;
		gp_weight_add(&tree->totals[parent], tree->totals[node]);
		tree->next_sibling[node] = tree->first_child[parent];
		tree->first_child[parent] = node;
	}
}

struct gp_profile_view *gp_profile_tree(const struct gp_profile *profile,
					const struct gp_profile_query *query, double least)
{
	uint32_t root = profile->nodes.count;
	g_autofree struct gp_weight *totals = g_new0(struct gp_weight, (size_t)root + 1);
	g_autofree uint32_t *links = g_new(uint32_t, 2 * ((size_t)root + 1));
	g_autoptr(GArray) pending = g_array_new(FALSE, FALSE, sizeof(struct branch));
	struct tree tree = { profile, gp_profile_view_new(), totals, links, links + root + 1 };
	struct branch branch = { .nodes = g_array_new(FALSE, FALSE, sizeof(root)) };

	weigh(&tree, query, root);
	tree.view->total = totals[root];
	tree.least_period =
		least < 1 ? (uint64_t)(MAX(least, 0) * (double)(totals[root].period & INT64_MAX))
			  : totals[root].period;
	g_array_append_val(branch.nodes, root);
	split(&tree, &branch, pending);
	while (pending->len > 0) {
		branch = g_array_index(pending, struct branch, pending->len - 1);
		g_array_set_size(pending, pending->len - 1);
		split(&tree, &branch, pending);
		g_array_append_val(tree.view->rows, branch.row);
	}
	return tree.view;
}
