/* What the dispatcher does besides in a run with trees, and how it learns what that costs. */
#include "../stretch.h"
#include "cache.h"

#define CALIBRATION_ROUNDS 16
#define QUICK_STEPS 512
#define TIMED_STEPS 16
#define WARM_UP_WORK WORK(50000000)

/* With `returns`, the `ret` that is about to run counts already, for the function that it ends. */
static void stop(struct soft_cache *cache, uint64_t pc, bool returns)
{
	struct thread *thread = cache->task->thread;
	uint64_t soft[GP_SOFT_EVENTS] = { 0 };

	clock_stop(thread);
	for (unsigned kind = 0; control->soft_cell_event && kind < GP_SOFT_EVENTS; kind++)
		soft[kind] = cache_count(cache, kind) + returns;
	clock_give_events(thread, soft);
	stack_end_system_call(thread, pc);
}

static void answer(struct soft_cache *cache, const struct request *request)
{
	enum answer_to_request answer = stack_answer(cache->task->thread, request->kind,
						     request->function, cache->registers[SP]);

	if (request->kind == REQUEST_SITE && answer == TRY_AGAIN)
		node_bind_site(cache->task->thread, cache->forest.stack.top->node, request->site,
			       request->is_jump ? GP_NODE_JUMP : GP_NODE_CALL, request->callee);
	cache->link = 0;
	cache->disturbed = false;
	cache->next =
		(uintptr_t)in_cache(cache, answer == TRY_AGAIN ? request->retry : request->onward);
	if (answer != STOP_FOLLOWING)
		return;
	cache->next = cache->pc;
	cache->inside = false;
}

/* The first run of a new page of code is a page fault, which is none of the program's. */
static void touch_new_code(struct soft_cache *cache, uint32_t from)
{
	for (uint32_t offset = from & -GP_PAGE_BYTES; offset < cache->fill.bytes;
	     offset += GP_PAGE_BYTES)
		(void)*(const volatile uint8_t *)&cache->code[offset];
	clock_expect_cold(&cache->forest.clock);
}

/* Calls that the loader has bound since they were translated can be made direct, now and then. */
static bool is_worth_translating_again(struct soft_cache *cache)
{
	uint64_t measured = cache->forest.clock.measured_work;

	if (!cache->has_unbound_calls || measured < WARM_UP_WORK + 8 * cache->retranslated_at ||
	    !cache->forest.clock.has_untimed_nodes)
		return false;
	cache->has_unbound_calls = false;
	cache->retranslated_at = measured;
	dispatch_afresh(cache);
	return true;
}

void tree_dispatch(struct soft_cache *cache)
{
	const struct request *request =
		cache->link & LINK_IS_REQUEST
			? (const void *)in_cache(cache, cache->link & ~LINK_IS_REQUEST)
			: NULL;
	bool is_own = cache_is_own(cache), returns = request && request->kind >= REQUEST_RETURN;
	uint32_t filled = cache->fill.bytes;
	bool starts_afresh;

	if (is_own)
		stop(cache, cache->pc, returns);
	if (cache->forest.nodes.are_for_calibration && !is_calibration_code(cache->pc)) {
		cache->next = cache->pc;
		return;
	}
	starts_afresh =
		is_own && (!request || request->kind == REQUEST_ENTRY) &&
		(take_probes_from_leaves(cache) || (request && is_worth_translating_again(cache)));
	if (request && is_own && !LOAD(resident->leaving) && !starts_afresh) {
		answer(cache, request);
	} else {
		cache->link = request ? 0 : cache->link;
		dispatch(cache);
	}
	if (!is_own || cache->next == (uintptr_t)enter_counting)
		return;
	if (cache->fill.bytes != filled)
		touch_new_code(cache, cache->fill.bytes > filled ? filled : 0);
	clock_start(cache->task->thread);
}

void tree_interrupt(struct soft_cache *cache, const struct checkpoint *point, uint64_t held,
		    struct signal_frame *frame)
{
	enum checkpoint_kind kind = point ? point->kind : AT_CACHE_PC;
	struct thread *thread = cache->task->thread;

