/*
 * Holding a thread until gateprof has probed the code that it is about to run: a new library, a
 * new program, a new child, or the place that a tail call will return to. A thread that
 * is about to replace or discard probed code, or to end its process, is held too.
 *
 * The thread spins here, in its own probe, so nothing is left to undo if gateprof is killed.
 * gateprof mostly ends the spin at once, and goes on holding the thread by ptrace: see hold.c.
 */
#pragma once

#include "hits.h"

#define HOLD_TIMEOUT_NS 5000000000ull
#define HOLD_SPINS (1 << 23)
#define YIELDS_PER_SPIN 4

enum {
	X86_MMAP = 9,
	X86_MPROTECT = 10,
	X86_MREMAP = 25,
	X86_MADVISE = 28,
	X86_PKEY_MPROTECT = 329,
};

struct spin {
	__u64 until_ns, stack;
	__u32 ticket;
	bool released, is_vital;
};

/* What a thread is held for. */
struct reason {
	__u64 address, size, source;
	__u32 hold;
	const struct tail_gates *tail_gates; /* of a HOLD_TAIL */
};

INLINE bool tracer_is_stopped(void)
{
	struct task_struct *tracer = (void *)board.tracer;

	return BPF_CORE_READ(tracer, __state) & (TASK_STATE_STOPPED | TASK_STATE_TRACED);
}

static long spin_once(__u32 round, struct spin *spin)
{
	char byte;

	spin->released = ONCE(board.released[spin->ticket % MAX_HOLDS]) == spin->ticket;
	if (spin->released || ONCE(board.gone) || bpf_ktime_get_ns() > spin->until_ns ||
	    (!spin->is_vital && tracer_is_stopped()))
		return 1;
	/* This helper may reschedule, even on a kernel that never preempts: gateprof gets to run.
	 */
	for (int i = 0; i < YIELDS_PER_SPIN; i++)
		bpf_copy_from_user_task(&byte, 1, (void *)spin->stack, bpf_get_current_task_btf(),
					0);
	return 0;
}

/* Returns its ticket. */
INLINE __u32 describe_hold(struct hold_request *request, __u32 pid, __u32 tid,
			   const struct reason *reason)
{
	request->hold = reason->hold;
	request->pid = pid;
	request->tid = tid;
	request->address = reason->address;
	request->size = reason->size;
	request->source = reason->source;
	request->by_signal = false;
	request->path[0] = '\0';
	return request->ticket = atomic_add(&board.next_ticket, 1) + 1;
}

INLINE void wait_for_gateprof(__u32 pid, __u32 tid, const struct reason *reason, __u64 stack)
{
	struct spin spin = {
		.until_ns = bpf_ktime_get_ns() + HOLD_TIMEOUT_NS,
		.stack = stack,
		.is_vital = HOLD_IS_VITAL(reason->hold),
	};
	struct hold_request *request = NULL;

	if (spin.is_vital)
		board.last_remapper = tid;
	if (spin.is_vital || !(board.stalled || tracer_is_stopped()))
		request = bpf_ringbuf_reserve(&requests, sizeof(*request), 0);
	if (!request) {
		atomic_add(&board.timeouts, 1);
		return;
	}
	spin.ticket = describe_hold(request, pid, tid, reason);
	if (reason->hold == HOLD_EXEC)
		bpf_probe_read_user_str(request->path, sizeof(request->path),
					(void *)reason->address);
	if (reason->hold == HOLD_TAIL)
		bpf_probe_read_kernel(&request->tail_gates, sizeof(request->tail_gates),
				      reason->tail_gates);
	bpf_ringbuf_submit(request, BPF_RB_FORCE_WAKEUP);
	bpf_loop(HOLD_SPINS, spin_once, &spin, 0);
	if (spin.released)
		return;
	/* So that the tracer leaves the thread alone, and no other waits until the tracer is back.
	 */
	board.released[spin.ticket % MAX_HOLDS] = spin.ticket;
	board.stalled = true;
	atomic_add(&board.timeouts, 1);
}

/* The loader stops at its probe for many reasons. Only a change in the mapped code matters. */
INLINE bool code_changed(void)
{
	struct task_struct *task = current;
	struct target *target = target_of(task);
	__u64 pages = BPF_CORE_READ(task, mm, exec_vm);

	if (!target || target->code_pages == pages)
		return false;
	target->code_pages = pages;
	return true;
}

/* Notes a hold on one open span. Returns the next on the list. */
VERIFIED_ONCE int note_hold(struct thread *thread, __u32 gate_id)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;
	struct gate *gate = element(gates, gate_id);

	if (!span || !gate)
		return NO_GATE;
	atomic_add(&gate->held, 1);
	return span->below;
}

