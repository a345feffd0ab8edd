#include "stretch.h"
#include "tree.h"

#include <time.h>

/* The accounts take a system call and a shared cache line, so they are made up only so often. */
#define ACCOUNTS_WORK WORK(200000)
#define ACCOUNTS_US 1000
/* A visit to the agent that takes longer has mostly been a wait, for the CPU or for gateprof. */
#define LONGEST_STOP_WORK WORK(100000)
/* A thread starts with this credit, and a span that has begun may run up this debt. */
#define ADVANCE_NS 2000000
#define MOST_DEBT_NS 2000000
/* Credit is saved for so much of the thread's time, so that a long span can be followed whole. */
#define SAVED_FOR_NS 2000000000
/* Translations are also slower in ways that no calibration sees, such as in the caches. */
#define UNSEEN_COST_PERCENT 50

static void earn(struct thread *thread, uint64_t spent_ns)
{
	struct tree_budget *budget = &thread->forest->budget;
	int64_t most_ns = (int64_t)((uint64_t)SAVED_FOR_NS * control->budget_share >> 16), own_ns;
	struct timespec now = { 0 };
	uint64_t cpu_ns;

	/* Where a filter forbids the call, time on the wall must do. */
	if (SYSCALL(clock_gettime, CLOCK_THREAD_CPUTIME_ID, (long)&now))
		cpu_ns = budget->cpu_ns + 1000 * microseconds_since(budget->read_at_ticks);
	else
		cpu_ns = now.tv_sec * 1000000000ULL + now.tv_nsec;
	own_ns = (int64_t)(cpu_ns - budget->cpu_ns);
	/* The clock may have been stopped while the thread was off the CPU. */
	spent_ns = (uint64_t)clamp((int64_t)spent_ns, 0, own_ns);
	own_ns -= (int64_t)spent_ns;
	if (budget->tid == thread->tid)
		budget->credit_ns += (own_ns * control->budget_share >> 16) - (int64_t)spent_ns;
	else if (!budget->tid)
		budget->credit_ns = ADVANCE_NS;
	budget->credit_ns = clamp(budget->credit_ns, INT64_MIN, most_ns + ADVANCE_NS);
	budget->has_been_in_debt |= budget->credit_ns < 0;
	budget->tid = thread->tid;
	budget->cpu_ns = cpu_ns;
	budget->read_at_ticks = read_ticks();
}

static void make_up_accounts(struct thread *thread)
{
	struct tree_budget *budget = &thread->forest->budget;
	uint64_t spent_ns = budget->spent_work >> GP_FRACTION_BITS;

	budget->spent_work = 0;
	FETCH_ADD(arena->overhead.cpu_ns, spent_ns);
	if (control->budget_share)
		earn(thread, spent_ns + spent_ns * UNSEEN_COST_PERCENT / 100);
}

void budget_spend(struct thread *thread, uint64_t work)
{
	struct tree_budget *budget = &thread->forest->budget;

	budget->spent_work +=
		work + clamp((int64_t)ticks_to_work(budget->stopped_ticks), 0, LONGEST_STOP_WORK);
	budget->stopped_ticks = 0;
	if (budget->spent_work >= ACCOUNTS_WORK)
		make_up_accounts(thread);
}

static void leave_out(struct thread *thread, enum gp_call_flags flag)
{
	struct forest *forest = thread->forest;
	struct node *node = forest->stack.top->node;

	while (!node_is_boundary(node))
		node = node->parent;
	/* Spans that were cut have a node of their own, so that gateprof can tell how many. */
	node = node_child(thread, node, GP_NODE_LEFT_OUT, flag == GP_CALL_CUT);
	node->cell->call.flags |= flag;
	node->cell->call.calls++;
	log_return(thread, forest->stack.frames);
	stack_reset(thread, node);
	forest->budget.left_at_work = thread->time.net;
	forest->budget.is_leaving_out = true;
}

void budget_open(struct thread *thread)
{
	struct tree_budget *budget = &thread->forest->budget;

	budget->is_leaving_out = false;
	if (!control->budget_share)
		return;
	if (budget->tid != thread->tid || microseconds_since(budget->read_at_ticks) > ACCOUNTS_US)
		make_up_accounts(thread);
	if (budget->credit_ns < 0)
		leave_out(thread, 0);
}

bool budget_allows(struct thread *thread)
{
	struct tree_budget *budget = &thread->forest->budget;

	if (!budget->is_leaving_out && budget->credit_ns < -MOST_DEBT_NS)
		leave_out(thread, GP_CALL_CUT);
	return !budget->is_leaving_out;
}

uint64_t budget_left_out_ns(const struct thread *thread, const struct span *span,
			    uint64_t duration_ns)
{
	if (!span->tree.is_counted || !thread->forest->budget.is_leaving_out)
		return 0;
	return clamp((int64_t)rounded(thread->time.net - thread->forest->budget.left_at_work), 1,
		     (int64_t)duration_ns);
}
