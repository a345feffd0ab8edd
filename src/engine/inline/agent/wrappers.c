/* The system calls of the target that the agent must know of. */
#include "faults.h"
#include "patched_code.h"
#include "preemption.h"
#include "readable.h"
#include "soft.h"
#include "thread.h"
#include "user_dispatch.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define CALL_ARGUMENTS 6

static void note_signal_stack(struct task *task, uint64_t address)
{
	const stack_t *stack = as_pointer(address);

	if (!seems_readable(address, sizeof(*stack)))
		return;
	task->signal_stack.start = stack->ss_flags & SS_DISABLE ? 0 : (uintptr_t)stack->ss_sp;
	task->signal_stack.bytes = stack->ss_flags & SS_DISABLE ? 0 : stack->ss_size;
}

/* A thread of libc's has a control block of its own, into which the kernel writes its id. */
static void expect_clone(struct task *task, const struct hit *hit, uint64_t flags,
			 uint64_t tid_address, uint64_t tls)
{
	lineage_expect_child(task, flags & CLONE_SETTLS ? tls : 0);
	if (!(flags & CLONE_VM))
		return;
	if (!(flags & CLONE_SETTLS))
		task_expect_child(task, hit_sp(hit), !(flags & CLONE_VFORK));
	else if (!has_go_threads() &&
		 (!(flags & CLONE_PARENT_SETTID) || tid_address != tls + tid_offset))
		tasks_distrust_tls();
}

static void expect_clone3(struct task *task, const struct hit *hit, uint64_t address)
{
	const struct clone_args *given = as_pointer(address);

	if (seems_readable(address, sizeof(*given)))
		expect_clone(task, hit, given->flags, given->parent_tid, given->tls);
}

/* The thread opens its counters while it still may. */
static void expect_filter(const struct hit *hit, uint64_t program)
{
	const struct task *task = task_find(hit);

	if (!task->is_set_up)
		thread_find(hit, true);
	sandbox_add(program);
}

/* Strict mode takes the time stamp counter away too. */
static void enter_strict_mode(struct thread *thread)
{
	if (thread)
		spans_cut_all(thread, true);
	threads_forbid_clock();
	sandbox_forbid_all();
}

static void watch_prctl(struct task *task, struct thread *thread, const struct hit *hit,
			const uint64_t *arguments)
{
	int option = (int)arguments[0];

	if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_FILTER) {
		expect_filter(hit, arguments[2]);
	} else if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_STRICT) {
		enter_strict_mode(thread);
	} else if (option == PR_SET_TSC && (int)arguments[1] == PR_TSC_SIGSEGV) {
		if (thread)
			spans_cut_all(thread, true);
		threads_forbid_clock();
	} else if (option == PR_TASK_PERF_EVENTS_DISABLE && thread) {
		meters_give_up(thread);
	} else if (option == PR_SET_SYSCALL_USER_DISPATCH && arguments[1] != PR_SYS_DISPATCH_OFF) {
		on_agent_stack(task, user_dispatch_expect, NULL);
	}
}

static void verify_code(struct task *task)
{
	patches_verify();
	soft_verify(task);
}

static void watch_call(struct task *task, struct thread *thread, const struct hit *hit,
		       uint64_t *number, uint64_t *const places[])
{
	uint64_t arguments[CALL_ARGUMENTS], none = 0;

	for (unsigned i = 0; i < CALL_ARGUMENTS; i++)
		arguments[i] = *places[i];
	if (counts_in_software())
		code_before_call(task, *number, arguments);
	switch (*number) {
	case SYS_madvise:
		if (patches_survive_advice(arguments[0], arguments[1], (int)arguments[2]))
			*number = SYS_sched_yield;
		break;
	case SYS_mmap:
		patches_note_mapping(task, arguments);
		if (arguments[3] & MAP_FIXED)
			shields_note_remapping(arguments[0], arguments[1]);
		break;
	case SYS_mremap:
		if (arguments[3] & MREMAP_FIXED)
			shields_note_remapping(arguments[4], arguments[2]);
		break;
	case SYS_pkey_mprotect:
		shields_note_remapping(arguments[0], arguments[1]);
		break;
	case SYS_mprotect:
		if (shields_survive_protection(task, arguments[0], arguments[1], (int)arguments[2]))
			*number = SYS_sched_yield;
		break;
	case SYS_rt_sigaction: /* with a computed number, so no probe follows it */
		if (faults_stand_in_for_sigaction(arguments))
			*number = SYS_sched_yield;
		break;
	case SYS_setrlimit:
		limits_watch(task, (int)arguments[0], places[1], &none);
		break;
	case SYS_getrlimit:
		limits_watch(task, (int)arguments[0], &none, places[1]);
		break;
	case SYS_prlimit64:
		if (!(int)arguments[0] || (uint32_t)arguments[0] == process->local_pid)
			limits_watch(task, (int)arguments[1], places[2], places[3]);
		break;
	case SYS_execve:
		verify_code(task);
		follow_exec(task, AT_FDCWD, arguments[0], arguments[1], arguments[2], 0);
		break;
	case SYS_execveat:
		verify_code(task);
		follow_exec(task, (int)arguments[0], arguments[1], arguments[2], arguments[3],
			    (int)arguments[4]);
		break;
	case SYS_prctl:
		watch_prctl(task, thread, hit, arguments);
		break;
	case SYS_seccomp:
		if ((int)arguments[0] == SECCOMP_SET_MODE_FILTER)
			expect_filter(hit, arguments[2]);
		/* With flags it is only a question, which the kernel answers with EINVAL. */
		else if ((int)arguments[0] == SECCOMP_SET_MODE_STRICT && !(int)arguments[1])
			enter_strict_mode(thread);
		break;
	case SYS_fork:
		lineage_expect_child(task, 0);
		break;
	case SYS_vfork:
		task_expect_child(task, hit_sp(hit), false);
		break;
	case SYS_clone:
		expect_clone(task, hit, arguments[0], arguments[2], arguments[4]);
		break;
	case SYS_clone3:
		expect_clone3(task, hit, arguments[0]);
		break;
	case SYS_sigaltstack:
		note_signal_stack(task, arguments[0]);
		break;
	case SYS_exit:
	case SYS_exit_group:
		if (*number == SYS_exit_group)
			verify_code(task);
		if (thread)
			spans_cut_all(thread, true);
		break;
	default:
		break;
	}
}

