/* The table of operations that every engine fills. Times are CLOCK_MONOTONIC. */
#pragma once

#include "engine/filter.h"
#include "engine/tally.h"

/* One span. The pointers last only for the call. */
struct gp_span_record {
	enum gp_outcome outcome; /* see gp_outcome_reported() */
	uint32_t gate;
	uint64_t span; /* numbered per gate, from 1, as they open */
	uint32_t pid, tid, cpu;
	uint64_t open_ns, close_ns;
	const uint64_t *counts;		    /* by the plan's events, the probes' cost taken off */
	const struct gp_captured *captured; /* or NULL */
	/*
	 * A keyed span is told of as GP_SPAN_OPEN each time that a thread starts to work on it, and
	 * again with this set, at `close_ns`, when the thread stops.
	 */
	bool ends_work;
	/* Once it has ended: its time outside --work, and the time that its coroutine was parked.
	 */
	uint64_t queued_ns, parked_ns;
	/* Of a keyed gate's --off: a trap's way in and out, which lie outside any reading of the
	 * clock. */
	uint32_t trap_ns;
	struct gp_call_log *calls; /* of a tree's --top, filled in as the engine stops; or NULL */
};

/* A hit of a keyed gate's --on or --off. An engine may tell of it so: see plan/keyed.h. */
struct gp_key_hit {
	uint32_t gate, pid, tid;
	bool is_unreadable;
	uint64_t time_ns;
	uint64_t key; /* as it was captured */
};

/* An object that a process of the target has mapped, and is about to run. */
struct gp_loaded_object {
	struct gp_object *object;
	uint64_t bias;
	pid_t tid;     /* the thread that loaded it */
	bool at_start; /* the program is starting, and has one thread */
};

/* What an engine asks of the run, always from inside its own attach(), service() or stop(). */
struct gp_sink {
	void *context;
	/* Another engine comes first, so this one marks no samples: record needs its openings. */
	bool is_second;
	/* Closed spans as the plan asks; on plan->samples, every outcome. */
	void (*span)(void *context, const struct gp_span_record *span);
	void (*key_hit)(void *context, const struct gp_key_hit *hit);
	/* Tells the other engines. */
	void (*object_loaded)(void *context, const struct gp_loaded_object *loaded);
	/*
	 * Has another engine measure a process, and its descendants. It stands before the first
	 * instruction of a new program. NULL once the run is stopping.
	 */
	struct gp_error *(*hand_over)(void *context, pid_t pid);
};

/* Each engine's own state starts with this. */
struct gp_engine {
	const struct gp_engine_ops *ops;
};

/* Every engine has open(), enable(), snapshot(), stop() and close(). The rest may be NULL. */
struct gp_engine_ops {
	const char *name;
	unsigned features; /* enum gp_feature: all that it can do */
	/* It counts only the whole run; any gates are left to an engine beside it. */
	bool ignores_gates;
	/* False where the run's `whole` is left to ordinary counters. */
	bool counts_whole;

	/* For gp_engine_check(): what else keeps it from the plan, or NULL. Touches nothing. */
	struct gp_error *(*check)(struct gp_plan *plan);
	/* Appends, for --dry-run, lines that say how each point would be probed. */
	void (*describe)(struct gp_plan *plan, GString *out);

	/* Loads and calibrates. The plan and the sink outlive the engine. */
	struct gp_error *(*open)(struct gp_plan *plan, const struct gp_sink *sink,
				 struct gp_engine **out);
	/* The process that will ptrace the command, which must admit it. */
	pid_t (*tracer)(struct gp_engine *engine);
	/*
	 * Starts measuring the plan's target. `child` is the command's process, forked and waiting
	 * to exec, from which moment it counts; or 0.
	 */
	struct gp_error *(*attach)(struct gp_engine *engine, pid_t child);
	/* For the sink's hand_over(): starts measuring one more process, instead of attach(). */
	struct gp_error *(*adopt)(struct gp_engine *engine, pid_t pid);
	/* The run's clock starts: a command is about to be let go. */
	void (*start)(struct gp_engine *engine);

	/* Hears what another engine has told its sink. */
	void (*object_loaded)(struct gp_engine *engine, const struct gp_loaded_object *loaded);
	/* Fills in its own events in `counts`, a copy of those of another engine's span. */
	void (*add_to_span)(struct gp_engine *engine, const struct gp_span_record *span,
			    uint64_t *counts);

	/* Readable when service() has work. A target may be waiting for it, so call it at once. */
	int (*fd)(struct gp_engine *engine);
	struct gp_error *(*service)(struct gp_engine *engine);

	/* While disabled, no span opens and the whole run counts nothing. */
	void (*enable)(struct gp_engine *engine, bool on);
	/*
	 * Takes the gates' probes out of the target, or puts them back. Spans that are open as they
	 * go are dropped, and the whole run counts on.
	 */
	struct gp_error *(*set_probing)(struct gp_engine *engine, bool in);
	/*
	 * A `live` plan has new gates at its end, or gates that are `removed`. The others keep
	 * their counts and their open spans. An error means that the change does not fit, and that
	 * nothing was touched: the run then replaces the engine.
	 */
	struct gp_error *(*update)(struct gp_engine *engine);
	/*
	 * Appends the id (pid_t) of each process that has its probes, whether or not it has hit
	 * one. Repeats, and processes that have ended, do no harm.
	 */
	void (*list_processes)(struct gp_engine *engine, GArray *pids);
	/* Whether every gate has taken its --calls, but for those with a key. */
	bool (*spent)(struct gp_engine *engine);
	/* Adds all that was counted since attach() to the tally of the engines before it. */
	void (*snapshot)(struct gp_engine *engine, struct gp_tally *tally);
	/* Takes its probes' cost off a whole run that another engine has counted. */
	void (*correct_whole)(struct gp_engine *engine, struct gp_tally *tally);

	/* Stops counting. Spans still open become unclosed; snapshot() still works. */
	void (*stop)(struct gp_engine *engine);
	/* After stop(): starts to detach, without waiting. True once that is done. */
	bool (*withdraw)(struct gp_engine *engine);
	/* Detaches and frees. The target runs on. */
	void (*close)(struct gp_engine *engine);

	/* For record: whether an address in process `pid` is the engine's own code. */
	bool (*is_probe)(struct gp_engine *engine, pid_t pid, uint64_t address);
	/* With is_probe: where an instruction that the engine moved belongs. Others stay as they
	 * are. */
	uint64_t (*own_address)(struct gp_engine *engine, uint64_t address);
	/* For record. With it, the sink needs only the closings of spans with samples. */
	const struct gp_filter_ops *filter;
};

/* Why the engine cannot do the whole plan, or NULL. Touches nothing. */
struct gp_error *gp_engine_check(const struct gp_engine_ops *engine, struct gp_plan *plan);

/* No gates: ordinary perf counters. It needs no privilege beyond perf's own. */
extern const struct gp_engine_ops gp_counter_engine;
extern const struct gp_engine_ops gp_kernel_engine;
extern const struct gp_engine_ops gp_inline_engine;
/* The name of its process that does the tracing, which is no debugger. */
#define GP_INJECTOR_NAME "gp-injector"
/* Spans and time, for a few functions that the inline engine cannot patch. */
extern const struct gp_engine_ops gp_breakpoint_engine;
/* Uncore events, for the whole run and inside another engine's spans. No other engine counts them.
 */
extern const struct gp_engine_ops gp_uncore_engine;
