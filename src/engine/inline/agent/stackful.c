/* A thread's spans leave it and come back with a fibre or a goroutine: see gate/coroutine.h. */
#include "parking.h"
#include "stretch.h"

uint64_t coroutine_at(const struct gp_action *action, const struct hit *hit)
{
	const struct gp_operands *operands = in_control(action->operands);

	return action->operands ? operand_value(&operands->at[GP_COROUTINE_OPERAND], hit) : 0;
}

bool coroutine_is_parked(const struct gp_action *action, const struct hit *hit)
{
	return parking_find(coroutine_at(action, hit));
}

/* A span of --on belongs to its thread. */
static struct span *latest_on_stack(const struct thread *thread)
{
	struct span *span = thread->open;

	while (span && span->opener == BY_SWITCH)
		span = span->next;
	return span;
}

static void close_all(struct thread *thread, struct parked *list, enum gp_outcome outcome)
{
	for (struct parked *next; list; list = next) {
		next = list->next;
		if (list->span.turn.kind)
			turn_abandon(thread, list);
		else
			parked_close(thread, list, outcome);
	}
}

static void suspend(struct thread *thread, uint64_t coroutine)
{
	struct parked *list = NULL;
	struct span *span;

	if (!latest_on_stack(thread))
		return;
	close_all(thread, parking_take(coroutine, NULL), GP_SPAN_UNCLOSED);
	while ((span = latest_on_stack(thread))) {
		struct parked *parked = span_park(thread, span);

		if (!parked)
			continue;
		parked->next = list;
		list = parked;
	}
	spans_follow_guards(thread);
	if (list && !parking_add(coroutine, list))
		close_all(thread, list, GP_SPAN_MISSED);
}

static void resume(struct thread *thread, uint64_t coroutine)
{
	struct parked *list = parking_take(coroutine, NULL);
	struct span *span;

	if (!list)
		return;
	/* The thread has left these without saving them, as setcontext() does. */
	while ((span = latest_on_stack(thread)))
		span_cut(thread, span, GP_SPAN_UNCLOSED);
	for (struct parked *next; list; list = next) {
		next = list->next;
		span_unpark(thread, list);
	}
	spans_follow_guards(thread);
}

__attribute__((noinline)) void
spans_switch_stack(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	if (action->kind == GP_ACTION_SUSPEND)
		suspend(thread, coroutine_at(action, hit));
	else if (action->kind == GP_ACTION_RESUME)
		resume(thread, coroutine_at(action, hit));
	else
		close_all(thread, parking_take(coroutine_at(action, hit), NULL), GP_SPAN_UNCLOSED);
}
