#include "record/wait_cause.h"

#include "linux/proc.h"

#include <sys/syscall.h>

enum kind {
	FUTEX,
	DESCRIPTOR, /* its first argument */
	FLUSH,
	FILE_LOCK,
	CHILD,
	PLAIN
};

#define CALL(name, kind, what)                                                                     \
	{                                                                                          \
		SYS_##name, kind, what                                                             \
	}

static const struct call {
	long number;
	enum kind kind;
	const char *what;
} calls[] = {
	CALL(futex, FUTEX, "a lock or a condition variable"),
	CALL(read, DESCRIPTOR, NULL),
	CALL(readv, DESCRIPTOR, NULL),
	CALL(pread64, DESCRIPTOR, NULL),
	CALL(preadv, DESCRIPTOR, NULL),
	CALL(write, DESCRIPTOR, NULL),
	CALL(writev, DESCRIPTOR, NULL),
	CALL(pwrite64, DESCRIPTOR, NULL),
	CALL(pwritev, DESCRIPTOR, NULL),
	CALL(sendfile, DESCRIPTOR, NULL),
	CALL(recvfrom, DESCRIPTOR, NULL),
	CALL(recvmsg, DESCRIPTOR, NULL),
	CALL(sendto, DESCRIPTOR, NULL),
	CALL(sendmsg, DESCRIPTOR, NULL),
	CALL(connect, DESCRIPTOR, NULL),
	CALL(accept, DESCRIPTOR, NULL),
	CALL(accept4, DESCRIPTOR, NULL),
	CALL(ioctl, DESCRIPTOR, NULL),
	CALL(getdents64, DESCRIPTOR, NULL),
	CALL(fsync, FLUSH, NULL),
	CALL(fdatasync, FLUSH, NULL),
	CALL(syncfs, FLUSH, NULL),
	CALL(sync_file_range, FLUSH, NULL),
	CALL(flock, FILE_LOCK, NULL),
	CALL(fcntl, FILE_LOCK, NULL),
	CALL(wait4, CHILD, "a child process"),
	CALL(waitid, CHILD, "a child process"),
	CALL(nanosleep, PLAIN, "a timer"),
	CALL(clock_nanosleep, PLAIN, "a timer"),
	CALL(sync, PLAIN, "the disk"),
	CALL(msync, PLAIN, "the disk"),
	CALL(io_getevents, PLAIN, "the disk"),
	CALL(io_uring_enter, PLAIN, "io_uring"),
	CALL(semop, PLAIN, "a semaphore"),
	CALL(semtimedop, PLAIN, "a semaphore"),
	CALL(rt_sigsuspend, PLAIN, "a signal"),
	CALL(rt_sigtimedwait, PLAIN, "a signal"),
	CALL(epoll_pwait, PLAIN, "an event"),
	CALL(ppoll, PLAIN, "an event"),
	CALL(pselect6, PLAIN, "an event"),
#ifdef SYS_poll /* arm64 has only the newer forms */
	CALL(epoll_wait, PLAIN, "an event"),
	CALL(poll, PLAIN, "an event"),
	CALL(select, PLAIN, "an event"),
	CALL(pause, PLAIN, "a signal"),
#endif
};

/* glibc's mutex starts with its futex, a count and its owner. Other things rarely look like it. */
static uint32_t holder_of(const struct gp_threads *threads, uint32_t pid, uint32_t tid,
			  uint64_t address)
{
	struct {
		uint32_t lock, count, owner, users;
	} mutex;
	const struct gp_thread *owner;

	if (gp_sleeper_copy((pid_t)tid, address, &mutex, sizeof(mutex)) != sizeof(mutex) ||
	    mutex.lock != 2 || !mutex.users || mutex.owner == tid)
		return 0;
	owner = gp_threads_find(threads, mutex.owner);
	return owner && owner->pid == pid ? mutex.owner : 0;
}

static char *name_descriptor(uint32_t tid, uint64_t fd, enum kind kind, uint64_t *object)
{
	g_autofree char *link = g_strdup_printf("fd/%u", (unsigned)fd);
	g_autofree char *path = gp_proc_link((pid_t)tid, link);

	if (!path)
		return NULL;
	*object = g_str_hash(path);
	if (g_str_has_prefix(path, "pipe:"))
		return g_strdup("a pipe");
	if (g_str_has_prefix(path, "socket:"))
		return g_strdup("a socket (the network)");
	if (g_str_has_suffix(path, "[timerfd]"))
		return g_strdup("a timer");
	if (kind == FILE_LOCK)
		return g_strconcat("a lock on ", path, NULL);
	return kind == FLUSH ? g_strconcat(path, " (the disk)", NULL) : g_steal_pointer(&path);
}

struct gp_wait_cause gp_wait_cause_of(struct gp_tasks *tasks, const struct gp_threads *threads,
				      uint32_t pid, uint32_t tid, const struct gp_sleeper *sleeper)
{
	const struct call *call = calls;
	struct gp_wait_cause cause = { NULL };
	const char *mapping, *symbol = NULL;

	while (call < calls + G_N_ELEMENTS(calls) && call->number != sleeper->call)
		call++;
	/* A 32-bit process numbers its calls differently. */
	if (call == calls + G_N_ELEMENTS(calls) || sleeper->sp <= UINT32_MAX)
		return cause;
	cause.for_thread = call->kind == FUTEX || call->kind == CHILD;
	if (call->kind == FUTEX) {
		cause.object = sleeper->arguments[0];
		cause.holder = holder_of(threads, pid, tid, cause.object);
		symbol = gp_tasks_variable(tasks, pid, cause.object, &mapping);
	}
	if (call->what)
		cause.what = g_strdup(symbol ? symbol : call->what);
	else
		cause.what = name_descriptor(tid, sleeper->arguments[0], call->kind, &cause.object);
	return cause;
}
