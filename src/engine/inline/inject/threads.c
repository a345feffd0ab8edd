/*
 * Stopping a process so that it cannot tell, and so that nothing is lost if the tracer dies.
 *
 * A stop wakes a thread from its system call. Most calls start again by themselves, but a few, such
 * as epoll_wait(), return EINTR. That result is changed to ERESTARTNOHAND: the kernel then starts
 * the call again, unless a signal handler runs, in which case EINTR is right.
 *
 * A read of zeroes or random bytes, which programs expect to be whole, returns what it has so far.
 * That call is made again from its start.
 *
 * While a thread is traced, the signals that it ignores are queued all the same, and one of them
 * could wake another thread that is not traced. So every thread is seized before any is stopped,
 * and all are let go in one step, by the end of the tracing thread.
 */
#include "engine/inline/inject/threads.h"

#include "base/array.h"
#include "base/clock.h"
#include "engine/inline/inject/injector.h"
#include "engine/inline/inject/tracee.h"
#include "linux/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/kcmp.h>
#include <linux/major.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#define TICK_NS 2000000
#define MOST_SEIZURES 5
#define MOST_NEW_PIDS 256
#define BLOCKED_NS 10000000 /* for this long, a thread is taken to be waiting for a device */

static __thread sigjmp_buf *escape;

static void tick(int number)
{
	if (escape)
		siglongjmp(*escape, 1);
}

bool gp_threads_start_ticks(timer_t *timer)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM };
	const struct itimerspec ticks = { { 0, TICK_NS }, { 0, TICK_NS } };

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = tick, .sa_flags = SA_NODEFER }, NULL);
	event._sigev_un._tid = gettid();
	return !timer_create(CLOCK_MONOTONIC, &event, timer) &&
	       !timer_settime(*timer, 0, &ticks, NULL);
}

static struct gp_held_thread *find_thread(GArray *threads, pid_t tid)
{
	GP_EACH(struct gp_held_thread, thread, threads)
		if (thread->tid == tid)
			return thread;
	return NULL;
}

static struct gp_error *busy(const char *why)
{
	return gp_error_new(GP_ERROR_BUSY, NULL, "%s", why);
}

static struct gp_error *ended(void)
{
	return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "it has ended");
}

/*
 * Returns 0 or an errno. PTRACE_SEIZE waits for an exec to finish, which in turn waits for us to
 * reap the threads that it has killed. No signal ends that wait, so the tick jumps out of it.
 */
static int seize(pid_t tid)
{
	sigjmp_buf here;
	int failure = EINTR;

	if (!sigsetjmp(here, 0)) {
		escape = &here;
		failure =
			gp_ptrace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC)
				? errno
				: 0;
		escape = NULL;
		return failure;
	}
	escape = NULL;
	return EINTR;
}

/* The status is read after the attempt, so a tracer that it does not show may just have left. */
struct gp_error *gp_threads_seize(GArray *threads, pid_t tid)
{
	struct gp_held_thread thread = { tid };
	struct gp_task_status status = { 0 };
	int failure = EINTR;

	for (unsigned i = 0; i < MOST_SEIZURES && failure && !status.tracer; i++) {
		failure = seize(tid);
		if (failure && (!gp_proc_status(tid, &status) || strchr("ZX", status.state)))
			return ended();
	}
	if (!failure || status.tracer == gettid()) {
		g_array_append_val(threads, thread);
		return NULL;
	}
	if (failure == EINTR || (status.tracer && gp_is_injector(status.tracer)))
		return busy("it is starting another program");
	if (status.tracer)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "process %d traces it",
				    gp_proc_process_of(status.tracer));
	return gp_error_errno(failure, NULL, "it may not be traced");
}

bool gp_thread_will_restart(const struct gp_held_thread *thread)
{
	long result = -(long)thread->registers.rax;

	return (long)thread->registers.orig_rax >= 0 &&
	       ((result >= ERESTARTSYS && result <= ERESTARTNOHAND) ||
		result == ERESTART_RESTARTBLOCK);
}

void gp_thread_commit(const struct gp_held_thread *thread)
{
	gp_ptrace(PTRACE_SETREGS, thread->tid, 0, (uintptr_t)&thread->registers);
}

