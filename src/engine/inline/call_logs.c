/* The target can write anything in a record, so no number in one is used unchecked. */
#include "engine/inline/call_logs.h"

#include "engine/inline/called_functions.h"

#define NODE_MASK (GP_LOG_RETURN - 1)
#define CLOCK_STEP_NS 10

struct recording {
	struct gp_log_piece head; /* of its first piece */
	GArray *records;	  /* struct gp_log_record */
	uint32_t gate;
	uint64_t duration_ns;
	struct gp_call_log *log;
};

struct gp_call_logs {
	const struct gp_plan *plan;
	const struct gp_channel *channel;
	struct recording *arriving[GP_RINGS];
	GHashTable *longest; /* gate -> GSequence of struct recording, the shortest first */
	GHashTable *keys;    /* a record's node -> struct gp_call_key */
};

static void free_recording(void *pointer)
{
	struct recording *recording = pointer;

	g_array_unref(recording->records);
	gp_call_log_free(recording->log);
	g_free(recording);
}

struct gp_call_logs *gp_call_logs_new(const struct gp_plan *plan, const struct gp_channel *channel)
{
	struct gp_call_logs *logs = g_new0(struct gp_call_logs, 1);

	logs->plan = plan;
	logs->channel = channel;
	logs->longest = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_sequence_free);
	logs->keys = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return logs;
}

void gp_call_logs_free(struct gp_call_logs *logs)
{
	for (unsigned i = 0; i < GP_RINGS; i++)
		g_clear_pointer(&logs->arriving[i], free_recording);
	g_hash_table_unref(logs->longest);
	g_hash_table_unref(logs->keys);
	g_free(logs);
}

static void copy_words(const struct gp_span_ring *ring, uint64_t position, void *to, size_t words)
{
	size_t first = MIN(words, GP_RING_WORDS - position % GP_RING_WORDS);

	memcpy(to, &ring->words[position % GP_RING_WORDS], first * sizeof(uint64_t));
	memcpy((uint64_t *)to + first, ring->words, (words - first) * sizeof(uint64_t));
	__atomic_signal_fence(__ATOMIC_SEQ_CST); /* only the copy is looked at */
}

static struct recording *recording_new(struct gp_log_piece head)
{
	struct recording *recording = g_new0(struct recording, 1);

	recording->head = head;
	recording->records = g_array_new(FALSE, FALSE, sizeof(struct gp_log_record));
	return recording;
}

uint64_t gp_call_logs_take_piece(struct gp_call_logs *logs, uint32_t index, uint64_t position,
				 uint64_t end)
{
	const struct gp_span_ring *ring = &logs->channel->arena->rings[index];
	struct recording **recording = &logs->arriving[index];
	struct gp_log_piece piece;
	size_t words, had;

	copy_words(ring, position, &piece, sizeof(piece) / 8);
	words = piece.n_records * (sizeof(struct gp_log_record) / 8);
	if (piece.n_records > GP_LOG_PIECE_RECORDS || sizeof(piece) / 8 + words > end - position)
		return 0;
	position += sizeof(piece) / 8;
	if (piece.is_first) {
		g_clear_pointer(recording, free_recording);
		*recording = recording_new(piece);
	}
	if (!*recording || (*recording)->records->len + piece.n_records > GP_LOG_RECORDS)
		return 0;
	had = (*recording)->records->len;
	g_array_set_size((*recording)->records, had + piece.n_records);
	if (words)
		copy_words(ring, position,
			   &g_array_index((*recording)->records, struct gp_log_record, had), words);
	return position + words;
}

static int by_duration(const void *left, const void *right, void *unused)
{
	const struct recording *a = left, *b = right;

	return (a->duration_ns > b->duration_ns) - (a->duration_ns < b->duration_ns);
}

struct gp_call_log *gp_call_logs_claim(struct gp_call_logs *logs, uint32_t ring, uint32_t gate,
				       uint64_t duration_ns)
{
	GSequence *longest = g_hash_table_lookup(logs->longest, GUINT_TO_POINTER(gate));
	struct recording *recording = g_steal_pointer(&logs->arriving[ring]);

	if (!recording)
		recording = recording_new((struct gp_log_piece){ .all_records = 1 });
	recording->gate = gate;
	recording->duration_ns = duration_ns;
	if (!longest) {
		longest = g_sequence_new(free_recording);
		g_hash_table_insert(logs->longest, GUINT_TO_POINTER(gate), longest);
	}
	if ((unsigned)g_sequence_get_length(longest) >= logs->plan->top) {
		GSequenceIter *shortest = g_sequence_get_begin_iter(longest);

		if (by_duration(recording, g_sequence_get(shortest), NULL) <= 0) {
			free_recording(recording);
			return NULL;
		}
		g_sequence_remove(shortest);
	}
	g_sequence_insert_sorted(longest, recording, by_duration, NULL);
	return recording->log = gp_call_log_new();
}

struct replay {
	struct gp_call_logs *logs;
	const struct recording *recording;
	const struct gp_log_record *end;
	GArray *depths; /* uint32_t: of the frames of the calls that are under way */
	double record_ns, stretch_ns;
};

static struct gp_call_key key_of(struct gp_call_logs *logs, uint32_t node)
{
	struct gp_call_key *key = g_hash_table_lookup(logs->keys, GUINT_TO_POINTER(node));

	if (!key) {
		key = g_new(struct gp_call_key, 1);
		*key = gp_called_key(logs->plan, node >> GP_NODE_ID_BITS,
				     node & ((1U << GP_NODE_ID_BITS) - 1));
		g_hash_table_insert(logs->keys, GUINT_TO_POINTER(node), key);
	}
	return *key;
}

