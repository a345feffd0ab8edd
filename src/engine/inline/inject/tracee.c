/*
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
#include "engine/inline/inject/transfers.h"
#include "linux/maps.h"
#include "linux/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define RED_ZONE 128
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define DIRECTION_FLAG 0x400
#define RSEQ_SECTION_OFFSET 8
#define MOST_BORROWING_COST 2

/* embedded.S. It makes the system call in %ebx, and then pops a struct saved_thread. */
extern const char gp_return_code[], gp_return_code_called[], gp_return_code_end[];

struct saved_thread {
	uint64_t mask, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, flags, rip;
};

struct gp_tracee {
	GArray *threads;
	int memory;
	timer_t timer;
	bool has_timer;

	struct gp_held_thread *borrowed;
	const struct gp_filters *filters;
	uint64_t return_code, saved_at, mask;
	uint64_t rseq_at, rseq_section;
};

/* Where the return code lies in the vDSO, and what belongs there. */
static uint64_t return_code_offset;
static const char *vdso_bytes;

size_t gp_return_code_bytes(void)
{
	return gp_return_code_end - gp_return_code;
}

/* The end of the vDSO is padding, or its section headers, which no program runs. */
void gp_tracee_init(void)
{
	g_autoptr(GArray) maps = gp_proc_maps(getpid());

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

	tracee->threads = GP_ARRAY_OF(struct gp_held_thread);
	tracee->memory = -1;
	tracee->has_timer = gp_threads_start_ticks(&tracee->timer);
	return tracee;
}

void gp_tracee_free(struct gp_tracee *tracee)
{
	gp_tracee_give_back(tracee);
	gp_threads_mend_stragglers(tracee->threads);
	GP_EACH(struct gp_held_thread, thread, tracee->threads)
		if (thread->blocked)
			gp_transfer_continue(tracee, thread);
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

static struct gp_error *busy(const char *why)
{
	return gp_error_new(GP_ERROR_BUSY, NULL, "%s", why);
}

static struct gp_error *ended(void)
{
	return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "it has ended");
}

struct gp_error *gp_tracee_observe(struct gp_tracee *tracee, pid_t pid)
{
	return gp_threads_observe(tracee->threads, pid);
}

static struct gp_error *check_timer(const struct gp_tracee *tracee)
{
	return tracee->has_timer
		       ? NULL
		       : gp_error_new(GP_ERROR_SYSTEM, NULL, "no timer can be made (ulimit -i)");
}

struct gp_error *gp_tracee_stop(struct gp_tracee *tracee, pid_t pid)
{
	struct gp_error *error = check_timer(tracee) ?: gp_threads_stop(tracee->threads, pid);

	GP_EACH(struct gp_held_thread, thread, tracee->threads)
		if (thread->stopped)
			gp_transfer_continue(tracee, thread);
	return error;
}

struct gp_error *gp_tracee_seize(struct gp_tracee *tracee, pid_t tid)
{
	return check_timer(tracee) ?: gp_threads_seize(tracee->threads, tid);
}

struct gp_error *gp_tracee_await_exec(struct gp_tracee *tracee, const bool *cancelled)
{
	/* The new program has other memory. */
	if (tracee->memory >= 0)
		close(tracee->memory);
	tracee->memory = -1;
	return gp_threads_await_exec(tracee->threads, cancelled);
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
	uint64_t deadline = gp_now_ns() + GP_STOP_DEADLINE_NS;
	uint64_t goal = tracee->return_code + (gp_return_code_called - gp_return_code);
	pid_t tid = tracee->borrowed->tid;
	int status, signal = 0;

	while (!gp_ptrace(PTRACE_SYSCALL, tid, 0, signal)) {
		struct __ptrace_syscall_info call = { 0 };

		while (waitpid(tid, &status, __WALL) < 0)
			if (errno != EINTR || gp_now_ns() > deadline)
				return false;
		/* Only SIGSTOP gets past the mask. It takes effect when the process is let go. */
		signal = status >> 16 || WSTOPSIG(status) == SYSCALL_STOP ? 0 : WSTOPSIG(status);
		gp_ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof(call), (uintptr_t)&call);
		if (call.op == PTRACE_SYSCALL_INFO_EXIT && call.instruction_pointer == goal)
			return !gp_ptrace(PTRACE_GETREGS, tid, 0, (uintptr_t)registers);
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
	return !gp_ptrace(PTRACE_SETREGS, aimed.tid, 0, (uintptr_t)&aimed.registers);
}

