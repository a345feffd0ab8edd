#include "soft.h"
#include "stretch.h"
#include "tree.h"

#include <linux/futex.h>

#define CALLS_TO_JUDGE 8
/* Timing a call that is shorter than this would say more about the timing than about the call. */
#define SHORT_WORK WORK(400)
/* One that is longer than this is always worth timing. */
#define LONG_WORK WORK(50000)
/* Those in between are timed while that takes no more than an advance and a share of the time. */
#define TIMING_WORK WORK(250)
#define TIMING_ADVANCE WORK(5000000)
#define TIMING_SHARE 20
/*
 * A cold stretch mostly runs one block, and takes ten to twenty times as long as the original
 * would: its translation and nodes are in no cache. What it takes past this is the program's own
 * work.
 */
#define LONGEST_COLD_WORK WORK(1000)
#define COLD_SLOWDOWN 16
/* Some take up to this for reasons outside the program, such as an interrupt or the hypervisor. */
#define INTERRUPT_WORK WORK(50000)
#define COLD_STRETCHES 4 /* those of a call that is timed */
#define FRAMES_TO_LOOK_AT 8

struct gp_tree_costs tree_costs;

void clock_want_ticks(void)
{
	if (!LOAD(arena->wants_ticks) && SWAP_IF(arena->wants_ticks, 0, 1))
		SYSCALL(futex, (long)&arena->wants_ticks, FUTEX_WAKE, 1);
}

void clock_reset(struct thread *thread)
{
	struct tree_clock *clock = &thread->forest->clock;
	struct frame *first = thread->forest->stack.frames;

	clock->is_stopped = true;
	clock->calls = clock->searches = clock->jumps = 0;
	clock->tick = LOAD(control->tick);
	clock->inverted_tick = ~clock->tick;
	clock->timed = first;
	first->owner = first->node;
	for (unsigned event = 1; event < control->n_events; event++)
		clock->given[event] = thread->events[event].net;
	for (unsigned kind = 0; kind < GP_SOFT_EVENTS; kind++)
		clock->soft_given[kind] = soft_collected(thread)[kind];
}

static struct node *owner_of(const struct forest *forest)
{
	return forest->stack.system_call ?: forest->clock.timed->owner;
}

/* A call that lasts from one tick to the next is no short one, whatever its first calls were. */
static void time_long_calls(struct forest *forest)
{
	struct frame *frame = forest->stack.top;

	for (unsigned i = 0; i < FRAMES_TO_LOOK_AT && frame > forest->clock.timed; i++, frame--) {
		struct node *node = frame->node;

		if (!frame->entered || node == frame[-1].node || node_is_inlined(node) ||
		    node->id == GP_UNKNOWN_FUNCTION)
			continue;
		if (node->is_untimed && (uint32_t)node->cell->call.calls == node->calls_at_tick)
			node_time_again(node);
		node->calls_at_tick = node->cell->call.calls;
	}
}

/* Returns the node that was running at the tick. */
static struct node *take_sample(struct thread *thread, struct node *owner, int64_t waited)
{
	struct forest *forest = thread->forest;
	int64_t since_tick =
		(int64_t)ticks_to_work(thread->stretch.end_ticks - control->tick_ticks);
	int64_t amount = clamp(owner->unsampled_work - clamp(since_tick - waited, 0, INT64_MAX), 0,
			       INT64_MAX);
	struct node *node = forest->stack.top->node;

	owner->unsampled_work -= amount;
	/* The time of code that was not seen to start is its caller's. */
	while (node != owner && !node_is_boundary(node) &&
	       (node->kind == GP_NODE_UNSEEN_CALLER || node->function == GP_UNKNOWN_FUNCTION))
		node = node->parent;
	/* A node that is always timed can be on top for a moment before and after its time. */
	if (node == owner || !(node->cell->call.flags & GP_CALL_SAMPLED))
		return owner;
	owner->cell->call.lent += amount;
	node->cell->call.borrowed += amount;
	time_long_calls(forest);
	return node;
}

