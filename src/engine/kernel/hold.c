/*
 * Holding a thread while its new code is probed, in a way that outlives gateprof's own death.
 *
 * The thread starts by spinning in a probe (bpf/holds.h). That wastes a CPU, and on older kernels
 * blocks attaching to the same instruction, so a thread of ours takes over at once: it seizes the
 * target with ptrace, asks for a stop, and ends the spin. For a fork it lets the thread run up to
 * the system call, and holds the child instead, before its first instruction.
 *
 *     target:   probe ~~spin~~> stopped ........................> runs on
 *     worker:          seize -> release -> queue the job -> wait -> detach
 *     engine:                                  attach probes
 *
 * No signal or breakpoint is involved, and the stop is never inside a system call, so nothing is
 * interrupted. If gateprof is killed, the kernel detaches and the thread runs on. Where ptrace is
 * refused, as under a debugger, the thread spins for the whole job, and a child is probed late.
 */
#include "engine/kernel/hold.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SYSCALL_STOP (SIGTRAP | 0x80)
#define ERESTARTNOINTR 513 /* a signal came first, and the call will be made again */
#define MAX_STOPS_TO_FORK 1024
#define WORKER_STACK_BYTES (256 << 10)

struct kernel_holder {
	struct board *board;
	struct ring_buffer *requests;
	int jobs_fd, stop_fd;
	GThread *dispatcher;

	GMutex lock;
	GCond changed;
	GQueue jobs; /* workers that wait for the engine */
	GQueue workers;
	bool stopping;
};

struct worker {
	struct kernel_holder *holder;
	pthread_t thread;
	struct hold_request request;
	pid_t child;
	bool served, finished;
};

static void release_spin(struct worker *worker)
{
	uint32_t ticket = worker->request.ticket;

	__atomic_store_n(&worker->holder->board->released[ticket % MAX_HOLDS], ticket,
			 __ATOMIC_RELEASE);
}

static void wait_for_engine(struct worker *worker)
{
	struct kernel_holder *holder = worker->holder;

	g_mutex_lock(&holder->lock);
	g_queue_push_tail(&holder->jobs, worker);
	eventfd_write(holder->jobs_fd, 1);
	while (!worker->served && !holder->stopping)
		g_cond_wait(&holder->changed, &holder->lock);
	g_queue_remove(&holder->jobs, worker);
	g_mutex_unlock(&holder->lock);
}

/*
 * Returns the stop's status, or -1 if the thread has died. It never reaps: an exit status is for
 * the parent, and a signal that we have not taken is still delivered should we be killed.
 */
static int wait_for_stop(pid_t tid)
{
	siginfo_t info;
	int failed;

	pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
	failed = TEMP_FAILURE_RETRY(
		waitid(P_PID, tid, &info, WSTOPPED | WEXITED | WNOWAIT | __WALL));
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	return !failed && info.si_code == CLD_TRAPPED ? info.si_status : -1;
}

/* Ends a stop, passing on the signal that caused it, if one did. */
static void resume(enum __ptrace_request how, pid_t tid, int status)
{
	uintptr_t signal = status > 0 && status < NSIG ? status : 0;

	ptrace(how, tid, NULL, signal);
}

static bool is_fork_event(int status)
{
	int event = status >> 8;

	return event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK ||
	       event == PTRACE_EVENT_CLONE;
}

static bool is_fork_call(uint64_t number)
{
#ifdef SYS_fork
	if (number == SYS_fork || number == SYS_vfork)
		return true;
#endif
	/* Not clone3: where that is refused, clone is tried next. */
	return number == SYS_clone;
}

/* At a system call's entry or exit: whether a fork has just failed for good. */
static bool fork_has_failed(pid_t tid, bool *forking)
{
	struct __ptrace_syscall_info info;

	if (ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof(info), &info) <= 0)
		return true;
	if (info.op == PTRACE_SYSCALL_INFO_EXIT)
		return *forking && info.exit.rval != -ERESTARTNOINTR;
	*forking = is_fork_call(info.entry.nr);
	return false;
}

/* Runs a stopped thread until it has forked or failed to, and lets it go. Returns the child. */
static pid_t run_to_fork(pid_t tid, int status)
{
	unsigned long child = 0;
	bool forking = false;

	for (int stops = 0; status >= 0 && stops < MAX_STOPS_TO_FORK; stops++) {
		bool job_control = status >> 8 == PTRACE_EVENT_STOP && (status & 0xff) != SIGTRAP;

		if (is_fork_event(status))
			ptrace(PTRACE_GETEVENTMSG, tid, NULL, &child);
		if (child || job_control ||
		    (status == SYSCALL_STOP && fork_has_failed(tid, &forking)))
			break;
		resume(PTRACE_SYSCALL, tid, status);
		status = wait_for_stop(tid);
	}
	resume(PTRACE_DETACH, tid, status);
	return (pid_t)child;
}

