/* Which threads are the target's, and the fold that bills each for its time on a CPU. */
#pragma once

#include "cells.h"
#include "pools.h"

#define IDLE_THREAD 0x80000000u
#define MAX_CGROUP_DEPTH 32

/* Threads are keyed by the kernel's own ids, where every CPU's idle thread is 0. */
INLINE __u32 thread_key(__u32 kernel_tid)
{
	return kernel_tid ?: IDLE_THREAD | bpf_get_smp_processor_id();
}

INLINE struct upid *upid_of(struct pid *pid, __u64 level)
{
	return (void *)pid + bpf_core_field_offset(pid->numbers) +
	       level * bpf_core_type_size(struct upid);
}

/* A task's id as gateprof sees it, which in a container is not the kernel's; 0 if it is unseen. */
VERIFIED_ONCE int visible_id(__u64 address, int of_process)
{
	struct task_struct *task = (void *)address;
	struct upid *upid;
	struct pid *pid;

	if (!board.pid_level)
		return of_process ? BPF_CORE_READ(task, tgid) : BPF_CORE_READ(task, pid);
	if (of_process)
		task = BPF_CORE_READ(task, group_leader);
	pid = BPF_CORE_READ(task, thread_pid);
	upid = upid_of(pid, board.pid_level);
	if (BPF_CORE_READ(pid, level) < board.pid_level ||
	    (__u64)BPF_CORE_READ(upid, ns) != board.pid_namespace)
		return 0;
	return BPF_CORE_READ(upid, nr);
}

#define pid_of(task) visible_id((__u64)(task), true)
#define tid_of(task) visible_id((__u64)(task), false)

INLINE __u32 target_id(struct task_struct *task)
{
	return visible_id((__u64)task, !config.by_tid);
}

INLINE struct target *target_of(struct task_struct *task)
{
	return element(targets, target_id(task));
}

INLINE bool in_cgroup(struct task_struct *task)
{
	struct css_set *set = BPF_CORE_READ(task, cgroups);
	struct cgroup *group = BPF_CORE_READ(set, dfl_cgrp);

	if (config.cgroup_v1) {
		struct cgroup_subsys_state *state = NULL;

		bpf_probe_read_kernel(&state, sizeof(void *),
				      (void *)set + bpf_core_field_offset(set->subsys) +
					      sizeof(void *) *
						      bpf_core_enum_value(enum cgroup_subsys_id,
									  perf_event_cgrp_id));
		group = BPF_CORE_READ(state, cgroup);
	}
	for (int depth = 0; group && depth < MAX_CGROUP_DEPTH; depth++) {
		if (BPF_CORE_READ(group, kn, id) == config.cgroup_id)
			return true;
		group = BPF_CORE_READ(group, self.parent, cgroup);
	}
	return false;
}

VERIFIED_ONCE int is_measured(__u64 address)
{
	struct task_struct *task = (void *)address;
	struct target *target;

	if (board.stopped)
		return false;
	if (board.calibrator)
		return board.calibrator == BPF_CORE_READ(task, pid);
	if (config.cpu_list) {
		__u32 *listed = element(cpu_list, bpf_get_smp_processor_id());

		if (!listed || !*listed)
			return false;
	}
	if (config.cgroup)
		return in_cgroup(task);
	if (config.machine)
		return true;
	target = target_of(task);
	return target && target->counting;
}

VERIFIED_ONCE int account_whole(struct cpu *cpu, struct vector *delta)
{
	struct entry entry = {
		.key.gate = WHOLE_ROW,
		.columns = config.whole_columns,
		.kind = CELL_TOTAL,
		.contexts = config.whole_contexts,
	};

	if (!cpu || !delta)
		return 0;
	entry.cpu = bpf_get_smp_processor_id();
	key_by_place(&entry, cpu->pid, cpu->tid, entry.cpu);
	account(&entry, delta);
	return 0;
}

/*
 * Moves all that this CPU has counted since the last fold to the running thread, its pools and
 * the whole run. Interrupts are off.
 */
