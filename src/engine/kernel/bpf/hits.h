/* A point fires: read the counters, do what the site says, and own up to the cost. */
#pragma once

#include "coroutines.h"
#include "preemption.h"
#include "targets.h"
#include "uprobes.h"

#define GO_STACK_TOP 8 /* in a goroutine's descriptor */
#define ALWAYS_TIMED 16
#define TIMED_EVERY 32 /* pairs of hits, so that both ends of a span are */

/* The state of the running thread if it is the target's, made at its first hit. */
INLINE struct thread *this_thread(struct cpu *cpu, bool *lost)
{
	__u32 key = thread_key(bpf_get_current_pid_tgid());
	struct thread *thread;

	/* A span that began on a CPU of -C may end on any. */
	if (!cpu->measured && (!config.cpu_list || board.stopped))
		return NULL;
	thread = element(threads, key);
	if (thread || !cpu->measured)
		return thread;
	*lost = add_thread(key) < 0;
	return element(threads, key);
}

VERIFIED_ONCE int miss_action(__u32 index)
{
	struct action *action = element(actions, index);
	struct gate *gate = action ? element(gates, action->gate) : NULL;

	if (gate && !action->every && action->verb != VERB_OFF && action->verb != VERB_END &&
	    action->verb != VERB_POP && action->verb < VERB_IDENTIFY)
		atomic_add(&gate->missed, 1);
	return 0;
}

#define EACH_ACTION(index, site)                                                                   \
	for (__u32 n_ = 0, (index) = (site)->first_action;                                         \
	     n_ < config.max_actions && n_ < (site)->actions; n_++, (index)++)

/* As `hit.frame` is, the operand is made relative to the top of a goroutine's stack. */
INLINE void read_frame(struct hit *hit, __u32 operands)
{
	if (read_operand(hit->ctx, operands, GP_FRAME_OPERAND, &hit->frame))
		hit->frame -= hit->stack_top;
}

/* Returns whether the action is left for act_on_stackless(), which needs the stack for itself. */
VERIFIED_ONCE int act(struct thread *thread, __u32 index)
{
	struct action *action = element(actions, index);
	__u64 entry_frame;

	if (shape.coroutines && action && is_for_stackless(action))
		return true;
	if (!thread || !action || (shape.ticks && action->every && !is_due(thread, action)))
		return 0;
	thread->hit.operands = action->operands;
	thread->hit.shift = action->shift;
	thread->hit.inside = action->inside;
	entry_frame = thread->hit.frame;
	if (shape.frames && (action->verb == VERB_BEGIN || action->verb == VERB_END))
		read_frame(&thread->hit, action->operands);
	if (action->verb == VERB_ON || action->verb == VERB_OFF) {
		switch_gate(thread, action->gate, action->verb);
	} else if (action->verb == VERB_END || action->verb == VERB_POP) {
		leave(thread, action);
		fire_trackers(thread);
	} else {
		enter(thread, action);
	}
	thread->hit.frame = entry_frame;
	return 0;
}

INLINE void calibrate_clock(void)
{
	__u64 start_ns = bpf_ktime_get_ns(), read_ns = bpf_ktime_get_ns() - start_ns;

	/* One that takes twice the mean was interrupted. */
	if (board.clock_samples >= ALWAYS_TIMED &&
	    read_ns * board.clock_samples > 2 * board.clock_sum)
		return;
	board.clock_samples++;
	board.clock_sum += read_ns;
}

/*
 * A trap cannot time its own way in and out, and that grows dearer when the CPU slows down, as when
 * its sibling gets busy. A reading of the clock slows down with it, and can be timed.
 */
INLINE void follow_speed(struct thread *thread, struct cpu *cpu, __u64 read_ns)
{
	__u32 calibrated = board.clock_read, lately = cpu->clock_read ?: calibrated;

	if (!calibrated || read_ns << CLOCK_READ_BITS > 3ull * calibrated)
		return;
	lately = lately - lately / 64 + (read_ns << CLOCK_READ_BITS) / 64;
	cpu->clock_read = lately;
	if (++thread->timed_hits % 16)
		return;
	atomic_add(&board.clock_samples, 1);
	atomic_add(&board.clock_sum,
		   lately > calibrated ? lately - calibrated : calibrated - lately);
}

