#include "engine/kernel/closer.h"

#include "base/array.h"

#include <sys/resource.h>
#include <unistd.h>

#define CLOSING_THREADS 64
#define DEFERRED_CLOSES 256
#define WAIT_STEP_US 500

struct kernel_closer {
	bool lazy;
	unsigned most_pending;
	GArray *deferred; /* int */
	GThreadPool *pool;
	gint closing; /* atomic: descriptors that the pool has yet to finish */
	gint waiters; /* atomic */
};

static void close_one(void *fd, void *closer)
{
	close(GPOINTER_TO_INT(fd) - 1);
	g_atomic_int_add(&((struct kernel_closer *)closer)->closing, -1);
}

struct kernel_closer *kernel_closer_new(bool lazy)
{
	struct kernel_closer *closer = g_new0(struct kernel_closer, 1);
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	closer->lazy = lazy;
	/* A dead process's link also slows every hit, but a lazy closer is too slow to wait for. */
	closer->most_pending = MIN(files.rlim_cur / 4, lazy ? INT_MAX : DEFERRED_CLOSES);
	closer->deferred = GP_ARRAY_OF(int);
	closer->pool = g_thread_pool_new(close_one, closer, CLOSING_THREADS, FALSE, NULL);
	return closer;
}

void kernel_closer_free(struct kernel_closer *closer)
{
	kernel_close_soon(closer);
	g_thread_pool_free(closer->pool, FALSE, TRUE);
	g_array_unref(closer->deferred);
	g_free(closer);
}

void kernel_close_later(struct kernel_closer *closer, GArray *fds)
{
	g_array_append_vals(closer->deferred, fds->data, fds->len);
	g_array_set_size(fds, 0);
	if (!closer->lazy || closer->deferred->len >= DEFERRED_CLOSES)
		kernel_close_soon(closer);
}

bool kernel_close_soon(struct kernel_closer *closer)
{
	g_atomic_int_add(&closer->closing, closer->deferred->len);
	GP_EACH(int, fd, closer->deferred)
		g_thread_pool_push(closer->pool, GINT_TO_POINTER(*fd + 1), NULL);
	g_array_set_size(closer->deferred, 0);
	return g_atomic_int_get(&closer->closing) == 0;
}

static void wait_for_pending(struct kernel_closer *closer, unsigned most)
{
	g_atomic_int_inc(&closer->waiters);
	while (closer->deferred->len + g_atomic_int_get(&closer->closing) > most) {
		kernel_close_soon(closer);
		g_usleep(WAIT_STEP_US);
	}
	g_atomic_int_add(&closer->waiters, -1);
}

bool kernel_closer_is_awaited(const struct kernel_closer *closer)
{
	return __atomic_load_n(&closer->waiters, __ATOMIC_RELAXED) > 0;
}

void kernel_closer_wait(struct kernel_closer *closer)
{
	wait_for_pending(closer, 0);
}

void kernel_closer_make_room(struct kernel_closer *closer)
{
	wait_for_pending(closer, closer->most_pending);
}
