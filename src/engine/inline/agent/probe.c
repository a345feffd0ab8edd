/* What happens when a probe fires: find the thread, stop its counts, act, and start them again. */
#include "meter.h"

/* entry.S calls this. */
__attribute__((visibility("hidden"))) void probe_fires(struct hit *hit, uint32_t site);

HOT void come_in(struct thread *thread, const struct hit *hit)
{
	thread->state = (uintptr_t)hit & -2UL;
	IN_ORDER();
	if (thread->measuring || thread->quick.span)
		end_stretch(thread);
	if (thread->quick.span)
		quick_take_over(thread);
}

HOT void go_out(struct thread *thread)
{
	uint64_t token = thread->token;

	if (thread->measuring)
		start_stretch(thread);
	else if (thread->quick.possible)
		quick_rest(thread);
	IN_ORDER();
	thread->state = token;
}

static bool opens(const struct gp_action *action)
{
	return action->kind == GP_ACTION_ENTER || action->kind == GP_ACTION_BEGIN ||
	       action->kind == GP_ACTION_ON;
}

HOT void act_on_spans(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	uint64_t sp = hit_sp(hit);

	if (action->kind == GP_ACTION_ENTER)
		span_enter(thread, action, hit);
	else if (action->kind == GP_ACTION_RETURN)
		spans_return(thread, hit, hit_frame(hit), hit_return_address(hit));
	else if (action->kind == GP_ACTION_BEGIN)
		span_begin(thread, action, hit);
	else if (action->kind == GP_ACTION_END)
		span_end(thread, action, hit);
	else if (action->kind == GP_ACTION_ON || action->kind == GP_ACTION_OFF)
		span_switch(thread, action, hit);
	else if (action->kind == GP_ACTION_TAIL)
		spans_await_return(thread, hit);
	else if (action->kind == GP_ACTION_RETURNED)
		spans_return(thread, hit, sp, hit_returned_to(hit));
	else if (action->kind == GP_ACTION_LANDING)
		spans_land(thread, sp + action->popped);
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

static __attribute__((noinline)) void act_without_thread(struct hit *hit,
							 const struct gp_action *action)
{
	for (; action->kind; action++) {
		const struct gp_agent_gate *gate = in_control(action->gate);

		if (action->kind >= GP_ACTION_PROCESS)
			act_on_process(NULL, action, hit);
		else if (opens(action) && !gate->guard && !gate->then && control->enabled &&
			 !thread_is_left_out())
			FETCH_ADD(arena->gates[gate->index].missed, 1);
	}
}

void probe_fires(struct hit *hit, uint32_t site)
{
	const struct gp_action *action = in_control(site);
	struct thread *thread = ready_thread();
	uint64_t timed_from = 0;

	if (UNLIKELY(!thread) && !(thread = find_thread(hit, action))) {
		act_without_thread(hit, action);
		return;
	}
	come_in(thread, hit);
	if (site && UNLIKELY(++thread->untimed_hits == TIMED_EVERY)) {
		thread->untimed_hits = 0;
		timed_from = read_ticks();
	}
	for (; action->kind; action++) {
		if (UNLIKELY(action->kind >= GP_ACTION_PROCESS))
			act_on_process(thread, action, hit);
		else
			act_on_spans(thread, action, hit);
	}
	if (UNLIKELY(timed_from))
		overhead_add_hit(thread, timed_from);
	go_out(thread);
}
