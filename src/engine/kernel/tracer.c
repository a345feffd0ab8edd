/*
 * This runs in gateprof's memory while the rest of gateprof may be stopped, with any lock held. So
 * it allocates nothing, takes no lock and calls no GLib.
 */
#include "engine/kernel/tracer.h"

#include "base/clock.h"
#include "engine/kernel/tracee.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ERESTARTNOINTR 513 /* a signal came first, and the call will be made again */
#define MAX_STOPS 1024	   /* on the way to a call: signal handlers can make others first */
#define PARENT_DIED SIGRTMIN

#define LOOK_PERIOD_NS 5000000
#define THREAD_LOOK_PERIOD_NS 100000 /* a thread cannot have SIGCHLD to itself */
/* How long a thread waits for an engine that is asleep, and for one that is at work. */
#define ASLEEP_LIMIT_NS 100000000
#define BUSY_LIMIT_NS 5000000000

static void set_state(struct hold_slot *slot, enum slot_state state)
{
	__atomic_store_n(&slot->state, state, __ATOMIC_RELEASE);
}

static enum slot_state state_of(const struct hold_slot *slot)
{
	return __atomic_load_n(&slot->state, __ATOMIC_ACQUIRE);
}

static uint32_t *release_word(const struct tracer *tracer, const struct hold_request *request)
{
	return &tracer->programs->board->released[request->ticket % MAX_HOLDS];
}

static void end_spin(const struct tracer *tracer, const struct hold_request *request)
{
	__atomic_store_n(release_word(tracer, request), request->ticket, __ATOMIC_RELEASE);
}

static void count_missed_hold(const struct tracer *tracer)
{
	__atomic_fetch_add(&tracer->programs->board->timeouts, 1, __ATOMIC_RELAXED);
}

static void end_signal_stop(const struct hold_request *request)
{
	if (request->by_signal)
		kill((pid_t)request->pid, SIGCONT);
}

static void let_go(const struct tracer *tracer, struct hold_slot *slot)
{
	/* Passed on, that signal could take effect after the SIGCONT. */
	if (slot->job.request.by_signal && slot->status == SIGSTOP)
		slot->status = 0;
	if (slot->tracee)
		kernel_tracee_resume(PTRACE_DETACH, slot->tracee, slot->status);
	else if (slot->waits && !slot->job.is_stopped)
		end_spin(tracer, &slot->job.request);
	if (slot->waits)
		end_signal_stop(&slot->job.request);
	slot->tracee = 0;
	slot->waits = false;
}

static void count_remap(const struct tracer *tracer, const struct hold_request *request, int step)
{
	if (HOLD_IS_VITAL(request->hold))
		__atomic_fetch_add(&tracer->programs->board->remaps, step, __ATOMIC_SEQ_CST);
}

static void finish(const struct tracer *tracer, struct hold_slot *slot)
{
	let_go(tracer, slot);
	count_remap(tracer, &slot->job.request, -1);
	set_state(slot, SLOT_FREE);
}

static void queue(struct tracer *tracer, struct hold_slot *slot)
{
	slot->queued_ns = gp_now_ns();
	set_state(slot, SLOT_QUEUED);
	eventfd_write(tracer->jobs_fd, 1);
}

static void run_on(struct hold_slot *slot, enum slot_state state)
{
	kernel_tracee_resume(PTRACE_SYSCALL, slot->tracee, slot->status);
	set_state(slot, state);
}

static bool forks(const struct hold_request *request)
{
	return request->hold == HOLD_FORK || request->hold == HOLD_CLONE;
}

static struct hold_slot *free_slot(struct tracer *tracer)
{
	for (unsigned i = 0; i < tracer->used; i++)
		if (state_of(&tracer->slots[i]) == SLOT_FREE)
			return &tracer->slots[i];
	if (tracer->used == MAX_HOLDS)
		return NULL;
	return &tracer->slots[__atomic_fetch_add(&tracer->used, 1, __ATOMIC_RELEASE)];
}

int kernel_tracer_take(void *context, void *data, size_t size)
{
	const uintptr_t follow = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
	const struct hold_request *request = data;
	struct tracer *tracer = context;
	struct hold_slot *slot = free_slot(tracer);
	pid_t tid = (pid_t)request->tid;

	if (tracer->is_ending) {
		end_signal_stop(request);
		return 0;
	}
	/* A thread that has given up may be anywhere, and a stop could interrupt a system call. */
	if (!request->by_signal &&
	    (int32_t)(__atomic_load_n(release_word(tracer, request), __ATOMIC_ACQUIRE) -
		      request->ticket) >= 0)
		return 0;
	/* One that was held by a signal has begun already, and the programs have counted it. */
	count_remap(tracer, request, !!slot - (int)request->by_signal);
	if (!slot) {
		count_missed_hold(tracer);
		end_spin(tracer, request);
		end_signal_stop(request);
		return 0;
	}
	*slot = (struct hold_slot){ .job.request = *request,
				    .job.has_returned = request->by_signal,
				    .waits = true };
	if (tid && !ptrace(PTRACE_SEIZE, tid, NULL,
			   PTRACE_O_TRACESYSGOOD | (forks(request) ? follow : 0))) {
		ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
		/* Being traced now shows that this call is held. Its next one may not be. */
		__sync_bool_compare_and_swap(&tracer->programs->board->last_remapper, tid, 0);
		end_spin(tracer, request);
		slot->tracee = tid;
		slot->job.is_stopped = true;
		set_state(slot, SLOT_STOPPING);
	} else if (forks(request)) {
		finish(tracer, slot);
	} else {
		queue(tracer, slot);
	}
	return 0;
}