/* What the kernel would do on the way back to the thread, if no handler ran. */
static struct saved_thread as_resumed(const struct gp_held_thread *thread, uint64_t mask)
{
	const struct user_regs_struct *now = &thread->registers;
	struct saved_thread saved = { mask,	now->rax, now->rbx, now->rcx,	 now->rdx,
				      now->rsi, now->rdi, now->r8,  now->r9,	 now->r10,
				      now->r11, now->r12, now->r13, now->eflags, now->rip };

	if (gp_thread_will_restart(thread)) {
		saved.rip -= GP_SYSCALL_BYTES;
		saved.rax = (long)now->rax == -ERESTART_RESTARTBLOCK ? SYS_restart_syscall
								     : now->orig_rax;
	}
	return saved;
}

/* The kernel forgets a restartable sequence once the thread has run anywhere else. */
static void save_rseq(struct gp_tracee *tracee, pid_t tid)
{
	struct __ptrace_rseq_configuration rseq = { 0 };

	gp_ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tid, sizeof(rseq), (uintptr_t)&rseq);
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

	if (gp_ptrace(PTRACE_GETSIGMASK, thread->tid, sizeof(tracee->mask),
		      (uintptr_t)&tracee->mask))
		return false;
	frame.saved = as_resumed(thread, tracee->mask);
	tracee->saved_at = address + sizeof(frame.scratch);
	written = process_vm_writev(thread->tid, &ours, 1, &theirs, 1, 0);
	if (written < 0 && errno != EFAULT)
		return gp_tracee_write(tracee, address, &frame, sizeof(frame));
	return written == sizeof(frame);
}

/*
 * A thread that waits in a system call has the least to lose. Go's idle threads wait in these two,
 * on their system stacks, and any other may be on a goroutine's, which has no guard page.
 */
static unsigned borrowing_cost(const struct gp_held_thread *thread)
{
	if (!gp_thread_will_restart(thread))
		return MOST_BORROWING_COST;
	return thread->registers.orig_rax != SYS_futex &&
	       thread->registers.orig_rax != SYS_nanosleep;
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
	for (unsigned cost = 0; cost <= MOST_BORROWING_COST && !tracee->borrowed; cost++)
		GP_EACH(struct gp_held_thread, thread, tracee->threads)
			if (!tracee->borrowed && thread->stopped &&
			    borrowing_cost(thread) == cost && push_registers(tracee, thread))
				tracee->borrowed = thread;
	if (!tracee->borrowed)
		return busy("no thread has room on its stack");
	save_rseq(tracee, tracee->borrowed->tid);
	/* In this order: from the first step on, the thread would restore the mask by itself. */
	if (!aim(tracee, tracee->return_code, SYS_rt_sigprocmask, keep_mask) ||
	    gp_ptrace(PTRACE_SETSIGMASK, tracee->borrowed->tid, sizeof(all), (uintptr_t)&all))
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
			!gp_ptrace(PTRACE_DETACH, tracee->borrowed->tid, 0, 0);

	tracee->borrowed = NULL;
	return launched;
}

/* It is brought to the same kind of stop as at first, after which the kernel restarts its call. */
bool gp_tracee_give_back(struct gp_tracee *tracee)
{
	const struct gp_held_thread *thread = g_steal_pointer(&tracee->borrowed);
	uint64_t deadline = gp_now_ns() + GP_STOP_DEADLINE_NS;
	int status;

	if (!thread || gp_ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0) ||
	    gp_ptrace(PTRACE_CONT, thread->tid, 0, 0))
		return false;
	while (waitpid(thread->tid, &status, __WALL) < 0)
		if (errno != EINTR || gp_now_ns() > deadline)
			return false;
	gp_ptrace(PTRACE_SETSIGMASK, thread->tid, sizeof(tracee->mask), (uintptr_t)&tracee->mask);
	if (tracee->rseq_section)
		gp_tracee_write(tracee, tracee->rseq_at, &tracee->rseq_section, sizeof(uint64_t));
	gp_thread_commit(thread);
	return true;
}

uint64_t gp_return_code_at(uint64_t vdso)
{
	return vdso + return_code_offset;
}

void gp_tracee_restore_vdso(struct gp_tracee *tracee, uint64_t vdso, bool keeps_transfer_code)
{
	size_t before = keeps_transfer_code ? 0 : gp_transfer_code_bytes();

	if (vdso && vdso_bytes)
		gp_tracee_write(tracee, vdso + return_code_offset - before, vdso_bytes - before,
				gp_return_code_bytes() + before);
}
