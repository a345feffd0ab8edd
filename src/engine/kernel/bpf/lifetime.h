/* Threads come and go: switches, forks, execs, exits, and the end of the run. */
#pragma once

#include "hits.h"

/* The time that gateprof holds a thread by ptrace, and the switch to it, are a probe's cost. */
INLINE void note_traced_stop(struct cpu *cpu, struct task_struct *task)
{
	struct thread *thread = traced_by_us(task) ? element(threads, cpu->key) : NULL;

	if (!thread)
		return;
	thread->traced_since_ns = bpf_ktime_get_ns();
	bill(cpu, 0, COLUMN_SWITCHES, 1);
	atomic_add(&board.traced_threads, 1);
}

/* It may be a debugger. One message will do for a tracer that stops a process at every call. */
INLINE void tell_of_tracer(struct cpu *cpu, struct task_struct *task)
{
	__u64 pair = (__u64)BPF_CORE_READ(task, parent) + BPF_CORE_READ(task, tgid);

	if (pair == board.last_traced || traced_by_us(task) ||
	    !(cpu->measured || board.shares_links))
		return;
	board.last_traced = pair;
	tell_of_process(MESSAGE_TRACED, tid_of(task), cpu->measured && !config.machine);
}

INLINE void end_traced_stop(struct cpu *cpu)
{
	struct thread *thread = element(threads, cpu->key);

	if (!thread || !thread->traced_since_ns)
		return;
	bill(cpu, 0, COLUMN_DURATION,
	     AT(VECTOR(cpu, CPU_LAST), 0, COLUMN_DURATION).raw - thread->traced_since_ns);
	thread->traced_since_ns = 0;
	atomic_add(&board.traced_threads, -1);
}

SEC("raw_tp/sched_switch") int on_switch(__u64 *arguments)
{
	struct cpu *cpu = this_cpu();

	if (!cpu)
		return 0;
	/* Counted here, it is billed to the thread that leaves, as perf bills it. */
	cpu->switches++;
	if (config.follows && cpu->measured && arguments[3] & TASK_STATE_TRACED)
		note_traced_stop(cpu, (void *)arguments[1]);
	if (shape.frames && arguments[3] & TASK_STATE_TRACED)
		tell_of_tracer(cpu, (void *)arguments[1]);
	if (shape.frames && cpu->measured && (arguments[0] & 1 || !(__u32)arguments[3]))
		note_preemption(cpu);
	hand_over(cpu, arguments[2], is_measured(arguments[2]));
	if (shape.frames && cpu->measured && board.preempted_threads)
		end_preemption(cpu);
	if (config.follows && cpu->measured && board.traced_threads)
		end_traced_stop(cpu);
	return 0;
}

/*
 * A fold needs interrupts off, which a tracepoint in task context does not give. So this one is
 * made safe from the folds that user space and the timer force, which step aside.
 */
INLINE void refresh(struct cpu *cpu, bool measured)
{
	if (ONCE(cpu->folding))
		return;
	ONCE(cpu->folding) = true;
	fence();
	hand_over(cpu, (__u64)current, measured);
	fence();
	ONCE(cpu->folding) = false;
}

/* Some kernels leave a few switches out of sched_switch. This runs in the thread that arrives. */
INLINE void arrive(struct cpu *cpu)
{
	refresh(cpu, is_measured((__u64)current));
	if (shape.frames && cpu->measured && board.preempted_threads)
		end_preemption(cpu);
	if (config.follows && cpu->measured && board.traced_threads)
		end_traced_stop(cpu);
}

SEC("?perf_event") int on_tick(void *ctx)
{
	struct cpu *cpu = this_cpu();

	if (cpu && cpu->measured)
		refresh(cpu, true);
	return 0;
}

