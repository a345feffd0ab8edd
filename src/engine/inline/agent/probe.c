/* What happens when a probe fires: find the thread, stop its counts, act, and start them again. */
#include "preemption.h"
#include "readable.h"
#include "routine.h"
#include "soft.h"
#include "stretch.h"
#include "tree.h"

/* entry.S calls this. It returns whether a fence must come before the target goes on. */
__attribute__((visibility("hidden"))) bool probe_fires(struct hit *hit, uint32_t site,
						       struct thread *thread, uint64_t tid);

static bool opens(const struct gp_action *action)
{
	return action->kind == GP_ACTION_ENTER || action->kind == GP_ACTION_BEGIN ||
	       action->kind == GP_ACTION_ON || action->kind == GP_ACTION_TURN;
}

/* These are needed whether or not the thread has ever met a gate. `thread` may be NULL. */
static __attribute__((noinline)) void
act_on_process(struct thread *thread, const struct gp_action *action, struct hit *hit)
{
	struct task *task = task_find(hit);

	if (!task) {
		readable_give_up();
		return;
	}
	switch (action->kind) {
	case GP_ACTION_THREAD_END:
		/* exit() comes this way too, with its handlers still to run. */
		if (thread && thread->tid != thread->pid) {
			spans_cut_all(thread, true);
			task_expect_end(thread->task);
		}
		break;
	case GP_ACTION_LOADER:
		on_agent_stack(task_find(hit), modules_update, NULL);
		break;
	default:
		watch_wrapper(thread, action->wrapper, hit);
	}
}

static __attribute__((noinline)) void
act_on_other_spans(struct thread *thread, const struct gp_action *action, struct hit *hit)
{
	if (action->kind == GP_ACTION_BEGIN)
		span_begin(thread, action, hit);
	else if (action->kind == GP_ACTION_END)
		span_end(thread, action, hit);
	else if (action->kind == GP_ACTION_ON || action->kind == GP_ACTION_OFF)
		span_switch(thread, action, hit);
	else if (action->kind == GP_ACTION_TAIL)
		spans_await_return(thread, hit);
	else if (action->kind == GP_ACTION_LANDING)
		spans_land(thread, hit_stack_place(hit) + action->popped);
	else if (action->kind == GP_ACTION_WHOLE_PROGRAM)
		tree_open_whole_program(thread, hit);
	else if (action->kind >= GP_ACTION_SUSPEND && action->kind <= GP_ACTION_ABANDON)
		spans_switch_stack(thread, action, hit);
	else if (action->kind == GP_ACTION_TURN)
		turn_begin(thread, action, hit);
	else if (action->kind >= GP_ACTION_IDENTIFY && action->kind <= GP_ACTION_ADOPT)
		turn_act(thread, action, hit);
}

HOT void act(struct thread *thread, const struct gp_action *action, struct hit *hit)
{
	bool returned = action->kind == GP_ACTION_RETURNED;

	if (action->kind == GP_ACTION_ENTER) {
		span_enter(thread, action, hit);
	} else if (LIKELY(action->kind == GP_ACTION_RETURN || returned)) {
		spans_return(thread, hit, returned ? hit_stack_place(hit) : hit_frame(hit),
			     returned ? hit_returned_to(hit) : hit_return_address(hit));
	} else if (action->kind < GP_ACTION_PROCESS) {
		act_on_other_spans(thread, action, hit);
	} else {
		thread->stretch.unusual = true;
		act_on_process(thread, action, hit);
	}
}

static __attribute__((noinline)) struct thread *find_thread(const struct hit *hit,
							    const struct gp_action *actions)
{
	bool make = false;

	for (const struct gp_action *action = actions; action->kind; action++) {
		make |= opens(action) ||
			(action->kind == GP_ACTION_WHOLE_PROGRAM && tree_wants_thread(hit));
		if (action->kind == GP_ACTION_RESUME || action->kind == GP_ACTION_ABANDON)
			make |= coroutine_is_parked(action, hit);
		make |= action->kind == GP_ACTION_DESTROY || action->kind == GP_ACTION_ADOPT;
		if (action->kind == GP_ACTION_LANDING)
			thread_recover(hit);
	}
	return thread_find(hit, make);
}

