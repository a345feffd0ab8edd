/*
 * Stopping a process so that it cannot tell, and so that nothing is lost if the tracer dies.
 *
 * A stop wakes a thread from its system call. Most calls start again by themselves, but a few, such
 * as epoll_wait(), return EINTR. That result is changed to ERESTARTNOHAND: the kernel then starts
 * the call again, unless a signal handler runs, in which case EINTR is right.
 *
 * While a thread is traced, the signals that it ignores are queued all the same, and one of them
 * could wake another thread that is not traced. So every thread is seized before any is stopped,
 *and all are let go in one step, by the end of the tracing thread.
 *
 * A borrowed thread does not depend on the tracer to get its registers back. They are pushed on its
 * stack first, and whatever it is made to run ends in the *return code*, which pops them:
 *
 *	stack:	| scratch | signal mask | registers | flags | program counter | red zone | frames
 *
 * The return code lies in the unused end of the vDSO, which every process has.
 */
#include "engine/inline/inject/tracee.h"

#include "base/array.h"
#include "base/clock.h"
#include "engine/inline/inject/injector.h"
#include "linux/maps.h"
#include "linux/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/kcmp.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define TICK_NS 2000000
#define MOST_SEIZURES 5
#define MOST_NEW_PIDS 256
#define BLOCKED_NS 10000000 /* for this long, a thread is taken to be waiting for a device */
#define DEADLINE_NS UINT64_C(2000000000) /* for threads that lack nothing but a CPU */
#define RED_ZONE 128
#define SYSCALL_BYTES 2
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define DIRECTION_FLAG 0x400
#define RSEQ_SECTION_OFFSET 8

/* The kernel's own, which no header has. */
enum {
	ERESTARTSYS = 512,
	ERESTARTNOINTR,
	ERESTARTNOHAND,
	ERESTART_RESTARTBLOCK = 516,
};

/* embedded.S. It makes the system call in %ebx, and then pops a struct saved_thread. */
extern const char gp_return_code[], gp_return_code_called[], gp_return_code_end[];

struct saved_thread {
	uint64_t mask, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, flags, rip;
};

struct gp_tracee {
	GArray *threads;
	int memory;
	timer_t timer;
	bool has_timer, has_execed;

	struct gp_held_thread *borrowed;
	const struct gp_filters *filters;
	uint64_t return_code, saved_at, mask;
	uint64_t rseq_at, rseq_section;
};

/* Where the return code lies in the vDSO, and what belongs there. */
static uint64_t return_code_offset;
static const char *vdso_bytes;

static __thread sigjmp_buf *escape;

size_t gp_return_code_bytes(void)
{
	return gp_return_code_end - gp_return_code;
}

static long trace(enum __ptrace_request request, pid_t tid, uint64_t address, uint64_t data)
{
	return syscall(SYS_ptrace, request, tid, address, data);
}

static void tick(int number)
{
	if (escape)
		siglongjmp(*escape, 1);
}

/* The end of the vDSO is padding, or its section headers, which no program runs. */
void gp_tracee_init(void)
{
	g_autoptr(GArray) maps = gp_proc_maps(getpid());

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = tick, .sa_flags = SA_NODEFER }, NULL);
	for (unsigned i = 0; maps && i < maps->len; i++) {
		const struct gp_vma *vma = &g_array_index(maps, struct gp_vma, i);

		if (vma->start != getauxval(AT_SYSINFO_EHDR))
			continue;
		return_code_offset = vma->end - vma->start - gp_return_code_bytes();
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		vdso_bytes = (const char *)(vma->start + return_code_offset);
	}
}

struct gp_tracee *gp_tracee_new(void)
{
	struct gp_tracee *tracee = g_new0(struct gp_tracee, 1);
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM };
	const struct itimerspec ticks = { { 0, TICK_NS }, { 0, TICK_NS } };

	tracee->threads = GP_ARRAY_OF(struct gp_held_thread);
	tracee->memory = -1;
	/* Every wait is cut short by the next tick, and then decides whether to go on. */
	event._sigev_un._tid = gettid();
	tracee->has_timer = !timer_create(CLOCK_MONOTONIC, &event, &tracee->timer) &&
			    !timer_settime(tracee->timer, 0, &ticks, NULL);
	return tracee;
}

