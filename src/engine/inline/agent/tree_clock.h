/*
 * Which node each stretch (see stretch.h) is given to.
 *
 * The clock stops whenever the thread is in the dispatcher, so translating takes none of a span's
 * time. Each new node is *timed*: its entry and its return make a request, and its frame owns the
 * stretches in between, less those of the timed frames above it. That takes a hundred times as long
 * as a short function does, so a node whose calls prove short becomes *untimed*. Its time then
 * falls to the nearest timed frame, and is shared out by sampling:
 *
 *	gateprof	tick		     tick		  tick
 *	thread		--owner--|f|--|g|f|---|f|--owner-------------|g|--
 *			 ^ owner	       ^ f		   ^ owner
 *
 * gateprof raises a counter in the control file at random times. The next entry or return sees
 * that, and all that the owner has gained since its previous tick goes to the node that was
 * running. So a timed node's total is measured, and only its division is an estimate. It needs no
 * signal and no perf event.
 *
 * The instructions that follow a call or an indirect jump have a calibrated cost. It comes off the
 * thread's time here, and gateprof takes it off the nodes, by their calls.
 */
#pragma once

#include "tree_stack.h"

#pragma GCC visibility push(hidden)

struct tree_clock {
	/* Translations use these. */
	uint64_t tick, inverted_tick; /* the last that was seen */
	/* Since the clock last stopped: direct calls, other entries, and slow jumps. */
	uint64_t calls, searches, jumps;

	struct frame *timed; /* the innermost */
	bool is_stopped, has_untimed_nodes;
	bool is_cold;		/* the stretch that is running */
	uint8_t cold_stretches; /* so many are to come: see clock_expect_cold() */
	uint64_t measured_work, timings;
	uint64_t given[GP_AGENT_EVENTS];     /* the thread's counts, as far as nodes have them */
	uint64_t soft_given[GP_SOFT_EVENTS]; /* likewise. Translations give these away too. */
	/* An addition to a cell that may have been abandoned half-way: see give(). */
	struct pending_sum {
		int64_t *sum, new_sum;
		uint64_t *given, new_given;
	} pending;
};

/* The same for all of a process's threads. */
extern struct gp_tree_costs tree_costs;

/* The outermost span opens, with the clock stopped. */
void clock_reset(struct thread *thread);
/* Ends the stretch if one is running, and gives it away. */
void clock_stop(struct thread *thread);
/* Gives away what the events have counted. `soft` are the counts of the thread's cache. */
void clock_give_events(struct thread *thread, const uint64_t soft[GP_SOFT_EVENTS]);
/* The thread goes back into its translations. */
void clock_start(struct thread *thread);
/* The thread is about to run code or nodes that are new, and so in no cache and no predictor. */
void clock_expect_cold(struct tree_clock *clock);
/* From here on, the top frame's node owns the time. */
void clock_time_frame(struct thread *thread);
/* `frame` and all above it end. */
void clock_end_frames(struct thread *thread, const struct frame *frame);
/* Has gateprof start ticking. */
void clock_want_ticks(void);

#pragma GCC visibility pop