/* /dev/zero, /dev/full, /dev/random and /dev/urandom: what a read takes from them is no loss. */
static bool is_endless_device(pid_t tid, int fd)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", tid, fd);
	struct statx file;

	/* The flag keeps it from asking a server, which may be the stopped process itself. */
	return !statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &file) &&
	       S_ISCHR(file.stx_mode) && file.stx_rdev_major == MEM_MAJOR &&
	       (file.stx_rdev_minor == 5 || (file.stx_rdev_minor >= 7 && file.stx_rdev_minor <= 9));
}

/* The size of a vectored read is not looked up: making a whole one again does no harm. */
static bool is_short_and_repeatable(const struct gp_held_thread *thread)
{
	const struct user_regs_struct *registers = &thread->registers;

	if ((long)registers->rax <= 0 || registers->cs != GP_USER_CODE_SEGMENT)
		return false;
	switch (registers->orig_rax) {
	case SYS_getrandom:
		return registers->rax < registers->rsi;
	case SYS_read:
	case SYS_pread64:
		return registers->rax < registers->rdx &&
		       is_endless_device(thread->tid, (int)registers->rdi);
	case SYS_readv:
	case SYS_preadv:
	case SYS_preadv2:
		return is_endless_device(thread->tid, (int)registers->rdi);
	default:
		return false;
	}
}

/* close() has freed its descriptor even when it reports EINTR. */
static void read_registers(struct gp_held_thread *thread)
{
	struct user_regs_struct *registers = &thread->registers;

	gp_ptrace(PTRACE_GETREGS, thread->tid, 0, (uintptr_t)registers);
	if (is_short_and_repeatable(thread))
		registers->rax = -ERESTARTNOINTR;
	else if ((long)registers->orig_rax >= 0 && (long)registers->rax == -EINTR &&
		 registers->orig_rax != SYS_close)
		registers->rax = -ERESTARTNOHAND;
	else
		return;
	gp_thread_commit(thread);
}

/* Threads that were blocked, and have stopped since. A signal must stay where it is. */
void gp_threads_mend_stragglers(GArray *threads)
{
	GP_EACH(struct gp_held_thread, thread, threads)
		if (thread->blocked &&
		    !gp_ptrace(PTRACE_GETREGS, thread->tid, 0, (uintptr_t)&thread->registers))
			read_registers(thread);
}

static int event_of(int status)
{
	return status >> 16;
}

/* The file ends with the stack pointer and the program counter, unless the thread is running. */
static bool locate_blocked(struct gp_held_thread *thread, char state, bool for_long)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/syscall", thread->tid);
	g_autofree char *text = NULL;
	struct gp_task_status status;
	g_auto(GStrv) words = NULL;
	unsigned count;
	long number;

	if (!gp_proc_status(thread->tid, &status) || status.state != state ||
	    !g_file_get_contents(path, &text, NULL, NULL))
		return false;
	words = g_strsplit(text, " ", -1);
	count = g_strv_length(words);
	number = strtol(text, NULL, 10);
	if (count < 3 ||
	    (!for_long && number != SYS_vfork && number != SYS_clone && number != SYS_clone3))
		return false;
	thread->registers =
		(struct user_regs_struct){ .orig_rax = -1,
					   .rsp = strtoull(words[count - 2], NULL, 16),
					   .rip = strtoull(words[count - 1], NULL, 16) };
	return true;
}

/* A thread that waits for a disk, or for its child of vfork(), may not stop for a long time. */
static bool rest_are_blocked(GArray *threads, bool for_long)
{
	GP_EACH(struct gp_held_thread, thread, threads)
		if (!thread->stopped && !thread->blocked && !locate_blocked(thread, 'D', for_long))
			return false;
	GP_EACH(struct gp_held_thread, thread, threads)
		thread->blocked = !thread->stopped;
	return true;
}

/* A container may bar kcmp(). A thread that is blocked could then have a child of vfork() unseen.
 */
static bool can_find_sharers(void)
{
	return syscall(SYS_kcmp, getpid(), getpid(), KCMP_VM, 0, 0) == 0;
}

/* Returns whether it was being waited for. */
static bool forget_thread(GArray *threads, pid_t tid)
{
	struct gp_held_thread *thread = find_thread(threads, tid);
	bool awaited = thread && !thread->stopped && !thread->blocked;

	if (thread)
		g_array_remove_index(threads, thread - (struct gp_held_thread *)threads->data);
	return awaited;
}

