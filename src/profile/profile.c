/* Adds samples and spans to a profile. */
#include "profile/profile.h"

G_STATIC_ASSERT(sizeof(struct gp_traits) == 8 + 5 * sizeof(char *) + 4 * sizeof(int32_t));

struct span {
	struct gp_recorded_span record;
	bool closed;
	struct gp_cells cells;
	GStringChunk *strings;
};

static struct gp_cells new_cells(void)
{
	return (struct gp_cells){ gp_keyset(sizeof(uint64_t)),
				  g_array_new(FALSE, TRUE, sizeof(struct gp_profile_cell)) };
}

static void clear_cells(void *data)
{
	struct gp_cells *cells = data;

	gp_keyset_clear(&cells->keys);
	g_array_unref(cells->values);
}

static unsigned hash_span_id(const void *key)
{
	const struct gp_span_id *id = key;

	return (unsigned)(id->span * 16381 + id->gate);
}

static int same_span_id(const void *a, const void *b)
{
	const struct gp_span_id *left = a, *right = b;

	return left->gate == right->gate && left->span == right->span;
}

static void free_span(void *data)
{
	struct span *span = data;

	clear_cells(&span->cells);
	g_free((void *)span->record.shown);
	g_clear_pointer(&span->strings, g_string_chunk_free);
	g_free(span);
}

struct gp_profile *gp_profile_new(const struct gp_profile_options *options)
{
	struct gp_profile *profile = g_new0(struct gp_profile, 1);

	if (options)
		memcpy(&profile->options, options, MIN(options->size, sizeof(*options)));
	profile->frames = g_ptr_array_new();
	profile->nodes = gp_keyset(sizeof(uint64_t));
	profile->gate_sets = gp_keyset(sizeof(uint64_t));
	profile->traits = gp_keyset(sizeof(struct gp_traits));
	profile->cells = g_array_new(FALSE, FALSE, sizeof(struct gp_cells));
	g_array_set_clear_func(profile->cells, clear_cells);
	profile->spans = g_hash_table_new_full(hash_span_id, same_span_id, NULL, free_span);
	profile->slowest =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
	profile->last_path = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	return profile;
}

void gp_profile_free(struct gp_profile *profile)
{
	if (!profile)
		return;
	g_ptr_array_unref(profile->frames);
	gp_keyset_clear(&profile->nodes);
	gp_keyset_clear(&profile->gate_sets);
	gp_keyset_clear(&profile->traits);
	g_array_unref(profile->cells);
	g_hash_table_unref(profile->spans);
	g_hash_table_unref(profile->slowest);
	g_array_unref(profile->last_path);
	g_free(profile);
}

/* Most of a stack is usually the last sample's, and that part needs no lookup. */
static uint32_t node_of(struct gp_profile *profile, const struct gp_sample *sample)
{
	size_t shared = MIN(profile->last_path->len, sample->n_frames);
	uint32_t *path =
		(uint32_t *)g_array_set_size(profile->last_path, (guint)sample->n_frames)->data;
	uint32_t node = GP_NO_NODE;

	for (size_t depth = 0; depth < sample->n_frames; depth++) {
		const struct gp_frame *frame = sample->frames[sample->n_frames - 1 - depth];

		if (depth >= shared ||
		    gp_keyset_second(&profile->nodes, path[depth]) != frame->id) {
			shared = 0;
			if (frame->id >= profile->frames->len)
				g_ptr_array_set_size(profile->frames, (int)frame->id + 1);
			profile->frames->pdata[frame->id] = (void *)frame;
			path[depth] = gp_keyset_add_pair(&profile->nodes, node, frame->id);
		}
		node = path[depth];
	}
	return node;
}

static int32_t number_if(bool wanted, int32_t number)
{
	return wanted ? number : -1;
}

static int32_t floor_power_of_two(uint64_t value)
{
	return value ? 1 << MIN(63 - __builtin_clzll(value), 30) : 0;
}

