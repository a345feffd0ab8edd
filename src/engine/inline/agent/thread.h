/* What the agent keeps for each thread, in private memory. stretch.h says how it counts. */
#pragma once

#include "counters.h"
#include "gate/other_stack.h"
#include "task.h"

#pragma GCC visibility push(hidden)

/* The events of the plan, the time on a CPU, and each counter's time off the hardware. */
#define MOST_EVENTS (2 * GP_AGENT_EVENTS + 1)
#define RECENT_BUCKETS 256

/* Both have GP_FRACTION_BITS. `net` has the probes' cost taken off. */
struct amount {
	uint64_t raw, net;
};

/* Nanoseconds in stretches, likewise, and how far `net` may be off. */
struct time {
	uint64_t raw, net, error;
};

/* How the stretches that follow one kind of probe are timed. All zeroes is a good start. */
struct stretch_kind {
	enum timing {
		TWO_READINGS,
		ONE_READING,
		UNFENCED
	} timing;
	uint16_t left; /* stretches until review_kind() */
	bool sampling;
	/* See check_one_reading(). These outlast a sample. */
	struct check {
		int64_t correction, mismatch;
		int64_t mean; /* of the last sample's stretches, for probe_waits.c */
		bool done, has_mean;
	} check;
	/* What the last sample showed, in work. */
	int64_t net;	 /* the mean stretch */
	uint64_t cost;	 /* with ONE_READING */
	uint64_t unseen; /* where they are at the floor: added to the cost, and to the error */
	uint64_t error;	 /* of each stretch */
	/* The sample so far: its stretches and those before them in work, its steady probes in
	 * ticks. */
	int64_t net_sum, before_sum;
	uint64_t probe_sum, probes;
};

/* The stretch that is running, or has just ended. */
struct stretch {
	bool unfenced; /* also while no stretch is running */
	uint64_t start_ticks, end_ticks;
	uint64_t cost, error;
	int64_t net; /* of the one that this probe has ended; or 0 */
	struct stretch_kind *kind;
	struct stretch_kind *next_kind; /* the actions of span.c choose it */
	bool warm;			/* see WARM_WORK */
	bool unusual;			/* this probe has done something that may have taken long */
	bool discarding;		/* calibration is running, and counts no event */
};

/* What calibration has found, in work unless named otherwise. */
struct costs {
	int64_t stretch;     /* of the probes in one stretch, with TWO_READINGS */
	int64_t by_work;     /* how far that depends on the kind of work that runs beside them */
	int64_t floor;	     /* work that is shorter than this takes as long as none */
	int64_t empty_probe; /* between the two readings of a probe of the calibration */
	int64_t reading;     /* what ONE_READING saves */
	int64_t spread;	     /* how far `stretch` has lately moved between calibrations */
	uint64_t error;	     /* of `stretch` */
	uint64_t longest_unfenced, steady_ticks, cold_ticks;
	uint64_t suspect_ticks; /* a longer stretch may hold a wait for a CPU */
};

/* See tree_spans.c. */
struct span_tree {
	bool is_counted;
	bool may_be_rejected;
	bool holds_others;	/* another span has opened inside it */
	struct node *undecided; /* the list of its roots, until it is known where they count */
	uint64_t log_position, opened_work;
};

/* The current or last span of one gate in one thread. */
struct span {
	struct gp_cell *outcomes; /* of its row, or the gate's where spans differ in theirs */
	enum {
		CLOSED,
		IGNORED, /* open, but only to tell recursion from a new span */
		MEASURED,
	} state;
	enum opener {
		BY_CALL,
		BY_RANGE,
		BY_MARKER,
		BY_SWITCH
	} opener;
	uint64_t frame; /* the stack pointer once the function has returned; of a switch, at --on */
	uint64_t
		return_address; /* unless BY_CALL, only an address in its caller, for --by caller */
	uint64_t caller;	/* once `tail_called`, the return address that it opened with */
	struct span *next;	/* the one that opened before it */
	const struct gp_agent_gate *gate;
	struct span_flags {
		bool paused;
		bool tail_called; /* its frame may have passed to other code, which can jump back */
		bool has_starts;  /* else no event but time has moved since it opened */
		bool routine;	  /* routine.h may close it */
	} flags;
	bool is_in_own_row; /* see row_find_early() */
	bool unwound;	    /* see gp_switch_is_unwound() */
	uint16_t cpu;	    /* on which it opened, for --by */
	unsigned depth;	    /* of markers */
	uint64_t number, open_ticks;
	struct gp_captured *captured; /* where the gate has rules */
	struct span_tree tree;
	const struct gp_cell
		*tree_row; /* `tree --by`: its row's outcomes, as far as its keys are known */
	int64_t suspended; /* how much of its time it has been parked */
	/* Where it is one turn of a stackless coroutine; else all zeroes. See stackless.c. */
	struct turn {
		enum gp_turn kind;
		struct parked *call;	  /* once the coroutine is identified */
		struct parked *displaced; /* the turn of the same gate that goes on after it */
		uint64_t started_ticks;
	} turn;
	struct stretch_kind after_opening, after_closing;
	struct stretch_kind after_passing; /* an entry that opened no measured span */
	/* The thread's counts as it opened. While it is paused, and as it closes: its own so far.
	 */
	struct time time;
	struct amount starts[];
};

