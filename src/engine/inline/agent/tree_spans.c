/*
 * One tree for all of a thread's spans.
 *
 * A call is counted once, however many spans are open. Each opening, closing and pause is a step on
 * the path, like a call, and gateprof reads from a node's path which gates it counts for:
 *
 *	ground > OPEN a > parse > OPEN b > lex		a: parse > lex		b: lex
 *
 * A span that its gate may yet reject counts under UNDECIDED. As it closes, those counts move
 * under OPEN, or else under REJECTED, where only the other gates see them.
 *
 * With --by, OPEN_ROW stands for OPEN, and names the span's row. A span whose keys are read only
 * as it closes is undecided until then.
 */
#include "soft.h"
#include "tree.h"

static bool is_opening(enum gp_node_kind kind)
{
	return kind == GP_NODE_OPEN || kind == GP_NODE_OPEN_ROW || kind == GP_NODE_UNDECIDED;
}

struct gate_step {
	enum gp_node_kind kind;
	uint32_t id;
};

static struct gate_step step_of(const struct span *span, enum gp_node_kind kind)
{
	return (struct gate_step){ kind, span->gate->index };
}

/* The opening of a span that counts for its gate, and for the row that has these `outcomes`. */
static struct gate_step opening_of(const struct span *span, const struct gp_cell *outcomes)
{
	_Static_assert(GP_CHUNKS * GP_CHUNK_CELLS <= 1U << GP_NODE_ID_BITS, "any cell is an id");
	if (!outcomes)
		return step_of(span, GP_NODE_OPEN);
	return (struct gate_step){ GP_NODE_OPEN_ROW, outcomes->row % COUNT(arena->cells) };
}

static bool is_step_of(const struct node *node, uint32_t gate)
{
	return node->kind > GP_NODE_LEFT_OUT &&
	       (node->kind == GP_NODE_OPEN_ROW ? arena->cells[node->id].gate : node->id) == gate;
}

/* The last step that the gate has taken on a node's path, or GP_NODE_CLOSE. */
static enum gp_node_kind last_step(const struct node *node, uint32_t gate)
{
	for (; node->parent; node = node->parent)
		if (is_step_of(node, gate))
			return node->kind;
	return GP_NODE_CLOSE;
}

static bool undoes(enum gp_node_kind kind, enum gp_node_kind earlier)
{
	return (kind == GP_NODE_CLOSE && is_opening(earlier)) ||
	       (kind == GP_NODE_RESUME && earlier == GP_NODE_PAUSE);
}

static void list_root(struct span *span, struct node *root)
{
	if (root->kind != GP_NODE_UNDECIDED || root->next_root)
		return;
	root->next_root = span->tree.undecided ?: root;
	span->tree.undecided = root;
}

static struct node *take_step(struct thread *thread, struct span *span, struct node *node,
			      struct gate_step step)
{
	if (is_step_of(node, span->gate->index) && undoes(step.kind, node->kind))
		return node->parent;
	node = node_child(thread, node, step.kind, step.id);
	if (is_opening(step.kind) && node->parent) {
		node->takes_any_call = span->opener != BY_CALL;
		list_root(span, node);
	}
	return node;
}

static bool needs_step(const struct node *node, uint32_t gate, enum gp_node_kind kind)
{
	enum gp_node_kind last = last_step(node, gate);

	if (kind == GP_NODE_RESUME)
		return last == GP_NODE_PAUSE;
	return is_opening(kind) ? last == GP_NODE_CLOSE : last != GP_NODE_CLOSE && last != kind;
}

/* Takes the step in the top frame, and with `in_all` in each below it that it concerns. */
static void step_frames(struct thread *thread, struct span *span, struct gate_step step,
			bool in_all)
{
	struct forest *forest = thread->forest;
	struct frame *timed;

	clock_time_frame(thread);
	timed = forest->clock.timed;
	for (struct frame *frame = forest->stack.top; frame >= forest->stack.frames; frame--) {
		if (!needs_step(frame->node, span->gate->index, step.kind))
			break;
		frame->node = take_step(thread, span, frame->node, step);
		if (frame == timed) {
			frame->owner = frame->node;
			timed = frame->timed_below;
		}
		if (!in_all)
			break;
	}
}