static bool is_left_out(const struct hit *hit)
{
	const struct task *task = control->only_tids ? task_find(hit) : NULL;

	return task && task->is_left_out;
}

static __attribute__((noinline)) void act_without_thread(struct hit *hit,
							 const struct gp_action *action)
{
	for (; action->kind; action++) {
		const struct gp_agent_gate *gate = in_control(action->gate);

		if (action->kind >= GP_ACTION_PROCESS)
			act_on_process(NULL, action, hit);
		else if (opens(action) && !gate->guard && !gate->then && control->enabled &&
			 !is_left_out(hit))
			FETCH_ADD(arena->gates[gate->index].missed, 1);
	}
}

/*
 * The rest is a chain of tail calls. So the probe of a routine span needs no stack frame, and
 * every stretch starts and ends with the same instructions as those of the calibration.
 */

HOT void release(struct thread *thread)
{
	IN_ORDER();
	thread->state = thread->token;
}

static __attribute__((noinline)) bool leave_exactly(struct thread *thread)
{
	start_exact_stretch(thread);
	release(thread);
	return true;
}

HOT bool leave(struct thread *thread, struct stretch_kind *kind, bool ended)
{
	bool fenced = thread->measuring && kind->timing != UNFENCED;

	if (!thread->measuring)
		thread->stretch.unfenced = true;
	else if (!start_cheap_stretch(thread, kind, ended))
		return leave_exactly(thread);
	release(thread);
	return fenced;
}

static __attribute__((noinline)) bool leave_after_actions(struct thread *thread, bool ended)
{
	return leave(thread, thread->stretch.next_kind, ended);
}

/* A call and its return are compiled into this as one piece. What is rare is `noinline`. */
static __attribute__((noinline, flatten)) bool
act_and_leave(struct hit *hit, const struct gp_action *action, struct thread *thread, bool ended)
{
	uint64_t timed_from = 0;

	thread->stretch.next_kind = &thread->exact_kind;
	if (UNLIKELY(!action->kind)) {
		imitate_actions(thread->time.net);
	} else if (UNLIKELY(++thread->untimed_hits == TIMED_EVERY)) {
		thread->untimed_hits = 0;
		timed_from = read_ticks_in_order();
	}
	for (; action->kind; action++)
		act(thread, action, hit);
	if (UNLIKELY(timed_from))
		overhead_add_hit(thread,
				 (int64_t)ticks_to_work(read_ticks_in_order() - timed_from) -
					 thread->costs.reading,
				 ended);
	return leave_after_actions(thread, ended);
}

/* A routine probe's work is too short to time. The calibration's probes imitate it. */
static __attribute__((noinline)) bool count_routine_hits(struct thread *thread,
							 struct stretch_kind *kind, bool ended)
{
	thread->routine_hits = 0;
	thread->stretch.next_kind = kind;
	overhead_add_hit(thread, 0, ended);
	return leave_after_actions(thread, ended);
}

HOT bool dispatch(struct hit *hit, const struct gp_action *action, struct thread *thread,
		  bool ended)
{
	struct stretch_kind *kind = NULL;
	struct span *span;

	if (action->routine_span) {
		span = open_routine_span(thread, action, hit);
		kind = span ? &span->after_opening : NULL;
	} else if (ended && LIKELY(action->kind == GP_ACTION_RETURN && !action[1].kind)) {
		span = close_routine_span(thread, hit_frame(hit), hit_return_address(hit));
		kind = span ? &span->after_closing : NULL;
	} else if (ended && action->kind == GP_ACTION_RETURNED && !action[1].kind) {
		span = close_routine_span(thread, hit_stack_place(hit), hit_returned_to(hit));
		kind = span ? &span->after_closing : NULL;
	}
	if (UNLIKELY(!kind))
		return act_and_leave(hit, action, thread, ended);
	if (UNLIKELY(++thread->routine_hits == TIMED_EVERY))
		return count_routine_hits(thread, kind, ended);

	return leave(thread, kind, ended);
}

