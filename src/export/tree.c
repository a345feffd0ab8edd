#include "export/tree.h"

#include "result/call_tree.h"

struct growth {
	struct gp_tree *tree;
	const struct gp_stacks *stacks;
	unsigned side, event;
	bool with_off_cpu;
};

static guint hash_node(const void *data)
{
	const struct gp_stack_node *node = data;

	return g_direct_hash(node->parent) * 31 + g_direct_hash(node->name);
}

static gboolean nodes_equal(const void *left, const void *right)
{
	const struct gp_stack_node *a = left;
	const struct gp_stack_node *b = right;

	return a->parent == b->parent && a->name == b->name;
}

static void node_free(void *node)
{
	g_clear_pointer(&((struct gp_stack_node *)node)->children, g_ptr_array_unref);
	g_free(node);
}

static struct gp_stack_node *child_named(struct gp_tree *tree, struct gp_stack_node *parent,
					 const char *name, enum gp_node_kind kind)
{
	struct gp_stack_node key = { g_string_chunk_insert_const(tree->names, name), parent,
				     .kind = kind };
	struct gp_stack_node *node = g_hash_table_lookup(tree->nodes, &key);

	if (node)
		return node;
	node = g_memdup2(&key, sizeof(key));
	g_hash_table_add(tree->nodes, node);
	if (!parent->children)
		parent->children = g_ptr_array_new();
	g_ptr_array_add(parent->children, node);
	return node;
}

static void add_weight(struct gp_weight *sum, struct gp_weight weight)
{
	sum->samples += weight.samples;
	sum->period += weight.period;
}

static void add_stack(void *context, const struct gp_weighed_stack *stack)
{
	const struct growth *growth = context;
	bool off_cpu = gp_stacks_event(growth->stacks, stack->event)->off_cpu;
	struct gp_stack_node *node = &growth->tree->root;

	if (stack->event != growth->event && !(off_cpu && growth->with_off_cpu))
		return;
	for (size_t depth = 0; depth < MIN(stack->n_frames, GP_TREE_DEPTH); depth++) {
		const struct gp_frame *frame = stack->frames[stack->n_frames - 1 - depth];
		g_autofree char *name = gp_stack_frame_name(frame);

		node = child_named(growth->tree, node, name,
				   frame->function->kernel  ? GP_NODE_KERNEL
				   : frame->function->known ? GP_NODE_USER
							    : GP_NODE_UNNAMED);
	}
	if (off_cpu)
		node = child_named(growth->tree, node, "[off CPU]", GP_NODE_OFF_CPU);
	growth->tree->has_off_cpu |= off_cpu;
	add_weight(&node->self[growth->side], stack->weight);
	for (; node; node = node->parent)
		add_weight(&node->total[growth->side], stack->weight);
}

static struct gp_error *grow(struct gp_tree *tree, const struct gp_export_job *job, unsigned side)
{
	const char *path = side == GP_TREE_NEW ? job->options->input : job->options->baseline;
	g_autoptr(gp_stacks) stacks = NULL;
	struct growth growth = { tree, .side = side };
	const struct gp_stack_event *event;

	GP_TRY(gp_export_load(job, path, &stacks));
	GP_TRY(gp_stacks_find_event(stacks, tree->event ? tree->event : job->options->event,
				    &growth.event));
	event = gp_stacks_event(stacks, growth.event);
	if (side == GP_TREE_NEW) {
		tree->event = g_strdup(event->name);
		tree->unit = g_strdup(event->unit);
		tree->command = g_strdup(stacks->command);
		tree->of_spans = stacks->result;
		tree->of_calls = stacks->result && gp_result_has_trees(stacks->result);
	}
	/* Time on and off the CPU add up to the spans. */
	growth.with_off_cpu = !job->options->event && g_str_equal(event->unit, "ns");
	growth.stacks = stacks;
	gp_stacks_visit(stacks, add_stack, &growth);
	for (unsigned i = 0; i < stacks->warnings->len; i++)
		g_ptr_array_add(tree->warnings, g_strdup(stacks->warnings->pdata[i]));
	return NULL;
}

static int compare_names(const void *left, const void *right)
{
	return strcmp((*(struct gp_stack_node *const *)left)->name,
		      (*(struct gp_stack_node *const *)right)->name);
}

static void sort_children(void *node, void *unused, void *context)
{
	if (((struct gp_stack_node *)node)->children)
		g_ptr_array_sort(((struct gp_stack_node *)node)->children, compare_names);
}

struct gp_error *gp_tree_build(const struct gp_export_job *job, struct gp_tree **out)
{
	g_autoptr(gp_tree) tree = g_new0(struct gp_tree, 1);

	tree->root.name = "all";
	tree->root.kind = GP_NODE_UNNAMED;
	tree->nodes = g_hash_table_new_full(hash_node, nodes_equal, node_free, NULL);
	tree->names = g_string_chunk_new(65536);
	tree->warnings = g_ptr_array_new_with_free_func(g_free);
	GP_TRY(grow(tree, job, GP_TREE_NEW));
	if (job->options->baseline)
		GP_TRY(grow(tree, job, GP_TREE_OLD));
	g_hash_table_foreach(tree->nodes, sort_children, NULL);
	sort_children(&tree->root, NULL, NULL);
	*out = g_steal_pointer(&tree);
	return NULL;
}

void gp_tree_free(struct gp_tree *tree)
{
	if (!tree)
		return;
	g_clear_pointer(&tree->root.children, g_ptr_array_unref);
	g_hash_table_unref(tree->nodes);
	g_string_chunk_free(tree->names);
	g_ptr_array_unref(tree->warnings);
	g_free(tree->event);
	g_free(tree->unit);
	g_free(tree->command);
	g_free(tree);
}