/* If the place that it returns to has yet to be asked about, gateprof marks the gate, or not. */
INLINE void note_tail_gate(struct thread *thread, struct gate *gate, __u32 gate_id, bool is_refused)
{
	thread->tail_gates.gates[thread->tail_gates.count++ % MAX_TAIL_GATES] = gate_id;
	if (is_refused)
		gate->lost_returns = true;
}

/* A function that is a lone jump may open its span only after the hold. */
VERIFIED_ONCE int note_tail_opening(struct thread *thread, __u32 index, int is_refused)
{
	struct action *action = element(actions, index);
	struct gate *gate = action ? element(gates, action->gate) : NULL;

	if (thread && gate && action->verb == VERB_ENTER)
		note_tail_gate(thread, gate, action->gate, is_refused);
	return 0;
}

/* Finds whether a tail call from `frame` leaves an open span, and with `drop` gives those up. */
VERIFIED_ONCE int meet_tail_call(struct thread *thread, __u32 gate_id, __u64 frame, int drop)
{
	struct span *span = thread ? span_of(thread, gate_id) : NULL;
	struct gate *gate = element(gates, gate_id);

	if (!span || !gate)
		return NO_GATE;
	if (span->verb == VERB_ENTER && span->frame == frame) {
		bool hides_call = span->tail_called;

		thread->hit.passed = true;
		note_tail_gate(thread, gate, gate_id, drop);
		/* A span that will never end must not take the next call for its own. */
		span->tail_called = !drop;
		if (drop && span->state == SPAN_MEASURED) {
			span->state = SPAN_IGNORED;
			/* The call that asked about the address did not know yet. */
			atomic_add(&gate->missed, 1 + hides_call);
		}
	}
	return span->below;
}

INLINE bool leaves_span(struct thread *thread, __u64 frame, bool drop)
{
	__u32 next = thread->top;

	thread->hit.passed = false;
	for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
		next = meet_tail_call(thread, next, frame, drop);
	return thread->hit.passed;
}

/* The thread's CPU time and context switches so far. No counter: a sleepable program reads none. */
INLINE void read_clocks(struct thread *thread, struct cpu *cpu, __u64 *clocks)
{
	for (int try = 0; try < READ_TRIES; try++) {
		__u32 seq = ONCE(cpu->seq);
		struct vector *total = VECTOR(thread, THREAD_TOTAL);

		fence();
		clocks[COLUMN_DURATION] = bpf_ktime_get_ns();
		clocks[COLUMN_CPU_TIME] = AT(total, 0, COLUMN_CPU_TIME).raw +
					  clocks[COLUMN_DURATION] -
					  AT(VECTOR(cpu, CPU_LAST), 0, COLUMN_CPU_TIME).raw;
		clocks[COLUMN_SWITCHES] = AT(total, 0, COLUMN_SWITCHES).raw;
		fence();
		if (seq == ONCE(cpu->seq))
			return;
	}
}

VERIFIED_ONCE int touches_probed_code(__u32 pid, __u64 start, __u64 size)
{
	struct probed_code *code = element(probed_code, pid);

	if (!code)
		return true;
	for (__u32 i = 0; i < MAX_CODE_RANGES && i < code->count; i++)
		if (start < code->ranges[i].end && start + size > code->ranges[i].start)
			return true;
	return false;
}

INLINE __u64 argument_at(__u64 ctx, const struct site *site, __u64 which)
{
	__u64 value = 0;

	read_operand(ctx, site->operands, which, &value);
	return value;
}

/* By the numbers of x86-64, the only machine where such calls are looked for. */
INLINE __u32 hold_for_call(__u32 number)
{
	if (number == X86_MMAP)
		return HOLD_MAP;
	if (number == X86_MREMAP)
		return HOLD_MOVE;
	if (number == X86_MPROTECT || number == X86_PKEY_MPROTECT)
		return HOLD_PROTECT;
	return number == X86_MADVISE ? HOLD_DISCARD : HOLD_NONE;
}

/* Whether a call of mmap(), mremap(), mprotect() or madvise() could replace or discard code. */
INLINE bool may_change_code(__u64 ctx, const struct site *site, struct reason *reason)
{
	__u64 third = argument_at(ctx, site, 2), fourth = argument_at(ctx, site, 3);

	if (reason->hold == HOLD_COMPUTED)
		reason->hold = hold_for_call(argument_at(ctx, site, GP_ARGUMENTS - 1));
	if (reason->hold == HOLD_NONE)
		return false;
	reason->size = argument_at(ctx, site, 1);
	if (reason->hold == HOLD_MAP)
		return fourth & MAP_FIXED;
	if (reason->hold == HOLD_PROTECT)
		return third & PROT_EXEC;
	if (reason->hold == HOLD_DISCARD)
		return (__u32)third == MADV_DONTNEED || (__u32)third == MADV_DONTNEED_LOCKED;
	reason->source = reason->address;
	reason->address = argument_at(ctx, site, 4);
	reason->size = third;
	return fourth & MREMAP_FIXED;
}