#define RING_BYTES (2 * GP_PAGE_BYTES)
#define SWITCH_BYTES 32 /* a record out and a record in, each with its time */

struct meter {
	enum gp_meter_kind kind;
	uint8_t event;
	const volatile struct perf_event_mmap_page *page;
	uint64_t head; /* of a ring, when it was read last */
};

struct meters {
	/* Of the rings and the switch records. The first two are always there. */
	const volatile __u64 *heads[GP_AGENT_EVENTS + 1];
	uint64_t heads_sum; /* when they were read last */
	unsigned n_heads;
	const volatile struct perf_event_mmap_page *switches;
	uint64_t switches_head, switched_out_ns;
	bool was_preempted; /* at the last switch */
	int switches_fd;    /* until meters_start() */
	unsigned count, n_events;
	uint32_t missing;	   /* events that could not be opened, or were lost */
	struct counters *counters; /* NULL if the plan has none */
	uint8_t cpu_time_event, idle_events[GP_AGENT_EVENTS];
	struct meter list[GP_AGENT_EVENTS];
};

struct cells {
	struct gp_cell **table;
	size_t mask, count, keyed_rows;
	struct gp_cell *last; /* that was taken */
};

struct thread {
	/* The token, which is the task's id, while the agent is not running; else its hit's
	 * address. */
	uint64_t state, token;
	struct stretch stretch;
	struct span *open;
	struct span **spans;
	uint32_t n_spans;
	uint32_t measuring; /* open spans that are MEASURED */
	uint64_t guards;
	uint8_t untimed_hits, routine_hits;
	unsigned timed_hits; /* see overhead.c */
	struct time time;
	struct costs costs;
	struct stretch_kind exact_kind; /* always has TWO_READINGS, but in a calibration */
	struct stretch_kind idle_kind;	/* after an exit that closed no measured span */
	struct meters meters;
	struct cells cells;
	struct gp_cell
		*recent_buckets[RECENT_BUCKETS]; /* of GP_CELL_QUIET: a cache for routine.h */
	/* By event. A clock has only its time off the CPU here, negated: `time` has the rest. */
	struct amount events[MOST_EVENTS];
	uint64_t event_costs[GP_AGENT_EVENTS]; /* in each stretch, where there are hardware counters
						*/
	uint64_t delivered[GP_AGENT_EVENTS];   /* too large for the target's stack */

	uint64_t preemptions; /* see probe_waits.c */
	uint32_t pid, tid;    /* as gateprof knows them */
	struct task *task;
	struct gp_span_ring *ring;
	uint64_t ring_head, ring_stuck_at, ring_rung_at;
	const struct span *last_opened; /* if the ring's last record is its opening */
	/* A signal handler that interrupts the agent gets a state of its own. */
	struct thread *inner, *outer;
	struct forest *forest;	    /* see tree.h; or NULL */
	uint32_t whole_program_tid; /* the thread for which that gate has opened */
	struct parked *spare_parked;
	unsigned n_spare_parked;
	uint64_t suspended_guards; /* futures whose last poll here left them pending */
	struct gp_stack_watch watch;
};

extern uint64_t main_stack; /* an address near its top */
extern bool clock_is_forbidden;
extern bool has_go_gates; /* so the cost to take off is that of a probe in Go's code */

HOT uint64_t rounded(uint64_t net)
{
	return (int64_t)net < 0 ? 0 : (net + (1 << (GP_FRACTION_BITS - 1))) >> GP_FRACTION_BITS;
}

