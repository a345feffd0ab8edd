/*
 * Trees of the calls inside spans.
 *
 * Every function has a probe at its entry and at each way out. A measured span keeps a stack of the
 * calls that are under way in it, each with its node. A stretch (see stretch.h) lies wholly in the
 * call on top, and is added to that node's own counts. gateprof works out the totals.
 *
 * Frames are told apart by the stack pointer, as spans are:
 *
 *	an entry at a lower frame	is a call from the function on top;
 *	one at the same frame		is a tail call. Both functions end together, so it takes
 *					over the frame, and a chain of any length needs no memory;
 *	a return, or a landing		ends every frame that it has passed.
 *
 * The second holds because no call ends unseen: one whose `ret` may have no probe gets a probe at
 * its return address, as in returns.c.
 *
 * A return address outside the function on top shows that something else made the call: a function
 * that has no probe, the loader, a JIT compiler's code, a signal, a resumed coroutine. Such a call
 * gets a node of its own, with that address, so that it is never counted on the wrong edge.
 */
#include "tree.h"

#include "tree_nodes.h"

#define FIRST_FRAMES 64U
#define MOST_FRAMES (1U << 22)

struct frame {
	uint64_t sp, return_address; /* as they will be once it has returned */
	struct node *node;
	uint64_t code; /* where its function is */
	uint32_t code_bytes, function;
	bool is_uncounted; /* it found no room, and `node` is its caller's */
};

/* Of one gate in one thread. The first frame stands for the span. */
struct tree {
	struct node *root;
	struct frame *frames;
	uint32_t top, capacity;
	bool has_just_opened;
	struct node *latest;  /* that was called or has returned */
	struct node *pending; /* the list of those that the span has added to */
};

/* What a thread's trees share. */
struct forest {
	struct nodes nodes;
	uint32_t whole_program_tid; /* the thread for which that gate has opened */
	/* The thread's counts, as far as they have been given to nodes. */
	struct time time;
	uint64_t events[GP_AGENT_EVENTS];
};

HOT struct tree *tree_of(const struct span *span)
{
	return span->state == MEASURED ? span->tree : NULL;
}

static struct forest *forest_of(struct thread *thread)
{
	if (!thread->forest)
		thread->forest = allocate(sizeof(*thread->forest));
	return thread->forest;
}

static struct pending *pending_of(struct tree *tree, struct node *node)
{
	if (!node->pending->listed) {
		node->pending->listed = true;
		node->pending->next = tree->pending;
		IN_ORDER();
		tree->pending = node;
	}
	return node->pending;
}

HOT void count_call(struct tree *tree, struct node *node)
{
	if (UNLIKELY(node->pending))
		pending_of(tree, node)->calls++;
	else
		node->cell->call.calls++;
}

static void add_event(struct thread *thread, struct node *node, unsigned event, int64_t amount)
{
	struct gp_cell *cell;

	if (!event)
		node->cell->call.self += amount;
	else if ((cell = cell_find(thread, GP_CELL_CALL, node->cell - arena->cells, event)))
		cell->call.self += amount;
	else
		node->cell->call.flags |= GP_CALL_TRUNCATED;
}

static bool grow_frames(struct thread *thread, struct tree *tree)
{
	uint32_t capacity = tree->capacity ? 4 * tree->capacity : FIRST_FRAMES;
	struct frame *frames =
		capacity <= MOST_FRAMES ? allocate(capacity * sizeof(*frames)) : NULL;

	thread->stretch.unusual = true;
	if (!frames)
		return false;
	memcpy(frames, tree->frames, tree->capacity * sizeof(*frames));
	tree->frames = frames;
	IN_ORDER();
	tree->capacity = capacity;
	return true;
}

static struct tree *tree_new(struct thread *thread, const struct span *span)
{
	struct node *root = forest_of(thread) ? node_new_root(thread, span->gate) : NULL;
	struct tree *tree = root ? allocate(sizeof(*tree)) : NULL;

	if (!tree || !grow_frames(thread, tree))
		return NULL;
	tree->root = root;
	return tree;
}