static void finish_giving(struct pending_sum *pending)
{
	if (!pending->sum)
		return;
	*pending->sum = pending->new_sum;
	*pending->given = pending->new_given;
	STORE(pending->sum, NULL);
}

/* A signal may abandon this, so it first writes down what it will do, which can be done twice. */
static void give(struct pending_sum *pending, int64_t *sum, uint64_t *given, uint64_t count)
{
	finish_giving(pending);
	pending->new_sum = *sum + (int64_t)(count - *given);
	pending->given = given;
	pending->new_given = count;
	STORE(pending->sum, sum);
	IN_ORDER();
	finish_giving(pending);
}

static void give_event(struct thread *thread, struct node *node, unsigned event)
{
	struct tree_clock *clock = &thread->forest->clock;
	uint64_t count = thread->events[event].net;
	struct gp_cell *cell;

	if (count == clock->given[event] || node->cell == &thread->forest->nodes.unread_cell)
		return;
	cell = cell_find(thread, GP_CELL_CALL, node->cell - arena->cells, event);
	node->cell->call.flags |= cell ? GP_CALL_HAS_EVENTS : GP_CALL_TRUNCATED;
	if (cell)
		give(&clock->pending, &cell->call.self, &clock->given[event], count);
}

void clock_give_events(struct thread *thread, const uint64_t soft[GP_SOFT_EVENTS])
{
	struct forest *forest = thread->forest;
	struct node *running = forest->stack.system_call ?: forest->stack.top->node;

	for (unsigned event = 1; control->times_all_calls && event < control->n_events; event++)
		if (control->meters[event].kind != GP_METER_SOFT)
			give_event(thread, owner_of(forest), event);
	for (unsigned kind = 0; kind < GP_SOFT_EVENTS; kind++)
		if (control->soft_events[kind])
			give(&forest->clock.pending, &running->soft_cell->call.soft[kind],
			     &forest->clock.soft_given[kind], soft[kind]);
}

/* No calibration can tell what the misses cost, so it is a share of what the stretch took. */
static void allow_for_cold(struct thread *thread, uint64_t ticks)
{
	struct stretch *stretch = &thread->stretch;
	int64_t work = (int64_t)(ticks_to_work(ticks - stretch->start_ticks) - stretch->cost);
	int64_t cold = clamp(work, 0, LONGEST_COLD_WORK);

	stretch->cost += cold - cold / COLD_SLOWDOWN;
	stretch->error += thread->forest->stack.system_call || work > (int64_t)INTERRUPT_WORK
				  ? cold
				  : clamp(work, 0, INT64_MAX);
}

void clock_stop(struct thread *thread)
{
	struct forest *forest = thread->forest;
	struct tree_clock *clock = &forest->clock;
	uint64_t ticks, calls_cost, jumps_cost;
	struct node *owner, *running;
	struct time before;
	uint32_t clocks = control->clocks & ~1U;
	int64_t work, waited;

	finish_giving(&clock->pending);
	if (clock->is_stopped)
		return;
	ticks = read_ticks_in_order();
	clock->is_stopped = true;
	IN_ORDER();
	before = thread->time;
	if (clock->is_cold)
		allow_for_cold(thread, ticks);
	if (UNLIKELY(is_disturbed(&thread->meters)))
		ticks = end_disturbed_stretch(thread, ticks);
	end_stretch(thread, ticks);
	forest->budget.followed_calls += clock->calls + clock->searches;
	calls_cost = (clock->calls + clock->searches) * tree_costs.call;
	jumps_cost = clock->jumps * tree_costs.jump + clock->searches * tree_costs.search;
	clock->calls = clock->searches = clock->jumps = 0;
	thread->time.net -= jumps_cost;
	thread->time.error += jumps_cost;
	work = (int64_t)(thread->time.net - before.net);

	running = owner = owner_of(forest);
	/* A wait for the CPU is known exactly, so it is kept out of what the ticks share out. */
	waited = clocks ? clamp((int64_t)(clock->given[__builtin_ctz(clocks)] -
					  thread->events[__builtin_ctz(clocks)].net),
				0, INT64_MAX)
			: 0;
	work -= waited;
	owner->cell->call.self += work;
	owner->cell->call.error += (int64_t)(thread->time.error - before.error);
	owner->unsampled_work += work;
	thread->time.net -= calls_cost;
	thread->time.error += calls_cost * GP_CALL_COST_ERROR_PERCENT / 100;
	clock->measured_work += work;
	budget_spend(thread, calls_cost + jumps_cost + thread->stretch.cost);
	if (UNLIKELY(clock->tick != LOAD(control->tick)) && !forest->stack.system_call &&
	    !control->times_all_calls)
		running = take_sample(thread, owner, waited);
	/* A long wait holds a tick, which finds the node that it was in. */
	running->cell->call.self += waited;
	for (; clocks; clocks &= clocks - 1)
		give_event(thread, running, __builtin_ctz(clocks));
}