static void mend_stragglers(struct gp_tracee *tracee);

void gp_tracee_free(struct gp_tracee *tracee)
{
	gp_tracee_give_back(tracee);
	mend_stragglers(tracee);
	if (tracee->has_timer)
		timer_delete(tracee->timer);
	if (tracee->memory >= 0)
		close(tracee->memory);
	g_array_unref(tracee->threads);
	g_free(tracee);
}

GArray *gp_tracee_threads(const struct gp_tracee *tracee)
{
	return tracee->threads;
}

pid_t gp_tracee_tid(const struct gp_tracee *tracee)
{
	return g_array_index(tracee->threads, struct gp_held_thread, 0).tid;
}

static struct gp_held_thread *find_thread(const struct gp_tracee *tracee, pid_t tid)
{
	GP_EACH(struct gp_held_thread, thread, tracee->threads)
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
		failure = trace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC)
				  ? errno
				  : 0;
		escape = NULL;
		return failure;
	}
	escape = NULL;
	return EINTR;
}

struct gp_error *gp_tracee_seize(struct gp_tracee *tracee, pid_t tid)
{
	struct gp_held_thread thread = { tid };
	struct gp_task_status status;
	int failure = EINTR;

	for (unsigned i = 0; i < MOST_SEIZURES && failure == EINTR && tracee->has_timer; i++)
		failure = seize(tid);
	if (failure == EPERM && gp_proc_status(tid, &status) && !status.tracer)
		failure = seize(tid); /* the last tracer may just have left */
	if (failure && !gp_proc_thread_lives(tid))
		return ended();
	if (failure == EINTR && !tracee->has_timer)
		return gp_error_new(GP_ERROR_SYSTEM, "raise ulimit -i", "no timer can be made");
	if (failure && gp_proc_status(tid, &status) && status.tracer == gettid())
		failure = 0;
	else if (failure == EINTR || (failure && status.tracer && gp_is_injector(status.tracer)))
		return busy("it is starting another program");
	else if (failure && status.tracer)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "process %d traces it",
				    gp_proc_process_of(status.tracer));
	if (failure)
		return gp_error_errno(failure, NULL, "it may not be traced");
	g_array_append_val(tracee->threads, thread);
	return NULL;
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
	trace(PTRACE_SETREGS, thread->tid, 0, (uintptr_t)&thread->registers);
}

/* close() has freed its descriptor even when it reports EINTR. */
static void read_registers(struct gp_held_thread *thread)
{
	struct user_regs_struct *registers = &thread->registers;

	trace(PTRACE_GETREGS, thread->tid, 0, (uintptr_t)registers);
	if ((long)registers->orig_rax < 0 || (long)registers->rax != -EINTR ||
	    registers->orig_rax == SYS_close)
		return;
	registers->rax = -ERESTARTNOHAND;
	gp_thread_commit(thread);
}

