#include "worker.h"

struct tui_worker {
	GMainContext *context;
	GThread *thread;
	gint stopping;
	unsigned unfinished; /* the main thread's */
};

struct errand {
	struct tui_worker *worker;
	tui_job_fn *work, *done;
	void *job;
};

static void *serve(void *data)
{
	struct tui_worker *worker = data;

	g_main_context_push_thread_default(worker->context);
	while (!g_atomic_int_get(&worker->stopping))
		g_main_context_iteration(worker->context, TRUE);
	g_main_context_pop_thread_default(worker->context);
	return NULL;
}

struct tui_worker *tui_worker_new(const char *name)
{
	struct tui_worker *worker = g_new0(struct tui_worker, 1);

	worker->context = g_main_context_new();
	worker->thread = g_thread_new(name, serve, worker);
	return worker;
}

void tui_worker_free(struct tui_worker *worker)
{
	g_atomic_int_set(&worker->stopping, TRUE);
	g_main_context_wakeup(worker->context);
	g_thread_join(worker->thread);
	g_main_context_unref(worker->context);
	g_free(worker);
}

static gboolean report(void *data)
{
	g_autofree struct errand *errand = data;

	errand->worker->unfinished--;
	errand->done(errand->job);
	return G_SOURCE_REMOVE;
}

static gboolean perform(void *data)
{
	struct errand *errand = data;

	if (g_atomic_int_get(&errand->worker->stopping))
		return G_SOURCE_REMOVE;
	errand->work(errand->job);
	g_idle_add_full(G_PRIORITY_DEFAULT, report, errand, NULL);
	return G_SOURCE_REMOVE;
}

void tui_worker_submit(struct tui_worker *worker, int priority, tui_job_fn *work, tui_job_fn *done,
		       void *job)
{
	struct errand *errand = g_new(struct errand, 1);
	g_autoptr(GSource) source = g_idle_source_new();

	*errand = (struct errand){ worker, work, done, job };
	worker->unfinished++;
	g_source_set_priority(source, priority);
	g_source_set_callback(source, perform, errand, NULL);
	g_source_attach(source, worker->context);
}

bool tui_worker_busy(const struct tui_worker *worker)
{
	return worker->unfinished;
}