static bool is_awaited(const struct hold_request *request, uint64_t number)
{
	switch (request->hold) {
	case HOLD_MAP:
		return number == SYS_mmap;
	case HOLD_MOVE:
		return number == SYS_mremap;
	case HOLD_PROTECT:
		return number == SYS_mprotect || number == SYS_pkey_mprotect;
	case HOLD_DISCARD:
		return number == SYS_madvise;
	default:
#ifdef SYS_fork
		if (number == SYS_fork || number == SYS_vfork)
			return true;
#endif
		/* Not clone3: where that is refused, clone is tried next. */
		return number == SYS_clone;
	}
}

/* At a stop: whether the call that the thread was held for has just returned for good. */
static bool has_returned(struct hold_slot *slot)
{
	struct __ptrace_syscall_info info;

	if (slot->status != SYSCALL_STOP ||
	    ptrace(PTRACE_GET_SYSCALL_INFO, slot->tracee, sizeof(info), &info) <= 0)
		return false;
	if (info.op == PTRACE_SYSCALL_INFO_EXIT)
		return slot->in_call && info.exit.rval != -ERESTARTNOINTR;
	slot->in_call = is_awaited(&slot->job.request, info.entry.nr);
	return false;
}

/* A thread that job control stops is not to be resumed. */
static bool may_run_on(struct hold_slot *slot)
{
	bool job_control =
		slot->status >> 8 == PTRACE_EVENT_STOP && (slot->status & 0xff) != SIGTRAP;

	return !job_control && slot->stops++ < MAX_STOPS;
}

static void step_to_fork(struct tracer *tracer, struct hold_slot *slot)
{
	int event = slot->status >> 8;
	unsigned long child = 0;

	if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK ||
	    event == PTRACE_EVENT_CLONE)
		ptrace(PTRACE_GETEVENTMSG, slot->tracee, NULL, &child);
	if (child) {
		/* The child is traced from birth, and stops before its first instruction. */
		kernel_tracee_resume(PTRACE_DETACH, slot->tracee, slot->status);
		slot->tracee = slot->job.child = (pid_t)child;
		set_state(slot, SLOT_STOPPING);
	} else if (has_returned(slot) || !may_run_on(slot)) {
		finish(tracer, slot);
	} else {
		run_on(slot, SLOT_TO_FORK);
	}
}

static void step_to_return(struct tracer *tracer, struct hold_slot *slot)
{
	if (has_returned(slot)) {
		slot->job.has_returned = true;
		queue(tracer, slot);
	} else if (may_run_on(slot)) {
		run_on(slot, SLOT_TO_RETURN);
	} else {
		finish(tracer, slot);
	}
}

static void after_job(struct tracer *tracer, struct hold_slot *slot)
{
	struct hold_job *job = &slot->job;

	if (slot->tracee && HOLD_CHANGES_MEMORY(job->request.hold) && !job->has_returned) {
		step_to_return(tracer, slot);
	} else if (slot->tracee && job->order.count) {
		kernel_tracee_map(slot->tracee, &job->order);
		job->order.count = 0;
		queue(tracer, slot);
	} else {
		finish(tracer, slot);
	}
}

/* Does what can be done for a slot. Returns whether to try again at once. */
static bool advance(struct tracer *tracer, struct hold_slot *slot)
{
	enum slot_state state = state_of(slot);
	int status;

	if (state == SLOT_SERVED)
		after_job(tracer, slot);
	if (state == SLOT_FREE || state == SLOT_SERVED || !slot->tracee)
		return false;
	status = kernel_tracee_wait(slot->tracee, WNOHANG);
	if (status == TRACEE_GONE) {
		slot->tracee = 0;
		slot->waits = false;
		if (state != SLOT_QUEUED)
			finish(tracer, slot);
	}
	if (status < 0 || state == SLOT_QUEUED)
		return false;
	slot->status = status;
	if (state == SLOT_TO_RETURN)
		step_to_return(tracer, slot);
	else if (forks(&slot->job.request) && !slot->job.child)
		step_to_fork(tracer, slot);
	else
		queue(tracer, slot);
	return true;
}

