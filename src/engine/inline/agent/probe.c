/* What happens when a probe fires: find the thread, stop its counts, act, and start them again. */
#include "stretch.h"

/* entry.S calls this. */
__attribute__((visibility("hidden"))) void probe_fires(struct hit *hit, uint32_t site);

static bool opens(const struct gp_action *action)
{
	return action->kind == GP_ACTION_ENTER || action->kind == GP_ACTION_BEGIN ||
	       action->kind == GP_ACTION_ON;
}

/* These are needed whether or not the thread has ever met a gate. `thread` may be NULL. */
static __attribute__((noinline)) void
act_on_process(struct thread *thread, const struct gp_action *action, struct hit *hit)
{
	struct task *task = task_find(hit);

	if (!task)
		return;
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
		spans_land(thread, hit_sp(hit) + action->popped);
}

HOT void act(struct thread *thread, const struct gp_action *action, struct hit *hit)
{
	bool returned = action->kind == GP_ACTION_RETURNED;

	if (action->kind == GP_ACTION_ENTER) {
		span_enter(thread, action, hit);
	} else if (LIKELY(action->kind == GP_ACTION_RETURN || returned)) {
		spans_return(thread, hit, returned ? hit_sp(hit) : hit_frame(hit),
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
		make |= opens(action);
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

/* The path of a call and its return is compiled as one piece. What is rare is `noinline`. */
__attribute__((flatten)) void probe_fires(struct hit *hit, uint32_t site)
{
	const struct gp_action *action = in_control(site);
	struct thread *thread = ready_thread();
	uint64_t timed_from = 0;
	bool ended;

	if (UNLIKELY(!thread) && !(thread = find_thread(hit, action))) {
		act_without_thread(hit, action);
		return;
	}
	thread->state = (uintptr_t)hit & -2UL;
	IN_ORDER();
	thread->stretch.unusual = false;
	ended = thread->measuring;
	if (ended)
		end_stretch(thread);
	thread->stretch.next_kind = &thread->exact_kind;
	if (site && UNLIKELY(++thread->untimed_hits == TIMED_EVERY)) {
		thread->untimed_hits = 0;
		timed_from = read_ticks_in_order();
	}
	for (; action->kind; action++)
		act(thread, action, hit);
	if (UNLIKELY(timed_from))
		overhead_add_hit(thread, timed_from, ended);
	if (thread->measuring)
		start_stretch(thread, ended);
	IN_ORDER();
	thread->state = thread->token;
}