SEC("raw_tp/sched_process_fork") int on_fork(__u64 *arguments)
{
	struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
	bool new_process = BPF_CORE_READ(child, pid) == BPF_CORE_READ(child, tgid);
	struct target *target, copy;
	__u32 id;

	if (config.machine || !config.inherit || (!new_process && !config.by_tid))
		return 0;
	target = target_of(parent);
	if (!target || !target->counting)
		return 0;
	copy = *target;
	id = target_id(child);
	if (bpf_map_update_elem(&targets, &id, &copy, BPF_ANY))
		atomic_add(&board.lost_threads, 1);
	else if (new_process)
		tell_of_process(MESSAGE_FORK, id, traced_by_us(child));
	return 0;
}

/* Cuts spans of a thread whose counts are all folded, as of now. */
VERIFIED_ONCE int cut_spans(struct thread *thread, int sweep, __u64 stack_pointer)
{
	struct vector *now, *total;
	__u64 guards;

	if (!thread)
		return 0;
	now = VECTOR(thread, THREAD_NOW);
	total = VECTOR(thread, THREAD_TOTAL);
	for (__u64 i = 0; i < shape.width; i++)
		now->vectors[i] = total->vectors[i];
	AT(now, 0, COLUMN_DURATION).raw = bpf_ktime_get_ns();
	thread->hit = (struct hit){ .frame = stack_pointer,
				    .trap = TRAP_FREE,
				    .cpu = bpf_get_smp_processor_id() };
	guards = thread->guards;
	thread->busy = true;
	sweep_spans(thread, sweep);
	settle(thread, guards);
	thread->busy = false;
	return 0;
}

INLINE void end_thread(__u32 key, __u64 stack_pointer)
{
	struct thread *thread = element(threads, key);

	if (!thread)
		return;
	cut_spans(thread, SWEEP_ALL, stack_pointer);
	for (__u32 gate = 0; gate < config.keep_spans; gate++) {
		struct span_key span = { key, gate };

		forget_span(&span);
	}
	bpf_map_delete_elem(&threads, &key);
}

INLINE void exec(struct cpu *cpu, struct task_struct *task, __u32 old_key)
{
	__u32 key = BPF_CORE_READ(task, pid);
	struct target fresh = { .counting = true };
	__u32 id = target_id(task);
	struct thread *thread;

	/* A thread that is not the first takes the first's id. */
	if (!config.machine && (cpu->measured || element(targets, id))) {
		bpf_map_update_elem(&targets, &id, &fresh, BPF_ANY);
		if (!board.started_ns)
			board.started_ns = bpf_ktime_get_ns();
	}
	refresh(cpu, is_measured((__u64)task));
	if (!cpu->measured && !config.machine)
		return;
	thread = element(threads, old_key);
	if (thread) {
		thread->probe_page = PROBE_PAGE_UNKNOWN;
		thread->program += PROGRAM(0, 1);
		cut_spans(thread, key == old_key ? SWEEP_FRAMES : SWEEP_ALL, 0);
		if (key != old_key)
			end_thread(old_key, 0);
	}
	id = pid_of(task);
	bpf_map_delete_elem(&probed_code, &id);
	tell_of_process(MESSAGE_EXEC, id, key == old_key);
}

INLINE void exit_thread(struct cpu *cpu, struct task_struct *task)
{
	bool last = BPF_CORE_READ(task, signal, live.counter) == 0;
	__u32 id = target_id(task);
	bool targeted = config.machine || element(targets, id);

	if ((last && BPF_CORE_READ(task, tgid) == board.self) || (__u64)task == board.tracer)
		board.gone = true;
	if (!targeted)
		return;
	refresh(cpu, config.machine && cpu->measured);
	end_thread(
		BPF_CORE_READ(task, pid),
		read_kernel_word((__u64)bpf_task_pt_regs(bpf_get_current_task_btf()) + 8 * REG_SP));
	if (!last && BPF_CORE_READ(task, pid) == BPF_CORE_READ(task, tgid) &&
	    !(BPF_CORE_READ(task, signal, flags) & SIGNAL_GROUP_EXIT) &&
	    !BPF_CORE_READ(task, signal, group_exec_task))
		atomic_add(&board.headless, 1);
	if (config.by_tid || last)
		bpf_map_delete_elem(&targets, &id);
	if (last)
		tell_of_process(MESSAGE_EXIT, pid_of(task), false);
}

