/* NOLINTBEGIN(misc-no-recursion): GP_DEEPEST_TREE bounds it */
#include "result/call_tree.h"

#include "pmu/soft.h"

#include <math.h>

/* Two builds of a program are compared by their functions, wherever each was run from. */
static const char *file_name(const char *object)
{
	const char *slash = object ? strrchr(object, '/') : NULL;

	return slash ? slash + 1 : object;
}

static guint hash_node(const void *pointer)
{
	const struct gp_call_node *node = pointer;

	return ((uintptr_t)node->parent * 31 + (uintptr_t)node->name) * 0x9e3779b97f4a7c15 >> 32;
}

/* With no object, a node that is looked for stands for one of any. */
static gboolean same_node(const void *left, const void *right)
{
	const struct gp_call_node *a = left, *b = right;

	return a->parent == b->parent && a->name == b->name && a->kind == b->kind &&
	       (!a->object || !b->object ||
		g_str_equal(file_name(a->object), file_name(b->object)));
}

static size_t node_bytes(const struct gp_call_tree *tree)
{
	return sizeof(struct gp_call_node) + tree->n_events * sizeof(struct gp_call_amount);
}

static void free_node(void *pointer)
{
	struct gp_call_node *node = pointer;

	g_ptr_array_unref(node->children);
	g_free(node);
}

static struct gp_call_node *node_new(struct gp_call_tree *tree, const struct gp_call_node *model)
{
	struct gp_call_node *node = g_malloc0(node_bytes(tree));

	*node = *model;
	node->tree = tree;
	node->children = g_ptr_array_new();
	g_hash_table_add(tree->nodes, node);
	return node;
}

struct gp_call_tree *gp_call_tree_new(const char *name, unsigned n_events)
{
	struct gp_call_tree *tree = g_new0(struct gp_call_tree, 1);

	tree->n_events = MAX(n_events, 1);
	tree->least_share = -1;
	tree->nodes = g_hash_table_new_full(hash_node, same_node, free_node, NULL);
	tree->root = node_new(tree, &(struct gp_call_node){ .name = g_intern_string(name) });
	return tree;
}

void gp_call_tree_free(struct gp_call_tree *tree)
{
	if (!tree)
		return;
	g_hash_table_unref(tree->nodes);
	g_free(tree);
}

static struct gp_call_node *find_child(const struct gp_call_node *parent, struct gp_call_key key)
{
	struct gp_call_node wanted = { NULL, (struct gp_call_node *)parent, key.name, key.object,
				       key.kind };

	return g_hash_table_lookup(parent->tree->nodes, &wanted);
}

struct gp_call_node *gp_call_node_child(struct gp_call_node *parent, struct gp_call_key key)
{
	struct gp_call_node *node = find_child(parent, key);

	if (node || parent->depth >= GP_DEEPEST_TREE)
		return node;
	node = node_new(parent->tree, &(struct gp_call_node){ NULL, parent, key.name, key.object,
							      key.kind, parent->depth + 1 });
	g_ptr_array_add(parent->children, node);
	return node;
}

struct gp_call_key gp_call_node_key(const struct gp_call_node *node)
{
	return (struct gp_call_key){ node->name, node->object, node->kind };
}

const struct gp_call_node *gp_call_node_twin(const struct gp_call_node *parent,
					     const struct gp_call_node *like)
{
	const struct gp_call_node *twin = find_child(parent, gp_call_node_key(like));

	if (!twin)
		twin = find_child(parent, (struct gp_call_key){ like->name, NULL, like->kind });
	/* One build may inline a call that another makes. */
	if (!twin && (like->kind == GP_CALLS_PLAIN || like->kind == GP_CALLS_INLINED))
		twin = find_child(parent, (struct gp_call_key){ like->name, NULL,
								like->kind == GP_CALLS_PLAIN
									? GP_CALLS_INLINED
									: GP_CALLS_PLAIN });
	return twin;
}

struct gp_call_key gp_folded_key(void)
{
	return (struct gp_call_key){ g_intern_static_string("[folded]"), NULL, GP_CALLS_FOLDED };
}

struct gp_call_key gp_left_out_key(void)
{
	return (struct gp_call_key){ g_intern_static_string("[left out by --budget]") };
}

const struct gp_call_node *gp_call_node_rest(const struct gp_call_node *parent)
{
	return find_child(parent, gp_folded_key());
}

static void tidy(struct gp_call_node *node)
{
	for (unsigned event = 0; event < node->tree->n_events; event++) {
		node->amounts[event].self = round(MAX(node->amounts[event].self, 0));
		node->amounts[event].self_error = round(node->amounts[event].self_error);
	}
	for (unsigned i = node->children->len; i-- > 0;) {
		struct gp_call_node *child = node->children->pdata[i];

		tidy(child);
		if (child->calls > 0 || child->children->len)
			continue;
		g_ptr_array_remove_index_fast(node->children, i);
		g_hash_table_remove(node->tree->nodes, child);
	}
}