/* A function's argument registers are the agent's to change, but an instruction's are not. */
static bool changes_arguments(uint64_t number)
{
	return number == SYS_setrlimit || number == SYS_getrlimit || number == SYS_prlimit64;
}

/* The child goes on from here, on a copy of this stack. */
static bool is_plain_fork(uint64_t number, uint64_t *const places[])
{
	return number == SYS_fork ||
	       (number == SYS_clone && !(*places[0] & CLONE_VM) && !*places[1]);
}

void watch_wrapper(struct thread *thread, enum gp_wrapper wrapper, struct hit *hit)
{
	static const short numbers[] = {
		[GP_WRAPPER_EXECVE] = SYS_execve,	[GP_WRAPPER_EXECVEAT] = SYS_execveat,
		[GP_WRAPPER_PRCTL] = SYS_prctl,		[GP_WRAPPER_SIGALTSTACK] = SYS_sigaltstack,
		[GP_WRAPPER_EXIT] = SYS_exit_group,	[GP_WRAPPER_SETRLIMIT] = SYS_setrlimit,
		[GP_WRAPPER_GETRLIMIT] = SYS_getrlimit, [GP_WRAPPER_PRLIMIT] = SYS_prlimit64,
	};
	uint64_t *places[1 + CALL_ARGUMENTS], number = 0;
	struct task *task = task_find(hit);

	if (!task)
		return;
	for (unsigned i = 0; i < CALL_ARGUMENTS; i++)
		places[i] =
			wrapper == GP_WRAPPER_INSTRUCTION || wrapper == GP_WRAPPER_UNFOLLOWED_CHANGE
				? hit_system_call_argument(hit, i)
				: hit_argument_place(hit, i);
	/* The last of syscall()'s is on the stack. Only mmap() has it, as an offset in a file. */
	places[CALL_ARGUMENTS] =
		wrapper == GP_WRAPPER_SYSCALL ? as_pointer(hit_frame(hit)) : &number;
	switch (wrapper) {
	case GP_WRAPPER_INSTRUCTION:
		if (!changes_arguments(*hit_system_call_number(hit)))
			watch_call(task, thread, hit, hit_system_call_number(hit), places);
		if (is_plain_fork(*hit_system_call_number(hit), places))
			handler_expect_fork(task, thread, hit);
		break;
	case GP_WRAPPER_LOADED:
		on_agent_stack(task, modules_update_early, NULL);
		break;
	case GP_WRAPPER_AFTER_SIGACTION:
		faults_after_sigaction(hit);
		break;
	case GP_WRAPPER_AFTER_MAPPING:
		code_after_call(task);
		break;
	case GP_WRAPPER_SIGNAL_RETURN:
		faults_resume(as_pointer(hit_sp(hit)));
		break;
	case GP_WRAPPER_PREEMPTION_RETURN:
		preemption_ends(as_pointer(hit_sp(hit)));
		break;
	case GP_WRAPPER_BEFORE_CHANGE:
		readable_before_call(task, hit);
		break;
	case GP_WRAPPER_AFTER_CHANGE:
	case GP_WRAPPER_AFTER_BREAK:
		readable_after_call(task, hit, wrapper);
		break;
	case GP_WRAPPER_UNFOLLOWED_CHANGE:
		readable_before_unfollowed_call(*hit_system_call_number(hit), places);
		break;
	case GP_WRAPPER_SYSCALL:
		readable_before_unfollowed_call(*places[0], places + 1);
		watch_call(task, thread, hit, places[0], places + 1);
		if (is_plain_fork(*places[0], places + 1))
			handler_expect_fork_by_wrapper(task, thread, hit);
		break;
	case GP_WRAPPER_FEXECVE:
		if ((int)*places[0] >= 0 && *places[1] && *places[2])
			follow_exec(task, (int)*places[0], (uintptr_t) "", *places[1], *places[2],
				    AT_EMPTY_PATH);
		break;
	case GP_WRAPPER_VFORK:
		task_expect_child(task, hit_sp(hit), false);
		break;
	case GP_WRAPPER_CLONE:
		expect_clone(task, hit, *places[2], *places[4], *places[5]);
		break;
	default:
		number = numbers[wrapper];
		watch_call(task, thread, hit, &number, places);
	}
}
