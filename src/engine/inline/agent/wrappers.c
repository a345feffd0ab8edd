/* The system calls of the target that the agent must know of, seen as libc is asked for them. */
#include "thread.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>

static void note_signal_stack(uint64_t address)
{
	const stack_t *stack = as_pointer(address);

	if (thread_is_borrowed() || !seems_readable(address, sizeof(*stack)))
		return;
	local.signal_stack.start = stack->ss_flags & SS_DISABLE ? 0 : (uintptr_t)stack->ss_sp;
	local.signal_stack.bytes = stack->ss_flags & SS_DISABLE ? 0 : stack->ss_size;
}

/* Strict mode takes the time stamp counter away too. */
static void enter_strict_mode(struct thread *thread)
{
	if (thread)
		spans_cut_all(thread, true);
	threads_forbid_clock();
	sandbox_forbid_all();
}

static void watch_prctl(struct thread *thread, const uint64_t *arguments)
{
	int option = (int)arguments[0];

	if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_FILTER) {
		sandbox_add(arguments[2]);
	} else if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_STRICT) {
		enter_strict_mode(thread);
	} else if (option == PR_SET_TSC && (int)arguments[1] == PR_TSC_SIGSEGV) {
		if (thread)
			spans_cut_all(thread, true);
		threads_forbid_clock();
	} else if (option == PR_TASK_PERF_EVENTS_DISABLE && thread) {
		meters_give_up(thread);
	}
}

static void watch_call(struct thread *thread, long number, const uint64_t *arguments)
{
	switch (number) {
	case SYS_execve:
		follow_exec(AT_FDCWD, arguments[0], arguments[1], arguments[2], 0);
		break;
	case SYS_execveat:
		follow_exec((int)arguments[0], arguments[1], arguments[2], arguments[3],
			    (int)arguments[4]);
		break;
	case SYS_prctl:
		watch_prctl(thread, arguments);
		break;
	case SYS_seccomp:
		if ((int)arguments[0] == SECCOMP_SET_MODE_FILTER)
			sandbox_add(arguments[2]);
		/* With flags it is only a question, which the kernel answers with EINVAL. */
		else if ((int)arguments[0] == SECCOMP_SET_MODE_STRICT && !(int)arguments[1])
			enter_strict_mode(thread);
		break;
	case SYS_sigaltstack:
		note_signal_stack(arguments[0]);
		break;
	case SYS_exit:
	case SYS_exit_group:
		if (thread)
			spans_cut_all(thread, true);
		break;
	default:
		break;
	}
}

void watch_wrapper(struct thread *thread, enum gp_wrapper wrapper, const struct hit *hit)
{
	static const short numbers[] = {
		[GP_WRAPPER_EXECVE] = SYS_execve,   [GP_WRAPPER_EXECVEAT] = SYS_execveat,
		[GP_WRAPPER_PRCTL] = SYS_prctl,	    [GP_WRAPPER_SIGALTSTACK] = SYS_sigaltstack,
		[GP_WRAPPER_EXIT] = SYS_exit_group,
	};
	const uint64_t *registers = hit->registers;
	const uint64_t arguments[] = { registers[RDI], registers[RSI], registers[RDX],
				       registers[RCX], registers[R8],  registers[R9] };

	switch (wrapper) {
	case GP_WRAPPER_SYSCALL:
		watch_call(thread, (long)arguments[0], arguments + 1);
		break;
	case GP_WRAPPER_FEXECVE:
		if ((int)arguments[0] >= 0 && arguments[1] && arguments[2])
			follow_exec((int)arguments[0], (uintptr_t) "", arguments[1], arguments[2],
				    AT_EMPTY_PATH);
		break;
	case GP_WRAPPER_VFORK:
		thread_expect_child(registers[RSP], false);
		break;
	case GP_WRAPPER_CLONE:
		if ((arguments[2] & (CLONE_VM | CLONE_SETTLS)) == CLONE_VM)
			thread_expect_child(registers[RSP], !(arguments[2] & CLONE_VFORK));
		break;
	default:
		watch_call(thread, numbers[wrapper], arguments);
	}
}
