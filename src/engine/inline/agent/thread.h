/*
 * What the agent keeps for each thread, in private memory.
 *
 * A thread's counts advance only over *stretches*: from the last reading of one probe to the first
 * reading of the next. All that the agent does between a probe's two readings (its page faults,
 * its waits for gateprof) is thus in no span. What remains of the probes in a stretch is always the
 * same few instructions, whose cost each thread measures when it starts.
 *
 *	target	-------+	+---------------+	 +--------+	   +-----
 *	agent	       +--------+		+--------+	  +--------+
 *			 opens A <-- stretch --> recursion <----->  closes A
 *
 * Nothing is read while no span is open, so a span alone takes two readings.
 */
#pragma once

#include "counters.h"
#include "task.h"

#pragma GCC visibility push(hidden)

/* The events of the plan, the time on a CPU, and each counter's time off the hardware. */
#define MOST_EVENTS (2 * GP_AGENT_EVENTS + 1)

/* The current or last span of one gate in one thread. */
struct span {
	struct gp_cell **quiet;	  /* `cache`, while quick.S may open it; else NULL */
	struct gp_cell *outcomes; /* of its row, or the gate's where spans differ in theirs */
	uint8_t fenced;		  /* for how many more short spans quick.S uses fences */
	unsigned closings;
	struct gp_cell **cache;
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
	uint64_t frame; /* the stack pointer once the function has returned */
	uint64_t return_address;
	struct span *next; /* the one that opened before it */
	const struct gp_agent_gate *gate;
	bool paused;
	bool tail_called; /* its frame may have passed to other code, which can jump back */
	unsigned depth;	  /* of markers */
	uint64_t number, open_ticks;
	uint64_t stretches; /* at its start; while paused, and as it closes, how many it has had */
	uint64_t surcharge;
	struct gp_captured *captured; /* where the gate has rules */
	struct {
		uint64_t start;	      /* while paused, less what has been counted */
		struct gp_cell *last; /* the bucket that the last span fell in */
	} events[];
};

struct meter {
	enum gp_meter_kind kind;
	uint8_t event;
	const volatile struct perf_event_mmap_page *page;
};

struct meters {
	const volatile struct perf_event_mmap_page *switches;
	uint64_t switches_head, switched_out_ns;
	uint64_t start_head, start_out_ns; /* the same, when the stretch began */
	unsigned count, n_events;
	uint32_t missing;	   /* events that could not be opened, or were lost */
	struct counters *counters; /* NULL if the plan has none */
	uint8_t cpu_time_event, idle_events[GP_AGENT_EVENTS];
	struct meter list[GP_AGENT_EVENTS];
};

struct counter {
	uint64_t last; /* reading */
	uint64_t work; /* over all stretches, with GP_FRACTION_BITS */
	uint64_t cost; /* of the probes in one stretch, likewise */
};

struct cells {
	struct gp_cell **table;
	size_t mask, count, keyed_rows;
	struct gp_cell *last; /* that was taken */
};

/* See quick.c. */
struct quick {
	struct span *span; /* that quick.S has open; or NULL */
	uint64_t frame, return_address;
	uint64_t ticks, key; /* of the span that it closed last */
	uint64_t heads_sum;  /* when no span was open, and the events were read last */
	uint32_t n_heads;
	uint16_t generation; /* a state is used by one thread after another, each with its cost */
	bool possible;
	/* Without fences and with them: */
	uint64_t cost[2];
	uint64_t short_ticks[2]; /* the longest span that needs none */
	const volatile __u64 *heads[8];
};

struct thread {
	/* The token, which is the task's id, while the agent is not running; else its hit's
	 * address. */
	uint64_t state, token;
	struct span *open;
	struct span **spans;
	uint32_t n_spans;
	uint32_t measuring; /* open spans that are MEASURED */
	uint64_t guards;
	uint64_t stretches;
	struct quick quick;
	struct counter events[MOST_EVENTS];
	struct meters meters;
	struct cells cells;

	uint32_t pid, tid; /* as gateprof knows them */
	struct task *task;
	struct gp_span_ring *ring;
	uint64_t ring_head, ring_stuck_at, ring_rung_at;
	const struct span *last_opened; /* if the ring's last record is its opening */
	/* A signal handler that interrupts the agent gets a state of its own. */
	struct thread *inner, *outer;