static __attribute__((noinline)) bool fire_disturbed(struct hit *hit,
						     const struct gp_action *action,
						     struct thread *thread, uint64_t ticks)
{
	end_stretch(thread, end_disturbed_stretch(thread, ticks));
	/* Nothing but hardware counters has moved. */
	if (!thread->stretch.unusual && thread->meters.counters)
		return dispatch(hit, action, thread, true);
	return act_and_leave(hit, action, thread, true);
}

HOT bool fire(struct hit *hit, const struct gp_action *action, struct thread *thread)
{
	uint64_t ticks;

	thread->state = (uintptr_t)hit & -2UL;
	IN_ORDER();
	if (!thread->measuring)
		return dispatch(hit, action, thread, false);
	ticks = read_ticks();
	if (UNLIKELY(is_disturbed(&thread->meters) || is_suspect(thread, ticks)))
		return fire_disturbed(hit, action, thread, ticks);
	end_stretch(thread, ticks);
	return dispatch(hit, action, thread, true);
}

/* The thread is new, or a signal handler has interrupted the agent, or it has no control block. */
static __attribute__((noinline)) bool fire_unready(struct hit *hit, const struct gp_action *action)
{
	struct thread *thread;

	if (has_go_runtime)
		preemption_offer(hit);
	thread = find_thread(hit, action);
	if (!thread) {
		act_without_thread(hit, action);
		return false;
	}
	thread->state = (uintptr_t)hit & -2UL;
	IN_ORDER();
	if (thread->measuring)
		return fire_disturbed(hit, action, thread, read_ticks_in_order());

	return act_and_leave(hit, action, thread, false);
}

void counting_probe_fires(struct hit *hit, uint32_t site)
{
	const struct gp_action *action = in_control(site);
	struct thread *thread = find_thread(hit, action);
	bool ended, returns = false;

	if (!thread) {
		act_without_thread(hit, action);
		return;
	}
	thread->state = (uintptr_t)hit & -2UL;
	IN_ORDER();
	ended = thread->measuring;
	if (ended && thread->forest)
		clock_stop(thread);
	else if (ended)
		end_stretch(thread, end_disturbed_stretch(thread, read_ticks_in_order()));
	soft_collect(thread, hit);
	if (ended && thread->forest)
		clock_give_events(thread, soft_collected(thread));
	thread->stretch.next_kind = &thread->exact_kind;
	for (; action->kind; action++) {
		if (action->kind == GP_ACTION_RETURN && !returns)
			soft_count_return(thread);
		returns |= action->kind == GP_ACTION_RETURN;
		act(thread, action, hit);
		if (action->kind == GP_ACTION_LANDING && thread->measuring && thread->forest)
			stack_land(thread, hit_sp(hit) + action->popped);
	}
	if (control->trees)
		thread->stretch.next_kind = &thread->exact_kind;
	leave_after_actions(thread, ended);
	soft_resume(thread, hit);
	/* The stretch that has begun runs in the program's own code. */
	if (thread->forest)
		thread->forest->clock.is_stopped = false;
}

_Static_assert(offsetof(struct thread, stretch.unfenced) == 16, "THREAD_UNFENCED of entry.inc");
_Static_assert(THREAD_SLOTS == 1 << 16, "entry.inc takes 16 bits of the id");

bool probe_fires(struct hit *hit, uint32_t site, struct thread *thread, uint64_t tid)
{
	if (LIKELY(thread && thread->state == tid))
		return fire(hit, in_control(site), thread);

	return fire_unready(hit, in_control(site));
}