__attribute__((noinline)) void tree_open(struct thread *thread, struct span *span)
{
	struct tree *tree = span->tree ? span->tree : tree_new(thread, span);

	if (!tree)
		return;
	thread->forest->time = thread->time;
	for (unsigned event = 1; event < control->n_events; event++)
		thread->forest->events[event] = thread->events[event].net;
	tree->top = 0;
	tree->frames[0] = (struct frame){ .node = tree->root };
	if (span->opener == BY_CALL) {
		tree->frames[0].sp = span->frame;
		tree->frames[0].return_address = span->return_address;
	}
	/* A function whose entry switches the gate on is called inside the span. */
	tree->has_just_opened = span->opener != BY_SWITCH;
	tree->latest = tree->root;
	count_call(tree, tree->root);
	span->tree = tree;
}

__attribute__((noinline)) void tree_close(struct thread *thread, struct span *span,
					  enum gp_outcome outcome)
{
	struct tree *tree = span->tree;
	bool kept = outcome == GP_SPAN_CLOSED;

	while (tree->pending) {
		struct node *node = tree->pending;
		struct pending *pending = node->pending;

		thread->stretch.unusual = true;
		tree->pending = pending->next;
		node->cell->call.calls += kept ? pending->calls : 0;
		node->cell->call.error += kept ? pending->error : 0;
		for (unsigned event = 0; event < control->n_events; event++) {
			if (kept && pending->self[event])
				add_event(thread, node, event, pending->self[event]);
			pending->self[event] = 0;
		}
		*pending = (struct pending){ 0 };
	}
}

static void charge_event(struct thread *thread, unsigned event, int64_t amount, int64_t error)
{
	for (struct span *span = thread->open; span; span = span->next) {
		struct tree *tree = tree_of(span);
		struct node *node;

		if (!tree || span->flags.paused)
			continue;
		node = tree->frames[tree->top].node;
		if (UNLIKELY(node->pending)) {
			pending_of(tree, node)->self[event] += amount;
			node->pending->error += error;
		} else {
			add_event(thread, node, event, amount);
			node->cell->call.error += error;
		}
	}
}

/* A clock's amount is its time off the CPU, negated, as in struct thread. */
void trees_charge(struct thread *thread)
{
	struct forest *forest = thread->forest;

	if (!forest || !thread->measuring)
		return;
	charge_event(thread, 0, (int64_t)(thread->time.net - forest->time.net),
		     (int64_t)(thread->time.error - forest->time.error));
	forest->time = thread->time;
	for (unsigned event = 1; event < control->n_events; event++) {
		int64_t amount = (int64_t)(thread->events[event].net - forest->events[event]);

		if (amount)
			charge_event(thread, event, amount, 0);
		forest->events[event] = thread->events[event].net;
	}
}

HOT void set_function(struct frame *frame, const struct gp_action *action, const struct hit *hit)
{
	frame->function = action->function;
	frame->code = hit_site(hit);
	frame->code_bytes = action->function_bytes;
}

/* Ends the calls whose frames are not above `sp`. */
HOT void end_calls(const struct thread *thread, struct tree *tree, uint64_t sp)
{
	while (tree->top &&
	       !gp_frame_is_deeper(thread->task->signal_stack, sp, tree->frames[tree->top].sp))
		tree->latest = tree->frames[tree->top--].node;
}

/* Returns the frame that the call runs in, as a copy of its caller's; or NULL. */
HOT struct frame *push_frame(struct thread *thread, struct tree *tree, const struct hit *hit)
{
	struct frame *frame;

	end_calls(thread, tree, hit_frame(hit));
	if (UNLIKELY(tree->top + 1 == tree->capacity) && !grow_frames(thread, tree)) {
		tree->frames[tree->top].node->cell->call.flags |= GP_CALL_TRUNCATED;
		return NULL;
	}
	frame = &tree->frames[tree->top + 1];
	*frame = frame[-1];
	frame->sp = hit_frame(hit);
	frame->return_address = hit_return_address(hit);
	IN_ORDER();
	tree->top++;
	return frame;
}