void clock_expect_cold(struct tree_clock *clock)
{
	clock->cold_stretches = COLD_STRETCHES;
}

void clock_start(struct thread *thread)
{
	struct tree_clock *clock = &thread->forest->clock;
	struct stretch *stretch = &thread->stretch;
	uint64_t stopped_at = stretch->end_ticks;
	struct gp_log_record *mark = log_reserve_time(thread);

	clock->is_cold = clock->cold_stretches;
	clock->cold_stretches -= clock->is_cold;
	clock->tick = LOAD(control->tick);
	clock->inverted_tick = ~clock->tick;
	stretch->kind = &thread->exact_kind;
	start_exact_stretch(thread);
	stretch->cost = tree_costs.stretch;
	stretch->error = tree_costs.stretch / 2;
	if (mark)
		mark->ticks = stretch->start_ticks;
	thread->forest->budget.stopped_ticks += stretch->start_ticks - stopped_at;
	stretch->end_ticks = stretch->start_ticks;
	IN_ORDER();
	clock->is_stopped = false;
}

/* Decides, every few calls, whether a node stays timed. */
static void judge(struct thread *thread, const struct frame *frame)
{
	struct tree_clock *clock = &thread->forest->clock;
	struct node *node = frame->owner;
	int64_t mean;

	clock->timings++;
	node->timed_ns += clamp((int64_t)(thread->time.net - frame->started) >> GP_FRACTION_BITS, 0,
				UINT32_MAX / CALLS_TO_JUDGE);
	if (++node->timed_calls < CALLS_TO_JUDGE)
		return;
	mean = (int64_t)WORK(node->timed_ns / CALLS_TO_JUDGE);
	node->timed_ns = node->timed_calls = 0;
	if (control->times_all_calls || node->kind > GP_NODE_JUMP || mean >= (int64_t)LONG_WORK ||
	    thread->forest->nodes.are_for_calibration)
		return;
	if (mean >= (int64_t)SHORT_WORK &&
	    clock->timings * TIMING_WORK < TIMING_ADVANCE + clock->measured_work / TIMING_SHARE)
		return;
	node->cell->call.flags |= GP_CALL_SAMPLED;
	node->is_untimed = clock->has_untimed_nodes = true;
}

void clock_time_frame(struct thread *thread)
{
	struct tree_clock *clock = &thread->forest->clock;
	struct frame *top = thread->forest->stack.top;

	if (top->node == thread->forest->nodes.overflow)
		return;
	if (top != clock->timed)
		top->timed_below = clock->timed;
	else if (top->owner != top->node)
		judge(thread, top); /* it has jumped to another function */
	else
		return;
	top->owner = top->node;
	top->started = thread->time.net;
	top->inverted_return &= ~RETURN_IS_WATCHED;
	IN_ORDER();
	clock->timed = top;
}

void clock_end_frames(struct thread *thread, const struct frame *frame)
{
	struct tree_clock *clock = &thread->forest->clock;

	for (; clock->timed >= frame; clock->timed = clock->timed->timed_below)
		judge(thread, clock->timed);
}