/* Logs what has been counted since the last hit, which is nothing but the traps between them. */
VERIFIED_ONCE int calibrate(struct thread *thread)
{
	struct calibration_hit *logged = element(calibration, board.calibration_hits);
	struct calibration_hit *previous = element(calibration, CALIBRATION_HITS);

	if (!thread || !logged || !previous || board.calibration_hits >= CALIBRATION_HITS)
		return 0;
	board.calibration_hits++;
	calibrate_clock();
	if (thread->hit.trap == TRAP_KPROBE_HIJACK)
		board.kernel_trampoline = thread->hit.return_address;
	EACH_COLUMN(column) {
		struct amount now = AT(VECTOR(thread, THREAD_NOW), 0, column);

		logged->counts[column] = now.raw - now.cost - previous->counts[column];
		previous->counts[column] = now.raw - now.cost;
	}
	return 0;
}

INLINE __u64 context_of_hit(struct cpu *cpu)
{
	return shape.hooks && shape.n_contexts > 1 ? cpu->hard_context ?: cpu->soft_context : 0;
}

enum {
	PROBE_PAGE_UNKNOWN,
	PROBE_PAGE_ABSENT,
	PROBE_PAGE_PRESENT
};

/*
 * Of threads that find the page absent together, nearly always only one takes the fault. So each
 * leaves its tid for the others to see, and the first to trap again leaves 0. Returns the last one.
 */
INLINE __u32 swap_page_maker(const struct thread *thread, __u32 tid)
{
	__u64 earlier = __sync_lock_test_and_set(&board.page_makers[thread->pid % PAGE_MAKERS],
						 (__u64)thread->pid << 32 | tid);

	return earlier >> 32 == thread->pid ? (__u32)earlier : thread->tid;
}

/*
 * The kernel maps a page into a process when it first single-steps or plants a return probe there,
 * and the thread takes a fault on it. If the page has come since this thread's last trap, and that
 * trap could have made it, the fault was this thread's.
 */
INLINE void bill_probe_page(struct thread *thread, struct cpu *cpu, __u64 trap)
{
	struct task_struct *task;

	if (!config.faults || thread->probe_page == PROBE_PAGE_PRESENT || trap > TRAP_RETURN_PROBE)
		return;
	task = current;
	if (!BPF_CORE_READ(task, mm, uprobes_state.xol_area)) {
		__u32 rival = trap == TRAP_EMULATED ? 0 : swap_page_maker(thread, thread->tid);

		thread->probe_page = trap == TRAP_EMULATED ? PROBE_PAGE_UNKNOWN : PROBE_PAGE_ABSENT;
		if (rival && rival != thread->tid)
			atomic_add(&board.doubtful_faults, 1);
		return;
	}
	if (thread->probe_page == PROBE_PAGE_ABSENT && swap_page_maker(thread, 0))
		EACH_COLUMN(column)
			if (HAS(config.faults, column))
				bill(cpu, 0, column, 1);
	thread->probe_page = PROBE_PAGE_PRESENT;
}

/* An interrupt that came during a hit is in the hit's cost, so its context must lose it too. */
VERIFIED_ONCE int bill_interrupts_within(struct thread *thread, struct cpu *cpu, __u64 own_context)
{
	if (!thread || !cpu)
		return 0;
	EACH_IRQ_CONTEXT(context)
	{
		if (context == own_context)
			continue;
		EACH_COLUMN(column) {
			struct amount now = AT(VECTOR(thread, THREAD_NOW), context, column);
			struct amount later = AT(VECTOR(thread, THREAD_SPARE), context, column);

			if (HAS(shape.bracketed, column))
				bill(cpu, context, column,
				     (later.raw - later.cost) - (now.raw - now.cost));
		}
	}
	return 0;
}

/*
 * How long the program has run. Reading the clock again is a good part of that, so where hits come
 * thick and fast, and the caches are warm, most take the site's median in its place.
 */
INLINE __u64 time_hit(struct thread *thread, struct cpu *cpu, struct site *site)
{
	__u64 start_ns = AT(VECTOR(thread, THREAD_NOW), 0, COLUMN_DURATION).raw;
	bool warm = is_warm(thread);
	__u64 ran_ns, read_ns;

	if (warm && site->times_timed >= ALWAYS_TIMED && ++thread->hits & (TIMED_EVERY - 1) << 1)
		return site->typical_ns;
	ran_ns = bpf_ktime_get_ns() - start_ns;
	read_ns = bpf_ktime_get_ns() - start_ns - ran_ns;
	follow_speed(thread, cpu, read_ns);
	if (!warm)
		return ran_ns + read_ns;
	/* The least of the first few; from there, a step towards each new value finds the median.
	 */
	if (site->times_timed >= ALWAYS_TIMED)
		site->typical_ns += ran_ns > site->typical_ns ? 1 : -1;
	else if (!site->times_timed++ || ran_ns < site->typical_ns)
		site->typical_ns = ran_ns;
	return ran_ns + read_ns;
}