VERIFIED_ONCE int fold(struct cpu *cpu)
{
	struct vector *delta, *last, *pending;
	struct thread *thread;
	__u64 settled;

	if (!cpu)
		return 0;
	delta = VECTOR(cpu, CPU_READ);
	last = VECTOR(cpu, CPU_LAST);
	pending = VECTOR(cpu, CPU_PENDING);
	read_cpu(cpu, delta, ALL_COLUMNS);
	EACH_COLUMN(column) {
		__u64 now = AT(delta, 0, column).raw;

		AT(delta, 0, column).raw = now - AT(last, 0, column).raw;
		AT(last, 0, column).raw = now;
	}
	/* A softirq that was cut off while it wrote to `pending` leaves that to the next fold. */
	settled = (__u64)cpu->soft_busy - 1;
	for (__u64 i = 0; i < shape.width; i++) {
		if (i >= shape.columns) {
			delta->vectors[i].raw = pending->vectors[i].raw & settled;
			pending->vectors[i].raw &= ~settled;
		}
		delta->vectors[i].cost = pending->vectors[i].cost & settled;
		pending->vectors[i].cost &= ~settled;
	}
	cpu->seq++;
	if (!cpu->measured)
		return 0;

	thread = element(threads, cpu->key);
	if (thread) {
		for (__u64 i = 0; i < shape.width; i++) {
			VECTOR(thread, THREAD_TOTAL)->vectors[i].raw += delta->vectors[i].raw;
			VECTOR(thread, THREAD_TOTAL)->vectors[i].cost += delta->vectors[i].cost;
		}
	}
	if (shape.shared_scopes)
		EACH_SHARED_SCOPE(scope)
			add_to_pool(cpu, scope, delta);
	if (board.enabled)
		account_whole(cpu, delta);
	return 0;
}

/* From now on this CPU counts for `task`, which may be the one that it was counting for. */
VERIFIED_ONCE int hand_over(struct cpu *cpu, __u64 address, int measured)
{
	struct task_struct *task = (void *)address;
	__u64 now_ns;

	if (!cpu)
		return 0;
	cpu->task = address;
	if (!cpu->measured && !measured)
		return 0;
	fold(cpu);
	now_ns = AT(VECTOR(cpu, CPU_LAST), 0, COLUMN_DURATION).raw;
	if (shape.shared_scopes && cpu->measured)
		clock_pools(cpu, -1, now_ns);
	cpu->measured = measured != 0;
	if (!measured)
		return 0;
	cpu->key = thread_key(BPF_CORE_READ(task, pid));
	if (shape.shared_scopes || shape.by_process || shape.by_thread) {
		cpu->pid = pid_of(task);
		cpu->tid = tid_of(task);
	}
	if (shape.shared_scopes)
		clock_pools(cpu, 1, now_ns);
	return 0;
}

/* Makes the running thread's state, at its first hit. */
VERIFIED_ONCE int add_thread(__u32 key)
{
	struct task_struct *task = current;
	struct thread *thread;

	if (BPF_CORE_READ(task, flags) & PF_EXITING)
		return 0;
	/* gateprof is part of the machine, but its own calls are no spans. */
	if (BPF_CORE_READ(task, tgid) == board.self && key != board.calibrator)
		return 0;
	thread = find_or_add(&threads, &key);
	if (!thread) {
		atomic_add(&board.lost_threads, 1);
		return -1;
	}
	thread->top = NO_GATE;
	thread->pid = pid_of(task);
	thread->tid = tid_of(task);
	if (shape.coroutines)
		thread->program = PROGRAM(thread->pid, BPF_CORE_READ(task, self_exec_id));
	thread->calibrating = key == board.calibrator;
	fence();
	thread->key = key;
	return 1;
}

INLINE void tell_of_process(__u32 kind, __u32 pid, bool in_hand)
{
	struct process_message message = { kind, pid, pid_of(current), in_hand };

	if (config.follows &&
	    bpf_ringbuf_output(&messages, &message, sizeof(message), BPF_RB_FORCE_WAKEUP))
		atomic_add(&board.lost_messages, 1);
}

INLINE bool traced_by_us(struct task_struct *task)
{
	return BPF_CORE_READ(task, ptrace) && (__u64)BPF_CORE_READ(task, parent) == board.tracer;
}