static void count_root(struct thread *thread, const struct span *span, const struct hit *hit,
		       bool is_outermost)
{
	struct node *root = thread->forest->stack.top->node, *entered;
	struct function_range function =
		hit ? function_around(hit_site(hit)) : (struct function_range){ 0 };

	root->cell->call.calls++;
	if (span->opener == BY_CALL) {
		root->cell->call.root_function = function.number;
		root->function = function.number;
	}
	/* A function whose entry switches the gate on is called inside the span. */
	if (span->opener != BY_SWITCH || !is_outermost || !hit ||
	    function.number <= GP_UNKNOWN_FUNCTION || !is_at_entry(function.start, hit_site(hit)))
		return;
	entered = node_child(thread, root, GP_NODE_CALL, function.number);
	entered->cell->call.calls++;
	stack_enter(thread, entered);
	clock_time_frame(thread);
}

__attribute__((noinline)) void tree_open(struct thread *thread, struct span *span,
					 const struct hit *hit)
{
	const struct gp_agent_gate *gate = span->gate;
	bool may_be_rejected = gate->rules && gp_rules_may_reject_at_close(in_control(gate->rules));
	bool is_undecided = may_be_rejected || (control->splits_trees && gate->has_closing_values);
	bool is_outermost = !thread->measuring;

	span->tree = (struct span_tree){ 0 };
	if (thread->outer || (!thread->forest && (!is_outermost || !tree_set_up(thread))))
		return;
	if (is_outermost) {
		stack_reset(thread, thread->forest->nodes.ground);
		log_reset(&thread->forest->log);
		thread->stretch.end_ticks = read_ticks();
	}
	for (struct span *outer = thread->open; outer; outer = outer->next)
		outer->tree.holds_others = true;
	span->tree = (struct span_tree){ .is_counted = true,
					 .may_be_rejected = may_be_rejected,
					 .log_position = log_position(&thread->forest->log),
					 .opened_work = thread->time.net };
	log_reserve_time(thread);
	step_frames(thread, span,
		    is_undecided ? step_of(span, GP_NODE_UNDECIDED)
				 : opening_of(span, span->tree_row),
		    span->opener != BY_CALL);
	count_root(thread, span, hit, is_outermost);
	if (is_outermost)
		budget_open(thread);
}

static void move_events(struct thread *thread, const struct node *from, struct node *to)
{
	for (unsigned event = 1; event < control->n_events; event++) {
		struct gp_cell *source =
			cell_find(thread, GP_CELL_CALL, from->cell - arena->cells, event);
		struct gp_cell *sum =
			to && source && (source->call.soft[0] | source->call.soft[1])
				? cell_find(thread, GP_CELL_CALL, to->cell - arena->cells, event)
				: NULL;

		if (sum) {
			/* The first of these is any other event's `self`. */
			for (unsigned kind = 0; kind < GP_SOFT_EVENTS; kind++)
				sum->call.soft[kind] += source->call.soft[kind];
			to->cell->call.flags |= GP_CALL_HAS_EVENTS;
		}
		if (source)
			source->call = (struct gp_node_counts){ 0 };
	}
}

/* With no `to`, or none that found room, the counts are dropped. */
static void move_counts(struct thread *thread, struct node *from, struct node *to)
{
	struct gp_cell *cell = from->cell;

	to = to && to->parent ? to : NULL;
	if (cell->call.flags & GP_CALL_HAS_EVENTS || control->soft_cell_event)
		move_events(thread, from, to);
	if (to) {
		to->cell->call.calls += cell->call.calls;
		to->cell->call.self += cell->call.self;
		to->cell->call.error += cell->call.error;
		to->cell->call.lent += cell->call.lent;
		to->cell->call.borrowed += cell->call.borrowed;
		to->cell->call.flags |= cell->call.flags;
		if (node_is_boundary(to))
			to->cell->call.root_function = cell->call.root_function;
	}
	cell->call = (typeof(cell->call)){ .flags = cell->call.flags &
						    (GP_CALL_RECURSIVE | GP_CALL_SAMPLED) };
}