/* Threads that were blocked, and have stopped since. A signal must stay where it is. */
static void mend_stragglers(struct gp_tracee *tracee)
{
	GP_EACH(struct gp_held_thread, thread, tracee->threads)
		if (thread->blocked &&
		    !trace(PTRACE_GETREGS, thread->tid, 0, (uintptr_t)&thread->registers))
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
static bool rest_are_blocked(const struct gp_tracee *tracee, bool for_long)
{
	GP_EACH(struct gp_held_thread, thread, tracee->threads)
		if (!thread->stopped && !thread->blocked && !locate_blocked(thread, 'D', for_long))
			return false;
	GP_EACH(struct gp_held_thread, thread, tracee->threads)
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
static bool forget_thread(struct gp_tracee *tracee, pid_t tid)
{
	struct gp_held_thread *thread = find_thread(tracee, tid);
	bool awaited = thread && !thread->stopped && !thread->blocked;

	if (thread)
		g_array_remove_index(tracee->threads,
				     thread - (struct gp_held_thread *)tracee->threads->data);
	return awaited;
}

static struct gp_error *await_stops(struct gp_tracee *tracee, unsigned waiting, uint64_t deadline)
{
	uint64_t patience = gp_now_ns() + BLOCKED_NS;

	while (waiting) {
		int status;
		pid_t tid = waitpid(-1, &status, __WALL | __WNOTHREAD);
		struct gp_held_thread *thread = find_thread(tracee, tid);

		if (tid < 0 && (errno != EINTR || gp_now_ns() > deadline))
			return busy("a thread would not stop");
		if (tid < 0 && rest_are_blocked(tracee, gp_now_ns() > patience))
			return can_find_sharers() ? NULL : busy("a thread would not stop");
		/* The others are still waited for. It has lost its id, unless it was the main
		 * thread. */
		if (tid > 0 && event_of(status) == PTRACE_EVENT_EXEC) {
			unsigned long former = tid;

			trace(PTRACE_GETEVENTMSG, tid, 0, (uintptr_t)&former);
			tracee->has_execed = true;
			waiting -=
				forget_thread(tracee, tid) + forget_thread(tracee, (pid_t)former);
			continue;
		}
		if (!thread)
			continue;
		if (!WIFSTOPPED(status)) {
			waiting -= forget_thread(tracee, tid);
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
			trace(PTRACE_INTERRUPT, tid, 0, 0);
			trace(PTRACE_CONT, tid, 0, WSTOPSIG(status));
		}
	}
	return NULL;
}

/* Sets `*whole` to false unless the list had every thread: one that ends can hide another. */
static struct gp_error *seize_new_threads(struct gp_tracee *tracee, pid_t pid, bool *whole)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
	g_autoptr(GArray) tids = gp_proc_threads(pid);
	struct stat folder;

	if (!stat(path, &folder) && folder.st_nlink != tids->len + 2)
		*whole = false;
	GP_EACH(pid_t, tid, tids) {
		g_autoptr(gp_error) error =
			find_thread(tracee, *tid) ? NULL : gp_tracee_seize(tracee, *tid);

		if (error && gp_error_code(error) != GP_ERROR_NOT_FOUND)
			return g_steal_pointer(&error);
		/* It may have started another before it ended. A main thread stays in the list. */
		if (error && *tid != pid)
			*whole = false;
	}
	return NULL;
}

/* A child of vfork(), or of clone() with CLONE_VM, runs the same code and must stop too. */
static bool add_sharer(const struct gp_tracee *tracee, GArray *pids, pid_t other)
{
	if (!tracee->threads->len || find_thread(tracee, other) ||
	    syscall(SYS_kcmp, gp_tracee_tid(tracee), other, KCMP_VM, 0, 0) != 0)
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
static bool add_sharers(const struct gp_tracee *tracee, GArray *pids, pid_t *newest)
{
	pid_t first = *newest + 1, last = newest_pid();
	bool looks_at_all = !*newest || (unsigned)(last - *newest) > MOST_NEW_PIDS, found = false;
	g_autoptr(GArray) all = looks_at_all ? gp_proc_processes() : GP_ARRAY_OF(pid_t);

	*newest = last;
	for (pid_t pid = first; !looks_at_all && pid <= last; pid++)
		g_array_append_val(all, pid);
	GP_EACH(pid_t, pid, all)
		found |= add_sharer(tracee, pids, *pid);
	return found;
}

struct gp_error *gp_tracee_observe(struct gp_tracee *tracee, pid_t pid)
{
	g_autoptr(GArray) tids = gp_proc_threads(pid);

	GP_EACH(pid_t, tid, tids) {
		struct gp_held_thread thread = { *tid, .blocked = true };

		if (!locate_blocked(&thread, 't', true))
			return busy("not all of its threads are stopped");
		g_array_append_val(tracee->threads, thread);
	}
	return tracee->threads->len ? NULL : ended();
}

struct gp_error *gp_tracee_stop(struct gp_tracee *tracee, pid_t pid)
{
	uint64_t deadline = gp_now_ns() + DEADLINE_NS;
	g_autoptr(GArray) pids = GP_ARRAY_OF(pid_t);
	pid_t newest = 0;

	g_array_append_val(pids, pid);
	for (bool whole = false; !whole;) {
		unsigned stopped = tracee->threads->len;
		g_autoptr(gp_error) error = NULL;

		whole = true;
		for (unsigned i = 0; i < pids->len && !error; i++) {
			error = seize_new_threads(tracee, g_array_index(pids, pid_t, i), &whole);
			if (!i && add_sharers(tracee, pids, &newest))
				whole = false;
		}
		/* After an error too: a thread that was woken needs its result put right. */
		for (unsigned i = stopped; i < tracee->threads->len; i++) {
			trace(PTRACE_INTERRUPT,
			      g_array_index(tracee->threads, struct gp_held_thread, i).tid, 0, 0);
			whole = false;
		}
		GP_TRY(await_stops(tracee, tracee->threads->len - stopped, deadline));
		if (error)
			return g_steal_pointer(&error);
		if (tracee->has_execed)
			return busy("it is starting another program");
		if (gp_now_ns() > deadline)
			return busy("its threads would not stop");
	}
	return tracee->threads->len ? NULL : ended();
}

struct gp_error *gp_tracee_await_exec(struct gp_tracee *tracee, const bool *cancelled)
{
	struct gp_held_thread *thread = (struct gp_held_thread *)tracee->threads->data;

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
			trace(PTRACE_GETREGS, tid, 0, (uintptr_t)&thread->registers);
			thread->registers.rax = 0;
			if (tracee->memory >= 0)
				close(tracee->memory);
			tracee->memory = -1;
			return NULL;
		}
		if (event_of(status) != PTRACE_EVENT_STOP)
			trace(PTRACE_CONT, tid, 0, WSTOPSIG(status));
		else
			trace(WSTOPSIG(status) == SIGTRAP ? PTRACE_CONT : PTRACE_LISTEN, tid, 0, 0);
	}
	return ended();
}