/* Adds a span to its bucket. `value` is rounded(amount.net). */
HOT void add_to_cell(struct gp_cell *cell, uint64_t value, struct amount amount)
{
	cell->bucket.sum += value;
	if (UNLIKELY(value < cell->bucket.min))
		cell->bucket.min = value;
	if (UNLIKELY(value > cell->bucket.max))
		cell->bucket.max = value;
	cell->bucket.raw += (int64_t)amount.raw;
	cell->bucket.net += (int64_t)amount.net;
	IN_ORDER(); /* a reader skips a cell that counts nothing yet */
	cell->bucket.count++;
}

/* thread.c */
/* The state for a hit that found none ready, or NULL. Only with `make` is a new one set up. */
struct thread *thread_find(const struct hit *hit, bool make);
/* A longjmp() out of a signal handler may have left the agent for good. */
void thread_recover(const struct hit *hit);
void threads_forbid_clock(void);
/* The injector calls these two, with every thread stopped. */
void threads_drop_spans(enum gp_dropping dropping);
void threads_stop(void);

/* handler_fork.c */
/* The target is about to fork, at the call's own instruction. `current` may be NULL. */
void handler_expect_fork(struct task *task, const struct thread *current, struct hit *hit);
/* The same at the entry of libc's syscall(). */
void handler_expect_fork_by_wrapper(struct task *task, const struct thread *current,
				    struct hit *hit);

/* meter.c */
void meters_open(struct meters *meters);
/* Must follow, once calibrate() has opened the counters. */
void meters_start(struct meters *meters);
void meters_close(struct meters *meters);
/* The thread has switched off all the counters that it opened, which includes ours. */
void meters_give_up(struct thread *thread);
void meters_note_switches(struct meters *meters);
void meters_share(struct meters *inner, const struct meters *outer);

/* stretch.c */
/* Gives each open span its `starts`. */
void remember_starts(struct thread *thread);

/* overhead.c */
#define TIMED_EVERY 251 /* hits; a prime, so that no pattern of probes keeps step */
/* Slow work that is measured each time: a start, or new libraries. */
struct chore {
	uint64_t ticks;
	bool has_usage;
	struct gp_overhead usage;
};
/* Without `may_call` it makes no system call, and takes a short time on the wall for CPU time. */
struct chore chore_begin(bool may_call);
void chore_end(const struct chore *chore);
/* A probe's actions have taken this much work. `ended`: it ended a stretch. */
void overhead_add_hit(struct thread *thread, int64_t actions, bool ended);

/* cells.c. Each returns NULL when memory has run out. */
struct gp_cell *cell_find(struct thread *thread, enum gp_cell_kind kind, uint32_t row,
			  unsigned event);
/* An empty cell that no index knows. */
struct gp_cell *cell_take(struct thread *thread);
/* `kind` is GP_CELL_BUCKET or GP_CELL_QUIET. */
struct gp_cell *bucket_find(struct thread *thread, enum gp_cell_kind kind, uint32_t row,
			    unsigned event, uint64_t floor);
enum keys {
	NO_KEYS,
	OPENING_KEYS,
	ALL_KEYS
};
/* The outcomes of the row that the span belongs in; the gate's own if it lacks a key. */
struct gp_cell *row_find(struct thread *thread, const struct span *span, enum keys keys);
/* Whether the spans of one gate in one thread can belong in different rows. */
HOT bool keyed_by_span(void)
{
	return control->by_caller || control->by_value || control->by_cpu;
}

/*
 * Where a span's values are all known as it opens, makes their row's its `outcomes`, so that
 * routine.h can close it. If there is no such row yet, they are the gate's own, or NULL.
 */
void row_find_early(struct thread *thread, struct span *span, bool is_taken);

/* span.c */
void span_enter(struct thread *thread, const struct gp_action *action, const struct hit *hit);
void span_begin(struct thread *thread, const struct gp_action *action, const struct hit *hit);
void span_end(struct thread *thread, const struct gp_action *action, const struct hit *hit);
void span_switch(struct thread *thread, const struct gp_action *action, const struct hit *hit);
/* A function returns to `return_address`, leaving the stack pointer at `frame`. */
void spans_return(struct thread *thread, const struct hit *hit, uint64_t frame,
		  uint64_t return_address);
