#include "task.h"
#include "thread.h"

#include <asm/prctl.h>
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define CHECKED_FOR_DEATH 4 /* by each new task, so that records do not pile up */
#define VACANT UINT32_MAX
#define AGENT_STACK_BYTES (4 * GP_PAGE_BYTES)
/* A thread that is still about so long after its end is taken for a new one with the same id. */
#define LINGERING_US 20000

/* entry.S */
void call_on_stack(void *argument, void (*work)(void *), char *top)
	__attribute__((visibility("hidden")));

struct process process[1];
struct thread *thread_table[THREAD_SLOTS] __attribute__((aligned(GP_PAGE_BYTES)));
uint64_t tid_offset;

static enum gp_libc known_libc;
static bool distrusts_tls;
/* The last process, this one or an ancestor, to know that it is in gateprof's pid namespace. */
static uint32_t known_pid;

bool tasks_start(uint32_t pid)
{
	long local_pid = SYSCALL(getpid, 0);

	process->local_pid = local_pid > 0 ? local_pid : pid;
	process_set_pid(pid);
	return !SYSCALL(madvise, (long)process, sizeof(process), MADV_WIPEONFORK) &&
	       !SYSCALL(madvise, (long)thread_table, sizeof(thread_table), MADV_WIPEONFORK);
}

void tasks_expect_libc(enum gp_libc libc)
{
	if (libc && (libc != GP_LIBC_GO || !known_libc))
		known_libc = libc;
}

void tasks_distrust_tls(void)
{
	STORE(distrusts_tls, true);
	STORE(tid_offset, 0);
}

/* Early in a program's life there is no control block, or one that has no id yet. */
static void learn_tid_offset(uint32_t tid)
{
	static const int16_t offsets[][2] = {
		[GP_LIBC_GLIBC] = { 0x2d0, 0x2d0 },
		[GP_LIBC_MUSL] = { 0x30, 0x38 }, /* from 1.2.1 on, and before */
		[GP_LIBC_GO] = { -72, -72 },	 /* from m.tls to m.procid */
	};
	uint64_t block = 0;

	if (SYSCALL(arch_prctl, ARCH_GET_FS, (long)&block) || !block)
		return;
	for (unsigned i = 0; i < 2 && !tid_offset; i++)
		if (read_control_block(offsets[known_libc][i]) == tid)
			STORE(tid_offset, offsets[known_libc][i]);
	if (LOAD(distrusts_tls))
		STORE(tid_offset, 0);
}

static uint32_t recorded_tid(void)
{
	uint64_t offset = LOAD(tid_offset);

	return offset ? read_control_block(offset) : 0;
}

static struct task **cached(uint32_t tid)
{
	return &process->by_tid[tid % COUNT(process->by_tid)];
}

/* The running task, if it can be known without a system call. */
static struct task *recorded_task(void)
{
	uint32_t tid = recorded_tid();
	struct task *task = LOAD(*cached(tid));

	return task && task->tid == tid && task->owns_tls ? task : NULL;
}

uint32_t own_tid(void)
{
	const struct task *task = recorded_task();
	long tid = task ? task->tid : SYSCALL(gettid, 0);

	return tid > 0 ? tid : recorded_tid() ?: process->local_pid;
}

static struct task *listed(uint32_t tid)
{
	struct task *task = LOAD(*cached(tid));

	if (task && task->tid == tid)
		return task;
	for (task = LOAD(process->tasks); task && LOAD(task->tid) != tid; task = task->next)
		;
	return task;
}

void process_set_pid(uint32_t pid)
{
	process->owner = process->pid = pid;
	known_pid = pid == process->local_pid ? pid : 0;
}

void process_admit_injector(void)
{
	if (control->injector && known_pid)
		SYSCALL(prctl, PR_SET_PTRACER, control->injector);
}

/* A child in a new pid namespace sees no parent. */
static void start_process(uint32_t tid)
{
	long pid = SYSCALL(getpid, 0);

	process->local_pid = pid > 0 ? pid : tid;
	process->owner = GP_UNKNOWN_OWNER;
	if (pid > 0 && known_pid && SYSCALL(getppid, 0) == known_pid)
		process_set_pid(pid);
	process_admit_injector();
}

/* The record of a task that has ended: libc has given us its control block, or its id is gone. */
static struct task *reuse_task(uint32_t tid, uint64_t block)
{
	struct task *task;
	uint32_t old;

	for (task = LOAD(process->tasks); task; task = task->next) {
		old = LOAD(task->tid);
		if ((old == VACANT || (block && task->control_block == block)) &&
		    SWAP_IF(task->tid, old, tid))
			return task;
	}
	for (unsigned i = 0; i < CHECKED_FOR_DEATH; i++) {
		task = LOAD(process->next_to_check) ?: LOAD(process->tasks);
		if (!task)
			break;
		STORE(process->next_to_check, task->next);
		old = LOAD(task->tid);
		if (SYSCALL(tkill, old, 0) == -ESRCH && SWAP_IF(task->tid, old, tid))
			return task;
	}
	return NULL;
}