void gp_call_tree_tidy(struct gp_call_tree *tree)
{
	tidy(tree->root);
}

static int longest_first(const void *left, const void *right)
{
	const struct gp_call_node *a = *(void *const *)left, *b = *(void *const *)right;
	double difference = b->amounts[0].total - a->amounts[0].total;

	return difference != 0 ? (difference > 0) - (difference < 0) : strcmp(a->name, b->name);
}

static void finish(struct gp_call_node *node)
{
	for (unsigned event = 0; event < node->tree->n_events; event++) {
		node->amounts[event].total = node->amounts[event].self;
		node->amounts[event].total_error = node->amounts[event].self_error;
	}
	for (unsigned i = 0; i < node->children->len; i++) {
		struct gp_call_node *child = node->children->pdata[i];

		finish(child);
		for (unsigned event = 0; event < node->tree->n_events; event++) {
			node->amounts[event].total += child->amounts[event].total;
			node->amounts[event].total_error += child->amounts[event].total_error;
		}
	}
	for (unsigned event = 0; event < node->tree->n_events; event++)
		if (node->amounts[event].measured_total_error > 0)
			node->amounts[event].total_error =
				node->amounts[event].measured_total_error;
	g_ptr_array_sort(node->children, longest_first);
}

void gp_call_tree_finish(struct gp_call_tree *tree)
{
	finish(tree->root);
}

static double total_error_of(const struct gp_call_amount *amount)
{
	return amount->measured_total_error > 0 ? amount->measured_total_error
						: amount->total_error;
}

static void add_amount(struct gp_call_amount *into, const struct gp_call_amount *from,
		       double factor)
{
	into->self += from->self * factor;
	into->self_error += from->self_error * factor;
	if (into->measured_total_error > 0 || from->measured_total_error > 0)
		into->measured_total_error = total_error_of(into) + total_error_of(from) * factor;
}

static void add_node(struct gp_call_node *into, const struct gp_call_node *from,
		     const struct gp_call_mapping *mappings)
{
	static const char partly[] = "some of the merged trees had it folded by --depth or --min";
	bool was_folded = gp_call_node_rest(into), is_folded = gp_call_node_rest(from);

	into->calls += from->calls;
	into->lost_probes |= from->lost_probes;
	into->folded = MAX(into->folded, from->folded);
	into->mark = into->mark ? into->mark : from->mark;
	into->object = into->object ? into->object : from->object;
	for (unsigned i = 0; i < from->tree->n_events; i++)
		if (mappings[i].event < into->tree->n_events)
			add_amount(&into->amounts[mappings[i].event], &from->amounts[i],
				   mappings[i].factor);
	for (unsigned i = 0; is_folded && i < into->children->len; i++) {
		struct gp_call_node *child = into->children->pdata[i];

		if (!find_child(from, gp_call_node_key(child)))
			child->mark = partly;
	}
	for (unsigned i = 0; i < from->children->len; i++) {
		const struct gp_call_node *theirs = from->children->pdata[i];
		bool is_new = !find_child(into, gp_call_node_key(theirs));
		struct gp_call_node *ours = gp_call_node_child(into, gp_call_node_key(theirs));

		if (is_new && was_folded)
			ours->mark = partly;
		add_node(ours, theirs, mappings);
	}
}

void gp_call_tree_add(struct gp_call_tree *into, const struct gp_call_tree *from,
		      const struct gp_call_mapping *mappings)
{
	if (from->followed_share > 0 &&
	    (into->followed_share <= 0 || from->followed_share < into->followed_share))
		into->followed_share = from->followed_share;
	add_node(into->root, from->root, mappings);
	gp_call_tree_finish(into);
}

struct gp_call_tree *gp_row_new_tree(const struct gp_row *row)
{
	return gp_call_tree_new((row->parent ?: row)->name, row->result->events->len);
}

void gp_row_add_tree(struct gp_row *into, const struct gp_row *from)
{
	g_autofree struct gp_call_mapping *mappings =
		g_new0(struct gp_call_mapping, from->tree->n_events);

	if (!into->tree) {
		into->tree = gp_row_new_tree(into);
		into->tree->depth = from->tree->depth;
		into->tree->least_share = from->tree->least_share;
	}
	for (unsigned i = 0; i < MIN(from->tree->n_events, from->result->events->len); i++)
		mappings[i] = (struct gp_call_mapping){
			gp_result_event_index(into->result,
					      gp_result_event_at(from->result, i)->name),
			1
		};
	gp_call_tree_add(into->tree, from->tree, mappings);
}

static void scale_event(struct gp_call_node *node, unsigned event, double factor, double doubt)
{
	struct gp_call_amount *amount = &node->amounts[event];

	amount->self *= factor;
	amount->self_error = amount->self_error * factor + amount->self * doubt;
	for (unsigned i = 0; i < node->children->len; i++)
		scale_event(node->children->pdata[i], event, factor, doubt);
}