/* Bills the trap, and all that was counted since THREAD_NOW, as the probe's cost. */
HOT int bill_hit(struct thread *thread, struct cpu *cpu, struct site *site)
{
	struct vector *now, *later;
	struct trap_cost *cost;
	__u64 trap, context, ran_ns, slowness = 1 << CLOCK_READ_BITS;
	__s64 second;
	bool reread;

	if (!thread || !cpu || !site)
		return 0;
	now = VECTOR(thread, THREAD_NOW);
	later = VECTOR(thread, THREAD_SPARE);
	trap = thread->hit.trap;
	context = context_of_hit(cpu);
	fence();
	pin(trap);
	if (trap >= TRAPS)
		return 0;
	cost = &board.costs[trap];
	pin(cost);
	if (shape.n_contexts > 1)
		pin(context);
	if (context >= shape.n_contexts)
		return 0;
	second = -(__s64)is_second_kind(thread->hit.cpu);

	/* Mostly, only the clocks have moved, and by the same time. */
	ran_ns = shape.bracketed >> COLUMN_COUNTERS ? 0 : time_hit(thread, cpu, site);
	reread = shape.bracketed >> COLUMN_COUNTERS || thread->seq != ONCE(cpu->seq);
	thread->last_hit_ns = AT(now, 0, COLUMN_DURATION).raw;
	if (reread && !read_thread(thread, cpu, later, shape.bracketed))
		return 0;
	if (cpu->clock_read)
		slowness = ((__u64)cpu->clock_read << CLOCK_READ_BITS) / board.clock_read;
	EACH_COLUMN(column) {
		__s64 owed = cost->after[column];

		if (shape.multiplexed && HAS(config.hardware, column))
			owed += (cost->on_second_kind[column] - owed) & second;

		if (HAS(shape.times, column))
			owed = (owed + site->crowd_ns) * (__s64)slowness >> CLOCK_READ_BITS;

		if (HAS(shape.bracketed, column) && !reread)
			owed += ran_ns;
		else if (HAS(shape.bracketed, column))
			owed += (AT(later, 0, column).raw - AT(later, 0, column).cost) -
				(AT(now, 0, column).raw - AT(now, 0, column).cost);
		if (owed)
			bill(cpu, 0, column, owed);
		if (context)
			bill(cpu, context, column, owed);
	}
	if (shape.n_contexts > 1 && reread)
		bill_interrupts_within(thread, cpu, context);
	return 0;
}

/* Reads THREAD_NOW. */
HOT int read_hit(struct thread *thread, struct cpu *cpu, __u64 own_columns)
{
	struct vector *now;
	__u64 context;

	if (!thread || !cpu)
		return false;
	now = VECTOR(thread, THREAD_NOW);
	bill_probe_page(thread, cpu, thread->hit.trap);
	if (!read_thread(thread, cpu, now, ALL_COLUMNS))
		return false;
	context = context_of_hit(cpu);
	fence();
	if (!shape.ticks || context >= shape.n_contexts)
		return true;
	EACH_COLUMN(column) {
		if (column && HAS(own_columns, column)) {
			AT(now, 0, column).raw++;
			AT(now, context, column).raw += context != 0;
		}
	}
	return true;
}

INLINE void take_step(struct thread *thread, struct site *site)
{
	thread->hit.shift = 0;
	if (site->step == STEP_RESUME) {
		thread->hit.frame -= PUSHED_BY_CALL;
		return_from_frame(thread, true);
	} else if (site->step == STEP_LAND) {
		read_frame(&thread->hit, site->operands);
		gp_watch_lose_sight(&thread->watch);
		sweep_spans(thread, SWEEP_LANDED);
	} else if (site->step == STEP_EXIT) {
		sweep_spans(thread, SWEEP_FRAMES);
	}
}

