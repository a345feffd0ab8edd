#include "run/loop.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct source {
	int fd;
	gp_ready_fn *ready;
	void *context;
	bool owned, is_timer;
};

static void free_source(void *pointer)
{
	struct source *source = pointer;

	if (source->owned)
		close(source->fd);
	g_free(source);
}

struct gp_error *gp_loop_init(struct gp_loop *loop)
{
	loop->sources = g_hash_table_new_full(g_int_hash, g_int_equal, NULL, free_source);
	loop->epoll = epoll_create1(EPOLL_CLOEXEC);
	return loop->epoll < 0 ? gp_error_errno(errno, NULL, "cannot create an epoll set") : NULL;
}

void gp_loop_clear(struct gp_loop *loop)
{
	g_hash_table_unref(loop->sources);
	if (loop->epoll >= 0)
		close(loop->epoll);
}

static struct gp_error *add(struct gp_loop *loop, struct source source)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = source.fd };
	struct source *kept = g_memdup2(&source, sizeof(source));
	struct gp_error *error;

	if (epoll_ctl(loop->epoll, EPOLL_CTL_ADD, source.fd, &event) == 0) {
		g_hash_table_replace(loop->sources, &kept->fd, kept);
		return NULL;
	}
	error = gp_error_errno(errno, NULL, "cannot wait on descriptor %d", source.fd);
	free_source(kept);
	return error;
}

struct gp_error *gp_loop_watch(struct gp_loop *loop, int fd, gp_ready_fn *ready, void *context)
{
	return add(loop, (struct source){ fd, ready, context });
}

struct gp_error *gp_loop_adopt(struct gp_loop *loop, int fd, gp_ready_fn *ready, void *context)
{
	return add(loop, (struct source){ fd, ready, context, .owned = true });
}

struct gp_error *gp_loop_timer(struct gp_loop *loop, int64_t ms, bool repeats, gp_ready_fn *ready,
			       void *context, int *out)
{
	struct timespec wait = { ms / 1000, ms % 1000 * 1000000 };
	struct itimerspec timing = { repeats ? wait : (struct timespec){ 0 }, wait };
	int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);

	if (fd < 0)
		return gp_error_errno(errno, NULL, "cannot create a timer");
	timerfd_settime(fd, 0, &timing, NULL);
	GP_TRY(add(loop, (struct source){ fd, ready, context, .owned = true, .is_timer = true }));
	if (out)
		*out = fd;
	return NULL;
}

void gp_loop_restart_timer(int fd, int64_t ms)
{
	timerfd_settime(fd, 0,
			&(struct itimerspec){ .it_value = { ms / 1000, ms % 1000 * 1000000 } },
			NULL);
}

void gp_loop_unwatch(struct gp_loop *loop, int fd)
{
	epoll_ctl(loop->epoll, EPOLL_CTL_DEL, fd, NULL);
	g_hash_table_remove(loop->sources, &fd);
}

struct gp_error *gp_loop_step(struct gp_loop *loop, int timeout_ms)
{
	struct epoll_event events[16];
	int count = epoll_wait(loop->epoll, events, G_N_ELEMENTS(events), timeout_ms);

	if (count < 0 && errno != EINTR)
		return gp_error_errno(errno, NULL, "cannot wait for the target");
	for (int i = 0; i < count; i++) {
		int fd = events[i].data.fd;
		/* An earlier callback may have removed it. */
		const struct source *source = g_hash_table_lookup(loop->sources, &fd);
		uint64_t expirations;

		if (source &&
		    (!source->is_timer || read(fd, &expirations, sizeof(expirations)) > 0))
			GP_TRY(source->ready(source->context, fd));
	}
	return NULL;
}