static struct gp_error *await_stops(GArray *threads, unsigned waiting, uint64_t deadline,
				    bool *has_execed)
{
	uint64_t patience = gp_now_ns() + BLOCKED_NS;

	while (waiting) {
		int status;
		pid_t tid = waitpid(-1, &status, __WALL | __WNOTHREAD);
		struct gp_held_thread *thread = find_thread(threads, tid);

		if (tid < 0 && (errno != EINTR || gp_now_ns() > deadline))
			return busy("a thread would not stop");
		if (tid < 0 && rest_are_blocked(threads, gp_now_ns() > patience))
			return can_find_sharers() ? NULL : busy("a thread would not stop");
		/* The others are still waited for. It has lost its id, unless it was the main
		 * thread. */
		if (tid > 0 && event_of(status) == PTRACE_EVENT_EXEC) {
			unsigned long former = tid;

			gp_ptrace(PTRACE_GETEVENTMSG, tid, 0, (uintptr_t)&former);
			*has_execed = true;
			waiting -=
				forget_thread(threads, tid) + forget_thread(threads, (pid_t)former);
			continue;
		}
		if (!thread)
			continue;
		if (!WIFSTOPPED(status)) {
			waiting -= forget_thread(threads, tid);
			continue;
		}
		read_registers(thread);
		if (event_of(status) == PTRACE_EVENT_STOP) {
			waiting -= !thread->blocked;
			thread->stopped = true;
			thread->blocked = false;
		} else { /* a signal came first: it stops at the start of the handler */
			waiting += thread->blocked;
			thread->blocked = false;
			gp_ptrace(PTRACE_INTERRUPT, tid, 0, 0);
			gp_ptrace(PTRACE_CONT, tid, 0, WSTOPSIG(status));
		}
	}
	return NULL;
}

/* The file starts with the system call and its arguments. */
static void note_control_buffer(struct gp_held_thread *thread)
{
	int fd = gp_proc_open(thread->tid, "syscall", O_RDONLY);
	struct msghdr message;
	struct iovec ours = { &message, sizeof(message) }, theirs = ours;
	char text[128] = "", *next = text;

	if (fd < 0)
		return;
	if (read(fd, text, sizeof(text) - 1) > 0 && strtol(next, &next, 10) == SYS_recvmsg) {
		(void)strtoull(next, &next, 16);
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		theirs.iov_base = (void *)strtoull(next, NULL, 16);
		if (process_vm_readv(thread->tid, &ours, 1, &theirs, 1, 0) == sizeof(message))
			thread->control_buffer =
				(struct iovec){ message.msg_control, message.msg_controllen };
	}
	close(fd);
}

/* Sets `*whole` to false unless the list had every thread: one that ends can hide another. */
static struct gp_error *seize_new_threads(GArray *threads, pid_t pid, bool *whole)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
	g_autoptr(GArray) tids = gp_proc_threads(pid);
	struct stat folder;

	if (!stat(path, &folder) && folder.st_nlink != tids->len + 2)
		*whole = false;
	GP_EACH(pid_t, tid, tids) {
		g_autoptr(gp_error) error =
			find_thread(threads, *tid) ? NULL : gp_threads_seize(threads, *tid);

		if (error && gp_error_code(error) != GP_ERROR_NOT_FOUND)
			return g_steal_pointer(&error);
		/* It may have started another before it ended. A main thread stays in the list. */
		if (error && *tid != pid)
			*whole = false;
	}
	return NULL;
}

/* A child of vfork(), or of clone() with CLONE_VM, runs the same code and must stop too. */
static bool add_sharer(GArray *threads, GArray *pids, pid_t other)
{
	g_autofree char *program = NULL;

	if (!threads->len || find_thread(threads, other) ||
	    syscall(SYS_kcmp, g_array_index(threads, struct gp_held_thread, 0).tid, other, KCMP_VM,
		    0, 0) != 0)
		return false;
	/* A task that is ending has no memory, and in that it equals every thread of the kernel's.
	 */
	program = gp_proc_link(other, "exe");
	if (!program)
		return false;
	other = gp_proc_process_of(other);
	GP_EACH(pid_t, pid, pids)
		if (*pid == other)
			return false;
	return other && g_array_append_val(pids, other);
}

