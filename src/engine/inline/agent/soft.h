/*
 * soft-instructions and soft-branches: counting by running a span from a copy of its code.
 *
 * While a thread has a measured span open, it runs *translations*: copies of the program's code
 * that add up their own length. They push the original return addresses, so the stack is as it
 * would be. Each thread has a cache of its own, so a translation needs no lock and finds its counts
 * at a fixed distance.
 *
 *	program --> probe --> translation --> translation --> probe --> program
 *		    opens	   |		  ^	      closes
 *				   +- dispatcher -+   translates what is new, and links it
 *
 * The translator follows the code as it is patched, through the trampolines, and counts only the
 * program's own instructions among them. A probe is then simply a call into the agent, which is
 * never translated. If a span is still open after the probe, the thread goes back into its cache.
 *
 * A signal can arrive at any instruction of a translation or of the dispatcher. Its frame is
 * rewritten to the state that the program would have had, and the handler is translated like any
 * other code. So no frame ever points into a cache, and a cache can be emptied at any time.
 *
 * Whatever cannot be translated runs as it is, up to the next probe, and the counts are marked.
 */
#pragma once

#include "faults.h"
#include "soft_code.h"
#include "thread.h"

#include <signal.h>

#pragma GCC visibility push(hidden)

/* Whether spans run in translations. */
HOT bool counts_in_software(void)
{
	return control->trees || control->soft_events[GP_SOFT_INSTRUCTIONS] ||
	       control->soft_events[GP_SOFT_BRANCHES];
}

HOT void report_gap(enum gp_soft_gap gap)
{
	__atomic_fetch_or(&arena->soft_gaps, 1U << gap, __ATOMIC_RELAXED);
}

/* entry.S: what the trampolines call in place of enter_general(). */
void enter_counting(void);
/* probe.c. It returns only if the thread is to go on in the program's own code. */
void counting_probe_fires(struct hit *hit, uint32_t site);

/* dispatch.c */
/* A probe has fired: gives the open spans what the thread has counted since the last. */
void soft_collect(struct thread *thread, const struct hit *hit);
/* By kind: the counts of the thread's cache, as far as spans have them. It must have a cache. */
const uint64_t *soft_collected(const struct thread *thread);
/* A `ret` belongs to the spans that it closes, though their probe comes before it. */
void soft_count_return(struct thread *thread);
/* Goes on after the probe in a translation. It returns only if that cannot be done. */
void soft_resume(struct thread *thread, const struct hit *hit);
/*
 * A signal has arrived. If it interrupted a translation, the frame is given the program's state and
 * the cache is returned; else NULL.
 */
struct soft_cache *soft_interrupt(siginfo_t *info, struct signal_frame *frame);
/* Where to jump to, in order to run that signal's handler in a translation. */
uint64_t soft_enter_handler(struct soft_cache *cache, uint64_t handler);

/* caches.c */
/* Code may have changed, so every thread must translate it again. `task` is the caller, or NULL. */
void soft_invalidate(struct task *task);
/* The same for the injector: every thread reaches its dispatcher within a few instructions. */
void soft_recall(void);
/* The program ends. If translated code was written unseen, the counts are marked. */
void soft_verify(struct task *task);
void soft_stop(void);

#pragma GCC visibility pop