/* The first of a node and its later siblings in which a span may have counted anything. */
static struct node *first_used(struct node *node)
{
	while (node && !node->cell->call.calls && node->kind != GP_NODE_UNSEEN_CALLER &&
	       node->kind != GP_NODE_SYSTEM_CALL && !node_is_boundary(node))
		node = node->next_sibling;
	return node;
}

/* It keeps no stack of its own, since it runs on the target's. */
static void move_tree(struct thread *thread, struct node *root, struct node *to)
{
	struct node *from = root;
	unsigned unplaced = !to || !to->parent; /* levels from `to` down to `from` */

	move_counts(thread, from, to);
	for (struct node *next = first_used(from->first_child); next || from != root;) {
		if (next) {
			struct node *twin =
				unplaced ? NULL : node_child(thread, to, next->kind, next->id);

			if (twin && twin->parent)
				to = twin;
			else
				unplaced++;
			from = next;
			move_counts(thread, from, twin);
			next = first_used(from->first_child);
			continue;
		}
		next = first_used(from->next_sibling);
		from = from->parent;
		if (unplaced)
			unplaced--;
		else
			to = to->parent;
	}
}

static void decide(struct thread *thread, struct span *span, enum gp_outcome outcome)
{
	bool is_kept = outcome == GP_SPAN_CLOSED || !span->tree.may_be_rejected;
	struct gate_step step =
		is_kept ? opening_of(span, span->tree_row) : step_of(span, GP_NODE_REJECTED);
	/* A rejected span's calls still belong to the spans around it and inside it. */
	bool matters = is_kept || thread->measuring || span->tree.holds_others;

	for (struct node *root = span->tree.undecided, *next; root; root = next) {
		next = root->next_root == root ? NULL : root->next_root;
		root->next_root = NULL;
		move_tree(thread, root,
			  matters ? node_child(thread, root->parent, step.kind, step.id) : NULL);
	}
	/* An undecided span that opened inside this one has just had its counts taken away. */
	for (const struct span *other = thread->open; other; other = other->next)
		if (other->tree.undecided &&
		    last_step(other->tree.undecided, span->gate->index) != GP_NODE_CLOSE)
			report_gap(GP_SOFT_GAP_OVERLAP);
}

__attribute__((noinline)) void tree_close(struct thread *thread, struct span *span,
					  enum gp_outcome outcome)
{
	clock_give_events(thread, soft_collected(thread));
	if (thread->measuring)
		step_frames(thread, span, step_of(span, GP_NODE_CLOSE), true);
	if (span->tree.undecided)
		decide(thread, span, outcome);
}

void tree_flip(struct thread *thread, struct span *span)
{
	clock_give_events(thread, soft_collected(thread));
	step_frames(thread, span,
		    step_of(span, span->flags.paused ? GP_NODE_PAUSE : GP_NODE_RESUME), true);
}

/* Before libc has set the thread up, probes cost more than the calibration could allow for. */
static bool may_open_whole_program(const struct task *task)
{
	return task && task->owns_tls && LOAD(control->enabled);
}

bool tree_wants_thread(const struct hit *hit)
{
	return !LOAD(clock_is_forbidden) && may_open_whole_program(task_find(hit));
}

void tree_open_whole_program(struct thread *thread, const struct hit *hit)
{
	const struct gp_action action = { GP_ACTION_ON, .gate = control->whole_program };

	if (thread->outer || thread->whole_program_tid == thread->tid ||
	    !may_open_whole_program(thread->task))
		return;
	thread->whole_program_tid = thread->tid;
	span_switch(thread, &action, hit);
}