static pid_t newest_pid(void)
{
	g_autofree char *text = NULL;
	const char *last =
		g_file_get_contents("/proc/loadavg", &text, NULL, NULL) ? strrchr(text, ' ') : NULL;

	return last ? (pid_t)strtol(last, NULL, 10) : 0;
}

/* Looks among the processes after `*newest`, or among all if that is 0. False if none is new. */
static bool add_sharers(GArray *threads, GArray *pids, pid_t *newest)
{
	pid_t first = *newest + 1, last = newest_pid();
	bool looks_at_all = !*newest || (unsigned)(last - *newest) > MOST_NEW_PIDS, found = false;
	g_autoptr(GArray) all = looks_at_all ? gp_proc_processes() : GP_ARRAY_OF(pid_t);

	*newest = last;
	for (pid_t pid = first; !looks_at_all && pid <= last; pid++)
		g_array_append_val(all, pid);
	GP_EACH(pid_t, pid, all)
		found |= add_sharer(threads, pids, *pid);
	return found;
}

struct gp_error *gp_threads_stop(GArray *threads, pid_t pid)
{
	uint64_t deadline = gp_now_ns() + GP_STOP_DEADLINE_NS;
	g_autoptr(GArray) pids = GP_ARRAY_OF(pid_t);
	bool has_execed = false;
	pid_t newest = 0;

	g_array_append_val(pids, pid);
	for (bool whole = false; !whole;) {
		unsigned stopped = threads->len;
		g_autoptr(gp_error) error = NULL;

		whole = true;
		for (unsigned i = 0; i < pids->len && !error; i++) {
			error = seize_new_threads(threads, g_array_index(pids, pid_t, i), &whole);
			if (!i && add_sharers(threads, pids, &newest))
				whole = false;
		}
		for (unsigned i = stopped; i < threads->len; i++)
			note_control_buffer(&g_array_index(threads, struct gp_held_thread, i));
		/* After an error too: a thread that was woken needs its result put right. */
		for (unsigned i = stopped; i < threads->len; i++) {
			gp_ptrace(PTRACE_INTERRUPT,
				  g_array_index(threads, struct gp_held_thread, i).tid, 0, 0);
			whole = false;
		}
		GP_TRY(await_stops(threads, threads->len - stopped, deadline, &has_execed));
		if (error)
			return g_steal_pointer(&error);
		if (has_execed)
			return busy("it is starting another program");
		if (gp_now_ns() > deadline)
			return busy("its threads would not stop");
	}
	return threads->len ? NULL : ended();
}

struct gp_error *gp_threads_await_exec(GArray *threads, const bool *cancelled)
{
	struct gp_held_thread *thread = (struct gp_held_thread *)threads->data;

	while (!__atomic_load_n(cancelled, __ATOMIC_ACQUIRE)) {
		int status;
		pid_t tid = waitpid(-1, &status, __WALL | __WNOTHREAD);

		if (tid < 0 && errno == EINTR)
			continue;
		if (tid < 0 || !WIFSTOPPED(status))
			break;
		if (event_of(status) == PTRACE_EVENT_EXEC) {
			/* It has become the main thread, and its memory is another. */
			thread->tid = tid;
			thread->stopped = true;
			gp_ptrace(PTRACE_GETREGS, tid, 0, (uintptr_t)&thread->registers);
			thread->registers.rax = 0;
			return NULL;
		}
		if (event_of(status) != PTRACE_EVENT_STOP)
			gp_ptrace(PTRACE_CONT, tid, 0, WSTOPSIG(status));
		else
			gp_ptrace(WSTOPSIG(status) == SIGTRAP ? PTRACE_CONT : PTRACE_LISTEN, tid, 0,
				  0);
	}
	return ended();
}

struct gp_error *gp_threads_observe(GArray *threads, pid_t pid)
{
	g_autoptr(GArray) tids = gp_proc_threads(pid);

	GP_EACH(pid_t, tid, tids) {
		struct gp_held_thread thread = { *tid, .blocked = true };

		if (!locate_blocked(&thread, 't', true))
			return busy("not all of its threads are stopped");
		g_array_append_val(threads, thread);
	}
	return threads->len ? NULL : ended();
}
