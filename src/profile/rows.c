/* Tables of a profile: by any keys, by caller, by callee and by instruction. */
#include "profile/profile.h"

#define CODE_KEYS (GP_KEY_FUNCTION | GP_KEY_OBJECT | GP_KEY_LINE | GP_KEY_ADDRESS)

/* What the keys name of a frame. */
struct code {
	const void *function, *object, *file;
	uint64_t line, address;
};

/* What they name of the rest. */
struct group {
	struct gp_labels labels;
	uint64_t gate;
};

struct table {
	struct gp_cell_walk walk;
	struct gp_profile_view *view;
	struct gp_keyset codes, groups, rows;
	uint32_t *code_by_frame; /* + 1, or 0 until it is needed */
	GArray *last_cell; /* by row: the last that added to its total, as recursion must not */
	uint32_t group;	   /* of the cell at hand */
};

struct gp_profile_view *gp_profile_view_new(void)
{
	struct gp_profile_view *view = g_new0(struct gp_profile_view, 1);

	view->rows = g_array_new(FALSE, FALSE, sizeof(struct gp_profile_row));
	return view;
}

void gp_profile_view_free(struct gp_profile_view *view)
{
	if (!view)
		return;
	g_array_unref(view->rows);
	g_free(view);
}

const struct gp_profile_row *gp_profile_view_row(const struct gp_profile_view *view, size_t index)
{
	return index < view->rows->len ? &g_array_index(view->rows, struct gp_profile_row, index)
				       : NULL;
}

size_t gp_profile_view_length(const struct gp_profile_view *view)
{
	return view->rows->len;
}

struct gp_weight gp_profile_view_total(const struct gp_profile_view *view)
{
	return view->total;
}

struct gp_profile_row gp_profile_row_for(const struct gp_frame *frame)
{
	return (struct gp_profile_row){
		.frame = frame,
		.labels = { .pid = -1, .tid = -1, .cpu = -1, .latency = -1 },
		.gate = GP_ANY_GATE,
	};
}

/* `keys` replace the query's, unless 0. */
static struct table open_table(const struct gp_profile *profile,
			       const struct gp_profile_query *query, unsigned keys)
{
	struct table table = {
		.walk = gp_cell_walk(profile, query),
		.view = gp_profile_view_new(),
		.codes = gp_keyset(sizeof(struct code)),
		.groups = gp_keyset(sizeof(struct group)),
		.rows = gp_keyset(sizeof(uint64_t)),
		.code_by_frame = g_new0(uint32_t, profile->frames->len + 1),
		.last_cell = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
	};

	if (keys)
		table.walk.query.keys = keys;
	return table;
}

static int falling(uint64_t left, uint64_t right)
{
	return (left < right) - (left > right);
}

static int by_weight(const void *a, const void *b, void *total_first)
{
	const struct gp_profile_row *left = a, *right = b;
	int self = falling(left->self.period, right->self.period);
	int total = falling(left->total.period, right->total.period);
	int order = total_first ? (total ? total : self) : (self ? self : total);

	return order ? order : falling(left->self.samples, right->self.samples);
}

static struct gp_profile_view *close_table(struct table *table, bool total_first)
{
	g_array_sort_with_data(table->view->rows, by_weight, GINT_TO_POINTER(total_first));
	gp_keyset_clear(&table->codes);
	gp_keyset_clear(&table->groups);
	gp_keyset_clear(&table->rows);
	g_free(table->code_by_frame);
	g_array_unref(table->last_cell);
	return table->view;
}

static void choose_group(struct table *table, uint32_t gate)
{
	const struct gp_labels *labels = &table->walk.traits->labels;
	unsigned keys = table->walk.query.keys;
	struct group group = {
		.gate = gate,
		.labels = {
			.context = keys & GP_KEY_CONTEXT ? labels->context : NULL,
			.comm = keys & GP_KEY_COMM ? labels->comm : NULL,
			.variable = keys & GP_KEY_VARIABLE ? labels->variable : NULL,
			.mapping = keys & GP_KEY_VARIABLE ? labels->mapping : NULL,
			.data_source = keys & GP_KEY_DATA_SOURCE ? labels->data_source : NULL,
			.pid = keys & GP_KEY_PROCESS ? labels->pid : -1,
			.tid = keys & GP_KEY_THREAD ? labels->tid : -1,
			.cpu = keys & GP_KEY_CPU ? labels->cpu : -1,
			.latency = keys & GP_KEY_LATENCY ? labels->latency : -1,
		},
	};

	table->group = gp_keyset_add(&table->groups, &group);
}

static bool next_cell(struct table *table)
{
	if (!gp_cell_next(&table->walk))
		return false;
	gp_weight_add(&table->view->total, table->walk.cell->weight);
	choose_group(table, GP_ANY_GATE);
	return true;
}

static uint32_t code_of(struct table *table, const struct gp_frame *frame)
{
	unsigned keys = table->walk.query.keys;
	uint32_t *known = &table->code_by_frame[frame->id];

	if (!*known) {
		struct code code = {
			.function = keys & GP_KEY_FUNCTION ? frame->function : NULL,
			.object = keys & (GP_KEY_OBJECT | GP_KEY_ADDRESS) ? frame->function->object
									  : NULL,
			.file = keys & GP_KEY_LINE && frame->file ? g_intern_string(frame->file)
								  : NULL,
			.line = keys & GP_KEY_LINE ? frame->line : 0,
			.address = keys & GP_KEY_ADDRESS ? frame->address : 0,
		};

		*known = gp_keyset_add(&table->codes, &code) + 1;
	}
	return *known;
}