static uint32_t depth_of(const struct replay *replay, const struct gp_log_record *record)
{
	return (record->frame - replay->recording->head.first_frame) / GP_FRAME_BYTES;
}

/* The next record from here on that holds the thread's time; or the end. */
static const struct gp_log_record *next_time(const struct replay *replay,
					     const struct gp_log_record *record)
{
	while (record < replay->end && !(record->time & GP_LOG_TIME))
		record++;
	return record;
}

static double since_opening_ns(const struct replay *replay, const struct gp_log_record *time)
{
	if (time == replay->end)
		return (double)replay->recording->duration_ns;
	return (double)((int64_t)((time->time - replay->recording->head.opened_work) << 1)) /
	       (2U << GP_FRACTION_BITS);
}

static void enter(struct replay *replay, struct gp_call_key key, uint32_t depth, uint64_t ns)
{
	if (!key.name)
		return;
	gp_call_log_enter(replay->recording->log, key, ns);
	g_array_append_val(replay->depths, depth);
}

static void leave_from(struct replay *replay, uint32_t depth, uint64_t ns)
{
	GArray *depths = replay->depths;

	while (depths->len && g_array_index(depths, uint32_t, depths->len - 1) >= depth) {
		gp_call_log_leave(replay->recording->log, ns);
		g_array_set_size(depths, depths->len - 1);
	}
}

/* The calls that were under way at an overrun ring's first record are known by their returns. */
static void enter_lost_calls(struct replay *replay, const struct gp_log_record *first)
{
	g_autoptr(GPtrArray) returns = g_ptr_array_new();
	uint32_t lowest = UINT32_MAX;

	for (const struct gp_log_record *record = first; record < replay->end; record++) {
		if (record->time & GP_LOG_TIME || depth_of(replay, record) >= lowest)
			continue;
		lowest = depth_of(replay, record);
		if (record->node & GP_LOG_RETURN)
			g_ptr_array_add(returns, (void *)record);
	}
	for (unsigned i = returns->len; i-- > 0;) {
		const struct gp_log_record *record = returns->pdata[i];
		struct gp_call_key key = key_of(replay->logs, record->node & NODE_MASK);

		key.kind = GP_CALLS_UNCOUNTED;
		enter(replay, key, depth_of(replay, record),
		      (uint64_t)MAX(since_opening_ns(replay, first), 0));
	}
}

/* The records between one that holds the thread's time and the next. */
static void replay_stretch(struct replay *replay, const struct gp_log_record *time,
			   const struct gp_log_record *end)
{
	double ns_per_tick = (double)replay->logs->channel->control->ns_per_tick / 0x1p32;
	double start_ns = MAX(since_opening_ns(replay, time), 0);
	double end_ns = MIN(since_opening_ns(replay, end), (double)replay->recording->duration_ns);

	for (const struct gp_log_record *record = time + 1; record < end; record++) {
		double elapsed_ns = (double)(int64_t)(record->ticks - time->ticks) * ns_per_tick -
				    replay->stretch_ns / 2 -
				    (double)(record - time - 1) * replay->record_ns;
		uint64_t ns = (uint64_t)MAX(MIN(start_ns + MAX(elapsed_ns, 0), end_ns), 0);
		uint32_t depth = depth_of(replay, record);

		/* A tail call keeps its frame, so it is inside the call that made it. */
		leave_from(replay, depth + !(record->node & GP_LOG_RETURN), ns);
		if (!(record->node & GP_LOG_RETURN))
			enter(replay, key_of(replay->logs, record->node), depth, ns);
	}
}

static const char *mark_of(const struct gp_call_logs *logs, const struct recording *recording)
{
	const struct gp_gate *gate = logs->plan->gates->pdata[recording->gate];

	if (recording->records->len != recording->head.all_records)
		return "its calls did not all reach gateprof";
	if (recording->head.is_left_out)
		return "--budget left some or all of its calls out";
	return gate->paused_by ? "it holds the calls and the time that --not-in leaves out" : NULL;
}

static void fill(void *pointer, void *context)
{
	const struct recording *recording = pointer;
	struct gp_call_logs *logs = context;
	struct gp_tree_costs costs = logs->channel->arena->tree_costs;
	const struct gp_log_record *records = (const void *)recording->records->data, *time;
	g_autoptr(GArray) depths = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	double span_error_ns = (double)recording->head.error_work / (1U << GP_FRACTION_BITS), calls;
	struct replay replay = { logs,
				 recording,
				 records ? records + recording->records->len : NULL,
				 depths,
				 (double)(uint32_t)costs.call / (2U << GP_FRACTION_BITS),
				 (double)(uint32_t)costs.stretch / (1U << GP_FRACTION_BITS) };

	time = next_time(&replay, records);
	if (recording->head.lost_records) {
		recording->log->lost = (recording->head.lost_records + (time - records) + 1) / 2;
		enter_lost_calls(&replay, time);
	}
	for (const struct gp_log_record *next; time < replay.end; time = next) {
		next = next_time(&replay, time + 1);
		replay_stretch(&replay, time, next);
	}
	calls = (double)(recording->log->calls->len + recording->log->lost);
	recording->log->mark = g_intern_string(mark_of(logs, recording));
	recording->log->call_error_ns =
		MAX(replay.record_ns, span_error_ns / (calls + 1)) + CLOCK_STEP_NS / 2.0;
	gp_call_log_finish(recording->log, recording->duration_ns);
	g_array_set_size(recording->records, 0);
}

void gp_call_logs_fill(struct gp_call_logs *logs)
{
	GHashTableIter next;
	void *longest;

	g_hash_table_iter_init(&next, logs->longest);
	while (g_hash_table_iter_next(&next, NULL, &longest))
		g_sequence_foreach(longest, fill, logs);
	g_hash_table_remove_all(logs->longest);
}