HOT void follow_call(struct thread *thread, const struct span *span, const struct gp_action *action,
		     const struct hit *hit)
{
	struct tree *tree = span->tree;
	struct frame *frame = &tree->frames[tree->top];
	uint64_t caller = hit_return_address(hit);
	struct node *node;

	if (frame->sp == hit_frame(hit) && frame->return_address == caller) {
		if (action->rejoined && frame->function == action->function)
			return; /* a loop that starts at the entry */
		caller = 0;
	} else if (!(frame = push_frame(thread, tree, hit))) {
		return;
	} else if (LIKELY(caller - frame->code <= frame->code_bytes) || !frame->code) {
		caller = 0;
	}
	if (UNLIKELY(span->flags.paused || frame->is_uncounted))
		return;
	node = node_child(thread, &thread->forest->nodes, frame->node, action->function, caller);
	if (UNLIKELY(!node)) {
		frame->node->cell->call.flags |= GP_CALL_TRUNCATED;
		frame->is_uncounted = true;
		return;
	}
	count_call(tree, node);
	tree->latest = frame->node = node->counts_for;
	set_function(frame, action, hit);
	thread->stretch.next_kind = &node->after_call;
}

static void await_return(struct thread *thread, struct tree *tree, const struct hit *hit)
{
	struct frame *frame = &tree->frames[tree->top];

	/* The span sees to its own return. */
	if (!tree->top || frame->sp != hit_frame(hit))
		return;
	thread->stretch.unusual = true;
	if (!watch_return(thread->task, frame->return_address))
		frame->node->cell->call.flags |= GP_CALL_LOST_RETURN;
}

HOT void follow(struct thread *thread, const struct span *span, const struct gp_action *action,
		const struct hit *hit)
{
	struct tree *tree = span->tree;
	uint32_t top = tree->top;

	if (action->kind == GP_ACTION_CALL)
		follow_call(thread, span, action, hit);
	else if (action->kind == GP_ACTION_RETURN)
		end_calls(thread, tree, hit_frame(hit));
	else if (action->kind == GP_ACTION_RETURNED)
		end_calls(thread, tree, hit_sp(hit));
	else if (action->kind == GP_ACTION_LANDING)
		end_calls(thread, tree, hit_sp(hit) + action->popped);
	else if (action->kind == GP_ACTION_TAIL)
		await_return(thread, tree, hit);
	if (action->kind == GP_ACTION_RETURN && tree->top < top)
		thread->stretch.next_kind = &tree->latest->after_return;
	else if (action->kind == GP_ACTION_RETURN || action->kind == GP_ACTION_RETURNED)
		thread->stretch.next_kind = &tree->latest->after_other;
}

/* Before libc has set the thread up, probes cost more than the calibration could allow for. */
static bool may_open_whole_program(const struct task *task)
{
	return control->whole_program && task->owns_tls && LOAD(control->enabled);
}

static void open_whole_program(struct thread *thread, const struct hit *hit)
{
	const struct gp_action action = { GP_ACTION_ON, .gate = control->whole_program };

	if (thread->outer || !may_open_whole_program(thread->task) || !forest_of(thread) ||
	    thread->forest->whole_program_tid == thread->tid)
		return;
	thread->forest->whole_program_tid = thread->tid;
	span_switch(thread, &action, hit);
}

void trees_act(struct thread *thread, const struct gp_action *actions, const struct hit *hit)
{
	/* A site's CALL is its first action. */
	bool is_entry = actions->kind == GP_ACTION_CALL;

	if (!thread->open && is_entry && UNLIKELY(control->whole_program))
		open_whole_program(thread, hit);
	for (struct span *span = thread->open; span; span = span->next) {
		struct tree *tree = tree_of(span);

		if (!tree)
			continue;
		if (LIKELY(!tree->has_just_opened)) {
			for (const struct gp_action *action = actions; action->kind; action++)
				follow(thread, span, action, hit);
		} else if (is_entry && span->opener == BY_CALL) {
			set_function(&tree->frames[0], actions, hit);
			tree->root->cell->call.root_function = actions->function;
		}
		tree->has_just_opened = false;
	}
}

bool tree_meet_call(const struct hit *hit)
{
	const struct task *task = LOAD(clock_is_forbidden) ? NULL : task_find(hit);
	const struct thread *thread = task && task->is_set_up ? task->thread : NULL;

	if (!thread)
		return task && may_open_whole_program(task);
	for (const struct span *span = thread->open; span && thread->state != thread->token;
	     span = span->next)
		if (tree_of(span))
			span->tree->root->cell->call.flags |= GP_CALL_INTERRUPTED;
	return false;
}
