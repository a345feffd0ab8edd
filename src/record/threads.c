#include "record/threads.h"

#include "record/synthesize.h"

#include <string.h>

struct gp_threads {
	GHashTable *by_tid; /* struct gp_thread */
	bool inherit;
};

struct gp_threads *gp_threads_new(bool inherit)
{
	struct gp_threads *threads = g_new(struct gp_threads, 1);

	*threads = (struct gp_threads){ g_hash_table_new_full(NULL, NULL, NULL, g_free), inherit };
	return threads;
}

void gp_threads_free(struct gp_threads *threads)
{
	g_hash_table_unref(threads->by_tid);
	g_free(threads);
}

const struct gp_thread *gp_threads_find(const struct gp_threads *threads, uint32_t tid)
{
	return g_hash_table_lookup(threads->by_tid, GUINT_TO_POINTER(tid));
}

static void add(struct gp_threads *threads, uint32_t pid, uint32_t tid, const char *name)
{
	struct gp_thread *thread = g_new0(struct gp_thread, 1);

	thread->pid = pid;
	g_strlcpy(thread->name, name, sizeof(thread->name));
	g_hash_table_insert(threads->by_tid, GUINT_TO_POINTER(tid), thread);
}

void gp_threads_apply(struct gp_threads *threads, const struct perf_event_header *record)
{
	const struct gp_task_record *task = (const void *)record;
	const struct gp_comm_record *comm = (const void *)record;

	if (record->type == PERF_RECORD_COMM) {
		add(threads, comm->pid, comm->tid, comm->comm);
	} else if (record->type == PERF_RECORD_FORK && threads->inherit) {
		const struct gp_thread *parent = gp_threads_find(threads, task->parent_tid);

		add(threads, task->pid, task->tid, parent ? parent->name : "");
	} else if (record->type == PERF_RECORD_EXIT) {
		g_hash_table_remove(threads->by_tid, GUINT_TO_POINTER(task->tid));
	}
}

GArray *gp_threads_list(const struct gp_threads *threads)
{
	GArray *tids = g_array_new(false, false, sizeof(pid_t));
	GHashTableIter next;
	void *key;

	g_hash_table_iter_init(&next, threads->by_tid);
	while (g_hash_table_iter_next(&next, &key, NULL)) {
		pid_t tid = GPOINTER_TO_INT(key);

		g_array_append_val(tids, tid);
	}
	return tids;
}
