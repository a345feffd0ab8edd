/*
 * What following the calls costs a thread, and --budget.
 *
 * The thread's own CPU time earns credit, and following spends it. A span that opens with no credit
 * runs in the program's own code, and so does the rest of one that goes too far into debt. Their
 * time goes to a node that says so. Once it has been in debt, its hot leaves also lose their
 * probes: see x86_64/tree_leaves.c.
 */
#pragma once

#include "thread.h"

#pragma GCC visibility push(hidden)

struct tree_budget {
	uint64_t
		stopped_ticks; /* that the clock has been stopped for, and that are not yet spent */
	uint64_t spent_work;   /* since the accounts were last made up */
	int64_t credit_ns;
	uint64_t cpu_ns, read_at_ticks; /* the thread's CPU time, and when it was read */
	uint32_t tid;			/* whose that was */
	bool is_leaving_out, has_been_in_debt;
	uint64_t left_at_work; /* the thread's net time when it began to leave out */
	uint64_t followed_calls,
		looked_at_calls;	   /* the second, when hot leaves were last looked for */
	uint32_t unprobed[32], n_unprobed; /* functions */
};

void budget_spend(struct thread *thread, uint64_t work);
/* The outermost span has opened. */
void budget_open(struct thread *thread);
/* Whether the thread may go on following. Once it may not, it may not until the next opening. */
bool budget_allows(struct thread *thread);
/* How much of a closing span's `duration_ns` was left out. It is 0 only if none was. */
uint64_t budget_left_out_ns(const struct thread *thread, const struct span *span,
			    uint64_t duration_ns);

#pragma GCC visibility pop
