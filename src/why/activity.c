#include "why/activity.h"

#include <fnmatch.h>

const char *const gp_state_names[] = { "running",   "faulting", "interrupted",
				       "preempted", "blocked",	"queued" };

/* What a parent has under one key. */
struct edge {
	const void *parent, *key;
	void *child;
};

struct gp_activities {
	GPtrArray *roots, *all;
	GHashTable *places, *nodes; /* struct edge, by frame and by function */
	GPtrArray *touched;	    /* by the span that is being added */
	GStringChunk *strings;
};

static unsigned edge_hash(const void *data)
{
	const struct edge *edge = data;

	return (GPOINTER_TO_SIZE(edge->parent) * 31 + GPOINTER_TO_SIZE(edge->key)) >> 4;
}

static gboolean edge_equal(const void *left, const void *right)
{
	const struct edge *a = left, *b = right;

	return a->parent == b->parent && a->key == b->key;
}

static struct edge *edge_to(GHashTable *edges, const void *parent, const void *key)
{
	struct edge wanted = { parent, key }, *edge = g_hash_table_lookup(edges, &wanted);

	if (!edge) {
		edge = g_memdup2(&wanted, sizeof(wanted));
		g_hash_table_add(edges, edge);
	}
	return edge;
}

static void free_place(void *edge)
{
	g_free(((struct edge *)edge)->child);
	g_free(edge);
}

static void free_activity(void *activity)
{
	g_ptr_array_unref(((struct gp_activity *)activity)->children);
	g_free(activity);
}

struct gp_activities *gp_activities_new(void)
{
	struct gp_activities *tree = g_new(struct gp_activities, 1);

	*tree = (struct gp_activities){
		.roots = g_ptr_array_new(),
		.all = g_ptr_array_new_with_free_func(free_activity),
		.places = g_hash_table_new_full(edge_hash, edge_equal, free_place, NULL),
		.nodes = g_hash_table_new_full(edge_hash, edge_equal, g_free, NULL),
		.touched = g_ptr_array_new(),
		.strings = g_string_chunk_new(1024),
	};
	return tree;
}

void gp_activities_free(struct gp_activities *tree)
{
	g_ptr_array_unref(tree->roots);
	g_ptr_array_unref(tree->all);
	g_hash_table_unref(tree->places);
	g_hash_table_unref(tree->nodes);
	g_ptr_array_unref(tree->touched);
	g_string_chunk_free(tree->strings);
	g_free(tree);
}

const GPtrArray *gp_activities_roots(const struct gp_activities *tree)
{
	return tree->roots;
}

static struct gp_activity *add_activity(struct gp_activities *tree, struct gp_activity model)
{
	struct gp_activity *activity = g_memdup2(&model, sizeof(model));

	activity->children = g_ptr_array_new();
	g_ptr_array_add(tree->all, activity);
	g_ptr_array_add(model.parent ? model.parent->children : tree->roots, activity);
	return activity;
}

static const struct gp_place *place_under(struct gp_activities *tree, const struct gp_place *parent,
					  const struct gp_frame *frame)
{
	struct edge *place = edge_to(tree->places, parent, frame), *node;
	struct gp_activity *outer = parent->activity;

	if (place->child)
		return place->child;
	node = edge_to(tree->nodes, outer, frame->function);
	if (!node->child)
		node->child = add_activity(tree, (struct gp_activity){ outer, NULL, outer->state,
								       outer->what, frame->function,
								       .line = frame });
	place->child = g_memdup2(&(struct gp_place){ parent, frame, node->child }, sizeof(*parent));
	return place->child;
}

const struct gp_place *gp_activities_place(struct gp_activities *tree, enum gp_state state,
					   const char *what, const struct gp_frame *const *frames,
					   size_t n_frames)
{
	const char *kept = g_string_chunk_insert_const(tree->strings, what);
	struct edge *root = edge_to(tree->places, gp_state_names[state], kept);
	const struct gp_place *place;

	if (!root->child) {
		struct gp_activity model = { .state = state, .what = kept };

		root->child = g_memdup2(&(struct gp_place){ .activity = add_activity(tree, model) },
					sizeof(*place));
	}
	for (place = root->child; n_frames > 0; n_frames--)
		place = place_under(tree, place, frames[n_frames - 1]);
	return place;
}

/* A running majority vote, which needs no count for each line. */
static void vote(struct gp_activity *activity, const struct gp_frame *frame, double ns)
{
	bool agrees = activity->line->line == frame->line;

	activity->votes += agrees ? ns : -ns;
	if (activity->votes < 0) {
		activity->line = frame;
		activity->votes = -activity->votes;
	}
}

void gp_activities_add(struct gp_activities *tree, enum gp_side side, const struct gp_place *place,
		       double ns)
{
	for (; place; place = place->parent) {
		struct gp_activity *activity = place->activity;

		if (!activity->span_pieces++)
			g_ptr_array_add(tree->touched, activity);
		activity->span_ns += ns;
		activity->span_squares += ns * ns;
		if (side == GP_SLOW && place->frame)
			vote(activity, place->frame, ns);
	}
}

void gp_activities_end_span(struct gp_activities *tree, enum gp_side side)
{
	for (unsigned i = 0; i < tree->touched->len; i++) {
		struct gp_activity *activity = tree->touched->pdata[i];
		struct gp_spent *spent = &activity->spent[side];
		double ns = activity->span_ns;

		spent->ns += ns;
		spent->squares += ns * ns;
		spent->spans++;
		spent->pieces += activity->span_pieces;
		if (side == GP_SLOW && activity->parent) {
			activity->pairs += ns * activity->parent->span_ns - activity->span_squares;
			activity->pairs_here += ns * ns - activity->span_squares;
		}
	}
	for (unsigned i = 0; i < tree->touched->len; i++) {
		struct gp_activity *activity = tree->touched->pdata[i];

		activity->span_ns = activity->span_squares = 0;
		activity->span_pieces = 0;
	}
	g_ptr_array_set_size(tree->touched, 0);
}

bool gp_activity_is_within(const struct gp_activity *activity, const struct gp_activity *outer)
{
	while (activity && activity != outer)
		activity = activity->parent;
	return activity;
}

bool gp_is_system_function(const struct gp_frame_function *function)
{
	const char *slash = strrchr(function->object, '/'), *name = slash ? slash + 1 : "";

	return g_str_equal(function->object, "[vdso]") ||
	       (name[0] == 'l' && fnmatch("@(libc|libpthread|ld)[.-]*", name, FNM_EXTMATCH) == 0);
}

bool gp_goes_by_address(const struct gp_frame_function *function)
{
	return !function->known && !function->kernel && function->address && function->file;
}

const char *gp_why_function_name(const struct gp_frame_function *function)
{
	const char *slash = strrchr(function->object, '/');
	const char *object = slash ? slash + 1 : function->object;
	g_autofree char *point = NULL;

	if (!gp_goes_by_address(function))
		return function->known ? function->name : object;
	point = g_strdup_printf("%s:0x%" G_GINT64_MODIFIER "x", object, function->address);
	return g_intern_string(point);
}