static void hold(struct worker *worker)
{
	bool forks = worker->request.hold == HOLD_FORK || worker->request.hold == HOLD_CLONE;
	uintptr_t options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
			    PTRACE_O_TRACECLONE;
	pid_t tid = (pid_t)worker->request.tid;
	int status;

	if (!tid || ptrace(PTRACE_SEIZE, tid, NULL, forks ? options : 0)) {
		if (!forks)
			wait_for_engine(worker);
		release_spin(worker);
		return;
	}
	ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
	release_spin(worker);
	status = wait_for_stop(tid);
	if (forks) {
		tid = worker->child = run_to_fork(tid, status);
		status = tid ? wait_for_stop(tid) : -1;
	}
	if (status < 0)
		return;
	wait_for_engine(worker);
	resume(PTRACE_DETACH, tid, status);
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	hold(worker);
	__atomic_store_n(&worker->finished, true, __ATOMIC_RELEASE);
	return NULL;
}

/* Only the dispatcher, and after it kernel_holder_free(), touches the list of workers. */
static void reap_workers(struct kernel_holder *holder, bool all)
{
	for (GList *link = holder->workers.head, *next; link; link = next) {
		struct worker *worker = link->data;

		next = link->next;
		if (!all && !__atomic_load_n(&worker->finished, __ATOMIC_ACQUIRE))
			continue;
		/* A thread that ends lets go of whatever it traces. */
		if (!__atomic_load_n(&worker->finished, __ATOMIC_ACQUIRE))
			pthread_cancel(worker->thread);
		pthread_join(worker->thread, NULL);
		g_queue_delete_link(&holder->workers, link);
		g_free(worker);
	}
}

static int take_request(void *context, void *data, size_t size)
{
	struct kernel_holder *holder = context;
	struct worker *worker = g_new0(struct worker, 1);
	pthread_attr_t attributes;

	worker->holder = holder;
	worker->request = *(const struct hold_request *)data;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
	if (pthread_create(&worker->thread, &attributes, work, worker) == 0) {
		g_queue_push_tail(&holder->workers, worker);
	} else {
		__atomic_fetch_add(&holder->board->timeouts, 1, __ATOMIC_RELAXED);
		release_spin(worker);
		g_free(worker);
	}
	pthread_attr_destroy(&attributes);
	return 0;
}

static void *dispatch(void *argument)
{
	struct kernel_holder *holder = argument;
	struct pollfd sources[] = {
		{ holder->stop_fd, POLLIN },
		{ ring_buffer__epoll_fd(holder->requests), POLLIN },
	};
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	while (poll(sources, G_N_ELEMENTS(sources), -1) < 0 || !sources[0].revents) {
		ring_buffer__consume(holder->requests);
		reap_workers(holder, false);
	}
	return NULL;
}

struct gp_error *kernel_holder_new(const struct kernel_programs *programs,
				   struct kernel_holder **out)
{
	struct kernel_holder *holder = g_new0(struct kernel_holder, 1);

	*out = holder;
	holder->board = programs->board;
	holder->jobs_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	holder->stop_fd = eventfd(0, EFD_CLOEXEC);
	holder->requests = ring_buffer__new(bpf_map__fd(programs->bpf->maps.requests), take_request,
					    holder, NULL);
	if (holder->jobs_fd < 0 || holder->stop_fd < 0 || !holder->requests)
		return gp_error_errno(errno, NULL, "cannot listen to the target's probes");
	holder->dispatcher = g_thread_new("gateprof-holds", dispatch, holder);
	return NULL;
}

int kernel_holder_fd(const struct kernel_holder *holder)
{
	return holder->jobs_fd;
}

void kernel_serve_holds(struct kernel_holder *holder, kernel_hold_fn *serve, void *context)
{
	eventfd_t ignored;

	eventfd_read(holder->jobs_fd, &ignored);
	for (;;) {
		struct worker *worker;

		g_mutex_lock(&holder->lock);
		worker = g_queue_pop_head(&holder->jobs);
		g_mutex_unlock(&holder->lock);
		if (!worker)
			return;
		serve(context, &worker->request, worker->child);
		g_mutex_lock(&holder->lock);
		worker->served = true;
		g_cond_broadcast(&holder->changed);
		g_mutex_unlock(&holder->lock);
	}
}

void kernel_holder_free(struct kernel_holder *holder)
{
	if (!holder)
		return;
	holder->board->gone = true;
	if (holder->dispatcher) {
		eventfd_write(holder->stop_fd, 1);
		g_thread_join(holder->dispatcher);
	}
	g_mutex_lock(&holder->lock);
	holder->stopping = true;
	g_cond_broadcast(&holder->changed);
	g_mutex_unlock(&holder->lock);
	reap_workers(holder, true);
	ring_buffer__free(holder->requests);
	close(holder->jobs_fd);
	close(holder->stop_fd);
	g_free(holder);
}
