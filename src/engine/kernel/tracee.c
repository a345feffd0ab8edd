#include "engine/kernel/tracee.h"

#include "linux/proc.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <unistd.h>

#define RED_ZONE_BYTES 128
#define MAX_STOPS_IN_CALL 16

#ifdef __x86_64__
#define SYSCALL_CODE "\x0f\x05"
#define PC(regs) ((regs).rip)
#define SP(regs) ((regs).rsp)
#define RESULT(regs) ((regs).rax)

static void set_call(struct user_regs_struct *regs, long number, const uint64_t *arguments)
{
	regs->rax = number;
	regs->rdi = arguments[0];
	regs->rsi = arguments[1];
	regs->rdx = arguments[2];
	regs->r10 = arguments[3];
	regs->r8 = arguments[4];
	regs->r9 = arguments[5];
}
#else
#define SYSCALL_CODE "\x01\x00\x00\xd4"
#define PC(regs) ((regs).pc)
#define SP(regs) ((regs).sp)
#define RESULT(regs) ((regs).regs[0])

static void set_call(struct user_regs_struct *regs, long number, const uint64_t *arguments)
{
	regs->regs[8] = number;
	memcpy(regs->regs, arguments, 6 * sizeof(*arguments));
}
#endif

#define SYSCALL_BYTES (sizeof(SYSCALL_CODE) - 1)

/* Only where the tracer is a thread of gateprof's, and may therefore allocate. */
static bool is_own_child(pid_t tid)
{
	struct gp_task_status status;

	return getpid() != gettid() && gp_proc_status(tid, &status) && status.pid == tid &&
	       status.parent == getpid();
}

/*
 * A stop is looked at and not taken, so that its signal is still delivered should the tracer be
 * killed. An exit must be taken, since only then does the kernel tell the real parent.
 */
int kernel_tracee_wait(pid_t tid, int options)
{
	siginfo_t info = { 0 };

	if (waitid(P_PID, tid, &info, WSTOPPED | WEXITED | WNOWAIT | __WALL | options))
		return TRACEE_GONE;
	if (!info.si_pid)
		return TRACEE_RUNS;
	if (info.si_code == CLD_TRAPPED)
		return info.si_status;
	if (!is_own_child(tid))
		waitid(P_PID, tid, &info, WEXITED | WNOHANG | __WALL);
	return TRACEE_GONE;
}

void kernel_tracee_resume(enum __ptrace_request how, pid_t tid, int status)
{
	uintptr_t signal = status > 0 && status < NSIG ? status : 0;

	ptrace(how, tid, NULL, signal);
}

static bool move_registers(enum __ptrace_request how, pid_t tid, struct user_regs_struct *regs)
{
	return !ptrace(how, tid, NT_PRSTATUS, &(struct iovec){ regs, sizeof(*regs) });
}

struct borrowed {
	pid_t tid;
	struct user_regs_struct regs; /* as they were */
};

/* Runs the thread's own system call instruction again. Returns the result; negative on failure. */
static long call(const struct borrowed *thread, long number, const uint64_t arguments[6])
{
	struct user_regs_struct regs = thread->regs;
	int status = 0, call_stops = 0;
	long code;

	PC(regs) -= SYSCALL_BYTES;
	code = ptrace(PTRACE_PEEKTEXT, thread->tid, PC(regs), NULL);
	set_call(&regs, number, arguments);
	if (memcmp(&code, SYSCALL_CODE, SYSCALL_BYTES) != 0 ||
	    !move_registers(PTRACE_SETREGSET, thread->tid, &regs))
		return -1;
	/* Any other stop is job control's, which takes effect when the thread is let go. */
	for (int stops = 0; call_stops < 2; stops++) {
		kernel_tracee_resume(PTRACE_SYSCALL, thread->tid, status);
		status = kernel_tracee_wait(thread->tid, 0);
		if (status < 0 || stops == MAX_STOPS_IN_CALL)
			return -1;
		call_stops += status == SYSCALL_STOP;
	}
	return move_registers(PTRACE_GETREGSET, thread->tid, &regs) ? (long)RESULT(regs) : -1;
}

static long open_file(const struct borrowed *thread, const char *path)
{
	size_t size = strlen(path) + 1;
	uint64_t address = (SP(thread->regs) - RED_ZONE_BYTES - size) & ~7ull;

	for (size_t done = 0; done < size; done += sizeof(long)) {
		long word = 0;

		memcpy(&word, path + done, MIN(sizeof(word), size - done));
		if (ptrace(PTRACE_POKEDATA, thread->tid, address + done, word))
			return -1;
	}
	return call(thread, SYS_openat,
		    (uint64_t[6]){ AT_FDCWD, address, O_RDONLY | O_CLOEXEC | O_NONBLOCK });
}

static void map_pages(const struct borrowed *thread, long fd, const struct mapped_pages *pages)
{
	/* The kernel puts no probes into a mapping that is writable as it is made. */
	int protection = pages->protection & ~PROT_WRITE;

	call(thread, SYS_mmap,
	     (uint64_t[6]){ pages->address, pages->size, protection, MAP_PRIVATE | MAP_FIXED, fd,
			    pages->file_offset });
	if (protection != pages->protection)
		call(thread, SYS_mprotect,
		     (uint64_t[6]){ pages->address, pages->size, pages->protection });
}

void kernel_tracee_map(pid_t tid, const struct map_order *order)
{
	struct borrowed thread = { tid };
	uint64_t signals, all = UINT64_MAX;
	long fd;

	if (!move_registers(PTRACE_GETREGSET, tid, &thread.regs) ||
	    ptrace(PTRACE_GETSIGMASK, tid, sizeof(signals), &signals) ||
	    ptrace(PTRACE_SETSIGMASK, tid, sizeof(all), &all))
		return;
	fd = open_file(&thread, order->path);
	for (unsigned i = 0; fd >= 0 && i < order->count; i++)
		map_pages(&thread, fd, &order->pages[i]);
	if (fd >= 0)
		call(&thread, SYS_close, (uint64_t[6]){ fd });
	move_registers(PTRACE_SETREGSET, tid, &thread.regs);
	ptrace(PTRACE_SETSIGMASK, tid, sizeof(signals), &signals);
}