static uint32_t traits_of(struct gp_profile *profile, const struct gp_sample *sample)
{
	unsigned keys = profile->options.keys;
	struct gp_traits traits = {
		.event = sample->event,
		.gates = GP_NO_NODE,
		.labels = {
			.context = sample->context,
			.comm = keys & GP_KEY_COMM ? sample->comm : NULL,
			.data_source = keys & GP_KEY_DATA_SOURCE ? sample->data_source : NULL,
			.pid = number_if(keys & GP_KEY_PROCESS, sample->pid),
			.tid = number_if(keys & GP_KEY_THREAD, sample->tid),
			.cpu = number_if(keys & GP_KEY_CPU && sample->has & GP_HAS_CPU, (int32_t)sample->cpu),
			.latency = number_if(keys & GP_KEY_LATENCY && sample->has & GP_HAS_LATENCY,
					     floor_power_of_two(sample->latency)),
		},
	};

	if (keys & GP_KEY_VARIABLE)
		traits.labels.variable = gp_sample_data_symbol(sample, &traits.labels.mapping);
	for (size_t i = 0; i < sample->n_spans; i++)
		traits.gates = gp_keyset_add_pair(&profile->gate_sets, traits.gates,
						  sample->spans[i].gate);
	return gp_keyset_add(&profile->traits, &traits);
}

static void add_to_cell(struct gp_cells *cells, uint32_t node, uint32_t traits,
			const struct gp_sample *sample)
{
	uint32_t number = gp_keyset_add_pair(&cells->keys, node, traits);
	struct gp_profile_cell *cell;

	if (number == cells->values->len)
		g_array_set_size(cells->values, number + 1);
	cell = &g_array_index(cells->values, struct gp_profile_cell, number);
	gp_weight_add(&cell->weight, (struct gp_weight){ 1, sample->period });
	if (sample->has & GP_HAS_LATENCY) {
		cell->latency += sample->latency;
		cell->timed++;
	}
}

static struct span *span_of(struct gp_profile *profile, const struct gp_span_id *id)
{
	struct span *span = g_hash_table_lookup(profile->spans, id);

	if (!span) {
		span = g_new0(struct span, 1);
		span->record.id = *id;
		span->cells = new_cells();
		g_hash_table_insert(profile->spans, &span->record.id, span);
	}
	return span;
}

static struct gp_cells *cells_of(const struct gp_profile *profile, uint32_t event)
{
	return event < profile->cells->len ? &g_array_index(profile->cells, struct gp_cells, event)
					   : NULL;
}

void gp_profile_add(struct gp_profile *profile, const struct gp_sample *sample)
{
	uint32_t node = node_of(profile, sample), traits = traits_of(profile, sample);

	while (sample->event >= profile->cells->len) {
		struct gp_cells cells = new_cells();

		g_array_append_val(profile->cells, cells);
	}
	add_to_cell(cells_of(profile, sample->event), node, traits, sample);
	for (size_t i = 0; profile->options.slowest && i < sample->n_spans; i++)
		add_to_cell(&span_of(profile, &sample->spans[i])->cells, node, traits, sample);
}

static void close_span(struct span *span, const struct gp_recorded_span *record)
{
	struct gp_field *shown = g_memdup2(record->shown, record->n_shown * sizeof(*shown));

	span->closed = true;
	span->record = *record;
	span->record.shown = shown;
	span->strings = g_string_chunk_new(64);
	for (size_t i = 0; i < record->n_shown; i++) {
		shown[i].name = g_string_chunk_insert(span->strings, shown[i].name);
		if (shown[i].text)
			shown[i].text = g_string_chunk_insert(span->strings, shown[i].text);
	}
}

static GPtrArray *slowest_of(struct gp_profile *profile, uint32_t gate)
{
	GPtrArray *slowest = g_hash_table_lookup(profile->slowest, GUINT_TO_POINTER(gate));

	if (!slowest) {
		slowest = g_ptr_array_new();
		g_hash_table_insert(profile->slowest, GUINT_TO_POINTER(gate), slowest);
	}
	return slowest;
}

void gp_profile_add_span(struct gp_profile *profile, const struct gp_recorded_span *record)
{
	GPtrArray *slowest = slowest_of(profile, record->id.gate);
	struct span *span = g_hash_table_lookup(profile->spans, &record->id);
	unsigned place = slowest->len;

	if (span && span->closed)
		return;
	while (place > 0 &&
	       ((struct span *)slowest->pdata[place - 1])->record.duration_ns < record->duration_ns)
		place--;
	if (place >= profile->options.slowest) {
		g_hash_table_remove(profile->spans, &record->id);
		return;
	}
	span = span_of(profile, &record->id);
	close_span(span, record);
	g_ptr_array_insert(slowest, (int)place, span);
	if (slowest->len > profile->options.slowest) {
		span = g_ptr_array_remove_index(slowest, slowest->len - 1);
		g_hash_table_remove(profile->spans, &span->record.id);
	}
}