/* Whether the hit is at a `ret`, or bound for one. If so, it is made to look as it would there. */
INLINE bool is_returning(struct hit *hit, const __u64 *regs, const struct site *site)
{
	if (site->step == STEP_RETURN)
		hit->shift = 1;
	if (site->step != STEP_EPILOGUE)
		return site->step == STEP_RETURN;
	if (!condition_holds(regs, site->condition) ||
	    !read_operand(hit->ctx, site->operands, GP_FRAME_OPERAND, &hit->frame))
		return false;
	hit->shift = site->instructions;
	hit->return_address = hit->caller = read_user_word(hit->frame);
	return true;
}

/* Fills in what a hit in code knows from its registers. */
INLINE void describe_code_hit(struct hit *hit, const __u64 *regs, const struct site *site)
{
	bool in_kernel = site->trap >= TRAP_KPROBE && site->trap <= TRAP_KRETPROBE;

	hit->ip = regs[REG_IP];
	hit->frame = regs[REG_SP];
	hit->result = regs[REG_RESULT];
#if PUSHED_BY_CALL
	if (in_kernel)
		hit->caller = read_kernel_word(hit->frame);
	else if (site->reads_caller)
		hit->caller = read_user_word(hit->frame);
#else
	hit->caller = in_kernel ? regs[REG_LINK] : regs[REG_LINK] & ADDRESS_BITS;
#endif
	hit->return_address = hit->caller;
	if (site->go) {
		hit->return_address = regs[REG_GO];
		hit->stack_top = read_user_word(hit->return_address + GO_STACK_TOP);
		hit->frame -= hit->stack_top;
	}
}

/* `regs` is NULL for a hit that is not in code. */
INLINE void fire(void *ctx, const __u64 *regs, __u64 cookie, bool is_uprobe)
{
	__u64 entered_ns = is_uprobe && shape.keys ? bpf_ktime_get_ns() : 0;
	struct site *site = element(sites, COOKIE_SITE(cookie));
	struct cpu *cpu = this_cpu();
	struct thread *thread;
	bool lost = false;
	__u64 guards;

	if (!site || !cpu)
		return;
	thread = this_thread(cpu, &lost);
	if (is_uprobe && !thread && !lost)
		report_bystander(site, cookie);
	if (is_uprobe && thread && is_for_another_link(thread, site, cookie))
		return;
	if (!thread || thread->busy || !thread->key) {
		if (thread || lost)
			EACH_ACTION(index, site)
				miss_action(index);
		return;
	}
	ONCE(thread->busy) = true;
	fence();
	thread->hit.trap = site->trap;
	if (shape.keys)
		thread->entered_ns = entered_ns;
	if (is_uprobe && thread->preempted_ns)
		bill_wait_on_the_way_in(thread, cpu, regs[REG_IP]);
	if (!read_hit(thread, cpu, 1ull << site->own_column)) {
		EACH_ACTION(index, site)
			miss_action(index);
		ONCE(thread->busy) = false;
		return;
	}
	thread->hit.ctx = (__u64)ctx;
	thread->hit.site = COOKIE_SITE(cookie);
	if (shape.strings)
		thread->hit.in_system_call = site->system_call;
	thread->hit.cpu = bpf_get_smp_processor_id();
	thread->hit.frame = thread->hit.stack_top = 0;
	thread->hit.may_open = board.enabled & cpu->measured & ~board.probes_out;
	if (regs)
		describe_code_hit(&thread->hit, regs, site);
	else if (shape.by_caller)
		thread->hit.caller = read_kernel_word(
			(__u64)bpf_task_pt_regs(bpf_get_current_task_btf()) + 8 * REG_IP);
	guards = thread->guards;

	if (thread->calibrating) {
		if (site->step == STEP_CALIBRATE)
			calibrate(thread);
	} else {
		if (thread->epoch != board.epoch) {
			thread->epoch = board.epoch;
			drop_stale_spans(thread);
		}
		if (is_uprobe && shape.coroutines && site->resumes && !site->suspends)
			resume_stack(thread, site->resumes);
		if (regs && shape.frames && site->step > STEP_EPILOGUE)
			take_step(thread, site);
		EACH_ACTION(index, site)
			if (act(thread, index) && is_uprobe && shape.coroutines)
				restore_and_act(thread, index);
		if (is_uprobe && is_returning(&thread->hit, regs, site))
			return_from_frame(thread, false);
		if (shape.coroutines && thread->n_displaced)
			restore_displaced(thread);
		if (is_uprobe && shape.coroutines)
			leave_stack(thread, site);
		settle(thread, guards);
	}
	bill_hit(thread, cpu, site);
	fence();
	ONCE(thread->busy) = false;
}