/* The call's `ret` may have no probe, so its spans are to close at its return address. */
void spans_await_return(struct thread *thread, const struct hit *hit);
/* The frames below `sp` are gone. */
void spans_land(struct thread *thread, uint64_t sp);
/* The thread ends here, or, without `now`, ended at some time since its last probe. */
void spans_cut_all(struct thread *thread, bool now);
/* Forgets the open spans without counting them: their probes have been taken out. */
void spans_drop(struct thread *thread, enum gp_dropping dropping);

/* The rest of span.c serves the coroutines. NULL if there is no memory for the gate's span. */
struct span *span_for(struct thread *thread, const struct gp_agent_gate *gate);
/* These two are for the action that starts a call or a range. */
uint64_t span_frame_at(const struct gp_action *action, const struct hit *hit);
void span_take_frame(struct span *span, const struct gp_action *action, const struct hit *hit);
void span_open(struct thread *thread, struct span *span, const struct gp_action *action,
	       const struct hit *hit);
void span_cut(struct thread *thread, struct span *span, enum gp_outcome outcome);
/* Moves an open span, which is paused as it joins. spans_follow_guards() must come after. */
void span_leave_thread(struct thread *thread, struct span *span);
void span_join_thread(struct thread *thread, struct span *span, bool measured);
void spans_follow_guards(struct thread *thread);

/* stackful.c */
uint64_t coroutine_at(const struct gp_action *action, const struct hit *hit);
bool coroutine_is_parked(const struct gp_action *action, const struct hit *hit);
/* Does GP_ACTION_SUSPEND, GP_ACTION_RESUME or GP_ACTION_ABANDON. */
void spans_switch_stack(struct thread *thread, const struct gp_action *action,
			const struct hit *hit);

/* stackless.c */
void turn_begin(struct thread *thread, const struct gp_action *action, const struct hit *hit);
/* Does GP_ACTION_IDENTIFY, GP_ACTION_DESTROY, GP_ACTION_FREE or GP_ACTION_ADOPT. */
void turn_act(struct thread *thread, const struct gp_action *action, const struct hit *hit);
/* In place of closing a span that has a `turn.call`. */
void turn_end(struct thread *thread, struct span *span, enum gp_outcome outcome);
/* After any span with a `turn.kind` has ended. */
void turn_forget(struct thread *thread, struct span *span, enum gp_outcome outcome);
/* A turn that was parked will never go on. */
void turn_abandon(struct thread *thread, struct parked *turn);

/* parking.c: as spans_drop(), for all that are parked. */
void parking_drop_all(void);

/* account.c */
/* Gives the span its `outcomes` on this thread. False, and it is missed, if there is no room. */
bool account_find_row(struct thread *thread, struct span *span);
/* Whether the gate's options take this span. */
bool account_opening(struct thread *thread, struct span *span, const struct gp_action *action,
		     const struct hit *hit);
void account_closing(struct thread *thread, struct span *span, const struct hit *hit,
		     enum gp_outcome outcome);
/* Pauses a measured span, or resumes it. */
void account_flip(struct thread *thread, struct span *span);
/* Adds the hardware counters of a routine span that has closed. */
void account_counters(struct thread *thread, struct span *span);

/* values.c */
/* Captures what the rules want as a span opens. GP_SPAN_OPEN, or why the span is not taken. */
enum gp_outcome judge_opening(const struct thread *thread, struct span *span,
			      const struct gp_action *action, const struct hit *hit);
enum gp_outcome judge_closing(const struct thread *thread, struct span *span, const struct hit *hit,
			      uint64_t duration_ns);
uint64_t operand_value(const struct gp_operand *operand, const struct hit *hit);

/* keys.c. `span` only holds the values and the outcomes. */
void key_point_fires(struct thread *thread, struct span *span, const struct gp_action *action,
		     const struct hit *hit);

/* wrappers.c. `thread` may be NULL. */
void watch_wrapper(struct thread *thread, enum gp_wrapper wrapper, struct hit *hit);

/* deliver.c */
/* Takes back the opening of a span, if nothing has followed it and gateprof has not seen it. */
bool retract(struct thread *thread, const struct span *span);
/* Sends a piece of the log of the span that is delivered next. False if it found no room. */
bool deliver_log_piece(struct thread *thread, const struct gp_log_piece *piece,
		       const struct gp_log_record *records);
void deliver_key(struct thread *thread, const struct span *span, uint64_t ticks);
/* `counts` may be NULL. */
void deliver(struct thread *thread, struct span *span, enum gp_outcome outcome,
	     const uint64_t *counts);

#pragma GCC visibility pop