const struct gp_recorded_span *gp_profile_slowest(struct gp_profile *profile, uint32_t gate,
						  size_t index)
{
	const GPtrArray *slowest = slowest_of(profile, gate);

	return index < slowest->len ? &((struct span *)slowest->pdata[index])->record : NULL;
}

static bool load_sample(void *profile, const struct gp_sample *sample)
{
	gp_profile_add(profile, sample);
	return true;
}

static void load_span(void *profile, const struct gp_recorded_span *span)
{
	gp_profile_add_span(profile, span);
}

struct gp_error *gp_profile_load(struct gp_profile *profile, struct gp_recording *recording)
{
	struct gp_recording_visitor visitor = { sizeof(visitor), profile, load_sample, load_span };

	return gp_recording_read(recording, &visitor);
}

struct gp_cell_walk gp_cell_walk(const struct gp_profile *profile,
				 const struct gp_profile_query *query)
{
	struct gp_cell_walk walk = {
		.profile = profile,
		.query.gate = GP_ANY_GATE,
		.every_event = !query,

	};

	if (query)
		memcpy(&walk.query, query, MIN(query->size, sizeof(*query)));
	if (!walk.query.keys)
		walk.query.keys = GP_KEY_FUNCTION;
	walk.cells = cells_of(profile, walk.query.event);
	if (walk.query.span) {
		const struct span *span = g_hash_table_lookup(
			profile->spans, &(struct gp_span_id){ walk.query.gate, walk.query.span });

		walk.cells = span ? &span->cells : NULL;
	}
	return walk;
}

static bool is_chosen(const struct gp_cell_walk *walk)
{
	const struct gp_keyset *sets = &walk->profile->gate_sets;

	if (walk->traits->event != walk->query.event)
		return false;
	if (walk->query.gate == GP_ANY_GATE)
		return true;
	for (uint32_t set = walk->traits->gates; set != GP_NO_NODE;
	     set = gp_keyset_first(sets, set))
		if (gp_keyset_second(sets, set) == walk->query.gate)
			return true;
	return false;
}

bool gp_cell_next(struct gp_cell_walk *walk)
{
	while (walk->cells) {
		uint32_t number = walk->next++;

		if (number >= walk->cells->keys.count) {
			walk->cells = walk->every_event
					      ? cells_of(walk->profile, ++walk->query.event)
					      : NULL;
			walk->next = 0;
			continue;
		}

		walk->node = gp_keyset_first(&walk->cells->keys, number);
		walk->traits_number = gp_keyset_second(&walk->cells->keys, number);
		walk->traits = gp_keyset_key(&walk->profile->traits, walk->traits_number);
		walk->cell = &g_array_index(walk->cells->values, struct gp_profile_cell, number);
		if (is_chosen(walk))
			return true;
	}
	return false;
}

void gp_profile_stacks(const struct gp_profile *profile, const struct gp_profile_query *query,
		       void (*visit)(void *context, const struct gp_stack *stack), void *context)
{
	g_autoptr(GPtrArray) frames = g_ptr_array_new();
	g_autoptr(GArray) gates = g_array_new(FALSE, FALSE, sizeof(uint32_t));

	for (struct gp_cell_walk walk = gp_cell_walk(profile, query); gp_cell_next(&walk);) {
		g_ptr_array_set_size(frames, 0);
		g_array_set_size(gates, 0);
		for (uint32_t node = walk.node; node != GP_NO_NODE;
		     node = gp_node_parent(profile, node))
			g_ptr_array_add(frames, (void *)gp_node_frame(profile, node));
		for (uint32_t set = walk.traits->gates; set != GP_NO_NODE;
		     set = gp_keyset_first(&profile->gate_sets, set)) {
			uint32_t gate = gp_keyset_second(&profile->gate_sets, set);

			g_array_prepend_val(gates, gate);
		}
		visit(context, &(struct gp_stack){
				       .event = walk.traits->event,
				       .frames = (const struct gp_frame *const *)frames->pdata,
				       .n_frames = frames->len,
				       .gates = (const uint32_t *)gates->data,
				       .n_gates = gates->len,
				       .labels = &walk.traits->labels,
				       .weight = walk.cell->weight,
			       });
	}
}
