/*
 * Go preempts a goroutine that makes no call by sending SIGURG to its thread. The handler does so
 * only if the program counter is in Go's own code, and the garbage collector holds every other
 * goroutine until it has. A short loop with probes is hardly ever there, so the process would hang.
 *
 * So the handler has a thunk (see faults.c), and the signal is one of three kinds:
 *
 *	in Go's own code	The handler sees it as it is.
 *	at a moved instruction	The handler sees the instruction's own address.
 *	in a probe		The thread *owes* a preemption. Its next probe first raises the
 *				signal again, and the handler sees the probed instruction.
 *
 * The runtime still decides whether that place is safe. If it is not, the probe at the restorer
 * leads back to the trampoline. If it is, the goroutine waits with an original address on its
 * stack, which the collector understands, and the probe at the end of the preemption leads back.
 * That probe also serves the goroutines that were preempted before the patches went in.
 */
#include "preemption.h"

#include "task.h"

#include <signal.h>

bool has_go_runtime;

extern const char after_syscall[] __attribute__((visibility("hidden")));

static bool is_in_agent(uint64_t address)
{
	return address >= (uintptr_t)__ehdr_start && address < (uintptr_t)etext;
}

static bool is_in_trampolines(uint64_t address)
{
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);

		if (set && module->trampolines &&
		    address - module->trampolines < set->reserved_bytes)
			return true;
	}
	return false;
}

struct moved preemption_arrives(struct signal_frame *frame, uint64_t *pc)
{
	struct hit here = { .registers[STACK_POINTER] = (uintptr_t)frame };
	struct moved moved = moved_starting_at(*pc);
	struct task *task;

	if (moved.original)
		return moved;
	if (!is_in_agent(*pc) && !is_in_trampolines(*pc))
		return (struct moved){ 0 };
	task = task_find(&here);
	if (task && task->offered_hit && *pc == (uintptr_t)after_syscall) {
		/* The probe holds nothing yet, so it is simply left behind. */
		signal_frame_go_back(frame, task->offered_hit);
		*pc = hit_site(task->offered_hit);
		task->offered_hit = NULL;
		return (struct moved){ *pc, *pc, *pc };
	}
	if (task) {
		task->owes_preemption = true;
		task_withdraw(task);
	}
	return (struct moved){ 0 };
}

void preemption_offer(const struct hit *hit)
{
	struct task *task = task_find(hit);

	if (!task || !task->owes_preemption || gp_on_signal_stack(task->signal_stack, hit_sp(hit)))
		return;
	task->owes_preemption = false;
	/* The calibration only imitates a goroutine. The runtime will send another signal. */
	if (!is_on_goroutine(hit_stack_place(hit)) || task->on_agent_stack)
		return;
	task->offered_hit = hit;
	/* The runtime has just made this very call, so no seccomp filter objects. */
	target_syscall(SYS_tgkill, (const long[6]){ process->local_pid, task->tid, SIGURG });
	task->offered_hit = NULL;
}

void preemption_ends(uint64_t *return_address)
{
	struct moved moved = moved_from(*return_address);

	if (moved.original)
		*return_address = moved.probes;
}