static int memory_of(struct gp_tracee *tracee)
{
	if (tracee->memory < 0)
		tracee->memory = gp_proc_open(gp_tracee_tid(tracee), "mem", O_RDWR);
	return tracee->memory;
}

bool gp_tracee_read(struct gp_tracee *tracee, uint64_t address, void *to, size_t size)
{
	return pread(memory_of(tracee), to, size, (off_t)address) == (ssize_t)size;
}

bool gp_tracee_write(struct gp_tracee *tracee, uint64_t address, const void *from, size_t size)
{
	return pwrite(memory_of(tracee), from, size, (off_t)address) == (ssize_t)size;
}

/* Runs the borrowed thread until it has made the system call of the return code. */
static bool run_to_return(struct gp_tracee *tracee, struct user_regs_struct *registers)
{
	uint64_t deadline = gp_now_ns() + DEADLINE_NS;
	uint64_t goal = tracee->return_code + (gp_return_code_called - gp_return_code);
	pid_t tid = tracee->borrowed->tid;
	int status, signal = 0;

	while (!trace(PTRACE_SYSCALL, tid, 0, signal)) {
		struct __ptrace_syscall_info call = { 0 };

		while (waitpid(tid, &status, __WALL) < 0)
			if (errno != EINTR || gp_now_ns() > deadline)
				return false;
		/* Only SIGSTOP gets past the mask. It takes effect when the process is let go. */
		signal =
			event_of(status) || WSTOPSIG(status) == SYSCALL_STOP ? 0 : WSTOPSIG(status);
		trace(PTRACE_GET_SYSCALL_INFO, tid, sizeof(call), (uintptr_t)&call);
		if (call.op == PTRACE_SYSCALL_INFO_EXIT && call.instruction_pointer == goal)
			return !trace(PTRACE_GETREGS, tid, 0, (uintptr_t)registers);
	}
	return false;
}