INLINE int introduce(void)
{
	struct task_struct *task = current;
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u32 level = BPF_CORE_READ(pid, level);
	struct upid *upid = upid_of(pid, level);

	board.self = BPF_CORE_READ(task, tgid);
	board.pid_namespace = (__u64)BPF_CORE_READ(upid, ns);
	board.pid_level = level;
	return BPF_CORE_READ(task, pid);
}

/* Logs what one reading of the counters adds to them. */
INLINE int time_read(struct cpu *cpu)
{
	struct calibration_hit *logged = element(calibration, board.calibration_hits++);
	struct thread *thread;

	add_thread(board.calibrator);
	thread = element(threads, board.calibrator);
	if (!logged || !thread)
		return 0;
	read_cpu(cpu, VECTOR(thread, THREAD_NOW), ALL_COLUMNS);
	read_cpu(cpu, VECTOR(thread, THREAD_SPARE), ALL_COLUMNS);
	EACH_COLUMN(column)
		logged->counts[column] = AT(VECTOR(thread, THREAD_SPARE), 0, column).raw -
					 AT(VECTOR(thread, THREAD_NOW), 0, column).raw;
	return 0;
}

/* State with a reading of now, for ending spans that are on no thread's list; or NULL. */
INLINE struct thread *scratch_thread(void)
{
	__u32 key = NO_GATE;
	struct thread *scratch = find_or_add(&threads, &key);

	if (!scratch)
		return NULL;
	scratch->top = NO_GATE;
	cut_spans(scratch, SWEEP_ALL, 0);
	return scratch;
}

/* Ends a span that --on left open for a whole pool. */
INLINE int cut_shared(__u32 pool, __u32 gate)
{
	return share(scratch_thread(), gate, pool, SHARE_OFF, GP_SPAN_UNCLOSED);
}

/* Ends a span that will never be resumed. */
INLINE int cut_parked(__u32 owner, __u32 gate)
{
	return close_parked(scratch_thread(), owner, gate, CLOSE_AT_END);
}

/*
 * One program serves four tracepoints and user space, which it tells apart by the first argument.
 * Each would otherwise have the kernel verify the same code again, and double the time to start.
 */
SEC("raw_tp") int on_task(__u64 *arguments)
{
	struct task_struct *task = current;
	struct cpu *cpu = this_cpu();
	__u64 first = arguments[0], rest[2];

	if (!cpu)
		return 0;
	if (first < COMMAND_REFRESH) { /* sched_exit_tp */
		if (cpu->task != (__u64)task)
			arrive(cpu);
		return 0;
	}
	bpf_probe_read_kernel(rest, sizeof(rest), arguments + 1);
	if (first == (__u64)task && BPF_CORE_READ(task, flags) & PF_EXITING)
		exit_thread(cpu, task);
	else if (first == (__u64)task)
		exec(cpu, task, rest[0]);
	else if (first == COMMAND_INTRODUCE)
		return introduce();
	else if (first == COMMAND_INTRODUCE_TRACER)
		board.tracer = (__u64)task;
	else if (first == COMMAND_CUT_THREAD)
		end_thread(rest[0], 0);
	else if (first == COMMAND_CUT_SHARED)
		return shape.shared_scopes ? cut_shared(rest[0], rest[1]) : 0;
	else if (first == COMMAND_CUT_PARKED)
		return shape.coroutines ? cut_parked(rest[0], rest[1]) : 0;
	else if (first == COMMAND_TIME_READ)
		return shape.n_contexts > 1 ? time_read(cpu) : 0;
	else /* COMMAND_REFRESH, or cgroup_attach_task */
		refresh(cpu, is_measured((__u64)task));
	return 0;
}
