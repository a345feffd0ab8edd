/*
 * A thread that is preempted in a uprobe's trap waits for a CPU on the probe's account. On a busy
 * machine such waits dwarf a short span, so they are billed as cost.
 *
 * The thread's user registers tell where it was. On the way out of a trap they point just past the
 * probe, or to where the kernel steps the instruction. On the way in they point at a probe too,
 * which shows at the next hit. A wait in the program itself is part of its measured run time.
 */
#pragma once

#include "counters.h"

#define LONGEST_INSTRUCTION 15
#define STEPPING_AREA_BYTES 4096
/* After so long, a thread near its last probe has come round to it again. */
#define LONGEST_WAY_OUT_NS 30000

INLINE bool is_leaving_trap(struct thread *thread, struct task_struct *task, __u64 ip)
{
	__u64 stepping_area = BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);

	if (stepping_area && ip - stepping_area < STEPPING_AREA_BYTES)
		return true;
	return thread->preempted_since_ns - thread->last_hit_ns < LONGEST_WAY_OUT_NS &&
	       (ip - thread->hit.ip <= LONGEST_INSTRUCTION || ip == thread->hit.caller);
}

/* The running thread is being switched out, though it could run on. */
INLINE void note_preemption(struct cpu *cpu)
{
	struct thread *thread = element(threads, cpu->key);
	__u64 ip;

	if (!thread || thread->busy || thread->top == NO_GATE || thread->preempted_since_ns)
		return;
	ip = read_kernel_word((__u64)bpf_task_pt_regs(bpf_get_current_task_btf()) + 8 * REG_IP);
	thread->preempted_since_ns = bpf_ktime_get_ns();
	if (ip - thread->preempted_at + 1 > 1)
		thread->preempted_ns = 0; /* it has run on since its last wait */
	thread->preempted_at = is_leaving_trap(thread, current, ip) ? 0 : ip;
	atomic_add(&board.preempted_threads, 1);
}

/* The thread that has just been switched in may be one of those. */
INLINE void end_preemption(struct cpu *cpu)
{
	struct thread *thread = element(threads, cpu->key);
	__u64 wait_ns;

	if (!thread || !thread->preempted_since_ns)
		return;
	wait_ns = AT(VECTOR(cpu, CPU_LAST), 0, COLUMN_DURATION).raw - thread->preempted_since_ns;
	if (thread->preempted_at)
		thread->preempted_ns += wait_ns;
	else
		bill(cpu, 0, COLUMN_DURATION, wait_ns);
	thread->preempted_since_ns = 0;
	atomic_add(&board.preempted_threads, -1);
}

/* At a uprobe's hit. On x86-64 a trap first points one byte on, past the breakpoint. */
INLINE void bill_wait_on_the_way_in(struct thread *thread, struct cpu *cpu, __u64 ip)
{
	if (thread->preempted_at - ip <= 1)
		bill(cpu, 0, COLUMN_DURATION, thread->preempted_ns);
	thread->preempted_ns = 0;
}