static bool aim(struct gp_tracee *tracee, uint64_t address, long number, const long arguments[6])
{
	struct gp_held_thread aimed = *tracee->borrowed;

	aimed.registers.rip = address;
	aimed.registers.rsp = tracee->saved_at;
	aimed.registers.orig_rax = -1; /* so that the kernel restarts nothing */
	aimed.registers.eflags &= ~DIRECTION_FLAG;
	aimed.registers.rbx = number;
	aimed.registers.rdi = arguments[0];
	aimed.registers.rsi = arguments[1];
	aimed.registers.rdx = arguments[2];
	aimed.registers.r10 = arguments[3];
	aimed.registers.r8 = arguments[4];
	aimed.registers.r9 = arguments[5];
	aimed.registers.r12 = tracee->return_code;
	return !trace(PTRACE_SETREGS, aimed.tid, 0, (uintptr_t)&aimed.registers);
}

/* What the kernel would do on the way back to the thread, if no handler ran. */
static struct saved_thread as_resumed(const struct gp_held_thread *thread, uint64_t mask)
{
	const struct user_regs_struct *now = &thread->registers;
	struct saved_thread saved = { mask,	now->rax, now->rbx, now->rcx,	 now->rdx,
				      now->rsi, now->rdi, now->r8,  now->r9,	 now->r10,
				      now->r11, now->r12, now->r13, now->eflags, now->rip };

	if (gp_thread_will_restart(thread)) {
		saved.rip -= SYSCALL_BYTES;
		saved.rax = (long)now->rax == -ERESTART_RESTARTBLOCK ? SYS_restart_syscall
								     : now->orig_rax;
	}
	return saved;
}

/* The kernel forgets a restartable sequence once the thread has run anywhere else. */
static void save_rseq(struct gp_tracee *tracee, pid_t tid)
{
	struct __ptrace_rseq_configuration rseq = { 0 };

	trace(PTRACE_GET_RSEQ_CONFIGURATION, tid, sizeof(rseq), (uintptr_t)&rseq);
	tracee->rseq_at = rseq.rseq_abi_pointer + RSEQ_SECTION_OFFSET;
	if (!rseq.rseq_abi_pointer ||
	    !gp_tracee_read(tracee, tracee->rseq_at, &tracee->rseq_section, sizeof(uint64_t)))
		tracee->rseq_section = 0;
}

/* The stack is written as the thread itself would, so that a guard page says no. */
static bool push_registers(struct gp_tracee *tracee, struct gp_held_thread *thread)
{
	struct {
		uint64_t scratch[2];
		struct saved_thread saved;
	} frame = { 0 };
	uint64_t address = thread->registers.rsp - RED_ZONE - sizeof(frame);
	struct iovec ours = { &frame, sizeof(frame) };
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct iovec theirs = { (void *)address, sizeof(frame) };
	ssize_t written;

	if (trace(PTRACE_GETSIGMASK, thread->tid, sizeof(tracee->mask), (uintptr_t)&tracee->mask))
		return false;
	frame.saved = as_resumed(thread, tracee->mask);
	tracee->saved_at = address + sizeof(frame.scratch);
	written = process_vm_writev(thread->tid, &ours, 1, &theirs, 1, 0);
	if (written < 0 && errno != EFAULT)
		return gp_tracee_write(tracee, address, &frame, sizeof(frame));
	return written == sizeof(frame);
}