	if (!cache_is_own(cache))
		return;
	if (kind == FRAME_IS_POPPED)
		cache->forest.stack.top++;
	if (kind == INSTRUCTIONS_ARE_GIVEN || kind == BRANCHES_ARE_GIVEN)
		cache->forest.clock.soft_given[kind - INSTRUCTIONS_ARE_GIVEN] =
			cache_count(cache, kind - INSTRUCTIONS_ARE_GIVEN) -
			point->owed[kind - INSTRUCTIONS_ARE_GIVEN];
	stop(cache, frame->pc, false);
	if (kind == CALL_IS_COUNTED)
		stack_enter(thread, as_pointer(held));
	if (kind == CALL_IS_UNCOUNTED) {
		((struct gp_cell *)as_pointer(held))->call.calls++;
		stack_enter(thread, cache->forest.stack.top->node);
	}
	stack_enter_handler(thread, (uintptr_t)signal_frame_restorer(frame));
}

/* The least time that a loop of tree_calibrate.S takes, with `root` or else as it is. */
static int64_t time_loop(struct soft_cache *cache, struct node *root, const char *loop,
			 unsigned steps)
{
	struct thread *thread = cache->task->thread;
	void (*run)(unsigned) = (void *)(root ? in_cache(cache, cache->glue.exit) : (void *)loop);
	uint64_t least = UINT64_MAX;

	for (unsigned round = 0; round < CALIBRATION_ROUNDS; round++) {
		uint64_t before = thread->time.raw, ticks, work;

		if (root) {
			stack_reset(thread, root);
			log_reset(&cache->forest.log);
			cache->pc = (uintptr_t)loop;
			cache->link = 0;
		}
		ticks = read_ticks_in_order();
		run(steps);
		work = root ? thread->time.raw - before
			    : ticks_to_work(read_ticks_in_order() - ticks);
		least = work < least ? work : least;
	}
	return (int64_t)least;
}

/* What translation adds to each step of a loop. */
static int64_t added_work(struct soft_cache *cache, struct node *root, const char *loop,
			  unsigned steps)
{
	int64_t work = time_loop(cache, root, loop, 1 + steps) - time_loop(cache, root, loop, 1);

	work -= time_loop(cache, NULL, loop, 1 + steps) - time_loop(cache, NULL, loop, 1);
	return work > 0 ? work / steps : 0;
}

static void calibrate_trees(struct soft_cache *cache)
{
	struct thread *thread = cache->task->thread;
	struct node *root = node_new_loose(&cache->forest.nodes);
	struct time time = thread->time;
	struct gp_tree_costs costs;
	int64_t timed;

	if (!root)
		return;
	root->takes_any_call = true;
	cache->forest.nodes.are_for_calibration = true;
	thread->stretch.end_ticks = read_ticks();
	timed = added_work(cache, root, calibration_calls, TIMED_STEPS);
	if (root->first_child)
		root->first_child->is_untimed = true;
	costs.call = added_work(cache, root, calibration_calls, QUICK_STEPS);
	costs.search = clamp(added_work(cache, root, calibration_searches, QUICK_STEPS) -
				     (int64_t)costs.call,
			     0, INT64_MAX);
	costs.jump = added_work(cache, root, calibration_jumps, QUICK_STEPS);
	costs.stretch = clamp(timed - (int64_t)(costs.call + costs.search), 2, INT64_MAX) / 2;
	cache->forest.nodes.are_for_calibration = false;
	cache->forest.budget.spent_work = cache->forest.budget.stopped_ticks = 0;
	cache->link = 0;
	thread->time = time;
	for (unsigned kind = 0; kind < GP_SOFT_EVENTS; kind++)
		cache->collected[kind] = cache_count(cache, kind);
	arena->tree_costs = tree_costs = costs;
}

static void set_up(void *argument)
{
	struct thread *thread = argument;
	struct soft_cache *cache = cache_of(thread->task);

	if (!cache || (!cache->forest.stack.frames && !stack_start(&cache->forest.stack)) ||
	    (!cache->forest.log.records && !log_start(&cache->forest.log)))
		return;
	thread->forest = &cache->forest;
	if (!nodes_start(thread)) {
		thread->forest = NULL;
		return;
	}
	if (!LOAD(tree_costs.stretch))
		calibrate_trees(cache);
	clock_want_ticks();
}

bool tree_set_up(struct thread *thread)
{
	on_agent_stack(thread->task, set_up, thread);
	if (!thread->forest)
		report_gap(GP_SOFT_GAP_MEMORY);
	return thread->forest;
}