/* A tail call that no probe follows is caught where it returns to, which is probed at first sight.
 */
INLINE bool needs_resume(struct thread *thread, const __u64 *regs, const struct site *site,
			 struct reason *reason)
{
	struct resume_key key = { .pid = thread->pid };
	__u64 frame = regs[REG_SP];
	__u32 *known;
	bool leaves, is_refused;

#if PUSHED_BY_CALL
	key.address = read_user_word(frame);
#else
	key.address = regs[REG_LINK] & ADDRESS_BITS;
#endif
	known = bpf_map_lookup_elem(&resumes, &key);
	is_refused = known && *known == RESUME_REFUSED;
	thread->tail_gates.count = 0;
	leaves = leaves_span(thread, frame, is_refused);
	EACH_ACTION(index, site)
		note_tail_opening(thread, index, is_refused);
	reason->address = key.address;
	reason->tail_gates = &thread->tail_gates;
	return !known && (site->shared || leaves);
}

INLINE bool must_wait(struct thread *thread, const __u64 *regs, const struct site *site,
		      struct reason *reason)
{
	struct probed_code *code;

	if (reason->hold == HOLD_TAIL)
		return needs_resume(thread, regs, site, reason);
	if (reason->hold == HOLD_LOAD)
		return code_changed();
	if (reason->hold == HOLD_CLONE)
		return !(argument_at(thread->hit.ctx, site, 2) & CLONE_THREAD);
	if (reason->hold == HOLD_EXIT) {
		code = element(probed_code, thread->pid);
		return !code || code->has_gates;
	}
	reason->address = argument_at(thread->hit.ctx, site, 0);
	return !HOLD_CHANGES_MEMORY(reason->hold) ||
	       (may_change_code(thread->hit.ctx, site, reason) &&
		touches_probed_code(thread->pid, reason->address, reason->size));
}

/* With -C or -G, a thread that is not measured has the probes all the same, and may copy them. */
INLINE void protect_stranger(const __u64 *regs, const struct site *site)
{
	struct reason reason = { .hold = site->hold };
	struct task_struct *task = current;
	__u32 pid = pid_of(task);
	__u64 ctx;

	/* The verifier lets only a number be passed on, so the pointer is read back as one. */
	bpf_probe_read_kernel(&ctx, sizeof(ctx), &regs);
	reason.address = argument_at(ctx, site, 0);
	if (pid && may_change_code(ctx, site, &reason) &&
	    touches_probed_code(pid, reason.address, reason.size))
		wait_for_gateprof(pid, tid_of(task), &reason, read_kernel_word(ctx + 8 * REG_SP));
}

SEC("?uprobe.s") int on_hold_site(__u64 *regs)
{
	__u64 cookie = bpf_get_attach_cookie(regs);
	struct site *site = element(sites, COOKIE_SITE(cookie));
	struct cpu *cpu = this_cpu();
	__u64 before[COLUMN_COUNTERS], after[COLUMN_COUNTERS];
	struct reason reason = { 0 };
	struct trap_cost *cost;
	__u64 trap;
	struct thread *thread;
	bool lost;

	if (!site || !cpu || board.gone)
		return 0;
	thread = this_thread(cpu, &lost);
	if (!thread && (config.cgroup || config.cpu_list) && HOLD_IS_VITAL(site->hold) &&
	    !board.stopped)
		protect_stranger(regs, site);
	if (!thread || (COOKIE_PID(cookie) && COOKIE_PID(cookie) != thread->pid))
		return 0;
	read_clocks(thread, cpu, before);
	thread->hit.ctx = (__u64)regs;
	fence();
	reason.hold = site->hold;
	if (must_wait(thread, regs, site, &reason)) {
		__u32 next = thread->top;

		for (__u32 i = 0; i < config.max_open && next != NO_GATE; i++)
			next = note_hold(thread, next);
		wait_for_gateprof(thread->pid, thread->tid, &reason, regs[REG_SP]);
	}

	trap = site->shared ? TRAP_FREE : site->trap;
	pin(trap);
	if (trap >= TRAPS)
		return 0;
	cost = &board.costs[trap];
	pin(cost);
	bill_probe_page(thread, cpu, trap);
	read_clocks(thread, cpu, after);
	for (__u64 column = 0; column < COLUMN_COUNTERS; column++)
		bill(cpu, 0, column,
		     after[column] - before[column] +
			     (column == COLUMN_SWITCHES ? 0 : site->crowd_ns));
	EACH_COLUMN(column)
		bill(cpu, 0, column, cost->after[column]);
	return 0;
}
