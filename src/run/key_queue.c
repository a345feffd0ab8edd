/*
 * A ring is read in one piece, so the moments arrive as a few long runs that are each in order
 * already. Merging those is several times quicker than a sort, and one run needs no work at all.
 */
#include "run/key_queue.h"

#include <string.h>

struct gp_key_queue {
	struct gp_key_moment *moments, *spare; /* each has room for `capacity` */
	size_t count, capacity;
	GArray *run_ends;   /* size_t: where each run but the last ends */
	GHashTable *latest; /* tid -> the time of its last moment; stale for `tid` itself */
	uint32_t tid;	    /* of the moment that was added last */
	uint64_t latest_ns; /* of that thread */
};

struct gp_key_queue *gp_key_queue_new(void)
{
	struct gp_key_queue *queue = g_new0(struct gp_key_queue, 1);

	queue->run_ends = g_array_new(FALSE, FALSE, sizeof(size_t));
	queue->latest = g_hash_table_new(NULL, NULL);
	return queue;
}

void gp_key_queue_free(struct gp_key_queue *queue)
{
	g_free(queue->moments);
	g_free(queue->spare);
	g_array_unref(queue->run_ends);
	g_hash_table_unref(queue->latest);
	g_free(queue);
}

static void turn_to_thread(struct gp_key_queue *queue, uint32_t tid)
{
	g_hash_table_insert(queue->latest, GUINT_TO_POINTER(queue->tid),
			    GSIZE_TO_POINTER(queue->latest_ns));
	queue->tid = tid;
	queue->latest_ns =
		GPOINTER_TO_SIZE(g_hash_table_lookup(queue->latest, GUINT_TO_POINTER(tid)));
}

struct gp_key_moment *gp_key_queue_add(struct gp_key_queue *queue, uint32_t tid, uint64_t time_ns)
{
	struct gp_key_moment *moment;

	if (queue->count == queue->capacity) {
		queue->capacity = MAX(2 * queue->capacity, 1024);
		queue->moments = g_renew(struct gp_key_moment, queue->moments, queue->capacity);
		queue->spare = g_renew(struct gp_key_moment, queue->spare, queue->capacity);
	}
	if (tid != queue->tid)
		turn_to_thread(queue, tid);
	queue->latest_ns = MAX(queue->latest_ns, time_ns);
	moment = &queue->moments[queue->count];
	if (queue->count && queue->latest_ns < moment[-1].time_ns)
		g_array_append_val(queue->run_ends, queue->count);
	queue->count++;
	*moment = (struct gp_key_moment){ queue->latest_ns, .tid = tid };
	return moment;
}

/* Of two moments with the same time the left comes first, which keeps the order of one hit's. */
static void merge(const struct gp_key_moment *from, size_t start, size_t middle, size_t end,
		  struct gp_key_moment *to)
{
	for (size_t left = start, right = middle, next = start; next < end; next++) {
		bool takes_left = right == end ||
				  (left < middle && from[left].time_ns <= from[right].time_ns);

		to[next] = from[takes_left ? left++ : right++];
	}
}

static void swap_arrays(struct gp_key_queue *queue)
{
	struct gp_key_moment *moments = queue->moments;

	queue->moments = queue->spare;
	queue->spare = moments;
}

static void merge_runs(struct gp_key_queue *queue)
{
	size_t n_runs = g_array_append_val(queue->run_ends, queue->count)->len;
	size_t *ends = (size_t *)queue->run_ends->data;

	for (; n_runs > 1; n_runs = (n_runs + 1) / 2) {
		for (size_t run = 0, start = 0; run < n_runs; run += 2) {
			size_t end = ends[MIN(run + 1, n_runs - 1)];

			merge(queue->moments, start, ends[run], end, queue->spare);
			start = ends[run / 2] = end;
		}
		swap_arrays(queue);
	}
	g_array_set_size(queue->run_ends, 0);
}

struct gp_key_moment *gp_key_queue_take(struct gp_key_queue *queue, uint64_t until_ns,
					size_t *count)
{
	size_t all = queue->count;

	*count = all;
	if (!all)
		return NULL;
	merge_runs(queue);
	while (*count && queue->moments[*count - 1].time_ns >= until_ns)
		--*count;
	swap_arrays(queue);
	queue->count = all - *count;
	memcpy(queue->moments, queue->spare + *count, queue->count * sizeof(*queue->moments));
	/* Threads come and go, so only those with moments left are remembered. */
	g_hash_table_remove_all(queue->latest);
	queue->tid = 0;
	queue->latest_ns = 0;
	for (size_t i = 0; i < queue->count; i++) {
		if (queue->moments[i].tid != queue->tid)
			turn_to_thread(queue, queue->moments[i].tid);
		queue->latest_ns = queue->moments[i].time_ns;
	}
	return queue->spare;
}