static __attribute__((noinline)) struct task *new_task(uint32_t tid)
{
	uint32_t recorded = recorded_tid();
	struct task *task, *lender = recorded && recorded != tid ? listed(recorded) : NULL;

	if (!process->local_pid)
		start_process(tid);
	task = reuse_task(tid, recorded == tid ? control_block() : 0);
	if (task) {
		task->owns_tls = task->shares_for_good = task->is_set_up = false;
		task->control_block = task->ended_ticks = task->vfork_sp = 0;
		task->signal_stack = (struct gp_signal_stack){ 0 };
		task->on_agent_stack = false;
	} else if ((task = allocate(sizeof(*task)))) {
		task->tid = tid;
		while (!SWAP_IF(process->tasks, (task->next = LOAD(process->tasks)), task))
			;
	}
	if (task)
		task->is_left_out = lineage_leaves_out(tid);
	if (lender && lender->vfork_sp)
		lender->borrower = task;
	return task;
}

/* The parent of vfork() also meets probes on its way to the system call, deeper in its stack. */
static void take_memory_back(struct task *task, const struct hit *hit)
{
	if (!task->borrower && hit_sp(hit) <= task->vfork_sp)
		return;
	if (task->borrower) {
		task->borrower->control_block = 0;
		STORE(task->borrower->tid, VACANT);
	}
	task->borrower = NULL;
	task->vfork_sp = 0;
}

struct task *task_find(const struct hit *hit)
{
	struct task *task = recorded_task();
	uint32_t tid;

	if (task)
		return task;
	tid = own_tid();
	if (!tid_offset && known_libc && !distrusts_tls)
		learn_tid_offset(tid);
	task = listed(tid) ?: new_task(tid);
	if (!task)
		return NULL;
	if (task->vfork_sp)
		take_memory_back(task, hit);
	if (task->ended_ticks && !clock_is_forbidden &&
	    microseconds_since(task->ended_ticks) > LINGERING_US && !task->thread->open) {
		task->ended_ticks = 0;
		task->is_set_up = false;
	}
	task->owns_tls = recorded_tid() == tid && !task->vfork_sp && !task->shares_for_good &&
			 !task->ended_ticks;
	if (task->owns_tls)
		task->control_block = control_block();
	STORE(*cached(tid), task);
	return task;
}

void task_publish(struct task *task)
{
	if (task->owns_tls && !task->owes_preemption)
		STORE(thread_table[task->tid % THREAD_SLOTS], task->thread);
}

void task_withdraw(struct task *task)
{
	task->owns_tls = false;
	IN_ORDER();
	if (task->thread)
		SWAP_IF(thread_table[task->tid % THREAD_SLOTS], task->thread, NULL);
}

void task_expect_child(struct task *task, uint64_t sp, bool for_good)
{
	task->vfork_sp = for_good ? 0 : task->vfork_sp > sp ? task->vfork_sp : sp;
	lineage_expect_child(task, 0);
	task->borrower = NULL;
	task->shares_for_good |= for_good;
	task_withdraw(task);
}

/* Ids come round again, and a later thread must not take this one's counters for its own. */
void task_expect_end(struct task *task)
{
	if (!task->is_set_up || clock_is_forbidden)
		return;
	task->ended_ticks = read_ticks();
	task_withdraw(task);
}

/*
 * A signal that is ignored must not be blocked. The kernel would queue it, and wake another thread
 * for it, whose epoll_wait() would fail. SIGCHLD is sent to a child's parent, others to the main
 * thread.
 */
static __attribute__((noinline)) uint64_t signals_to_block(const struct task *task)
{
	static const uint8_t often_ignored[] = { SIGCHLD, SIGWINCH, SIGURG, SIGHUP };
	unsigned count = task->tid == process->local_pid ? COUNT(often_ignored) : 1;
	uint64_t signals = UINT64_MAX;

	for (unsigned i = 0; i < count; i++) {
		struct {
			uint64_t handler, flags, restorer, mask;
		} action;

		if (!SYSCALL(rt_sigaction, often_ignored[i], 0, (long)&action,
			     sizeof(action.mask)) &&
		    action.handler <= (uintptr_t)SIG_IGN)
			signals &= ~(UINT64_C(1) << (often_ignored[i] - 1));
	}
	return signals;
}

void on_agent_stack(struct task *task, void (*work)(void *), void *argument)
{
	uint64_t mask, blocked;

	if (task && !task->agent_stack)
		task->agent_stack = allocate(AGENT_STACK_BYTES);
	if (!task || !task->agent_stack || task->on_agent_stack ||
	    !(blocked = signals_to_block(task)) ||
	    SYSCALL(rt_sigprocmask, SIG_BLOCK, (long)&blocked, (long)&mask, sizeof(mask))) {
		work(argument);
		return;
	}
	task->on_agent_stack = true;
	call_on_stack(argument, work, task->agent_stack + AGENT_STACK_BYTES);
	task->on_agent_stack = false;
	/* The work may have added the filter that forbids this, but that is not yet in force. */
	target_syscall(SYS_rt_sigprocmask,
		       (const long[6]){ SIG_SETMASK, (long)&mask, 0, sizeof(mask) });
}