/* The state of the engine's thread, as ps shows it. It follows the name, which may hold anything.
 */
static char engine_state(const struct tracer *tracer)
{
	char text[128] = "";
	const char *end;

	if (pread(__atomic_load_n(&tracer->engine_stat, __ATOMIC_RELAXED), text, sizeof(text) - 3,
		  0) <= 0)
		return 'R';
	end = strrchr(text, ')');
	return end ? end[2] : 'R';
}

/*
 * An engine that only waits for a CPU or for the kernel will come, however loaded the machine is.
 * That includes its sleep while links are closed. One that is stopped, or sleeps for any other
 * reason though it has been woken, may never.
 */
static bool is_worth_waiting(struct tracer *tracer, uint64_t oldest_ns)
{
	uint64_t now_ns = gp_now_ns();
	char state;

	if (now_ns - oldest_ns < LOOK_PERIOD_NS)
		return true;
	state = engine_state(tracer);
	if (state != 'S' || kernel_closer_is_awaited(tracer->closer))
		tracer->engine_awake_ns = now_ns;
	return state != 'T' && now_ns - MAX(oldest_ns, tracer->engine_awake_ns) < ASLEEP_LIMIT_NS &&
	       now_ns - oldest_ns < BUSY_LIMIT_NS;
}

/* Lets threads go that wait in vain. Returns whether any slot is in use. */
static bool enforce_limits(struct tracer *tracer)
{
	uint32_t *stalled = &tracer->programs->board->stalled;
	uint64_t oldest_ns = UINT64_MAX;
	bool in_use = false;

	for (const struct hold_slot *slot = tracer->slots; slot < tracer->slots + tracer->used;
	     slot++) {
		in_use |= state_of(slot) != SLOT_FREE;
		if (state_of(slot) == SLOT_QUEUED)
			oldest_ns = MIN(oldest_ns, slot->queued_ns);
	}
	*stalled = oldest_ns != UINT64_MAX && (*stalled || !is_worth_waiting(tracer, oldest_ns));
	for (struct hold_slot *slot = tracer->slots;
	     *stalled && slot < tracer->slots + tracer->used; slot++) {
		if (state_of(slot) == SLOT_QUEUED && slot->waits &&
		    !HOLD_IS_VITAL(slot->job.request.hold)) {
			count_missed_hold(tracer);
			let_go(tracer, slot);
		}
	}
	return in_use;
}

/* The kernel detaches from whatever is still traced as this task ends, but SIGSTOP would last. */
static void end_signal_stops(struct tracer *tracer)
{
	tracer->is_ending = true;
	ring_buffer__consume(tracer->requests);
	for (unsigned i = 0; i < tracer->used; i++)
		if (tracer->slots[i].waits)
			end_signal_stop(&tracer->slots[i].job.request);
}

/* Out of reach of the terminal's signals, and of those for gateprof's process group. */
static int become_helper(void)
{
	sigset_t signals;

	setsid();
	prctl(PR_SET_PDEATHSIG, PARENT_DIED);
	/* Where SIGCHLD is ignored, a tracee's stop sends none. */
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, PARENT_DIED);
	return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

int kernel_tracer_run(void *context)
{
	struct tracer *tracer = context;
	struct pollfd sources[] = {
		{ tracer->is_thread ? -1 : become_helper(), POLLIN },
		{ tracer->served_fd, POLLIN },
		{ ring_buffer__epoll_fd(tracer->requests), POLLIN },
	};
	struct timespec period = { 0, sources[0].fd < 0 ? THREAD_LOOK_PERIOD_NS : LOOK_PERIOD_NS };
	struct signalfd_siginfo signal;
	eventfd_t ignored;

	prctl(PR_SET_NAME, "gateprof-holds");
	kernel_command(tracer->programs, COMMAND_INTRODUCE_TRACER, 0, 0);
	eventfd_write(tracer->jobs_fd, 1);
	while (!__atomic_load_n(&tracer->quit, __ATOMIC_ACQUIRE) &&
	       (tracer->is_thread || getppid() == tracer->parent)) {
		ppoll(sources, G_N_ELEMENTS(sources), enforce_limits(tracer) ? &period : NULL,
		      NULL);
		while (sources[0].revents && read(sources[0].fd, &signal, sizeof(signal)) > 0)
			continue;
		if (sources[1].revents)
			eventfd_read(tracer->served_fd, &ignored);
		ring_buffer__consume(tracer->requests);
		for (unsigned i = 0; i < tracer->used; i++)
			while (advance(tracer, &tracer->slots[i]))
				continue;
	}
	end_signal_stops(tracer);
	if (sources[0].fd >= 0)
		close(sources[0].fd);
	return 0;
}