void gp_call_tree_make_up(struct gp_call_tree *tree, unsigned event, double total, double error)
{
	struct gp_call_node *left_out = find_child(tree->root, gp_left_out_key());
	double seen = tree->root->amounts[event].total;

	if (left_out) {
		left_out->amounts[event].self += MAX(total - seen, 0);
		left_out->amounts[event].self_error += error;
	} else if (seen > 0) {
		scale_event(tree->root, event, total / seen, error / total);
	}
	gp_call_tree_finish(tree);
}

static void divide(struct gp_call_node *node, unsigned runs)
{
	node->calls /= runs;
	for (unsigned event = 0; event < node->tree->n_events; event++) {
		node->amounts[event].self /= runs;
		node->amounts[event].self_error /= runs;
		node->amounts[event].measured_total_error /= runs;
	}
	for (unsigned i = 0; i < node->children->len; i++)
		divide(node->children->pdata[i], runs);
}

void gp_call_tree_divide(struct gp_call_tree *tree, unsigned runs)
{
	divide(tree->root, runs);
	gp_call_tree_finish(tree);
}

bool gp_call_node_is_shown(const struct gp_call_node *node, double least_ns)
{
	return node->kind != GP_CALLS_FOLDED && node->amounts[0].total >= least_ns &&
	       (!node->tree->depth || node->depth <= node->tree->depth);
}

struct gp_call_node *gp_call_node_fold(const struct gp_call_node *parent, double least_ns)
{
	struct gp_call_node *rest = NULL;

	for (unsigned i = 0; i < parent->children->len; i++) {
		const struct gp_call_node *child = parent->children->pdata[i];

		if (gp_call_node_is_shown(child, least_ns))
			continue;
		if (!rest) {
			rest = g_malloc0(node_bytes(parent->tree));
			*rest = (struct gp_call_node){ parent->tree, child->parent,
						       gp_folded_key().name,
						       .kind = GP_CALLS_FOLDED,
						       .depth = child->depth };
		}
		rest->folded += child->kind == GP_CALLS_FOLDED ? child->folded : 1;
		rest->calls += child->calls;
		rest->mark = rest->mark ? rest->mark : child->mark;
		for (unsigned event = 0; event < parent->tree->n_events; event++) {
			struct gp_call_amount *sum = &rest->amounts[event];

			sum->self = sum->total += child->amounts[event].total;
			sum->self_error = sum->total_error += child->amounts[event].total_error;
		}
	}
	return rest;
}

/* A gate's value, with any mark but that for its own uncertainty. */
static struct gp_value certain_value(const struct gp_row *gate, unsigned event)
{
	struct gp_value value = *gp_row_at(gate, (int)event);

	value.uncertainty = 0;
	value.per_span = NULL;
	gp_value_judge_uncertainty(&value);
	return value;
}

bool gp_call_kind_has_self(enum gp_call_kind kind)
{
	return kind == GP_CALLS_PLAIN || kind == GP_CALLS_SYSTEM || kind == GP_CALLS_INLINED;
}

const char *gp_call_node_mark(const struct gp_row *gate, const struct gp_call_node *node)
{
	const char *of_time = certain_value(gate, 0).reason;

	if (node->mark || gate->mark)
		return node->mark ? node->mark : gate->mark;
	if (gate->tree->root->calls + 0.5 < gate->spans)
		return "some of the gate's spans have no tree";
	return g_strcmp0(of_time, GP_SOFT_SLOWED) ? of_time : NULL;
}

struct gp_value gp_call_node_value(const struct gp_row *gate, const struct gp_call_node *node,
				   unsigned event, bool self)
{
	struct gp_value value = certain_value(gate, event);
	const char *mark = gp_call_node_mark(gate, node);

	if (event >= node->tree->n_events)
		return (struct gp_value){ .standing = GP_ABSENT };
	if (!gp_value_known(&value))
		return value;
	value.total = self ? node->amounts[event].self : node->amounts[event].total;
	value.uncertainty =
		self ? node->amounts[event].self_error : node->amounts[event].total_error;
	if (node->kind == GP_CALLS_UNCOUNTED)
		mark = "a function that was not seen to start has its own part in its caller's";
	else if (node->kind == GP_CALLS_RECURSIVE)
		mark = "deep recursion is folded: all but its calls count for the same function "
		       "further up";
	if (mark) {
		value.standing = GP_ESTIMATED;
		value.reason = mark;
	}
	gp_value_judge_uncertainty(&value);
	return value;
}

bool gp_result_has_trees(const struct gp_result *result)
{
	for (unsigned i = 0; i < result->gates->len; i++)
		if (gp_result_gate(result, i)->tree)
			return true;
	return false;
}
/* NOLINTEND(misc-no-recursion) */
