/*
 * Holding a thread while its new code is probed, in a way that outlives gateprof's own death, and
 * that ends if gateprof is stopped or stuck.
 *
 * The thread starts by spinning in a probe (bpf/holds.h). That wastes a CPU, and on older kernels
 * blocks attaching to the same instruction, so the tracer takes over at once: it seizes the thread
 * with ptrace, asks for a stop, and ends the spin. For a fork it lets the thread run up to the
 * system call, and holds the child instead, before its first instruction.
 *
 *     target:   probe ~~spin~~> stopped ........................> runs on
 *     tracer:          seize -> release -> queue the job -> wait -> detach
 *     engine:                                  attach probes
 *
 * No signal or breakpoint is involved, and the stop is never inside a system call, so nothing is
 * interrupted. Where ptrace is refused, the thread spins for the whole job, and a child is probed
 * late.
 *
 * Only its tracer can end a stop, and Ctrl-Z stops every thread of a process. So the tracer is a
 * process of its own, in its own session, which shares gateprof's memory and descriptors. When the
 * engine does not come, it lets the threads go and says on the board that no more are to wait. When
 * gateprof dies, it ends, and the kernel detaches.
 */
#include "engine/kernel/hold.h"

#include "engine/kernel/tracer.h"
#include "linux/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRACER_STACK_BYTES (256 << 10)

struct kernel_holder {
	struct tracer tracer;
	GThread *thread;
	pid_t server; /* the thread whose state the tracer watches */
	int failure;  /* an errno, if the tracer could not be started */
};

/* Yama lets an ordinary user trace only descendants, and the target is none of the helper's. */
static bool needs_ancestry(void)
{
	g_autofree char *scope = gp_sysfs_read("/proc/sys/kernel/yama/ptrace_scope");

	return scope && g_str_equal(scope, "1") && !gp_has_capability(CAP_SYS_PTRACE);
}

/*
 * The helper uses this thread's thread-local storage, so the thread does nothing but wait. Its exit
 * sends no signal, which also keeps it from a wait() elsewhere in the program.
 */
static void *start_tracer(void *context)
{
	struct kernel_holder *holder = context;
	struct tracer *tracer = &holder->tracer;
	g_autofree char *stack = g_malloc(TRACER_STACK_BYTES);
	sigset_t all;
	pid_t helper;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	if (tracer->is_thread) {
		kernel_tracer_run(tracer);
		return NULL;
	}
	helper = clone(kernel_tracer_run, stack + TRACER_STACK_BYTES, CLONE_VM | CLONE_FILES,
		       tracer);
	if (helper < 0) {
		holder->failure = errno;
		eventfd_write(tracer->jobs_fd, 1);
		return NULL;
	}
	while (waitpid(helper, NULL, __WCLONE) < 0 && errno == EINTR)
		continue;
	if (!__atomic_load_n(&tracer->quit, __ATOMIC_ACQUIRE))
		__atomic_fetch_add(&tracer->programs->board->timeouts, 1, __ATOMIC_RELAXED);
	return NULL;
}

static void become_server(struct kernel_holder *holder)
{
	int stat = open("/proc/thread-self/stat", O_RDONLY | O_CLOEXEC);

	holder->server = gettid();
	stat = __atomic_exchange_n(&holder->tracer.engine_stat, stat, __ATOMIC_RELAXED);
	if (stat >= 0)
		close(stat);
}

struct gp_error *kernel_holder_new(const struct kernel_programs *programs,
				   const struct kernel_closer *closer, struct kernel_holder **out)
{
	struct kernel_holder *holder = *out = g_new0(struct kernel_holder, 1);
	struct tracer *tracer = &holder->tracer;
	struct pollfd started;

	tracer->programs = programs;
	tracer->closer = closer;
	tracer->parent = getpid();
	tracer->is_thread = needs_ancestry();
	tracer->engine_stat = -1;
	become_server(holder);
	tracer->jobs_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	tracer->served_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	tracer->requests = ring_buffer__new(bpf_map__fd(programs->bpf->maps.requests),
					    kernel_tracer_take, tracer, NULL);
	if (tracer->jobs_fd < 0 || tracer->served_fd < 0 || !tracer->requests)
		return gp_error_errno(errno, NULL, "cannot listen to the target's probes");
	holder->thread = g_thread_new("gateprof-holds", start_tracer, holder);
	started = (struct pollfd){ tracer->jobs_fd, POLLIN };
	TEMP_FAILURE_RETRY(poll(&started, 1, -1));
	return holder->failure ? gp_error_errno(holder->failure, NULL,
						"cannot start the process that follows the target")
			       : NULL;
}

int kernel_holder_fd(const struct kernel_holder *holder)
{
	return holder->tracer.jobs_fd;
}

void kernel_serve_holds(struct kernel_holder *holder, kernel_hold_fn *serve, void *context)
{
	struct tracer *tracer = &holder->tracer;
	eventfd_t ignored;

	if (holder->server != gettid())
		become_server(holder);
	if (eventfd_read(tracer->jobs_fd, &ignored))
		return;
	for (unsigned i = 0; i < __atomic_load_n(&tracer->used, __ATOMIC_ACQUIRE); i++) {
		struct hold_slot *slot = &tracer->slots[i];

		if (__atomic_load_n(&slot->state, __ATOMIC_ACQUIRE) != SLOT_QUEUED)
			continue;
		serve(context, &slot->job);
		__atomic_store_n(&slot->state, SLOT_SERVED, __ATOMIC_RELEASE);
		eventfd_write(tracer->served_fd, 1);
	}
}

void kernel_holder_free(struct kernel_holder *holder)
{
	struct tracer *tracer = &holder->tracer;

	tracer->programs->board->gone = true;
	__atomic_store_n(&tracer->quit, true, __ATOMIC_RELEASE);
	if (holder->thread) {
		eventfd_write(tracer->served_fd, 1);
		g_thread_join(holder->thread);
	}
	ring_buffer__free(tracer->requests);
	close(tracer->jobs_fd);
	close(tracer->served_fd);
	close(tracer->engine_stat);
	g_free(holder);
}