struct gp_error *gp_tracee_borrow(struct gp_tracee *tracee, uint64_t vdso,
				  const struct gp_filters *filters)
{
	const long keep_mask[6] = { SIG_BLOCK, 0, 0, sizeof(uint64_t) };
	const uint64_t all = UINT64_MAX;

	if (tracee->borrowed)
		return NULL;
	tracee->filters = filters;
	tracee->return_code = vdso + return_code_offset;
	if (!gp_filters_allow(filters, SYS_rt_sigprocmask, keep_mask, tracee->return_code))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "its seccomp filter forbids rt_sigprocmask");
	if (!vdso || !vdso_bytes ||
	    !gp_tracee_write(tracee, tracee->return_code, gp_return_code, gp_return_code_bytes()))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "its vDSO cannot be written");
	/* One that waits in a system call has the least to lose. */
	for (int any = 0; any < 2 && !tracee->borrowed; any++)
		GP_EACH(struct gp_held_thread, thread, tracee->threads)
			if (!tracee->borrowed && thread->stopped &&
			    (any || gp_thread_will_restart(thread)) &&
			    push_registers(tracee, thread))
				tracee->borrowed = thread;
	if (!tracee->borrowed)
		return busy("no thread has room on its stack");
	save_rseq(tracee, tracee->borrowed->tid);
	/* In this order: from the first step on, the thread would restore the mask by itself. */
	if (!aim(tracee, tracee->return_code, SYS_rt_sigprocmask, keep_mask) ||
	    trace(PTRACE_SETSIGMASK, tracee->borrowed->tid, sizeof(all), (uintptr_t)&all))
		return ended();
	return NULL;
}

uint64_t gp_tracee_scratch(const struct gp_tracee *tracee)
{
	return tracee->saved_at - 2 * sizeof(uint64_t);
}

/* A thread that did not come back in time is left to find its own way. */
static bool run(struct gp_tracee *tracee, uint64_t address, long number, const long arguments[6],
		struct user_regs_struct *registers)
{
	if (tracee->borrowed && aim(tracee, address, number, arguments) &&
	    run_to_return(tracee, registers))
		return true;
	tracee->borrowed = NULL;
	return false;
}

long gp_tracee_syscall(struct gp_tracee *tracee, long number, const long arguments[6])
{
	struct user_regs_struct registers;

	if (!tracee->borrowed)
		return -ESRCH;
	if (!gp_filters_allow(tracee->filters, number, arguments, tracee->return_code))
		return -EPERM;
	return run(tracee, tracee->return_code, number, arguments, &registers) ? (long)registers.rax
									       : -ESRCH;
}

long gp_tracee_call(struct gp_tracee *tracee, uint64_t function, const long arguments[6])
{
	struct user_regs_struct registers;

	return run(tracee, function, 0, arguments, &registers) ? (long)registers.r8 : -ESRCH;
}

bool gp_tracee_launch(struct gp_tracee *tracee, uint64_t function, const long arguments[6])
{
	bool launched = tracee->borrowed && aim(tracee, function, 0, arguments) &&
			!trace(PTRACE_DETACH, tracee->borrowed->tid, 0, 0);

	tracee->borrowed = NULL;
	return launched;
}

/* It is brought to the same kind of stop as at first, after which the kernel restarts its call. */
bool gp_tracee_give_back(struct gp_tracee *tracee)
{
	const struct gp_held_thread *thread = g_steal_pointer(&tracee->borrowed);
	uint64_t deadline = gp_now_ns() + DEADLINE_NS;
	int status;

	if (!thread || trace(PTRACE_INTERRUPT, thread->tid, 0, 0) ||
	    trace(PTRACE_CONT, thread->tid, 0, 0))
		return false;
	while (waitpid(thread->tid, &status, __WALL) < 0)
		if (errno != EINTR || gp_now_ns() > deadline)
			return false;
	trace(PTRACE_SETSIGMASK, thread->tid, sizeof(tracee->mask), (uintptr_t)&tracee->mask);
	if (tracee->rseq_section)
		gp_tracee_write(tracee, tracee->rseq_at, &tracee->rseq_section, sizeof(uint64_t));
	gp_thread_commit(thread);
	return true;
}

uint64_t gp_return_code_at(uint64_t vdso)
{
	return vdso + return_code_offset;
}

void gp_tracee_restore_vdso(struct gp_tracee *tracee, uint64_t vdso)
{
	if (vdso && vdso_bytes)
		gp_tracee_write(tracee, vdso + return_code_offset, vdso_bytes,
				gp_return_code_bytes());
}