	unsigned untimed_hits;
};

extern uint64_t main_stack; /* an address near its top */
extern bool clock_is_forbidden;

/* The running thread's state, if the agent is not already running on it; else see thread_find(). */
HOT struct thread *ready_thread(void)
{
	uint64_t offset = tid_offset, tid;
	struct thread *thread;

	if (UNLIKELY(!offset))
		return NULL;
	tid = read_control_block(offset);
	thread = thread_table[tid % THREAD_SLOTS];
	return LIKELY(thread && thread->state == tid) ? thread : NULL;
}

/* thread.c */
/* The state for a hit that found none ready, or NULL. Only with `make` is a new one set up. */
struct thread *thread_find(const struct hit *hit, bool make);
/* A longjmp() out of a signal handler may have left the agent for good. */
void thread_recover(const struct hit *hit);
/* Whether -t or --no-inherit leaves the running thread unmeasured. */
bool thread_is_left_out(void);
void threads_forbid_clock(void);
/* The injector calls these two, with every thread stopped. */
void threads_drop_spans(void);
void threads_stop(void);

/* meter.c */
void meters_open(struct meters *meters);
void meters_close(struct meters *meters);
/* The thread has switched off all the counters that it opened, which includes ours. */
void meters_give_up(struct thread *thread);
void meters_note_switches(struct meters *meters);
void meters_share(struct meters *inner, const struct meters *outer);
/* Adds what the counters saw of the stretch that has ended at `ticks`. */
void meters_add_counters(struct thread *thread, uint64_t elapsed, uint64_t ticks);
void calibrate(struct thread *thread);
void restart_stretch(struct thread *thread);
void insert_sorted(uint64_t *values, unsigned count, uint64_t value);

/* overhead.c */
#define TIMED_EVERY 251 /* hits; a prime, so that no pattern of probes keeps step */
/* Slow work that is measured each time: a start, or new libraries. */
struct chore {
	uint64_t ticks;
	bool has_usage;
	struct gp_overhead usage;
};
/* Without `may_call` it makes no system call, and learns only the time on the wall. */
struct chore chore_begin(bool may_call);
void chore_end(const struct chore *chore);
void overhead_add_hit(const struct thread *thread, uint64_t since_ticks);

/* quick.c */
void quick_calibrate(struct thread *thread);
/* A span of a gate that quick.S could handle has closed. */
void quick_allow(struct thread *thread, struct span *span);
/* Nothing is open. quick.S can open a span for as long as no counter moves. */
void quick_rest(struct thread *thread);
/* Makes an ordinary span of the one that quick.S has open. */
void quick_take_over(struct thread *thread);

/* cells.c. Each returns NULL when memory has run out. */
struct gp_cell *cell_find(struct cells *cells, struct gp_cell model);
struct gp_cell *bucket_find(struct cells *cells, uint32_t row, unsigned event, uint64_t floor);
enum keys {
	NO_KEYS,
	OPENING_KEYS,
	ALL_KEYS
};
/* The outcomes of the row that the span belongs in; the gate's own if it lacks a key. */
struct gp_cell *row_find(struct thread *thread, const struct span *span, enum keys keys);

/* span.c */
struct span *spare_span(struct thread *thread);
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

/* account.c */
/* Whether the gate's options take this span. */
bool account_opening(struct thread *thread, struct span *span, const struct gp_action *action,
		     const struct hit *hit);
void account_closing(struct thread *thread, struct span *span, const struct hit *hit,
		     enum gp_outcome outcome);
uint64_t operand_value(const struct gp_operand *operand, const struct hit *hit);

/* wrappers.c. `thread` may be NULL. */
void watch_wrapper(struct thread *thread, enum gp_wrapper wrapper, struct hit *hit);

/* deliver.c */
/* Takes back the opening of a span, if nothing has followed it and gateprof has not seen it. */
bool retract(struct thread *thread, const struct span *span);
/* `counts` may be NULL. */
void deliver(struct thread *thread, struct span *span, enum gp_outcome outcome,
	     const uint64_t *counts);

#pragma GCC visibility pop