/* Adds the cell at hand to a frame's row. */
static void credit(struct table *table, const struct gp_frame *frame, bool is_self)
{
	uint32_t number = gp_keyset_add_pair(&table->rows, table->group, code_of(table, frame));
	const struct gp_profile_cell *cell = table->walk.cell;
	GArray *rows = table->view->rows;
	struct gp_profile_row *row;

	if (number == rows->len) {
		const struct group *group = gp_keyset_key(&table->groups, table->group);
		struct gp_profile_row added = gp_profile_row_for(frame);

		added.labels = group->labels;
		added.gate = (uint32_t)group->gate;
		g_array_append_val(rows, added);
		g_array_set_size(table->last_cell, rows->len);
	}
	row = &g_array_index(rows, struct gp_profile_row, number);
	/* So a row's frame is an inlined one only if all of them are. */
	if (row->frame->inlined)
		row->frame = frame;
	if (is_self) {
		gp_weight_add(&row->self, cell->weight);
		row->latency += cell->latency;
		row->timed += cell->timed;
	}
	if (g_array_index(table->last_cell, uint32_t, number) != table->walk.next)
		gp_weight_add(&row->total, cell->weight);
	g_array_index(table->last_cell, uint32_t, number) = table->walk.next;
}

static bool has_user_frame(const struct gp_profile *profile, uint32_t node)
{
	while (node != GP_NO_NODE && gp_node_frame(profile, node)->function->kernel)
		node = gp_node_parent(profile, node);
	return node != GP_NO_NODE;
}

static void credit_stack(struct table *table)
{
	const struct gp_profile *profile = table->walk.profile;
	const struct gp_profile_query *query = &table->walk.query;
	bool children = query->children && query->keys & CODE_KEYS, self_given = false;
	bool fold_kernel = query->fold_kernel && has_user_frame(profile, table->walk.node);

	for (uint32_t node = table->walk.node; node != GP_NO_NODE && (children || !self_given);
	     node = gp_node_parent(profile, node)) {
		const struct gp_frame *frame = gp_node_frame(profile, node);
		bool is_self = !self_given && !(query->fold_inlined && frame->inlined) &&
			       !(fold_kernel && frame->function->kernel);

		if (is_self || children)
			credit(table, frame, is_self);
		self_given |= is_self;
	}
}

struct gp_profile_view *gp_profile_rows(const struct gp_profile *profile,
					const struct gp_profile_query *query)
{
	struct table table = open_table(profile, query, 0);
	uint32_t only = table.walk.query.gate;

	while (next_cell(&table)) {
		uint32_t set =
			table.walk.query.keys & GP_KEY_GATE ? table.walk.traits->gates : GP_NO_NODE;

		if (set == GP_NO_NODE)
			credit_stack(&table);
		for (; set != GP_NO_NODE; set = gp_keyset_first(&profile->gate_sets, set)) {
			uint32_t gate = gp_keyset_second(&profile->gate_sets, set);

			if (only != GP_ANY_GATE && gate != only)
				continue;
			choose_group(&table, gate);
			credit_stack(&table);
		}
	}
	return close_table(&table, table.walk.query.children);
}

enum relation {
	CALLERS,
	CALLEES,
	INSTRUCTIONS
};

static void credit_relatives(struct table *table, const struct gp_frame_function *function,
			     enum relation relation)
{
	const struct gp_profile *profile = table->walk.profile;
	const struct gp_frame *inner = NULL;
	/* Whether the frame, and the one inside it, is at the sampled instruction. */
	bool at_leaf = true, inner_at_leaf = false;

	for (uint32_t node = table->walk.node; node != GP_NO_NODE;
	     node = gp_node_parent(profile, node)) {
		const struct gp_frame *frame = gp_node_frame(profile, node);

		if (relation == CALLERS && inner && inner->function == function)
			credit(table, frame, inner_at_leaf);
		else if (relation == CALLEES && inner && frame->function == function)
			credit(table, inner, inner_at_leaf);
		else if (relation == INSTRUCTIONS && frame->function == function)
			credit(table, frame, at_leaf);
		inner = frame;
		inner_at_leaf = at_leaf;
		at_leaf &= frame->inlined;
	}
}

static struct gp_profile_view *relatives(const struct gp_profile *profile,
					 const struct gp_profile_query *query,
					 const struct gp_frame_function *function,
					 enum relation relation)
{
	struct table table = open_table(
		profile, query, relation == INSTRUCTIONS ? GP_KEY_ADDRESS : GP_KEY_FUNCTION);

	while (next_cell(&table))
		credit_relatives(&table, function, relation);
	return close_table(&table, true);
}

struct gp_profile_view *gp_profile_callers(const struct gp_profile *profile,
					   const struct gp_profile_query *query,
					   const struct gp_frame_function *function)
{
	return relatives(profile, query, function, CALLERS);
}

struct gp_profile_view *gp_profile_callees(const struct gp_profile *profile,
					   const struct gp_profile_query *query,
					   const struct gp_frame_function *function)
{
	return relatives(profile, query, function, CALLEES);
}

struct gp_profile_view *gp_profile_addresses(const struct gp_profile *profile,
					     const struct gp_profile_query *query,
					     const struct gp_frame_function *function)
{
	return relatives(profile, query, function, INSTRUCTIONS);
}
